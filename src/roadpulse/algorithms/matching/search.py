"""One step of the hidden Markov model: find the best way to reach each candidate of a fix.

The sources are the states of the earlier fixes, and the targets are the candidates of this fix in each open direction.
The usual method routes every source to every target. But our cost of a leg adds up along its path. So one A* search
(Hart, Nilsson and Raphael, 1968), started from all sources at once with their scores as head starts, does the same
work. Its heuristic is an expected speed and not a strict bound, which gives up a guarantee for a much smaller search.
An edge is queued by its end, so one that leads away from the fix is seldom taken from the queue.

`road` always names the EDGE record of an edge. Costs here are in seconds of driving. `model.py` explains how they
relate to scores in nats.
"""

import math
from typing import NamedTuple

import numpy as np

from roadpulse.algorithms.matching import heap
from roadpulse.algorithms.matching.model import Model, position_score
from roadpulse.algorithms.matching.workspace import (
    NO_ORIGIN,
    ONWARD,
    SETTLED,
    STAYED,
    TURNED,
    Workspace,
    how_begun,
    source_number,
)
from roadpulse.algorithms.roads.network import Graph, opposite_segment, prefetch_onward, segment_of
from roadpulse.core.compiled import Array, Record, lean_kernel, unsigned

# A source is queued as if the rest of its way were motorway. By the leg's own heuristic, one that first leads away from
# the fix would never be tried.
MOTORWAY_S_PER_M = 1 / 25


class Leg(NamedTuple):
    """The settings of one search, which leads up to the fix `fix`."""

    number: int  # differs from that of every earlier search, and from 0
    fix: int
    fix_xyz: tuple[np.float32, np.float32, np.float32]  # like the ends of the edges
    sources: int  # how many there are in the workspace
    targets: int
    seconds_per_nat: float
    noise_m: float
    radius_m: float  # the targets lie this near to the fix
    open_sky_factor: float  # on the cost of the segments outside tunnels
    heuristic_s_per_m: float  # the pace at which the rest of the way is expected to go
    beam_s: float  # the widest beam of any source
    break_beam_s: float  # the beam for a state that begins a new path
    break_cost: float  # beyond this cost, breaking the tour is better


class _Bounds(NamedTuple):
    """What decides whether a path is worth following."""

    best_cost: float  # of all arrivals so far
    highest_key: float  # that can still be of use
    least_position_cost: float  # every arrival adds at least this


@lean_kernel
def search_leg(graph: Graph, model: Model, work: Workspace, states: Array, leg: Leg) -> float:
    """Leave the best arrival in each of the workspace's targets, and return the least cost of all, in seconds."""
    best_cost = np.inf
    least_position_cost = np.inf
    for number in range(leg.targets):
        target = work.targets[number]
        work.target_of[target["segment"]] = number + 1
        best_cost = min(best_cost, target["cost"])
        least_position_cost = min(least_position_cost, target["position_cost"])

    labelled, best_cost = _leave_sources(graph, model, work, states, leg, best_cost)
    queued = labelled
    bounds = _Bounds(best_cost, _highest_useful_key(work, leg, best_cost), least_position_cost)
    while queued > 0 and work.queue[0]["key"] <= bounds.highest_key:
        path = work.labels[heap.least_number(work.queue)]
        if path["entered"] > 0:  # a source's own edge is not marked, so that a path can come round to it
            visit = work.visits[path["edge"]]
            if visit["cost"] == SETTLED:  # by a better path, which was queued later
                queued = heap.drop_least(work.queue, queued)
                continue
            visit["cost"] = SETTLED
        labelled, queued, bounds = _take_turns(graph, model, work, leg, labelled, queued, bounds)

    for number in range(leg.targets):
        work.target_of[work.targets[number]["segment"]] = 0
    return bounds.best_cost


@lean_kernel
def is_within_beam(work: Workspace, leg: Leg, target: Record, best_cost: float) -> bool:
    """Return whether a target's arrival is near enough to the best one to be kept as a state."""
    if target["origin"] == NO_ORIGIN:
        beam_s = leg.break_beam_s
    else:
        beam_s = work.sources[source_number(target["origin"])]["beam_s"]
    is_too_costly = target["cost"] > best_cost + beam_s
    return not is_too_costly


@lean_kernel
def _cost_s(graph: Graph, leg: Leg, segment: int) -> float:
    if leg.open_sky_factor == 1 or graph.is_covered[segment]:
        return graph.cost_s[segment]
    return leg.open_sky_factor * graph.cost_s[segment]


