"""Give every fix its place along the route that a router found, or a reason why it has none.

A router uses only some of the fixes. Here each fix is projected onto the part of the path between the router's fixes on
either side of it. Noise can make a fix seem to lie behind the one before it, so the offsets are then made to never
decrease, by isotonic regression (the pool-adjacent-violators algorithm).
"""

import math

import numpy as np

from roadpulse.algorithms.matching.gaps import break_at_holes
from roadpulse.algorithms.matching.impossible import mark_untimed
from roadpulse.algorithms.matching.model import fix_noise_m, search_radius_m
from roadpulse.algorithms.matching.paths import ANCHOR, MATCHED, NO_ROUTE, OUTLIER, STANDING, Paths, Routes, Tours
from roadpulse.algorithms.roads.network import Graph, interpolate_point, point_at
from roadpulse.core.compiled import Array, kernel, lean_kernel
from roadpulse.core.geometry import project

# A path counts as driven if it is at least this long, and at least this many times the noise.
LEAST_DRIVE_M = 30.0
LEAST_DRIVE_NOISES = 5.0
SLACK_NOISES = 3.0  # a fix may be placed this many times the noise outside its part of the path
SLACK_PENALTY_M = 0.01  # the square metres added for each metre of slack that is used: only enough to break a tie
NOISE_PER_DISTANCE = 2  # the error along a path is at most this many times the fixes' mean distance from it
# A device reports by the clock if half of its gaps differ from its pace by at most this share.
PUNCTUAL_SHARE = 0.17
LEAST_PUNCTUAL_SHARE = 0.5


def place_fixes(graph: Graph, tours: Tours, routes: Routes) -> tuple[Paths, Array, Array]:
    """Return the paths that were really driven, the row in `tours` of each of their anchors, and each fix's status.

    Example:
        paths, rows, status = place_fixes(roads.graph, tours, Matcher().route(tours, roads))
        matched_share = (status == MATCHED).mean()
    """
    routes = break_at_holes(graph, tours, routes)
    step_first, steps, anchor_first, anchors, rows, status = _place_fixes(graph, tours, routes)
    return Paths(step_first, steps, anchor_first, anchors), rows, status


@kernel
def _place_fixes(graph: Graph, tours: Tours, routes: Routes) -> tuple[Array, ...]:
    fixes = len(tours.time_ms)
    step_first = np.zeros(len(routes.step_first), np.int64)
    steps = np.empty_like(routes.steps)
    anchor_first = np.zeros(len(routes.step_first), np.int64)
    anchors = np.empty(fixes, ANCHOR)
    rows = np.empty(fixes, np.int64)
    status = routes.status.copy()
    is_on_path = np.zeros(fixes, np.bool_)
    block_means = np.empty(fixes)
    block_sizes = np.empty(fixes, np.int64)

    kept = 0
    for path in range(len(routes.path_rows)):
        first_fix, end_fix = routes.path_rows[path, 0], routes.path_rows[path, 1]
        path_steps = routes.steps[routes.step_first[path] : routes.step_first[path + 1]]
        first = anchor_first[kept]
        end = _anchor_fixes(graph, tours, routes, path_steps, first_fix, end_fix, status, anchors, rows, first)
        _make_monotonic(anchors[first:end], block_means, block_sizes)
        least_m = max(LEAST_DRIVE_M, LEAST_DRIVE_NOISES * routes.noise_m[first_fix])
        was_driven = end > first and anchors[end - 1]["offset_m"] - anchors[first]["offset_m"] >= least_m
        for anchor in range(first, end):
            is_on_path[rows[anchor]] = True
            if not was_driven:
                status[rows[anchor]] = STANDING if end - first > 1 else NO_ROUTE
        if was_driven:
            _drop_lateness_without_clock(anchors[first:end])
            mark_untimed(graph, path_steps, anchors[first:end])
            for step in range(len(path_steps)):
                steps[step_first[kept] + step] = path_steps[step]
            step_first[kept + 1] = step_first[kept] + len(path_steps)
            anchor_first[kept + 1] = end
            kept += 1

    # A fix that was thinned away beside one that failed shares its fate.
    for fix in range(1, fixes):
        if status[fix] == MATCHED and not is_on_path[fix]:
            status[fix] = NO_ROUTE if status[fix - 1] == MATCHED else status[fix - 1]
    step_count = step_first[kept]
    anchor_count = anchor_first[kept]
    return (
        step_first[: kept + 1],
        steps[:step_count],
        anchor_first[: kept + 1],
        anchors[:anchor_count],
        rows[:anchor_count],
        status,
    )


