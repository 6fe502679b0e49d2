"""Cut each vehicle's track into stops, and the tours that it drove between them.

A leg is the time between two consecutive fixes, and leg i ends at row i. Each leg is labelled as driving, parked or
unknown. A run of driving legs is a tour, and a run of parked legs is a stop. A leg is parked if it lies in a standstill
that is longer than the threshold, or if the device was silent and the vehicle is nearly where it was. The rules are our
own.
"""

from typing import NamedTuple

import numpy as np

from roadpulse.algorithms.trajectories.standstills import RADIUS_M, find_silences, find_standstills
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
APPROACH_M = 500.0  # the ways to and from a stop are compared over this distance
SPEED_LEGS = 3  # the leg into or out of a stop takes its speed from this many legs beside it
BACKWARD, FORWARD = -1, 1  # directions in time


class Spans(NamedTuple):
    """Runs of rows, each with its first and last row and its times in milliseconds since 1970.

    The times differ from those of the rows where a stop began or ended between two fixes.
    """

    first: Array
    last: Array
    start_ms: Array
    end_ms: Array


class Cut(NamedTuple):
    """The tours and stops of some tracks. Each array named `stop_...` has one row for each stop."""

    tours: Spans
    stops: Spans
    stop_xyz: Array  # earth-centred metres, shape (stops, 3)
    stop_is_open: Array  # nothing shows that the vehicle left
    stop_is_silent: Array  # the device was off for some of it
    stop_heading: Array  # of the way in, as a unit vector; NaN unless it was seen to drive in and out
    stop_turn_deg: Array  # between the way there and the way on: 180 is straight back; NaN likewise
    stop_fixes: Array  # how many of its fixes belong to no tour
    is_driving: Array  # for each fix, whether the leg that ends there is part of a tour
    lone_fixes: int  # how many fixes are in neither a tour nor a stop


def cut_tracks(first: Array, time_ms: Array, xyz: Array, gap_s: Array, pace_s: Array, threshold_s: float) -> Cut:
    """Return the tours and stops in cleaned fixes. A standstill that is longer than `threshold_s` is a stop.

    The rows first[k] up to first[k + 1] are one vehicle's, in order of time. `xyz` is in earth-centred metres, with
    shape (n, 3). `gap_s` and `pace_s` come from `clean_days`.

    Example:
        cut = cut_tracks(np.array([0, len(time_ms)]), time_ms, xyz, gap_s, pace_s, 180.0)
        tour_s = (cut.tours.end_ms - cut.tours.start_ms) / 1000
    """
    silent = find_silences(gap_s, pace_s, threshold_s)
    silent[first[:-1]] = True  # nothing is known before a vehicle's first fix
    standstills = find_standstills(first, xyz, silent)
    leg_in = _label_legs(first, time_ms, xyz, pace_s, silent, standstills, threshold_s)
    leg_out = np.roll(leg_in, -1)
    leave_ms, arrive_ms = _time_stop_ends(leg_in, silent, time_ms, xyz)

    tour_first, tour_last = _runs(leg_in == DRIVING)
    stop_first, stop_last = _runs(leg_in == PARKED)
    in_tour = (leg_in == DRIVING) | (leg_out == DRIVING)
    in_stop = (leg_in == PARKED) | (leg_out == PARKED)
    silences_so_far = np.cumsum(silent)

    stop_xyz = _central_fixes(stop_first, stop_last, xyz)
    is_between_tours = (leg_in[stop_first] == DRIVING) & (leg_out[stop_last] == DRIVING)
    heading = _headings(stop_first, BACKWARD, RADIUS_M, stop_xyz, leg_in, xyz)
    way_there = _headings(stop_first, BACKWARD, APPROACH_M, stop_xyz, leg_in, xyz)
    way_on = _headings(stop_last, FORWARD, APPROACH_M, stop_xyz, leg_in, xyz)
    turn_cosine = (way_there * way_on).sum(axis=1).clip(-1, 1)
    return Cut(
        tours=Spans(tour_first, tour_last, leave_ms[tour_first], arrive_ms[tour_last]),
        stops=Spans(stop_first, stop_last, arrive_ms[stop_first], leave_ms[stop_last]),
        stop_xyz=stop_xyz,
        stop_is_open=leg_out[stop_last] == UNKNOWN,
        stop_is_silent=silences_so_far[stop_last] > silences_so_far[stop_first],
        stop_heading=np.where(is_between_tours[:, None], heading, np.nan),
        stop_turn_deg=np.where(is_between_tours, np.degrees(np.arccos(turn_cosine)), np.nan),
        stop_fixes=stop_last - stop_first + 1 - in_tour[stop_first] - in_tour[stop_last],
        is_driving=leg_in == DRIVING,
        lone_fixes=int((~in_stop & ~in_tour).sum()),
    )


def _runs(is_chosen: Array) -> tuple[Array, Array]:
    """The first and last row of each run of chosen legs."""
    change = np.diff(is_chosen.astype(np.int8), append=0)
    return np.flatnonzero(change == 1), np.flatnonzero(change == -1)


