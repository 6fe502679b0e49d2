"""The layers, as functions on DataFrames."""

from collections.abc import Mapping
from typing import Any

import geopandas as gpd
import numpy as np
from pyspark.sql import DataFrame, SparkSession

from roadpulse.analysis.study import with_geometry
from roadpulse.api.stores import Inputs, as_list
from roadpulse.layers.clean import clean_rows
from roadpulse.layers.clock import Clock
from roadpulse.layers.histogram import histogram, threshold
from roadpulse.layers.ingest import Ingested
from roadpulse.layers.pivot import Measuring, pivot, sum_passes
from roadpulse.layers.places import find_places
from roadpulse.layers.route import route
from roadpulse.layers.segments import describe_segments, segments
from roadpulse.layers.tours import Toured, cut_tours
from roadpulse.periods import weekend_of
from roadpulse.pipeline.intake import Intake
from roadpulse.roads.network import Roads, load_roads
from roadpulse.routing.graphhopper.router import GraphHopper
from roadpulse.settings import Settings
from roadpulse.spark import start_spark
from roadpulse.values import Duration, parse_duration

__all__ = [
    "GraphHopper",
    "find_places",
    "histogram",
    "load_roads",
    "pivot",
    "route",
    "segments",
    "start_spark",
    "threshold",
]


def ingest(spark: SparkSession, inputs: Inputs, **settings: Any) -> Ingested:
    """Read files, folders or globs into `.raw` and `.rejects`, with the options of `roadpulse ingest` as keywords."""
    chosen = Settings.load(**settings)
    return Intake(as_list(inputs), chosen, chosen.timezone, None, lambda: spark).read(spark, lambda ingested: ingested)


def clean(raw: DataFrame) -> DataFrame:
    """Fixes from any DataFrame with vehicle_id, time, lon and lat."""
    return clean_rows(raw).fixes


def tours(fixes: DataFrame, tour_gap: Duration | None = None) -> Toured:
    """Cut fixes into `.tours`, `.stops` and `.jams`, at the histogram's threshold unless `tour_gap` is given."""
    seconds = threshold(histogram(fixes)).seconds if tour_gap is None else parse_duration(tour_gap).total_seconds()
    return cut_tours(fixes, seconds)


def measure(
    traversals: DataFrame, timezone: str, segments: DataFrame | None = None, *,
    periods: Mapping[str, str] | None = None, weekend: str | None = None, free_flow: str | None = None,
) -> DataFrame:  # fmt: skip
    """The table `measures`. The segments are needed only for free_flow="limit"."""
    chosen = Settings.load(timezone=timezone, periods=periods, weekend=weekend, free_flow=free_flow)
    clock = Clock(str(chosen.timezone), 60, tuple(weekend_of(chosen.weekend)))
    return sum_passes(traversals, clock, Measuring.of(chosen.periods, chosen.free_flow, segments), bins=False).table(
        "measures"
    )


def segments_geodataframe(roads: Roads) -> gpd.GeoDataFrame:
    """A map's segments, without starting Spark."""
    return with_geometry(describe_segments(roads, np.arange(len(roads))).to_pandas())
