"""The router that asks a GraphHopper server. The package's docstring lists its steps."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

import numpy as np

from roadpulse.algorithms.matching.graphhopper.choosing import LONGEST_STRIDE, choose_paths
from roadpulse.algorithms.matching.graphhopper.mapping import Legs, map_replies
from roadpulse.algorithms.matching.graphhopper.service import Reply, Service
from roadpulse.algorithms.matching.graphhopper.waypoints import choose_waypoints
from roadpulse.algorithms.matching.model import Model
from roadpulse.algorithms.matching.paths import Routes, Tours
from roadpulse.algorithms.roads.network import Graph, Roads
from roadpulse.core.arrays import firsts
from roadpulse.core.compiled import Array
from roadpulse.core.errors import ServerError
from roadpulse.core.geometry import to_lon_lat
from roadpulse.core.web import Client

CHECKED_ROADS = 40  # are tried, to see whether the server has our map
LEAST_KNOWN_SHARE = 0.7  # of them must come back as the same road
CHAINS_PER_BATCH = 2000  # bounds the memory that the server's replies take


@dataclass(frozen=True)
class GraphHopper:
    """The `Router` that asks a GraphHopper server, which must be loaded with the same map.

    `connections` bounds the requests in flight over the whole job, and `points` bounds the points in one request.

    Example:
        router = GraphHopper("http://127.0.0.1:8989")
        router.check(roads)
        routes = router.route(tours, roads)
    """

    url: str = "http://127.0.0.1:8989"
    profile: str = "car"
    key: str | None = field(default=None, repr=False)
    connections: int = 8
    points: int = 100

    uses_own_costs = True

    @property
    def most_tasks(self) -> int:
        """How many tasks may route at once: each needs a connection."""
        return self.connections

    def for_tasks(self, tasks: int) -> "GraphHopper":
        """Return the router for each of that many tasks, with its share of the connections.

        >>> GraphHopper(connections=8).for_tasks(4).connections
        2
        """
        return replace(self, connections=max(self.connections // tasks, 1))

    def check(self, roads: Roads) -> None:
        """Raise ServerError unless the server answers, and has our map.

        It is asked to route along short pieces of our own roads. A server with the same map answers with the same ways.
        """
        graph = roads.graph
        pieces = _pieces_to_check(graph)
        start_xyz, end_xyz = graph.point_xyz[pieces], graph.point_xyz[pieces + 1]
        # Each leg is the middle half of its piece, and so clear of the junctions.
        origins = 0.75 * start_xyz + 0.25 * end_xyz
        targets = 0.25 * start_xyz + 0.75 * end_xyz
        lon_lat = np.column_stack(to_lon_lat(np.concatenate([origins, targets])))
        chains = [np.array([number, number + len(pieces)]) for number in range(len(pieces))]
        with self._service(patient=False) as service:
            legs = self._route_chains(service, roads, lon_lat, chains)

        known = 0
        for leg, origin in enumerate(legs.origin):
            segments = legs.steps["segment"][legs.step_first[leg] : legs.step_first[leg + 1]]
            if graph.point_link[pieces[origin]] in graph.segment_link[segments]:
                known += 1
        if known < LEAST_KNOWN_SHARE * len(pieces):
            raise ServerError(
                f"GraphHopper at {self.url} is loaded with another map: it knows {known} of {len(pieces)} roads that "
                "were tried; start it on the file that --map names."
            )

    def route(self, tours: Tours, roads: Roads) -> Routes:
        """Return the likeliest paths of the tours, and what became of each fix."""
        model = Model()
        # The server would move a waypoint from a road that is closed to its vehicle to any road nearby.
        waypoints, xyz, status, noise_m = choose_waypoints(roads.lawful_graph, model, tours)
        lon_lat = np.column_stack(to_lon_lat(xyz))
        with self._service(patient=True) as service:
            legs = self._route_chains(service, roads, lon_lat, _chains(waypoints))
        return Routes(*choose_paths(roads.graph, model, tours, waypoints, legs, status, noise_m))

    def _route_chains(self, service: Service, roads: Roads, lon_lat: Array, chains: list[Array]) -> Legs:
        """Route the legs between the consecutive waypoints of each chain, several chains at a time."""

        def route_chain(chain: Array) -> list[Reply]:
            return list(service.route(lon_lat, chain))

        batches = [map_replies(roads, [])]  # so that there is something to concatenate even with no chains
        with ThreadPoolExecutor(self.connections) as pool:
            for first in range(0, len(chains), CHAINS_PER_BATCH):
                replies = []
                for chain_replies in pool.map(route_chain, chains[first : first + CHAINS_PER_BATCH]):
                    replies += chain_replies
                batches.append(map_replies(roads, replies))
        steps_per_leg = np.concatenate([np.diff(batch.step_first) for batch in batches])
        return Legs(
            origin=np.concatenate([batch.origin for batch in batches]),
            target=np.concatenate([batch.target for batch in batches]),
            step_first=firsts(steps_per_leg),
            steps=np.concatenate([batch.steps for batch in batches]),
        )

    @contextmanager
    def _service(self, *, patient: bool) -> Iterator[Service]:
        client = Client("GraphHopper", self.url, connections=self.connections, patient=patient)
        try:
            yield Service(client, self.profile, self.key, self.points)
        finally:
            client.close()


def _pieces_to_check(graph: Graph) -> Array:
    """The first points of some links from all over the map. They are through roads, if the map has any."""
    is_through_road = (graph.is_local == 0) & (graph.segment_reversed == 0)
    links = graph.segment_link[is_through_road] if is_through_road.any() else graph.segment_link
    evenly_spread = np.unique(np.linspace(0, len(links) - 1, CHECKED_ROADS).astype(int))
    return graph.link_first[links[evenly_spread]]


def _chains(waypoints: Array) -> list[Array]:
    """Lists of waypoint numbers whose legs together join each waypoint to each of the next three of its tour.

    A tour of five waypoints gives [0, 1, 2, 3, 4], then [0, 2, 4] and [1, 3], and then [0, 3], [1, 4] and [2].
    """
    tour_starts = np.flatnonzero(np.diff(waypoints["tour"])) + 1
    chains = []
    for numbers in np.split(np.arange(len(waypoints)), tour_starts):
        for stride in range(1, LONGEST_STRIDE + 1):
            for start in range(stride):
                chains.append(numbers[start::stride])
    return chains
