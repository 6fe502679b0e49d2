"""The rows that had readings and no position. They are in no table, so only their readings tell of them."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from roadpulse.core.days import DAY_MS, days_in, split_by
from roadpulse.core.spans import ALL_TIME, Span, span_of
from roadpulse.pipeline.run import Run
from roadpulse.spark.session import from_arrow
from roadpulse.storage.series import SUM_KEY, SeriesRange, SeriesStore
from roadpulse.storage.series_sums import is_gone_by

ROW_KEY = ["source_id", "device_id", "time"]
SAMPLE_READINGS = 10_000  # of one day


def stored_readings(
    series: SeriesStore, devices: Collection[str] = (), before_ms: int = 0, spans: Mapping[int, Span] | None = None
) -> Iterator[pa.Table]:
    """Day by day, the ROW_KEY of each reading that `SeriesStore.remove` takes with these arguments."""
    ranges = [SeriesRange(end_ms=before_ms), *map(SeriesRange, devices)]
    if whole := span_of((spans or {}).values()):
        end_ms = min(whole.last_ms + 1, ALL_TIME.last_ms)
        ranges.append(SeriesRange(start_ms=whole.first_ms // DAY_MS * DAY_MS, end_ms=end_ms))
    series_days = pa.concat_tables(series.read_sums("daily", wanted) for wanted in ranges)
    series_days = series_days.group_by(SUM_KEY).aggregate([])  # the ranges may overlap
    is_gone = is_gone_by(devices, before_ms, spans)
    for _, of_one_day in split_by(days_in(series_days["start"]), series_days):
        if readings := [batch.filter(is_gone).select(ROW_KEY) for batch in series.read_series_days(of_one_day)]:
            yield pa.concat_tables(readings)


def count_readings_only(
    run: Run, raw: DataFrame, devices: Collection[str] = (), before_ms: int = 0, spans: Mapping[int, Span] | None = None
) -> Counter[int]:
    """By source, how many such rows `SeriesStore.remove` takes with these arguments. `raw` has the other rows."""
    spans = spans or {}
    counts: Counter[int] = Counter()
    for readings in stored_readings(run.store.require_live().series, devices, before_ms, spans):
        counts.update(readings.group_by(ROW_KEY).aggregate([])["source_id"].to_pylist())

    time_ms = F.unix_millis("time")
    bounds = F.create_map(*(part for key, span in spans.items() for part in (F.lit(key), F.array(*map(F.lit, span)))))
    is_chosen = F.col("vehicle_id").isin(list(devices)) | (time_ms < before_ms)
    if spans:
        own = F.try_element_at(bounds, F.col("source_id"))
        is_chosen |= time_ms.between(own[0], own[1])
    with_position = raw.where(is_chosen & F.col("readings").isNotNull()).select("source_id", "vehicle_id", "time")
    return counts - Counter(dict(with_position.distinct().groupBy("source_id").count().collect()))


def sample_readings(run: Run, spans: Mapping[int, Span]) -> DataFrame | None:
    """Some of each source's stored readings in its span, if it has any. Each stands for as many as `rows` says."""
    samples = []
    for readings in filter(len, stored_readings(run.store.require_live().series, spans=spans)):
        for _, own in split_by(readings["source_id"].to_numpy(), readings):
            step = -(-len(own) // SAMPLE_READINGS)
            chosen = own.take(np.random.default_rng(0).permutation(len(own))[::step])
            samples.append(chosen.append_column("rows", pa.array(np.full(len(chosen), step))))
    return from_arrow(run.spark, pa.concat_tables(samples)) if samples else None
