"""Bring `segment_hours` and `timetable` up to date when some bins change, without reading the other bins."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame

from roadpulse.algorithms.measures.hours import hour_of, sum_hours, timetable_of
from roadpulse.core.clock import Clock
from roadpulse.core.days import milliseconds
from roadpulse.core.schemas import SCHEMAS
from roadpulse.spark.batches import numbers, rebatch
from roadpulse.spark.blobs import BLOCKS, collect_blocks, to_blocks
from roadpulse.spark.mapping import Batches, map_batches
from roadpulse.spark.outputs import CachedTables, Tables, compute_tables
from roadpulse.spark.session import shuffle_tasks
from roadpulse.spark.shuffle import shuffle

# Whole millimetres and milliseconds add and subtract exactly, so the result equals a sum from scratch.
CHANGE = np.dtype([(name, "<i8") for name in ("segment_id", "hour", "bins", "passes", "mm", "ms")])
AMOUNTS = ["segment_id", "passes", "distance_m", "time_s"]


def update_hours(segment_hours: DataFrame, old_bins: DataFrame, new_bins: DataFrame, clock: Clock) -> CachedTables:
    """Return the two tables after some rows of `segment_times` are replaced by others. No bin may span two hours.

    The count "timetable" is the rows of that table, and "bins" is how many more new bins there are than old ones.

    Example:
        update_hours(hours, stored_bins_of_the_day, new_bins_of_the_day, clock).table("segment_hours")
    """
    tasks = shuffle_tasks(segment_hours.sparkSession)

    def changes(rows: DataFrame, time_column: str, sign: int) -> DataFrame:
        return map_batches(rows, partial(_to_changes, clock, tasks, sign), BLOCKS, [*AMOUNTS, time_column])

    before = changes(segment_hours, "hour", 1)
    blocks = shuffle(before, changes(old_bins, "bin_start", -1), changes(new_bins, "bin_start", 1), key="part")
    return compute_tables(blocks, _add_up, None, **{name: SCHEMAS[name] for name in ("segment_hours", "timetable")})


def _to_changes(clock: Clock, tasks: int, sign: int, batches: Batches) -> Iterator[pa.RecordBatch]:
    for batch in rebatch(batches, last_cut=len):
        is_bin = "bin_start" in batch.schema.names
        segment_id = numbers(batch, "segment_id")
        yield to_blocks(
            CHANGE,
            segment_id,
            tasks,
            segment_id=segment_id,
            hour=hour_of(clock.bin_and_slot(milliseconds(batch["bin_start"]))[1]) if is_bin else numbers(batch, "hour"),
            bins=np.full(len(batch), sign * is_bin),
            passes=sign * numbers(batch, "passes"),
            mm=sign * np.rint(1000 * numbers(batch, "distance_m")),
            ms=sign * np.rint(1000 * numbers(batch, "time_s")),
        )


def _add_up(batches: Batches) -> Iterator[Tables]:
    for changes in collect_blocks(batches, CHANGE):
        hours = sum_hours(*(changes[name] for name in ("segment_id", "hour", "passes", "mm", "ms")))
        speeds = timetable_of(hours)
        counts = {"bins": int(changes["bins"].sum()), "timetable": len(speeds)}
        yield {"segment_hours": hours, "timetable": speeds, "counts": counts}
