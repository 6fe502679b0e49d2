"""Find the stops inside a tour, which only the rest of the fleet can reveal. The rules are our own.

A hidden stop is a leg that took far longer than the fleet does there. A kerb stop is a short standstill where nobody
else waits. Neither is taken in an interval in which everyone was late on that road: that is a jam.

An anchor is a fix with its offset along the path, and leg k is the drive from anchor k - 1 to anchor k. The arguments
`step` and `step_m` say where on the path to start looking for an offset, as for `locate`.
"""

import math

import numpy as np

from roadpulse.algorithms.roads.network import Graph
from roadpulse.algorithms.timing.delay_profile import (
    DelayProfile,
    has_interval,
    interval_key,
    leg_seconds,
    locate,
    patch_at,
)
from roadpulse.core.compiled import Array, lean_kernel

# The verdicts on a leg.
DRIVEN = 0  # nothing special is known of it
ON_TIME = 1  # it shows that the road was free
HIDDEN = 2  # it holds a hidden stop
KERB = 3  # it is part of a kerb stop
STOP_KINDS = {HIDDEN: "hidden", KERB: "kerb"}
# A leg's parts are those from `first_part` up to `end_part`.
LEG = np.dtype([("first_part", "i4"), ("end_part", "i4"), ("expected_s", "f8"), ("verdict", "i8")])

# A moment at which the vehicle's offset is taken as known: an anchor, or the start or end of a hidden stop.
TIMEPOINT = np.dtype(
    [
        ("time_ms", "i8"),
        ("offset_m", "f8"),
        ("first_part", "i4"),  # of the leg that ends here; both are 0 until its parts are listed
        ("end_part", "i4"),
        ("speed_mps", "f4"),  # this and the next two are as in an anchor
        ("late_s", "f4"),
        ("untimed", "u1"),
        ("inferred", "u1"),  # the time since the timepoint before is an estimate
        ("stop", "u1"),  # HIDDEN or KERB if the vehicle stood since the timepoint before, or else NO_STOP
        ("fixes", "u1"),  # 1 if there is a fix at this moment
    ],
    align=True,
)
NO_STOP = 0

LEAST_PASSES = 6.0  # a road with fewer passes shows nothing of what is usual

# A leg is late if its excess over the expected time is above LEAST_HIDDEN_S, and also above
# LATE_SPREAD * sqrt(expected seconds) + LATE_WAIT_SHARE * expected waiting. Queues vary far more than cruising does.
LEAST_HIDDEN_S = 90.0
LATE_SPREAD = 2.5
LATE_WAIT_SHARE = 0.5
LONGEST_LATE_RUN = 2  # one stop can spoil the legs on both sides of a fix; more in a row is a slow vehicle
# A leg is on time if it took less than this many times the expected time, plus the margin.
ON_TIME_RATIO = 1.5
ON_TIME_MARGIN_S = 5

# A vehicle stands still on a leg that is both slower and shorter than this.
STILL_MPS = 1.5
STILL_M = 30.0
SHORTEST_KERB_S = 25.0
LONGEST_KERB_S = 150.0
KERB_SLOWNESS = 1.4  # others wait at a place where they spend this many times the free-flow time
# The road that is looked at around a standstill, and the spacing of the samples on it: half a patch.
KERB_BEHIND_M = 24.0
KERB_AHEAD_M = 37.0
KERB_SAMPLE_M = 6.0
AT_LIGHTS_M = 24.0  # this near to the end of a segment with traffic lights, a standstill is a red light
# Within this distance of a kerb stop, the legs must take little more than this many times the expected time.
APPROACH_M = 100.0
APPROACH_RATIO = 2
BACKWARD, FORWARD = -1, 1  # directions along the path


@lean_kernel
def judge_legs(graph: Graph, profile: DelayProfile, steps: Array, anchors: Array, legs: Array, parts: Array) -> None:
    """Fill in the expected seconds and the verdict of legs[k], the LEG that ends at anchor k, from its parts."""
    _find_hidden_stops(profile, anchors, legs, parts)
    _find_kerb_stops(graph, profile, steps, anchors, legs)


@lean_kernel
def is_stop(verdict: int) -> bool:
    """Return whether a leg's verdict is HIDDEN or KERB."""
    return verdict >= HIDDEN


