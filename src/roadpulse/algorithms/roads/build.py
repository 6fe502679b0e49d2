"""Build the road network from OpenStreetMap's ways.

As in other routers, each way is cut at its junctions into links, and each link gives one segment for each direction in
which some vehicle may drive it. So the segments are the same for every vehicle, and only their costs differ. The cost
of a segment, a blend of its time and its length, is our own.
"""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from roadpulse.algorithms.roads import prices
from roadpulse.algorithms.roads.access import LEAST_LAWFUL, Right
from roadpulse.algorithms.roads.grid import build_grid
from roadpulse.algorithms.roads.network import EDGE, Graph, Labels, Rules
from roadpulse.algorithms.roads.osm import Extract, read_extract
from roadpulse.algorithms.roads.tags import SIDES, Road
from roadpulse.algorithms.roads.turns import Driving, SegmentEnds, build_turns
from roadpulse.core.arrays import firsts, ranges, split_mix
from roadpulse.core.compiled import Array
from roadpulse.core.errors import MapError
from roadpulse.core.geometry import to_xyz
from roadpulse.core.limits import MOST_SEGMENTS
from roadpulse.core.vehicle_kinds import VEHICLES

PATCH_M = 12.0  # waiting times are learned for patches of about this length
SHORTEST_PIECE_M = 0.01  # distinct nodes can share a position, and no piece may have a length of zero
TILES_PER_DEGREE = 100  # links are stored tile by tile

# Drivers mind distance as well as time. A segment's cost is a weighted geometric mean of its free-flow time and of the
# time that its length takes at a town's speed.
TIME_WEIGHT = 0.75
TOWN_SPEED_MPS = 12.0
ACCESS_ROAD_FACTOR = 2.5  # on the cost of a driveway, an alley or the like


class _Links(NamedTuple):
    """The lines between junctions. Link k has the points first[k] up to first[k + 1]."""

    way: Array  # for each link, the position of its way in the extract
    first: Array
    node: Array  # for each point, its OpenStreetMap id
    lon_lat: Array  # for each point, in degrees


def build_network(path: Path, vehicle: str, *, as_format_1: bool = False) -> tuple[Graph, Labels, Rules]:
    """Return the roads of an .osm.pbf or .osm file, priced for a vehicle. Raises MapError for none, or too many."""
    extract, positions = read_extract(path, as_format_1=as_format_1)
    links = _cut_links(extract, positions)
    if not len(links.way):
        raise MapError(f"{path} holds no roads that a vehicle may use.")

    # For each point.
    xyz = to_xyz(*links.lon_lat.T)
    point_link = np.repeat(np.arange(len(links.way), dtype=np.int32), np.diff(links.first))
    along_m = _measure_along(xyz, links.first, point_link)

    # For each link. Every field of `road` is an array here.
    road = _as_arrays(extract.roads, links.way)
    link_way = np.array(extract.way_ids, np.int64)[links.way]
    is_open = road.rights.max(axis=2) > Right.NO
    link_segments = np.where(is_open, np.cumsum(is_open).reshape(-1, 2) - 1, -1).astype(np.int32)

    # For each segment, which is an open direction of a link. `backward` is 0 or 1.
    link, backward = np.nonzero(is_open)
    if len(link) > MOST_SEGMENTS:
        raise MapError(f"{path} has more than {MOST_SEGMENTS:,} segments; cut it to where the fleet drives.")
    low_point = links.first[link]
    high_point = links.first[link + 1] - 1
    start_point = np.where(backward, high_point, low_point)
    end_point = np.where(backward, low_point, high_point)
    direction = np.where(backward, -1, 1)
    length_m = along_m[high_point]
    limit_kmh = road.limit_kmh[link, backward]
    free_s = 3.6 * length_m / np.where(np.isnan(limit_kmh), road.usual_kmh[link], limit_kmh)
    rights = road.rights[link, backward].astype(np.uint8)
    right = rights[:, VEHICLES.index(vehicle)]
    is_access_road = road.is_access_road[link]
    cost_s = _route_cost_s(free_s, length_m, is_access_road, prices.is_restricted(right))
    has_signal = _find_signals(extract, links)[link, backward]
    ends = SegmentEnds(
        way=link_way[link],
        from_node=links.node[start_point],
        to_node=links.node[end_point],
        opposite=link_segments[link, 1 - backward],
        start_heading=xyz[start_point + direction] - xyz[start_point],
        end_heading=xyz[end_point] - xyz[end_point - direction],
    )

    edge_segment, turns = build_turns(ends, Driving(cost_s, has_signal, right), extract, vehicle)
    row_first, row_columns, cell_column, cell_point = build_grid(xyz, point_link)
    graph = Graph(
        link_first=links.first,
        point_xyz=xyz,
        point_along_m=along_m,
        point_link=point_link,
        link_segments=link_segments,
        segment_link=link.astype(np.int32),
        segment_reversed=backward.astype(np.uint8),
        length_m=length_m,
        free_s=free_s.astype(np.float32),
        cost_s=cost_s.astype(np.float32),
        is_local=(is_access_road | prices.is_restricted(right)).astype(np.uint8),
        is_covered=road.covered[link].astype(np.uint8),
        start_xyz=xyz[start_point],
        patch_first=firsts(np.maximum(np.rint(length_m / PATCH_M), 1)),
        edges=_edge_records(edge_segment, turns.first, length_m, free_s, xyz[end_point]),
        edge_segment=edge_segment,
        turn_first=turns.first,
        turn_edge=turns.to,
        turn_cost_s=turns.cost_s,
        row_first=row_first,
        row_columns=row_columns,
        cell_column=cell_column,
        cell_point=cell_point,
    )
    way_name, name_first, name_bytes = _encode_names(extract.names)
    labels = Labels(
        segment_id=_segment_ids(ends, second_node=links.node[start_point + direction]),
        limit_kmh=limit_kmh.astype(np.float32),
        signal=has_signal.astype(np.uint8),
        rights=rights,
        bus_lane=road.bus_lane[link, backward].astype(np.uint8),
        link_way=link_way,
        link_class=road.road_class.astype(np.uint8),
        link_name=way_name[links.way],
        point_node=links.node,
        point_lon_lat=links.lon_lat,
        name_first=name_first,
        name_bytes=name_bytes,
    )
    return graph, labels, Rules((right >= LEAST_LAWFUL).astype(np.uint8), turns.lawful_s)


