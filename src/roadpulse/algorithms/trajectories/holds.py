"""A hold is a run of rows with exactly the same position. A row that has moved on is a hold of its own."""

from typing import NamedTuple

import numpy as np

from roadpulse.core.compiled import Array, kernel
from roadpulse.core.geometry import distance


class Holds(NamedTuple):
    """The holds of some days, in order. The last three arrays are NaN for a day's last hold."""

    first: Array  # row
    last: Array
    day: Array
    held_s: Array  # from its first row to its last
    step_m: Array  # to the next hold
    period_s: Array  # from its first row to the next hold's
    exit_s: Array  # from its last row to the next hold's first


def find_holds(day: Array, time_ms: Array, xyz: Array) -> Holds:
    """Return the holds in rows that are sorted by `day`, a number for each vehicle's day, and then by time.

    >>> xyz = np.array([[0.0, 0, 0], [0, 0, 0], [90, 0, 0]])
    >>> holds = find_holds(np.zeros(3, int), np.array([0, 5000, 10_000]), xyz)
    >>> holds.held_s.tolist(), holds.step_m.tolist()
    ([5.0, 0.0], [90.0, nan])
    """
    is_last = np.ones(len(day), bool)
    has_moved = xyz[1:] != xyz[:-1]
    is_last[:-1] = (day[1:] != day[:-1]) | has_moved[:, 0] | has_moved[:, 1] | has_moved[:, 2]
    last = np.flatnonzero(is_last)
    first = np.append(0, last + 1)[:-1]
    return Holds(first, last, day[first], *_measure_holds(first, last, day, time_ms, xyz))


@kernel
def _measure_holds(first: Array, last: Array, day: Array, time_ms: Array, xyz: Array) -> Array:
    """The last four arrays of Holds, as the rows of one."""
    measures = np.full((4, len(first)), np.nan)
    held_s, step_m, period_s, exit_s = measures[0], measures[1], measures[2], measures[3]
    for hold in range(len(first)):
        start, end, following = first[hold], last[hold], last[hold] + 1
        held_s[hold] = (time_ms[end] - time_ms[start]) / 1000
        if following < len(day) and day[following] == day[start]:
            step_m[hold] = distance(xyz, start, xyz, following)
            period_s[hold] = (time_ms[following] - time_ms[start]) / 1000
            exit_s[hold] = (time_ms[following] - time_ms[end]) / 1000
    return measures


def hold_of_rows(holds: Holds) -> Array:
    """Return the number of the hold that each row is in.

    Example:
        is_dropped = is_wrong[hold_of_rows(holds)]
    """
    return np.repeat(np.arange(len(holds.first)), holds.last - holds.first + 1)
