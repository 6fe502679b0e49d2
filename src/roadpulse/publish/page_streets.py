"""Streets, which the page's search finds: all the segments of one name or one road number, with their other names."""

import re
from collections import defaultdict
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import osmium
import pandas as pd

from roadpulse.algorithms.roads.map_files import open_map
from roadpulse.core.compiled import Array

# Such as name, alt_name, name:fi, official_name:en, ref and int_ref; but not name:etymology or destination:ref.
NAME_KEY = re.compile(r"(bridge:|tunnel:)?([a-z]+_)?(name|ref)(_\d)?(:(left|right|[a-z]{2,3}([-_]\w+)*))?")
# A direction with less of a street's length than this is a turning lane or a stub, and gets no row on its card.
LEAST_DIRECTION_SHARE = 0.1


@dataclass(frozen=True)
class StreetDirection:
    """One direction in which a street has a speed."""

    direction: int  # its place in DIRECTIONS
    group: int  # its column in the arrays of groups


@dataclass(frozen=True)
class Street:
    """A street that the search can find."""

    name: str
    other_names: list[str]
    more_roads: list[int]  # those that carry this road number, but go by a name or by another number
    directions: list[StreetDirection]  # none, if no part of the street has a speed


@dataclass
class _WayNames:
    name: str | None = None
    numbers: list[str] = field(default_factory=list)
    every_name: set[str] = field(default_factory=set)


def find_streets(roads: pd.DataFrame, map_file: Path) -> tuple[list[Street], list[Array], Array]:
    """The streets by name, the roads of each group that their directions refer to, and each road's street or -1."""
    way_ids, directions = roads.way_id.to_numpy(), roads.direction.to_numpy()
    lengths_m, is_published = roads.length_m.to_numpy(), roads.is_published.to_numpy()
    named_roads = np.flatnonzero(roads["name"].notna()).tolist()
    ways = _read_names(map_file, set(way_ids[named_roads].tolist()))
    by_name: dict[str, set[int]] = defaultdict(set)
    by_number: dict[str, set[int]] = defaultdict(set)
    for road in named_roads:
        way = ways[way_ids[road]]
        if way.name or way.numbers:
            by_name[way.name or way.numbers[0]].add(road)
        for number in way.numbers:
            by_number[number].add(road)
    # A number that covers just one street is only another name of that street.
    whole_streets = set(map(frozenset, by_name.values()))
    by_number = {number: own for number, own in by_number.items() if frozenset(own) not in whole_streets}

    streets: list[Street] = []
    groups: list[Array] = []
    street_of_road = np.full(len(roads), -1, np.int32)
    for name in sorted(by_name.keys() | by_number.keys()):
        more_roads = by_number.get(name, set()) - by_name[name]
        own = np.array(sorted(by_name[name] | more_roads))
        street_of_road[list(by_name[name])] = len(streets)
        other_names = {other for road in by_name[name] for other in ways[way_ids[road]].every_name} - {name}
        street = Street(name, sorted(other_names - by_number.keys()), sorted(more_roads), [])
        for direction in _main_directions(directions[own], lengths_m[own], is_published[own]):
            street.directions.append(StreetDirection(direction, len(groups)))
            groups.append(own[directions[own] == direction])
        streets.append(street)
    return streets, groups, street_of_road


def _main_directions(directions: Array, lengths_m: Array, is_published: Array) -> list[int]:
    """The directions in which much of the street has a speed, and their opposites where the street has those."""
    if not is_published.any():
        return []
    published_m = np.bincount(directions[is_published], lengths_m[is_published])
    main = np.flatnonzero(published_m >= LEAST_DIRECTION_SHARE * published_m.sum())
    opposites = np.intersect1d((main + 2) % 4, directions)
    return sorted({*main.tolist(), *opposites.tolist()}, key=lambda direction: (direction % 2, direction))


def _read_names(map_file: Path, way_ids: set[int]) -> dict[int, _WayNames]:
    """Every name and number of those ways. The store's segments keep only one."""
    names: dict[int, _WayNames] = defaultdict(_WayNames)
    if not way_ids:
        return names
    ways: Any = osmium.FileProcessor(open_map(map_file), osmium.osm.WAY)
    ways = ways.with_filter(osmium.filter.KeyFilter("name", "ref"))
    if min(way_ids) > 0:  # osmium's filter cannot hold the negative ids that editors give to new ways
        ways = ways.with_filter(osmium.filter.IdFilter(way_ids))
    spellings: dict[str, str] = {}  # "A20" and "A 20" are one road, which keeps the spelling that comes first

    def spelling_of(number: str) -> str:
        return spellings.setdefault(re.sub(r"[\s-]", "", number).casefold(), number)

    for way in ways:
        if way.id not in way_ids:
            continue
        numbers = [spelling_of(number) for number in _split(way.tags.get("ref", ""))]
        tags = islice(way.tags, len(way.tags))  # at their end osmium throws in C++, which takes longer than all else
        others = (_split(value) for key, value in tags if key != "ref" and NAME_KEY.fullmatch(key))
        names[way.id] = _WayNames(way.tags.get("name"), numbers, set(numbers).union(*others))
    return names


def _split(value: str) -> list[str]:
    return [part.strip() for part in value.split(";") if part.strip()]
