"""Share the time of each leg, the drive between two fixes, among the segments that it covers.

Every part of the leg gets its cruising time. Only the delay beyond that is shared by where the fleet is seen to wait.
Splitting a leg's time into free flow and delay is known from Hellinga and others (2008), "Decomposing travel times
measured by probe-based traffic monitoring systems to individual road segments". They place the delay by a model of
queues. We place it by the learned delay profile, and the rule for that is our own.

A step is one segment of a path, and an anchor is a fix that was placed on the path. A timepoint is an anchor, or the
start or end of a stop.
"""

import numpy as np

from roadpulse.algorithms.matching.paths import Paths
from roadpulse.algorithms.roads.network import Graph
from roadpulse.algorithms.timing.delay_profile import (
    AT_JUNCTION_M,
    DelayProfile,
    driven_part,
    expected_on_segment,
    is_learned,
    leg_hour,
    leg_seconds,
    locate,
    slowness_at,
)
from roadpulse.algorithms.timing.refining import move_toward_queues, smooth_offsets
from roadpulse.algorithms.timing.stops import LEG, NO_STOP, TIMEPOINT, clear_stops_in_jams, judge_legs, list_timepoints
from roadpulse.core.compiled import Array, Record, kernel, lean_kernel

# One drive over a segment, or over a part of it.
TRAVERSAL = np.dtype(
    [
        ("path", "i8"),
        ("segment", "i8"),
        ("enter_ms", "i8"),
        ("exit_ms", "i8"),
        ("metres", "f8"),
        ("fixes", "i4"),  # how many lie on it
        ("inferred", "u1"),  # one of its legs bridges a silence or a skipped fix, or has an estimated time
        ("untimed", "u1"),  # the time of one of its legs cannot be true
        ("leg_ms", "i4"),  # the longest of its legs
    ],
    align=True,
)
STOP = np.dtype(
    [
        ("path", "i8"),
        ("segment", "i8"),
        ("along_m", "f8"),
        ("start_ms", "i8"),
        ("end_ms", "i8"),
        ("kind", "i8"),  # a key of STOP_KINDS
    ]
)
# The part of a leg that lies on one segment.
PART = np.dtype(
    [
        ("metres", "f8"),
        ("cruise_s", "f8"),
        ("usual_wait_s", "f8"),  # what the profile expects
        ("wait_s", "f8"),  # its share of this leg's delay
        ("long_delay_weight", "f8"),
    ]
)

MOST_INTERVAL_KEYS = 4096  # the most pairs of a segment and an interval that one leg checks against the jams
TINY_S = 1e-12  # keeps a divisor above zero

# A fix in a queue shows that this vehicle waited there, whatever is usual. It adds up to this much expected waiting,
# and less on a leg that is briefer than FIX_IN_QUEUE_LEG_S.
FIX_IN_QUEUE_WAIT_S = 10.0
FIX_IN_QUEUE_LEG_S = 30.0
# Delay up to this share of the expected waiting is spread as expected. The rest is a long delay, and goes to the few
# places that can cause one: those that wait more than BACKGROUND_WAIT_SHARE of the leg's mean rate.
ORDINARY_DELAY_SHARE = 0.6
BACKGROUND_WAIT_SHARE = 0.5


@kernel
def share_time(graph: Graph, profile: DelayProfile, paths: Paths) -> tuple[Array, Array]:
    """Return the paths' TRAVERSAL records in the order driven, and the STOP records of the stops among them.

    A leg's traversals and stops add up to its elapsed time. There must be at least one path. The offsets of the paths'
    anchors are corrected in place.

    Example:
        traversals, stops = share_time(graph, free_flow_profile(graph), paths)
        seconds = (traversals["exit_ms"] - traversals["enter_ms"]) / 1000
    """
    traversals = np.zeros(len(paths.steps) + 2 * len(paths.anchors), TRAVERSAL)
    stops = np.empty(len(paths.anchors), STOP)
    legs, timepoints, parts, keys = scratch_for(paths)
    count = 0
    stop_count = 0
    for path in range(len(paths.step_first) - 1):
        steps, anchors = prepare_path(graph, profile, paths, path)
        judge_legs(graph, profile, steps, anchors, legs)
        clear_stops_in_jams(profile, steps, anchors, legs, keys)
        timepoint_count = list_timepoints(anchors, legs, timepoints)
        count, stop_count = _time_path(
            graph, profile, path, steps, timepoints[:timepoint_count], parts, traversals, count, stops, stop_count
        )
    return traversals[:count], stops[:stop_count]


