"""Count, for one path, what the first two rounds of learning need to know of each place.

`tallies` says what each count holds. A patch is about 12 m of a segment. An anchor is a fix with its offset along the
path, and leg k is the drive from anchor k - 1 to anchor k.
"""

from typing import NamedTuple, Self

import numpy as np

from roadpulse.algorithms.roads.network import Graph
from roadpulse.algorithms.timing.delay_profile import (
    DelayProfile,
    is_observed,
    leg_seconds,
    patch_at,
    rule_of,
    wait_on_patch,
)
from roadpulse.algorithms.timing.legs import TINY, share_leg
from roadpulse.algorithms.timing.stops import NO_STOP
from roadpulse.core.compiled import Array, Record, lean_kernel
from roadpulse.core.geometry import distance

TURN_COSINE = 0.7  # 45 degrees


class PlaceSums(NamedTuple):
    """The values of the tallies SEEN and PASSED, with a row for every key."""

    seen: Array
    passed: Array
    # For each segment, twice the passes over all of it. They are quicker to count here, and go into `passed` at last.
    passed_whole: Array

    @classmethod
    def zeros(cls, graph: Graph) -> Self:
        """Return the sums of no paths. Though as large as the map, they take memory only where the fleet drove."""
        patches = graph.patch_first[-1]
        seen, passed = np.zeros((patches, 2), np.int64), np.zeros((patches + 1, 2), np.int64)
        return cls(seen, passed, np.zeros(len(graph.length_m), np.int64))

    def finish(self, graph: Graph) -> None:
        """Add `passed_whole` to `passed`, after the last path."""
        segments = np.flatnonzero(self.passed_whole)
        self.passed[graph.patch_first[segments], 0] += self.passed_whole[segments]
        self.passed[graph.patch_first[segments + 1], 0] -= self.passed_whole[segments]


class SharedSums(NamedTuple):
    """The values of the tallies CRUISED, QUEUED and WHOLE, with a row for every key."""

    cruised: Array
    queued: Array
    whole: Array


@lean_kernel
def count_places(graph: Graph, anchors: Array, legs: Array, parts: Array, sums: PlaceSums) -> None:
    """Add one path to SEEN and PASSED.

    A path's end fixes lie where tours end, not where time goes. They are left out, and their legs count half.
    """
    for leg in range(1, len(anchors)):
        own_parts = parts[legs[leg]["first_part"] : legs[leg]["end_part"]]
        starts_inside_path = leg > 1
        ends_inside_path = leg < len(anchors) - 1
        observed = is_observed(anchors, leg)
        half_passes = observed * (int(starts_inside_path) + int(ends_inside_path))
        for number, part in enumerate(own_parts):
            segment = part["segment"]
            if number > 0 and part["to_m"] - part["from_m"] == graph.length_m[segment]:
                sums.passed_whole[segment] += half_passes
                continue
            first_patch = patch_at(graph, graph.patch_first, segment, part["from_m"])
            last_patch = patch_at(graph, graph.patch_first, segment, part["to_m"])
            if number == 0 and starts_inside_path:
                first_patch += 1  # the leg before has passed the patch of the fix that they share
            sums.passed[first_patch, 0] += half_passes
            sums.passed[last_patch + 1, 0] -= half_passes
        if ends_inside_path and observed:
            patch = patch_at(graph, graph.patch_first, own_parts[-1]["segment"], own_parts[-1]["to_m"])
            next_leg = leg + 1 if is_observed(anchors, leg + 1) else leg
            sums.seen[patch, 0] += 1
            sums.seen[patch, 1] += round(500 * (leg_seconds(anchors, leg) + leg_seconds(anchors, next_leg)))


@lean_kernel
def count_turns(graph: Graph, steps: Array, straight_on: Array, turned: Array) -> None:
    """Add one path to TURNED. `straight_on` remembers, for each segment, one that is entered from it without a turn."""
    for step in range(1, len(steps)):
        left, entered = steps[step - 1]["segment"], steps[step]["segment"]
        if entered == straight_on[left]:
            continue
        if _is_turn(graph, left, entered):
            turned[entered, 0] += 1
            turned[left, 1] += 1
        else:
            straight_on[left] = entered


@lean_kernel
def _is_turn(graph: Graph, left: int, entered: int) -> bool:
    junction, before = _end_piece(graph, left, at_start=False)
    _, after = _end_piece(graph, entered, at_start=True)
    xyz = graph.point_xyz
    product = 0.0
    for axis in range(3):
        product += (xyz[junction, axis] - xyz[before, axis]) * (xyz[after, axis] - xyz[junction, axis])
    return product < TURN_COSINE * distance(xyz, before, xyz, junction) * distance(xyz, junction, xyz, after)


@lean_kernel
def _end_piece(graph: Graph, segment: int, at_start: bool) -> tuple[int, int]:
    """The point at one end of a segment, and the point next to it."""
    link = graph.segment_link[segment]
    if at_start != graph.segment_reversed[segment]:
        return graph.link_first[link], graph.link_first[link] + 1
    return graph.link_first[link + 1] - 1, graph.link_first[link + 1] - 2


@lean_kernel
def count_shared(graph: Graph, profile: DelayProfile, timepoints: Array, parts: Array, sums: SharedSums) -> None:
    """Share the time of one path's legs, and add it to CRUISED, QUEUED and WHOLE."""
    rule = rule_of(profile)
    for leg in range(1, len(timepoints)):
        end = timepoints[leg]
        if end["stop"] != NO_STOP or end["untimed"]:
            continue
        own_parts = parts[end["first_part"] : end["end_part"]]
        shared = share_leg(graph, profile, rule, timepoints, leg, own_parts)
        for part in own_parts:
            segment = part["segment"]
            sums.cruised[segment, 0] += round(1000 * part["cruise_s"])
            sums.cruised[segment, 1] += round(1000 * part["share"] * graph.free_s[segment])
            is_learned_there = profile.patch_first[segment + 1] > profile.patch_first[segment]
            if is_learned_there and part["share"] == 1:
                sums.whole[segment, 0] += round(1000 * part["wait_s"])
                sums.whole[segment, 1] += 1
            else:
                _count_queueing(graph, profile, part, sums.queued)
        first, last = own_parts[0], own_parts[-1]
        start_patch = patch_at(graph, graph.patch_first, first["segment"], first["from_m"])
        end_patch = patch_at(graph, graph.patch_first, last["segment"], last["to_m"])
        sums.queued[start_patch, 0] += round(1000 * shared.start_wait_s)
        sums.queued[end_patch, 0] += round(1000 * shared.end_wait_s)


@lean_kernel
def _count_queueing(graph: Graph, profile: DelayProfile, part: Record, queued: Array) -> None:
    """Spread one part's waiting over its patches, as the profile expects it."""
    segment = part["segment"]
    first = graph.patch_first[segment]
    patches = graph.patch_first[segment + 1] - first
    # Its two ends, in patches from the start of the segment.
    start = part["from_m"] / graph.length_m[segment] * patches
    end = part["to_m"] / graph.length_m[segment] * patches
    ms_per_usual_s = 1000 * part["wait_s"] / (part["usual_wait_s"] + TINY)
    for number in range(min(int(start), patches - 1), min(int(end), patches - 1) + 1):
        share = max(min(end, number + 1) - max(start, number), 0)
        usual_s = share * wait_on_patch(graph, profile, segment, number, part["hour"])
        queued[first + number, 0] += round(ms_per_usual_s * usual_s)
        queued[first + number, 1] += round(1000 * share)
