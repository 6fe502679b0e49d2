"""Travel time between two points, by the hour of departure."""

from typing import TYPE_CHECKING, NamedTuple

import geopandas as gpd
import numpy as np
import pandas as pd

from roadpulse.algorithms.matching.journeys import Planner, Point
from roadpulse.algorithms.measures.formulas import speed_kmh
from roadpulse.analysis.empty import too_few_vehicles, with_reason
from roadpulse.analysis.selection import Selection, open_parts
from roadpulse.analysis.study import Study
from roadpulse.core.compiled import Array
from roadpulse.core.days import milliseconds
from roadpulse.core.periods import ALL_DAYS, DAY_SLOTS, HOUR_NAMES, WHOLE_DAY
from roadpulse.core.vehicles import NUMBER_SUFFIX

if TYPE_CHECKING:
    from matplotlib.figure import Figure

LEAST_COVERED = 0.5  # the share of the route that must have been driven, for an hour or a trip to count
SPREAD = {"p15_s": 0.15, "p50_s": 0.5, "p85_s": 0.85, "p95_s": 0.95}
NO_SPREAD = pd.DataFrame(index=range(0), columns=[*SPREAD, "trips"], dtype=float).astype({"trips": "Int64"})


class Corridor(NamedTuple):
    """A route and its travel times. With --split, both tables begin with that column and repeat for each value."""

    hours: pd.DataFrame  # a row for each hour of departure
    route: gpd.GeoDataFrame  # its segments in order, with `from_m`, `to_m` and each hour's km/h

    def picture(self) -> "Figure":
        """Speed by place and hour, above the travel time and its spread."""
        from roadpulse.analysis.pictures import draw_corridor  # noqa: PLC0415 - matplotlib is slow to load

        return draw_corridor(self.hours, self.route)


def corridor(study: Study, origin: Point, destination: Point, days: str, selection: Selection) -> Corridor:
    """The quickest route between two points on the observed speeds, and its travel time at each hour.

    The route is that of the whole store, so that the times of any dates and parts can be compared.
    """
    steps = _plan(study, origin, destination, days)
    with open_parts(study, selection, steps.segment_id.tolist()) as parts:
        found = [_find_corridor(part, steps, days) for (part,) in parts.studies]
        for (part,), own in zip(parts.studies, found, strict=True):
            if not _has_times(own):
                # The route itself depends on the known speeds, so the whole is asked again from the start.
                own_steps = steps if part.is_part else _plan(part.unrestricted(), origin, destination, days)
                reason = _why_no_times(part, own_steps, days)
                with_reason(own.hours, reason)
                with_reason(own.route, reason)
        return Corridor(parts.joined([own.hours for own in found]), parts.joined([own.route for own in found]))


def _has_times(found: Corridor) -> bool:
    return bool(found.hours.travel_time_s.notna().any())


def _why_no_times(study: Study, steps: pd.DataFrame, days: str) -> str:
    if study.settings.min_vehicles > 1 and _has_times(_find_corridor(study.unrestricted(), steps, days)):
        return too_few_vehicles(study, "Less than half of this route was driven", "in any one hour")
    on_days = "" if days == ALL_DAYS else f" on {days}s"
    return f"The fleet drove less than half of this route in any one hour{on_days}, so it has no travel time."


def _find_corridor(study: Study, steps: pd.DataFrame, days: str) -> Corridor:
    ids = steps.segment_id.to_numpy()
    metres = steps.metres.to_numpy()
    cells = study.measures(days, HOUR_NAMES, segment_id=ids.tolist())
    kmh = cells.pivot(index="segment_id", columns="period", values="speed_kmh").reindex(ids, columns=HOUR_NAMES)
    seconds_by_hour = 3.6 * metres[:, None] / kmh.where(kmh > 0).to_numpy(float)
    hours = pd.DataFrame([_drive(hour, seconds_by_hour, steps.usual_s.to_numpy(), metres) for hour in range(24)])
    # Where the rule withholds a part's speeds, its trips could be subtracted from the whole's too.
    shown_hours = hours.hour[hours.travel_time_s.notna()] if study.is_part else hours.hour
    spread = _percentiles(study, days, steps) if len(shown_hours) else NO_SPREAD
    hours = hours.join(spread[spread.index.isin(shown_hours)], on="hour")

    route = study.segments.loc[ids, ["name", "geometry"]].assign(from_m=metres.cumsum() - metres, to_m=metres.cumsum())
    route = route.assign(**{hour: kmh[hour].to_numpy() for hour in HOUR_NAMES})
    return Corridor(hours, route.reset_index())


