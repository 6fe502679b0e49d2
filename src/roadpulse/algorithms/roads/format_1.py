"""The map as a store of format 1 saw it, so that such a store's segment ids can still be found on it.

That network held only the roads that are open to cars. It had fewer junctions, and so some longer segments.
"""

from roadpulse.algorithms.roads.access import CAR_MODES, SOLID_BARRIERS, Tags

ROADS_VERSION = 1  # of the stage, in such a store
CLOSED = {"no", "private", "agricultural", "forestry", "emergency", "military"}
LATER_CLASSES = {"busway", "bus_guideway", "pedestrian"}
WAY_KEYS = {"highway", "area", "junction", "name", "ref", "oneway", *(f"oneway:{mode}" for mode in CAR_MODES)}


def way_tags(tags: Tags) -> Tags:
    """Return tags that open a way in just the directions that format 1 had."""
    if tags["highway"] in LATER_CLASSES:
        return {}
    kept = {key: value for key, value in tags.items() if key in WAY_KEYS or key.startswith("maxspeed")}
    return kept | {f"access{side}": "no" for side in (":forward", ":backward") if _is_closed(_access(tags, side))}


def barrier_tags(node: Tags) -> Tags:
    """Return the tags of a solid barrier if format 1 cut the road at this node, and otherwise none."""
    access = _access(node, side="")
    is_cut = _is_closed(access) if access else node.get("barrier") in SOLID_BARRIERS
    return {"barrier": "block"} if is_cut and "barrier" in node else {}


def _access(tags: Tags, side: str) -> str:
    values = (tags.get(mode + side) or tags.get(mode) for mode in (*CAR_MODES, "access"))
    return next(filter(None, values), "")


def _is_closed(access: str) -> bool:
    return {value.strip() for value in access.split(";")} <= CLOSED
