"""The Python API: the jobs as functions on DataFrames, and the stores for notebooks."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import geopandas as gpd
import numpy as np
import pandas as pd
from pyspark.sql import DataFrame, SparkSession

from roadpulse.errors import StoreError
from roadpulse.inputs.columns import parse_choice
from roadpulse.inputs.files import find_sources
from roadpulse.inputs.survey import glance, zone_of
from roadpulse.layers import pivot
from roadpulse.layers.clean import clean_rows
from roadpulse.layers.histogram import histogram, threshold
from roadpulse.layers.ingest import Ingested, ingest_in_own_zone, ingest_sources
from roadpulse.layers.pivot import segment_times
from roadpulse.layers.route import route
from roadpulse.layers.segments import describe_segments, segments
from roadpulse.layers.tours import Toured, cut_tours
from roadpulse.pipeline import LAYERS, reading_of, run_jobs
from roadpulse.progress import Progress
from roadpulse.roads.network import Roads, load_roads
from roadpulse.settings import Duration, Settings, nearest, parse_duration
from roadpulse.spark import start_spark
from roadpulse.stores import open_store
from roadpulse.stores.base import Store
from roadpulse.summary import Summary
from roadpulse.tables import SCHEMAS

__all__ = ["histogram", "load_roads", "route", "segment_times", "segments", "start_spark", "threshold"]
Inputs = str | Path | Sequence[str | Path]


def run(inputs: Inputs = (), *, session: SparkSession | None = None, quiet: bool = False, **settings: Any) -> Summary:
    """`roadpulse run`, with its options as keywords. Returns what run.json holds.

    >>> run("fixes.csv.gz", map="city.osm.pbf", store="out")["share_matched"]
    """
    paths = _as_list(inputs)
    jobs = [job for job in (*LAYERS, "report") if job != "ingest" or paths]
    return run_jobs(jobs, paths, Settings.load(**settings), Progress(quiet=quiet), session)


def ingest(spark: SparkSession, inputs: Inputs, **settings: Any) -> Ingested:
    """Read files, folders or globs into `.raw` and `.rejects`, with the options of `roadpulse ingest` as keywords."""
    chosen = Settings.load(**settings)
    sources, _ = find_sources(_as_list(inputs), parse_choice(chosen.columns).named_by_file)
    reading = reading_of(chosen, chosen.timezone)
    sample, _ = glance(sources, reading)
    if chosen.timezone or chosen.input_timezone:
        return ingest_sources(spark, sources, reading)
    return ingest_in_own_zone(spark, sources, replace(reading, zone=zone_of(sample)))[0]


def clean(raw: DataFrame) -> DataFrame:
    """Fixes from any DataFrame with vehicle_id, time, lon and lat."""
    return clean_rows(raw).fixes


def tours(fixes: DataFrame, tour_gap: Duration | None = None) -> Toured:
    """Cut fixes into `.tours` and `.stops`, at the histogram's threshold unless `tour_gap` is given."""
    seconds = threshold(histogram(fixes)).seconds if tour_gap is None else parse_duration(tour_gap).total_seconds()
    return cut_tours(fixes, seconds)


def timetable(traversals: DataFrame, timezone: str) -> DataFrame:
    """One row a segment, and the km/h of each hour of the local day in the columns h00 to h23."""
    return pivot.timetable(pivot.segment_periods(traversals, timezone))


def read(spark: SparkSession, store: str | Path, table: str, **settings: Any) -> DataFrame:
    """One table of a store."""
    if table not in SCHEMAS:
        raise StoreError(f"There is no table {table!r}{nearest(table, SCHEMAS)}; a store has {', '.join(SCHEMAS)}.")
    return _opened(store, settings).read(spark, table)


def read_segments(store: str | Path, **settings: Any) -> gpd.GeoDataFrame:
    """A store's segments, without starting Spark."""
    return _with_geometry(_opened(store, settings).read_small("segments").to_pandas())


def segments_geodataframe(roads: Roads) -> gpd.GeoDataFrame:
    """A map's segments, without starting Spark."""
    return _with_geometry(describe_segments(roads, np.arange(len(roads))).to_pandas())


def _with_geometry(table: pd.DataFrame) -> gpd.GeoDataFrame:
    return gpd.GeoDataFrame(table.assign(geometry=gpd.GeoSeries.from_wkb(table["geometry"])), crs="EPSG:4326")


def _opened(store: str | Path, settings: dict[str, Any]) -> Store:
    opened = open_store(Settings.load(store=store, **settings))
    if not opened.notes():
        raise StoreError(f"There is no store at {opened.name}.")
    return opened


def _as_list(inputs: Inputs) -> list[str | Path]:
    return [inputs] if isinstance(inputs, str | Path) else list(inputs)
