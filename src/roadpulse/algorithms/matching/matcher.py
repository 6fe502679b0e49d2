"""The built-in router: a hidden Markov model over directed segments, solved by the Viterbi algorithm with a beam.

The model is that of Newson and Krumm (2009), "Hidden Markov map matching through noise and sparseness". The states of a
fix are its candidates on the roads. A state is likelier the nearer it is to the fix, and the cheaper the route from the
state before. We depart from the paper in three ways:

- A route is scored by its driving cost, not by how its length differs from the straight line. `search.py` relies on it.
- The position error follows Student's t, with a noise that is estimated for each tour.
- Skipping a fix, turning round and breaking the tour are moves like any other, each with its price. So an outlier, a
  missing road or a one-way driven backward costs the legs around it and never the tour.
"""

from dataclasses import dataclass

import numpy as np

from roadpulse.algorithms.matching.candidates import (
    CANDIDATE,
    MOST_CANDIDATES,
    estimate_noise,
    find_candidates,
    heading_cosine,
    is_underground,
)
from roadpulse.algorithms.matching.gaps import follows_long_silence, missed_reports
from roadpulse.algorithms.matching.model import (
    FARTHEST_LOST_TIME_M,
    LONGEST_SKIP_S,
    LOST_TIME_RATIO,
    MOST_SKIPS,
    STRAIGHT_RATIO,
    Model,
    fix_noise_m,
    heading_score,
    position_score,
    search_radius_m,
)
from roadpulse.algorithms.matching.paths import OFF_ROAD, OUTLIER, STEP, Routes, Tours
from roadpulse.algorithms.matching.search import Leg, is_within_beam, search_leg
from roadpulse.algorithms.matching.trace import trace_paths
from roadpulse.algorithms.matching.workspace import (
    BROKEN,
    MOST_TARGETS,
    NO_ORIGIN,
    STATE,
    STAYED,
    Workspace,
    how_begun,
    new_workspace,
    source_number,
)
from roadpulse.algorithms.roads.network import Graph, Roads, prefetch_onward
from roadpulse.algorithms.trajectories.cleaning import TOP_SPEED_MPS
from roadpulse.core.arrays import with_room
from roadpulse.core.compiled import Array, kernel, lean_kernel
from roadpulse.core.geometry import distance
from roadpulse.core.prefetch import prefetch

INITIAL_ROOM = 4096  # of the arrays that grow as needed
LIKELY_DETOUR_RATIO = 1.5  # a likely drive is at most this many times the straight line
SKIPPED_TIME_SHARE = 0.5  # skipping a fix also costs this share of the time since that fix

# A column of the Viterbi trellis: one of the fixes that steer the route, with its states.
COLUMN = np.dtype(
    [
        ("first_state", "i8"),
        ("end_state", "i8"),
        ("fix", "i8"),
        ("last_fix", "i8"),  # the last one that was thinned away after it, or else the fix itself
    ]
)


@dataclass(frozen=True)
class Matcher:
    """The built-in `Router`. It needs nothing but the map.

    Example:
        routes = Matcher().route(tours, roads)
        paths, rows, status = place_fixes(roads.graph, tours, routes)
    """

    model: Model = Model()  # noqa: RUF009 - a tuple

    most_tasks = None
    uses_own_costs = False

    def for_tasks(self, tasks: int) -> "Matcher":
        """Return this same matcher, since tasks share nothing."""
        return self

    def check(self, roads: Roads) -> None:
        """Do nothing, since it can route on any roads."""

    def route(self, tours: Tours, roads: Roads) -> Routes:
        """Return the likeliest paths of the tours, and what became of each fix."""
        return Routes(*_match_tours(roads.graph, self.model, new_workspace(roads.graph), tours))


