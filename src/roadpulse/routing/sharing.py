"""Share each leg's time among the segments that it covers.

Every piece gets its free-flow time. Only the delay beyond that is shared by where the fleet is seen to wait.
"""

import numpy as np

from roadpulse.compiled import Array, kernel, lean_kernel
from roadpulse.roads.network import Graph
from roadpulse.routing.paths import Paths

TRAVERSAL = np.dtype(
    [
        ("path", "i8"), ("segment", "i8"), ("enter_ms", "i8"), ("exit_ms", "i8"), ("metres", "f8"), ("fixes", "i4"),
        ("inferred", "u1"),
    ],
    align=True,
)  # fmt: skip
AT_JUNCTION_M = 0.05  # a vehicle that waits on a junction has not yet left the road that led there


@kernel
def share_time(graph: Graph, paths: Paths, waiting: Array) -> Array:
    """One traversal a step. `waiting` is the running sum, over all patches, of the seconds that a pass waits."""
    out = np.zeros(len(paths.steps), TRAVERSAL)
    count = 0
    for path in range(len(paths.step_first) - 1):
        steps = paths.steps[paths.step_first[path] : paths.step_first[path + 1]]
        anchors = paths.anchors[paths.anchor_first[path] : paths.anchor_first[path + 1]]
        rows = out[count : count + len(steps)]
        _time_steps(graph, steps, anchors, waiting, rows)
        # The ends of a path may lie outside its fixes, or only touch a segment.
        kept, fixes = 0, 0
        for s in range(len(steps)):
            fixes += rows[s]["fixes"]
            if (
                rows[s]["exit_ms"] > rows[s]["enter_ms"]
                or rows[s]["metres"] > AT_JUNCTION_M
                or (kept and s < len(steps) - 1)
            ):
                rows[kept] = rows[s]
                rows[kept]["path"], rows[kept]["segment"], rows[kept]["fixes"] = path, steps[s]["segment"], fixes
                kept, fixes = kept + 1, 0
        rows[kept - 1]["fixes"] += fixes
        count += kept
        for s in range(kept, len(steps)):
            rows[s]["metres"], rows[s]["fixes"], rows[s]["inferred"] = 0.0, 0, 0
            rows[s]["enter_ms"] = rows[s]["exit_ms"] = 0
    return out[:count]


@lean_kernel
def _time_steps(graph: Graph, steps: Array, anchors: Array, waiting: Array, rows: Array) -> None:
    step, along, step_m = locate(steps, 0, 0.0, anchors[0]["offset_m"])
    rows[step]["enter_ms"], rows[step]["fixes"] = anchors[0]["time_ms"], 1
    for a in range(1, len(anchors)):
        to_step, to_along, step_m = locate(steps, step, step_m, anchors[a]["offset_m"])
        free_s = wait_s = 0.0
        for s in range(step, to_step + 1):
            near, far = along if s == step else steps[s]["start"], to_along if s == to_step else steps[s]["end"]
            free, wait = _weigh(graph, waiting, steps[s]["segment"], near, far)
            free_s, wait_s = free_s + free, wait_s + wait
        clock_ms = float(0)
        start_ms, elapsed_ms = anchors[a - 1]["time_ms"], anchors[a]["time_ms"] - anchors[a - 1]["time_ms"]
        per_free = min(elapsed_ms / free_s, 1000.0) if free_s > 0 else 0.0
        per_wait = (elapsed_ms - per_free * free_s) / wait_s if wait_s > 0 else 0.0
        for s in range(step, to_step + 1):
            near, far = along if s == step else steps[s]["start"], to_along if s == to_step else steps[s]["end"]
            rows[s]["metres"] += far - near
            rows[s]["inferred"] |= anchors[a]["inferred"]
            if s < to_step:
                free, wait = _weigh(graph, waiting, steps[s]["segment"], near, far)
                clock_ms += free * per_free + wait * per_wait
                rows[s]["exit_ms"] = rows[s + 1]["enter_ms"] = start_ms + min(round(clock_ms), elapsed_ms)
        rows[to_step]["exit_ms"] = anchors[a]["time_ms"]
        rows[to_step]["fixes"] += 1
        step, along = to_step, to_along


@lean_kernel
def locate(steps: Array, step: int, step_m: float, offset_m: float) -> tuple[int, float, float]:
    """From a step that begins `step_m` along the path, on to an offset: its step, its place there, the new step_m."""
    while step < len(steps) - 1 and step_m + steps[step]["end"] - steps[step]["start"] + AT_JUNCTION_M < offset_m:
        step_m += steps[step]["end"] - steps[step]["start"]
        step += 1
    return step, min(steps[step]["start"] + max(offset_m - step_m, 0.0), steps[step]["end"]), step_m


@lean_kernel
def _weigh(graph: Graph, waiting: Array, segment: int, near: float, far: float) -> tuple[float, float]:
    """The free-flow and the waiting seconds of part of a segment."""
    length = graph.length_m[segment]
    wait = _waited(graph, waiting, segment, far / length) - _waited(graph, waiting, segment, near / length)
    return (far - near) / length * graph.free_s[segment], max(wait, 0.0)


@lean_kernel
def _waited(graph: Graph, waiting: Array, segment: int, share: float) -> float:
    first, patches = graph.patch_first[segment], graph.patch_first[segment + 1] - graph.patch_first[segment]
    patch = min(int(share * patches), patches - 1)
    before = waiting[first + patch]
    return before + (share * patches - patch) * (waiting[first + patch + 1] - before)
