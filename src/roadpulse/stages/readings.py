"""Put sensor readings on roads, and sum them by segment.

A reading goes to the traversal that was under way when it was taken. So it counts even if cleaning dropped its fix.
"""

from collections.abc import Iterator, Sequence
from functools import partial

import pyarrow as pa
from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from roadpulse.core.clock import Clock
from roadpulse.core.periods import Cell
from roadpulse.core.schemas import LONG, REAL, TEXT
from roadpulse.spark.batches import numbers, require
from roadpulse.spark.mapping import Batches, map_batches
from roadpulse.spark.session import from_arrow
from roadpulse.spark.times import utc_day
from roadpulse.spark.vehicles import logged_id

PLACED = pa.schema({"segment_id": LONG, "vehicle_id": TEXT, "channel": TEXT, "value": REAL, "bin": LONG, "slot": LONG})


def place_readings(raw: DataFrame, traversals: DataFrame, clock: Clock) -> DataFrame:
    """Return each reading in `raw` with the segment, the bin and the slot of its traversal, as rows of PLACED.

    The readings of a parked vehicle are on no road, and are left out. So are those of an id on a UTC day on which
    several vehicles drove under it, since any of them may have taken one.

    Example:
        placed = place_readings(raw, traversals, Clock("Europe/Lisbon", bin_minutes=60))
    """
    require(raw, "raw", "vehicle_id", "time", "readings")
    shared = traversals.where(F.col("vehicle_id") != logged_id())
    shared_days = shared.select(logged_id().alias("vehicle_id"), utc_day("enter").alias("day"))
    raw = raw.withColumn("day", utc_day("time")).join(shared_days, ["vehicle_id", "day"], "left_anti")
    readings = raw.select(
        "vehicle_id", F.unix_millis("time").alias("ms"), F.explode("readings").alias("channel", "value")
    )
    traversal = F.struct(F.unix_millis("enter").alias("enter"), F.unix_millis("exit").alias("exit"), "segment_id")
    with_sensors = traversals.join(readings.select("vehicle_id"), "vehicle_id", "left_semi")
    entries = with_sensors.select("vehicle_id", F.unix_millis("enter").alias("ms"), traversal.alias("traversal"))

    # This is an as-of join: both kinds of row are sorted by time, and each takes the last traversal so far.
    in_order = Window.partitionBy("vehicle_id").orderBy("ms", F.asc_nulls_last("traversal"))
    so_far = in_order.rowsBetween(Window.unboundedPreceding, 0)
    events = entries.unionByName(readings.distinct(), allowMissingColumns=True)
    events = events.withColumn("traversal", F.last("traversal", ignorenulls=True).over(so_far))
    on_road = events.where(F.col("channel").isNotNull() & (F.col("ms") <= F.col("traversal.exit")))
    rows = on_road.select("traversal.segment_id", "vehicle_id", "channel", "value", "traversal.enter")
    return map_batches(rows, partial(_add_bin_and_slot, clock), PLACED)


def readings_by_bin(placed: DataFrame) -> DataFrame:
    """Return the table `segment_readings`: each channel's count, mean and range, by segment and time bin.

    Example:
        readings_by_bin(place_readings(raw, traversals, clock))
    """
    return _summed(placed, F.timestamp_seconds(F.col("bin") * 60).alias("bin_start"))


def readings_by_cell(placed: DataFrame, cells: Sequence[Cell]) -> DataFrame:
    """Return the table `channel_measures`: the same sums by segment, kind of day and period.

    Example:
        readings_by_cell(place_readings(raw, traversals, clock), cells_of(None))
    """
    rows = [{"slot": slot, "days": cell.days, "period": cell.period} for cell in cells for slot in cell.slots]
    slots = from_arrow(placed.sparkSession, pa.Table.from_pylist(rows))
    return _summed(placed.join(F.broadcast(slots), "slot"), F.col("days"), F.col("period"))


def _summed(placed: DataFrame, *keys: Column) -> DataFrame:
    # Rounded, as the order of adding would show in the last digits.
    mean = F.format_string("%.10e", F.avg("value")).cast("double")
    return placed.groupBy("segment_id", "channel", *keys).agg(
        F.count("*").alias("count"),
        F.size(F.collect_set("vehicle_id")).cast("long").alias("vehicles"),
        mean.alias("mean"),
        F.min("value").alias("min"),
        F.max("value").alias("max"),
    )


def _add_bin_and_slot(clock: Clock, batches: Batches) -> Iterator[pa.RecordBatch]:
    for batch in batches:
        bin_start, slot = clock.bin_and_slot(numbers(batch, "enter"))
        yield pa.record_batch([*batch.drop_columns("enter").columns, bin_start, slot], schema=PLACED)
