"""What the OpenStreetMap tags of a way, a traffic light or a turn restriction mean.

`access` and `speed_limits` read their own tags. The speeds for roads without a posted limit are our own.
"""

from functools import lru_cache
from typing import NamedTuple

from roadpulse.algorithms.roads import access
from roadpulse.algorithms.roads.access import Right, Rights, Tags
from roadpulse.algorithms.roads.speed_limits import RULE_KEYS, limit_kmh
from roadpulse.core.vehicle_kinds import CAR, VEHICLES

# The classes of road that are used, each with its speed where no limit is posted.
DEFAULT_KMH = {
    "motorway": 100, "motorway_link": 60, "trunk": 80, "trunk_link": 50, "primary": 55, "primary_link": 40,
    "secondary": 50, "secondary_link": 40, "tertiary": 40, "tertiary_link": 30, "unclassified": 35, "road": 30,
    "residential": 30, "living_street": 15, "service": 15, "busway": 45, "bus_guideway": 60, "pedestrian": 15,
}  # fmt: skip
ROAD_CLASSES = list(DEFAULT_KMH)
SIDES = ("forward", "backward")  # forward is the order of a way's nodes
BRIEF_TUNNELS = {"building_passage", "culvert"}  # values of `tunnel` that hide the sky only for a moment
# Every key of a way that is read here begins with one of these.
READ_KEYS = (
    *("highway", "area", "service", "junction", "oneway", "access", "lanes:", "maxspeed", *RULE_KEYS),
    *("tunnel", "covered", "location", *access.ALL_MODES),
)


class Road(NamedTuple):
    """How a way may be driven. Each pair holds one item for each of SIDES."""

    road_class: int  # a position in ROAD_CLASSES
    rights: tuple[Rights, ...]
    limit_kmh: tuple[float, ...]  # NaN where none is posted
    bus_lane: tuple[bool, ...]  # buses or taxis have a lane of their own
    usual_kmh: float  # stands in for a limit that is not posted
    is_access_road: bool  # a driveway, an alley or the like, which through traffic does not take
    covered: bool  # it runs in a tunnel, underground or under a roof


def read_road(tags: Tags) -> Road | None:
    """Return how a way with these tags may be driven, or None if no vehicle ever may.

    >>> road = read_road({"highway": "primary", "oneway": "yes", "maxspeed": "50"})
    >>> [max(rights).name for rights in road.rights], road.limit_kmh
    (['YES', 'NO'], (50.0, 50.0))
    >>> read_road({"highway": "footway"}) is None
    True
    """
    # Without their names, most ways of a map share a few sets of tags.
    return _read_road(frozenset(tag for tag in tags.items() if tag[0].startswith(READ_KEYS)))


@lru_cache(maxsize=16_384)
def _read_road(tag_set: frozenset[tuple[str, str]]) -> Road | None:
    tags = dict(tag_set)
    highway = tags.get("highway", "")
    if highway not in DEFAULT_KMH or tags.get("area") == "yes":
        return None
    rights = tuple(access.rights_on_way(tags, side) for side in SIDES)
    best = dict(zip(VEHICLES, map(max, *rights), strict=True))
    if max(best.values()) == Right.NO:
        return None
    # Many busways are mapped as service roads, since that was the custom before `highway=busway` came.
    is_busway = highway == "service" and best[CAR] < access.LEAST_LAWFUL and best["bus"] == Right.YES
    return Road(
        road_class=ROAD_CLASSES.index(highway),
        rights=rights,
        limit_kmh=tuple(limit_kmh(tags, side) for side in SIDES),
        bus_lane=tuple(access.has_bus_lane(tags, side) for side in SIDES),
        usual_kmh=DEFAULT_KMH["busway" if is_busway else highway],
        is_access_road=highway == "service" and not is_busway,
        covered=_is_covered(tags),
    )


def signal_sides(node: Tags) -> tuple[str, ...]:
    """Return the directions of its way in which a node stops traffic at lights: none, one or both of SIDES.

    >>> signal_sides({"highway": "traffic_signals", "traffic_signals:direction": "backward"})
    ('backward',)
    """
    if node.get("highway") != "traffic_signals":
        return ()
    direction = node.get("traffic_signals:direction") or node.get("direction")
    return (direction,) if direction in SIDES else SIDES


def turn_rule(relation: Tags, vehicle: str) -> str | None:
    """Return the rule of a turn restriction, or None unless it binds the vehicle at all hours.

    >>> ban = {"type": "restriction", "restriction": "no_left_turn", "except": "psv"}
    >>> turn_rule(ban, "car"), turn_rule(ban, "taxi")
    ('no_left_turn', None)
    """
    modes = access.MODES[vehicle]
    exempt = {mode.strip() for mode in relation.get("except", "").split(";")}
    if exempt.intersection(modes) or "hour_on" in relation or "day_on" in relation:
        return None
    if relation.get("type", "").removeprefix("restriction:") not in ("restriction", *modes):
        return None
    rule = access.most_specific(relation, "restriction", vehicle) or ""
    if not rule.startswith(("no_", "only_")) or rule.endswith("_on_red"):
        return None
    return rule


def _is_covered(tags: Tags) -> bool:
    """An arcade or a gallery is open at the side, so only a plain `covered=yes` hides the sky."""
    tunnel = tags.get("tunnel", "no")
    if tunnel != "no":
        return tunnel not in BRIEF_TUNNELS
    return tags.get("covered") == "yes" or tags.get("location") == "underground"
