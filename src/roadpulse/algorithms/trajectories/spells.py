"""Find the slow spells of a track, and tell which of them are no traffic. The rules are our own.

A slow spell is all that lies between two drives, or between a drive and the end of a log or long parking. A crawl in a
jam has the speed of a walk, so only its surroundings tell them apart: a vehicle drives into a jam, and drives out of it
at the other end.
"""

import numpy as np

from roadpulse.algorithms.trajectories.events import LONGEST_JAM_MS
from roadpulse.algorithms.trajectories.legs import DRIVING, PARKED, UNKNOWN, runs
from roadpulse.algorithms.trajectories.standstills import RESOLVING_PACE_S
from roadpulse.core.compiled import Array, kernel, lean_kernel
from roadpulse.core.geometry import distance

WINDOW_MS = 30_000  # speeds are taken over at least this long, so that the noise of the positions counts for little
FAST_MPS = 2.75  # 10 km/h, which nobody walks
DRIVE_M = 150.0  # a run of fast legs is a drive if it gets this far

SLOWEST_WALK_MPS = 0.6
FASTEST_WALK_MPS = 2.1  # 7.6 km/h; a steady pace above that is a slow vehicle's
PACE_TOLERANCE_MPS = 0.4
LEAST_WALK_LEGS = 3
SHORTEST_WALK_MS = 75_000
SHORTEST_WALK_M = 60.0
LEAST_WALKING_SHARE = 0.6  # of the time from the first step to the last is spent at one pace
MOST_FAST_SHARE = 0.15  # of the time, which noise may fake

# A spell roams if its path is this many times as long as the straight line from its start to its end.
ROAMING_RATIO = 2.5
LEAST_ROAMING_STEPS = 4
STEP_M = 30.0  # the path is measured in steps of at least this length
SAME_PLACE_M = 150.0


@kernel
def window_speeds(first: Array, leg: Array, time_ms: Array, xyz: Array) -> Array:
    """Return the speed in m/s over the half minute around each leg, or over the leg itself if that is longer.

    It is 0 while parked, and NaN where a spell must end: at a vehicle's first fix, and in a stop or a silence that is
    too long for a jam.

    Example:
        is_fast = window_speeds(np.array([0, len(leg)]), leg, time_ms, xyz) >= FAST_MPS
    """
    speeds = np.full(len(leg), np.nan)
    for track in range(len(first) - 1):
        start = first[track]
        while start + 1 < first[track + 1]:
            last = start + 1
            while last + 1 < first[track + 1] and leg[last + 1] == leg[last] != UNKNOWN:
                last += 1
            if leg[last] == DRIVING or time_ms[last] - time_ms[start] <= LONGEST_JAM_MS:
                for row in range(start + 1, last + 1):
                    speeds[row] = 0.0 if leg[last] == PARKED else _speed_around(row, start, last, time_ms, xyz)
            start = last
    return speeds


@lean_kernel
def _speed_around(row: int, first: int, last: int, time_ms: Array, xyz: Array) -> float:
    before, after = row - 1, row
    while time_ms[after] - time_ms[before] < WINDOW_MS and (before > first or after < last):
        before = max(before - 1, first)
        after = min(after + 1, last)
    return 1000 * distance(xyz, before, xyz, after) / (time_ms[after] - time_ms[before])


def find_spells(
    speeds: Array, time_ms: Array, xyz: Array, drive_m: float, drive_mps: float = FAST_MPS
) -> tuple[Array, Array, Array]:
    """Return the first and last row of each slow spell, and whether each leg is part of a drive.

    A drive gets `drive_m` metres far without falling below `drive_mps`.

    Example:
        first, last, is_drive = find_spells(speeds, time_ms, xyz, DRIVE_M)
    """
    is_drive = _mark_drives(*runs(speeds >= drive_mps), time_ms, xyz, drive_m)
    return *runs(~is_drive & ~np.isnan(speeds)), is_drive


@kernel
def _mark_drives(fast_first: Array, fast_last: Array, time_ms: Array, xyz: Array, drive_m: float) -> Array:
    is_drive = np.zeros(len(time_ms), np.bool_)
    for run in range(len(fast_first)):
        first, last = fast_first[run], fast_last[run]
        if extent_m(first, last, xyz) >= drive_m:
            start = _end_of_drive(first, last, 1, time_ms, xyz)
            is_drive[start + 1 : _end_of_drive(last, start, -1, time_ms, xyz) + 1] = True
    return is_drive


@lean_kernel
def _end_of_drive(end: int, other_end: int, inward: int, time_ms: Array, xyz: Array) -> int:
    """Windows blur the end of a run of fast legs. The drive ends where the speed falls to half of that further in."""
    anchor = end
    while anchor != other_end and abs(time_ms[anchor] - time_ms[end]) < WINDOW_MS:
        anchor += inward
    half_mps = max(FAST_MPS, 500 * distance(xyz, end, xyz, anchor) / abs(time_ms[anchor] - time_ms[end]))
    best, best_lead_m = end, -np.inf
    for row in range(end, anchor, inward):
        lead_m = distance(xyz, row, xyz, anchor) - half_mps * abs(time_ms[anchor] - time_ms[row]) / 1000
        if lead_m > best_lead_m:
            best, best_lead_m = row, lead_m
    return best


