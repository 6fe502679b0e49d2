"""Read a speed limit from OpenStreetMap's tags: a number, a zone, or a country's limit for a kind of road."""

import re

from roadpulse.algorithms.roads.access import Tags

MPH = 1.609344
KMH_PER_UNIT = {None: 1.0, "km/h": 1.0, "kmh": 1.0, "kph": 1.0, "mph": MPH, "knots": 1.852}
POSTED = re.compile(r"(?P<number>[1-9]\d*(?:\.\d+)?) *(?P<unit>km/h|kmh|kph|mph|knots)?")  # "50" or "30 mph"
ZONE = re.compile(r"(?P<country>[a-z]{2})(?:-\w+)?:(?:zone:?)?(?P<number>[1-9]\d*)(?: *mph)?")  # "de:zone30", "de:30"
MPH_COUNTRIES = {"gb", "uk", "us"}
# Where `maxspeed` is missing, these keys may still name the rule that sets the limit.
RULE_KEYS = ("maxspeed:type", "source:maxspeed", "zone:maxspeed", "zone:traffic")

# A car's limit where no sign stands. A country or kind of road that is missing here keeps the speed of its class.
_BRITISH_KMH = {"nsl_restricted": 30 * MPH, "nsl_single": 60 * MPH, "nsl_dual": 70 * MPH, "motorway": 70 * MPH}
IMPLICIT_KMH: dict[str, dict[str, float]] = {
    "at": {"urban": 50, "rural": 100, "trunk": 100, "motorway": 130},
    "be": {"motorway": 120},
    "be-bru": {"urban": 30, "rural": 70},
    "be-vlg": {"urban": 50, "rural": 70},
    "be-wal": {"urban": 50, "rural": 90},
    "bg": {"urban": 50, "rural": 90, "motorway": 140},
    "by": {"urban": 60, "rural": 90, "motorway": 110},
    "ch": {"urban": 50, "rural": 80, "trunk": 100, "motorway": 120},
    "cz": {"urban": 50, "rural": 90, "trunk": 110, "motorway": 130},
    "de": {"urban": 50, "rural": 100, "bicycle_road": 30, "living_street": 7},
    "dk": {"urban": 50, "rural": 80, "motorway": 130},
    "es": {"rural": 90, "trunk": 90, "motorway": 120},
    "fi": {"urban": 50, "rural": 80},
    "fr": {"urban": 50, "rural": 80, "motorway": 130},
    "gb": _BRITISH_KMH,
    "hu": {"urban": 50, "rural": 90, "trunk": 110, "motorway": 130},
    "it": {"urban": 50, "rural": 90, "trunk": 110, "motorway": 130},
    "nl": {"urban": 50, "rural": 80, "trunk": 100},
    "no": {"urban": 50, "rural": 80},
    "ph": {"urban": 40, "rural": 80, "motorway": 100},
    "pl": {"urban": 50, "rural": 90, "expressway": 120, "motorway": 140},
    "pt": {"urban": 50, "rural": 90, "trunk": 100, "motorway": 120},
    "ro": {"urban": 50, "rural": 90, "trunk": 100, "motorway": 130},
    "ru": {"urban": 60, "rural": 90, "motorway": 110, "living_street": 20},
    "se": {"urban": 50, "rural": 70},
    "si": {"urban": 50, "rural": 90, "trunk": 110, "motorway": 130},
    "sk": {"urban": 50, "rural": 90, "motorway": 130},
    "ua": {"urban": 50, "rural": 90, "trunk": 110, "motorway": 130},
    "uk": _BRITISH_KMH,
    "za": {"urban": 60, "rural": 100, "motorway": 120},
}


def limit_kmh(tags: Tags, side: str) -> float:
    """Return a way's speed limit in km/h, "forward" or "backward". It is NaN if the tags give none.

    >>> [round(limit_kmh({"maxspeed": text}, "forward")) for text in ("50", "30 mph", "DE:rural", "GB:zone20")]
    [50, 48, 100, 32]
    """
    stated = tags.get(f"maxspeed:{side}") or tags.get("maxspeed")
    if stated and (posted := POSTED.fullmatch(stated.strip())):
        return float(posted["number"]) * KMH_PER_UNIT[posted["unit"]]
    rules = [stated] if stated else [tags[key] for key in RULE_KEYS if key in tags]
    return next(filter(None, map(_kmh_by_rule, rules)), float("nan"))


def _kmh_by_rule(rule: str) -> float | None:
    rule = rule.strip().lower()
    if zone := ZONE.fullmatch(rule):
        return int(zone["number"]) * (MPH if zone["country"] in MPH_COUNTRIES else 1.0)
    country, _, kind = rule.partition(":")
    return IMPLICIT_KMH.get(country, {}).get(kind)
