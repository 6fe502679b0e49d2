"""Learn where the fleet waits.

A device reports by the clock, so the time around the fixes on a patch of road, divided by the passes over it,
measures how long a pass stays there. No leg's time is fed back, so unlike EM on shared times this cannot drift.
"""

import numpy as np

from roadpulse.compiled import Array, kernel
from roadpulse.roads.network import Graph, Roads
from roadpulse.routing.paths import Paths
from roadpulse.routing.sharing import locate

# Whole numbers, so that the order in which tasks add them up changes nothing.
TALLY = np.dtype([("passes", "i8"), ("fixes", "i8"), ("seen_ms", "i8")])
QUEUE_PATCHES = 5
KIND_PRIOR_FIXES = 20
PATCH_PRIOR_FIXES = 2
LEAST_FIXES = 100
LEAST_WAIT = 0.08  # as a share of free-flow time: some delay is plain slow driving


@kernel
def tally_paths(graph: Graph, paths: Paths, tally: Array) -> None:
    """Add to the tally of each patch. End fixes are left out: they lie where tours end, not where time goes."""
    for path in range(len(paths.step_first) - 1):
        steps = paths.steps[paths.step_first[path] : paths.step_first[path + 1]]
        anchors = paths.anchors[paths.anchor_first[path] : paths.anchor_first[path + 1]]
        if len(anchors) < 3:
            continue
        low = (anchors[0]["offset_m"] + anchors[1]["offset_m"]) / 2
        high = (anchors[-2]["offset_m"] + anchors[-1]["offset_m"]) / 2
        step, along, step_m = locate(steps, 0, 0.0, low)
        last, last_along, _ = locate(steps, step, step_m, high)
        for s in range(step, last + 1):
            near, far = along if s == step else steps[s]["start"], last_along if s == last else steps[s]["end"]
            for patch in range(_patch(graph, steps[s]["segment"], near), _patch(graph, steps[s]["segment"], far) + 1):
                tally[patch]["passes"] += 1
        for a in range(1, len(anchors) - 1):
            step, along, step_m = locate(steps, step, step_m, anchors[a]["offset_m"])
            here = tally[_patch(graph, steps[step]["segment"], along)]
            here["fixes"] += 1
            here["seen_ms"] += (anchors[a + 1]["time_ms"] - anchors[a - 1]["time_ms"]) // 2


@kernel
def _patch(graph: Graph, segment: int, along_m: float) -> int:
    first, patches = graph.patch_first[segment], graph.patch_first[segment + 1] - graph.patch_first[segment]
    return first + min(int(along_m / graph.length_m[segment] * patches), patches - 1)


def learn_waiting(roads: Roads, tally: Array) -> Array:
    """The running sum, over all patches, of the seconds that a pass waits on each."""
    graph = roads.graph
    sizes = np.diff(graph.patch_first)
    segment = np.repeat(np.arange(len(sizes)), sizes)
    free_s = (graph.free_s / sizes)[segment].astype(float)
    to_end = np.minimum(graph.patch_first[segment + 1] - 1 - np.arange(len(segment)), QUEUE_PATCHES)
    road = roads.labels.link_class[graph.segment_link] * 2 + roads.labels.signal
    slowness = _slowness(tally, free_s, road[segment].astype(np.int64) * (QUEUE_PATCHES + 1) + to_end)
    return np.concatenate([[0], np.cumsum(free_s * np.maximum(slowness - 1, LEAST_WAIT))])


def _slowness(tally: Array, free_s: Array, kind: Array) -> Array:
    """Time seen over free-flow time. Thin counts lean on patches of their kind, and those on the whole fleet."""
    seen_s, passed_s, fixes = tally["seen_ms"] / 1000, tally["passes"] * free_s, tally["fixes"]
    even = passed_s * fixes.sum() / max(passed_s.sum(), 1)
    if fixes.sum() < LEAST_FIXES or ((fixes - even) ** 2).sum() <= fixes.sum():  # no lumpier than chance
        return np.ones(len(tally))
    pace_s, fleet = seen_s.sum() / fixes.sum(), seen_s.sum() / passed_s.sum()
    prior_s = KIND_PRIOR_FIXES * pace_s
    usual = ((np.bincount(kind, seen_s) + prior_s) / (np.bincount(kind, passed_s) + prior_s / fleet))[kind]
    prior_s = PATCH_PRIOR_FIXES * pace_s
    return (seen_s + prior_s) / (passed_s + prior_s / usual)