def park_walks(leg: Array, speeds: Array, time_ms: Array, xyz: Array, threshold_s: float) -> Array:
    """Label as PARKED the legs on which the device walked or roamed. Return whether each leg was walked.

    Example:
        is_on_foot = park_walks(leg, window_speeds(first, leg, time_ms, xyz), time_ms, xyz, 180.0)
    """
    first, last, is_drive = find_spells(speeds, time_ms, xyz, DRIVE_M)
    is_between_drives = is_drive[first] & np.roll(is_drive, -1)[last]
    return _park_walks(first, last, is_between_drives, leg, time_ms, xyz, threshold_s)


@kernel
def _park_walks(
    spell_first: Array, spell_last: Array, is_between_drives: Array,
    leg: Array, time_ms: Array, xyz: Array, threshold_s: float,
) -> Array:  # fmt: skip
    is_on_foot = np.zeros(len(leg), np.bool_)
    for spell in range(len(spell_first)):
        first, last = spell_first[spell], spell_last[spell]
        # The first and the last leg of a spell may hold some of the driving.
        straight_m = min(distance(xyz, first, xyz, last), distance(xyz, first + 1, xyz, last - 1))
        may_be_jam = is_between_drives[spell] and straight_m > SAME_PLACE_M
        is_long = time_ms[last] - time_ms[first] > 1000 * threshold_s
        roams = is_long and not may_be_jam and _roams(first + 1, last - 1, straight_m, time_ms, xyz)

        start = first
        while start < last:
            # The rows from `start` to `end` are a run of driving legs, or of others.
            end = start + 1
            while end < last and (leg[end + 1] == DRIVING) == (leg[start + 1] == DRIVING):
                end += 1
            if leg[end] == DRIVING and _is_slow(start, end, time_ms, xyz):
                is_between_stops = first < start and end < last and leg[start] == leg[end + 1] == PARKED
                may_walk = not may_be_jam and (roams or is_between_stops or not is_between_drives[spell])
                is_walk = may_walk and _is_steady(start, end, time_ms, xyz)
                if is_walk or roams:
                    leg[start + 1 : end + 1] = PARKED
                    is_on_foot[start + 1 : end + 1] = is_walk
            start = end
    return is_on_foot


@lean_kernel
def _is_slow(first: int, last: int, time_ms: Array, xyz: Array) -> bool:
    """Whether the fixes are close enough in time to show a burst of speed, and show hardly any."""
    fast_ms = 0
    for row in range(first + 1, last + 1):
        if _speed_around(row, first, last, time_ms, xyz) >= FAST_MPS:
            fast_ms += time_ms[row] - time_ms[row - 1]
    elapsed_ms = time_ms[last] - time_ms[first]
    return elapsed_ms <= 1000 * RESOLVING_PACE_S * (last - first) and fast_ms <= MOST_FAST_SHARE * elapsed_ms


@kernel
def _is_steady(first: int, last: int, time_ms: Array, xyz: Array) -> bool:
    """Whether the device kept one pace for long enough to be a walk. Traffic that is this slow stops and goes."""
    speeds = np.array([_speed_around(row, first, last, time_ms, xyz) for row in range(first + 1, last + 1)])
    moving = np.flatnonzero(speeds >= SLOWEST_WALK_MPS)
    if len(moving) < LEAST_WALK_LEGS or extent_m(first, last, xyz) < SHORTEST_WALK_M:
        return False
    pace_mps = np.median(speeds[moving])
    if pace_mps > FASTEST_WALK_MPS:
        return False
    at_pace = moving[np.abs(speeds[moving] - pace_mps) <= PACE_TOLERANCE_MPS]
    at_pace_ms = (time_ms[first + at_pace + 1] - time_ms[first + at_pace]).sum()
    elapsed_ms = time_ms[first + moving[-1] + 1] - time_ms[first + moving[0]]
    return len(at_pace) >= LEAST_WALK_LEGS and at_pace_ms >= max(SHORTEST_WALK_MS, LEAST_WALKING_SHARE * elapsed_ms)


@lean_kernel
def extent_m(first: int, last: int, xyz: Array) -> float:
    """Return how far the rows from `first` to `last` get from the first, in metres."""
    farthest_m = 0.0
    for row in range(first + 1, last + 1):
        farthest_m = max(farthest_m, distance(xyz, first, xyz, row))
    return farthest_m


@lean_kernel
def _roams(first: int, last: int, straight_m: float, time_ms: Array, xyz: Array) -> bool:
    """Whether the path is far longer than the straight line. Its steps are too long to be ordinary noise."""
    path_m = 0.0
    steps = 0
    anchor = first
    for row in range(first + 1, last + 1):
        step_m = distance(xyz, anchor, xyz, row)
        if time_ms[row] - time_ms[row - 1] > 1000 * RESOLVING_PACE_S:
            anchor = row  # the way is not known
        elif step_m >= STEP_M and time_ms[row] - time_ms[anchor] >= WINDOW_MS:
            path_m += step_m
            steps += 1
            anchor = row
    return steps >= LEAST_ROAMING_STEPS and path_m > ROAMING_RATIO * straight_m
