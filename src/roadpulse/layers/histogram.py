"""Fixes to the histogram of standstills, from which the tour threshold is read."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_schema

from roadpulse.geo import to_xyz
from roadpulse.layers.batches import Batches, group_firsts, numbers, require, whole_groups
from roadpulse.layers.tracks import Together, arrange, as_track_rows
from roadpulse.tables import SCHEMAS
from roadpulse.tracks import standstills
from roadpulse.tracks.standstills import BUCKET_S, LAST_BUCKET_S, Threshold

BUCKETS = np.arange(0, LAST_BUCKET_S + 1, BUCKET_S)


def histogram(fixes: DataFrame, together: Together = Together.NOTHING) -> DataFrame:
    """Count standstills in 30 s buckets; `resolved` counts those of devices that report every 90 s or faster."""
    rows = arrange(as_track_rows(fixes, "fixes", "gap_s", "pace_s"), together, Together.DAYS)
    counts = rows.mapInArrow(_count_standstills, from_arrow_schema(SCHEMAS["histogram"]))
    return counts.groupBy("bucket_s").agg(*(F.sum(name).alias(name) for name in ("standstills", "resolved")))


def threshold(histogram: DataFrame) -> Threshold:
    """Where the histogram flattens, or 180 s if it has too few standstills to tell."""
    require(histogram, "histogram", "bucket_s", "resolved")
    counts = {row.bucket_s: row.resolved for row in histogram.collect()}
    return standstills.choose_threshold([counts.get(bucket, 0) for bucket in BUCKETS])


def _count_standstills(batches: Batches) -> Iterator[pa.RecordBatch]:
    every, resolved = np.zeros((2, len(BUCKETS)), np.int64)
    for batch in whole_groups(batches, "vehicle_id", "day"):
        time_ms, lon, lat, gap_s, pace_s = (numbers(batch, n) for n in ("time_ms", "lon", "lat", "gap_s", "pace_s"))
        silent = standstills.find_silences(gap_s, pace_s, float(standstills.LEAST_THRESHOLD_S))
        first, last = standstills.find_standstills(group_firsts(batch, "vehicle_id", "day"), to_xyz(lon, lat), silent).T
        bucket = np.minimum((time_ms[last] - time_ms[first]) // (1000 * BUCKET_S), len(BUCKETS) - 1)
        every += np.bincount(bucket, minlength=len(BUCKETS))
        resolved += np.bincount(bucket[pace_s[last] <= standstills.RESOLVING_PACE_S], minlength=len(BUCKETS))
    yield pa.record_batch([BUCKETS, every, resolved], schema=SCHEMAS["histogram"])
