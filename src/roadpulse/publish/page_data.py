"""Everything that the page's script shows. The script computes no measure itself; `page/types.d.ts` mirrors this."""

import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from roadpulse.algorithms.measures.formulas import speed_kmh
from roadpulse.analysis.bottlenecks import bottlenecks_by_days
from roadpulse.analysis.coverage import coverage
from roadpulse.analysis.empty import reason_of, why_no_speeds
from roadpulse.analysis.junction_map import JunctionMap
from roadpulse.analysis.junctions import rank_junctions
from roadpulse.analysis.places import places
from roadpulse.analysis.study import Study
from roadpulse.core.compiled import Array
from roadpulse.core.periods import ALL_DAYS, HOUR_NAMES, WHOLE_DAY, Cell
from roadpulse.core.stages import TOURS
from roadpulse.publish import page_measures, page_times
from roadpulse.publish.page_density import Squares, density_arrays
from roadpulse.publish.page_encoding import SPEED_OF_CODE, narrowed
from roadpulse.publish.page_measures import Channel, RoadMeasures
from roadpulse.publish.page_quality import TroubleSpot, trouble_spots
from roadpulse.publish.page_roads import DIRECTIONS, road_arrays
from roadpulse.publish.page_rows import PageRows
from roadpulse.publish.page_streets import Street, find_streets
from roadpulse.storage.versions import Withheld

LISTED, LISTED_PLACES = 20, 200
BOTTLENECK_COLUMNS = [
    "rank", "name", "street", "length_m", "passes", "speed_kmh", "delay_s", "delay_per_pass_s", "starts", "ends",
    "worst_hour", "peak_speed_kmh", "roads", "group",
]  # fmt: skip
JUNCTION_COLUMNS = ["rank", "name", "lon", "lat", "passes", "delay_s", "delay_per_pass_s"]


@dataclass(frozen=True)
class CellTotals:
    """One period on one kind of day, with the totals of its published segments."""

    days: str
    period: str
    label: str
    times: str  # what a named period, or "All hours", stands for
    segments: int
    distance_m: float
    speed_kmh: float | None


@dataclass(frozen=True)
class Listing:
    """A question's answer, with the columns that its command has."""

    rows: list[dict[str, Any]]
    why_empty: str | None


@dataclass(frozen=True)
class Header:
    """What the page says that it covers."""

    dates: str
    hours: str
    vehicles: int
    distance_m: float  # on the published roads: the fleet's total less their sum would tell of the others
    has_stale_days: bool


@dataclass(frozen=True)
class PageValues:
    """What goes into the page as JSON. A road is known by its number, which is its place in the arrays."""

    header: Header
    zone: str
    units: str
    basemap: str
    min_vehicles: int
    withheld: Withheld  # of the pairs of a segment and an hour
    why_empty: str | None
    day_kinds: list[str]
    cells: list[CellTotals]
    published_roads: int  # the first so many roads have a speed at some time, and a column in the arrays of measures
    direction_names: tuple[str, ...]
    class_names: list[str]
    streets: list[Street]
    squares: Squares
    channels: list[Channel]
    bottlenecks: dict[str, Listing]  # by kind of day
    junctions: dict[str, Listing]  # the same
    places: Listing
    trouble_spots: list[TroubleSpot]
    histogram: dict[str, list[int]]
    threshold_s: float


def page_data(study: Study) -> tuple[PageValues, dict[str, Array]]:
    """The page's plain values and its arrays."""
    shown, withheld, whole_days = PageRows.of(study)
    measures = RoadMeasures(study, shown)
    del shown  # which is as large as the measures' arrays
    with ThreadPoolExecutor(1) as thread:
        lines = thread.submit(road_arrays, measures.roads)
        values, arrays = _all_but_roads(study.holding(WHOLE_DAY, whole_days), measures, withheld)
        return values, lines.result() | arrays


