"""Find the stale rows of a feed that is polled faster than it updates, and estimate when each position was taken.

Such a feed repeats positions in a steady rhythm while the vehicle drives, and a row bears the time of the poll. A
vehicle that halts repeats its position too, but now and then, and after a leg in which it slowed. A bus halts in a
rhythm as well, so the day as a whole must bear the rhythm out. The rules are our own.
"""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from roadpulse.algorithms.trajectories.holds import Holds, hold_of_rows
from roadpulse.core.compiled import Array
from roadpulse.core.days import DAY_MS

# A hold is part of a drive if the next position is this far, this soon, and reached at this speed.
LEAST_STEP_M = 5.0
SLOWEST_UPDATE_S = 400.0
LEAST_SPEED_MPS = 1.5

# A hop is such a hold with more than one row. A rhythm is some hops in succession, close together in one drive.
RHYTHM_HOPS = 3
WIDEST_SPACING = 12  # holds from one hop to the next
PERIOD_RATIO = 2.5  # between the longest hop and the shortest
POLL_RATIO = 3.0  # between the gaps in a hop and the gap after it; a device that reports on events is less regular
FULL_STEP_SHARE = 0.85  # the steps beside the hops are this share of the mean step; those beside halts are shorter
SHORTEST_STEP_SHARE = 0.5  # of the longest
MOST_MIXED_ROWS = 4  # in a hop, where other positions have one
STALE_SHARE = 1 / 4  # a day is stale if this share of its hops are in a rhythm, beyond those of chance

# A bus is seen once on the way between most of its stops. Its steps are uneven, and its halts keep no clock.
REPEATED_SHARE = 3 / 4  # a feed repeats more than this share of its positions,
STEADY_SHARE = 3 / 4  # or else this share of its hops are in a rhythm, and either its clock or its steps are steady
EVEN_STEPS = 0.15  # the mean difference between successive steps, as a share of their sum
BROKEN_STEPS = 0.33  # likewise; steps that differ more are cut by halts, and fit a clock only by chance
CLOCKED_SHARE = 0.6  # of the updates must lie in runs that are long enough to show a clock
LASTING_HOPS = 12  # a rhythm of so many is judged without the rest of its day, on which the feed may have been fresh

CLOCK_UPDATES = 13  # the device's clock is fitted to this many updates around each
CLOCK_ERROR_POLLS = 0.33  # if the clock is steady, the polls alone give a root mean square error of 0.29
LAG_POLLS = 0.75  # a lag differs from the usual one by at most this many polls
UNSTEADY_POLLS = 0.6  # how far lags alone put a time from where its neighbours and a steady speed would have it
SMOOTHING_ROUNDS = 50


class Feed(NamedTuple):
    """The seconds between a feed's updates, and between its polls."""

    update_s: float
    poll_s: float

    @property
    def longest_period_s(self) -> float:
        """A position that is shown for longer was held by the device, and not only by the feed."""
        return max(self.update_s + 1.5 * self.poll_s, 1.6 * self.update_s)


def find_feeds(holds: Holds) -> dict[int, Feed]:
    """Return the days on which the rows come from a stale feed, each with that feed's rhythm.

    Example:
        feeds = find_feeds(find_holds(day, time_ms, xyz))  # {7: Feed(update_s=45.0, poll_s=15.0)}
    """
    is_driving = holds.step_m >= np.maximum(LEAST_STEP_M, LEAST_SPEED_MPS * holds.period_s)
    is_driving &= holds.period_s <= SLOWEST_UPDATE_S
    hops = np.flatnonzero(is_driving & (holds.last > holds.first))
    if len(hops) < RHYTHM_HOPS:
        return {}
    windows = sliding_window_view(hops, RHYTHM_HOPS)
    rhythms = windows[_is_rhythm(windows, holds, is_driving)]
    days, first_rhythms = np.unique(holds.day[rhythms[:, 0]], return_index=True)
    hops_by_day = np.bincount(holds.day[hops])
    feeds = {}
    for day, own in zip(days.tolist(), np.split(rhythms, first_rhythms)[1:], strict=True):
        by_chance = min(RHYTHM_HOPS, hops_by_day[day] - RHYTHM_HOPS)  # among many halts, a few may look like one
        in_rhythm = len(np.unique(own))
        if in_rhythm < by_chance + STALE_SHARE * hops_by_day[day]:
            continue
        updates = np.unique(np.concatenate([np.arange(rhythm[0], rhythm[-1]) for rhythm in own]))
        polls = (holds.last - holds.first + 1)[updates].sum()
        feed = Feed(holds.period_s[updates].mean(), holds.period_s[updates].sum() / polls)
        is_lasting = in_rhythm >= LASTING_HOPS
        start, end = (own.min(), own.max() + 1) if is_lasting else np.searchsorted(holds.day, [day, day + 1])
        driven = start + np.flatnonzero(is_driving[start:end])
        mostly_repeats = np.mean(holds.last[driven] > holds.first[driven]) > REPEATED_SHARE
        if mostly_repeats or (in_rhythm >= STEADY_SHARE * hops_by_day[day] and _is_steady(feed, holds, driven)):
            feeds[day] = feed
    return feeds


