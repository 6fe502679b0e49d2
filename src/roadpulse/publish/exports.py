"""`roadpulse export FORMAT PATH`: the measures for a GIS, Uber Movement's hourly table, and a speed file for OSRM."""

from datetime import timedelta
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from roadpulse.algorithms.roads.speed_limits import KMH_PER_UNIT
from roadpulse.analysis.empty import reason_of, too_few_vehicles, why_no_speeds
from roadpulse.analysis.privacy import PublicBins, is_public, privacy_columns
from roadpulse.analysis.speeds import speeds
from roadpulse.analysis.study import Study
from roadpulse.core.errors import SettingsError, StoreError
from roadpulse.core.files import output_file
from roadpulse.core.periods import ALL_DAYS, HOUR_NAMES, WHOLE_DAY
from roadpulse.core.stages import PIVOT
from roadpulse.publish.osrm import osrm_speeds
from roadpulse.publish.summary import ExportSummary
from roadpulse.publish.tabular import write_table

FILE_FORMATS = ("geoparquet", "gpkg", "geojson", "csv", "osrm")


def export_file(study: Study, kind: str, file: Path, days: str, period: str, by: str, zoom: int) -> ExportSummary:
    """Write the file, and return how many rows it has and how many cells were withheld; with no rows, `why_empty`."""
    if kind not in FILE_FORMATS:
        raise SettingsError(f"{kind!r} is not one of {', '.join(FILE_FORMATS)}.")
    least = study.settings.min_vehicles
    if kind == "csv":
        rows, cells, withheld = _write_uber(study, file)
        if rows:
            reason = None
        elif withheld:
            reason = too_few_vehicles(least, when="in any one hour of one date")
        else:
            reason = why_no_speeds(study, ALL_DAYS, [WHOLE_DAY])
    else:
        found = speeds(study, days, period, "segment" if kind == "osrm" else by, zoom)
        reason = reason_of(found)
        if kind == "osrm":
            rows = _write_osrm(study, found, file)
        else:
            write_table(found, file, kind, "speeds")
            rows = len(found)
        periods = HOUR_NAMES if period == "hours" else [period]
        rated = study.store.tables.read_small("measures", privacy_columns("measures"), days=[days], period=periods)
        cells, withheld = len(rated), int((~is_public(rated, least).to_numpy()).sum())
    summary = ExportSummary(file=str(file), rows=rows, min_vehicles=least, cells=cells, withheld_cells=withheld)
    if reason:
        summary["why_empty"] = reason
    return summary


def _write_uber(study: Study, file: Path) -> tuple[int, int, int]:
    """Only numbers and times, so nothing in it can be taken for a formula."""
    if study.manifest.require(PIVOT).parameters.bin_width != timedelta(hours=1):
        raise StoreError("Uber Movement's table is hourly; make the time tables again with --bin-width 1h.")
    unit, per_kmh = ("mph", 1 / KMH_PER_UNIT["mph"]) if study.settings.units == "mph" else ("kph", 1)

    def table(bins: pd.DataFrame) -> pd.DataFrame:
        local, roads = (
            bins.bin_start.dt.tz_convert(study.zone).dt,
            study.segments.loc[bins.segment_id].set_index(bins.index),
        )
        return pd.DataFrame({
            **{part: getattr(local, part) for part in ("year", "month", "day", "hour")},
            "utc_timestamp": np.datetime_as_string(bins.bin_start.to_numpy("datetime64[ms]"), timezone="UTC"),
            "segment_id": bins.segment_id, "start_junction_id": roads.from_node, "end_junction_id": roads.to_node,
            "osm_way_id": roads.way_id, "osm_start_node_id": roads.from_node, "osm_end_node_id": roads.to_node,
            f"speed_{unit}_mean": (bins.speed_kmh * per_kmh).round(3),
            f"speed_{unit}_stddev": (bins.speed_sd_kmh * per_kmh).round(3),
        })  # fmt: skip

    public_bins = PublicBins(study.store.tables, study.settings.min_vehicles)
    rows = cells = withheld = 0
    with output_file(file) as draft, draft.open("w", newline="") as text:
        table(study.store.tables.read_small("segment_times", segment_id=[]).to_pandas()).to_csv(text, index=False)
        for batch in study.store.tables.scan("segment_times"):
            public = public_bins.filter(batch)
            timed = public.filter(pc.field("speed_kmh").is_valid()).to_pandas()
            table(timed).to_csv(text, index=False, header=False)
            rows, cells, withheld = rows + len(timed), cells + len(batch), withheld + len(batch) - len(public)
    return rows, cells, withheld


def _write_osrm(study: Study, found: pd.DataFrame, file: Path) -> int:
    if found.period.nunique() > 1:
        raise SettingsError("A speed file holds one period; choose it with --hour or --period.")
    pairs = osrm_speeds(found.set_index("segment_id").speed_kmh, study.segments, study.vehicle)
    with output_file(file) as draft:
        draft.write_text("".join(f"{start},{end},{speed}\n" for (start, end), speed in pairs.items()))
    return len(pairs)
