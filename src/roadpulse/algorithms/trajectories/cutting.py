"""Cut each vehicle's track into stops, and the tours that it drove between them.

A run of driving legs is a tour, and a run of parked legs is a stop. The modules `legs` and `spells` label the legs.
"""

from typing import NamedTuple

import numpy as np

from roadpulse.algorithms.trajectories.legs import DRIVING, PARKED, UNKNOWN, label_legs, runs
from roadpulse.algorithms.trajectories.spells import park_walks, window_speeds
from roadpulse.algorithms.trajectories.standstills import RADIUS_M, find_silences
from roadpulse.algorithms.trajectories.waits import Waits, find_waits
from roadpulse.core.compiled import Array, kernel, lean_kernel
from roadpulse.core.geometry import distance

APPROACH_M = 500.0  # the ways to and from a stop are compared over this distance
SPEED_LEGS = 3  # the leg into or out of a stop takes its speed from this many legs beside it
BACKWARD, FORWARD = -1, 1  # directions in time

# A stop looks like being held in a queue if it is short, the vehicle drove on and not back, and it also had to wait
# on the road just before or after. One that parks there drives freely up to its place and away from it.
LONGEST_HOLD_MS = 600_000
MOST_HOLD_TURN_DEG = 120.0
HOLD_M = 100.0
LEAST_HOLD_S = 50.0  # spent within HOLD_M of the stop, on one side of it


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
    stop_has_walk: Array  # the device was carried away on foot
    stop_may_be_held: Array  # it was brief, and the vehicle did not turn back
    stop_is_held: Array  # its own track also looks like a queue
    stop_heading: Array  # of the way in, as a unit vector; NaN unless it was seen to drive in and out
    stop_turn_deg: Array  # between the way there and the way on: 180 is straight back; NaN likewise
    stop_fixes: Array  # how many of its fixes belong to no tour
    waits: Waits  # the parts of tours that may be waits at a rank
    arrive_ms: Array  # for each fix, when the vehicle got there; at a stop, that is before the fix
    leave_ms: Array  # and when it left
    is_silent: Array  # for each fix, whether it ends a silence or is a vehicle's first
    is_driving: Array  # for each fix, whether the leg that ends there is part of a tour
    lone_fixes: int  # how many fixes are in neither a tour nor a stop


class Labelled(NamedTuple):
    """What is known of each fix, and of the leg that ends at it, once the stops are found."""

    leg_in: Array  # DRIVING, PARKED or UNKNOWN
    silent: Array  # it ends a silence, or is a vehicle's first
    speeds: Array  # as `window_speeds` gives them
    is_on_foot: Array
    leave_ms: Array
    arrive_ms: Array

    def tours(self) -> Spans:
        """Return the runs of driving legs."""
        first, last = runs(self.leg_in == DRIVING)
        return Spans(first, last, self.leave_ms[first], self.arrive_ms[last])

    def stops(self) -> Spans:
        """Return the runs of parked legs."""
        first, last = runs(self.leg_in == PARKED)
        return Spans(first, last, self.arrive_ms[first], self.leave_ms[last])


def label_tracks(first: Array, time_ms: Array, xyz: Array, gap_s: Array, pace_s: Array, threshold_s: float) -> Labelled:
    """Tell driving from parking. This is the part of `cut_tracks` that does not prepare to compare vehicles.

    Example:
        tours = label_tracks(np.array([0, len(time_ms)]), time_ms, xyz, gap_s, pace_s, 180.0).tours()
    """
    silent = find_silences(gap_s, pace_s, threshold_s)
    silent[first[:-1]] = True  # nothing is known before a vehicle's first fix
    leg_in = label_legs(first, time_ms, xyz, pace_s, silent, threshold_s)
    speeds = window_speeds(first, leg_in, time_ms, xyz)
    is_on_foot = park_walks(leg_in, speeds, time_ms, xyz, threshold_s)
    return Labelled(leg_in, silent, speeds, is_on_foot, *_time_stop_ends(leg_in, silent, time_ms, xyz))


