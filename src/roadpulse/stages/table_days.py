"""A table of Spark's catalog, or a DataFrame, as an input.

Each day of it is a source, as a file in a folder is. A day's id comes from a checksum that Spark takes of its rows. So
a run ingests only the days that are new or have changed, however late a row came and however the table is stored.
The cache keeps the ids for a table that has a history, so that only the days which gained rows are summed again.
"""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import date
from functools import reduce
from operator import attrgetter, or_
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from pyspark.errors import AnalysisException
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import AtomicType, NumericType, TimestampType

from roadpulse.core.cache import cache_folder, open_arrays, save_arrays
from roadpulse.core.days import DAY_MS, date_of, runs_of
from roadpulse.core.errors import InputError
from roadpulse.core.hashes import id_of_text
from roadpulse.core.stages import INGEST
from roadpulse.core.window import Window
from roadpulse.readers.access import CATALOG, DATAFRAME
from roadpulse.readers.columns import ColumnChoice, assign
from roadpulse.readers.files import Source
from roadpulse.readers.times import EARLIEST_MS, LATEST_MS
from roadpulse.spark.columns import column, escaped
from roadpulse.spark.times import is_among, is_within, utc_day
from roadpulse.stages.ingest import Frame
from roadpulse.stages.table_history import History, history_of, unless_unreadable

UNDATED = -1  # stands for the day of all the rows whose time Spark cannot read
TIMES = {"date", "time"}  # the roles that tell a row's day
WIDEST_GAP_DAYS = 7  # between two days that are looked up as one span


class DaySum(NamedTuple):
    """What Spark has found on one day."""

    source_id: int
    day: int
    rows: int


class SparkTable(NamedTuple):
    """A table of the catalog under its full name, or a DataFrame."""

    name: str
    rows: DataFrame
    history: History | None = None


def open_table(spark: SparkSession, given: str) -> SparkTable:
    """Return the table that an input names.

    Example:
        open_table(spark, "table:positions").name  # "table:spark_catalog.default.positions"
    """
    name = given.removeprefix(CATALOG)
    with _explaining_faults(given):
        table = spark.catalog.getTable(name)
        parts = list(filter(None, [table.catalog, *(table.namespace or ()), table.name]))
        # The version is taken first. Rows that come meanwhile are then summed twice, and not never.
        history = history_of(spark, ".".join(map(escaped, parts)))
        return SparkTable(CATALOG + ".".join(parts), spark.table(name), history)


@contextmanager
def _explaining_faults(name: str) -> Iterator[None]:
    try:
        yield
    except AnalysisException as problem:
        cause = str(problem).strip().splitlines()[0].rstrip(".")
        raise InputError(f"Spark cannot read {name}: {cause}.") from None


