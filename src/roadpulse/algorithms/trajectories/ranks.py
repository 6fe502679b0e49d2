"""Tell a wait at a rank from traffic, by what other vehicles do on that spot over the hours. The rules are our own.

On a congested road a few of the slow vehicles creep for long, and in a bad jam all do for a while. At a rank nearly all
of them do, and either that goes on all day or through traffic drives past them.
"""

from typing import NamedTuple, Self

import numpy as np

from roadpulse.algorithms.trajectories.events import (
    CREEP,
    CREEP_MARK,
    HANG_ABOUT,
    LINGER,
    LOG_END,
    LONGEST_JAM_MS,
    MOVE,
    SLOT_MS,
    SLOW_MARK,
    of_kinds,
)
from roadpulse.algorithms.trajectories.nearby import SortedEvents, count_near, rows_near
from roadpulse.algorithms.trajectories.queues import LEAST_STAND_SLOTS, MOVE_REACH_M, drives_past
from roadpulse.core.compiled import Array, Record, kernel, lean_kernel

RANK_M = 75.0  # what others did this near counts as done on the same spot
LEAST_CREEPING_SHARE = 0.75  # of the marks that slow vehicles left there
DOUBTING_MARKS = 3  # this many that do not creep are added, so that a handful of marks proves nothing
ALL_DAY_SLOTS = 16  # from the first quarter hour with creeping to the last: longer than a rush hour lasts
RANK_WINDOW_MS = ALL_DAY_SLOTS * SLOT_MS  # before and after, so that a rank is known from its first hour on
THROUGH_MPS = 7.0  # faster than a queue moves up
PASSED_BEFORE_MS = SLOT_MS


class Marks(NamedTuple):
    """The moments that show where one bucket's ranks are."""

    creeping: SortedEvents
    slow: SortedEvents
    log_ends: SortedEvents

    @classmethod
    def of(cls, events: Array) -> Self:
        """Return the marks among a bucket's EVENT records."""
        return cls(*(SortedEvents.of(of_kinds(events, kind)) for kind in (CREEP_MARK, SLOW_MARK, LOG_END)))


def find_rank_waits(events: Array, marks: Marks, moves: SortedEvents) -> Array:
    """Return the waits that are at a rank, among a bucket's EVENT records. `moves` are as for `find_jams`.

    Example:
        waits = find_rank_waits(events, Marks.of(events), moves)
    """
    waits = of_kinds(events, CREEP, LINGER, HANG_ABOUT)
    waits = waits.take(np.argsort(waits["xyz"][:, marks.creeping.axis]))  # so that each finds its marks in the cache
    at_end = waits.copy()
    at_end["xyz"] += waits["vector"]
    is_at_queue, is_at_rank = np.logical_or(find_queues(waits, marks), find_queues(at_end, marks))

    lingers = np.flatnonzero(waits["kind"] == LINGER)
    for place in (waits, at_end):
        _, slots, _ = _count_near_each(place.take(lingers), marks.log_ends)
        is_at_rank[lingers] |= slots >= LEAST_STAND_SLOTS

    in_doubt = np.flatnonzero(is_at_queue & ~is_at_rank & (waits["kind"] == CREEP))
    creeps = waits.take(in_doubt)
    creeps["vector"] /= np.fmax(np.linalg.norm(creeps["vector"], axis=1, keepdims=True), 1)
    is_at_rank[in_doubt] = _are_passed(creeps, moves)
    return waits.compress(is_at_rank)


def find_queues(places: Array, marks: Marks) -> tuple[Array, Array]:
    """Return, for each of some events, whether others creep in a queue there for two hours, and whether all day.

    Example:
        _, is_at_rank = find_queues(jams, Marks.of(events))
    """
    creeping, slots, span = _count_near_each(places, marks.creeping)
    is_queue = slots >= LEAST_STAND_SLOTS
    only_slow, _, _ = _count_near_each(places.compress(is_queue), marks.slow)
    is_queue[is_queue] = creeping[is_queue] >= LEAST_CREEPING_SHARE * (creeping[is_queue] + only_slow + DOUBTING_MARKS)
    return is_queue, is_queue & (span >= ALL_DAY_SLOTS)


@kernel
def _count_near_each(places: Array, others: SortedEvents) -> Array:
    """What `count_near` gives for each place, with shape (3, places)."""
    counts = np.zeros((3, len(places)), np.int64)
    for row in range(len(places)):
        counts[0, row], counts[1, row], counts[2, row] = count_near(places[row], others, RANK_M, RANK_WINDOW_MS)
    return counts


@kernel
def _are_passed(creeps: Array, moves: SortedEvents) -> Array:
    is_passed = np.zeros(len(creeps), np.bool_)
    for row in range(len(creeps)):
        first, end = rows_near(creeps[row], moves, MOVE_REACH_M)
        is_passed[row] = _has_through_traffic(creeps[row], moves.events[first:end])
    return is_passed


@lean_kernel
def _has_through_traffic(creep: Record, moves: Array) -> bool:
    """Whether others drove past at speed both before and after the creep began. A jam lacks one of the two."""
    before = after = False
    for move in moves:
        later_ms = move["start_ms"] - creep["start_ms"]
        if not -PASSED_BEFORE_MS < later_ms < LONGEST_JAM_MS or move["vehicle"] == creep["vehicle"]:
            continue
        metres = np.sqrt(move["vector"][0] ** 2 + move["vector"][1] ** 2 + move["vector"][2] ** 2)
        is_through = move["kind"] == MOVE and 1000 * metres >= THROUGH_MPS * (move["end_ms"] - move["start_ms"])
        if is_through and drives_past(creep, move):
            before |= later_ms < 0
            after |= later_ms >= 0
    return before and after
