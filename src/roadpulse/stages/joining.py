"""Put each vehicle's tours and stops together again, once the fleet has shown its jams and its waits at ranks.

A track comes in pieces: its stops, and its tours split around each possible wait. A piece that the fleet singles out
changes sides: a stop becomes a jam, which is driving, and a part of a tour becomes a stop of the kind `queue`. Pieces
that touch and are on the same side then make one tour or one stop.
"""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame

from roadpulse.core.arrays import split_mix
from roadpulse.core.compiled import Array
from roadpulse.core.days import milliseconds
from roadpulse.core.schemas import FLAG, LONG, REAL, SCHEMAS, TEXT, TIME
from roadpulse.spark.batches import group_firsts, numbers, whole_groups
from roadpulse.spark.mapping import Batches
from roadpulse.spark.outputs import CachedTables, Tables, collect, compute_tables
from roadpulse.spark.shipping import SharedArrays
from roadpulse.stages.jams import FOUND

QUEUE = "queue"
PIECES = pa.schema(
    {
        "vehicle_id": TEXT,
        "vehicle": LONG,  # a hash of the id
        "start": TIME,
        "end": TIME,
        "first_fix": TIME,
        "last_fix": TIME,
        "legs": LONG,
        "first_hash": LONG,  # of its first fix
        "later_hash": LONG,  # of its other fixes
        "lon": REAL,
        "lat": REAL,
        "kind": TEXT,  # of a stop; null for a part of a tour
        "turn_deg": REAL,
        "may_wait": FLAG,
    }
)


def join_pieces(pieces: DataFrame, found: DataFrame) -> CachedTables:
    """Return the tables `tours`, `stops` and `jams`. `found` names the pieces that change sides.

    Each vehicle's pieces must lie together in one partition.

    Example:
        joined = join_pieces(cut.table("pieces"), find_jams(cut.table("events")).table("found"))
    """
    found_keys = SharedArrays.of(pieces.sparkSession, {"keys": keys_of(collect(found, FOUND))})
    schemas = {name: SCHEMAS[name] for name in ("tours", "stops", "jams")}
    return compute_tables(pieces, lambda batches: _join(found_keys.arrays()["keys"], batches), None, **schemas)


def keys_of(pieces: pa.Table | pa.RecordBatch) -> Array:
    """Return a hash of each piece's vehicle and start."""
    start_hash = split_mix(milliseconds(pieces["start"]).view(np.uint64))
    return split_mix(pieces["vehicle"].to_numpy().view(np.uint64) ^ start_hash)


def _in_order_of_time(pieces: pa.RecordBatch) -> pa.RecordBatch:
    sizes = np.diff(group_firsts(pieces, "vehicle_id"))
    return pieces.take(np.lexsort((milliseconds(pieces["start"]), np.repeat(np.arange(len(sizes)), sizes))))


def _join(found_keys: Array, batches: Batches) -> Iterator[Tables]:
    for pieces in map(_in_order_of_time, whole_groups(batches, "vehicle_id")):
        touches_last = milliseconds(pieces["start"]) == np.roll(milliseconds(pieces["end"]), 1)
        touches_last[group_firsts(pieces, "vehicle_id")[:-1]] = False
        touches_next = np.roll(touches_last, -1)

        is_stop = pieces["kind"].is_valid().to_numpy(zero_copy_only=False)
        is_found = np.isin(keys_of(pieces), found_keys)
        is_queue = is_found & ~is_stop
        adjoins_queue = (touches_last & np.roll(is_queue, 1)) | (touches_next & np.roll(is_queue, -1))
        is_jam = is_found & is_stop & ~adjoins_queue
        is_driven = is_jam | ~(is_stop | is_queue)

        first = np.flatnonzero(~touches_last | (is_driven != np.roll(is_driven, 1)))
        last = np.append(first[1:], len(pieces)) - 1
        is_tour = is_driven[first]
        fixes = np.add.reduceat(numbers(pieces, "legs"), first) + 1
        # A fix that a stop shares with a tour counts for the tour.
        stop_fixes = fixes - touches_last[first] - touches_next[last]
        stops = _stops(pieces, first, last, np.logical_or.reduceat(is_queue, first), ~touches_next[last], stop_fixes)
        yield {
            "tours": _tours(pieces, first, last, fixes).filter(is_tour),
            "stops": stops.filter(~is_tour),
            "jams": pa.table(pieces.filter(is_jam).select(SCHEMAS["jams"].names)).cast(SCHEMAS["jams"]),
        }


def _tours(pieces: pa.RecordBatch, first: Array, last: Array, fixes: Array) -> pa.Table:
    later_hash = np.bitwise_xor.reduceat(numbers(pieces, "later_hash"), first)
    columns = {name: pieces[name].take(first) for name in ("vehicle_id", "start", "first_fix")}
    columns |= {name: pieces[name].take(last) for name in ("end", "last_fix")}
    columns |= {"tour_id": numbers(pieces, "first_hash")[first] ^ later_hash, "fixes": fixes}
    return pa.table(columns, schema=SCHEMAS["tours"])


def _stops(
    pieces: pa.RecordBatch, first: Array, last: Array, is_queue: Array, is_open: Array, fixes: Array
) -> pa.Table:
    """A queue lies where its last piece does, which is its head."""
    columns = {name: pieces[name].take(first) for name in ("vehicle_id", "start")}
    columns |= {name: pieces[name].take(last) for name in ("end", "lon", "lat", "turn_deg")}
    columns |= {
        "tour_id": pa.nulls(len(first)),
        "kind": np.where(is_queue, QUEUE, pieces["kind"].take(first).to_numpy(zero_copy_only=False)),
        "open_ended": is_open,
        "fixes": fixes,
    }
    return pa.table(columns, schema=SCHEMAS["stops"])