def _as_arrays(roads: list[Road], chosen: Array) -> Any:
    """The chosen roads as one `Road`, in which each field is an array with a row for each of them."""
    # Ways with the same tags share one object, so few have to be converted.
    _, first_use, kind = np.unique([id(road) for road in roads], return_index=True, return_inverse=True)
    fields = zip(*(roads[way] for way in first_use), strict=True)
    return Road._make(np.array(values)[kind[chosen]] for values in fields)


def _find_signals(extract: Extract, links: _Links) -> Array:
    """Whether each link has traffic lights, forward and backward. Those at its start belong to the segment before."""
    is_faced = [np.isin(links.node, extract.signals[side]) for side in SIDES]
    # A direction means nothing where several ways meet.
    nodes, uses = np.unique(links.node[is_faced[0] | is_faced[1]], return_counts=True)
    is_at_junction = np.isin(links.node, nodes[uses > 2])
    forward_before, backward_before = (firsts(is_signal | is_at_junction) for is_signal in is_faced)
    first, end = links.first[:-1], links.first[1:]
    forward = forward_before[end] > forward_before[first + 1]
    backward = backward_before[end - 1] > backward_before[first]
    return np.column_stack([forward, backward])


def _cut_links(extract: Extract, positions: Array) -> _Links:
    """Cut the ways at junctions, at barriers, and wherever the extract lacks one of their nodes."""
    way = np.repeat(np.arange(len(extract.way_ids)), extract.way_sizes)
    node = np.asarray(extract.nodes)
    repeats_node = np.zeros(len(node), bool)
    repeats_node[1:] = (node[1:] == node[:-1]) & (way[1:] == way[:-1])
    # Merged extracts repeat the ways that they share.
    _, first_copies = np.unique(extract.way_ids, return_index=True)
    keep = ~repeats_node & np.isin(way, first_copies)
    way = way[keep]
    node = node[keep]
    positions = positions[keep]

    is_known = ~np.isnan(positions[:, 0])
    has_next = np.zeros(len(node), bool)
    has_next[:-1] = (way[1:] == way[:-1]) & is_known[1:] & is_known[:-1]
    has_previous = np.roll(has_next, 1)
    distinct_nodes, uses = np.unique(node[has_next | has_previous], return_counts=True)
    is_way_end = has_next != has_previous
    is_junction = np.isin(node, distinct_nodes[uses > 1])
    is_cut = is_way_end | is_junction | np.isin(node, list(extract.barriers))
    start = np.flatnonzero(is_cut & has_next)
    end = np.flatnonzero(is_cut & has_previous)

    # Neighbours on the ground become neighbours in memory, whatever the order of the file.
    tile = np.floor(positions[start] * TILES_PER_DEGREE)
    order = np.lexsort((start, np.take(extract.way_ids, way[start]), tile[:, 0], tile[:, 1]))
    sizes = (end - start + 1)[order]
    start = start[order]
    points = ranges(start, sizes)
    return _Links(way[start], firsts(sizes), node[points], positions[points])


