"""Drop the fixes that say nothing new, or nothing true, and measure how often each device reports.

The rules are our own. They drop repeated rows, all but one of the positions at one time, spikes (jumps out and back at
an impossible speed), and the inside of a run of identical positions. `tracks` adds the rules for faulty trackers.

A fix's gap is the time since the report before it. Its pace is the gap that is usual for the device at that moment.

A vehicle's UTC day is cleaned alone, so the work can run where a store keeps that day. A second step, which needs
only each day's outermost fixes, then judges the fixes on either side of midnight.
"""

import numpy as np

from roadpulse.core.compiled import Array, kernel, lean_kernel
from roadpulse.core.days import DAY_MS
from roadpulse.core.geometry import distance

# The verdicts on a fix.
KEPT, REPEAT, SAME_TIME, SPIKE, SAME_PLACE, GHOST, STALE, FROZEN = range(8)
DROP_REASONS = {
    REPEAT: "repeat", SAME_TIME: "same_time", SPIKE: "spike", SAME_PLACE: "same_place", GHOST: "ghost",
    STALE: "stale_feed", FROZEN: "frozen",
}  # fmt: skip

TOP_SPEED_MPS = 55.0  # no vehicle is believed to go faster: 198 km/h
LEAST_SPIKE_M = 80.0  # a shorter jump may be ordinary noise
MOST_SPIKE_FIXES = 3
DRIVING_MPS = 15 / 3.6  # in a straight line

PACE_WINDOW_GAPS = 8  # the pace is judged from this many gaps on each side; `_upper_quartile_s` allows up to 9
SLOWEST_PACE_S = 900.0
OVERDUE_PACES = 2.5  # a report is overdue after this many times the pace

# A heartbeat is a long gap that recurs through the day.
SHORTEST_HEARTBEAT_S = 60.0
HEARTBEAT_TOLERANCE = 0.07  # two gaps are alike if they differ by at most this share
LEAST_HEARTBEATS = 5


@kernel
def clean_days(day_first: Array, time_ms: Array, xyz: Array) -> tuple[Array, Array, Array]:
    """Judge every fix. Returns each one's verdict (KEPT or a key of DROP_REASONS), gap in seconds and pace in seconds.

    The rows day_first[k] up to day_first[k + 1] are one vehicle's day, sorted by time and then position. `xyz` is in
    earth-centred metres, with shape (n, 3). A gap or pace that cannot be known is NaN.

    Example:
        verdict, gap_s, pace_s = clean_days(np.array([0, len(time_ms)]), time_ms, to_xyz(lon, lat))
        kept_ms = time_ms[verdict == KEPT]
    """
    fixes = len(time_ms)
    verdict = np.zeros(fixes, np.uint8)
    gap_s = np.full(fixes, np.nan)
    pace_s = np.full(fixes, np.nan)
    rows = np.empty(fixes, np.int64)  # its first `count` items are the day's rows that are still kept
    long_gaps_s = np.empty(int(DAY_MS / 1000 / SHORTEST_HEARTBEAT_S) + 1)
    for day in range(len(day_first) - 1):
        count = _keep_one_fix_per_time(day_first[day], day_first[day + 1], time_ms, xyz, verdict, rows)
        _measure_pace(rows, count, time_ms, gap_s, pace_s)
        _allow_heartbeats(rows, count, gap_s, pace_s, long_gaps_s)
        count = _drop_spikes(rows, count, time_ms, xyz, verdict, gap_s, pace_s)
        for k in range(1, count - 1):
            if _is_same_place(rows[k - 1], rows[k], rows[k + 1], xyz, gap_s, pace_s):
                verdict[rows[k]] = SAME_PLACE
    return verdict, gap_s, pace_s


