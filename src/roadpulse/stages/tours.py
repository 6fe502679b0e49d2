"""The tours stage: cut each vehicle's fixes into tours, on which it drives, and stops, at which it is parked.

Each vehicle is first cut alone, at every standstill longer than a threshold. The module `jams` then compares the
vehicles, to find the stops that were really traffic jams and the slow driving that was really a wait at a rank. The
module `joining` puts the tours and stops together again accordingly.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial, reduce
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from roadpulse.algorithms.matching.lights import stands_at_lights
from roadpulse.algorithms.roads.network import Roads, open_roads
from roadpulse.algorithms.trajectories.cutting import Cut, cut_tracks
from roadpulse.algorithms.trajectories.legs import LONGEST_SILENT_STOP_S
from roadpulse.algorithms.trajectories.standstills import find_silences
from roadpulse.core.arrays import split_mix
from roadpulse.core.compiled import Array
from roadpulse.core.geometry import to_lon_lat, to_xyz
from roadpulse.core.schemas import LONG, REPORTED, SCHEMAS
from roadpulse.spark.batches import group_firsts, last_group_start, numbers, rebatch, text_hashes, timestamps
from roadpulse.spark.blobs import BLOCKS
from roadpulse.spark.mapping import Batches, select_columns
from roadpulse.spark.outputs import CachedTables, StageOutput, Tables, compute_tables
from roadpulse.spark.session import shuffle_tasks
from roadpulse.spark.shipping import Shipped, ship
from roadpulse.stages import jams
from roadpulse.stages.joining import PIECES, QUEUE, join_pieces
from roadpulse.stages.kept import kept_hash, kept_names
from roadpulse.stages.ordering import Partitioning, arrange_fixes, with_time_ms
from roadpulse.stages.trips import trips_as_tours

STOP_KINDS = ["standstill", "silent", "walk", QUEUE]  # those that end a tour; see docs/stops.md
HASHED_STOPS = SCHEMAS["stops"].append(pa.field("vehicle", LONG))  # with the hash of vehicle_id, as jams need
KEPT_HASH = "_kept_hash"  # of a fix's kept values, which its tour's traversals get


@dataclass(frozen=True)
class Toured(StageOutput):
    """The result of `roadpulse.tours`: the tours, the stops between them, and the jams that were not taken as stops."""

    tours: DataFrame
    stops: DataFrame
    jams: DataFrame

    def counts(self) -> dict[str, int]:
        """Return the counts of `count_cut`, the fixes read as "rows", and those in no tour or stop as "lone"."""
        cached = super().counts()
        fixes = {"rows": cached.get("rows", 0), "lone": cached.get("lone", 0)}
        return fixes | count_cut(self.tours, self.stops, self.jams)


class Settled(NamedTuple):
    """The jams and stops of an earlier run. Its verdicts hold for what begins before `from_ms` or after `to_ms`."""

    jams: DataFrame
    stops: DataFrame
    from_ms: int
    to_ms: int

    def added_to(self, found: DataFrame, pieces: DataFrame) -> DataFrame:
        """Return the pieces that change sides: by `found` inside the span of time, and as before outside it."""
        is_judged_again = F.unix_millis("start").between(self.from_ms, self.to_ms)
        outside = pieces.where(~is_judged_again)
        in_jam = outside.where(F.col("kind").isNotNull()).join(self.jams, ["vehicle_id", "start"], "left_semi")
        queues = self.stops.where(F.col("kind") == QUEUE).select("vehicle_id", "start", "end")
        is_within = (F.col("vehicle_id") == F.col("queued")) & F.col("start").between(F.col("joined"), F.col("left"))
        in_queue = outside.where("may_wait").join(queues.toDF("queued", "joined", "left"), is_within, "left_semi")
        as_before = in_jam.unionByName(in_queue).select(*found.columns)
        return found.where(is_judged_again).union(as_before)


def cut_tours(
    fixes: DataFrame,
    threshold_s: float,
    partitioning: Partitioning = Partitioning.UNKNOWN,
    settled: Settled | None = None,
    roads: Roads | None = None,
    trip_column: str | None = None,
) -> Toured:
    """Return the tours, stops and jams of cleaned fixes. A standstill of more than `threshold_s` seconds ends a tour.

    `settled` is for cutting only a part of the fixes again, too little to judge the jams and ranks at its edges. With
    `roads`, a vehicle that stands alone right before traffic lights is held up, and not parked. With `trip_column`,
    the tours are the user's own trips.

    Example:
        tours = cut_tours(fixes, threshold_s=180).tours
    """
    spark = fixes.sparkSession
    roads_file = ship(spark, roads.file) if roads and roads.labels.signal.any() else None
    work = partial(_cut, float(threshold_s), shuffle_tasks(spark), roads_file)
    if kept := kept_names(fixes):
        hashed = fixes.withColumn(KEPT_HASH, kept_hash(kept))
        rows = arrange_fixes(hashed, partitioning, Partitioning.SORTED_VEHICLES, *REPORTED, KEPT_HASH)
    else:
        rows = arrange_fixes(fixes, partitioning, Partitioning.SORTED_VEHICLES, *REPORTED)
    cut = compute_tables(rows, work, tours=SCHEMAS["tours"], stops=HASHED_STOPS, pieces=PIECES, events=BLOCKS)
    judged = jams.find_jams(cut.table("events"))
    cached: tuple[CachedTables, ...] = (cut, judged)
    if settled or judged.counts()["found"]:
        pieces, found = cut.table("pieces"), judged.table("found")
        joined = join_pieces(pieces, settled.added_to(found, pieces) if settled else found)
        cached += (joined,)
        tours, stops, jammed = (joined.table(name) for name in ("tours", "stops", "jams"))
    else:
        tours, stops = cut.table("tours"), cut.table("stops")
        jammed = stops.where(F.lit(False))

    # An id follows from all that routing reads of a tour, so a tour whose id is known need not be routed again.
    tours = tours.withColumn("tour_id", F.shiftrightunsigned(F.xxhash64(*SCHEMAS["tours"].names), 1))
    return Toured(
        cached=cached,
        tours=trips_as_tours(fixes, tours, trip_column) if trip_column else tours.select(*SCHEMAS["tours"].names),
        stops=select_columns(stops, SCHEMAS["stops"].names),
        jams=select_columns(jammed, SCHEMAS["jams"].names),
    )


def count_cut(tours: DataFrame, stops: DataFrame, jammed: DataFrame) -> dict[str, int]:
    """Return the number of rows in each table, and the number of fixes in tours ("touring") and in stops ("parked").

    Example:
        count_cut(tours, stops, jams)  # {"tours": 12, "stops": 11, "jams": 0, "touring": 900, "parked": 80}
    """
    tables = {"tours": tours, "stops": stops, "jams": jammed.withColumn("fixes", F.lit(0))}
    named = [table.select(F.lit(name).alias("name"), "fixes") for name, table in tables.items()]
    totals = reduce(DataFrame.union, named).groupBy("name").agg(F.count("*"), F.sum("fixes"))
    rows = dict.fromkeys(tables, 0)
    fixes = dict.fromkeys(tables, 0)
    for name, row_count, fix_count in totals.collect():
        rows[name] = row_count
        fixes[name] = fix_count
    return rows | {"touring": fixes["tours"], "parked": fixes["stops"]}


def _cut(threshold_s: float, tasks: int, roads_file: Shipped | None, batches: Batches) -> Iterator[Tables]:
    for batch in rebatch(with_time_ms(batches), partial(_last_fresh_start, threshold_s)):
        columns = [numbers(batch, name) for name in ("time_ms", "lon", "lat", "gap_s", "pace_s")]
        time_ms, lon, lat, gap_s, pace_s = columns
        columns += [numbers(batch, name) for name in (*REPORTED, KEPT_HASH) if name in batch.schema.names]
        running_hash = _running_hash(columns)
        vehicle_first = group_firsts(batch, "vehicle_id")
        vehicle = batch["vehicle_id"]
        del batch, columns  # one track may hold millions of rows
        xyz = to_xyz(lon, lat)
        vehicle_hash = text_hashes(vehicle)
        cut = cut_tracks(vehicle_first, time_ms, xyz, gap_s, pace_s, threshold_s)
        if roads_file:
            is_at_lights = stands_at_lights(open_roads(roads_file.path()), cut.stop_xyz, cut.stop_heading)
            cut = cut._replace(stop_is_held=cut.stop_is_held | (cut.stop_may_be_held & is_at_lights))
        stops = _stops(vehicle, vehicle_hash, cut)
        yield {
            "tours": _tours(vehicle, cut, time_ms, running_hash),
            "stops": stops,
            "pieces": _pieces(vehicle, cut, stops, time_ms, xyz, running_hash),
            "counts": {"rows": len(time_ms), "lone": cut.lone_fixes},
        }
        for events in jams.event_blocks(vehicle_hash, cut, time_ms, xyz, pace_s, tasks):
            yield {"events": pa.table(events)}


def _last_fresh_start(threshold_s: float, batch: pa.RecordBatch) -> int:
    """Return the last row that depends on none before it: a vehicle's first, or one after too long a silence."""
    longest_s = max(threshold_s, LONGEST_SILENT_STOP_S)
    follows_silence = find_silences(numbers(batch, "gap_s"), numbers(batch, "pace_s"), longest_s)
    return int(np.flatnonzero(follows_silence).max(initial=last_group_start(batch, "vehicle_id")))


