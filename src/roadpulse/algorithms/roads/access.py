"""Who may drive a way or pass a barrier, by its OpenStreetMap tags.

The rules follow the OpenStreetMap wiki on `access`, `oneway`, `barrier`, conditional restrictions and bus lanes. A tag
for a narrower kind of vehicle overrules one for a wider kind: `psv=yes` opens a road with `access=no` to buses.
"""

import re
from collections.abc import Mapping
from enum import IntEnum

from roadpulse.core.vehicle_kinds import VEHICLES

Tags = Mapping[str, str]


class Right(IntEnum):
    """How far a vehicle may use a road, from least to most."""

    NO = 0
    PRIVATE = 1  # only with the owner's leave
    AT_TIMES = 2  # it is closed, except at some times
    DESTINATION = 3  # only to reach a place on it
    MOSTLY = 4  # it is open, except at some times
    YES = 5


Rights = tuple[Right, ...]  # one for each of VEHICLES
LEAST_LAWFUL = Right.DESTINATION  # with less, a driver who has no permit and does not know the hours must keep out

# The keys that bind each vehicle, the most specific first. A psv is a public service vehicle, and an hgv a truck.
CAR_MODES = ("motorcar", "motor_vehicle", "vehicle")
OWN_MODES = {"car": (), "taxi": ("taxi", "psv"), "bus": ("bus", "psv"), "truck": ("hgv",)}
MODES = {vehicle: (*own, *CAR_MODES) for vehicle, own in OWN_MODES.items()}
ALL_MODES = sorted({mode for modes in MODES.values() for mode in modes})

# Any other value, such as "permissive" or "unknown", leaves a road open.
RIGHT_OF_VALUE = {
    **dict.fromkeys(("no", "agricultural", "forestry", "emergency", "military"), Right.NO),
    **dict.fromkeys(("private", "permit", "restricted"), Right.PRIVATE),
    **dict.fromkeys(("destination", "customers", "residents"), Right.DESTINATION),
}
GRANTED = {"yes", "designated", "permissive"}
CONTRAFLOW = {"opposite", "opposite_lane"}
BUSWAY_KEYS = ("busway", "busway:left", "busway:right", "busway:both")
# One part of "no @ (Mo-Fr 07:00-09:00); delivery @ Sa".
CONDITIONAL = re.compile(r"(?P<value>[-\w]+) *@ *(?P<condition>\([^)]*\)|[^;]*)")

# What a kind of way or barrier implies. Its own tags overrule these.
BUSES_ONLY = {"vehicle": "no", "bus": "designated"}
SOLID_BARRIERS = {"bollard", "block", "jersey_barrier", "cycle_barrier", "stile", "turnstile", "kissing_gate"}
IMPLIED_BY_BARRIER = {
    **{barrier: {"access": "no"} for barrier in SOLID_BARRIERS},
    "bus_trap": {"access": "no", "bus": "yes"},
    "sump_buster": {"access": "no", "bus": "yes", "hgv": "yes"},
}
GATES = {"gate", "lift_gate", "swing_gate", "sliding_gate"}


def rights_on_way(tags: Tags, side: str) -> Rights:
    """Return each vehicle's right to drive a way "forward", in the order of its nodes, or "backward".

    >>> lane = {"highway": "primary", "oneway": "yes", "oneway:bus": "no"}
    >>> [right.name for right in rights_on_way(lane, "backward")]
    ['NO', 'NO', 'YES', 'NO']
    """
    tags = _with_implied(tags)
    rights = [min(_access(tags, vehicle, side), _oneway(tags, vehicle, side)) for vehicle in VEHICLES]
    if tags["highway"] == "pedestrian":  # no through traffic, unless a tag names the vehicle
        rights = [
            right if _is_granted(tags, vehicle) else min(right, Right.DESTINATION)
            for vehicle, right in zip(VEHICLES, rights, strict=True)
        ]
    return tuple(rights)


def rights_at_barrier(node: Tags) -> Rights | None:
    """Return each vehicle's right to pass a node, or None if it is in nobody's way.

    >>> rights_at_barrier({"barrier": "gate"}) is None
    True
    >>> [right.name for right in rights_at_barrier({"barrier": "bus_trap"})]
    ['NO', 'NO', 'YES', 'NO']
    """
    barrier = node.get("barrier")
    if barrier is None:
        return None
    can_open = barrier in GATES or node.get("bollard") == "rising"
    tags = {**IMPLIED_BY_BARRIER.get(barrier, {}), **node}
    least = Right.PRIVATE if can_open else Right.NO  # somebody has the key
    rights = tuple(max(_access(tags, vehicle, side=None), least) for vehicle in VEHICLES)
    return rights if min(rights) < Right.MOSTLY else None


