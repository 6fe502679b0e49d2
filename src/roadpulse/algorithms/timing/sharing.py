"""Turn paths into traversals and stops, by sharing the time of each leg among the segments that it covers.

A step is one segment of a path, and an anchor is a fix that was placed on the path. A timepoint is an anchor, or the
start or end of a stop. A leg runs from one timepoint to the next.
"""

from typing import NamedTuple, Self

import numpy as np

from roadpulse.algorithms.matching.paths import Paths
from roadpulse.algorithms.roads.network import Graph
from roadpulse.algorithms.timing.delay_profile import (
    AT_JUNCTION_M,
    DelayProfile,
    is_learned,
    locate,
    rule_of,
    whole_waits,
)
from roadpulse.algorithms.timing.legs import seconds_to_part, share_leg
from roadpulse.algorithms.timing.parts import PART, append_parts, list_parts, look_up_parts
from roadpulse.algorithms.timing.refining import move_toward_queues, smooth_offsets
from roadpulse.algorithms.timing.stops import LEG, NO_STOP, TIMEPOINT, clear_stops_in_jams, judge_legs, list_timepoints
from roadpulse.algorithms.trajectories.cleaning import TOP_SPEED_MPS
from roadpulse.core.compiled import Array, Record, kernel, lean_kernel