def cut_tracks(first: Array, time_ms: Array, xyz: Array, gap_s: Array, pace_s: Array, threshold_s: float) -> Cut:
    """Return the tours and stops in cleaned fixes. A standstill that is longer than `threshold_s` is a stop.

    The rows first[k] up to first[k + 1] are one vehicle's, in order of time. `xyz` is in earth-centred metres, with
    shape (n, 3). `gap_s` and `pace_s` come from `clean_days`.

    Example:
        cut = cut_tracks(np.array([0, len(time_ms)]), time_ms, xyz, gap_s, pace_s, 180.0)
        tour_s = (cut.tours.end_ms - cut.tours.start_ms) / 1000
    """
    labelled = label_tracks(first, time_ms, xyz, gap_s, pace_s, threshold_s)
    leg_in, silent, speeds, is_on_foot, leave_ms, arrive_ms = labelled
    leg_out = np.roll(leg_in, -1)

    stops = labelled.stops()
    stop_first, stop_last = stops.first, stops.last
    in_tour = (leg_in == DRIVING) | (leg_out == DRIVING)
    in_stop = (leg_in == PARKED) | (leg_out == PARKED)
    silences_so_far = np.cumsum(silent)

    stop_xyz = _central_fixes(stop_first, stop_last, xyz)
    walked_so_far = np.cumsum(is_on_foot)
    has_walk = walked_so_far[stop_last] > walked_so_far[stop_first]
    # The vehicle stands where the drive ended, or else where the next one begins.
    parked_row = np.where(leg_in[stop_first] == DRIVING, stop_first, stop_last)
    stop_xyz[has_walk] = xyz[parked_row[has_walk]]
    is_between_tours = (leg_in[stop_first] == DRIVING) & (leg_out[stop_last] == DRIVING)
    heading = _headings(stop_first, BACKWARD, RADIUS_M, stop_xyz, leg_in, xyz)
    way_there = _headings(stop_first, BACKWARD, APPROACH_M, stop_xyz, leg_in, xyz)
    way_on = _headings(stop_last, FORWARD, APPROACH_M, stop_xyz, leg_in, xyz)
    turn_cosine = (way_there * way_on).sum(axis=1).clip(-1, 1)
    turn_deg = np.where(is_between_tours, np.degrees(np.arccos(turn_cosine)), np.nan)
    waited_s = np.maximum(
        _seconds_near(stop_first, BACKWARD, stop_xyz, leg_in, time_ms, xyz),
        _seconds_near(stop_last, FORWARD, stop_xyz, leg_in, time_ms, xyz),
    )
    is_brief = leave_ms[stop_last] - arrive_ms[stop_first] <= LONGEST_HOLD_MS
    may_be_held = is_brief & (turn_deg < MOST_HOLD_TURN_DEG)
    return Cut(
        tours=labelled.tours(),
        stops=stops,
        stop_xyz=stop_xyz,
        stop_is_open=leg_out[stop_last] == UNKNOWN,
        stop_is_silent=silences_so_far[stop_last] > silences_so_far[stop_first],
        stop_has_walk=has_walk,
        stop_may_be_held=may_be_held,
        stop_is_held=may_be_held & (waited_s >= LEAST_HOLD_S),
        stop_heading=np.where(is_between_tours[:, None], heading, np.nan),
        stop_turn_deg=turn_deg,
        stop_fixes=stop_last - stop_first + 1 - in_tour[stop_first] - in_tour[stop_last],
        waits=find_waits(leg_in, silent, speeds, time_ms, xyz),
        arrive_ms=arrive_ms,
        leave_ms=leave_ms,
        is_silent=silent,
        is_driving=leg_in == DRIVING,
        lone_fixes=int((~in_stop & ~in_tour).sum()),
    )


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
def _seconds_near(stop_rows: Array, direction: int, stop_xyz: Array, leg: Array, time_ms: Array, xyz: Array) -> Array:
    """For how long the tour before or after each stop was seen within HOLD_M of it. 0 if it never gets farther."""
    seconds = np.zeros(len(stop_rows))
    for stop in range(len(stop_rows)):
        row = stop_rows[stop]
        while row + direction < len(leg) and leg[max(row, row + direction)] == DRIVING:
            if distance(xyz, row + direction, stop_xyz, stop) > HOLD_M:
                if abs(row - stop_rows[stop]) > 1:  # a single leg may hold some of the stop itself
                    seconds[stop] = abs(time_ms[row] - time_ms[stop_rows[stop]]) / 1000
                break
            row += direction
    return seconds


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
