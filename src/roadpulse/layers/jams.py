"""Tell a jam from parking by the other vehicles at that place and time.

A long standstill is traffic if others stood in the same queue, nobody got by, and it is no place where vehicles stand
for hours on end. Places are earth-centred metres, so that no latitude is special.
"""

from functools import reduce
from operator import add

import pyarrow as pa
from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from roadpulse.tables import LONG, REAL, SCHEMAS, TEXT
from roadpulse.tracks.standstills import RESOLVING_PACE_S

PLACE, HEADING, WAY = ("x", "y", "z"), ("hx", "hy", "hz"), ("ux", "uy", "uz")
_EVENT = {"vehicle_id": TEXT, "start_ms": LONG, "end_ms": LONG, **dict.fromkeys(PLACE, REAL)}
# Standstills that the vehicle was seen to drive into and out of, and legs at speed: their middle and their extent.
HALTS = pa.schema({**_EVENT, **dict.fromkeys(HEADING, REAL), "pace_s": REAL, "inner_fixes": LONG})
MOVES = pa.schema({**_EVENT, **dict.fromkeys(WAY, REAL)})

LONGEST_JAM_MS, LONGEST_HALT_MS = 30 * 60_000, 3 * 3_600_000
LONGEST_MOVE_M, SLOWEST_MOVE_MS = 900.0, 3.0
QUEUE_M, SAME_SPOT_M, SAME_ROAD_M = 150.0, 50.0, 30.0
SAME_WAY = 0.5  # the cosine of 60 degrees
MARGIN_MS = 30_000
LEAST_PEERS, LEAST_SPARSE_PEERS = 2, 4
SLOT_MS, STAND_SLOTS, STAND_WINDOW_MS = 15 * 60_000, 8, 3 * 3_600_000


def find_queued(halts: DataFrame) -> DataFrame:
    """The halts that had company, and that no vehicle which halted later left before."""
    pairs = _near(halts.where(F.col("end_ms") - F.col("start_ms") <= LONGEST_JAM_MS), halts, QUEUE_M, LONGEST_JAM_MS, 0)
    a_start, a_end, b_start, b_end = (F.col(f"{side}.{end}_ms") for side in "ab" for end in ("start", "end"))
    margin = F.greatest(F.lit(MARGIN_MS), 1000 * F.col("a.pace_s"), 1000 * F.col("b.pace_s"))
    is_peer = (F.least(a_end, b_end) - F.greatest(a_start, b_start) > 2 * MARGIN_MS) & (
        _dot(_of("a", HEADING), _of("b", HEADING)) > SAME_WAY
    )
    gets_by = ((b_start > a_start + margin) & (b_end < a_end - margin)) | (
        (a_start > b_start + margin) & (a_end < b_end - margin)
    )
    in_line = _squared(_apart()) - _dot(_apart(), _of("a", HEADING)) ** 2 < SAME_ROAD_M**2
    by_halt = pairs.where(is_peer & in_line).groupBy(*_of("a", HALTS.names))
    counted = by_halt.agg(
        F.size(F.collect_set("b.vehicle_id")).alias("peers"),
        F.max(gets_by & (_squared(_apart()) < SAME_SPOT_M**2)).alias("is_overtaken"),
    )
    least = F.when(F.col("pace_s") <= RESOLVING_PACE_S, LEAST_PEERS).otherwise(LEAST_SPARSE_PEERS)
    return counted.where((F.col("peers") >= least) & ~F.col("is_overtaken")).select(*HALTS.names)


