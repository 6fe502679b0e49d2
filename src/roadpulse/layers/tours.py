"""Fixes to tours and stops."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial, reduce
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from roadpulse.compiled import Array
from roadpulse.geo import to_lon_lat, to_xyz
from roadpulse.layers import jams
from roadpulse.layers.batches import group_firsts, numbers, timestamps, whole_groups
from roadpulse.layers.passes import Result, Tables, run_pass
from roadpulse.layers.tracks import Together, arrange_fixes, with_clock
from roadpulse.mapping import Batches
from roadpulse.roads.arrays import split_mix
from roadpulse.tables import SCHEMAS
from roadpulse.tracks.cutting import Cut, cut_tracks
from roadpulse.tracks.standstills import RESOLVING_PACE_S

STOP_KINDS = ["standstill", "silent"]


@dataclass(frozen=True)
class Toured(Result):
    tours: DataFrame
    stops: DataFrame
    jams: DataFrame
    cached: DataFrame | None

    def release(self) -> None:
        super().release()
        if self.cached is not None:
            self.cached.unpersist()

    def counts(self) -> dict[str, int]:
        found = super().counts()
        return {"rows": found.get("rows", 0), "lone": found.get("lone", 0)} | count_cut(
            self.tours, self.stops, self.jams
        )


class Settled(NamedTuple):
    """The jams that an earlier run found. They hold for halts that begin outside these moments."""

    jams: DataFrame
    from_ms: int
    to_ms: int


def cut_tours(
    fixes: DataFrame, threshold_s: float, together: Together = Together.NOTHING, settled: Settled | None = None
) -> Toured:
    schemas = {"tours": SCHEMAS["tours"], "stops": SCHEMAS["stops"], "halts": jams.HALTS, "moves": jams.MOVES}
    rows = arrange_fixes(fixes, together, Together.SORTED_VEHICLES)
    cut = run_pass(rows, partial(_cut, float(threshold_s)), **schemas)
    tours, stops, halts, moves = map(cut.table, schemas)
    found, jammed = _find_jams(halts, moves, settled), stops.where(F.lit(False))
    if found is not None:
        tours, stops, jammed = jams.join_tours(tours, stops, found)
    # An id follows from all that routing reads of a tour, so a tour whose id is known need not be routed again.
    tours = tours.withColumn("tour_id", F.shiftrightunsigned(F.xxhash64(*SCHEMAS["tours"].names), 1))
    return Toured((cut,), tours.select(*SCHEMAS["tours"].names), stops, jammed.select(*SCHEMAS["jams"].names), found)


def count_cut(tours: DataFrame, stops: DataFrame, jammed: DataFrame) -> dict[str, int]:
    """Rows of each table, and the fixes that lie in tours and in stops."""
    tables = {"tours": tours, "stops": stops, "jams": jammed.withColumn("fixes", F.lit(0))}
    rows = reduce(DataFrame.union, (t.select(F.lit(name).alias("name"), "fixes") for name, t in tables.items()))
    sums = {name: (n, fixes) for name, n, fixes in rows.groupBy("name").agg(F.count("*"), F.sum("fixes")).collect()}
    counts, fixes = ({name: sums.get(name, (0, 0))[part] for name in tables} for part in range(2))
    return counts | {"touring": fixes["tours"], "parked": fixes["stops"]}


def _find_jams(halts: DataFrame, moves: DataFrame, settled: Settled | None) -> DataFrame | None:
    """Cached, or None if there is none."""
    queued = jams.find_queued(halts.persist()).persist()
    try:
        if not queued.count() and not settled:
            return None
        found = jams.find_jams(queued, halts, moves)
        if settled:
            is_open = F.col("start_ms").between(settled.from_ms, settled.to_ms)
            known = settled.jams.select("vehicle_id", F.unix_millis("start").alias("start_ms"))
            found = found.where(is_open).unionByName(halts.where(~is_open).join(known, known.columns, "left_semi"))
        if found.persist().count():
            return found
        found.unpersist()
        return None
    finally:
        queued.unpersist()
        halts.unpersist()


def _cut(threshold_s: float, batches: Batches) -> Iterator[Tables]:
    for batch in whole_groups(with_clock(batches), "vehicle_id"):
        columns = [numbers(batch, name) for name in ("time_ms", "lon", "lat", "gap_s", "pace_s")]
        time_ms, lon, lat, gap_s, pace_s = columns
        first, xyz, vehicle = group_firsts(batch, "vehicle_id"), to_xyz(lon, lat), batch["vehicle_id"]
        cut = cut_tracks(first, time_ms, xyz, gap_s, pace_s, threshold_s)
        yield {
            "tours": _tours(vehicle, cut, time_ms, columns),
            "stops": _stops(vehicle, cut),
            "halts": _halts(vehicle, cut, pace_s),
            "moves": _moves(vehicle, cut.is_driving, time_ms, xyz),
            "counts": {"rows": len(batch), "lone": cut.lone_fixes},
        }


def _tours(vehicle: pa.Array, cut: Cut, time_ms: Array, columns: list[Array]) -> pa.Table:
    """For now `tour_id` is a digest of the tour's fixes."""
    tours, digests = cut.tours, np.zeros(len(time_ms), np.uint64)
    for column in columns:
        digests = split_mix(digests ^ np.nan_to_num(column).view(np.uint64))
    so_far = np.bitwise_xor.accumulate(digests)
    digest = (so_far[tours.last] ^ so_far[tours.first] ^ digests[tours.first]).view(np.int64)
    times = map(timestamps, (tours.start_ms, tours.end_ms, time_ms[tours.first], time_ms[tours.last]))
    return pa.table([vehicle.take(tours.first), digest, *times, tours.last - tours.first + 1], schema=SCHEMAS["tours"])