@kernel
def scratch_for(paths: Paths) -> tuple[Array, Array, Array, Array]:
    """Return empty arrays of legs, timepoints, parts and interval keys, with room for any one of these paths."""
    most_anchors = np.diff(paths.anchor_first).max()
    most_steps = np.diff(paths.step_first).max()
    legs = np.empty(most_anchors, LEG)
    timepoints = np.empty(3 * most_anchors, TIMEPOINT)  # a hidden stop adds two to its leg's anchor
    parts = np.empty(most_steps, PART)
    keys = np.empty(MOST_INTERVAL_KEYS, np.int64)
    return legs, timepoints, parts, keys


@kernel
def prepare_path(graph: Graph, profile: DelayProfile, paths: Paths, path: int) -> tuple[Array, Array]:
    """Return one path's steps and anchors, after correcting the anchors' offsets in place."""
    steps = paths.steps[paths.step_first[path] : paths.step_first[path + 1]]
    anchors = paths.anchors[paths.anchor_first[path] : paths.anchor_first[path + 1]]
    smooth_offsets(anchors)
    if is_learned(profile):
        move_toward_queues(graph, profile, steps, anchors)
    return steps, anchors


@lean_kernel
def share_leg(
    graph: Graph, profile: DelayProfile, steps: Array, first_step: int, first_m: float, last_step: int, last_m: float,
    timepoints: Array, leg: int, parts: Array,
) -> None:  # fmt: skip
    """Fill a PART record for each step of the leg that ends at timepoints[leg].

    The leg begins `first_m` along the segment of `first_step`, and ends `last_m` along that of `last_step`. The parts'
    `cruise_s` and `wait_s` add up to its elapsed seconds.
    """
    elapsed_s = leg_seconds(timepoints, leg)
    hour = leg_hour(timepoints, leg)
    size = last_step - first_step + 1

    # Find what is expected of each part. A path's two ends lie where the tour ends, so they show no queue.
    starts_inside_path = leg > 1
    ends_inside_path = leg < len(timepoints) - 1
    total_cruise_s = 0.0
    expected_wait_s = 0.0
    for step in range(first_step, last_step + 1):
        segment = steps[step]["segment"]
        from_m, to_m = driven_part(steps, step, first_step, first_m, last_step, last_m)
        part = parts[step - first_step]
        part["metres"] = to_m - from_m
        part["cruise_s"], part["usual_wait_s"] = expected_on_segment(graph, profile, segment, from_m, to_m, hour)
        part["wait_s"] = part["usual_wait_s"] + TINY_S
        if step == first_step and starts_inside_path:
            part["wait_s"] += _wait_shown_by_fix(graph, profile, segment, from_m, elapsed_s)
        if step == last_step and ends_inside_path:
            part["wait_s"] += _wait_shown_by_fix(graph, profile, segment, to_m, elapsed_s)
        total_cruise_s += part["cruise_s"]
        expected_wait_s += part["wait_s"]

    total_weight = 0.0
    for part in parts[:size]:
        background_s = BACKGROUND_WAIT_SHARE * part["cruise_s"] * expected_wait_s / (total_cruise_s + TINY_S)
        queueing_s = max(part["wait_s"] - background_s, 0)
        # Squared, so that a long delay goes mostly to the worst queue.
        part["long_delay_weight"] = part["wait_s"] * (1 + queueing_s) ** 2
        total_weight += part["long_delay_weight"]

    # Replace the expected times by shares of the time that the leg really took.
    delay_s = max(elapsed_s - total_cruise_s, 0)
    ordinary_delay_s = min(delay_s, ORDINARY_DELAY_SHARE * expected_wait_s) if is_learned(profile) else delay_s
    long_delay_s = delay_s - ordinary_delay_s
    cruise_factor = min(elapsed_s / (total_cruise_s + TINY_S), 1)  # below 1 if the leg was faster than cruising
    for part in parts[:size]:
        part["cruise_s"] *= cruise_factor
        ordinary_s = ordinary_delay_s * part["wait_s"] / expected_wait_s
        long_s = long_delay_s * part["long_delay_weight"] / total_weight
        part["wait_s"] = ordinary_s + long_s


