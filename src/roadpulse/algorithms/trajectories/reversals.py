"""Find where a track turns back on itself too abruptly for one vehicle.

Such turns are how a ghost position and an id that vehicles share both show. Few days have any, so this quick search
spares the others the slower ones.
"""

import numpy as np

from roadpulse.algorithms.trajectories.cleaning import LEAST_SPIKE_M, TOP_SPEED_MPS
from roadpulse.core.compiled import Array, kernel
from roadpulse.core.geometry import distance

LEAST_LEG_M = 50.0  # a shorter leg may be ordinary noise
# A turn of more than a right angle is abrupt if its two legs are this fast, or take no longer than this together.
ABRUPT_MPS = 12.0
ABRUPT_S = 60.0


@kernel
def find_reversals(day_first: Array, time_ms: Array, xyz: Array) -> Array:
    """Return whether the track turns back abruptly at each row, or jumps there at an impossible speed.

    The arguments are those of `clean_days`. Of a run of identical positions, only the first row is marked.

    Example:
        reversals = find_reversals(np.array([0, len(time_ms)]), time_ms, xyz).sum()
    """
    is_reversal = np.zeros(len(time_ms), np.bool_)
    for day in range(len(day_first) - 1):
        before, here = -1, day_first[day]  # the first rows of the last two runs
        out_m = 0.0
        for after in range(here + 1, day_first[day + 1]):
            back_m = distance(xyz, here, xyz, after)
            if back_m == 0:
                continue
            is_reversal[after] = back_m > LEAST_SPIKE_M + TOP_SPEED_MPS * (time_ms[after] - time_ms[here]) / 1000
            if min(out_m, back_m) >= LEAST_LEG_M and distance(xyz, before, xyz, after) ** 2 < out_m**2 + back_m**2:
                seconds = (time_ms[here] - time_ms[here - 1] + time_ms[after] - time_ms[after - 1]) / 1000
                is_reversal[here] |= seconds <= ABRUPT_S or out_m + back_m > ABRUPT_MPS * seconds
            before, here, out_m = here, after, back_m
    return is_reversal


def metres(xyz: Array, rows: Array, other_rows: Array) -> Array:
    """Return the straight distance between each of the rows and its partner.

    >>> metres(np.array([[0.0, 0, 0], [3, 4, 0]]), np.array([0]), np.array([1])).tolist()
    [5.0]
    """
    steps = xyz.take(rows, axis=0) - xyz.take(other_rows, axis=0)
    return np.sqrt(np.einsum("ij,ij->i", steps, steps))


def is_impossible(leg_m: Array, leg_s: Array) -> Array:
    """Return whether each leg is longer than a vehicle can drive, even with noise at both ends.

    >>> is_impossible(np.array([200.0, 2000.0]), np.array([5.0, 5.0])).tolist()
    [False, True]
    """
    return leg_m > LEAST_SPIKE_M + TOP_SPEED_MPS * leg_s
