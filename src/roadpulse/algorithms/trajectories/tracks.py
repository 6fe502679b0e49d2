"""Apply every rule of cleaning to vehicles' days, in order, and return the tracks that are left.

Ghosts go first and vehicles that share an id are told apart, because the other rules take neighbouring rows for one
vehicle's. Stale and frozen rows go last, because a spike would look like the jump that ends them.
"""

from typing import NamedTuple

import numpy as np

from roadpulse.algorithms.trajectories.cleaning import FROZEN, GHOST, KEPT, SAME_PLACE, SAME_TIME, STALE, clean_days
from roadpulse.algorithms.trajectories.frozen import find_frozen
from roadpulse.algorithms.trajectories.ghosts import find_ghosts, suspect_days
from roadpulse.algorithms.trajectories.holds import find_holds
from roadpulse.algorithms.trajectories.reversals import find_reversals
from roadpulse.algorithms.trajectories.shared_ids import LEAST_REVERSALS, OVERLAP, number_vehicles
from roadpulse.algorithms.trajectories.stale import find_feeds, thin_feed
from roadpulse.core.compiled import Array

GHOST_REVERSALS = 2  # a ghost that comes once makes two


class Tracks(NamedTuple):
    """The fixes that cleaning keeps, by day, vehicle and time. Only `verdict` has an item for each row given."""

    verdict: Array  # KEPT or a key of DROP_REASONS
    row: Array  # among those given
    day: Array  # a number for each vehicle's day; vehicles that share an id have one each
    vehicle: Array  # counted from 0 among those that share the id
    time_ms: Array  # differs from the row's own in a stale feed
    gap_s: Array
    pace_s: Array


def clean_tracks(day_first: Array, time_ms: Array, xyz: Array, values: Array | None = None) -> Tracks:
    """Return the fixes that are kept, and the verdict on each row.

    `values` is for `keep_changes`, and the other arguments are those of `clean_days`.

    Example:
        tracks = clean_tracks(np.array([0, len(time_ms)]), time_ms, to_xyz(lon, lat))
        kept_lon = lon[tracks.row]
    """
    id_day = np.repeat(np.arange(len(day_first) - 1), np.diff(day_first))
    is_ghost, vehicle = _untangle(day_first, id_day, time_ms, xyz)
    row = np.flatnonzero(~is_ghost & (vehicle != OVERLAP))
    if vehicle.any():
        row = row[np.lexsort((vehicle[row], id_day[row]))]
    is_first = (np.diff(id_day[row], prepend=-1) != 0) | (np.diff(vehicle[row], prepend=-1) != 0)

    verdict = np.where(is_ghost, GHOST, SAME_TIME).astype(np.uint8)
    first = np.append(np.flatnonzero(is_first), len(row))
    verdict[row], gap_s, pace_s = clean_days(first, time_ms[row], xyz.take(row, axis=0))
    tracks = Tracks(verdict, row, np.cumsum(is_first) - 1, vehicle[row], time_ms[row], gap_s, pace_s)
    tracks = _where(tracks, (verdict[row] == KEPT) | (verdict[row] == SAME_PLACE))
    tracks = _without_frozen(_without_stale(tracks, xyz), xyz)
    if values is not None:
        keep_changes(verdict, tracks.row, values)
    return _where(tracks, verdict[tracks.row] == KEPT)


def keep_changes(verdict: Array, rows: Array, values: Array) -> None:
    """Keep each of the rows whose `values` differ from those of the one before it, as when a taxi is hired at a rank.

    `rows` lists those that are KEPT or SAME_PLACE, in order. `values` has a row of numbers for each verdict.

    >>> verdict = np.array([KEPT, SAME_PLACE, SAME_PLACE, KEPT])
    >>> keep_changes(verdict, np.arange(4), np.array([[0], [0], [1], [1]]))
    >>> (verdict == KEPT).tolist()
    [True, False, True, True]
    """
    is_change = (values[rows[1:]] != values[rows[:-1]]).any(axis=1)
    verdict[rows[1:][is_change]] = KEPT


