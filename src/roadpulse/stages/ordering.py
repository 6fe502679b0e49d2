"""Bring each vehicle's rows into one partition and into order, with a shuffle only where one is needed."""

from collections.abc import Iterator
from enum import IntEnum

import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import TimestampType

from roadpulse.core.days import DAY_MS, milliseconds
from roadpulse.core.errors import InputError
from roadpulse.core.schemas import RAW_REPORTED
from roadpulse.spark.batches import require
from roadpulse.spark.mapping import Batches, origin_of, select_columns
from roadpulse.spark.shuffle import SortKey, shuffle, sort_partitions
from roadpulse.stages.kept import VALUES

TRACK_COLUMNS = ("vehicle_id", "time", "lon", "lat")


class Partitioning(IntEnum):
    """Which rows of a DataFrame are known to lie in one partition. Each level includes the one before it."""

    UNKNOWN = 0
    DAYS = 1  # each UTC day of a vehicle
    SORTED_VEHICLES = 2  # all the rows of a vehicle, and in order of time


def as_track_rows(frame: DataFrame, table: str, *extra: str) -> DataFrame:
    """Return vehicle_id, time, lon, lat and the `extra` columns, in the types that the kernels read.

    Times are cut to whole milliseconds. `table` names the DataFrame in the error for a missing column. The columns
    of RAW_REPORTED are optional: one that the DataFrame lacks is null.
    """
    require(frame, table, *TRACK_COLUMNS, *(name for name in extra if name not in RAW_REPORTED))
    if origin_of(frame) and set(extra) <= set(frame.columns):  # we made these rows, so they need no casts in Java
        return select_columns(frame, [*TRACK_COLUMNS, *extra])
    time_type = frame.schema["time"].dataType
    if not isinstance(time_type, TimestampType):
        raise InputError(f"The time column of {table} must be a timestamp with a zone, not {time_type.simpleString()}.")
    return frame.select(
        F.col("vehicle_id").cast("string"),
        F.timestamp_millis(F.unix_millis("time")).alias("time"),
        F.col("lon").cast("double"),
        F.col("lat").cast("double"),
        *(_reported(frame, name) if name in RAW_REPORTED else name for name in extra),
    )


def _reported(frame: DataFrame, name: str) -> Column:
    return (F.col(name) if name in frame.columns else F.lit(None)).cast("double").alias(name)


def arrange(rows: DataFrame, known: Partitioning, needed: Partitioning) -> DataFrame:
    """Return the rows sorted by vehicle and time in each partition. They are shuffled if `known` is below `needed`."""
    # Of two rows that differ only in further values, the same one must come first in every run: one that has them.
    order: list[SortKey] = [(name, "ascending") for name in (*TRACK_COLUMNS, *RAW_REPORTED) if name in rows.columns]
    if VALUES in rows.columns:
        order.append((VALUES, "descending"))
    return shuffle(rows, key="vehicle_id", order=order) if known < needed else sort_partitions(rows, order)


def arrange_fixes(fixes: DataFrame, known: Partitioning, needed: Partitioning, *extra: str) -> DataFrame:
    """Like `arrange`, for cleaned fixes. Of the columns that are not ours, only the `extra` ones stay."""
    rows = as_track_rows(fixes, "fixes", "gap_s", "pace_s", *extra)
    return rows if known == Partitioning.SORTED_VEHICLES else arrange(rows, known, needed)


def with_time_ms(batches: Batches) -> Iterator[pa.RecordBatch]:
    """Yield the batches with `time` replaced by `time_ms` and `day`: milliseconds and UTC days since 1970."""
    for batch in batches:
        time_ms = milliseconds(batch["time"])
        yield (
            batch.drop_columns("time")
            .append_column("time_ms", pa.array(time_ms))
            .append_column("day", pa.array(time_ms // DAY_MS))
        )