def _is_steady(feed: Feed, holds: Holds, driven: Array) -> bool:
    """Whether the holds in `driven`, taken as the feed's updates, come in even steps or by a steady clock."""
    updates = driven[holds.period_s[driven] <= feed.longest_period_s]
    followed = updates[holds.period_s[updates + 1] <= feed.longest_period_s]  # also by a step too short for driving
    step_m, next_m = holds.step_m[followed], holds.step_m[followed + 1]
    unevenness = np.mean(abs(step_m - next_m) / (step_m + next_m)) if len(followed) else np.inf
    if unevenness <= EVEN_STEPS:
        return True
    if unevenness > BROKEN_STEPS:
        return False
    runs = np.split(updates, np.flatnonzero(np.diff(updates) > 1) + 1)
    seen_s = [np.cumsum(holds.period_s[run]) for run in runs if len(run) >= CLOCK_UPDATES]
    if sum(map(len, seen_s)) < CLOCKED_SHARE * len(updates):
        return False
    return _fits_clock(np.concatenate([_by_steady_clock(seconds) - seconds for seconds in seen_s]), feed)


def _fits_clock(errors_s: Array, feed: Feed) -> bool:
    """Whether the lag of the polls explains how far the times are from those of a steady clock."""
    return bool(np.sqrt(np.mean(errors_s**2)) <= CLOCK_ERROR_POLLS * feed.poll_s)


def _is_rhythm(windows: Array, holds: Holds, is_driving: Array) -> Array:
    """Whether the hops in each row of `windows` are a rhythm."""
    first, last = windows[:, 0], windows[:, -1]
    breaks_so_far = np.cumsum(~is_driving)
    widest = np.diff(windows).max(axis=1)
    periods_s = holds.period_s[windows]
    is_rhythm = (breaks_so_far[first] == breaks_so_far[last]) & (widest <= WIDEST_SPACING)
    is_rhythm &= periods_s.max(axis=1) <= PERIOD_RATIO * periods_s.min(axis=1)
    repeats = holds.last[windows] - holds.first[windows]
    poll_ratios = holds.held_s[windows] / repeats / holds.exit_s[windows]
    is_rhythm &= (np.maximum(poll_ratios, 1 / poll_ratios) <= POLL_RATIO).all(axis=1)

    # Where some positions are shown only once, none is shown for long, and no step is cut short by a halt.
    is_rhythm &= (widest == 1) | (repeats < MOST_MIXED_ROWS).all(axis=1)
    for k in np.flatnonzero(is_rhythm & (widest > 1)):
        steps_m = holds.step_m[first[k] : last[k] + 1]
        beside_m = holds.step_m[np.concatenate([windows[k], windows[k, 1:] - 1])]
        is_full = beside_m.mean() >= FULL_STEP_SHARE * steps_m.mean()
        is_rhythm[k] = is_full and beside_m.min() >= SHORTEST_STEP_SHARE * steps_m.max()
    return is_rhythm