def _plan(study: Study, origin: Point, destination: Point, days: str) -> pd.DataFrame:
    """The quickest route on the whole day's speeds: each step's segment, metres and usual seconds."""
    graph = study.roads.lawful_graph
    ids = study.roads.labels.segment_id
    usual_kmh = study.measures(days, [WHOLE_DAY]).set_index("segment_id").speed_kmh.reindex(ids).to_numpy()
    planner = Planner(graph, 3.6 * graph.length_m / np.where(usual_kmh > 0, usual_kmh, np.nan))
    journey = planner.plan(origin, destination)
    usual_s = planner.seconds[journey.segments] * journey.metres / graph.length_m[journey.segments]
    return pd.DataFrame({"segment_id": ids[journey.segments], "metres": journey.metres, "usual_s": usual_s})


def _drive(hour: int, seconds_by_hour: Array, usual_s: Array, metres: Array) -> dict[str, float]:
    """Leave at half past. Each segment takes its time of the hour in which it is reached, or else its usual one."""
    taken_s = 0.0
    observed_m = 0.0
    for step, step_seconds in enumerate(seconds_by_hour):
        step_s = step_seconds[int(hour + 0.5 + taken_s / 3600) % 24]
        if np.isnan(step_s):
            taken_s += usual_s[step]
        else:
            taken_s += step_s
            observed_m += metres[step]
    share = observed_m / metres.sum() if metres.sum() else 0.0
    if share < LEAST_COVERED:
        taken_s = np.nan
    return {
        "hour": hour,
        "travel_time_s": round(taken_s, 1),
        "speed_kmh": round(speed_kmh(metres.sum(), taken_s), 1),
        "observed_share": round(share, 3),
    }


def _percentiles(study: Study, days: str, steps: pd.DataFrame) -> pd.DataFrame:
    """Percentiles do not add up along a route, so they are taken from the trips that drove at least half of it."""
    trips = _trips(study, steps)
    trips = trips[(trips.used_m >= LEAST_COVERED * steps.metres.sum()) & (trips.usual_s > 0)]
    trips = trips[study.dates.hold(trips.left_ms.to_numpy(), study.zone)]

    _, slot = study.clock.bin_and_slot(trips.left_ms.to_numpy())
    whole_route_s = trips.taken_s / trips.usual_s * steps.usual_s.sum()
    trips = trips.assign(hour=slot % DAY_SLOTS // (DAY_SLOTS // 24), whole_route_s=whole_route_s)
    trips = trips.assign(logged_id=trips.vehicle_id.astype(str).str.replace(NUMBER_SUFFIX, "", regex=True))
    by_hour = trips[np.isin(slot, list(study.slots_of(days, WHOLE_DAY)))].groupby("hour")
    table = pd.DataFrame({name: by_hour.whole_route_s.quantile(share).round(1) for name, share in SPREAD.items()})
    table = table.assign(trips=by_hour.size().astype("Int64"))
    return table[by_hour.logged_id.nunique() >= study.settings.min_vehicles]


def _trips(study: Study, steps: pd.DataFrame) -> pd.DataFrame:
    """Each run of a tour's passes that moves forward along the route, with the metres and seconds of its part.

    `left_ms` is when the trip would have left the route's origin, at the usual speeds.
    """
    columns = ["vehicle_id", "tour_id", "segment_id", "enter", "exit", "distance_m", "timed"]
    table = study.read("traversals", columns, segment_id=steps.segment_id.tolist())
    table = table.filter(table["timed"].fill_null(True))
    passes = table.drop_columns(["enter", "exit", "timed"]).to_pandas()
    passes = passes.assign(enter=milliseconds(table["enter"]), exit=milliseconds(table["exit"]))
    steps = steps.assign(step=np.arange(len(steps)), before_s=steps.usual_s.cumsum() - steps.usual_s)
    passes = passes.merge(steps.drop_duplicates("segment_id")).sort_values(["tour_id", "enter", "exit"])
    continues_trip = (passes.tour_id == passes.tour_id.shift(fill_value=-1)) & (passes.step >= passes.step.shift())
    used_m = np.minimum(passes.distance_m, passes.metres)  # the route may begin or end inside a segment
    parts = passes.assign(
        trip=(~continues_trip).cumsum(),
        used_m=used_m,
        usual_s=passes.usual_s * used_m / passes.metres,
        taken_s=(passes.exit - passes.enter) / 1000 * (used_m / passes.distance_m).fillna(1),
        left_ms=passes.enter - (1000 * passes.before_s).astype(np.int64),
    )
    return parts.groupby("trip").agg(
        {"used_m": "sum", "usual_s": "sum", "taken_s": "sum", "vehicle_id": "first", "left_ms": "first"}
    )
