"""Label each leg of a track as driving, parked or unknown. The rules are our own.

A leg is the time between two consecutive fixes, and leg i ends at row i. It is parked if it lies in a standstill or a
wander that is longer than the threshold, or if the device was silent and the vehicle is nearly where it was.
"""

import numpy as np

from roadpulse.algorithms.trajectories.standstills import RADIUS_M, find_standstills
from roadpulse.algorithms.trajectories.wander import find_wanders
from roadpulse.core.compiled import Array, kernel, lean_kernel
from roadpulse.core.geometry import distance

# The labels of a leg. UNKNOWN is a silence in which the vehicle may have driven, or the time before its first fix.
DRIVING, PARKED, UNKNOWN = range(3)

# When a silence counts as a stop.
LONGEST_SILENT_STOP_S = 3600.0  # after that the vehicle may have been anywhere
FARTHEST_SILENT_STOP_M = 1500.0
TOWN_SPEED_MPS = 12.0  # how fast it may have driven between a report and the stop
CREEP_MPS = 3.0  # the highest mean speed over the whole silence

# When a silence counts as driving, as in a tunnel. Routing decides whether the way that it took can be known.
LONGEST_SILENT_DRIVE_S = 1800.0
SLOWEST_SILENT_DRIVE_MPS = 15 / 3.6  # in a straight line

DRIFT_M = 1.5 * RADIUS_M  # a tour that stays this near to a stop is only the receiver drifting


def label_legs(first: Array, time_ms: Array, xyz: Array, pace_s: Array, silent: Array, threshold_s: float) -> Array:
    """Return the label of the leg that ends at each row. `silent` must also mark each vehicle's first fix.

    Example:
        is_parked = label_legs(np.array([0, len(xyz)]), time_ms, xyz, pace_s, silent, 180.0) == PARKED
    """
    leg = _label_silences(time_ms, xyz, pace_s, silent)
    leg[first[:-1]] = UNKNOWN
    leg[find_wanders(first, time_ms, xyz, silent, threshold_s)] = PARKED
    _park_standstills(leg, time_ms, xyz, find_standstills(first, xyz, silent), threshold_s)
    _absorb_drift(leg, xyz)

    # Beside a stop, nothing shows how much of a silence was spent parked.
    is_parked = leg == PARKED
    may_be_driving = (leg == UNKNOWN) & ~np.roll(is_parked, 1) & ~np.roll(is_parked, -1)
    may_be_driving[first[:-1]] = False
    rows = np.flatnonzero(may_be_driving)
    seconds = (time_ms[rows] - time_ms[rows - 1]) / 1000
    metres = np.linalg.norm(xyz[rows] - xyz[rows - 1], axis=1)
    leg[rows[(seconds <= LONGEST_SILENT_DRIVE_S) & (metres >= SLOWEST_SILENT_DRIVE_MPS * seconds)]] = DRIVING
    return leg


def runs(is_chosen: Array) -> tuple[Array, Array]:
    """Return the first and the last row of each run of chosen legs. Leg 0, which ends at the first row, is not chosen.

    >>> [rows.tolist() for rows in runs(np.array([False, True, True, False, True]))]
    [[0, 3], [2, 4]]
    """
    change = np.diff(is_chosen.astype(np.int8), append=0)
    return np.flatnonzero(change == 1), np.flatnonzero(change == -1)


@kernel
def _label_silences(time_ms: Array, xyz: Array, pace_s: Array, silent: Array) -> Array:
    leg = np.full(len(time_ms), DRIVING, np.uint8)
    for row in range(1, len(leg)):
        if silent[row]:
            leg[row] = PARKED if _stayed_put(row, time_ms, xyz, pace_s) else UNKNOWN
    return leg


@kernel
def _park_standstills(leg: Array, time_ms: Array, xyz: Array, standstills: Array, threshold_s: float) -> None:
    for k in range(len(standstills)):
        start, last = standstills[k, 0], standstills[k, 1]
        seconds = (time_ms[last] - time_ms[start]) / 1000
        follows_stop = _is_parked_in_place(start, leg, xyz)
        precedes_stop = last + 1 < len(leg) and _is_parked_in_place(last + 1, leg, xyz)
        if seconds > threshold_s or follows_stop or precedes_stop:
            leg[start + 1 : last + 1] = PARKED


@lean_kernel
def _stayed_put(row: int, time_ms: Array, xyz: Array, pace_s: Array) -> bool:
    """Whether the vehicle was parked during the silence that ends at this row."""
    seconds = (time_ms[row] - time_ms[row - 1]) / 1000
    metres = distance(xyz, row - 1, xyz, row)
    # The last report comes up to one pace before the engine stops, and the next as long after it starts.
    reach_m = np.fmin(RADIUS_M + 2 * TOWN_SPEED_MPS * pace_s[row], FARTHEST_SILENT_STOP_M)
    return seconds <= LONGEST_SILENT_STOP_S and metres <= min(reach_m, CREEP_MPS * seconds)


@lean_kernel
def _is_parked_in_place(row: int, leg: Array, xyz: Array) -> bool:
    return leg[row] == PARKED and distance(xyz, row - 1, xyz, row) < RADIUS_M


@lean_kernel
def _absorb_drift(leg: Array, xyz: Array) -> None:
    """Make a tour part of the stop beside it if it never leaves that spot."""
    start = 0
    for end in range(1, len(leg) + 1):
        if end < len(leg) and leg[end] == DRIVING:
            continue
        # The rows from `start` up to `end` are one tour, or a single fix.
        follows_stop = leg[start] == PARKED
        precedes_stop = end < len(leg) and leg[end] == PARKED
        if follows_stop or precedes_stop:
            stop_row = start if follows_stop else end - 1
            farthest_m = 0.0
            for row in range(start, end):
                farthest_m = max(farthest_m, distance(xyz, row, xyz, stop_row))
            if farthest_m < DRIFT_M:
                for row in range(start + 1, end):
                    leg[row] = PARKED
        start = end