@kernel
def _label_legs(
    first: Array, time_ms: Array, xyz: Array, pace_s: Array, silent: Array, standstills: Array, threshold_s: float
) -> Array:
    """The label of the leg that ends at each row."""
    leg = np.full(len(time_ms), DRIVING, np.uint8)
    for row in range(1, len(leg)):
        if silent[row]:
            leg[row] = PARKED if _stayed_put(row, time_ms, xyz, pace_s) else UNKNOWN
    is_first = np.zeros(len(leg), np.bool_)
    for row in first[:-1]:
        leg[row] = UNKNOWN
        is_first[row] = True
    for k in range(len(standstills)):
        start, last = standstills[k, 0], standstills[k, 1]
        is_long = time_ms[last] - time_ms[start] > 1000 * threshold_s
        follows_stop = _is_parked_in_place(start, leg, xyz)
        precedes_stop = last + 1 < len(leg) and _is_parked_in_place(last + 1, leg, xyz)
        if is_long or follows_stop or precedes_stop:
            for row in range(start + 1, last + 1):
                leg[row] = PARKED
    _absorb_drift(leg, xyz)
    for row in range(1, len(leg)):
        # Beside a stop, nothing shows how much of the silence was spent parked.
        adjoins_stop = leg[row - 1] == PARKED or (row + 1 < len(leg) and leg[row + 1] == PARKED)
        if leg[row] == UNKNOWN and not is_first[row] and not adjoins_stop and _drove_on(row, time_ms, xyz):
            leg[row] = DRIVING
    return leg


@lean_kernel
def _drove_on(row: int, time_ms: Array, xyz: Array) -> bool:
    """Whether the vehicle covered ground at a driving speed during the silence that ends at this row."""
    seconds = (time_ms[row] - time_ms[row - 1]) / 1000
    return seconds <= LONGEST_SILENT_DRIVE_S and distance(xyz, row - 1, xyz, row) >= SLOWEST_SILENT_DRIVE_MPS * seconds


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


@kernel
def _time_stop_ends(leg: Array, silent: Array, time_ms: Array, xyz: Array) -> tuple[Array, Array]:
    """When the vehicle left each fix, and when it arrived there.

    The leg out of a stop, or into one, holds some of the parking. It is given the time that it would take at the
    speed of the legs beside it, and the rest goes to the stop.
    """
    leave_ms = time_ms.copy()
    arrive_ms = time_ms.copy()
    for row in range(1, len(leg) - 1):
        if leg[row] == PARKED and not silent[row] and leg[row + 1] == DRIVING:
            leave_ms[row] = time_ms[row + 1] - _driving_ms(row + 1, FORWARD, leg, time_ms, xyz)
        if leg[row] == DRIVING and leg[row + 1] == PARKED and not silent[row + 1]:
            estimate_ms = leave_ms[row - 1] + _driving_ms(row, BACKWARD, leg, time_ms, xyz)
            arrive_ms[row] = min(estimate_ms, time_ms[row])
    return leave_ms, arrive_ms


@lean_kernel
def _driving_ms(row: int, direction: int, leg: Array, time_ms: Array, xyz: Array) -> int:
    """How long the leg that ends at this row takes at the speed of the next few legs in that direction."""
    elapsed_ms = time_ms[row] - time_ms[row - 1]
    others_m = 0.0
    others_ms = 0
    other = row + direction
    while 0 < other < len(leg) and leg[other] == DRIVING and abs(other - row) <= SPEED_LEGS:
        others_m += distance(xyz, other - 1, xyz, other)
        others_ms += time_ms[other] - time_ms[other - 1]
        other += direction
    if others_m == 0:
        return elapsed_ms
    at_their_speed_ms = distance(xyz, row - 1, xyz, row) * others_ms / others_m
    return max(round(min(at_their_speed_ms, elapsed_ms)), 1)


@kernel
def _headings(stop_rows: Array, direction: int, reach_m: float, stop_xyz: Array, leg: Array, xyz: Array) -> Array:
    """The direction of travel, as a unit vector, between each stop and the fix `reach_m` before or after it."""
    headings = np.empty_like(stop_xyz)
    to_next_leg = 1 if direction == FORWARD else 0  # the leg out of a row ends at the row after it
    for stop in range(len(stop_rows)):
        row = stop_rows[stop]
        while distance(xyz, row, stop_xyz, stop) < reach_m:
            next_leg = row + to_next_leg
            if next_leg >= len(leg) or leg[next_leg] != DRIVING:
                break
            row += direction
        length_m = distance(xyz, row, stop_xyz, stop) + 1e-9  # never zero
        for axis in range(3):
            headings[stop, axis] = direction * (xyz[row, axis] - stop_xyz[stop, axis]) / length_m
    return headings


@kernel
def _central_fixes(first: Array, last: Array, xyz: Array) -> Array:
    """The position of the fix of each run that lies nearest to the run's mean: a stray fix cannot drag it far."""
    central = np.empty((len(first), 3))
    mean = np.empty((1, 3))
    for run in range(len(first)):
        for axis in range(3):
            mean[0, axis] = xyz[first[run] : last[run] + 1, axis].mean()
        best = first[run]
        for row in range(first[run], last[run] + 1):
            if distance(xyz, row, mean, 0) < distance(xyz, best, mean, 0):
                best = row
        for axis in range(3):
            central[run, axis] = xyz[best, axis]
    return central
