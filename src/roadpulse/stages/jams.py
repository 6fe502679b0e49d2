"""Find the stops that were traffic jams, and the parts of tours that were waits at a rank.

Only other vehicles can tell these apart. So each vehicle's fixes are reduced to events, such as halts, which are stops
that it was seen to drive into and out of, and moves, which are legs at speed. The events are shuffled into buckets of
four hours and a cube of 20 km, and `queues` and `ranks` in `algorithms.trajectories` judge those that begin in each.
"""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame

from roadpulse.algorithms.trajectories import queues
from roadpulse.algorithms.trajectories.cutting import MOST_HOLD_TURN_DEG, Cut
from roadpulse.algorithms.trajectories.queues import EVENT, LONGEST_JAM_MS, STAND_WINDOW_MS
from roadpulse.algorithms.trajectories.ranks import (
    PASSED_BEFORE_MS,
    RANK_M,
    RANK_WINDOW_MS,
    find_queues,
    find_rank_waits,
)
from roadpulse.algorithms.trajectories.standstills import RESOLVING_PACE_S
from roadpulse.core.arrays import ranges
from roadpulse.core.compiled import Array
from roadpulse.core.schemas import LONG, TIME
from roadpulse.spark.batches import BATCH_ROWS, timestamps
from roadpulse.spark.blobs import collect_blocks, to_blocks
from roadpulse.spark.mapping import Batches
from roadpulse.spark.outputs import CachedTables, Tables, compute_tables
from roadpulse.spark.shuffle import shuffle

BUCKET_MS = 4 * 3_600_000
BUCKET_M = 20_000.0
CUBES = 643  # on each axis, which is enough for the earth
BUCKET_SHAPE = (CUBES, CUBES, CUBES, 1_000_003)  # primes, so that neighbours go to different tasks
LONGEST_WAIT_M = 4000.0  # of a longer wait, only so much is judged
JUDGED_KINDS = (queues.HALT, queues.HELD, queues.CREEP, queues.LINGER, queues.HANG_ABOUT)
NEAR_CREEP_MS = 3 * 60_000
FOUND = pa.schema({"vehicle": LONG, "start": TIME})  # a jam or a wait at a rank, by the hash of its vehicle_id


def event_blocks(
    vehicle: Array, cut: Cut, time_ms: Array, xyz: Array, pace_s: Array, tasks: int
) -> Iterator[pa.RecordBatch]:
    """Yield the events of some tracks, as blocks for `find_jams`. `vehicle` has a hash for each fix."""
    stops = cut.stops
    has_heading_and_pace = ~np.isnan(cut.stop_heading[:, 0]) & ~np.isnan(pace_s[stops.last])
    is_brief = stops.end_ms - stops.start_ms <= queues.LONGEST_HALT_MS
    halts = np.flatnonzero(has_heading_and_pace & is_brief & ~cut.stop_is_silent & ~cut.stop_has_walk)
    has_turned_back = cut.stop_turn_deg[halts] >= MOST_HOLD_TURN_DEG
    yield _blocks_by_bucket(
        tasks,
        reach_ms=STAND_WINDOW_MS,
        reach_m=queues.QUEUE_M,
        vehicle=vehicle[stops.first[halts]],
        start_ms=stops.start_ms[halts],
        end_ms=stops.end_ms[halts],
        xyz=cut.stop_xyz[halts],
        vector=cut.stop_heading[halts],
        pace_s=pace_s[stops.last[halts]],
        kind=np.select([cut.stop_is_held[halts], has_turned_back], [queues.HELD, queues.VISIT], queues.HALT),
    )
    yield from _wait_blocks(vehicle, cut, time_ms, xyz, tasks)

    # Moves take many times the memory of their fixes, so they are made a batch at a time.
    for first in range(0, len(time_ms) - 1, BATCH_ROWS):
        rows = slice(first, first + BATCH_ROWS + 1)
        leg_xyz = np.diff(xyz[rows], axis=0)
        leg_s = np.diff(time_ms[rows]) / 1000
        leg_m = np.sqrt(np.einsum("ij,ij->i", leg_xyz, leg_xyz))
        is_short = (leg_s <= RESOLVING_PACE_S) & (leg_m <= queues.LONGEST_MOVE_M)
        is_at_speed = leg_m > queues.SLOWEST_MOVE_MPS * leg_s
        moves = np.flatnonzero(is_short & is_at_speed & cut.is_driving[rows][1:])
        from_fix = first + moves
        move_xyz = leg_xyz[moves]
        yield _blocks_by_bucket(
            tasks,
            reach_ms=PASSED_BEFORE_MS,
            reach_m=queues.LONGEST_MOVE_M / 2 + queues.SAME_ROAD_M,
            vehicle=vehicle[from_fix],
            start_ms=time_ms[from_fix],
            end_ms=time_ms[from_fix + 1],
            xyz=xyz[from_fix] + move_xyz / 2,
            vector=move_xyz,
            pace_s=np.zeros(len(moves)),
            kind=np.where(_is_near_creep(from_fix, cut, vehicle, time_ms), queues.MOVE_UP, queues.MOVE),
        )


