"""Cut a path's legs into parts, one for each segment that a leg covers, and look up what is expected of each part.

The profile is far larger than a processor's cache, so looking into it is most of the cost of timing. It is therefore
done once for a path, in a loop of its own in which the reads can overlap. All else works from the parts.

An anchor is a fix with its offset along the path, and leg k is the drive from anchor k - 1 to anchor k.
"""

import numpy as np

from roadpulse.algorithms.roads.network import Graph
from roadpulse.algorithms.timing.delay_profile import (
    DelayProfile,
    along_step,
    expected_on_segment,
    is_beyond,
    leg_hour,
    locate,
)
from roadpulse.core.compiled import Array, Record, lean_kernel

# The part of a leg that lies on one segment.
PART = np.dtype(
    [
        ("segment", "u4"),  # unsigned, since numba checks each signed index for being negative
        ("hour", "u4"),  # of its leg
        ("from_m", "f8"),  # along the segment
        ("to_m", "f8"),
        ("before_m", "f8"),  # the length of the leg's parts before it
        # What `look_up_parts` finds.
        ("share", "f8"),  # of the segment's length
        ("usual_cruise_s", "f8"),
        ("usual_wait_s", "f8"),
        # What `share_leg` gives it.
        ("cruise_s", "f8"),
        ("wait_s", "f8"),  # its share of the leg's delay, other than the waits at the leg's two ends
        ("before_s", "f8"),  # the `cruise_s` and `wait_s` of the leg's parts before it
    ],
    align=True,
)


@lean_kernel
def list_parts(steps: Array, anchors: Array, legs: Array, parts: Array) -> None:
    """Fill in where the parts of a whole path lie, and note in legs[k] which are those of leg k."""
    step, step_m = 0, 0.0
    count = 0
    for leg in range(1, len(anchors)):
        legs[leg]["first_part"] = count
        count, step, step_m = append_parts(steps, step, step_m, anchors, leg, parts, count)
        legs[leg]["end_part"] = count


@lean_kernel
def append_parts(
    steps: Array, step: int, step_m: float, anchors: Array, leg: int, parts: Array, count: int
) -> tuple[int, int, float]:
    """Append one leg's parts to the first `count`. Any records with a time and an offset will do as anchors.

    `step` and `step_m` say where to start looking, as for `locate`. Returns the new count, and those two at its end.
    """
    hour = leg_hour(anchors, leg)
    end_m = anchors[leg]["offset_m"]
    step, from_m, step_m = locate(steps, step, step_m, anchors[leg - 1]["offset_m"])
    before_m = 0.0
    while is_beyond(steps, step, step_m, end_m):
        _place(parts[count], steps[step]["segment"], hour, from_m, steps[step]["end"], before_m)
        count += 1
        before_m += steps[step]["end"] - from_m
        step_m += steps[step]["end"] - steps[step]["start"]
        step += 1
        from_m = steps[step]["start"]
    _place(parts[count], steps[step]["segment"], hour, from_m, along_step(steps[step], end_m - step_m), before_m)
    return count + 1, step, step_m


@lean_kernel
def _place(part: Record, segment: int, hour: int, from_m: float, to_m: float, before_m: float) -> None:
    part["segment"] = segment
    part["hour"] = hour
    part["from_m"] = from_m
    part["to_m"] = to_m
    part["before_m"] = before_m


@lean_kernel
def look_up_parts(graph: Graph, profile: DelayProfile, whole_wait_s: Array, parts: Array) -> None:
    """Fill in what the profile expects on each of these parts. `whole_wait_s` is from `whole_waits`.

    Most parts are whole segments, for which the profile's patches need not be read.
    """
    for part in parts:
        segment = part["segment"]
        part["share"] = (part["to_m"] - part["from_m"]) / graph.length_m[segment]
        part["usual_cruise_s"] = profile.cruise_s[segment]
        part["usual_wait_s"] = whole_wait_s[segment] * profile.hour_factor[profile.hour_row[segment], part["hour"]]
    for part in parts:
        if part["share"] != 1 or part["usual_wait_s"] == 0:  # a segment without patches has no sum
            part["usual_cruise_s"], part["usual_wait_s"] = expected_on_segment(
                graph, profile, part["segment"], part["from_m"], part["to_m"], part["hour"]
            )