@lean_kernel
def _find_hidden_stops(profile: DelayProfile, anchors: Array, legs: Array, parts: Array) -> None:
    """Judge each leg as HIDDEN, ON_TIME or DRIVEN."""
    late_in_a_row = 0
    legs[0]["verdict"] = DRIVEN
    for leg in range(1, len(anchors)):
        own_parts = parts[legs[leg]["first_part"] : legs[leg]["end_part"]]
        cruise_s = wait_s = 0.0
        for part in own_parts:
            cruise_s += part["usual_cruise_s"]
            wait_s += part["usual_wait_s"]
        expected_s = cruise_s + wait_s
        taken_s = leg_seconds(anchors, leg)
        tolerance_s = max(LEAST_HIDDEN_S, LATE_SPREAD * math.sqrt(expected_s) + LATE_WAIT_SHARE * wait_s)
        has_moved = anchors[leg]["offset_m"] - anchors[leg - 1]["offset_m"] > STILL_M

        legs[leg]["expected_s"] = expected_s
        if taken_s - expected_s > tolerance_s and has_moved and _mean_passes(profile, own_parts) >= LEAST_PASSES:
            legs[leg]["verdict"] = HIDDEN
            late_in_a_row += 1
        else:
            is_on_time = taken_s < ON_TIME_RATIO * expected_s + ON_TIME_MARGIN_S and not anchors[leg]["untimed"]
            legs[leg]["verdict"] = ON_TIME if is_on_time else DRIVEN
            late_in_a_row = 0
        if late_in_a_row > LONGEST_LATE_RUN:
            for late_leg in range(leg - LONGEST_LATE_RUN, leg + 1):
                legs[late_leg]["verdict"] = DRIVEN


@lean_kernel
def _mean_passes(profile: DelayProfile, parts: Array) -> float:
    """How often the fleet drove these parts, weighted by their cruising times."""
    weighted_passes = cruise_s = 0.0
    for part in parts:
        weighted_passes += part["usual_cruise_s"] * profile.passes[part["segment"]]
        cruise_s += part["usual_cruise_s"]
    return weighted_passes / (cruise_s + 1e-9)


@lean_kernel
def _find_kerb_stops(graph: Graph, profile: DelayProfile, steps: Array, anchors: Array, legs: Array) -> None:
    """Judge each run of still legs between two moving ones, and mark its legs as KERB if it is a kerb stop."""
    step, step_m = 0, 0.0
    first = 0  # the anchor at which the last moving leg ended; 0 until there is one
    for leg in range(1, len(anchors)):
        metres = anchors[leg]["offset_m"] - anchors[leg - 1]["offset_m"]
        is_still = metres < min(STILL_MPS * leg_seconds(anchors, leg), STILL_M)
        if is_still:
            continue
        last = leg - 1
        if 0 < first < last:
            step, _, step_m = locate(steps, step, step_m, anchors[first]["offset_m"])
            if _is_kerb_stop(graph, profile, steps, step, step_m, anchors, legs, first, last):
                for still_leg in range(first + 1, last + 1):
                    legs[still_leg]["verdict"] = KERB
        first = leg


@lean_kernel
def _is_kerb_stop(
    graph: Graph, profile: DelayProfile, steps: Array, step: int, step_m: float,
    anchors: Array, legs: Array, first: int, last: int,
) -> bool:  # fmt: skip
    """Whether the standstill from the anchor `first` to the anchor `last` is a kerb stop."""
    stood_s = (anchors[last]["time_ms"] - anchors[first]["time_ms"]) / 1000
    crept_m = anchors[last]["offset_m"] - anchors[first]["offset_m"]
    if not SHORTEST_KERB_S <= stood_s <= LONGEST_KERB_S or crept_m > STILL_M:
        return False

    # Add up what the fleet has shown on the patches around the standstill.
    seen_s = 0.0
    passed_s = 0.0
    usual_sum = 0.0
    patches = 0.0
    last_patch = -1
    middle_m = (anchors[first]["offset_m"] + anchors[last]["offset_m"]) / 2
    offset_m = middle_m - KERB_BEHIND_M
    while offset_m < middle_m + KERB_AHEAD_M:
        step, along_m, step_m = locate(steps, step, step_m, offset_m)
        segment = steps[step]["segment"]
        patch = patch_at(graph, profile.patch_first, segment, along_m)
        is_at_lights = profile.signal[segment] and graph.length_m[segment] - along_m < AT_LIGHTS_M
        if patch < 0 or is_at_lights or profile.passes[segment] < LEAST_PASSES:
            return False
        if patch != last_patch:
            seen_s += profile.seen_s[patch]
            passed_s += profile.passed_s[patch]
            usual_sum += profile.usual[patch]
            patches += 1
            last_patch = patch
        offset_m += KERB_SAMPLE_M

    # This standstill is part of `seen_s` itself, from halfway through the leg before to halfway through the leg after.
    twice_start_ms = anchors[first - 1]["time_ms"] + anchors[first]["time_ms"]
    twice_end_ms = anchors[last]["time_ms"] + anchors[last + 1]["time_ms"]
    own_s = (twice_end_ms - twice_start_ms) / 2000
    # What is usual for such patches weighs as much as one fix.
    prior_s = profile.pace_s[0]
    others_slowness = (max(seen_s - own_s, 0) + prior_s) / (passed_s + prior_s * patches / usual_sum)
    return (
        others_slowness < KERB_SLOWNESS
        and _drives_freely(anchors, legs, first, BACKWARD)
        and _drives_freely(anchors, legs, last, FORWARD)
    )


