"""Carry out a committed change to the series, on the executors if it is large."""

from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path

import pyarrow as pa
from pyspark.sql import SparkSession

from roadpulse.core.schemas import LONG
from roadpulse.core.settings import Settings
from roadpulse.spark.mapping import Batches, map_batches
from roadpulse.spark.session import shuffle_tasks
from roadpulse.storage.base import Store
from roadpulse.storage.manifest import Manifest
from roadpulse.storage.opening import open_store
from roadpulse.storage.series_changes import add_staged, begin_change, end_change, finish_change

MOST_BATCHES_ON_DRIVER = 2


def change_series(store: Store, manifest: Manifest, settings: Settings, get_spark: Callable[[], SparkSession]) -> None:
    """Remove and add the readings that the manifest names. It has just been committed."""
    names = list(manifest.series_change.batches)
    if len(names) <= MOST_BATCHES_ON_DRIVER:
        finish_change(store, manifest)
        return
    begin_change(store, manifest)
    spark = get_spark()
    numbers = spark.range(0, len(names), 1, min(len(names), shuffle_tasks(spark)))
    work = partial(_add_to_store, settings_for_executors(store, settings), names)
    map_batches(numbers, work, pa.schema({"none": LONG})).collect()
    end_change(store, manifest)


def settings_for_executors(store: Store, settings: Settings) -> Settings:
    """Return settings with which an executor can open the store. It has another working folder."""
    truststore = settings.cassandra_truststore
    if truststore:
        truststore = str(Path(truststore).expanduser().absolute())
    return replace(settings, store=str(store.folder or store.name), cassandra_truststore=truststore)


def _add_to_store(settings: Settings, names: Sequence[str], numbers: Batches) -> Batches:
    with closing(open_store(settings)) as store:
        add_staged(store.require_live(), (names[number] for batch in numbers for number in batch["id"].to_pylist()))
    return ()
