"""Traversals to time tables. A traversal counts in the bin in which it begins."""

from datetime import timedelta

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from roadpulse.layers.batches import require
from roadpulse.settings import Duration, parse_bin_width, parse_zone
from roadpulse.tables import HOUR_COLUMNS, WHOLE_DAY

HOUR_S = 3600


def segment_times(traversals: DataFrame, timezone: str, bin_width: Duration = timedelta(hours=1)) -> DataFrame:
    """Totals and speed for each segment and bin. Bins begin at local midnight; `bin_start` is that moment in UTC."""
    zone, width_s = parse_zone(timezone), int(parse_bin_width(bin_width).total_seconds())
    into_bin = F.pmod(_local_s(zone), F.lit(width_s))
    if HOUR_S % width_s == 0:
        # Counting back in UTC keeps the two hours apart that share a name when the clocks go back.
        start = F.timestamp_seconds(F.unix_seconds("enter") - into_bin)
    else:
        start = F.to_utc_timestamp(F.timestamp_seconds(_local_s(zone) - into_bin), zone)
    return _totals(_passes(traversals, start.alias("bin_start")), "bin_start")


def segment_periods(traversals: DataFrame, timezone: str) -> DataFrame:
    """Totals and speed for each segment and hour of the local day (h00 to h23), and for the whole day."""
    hour = F.floor(F.pmod(_local_s(parse_zone(timezone)), F.lit(24 * HOUR_S)) / HOUR_S).cast("int")
    periods = F.explode(F.array(F.col("hour"), F.lit(24))).alias("period")
    totals = _totals(_passes(traversals, hour.alias("hour")).select("*", periods), "period")
    return totals.withColumn("period", F.array(*map(F.lit, [*HOUR_COLUMNS, WHOLE_DAY]))[F.col("period")])


def timetable(periods: DataFrame) -> DataFrame:
    """One row a segment and one column an hour, in km/h; null where nothing passed."""
    require(periods, "segment_periods", "segment_id", "period", "speed_kmh")
    hours = (F.max(F.when(F.col("period") == hour, F.col("speed_kmh"))).alias(hour) for hour in HOUR_COLUMNS)
    return periods.groupBy("segment_id").agg(*hours)


def _local_s(zone: str) -> Column:
    return F.unix_seconds(F.from_utc_timestamp("enter", zone))


def _passes(traversals: DataFrame, key: Column) -> DataFrame:
    """Whole millimetres and milliseconds add up to the same in any order."""
    require(traversals, "traversals", "vehicle_id", "segment_id", "enter", "exit", "distance_m")
    millimetres = F.rint(F.col("distance_m") * 1000).cast("long").alias("mm")
    milliseconds = (F.unix_millis("exit") - F.unix_millis("enter")).alias("ms")
    return traversals.select("segment_id", "vehicle_id", key, millimetres, milliseconds).repartition("segment_id")


def _totals(passes: DataFrame, key: str) -> DataFrame:
    return passes.groupBy("segment_id", key).agg(
        F.count("*").alias("passes"),
        F.count_distinct("vehicle_id").alias("vehicles"),
        (F.sum("mm") / 1000).alias("distance_m"),
        (F.sum("ms") / 1000).alias("time_s"),
        F.try_divide(3.6 * F.sum("mm"), F.sum("ms")).alias("speed_kmh"),
    )
