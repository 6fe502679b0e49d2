"""The road network as flat arrays, and its cached file.

- A point is a node of the map, as part of one link. A piece is the straight line from a point to the next.
- A link is the line between two junctions.
- A segment is a link in one direction.
- A patch is a part of a segment, about 12 m long. Waiting times are learned for each patch.
- An edge is a state of the route search. The first edges are the segments themselves. The rest are copies that
  remember how they were entered, for turn restrictions that span several ways.

Each of these is known by its position in the arrays. An array named `x_first` holds offsets: what belongs to x number k
is in the rows `x_first[k]` up to `x_first[k + 1]`.
"""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from roadpulse.core.arrays import firsts
from roadpulse.core.cache import open_arrays, save_arrays
from roadpulse.core.compiled import Array, lean_kernel, unsigned
from roadpulse.core.prefetch import prefetch

# What the matcher's search reads of an edge. It stands together, so that one load from memory brings all of it.
EDGE = np.dtype(
    [
        ("length_m", "f8"),
        ("free_s", "f4"),
        ("end_x", "f4"),  # earth-centred metres, to a quarter of a metre
        ("end_y", "f4"),
        ("end_z", "f4"),
        ("first_turn", "u4"),
        ("end_turn", "u4"),  # the one after its last
    ]
)


class Graph(NamedTuple):
    """The arrays that the kernels read."""

    # Links and their points.
    link_first: Array  # the offsets of each link's points
    point_xyz: Array  # earth-centred metres, shape (points, 3)
    point_along_m: Array  # from the start of the link
    point_link: Array
    link_segments: Array  # shape (links, 2): the forward and the backward segment, or -1 where no vehicle may go

    # For each segment.
    segment_link: Array
    segment_reversed: Array  # 1 if it runs against the order of its link's points
    length_m: Array
    free_s: Array  # the free-flow time: at the speed limit, or else at the usual speed of the road's class
    cost_s: Array  # what it costs in a route search, which also weighs distance and who may use it
    is_local: Array  # 1 if it is not meant for through traffic
    is_covered: Array  # 1 in a tunnel or under a roof, where a receiver sees no sky
    start_xyz: Array  # shape (segments, 3)
    patch_first: Array  # the offsets of each segment's patches

    # Edges and the turns from them.
    edges: Array  # EDGE records
    edge_segment: Array
    turn_first: Array  # the offsets of each edge's turns
    turn_edge: Array  # the edge that the turn leads to
    turn_cost_s: Array  # negative for a U-turn, which each search prices in its own way

    # The spatial index, which `grid.py` describes.
    row_first: Array  # the offsets of each row's entries
    row_columns: Array  # how many cells each row has
    cell_column: Array
    cell_point: Array


class Labels(NamedTuple):
    """The arrays that describe the network to people: ids, names, classes and limits."""

    # For each segment.
    segment_id: Array  # the id in our tables
    limit_kmh: Array  # NaN where none is posted
    signal: Array  # 1 if the segment ends at traffic lights, or holds some
    rights: Array  # shape (segments, vehicles): the `access.Right` of each of VEHICLES
    bus_lane: Array  # 1 if buses or taxis have a lane of their own

    # For each link.
    link_way: Array  # the OpenStreetMap id
    link_class: Array  # a position in ROAD_CLASSES
    link_name: Array  # the number of its name

    # For each point.
    point_node: Array  # the OpenStreetMap id
    point_lon_lat: Array  # degrees, shape (points, 2)

    # The distinct names, as UTF-8 end to end.
    name_first: Array
    name_bytes: Array


class Rules(NamedTuple):
    """What the vehicle that the network was built for may do. `Graph` also holds the rest, at a price."""

    is_lawful: Array  # for each segment: 1 if the vehicle may use it
    lawful_turn_s: Array  # for each turn: its cost when planning a journey, or NaN if the vehicle may not take it