@lean_kernel
def _drives_freely(anchors: Array, legs: Array, anchor: int, direction: int) -> bool:
    """Whether little time was lost on that side of a standstill. In stop-and-go traffic, more delay lies beside it."""
    standstill_m = anchors[anchor]["offset_m"]
    lost_s = 0.0
    anchor += direction  # the leg right next to the standstill holds some of it, so that one is left out
    while 0 <= anchor + direction < len(anchors) and abs(anchors[anchor]["offset_m"] - standstill_m) < APPROACH_M:
        leg = max(anchor, anchor + direction)
        lost_s += leg_seconds(anchors, leg) - APPROACH_RATIO * legs[leg]["expected_s"]
        anchor += direction
    return lost_s < SHORTEST_KERB_S


@lean_kernel
def clear_stops_in_jams(profile: DelayProfile, anchors: Array, legs: Array, parts: Array) -> None:
    """Change the verdict to DRIVEN for each stop whose leg meets one of the profile's jams."""
    for leg in range(1, len(anchors)):
        if not is_stop(legs[leg]["verdict"]):
            continue
        for part in parts[legs[leg]["first_part"] : legs[leg]["end_part"]]:
            first_key = interval_key(part["segment"], anchors[leg - 1]["time_ms"])
            last_key = interval_key(part["segment"], anchors[leg]["time_ms"])
            if has_interval(profile.jam_intervals, first_key, last_key):
                legs[leg]["verdict"] = DRIVEN


@lean_kernel
def list_timepoints(anchors: Array, legs: Array, timepoints: Array) -> int:
    """Fill `timepoints` with the anchors and the two ends of each hidden stop, in order. Returns how many there are."""
    count = _append(timepoints, 0, anchors[0]["time_ms"], anchors[0]["offset_m"], inferred=0, stop=NO_STOP, fixes=1)
    timepoints[0]["speed_mps"] = anchors[0]["speed_mps"]
    for leg in range(1, len(anchors)):
        time_ms = anchors[leg]["time_ms"]
        if legs[leg]["verdict"] == HIDDEN:
            count = _append_hidden_stop(anchors, legs, leg, timepoints, count)
        elif legs[leg]["verdict"] == KERB:
            standstill_m = timepoints[count - 1]["offset_m"]
            count = _append(timepoints, count, time_ms, standstill_m, inferred=0, stop=KERB, fixes=1)
        else:
            follows_stop = legs[leg - 1]["verdict"] == KERB
            precedes_stop = leg + 1 < len(anchors) and legs[leg + 1]["verdict"] == KERB
            inferred = anchors[leg]["inferred"] or follows_stop or precedes_stop
            count = _append(timepoints, count, time_ms, anchors[leg]["offset_m"], inferred, stop=NO_STOP, fixes=1)
            timepoints[count - 1]["late_s"] = anchors[leg]["late_s"]
            timepoints[count - 1]["untimed"] = anchors[leg]["untimed"]
            if not follows_stop:  # that one begins where the standstill began
                timepoints[count - 1]["first_part"] = legs[leg]["first_part"]
                timepoints[count - 1]["end_part"] = legs[leg]["end_part"]
        timepoints[count - 1]["speed_mps"] = anchors[leg]["speed_mps"]
    return count


@lean_kernel
def _append_hidden_stop(anchors: Array, legs: Array, leg: int, timepoints: Array, count: int) -> int:
    """Append the timepoints of a leg that is driven in the expected time and stands for the rest. Returns the count.

    The stop lies at a fix that the leg shares with another late leg or with the end of the path, and otherwise halfway.
    """
    start, end = anchors[leg - 1], anchors[leg]
    is_at_start = leg == 1 or legs[leg - 1]["verdict"] == HIDDEN
    is_at_end = not is_at_start and (leg == len(anchors) - 1 or legs[leg + 1]["verdict"] == HIDDEN)
    if is_at_start:
        share = 0.0
    elif is_at_end:
        share = 1.0
    else:
        share = 0.5
    stop_m = (1 - share) * start["offset_m"] + share * end["offset_m"]
    driving_ms = 1000 * legs[leg]["expected_s"]
    arrive_ms = start["time_ms"] + round(share * driving_ms)
    leave_ms = end["time_ms"] - round((1 - share) * driving_ms)

    if not is_at_start:
        count = _append(timepoints, count, arrive_ms, stop_m, inferred=1, stop=NO_STOP, fixes=0)
    count = _append(timepoints, count, leave_ms, stop_m, inferred=1, stop=HIDDEN, fixes=int(is_at_end))
    if not is_at_end:
        count = _append(timepoints, count, end["time_ms"], end["offset_m"], inferred=1, stop=NO_STOP, fixes=1)
    return count


@lean_kernel
def _append(timepoints: Array, count: int, time_ms: int, offset_m: float, inferred: int, stop: int, fixes: int) -> int:
    timepoint = timepoints[count]
    timepoint["time_ms"] = time_ms
    timepoint["offset_m"] = offset_m
    timepoint["first_part"] = 0
    timepoint["end_part"] = 0
    timepoint["speed_mps"] = np.nan
    timepoint["late_s"] = 0
    timepoint["untimed"] = 0
    timepoint["inferred"] = inferred
    timepoint["stop"] = stop
    timepoint["fixes"] = fixes
    return count + 1
