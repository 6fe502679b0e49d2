"""What time the rows of each source cover, summed by UTC day so that the driver can reason about it."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from pyspark.sql import Column, DataFrame, Row
from pyspark.sql import functions as F

from roadpulse.core.days import DAY_MS
from roadpulse.core.schemas import SCHEMAS
from roadpulse.core.spans import Span, span_of
from roadpulse.spark.times import utc_day

STRAY_SHARE = 0.01  # of a file's rows


class DayRows(NamedTuple):
    """Some rows of one UTC day."""

    day: int
    rows: int
    span: Span
    checksum: int = 0  # of all that the rows say, whatever their order and their source

    @classmethod
    def of(cls, row: Row) -> "DayRows":
        """From a row that `sum_by_day` gave."""
        return cls(row.day, row.rows, Span(row.first_ms, row.last_ms), int(row.checksum))


def sum_by_day(rows: DataFrame, *keys: str, with_checksum: bool = False) -> list[Row]:
    """A row for each `source_id`, day and value of the keys. Only rows of `raw` have a checksum."""
    time_ms = F.unix_millis("time")
    sums = rows.groupBy("source_id", utc_day("time").alias("day"), *keys).agg(
        F.count("*").alias("rows"),
        F.min(time_ms).alias("first_ms"),
        F.max(time_ms).alias("last_ms"),
        (F.sum(_content_hash()) if with_checksum else F.lit(0)).alias("checksum"),
    )
    return sums.collect()


def _content_hash() -> Column:
    plain = [name for name in SCHEMAS["raw"].names if name not in ("source_id", "row", "readings")]
    as_text = F.to_json(F.struct(*plain, F.array_sort(F.map_entries("readings")).alias("readings")))
    return F.xxhash64(as_text).cast("decimal(38, 0)")  # a sum of longs would overflow


def days_by_source(rows: DataFrame, *, with_checksum: bool = False) -> dict[int, list[DayRows]]:
    """Each source's days. A source with no rows has an empty list."""
    days = defaultdict(list)
    for row in sum_by_day(rows, with_checksum=with_checksum):
        days[row.source_id].append(DayRows.of(row))
    return days


def count_of(days: Iterable[DayRows]) -> int:
    """The number of rows on all those days."""
    return sum(day.rows for day in days)


def extent_of(days: Iterable[DayRows]) -> Span | None:
    """From the first row to the last."""
    return span_of(day.span for day in days)


def without_strays(days: Sequence[DayRows]) -> list[DayRows]:
    """The days of a file, but for a few rows that lie more than a day before or after all the others.

    One wrong date in an export of the last week must not make it cover, and so replace, all the weeks before.

    >>> week = [DayRows(day, 500, Span(day * DAY_MS, day * DAY_MS + 5)) for day in range(100, 107)]
    >>> without_strays([DayRows(3, 1, Span(3 * DAY_MS, 3 * DAY_MS)), *week]) == week
    True
    """
    days = sorted(days, key=lambda day: day.span)
    most_strays = max(STRAY_SHARE * count_of(days), 1)
    gaps = [at for at in range(1, len(days)) if days[at].span.first_ms - days[at - 1].span.last_ms > DAY_MS]
    start = max((at for at in gaps if count_of(days[:at]) <= most_strays), default=0)
    end = min((at for at in gaps if at > start and count_of(days[at:]) <= most_strays), default=len(days))
    return days[start:end]
