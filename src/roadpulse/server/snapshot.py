"""One version, opened. It never changes, so a request that holds it gets all of its answer from that version."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from functools import lru_cache
from itertools import pairwise
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import shapely

from roadpulse.algorithms.matching.journeys import Planner, Point
from roadpulse.algorithms.matching.nearest import find_segments
from roadpulse.algorithms.roads.loading import load_roads
from roadpulse.core.compiled import Array
from roadpulse.core.days import day_of
from roadpulse.core.errors import NoRoadError
from roadpulse.core.holidays import holidays_of
from roadpulse.core.periods import DAY_KINDS, WEEKDAY, WEEKEND, weekend_of
from roadpulse.publish.speeds_file import CELLS, NO_SPEED
from roadpulse.publish.versions import checked_file, open_speeds
from roadpulse.server.lookup import NO_ROAD, PERIOD_COUNT, read_speeds
from roadpulse.stages.segments import describe_segments
from roadpulse.storage.base import Store
from roadpulse.storage.versions import Version

REACH_M = 50.0  # from a point to its road
WIDEST_TURN_DEG = 60.0  # between a heading and its road
WHOLE_DAY = PERIOD_COUNT - 1  # the period that follows the 24 hours
FIRST_WEEKDAY_CELL = PERIOD_COUNT * DAY_KINDS.index(WEEKDAY)
FIRST_WEEKEND_CELL = PERIOD_COUNT * DAY_KINDS.index(WEEKEND)
SPEED_STEPS_PER_KMH = 100
LARGEST_ID = 2**63 - 1
CACHED_PLANNERS = 8

Answer = dict[str, Any]  # in the shape of a class in `models`


class Snapshot:
    """A version's map and speeds. No answer shows a cell whose anonymity is under `min_vehicles`.

    A segment is an index into the map, a row an index into the speeds, and `lookup` explains cells. Lookups and
    journeys keep to the roads that a car may use, whatever the fleet was.

    Example:
        snapshot = Snapshot(store, version, min_vehicles=3)
        snapshot.look_up(np.array([[-8.61, 41.15, np.nan]]), [snapshot.cell_of(None)])
    """

    def __init__(self, store: Store, version: Version, min_vehicles: int) -> None:
        self.version = version
        self.number = version.number
        self.min_vehicles = min_vehicles

        arrays = open_speeds(store, version)
        self.ids = arrays["segment_id"]
        self.speed = arrays["speed"]
        self.passes = arrays["passes"]
        self.vehicles = arrays["vehicles"]
        self.anonymity = arrays.get("anonymity", self.vehicles)  # a version of store format 1 has none

        self.roads = load_roads(checked_file(store, version, version.map_file), version=version.roads_version)
        self.zone = ZoneInfo(version.timezone)
        self.weekend = set(weekend_of(version.weekend))
        self.holidays = holidays_of(version.holidays)
        labels = self.roads.labels
        self.row_of = pd.Index(self.ids).get_indexer(labels.segment_id)  # -1 for a segment that nobody drove
        self.by_id = np.argsort(labels.segment_id)
        name_spans = pairwise(labels.name_first.tolist())
        self.names = [bytes(labels.name_bytes[start:end]).decode() or None for start, end in name_spans]
        self.name_of = labels.link_name[self.roads.graph.segment_link]
        self.planner = lru_cache(maxsize=CACHED_PLANNERS)(self._planner)

    def local(self, moment: datetime | None) -> datetime:
        """Return the moment in the version's time zone. One that names no zone is local, and None is now."""
        if moment is None:
            return datetime.now(self.zone)
        return moment.astimezone(self.zone) if moment.tzinfo else moment.replace(tzinfo=self.zone)

    def cell_of(self, moment: datetime | None) -> int:
        """Return the cell of the moment's local hour, on a weekday or else at the weekend or on a holiday."""
        local = self.local(moment)
        is_day_off = local.weekday() in self.weekend or day_of(local.date()) in self.holidays
        first_cell = FIRST_WEEKEND_CELL if is_day_off else FIRST_WEEKDAY_CELL
        return first_cell + local.hour

    def look_up(self, queries: Array, cells: Sequence[int]) -> list[Answer | None]:
        """Return a `models.Speed` for each query, or None where there is no road.

        A query is a row of longitude, latitude and heading, in degrees. Its heading may be NaN.
        """
        found = find_segments(self.roads.lawful_graph, queries, REACH_M, WIDEST_TURN_DEG)
        tables = self.row_of, self.roads.labels.segment_id, self.name_of, self.speed, self.passes, self.vehicles
        rows = read_speeds(found, np.array(cells, np.int64), *tables, self.anonymity, self.min_vehicles)
        answers: list[Answer | None] = []
        for name, segment_id, heading, decimetres, cell, speed, passes, vehicles in rows.tolist():
            if name == NO_ROAD:
                answers.append(None)
                continue
            answer = {
                "segment_id": str(segment_id),
                "name": self.names[name],
                "heading": heading,
                "distance_m": decimetres / 10,
                "days": CELLS[cell][0],
                "hour": cell % PERIOD_COUNT,
                "speed_kmh": speed / SPEED_STEPS_PER_KMH if passes else None,
                "passes": passes,
                "vehicles": vehicles,
            }
            answers.append(answer)
        return answers

    def profile(self, segment_id: int) -> Answer:
        """Return a segment and all its speeds as `models.Profile`, or raise NoRoadError if the map lacks it."""
        ids = self.roads.labels.segment_id
        place = int(np.searchsorted(ids, min(segment_id, LARGEST_ID), sorter=self.by_id))
        segment = self.by_id[min(place, len(ids) - 1)]
        if int(ids[segment]) != segment_id:
            raise NoRoadError(f"This version's map has no segment {segment_id}; see /v1/crosswalk.")
        about = describe_segments(self.roads, np.array([segment])).to_pylist()[0]
        row = self.row_of[segment]

        def sample(cell: int) -> Answer:
            if row < 0 or not self.is_public(row, cell):
                return {"speed_kmh": None, "passes": 0, "vehicles": 0}
            sizes = {"passes": int(self.passes[row, cell]), "vehicles": int(self.vehicles[row, cell])}
            return {"speed_kmh": int(self.speed[row, cell]) / SPEED_STEPS_PER_KMH, **sizes}

        days = {}
        for number, kind in enumerate(DAY_KINDS):
            first_cell = PERIOD_COUNT * number
            hours = [sample(first_cell + hour) for hour in range(24)]
            days[kind] = {"day": sample(first_cell + WHOLE_DAY), "hours": hours}
        line = shapely.get_coordinates(shapely.from_wkb(about["geometry"])).tolist()
        shown = {name: about[name] for name in ("name", "way_id", "road_class", "length_m", "limit_kmh")}
        return {"segment_id": str(segment_id), **shown, "coordinates": line, "days": days}

    def travel_time(self, origin: Point, destination: Point, departure: datetime | None) -> Answer:
        """Return the quickest route between two (lon, lat) points, as `models.TravelTime`.

        The route is chosen for the hour of departure, and each segment is timed for the hour in which it is reached.
        """
        departure_utc = self.local(departure).astimezone(ZoneInfo("UTC"))  # where adding time ignores clock changes
        planner = self.planner(self.cell_of(departure_utc))
        journey = planner.plan(origin, destination)
        steps = []
        taken_s = 0.0
        metres_by_basis = {"hour": 0.0, "day": 0.0, None: 0.0}
        for segment, metres in zip(journey.segments, journey.metres.tolist(), strict=True):
            cell = self.cell_of(departure_utc + timedelta(seconds=taken_s))
            (kmh,), (used_cell,) = self._usual_kmh(self.row_of[segment : segment + 1], cell)
            if np.isnan(kmh):
                basis = None
                seconds = float(planner.seconds[segment] * metres / self.roads.graph.length_m[segment])
            else:
                basis = "day" if used_cell % PERIOD_COUNT == WHOLE_DAY else "hour"
                seconds = float(3.6 * metres / kmh)
            step = {"distance_m": round(metres, 1), "time_s": round(seconds, 1), "observed": basis}
            steps.append(self.label(segment) | step)
            taken_s += seconds
            metres_by_basis[basis] += metres

        total_m = sum(metres_by_basis.values())

        def share(metres: float) -> float:
            return round(metres / total_m, 3) if total_m else 0.0

        return {
            "travel_time_s": round(taken_s, 1),
            "distance_m": round(total_m, 1),
            "observed_share": share(total_m - metres_by_basis[None]),
            "observed_at_hour_share": share(metres_by_basis["hour"]),
            "segments": steps,
        }

    def label(self, segment: int) -> Answer:
        """Return a segment's id and street name, as `models.Named`."""
        return {"segment_id": str(self.roads.labels.segment_id[segment]), "name": self.names[self.name_of[segment]]}

    def is_public(self, row: Any, cell: Any) -> Any:
        """Return whether cells have a speed that may be shown. The arguments are any NumPy indexes."""
        return (self.anonymity[row, cell] >= self.min_vehicles) & (self.speed[row, cell] != NO_SPEED)

    def _usual_kmh(self, rows: Array, cell: int) -> tuple[Array, Array]:
        """Return each row's speed from the most specific cell that has one, or NaN; and which cell that was."""
        kmh = np.full(len(rows), np.nan)
        used_cell = np.zeros(len(rows), int)
        driven = np.flatnonzero(rows >= 0)
        hour_of_all_days = cell % PERIOD_COUNT
        whole_day_of_this_kind = cell - hour_of_all_days + WHOLE_DAY
        for candidate in (WHOLE_DAY, whole_day_of_this_kind, hour_of_all_days, cell):  # each overwrites those before
            known = driven[self.is_public(rows[driven], candidate) & (self.speed[rows[driven], candidate] > 0)]
            kmh[known] = self.speed[rows[known], candidate] / SPEED_STEPS_PER_KMH
            used_cell[known] = candidate
        return kmh, used_cell

    def _planner(self, cell: int) -> Planner:
        kmh, _ = self._usual_kmh(self.row_of, cell)
        seconds = 3.6 * self.roads.graph.length_m / kmh
        return Planner(self.roads.lawful_graph, seconds)