@lean_kernel
def _leave_sources(
    graph: Graph, model: Model, work: Workspace, states: Array, leg: Leg, best_cost: float
) -> tuple[int, float]:
    """Queue the drive from each source to the end of its segment, both onward and after turning round.

    Returns how many labels that made, and the best cost so far.
    """
    labelled = 0
    pace_s_per_m = min(leg.heuristic_s_per_m, MOTORWAY_S_PER_M)
    u_turn_s = model.u_turn_nats * leg.seconds_per_nat
    for origin in range(2 * leg.sources):
        source = work.sources[source_number(origin)]
        has_turned = how_begun(origin) == TURNED
        cost = source["cost"] + u_turn_s if has_turned else source["cost"]
        if cost > min(best_cost + source["beam_s"], leg.break_cost):
            continue
        edge = states[source["state"]]["edge"]
        along_m = states[source["state"]]["along_m"]
        segment = segment_of(graph, edge)
        if has_turned:
            segment = opposite_segment(graph, segment)
            if segment < 0:
                continue
            edge = segment
            along_m = graph.edges[edge]["length_m"] - along_m
        if work.target_of[segment]:
            best_cost = min(best_cost, _stay_on_segment(graph, model, work, leg, origin, edge, along_m, cost))

        road = graph.edges[edge]
        share_left = 1 - along_m / road["length_m"]
        label = work.labels[labelled]
        label["cost"] = cost + share_left * _cost_s(graph, leg, segment)
        label["metres"] = share_left * road["length_m"]
        label["free_s"] = share_left * road["free_s"]
        label["remaining_m"] = _remaining_m(road, leg)
        label["edge"] = edge
        label["entered"] = 0
        label["origin"] = origin
        heap.push(work.queue, labelled, label["cost"] + label["remaining_m"] * pace_s_per_m, labelled)
        labelled += 1
    return labelled, best_cost


@lean_kernel
def _stay_on_segment(
    graph: Graph, model: Model, work: Workspace, leg: Leg, origin: int, edge: int, along_m: float, cost: float
) -> float:
    """Try to reach the target on the source's own segment. Returns that target's best cost."""
    segment = segment_of(graph, edge)
    target = work.targets[work.target_of[segment] - 1]
    ahead_m = target["along_m"] - along_m
    if ahead_m < 0 and how_begun(origin) == ONWARD:
        # A fix behind the vehicle is noise. The vehicle holds its place, and pays for its distance from the fix.
        if -ahead_m > leg.radius_m:
            return target["cost"]
        vehicle_m = along_m
        cost += leg.seconds_per_nat * position_score(model, target["squared_m"] + ahead_m * ahead_m, leg.noise_m)
        cost += target["device_cost"]
    else:
        vehicle_m = target["along_m"]
        road = graph.edges[edge]
        share = abs(ahead_m) / road["length_m"]
        source = work.sources[source_number(origin)]
        cost += share * _cost_s(graph, leg, segment) + target["position_cost"]
        cost += _speeding_cost(model, leg, source, abs(ahead_m), share * road["free_s"])
    if cost < target["cost"]:
        _set_arrival(target, cost, vehicle_m, edge, origin, STAYED)
    return target["cost"]


@lean_kernel
def _arrival_cost(
    model: Model, leg: Leg, source: Record, path: Record, turn_s: float, road: Record, road_s: float, target: Record
) -> float:
    """The cost of a path that turns into the target's edge, and goes on to the target. The edge costs `road_s`."""
    share = target["along_m"] / road["length_m"]
    metres = path["metres"] + target["along_m"]
    free_s = path["free_s"] + share * road["free_s"]
    cost = path["cost"] + turn_s + share * road_s + target["position_cost"]
    return cost + _speeding_cost(model, leg, source, metres, free_s)


@lean_kernel
def _set_arrival(target: Record, cost: float, vehicle_m: float, edge: int, origin: int, parent: int) -> None:
    target["cost"] = cost
    target["vehicle_m"] = vehicle_m
    target["edge"] = edge
    target["origin"] = origin
    target["parent"] = parent


@lean_kernel
def _remaining_m(road: Record, leg: Leg) -> float:
    """The least distance from the end of an edge to any target."""
    x, y, z = leg.fix_xyz
    straight_m = math.sqrt((road["end_x"] - x) ** 2 + (road["end_y"] - y) ** 2 + (road["end_z"] - z) ** 2)
    return max(straight_m - leg.radius_m, 0)


