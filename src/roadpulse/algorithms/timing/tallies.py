"""The counts that each round of learning takes from the paths. `learning.py` explains the method that uses them.

The counting runs on the executors. All counts are whole numbers, so the order in which they are added up changes
nothing. A patch is about 12 m of a segment. An anchor is a fix with its offset along the path, and leg k is the drive
from anchor k - 1 to anchor k. An interval is five minutes on one segment.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from roadpulse.algorithms.matching.paths import Paths
from roadpulse.algorithms.roads.network import Graph
from roadpulse.algorithms.timing.delay_profile import DAY_HOURS, DelayProfile, rule_of
from roadpulse.algorithms.timing.holdout import TALLY_KEYS, tally_held_out, without_held_out
from roadpulse.algorithms.timing.jam_counts import (
    MOST_LATE_INTERVALS,
    Suspects,
    count_late,
    count_on_time,
    list_late_intervals,
)
from roadpulse.algorithms.timing.legs import share_leg
from roadpulse.algorithms.timing.place_counts import PlaceSums, SharedSums, count_places, count_shared, count_turns
from roadpulse.algorithms.timing.sharing import Scratch, cut_at_stops, judge_path, prepare_path
from roadpulse.algorithms.timing.stops import NO_STOP
from roadpulse.core.arrays import with_room
from roadpulse.core.compiled import Array, kernel, lean_kernel

# The three rounds.
PLACES, SPEEDS, HOURS = range(3)

# The kinds of tally. Each has two numbers for a key, and some use only the first.
SEEN = 0  # by patch: the fixes there, and the milliseconds around them
PASSED = 1  # by patch: twice the passes over it, as the change from the patch before
CRUISED = 2  # by segment: the milliseconds of cruising, and the free-flow milliseconds of the same metres
LATE = 3  # by interval key: the paths that were late
WAITED = 4  # by hour and segment, as hour * segments + segment: milliseconds of waiting, as shared and as expected
JAM_EVIDENCE = 5  # by place in `jam_intervals`: the paths that were late, and the passes that were on time
TURNED = 6  # by segment: the passes that had turned into it, and those that turned at its end
QUEUED = 7  # by patch: the milliseconds of waiting as shared, and the passes in thousandths
HELD_OUT = 8  # by rule: see `holdout`; the first round only counts the fixes
WHOLE = 9  # by segment: the milliseconds of waiting and the passes that cover all of it, which QUEUED leaves out
KINDS = range(10)


class Tally(NamedTuple):
    """The counts of one kind: sorted keys, and two whole numbers for each in `values`, which has shape (keys, 2)."""

    kind: int
    keys: Array
    values: Array

    def of(self, keys: Array) -> Array:
        """Return the values of these keys, with zeros where nothing was counted."""
        place = np.searchsorted(self.keys, keys)
        is_counted = np.append(self.keys, -1)[place] == keys
        values = np.zeros((len(keys), 2), np.int64)
        values[is_counted] = self.values[place[is_counted]]
        return values


def tally_round(graph: Graph, profile: DelayProfile, round_: int, batches: Iterable[Paths]) -> list[Tally]:
    """Return a tally of these paths for each kind that the round counts.

    `round_` is PLACES, SPEEDS or HOURS, and `profile` is what the rounds before have learned.

    Example:
        tallies = tally_round(graph, free_flow_profile(graph), PLACES, [paths])
        totals = {tally.kind: tally for tally in tallies}
    """
    rounds = {PLACES: _places_round, SPEEDS: _speeds_round, HOURS: _hours_round}
    return rounds[round_](graph, profile, batches)


def _places_round(graph: Graph, profile: DelayProfile, batches: Iterable[Paths]) -> list[Tally]:
    places = PlaceSums.zeros(graph)
    turned, held_out = _zeros(len(graph.length_m)), _zeros(len(TALLY_KEYS))
    straight_on = np.full(len(graph.length_m), -1, np.int32)
    for paths in batches:
        kept = without_held_out(paths)
        held_out[-1, 0] += len(paths.anchors) - len(kept.anchors)
        _tally_places(graph, profile, kept, Scratch.of(profile, kept), places, straight_on, turned)
    places.finish(graph)
    return _tallies({SEEN: places.seen, PASSED: places.passed, TURNED: turned, HELD_OUT: held_out})


def _speeds_round(graph: Graph, profile: DelayProfile, batches: Iterable[Paths]) -> list[Tally]:
    places = PlaceSums.zeros(graph)
    cruised, queued, whole = _zeros(len(graph.length_m)), _zeros(graph.patch_first[-1]), _zeros(len(graph.length_m))
    shared = SharedSums(cruised, queued, whole)
    late_keys = [np.zeros(0, np.int64)]
    for kept in map(without_held_out, batches):
        late_keys.append(_tally_speeds(graph, profile, kept, Scratch.of(profile, kept), places, shared))
    places.finish(graph)
    keys, counts = np.unique(np.concatenate(late_keys), return_counts=True)
    late = Tally(LATE, keys, np.column_stack([counts, np.zeros_like(counts)]))
    return [*_tallies({SEEN: places.seen, PASSED: places.passed, CRUISED: cruised, QUEUED: queued, WHOLE: whole}), late]


def _hours_round(graph: Graph, profile: DelayProfile, batches: Iterable[Paths]) -> list[Tally]:
    suspects = Suspects.of(profile.jam_intervals)  # they are only suspected of being jams in this round
    waited, held_out = _zeros(DAY_HOURS * len(graph.length_m)), _zeros(len(TALLY_KEYS))
    for paths in batches:
        tally_held_out(graph, profile, paths, held_out)
        _tally_hours(graph, profile, paths, Scratch.of(profile, paths), suspects, waited)
    return _tallies({WAITED: waited, JAM_EVIDENCE: suspects.evidence_by_key(), HELD_OUT: held_out})


def _zeros(keys: int) -> Array:
    """Room for the values of a tally. Though as large as the map, it takes memory only where the fleet drove."""
    return np.zeros((keys, 2), np.int64)


def _tallies(values_by_kind: dict[int, Array]) -> list[Tally]:
    """The rows that are not zero, each with its number as its key."""
    tallies = []
    for kind, values in values_by_kind.items():
        keys = np.flatnonzero(np.logical_or(values[:, 0], values[:, 1]))
        tallies.append(Tally(kind, keys, values.take(keys, axis=0)))
    return tallies


@kernel
def _tally_places(
    graph: Graph, profile: DelayProfile, paths: Paths, scratch: Scratch,
    places: PlaceSums, straight_on: Array, turned: Array,
) -> None:  # fmt: skip
    for path in range(len(paths.step_first) - 1):
        steps = paths.steps[paths.step_first[path] : paths.step_first[path + 1]]
        anchors = paths.anchors[paths.anchor_first[path] : paths.anchor_first[path + 1]]
        prepare_path(graph, profile, steps, anchors, scratch)
        count_places(graph, anchors, scratch.legs, scratch.parts, places)
        count_turns(graph, steps, straight_on, turned)


@kernel
def _tally_speeds(
    graph: Graph, profile: DelayProfile, paths: Paths, scratch: Scratch, places: PlaceSums, shared: SharedSums
) -> Array:
    """Returns the key of each interval in which a path was late."""
    late_keys = np.empty(0, np.int64)
    count = 0
    for path in range(len(paths.step_first) - 1):
        steps = paths.steps[paths.step_first[path] : paths.step_first[path + 1]]
        anchors = paths.anchors[paths.anchor_first[path] : paths.anchor_first[path + 1]]
        prepare_path(graph, profile, steps, anchors, scratch)
        judge_path(graph, profile, steps, anchors, scratch)
        count_places(graph, anchors, scratch.legs, scratch.parts, places)
        timepoints = scratch.timepoints[: cut_at_stops(graph, profile, steps, anchors, scratch)]
        count_shared(graph, profile, timepoints, scratch.parts, shared)
        late_keys = with_room(late_keys, count + MOST_LATE_INTERVALS)
        room = late_keys[count : count + MOST_LATE_INTERVALS]
        count += list_late_intervals(anchors, scratch.legs, scratch.parts, room)
    return late_keys[:count]


@kernel
def _tally_hours(
    graph: Graph, profile: DelayProfile, paths: Paths, scratch: Scratch, suspects: Suspects, waited: Array
) -> None:
    late_keys = np.empty(MOST_LATE_INTERVALS, np.int64)
    for path in range(len(paths.step_first) - 1):
        steps = paths.steps[paths.step_first[path] : paths.step_first[path + 1]]
        anchors = paths.anchors[paths.anchor_first[path] : paths.anchor_first[path + 1]]
        prepare_path(graph, profile, steps, anchors, scratch)
        judge_path(graph, profile, steps, anchors, scratch)
        late_count = list_late_intervals(anchors, scratch.legs, scratch.parts, late_keys)
        count_late(suspects, late_keys[:late_count])
        count_on_time(suspects, anchors, scratch.legs, scratch.parts)
        timepoints = scratch.timepoints[: cut_at_stops(graph, profile, steps, anchors, scratch)]
        _count_waiting(graph, profile, timepoints, scratch.parts, waited)


@lean_kernel
def _count_waiting(graph: Graph, profile: DelayProfile, timepoints: Array, parts: Array, waited: Array) -> None:
    """Share the time of one path's legs, and add the waiting to WAITED."""
    rule = rule_of(profile)
    for leg in range(1, len(timepoints)):
        end = timepoints[leg]
        if end["stop"] != NO_STOP or end["untimed"]:
            continue
        own_parts = parts[end["first_part"] : end["end_part"]]
        shared = share_leg(graph, profile, rule, timepoints, leg, own_parts)
        own_parts[0]["wait_s"] += shared.start_wait_s
        own_parts[-1]["wait_s"] += shared.end_wait_s
        for part in own_parts:
            key = part["hour"] * len(graph.length_m) + part["segment"]
            waited[key, 0] += round(1000 * part["wait_s"])
            waited[key, 1] += round(1000 * part["usual_wait_s"])