@kernel
def _match_tours(graph: Graph, model: Model, work: Workspace, tours: Tours) -> tuple[Array, ...]:
    """The fields of `Routes`."""
    fixes = len(tours.time_ms)
    step_first = np.zeros(fixes + 1, np.int64)
    steps = np.empty(fixes + 16, STEP)
    path_rows = np.empty((fixes, 2), np.int64)
    offset_m = np.full(fixes, np.nan)
    status = np.zeros(fixes, np.uint8)
    noise_m = np.empty(fixes, np.float32)
    paths = 0

    # These are reused for each tour.
    candidates = np.empty(MOST_CANDIDATES, CANDIDATE)
    columns = np.empty(fixes, COLUMN)
    states = np.empty(INITIAL_ROOM, STATE)
    vias = np.empty(INITIAL_ROOM, np.int32)  # the edges that were entered on the way to each state

    for tour in range(len(tours.first) - 1):
        first, end = tours.first[tour], tours.first[tour + 1]
        tour_noise_m = estimate_noise(graph, tours, first, end)
        noise_m[first:end] = tour_noise_m
        column_count = _thin_fixes(tours, first, end, model.thinning_noises * tour_noise_m, columns)
        state_count = 0
        via_count = 0
        best_state = -1  # of the latest fix that has any
        for column in range(column_count):
            fix = columns[column]["fix"]
            columns[column]["first_state"] = state_count
            own_noise_m = fix_noise_m(tour_noise_m, tours.device[fix]["accuracy_m"])
            found = find_candidates(graph, tours, fix, search_radius_m(own_noise_m), candidates)
            status[fix] = OUTLIER if found else OFF_ROAD  # until a path claims it
            if found:
                leg, base_score = _prepare_leg(
                    graph, model, work, tours, states, columns, column, candidates, found, own_noise_m, best_state
                )
                best_cost = search_leg(graph, model, work, states, leg)
                new_vias = _count_vias(work, leg, best_cost)
                if state_count + MOST_TARGETS > len(states) or via_count + new_vias > len(vias):
                    states = with_room(states, state_count + MOST_TARGETS)
                    vias = with_room(vias, via_count + new_vias)
                state_count, best_state = _keep_states(
                    work, leg, best_cost, base_score, states, state_count, vias, via_count, best_state
                )
                via_count += new_vias
            columns[column]["end_state"] = state_count
        steps, paths = trace_paths(
            graph, states, vias, best_state, end, offset_m, status, step_first, steps, path_rows, paths
        )
    return step_first[: paths + 1], steps[: step_first[paths]], path_rows[:paths], offset_m, status, noise_m


@lean_kernel
def _thin_fixes(tours: Tours, first: int, end: int, spacing_m: float, columns: Array) -> int:
    """Give a column to each fix that may end a path, or that is far enough from the last. Returns how many.

    Fixes closer than the noise say nothing about the route, and would let the rate of reporting decide it.
    """
    count = 0
    for fix in range(first, end):
        is_tour_end = fix == first or fix == end - 1
        is_end = is_tour_end or follows_long_silence(tours, fix + 1)
        if is_end or distance(tours.xyz, fix, tours.xyz, columns[count - 1]["fix"]) >= spacing_m:
            columns[count]["fix"] = fix
            count += 1
        columns[count - 1]["last_fix"] = fix
    return count