@dataclass(frozen=True)
class Roads:
    """A map, ready for routing. Its length is its number of segments."""

    file: Path
    graph: Graph
    labels: Labels
    rules: Rules

    def __len__(self) -> int:
        return len(self.labels.segment_id)

    def __repr__(self) -> str:
        return f"Roads({len(self):,} segments)"

    @cached_property
    def bounds(self) -> tuple[float, float, float, float]:
        """The box around all roads, as the degrees of its west, south, east and north sides."""
        lon, lat = self.labels.point_lon_lat.T
        return float(lon.min()), float(lat.min()), float(lon.max()), float(lat.max())

    @cached_property
    def lawful_graph(self) -> Graph:
        """The graph without the segments and turns that the vehicle may not use. Segments keep their numbers.

        `graph` is for finding where a vehicle went, and this is for telling one where to go.
        """
        graph, rules = self.graph, self.rules
        link_segments = np.where(rules.is_lawful[graph.link_segments], graph.link_segments, np.int32(-1))
        is_indexed = link_segments.max(axis=1)[graph.point_link[graph.cell_point]] >= 0
        is_turn_kept = ~np.isnan(rules.lawful_turn_s)
        turn_first = firsts(is_turn_kept)[graph.turn_first]
        edges = graph.edges.copy()
        edges["first_turn"], edges["end_turn"] = turn_first[:-1], turn_first[1:]
        arrays = {
            "link_segments": link_segments,
            "edges": edges,
            "turn_first": turn_first,
            "turn_edge": graph.turn_edge[is_turn_kept],
            "turn_cost_s": rules.lawful_turn_s[is_turn_kept],
            "row_first": firsts(is_indexed)[graph.row_first],
            "cell_column": graph.cell_column[is_indexed],
            "cell_point": graph.cell_point[is_indexed],
        }
        for array in arrays.values():
            array.flags.writeable = False  # like the file's arrays, or numba would compile each kernel again
        return graph._replace(**arrays)


@lru_cache(maxsize=4)
def open_roads(file: Path) -> Roads:
    """Return the roads in a file that `load_roads` has built. The arrays are read-only views of the file.

    Example:
        roads = open_roads(roads_file.path())  # on an executor, from the file that the driver shipped
    """
    arrays = open_arrays(file)
    arrays["edges"] = arrays["edges"].view(EDGE)
    graph = Graph(*(arrays[name] for name in Graph._fields))
    labels = Labels(*(arrays[name] for name in Labels._fields))
    rules = Rules(*(arrays[name] for name in Rules._fields))
    return Roads(file, graph, labels, rules)


def save_roads(file: Path, graph: Graph, labels: Labels, rules: Rules) -> None:
    """Write the file that `open_roads` reads."""
    plain_graph = graph._replace(edges=graph.edges.view(np.uint8))  # the file holds no records
    save_arrays(file, plain_graph._asdict() | labels._asdict() | rules._asdict())


@lean_kernel
def segment_of(graph: Graph, edge: int) -> int:
    """Return the segment of an edge. Nearly every edge is a segment itself, which saves a load from memory."""
    return unsigned(edge if edge < len(graph.length_m) else graph.edge_segment[edge])


@lean_kernel
def prefetch_onward(graph: Graph, edge: int) -> None:
    """Start to load what a search will read if it goes on from this edge."""
    first_turn = graph.edges[edge]["first_turn"]
    prefetch(graph.turn_edge, first_turn)
    prefetch(graph.turn_cost_s, first_turn)
    # The links of a way are stored in order, so the edge straight ahead is usually one or two places from this one.
    prefetch(graph.edges, edge - 2)
    prefetch(graph.edges, edge + 2)


@lean_kernel
def opposite_segment(graph: Graph, segment: int) -> int:
    """Return the segment that runs the other way on the same link, or -1 on a one-way road."""
    return graph.link_segments[graph.segment_link[segment], 1 - graph.segment_reversed[segment]]


@lean_kernel
def point_at(graph: Graph, link: int, along_m: float) -> tuple[int, float]:
    """Return the last point before a place on a link, and the place's share of the way on to the next point."""
    point = graph.link_first[link]
    last_point = graph.link_first[link + 1] - 1
    while point < last_point - 1 and graph.point_along_m[point + 1] < along_m:
        point += 1
    start_m = graph.point_along_m[point]
    end_m = graph.point_along_m[point + 1]
    return point, (along_m - start_m) / (end_m - start_m)


@lean_kernel
def interpolate_point(xyz: Array, point: int, share: float, out: Array, row: int) -> None:
    """Write to out[row] the position that lies `share` of the way from xyz[point] to xyz[point + 1]."""
    for axis in range(3):
        out[row, axis] = (1 - share) * xyz[point, axis] + share * xyz[point + 1, axis]
