"""The delay profile: what the fleet has shown about the roads, and what a stretch is therefore expected to take.

The expected time of a stretch has two parts. Cruising time is what it takes with nothing in the way. Waiting time is
what a pass usually loses there, as in the queue before a junction. It is known for each patch, which is about 12 m of a
segment, and is scaled for the hour of the day. `learning.py` explains how both are learned.

A path is a list of steps, each a part of one segment. An offset is a place on a path, in metres from its start.
"""

from typing import NamedTuple

import numpy as np

from roadpulse.algorithms.roads.grid import first_at_least
from roadpulse.algorithms.roads.network import Graph
from roadpulse.core.compiled import Array, Record, lean_kernel

HOUR_MS = 3_600_000
DAY_HOURS = 24
AT_JUNCTION_M = 0.05  # a vehicle that waits on a junction has not yet left the road that led there
LEAST_WAIT_SHARE = 0.08  # of the free-flow time: some delay is plain slow driving
# A device was silent on the move if its report was late by this share of the leg, and the leg is this long.
SILENT_SHARE = 0.6
SILENT_DRIVE_M = 150.0

# Jams are found for each segment and each interval of five minutes.
INTERVAL_MS = 300_000
INTERVAL_BITS = 24  # an interval's key holds the segment above the number of the interval since 1970


class Rule(NamedTuple):
    """How the profile is applied to a leg. Each run picks the rule that best predicts its own held-out fixes."""

    trust: float  # the weight of the profile, from 0 to 1; the rest of a leg's time is shared by distance
    ordinary_share: float  # delay beyond this share of the expected waiting goes to the worst queues
    reports_standing: bool  # the devices report by the clock; others fall silent while the vehicle stands


class DelayProfile(NamedTuple):
    """Where and when the fleet waits.

    Only segments that were driven have patches and hours here, so the size follows the part of the map in use.
    """

    patch_first: Array  # segment k has the patches from patch_first[k] up to patch_first[k + 1]

    # For each patch.
    slowness: Array  # the time that a pass spends there, over the free-flow time
    usual: Array  # the slowness of similar patches: same class of road, traffic lights, and distance to the end
    seen_s: Array  # the time that the fleet was seen to spend there
    passed_s: Array  # the free-flow time of all passes over it
    wait_sum_s: Array  # the seconds that a pass waits on all patches before this one; it has one item more

    # For each segment.
    cruise_s: Array  # its time when nothing is in the way
    passes: Array  # how often the fleet drove it
    signal: Array  # 1 if it has traffic lights
    hour_row: Array  # its row in `hour_factor`; 0 if it was not driven, or if the hours are not yet learned

    hour_factor: Array  # shape (rows, 24): the factor on the waiting time for each hour of the UTC day
    jam_intervals: Array  # the sorted keys of the intervals in which nearly everyone on a segment was late
    pace_s: Array  # one number: the fleet's mean time between fixes; 0 if nothing was learned
    rule: Array  # the fields of a Rule, as numbers
    held_out: Array  # the fields of a HeldOutError, as numbers; empty if too few fixes could be held out


def free_flow_profile(graph: Graph) -> DelayProfile:
    """Return the profile in which nothing has been learned. With it, a leg's time is shared by free-flow time.

    Example:
        traversals, stops = share_time(graph, free_flow_profile(graph), paths)
    """
    segments = len(graph.length_m)
    no_patches = np.zeros(0, np.float32)
    return DelayProfile(
        patch_first=np.zeros(segments + 1, np.int64),
        slowness=no_patches,
        usual=no_patches,
        seen_s=no_patches,
        passed_s=no_patches,
        wait_sum_s=np.zeros(1),
        cruise_s=graph.free_s.copy(),
        passes=np.zeros(segments, np.float32),
        signal=np.zeros(segments, np.uint8),
        hour_row=np.zeros(segments, np.int32),
        hour_factor=np.ones((1, DAY_HOURS), np.float32),
        jam_intervals=np.zeros(0, np.int64),
        pace_s=np.zeros(1),
        rule=np.array(Rule(trust=1.0, ordinary_share=1.0, reports_standing=True)),
        held_out=np.zeros(0),
    )


def whole_waits(profile: DelayProfile) -> Array:
    """Return the waiting seconds that are expected on the whole of each segment, before the factor for the hour."""
    return np.diff(profile.wait_sum_s.take(profile.patch_first))


@lean_kernel
def rule_of(profile: DelayProfile) -> Rule:
    """Return the rule that was chosen for a profile."""
    return Rule(profile.rule[0], profile.rule[1], profile.rule[2] != 0)


@lean_kernel
def is_learned(profile: DelayProfile) -> bool:
    """Return whether the profile holds anything beyond free-flow times."""
    return profile.pace_s[0] != 0


@lean_kernel
def locate(steps: Array, step: int, step_m: float, offset_m: float) -> tuple[int, float, float]:
    """Find an offset on a path. Returns its step, its metres along that step's segment, and where that step begins.

    The search walks from `step`, which begins at the offset `step_m`. So it is quick if a caller passes in the first
    and last results of the call before. Start with 0 and 0.0.
    """
    while step > 0 and step_m + AT_JUNCTION_M >= offset_m:
        step -= 1
        step_m -= steps[step]["end"] - steps[step]["start"]
    while is_beyond(steps, step, step_m, offset_m):
        step_m += steps[step]["end"] - steps[step]["start"]
        step += 1
    return step, along_step(steps[step], offset_m - step_m), step_m


