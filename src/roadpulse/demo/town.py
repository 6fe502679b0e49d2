"""The generator's traffic: which way a taxi goes, and how long each road takes it.

A trip is the cheapest route under one of a few randomly disturbed sets of costs, so that drivers differ. A segment
takes about its free-flow time, more in the rush hours, and a wait is added if its light is red when the taxi arrives.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.sparse import csgraph, csr_array
from scipy.spatial import KDTree

from roadpulse.algorithms.roads.access import Right
from roadpulse.algorithms.roads.network import Roads
from roadpulse.algorithms.roads.tags import ROAD_CLASSES
from roadpulse.core.compiled import Array
from roadpulse.core.errors import MapError
from roadpulse.core.values import did_you_mean
from roadpulse.core.vehicle_kinds import CAR, VEHICLES

RUSH_HOURS = (8.25, 16.75)  # the local hours of the two peaks
RUSH_WIDTH_H = 1.0
MAIN_ROAD_RUSH_DELAY = 1.3  # at the peak, as a share of the time without traffic
SIDE_ROAD_RUSH_DELAY = 0.4
CYCLE_S = 60.0  # of a traffic light
RED_S = 24.0
ONE_JUNCTION_M = 45.0  # lights that are closer than this switch together
TOWN_EDGES = 30_000  # on a large map a fleet keeps to the middle, or no road would see two vehicles
LONGEST_TRIP_S = 600.0
U_TURN_S = 120.0
ROUTE_CHOICES = 6
STANDS = 3


class Incident(NamedTuple):
    """Between two local hours a street takes `slowness` times as long. If that is infinite, all wait until the end.

    Example:
        roadworks = roadpulse.demo.Incident("Mannerheimintie", slowness=3, hours=(7, 10))
        fleet = roadpulse.demo.generate_fleet(roads, incidents=[roadworks])
    """

    street: str
    slowness: float
    hours: tuple[float, float] = (0, 48)


class Town:
    """A map with random traffic lights, taxi stands and congestion, which stay the same from day to day."""

    def __init__(self, roads: Roads, rng: np.random.Generator, incidents: Sequence[Incident] = ()) -> None:
        graph, labels = roads.graph, roads.labels
        self.graph = graph
        self.edges, turn_s = _core_network(roads)
        if len(self.edges) < 2:
            raise MapError("The map has no roads on which a vehicle could drive away and come back.")
        segment_of_edge = graph.edge_segment[self.edges]
        first_link = graph.segment_link[segment_of_edge[0]]
        self.centre = labels.point_lon_lat[graph.link_first[first_link]]
        self.route_choices = [
            turn_s.multiply(rng.lognormal(0, 0.25, len(self.edges))).tocsr() for _ in range(ROUTE_CHOICES)
        ]

        # All the segments of one OpenStreetMap way share their random factors.
        _, way_of_link = np.unique(labels.link_way, return_inverse=True)
        way_of_segment = way_of_link[graph.segment_link]
        ways = way_of_segment.max() + 1
        road_class = labels.link_class[graph.segment_link]
        is_main = road_class <= ROAD_CLASSES.index("secondary_link")
        usual_rush_delay = np.where(is_main, MAIN_ROAD_RUSH_DELAY, SIDE_ROAD_RUSH_DELAY)
        self.calm_s = graph.free_s * rng.lognormal(0, 0.1, ways)[way_of_segment]
        self.rush_delay = usual_rush_delay * rng.uniform(0.4, 1.6, ways)[way_of_segment]

        self.is_street = road_class[segment_of_edge] != ROAD_CLASSES.index("service")
        self.light_phase_s = _time_lights(roads, rng)
        has_no_light = np.isnan(self.light_phase_s[segment_of_edge])
        self.stands = [self._pick(has_no_light, rng) for _ in range(STANDS)]
        self.incidents = [(incident, _segments_of(roads, incident.street)) for incident in incidents]

    def any_edge(self, rng: np.random.Generator) -> int:
        """Return a random edge of the road graph, on which a shift can begin."""
        return int(self.edges[self._pick(np.ones(len(self.edges), bool), rng)])

    def plan_trip(self, edge: int, rng: np.random.Generator, *, to_stand: bool) -> list[int]:
        """Return the edges of a trip that begins at the end of `edge`.

        It goes to a taxi stand if `to_stand` is true and one is within reach. Otherwise it goes to a random edge in the
        farther half of those within reach.
        """
        start = int(np.searchsorted(self.edges, edge))
        turn_s = self.route_choices[rng.integers(ROUTE_CHOICES)]
        reach_s = LONGEST_TRIP_S + turn_s.data.max()
        cost_s, predecessor = csgraph.dijkstra(turn_s, indices=start, return_predecessors=True, limit=reach_s)
        is_reached = predecessor >= 0
        stands = [stand for stand in self.stands if is_reached[stand]]
        if to_stand and stands:
            goal = rng.choice(stands)
        else:
            goal = self._pick(is_reached & (cost_s >= np.median(cost_s[is_reached])), rng)
        backwards = [goal]
        while predecessor[backwards[-1]] != start:
            backwards.append(predecessor[backwards[-1]])
        return self.edges[backwards[::-1]].tolist()

    def drive(self, segment: int, enter_s: float, rng: np.random.Generator) -> tuple[Array, Array]:
        """Return when a taxi is at each point of the segment, and those points in earth-centred metres.

        Times are seconds from local midnight. If the taxi waits at the end, the last point comes twice.
        """
        graph = self.graph
        link = graph.segment_link[segment]
        points = slice(graph.link_first[link], graph.link_first[link + 1])
        xyz = graph.point_xyz[points]
        fraction = graph.point_along_m[points] / graph.length_m[segment]
        if graph.segment_reversed[segment]:
            xyz = xyz[::-1]
            fraction = 1 - fraction[::-1]

        hour = enter_s / 3600
        rush = sum(np.exp(-(((hour - peak) / RUSH_WIDTH_H) ** 2)) for peak in RUSH_HOURS)  # 1 at a peak
        congestion = 1 + self.rush_delay[segment] * rush
        moments_s = enter_s + fraction * self.calm_s[segment] * congestion * rng.uniform(0.95, 1.15)
        wait_s = RED_S - (moments_s[-1] + self.light_phase_s[segment]) % CYCLE_S  # negative on green, NaN with no light
        for incident, segments in self.incidents:
            from_h, to_h = incident.hours
            if segment in segments and from_h <= hour < to_h:
                if np.isinf(incident.slowness):
                    wait_s = 3600 * to_h - moments_s[-1] + rng.uniform(0, 10)
                else:
                    moments_s = enter_s + incident.slowness * (moments_s - enter_s)
        if wait_s > 0:
            return np.append(moments_s, moments_s[-1] + wait_s), np.vstack([xyz, xyz[-1]])
        return moments_s, xyz

    def _pick(self, is_wanted: Array, rng: np.random.Generator) -> int:
        """Return a random index into `edges`: of a wanted street, or else of any wanted edge, or else of any edge."""
        candidates = np.flatnonzero(is_wanted & self.is_street)
        if not len(candidates):
            candidates = np.flatnonzero(is_wanted)
        if not len(candidates):
            candidates = np.arange(len(self.edges))
        return int(rng.choice(candidates))


def _segments_of(roads: Roads, street: str) -> set[int]:
    labels = roads.labels
    names = [bytes(labels.name_bytes[first:end]).decode() for first, end in pairwise(labels.name_first)]
    if street not in names:
        raise MapError(f"The map has no street {street!r}{did_you_mean(street, names)}.")
    return set(np.flatnonzero(labels.link_name[roads.graph.segment_link] == names.index(street)).tolist())


def _core_network(roads: Roads) -> tuple[Array, csr_array]:
    """Return central edges that can all reach each other, and the seconds from the end of one to that of the next."""
    graph = roads.lawful_graph
    is_u_turn = graph.turn_cost_s < 0
    seconds = graph.cost_s[graph.edge_segment[graph.turn_edge]] + np.where(is_u_turn, U_TURN_S, graph.turn_cost_s)
    size = len(graph.edge_segment)
    turns = csr_array((seconds.astype(float), graph.turn_edge.copy(), graph.turn_first.astype(np.int32)), (size, size))

    def largest_component(edges: Array) -> Array:
        _, component = csgraph.connected_components(turns[edges][:, edges], connection="strong")
        return edges[component == np.bincount(component).argmax()]

    is_public = roads.labels.rights[:, VEHICLES.index(CAR)] == Right.YES
    edges = largest_component(np.flatnonzero(is_public[graph.edge_segment]))
    xyz = graph.start_xyz[graph.edge_segment[edges]]
    from_middle_m = np.linalg.norm(xyz - np.median(xyz, axis=0), axis=1)
    central = np.argsort(from_middle_m, kind="stable")[:TOWN_EDGES]
    edges = largest_component(np.sort(edges[central]))
    return edges, turns[edges][:, edges]


def _time_lights(roads: Roads, rng: np.random.Generator) -> Array:
    """Return the seconds by which each segment's light is ahead in its cycle, and NaN where there is no light."""
    graph = roads.graph
    with_light = np.flatnonzero(roads.labels.signal)
    link = graph.segment_link[with_light]
    end_point = np.where(graph.segment_reversed[with_light], graph.link_first[link], graph.link_first[link + 1] - 1)
    tree = KDTree(graph.point_xyz[end_point])
    neighbours = tree.sparse_distance_matrix(tree, ONE_JUNCTION_M, output_type="coo_matrix")
    _, junction = csgraph.connected_components(neighbours)
    phase_s = np.full(len(roads), np.nan)
    phase_s[with_light] = rng.uniform(0, CYCLE_S, len(with_light))[junction]
    return phase_s
