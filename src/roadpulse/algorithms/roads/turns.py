"""Work out which segment may follow which, and what each turn costs.

The result is an edge-based graph, as in OSRM and GraphHopper: a search moves from segment to segment, so a turn can
have a cost or be missing. A restriction that spans several ways forbids a whole chain of segments. Each beginning of
such a chain gets an edge of its own, so that the search remembers how it came, much as the Aho-Corasick automaton
remembers the beginning of a word. The costs of the turns are our own.

A turn is missing only if no vehicle may take it. One that is merely not for this vehicle has a price: see `prices`.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from roadpulse.algorithms.roads import prices
from roadpulse.algorithms.roads.access import LEAST_LAWFUL, Right
from roadpulse.algorithms.roads.osm import Extract, Restriction
from roadpulse.core.arrays import firsts, ranges
from roadpulse.core.compiled import Array
from roadpulse.core.vehicle_kinds import VEHICLES

# A turn costs BEND_S * bend + SHARP_BEND_S * bend ** 2, where bend is 0 straight on and 1 at a right angle.
BEND_S = 5.0
SHARP_BEND_S = 3.0
SIGNAL_S = 6.0  # more, for leaving a segment with traffic lights
DEAD_END_S = 20.0  # for turning round where no other way leads on
U_TURN = -1.0  # in place of the cost of any other U-turn, which each search sets itself
LAST_RESORT_S = 600.0  # more, in a planned journey, for entering a road that bans through traffic or closes at times

Chain = tuple[int, ...]  # segments that are driven one after another


class SegmentEnds(NamedTuple):
    """Where each segment begins and ends. Ways and nodes are OpenStreetMap ids."""

    way: Array
    from_node: Array
    to_node: Array
    opposite: Array  # the segment that runs the other way on the same link, or -1
    start_heading: Array  # its first piece as a vector, shape (segments, 3)
    end_heading: Array  # its last piece likewise


class Driving(NamedTuple):
    """What each segment is like for the vehicle."""

    cost_s: Array
    has_signal: Array
    right: Array


class Turns(NamedTuple):
    """The turns from edge k are the rows first[k] up to first[k + 1]. Each leads `to` an edge, at a cost in seconds."""

    first: Array
    to: Array
    cost_s: Array
    lawful_s: Array  # the cost in a planned journey, or NaN if the vehicle may not take the turn

    def after(self, edge: int) -> list[int]:
        """Return the edges that may follow this one."""
        return self.to[self.first[edge] : self.first[edge + 1]].tolist()


def build_turns(ends: SegmentEnds, driving: Driving, extract: Extract, vehicle: str) -> tuple[Array, Turns]:
    """Return the segment of each edge, and the turns between the edges."""
    turns = _possible_turns(ends, driving, extract, vehicle)

    restricted_ways: set[int] = set()
    for restriction in extract.restrictions:
        restricted_ways.update(restriction.from_ways, restriction.via_ways)
    segments_of_way = defaultdict(list)
    for segment in np.flatnonzero(np.isin(ends.way, list(restricted_ways))).tolist():
        segments_of_way[int(ends.way[segment])].append(segment)

    banned_for: dict[Chain, set[str]] = defaultdict(set)
    for restriction in extract.restrictions:
        if vehicle in restriction.vehicles:
            for chain in _banned_chains(restriction, segments_of_way, ends, turns, driving.right):
                banned_for[chain] |= restriction.vehicles
    return _apply_bans(turns, banned_for)


def _possible_turns(ends: SegmentEnds, driving: Driving, extract: Extract, vehicle: str) -> Turns:
    """Join each segment to those that begin where it ends. At a solid barrier, a vehicle can only turn round."""
    segments = len(ends.way)
    by_start = np.argsort(ends.from_node, kind="stable")
    start_nodes = ends.from_node[by_start]
    low = np.searchsorted(start_nodes, ends.to_node, "left")
    high = np.searchsorted(start_nodes, ends.to_node, "right")
    source = np.repeat(np.arange(segments), high - low)
    target = by_start[ranges(low, high - low)]

    is_u_turn = target == ends.opposite[source]
    is_solid, right_at_end = _barriers_at(ends.to_node, extract, vehicle)
    is_passable = is_u_turn | ~is_solid[source]
    source = source[is_passable]
    target = target[is_passable]
    is_u_turn = is_u_turn[is_passable]

    cosine = np.einsum("ij,ij->i", _unit_vectors(ends.end_heading)[source], _unit_vectors(ends.start_heading)[target])
    bend = 1 - cosine.clip(None, 1)
    onward_s = bend * (BEND_S + SHARP_BEND_S * bend) + SIGNAL_S * driving.has_signal[source]
    right_at_node = np.where(is_u_turn, Right.YES, right_at_end[source])
    right = driving.right
    price_s = prices.turn_prices_s(
        prices.Moves(source, target, onward_s, is_u_turn, right_at_node), right, driving.cost_s
    )
    is_lawful = np.minimum.reduce([right[source], right_at_node, right[target]]) >= LEAST_LAWFUL

    # A road that only goes on through a gate or as a private one is a dead end to those who keep out.
    leads_on = ~is_u_turn & (is_lawful | (right[source] < LEAST_LAWFUL))
    is_dead_end = np.bincount(source[leads_on], minlength=segments)[source] == 0
    plain_s = np.where(is_u_turn, np.where(is_dead_end, DEAD_END_S, U_TURN), onward_s)
    cost_s = np.where(plain_s == U_TURN, U_TURN, plain_s + price_s)
    is_last_resort = ~is_u_turn & (np.minimum(right_at_node, right[target]) < right[source])
    lawful_s = np.where(is_lawful, plain_s + LAST_RESORT_S * is_last_resort, np.nan)
    first = firsts(np.bincount(source, minlength=segments))
    return Turns(first, target.astype(np.int32), cost_s.astype(np.float32), lawful_s.astype(np.float32))


def _barriers_at(nodes: Array, extract: Extract, vehicle: str) -> tuple[Array, Array]:
    """Whether each node stops every vehicle, and this vehicle's right to pass it."""
    rights = np.full((len(nodes), len(VEHICLES)), Right.YES, np.uint8)
    for row in np.flatnonzero(np.isin(nodes, list(extract.barriers))):
        rights[row] = extract.barriers[nodes[row]]
    return rights.max(axis=1) == Right.NO, rights[:, VEHICLES.index(vehicle)]


