"""Find the stops that were traffic jams, and the parts of tours that were waits at a rank.

Only other vehicles can tell these apart. So each vehicle's fixes are reduced to events, such as halts, which are stops
that it was seen to drive into and out of, and moves, which are legs at speed. The events are shuffled into buckets of
four hours and a cube of 20 km, and `queues` and `ranks` in `algorithms.trajectories` judge those that begin in each.
"""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame

from roadpulse.algorithms.trajectories import events as kinds
from roadpulse.algorithms.trajectories import queues
from roadpulse.algorithms.trajectories.cutting import MOST_HOLD_TURN_DEG, Cut
from roadpulse.algorithms.trajectories.events import EVENT, LONGEST_JAM_MS, Reach, copy_into_buckets, of_kinds
from roadpulse.algorithms.trajectories.nearby import SortedEvents
from roadpulse.algorithms.trajectories.ranks import (
    PASSED_BEFORE_MS,
    RANK_M,
    RANK_WINDOW_MS,
    Marks,
    find_queues,
    find_rank_waits,
)
from roadpulse.algorithms.trajectories.standstills import RESOLVING_PACE_S
from roadpulse.core.compiled import Array
from roadpulse.core.schemas import LONG, TIME
from roadpulse.spark.batches import BATCH_ROWS, timestamps
from roadpulse.spark.blobs import collect_blocks, to_blocks
from roadpulse.spark.mapping import Batches
from roadpulse.spark.outputs import CachedTables, Tables, compute_tables
from roadpulse.spark.shuffle import shuffle

LONGEST_WAIT_M = 4000.0  # of a longer wait, only so much is judged
JUDGED_KINDS = (kinds.HALT, kinds.HELD, kinds.CREEP, kinds.LINGER, kinds.HANG_ABOUT)
NEAR_CREEP_MS = 3 * 60_000
# Evidence bears on any moment of a jam, so it reaches back to the jams that began LONGEST_JAM_MS earlier.
HALT_REACH = Reach(queues.STAND_WINDOW_MS + LONGEST_JAM_MS, queues.STAND_WINDOW_MS, queues.QUEUE_M)
MOVE_REACH = Reach(LONGEST_JAM_MS, PASSED_BEFORE_MS, queues.MOVE_REACH_M)
MARK_REACH = Reach(RANK_WINDOW_MS + LONGEST_JAM_MS, RANK_WINDOW_MS, LONGEST_WAIT_M + RANK_M)
WAIT_REACH = Reach(0, 0, 0.0)  # a wait is no evidence, so it is in no other bucket than its home
WHOLE_EVENT = np.dtype([("event", f"V{EVENT.itemsize}")])  # NumPy moves this in one piece, and not field by field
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
        HALT_REACH,
        vehicle=vehicle[stops.first[halts]],
        start_ms=stops.start_ms[halts],
        end_ms=stops.end_ms[halts],
        xyz=cut.stop_xyz[halts],
        vector=cut.stop_heading[halts],
        pace_s=pace_s[stops.last[halts]],
        kind=np.select([cut.stop_is_held[halts], has_turned_back], [kinds.HELD, kinds.VISIT], kinds.HALT),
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
        move_xyz = leg_xyz.take(moves, axis=0)
        yield _blocks_by_bucket(
            tasks,
            MOVE_REACH,
            vehicle=vehicle[from_fix],
            start_ms=time_ms[from_fix],
            end_ms=time_ms[from_fix + 1],
            xyz=xyz.take(from_fix, axis=0) + move_xyz / 2,
            vector=move_xyz,
            kind=np.where(_is_near_creep(from_fix, cut, vehicle, time_ms), kinds.MOVE_UP, kinds.MOVE),
        )


def _is_near_creep(rows: Array, cut: Cut, vehicle: Array, time_ms: Array) -> Array:
    """Whether the vehicle crept shortly before or after each of those rows."""
    creeps = cut.waits.kind == kinds.CREEP
    crept = np.column_stack([cut.waits.first[creeps], cut.waits.last[creeps]]).ravel()  # in order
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
        WAIT_REACH,
        vehicle=vehicle[first],
        start_ms=cut.leave_ms[first],
        end_ms=cut.arrive_ms[last],
        xyz=xyz[first],
        vector=way / np.fmax(np.linalg.norm(way, axis=1, keepdims=True) / LONGEST_WAIT_M, 1),
        kind=kind,
    )

    # A silence that the vehicle drove through is no end of a log, or each tunnel's mouth would seem a rank.
    follows_end = cut.is_silent & ~cut.is_driving
    first, last = first[kind == kinds.LINGER], last[kind == kinds.LINGER]
    ends = np.concatenate([first[follows_end[first]], last[np.roll(follows_end, -1)[last]]])
    rows = np.concatenate([marks, ends])
    yield _blocks_by_bucket(
        tasks,
        MARK_REACH,
        vehicle=vehicle[rows],
        start_ms=time_ms[rows],
        end_ms=time_ms[rows],
        xyz=xyz[rows],
        kind=np.append(np.where(mark_creeps, kinds.CREEP_MARK, kinds.SLOW_MARK), np.full(len(ends), kinds.LOG_END)),
    )


def _blocks_by_bucket(tasks: int, reach: Reach, xyz: Array, **fields: Array) -> pa.RecordBatch:
    """Copy each event into every bucket within its reach. The fields of EVENT that are not given are zero."""
    events = np.zeros(len(xyz), EVENT)
    for name, values in fields.items():
        events[name] = values
    copies = copy_into_buckets(events, xyz, reach)
    return to_blocks(WHOLE_EVENT, copies["bucket"], tasks, event=copies.view(WHOLE_EVENT["event"]))


def find_jams(events: DataFrame) -> CachedTables:
    """Return the table `found`, with a row for each jam and each wait at a rank, and their count "found"."""
    return compute_tables(shuffle(events, key="part"), _judge_buckets, found=FOUND)


def _judge_buckets(batches: Batches) -> Iterator[Tables]:
    for events in collect_blocks(batches, EVENT):
        judged = of_kinds(events, *JUDGED_KINDS)
        bucket_of_event = events["bucket"].copy()
        for bucket in np.unique(judged["bucket"][judged["is_home"] == 1]):
            found = _judge_bucket(events.compress(bucket_of_event == bucket))
            yield {
                "found": pa.table([found["vehicle"], timestamps(found["start_ms"])], schema=FOUND),
                "counts": {"found": len(found)},
            }


def _judge_bucket(events: Array) -> Array:
    """The jams and the waits at a rank that begin in one bucket."""
    marks, moves = Marks.of(events), SortedEvents.of(of_kinds(events, kinds.MOVE, kinds.MOVE_UP))
    jams = queues.find_jams(events, moves)
    _, is_at_rank = find_queues(jams, marks)
    return np.concatenate([jams.compress(~is_at_rank), find_rank_waits(events, marks, moves)])
