"""The route stage: tours to traversals, which say when each vehicle entered and left each segment.

1. Calibration. If many fixes are far apart, a sample is matched first, to learn which roads the fleet prefers.
2. Matching (`stages.matching`) finds the path of every tour.
3. Learning (`stages.learning`) finds the delay profile from all the paths: where along the roads time is spent.
4. Timing shares the time between each two fixes among the segments between them, by that profile.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from roadpulse.algorithms.matching.matcher import Matcher
from roadpulse.algorithms.matching.paths import Router
from roadpulse.algorithms.matching.placing import points_along
from roadpulse.algorithms.roads.network import Graph, Roads, open_roads
from roadpulse.algorithms.timing.delay_profile import DelayProfile, free_flow_profile
from roadpulse.algorithms.timing.learning import learn_costs
from roadpulse.algorithms.timing.sharing import find_stops, share_time
from roadpulse.algorithms.timing.stops import STOP_KINDS
from roadpulse.core.compiled import Array
from roadpulse.core.days import days_in
from roadpulse.core.geometry import to_lon_lat
from roadpulse.core.kept import Keep
from roadpulse.core.schemas import SCHEMAS, TEXT
from roadpulse.spark.batches import timestamps
from roadpulse.spark.columns import arrow_schema_of
from roadpulse.spark.mapping import Batches, map_batches
from roadpulse.spark.outputs import StageOutput, collect
from roadpulse.spark.shipping import SharedArrays, Shipped, ship
from roadpulse.spark.times import utc_day
from roadpulse.stages.kept import choose_kept, kept_names, with_values_at_entry
from roadpulse.stages.learning import learn_delay_profile
from roadpulse.stages.matching import DEVICE_COLUMNS, match_tours, read_paths
from roadpulse.stages.ordering import as_track_rows
from roadpulse.stages.trips import drives_of

DENSE_MS = 20_000  # a traversal is dense if none of its legs lasted longer
SPARSE_S = 45  # a tour's fixes are sparse if they are this far apart on average
LEAST_SPARSE_FIXES = 1000  # with fewer there is no calibration
ENOUGH_SPARSE_FIXES = 10_000  # with this many, calibration takes no further days
SPARSE_ONE_IN = 20  # in both cases at least one fix in this many must be sparse
CALIBRATION_FIXES = 200_000  # about this many are matched for it


@dataclass(frozen=True)
class Routed(StageOutput):
    """The result of `roadpulse.route`: the traversals, and the fixes and stretches that could not be matched."""

    traversals: DataFrame
    stops: DataFrame  # those inside tours
    unmatched: DataFrame
    breaks: DataFrame
    delay_profile: DelayProfile


class CalibrationPlan(NamedTuple):
    """The tours from which road costs are calibrated: all that begin up to `last_day`. Days are UTC, from 1970."""

    last_day: int
    reach_day: int  # the last day on which one of them ends
    fixes: int  # in all of them
    digest: int  # changes when any of them does


def route(
    fixes: DataFrame, tours: DataFrame, roads: Roads, router: Router | None = None, *,
    learn: bool = True, keep: Keep | None = None,
) -> Routed:  # fmt: skip
    """Match tours to the roads, and return when each segment was entered and left, as `.traversals`.

    The built-in matcher is used unless `router` is another, such as `roadpulse.GraphHopper`. With `learn=False` nothing
    is learned from the fleet, and the time between two fixes is shared by the segments' free-flow times. The traversals
    get the columns of `fixes` that `keep` names, or by default all that are not ours.

    Example:
        roads = roadpulse.load_roads("porto.osm.pbf")
        routed = roadpulse.route(fixes, roadpulse.tours(fixes).tours, roads)
        routed.traversals.select("segment_id", "enter", "exit").show()
    """
    if keep is not None:
        fixes, kept = choose_kept(fixes, keep)
        fixes = fixes.drop(*(name for name in kept_names(fixes) if name not in kept))
    router = router or Matcher()
    router.check(roads)
    plan = plan_calibration(tours) if learn and not router.uses_own_costs else None
    cost_s = calibrate_costs(plan, fixes, tours, roads, router) if plan else None
    return route_tours(fixes, tours, roads, router, cost_s, learn=learn)


def route_tours(
    fixes: DataFrame, tours: DataFrame, roads: Roads, router: Router, cost_s: Array | None, *,
    learn: bool, known: DelayProfile | None = None,
) -> Routed:  # fmt: skip
    """Like `route`, after calibration. `cost_s` is each segment's cost in seconds, or None for the map's own.

    With a `known` delay profile, only the jams on these tours are learned.

    Example:
        routed = route_tours(fixes, tours, roads, Matcher(), cost_s=None, learn=True)
    """
    spark = fixes.sparkSession
    roads_file = ship(spark, roads.file)
    costs = None if cost_s is None else SharedArrays.of(spark, {"cost_s": cost_s})
    matched = match_tours(fixes, drives_of(tours), roads_file, router, costs)
    profile = learn_delay_profile(matched, roads, roads_file, known=known) if learn else free_flow_profile(roads.graph)

    # Timing twice costs less than caching the traversals, which are many, for the sake of the stops.
    paths = matched.table("paths")
    time_paths = partial(_time_paths, roads_file, SharedArrays.of(spark, profile._asdict()))
    traversals = map_batches(paths, partial(time_paths, "traversals"), SCHEMAS["traversals"])
    traversals = with_values_at_entry(traversals, fixes, kept_names(fixes))
    stops = map_batches(paths, partial(time_paths, "stops"), SCHEMAS["stops"])
    return Routed((matched,), traversals, stops, matched.table("unmatched"), matched.table("breaks"), profile)


def plan_calibration(tours: DataFrame) -> CalibrationPlan | None:
    """Return the first days that hold enough sparse fixes to calibrate road costs, or None if there are too few.

    Later days then change no earlier route, so they can be added one by one.

    Example:
        plan_calibration(tours)  # CalibrationPlan(last_day=19787, reach_day=19788, fixes=52000, digest=...)
    """
    tour_s = (F.unix_millis("last_fix") - F.unix_millis("first_fix")) / 1000
    is_sparse = tour_s >= SPARSE_S * (F.col("fixes") - 1)
    days = (
        drives_of(tours)
        .groupBy(utc_day("first_fix"))
        .agg(
            F.max(utc_day("last_fix")),
            F.sum("fixes"),
            F.sum(F.when(is_sparse, F.col("fixes")).otherwise(0)),
            F.bit_xor(F.xxhash64("tour_id", "first_fix")),  # the drives of a trip share an id
        )
    )
    plan = CalibrationPlan(last_day=0, reach_day=0, fixes=0, digest=0)
    sparse_so_far = 0
    for day, reach_day, fixes, sparse_fixes, digest in sorted(days.collect()):
        plan = CalibrationPlan(day, max(plan.reach_day, reach_day), plan.fixes + fixes, plan.digest ^ digest)
        sparse_so_far += sparse_fixes
        if sparse_so_far >= max(ENOUGH_SPARSE_FIXES, plan.fixes / SPARSE_ONE_IN):
            break
    if sparse_so_far < max(LEAST_SPARSE_FIXES, plan.fixes / SPARSE_ONE_IN):
        return None
    return plan


def calibrate_costs(plan: CalibrationPlan, fixes: DataFrame, tours: DataFrame, roads: Roads, router: Router) -> Array:
    """Return each segment's cost in seconds, learned from the roads that a sample of the plan's vehicles took.

    Example:
        cost_s = calibrate_costs(plan_calibration(tours), fixes, tours, roads, Matcher())
    """
    is_chosen = F.pmod(F.xxhash64("vehicle_id"), F.lit(plan.fixes)) < CALIBRATION_FIXES
    tours = drives_of(tours).where(is_chosen & (utc_day("first_fix") <= plan.last_day))
    vehicles = collect(tours, pa.schema({"vehicle_id": TEXT}))["vehicle_id"].unique()
    # A filter in Spark would make all the fixes pass through Java.
    fixes = as_track_rows(fixes, "fixes", *DEVICE_COLUMNS)
    fixes = map_batches(fixes, partial(_fixes_of, vehicles, plan.reach_day), arrow_schema_of(fixes.schema))
    roads_file = ship(fixes.sparkSession, roads.file)
    matched = match_tours(fixes, tours, roads_file, router)
    try:
        return learn_costs(roads, learn_delay_profile(matched, roads, roads_file, by_hour=False))
    finally:
        matched.release()


def _fixes_of(vehicles: pa.Array, last_day: int, batches: Batches) -> Iterator[pa.RecordBatch]:
    for batch in batches:
        own = batch.filter(pc.is_in(batch["vehicle_id"], vehicles))
        yield own.filter(days_in(own["time"]) <= last_day)


def _time_paths(roads_file: Shipped, learned: SharedArrays, table: str, batches: Batches) -> Iterator[pa.RecordBatch]:
    roads = open_roads(roads_file.path())
    profile = DelayProfile(**learned.arrays())
    for paths in batches:
        if table == "traversals":
            traversals, _ = share_time(roads.graph, profile, read_paths(paths))
            yield _traversals(roads, paths, traversals)
        else:
            yield _stops(roads.graph, paths, find_stops(roads.graph, profile, read_paths(paths)))


def _traversals(roads: Roads, paths: pa.RecordBatch, rows: Array) -> pa.RecordBatch:
    path = pa.array(rows["path"])
    columns = {
        "vehicle_id": paths["vehicle_id"].take(path),
        "tour_id": paths["tour_id"].take(path),
        "segment_id": roads.labels.segment_id[rows["segment"]],
        "enter": timestamps(rows["enter_ms"]),
        "exit": timestamps(rows["exit_ms"]),
        "fraction": np.minimum(rows["metres"] / roads.graph.length_m[rows["segment"]], 1).round(6),
        "distance_m": rows["metres"].round(3),
        "fixes": rows["fixes"],
        "inferred": rows["inferred"].astype(bool),
        "dense": (rows["inferred"] == 0) & (rows["leg_ms"] <= DENSE_MS),
        "timed": rows["untimed"] == 0,
        "leg_s": rows["leg_ms"] / 1000,
    }
    return pa.record_batch(columns, schema=SCHEMAS["traversals"])


def _stops(graph: Graph, paths: pa.RecordBatch, stops: Array) -> pa.RecordBatch:
    kind_names = pa.array([STOP_KINDS.get(code) for code in range(max(STOP_KINDS) + 1)])
    # The copies are contiguous, as the arrays are for which the kernel is compiled.
    xyz = points_along(graph, stops["segment"].copy(), stops["along_m"].copy())
    lon, lat = np.round(to_lon_lat(xyz), 7)
    columns = {
        "vehicle_id": paths["vehicle_id"].take(stops["path"]),
        "tour_id": paths["tour_id"].take(stops["path"]),
        "start": timestamps(stops["start_ms"]),
        "end": timestamps(stops["end_ms"]),
        "lon": lon,
        "lat": lat,
        "kind": kind_names.take(stops["kind"]),
        "open_ended": np.zeros(len(stops), bool),
        "fixes": np.zeros(len(stops), int),
        "turn_deg": pa.nulls(len(stops)),
    }
    return pa.record_batch(columns, schema=SCHEMAS["stops"])
