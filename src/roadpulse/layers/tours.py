"""Fixes to tours and stops."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from roadpulse.geo import to_lon_lat, to_xyz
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
from roadpulse.tracks.cutting import cut_tracks

UNNUMBERED_TOURS = SCHEMAS["tours"].remove(SCHEMAS["tours"].get_field_index("tour_id"))


@dataclass(frozen=True)
class Toured(Result):
    tours: DataFrame
    stops: DataFrame


def cut_tours(fixes: DataFrame, threshold_s: float, together: Together = Together.NOTHING) -> Toured:
    rows = arrange(as_track_rows(fixes, "fixes", "gap_s", "pace_s"), together, Together.SORTED_VEHICLES)
    packed = run_pass(rows, partial(_cut, float(threshold_s)), tours=UNNUMBERED_TOURS, stops=SCHEMAS["stops"])
    tours = unpack(packed, "tours").withColumn(
        "tour_id", F.shiftrightunsigned(F.xxhash64("vehicle_id", "first_fix"), 1)
    )
    return Toured((packed,), tours.select(*SCHEMAS["tours"].names), unpack(packed, "stops"))


def _cut(threshold_s: float, batches: Batches) -> Iterator[Tables]:
    for batch in whole_groups(batches, "vehicle_id"):
        time_ms, lon, lat, gap_s, pace_s = (numbers(batch, n) for n in ("time_ms", "lon", "lat", "gap_s", "pace_s"))
        cut = cut_tracks(group_firsts(batch, "vehicle_id"), time_ms, to_xyz(lon, lat), gap_s, pace_s, threshold_s)
        tours, stops, vehicle = cut.tours, cut.stops, batch["vehicle_id"]
        tour_times = map(timestamps, (tours.start_ms, tours.end_ms, time_ms[tours.first], time_ms[tours.last]))
        stop_times = map(timestamps, (stops.start_ms, stops.end_ms))
        place = (degrees.round(7) for degrees in to_lon_lat(cut.stop_xyz))
        counts = {
            "tours": len(tours.first),
            "stops": len(stops.first),
            "parked": cut.parked_fixes,
            "lone": cut.lone_fixes,
        }
        yield {
            "tours": pa.table(
                [vehicle.take(tours.first), *tour_times, tours.last - tours.first + 1], schema=UNNUMBERED_TOURS
            ),
            "stops": pa.table(
                [vehicle.take(stops.first), *stop_times, *place, cut.stop_is_open, cut.stop_is_silent],
                schema=SCHEMAS["stops"],
            ),
            "counts": count_table(counts | {"rows": len(batch)}),
        }
