"""Fixes to tours and stops."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from roadpulse.compiled import Array
from roadpulse.geo import to_lon_lat, to_xyz
from roadpulse.layers import jams
from roadpulse.layers.batches import (
    Batches,
    Result,
    Tables,
    count_table,
    group_firsts,
    numbers,
    run_pass,
    timestamps,
    unpack,
    whole_groups,
)  # fmt: skip
from roadpulse.layers.tracks import Together, arrange, as_track_rows
from roadpulse.tables import SCHEMAS
from roadpulse.tracks.cutting import Cut, cut_tracks
from roadpulse.tracks.standstills import RESOLVING_PACE_S

UNNUMBERED_TOURS = SCHEMAS["tours"].remove(SCHEMAS["tours"].get_field_index("tour_id"))
STOP_KINDS = ["standstill", "silent"]


@dataclass(frozen=True)
class Toured(Result):
    tours: DataFrame
    stops: DataFrame


def cut_tours(fixes: DataFrame, threshold_s: float, together: Together = Together.NOTHING) -> Toured:
    rows = arrange(as_track_rows(fixes, "fixes", "gap_s", "pace_s"), together, Together.SORTED_VEHICLES)
    schemas = {"tours": UNNUMBERED_TOURS, "stops": SCHEMAS["stops"], "halts": jams.HALTS, "moves": jams.MOVES}
    passes = [run_pass(rows, partial(_cut, float(threshold_s)), **schemas)]
    tours, stops, halts, moves = (unpack(passes[0], name) for name in schemas)
    queued = jams.find_queued(halts).persist()
    if queued.count():
        found = jams.find_jams(queued, halts, moves).withColumn("counts", _corrections()).persist()
        found.count()
        tours, stops = jams.join_tours(tours, stops, found)
        passes.append(found)
    queued.unpersist()
    tours = tours.withColumn("tour_id", F.shiftrightunsigned(F.xxhash64("vehicle_id", "first_fix"), 1))
    return Toured(tuple(passes), tours.select(*SCHEMAS["tours"].names), stops)


def _corrections() -> Column:
    """What one jam changes in the counts of the first pass."""
    changes = {"jams": F.lit(1), "tours": F.lit(-1), "stops": F.lit(-1), "parked": -F.col("inner_fixes")}
    return F.array(
        *(F.struct(F.lit(name).alias("name"), by.cast("long").alias("count")) for name, by in changes.items())
    )


def _cut(threshold_s: float, batches: Batches) -> Iterator[Tables]:
    for batch in whole_groups(batches, "vehicle_id"):
        time_ms, lon, lat, gap_s, pace_s = (numbers(batch, n) for n in ("time_ms", "lon", "lat", "gap_s", "pace_s"))
        first, xyz, vehicle = group_firsts(batch, "vehicle_id"), to_xyz(lon, lat), batch["vehicle_id"]
        cut = cut_tracks(first, time_ms, xyz, gap_s, pace_s, threshold_s)
        tours, stops = cut.tours, cut.stops
        tour_times = map(timestamps, (tours.start_ms, tours.end_ms, time_ms[tours.first], time_ms[tours.last]))
        tour_columns = [vehicle.take(tours.first), *tour_times, tours.last - tours.first + 1]
        place = (degrees.round(7) for degrees in to_lon_lat(cut.stop_xyz))
        stop_columns = [vehicle.take(stops.first), timestamps(stops.start_ms), timestamps(stops.end_ms), *place]
        kind = pa.array(STOP_KINDS).take(cut.stop_is_silent.astype(np.int8))
        counts = {
            "tours": len(tours.first),
            "stops": len(stops.first),
            "parked": cut.parked_fixes,
            "lone": cut.lone_fixes,
        }
        yield {
            "tours": pa.table(tour_columns, schema=UNNUMBERED_TOURS),
            "stops": pa.table([*stop_columns, kind, cut.stop_is_open], schema=SCHEMAS["stops"]),
            "halts": _halts(vehicle, cut, pace_s),
            "moves": _moves(vehicle, cut.is_driving, time_ms, xyz),
            "counts": count_table(counts | {"rows": len(batch)}),
        }


def _halts(vehicle: pa.Array, cut: Cut, pace_s: Array) -> pa.Table:
    stops = cut.stops
    columns = [vehicle.take(stops.first), stops.start_ms, stops.end_ms, *cut.stop_xyz.T, *cut.stop_heading.T]
    table = pa.table([*columns, pace_s[stops.last], stops.last - stops.first - 1], schema=jams.HALTS)
    return table.filter(~np.isnan(cut.stop_heading[:, 0] + pace_s[stops.last]) & ~cut.stop_is_silent)


def _moves(vehicle: pa.Array, is_driving: Array, time_ms: Array, xyz: Array) -> pa.Table:
    way, seconds = np.diff(xyz, axis=0), np.diff(time_ms) / 1000
    metres = np.linalg.norm(way, axis=1)
    is_move = (
        (seconds <= RESOLVING_PACE_S) & (metres > jams.SLOWEST_MOVE_MS * seconds) & (metres <= jams.LONGEST_MOVE_M)
    )
    row = np.flatnonzero(is_move & is_driving[1:])
    columns = [vehicle.take(row), time_ms[row], time_ms[row + 1], *(xyz[row] + way[row] / 2).T, *way[row].T]
    return pa.table(columns, schema=jams.MOVES)