@lean_kernel
def is_beyond(steps: Array, step: int, step_m: float, offset_m: float) -> bool:
    """Return whether an offset lies on a later step than this one, which begins at the offset `step_m`."""
    return step < len(steps) - 1 and step_m + steps[step]["end"] - steps[step]["start"] + AT_JUNCTION_M < offset_m


@lean_kernel
def along_step(step: Record, metres: float) -> float:
    """Return the place on a step's segment that lies so many metres into the step, but not outside it."""
    return min(step["start"] + max(metres, 0.0), step["end"])


@lean_kernel
def patch_at(graph: Graph, patch_first: Array, segment: int, along_m: float) -> int:
    """Return the patch at a place on a segment, or -1 if it has none. `patch_first` is the graph's or a profile's."""
    first = patch_first[segment]
    patches = patch_first[segment + 1] - first
    if patches == 0:
        return -1
    return first + min(int(along_m / graph.length_m[segment] * patches), patches - 1)


@lean_kernel
def slowness_at(graph: Graph, profile: DelayProfile, segment: int, along_m: float) -> float:
    """Return how many times the free-flow time a pass spends at a place on a segment. It is 1 where nobody drove."""
    patch = patch_at(graph, profile.patch_first, segment, along_m)
    return profile.slowness[patch] if patch >= 0 else 1.0


@lean_kernel
def leg_seconds(anchors: Array, leg: int) -> float:
    """Return the seconds from anchors[leg - 1] to anchors[leg]. Any records with a `time_ms` will do."""
    return (anchors[leg]["time_ms"] - anchors[leg - 1]["time_ms"]) / 1000


@lean_kernel
def is_observed(anchors: Array, leg: int) -> bool:
    """Return whether a leg shows where time is spent: its time is true, and the device was not silent on the move."""
    end = anchors[leg]
    was_silent = end["late_s"] > SILENT_SHARE * leg_seconds(anchors, leg)
    has_moved = end["offset_m"] - anchors[leg - 1]["offset_m"] > SILENT_DRIVE_M
    return not (end["untimed"] or (was_silent and has_moved))


@lean_kernel
def leg_hour(anchors: Array, leg: int) -> int:
    """Return the hour of the UTC day, 0 to 23, halfway from anchors[leg - 1] to anchors[leg]."""
    return (anchors[leg - 1]["time_ms"] + anchors[leg]["time_ms"]) // (2 * HOUR_MS) % DAY_HOURS


@lean_kernel
def expected_on_segment(
    graph: Graph, profile: DelayProfile, segment: int, from_m: float, to_m: float, hour: int
) -> tuple[float, float]:
    """Return the cruising seconds and the waiting seconds that are expected on a part of a segment at that hour."""
    per_m = 1 / graph.length_m[segment]
    first = profile.patch_first[segment]
    patches = profile.patch_first[segment + 1] - first
    cruise_s = (to_m - from_m) * per_m * profile.cruise_s[segment]
    if patches == 0:
        return cruise_s, LEAST_WAIT_SHARE * cruise_s
    sum_at_end_s = _wait_sum_at(profile, first, patches, to_m * per_m)
    sum_at_start_s = _wait_sum_at(profile, first, patches, from_m * per_m)
    wait_s = max(sum_at_end_s - sum_at_start_s, 0.0)
    return cruise_s, wait_s * profile.hour_factor[profile.hour_row[segment], hour]


@lean_kernel
def wait_on_patch(graph: Graph, profile: DelayProfile, segment: int, number: int, hour: int) -> float:
    """Return the waiting seconds that are expected at that hour on one of a segment's patches, counted from 0."""
    first = profile.patch_first[segment]
    if first == profile.patch_first[segment + 1]:
        patches = graph.patch_first[segment + 1] - graph.patch_first[segment]
        return LEAST_WAIT_SHARE * profile.cruise_s[segment] / patches
    wait_s = profile.wait_sum_s[first + number + 1] - profile.wait_sum_s[first + number]
    return wait_s * profile.hour_factor[profile.hour_row[segment], hour]


@lean_kernel
def _wait_sum_at(profile: DelayProfile, first: int, patches: int, share: float) -> float:
    """`wait_sum_s`, interpolated at a share of the way along the segment that has these patches."""
    patch = min(int(share * patches), patches - 1)
    share_of_patch = share * patches - patch
    before_s = profile.wait_sum_s[first + patch]
    return before_s + share_of_patch * (profile.wait_sum_s[first + patch + 1] - before_s)


@lean_kernel
def interval_key(segment: int, time_ms: int) -> int:
    """Return the one number that names a segment and the interval of five minutes that holds this moment."""
    return segment * (1 << INTERVAL_BITS) + time_ms // INTERVAL_MS


@lean_kernel
def has_interval(sorted_keys: Array, first_key: int, last_key: int) -> bool:
    """Return whether the sorted keys hold any interval from the first to the last of these, both included."""
    place = first_at_least(sorted_keys, 0, len(sorted_keys), first_key)
    return place < len(sorted_keys) and sorted_keys[place] <= last_key