def _all_but_roads(study: Study, measures: RoadMeasures, withheld: Withheld) -> tuple[PageValues, dict[str, Array]]:
    settings = study.settings
    roads, day_kinds, cells = measures.roads, measures.day_kinds, _cell_totals(measures)
    published_roads = int(roads.is_published.sum())

    streets, groups, street_numbers = find_streets(roads, study.map_file)
    stretches = {}
    for days, found in bottlenecks_by_days(study, day_kinds, WHOLE_DAY, LISTED).items():
        stretches[days], stretch_roads = _list_bottlenecks(found, roads, first_group=len(groups))
        groups += stretch_roads
    junction_map = JunctionMap.of(study.segments)
    squares, densities = density_arrays(roads[:published_roads], measures.distance_m)
    channels, readings = page_measures.channel_arrays(study, measures.grid)
    class_numbers, class_names = pd.factorize(roads.road_class)

    values = PageValues(
        header=_header(study, cells),
        zone=study.zone,
        units=settings.units,
        basemap=settings.basemap,
        min_vehicles=settings.min_vehicles,
        withheld=withheld,
        why_empty=None if published_roads else why_no_speeds(study, ALL_DAYS, [WHOLE_DAY]),
        day_kinds=day_kinds,
        cells=cells,
        published_roads=published_roads,
        direction_names=DIRECTIONS,
        class_names=class_names.tolist(),
        streets=streets,
        squares=squares,
        channels=channels,
        bottlenecks=stretches,
        junctions={days: _list_junctions(study, junction_map, days) for days in day_kinds},
        places=_list_places(study),
        trouble_spots=trouble_spots(study, LISTED),
        histogram=study.store.tables.read_small("histogram").sort_by("bucket_s").to_pydict(),
        threshold_s=study.manifest.require(TOURS).result.threshold_s,
    )
    arrays = {
        "speed_of_code": SPEED_OF_CODE,
        "class_numbers": narrowed(class_numbers),
        "street_numbers": street_numbers,
        **measures.arrays(),
        **measures.group_arrays(groups),
        **page_measures.whole_day_arrays(study, measures.grid.ids, day_kinds),
    }
    return values, arrays | densities | readings


def _header(study: Study, cells: list[CellTotals]) -> Header:
    covered = coverage(study)
    whole_day = next(cell for cell in cells if (cell.days, cell.period) == (ALL_DAYS, WHOLE_DAY))
    return Header(
        dates=page_times.describe_dates(covered.dates),
        hours=whole_day.times,
        vehicles=covered.vehicles,
        distance_m=whole_day.distance_m,
        has_stale_days=covered.has_stale_days,
    )


def _cell_totals(measures: RoadMeasures) -> list[CellTotals]:
    cells = measures.cells
    distance_m, time_s = measures.distance_m.sum(axis=1), measures.time_s.sum(axis=1)
    segments = np.count_nonzero(measures.passes, axis=1)
    shown = {(cell.days, cell.period) for number, cell in enumerate(cells) if segments[number]}

    def times(cell: Cell) -> str:
        if cell.period == WHOLE_DAY:
            return page_times.describe_hours([n for n, hour in enumerate(HOUR_NAMES) if (cell.days, hour) in shown])
        return "" if cell.period in HOUR_NAMES else page_times.describe_period(cell)

    return [
        CellTotals(
            days=cell.days,
            period=cell.period,
            label=page_times.period_label(cell.period),
            times=times(cell),
            segments=int(segments[number]),
            distance_m=round(distance_m[number]),
            speed_kmh=round(speed_kmh(distance_m[number], time_s[number]), 6) if time_s[number] else None,
        )
        for number, cell in enumerate(cells)
    ]


def _list_bottlenecks(found: pd.DataFrame, roads: pd.DataFrame, first_group: int) -> tuple[Listing, list[Array]]:
    """The bottlenecks over all hours, and the road numbers of each, as groups that are numbered from `first_group`."""
    groups = [roads.index.get_indexer(ids) for ids in found.segment_ids]
    rows = found.assign(roads=[group.tolist() for group in groups], group=first_group + np.arange(len(found)))
    return Listing(_records(rows[BOTTLENECK_COLUMNS]), reason_of(found)), groups


def _list_junctions(study: Study, junction_map: JunctionMap, days: str) -> Listing:
    """The worst junctions over all hours, each with its `approaches`."""
    found, approaches = rank_junctions(study, junction_map, days, WHOLE_DAY, LISTED)
    approaches = approaches.set_index("rank")[["name", "passes", "delay_per_pass_s"]]
    rows = [row | {"approaches": _records(approaches.loc[[row["rank"]]])} for row in _records(found[JUNCTION_COLUMNS])]
    return Listing(rows, reason_of(found))


def _list_places(study: Study) -> Listing:
    found = places(study)
    return Listing(_records(found.head(LISTED_PLACES).drop(columns="geometry")), reason_of(found))


def _records(rows: pd.DataFrame) -> list[dict[str, Any]]:
    """By way of JSON, which turns NaN into None."""
    return json.loads(pd.DataFrame(rows).to_json(orient="records"))