@lean_kernel
def _take_turns(
    graph: Graph, model: Model, work: Workspace, leg: Leg, labelled: int, queued: int, bounds: _Bounds
) -> tuple[int, int, _Bounds]:
    """Take the first path out of the queue, and go on from it: to the targets on the next edges, and to their ends.

    Returns the new number of labels, the new size of the queue, and the new bounds.
    """
    parent = heap.least_number(work.queue)
    path = work.labels[parent]
    source = work.sources[source_number(path["origin"])]
    # The price of speeding can only grow from here, so this much of it is certain.
    speeding_s = _speeding_cost(model, leg, source, path["metres"] + path["remaining_m"], path["free_s"])
    # A source takes its first turn under its whole beam, since one long segment may bring it to a target.
    beam_at_m = path["remaining_m"] if path["entered"] > 0 else 0
    spare_s = _highest_key_at(model, source, bounds, beam_at_m) - speeding_s - work.queue[0]["key"]

    first_child = labelled
    road_before = graph.edges[path["edge"]]
    for turn in range(road_before["first_turn"], road_before["end_turn"]):
        is_u_turn = graph.turn_cost_s[turn] < 0
        turn_s = model.u_turn_nats * leg.seconds_per_nat if is_u_turn else graph.turn_cost_s[turn]
        if turn_s > spare_s:
            continue
        edge = unsigned(graph.turn_edge[turn])
        road = graph.edges[edge]
        segment = segment_of(graph, edge)
        road_s = _cost_s(graph, leg, segment)
        if work.target_of[segment]:
            target = work.targets[work.target_of[segment] - 1]
            cost = _arrival_cost(model, leg, source, path, turn_s, road, road_s, target)
            if cost < target["cost"]:
                _set_arrival(target, cost, target["along_m"], edge, path["origin"], parent)
                best_cost = min(bounds.best_cost, cost)
                bounds = _Bounds(best_cost, _highest_useful_key(work, leg, best_cost), bounds.least_position_cost)

        visit = work.visits[edge]
        cost = path["cost"] + turn_s + road_s
        if (visit["leg"] == leg.number) & (np.float32(cost) >= visit["cost"]):  # one branch is quicker than two
            continue
        remaining_m = _remaining_m(road, leg)
        key = cost + remaining_m * leg.heuristic_s_per_m
        if key > _highest_key_at(model, source, bounds, remaining_m) or labelled == len(work.labels):
            continue
        prefetch_onward(graph, edge)
        visit["cost"] = cost
        visit["leg"] = leg.number
        _extend(path, parent, edge, road, cost, remaining_m, work.labels[unsigned(labelled)])
        if labelled == first_child:  # the path is still in the queue, and gives its place to this one
            heap.replace_least(work.queue, queued, key, labelled)
        else:
            queued = heap.push(work.queue, queued, key, labelled)
        labelled += 1
    if labelled == first_child:
        queued = heap.drop_least(work.queue, queued)
    return labelled, queued, bounds


@lean_kernel
def _extend(path: Record, parent: int, edge: int, road: Record, cost: float, remaining_m: float, label: Record) -> None:
    """Make `label` the path that follows `path`, whose label has the number `parent`, and then drives the edge."""
    label["cost"] = cost
    label["metres"] = path["metres"] + road["length_m"]
    label["free_s"] = path["free_s"] + road["free_s"]
    label["remaining_m"] = remaining_m
    label["edge"] = edge
    label["entered"] = path["entered"] + 1
    label["parent"] = parent
    label["origin"] = path["origin"]


@lean_kernel
def _speeding_cost(model: Model, leg: Leg, source: Record, metres: float, free_s: float) -> float:
    """The price of a path that is long for the time that the leg took. It is infinite if the path is impossible."""
    if metres > source["reach_m"]:
        return np.inf
    tolerated = model.tolerated_speed_ratio
    allowed_s = source["elapsed_s"] + 1  # a second is allowed for rounded times
    if free_s <= tolerated * allowed_s:
        return 0.0
    speed_ratio = free_s / allowed_s
    # Going straight never counts as speeding: on some maps a motorway is tagged as a lane.
    detour_ratio = tolerated * metres / (source["straight_m"] + leg.radius_m)
    return leg.seconds_per_nat * model.speeding_nats * max(min(speed_ratio, detour_ratio) - tolerated, 0)


@lean_kernel
def _highest_key_at(model: Model, source: Record, bounds: _Bounds, remaining_m: float) -> float:
    """The highest key with which a path from this source is still followed.

    The source's beam narrows with the distance from the fix. At full width it would flood whole districts.
    """
    beam_s = source["beam_s"] * max(1 - remaining_m * (1 / model.beam_reach_m), 0)
    return min(bounds.highest_key, bounds.best_cost + beam_s - bounds.least_position_cost)


@lean_kernel
def _highest_useful_key(work: Workspace, leg: Leg, best_cost: float) -> float:
    """The highest key of a path that could still improve a target, and be within the beam."""
    worst_kept = best_cost + leg.beam_s
    highest_key = -1.0
    for number in range(leg.targets):
        target = work.targets[number]
        highest_key = max(highest_key, min(target["cost"], worst_kept) - target["position_cost"])
    return highest_key
