"""Choose the likeliest chain among the routed legs, by the Viterbi algorithm with the built-in matcher's model.

A waypoint on the wrong road makes GraphHopper drive a loop to reach it. So legs that pass over one or two waypoints are
routed too. A leg's stride is how many waypoints it advances: 1, 2 or 3. A state of the model is a waypoint together
with the stride of the leg that reached it. A waypoint that is passed over keeps its time: it is later placed on the
chosen path like any other fix.

Costs here are in seconds of driving. `model.py` explains how they relate to scores in nats.
"""

from typing import NamedTuple

import numpy as np

from roadpulse.algorithms.matching.graphhopper.mapping import Legs, leads_to
from roadpulse.algorithms.matching.model import (
    LONGEST_SKIP_S,
    MOST_SKIPS,
    STRAIGHT_RATIO,
    Model,
    position_score,
    search_radius_m,
)
from roadpulse.algorithms.matching.paths import MATCHED, NO_ROUTE, STEP, Tours
from roadpulse.algorithms.matching.placing import nearest_on_path
from roadpulse.algorithms.roads.network import Graph, opposite_segment
from roadpulse.algorithms.trajectories.cleaning import TOP_SPEED_MPS
from roadpulse.core.compiled import Array, Record, kernel, lean_kernel
from roadpulse.core.geometry import distance

LONGEST_STRIDE = 3
# These two stand in place of a stride.
BROKEN = 0  # a new path begins at this waypoint
PASSED_OVER = -1

CRAWL_MPS = 4.0  # breaking the tour costs more than driving the straight line at this speed
STRAY_TIME_SHARE = 0.25  # a waypoint that lies far from the leg also costs this share of the leg's time
OVERLAP_M = 3.0  # a leg may begin this far behind the end of the one before, and still carry on from it


class _Trellis(NamedTuple):
    """The states. Each array has a row for each waypoint, and a column for BROKEN and for each stride."""

    leg: Array  # the leg that arrives, or -1 if none was routed
    cost: Array  # of the best chain that ends so
    previous_stride: Array  # by which that chain reached the start of the leg
    last_segment: Array  # on which it arrives, or -1


@kernel
def choose_paths(
    graph: Graph, model: Model, tours: Tours, waypoints: Array, legs: Legs, status: Array, noise_m: Array
) -> tuple[Array, ...]:
    """Return the fields of `Routes` for the likeliest chain of legs.

    `waypoints`, `status` and `noise_m` come from `choose_waypoints`. `status` is completed in place.
    """
    shape = (len(waypoints), LONGEST_STRIDE + 1)
    trellis = _Trellis(
        leg=np.full(shape, -1),
        cost=np.full(shape, np.inf),
        previous_stride=np.zeros(shape, np.int64),
        last_segment=np.full(shape, -1),
    )
    for leg in range(len(legs.origin)):
        trellis.leg[legs.target[leg], legs.target[leg] - legs.origin[leg]] = leg
    for waypoint in range(len(waypoints)):
        _score_waypoint(graph, model, tours, waypoints, legs, noise_m, trellis, waypoint)
    chosen_stride = _backtrack(trellis)
    step_first, steps, path_rows, offset_m = _join_legs(
        graph, tours, waypoints, legs, trellis.leg, chosen_stride, status
    )
    return step_first, steps, path_rows, offset_m, status, noise_m