class TableDays:
    """Making one finds the table's columns, and has Spark sum up its days, or those that a window may touch.

    Example:
        table = TableDays(open_table(spark, "table:lake.fleet.positions"), ReadOptions().choice, window=None)
        frame = table.read(table.sources[-1:])
    """

    def __init__(self, table: SparkTable, choice: ColumnChoice, window: Window | None) -> None:
        name, rows, history = table
        self.name = name
        self.header = rows.columns
        self.shown_name = shown_name = "the DataFrame" if name == DATAFRAME else name
        if rows.isStreaming:
            raise InputError("A streaming DataFrame has no end; give roadpulse.run each batch, with foreachBatch.")
        if choice.layout or choice.named_by_file or choice.named_by_part:
            raise InputError(f"The columns of {shown_name} have names, so give --columns as in vehicle_id=NAME.")
        self.columns = {role: self.header[index] for role, index in assign(self.header, choice, shown_name).items()}
        with _explaining_faults(shown_name):
            self.rows = rows.select(*(column(name).alias(role) for role, name in self.columns.items()))
            self.days = self._find_days(window, history)
        self.day_of = {one.source_id: one.day for one in self.days}
        self.sources = [
            Source(source_id, f"{name}/{'undated' if day == UNDATED else date_of(day)}", 0, self.columns["time"])
            for source_id, day in self.day_of.items()
        ]

    @property
    def has_positions(self) -> bool:
        """Whether its rows can be fixes, and not only readings."""
        return not self.columns.keys().isdisjoint(["lon", "point", "polyline"])

    def read(self, sources: Collection[Source]) -> Frame:
        """Return the rows of some of its days. A row's hash stands for its number."""
        by_day = {self.day_of[source.source_id]: source for source in sources}
        part, row = self._day().alias("part"), F.shiftrightunsigned(self._hash(), 1).alias("row")
        return Frame(by_day, self._rows_on(by_day).select("*", part, row))

    def _find_days(self, window: Window | None, history: History | None) -> list[DaySum]:
        if window:  # the zone may not be known yet, and only whole days have the same sums in every run
            days = range(window.days.start - 1, window.days.stop + 1)
            return self._sum_days(self._within([days]).where(is_among(self._day(), days) | (self._day() == UNDATED)))
        return self._follow(history) if history else self._sum_days(self.rows)

    def _follow(self, history: History) -> list[DaySum]:
        """The ids depend on the table's version alone, so any store may use those that the cache has."""
        key = (self.name, history.table_id, self.columns, self.rows.schema.simpleString(), INGEST.version)
        file = cache_folder("table-sums") / f"{id_of_text(repr(key)):x}.arrow"
        known: list[DaySum] = []
        changed = None
        with suppress(FileNotFoundError, pa.ArrowInvalid):  # a power cut can leave the file empty
            saved = open_arrays(file)
            known = [DaySum(*one) for one in saved["sums"].reshape(-1, len(DaySum._fields)).tolist()]
            changed = self._days_added(history, saved["version"].item())
        if changed is None:
            days = self._sum_days(self.rows)
        else:
            days = [one for one in known if one.day not in changed]
            days += self._sum_days(self._rows_on(changed)) if changed else []
        save_arrays(file, {"version": np.array([history.version], np.int64), "sums": np.array(days, np.int64).ravel()})
        return sorted(days, key=attrgetter("day"))

    def _days_added(self, history: History, since: int) -> set[int] | None:
        """The days that have gained rows since that version, or None if any day may have changed."""
        if since == history.version:
            return set()
        with unless_unreadable(self.name):
            if (added := history.added_since(since)) is not None:
                times = added.select(*(column(self.columns[role]).alias(role) for role in self.columns.keys() & TIMES))
                return {day for (day,) in times.select(self._day()).distinct().collect()}
        return None

    def _rows_on(self, days: Collection[int]) -> DataFrame:
        rows = self.rows if UNDATED in days else self._within(runs_of(days, WIDEST_GAP_DAYS))
        return rows.where(is_among(self._day(), days))

    def _sum_days(self, rows: DataFrame) -> list[DaySum]:
        hashed = rows.select(self._day().alias("day"), self._hash().alias("hash"))
        sums = hashed.groupBy("day").agg(F.count("*"), F.bit_xor("hash"), F.sum(F.shiftrightunsigned("hash", 33)))
        return [DaySum(id_of_text(repr((self.name, *row))), *row[:2]) for row in sorted(sums.collect())]

    def _within(self, runs: Sequence[range]) -> DataFrame:
        """At least the rows of these days. Such a condition on a timestamp lets a table skip its other files."""
        if not self._has_timestamps():
            return self.rows
        windows = (Window.between(date_of(run[0]), date_of(run[-1]), "UTC") for run in runs)
        return self.rows.where(reduce(or_, (is_within("time", window) for window in windows)))

    def _has_timestamps(self) -> bool:
        return isinstance(self.rows.schema["time"].dataType, TimestampType)

    def _day(self) -> Column:
        """The UTC day of a timestamp or an epoch, and otherwise the date as it is written."""
        role = "date" if "date" in self.columns else "time"
        if self._has_timestamps():
            day = utc_day("time")
        elif isinstance(self.rows.schema[role].dataType, NumericType):
            day = _day_of_epoch(F.col(role).cast("double"))
        else:
            text = f"cast({escaped(role)} as string)"
            written = F.unix_date(F.expr(f"try_cast(left({text}, {len(str(date.min))}) as date)"))
            day = F.coalesce(written, _day_of_epoch(F.expr(f"try_cast({text} as double)")))
        return F.when(day.between(EARLIEST_MS // DAY_MS, LATEST_MS // DAY_MS), day).otherwise(UNDATED).cast("long")

    def _hash(self) -> Column:
        values = [
            column(field.name) if isinstance(field.dataType, AtomicType) else column(field.name).cast("string")
            for field in self.rows.schema
        ]
        return F.xxhash64(*values, *(value.isNull() for value in values))  # by itself it skips a null


def _day_of_epoch(number: Column) -> Column:
    """As in `readers.times`, a number's size tells its unit."""
    per_second = F.when(number < 1e11, 1).when(number < 1e14, 1e3).when(number < 1e17, 1e6).otherwise(1e9)
    return F.floor(number / per_second / (DAY_MS / 1000))
