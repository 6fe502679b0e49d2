"""The Python API: the jobs as functions on DataFrames, and the stores for notebooks."""

import atexit
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import geopandas as gpd
import numpy as np
import pandas as pd
from pyspark.sql import DataFrame, SparkSession

from roadpulse.errors import StoreError
from roadpulse.export import export_to_search
from roadpulse.intake import Intake
from roadpulse.layers.clean import clean_rows
from roadpulse.layers.histogram import histogram, threshold
from roadpulse.layers.ingest import Ingested
from roadpulse.layers.pivot import pivot
from roadpulse.layers.route import route
from roadpulse.layers.segments import describe_segments, segments
from roadpulse.layers.tours import Toured, cut_tours
from roadpulse.pipeline import LAYERS, run_jobs
from roadpulse.progress import Progress
from roadpulse.roads.network import Roads, load_roads
from roadpulse.routing.graphhopper.router import GraphHopper
from roadpulse.settings import Settings
from roadpulse.spark import start_spark
from roadpulse.stores import open_store
from roadpulse.stores.base import Notes, Store
from roadpulse.summary import Summary
from roadpulse.tables import SCHEMAS, TIMED_BY
from roadpulse.values import Duration, nearest, parse_duration
from roadpulse.window import Window

__all__ = ["GraphHopper", "histogram", "load_roads", "pivot", "route", "segments", "start_spark", "threshold"]
Inputs = str | Path | Sequence[str | Path]


def run(
    inputs: Inputs = (),
    *,
    session: SparkSession | None = None,
    output: str | Path | None = None,
    quiet: bool = False,
    **settings: Any,
) -> Summary:
    """`roadpulse run`, with its options as keywords. Returns what run.json holds.

    >>> run("fixes.csv.gz", map="city.osm.pbf", store="out")["share_matched"]
    """
    paths = _as_list(inputs)
    jobs = [job for job in (*LAYERS, "report") if job != "ingest" or paths]
    return run_jobs(
        jobs, paths, Settings.load(**settings), Progress(quiet=quiet), session, Path(output) if output else None
    )


def ingest(spark: SparkSession, inputs: Inputs, **settings: Any) -> Ingested:
    """Read files, folders or globs into `.raw` and `.rejects`, with the options of `roadpulse ingest` as keywords."""
    chosen = Settings.load(**settings)
    return Intake(_as_list(inputs), chosen, chosen.timezone, None).read(spark, lambda ingested: ingested)


def export_elasticsearch(
    url: str,
    *,
    session: SparkSession | None = None,
    output: str | Path | None = None,
    quiet: bool = False,
    **settings: Any,
) -> Summary:
    """`roadpulse export elasticsearch`, with its options as keywords."""
    return export_to_search(
        url, Settings.load(**settings), Progress(quiet=quiet), session, Path(output) if output else None
    )


def clean(raw: DataFrame) -> DataFrame:
    """Fixes from any DataFrame with vehicle_id, time, lon and lat."""
    return clean_rows(raw).fixes


def tours(fixes: DataFrame, tour_gap: Duration | None = None) -> Toured:
    """Cut fixes into `.tours` and `.stops`, at the histogram's threshold unless `tour_gap` is given."""
    seconds = threshold(histogram(fixes)).seconds if tour_gap is None else parse_duration(tour_gap).total_seconds()
    return cut_tours(fixes, seconds)


def read(spark: SparkSession, store: str | Path, table: str, **settings: Any) -> DataFrame:
    """One table of a store."""
    if table not in SCHEMAS:
        raise StoreError(f"There is no table {table!r}{nearest(table, SCHEMAS)}; a store has {', '.join(SCHEMAS)}.")
    chosen = Settings.load(store=store, **settings)
    opened = open_store(chosen)
    # The DataFrame is lazy, so its rows are held against a rerun for as long as this process may read them.
    atexit.register(opened.close)
    stored_zone = _notes(opened)["timezone"]
    window = Window.of(chosen, chosen.timezone or stored_zone)
    if window and table not in TIMED_BY:
        raise StoreError(f"The {table} table has no times to choose from.")
    return opened.read(spark, table, window)


def read_segments(store: str | Path, **settings: Any) -> gpd.GeoDataFrame:
    """A store's segments, without starting Spark."""
    with closing(open_store(Settings.load(store=store, **settings))) as opened:
        _notes(opened)
        return _with_geometry(opened.read_small("segments").to_pandas())


def segments_geodataframe(roads: Roads) -> gpd.GeoDataFrame:
    """A map's segments, without starting Spark."""
    return _with_geometry(describe_segments(roads, np.arange(len(roads))).to_pandas())


def _with_geometry(table: pd.DataFrame) -> gpd.GeoDataFrame:
    return gpd.GeoDataFrame(table.assign(geometry=gpd.GeoSeries.from_wkb(table["geometry"])), crs="EPSG:4326")


def _notes(store: Store) -> Notes:
    if notes := store.notes():
        return notes
    raise StoreError(f"There is no store at {store.name}.")


def _as_list(inputs: Inputs) -> list[str | Path]:
    return [inputs] if isinstance(inputs, str | Path) else list(inputs)
