"""Find the quickest way between two points, on the times that the fleet was seen to take.

This is Dijkstra's algorithm, from SciPy, on the graph of turns between segments. How roads without observations are
priced is our own choice.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csgraph, csr_array

from roadpulse.algorithms.matching.candidates import CANDIDATE, MOST_CANDIDATES, as_points, find_candidates
from roadpulse.algorithms.matching.paths import Tours
from roadpulse.algorithms.roads.network import Graph
from roadpulse.core.compiled import Array, kernel
from roadpulse.core.errors import NoRoadError
from roadpulse.core.geometry import to_xyz

REACH_M = 150.0  # each end of a journey must have a road this near
AS_NEAR_M = 10.0  # a road that is at most this much farther than the nearest may be meant as well
LEAST_DRIVEN_M = 0.01  # a segment that is only touched is no part of the journey

U_TURN_S = 60.0
UNSEEN_FACTOR = 1.3  # on the cost of a segment with no observed time
UNSEEN_LOCAL_FACTOR = 2.0  # on top of that, if it is not meant for through traffic

# The first search stops at the time that the straight line takes at a slow speed, plus a margin. The whole map is
# searched only if that finds nothing.
SLOW_MPS = 3.0
SEARCH_MARGIN_S = 600.0

Point = tuple[float, float]  # longitude and latitude in degrees


class Journey(NamedTuple):
    """The segments to drive, in order, with the part of each that is driven, in metres from its start."""

    segments: Array
    start_m: Array
    end_m: Array

    @property
    def metres(self) -> Array:
        """The metres driven on each segment."""
        return self.end_m - self.start_m


class _Place(NamedTuple):
    segment: int
    along_m: float


class _Option(NamedTuple):
    cost_s: float
    journey: Journey


class Planner:
    """Plans journeys on one set of travel times.

    The graph is `Roads.lawful_graph`, so that no journey takes a road or a turn that is closed to the vehicle.
    `seconds` holds the observed time over each segment, and NaN where there is none. The attribute `seconds` is the
    same with an estimate in place of each NaN.

    Example:
        planner = Planner(roads.lawful_graph, observed_s)
        journey = planner.plan((-8.61, 41.15), (-8.58, 41.16))
        length_m = journey.metres.sum()
    """

    def __init__(self, graph: Graph, seconds: Array) -> None:
        self.graph = graph
        is_seen = ~np.isnan(seconds)
        # Taken at its limit, a road with no passes would draw every route off the roads that have some.
        slowness = seconds[is_seen].sum() / graph.free_s[is_seen].sum() if is_seen.any() else 1.0
        self.seconds = np.where(is_seen, seconds, slowness * graph.free_s)
        unseen_factor = UNSEEN_FACTOR * np.where(graph.is_local, UNSEEN_LOCAL_FACTOR, 1)
        self.cost_s = self.seconds * np.where(is_seen, 1, unseen_factor)

        # A turn carries the cost of the segment that it leaves, and half of its own: observed times hold the rest.
        segment_left_s = np.repeat(self.cost_s[graph.edge_segment], np.diff(graph.turn_first))
        turn_s = np.where(graph.turn_cost_s < 0, U_TURN_S, graph.turn_cost_s / 2)
        edges = len(graph.edge_segment)
        self.turns = csr_array(
            (segment_left_s + turn_s, graph.turn_edge.copy(), graph.turn_first.astype(np.int32)), shape=(edges, edges)
        )

    def plan(self, origin: Point, destination: Point) -> Journey:
        """Return the quickest journey. Raises NoRoadError if a point is far from every road, or no road joins them."""
        starts = self._places_near(origin)
        ends = self._places_near(destination)
        lon, lat = np.transpose([origin, destination])
        origin_xyz, destination_xyz = to_xyz(lon, lat)
        straight_m = float(np.linalg.norm(origin_xyz - destination_xyz))
        for limit_s in (straight_m / SLOW_MPS + SEARCH_MARGIN_S, np.inf):
            options = []
            for start in starts:
                options += self._options_from(start, ends, limit_s)
            if options:
                return min(options, key=lambda option: option.cost_s).journey
        raise NoRoadError(f"No road leads from {_describe(origin)} to {_describe(destination)}.")

    def _options_from(self, start: _Place, ends: list[_Place], limit_s: float) -> list[_Option]:
        """The quickest journey to each of the ends that can be reached within the limit."""
        graph = self.graph
        # The searches begin at the edges after the start, so that a journey can come round to where it began.
        first_turns = slice(self.turns.indptr[start.segment], self.turns.indptr[start.segment + 1])
        first_turn_s = self.turns.data[first_turns]
        onward_s, previous_edge = csgraph.dijkstra(
            self.turns, indices=self.turns.indices[first_turns], return_predecessors=True, limit=limit_s
        )
        options = []
        for end in ends:
            if end.segment == start.segment and end.along_m >= start.along_m:
                options.append(self._option([start.segment], 0.0, start, end))
                continue
            end_edges = np.flatnonzero(graph.edge_segment == end.segment)
            total_s = first_turn_s[:, None] + onward_s[:, end_edges]  # by first turn and last edge
            least_s = total_s.min(initial=np.inf)
            if not np.isfinite(least_s):
                continue
            first_turn, last_edge = np.unravel_index(total_s.argmin(), total_s.shape)
            backward = []
            edge = end_edges[last_edge]
            while edge >= 0:
                backward.append(int(graph.edge_segment[edge]))
                edge = previous_edge[first_turn, edge]
            options.append(self._option([start.segment, *reversed(backward)], least_s, start, end))
        return options

    def _option(self, segments: list[int], cost_s: float, start: _Place, end: _Place) -> _Option:
        """Trim a path to its two places. `cost_s` runs from the start of the first segment to the start of the last."""
        length_m = self.graph.length_m
        before_start_s = self.cost_s[start.segment] * start.along_m / length_m[start.segment]
        up_to_end_s = self.cost_s[end.segment] * end.along_m / length_m[end.segment]
        cost_s += up_to_end_s - before_start_s

        journey = Journey(np.array(segments), np.zeros(len(segments)), length_m[segments].copy())
        journey.start_m[0] = start.along_m
        journey.end_m[-1] = end.along_m
        if journey.metres.sum() > LEAST_DRIVEN_M:
            is_driven = journey.metres > LEAST_DRIVEN_M
            journey = Journey(journey.segments[is_driven], journey.start_m[is_driven], journey.end_m[is_driven])
        return _Option(cost_s, journey)

    def _places_near(self, point: Point) -> list[_Place]:
        """The places on the nearest road, and on any that is about as near, in each open direction."""
        lon, lat = np.array([float(point[0])]), np.array([float(point[1])])
        candidates = _candidates_near(self.graph, as_points(lon, lat), REACH_M)
        if not len(candidates):
            raise NoRoadError(f"There is no road within {REACH_M:.0f} m of {_describe(point)}.")
        metres = np.sqrt(candidates["squared_m"])
        tolerance_m = min(metres.min() + 1, AS_NEAR_M)  # a point that is right on a road means that road
        places = []
        for candidate in candidates[metres <= metres.min() + tolerance_m]:
            forward, backward = self.graph.link_segments[candidate["link"]]
            if forward >= 0:
                places.append(_Place(int(forward), candidate["along_m"]))
            if backward >= 0:
                places.append(_Place(int(backward), max(self.graph.length_m[backward] - candidate["along_m"], 0)))
        return places


def _describe(point: Point) -> str:
    return f"longitude {point[0]:g}, latitude {point[1]:g}"


@kernel
def _candidates_near(graph: Graph, points: Tours, radius_m: float) -> Array:
    candidates = np.empty(MOST_CANDIDATES, CANDIDATE)
    count = find_candidates(graph, points, 0, radius_m, candidates)
    return candidates[:count]
