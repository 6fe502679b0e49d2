"""Bring each vehicle's rows together, in order, moving no more than is needed."""

from enum import IntEnum

from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import TimestampType

from roadpulse.errors import InputError
from roadpulse.layers.batches import require
from roadpulse.tracks.cleaning import DAY_MS


class Together(IntEnum):
    """What a DataFrame's partitions are known to keep whole."""

    NOTHING = 0
    DAYS = 1  # each UTC day of a vehicle
    SORTED_VEHICLES = 2


def as_track_rows(frame: DataFrame, table: str, *extra: str) -> DataFrame:
    """The columns that kernels read, with the time in epoch milliseconds and its UTC day."""
    require(frame, table, "vehicle_id", "time", "lon", "lat", *extra)
    if not isinstance(kind := frame.schema["time"].dataType, TimestampType):
        raise InputError(f"The time column of {table} must be a timestamp with a zone, not {kind.simpleString()}.")
    time_ms = F.unix_millis("time")
    place = (F.col(name).cast("double") for name in ("lon", "lat"))
    day = F.floor(time_ms / DAY_MS).cast("int").alias("day")
    return frame.select(F.col("vehicle_id").cast("string"), time_ms.alias("time_ms"), *place, day, *extra)


def arrange(rows: DataFrame, known: Together, needed: Together) -> DataFrame:
    if known == Together.SORTED_VEHICLES:
        return rows
    gathered = rows if known >= needed else rows.repartition("vehicle_id")
    return gathered.sortWithinPartitions("vehicle_id", "time_ms", "lon", "lat")
