"""Find where a parked receiver's position wandered, as it does indoors or between towers. The rules are our own.

A wander is a cloud of fixes that is too wide for a standstill. It differs from driving in a small area in three ways:
the position crosses the cloud many times, it gets nowhere, and one step says little about the direction of the next.
"""

import numpy as np

from roadpulse.algorithms.trajectories.standstills import grow_run
from roadpulse.core.compiled import Array, kernel, lean_kernel
from roadpulse.core.geometry import distance

SEARCH_RADII_M = (450.0, 150.0)  # the smaller finds a narrow cloud that has another stop near it
# A cloud's spread is the median distance of its fixes from its centre.
LEAST_SPREAD_M = 14.0  # a narrower cloud is a standstill
MOST_SPREAD_M = 170.0
REACH_SPREADS = 3.0  # a cloud's fixes lie within this many spreads of its centre
LEAST_HOPS = 8  # a hop is a move by one spread; a drive straight through takes four
MOST_PROGRESS_SPREADS = 2.0  # from the first third of the fixes to the last; a drive straight through has 2.7
MOST_PERSISTENCE = 0.5  # the correlation of each step with the next, above which a fast position is driving laps
LAP_MPS = 3.0


@kernel
def find_wanders(track_first: Array, time_ms: Array, xyz: Array, silent: Array, least_s: float) -> Array:
    """Return whether the leg that ends at each row lies in a wander that lasts longer than `least_s` seconds.

    The other arguments are as for `find_standstills`, but `silent` must also mark each vehicle's first fix.

    Example:
        is_wandering = find_wanders(np.array([0, len(xyz)]), time_ms, xyz, silent, 180.0)
    """
    is_wandering = np.zeros(len(time_ms), np.bool_)
    centre = np.empty((1, 3))
    for radius_m in SEARCH_RADII_M:
        for track in range(len(track_first) - 1):
            first, end = track_first[track], track_first[track + 1]
            while first < end:
                last = grow_run(first, end, xyz, silent, radius_m, centre)
                if last - first >= LEAST_HOPS and time_ms[last] - time_ms[first] > 1000 * least_s:
                    arrival, departure = _fit_cloud(first, last, time_ms, xyz, silent)
                    if time_ms[departure] - time_ms[arrival] > 1000 * least_s:
                        is_wandering[arrival + 1 : departure + 1] = True
                        last = max(last, departure)
                first = last + 1
    return is_wandering


@kernel
def _fit_cloud(first: int, last: int, time_ms: Array, xyz: Array, silent: Array) -> tuple[int, int]:
    """The first and last row of the wander that most of these rows belong to. They are equal if there is none."""
    centre = _median_position(xyz[first : last + 1])
    metres = np.array([distance(xyz, row, centre, 0) for row in range(first, last + 1)])
    spread_m = np.median(metres)
    if not LEAST_SPREAD_M <= spread_m <= MOST_SPREAD_M:
        return first, first

    inside = first + np.flatnonzero(metres <= spread_m)
    arrival = _end_of_cloud(inside[0], -1, xyz, silent, centre, spread_m)
    departure = _end_of_cloud(inside[-1], 1, xyz, silent, centre, spread_m)
    cloud = xyz[arrival : departure + 1]
    if _count_hops(cloud, spread_m) < LEAST_HOPS:
        return first, first
    third = len(cloud) // 3
    progress_m = distance(_median_position(cloud[:third]), 0, _median_position(cloud[-third:]), 0)
    seconds = (time_ms[departure] - time_ms[arrival]) / 1000
    if progress_m > MOST_PROGRESS_SPREADS * spread_m or _drives_laps(cloud, seconds):
        return first, first
    return arrival, departure


@kernel
def _median_position(xyz: Array) -> Array:
    centre = np.empty((1, 3))
    for axis in range(3):
        centre[0, axis] = np.median(xyz[:, axis])
    return centre


@lean_kernel
def _end_of_cloud(inner: int, direction: int, xyz: Array, silent: Array, centre: Array, spread_m: float) -> int:
    """The row at which the vehicle arrived (direction -1) or left (1), looking outward from a row near the centre."""
    row = outermost = inner
    while abs(row - outermost) < 2:  # one stray fix does not end the cloud
        leg = max(row, row + direction)
        if leg == len(xyz) or silent[leg]:
            if row == outermost:
                return row
            break
        row += direction
        if distance(xyz, row, centre, 0) <= REACH_SPREADS * spread_m:
            outermost = row
    # The way in or out crosses the rim of the cloud. It is driving for as long as it leads toward the centre.
    row = outermost
    while row != inner and spread_m < distance(xyz, row, centre, 0) > distance(xyz, row - direction, centre, 0):
        row -= direction
    return row


@lean_kernel
def _count_hops(xyz: Array, hop_m: float) -> int:
    hops = 0
    anchor = 0
    for row in range(len(xyz)):
        if distance(xyz, row, xyz, anchor) > hop_m:
            hops += 1
            anchor = row
    return hops


@lean_kernel
def _drives_laps(xyz: Array, seconds: float) -> bool:
    """Whether the position moves at a driving speed and keeps its direction from one step to the next."""
    path_m = 0.0
    squares = 0.0
    products = 0.0
    for row in range(2, len(xyz)):
        step_m = distance(xyz, row - 1, xyz, row)
        path_m += step_m
        squares += step_m**2
        for axis in range(3):
            products += (xyz[row, axis] - xyz[row - 1, axis]) * (xyz[row - 1, axis] - xyz[row - 2, axis])
    return path_m > LAP_MPS * seconds and products > MOST_PERSISTENCE * squares
