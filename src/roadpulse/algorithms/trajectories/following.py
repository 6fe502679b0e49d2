"""Share rows among several tracks, so that each track moves as smoothly as it can.

This is multiple hypothesis tracking (Reid, 1979) in its simplest form: a beam search, in which each track expects its
next fix where its last two point.
"""

import math

import numpy as np

from roadpulse.algorithms.trajectories.cleaning import LEAST_SPIKE_M, TOP_SPEED_MPS
from roadpulse.core.compiled import Array, kernel, lean_kernel
from roadpulse.core.geometry import distance

MOST_TRACKS = 6
STRAY = MOST_TRACKS  # in place of a track, for a row that fits none
BEAM = 16  # hypotheses that are kept
NO_ROW = -1
LAST, BEFORE_LAST = 0, 1

# How far from where it is expected a fix may be.
NOISE_M = 10.0
ACCELERATION_MPS2 = 1.0
SPEED_CHANGE_MPS = 3.0  # over a longer time, the speed changes by this and by a share of itself
SPEED_CHANGE_SHARE = 0.4
UNKNOWN_SPEED_MPS = 10.0
MEMORY_S = 120.0  # after this long, half of the last velocity is still expected

# Costs are negative logarithms of a density on the ground, in metres.
STRAY_COST = 22.0  # anywhere within some tens of kilometres
NEW_TRACK_COST = 26.0
HELD_COST = 2.0  # the very same position again
MOST_RHYTHM_COST = 2.0  # for a gap that is unlike the track's last one


@kernel
def follow_tracks(time_ms: Array, xyz: Array) -> Array:
    """Return each row's track, a number below MOST_TRACKS, or STRAY. The rows are in order of time.

    Example:
        first_xyz = xyz[follow_tracks(time_ms, xyz) == 0]
    """
    rows = len(time_ms)
    parents = np.zeros((rows, BEAM), np.uint8)
    choices = np.zeros((rows, BEAM), np.uint8)
    ends = np.full((BEAM, MOST_TRACKS, 2), NO_ROW)  # for each hypothesis, the last two rows of each track
    costs = np.zeros(BEAM)
    next_ends = ends.copy()
    offers = np.empty(BEAM * (STRAY + 1))
    size = 1
    for row in range(rows):
        offers[:] = np.inf
        for parent in range(size):
            offers[parent * (STRAY + 1) + STRAY] = costs[parent] + STRAY_COST
            for track in range(MOST_TRACKS):
                last, before_last = ends[parent, track, LAST], ends[parent, track, BEFORE_LAST]
                offers[parent * (STRAY + 1) + track] = costs[parent] + _cost(before_last, last, row, time_ms, xyz)
                if last == NO_ROW:
                    break  # the unused tracks are all alike
        size = 0
        while size < BEAM:
            offer = int(np.argmin(offers))
            if offers[offer] == np.inf:
                break
            parent, track = divmod(offer, STRAY + 1)
            _extend(ends, parent, track, row, xyz, next_ends, size)
            if _is_new(next_ends, size):
                parents[row, size], choices[row, size], costs[size] = parent, track, offers[offer]
                size += 1
            offers[offer] = np.inf
        ends, next_ends = next_ends, ends

    tracks = np.empty(rows, np.int64)
    best = 0
    for row in range(rows - 1, -1, -1):
        tracks[row] = choices[row, best]
        best = parents[row, best]
    return tracks


@lean_kernel
def _cost(before_last: int, last: int, row: int, time_ms: Array, xyz: Array) -> float:
    """The cost of adding a row to the track that ends with the other two."""
    if last == NO_ROW:
        return NEW_TRACK_COST
    leg_m = distance(xyz, last, xyz, row)
    if leg_m == 0:
        return HELD_COST
    seconds = (time_ms[row] - time_ms[last]) / 1000
    if seconds == 0 or leg_m > LEAST_SPIKE_M + TOP_SPEED_MPS * seconds:
        return np.inf
    if before_last == NO_ROW:
        return _miss_cost(leg_m, NOISE_M + UNKNOWN_SPEED_MPS * seconds)

    last_s = (time_ms[last] - time_ms[before_last]) / 1000
    ahead = seconds / last_s / (1 + seconds / MEMORY_S)  # in lengths of the last leg
    miss_squared = 0.0
    for axis in range(3):
        expected = xyz[last, axis] + ahead * (xyz[last, axis] - xyz[before_last, axis])
        miss_squared += (xyz[row, axis] - expected) ** 2
    change_mps = SPEED_CHANGE_MPS + SPEED_CHANGE_SHARE * distance(xyz, before_last, xyz, last) / last_s
    spread_m = NOISE_M * max(ahead, 1.0) + seconds * min(ACCELERATION_MPS2 * seconds, change_mps)
    return _miss_cost(math.sqrt(miss_squared), spread_m) + min(abs(math.log(seconds / last_s)), MOST_RHYTHM_COST)


@lean_kernel
def _miss_cost(miss_m: float, spread_m: float) -> float:
    """By Student's t in the plane, with three degrees of freedom. Its heavy tail allows for turns."""
    return 2 * math.log(spread_m) + 2.5 * math.log1p((miss_m / spread_m) ** 2 / 3)


@lean_kernel
def _extend(ends: Array, parent: int, track: int, row: int, xyz: Array, next_ends: Array, child: int) -> None:
    """Write the parent's tracks as the child's, with the row added to one. A repeated position changes nothing."""
    for other in range(MOST_TRACKS):
        last, before_last = ends[parent, other, LAST], ends[parent, other, BEFORE_LAST]
        if other == track and (last == NO_ROW or distance(xyz, last, xyz, row) > 0):
            last, before_last = row, last
        next_ends[child, other, LAST], next_ends[child, other, BEFORE_LAST] = last, before_last


@lean_kernel
def _is_new(ends: Array, child: int) -> bool:
    """Hypotheses whose tracks end alike have the same future, so only the cheapest of them is worth keeping."""
    for earlier in range(child):
        differences = 0
        for track in range(MOST_TRACKS):
            for end in (LAST, BEFORE_LAST):
                differences += ends[earlier, track, end] != ends[child, track, end]
        if differences == 0:
            return False
    return True