def _measure_along(xyz: Array, link_first: Array, point_link: Array) -> Array:
    """The metres from the start of its link to each point."""
    from_previous_m = np.linalg.norm(np.diff(xyz, axis=0, prepend=xyz[:1]), axis=1)
    from_previous_m = np.maximum(from_previous_m, SHORTEST_PIECE_M)
    from_previous_m[link_first[:-1]] = 0
    # Whole micrometres add up exactly, so a length does not depend on the rest of the map.
    micrometres = np.cumsum(np.rint(from_previous_m * 1e6).astype(np.int64))
    return (micrometres - micrometres[link_first[point_link]]) / 1e6


def _route_cost_s(free_s: Array, length_m: Array, is_access_road: Array, is_restricted: Array) -> Array:
    at_town_speed_s = length_m / TOWN_SPEED_MPS
    blend_s = free_s**TIME_WEIGHT * at_town_speed_s ** (1 - TIME_WEIGHT)
    # A restricted road is paid for at its ends. If its slowness counted too, sparse fixes could never pay for both.
    blend_s = np.where(is_restricted & ~is_access_road, np.minimum(blend_s, at_town_speed_s), blend_s)
    return (
        blend_s * np.where(is_access_road, ACCESS_ROAD_FACTOR, 1) * np.where(is_restricted, prices.RESTRICTED_FACTOR, 1)
    )


def _edge_records(edge_segment: Array, turn_first: Array, length_m: Array, free_s: Array, end_xyz: Array) -> Array:
    """An EDGE record for each edge. The last three arguments have a row for each segment."""
    edges = np.empty(len(edge_segment), EDGE)
    edges["length_m"] = length_m[edge_segment]
    edges["free_s"] = free_s[edge_segment]
    edges["end_x"], edges["end_y"], edges["end_z"] = end_xyz[edge_segment].T
    edges["first_turn"], edges["end_turn"] = turn_first[:-1], turn_first[1:]
    return edges


def _encode_names(names: list[str]) -> tuple[Array, Array, Array]:
    """Store each distinct name once. Returns the number of each name given, and the offsets and bytes of the texts."""
    encoded = pa.array(names, pa.large_string()).dictionary_encode()
    texts = [name.encode() for name in encoded.dictionary.to_pylist()]
    text_first = firsts(np.array([len(text) for text in texts]))
    return encoded.indices.to_numpy(), text_first, np.frombuffer(b"".join(texts), np.uint8)


def _segment_ids(ends: SegmentEnds, second_node: Array) -> Array:
    """A 63-bit hash of each segment's way and its two end nodes.

    The segments of a loop share all three, so they are also numbered in the order of their second node.
    """
    order = np.lexsort((second_node, ends.to_node, ends.from_node, ends.way))
    keys = np.column_stack([ends.way, ends.from_node, ends.to_node])[order]
    starts_group = np.concatenate([[True], (keys[1:] != keys[:-1]).any(axis=1)])
    group_start = np.flatnonzero(starts_group)[np.cumsum(starts_group) - 1]
    number_in_group = np.empty(len(order), np.int64)
    number_in_group[order] = np.arange(len(order)) - group_start

    state = np.zeros(len(order), np.uint64)
    for part in (ends.way, ends.from_node, ends.to_node, number_in_group):
        state = split_mix(state ^ part.astype(np.uint64))
    return (state >> np.uint64(1)).astype(np.int64)
