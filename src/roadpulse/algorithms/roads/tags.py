"""What OpenStreetMap tags mean for a car.

The rules follow the OpenStreetMap wiki on `highway`, `oneway`, `access`, `maxspeed`, `barrier` and turn restrictions.
The speeds for roads without a posted limit are our own.
"""

import re
from collections.abc import Mapping
from typing import NamedTuple

Tags = Mapping[str, str]

# The classes of road that are used, each with its speed where no limit is posted.
DEFAULT_KMH = {
    "motorway": 100, "motorway_link": 60, "trunk": 80, "trunk_link": 50, "primary": 55, "primary_link": 40,
    "secondary": 50, "secondary_link": 40, "tertiary": 40, "tertiary_link": 30, "unclassified": 35, "road": 30,
    "residential": 30, "living_street": 15, "service": 15,
}  # fmt: skip
ROAD_CLASSES = list(DEFAULT_KMH)
KMH_PER_UNIT = {None: 1.0, "km/h": 1.0, "kmh": 1.0, "kph": 1.0, "mph": 1.609344, "knots": 1.852}
CAR_MODES = ("motorcar", "motor_vehicle", "vehicle")  # the most specific decides
# Values of the access tags.
CLOSED = {"no", "private", "agricultural", "forestry", "emergency", "military"}
LOCAL_ONLY = {"destination", "delivery", "customers", "permit"}
BRIEF_TUNNELS = {"building_passage", "culvert"}  # values of `tunnel` that hide the sky only for a moment
# These barriers stop a car unless an access tag says otherwise.
SOLID_BARRIERS = {"bollard", "block", "jersey_barrier", "cycle_barrier", "stile", "turnstile", "kissing_gate"}
# A limit such as "50", "30 mph" or "DE:zone:30".
POSTED_LIMIT = re.compile(r"(?:[A-Z]{2}:zone:?)?(?P<number>[1-9]\d*(?:\.\d+)?) *(?P<unit>km/h|kmh|kph|mph|knots)?")


class Road(NamedTuple):
    """How a car may use a way. Forward is the order of the way's nodes."""

    road_class: int  # a position in ROAD_CLASSES
    forward: bool  # a car may drive it forward
    backward: bool
    forward_limit_kmh: float  # NaN where none is posted
    backward_limit_kmh: float
    local_only: bool  # it is not meant for through traffic
    covered: bool  # it runs in a tunnel, underground or under a roof


def read_road(tags: Tags) -> Road | None:
    """Return how a car may use a way with these tags, or None if it may not.

    >>> road = read_road({"highway": "primary", "oneway": "yes", "maxspeed": "50"})
    >>> road.forward, road.backward, road.forward_limit_kmh
    (True, False, 50.0)
    >>> read_road({"highway": "footway"}) is None
    True
    """
    highway = tags.get("highway", "")
    if highway not in DEFAULT_KMH or tags.get("area") == "yes":
        return None
    oneway = _most_specific(tags, "oneway")
    if oneway is None and (highway == "motorway" or tags.get("junction") in ("roundabout", "circular")):
        oneway = "yes"
    forward = oneway not in ("-1", "reverse") and not _is_closed(_access(tags, ":forward"))
    backward = oneway not in ("yes", "true", "1") and not _is_closed(_access(tags, ":backward"))
    if not (forward or backward):
        return None
    limit = tags.get("maxspeed", "")
    return Road(
        road_class=ROAD_CLASSES.index(highway),
        forward=forward,
        backward=backward,
        forward_limit_kmh=_limit_kmh(tags.get("maxspeed:forward", limit)),
        backward_limit_kmh=_limit_kmh(tags.get("maxspeed:backward", limit)),
        local_only=highway == "service" or bool(_access(tags) & LOCAL_ONLY),
        covered=_is_covered(tags),
    )


def blocks_cars(node: Tags) -> bool:
    """Return whether a node with these tags is a barrier that a car cannot pass.

    >>> blocks_cars({"barrier": "bollard"}), blocks_cars({"barrier": "gate"})
    (True, False)
    """
    if "barrier" not in node:
        return False
    access = _access(node)
    return _is_closed(access) if access else node["barrier"] in SOLID_BARRIERS


def turn_rule(relation: Tags) -> str | None:
    """Return the rule of a turn restriction, or None unless it binds cars at all hours.

    >>> turn_rule({"type": "restriction", "restriction": "no_left_turn"})
    'no_left_turn'
    """
    exempt = {mode.strip() for mode in relation.get("except", "").split(";")}
    if exempt & set(CAR_MODES) or "hour_on" in relation or "day_on" in relation:
        return None
    if relation.get("type", "").removeprefix("restriction:") not in ("restriction", *CAR_MODES):
        return None
    rule = _most_specific(relation, "restriction") or ""
    if not rule.startswith(("no_", "only_")) or rule.endswith("_on_red"):
        return None
    return rule


def _is_covered(tags: Tags) -> bool:
    """An arcade or a gallery is open at the side, so only a plain `covered=yes` hides the sky."""
    tunnel = tags.get("tunnel", "no")
    if tunnel != "no":
        return tunnel not in BRIEF_TUNNELS
    return tags.get("covered") == "yes" or tags.get("location") == "underground"


def _most_specific(tags: Tags, key: str) -> str | None:
    """The value of a key for cars: that of `oneway:motorcar`, say, before that of `oneway`."""
    for mode in CAR_MODES:
        specific_key = f"{key}:{mode}"
        if specific_key in tags:
            return tags[specific_key]
    return tags.get(key)


def _access(tags: Tags, side: str = "") -> set[str]:
    """The values of the most specific access tag for cars. `side` is ":forward", ":backward" or empty."""
    for mode in (*CAR_MODES, "access"):
        value = tags.get(mode + side) or tags.get(mode)
        if value:
            return {part.strip() for part in value.split(";")}
    return set()


def _is_closed(access: set[str]) -> bool:
    return bool(access) and access <= CLOSED


def _limit_kmh(text: str) -> float:
    posted = POSTED_LIMIT.fullmatch(text.strip())
    if posted is None:
        return float("nan")
    return float(posted["number"]) * KMH_PER_UNIT[posted["unit"]]