@lean_kernel
def _wait_shown_by_fix(graph: Graph, profile: DelayProfile, segment: int, along_m: float, elapsed_s: float) -> float:
    """The seconds to add to the expected waiting at a place because the vehicle reported from there."""
    waiting_share = 1 - 1 / max(slowness_at(graph, profile, segment, along_m), 1)  # of the time that is spent there
    return waiting_share**2 * FIX_IN_QUEUE_WAIT_S * min(elapsed_s / FIX_IN_QUEUE_LEG_S, 1)


@lean_kernel
def _time_path(
    graph: Graph, profile: DelayProfile, path: int, steps: Array, timepoints: Array, parts: Array,
    traversals: Array, count: int, stops: Array, stop_count: int,
) -> tuple[int, int]:  # fmt: skip
    """Append one path's traversals and stops, and return the new numbers of both.

    All along, traversals[count] is the traversal under way.
    """
    first_traversal = count
    step, along_m, step_m = locate(steps, 0, 0.0, timepoints[0]["offset_m"])
    _enter(traversals[count], path, steps[step]["segment"], timepoints[0]["time_ms"])
    traversals[count]["fixes"] = 1
    for leg in range(1, len(timepoints)):
        start, end = timepoints[leg - 1], timepoints[leg]
        last_step, last_m, step_m = locate(steps, step, step_m, end["offset_m"])
        if end["stop"] != NO_STOP:
            if start["stop"] == NO_STOP:  # otherwise this extends the previous stop
                stop = stops[stop_count]
                stop["path"] = path
                stop["segment"] = steps[step]["segment"]
                stop["along_m"] = along_m
                stop["start_ms"] = start["time_ms"]
                stop["kind"] = end["stop"]
                stop_count += 1
            stops[stop_count - 1]["end_ms"] = end["time_ms"]
            count = _leave(traversals, count, start["time_ms"], always_keep=False)
            _enter(traversals[count], path, steps[step]["segment"], end["time_ms"])
        else:
            share_leg(graph, profile, steps, step, along_m, last_step, last_m, timepoints, leg, parts)
            leg_ms = end["time_ms"] - start["time_ms"]
            since_start_s = 0.0
            for covered in range(step, last_step + 1):
                part = parts[covered - step]
                traversals[count]["metres"] += part["metres"]
                traversals[count]["inferred"] |= end["inferred"]
                traversals[count]["leg_ms"] = max(traversals[count]["leg_ms"], leg_ms)
                since_start_s += part["cruise_s"] + part["wait_s"]
                if covered < last_step:
                    junction_ms = min(start["time_ms"] + round(1000 * since_start_s), end["time_ms"])
                    is_whole_step = covered > step
                    count = _leave(traversals, count, junction_ms, always_keep=is_whole_step)
                    _enter(traversals[count], path, steps[covered + 1]["segment"], junction_ms)
        traversals[count]["fixes"] += end["fixes"]
        step, along_m = last_step, last_m

    is_only_one = count == first_traversal
    count = _leave(traversals, count, timepoints[-1]["time_ms"], always_keep=is_only_one)
    # If that last traversal was dropped, its fixes go to the one before.
    traversals[count - 1]["fixes"] += traversals[count]["fixes"]
    traversals[count]["fixes"] = 0
    return count, stop_count


@lean_kernel
def _enter(traversal: Record, path: int, segment: int, time_ms: int) -> None:
    """Begin a traversal. Its `fixes` are left alone, so that it takes over those of one that was dropped."""
    traversal["path"] = path
    traversal["segment"] = segment
    traversal["enter_ms"] = time_ms
    traversal["metres"] = 0.0
    traversal["inferred"] = 0
    traversal["untimed"] = 0
    traversal["leg_ms"] = 0


@lean_kernel
def _leave(traversals: Array, count: int, time_ms: int, always_keep: bool) -> int:
    """End the traversal under way, and return the new count. One that only touches its segment is dropped."""
    traversal = traversals[count]
    traversal["exit_ms"] = time_ms
    is_kept = always_keep or time_ms > traversal["enter_ms"] or traversal["metres"] > AT_JUNCTION_M
    return count + 1 if is_kept else count