@kernel
def _score_waypoint(
    graph: Graph, model: Model, tours: Tours, waypoints: Array, legs: Legs, noise_m: Array,
    trellis: _Trellis, waypoint: int,
) -> None:  # fmt: skip
    """Fill in one row of the trellis from the rows before it."""
    fix = waypoints[waypoint]["fix"]
    seconds_per_nat = _seconds_per_nat(model, tours, waypoints, waypoint)
    position_cost = seconds_per_nat * waypoints[waypoint]["score"]
    trellis.cost[waypoint, BROKEN] = position_cost
    begins_tour = waypoint == 0 or waypoints[waypoint - 1]["tour"] != waypoints[waypoint]["tour"]
    if begins_tour:
        return

    # Breaking must never be a short cut: it costs more than any likely drive over the same distance.
    straight_m = distance(tours.xyz, waypoints[waypoint - 1]["fix"], tours.xyz, fix)
    elapsed_s = (tours.time_ms[fix] - tours.time_ms[fix - 1]) / 1000
    likely_drive_s = max(straight_m / CRAWL_MPS, elapsed_s)
    break_s = (model.beam_nats + model.break_nats) * seconds_per_nat
    trellis.cost[waypoint, BROKEN] += trellis.cost[waypoint - 1].min() + break_s + likely_drive_s

    for stride in range(1, LONGEST_STRIDE + 1):
        leg = trellis.leg[waypoint, stride]
        if leg < 0:
            continue
        origin = waypoint - stride
        steps = legs.steps[legs.step_first[leg] : legs.step_first[leg + 1]]
        leg_cost = position_cost + _leg_cost(graph, model, tours, waypoints, steps, noise_m[fix], origin, waypoint)
        for previous_stride in range(LONGEST_STRIDE + 1):
            cost = leg_cost + trellis.cost[origin, previous_stride]
            arrived_on = trellis.last_segment[origin, previous_stride]
            if arrived_on >= 0 and len(steps) > 0 and opposite_segment(graph, arrived_on) == steps[0]["segment"]:
                cost += model.u_turn_nats * seconds_per_nat
            if cost < trellis.cost[waypoint, stride]:
                trellis.cost[waypoint, stride] = cost
                trellis.previous_stride[waypoint, stride] = previous_stride
                trellis.last_segment[waypoint, stride] = steps[-1]["segment"] if len(steps) > 0 else arrived_on


@lean_kernel
def _seconds_per_nat(model: Model, tours: Tours, waypoints: Array, waypoint: int) -> float:
    """By the time since the fix before. A tour's first fix has none, and goes by the time to the next."""
    second_fix = tours.first[waypoints[waypoint]["tour"]] + 1
    fix = max(waypoints[waypoint]["fix"], second_fix)
    return model.detour_s + model.detour_per_s * (tours.time_ms[fix] - tours.time_ms[fix - 1]) / 1000


@lean_kernel
def _leg_cost(
    graph: Graph, model: Model, tours: Tours, waypoints: Array, steps: Array, noise_m: float, origin: int, target: int
) -> float:
    """The cost of driving a leg and of the waypoints that it passes over. It is infinite if the leg is impossible."""
    leg_m = 0.0
    cost = 0.0
    for step in steps:
        step_m = step["end"] - step["start"]
        leg_m += step_m
        cost += step_m / graph.length_m[step["segment"]] * graph.cost_s[step["segment"]]
    first_fix = waypoints[origin]["fix"]
    last_fix = waypoints[target]["fix"]
    elapsed_s = (tours.time_ms[last_fix] - tours.time_ms[first_fix]) / 1000
    radius_m = search_radius_m(noise_m)

    strays = 0  # the fixes on the way that lie too far from the leg
    for waypoint in range(origin + 1, target):
        _, squared_m = nearest_on_path(graph, tours, waypoints[waypoint]["fix"], steps, 0, 0.0, 0.0, leg_m, 0.0)
        seconds_per_nat = _seconds_per_nat(model, tours, waypoints, waypoint)
        if squared_m <= radius_m**2:
            cost += seconds_per_nat * position_score(model, squared_m, noise_m)
        else:
            cost += seconds_per_nat * model.skip_nats + STRAY_TIME_SHARE * elapsed_s
            strays += 1
    for fix in range(first_fix + 1, last_fix):
        if _is_off_road(waypoints, origin, target, fix, tours, model.thinning_noises * noise_m):
            strays += 1

    if strays > MOST_SKIPS or (strays > 0 and elapsed_s > LONGEST_SKIP_S):
        return np.inf
    # A run of strays may be a road that the map lacks, so it is bridged only by a straight line of road.
    is_straight = leg_m <= STRAIGHT_RATIO * distance(tours.xyz, first_fix, tours.xyz, last_fix) + noise_m
    if strays > 1 and not is_straight:
        return np.inf
    if leg_m > TOP_SPEED_MPS * elapsed_s + radius_m:
        return np.inf
    return cost


@lean_kernel
def _is_off_road(waypoints: Array, origin: int, target: int, fix: int, tours: Tours, spacing_m: float) -> bool:
    """Whether a fix between two waypoints is neither a waypoint itself nor was thinned away beside one."""
    for waypoint in range(origin, target):
        waypoint_fix = waypoints[waypoint]["fix"]
        if waypoint_fix <= fix and distance(tours.xyz, fix, tours.xyz, waypoint_fix) < spacing_m:
            return False
    return True