def _unit_vectors(vectors: Array) -> Array:
    lengths = np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-9  # never zero
    return (vectors / lengths).astype(np.float32)


def _banned_chains(
    restriction: Restriction, segments_of_way: dict[int, list[int]], ends: SegmentEnds, turns: Turns, right: Array
) -> Iterator[Chain]:
    """The chains of segments that a restriction forbids. One that does not fit the map forbids none."""
    approaches: list[Chain] = []  # from the `from` way up to the last junction
    for way in restriction.from_ways:
        for segment in segments_of_way[way]:
            if restriction.via_ways:
                approaches.extend(_follow_via_ways((segment,), set(restriction.via_ways), ends, turns))
            elif ends.to_node[segment] == restriction.via_node:
                approaches.append((segment,))

    for approach in approaches:
        exits = [segment for segment in turns.after(approach[-1]) if ends.way[segment] in restriction.to_ways]
        if len(exits) > 1 and restriction.from_ways == restriction.to_ways:
            # The way runs through the junction, so only the rule's name tells back from onward.
            back = ends.opposite[approach[-1]]
            exits = [segment for segment in exits if (segment == back) == restriction.is_u_turn]
        if restriction.kind == "no":
            for segment in exits:
                yield (*approach, segment)
        elif (right[exits] >= LEAST_LAWFUL).any():  # no sign sends a vehicle where it may not go
            yield from _departures_from(approach, exits, turns)


def _departures_from(approach: Chain, exits: list[int], turns: Turns) -> Iterator[Chain]:
    """Every chain that begins as the approach does and then leaves it, other than by one of the exits at its end."""
    for size in range(1, len(approach) + 1):
        allowed = [approach[size]] if size < len(approach) else exits
        for segment in turns.after(approach[size - 1]):
            if segment not in allowed:
                yield (*approach[:size], segment)


def _follow_via_ways(chain: Chain, via_ways: set[int], ends: SegmentEnds, turns: Turns) -> Iterator[Chain]:
    """Every way to go on from the chain over all the via ways without turning back."""
    ways_driven = {int(ends.way[segment]) for segment in chain[1:]}
    if via_ways <= ways_driven:
        yield chain
    for segment in turns.after(chain[-1]):
        if ends.way[segment] in via_ways and segment not in chain and ends.opposite[segment] not in chain:
            yield from _follow_via_ways((*chain, segment), via_ways, ends, turns)


def _apply_bans(turns: Turns, banned_for: dict[Chain, set[str]]) -> tuple[Array, Turns]:
    """Add an edge for each unfinished beginning of a banned chain, and remove or price each turn that finishes one."""
    segments = len(turns.first) - 1
    beginnings = sorted({chain[:size] for chain in banned_for for size in range(2, len(chain))})
    added_edge = {chain: segments + number for number, chain in enumerate(beginnings)}
    last_segments = [chain[-1] for chain in beginnings]
    edge_segment = np.concatenate([np.arange(segments), last_segments]).astype(np.int32)

    # Each edge starts with a copy of its segment's turns.
    sizes = np.diff(turns.first)[edge_segment]
    first = firsts(sizes)
    rows = ranges(turns.first[edge_segment], sizes)
    target = turns.to[rows]
    cost_s = turns.cost_s[rows]
    lawful_s = turns.lawful_s[rows]
    is_kept = np.ones(len(rows), bool)

    # A beginning of one segment needs no added edge: it is that segment's own.
    own_edge = {chain[:1]: chain[0] for chain in banned_for}
    for chain, edge in (own_edge | added_edge).items():
        for row in range(first[edge], first[edge + 1]):
            segment = int(target[row])
            endings = [(*chain[start:], segment) for start in range(len(chain))]  # the longest comes first
            target[row] = next((added_edge[ending] for ending in endings if ending in added_edge), segment)
            if bound := {vehicle for ending in endings for vehicle in banned_for.get(ending, ())}:
                is_kept[row] = len(bound) < len(VEHICLES)
                cost_s[row] = prices.BANNED_TURN_S + (DEAD_END_S if cost_s[row] == U_TURN else cost_s[row])
                lawful_s[row] = np.nan
    return edge_segment, Turns(firsts(is_kept)[first], target[is_kept], cost_s[is_kept], lawful_s[is_kept])
