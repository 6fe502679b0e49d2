"""The report: one HTML file that needs no network."""

import base64
import gzip
import json
from importlib.resources import files
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
import pandas as pd
import shapely
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from roadpulse.publish.cells import count_withheld, is_public
from roadpulse.spark import to_pandas
from roadpulse.summary import THRESHOLD_SOURCES, Summary, replace_text
from roadpulse.tables import HOUR_COLUMNS, WHOLE_DAY

PERIODS = [*HOUR_COLUMNS, WHOLE_DAY]
TILES_PER_DEGREE = 50
SIMPLIFY_DEGREES = 1e-5


def write_report(
    file: Path,
    summary: Summary,
    min_vehicles: int,
    segments: DataFrame,
    segment_periods: DataFrame,
    histogram: DataFrame,
) -> dict[str, Any]:
    """Returns what the summary says about the report."""
    facts = count_withheld(segment_periods.where(F.col("period") != WHOLE_DAY), min_vehicles)
    public = segment_periods.where(is_public(min_vehicles) & F.col("speed_kmh").isNotNull())
    cells = to_pandas(public.select("segment_id", "period", "passes", "distance_m", "time_s", "speed_kmh"))
    roads = to_pandas(_roads_around(segments, public)).sort_values("segment_id", ignore_index=True)
    data = _pack_roads(roads, cells) | {
        "histogram": to_pandas(histogram).sort_values("bucket_s").to_dict("list"),
        "thresholdS": summary["threshold_s"],
    }
    page = files(__package__) / "page"
    html = jinja2.Template((page / "report.html").read_text("utf-8"), autoescape=True).render(
        summary=summary | facts,
        threshold_source=THRESHOLD_SOURCES[summary["threshold_from"]],
        is_empty=cells.empty,
        style=(page / "report.css").read_text("utf-8"),
        script=(page / "report.js").read_text("utf-8"),
        library=_packed((files("pydeck") / "nbextension/static/index.js").read_bytes()),
        data=_packed(json.dumps(data, separators=(",", ":")).encode()),
    )
    replace_text(file, html)
    return {**facts, "report": str(file)}


def _roads_around(segments: DataFrame, public: DataFrame) -> DataFrame:
    """The roads near those with a speed. They stand in for a base map, which would need the network."""
    tiled = segments.withColumns({f"tile_{axis}": F.floor(F.col(axis) * TILES_PER_DEGREE) for axis in ("lon", "lat")})
    tiles = tiled.join(public, "segment_id", "left_semi").select("tile_lon", "tile_lat").distinct()
    near = tiled.join(F.broadcast(tiles), ["tile_lon", "tile_lat"], "left_semi")
    return near.select("segment_id", "name", "road_class", "geometry")


def _pack_roads(roads: pd.DataFrame, cells: pd.DataFrame) -> dict[str, Any]:
    """Columns of small whole numbers, which compress well. Roads with a speed come first."""
    lines = shapely.simplify(shapely.from_wkb(roads["geometry"].to_numpy(object)), SIMPLIFY_DEGREES)
    has_speed = roads.segment_id.isin(cells.segment_id).to_numpy()
    is_drawn = has_speed | ~pd.Series(shapely.to_wkb(shapely.normalize(lines))).duplicated().to_numpy()
    order = np.concatenate([np.flatnonzero(has_speed), np.flatnonzero(is_drawn & ~has_speed)])
    points = np.rint(shapely.get_coordinates(lines[order]) * 1e6).astype(np.int64)
    measured = roads[has_speed]
    cells = cells.assign(road=pd.Index(measured.segment_id).get_indexer(cells.segment_id)).sort_values("road")
    periods = [cells[cells.period == period] for period in PERIODS]
    return {
        "sizes": shapely.get_num_coordinates(lines[order]).tolist(),
        "steps": np.diff(points, axis=0, prepend=0).ravel().tolist(),
        "names": measured["name"].fillna("").tolist(),
        "classes": measured.road_class.tolist(),
        "periods": [
            {
                "roadSteps": np.diff(period.road, prepend=0).tolist(),
                "kmh": period.speed_kmh.round().astype(int).tolist(),
                "passes": period.passes.tolist(),
                "fleetKmh": round(3.6 * period.distance_m.sum() / period.time_s.sum(), 1) if len(period) else None,
            }
            for period in periods
        ],
    }


def _packed(content: bytes) -> str:
    """Base 64 cannot end the element that holds it, whatever a street is called."""
    return base64.b64encode(gzip.compress(content, compresslevel=6, mtime=0)).decode()