def has_bus_lane(tags: Tags, side: str) -> bool:
    """Return whether buses or taxis have a lane of their own in that direction.

    >>> has_bus_lane({"lanes:psv:forward": "1"}, "forward"), has_bus_lane({"lanes:psv:forward": "1"}, "backward")
    (True, False)
    """
    # Which direction is on the left depends on the country, so a `busway` counts for both.
    if any(tags.get(key) == "lane" for key in BUSWAY_KEYS):
        return True
    return any(
        tags.get(mode) == "designated" or _has_lane(tags, mode, "") or _has_lane(tags, mode, f":{side}")
        for mode in ("bus", "taxi", "psv")
    )


def most_specific(tags: Tags, key: str, vehicle: str, ending: str = "") -> str | None:
    """Return the value of a key for a vehicle: that of `oneway:bus`, say, before that of `oneway`.

    >>> most_specific({"oneway": "yes", "oneway:psv": "no"}, "oneway", "taxi")
    'no'
    """
    keys = [*(f"{key}:{mode}{ending}" for mode in MODES[vehicle]), key + ending]
    return next((tags[key] for key in keys if key in tags), None)


def _with_implied(tags: Tags) -> Tags:
    if tags["highway"] in ("busway", "bus_guideway") or tags.get("service") in ("bus", "busway"):
        return {**BUSES_ONLY, **tags}
    if tags.get("service") == "emergency_access":
        return {"vehicle": "private", **tags}
    if tags["highway"] == "pedestrian" and tags.get("access") not in ("destination", "delivery"):
        return {**tags, "access": "no"}  # there, `access=yes` or `access=private` is about people on foot
    return tags


def _is_granted(tags: Tags, vehicle: str) -> bool:
    """Whether a tag names this kind of vehicle in particular, and lets it in."""
    return any(tags.get(mode) in GRANTED for mode in OWN_MODES[vehicle])


def _access(tags: Tags, vehicle: str, side: str | None) -> Right:
    """The most specific access tag decides, together with the conditions that are at least as specific."""
    at_times: list[Right] = []
    usual = Right.YES
    for mode in (*MODES[vehicle], "access"):
        keys = [f"{mode}:{side}", mode] if side else [mode]
        for key in keys:
            at_times += [_right_of(value, vehicle) for value in _timed_values(tags.get(f"{key}:conditional"))]
        if values := next((tags[key] for key in keys if tags.get(key)), None):
            usual = max(_right_of(value.strip(), vehicle) for value in values.split(";"))
            break
    return _with_exceptions(usual, at_times)


def _right_of(value: str, vehicle: str) -> Right:
    if value in ("psv", "bus", "taxi", "hgv"):  # as in `access=bus`
        return Right.YES if value in OWN_MODES[vehicle] else Right.NO
    if value == "delivery":
        return Right.DESTINATION if vehicle == "truck" else Right.PRIVATE
    return RIGHT_OF_VALUE.get(value, Right.YES)


def _oneway(tags: Tags, vehicle: str, side: str) -> Right:
    """What is left of a vehicle's right by the rules on direction."""
    closing_values = ("-1", "reverse") if side == "forward" else ("yes", "true", "1")
    oneway = most_specific(tags, "oneway", vehicle)
    if oneway is None and (tags["highway"] == "motorway" or tags.get("junction") in ("roundabout", "circular")):
        oneway = "yes"
    if oneway in closing_values and _has_contraflow(tags, vehicle, side):
        return Right.YES
    timed_values = _timed_values(most_specific(tags, "oneway", vehicle, ":conditional"))
    usual, *at_times = (Right.NO if value in closing_values else Right.YES for value in (oneway, *timed_values))
    return _with_exceptions(usual, at_times)


def _has_contraflow(tags: Tags, vehicle: str, side: str) -> bool:
    """Whether the vehicle has a lane against a one-way street. Mappers say so in many ways besides `oneway:bus=no`."""
    for mode in OWN_MODES[vehicle]:
        if f"oneway:{mode}" in tags or tags.get(f"{mode}:{side}") == "no":
            return False
        if tags.get(f"{mode}:{side}") in GRANTED or tags.get(mode) in CONTRAFLOW or _has_lane(tags, mode, f":{side}"):
            return True
    return vehicle == "bus" and any(tags.get(key) in CONTRAFLOW for key in BUSWAY_KEYS)


def _has_lane(tags: Tags, mode: str, ending: str) -> bool:
    """`lanes:bus` counts the reserved lanes, and `bus:lanes` lists all lanes, as in "yes|designated"."""
    return tags.get(f"lanes:{mode}{ending}", "0") != "0" or "designated" in tags.get(f"{mode}:lanes{ending}", "")


def _timed_values(conditional: str | None) -> list[str]:
    """The values of a conditional tag, but for those that compare a weight or size, which a log does not tell."""
    parts = CONDITIONAL.finditer(conditional or "")
    return [part["value"] for part in parts if not re.search("[<>]", part["condition"])]


def _with_exceptions(usual: Right, at_times: list[Right]) -> Right:
    if usual == Right.YES:
        return Right.MOSTLY if min(at_times, default=usual) < usual else usual
    if max(at_times, default=usual) >= LEAST_LAWFUL:
        return max(usual, Right.AT_TIMES)
    return max([usual, *at_times])