def _stops(vehicle: pa.Array, cut: Cut) -> pa.Table:
    stops = cut.stops
    columns = [vehicle.take(stops.first), pa.nulls(len(stops.first)), *map(timestamps, (stops.start_ms, stops.end_ms))]
    columns += [*np.round(to_lon_lat(cut.stop_xyz), 7), pa.array(STOP_KINDS).take(cut.stop_is_silent.astype(np.int8))]
    columns += [cut.stop_is_open, cut.stop_fixes, pa.array(cut.stop_turn_deg.round(), from_pandas=True)]
    return pa.table(columns, schema=SCHEMAS["stops"])


def _halts(vehicle: pa.Array, cut: Cut, pace_s: Array) -> pa.Table:
    stops = cut.stops
    columns = [vehicle.take(stops.first), stops.start_ms, stops.end_ms, *cut.stop_xyz.T, *cut.stop_heading.T]
    table = pa.table([*columns, pace_s[stops.last], cut.stop_fixes], schema=jams.HALTS)
    is_seen = ~np.isnan(cut.stop_heading[:, 0] + pace_s[stops.last]) & ~cut.stop_is_silent
    return table.filter(is_seen & (stops.end_ms - stops.start_ms <= jams.LONGEST_HALT_MS))


def _moves(vehicle: pa.Array, is_driving: Array, time_ms: Array, xyz: Array) -> pa.Table:
    way, seconds = np.diff(xyz, axis=0), np.diff(time_ms) / 1000
    metres = np.linalg.norm(way, axis=1)
    is_move = (
        (seconds <= RESOLVING_PACE_S) & (metres > jams.SLOWEST_MOVE_MS * seconds) & (metres <= jams.LONGEST_MOVE_M)
    )
    row = np.flatnonzero(is_move & is_driving[1:])
    columns = [vehicle.take(row), time_ms[row], time_ms[row + 1], *(xyz[row] + way[row] / 2).T, *way[row].T]
    return pa.table(columns, schema=jams.MOVES)
