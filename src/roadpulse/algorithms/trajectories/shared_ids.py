"""Tell apart the vehicles that report under one id.

Their rows alternate, so the track reverses again and again. Where it does, the rows are shared among several tracks. A
track is believed only if it keeps to one side of another, which stray fixes do not, and if no single vehicle could have
made both. A clock that steps back makes two tracks too, but the second begins where the first ends. The rules are our
own.
"""

from collections.abc import Iterator
from itertools import permutations

import numpy as np

from roadpulse.algorithms.trajectories.following import MOST_TRACKS, STRAY, follow_tracks
from roadpulse.algorithms.trajectories.reversals import LEAST_LEG_M, find_reversals, is_impossible, metres
from roadpulse.core.compiled import Array

# Reversals belong to one episode if they are at most this far apart, by either measure.
EPISODE_GAP_MS = 600_000
EPISODE_GAP_ROWS = 20
LEAST_REVERSALS = 6  # in an episode

# A visit is a run of one track's rows between two rows of another.
LONGEST_VISIT_MS = 1_800_000
SAME_SIDE_COSINE = 0.7  # two visits are on the same side if their directions from the other track agree this well
LEAST_SAME_SIDE = 5
SAME_SIDE_SHARE = 0.7
LEAST_IMPOSSIBLE = 3  # visits that no vehicle could have made
# Without those, this many visits must be reversals, and this share of all, during a drive that gets somewhere.
LEAST_POSSIBLE_REVERSALS = 8
REVERSAL_SHARE = 0.6
LEAST_DRIVE_M = 500.0
MINUTE_MS = 60_000

# Two tracks are one vehicle's, whose clock stepped back, if one takes over from the other.
LONGEST_CLOCK_STEP_MS = 900_000
LEAST_ROWS_AFTER = 3  # of the second track, after the first has ended
HANDOVER_STEPS = 2.0  # the second begins within this many of their steps of where the first ends
HEADING_ROWS = 5  # at the end of each track show which way it goes
LEAST_HEADING_M = 15.0  # a shorter way may be noise
OVERLAP = -1  # in place of a vehicle, for a row whose time the clock showed again after it stepped back


def number_vehicles(time_ms: Array, xyz: Array) -> Array:
    """Return which vehicle each row of one id's day is from, counted from 0, or OVERLAP. The rows are in order of time.

    Example:
        is_shared = number_vehicles(time_ms, xyz).max() > 0
    """
    is_reversal = find_reversals(np.array([0, len(time_ms)]), time_ms, xyz)
    vehicle = np.zeros(len(time_ms), np.int64)
    if is_reversal.sum() < LEAST_REVERSALS:
        return vehicle
    is_overlap = np.zeros(len(time_ms), bool)
    for rows in _episodes(time_ms, is_reversal):
        track = _believed_tracks(time_ms[rows], xyz[rows], is_reversal[rows])
        track, is_overlap[rows] = _join_clock_steps(track, time_ms[rows], xyz[rows])
        # The vehicle that reported before the episode keeps its number, and the last one in it goes on after it.
        _, first_rows, track = np.unique(track, return_index=True, return_inverse=True)
        going_on = vehicle[rows.start]
        numbers = np.array([going_on, *(number for number in range(MOST_TRACKS) if number != going_on)])
        vehicle[rows] = numbers[first_rows.argsort().argsort()][track]
        vehicle[rows.stop :] = vehicle[rows.stop - 1]
    return np.where(is_overlap, OVERLAP, vehicle)


def _join_clock_steps(track: Array, time_ms: Array, xyz: Array) -> tuple[Array, Array]:
    """Join each track to the one that takes over from it. Return the tracks, and the earlier rows of each overlap."""
    joined = track.copy()
    is_overlap = np.zeros(len(track), bool)
    for earlier, later in permutations([np.flatnonzero(track == number) for number in np.unique(track)], 2):
        if _takes_over(later, earlier, time_ms, xyz):
            joined[joined == joined[later[0]]] = joined[earlier[0]]
            is_overlap[earlier] |= time_ms[earlier] >= time_ms[later[0]]
    return joined, is_overlap