def _running_hash(fix_columns: list[Array]) -> Array:
    """For each row, the XOR of the hashes of the fixes before it. XOR undoes itself, so two give that of a range."""
    fix_hash = np.zeros(len(fix_columns[0]), np.uint64)
    for column in fix_columns:
        fix_hash = split_mix(fix_hash ^ np.nan_to_num(column, nan=-1).view(np.uint64))
    return np.append(0, np.bitwise_xor.accumulate(fix_hash).view(np.int64))


def _tours(vehicle: pa.Array, cut: Cut, time_ms: Array, running_hash: Array) -> pa.Table:
    """Return the tours. `tour_id` holds a hash of each tour's fixes, from which `cut_tours` makes the real id."""
    tours = cut.tours
    columns = {
        "vehicle_id": vehicle.take(tours.first),
        "tour_id": running_hash[tours.last + 1] ^ running_hash[tours.first],
        "start": timestamps(tours.start_ms),
        "end": timestamps(tours.end_ms),
        "first_fix": timestamps(time_ms[tours.first]),
        "last_fix": timestamps(time_ms[tours.last]),
        "fixes": tours.last - tours.first + 1,
    }
    return pa.table(columns, schema=SCHEMAS["tours"])


def _pieces(vehicle: pa.Array, cut: Cut, stops: pa.Table, time_ms: Array, xyz: Array, running_hash: Array) -> pa.Table:
    """Return the stops, and the tours split at both ends of each possible wait, as PIECES in order of time."""

    def of_rows(first: Array, last: Array) -> dict[str, object]:
        return {
            "first_fix": timestamps(time_ms[first]),
            "last_fix": timestamps(time_ms[last]),
            "legs": last - first,
            "first_hash": running_hash[first + 1] ^ running_hash[first],
            "later_hash": running_hash[last + 1] ^ running_hash[first + 1],
        }

    columns = {name: stops[name] for name in stops.column_names} | of_rows(cut.stops.first, cut.stops.last)
    stop_pieces = pa.table(columns | {"may_wait": np.zeros(len(stops), bool)}, schema=PIECES)

    is_border = np.zeros(len(time_ms), bool)
    is_border[np.concatenate([cut.tours.first, cut.tours.last, cut.waits.first, cut.waits.last])] = True
    borders = np.flatnonzero(is_border)
    is_in_tour = cut.is_driving[borders[1:]]
    first, last = borders[:-1][is_in_tour], borders[1:][is_in_tour]
    lon, lat = np.round(to_lon_lat(xyz[np.where(cut.is_silent[first], first, last)]), 7)
    columns = {
        "vehicle_id": vehicle.take(first),
        "vehicle": text_hashes(vehicle.take(first)),
        "start": timestamps(cut.leave_ms[first]),
        "end": timestamps(cut.arrive_ms[last]),
        "lon": lon,
        "lat": lat,
        "kind": pa.nulls(len(first)),
        "turn_deg": pa.nulls(len(first)),
        "may_wait": np.isin(first, cut.waits.first),
    }
    tour_pieces = pa.table(columns | of_rows(first, last), schema=PIECES)
    return pa.concat_tables([stop_pieces, tour_pieces]).take(np.argsort(np.append(cut.stops.first, first)))


def _stops(vehicle: pa.Array, vehicle_hash: Array, cut: Cut) -> pa.Table:
    stops = cut.stops
    lon, lat = np.round(to_lon_lat(cut.stop_xyz), 7)
    columns = {
        "vehicle_id": vehicle.take(stops.first),
        "tour_id": pa.nulls(len(stops.first)),
        "start": timestamps(stops.start_ms),
        "end": timestamps(stops.end_ms),
        "lon": lon,
        "lat": lat,
        "kind": np.select([cut.stop_has_walk, cut.stop_is_silent], ["walk", "silent"], "standstill"),
        "open_ended": cut.stop_is_open,
        "fixes": cut.stop_fixes,
        "turn_deg": pa.array(cut.stop_turn_deg.round(), from_pandas=True),
        "vehicle": vehicle_hash[stops.first],
    }
    return pa.table(columns, schema=HASHED_STOPS)