@lean_kernel
def _anchor_fixes(
    graph: Graph, tours: Tours, routes: Routes, steps: Array, first_fix: int, end_fix: int,
    status: Array, anchors: Array, rows: Array, count: int,
) -> int:  # fmt: skip
    """Append an anchor for each of one path's fixes that lies near it. Returns the new number of anchors."""
    first_anchor = count
    step = 0
    step_m = 0.0  # the offset at which that step begins
    next_routed = first_fix  # the next fix that the router used, which may be this one
    low_m = 0.0  # the offset of the last one that it used
    total_distance_m = 0.0
    for fix in range(first_fix, end_fix):
        if status[fix] != MATCHED:
            continue
        while next_routed < end_fix and (next_routed < fix or np.isnan(routes.offset_m[next_routed])):
            next_routed += 1
        is_routed = next_routed == fix
        if is_routed:
            low_m = routes.offset_m[fix]
        high_m = routes.offset_m[next_routed] if next_routed < end_fix else low_m
        slack_m = SLACK_NOISES * routes.noise_m[fix]
        while step < len(steps) - 1 and step_m + steps[step]["end"] - steps[step]["start"] < low_m - slack_m:
            step_m += steps[step]["end"] - steps[step]["start"]
            step += 1

        offset_m, squared_m = nearest_on_path(graph, tours, fix, steps, step, step_m, low_m, high_m, slack_m)
        if not is_routed and squared_m > search_radius_m(routes.noise_m[fix]) ** 2:
            status[fix] = OUTLIER
            continue
        follows_skip = fix > first_fix and status[fix - 1] != MATCHED
        anchor = anchors[count]
        anchor["time_ms"] = tours.time_ms[fix]
        anchor["offset_m"] = offset_m
        device = tours.device[fix]
        anchor["speed_mps"] = device["speed_kmh"] / 3.6
        late_s = device["gap_s"] - device["pace_s"]
        anchor["late_s"] = 0 if np.isnan(late_s) else late_s
        anchor["untimed"] = False
        anchor["inferred"] = tours.inferred[fix] or follows_skip
        rows[count] = fix
        count += 1
        total_distance_m += math.sqrt(squared_m)

    # Fixes that lie close to their path are trusted along it too.
    for number in range(first_anchor, count):
        seen_noise_m = NOISE_PER_DISTANCE * total_distance_m / (count - first_anchor)
        path_noise_m = min(routes.noise_m[first_fix], seen_noise_m)
        anchors[number]["noise_m"] = fix_noise_m(path_noise_m, tours.device[rows[number]]["accuracy_m"])
    return count


