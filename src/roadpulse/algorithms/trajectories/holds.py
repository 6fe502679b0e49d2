"""A hold is a run of rows with exactly the same position. A row that has moved on is a hold of its own."""

from typing import NamedTuple

import numpy as np

from roadpulse.algorithms.trajectories.reversals import metres
from roadpulse.core.compiled import Array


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
    is_first = np.ones(len(day), bool)
    is_first[1:] = (day[1:] != day[:-1]) | (xyz[1:] != xyz[:-1]).any(axis=1)
    first = np.flatnonzero(is_first)
    last = np.flatnonzero(np.roll(is_first, -1))
    following = np.roll(first, -1)
    goes_on = (following > first) & (day[following] == day[first])
    return Holds(
        first=first,
        last=last,
        day=day[first],
        held_s=(time_ms[last] - time_ms[first]) / 1000,
        step_m=np.where(goes_on, metres(xyz, first, following), np.nan),
        period_s=np.where(goes_on, (time_ms[following] - time_ms[first]) / 1000, np.nan),
        exit_s=np.where(goes_on, (time_ms[following] - time_ms[last]) / 1000, np.nan),
    )


def hold_of_rows(holds: Holds) -> Array:
    """Return the number of the hold that each row is in.

    Example:
        is_dropped = is_wrong[hold_of_rows(holds)]
    """
    return np.repeat(np.arange(len(holds.first)), holds.last - holds.first + 1)
