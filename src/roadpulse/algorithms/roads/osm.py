"""Read the roads, traffic lights, barriers and turn restrictions of an .osm.pbf or .osm file, with pyosmium."""

import zlib
from array import array
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import osmium

from roadpulse.algorithms.roads import access, format_1, tags
from roadpulse.algorithms.roads.map_files import MapFile, open_map
from roadpulse.core.compiled import Array
from roadpulse.core.errors import MapError
from roadpulse.core.vehicle_kinds import VEHICLES


class Restriction(NamedTuple):
    """A turn restriction, by OpenStreetMap ids. The turn goes through either one node or a chain of ways."""

    kind: str  # "no" forbids the turn, and "only" forbids every other turn
    is_u_turn: bool
    vehicles: frozenset[str]  # those that it binds
    from_ways: list[int]
    via_node: int | None
    via_ways: list[int]
    to_ways: list[int]


@dataclass
class Extract:
    """What a file holds for vehicles. The first four lists have one item for each way, in the order of the file."""

    way_ids: list[int] = field(default_factory=list)
    way_sizes: list[int] = field(default_factory=list)  # how many nodes each way has
    roads: list[tags.Road] = field(default_factory=list)
    names: list[str] = field(default_factory=list)
    nodes: "array[int]" = field(default_factory=lambda: array("q"))  # the node ids of all ways, end to end
    # The longitude and latitude of each of those in turn, as far as the ways carry them. NaN stands for none.
    carried: "array[float]" = field(default_factory=lambda: array("d"))
    signals: dict[str, list[int]] = field(default_factory=lambda: {side: [] for side in tags.SIDES})  # node ids
    barriers: dict[int, access.Rights] = field(default_factory=dict)  # by node id
    restrictions: list[Restriction] = field(default_factory=list)


def read_extract(path: Path, *, as_format_1: bool = False) -> tuple[Extract, Array]:
    """Return the roads, and the longitude and latitude of each item of their `nodes`, with shape (nodes, 2).

    A node that lies beyond the edge of the extract has NaN for both. Raises MapError if the file is damaged.
    """
    try:
        file = open_map(path)
        extract = _read_roads(file, as_format_1)
        positions = _read_positions(file, np.asarray(extract.nodes))
    except (RuntimeError, ValueError, OSError, EOFError, zlib.error, osmium.InvalidLocationError) as problem:
        raise MapError(f"{path} is not a whole OpenStreetMap file (.osm.pbf or .osm): {problem}.") from problem
    carried = np.reshape(extract.carried, (-1, 2))
    np.copyto(positions[: len(carried)], carried, where=~np.isnan(carried))
    return extract, positions


def _read_roads(file: MapFile, as_format_1: bool) -> Extract:
    extract = Extract()
    keys = ["highway", "barrier", "restriction", *(f"restriction:{mode}" for mode in access.ALL_MODES)]
    item: Any
    for item in osmium.FileProcessor(file).with_filter(osmium.filter.KeyFilter(*keys)):
        if item.is_way():
            if item.tags.get("highway") in tags.DEFAULT_KMH:
                _add_way(extract, item, format_1.way_tags(dict(item.tags)) if as_format_1 else dict(item.tags))
        elif item.is_node():
            for side in tags.signal_sides(item.tags):
                extract.signals[side].append(item.id)
            if "barrier" in item.tags:
                _add_barrier(extract, item.id, format_1.barrier_tags(item.tags) if as_format_1 else dict(item.tags))
        else:
            rules = {vehicle: tags.turn_rule(item.tags, vehicle) for vehicle in VEHICLES}
            for rule in sorted(set(filter(None, rules.values()))):
                vehicles = frozenset(vehicle for vehicle in VEHICLES if rules[vehicle] == rule)
                extract.restrictions.append(_read_restriction(rule, vehicles, item))
    return extract


def _add_way(extract: Extract, way: Any, way_tags: access.Tags) -> None:
    road = tags.read_road(way_tags)
    if road is None:
        return
    # Overpass's `out geom` and `osmium add-locations-to-ways` put the positions on the ways, and may omit the nodes.
    if len(way.nodes) and (way.nodes[0].location.valid() or way.nodes[-1].location.valid() or extract.carried):
        extract.carried.extend([np.nan] * (2 * len(extract.nodes) - len(extract.carried)))
        for node in way.nodes:
            extract.carried.extend((node.lon, node.lat) if node.location.valid() else (np.nan, np.nan))
    extract.way_ids.append(way.id)
    extract.way_sizes.append(len(way.nodes))
    extract.roads.append(road)
    extract.names.append(way_tags.get("name") or way_tags.get("ref", ""))
    extract.nodes.extend([node.ref for node in way.nodes])


def _add_barrier(extract: Extract, node: int, node_tags: access.Tags) -> None:
    if rights := access.rights_at_barrier(node_tags):
        extract.barriers[node] = rights


def _read_restriction(rule: str, vehicles: frozenset[str], relation: Any) -> Restriction:
    def members(kind: str, role: str) -> list[int]:
        return [member.ref for member in relation.members if (member.type, member.role) == (kind, role)]

    via_nodes = members("n", "via")
    kind, _, turn = rule.partition("_")
    return Restriction(
        kind=kind,
        is_u_turn=turn == "u_turn",
        vehicles=vehicles,
        from_ways=members("w", "from"),
        via_node=via_nodes[0] if via_nodes else None,
        via_ways=members("w", "via"),
        to_ways=members("w", "to"),
    )


def _read_positions(file: MapFile, nodes: Array) -> Array:
    """The file is read again for the positions, since some tools write nodes after the ways that use them."""
    wanted, row_of_node = np.unique(nodes, return_inverse=True)
    positions = np.full((len(wanted), 2), np.nan)
    index = osmium.index.create_map("flex_mem")
    # The handler sorts its index on meeting a way, so ways go through it once all nodes are in.
    handler = osmium.NodeLocationsForWays(index)
    handler.ignore_errors()
    for kind in (osmium.osm.NODE, osmium.osm.WAY):
        with osmium.io.Reader(file, kind) as reader:
            osmium.apply(reader, handler)
    has_negative_ids = len(wanted) > 0 and wanted[0] < 0
    new_nodes = _read_new_nodes(file) if has_negative_ids else {}
    for row, node in enumerate(wanted.tolist()):
        try:
            place = index.get(node) if node >= 0 else new_nodes[node]
        except KeyError:
            continue
        if place.valid():
            positions[row] = place.lon, place.lat
    return positions[row_of_node]


def _read_new_nodes(file: MapFile) -> dict[int, Any]:
    """Editors give new nodes negative ids, which osmium's index cannot hold."""
    nodes: Any = osmium.FileProcessor(file, osmium.osm.NODE)
    return {node.id: node.location for node in nodes if node.id < 0}