def _is_near_creep(rows: Array, cut: Cut, vehicle: Array, time_ms: Array) -> Array:
    """Whether the vehicle crept shortly before or after each of those rows."""
    creeps = cut.waits.kind == queues.CREEP
    crept = np.union1d(cut.waits.first[creeps], cut.waits.last[creeps])
    is_near = np.zeros(len(rows), bool)
    if len(crept):
        following = np.searchsorted(crept, rows)
        for other in (crept.take(following - 1, mode="clip"), crept.take(following, mode="clip")):
            is_near |= (vehicle[other] == vehicle[rows]) & (np.abs(time_ms[other] - time_ms[rows]) <= NEAR_CREEP_MS)
    return is_near


def _wait_blocks(vehicle: Array, cut: Cut, time_ms: Array, xyz: Array, tasks: int) -> Iterator[pa.RecordBatch]:
    """Yield the possible waits at a rank, and the moments that show where the ranks are."""
    first, last, kind, marks, mark_creeps = cut.waits
    way = xyz[last] - xyz[first]
    yield _blocks_by_bucket(
        tasks,
        reach_ms=0,
        reach_m=0,
        vehicle=vehicle[first],
        start_ms=cut.leave_ms[first],
        end_ms=cut.arrive_ms[last],
        xyz=xyz[first],
        vector=way / np.fmax(np.linalg.norm(way, axis=1, keepdims=True) / LONGEST_WAIT_M, 1),
        pace_s=np.zeros(len(first)),
        kind=kind,
    )

    # A silence that the vehicle drove through is no end of a log, or each tunnel's mouth would seem a rank.
    follows_end = cut.is_silent & ~cut.is_driving
    first, last = first[kind == queues.LINGER], last[kind == queues.LINGER]
    ends = np.concatenate([first[follows_end[first]], last[np.roll(follows_end, -1)[last]]])
    rows = np.concatenate([marks, ends])
    yield _blocks_by_bucket(
        tasks,
        reach_ms=RANK_WINDOW_MS,
        reach_m=LONGEST_WAIT_M + RANK_M,
        vehicle=vehicle[rows],
        start_ms=time_ms[rows],
        end_ms=time_ms[rows],
        xyz=xyz[rows],
        vector=np.zeros((len(rows), 3)),
        pace_s=np.zeros(len(rows)),
        kind=np.append(np.where(mark_creeps, queues.CREEP_MARK, queues.SLOW_MARK), np.full(len(ends), queues.LOG_END)),
    )


def _blocks_by_bucket(tasks: int, reach_ms: int, reach_m: float, **events: Array) -> pa.RecordBatch:
    """Copy each event into every bucket in which a jam could begin that comes so near to it, and to its start."""
    start_ms, xyz = events["start_ms"], events["xyz"]
    first = _bucket_axes(start_ms - reach_ms - LONGEST_JAM_MS, xyz - reach_m)
    last = _bucket_axes(start_ms + reach_ms, xyz + reach_m)
    event, bucket = np.arange(len(start_ms)), np.zeros(len(start_ms), np.int64)
    for first_on_axis, last_on_axis, size in zip(first, last, BUCKET_SHAPE, strict=True):
        copies = (last_on_axis - first_on_axis + 1)[event]
        bucket = ranges(bucket * size + first_on_axis[event], copies)
        event = np.repeat(event, copies)
    fields = {name: values[event] for name, values in events.items()}
    return to_blocks(EVENT, bucket, tasks, bucket=bucket, **fields)


def _bucket_axes(time_ms: Array, xyz: Array) -> list[Array]:
    """The three coordinates of a cube, which knows no poles and no antimeridian, and the number of a span of time."""
    return [*(np.floor(xyz.T / BUCKET_M).astype(np.int64) + CUBES // 2), time_ms // BUCKET_MS + 1]


def find_jams(events: DataFrame) -> CachedTables:
    """Return the table `found`, with a row for each jam and each wait at a rank, and their count "found"."""
    return compute_tables(shuffle(events, key="part"), _judge_buckets, found=FOUND)


def _judge_buckets(batches: Batches) -> Iterator[Tables]:
    for events in collect_blocks(batches, EVENT):
        for bucket in np.unique(events["bucket"][np.isin(events["kind"], JUDGED_KINDS)]).tolist():
            own = events.compress(events["bucket"] == bucket)
            from_ms = (bucket % BUCKET_SHAPE[-1] - 1) * BUCKET_MS
            jams = queues.find_jams(own, from_ms, from_ms + BUCKET_MS)
            _, is_at_rank = find_queues(jams, own)
            found = np.concatenate([jams[~is_at_rank], find_rank_waits(own, from_ms, from_ms + BUCKET_MS)])
            # Those beyond the cube's faces are here only as evidence.
            found = found[np.ravel_multi_index(_bucket_axes(found["start_ms"], found["xyz"]), BUCKET_SHAPE) == bucket]
            yield {
                "found": pa.table([found["vehicle"], timestamps(found["start_ms"])], schema=FOUND),
                "counts": {"found": len(found)},
            }