@lean_kernel
def nearest_on_path(
    graph: Graph, tours: Tours, fix: int, steps: Array, step: int, step_m: float,
    low_m: float, high_m: float, slack_m: float,
) -> tuple[float, float]:  # fmt: skip
    """Return the offset in metres at which a path comes nearest to a fix, and the squared distance there.

    Only the offsets from `low_m` to `high_m`, and up to `slack_m` beyond them, are considered. The search starts at the
    step `step`, which begins at the offset `step_m`.
    """
    best_offset_m = low_m
    best_squared_m = np.inf
    least_penalty = np.inf
    while step < len(steps) and step_m <= high_m + slack_m:
        segment = steps[step]["segment"]
        start_m = steps[step]["start"]
        link = graph.segment_link[segment]
        length_m = graph.length_m[segment]
        is_reversed = graph.segment_reversed[segment]
        # The part of this step that may be chosen, in metres along the segment and then along its link.
        from_m = max(start_m, low_m - slack_m - step_m + start_m)
        to_m = min(steps[step]["end"], high_m + slack_m - step_m + start_m)
        if is_reversed:
            from_m, to_m = length_m - to_m, length_m - from_m
        for point in range(graph.link_first[link], graph.link_first[link + 1] - 1):
            piece_start_m = graph.point_along_m[point]
            piece_end_m = graph.point_along_m[point + 1]
            if piece_end_m < from_m or piece_start_m > to_m:
                continue
            piece_m = piece_end_m - piece_start_m
            least_share = max((from_m - piece_start_m) / piece_m, 0.0)
            most_share = min((to_m - piece_start_m) / piece_m, 1.0)
            share, squared_m = project(graph.point_xyz, point, tours.xyz, fix, least_share, most_share)
            along_link_m = piece_start_m + share * piece_m
            along_segment_m = length_m - along_link_m if is_reversed else along_link_m
            offset_m = step_m + along_segment_m - start_m
            # Where a path doubles back both passes are equally near, and the router's choice decides.
            slack_used_m = max(low_m - offset_m, offset_m - high_m, 0)
            penalty = squared_m + SLACK_PENALTY_M * slack_used_m
            if penalty < least_penalty:
                best_offset_m = offset_m
                best_squared_m = squared_m
                least_penalty = penalty
        step_m += steps[step]["end"] - start_m
        step += 1
    return best_offset_m, best_squared_m


@lean_kernel
def _drop_lateness_without_clock(anchors: Array) -> None:
    """A device that reports by distance or on events has no schedule, so none of its reports is late."""
    punctual = 0
    for leg in range(1, len(anchors)):
        elapsed_s = (anchors[leg]["time_ms"] - anchors[leg - 1]["time_ms"]) / 1000
        punctual += abs(anchors[leg]["late_s"]) <= PUNCTUAL_SHARE * elapsed_s
    if punctual < LEAST_PUNCTUAL_SHARE * (len(anchors) - 1):
        for anchor in anchors:
            anchor["late_s"] = 0


@lean_kernel
def _make_monotonic(anchors: Array, block_means: Array, block_sizes: Array) -> None:
    """Pool the anchors that seem to go backward into blocks, and move each block's anchors to their mean."""
    blocks = 0
    for anchor in range(len(anchors)):
        mean_m = anchors[anchor]["offset_m"]
        size = 1
        while blocks > 0 and block_means[blocks - 1] > mean_m:
            blocks -= 1
            mean_m = (mean_m * size + block_means[blocks] * block_sizes[blocks]) / (size + block_sizes[blocks])
            size += block_sizes[blocks]
        block_means[blocks] = mean_m
        block_sizes[blocks] = size
        blocks += 1
    anchor = 0
    for block in range(blocks):
        for _ in range(block_sizes[block]):
            anchors[anchor]["offset_m"] = block_means[block]
            anchor += 1


@kernel
def points_along(graph: Graph, segments: Array, along_m: Array) -> Array:
    """Return the earth-centred metres, with shape (n, 3), of the places that lie `along_m` from the segments' starts.

    Example:
        middles = points_along(graph, segments, graph.length_m[segments] / 2)
        lon, lat = to_lon_lat(middles)
    """
    xyz = np.empty((len(segments), 3))
    for row, segment in enumerate(segments):
        along_link_m = graph.length_m[segment] - along_m[row] if graph.segment_reversed[segment] else along_m[row]
        point, share = point_at(graph, graph.segment_link[segment], along_link_m)
        interpolate_point(graph.point_xyz, point, share, xyz, row)
    return xyz
