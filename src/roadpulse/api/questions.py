"""Answers from a store, as pandas tables. Other keywords are settings, such as `min_vehicles`.

`dates` chooses local days, as in "2024-03-04..2024-03-08,2024-03-11". `split` names a kept column, and gives the answer
for each of its values.

A question that has no answer issues an `EmptyAnswerWarning`, which says why.
"""

from pathlib import Path
from typing import Any

import geopandas as gpd
import pandas as pd

from roadpulse.algorithms.matching.journeys import Point
from roadpulse.analysis import bottlenecks as _bottlenecks
from roadpulse.analysis import compare as _compare
from roadpulse.analysis import corridor as _corridor
from roadpulse.analysis import places as _places
from roadpulse.analysis import speeds as _speeds
from roadpulse.analysis.empty import reason_of, warn_if_empty
from roadpulse.analysis.selection import Selection, ask
from roadpulse.analysis.study import open_study
from roadpulse.core.dates import DateList, DateRange, parse_date_list
from roadpulse.core.periods import ALL_DAYS, WHOLE_DAY
from roadpulse.core.settings import Settings
from roadpulse.core.values import parse_count, parse_point
from roadpulse.publish.exports import export_file
from roadpulse.publish.report import save_report
from roadpulse.publish.summary import ExportSummary

Where = str | Path


def speeds(
    store: Where, period: str = WHOLE_DAY, days: str = ALL_DAYS, by: str = "segment", zoom: int = 15,
    *, dates: DateList | None = None, split: str | None = None, **settings: Any,
) -> pd.DataFrame:  # fmt: skip
    """The measures of a period, or of all "hours"; by "segment", "street", "class" or "cell".

    Speeds are in km/h, distances in metres, and times and delays in seconds. A cell is a map tile of that `zoom`.

    Example:
        roadpulse.speeds("out", "morning_peak", by="street").nlargest(5, "delay_s")
    """
    with open_study(Settings.load(store=store, **settings)) as study:
        rows = ask(study, Selection.of(dates, split), lambda part: _speeds.speeds(part, days, period, by, zoom))
    warn_if_empty(reason_of(rows))
    return rows


def bottlenecks(
    store: Where, period: str = WHOLE_DAY, days: str = ALL_DAYS, count: int = 20,
    *, dates: DateList | None = None, split: str | None = None, **settings: Any,
) -> gpd.GeoDataFrame:  # fmt: skip
    """The stretches that cost the most delay, with when each starts and ends.

    `peak_speed_kmh` is for those hours. The other figures are for the whole period.

    Example:
        roadpulse.bottlenecks("out", days="weekday", count=5)[["name", "delay_s", "starts", "ends"]]
    """
    with open_study(Settings.load(store=store, **settings)) as study:
        most = parse_count(count)
        rows = ask(study, Selection.of(dates, split), lambda part: _bottlenecks.bottlenecks(part, days, period, most))
    warn_if_empty(reason_of(rows))
    return rows


def corridor(
    store: Where, origin: Point, destination: Point, days: str = ALL_DAYS,
    *, dates: DateList | None = None, split: str | None = None, **settings: Any,
) -> _corridor.Corridor:  # fmt: skip
    """Travel time between two (longitude, latitude) points: `.hours`, `.route` and `.picture()`.

    `.hours` has a row for each local hour of departure, with its times in seconds.

    Example:
        roadpulse.corridor("out", (-8.643, 41.158), (-8.611, 41.146)).hours.travel_time_s
    """
    with open_study(Settings.load(store=store, **settings)) as study:
        found = _corridor.corridor(
            study, parse_point(origin), parse_point(destination), days, Selection.of(dates, split)
        )
    warn_if_empty(reason_of(found.hours))
    return found


def compare(
    store: Where, before: DateRange, after: DateRange, period: str = WHOLE_DAY, days: str = ALL_DAYS,
    *, dates: DateList | None = None, split: str | None = None, **settings: Any,
) -> gpd.GeoDataFrame:  # fmt: skip
    """Each segment's change between two ranges of local days, and whether it exceeds the noise.

    `change` is relative: -0.2 means that the speed fell by a fifth.

    Example:
        roadpulse.compare("out", "2024-03-04..2024-03-08", "2024-03-11..2024-03-15").query("significant")
    """
    with open_study(Settings.load(store=store, **settings)) as study:
        # A pair is a range here, even in a list.
        old, new = (parse_date_list(tuple(side) if isinstance(side, list) else side) for side in (before, after))
        rows = _compare.compare(study, old, new, days, period, Selection.of(dates, split))
    warn_if_empty(reason_of(rows))
    return rows


def places(store: Where, *, dates: DateList | None = None, **settings: Any) -> gpd.GeoDataFrame:
    """Taxi stands and terminals, the busiest first. `dwell_s` is the median stop, in seconds.

    Example:
        roadpulse.places("out", min_vehicles=10).query("kind == 'terminal'")
    """
    with open_study(Settings.load(store=store, **settings)) as study:
        rows = _places.selected_places(study, Selection.of(dates))
    warn_if_empty(reason_of(rows))
    return rows


def export(
    store: Where, kind: str, path: Where, period: str = WHOLE_DAY, days: str = ALL_DAYS, by: str = "segment",
    zoom: int = 15, *, dates: DateList | None = None, split: str | None = None, **settings: Any,
) -> ExportSummary:  # fmt: skip
    """Write "geoparquet", "gpkg", "geojson", "csv" or "osrm". Returns how many `rows` the file has.

    Example:
        roadpulse.export("out", "gpkg", "speeds.gpkg", period="hours")
    """
    with open_study(Settings.load(store=store, **settings)) as study:
        summary = export_file(study, Selection.of(dates, split), kind, Path(path), days, period, by, zoom)
    warn_if_empty(summary.get("why_empty"))
    return summary


def report(store: Where, path: Where, *, dates: DateList | None = None, **settings: Any) -> ExportSummary:
    """Draw the page into a file, and leave the store as it is. Returns how many of its road-hours are withheld.

    Example:
        roadpulse.report("out", "week.html", dates="2024-03-04..2024-03-08")
    """
    with open_study(Settings.load(store=store, **settings)) as study:
        summary = save_report(study, Selection.of(dates).dates, Path(path))
    warn_if_empty(summary.get("why_empty"))
    return summary