@kernel
def _backtrack(trellis: _Trellis) -> Array:
    """For each waypoint, the stride by which the best chain reaches it, or BROKEN, or PASSED_OVER."""
    chosen_stride = np.full(len(trellis.cost), PASSED_OVER)
    waypoint = len(trellis.cost) - 1
    while waypoint >= 0:
        # A path ends at this waypoint, in its best state. Follow that path back to where it begins.
        stride = int(np.argmin(trellis.cost[waypoint]))
        while stride != BROKEN:
            chosen_stride[waypoint] = stride
            previous_stride = trellis.previous_stride[waypoint, stride]
            waypoint -= stride
            stride = previous_stride
        chosen_stride[waypoint] = BROKEN
        waypoint -= 1
    return chosen_stride


@kernel
def _join_legs(
    graph: Graph, tours: Tours, waypoints: Array, legs: Legs, leg_into: Array, chosen_stride: Array, status: Array
) -> tuple[Array, Array, Array, Array]:
    """Join the chosen legs into paths, and complete `status`. Returns the first four fields of `Routes`."""
    step_first = np.zeros(len(waypoints) + 1, np.int64)
    steps = np.empty(len(legs.steps), STEP)
    path_rows = np.empty((len(waypoints), 2), np.int64)
    offset_m = np.full(len(status), np.nan)
    paths = 0
    count = 0
    path_m = 0.0
    is_path_open = False
    for waypoint in range(len(waypoints)):
        fix = waypoints[waypoint]["fix"]
        stride = chosen_stride[waypoint]
        if stride == BROKEN:
            status[fix] = NO_ROUTE  # until a leg from here claims it
            is_path_open = False
            continue
        status[fix] = MATCHED
        if stride == PASSED_OVER:
            continue

        leg = leg_into[waypoint, stride]
        origin_fix = waypoints[waypoint - stride]["fix"]
        for step in legs.steps[legs.step_first[leg] : legs.step_first[leg + 1]]:
            if not is_path_open:
                is_path_open = True
                path_rows[paths, 0] = origin_fix
                paths += 1
                offset_m[origin_fix] = 0.0
                status[origin_fix] = MATCHED
                steps[count] = step
                count += 1
                path_m = step["end"] - step["start"]
            elif _can_follow(graph, steps[count - 1], step):
                count, added_m = _extend_path(graph, steps, count, step)
                path_m += added_m
            else:
                is_path_open = False
                break
            step_first[paths] = count

        if is_path_open:
            offset_m[fix] = path_m
            # The fixes that were thinned away after this one belong to its path.
            tour_end = tours.first[waypoints[waypoint]["tour"] + 1]
            end = fix + 1
            while end < tour_end and status[end] == MATCHED:
                end += 1
            path_rows[paths - 1, 1] = end
        else:
            status[fix] = NO_ROUTE
    return step_first[: paths + 1], steps[:count], path_rows[:paths], offset_m


@lean_kernel
def _can_follow(graph: Graph, last: Record, step: Record) -> bool:
    is_same_link = graph.segment_link[last["segment"]] == graph.segment_link[step["segment"]]
    return is_same_link or leads_to(graph, last["segment"], step["segment"])


@lean_kernel
def _extend_path(graph: Graph, steps: Array, count: int, step: Record) -> tuple[int, float]:
    """Add a step to the path. Returns the new number of steps, and the metres by which the path grew."""
    last = steps[count - 1]
    last_length_m = graph.length_m[last["segment"]]
    old_end_m = last["end"]
    if last["segment"] == step["segment"] and step["start"] > last["end"] - OVERLAP_M:
        last["end"] = max(last["end"], step["end"])
        return count, last["end"] - old_end_m
    steps[count] = step
    turns_round = opposite_segment(graph, last["segment"]) == step["segment"]
    if turns_round:
        steps[count]["start"] = min(last_length_m - last["end"], step["end"])
    else:
        last["end"] = last_length_m
        steps[count]["start"] = 0.0
    return count + 1, last["end"] - old_end_m + step["end"] - steps[count]["start"]
