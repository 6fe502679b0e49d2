"""Traversals to time tables. A traversal counts in the bin in which it begins."""

from dataclasses import dataclass
from datetime import timedelta

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from roadpulse.layers.batches import Result, require, unpack
from roadpulse.layers.totals import sum_passes
from roadpulse.tables import HOUR_COLUMNS, WHOLE_DAY
from roadpulse.values import Duration, parse_bin_width, parse_zone

HOUR_S = 3600


@dataclass(frozen=True)
class Pivoted(Result):
    segment_times: DataFrame
    segment_periods: DataFrame
    timetable: DataFrame


def pivot(traversals: DataFrame, timezone: str, bin_width: Duration = timedelta(hours=1)) -> Pivoted:
    """Totals and speeds for each segment. Bins begin at local midnight; `bin_start` is that moment in UTC."""
    require(traversals, "traversals", "vehicle_id", "segment_id", "enter", "exit", "distance_m")
    zone, width_s = parse_zone(timezone), int(parse_bin_width(bin_width).total_seconds())
    local_s = F.unix_seconds(F.from_utc_timestamp("enter", zone))
    into_bin = F.pmod(local_s, F.lit(width_s))
    if HOUR_S % width_s == 0:
        # Counting back in UTC keeps the two hours apart that share a name when the clocks go back.
        start_s = F.unix_seconds("enter") - into_bin
    else:
        start_s = F.unix_seconds(F.to_utc_timestamp(F.timestamp_seconds(local_s - into_bin), zone))
    # Whole millimetres and milliseconds add up to the same in any order.
    packed = sum_passes(
        traversals.select(
            F.col("segment_id").cast("long"),
            F.xxhash64("vehicle_id").alias("vehicle"),
            F.rint(F.col("distance_m") * 1000).cast("long").alias("mm"),
            (F.unix_millis("exit") - F.unix_millis("enter")).alias("ms"),
            (start_s / 60).cast("int").alias("bin"),
            (F.pmod(local_s, F.lit(24 * HOUR_S)) / HOUR_S).cast("byte").alias("hour"),
        )
    )
    times = _in_units(unpack(packed, "bins"), F.timestamp_seconds(F.col("key") * 60).alias("bin_start"))
    period = F.array(*map(F.lit, [*HOUR_COLUMNS, WHOLE_DAY]))[F.col("key").cast("int")].alias("period")
    periods = _in_units(unpack(packed, "periods"), period)
    hours = (F.max(F.when(F.col("period") == hour, F.col("speed_kmh"))).alias(hour) for hour in HOUR_COLUMNS)
    return Pivoted((packed,), times, periods, periods.groupBy("segment_id").agg(*hours))


def _in_units(totals: DataFrame, key: Column) -> DataFrame:
    sizes = (F.col("mm") / 1000).alias("distance_m"), (F.col("ms") / 1000).alias("time_s")
    speed = F.try_divide(3.6 * F.col("mm"), F.col("ms")).alias("speed_kmh")
    return totals.select("segment_id", key, "passes", "vehicles", *sizes, speed)
