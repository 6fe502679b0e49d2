"""Tell a wait at a rank from traffic, by what other vehicles do on that spot over the hours. The rules are our own.

On a congested road a few of the slow vehicles creep for long, and in a bad jam all do for a while. At a rank nearly all
of them do, and either that goes on all day or through traffic drives past them.
"""

import numpy as np

from roadpulse.algorithms.trajectories.queues import (
    CREEP,
    CREEP_MARK,
    HANG_ABOUT,
    LEAST_STAND_SLOTS,
    LINGER,
    LOG_END,
    LONGEST_JAM_MS,
    LONGEST_MOVE_M,
    MOVE,
    SAME_ROAD_M,
    SLOT_MS,
    SLOW_MARK,
    count_near,
    drives_past,
    sorted_by_place,
    widest_axis,
)
from roadpulse.core.compiled import Array, Record, kernel, lean_kernel

RANK_M = 75.0  # what others did this near counts as done on the same spot
LEAST_CREEPING_SHARE = 0.75  # of the marks that slow vehicles left there
DOUBTING_MARKS = 3  # this many that do not creep are added, so that a handful of marks proves nothing
ALL_DAY_SLOTS = 16  # from the first quarter hour with creeping to the last: longer than a rush hour lasts
RANK_WINDOW_MS = ALL_DAY_SLOTS * SLOT_MS  # before and after, so that a rank is known from its first hour on
THROUGH_MPS = 7.0  # faster than a queue moves up
PASSED_BEFORE_MS = SLOT_MS


def find_rank_waits(events: Array, from_ms: int, to_ms: int) -> Array:
    """Return the waits that are at a rank, of those that begin from `from_ms` up to `to_ms`.

    `events` holds EVENT records, and must include all those that can bear on these waits.

    Example:
        waits = find_rank_waits(events, start_ms, start_ms + 4 * 3_600_000)
    """
    is_asked_for = (from_ms <= events["start_ms"]) & (events["start_ms"] < to_ms)
    waits = events[is_asked_for & np.isin(events["kind"], (CREEP, LINGER, HANG_ABOUT))]
    at_end = waits.copy()
    at_end["xyz"] += waits["vector"]
    is_at_queue, is_at_rank = np.logical_or(find_queues(waits, events), find_queues(at_end, events))

    lingers = np.flatnonzero(waits["kind"] == LINGER)
    for place in (waits, at_end):
        _, slots, _ = _tally(place[lingers], events, LOG_END)
        is_at_rank[lingers] |= slots >= LEAST_STAND_SLOTS

    in_doubt = np.flatnonzero(is_at_queue & ~is_at_rank & (waits["kind"] == CREEP))
    if len(in_doubt):
        creeps = waits[in_doubt]
        creeps["vector"] /= np.fmax(np.linalg.norm(creeps["vector"], axis=1, keepdims=True), 1)
        axis = widest_axis(events)
        is_at_rank[in_doubt] = _are_passed(creeps, axis, *sorted_by_place(events[events["kind"] == MOVE], axis))
    return waits[is_at_rank]


def find_queues(places: Array, events: Array) -> tuple[Array, Array]:
    """Return, for each of some events, whether others creep in a queue there for two hours, and whether all day.

    Example:
        _, is_at_rank = find_queues(jams, events)
    """
    creeping, slots, span = _tally(places, events, CREEP_MARK)
    is_queue = slots >= LEAST_STAND_SLOTS
    only_slow, _, _ = _tally(places[is_queue], events, SLOW_MARK)
    is_queue[is_queue] = creeping[is_queue] >= LEAST_CREEPING_SHARE * (creeping[is_queue] + only_slow + DOUBTING_MARKS)
    return is_queue, is_queue & (span >= ALL_DAY_SLOTS)


def _tally(places: Array, events: Array, kind: int) -> Array:
    """What `count_near` gives for the events of one kind, with shape (3, places)."""
    others = events[events["kind"] == kind]
    if not len(others):
        return np.zeros((3, len(places)), np.int64)
    axis = widest_axis(others)
    return _count_near_each(places, axis, *sorted_by_place(others, axis))


@kernel
def _count_near_each(places: Array, axis: int, others: Array, other_m: Array) -> Array:
    counts = np.zeros((3, len(places)), np.int64)
    for row in range(len(places)):
        near = _near(others, other_m, places[row]["xyz"][axis], RANK_M)
        counts[0, row], counts[1, row], counts[2, row] = count_near(places[row], near, RANK_M, RANK_WINDOW_MS)
    return counts


@kernel
def _are_passed(creeps: Array, axis: int, moves: Array, move_m: Array) -> Array:
    is_passed = np.zeros(len(creeps), np.bool_)
    for row in range(len(creeps)):
        near_moves = _near(moves, move_m, creeps[row]["xyz"][axis], LONGEST_MOVE_M / 2 + SAME_ROAD_M)
        is_passed[row] = _has_through_traffic(creeps[row], near_moves)
    return is_passed


@kernel
def _near(events: Array, event_m: Array, place_m: float, reach_m: float) -> Array:
    return events[np.searchsorted(event_m, place_m - reach_m) : np.searchsorted(event_m, place_m + reach_m)]


@lean_kernel
def _has_through_traffic(creep: Record, moves: Array) -> bool:
    """Whether others drove past at speed both before and after the creep began. A jam lacks one of the two."""
    before = after = False
    for move in moves:
        later_ms = move["start_ms"] - creep["start_ms"]
        if not -PASSED_BEFORE_MS < later_ms < LONGEST_JAM_MS or move["vehicle"] == creep["vehicle"]:
            continue
        metres = np.sqrt(move["vector"][0] ** 2 + move["vector"][1] ** 2 + move["vector"][2] ** 2)
        if 1000 * metres >= THROUGH_MPS * (move["end_ms"] - move["start_ms"]) and drives_past(creep, move):
            before |= later_ms < 0
            after |= later_ms >= 0
    return before and after
