"""The rows that had readings and no position. They are in no table, so only their readings tell of them."""

from collections import Counter
from collections.abc import Collection, Mapping

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from roadpulse.core.days import DAY_MS, days_in, split_by
from roadpulse.core.spans import Span, span_of
from roadpulse.pipeline.run import Run
from roadpulse.storage.series import SeriesRange
from roadpulse.storage.series_sums import is_gone_by

ROW_KEY = ["source_id", "device_id", "time"]


def count_readings_only(
    run: Run, raw: DataFrame, devices: Collection[str] = (), before_ms: int = 0, spans: Mapping[int, Span] | None = None
) -> Counter[int]:
    """By source, how many such rows `SeriesStore.remove` takes with these arguments. `raw` has the other rows."""
    spans = spans or {}
    series = run.store.require_live().series
    ranges = [SeriesRange(end_ms=before_ms), *map(SeriesRange, devices)]
    if whole := span_of(spans.values()):
        ranges.append(SeriesRange(start_ms=whole.first_ms // DAY_MS * DAY_MS, end_ms=whole.last_ms + 1))
    series_days = pa.concat_tables(series.read_sums("daily", wanted) for wanted in ranges)
    is_gone = is_gone_by(devices, before_ms, spans)
    counts: Counter[int] = Counter()
    for _, of_one_day in split_by(days_in(series_days["start"]), series_days):
        if readings := [batch.filter(is_gone).select(ROW_KEY) for batch in series.read_series_days(of_one_day)]:
            counts.update(pa.concat_tables(readings).group_by(ROW_KEY).aggregate([])["source_id"].to_pylist())

    time_ms = F.unix_millis("time")
    bounds = F.create_map(*(part for key, span in spans.items() for part in (F.lit(key), F.array(*map(F.lit, span)))))
    is_chosen = F.col("vehicle_id").isin(list(devices)) | (time_ms < before_ms)
    if spans:
        own = F.try_element_at(bounds, F.col("source_id"))
        is_chosen |= time_ms.between(own[0], own[1])
    with_position = raw.where(is_chosen & F.col("readings").isNotNull()).select("source_id", "vehicle_id", "time")
    return counts - Counter(dict(with_position.distinct().groupBy("source_id").count().collect()))


def begin_with_stored_reading(run: Run, readings: DataFrame, first_ms: Mapping[int, int]) -> set[int]:
    """Those of some new sources whose first reading is for a device and a time that the store has a reading for."""
    if not first_ms:
        return set()
    series = run.store.require_live().series
    timed = readings.select("source_id", "device_id", F.unix_millis("time").alias("ms"))
    at_a_start = timed.where(F.col("ms").isin(list(first_ms.values())))
    return {
        source_id
        for source_id, ms, device in at_a_start.groupBy("source_id", "ms").agg(F.min("device_id")).collect()
        if first_ms.get(source_id) == ms and len(series.read(SeriesRange(device, None, ms, ms + 1)))
    }