@lean_kernel
def _prepare_leg(
    graph: Graph, model: Model, work: Workspace, tours: Tours, states: Array, columns: Array, column: int,
    candidates: Array, found: int, noise_m: float, best_state: int,
) -> tuple[Leg, float]:  # fmt: skip
    """Set out a column's sources and targets. Returns the leg, and the score in nats that a cost of 0 stands for."""
    fix = columns[column]["fix"]
    elapsed_s = (tours.time_ms[fix] - tours.time_ms[fix - 1]) / 1000 if column > 0 else 0.0
    seconds_per_nat = model.detour_s + model.detour_per_s * elapsed_s
    density = 1 / (1 + (elapsed_s / model.dense_s) ** 2)  # 1 for the briefest legs, and falling toward 0
    beam_nats = model.beam_nats + density * model.dense_beam_nats
    targets, slowest_s_per_m = _list_targets(
        graph, model, work, tours, fix, candidates, found, noise_m, seconds_per_nat
    )
    open_sky_factor = model.open_sky_factor if missed_reports(tours, fix) else 1.0

    sources = 0
    base_score = 0.0
    break_cost = 0.0
    heuristic_mps = model.heuristic_margin_mps
    if best_state >= 0:
        sources = _list_sources(model, work, tours, states, columns, column, noise_m, seconds_per_nat)
        best_score = states[best_state]["score"]
        base_score = best_score
        for number in range(sources):
            base_score = min(base_score, work.sources[number]["cost"])
        previous = columns[column - 1]
        previous_has_states = previous["first_state"] < previous["end_state"]
        for number in range(sources):
            source = work.sources[number]
            behind_nats = source["cost"] - base_score
            source["cost"] = behind_nats * seconds_per_nat
            # A runner-up may stay as far behind as it is, but no fix is skipped to keep one.
            if previous_has_states and source["state"] < previous["first_state"]:
                source["beam_s"] = seconds_per_nat * model.beam_nats
            else:
                source["beam_s"] = seconds_per_nat * min(beam_nats, model.beam_nats + behind_nats)

        straight_m = distance(tours.xyz, states[best_state]["fix"], tours.xyz, fix)
        straight_mps = min(straight_m / elapsed_s, TOP_SPEED_MPS)
        brief_margin_mps = model.brief_margin_mps / (1 + (elapsed_s / model.brief_s) ** 2)
        heuristic_mps += straight_mps + brief_margin_mps

        # Breaking must never be a short cut: it costs more than any likely drive over the same distance.
        break_nats = best_score - base_score + beam_nats + model.break_nats
        likely_drive_s = max(LIKELY_DETOUR_RATIO * straight_m * slowest_s_per_m, elapsed_s)
        break_cost = break_nats * seconds_per_nat + open_sky_factor * likely_drive_s

    # Until the search finds something better, each target is reached by breaking the tour.
    for number in range(targets):
        work.targets[number]["cost"] = break_cost + work.targets[number]["position_cost"]
    leg = Leg(
        number=fix + 1,
        fix=fix,
        fix_xyz=(np.float32(tours.xyz[fix, 0]), np.float32(tours.xyz[fix, 1]), np.float32(tours.xyz[fix, 2])),
        sources=sources,
        targets=targets,
        seconds_per_nat=seconds_per_nat,
        noise_m=noise_m,
        radius_m=search_radius_m(noise_m),
        open_sky_factor=open_sky_factor,
        # Dearer roads would widen the search, and so would a hope for more speed than any road allows.
        heuristic_s_per_m=max(open_sky_factor / heuristic_mps, work.least_s_per_m),
        beam_s=beam_nats * seconds_per_nat,
        break_beam_s=model.beam_nats * seconds_per_nat,
        break_cost=break_cost,
    )
    return leg, base_score


@lean_kernel
def _list_targets(
    graph: Graph, model: Model, work: Workspace, tours: Tours, fix: int,
    candidates: Array, found: int, noise_m: float, seconds_per_nat: float,
) -> tuple[int, float]:  # fmt: skip
    """Make a target of each open direction of each candidate.

    Returns how many there are, and the free-flow seconds a metre on the slowest of their roads.
    """
    count = 0
    slowest_s_per_m = 0.0
    for slot in range(found):
        candidate = candidates[slot]
        distance_nats = position_score(model, candidate["squared_m"], noise_m)
        forward_cosine = heading_cosine(graph, tours, fix, candidate)
        for backward in range(2):
            segment = graph.link_segments[candidate["link"], backward]
            if segment < 0:
                continue
            road = graph.edges[segment]
            along_m = max(road["length_m"] - candidate["along_m"], 0) if backward else candidate["along_m"]
            device_nats = model.covered_nats if is_underground(graph, segment, along_m) else 0.0
            if not np.isnan(forward_cosine):
                device_nats += heading_score(model, -forward_cosine if backward else forward_cosine)
            target = work.targets[count]
            target["along_m"] = along_m
            target["vehicle_m"] = along_m
            target["squared_m"] = candidate["squared_m"]
            target["device_cost"] = seconds_per_nat * device_nats
            target["position_cost"] = seconds_per_nat * (distance_nats + device_nats)
            target["segment"] = segment
            target["edge"] = segment
            target["origin"] = NO_ORIGIN
            target["parent"] = STAYED
            slowest_s_per_m = max(slowest_s_per_m, road["free_s"] / road["length_m"])
            count += 1
            _prefetch_target(graph, work, segment)
    return count, slowest_s_per_m


@lean_kernel
def _prefetch_target(graph: Graph, work: Workspace, segment: int) -> None:
    """Start to load what this search will read when it reaches the segment, and the next when it sets out from it."""
    prefetch(graph.cost_s, segment)
    prefetch(work.visits, segment)
    prefetch(graph.segment_link, segment)
    prefetch(graph.segment_reversed, segment)
    prefetch_onward(graph, segment)