def _takes_over(later: Array, earlier: Array, time_ms: Array, xyz: Array) -> bool:
    """Whether a track begins where another ends, only a little too soon, and goes on after it."""
    overlap_ms = time_ms[earlier[-1]] - time_ms[later[0]]
    if not 0 <= overlap_ms <= LONGEST_CLOCK_STEP_MS or (later > earlier[-1]).sum() < LEAST_ROWS_AFTER:
        return False
    way_there = xyz[earlier[-1]] - xyz[earlier[-HEADING_ROWS:][0]]
    way_on = xyz[later[:HEADING_ROWS][-1]] - xyz[later[0]]
    if way_there @ way_on < -(LEAST_HEADING_M**2):
        return False  # an oncoming vehicle may well start where the other one ends
    rows = np.append(earlier[-2:], later[:2])
    last_m, between_m, first_m = metres(xyz, rows[1:], rows[:-1])
    return bool(between_m <= LEAST_LEG_M + HANDOVER_STEPS * max(last_m, first_m))


def _episodes(time_ms: Array, is_reversal: Array) -> Iterator[slice]:
    """Yield the rows around each cluster of reversals. No two overlap."""
    reversals = np.flatnonzero(is_reversal)
    is_apart = (np.diff(time_ms[reversals]) > EPISODE_GAP_MS) & (np.diff(reversals) > EPISODE_GAP_ROWS)
    margin = EPISODE_GAP_ROWS // 2
    for cluster in np.split(reversals, np.flatnonzero(is_apart) + 1):
        if len(cluster) >= LEAST_REVERSALS:
            yield slice(max(cluster[0] - margin, 0), min(cluster[-1] + margin + 1, len(time_ms)))


def _believed_tracks(time_ms: Array, xyz: Array, is_reversal: Array) -> Array:
    """Return each row's track. Strays, and tracks that are not believed, join the largest, as spikes for it to drop."""
    track = follow_tracks(time_ms, xyz)
    sizes = np.bincount(track, minlength=STRAY + 1)[:STRAY]
    largest, *others = np.argsort(-sizes, kind="stable")
    believed = [largest]
    for other in others:
        own = np.flatnonzero(track == other)
        rivals = (np.flatnonzero(track == rival) for rival in believed)
        if len(own) > LEAST_SAME_SIDE and any(_are_two(own, rows, time_ms, xyz, is_reversal) for rows in rivals):
            believed.append(other)
    return np.where(np.isin(track, believed), track, largest)


def _are_two(own: Array, rival: Array, time_ms: Array, xyz: Array, is_reversal: Array) -> bool:
    """Whether two tracks, given by their rows, are those of two vehicles."""
    slot, first_of_visit = np.unique(np.searchsorted(rival, own), return_index=True)
    is_between = (slot > 0) & (slot < len(rival))
    visit, before, after = own[first_of_visit[is_between]], rival[slot[is_between] - 1], rival[slot[is_between]]
    since_ms, span_ms = time_ms[visit] - time_ms[before], np.maximum(time_ms[after] - time_ms[before], 1)
    offset = xyz[visit] - xyz[before] - (since_ms / span_ms)[:, None] * (xyz[after] - xyz[before])
    offset_m = np.linalg.norm(offset, axis=1)
    counts = (span_ms <= LONGEST_VISIT_MS) & (offset_m >= _least_offset_m(rival, time_ms, xyz))

    side = offset[counts] / offset_m[counts, None]
    is_same_side = (side[1:] * side[:-1]).sum(axis=1) >= SAME_SIDE_COSINE
    if is_same_side.sum() < max(LEAST_SAME_SIDE, SAME_SIDE_SHARE * len(is_same_side)):
        return False
    is_too_far = is_impossible(metres(xyz, before, visit), since_ms / 1000)
    is_too_far |= is_impossible(metres(xyz, visit, after), (span_ms - since_ms) / 1000)
    if is_too_far[counts].sum() >= LEAST_IMPOSSIBLE:
        return True
    # A vehicle that circles a block, or a receiver that wavers between two spots, gets nowhere.
    drive_m = max(np.linalg.norm(np.ptp(xyz[rows[counts]], axis=0)) for rows in (visit, before))
    reversals = is_reversal[visit[counts]].sum()
    return bool(drive_m >= LEAST_DRIVE_M and reversals >= max(LEAST_POSSIBLE_REVERSALS, REVERSAL_SHARE * counts.sum()))


def _least_offset_m(rows: Array, time_ms: Array, xyz: Array) -> float:
    """Where times are cut to the minute, one vehicle's rows of one moment lie up to a minute's drive apart."""
    if (time_ms % MINUTE_MS).any():
        return LEAST_LEG_M
    minutes = np.maximum(np.diff(time_ms[rows]) / MINUTE_MS, 1)
    return LEAST_LEG_M + float(np.quantile(metres(xyz, rows[1:], rows[:-1]) / minutes, 0.9))