# One drive over a segment, or over a part of it.
TRAVERSAL = np.dtype(
    [
        ("path", "i4"),
        ("segment", "i4"),
        ("enter_ms", "i8"),
        ("exit_ms", "i8"),
        ("metres", "f8"),
        ("fixes", "i4"),  # how many lie on it
        ("inferred", "u1"),  # one of its legs bridges a silence or a skipped fix, or has an estimated time
        ("untimed", "u1"),  # its time cannot be true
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


class Scratch(NamedTuple):
    """The arrays with which a batch of paths is timed, one path at a time."""

    legs: Array  # LEG records
    timepoints: Array  # TIMEPOINT records
    parts: Array  # PART records: those between the anchors, and then those of the legs that stops changed
    whole_wait_s: Array  # the profile's `whole_waits`

    @classmethod
    def of(cls, profile: DelayProfile, paths: Paths) -> Self:
        """Return them with room for any one of these paths."""
        most_anchors = np.diff(paths.anchor_first).max()
        most_timepoints = 3 * most_anchors  # a hidden stop adds two to its leg's anchor
        most_parts = 2 * np.diff(paths.step_first).max() + most_anchors + most_timepoints  # a leg may be listed twice
        legs, timepoints = np.empty(most_anchors, LEG), np.empty(most_timepoints, TIMEPOINT)
        return cls(legs, timepoints, np.empty(most_parts, PART), whole_waits(profile))


def share_time(graph: Graph, profile: DelayProfile, paths: Paths) -> tuple[Array, Array]:
    """Return the paths' TRAVERSAL records in the order driven, and the STOP records of the stops among them.

    A leg's traversals and stops add up to its elapsed time. There must be at least one path. The offsets of the paths'
    anchors are corrected in place.

    Example:
        traversals, stops = share_time(graph, free_flow_profile(graph), paths)
        seconds = (traversals["exit_ms"] - traversals["enter_ms"]) / 1000
    """
    return _share_time(graph, profile, paths, with_traversals=True)


def find_stops(graph: Graph, profile: DelayProfile, paths: Paths) -> Array:
    """Return only the stops of `share_time`, which takes half as long."""
    _, stops = _share_time(graph, profile, paths, with_traversals=False)
    return stops


def _share_time(graph: Graph, profile: DelayProfile, paths: Paths, with_traversals: bool) -> tuple[Array, Array]:
    # NumPy, unlike numba, asks the system for large pages, and touches no page of zeros before it is used.
    traversals = np.zeros(len(paths.steps) + 2 * len(paths.anchors) if with_traversals else 0, TRAVERSAL)
    stops = np.empty(len(paths.anchors), STOP)
    count, stop_count = _time_paths(graph, profile, paths, Scratch.of(profile, paths), traversals, stops)
    return traversals[:count], stops[:stop_count]


@kernel
def _time_paths(
    graph: Graph, profile: DelayProfile, paths: Paths, scratch: Scratch, traversals: Array, stops: Array
) -> tuple[int, int]:
    """Fill `stops`, and `traversals` unless that is empty. Returns how many traversals and stops there are."""
    count = 0
    stop_count = 0
    for path in range(len(paths.step_first) - 1):
        steps = paths.steps[paths.step_first[path] : paths.step_first[path + 1]]
        anchors = paths.anchors[paths.anchor_first[path] : paths.anchor_first[path + 1]]
        prepare_path(graph, profile, steps, anchors, scratch)
        judge_path(graph, profile, steps, anchors, scratch)
        clear_stops_in_jams(profile, anchors, scratch.legs, scratch.parts)
        timepoints = scratch.timepoints[: cut_at_stops(graph, profile, steps, anchors, scratch)]
        stop_count = _list_stops(path, steps, timepoints, stops, stop_count)
        if len(traversals):
            count = _time_path(graph, profile, path, timepoints, scratch.parts, traversals, count)
    return count, stop_count


@lean_kernel
def prepare_path(graph: Graph, profile: DelayProfile, steps: Array, anchors: Array, scratch: Scratch) -> None:
    """Correct the offsets of one path's anchors in place, and list the parts of its legs."""
    smooth_offsets(anchors)
    if is_learned(profile):
        move_toward_queues(graph, profile, steps, anchors)
    list_parts(steps, anchors, scratch.legs, scratch.parts)


@lean_kernel
def judge_path(graph: Graph, profile: DelayProfile, steps: Array, anchors: Array, scratch: Scratch) -> None:
    """Fill in what is expected of a prepared path's parts and legs, and the verdict on each leg."""
    legs, _, parts, whole_wait_s = scratch
    look_up_parts(graph, profile, whole_wait_s, parts[: legs[len(anchors) - 1]["end_part"]])
    judge_legs(graph, profile, steps, anchors, legs, parts)


@lean_kernel
def cut_at_stops(graph: Graph, profile: DelayProfile, steps: Array, anchors: Array, scratch: Scratch) -> int:
    """List a judged path's timepoints, and the parts of the legs that its stops changed. Returns their number."""
    legs, timepoints, parts, whole_wait_s = scratch
    timepoint_count = list_timepoints(anchors, legs, timepoints)
    step, step_m = 0, 0.0
    first_new = count = legs[len(anchors) - 1]["end_part"]
    for leg in range(1, timepoint_count):
        end = timepoints[leg]
        if end["end_part"] == 0 and end["stop"] == NO_STOP:
            end["first_part"] = count
            count, step, step_m = append_parts(steps, step, step_m, timepoints, leg, parts, count)
            end["end_part"] = count
    look_up_parts(graph, profile, whole_wait_s, parts[first_new:count])
    return timepoint_count


@lean_kernel
def _list_stops(path: int, steps: Array, timepoints: Array, stops: Array, count: int) -> int:
    """Append one path's stops, and return their new number."""
    step, step_m = 0, 0.0
    for leg in range(1, len(timepoints)):
        start, end = timepoints[leg - 1], timepoints[leg]
        if end["stop"] == NO_STOP:
            continue
        if start["stop"] == NO_STOP:  # otherwise this extends the previous stop
            step, along_m, step_m = locate(steps, step, step_m, start["offset_m"])
            stop = stops[count]
            stop["path"] = path
            stop["segment"] = steps[step]["segment"]
            stop["along_m"] = along_m
            stop["start_ms"] = start["time_ms"]
            stop["kind"] = end["stop"]
            count += 1
        stops[count - 1]["end_ms"] = end["time_ms"]
    return count


@lean_kernel
def _time_path(
    graph: Graph, profile: DelayProfile, path: int, timepoints: Array, parts: Array, traversals: Array, count: int
) -> int:
    """Append one path's traversals, and return their new number. All along, traversals[count] is the one under way."""
    first_traversal = count
    rule = rule_of(profile)
    segment = parts[0]["segment"]
    _enter(traversals[count], path, segment, timepoints[0]["time_ms"])
    traversals[count]["fixes"] = 1
    for leg in range(1, len(timepoints)):
        start, end = timepoints[leg - 1], timepoints[leg]
        if end["stop"] != NO_STOP:
            count = _leave(traversals, count, start["time_ms"], always_keep=False)
            _enter(traversals[count], path, segment, end["time_ms"])
        else:
            if end["untimed"] != start["untimed"] and start["stop"] == NO_STOP and leg > 1:
                # The timed part of a segment keeps its speed.
                count = _leave(traversals, count, start["time_ms"], always_keep=False)
                _enter(traversals[count], path, segment, start["time_ms"])
            own_parts = parts[end["first_part"] : end["end_part"]]
            shared = share_leg(graph, profile, rule, timepoints, leg, own_parts)
            for number, part in enumerate(own_parts):
                segment = part["segment"]
                if number > 0:
                    junction_ms = start["time_ms"] + round(1000 * seconds_to_part(shared, part))
                    junction_ms = max(junction_ms, traversals[count]["enter_ms"])
                    is_whole_step = number > 1
                    count = _leave(traversals, count, junction_ms, always_keep=is_whole_step)
                    _enter(traversals[count], path, segment, junction_ms)
                traversal = traversals[count]
                traversal["metres"] += part["to_m"] - part["from_m"]
                traversal["inferred"] |= end["inferred"]
                traversal["untimed"] |= end["untimed"]
                traversal["leg_ms"] = max(traversal["leg_ms"], end["time_ms"] - start["time_ms"])
        traversals[count]["fixes"] += end["fixes"]

    is_only_one = count == first_traversal
    count = _leave(traversals, count, timepoints[-1]["time_ms"], always_keep=is_only_one)
    # If that last traversal was dropped, its fixes go to the one before.
    traversals[count - 1]["fixes"] += traversals[count]["fixes"]
    traversals[count]["fixes"] = 0
    return count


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
    if 1000 * traversal["metres"] > TOP_SPEED_MPS * (time_ms - traversal["enter_ms"]):
        traversal["untimed"] = 1
    is_kept = always_keep or time_ms > traversal["enter_ms"] or traversal["metres"] > AT_JUNCTION_M
    return count + 1 if is_kept else count