@lean_kernel
def _list_sources(
    model: Model, work: Workspace, tours: Tours, states: Array, columns: Array, column: int,
    noise_m: float, seconds_per_nat: float,
) -> int:  # fmt: skip
    """Make sources of the states of the column before, and at a price of those before it. Returns how many.

    Each source's `cost` is left as a score in nats, for the caller to convert.
    """
    fix = columns[column]["fix"]
    count = 0
    skip_nats = 0.0
    for skips in range(min(MOST_SKIPS + 1, column)):
        earlier = columns[column - 1 - skips]
        elapsed_s = (tours.time_ms[fix] - tours.time_ms[earlier["last_fix"]]) / 1000
        if skips > 0 and elapsed_s > LONGEST_SKIP_S:
            break
        slack_m = search_radius_m(noise_m) + distance(tours.xyz, earlier["fix"], tours.xyz, earlier["last_fix"])
        straight_m = distance(tours.xyz, earlier["fix"], tours.xyz, fix)
        reach_m = TOP_SPEED_MPS * elapsed_s + slack_m
        lost_time_nats = 0.0
        if skips == 0 and reach_m < LOST_TIME_RATIO * straight_m and straight_m < FARTHEST_LOST_TIME_M:
            # Even the straight line is nearly or wholly too fast, so it may be the clock that is wrong.
            lost_time_nats = model.lost_time_nats if straight_m > reach_m else 0.0
            reach_m = LOST_TIME_RATIO * straight_m
        if skips > 1:
            # A run of strays may be a road that the map lacks, so it is bridged only by a straight line of road.
            reach_m = min(reach_m, STRAIGHT_RATIO * straight_m + noise_m)
        for state in range(earlier["first_state"], earlier["end_state"]):
            source = work.sources[count]
            source["cost"] = states[state]["score"] + skip_nats + lost_time_nats
            source["state"] = state
            source["elapsed_s"] = elapsed_s
            source["reach_m"] = reach_m
            source["straight_m"] = straight_m
            count += 1
        if earlier["end_state"] > earlier["first_state"]:  # a fix with no road is skipped for free
            skip_nats += model.skip_nats + SKIPPED_TIME_SHARE * elapsed_s / seconds_per_nat
    return count


@lean_kernel
def _count_vias(work: Workspace, leg: Leg, best_cost: float) -> int:
    """How many edges `_keep_states` will add to `vias`."""
    count = 0
    for number in range(leg.targets):
        target = work.targets[number]
        if target["parent"] != STAYED and is_within_beam(work, leg, target, best_cost):
            count += 1 + work.labels[target["parent"]]["entered"]
    return count


@lean_kernel
def _keep_states(
    work: Workspace, leg: Leg, best_cost: float, base_score: float,
    states: Array, state_count: int, vias: Array, via_count: int, previous_best: int,
) -> tuple[int, int]:  # fmt: skip
    """Store each target within the beam as a state. Returns the new number of states, and the best of the new ones."""
    best_state = state_count
    for number in range(leg.targets):
        target = work.targets[number]
        if not is_within_beam(work, leg, target, best_cost):
            continue
        state = states[state_count]
        state["score"] = base_score + target["cost"] / leg.seconds_per_nat
        state["along_m"] = target["vehicle_m"]
        state["fix"] = leg.fix
        state["edge"] = target["edge"]
        if target["origin"] == NO_ORIGIN:
            state["previous"] = previous_best
            state["how"] = BROKEN
        else:
            state["previous"] = work.sources[source_number(target["origin"])]["state"]
            state["how"] = how_begun(target["origin"])

        # The next search overwrites the labels, so the way here is copied out now.
        state["via_first"] = via_count
        if target["parent"] != STAYED:
            vias[via_count] = target["edge"]
            via_count += 1
            label = work.labels[target["parent"]]
            for _ in range(label["entered"]):
                vias[via_count] = label["edge"]
                via_count += 1
                label = work.labels[label["parent"]]
        state["via_count"] = via_count - state["via_first"]

        if state["score"] < states[best_state]["score"]:
            best_state = state_count
        state_count += 1
    return state_count, best_state