def thin_feed(feed: Feed, holds: Holds, time_ms: Array) -> tuple[Array, Array]:
    """Return whether each row of one day is stale, and each row's time. `holds` are those of that day alone.

    Example:
        is_stale, time_ms = thin_feed(Feed(45.0, 15.0), holds, time_ms)
    """
    hold = hold_of_rows(holds)
    is_update = holds.held_s < feed.longest_period_s - feed.poll_s
    # After a halt, the vehicle set off at some time since the last update, however recent the last poll was.
    until_next_s = (time_ms[holds.first[hold]] - time_ms) / 1000 + holds.period_s[hold]
    is_stale = is_update[hold] | (until_next_s < feed.update_s - feed.poll_s / 2)
    is_stale[holds.first] = False

    new_ms = time_ms.copy()
    midnight_ms = time_ms[0] // DAY_MS * DAY_MS
    kept_so_far_ms = np.maximum.accumulate(np.where(is_stale, 0, time_ms))
    latest_ms = np.append(time_ms[1:], midnight_ms + DAY_MS) - 1
    goes_on = is_update & (holds.period_s <= feed.longest_period_s)
    change = np.diff(goes_on.astype(np.int8), prepend=0, append=0)
    for first, last in zip(np.flatnonzero(change == 1), np.flatnonzero(change == -1), strict=True):
        rows = holds.first[first : last + 1]
        if WIDEST_SPACING * (holds.held_s[first:last] > 0).sum() >= len(rows):
            earliest_ms = kept_so_far_ms[rows[0] - 1] + 1 if first else midnight_ms
            is_opening = first == 0 or holds.exit_s[first - 1] > feed.longest_period_s
            seconds = _taken_s((time_ms[rows] - time_ms[rows[0]]) / 1000, holds.step_m[first:last], feed, is_opening)
            taken_ms = time_ms[rows[0]] + np.rint(1000 * seconds).astype(np.int64)
            taken_ms[-1] = min(taken_ms[-1], latest_ms[rows[-1]])
            is_stale[rows[0]] = taken_ms[0] < earliest_ms  # the position is that of the day before
            if (np.diff(taken_ms) > 0).all() and taken_ms[1] >= earliest_ms:
                new_ms[rows] = taken_ms
                kept_so_far_ms[rows[-1]] = taken_ms[-1]
    return is_stale, new_ms


def _taken_s(seen_s: Array, step_m: Array, feed: Feed, is_opening: bool) -> Array:
    """Estimate when successive positions were taken, from when each was first seen, which is up to a poll later.

    If the polls began with the first position, as `is_opening` says, that one may be a whole update old.
    """
    skipped = int(is_opening)
    known_s = seen_s[skipped:]
    taken_s = _by_steady_clock(known_s)
    if _fits_clock(taken_s - known_s, feed):
        first_leg_s = feed.update_s
    else:
        taken_s = _by_steady_speed(known_s, step_m[skipped:], feed.poll_s)
        first_leg_s = min(step_m[0] * (taken_s[1] - taken_s[0]) / step_m[1], feed.longest_period_s)
    if is_opening:
        return np.append(min(seen_s[0] + feed.poll_s / 2, taken_s[0] - first_leg_s), taken_s)
    return taken_s


def _by_steady_clock(seen_s: Array) -> Array:
    """Fit a straight line to the times around each one, as a device that updates by the clock would give."""
    size = min(CLOCK_UPDATES, len(seen_s))
    place = np.arange(len(seen_s))
    start = (place - size // 2).clip(0, len(seen_s) - size)
    windows = sliding_window_view(seen_s, size)[start]
    centred = np.arange(size) - (size - 1) / 2
    slope_s = (windows * centred).sum(axis=1) / max((centred**2).sum(), 0.5)
    return windows.mean(axis=1) + slope_s * centred[place - start]


def _by_steady_speed(seen_s: Array, step_m: Array, poll_s: float) -> Array:
    """Move the times toward a steady speed, as far as the lag of the polls can explain that it is unsteady."""
    taken_s = seen_s.copy()
    share = (step_m[:-1] / (step_m[:-1] + step_m[1:])).clip(0.05, 0.95)
    reach_s = LAG_POLLS * poll_s
    unsteady_s = seen_s[1:-1] - seen_s[:-2] - share * (seen_s[2:] - seen_s[:-2])
    by_lag_s2 = (UNSTEADY_POLLS * poll_s) ** 2
    explained = by_lag_s2 / max(np.mean(unsteady_s**2), by_lag_s2)
    for round_ in range(2 * SMOOTHING_ROUNDS):
        inner = np.arange(1 + round_ % 2, len(seen_s) - 1, 2)  # neighbours take turns, so none overtakes another
        even_s = taken_s[inner - 1] + share[inner - 1] * (taken_s[inner + 1] - taken_s[inner - 1])
        taken_s[inner] = even_s.clip(seen_s[inner] - reach_s, seen_s[inner] + reach_s)
    return seen_s + explained * (taken_s - seen_s)