def _untangle(day_first: Array, id_day: Array, time_ms: Array, xyz: Array) -> tuple[Array, Array]:
    """Return whether each row is a ghost, and which vehicle it is from."""
    is_ghost = np.zeros(len(time_ms), bool)
    vehicle = np.zeros(len(time_ms), np.int64)
    reversals_so_far = np.append(0, np.cumsum(find_reversals(day_first, time_ms, xyz)))
    reversals = np.diff(reversals_so_far[day_first])
    searched = np.flatnonzero(reversals[id_day] >= GHOST_REVERSALS)
    may_have_ghosts = np.zeros(len(reversals), bool)
    may_have_ghosts[suspect_days(id_day[searched], time_ms[searched], xyz.take(searched, axis=0))] = True
    for day in np.flatnonzero(may_have_ghosts | (reversals >= LEAST_REVERSALS)):
        rows = np.arange(day_first[day], day_first[day + 1])
        if may_have_ghosts[day]:
            is_ghost[rows] = find_ghosts(time_ms[rows], xyz[rows])
        others = rows[~is_ghost[rows]]
        vehicle[others] = number_vehicles(time_ms[others], xyz[others])
        if vehicle[rows].max() > 0 and is_ghost[rows].any():
            # While one vehicle drives, another that halts looks like a ghost. So each is judged again alone.
            vehicle[rows] = number_vehicles(time_ms[rows], xyz[rows])
            for number in np.unique(vehicle[rows]):
                own = rows[vehicle[rows] == number]
                is_nothing_else = is_ghost[own].all()
                is_ghost[own] = is_nothing_else or find_ghosts(time_ms[own], xyz[own])
    return is_ghost, vehicle


def _without_stale(tracks: Tracks, xyz: Array) -> Tracks:
    is_stale = np.zeros(len(tracks.row), bool)
    for day, feed in find_feeds(find_holds(tracks.day, tracks.time_ms, xyz.take(tracks.row, axis=0))).items():
        own = slice(*np.searchsorted(tracks.day, [day, day + 1]))
        time_ms = tracks.time_ms[own]
        is_stale[own], time_ms[:] = thin_feed(feed, find_holds(tracks.day[own], time_ms, xyz[tracks.row[own]]), time_ms)
        fresh = own.start + np.flatnonzero(~is_stale[own])
        tracks.gap_s[fresh] = np.append(np.nan, np.diff(tracks.time_ms[fresh]) / 1000)
        tracks.pace_s[own] = np.fmax(tracks.pace_s[own], feed.update_s)
    return _dropping(tracks, is_stale, STALE)


def _without_frozen(tracks: Tracks, xyz: Array) -> Tracks:
    """The time without a signal becomes the gap of the fix that ends it, as if the tracker had been silent."""
    holds = find_holds(tracks.day, tracks.time_ms, xyz.take(tracks.row, axis=0))
    is_frozen, parked = find_frozen(holds, tracks.time_ms)
    starts = np.flatnonzero(~is_frozen[:-1] & is_frozen[1:])
    ends = np.flatnonzero(is_frozen[:-1] & ~is_frozen[1:]) + 1
    tracks.gap_s[ends] = (tracks.time_ms[ends] - tracks.time_ms[starts]) / 1000
    tracks.gap_s[holds.last[parked] + 1] = holds.period_s[parked]
    return _dropping(tracks, is_frozen, FROZEN)


def _dropping(tracks: Tracks, is_dropped: Array, reason: int) -> Tracks:
    """Drop rows from the ends of holds. The row before them is now the last of its hold, and so it stays."""
    if not is_dropped.any():
        return tracks
    tracks.verdict[tracks.row[:-1][is_dropped[1:]]] = KEPT
    tracks.verdict[tracks.row[is_dropped]] = reason
    return _where(tracks, ~is_dropped)


def _where(tracks: Tracks, is_kept: Array) -> Tracks:
    kept = np.flatnonzero(is_kept)
    return Tracks(tracks.verdict, *(column.take(kept) for column in tracks[1:]))
