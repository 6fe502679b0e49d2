"""Judge the legs on which the log has a hole: the device was silent, or the clock left some time out.

A long hole is bridged only through a tunnel, which explains it and leaves no doubt about the road. The rules are our
own.
"""

import numpy as np

from roadpulse.algorithms.matching.paths import Routes, Tours
from roadpulse.algorithms.roads.network import Graph
from roadpulse.algorithms.trajectories.cleaning import OVERDUE_PACES, TOP_SPEED_MPS
from roadpulse.algorithms.trajectories.legs import SLOWEST_SILENT_DRIVE_MPS
from roadpulse.core.compiled import Array, kernel, lean_kernel
from roadpulse.core.geometry import distance

MISSED_PACES = 1.7  # a gap of this many times the device's pace has missed a report
SHORTEST_MISS_S = 10.0  # receivers drop single reports in the open too
LONG_SILENCE_S = 180.0
LONG_JUMP_M = 1500.0
LEAST_COVERED_SHARE = 0.5  # of a long hole's length


@lean_kernel
def missed_reports(tours: Tours, fix: int) -> bool:
    """Return whether the device failed to send a report that was due before this fix."""
    device = tours.device[fix]
    return device["gap_s"] > SHORTEST_MISS_S and device["gap_s"] > MISSED_PACES * device["pace_s"]


@lean_kernel
def follows_long_silence(tours: Tours, fix: int) -> bool:
    """Return whether the vehicle drove on for minutes before this fix, while its device was silent."""
    device = tours.device[fix]
    is_long = device["gap_s"] > LONG_SILENCE_S and device["gap_s"] > OVERDUE_PACES * device["pace_s"]
    return is_long and distance(tours.xyz, fix - 1, tours.xyz, fix) >= SLOWEST_SILENT_DRIVE_MPS * device["gap_s"]


@kernel
def long_silences(tours: Tours) -> Array:
    """Return `follows_long_silence` for every fix."""
    return np.array([fix > 0 and follows_long_silence(tours, fix) for fix in range(len(tours.time_ms))], np.bool_)


@lean_kernel
def _follows_long_jump(tours: Tours, fix: int) -> bool:
    seconds = (tours.time_ms[fix] - tours.time_ms[fix - 1]) / 1000
    return distance(tours.xyz, fix - 1, tours.xyz, fix) > max(LONG_JUMP_M, TOP_SPEED_MPS * seconds)


@lean_kernel
def covered_metres(graph: Graph, steps: Array, step: int, step_m: float, from_m: float, to_m: float) -> float:
    """Return the metres in tunnels between two offsets of a path. The step `step` begins at `step_m`, before both."""
    covered_m = 0.0
    while step < len(steps) and step_m < to_m:
        end_m = step_m + steps[step]["end"] - steps[step]["start"]
        if graph.is_covered[steps[step]["segment"]]:
            covered_m += max(min(end_m, to_m) - max(step_m, from_m), 0)
        step_m = end_m
        step += 1
    return covered_m


def break_at_holes(graph: Graph, tours: Tours, routes: Routes) -> Routes:
    """Return the routes with their paths broken at each long silence or jump that no tunnel explains.

    Example:
        routes = break_at_holes(roads.graph, tours, Matcher().route(tours, roads))
    """
    step_first, steps, path_rows, offset_m = _break_at_holes(graph, tours, routes)
    return routes._replace(step_first=step_first, steps=steps, path_rows=path_rows, offset_m=offset_m)


@kernel
def _break_at_holes(graph: Graph, tours: Tours, routes: Routes) -> tuple[Array, Array, Array, Array]:
    fixes = len(tours.time_ms)
    step_first = np.zeros(fixes + 1, np.int64)
    steps = np.empty(len(routes.steps) + fixes, routes.steps.dtype)  # a break may cut one step in two
    path_rows = np.empty((fixes, 2), np.int64)
    offset_m = routes.offset_m.copy()
    count = 0
    for path in range(len(routes.path_rows)):
        whole = routes.steps[routes.step_first[path] : routes.step_first[path + 1]]
        first_fix, end_fix = routes.path_rows[path, 0], routes.path_rows[path, 1]
        start_m = 0.0  # where on the whole path the present part begins
        last_m = 0.0  # the offset of the last fix that the router used
        hole = -1  # the fix that ends a hole since then
        for fix in range(first_fix + 1, end_fix):
            if hole < 0 and (follows_long_silence(tours, fix) or _follows_long_jump(tours, fix)):
                hole = fix
            fix_m = routes.offset_m[fix]
            if np.isnan(fix_m):
                continue
            if hole >= 0 and not _is_tunnel(graph, whole, last_m, fix_m):
                step_first[count + 1] = _copy_steps(whole, start_m, last_m, steps, step_first[count])
                path_rows[count, 0], path_rows[count, 1] = first_fix, hole
                count += 1
                first_fix, start_m = fix, fix_m
            offset_m[fix] = fix_m - start_m
            last_m = fix_m
            hole = -1
        step_first[count + 1] = _copy_steps(whole, start_m, np.inf, steps, step_first[count])
        path_rows[count, 0], path_rows[count, 1] = first_fix, end_fix
        count += 1
    return step_first[: count + 1], steps[: step_first[count]], path_rows[:count], offset_m


@lean_kernel
def _is_tunnel(graph: Graph, steps: Array, from_m: float, to_m: float) -> bool:
    return covered_metres(graph, steps, 0, 0.0, from_m, to_m) >= LEAST_COVERED_SHARE * (to_m - from_m)


@lean_kernel
def _copy_steps(whole: Array, from_m: float, to_m: float, steps: Array, count: int) -> int:
    """Append the part of a path between two offsets to the first `count` steps, and return their new number."""
    step_m = 0.0
    for number, step in enumerate(whole):
        length_m = step["end"] - step["start"]
        is_before = step_m + length_m < from_m and number < len(whole) - 1
        if not is_before:
            part = steps[count]
            part["segment"] = step["segment"]
            part["start"] = min(step["start"] + max(from_m - step_m, 0), step["end"])
            part["end"] = max(min(step["end"], step["start"] + to_m - step_m), part["start"])
            count += 1
            if step_m + length_m >= to_m:
                break
        step_m += length_m
    return count