@kernel
def stitch_midnights(vehicle_first: Array, time_ms: Array, xyz: Array, gap_s: Array, pace_s: Array) -> Array:
    """Return a new verdict for each fix that `clean_days` kept. Only a day's first and last fix can be dropped here.

    The rows vehicle_first[k] up to vehicle_first[k + 1] are one vehicle's. The gaps and paces over midnight are
    written into `gap_s` and `pace_s`.

    Example:
        verdict = stitch_midnights(np.array([0, len(time_ms)]), time_ms, xyz, gap_s, pace_s)
    """
    verdict = np.zeros(len(time_ms), np.uint8)
    for vehicle in range(len(vehicle_first) - 1):
        first, end = vehicle_first[vehicle], vehicle_first[vehicle + 1]
        for row in range(first + 1, end):
            if time_ms[row - 1] // DAY_MS != time_ms[row] // DAY_MS:
                gap_s[row] = (time_ms[row] - time_ms[row - 1]) / 1000
                pace_s[row] = np.fmax(pace_s[row], pace_s[row - 1])
        last_kept = first
        for row in range(first + 1, end - 1):
            is_beside_midnight = time_ms[row - 1] // DAY_MS != time_ms[row + 1] // DAY_MS
            if is_beside_midnight:
                if _is_spike(last_kept, row, row, row + 1, time_ms, xyz):
                    verdict[row] = SPIKE
                    _inherit_silence(row, row + 1, gap_s, pace_s)
                elif _is_same_place(last_kept, row, row + 1, xyz, gap_s, pace_s):
                    verdict[row] = SAME_PLACE
                elif _was_frozen_at_midnight(last_kept, row, time_ms, xyz, gap_s, pace_s):
                    verdict[row] = FROZEN
                    gap_s[row + 1] = (time_ms[row + 1] - time_ms[last_kept]) / 1000
            if verdict[row] == KEPT:
                last_kept = row
    return verdict


@lean_kernel
def is_overdue(gap_s: float, pace_s: float) -> bool:
    """Return whether a report came late for its device. If the pace is unknown (NaN), the slowest is assumed."""
    usual_s = SLOWEST_PACE_S if np.isnan(pace_s) else pace_s
    return gap_s > OVERDUE_PACES * usual_s


@lean_kernel
def _keep_one_fix_per_time(first: int, end: int, time_ms: Array, xyz: Array, verdict: Array, rows: Array) -> int:
    """List the kept rows in `rows`, and return how many there are.

    Of the positions at one time, the nearest to the fixes before and after is kept. On a draw it is the first, which
    is the westernmost.
    """
    count = 0
    while first < end:
        after = first + 1
        while after < end and time_ms[after] == time_ms[first]:
            after += 1
        best = first
        if after - first > 1:
            least_detour_m = np.inf
            for row in range(first, after):
                is_repeat = row > first and distance(xyz, row, xyz, row - 1) == 0
                verdict[row] = REPEAT if is_repeat else SAME_TIME
                detour_m = 0.0
                if count > 0:
                    detour_m += distance(xyz, row, xyz, rows[count - 1])
                if after < end:
                    detour_m += distance(xyz, row, xyz, after)
                if detour_m < least_detour_m:
                    best = row
                    least_detour_m = detour_m
        verdict[best] = KEPT
        rows[count] = best
        count += 1
        first = after
    return count


@lean_kernel
def _measure_pace(rows: Array, count: int, time_ms: Array, gap_s: Array, pace_s: Array) -> None:
    """Fill in the gaps and paces. A pace is the upper quartile of the gaps before or after a fix, whichever is longer.

    Both sides are looked at because devices change their pace.
    """
    for k in range(1, count):
        gap_s[rows[k]] = (time_ms[rows[k]] - time_ms[rows[k - 1]]) / 1000
    for k in range(count):
        pace = np.nan
        for wanted_start in (k - PACE_WINDOW_GAPS, k):
            # Near a day's ends the windows slide inward: a gap or two would say little.
            start = max(min(wanted_start, count - PACE_WINDOW_GAPS - 1), 1)
            pace = np.fmax(pace, _upper_quartile_s(rows, count, gap_s, start, k))
        pace_s[rows[k]] = np.minimum(pace, SLOWEST_PACE_S)


@lean_kernel
def _upper_quartile_s(rows: Array, count: int, gap_s: Array, start: int, left_out: int) -> float:
    """The upper quartile of up to PACE_WINDOW_GAPS gaps from rows[start] on, without one. NaN if there are none.

    Of so few it is among the longest three, and keeping those is far quicker than sorting.
    """
    longest_s = second_s = third_s = 0.0
    size = 0
    for k in range(start, min(start + PACE_WINDOW_GAPS + (left_out >= start), count)):
        size += k != left_out
        own_s = gap_s[rows[k]] * (k != left_out)
        third_s = max(third_s, min(second_s, own_s))
        second_s = max(second_s, min(longest_s, own_s))
        longest_s = max(longest_s, own_s)
    longer_gaps = size - 1 - (size - 1) * 3 // 4
    return (longest_s, second_s, third_s)[longer_gaps] if size else np.nan


