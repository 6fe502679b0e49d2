"""The page's account of the logs, in plain words: which rows were used, which were not, and why."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
import shapely

from roadpulse.analysis.study import Study
from roadpulse.core.geometry import to_xyz
from roadpulse.publish.summary import Summary

USED, NOT_NEEDED, UNUSABLE, WAITING = (
    "Used for speeds",
    "Not needed for speeds",
    "Could not be used",
    "Not processed yet",
)
_NO_TIME = (UNUSABLE, "The time is missing or cannot be right")
_NO_POSITION = (UNUSABLE, "The position is missing or cannot be right")
_NO_VEHICLE = (UNUSABLE, "The row names no usable vehicle")
_UNREADABLE = (UNUSABLE, "The row cannot be read")
_STILL = (NOT_NEEDED, "The vehicle was parked or waiting")
# By the reasons that the summary counts. Any other reason for rejecting a row is _UNREADABLE.
EXPLANATIONS = {
    "matched": (USED, ""),
    "parked": _STILL,
    "standing": _STILL,
    "same_place": (NOT_NEEDED, "The vehicle had not moved since its last position"),
    "repeat": (NOT_NEEDED, "The row is a copy of another"),
    "stale_feed": (NOT_NEEDED, "The feed had no newer position yet"),
    "other_days": (NOT_NEEDED, "The row is outside the chosen dates"),
    "readings_only": (NOT_NEEDED, "The row holds sensor readings and no position"),
    "off_road": (UNUSABLE, "The map has no road nearby"),
    "outlier": (UNUSABLE, "The position does not fit the route around it"),
    "no_route": (UNUSABLE, "No road leads to or from the position"),
    "lone": (UNUSABLE, "No position came soon before or after it"),
    "spike": (UNUSABLE, "The position jumped away and back"),
    "ghost": (UNUSABLE, "The tracker fell back on an old position"),
    "frozen": (UNUSABLE, "The tracker repeated its last position while the vehicle drove on"),
    "not_valid": (UNUSABLE, "The tracker marked the position as not valid"),
    "same_time": (UNUSABLE, "The vehicle gave two positions for one moment"),
    **dict.fromkeys(("bad_time", "absurd_year", "skipped_hour", "repeated_hour", "future_time"), _NO_TIME),
    **dict.fromkeys(("bad_position", "zero_position", "swapped_position", "not_degrees"), _NO_POSITION),
    **dict.fromkeys(("no_vehicle", "long_id"), _NO_VEHICLE),
    "missing_points": (UNUSABLE, "The trip lacks some points, so its times are unknown"),
}
THRESHOLD_EXPLANATIONS = {
    "histogram": "That limit is where the bars level off.",
    "fallback": "That is the usual limit, as the bars show no clear one.",
    "setting": "That limit was set with --tour-gap.",
}


@dataclass(frozen=True)
class Share:
    """Some of the rows that were read."""

    label: str
    rows: int
    percent: str
    reasons: list["Share"]


@dataclass(frozen=True)
class TroubleSpot:
    """A place where many tours could not be followed, with a street to find it by."""

    lon: float
    lat: float
    breaks: int
    vehicles: int
    reason: str
    street: str | None  # the nearest that has a name
    street_distance_m: float


def row_shares(summary: Summary) -> list[Share]:
    """What became of the rows, as shares of all that were read. The shares add up to the whole."""
    counts = Counter({name: summary.get(name, 0) for name in ("matched", "parked", "lone", "readings_only")})
    for by_reason in (summary.get("rejected"), summary.get("dropped"), summary.get("unmatched")):
        counts.update(by_reason)
    total = summary["rows_in"]
    outcomes = {outcome: Counter[str]() for outcome in (USED, NOT_NEEDED, UNUSABLE, WAITING)}
    for reason, rows in counts.items():
        outcome, explanation = EXPLANATIONS.get(reason, _UNREADABLE)
        outcomes[outcome][explanation] += rows
    outcomes[WAITING][""] = total - counts.total()

    shares = []
    for outcome, explained in outcomes.items():
        reasons = [Share(why, rows, _percent(rows, total), []) for why, rows in explained.most_common() if why and rows]
        if explained.total() > 0:
            shares.append(Share(outcome, explained.total(), _percent(explained.total(), total), reasons))
    return shares


def trouble_spots(study: Study, count: int) -> list[TroubleSpot]:
    """The spots at which the most vehicles could not be followed, each with the nearest named street."""
    rows = study.public("trouble_spots").to_pandas().sort_values(["vehicles", "lon"], ascending=False).head(count)
    if rows.empty:
        return []
    named = study.segments.dropna(subset="name")
    lines = shapely.STRtree(np.asarray(named.geometry))
    spots = []
    for row in rows.itertuples():
        street, distance_m, point = None, 0.0, shapely.Point(row.lon, row.lat)
        if len(named):
            nearest = named.iloc[lines.nearest(point)]
            ends = to_xyz(*shapely.get_coordinates(shapely.shortest_line(point, nearest.geometry)).T)
            street, distance_m = nearest["name"], float(np.linalg.norm(ends[0] - ends[1]))
        spots.append(TroubleSpot(row.lon, row.lat, row.breaks, row.vehicles, row.reason, street, round(distance_m)))
    return spots


def _percent(rows: int, total: int) -> str:
    return "<0.1%" if rows < 0.0005 * total else f"{rows / total:.1%}"