def find_jams(queued: DataFrame, halts: DataFrame, moves: DataFrame) -> DataFrame:
    key = ["vehicle_id", "start_ms"]
    slots = F.size(F.collect_set(F.floor(F.col("b.start_ms") / SLOT_MS)))
    around = _near(queued, halts, SAME_SPOT_M, STAND_WINDOW_MS, STAND_WINDOW_MS)
    at_stands = around.groupBy(*_of("a", key)).agg(slots.alias("slots")).where(F.col("slots") >= STAND_SLOTS)

    way, apart = _of("b", WAY), _apart()
    along = _dot(apart, way) / _squared(way)
    during = (F.col("b.start_ms") > F.col("a.start_ms")) & (F.col("b.end_ms") < F.col("a.end_ms") - MARGIN_MS)
    drives_by = (F.abs(along) < 0.5) & (_squared(apart) - along**2 * _squared(way) < SAME_ROAD_M**2)
    same_way = _dot(_of("a", HEADING), way) > SAME_WAY * F.sqrt(_squared(way))
    passed = _near(queued, moves, LONGEST_MOVE_M / 2 + SAME_ROAD_M, 0, 0).where(during & drives_by & same_way)
    return queued.join(at_stands.select(*key).union(passed.select(*_of("a", key))), key, "left_anti")


def join_tours(tours: DataFrame, stops: DataFrame, jams: DataFrame) -> tuple[DataFrame, DataFrame, DataFrame]:
    """The tours on both sides of a jam become one, and the jam is no stop. Returns tours, stops and jams."""
    start, end = (F.timestamp_millis(f"{name}_ms").alias("start") for name in ("start", "end"))
    marked = tours.join(jams.select("vehicle_id", end, "inner_fixes"), ["vehicle_id", "start"], "left")
    so_far = Window.partitionBy("vehicle_id").orderBy("first_fix").rowsBetween(Window.unboundedPreceding, 0)
    numbered = marked.withColumn("number", F.count_if(F.col("inner_fixes").isNull()).over(so_far))
    joined = numbered.groupBy("vehicle_id", "number").agg(
        F.bit_xor("tour_id").alias("tour_id"),
        *(F.min(name).alias(name) for name in ("start", "first_fix")),
        *(F.max(name).alias(name) for name in ("end", "last_fix")),
        F.sum(F.col("fixes") + F.coalesce("inner_fixes", F.lit(0))).alias("fixes"),
    )
    parked, jammed = (
        stops.join(jams.select("vehicle_id", start), ["vehicle_id", "start"], how).select(*SCHEMAS["stops"].names)
        for how in ("left_anti", "left_semi")
    )
    return joined, parked, jammed


def _near(halts: DataFrame, others: DataFrame, radius_m: float, before_ms: int, after_ms: int) -> DataFrame:
    """Each halt (a) with other vehicles' events (b) nearby that begin during it, or that long around it."""
    width_m, width_ms = 2 * radius_m, max(before_ms, SLOT_MS)
    first_ms, last_ms = F.col("start_ms") - before_ms, F.col("end_ms") + after_ms
    # Cells as wide as the circle: two along each axis cover it.
    for axis in PLACE:
        low = F.floor((F.col(axis) - radius_m) / width_m)
        halts = halts.withColumn(f"cell_{axis}", F.explode(F.array(low, low + 1)))
    halts = halts.withColumn("slot", F.explode(F.sequence(F.floor(first_ms / width_ms), F.floor(last_ms / width_ms))))
    cells = {f"cell_{axis}": F.floor(F.col(axis) / width_m) for axis in PLACE} | {
        "slot": F.floor(F.col("start_ms") / width_ms)
    }
    pairs = halts.alias("a").hint("shuffle_hash").join(others.withColumns(cells).alias("b"), list(cells))
    in_time = F.col("b.start_ms").between(F.col("a.start_ms") - before_ms, F.col("a.end_ms") + after_ms)
    return pairs.where((F.col("a.vehicle_id") != F.col("b.vehicle_id")) & in_time & (_squared(_apart()) < radius_m**2))


def _of(side: str, names: tuple[str, ...] | list[str]) -> list[Column]:
    return [F.col(f"{side}.{name}") for name in names]


def _apart() -> list[Column]:
    return [a - b for a, b in zip(_of("a", PLACE), _of("b", PLACE), strict=True)]


def _dot(one: list[Column], other: list[Column]) -> Column:
    return reduce(add, (a * b for a, b in zip(one, other, strict=True)))


def _squared(vector: list[Column]) -> Column:
    return _dot(vector, vector)