@lean_kernel
def _allow_heartbeats(rows: Array, count: int, gap_s: Array, pace_s: Array, long_gaps_s: Array) -> None:
    """Some devices fall back on a slow pace between bursts. A long gap that recurs through the day is that pace."""
    long_gaps = 0
    for k in range(1, count):
        if SHORTEST_HEARTBEAT_S <= gap_s[rows[k]] <= SLOWEST_PACE_S:
            long_gaps_s[long_gaps] = gap_s[rows[k]]
            long_gaps += 1
    for k in range(1, count):
        own_s = gap_s[rows[k]]
        if own_s >= SHORTEST_HEARTBEAT_S and is_overdue(own_s, pace_s[rows[k]]):
            alike = 0
            for other_s in long_gaps_s[:long_gaps]:
                alike += abs(other_s - own_s) <= HEARTBEAT_TOLERANCE * own_s
            if alike >= LEAST_HEARTBEATS:
                pace_s[rows[k]] = min(own_s, SLOWEST_PACE_S)


@lean_kernel
def _drop_spikes(
    rows: Array, count: int, time_ms: Array, xyz: Array, verdict: Array, gap_s: Array, pace_s: Array
) -> int:
    """Take the spikes out of `rows`, and return how many rows are left."""
    kept = min(count, 1)
    k = 1
    while k < count:
        for last in range(k, min(k + MOST_SPIKE_FIXES, count - 1)):
            if _is_spike(rows[kept - 1], rows[k], rows[last], rows[last + 1], time_ms, xyz):
                for spike in range(k, last + 1):
                    verdict[rows[spike]] = SPIKE
                    _inherit_silence(rows[spike], rows[spike + 1], gap_s, pace_s)
                k = last + 1
                break
        rows[kept] = rows[k]
        kept += 1
        k += 1
    return kept


@lean_kernel
def _inherit_silence(dropped: int, after: int, gap_s: Array, pace_s: Array) -> None:
    """A silence that ended at a dropped fix must still show, so the next fix takes over that gap."""
    if is_overdue(gap_s[dropped], pace_s[dropped]):
        gap_s[after] = max(gap_s[after], gap_s[dropped])


@lean_kernel
def _is_spike(before: int, first: int, last: int, after: int, time_ms: Array, xyz: Array) -> bool:
    """Whether the fixes `first` to `last` jump out and back, one way too fast for a car, between two that agree."""
    out_m = distance(xyz, before, xyz, first)
    back_m = distance(xyz, last, xyz, after)
    jump_m = min(out_m, back_m)
    if jump_m < LEAST_SPIKE_M:
        return False
    direct_m = distance(xyz, before, xyz, after)
    is_too_fast = out_m > _farthest_m(time_ms, before, first) or back_m > _farthest_m(time_ms, last, after)
    neighbours_agree = direct_m <= LEAST_SPIKE_M + _farthest_m(time_ms, before, after)
    return is_too_fast and neighbours_agree and direct_m < jump_m


@lean_kernel
def _farthest_m(time_ms: Array, earlier: int, later: int) -> float:
    """How far a vehicle can go between two fixes."""
    return TOP_SPEED_MPS * (time_ms[later] - time_ms[earlier]) / 1000


@lean_kernel
def _was_frozen_at_midnight(before: int, row: int, time_ms: Array, xyz: Array, gap_s: Array, pace_s: Array) -> bool:
    """Whether a fix beside midnight repeats the position before, and the next shows that the vehicle drove on."""
    after = row + 1
    leg_m = distance(xyz, row, xyz, after)
    is_hole = is_overdue(gap_s[after], pace_s[after]) or leg_m > LEAST_SPIKE_M + _farthest_m(time_ms, row, after)
    drove_on = leg_m >= DRIVING_MPS * (time_ms[after] - time_ms[before]) / 1000
    return distance(xyz, before, xyz, row) == 0 and is_hole and drove_on


@lean_kernel
def _is_same_place(before: int, row: int, after: int, xyz: Array, gap_s: Array, pace_s: Array) -> bool:
    """Whether a fix is inside a run of identical positions, and not at either end of a silence."""
    is_still = distance(xyz, before, xyz, row) == 0 and distance(xyz, row, xyz, after) == 0
    return is_still and not is_overdue(gap_s[row], pace_s[row]) and not is_overdue(gap_s[after], pace_s[after])
