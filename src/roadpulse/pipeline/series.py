"""Add the readings of files and tables to the store's series, from the executors and as part of the run's commit."""

from collections.abc import Iterator, Mapping
from contextlib import closing
from functools import partial
from typing import TYPE_CHECKING

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from roadpulse.core.days import DAY_MS
from roadpulse.core.schemas import SERIES, TEXT
from roadpulse.core.settings import Settings
from roadpulse.core.spans import Span
from roadpulse.pipeline.series_commit import settings_for_executors
from roadpulse.spark.batches import rebatch
from roadpulse.spark.mapping import Batches, map_batches
from roadpulse.spark.session import from_arrow
from roadpulse.storage.opening import open_store
from roadpulse.storage.series import SERIES_KEY, SUM_KEY, VALUES, SeriesRange
from roadpulse.storage.series_changes import stage_readings
from roadpulse.storage.series_sums import SUMS, WIDTH_MS, expired_of

if TYPE_CHECKING:  # executors import this module, and need neither the map's reader nor the page
    from roadpulse.pipeline.run import Run

NAMES = pa.schema({"name": TEXT})
SUM_TOLERANCE = 1e-12  # for each reading, of the values' size: the order of adding shows in the last digits


def add_readings(run: "Run", readings: DataFrame) -> None:
    """Have the run's commit add rows with the columns of SERIES. Readings are a set, so none is ever doubled."""
    run.store.require_live().prepare()
    work = partial(_stage, settings_for_executors(run.store, run.settings))
    # A task that failed leaves batches too, so only those that a task reports count.
    names = map_batches(_without_expired(run, readings), work, NAMES).collect()
    run.manifest.series_change.batches += [name for (name,) in names]


def remove_readings(run: "Run", spans: Mapping[int, Span]) -> None:
    """Have the run's commit remove each source's readings within its span, before it adds any."""
    run.store.require_live()
    run.manifest.series_change.removed.update(spans)


def _without_expired(run: "Run", readings: DataFrame) -> DataFrame:
    """A file that has grown repeats what has expired. Its sums show that even where store format 1 kept no times."""
    series = run.store.require_live().series
    if not len(series.latest(SeriesRange())):
        return readings
    first_ms, last_ms = readings.agg(F.min(F.unix_millis("time")), F.max(F.unix_millis("time"))).collect()[0]
    if not first_ms:
        return readings
    whole_days = SeriesRange(start_ms=first_ms // DAY_MS * DAY_MS, end_ms=last_ms + 1)
    for level in ("daily", "hourly"):
        expired = expired_of(series.read_sums(level, whole_days))
        if not len(expired):
            break
        readings = _without_repeats(readings, from_arrow(run.spark, expired.select([*SUM_KEY, *SUMS])), WIDTH_MS[level])
    return readings


def _without_repeats(readings: DataFrame, stored_sums: DataFrame, width_ms: int) -> DataFrame:
    """A day or an hour is a repeat if its readings give the count, sum, minimum and maximum that are stored."""
    start = F.timestamp_millis(F.floor(F.unix_millis("time") / width_ms) * width_ms)
    readings = readings.withColumn("start", start)
    new_sums = (
        readings.dropDuplicates(VALUES.names)
        .groupBy(*SUM_KEY)
        .agg(*(getattr(F, name)("value").alias(name) for name in SUMS))
    )
    tolerance = SUM_TOLERANCE * F.col("count") * (F.abs("min") + F.abs("max"))
    repeats = new_sums.join(
        stored_sums.withColumnRenamed("sum", "stored_sum"), [*SERIES_KEY, "start", "count", "min", "max"]
    )
    repeats = repeats.where(F.abs(F.col("sum") - F.col("stored_sum")) <= tolerance)
    return readings.join(repeats, SUM_KEY, "left_anti").select(*SERIES.names)


def _stage(settings: Settings, batches: Batches) -> Iterator[pa.RecordBatch]:
    with closing(open_store(settings)) as store:
        for batch in rebatch(batches, len):
            yield pa.record_batch([stage_readings(store.require_live(), pa.table(batch).cast(SERIES))], schema=NAMES)
