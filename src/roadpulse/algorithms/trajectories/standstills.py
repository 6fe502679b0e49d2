"""Find where a vehicle stood, and choose how long a standstill may last and still be traffic.

A standstill is a run of fixes around one spot. This is stay-point detection (Li and others, 2008, "Mining user
similarity based on location history"), except that we measure from the running mean of the fixes, forgive one stray
fix, and ask for no least duration. Reading the threshold off the histogram of durations is our own rule.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from roadpulse.algorithms.trajectories.cleaning import is_overdue
from roadpulse.core.compiled import Array, kernel, lean_kernel
from roadpulse.core.geometry import distance

RADIUS_M = 50.0  # the fixes of a standstill lie this near to their mean
CORE_M = 25.0  # its first and last fix lie this near

# The histogram of the standstills' durations.
BUCKET_S = 30
LAST_BUCKET_S = 3600  # longer standstills count here too
RESOLVING_PACE_S = 90.0  # a device that reports less often shows only its own pace in the histogram

FALLBACK_S = 180  # the threshold where the histogram cannot tell
LEAST_THRESHOLD_S = 150  # a red light that is missed once
MOST_THRESHOLD_S = 600
LEAST_STANDSTILLS = 100  # a histogram of fewer cannot tell
# The histogram is flat where the mean of a pair of buckets is at most FLAT_RATIO times the mean of the next four, plus
# FLAT_SHARE of the peak.
PAIR_BUCKETS = 2
ONWARD_BUCKETS = 4
FLAT_RATIO = 1.5
FLAT_SHARE = 0.02


class Threshold(NamedTuple):
    """The longest standstill that is still traffic. `source` is "histogram", "fallback" or "setting"."""

    seconds: float
    source: str


@kernel
def find_standstills(track_first: Array, xyz: Array, silent: Array) -> Array:
    """Return the first and last row of each standstill, with shape (standstills, 2).

    The rows track_first[k] up to track_first[k + 1] are one vehicle's, in order of time. `xyz` is in earth-centred
    metres. `silent` marks the fixes that end a silence, and no standstill spans one.

    Example:
        first, last = find_standstills(np.array([0, len(xyz)]), xyz, silent).T
        seconds = (time_ms[last] - time_ms[first]) / 1000
    """
    standstills = np.empty((len(xyz) // 2, 2), np.int64)
    centre = np.empty((1, 3))
    count = 0
    for track in range(len(track_first) - 1):
        first, end = track_first[track], track_first[track + 1]
        earliest = first  # the rows before this belong to another standstill or vehicle
        while first < end:
            last = grow_run(first, end, xyz, silent, RADIUS_M, centre)
            if last == first:
                first += 1
                continue
            seed = first
            # The run began wherever the one before gave up, which may be after the vehicle arrived.
            while first > earliest and not silent[first] and distance(xyz, first - 1, centre, 0) < CORE_M:
                first -= 1
            # Fixes on the way in and out are within the radius, but are driving.
            while first < last and distance(xyz, first, centre, 0) > CORE_M:
                first += 1
            while first < last and distance(xyz, last, centre, 0) > CORE_M:
                last -= 1
            if first < last:
                standstills[count, 0] = first
                standstills[count, 1] = last
                count += 1
                earliest = last + 1
            first = max(last, seed) + 1
    return standstills[:count]


@lean_kernel
def grow_run(first: int, end: int, xyz: Array, silent: Array, radius_m: float, centre: Array) -> int:
    """Add fixes while they stay near the mean of those before. Returns the last one, and leaves the mean in `centre`.

    One stray fix does not end a run that already has two members.
    """
    for axis in range(3):
        centre[0, axis] = xyz[first, axis]
    last = first
    members = 1
    for row in range(first + 1, end):
        if silent[row]:
            break
        if distance(xyz, row, centre, 0) < radius_m:
            last = row
            members += 1
            for axis in range(3):
                centre[0, axis] += (xyz[row, axis] - centre[0, axis]) / members
        elif row > last + 1 or members < 2:
            break
    return last


@kernel
def find_silences(gap_s: Array, pace_s: Array, least_s: float) -> Array:
    """Return whether each fix ends a silence: a gap that is long for its device's pace, and longer than `least_s`.

    Example:
        find_silences(np.array([30.0, 400.0]), np.array([30.0, 30.0]), 180.0)  # [False, True]
    """
    silent = np.zeros(len(gap_s), np.bool_)
    for row in range(len(gap_s)):
        silent[row] = gap_s[row] > least_s and is_overdue(gap_s[row], pace_s[row])
    return silent


def choose_threshold(counts: Sequence[int]) -> Threshold:
    """Return the duration at which the histogram stops falling: waits in traffic die out there, and parking goes on.

    `counts` holds the number of standstills in each bucket of 30 s. The first bucket is left out, as slow driving
    fills it. Buckets are taken in pairs, because a device that reports every 60 s leaves every other one empty.

    >>> choose_threshold([900, 400, 300, 200, 120, 80, 50, 10, 10, 10, 10, 10, 10, 10])
    Threshold(seconds=210, source='histogram')
    >>> choose_threshold([9, 4, 3])
    Threshold(seconds=180, source='fallback')
    """
    first_bucket = math.ceil(LEAST_THRESHOLD_S / BUCKET_S)
    last_bucket = MOST_THRESHOLD_S // BUCKET_S
    padded = np.pad(np.array(counts, np.int64), (0, last_bucket + PAIR_BUCKETS + ONWARD_BUCKETS))
    peak_bucket = 1 + int(np.argmax(padded[1:last_bucket]))
    has_enough = padded[1:].sum() >= LEAST_STANDSTILLS
    has_traffic_peak = peak_bucket < first_bucket  # a later peak comes from parking
    if has_enough and has_traffic_peak:
        for bucket in range(first_bucket, last_bucket + 1):
            pair_end = bucket + PAIR_BUCKETS
            pair_mean = padded[bucket:pair_end].mean()
            onward_mean = padded[pair_end : pair_end + ONWARD_BUCKETS].mean()
            if pair_mean <= FLAT_RATIO * onward_mean + FLAT_SHARE * padded[peak_bucket]:
                return Threshold(bucket * BUCKET_S, "histogram")
    return Threshold(FALLBACK_S, "fallback")
