"""Find the events near a place, among those of one bucket."""

from typing import NamedTuple, Self

import numpy as np

from roadpulse.algorithms.roads.grid import first_at_least
from roadpulse.algorithms.trajectories.events import LONGEST_JAM_MS, SLOT_MS
from roadpulse.core.compiled import Array, Record, lean_kernel


class SortedEvents(NamedTuple):
    """Events, sorted along the axis on which they spread most. So those near any place lie in one short run.

    Some fields are repeated as columns, which a processor compares several at a time.
    """

    events: Array
    axis: int
    xyz: Array  # shape (3, events)
    vehicle: Array
    start_ms: Array
    slot: Array  # the quarter hour in which each begins, counted from 1970

    @classmethod
    def of(cls, events: Array) -> Self:
        """Return these EVENT records sorted."""
        axis = int(np.ptp(events["xyz"].T.copy(), axis=1).argmax()) if len(events) else 0
        events = events.take(np.argsort(events["xyz"][:, axis]))
        start_ms = events["start_ms"].copy()
        return cls(events, axis, events["xyz"].T.copy(), events["vehicle"].copy(), start_ms, start_ms // SLOT_MS)


@lean_kernel
def rows_near(place: Record, others: SortedEvents, reach_m: float) -> tuple[int, int]:
    """Return the first and the end of a run of `others` that holds all those within reach of an event's place."""
    coordinates, place_m = others.xyz[others.axis], place["xyz"][others.axis]
    first = first_at_least(coordinates, 0, len(coordinates), place_m - reach_m)
    return first, first_at_least(coordinates, first, len(coordinates), place_m + reach_m)


@lean_kernel
def count_near(event: Record, others: SortedEvents, reach_m: float, window_ms: int) -> tuple[int, int, int]:
    """Return how many events of other vehicles begin near an event, up to `window_ms` before or after it.

    Also return in how many quarter hours they begin, and how many quarter hours there are from the first to the last.
    """
    window_start_ms = event["start_ms"] - window_ms
    window_end_ms = min(event["end_ms"], event["start_ms"] + LONGEST_JAM_MS) + window_ms
    first_slot = window_start_ms // SLOT_MS
    x, y, z = event["xyz"][0], event["xyz"][1], event["xyz"][2]
    count = 0
    slots_seen = 0  # one bit for each quarter hour of the window
    first, end = rows_near(event, others, reach_m)
    # With unsigned rows and no branch, numba makes vector instructions of this loop.
    for row in range(np.uint64(first), np.uint64(end)):
        dx, dy, dz = others.xyz[0, row] - x, others.xyz[1, row] - y, others.xyz[2, row] - z
        is_near = dx * dx + dy * dy + dz * dz < reach_m**2
        is_in_window = (window_start_ms <= others.start_ms[row]) & (others.start_ms[row] <= window_end_ms)
        counts = int(is_near & is_in_window & (others.vehicle[row] != event["vehicle"]))
        count += counts
        slots_seen |= counts << ((others.slot[row] - first_slot) & 63)
    slots, span = _count_bits(slots_seen)
    return count, slots, span


@lean_kernel
def _count_bits(bits: int) -> tuple[int, int]:
    """How many bits are set, and how many lie from the first of those to the last."""
    ones = span = 0
    while bits:
        ones += bits & 1
        span += ones > 0
        bits >>= 1
    return ones, span
