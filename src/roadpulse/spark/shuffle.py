"""Bring rows with equal keys into one partition and sort them there, through local files or else in Spark."""

from collections.abc import Iterator, Sequence
from functools import partial, reduce
from pathlib import Path
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from roadpulse.core.days import split_by
from roadpulse.core.schemas import TEXT
from roadpulse.spark.batches import BATCH_ROWS, text_hashes
from roadpulse.spark.columns import arrow_schema_of
from roadpulse.spark.local_files import SavedBatch, local_folder, read_saved, save_batches
from roadpulse.spark.mapping import Batches, map_batches
from roadpulse.spark.session import PARTITION_ROWS, shuffle_tasks

SortKey = tuple[str, Literal["ascending", "descending"]]  # nulls come last in both directions

MOST_LOCAL_TASKS = 256  # the driver lists a batch for each pair of tasks, so a larger shuffle is left to Spark
MOST_SORTED_ROWS = 4 * PARTITION_ROWS  # a worker sorts in memory, so a larger partition is left to Spark, which spills
SPLIT_BYTES = 32 << 20  # this much is shared out at a time, so that each partition's batch is worth its overhead


def shuffle(*frames: DataFrame, key: str, order: Sequence[SortKey] = (), tasks: int | None = None) -> DataFrame:
    """Return the rows of all the frames, repartitioned by `key`, with each partition sorted by `order`.

    A column that a frame lacks is null in its rows. `key` holds text or whole numbers, and no nulls. `tasks` is the
    number of partitions, by default the session's.

    Example:
        tracks = shuffle(fixes, key="vehicle_id", order=[("vehicle_id", "ascending"), ("time", "ascending")])
    """
    rows = reduce(partial(DataFrame.unionByName, allowMissingColumns=True), frames)
    folder = local_folder()
    local_tasks = tasks or shuffle_tasks(rows.sparkSession)
    if folder is None or local_tasks > MOST_LOCAL_TASKS:
        return sort_partitions(rows.repartition(tasks, key) if tasks else rows.repartition(key), order)

    schema = pa.schema([field.with_nullable(True) for field in arrow_schema_of(rows.schema)])
    partitions = _save_by_partition(frames, key, local_tasks, schema, folder)
    shuffled = read_saved(rows.sparkSession, partitions, schema)
    if order and max(sum(saved.rows for saved in partition) for partition in partitions) <= MOST_SORTED_ROWS:
        return map_batches(shuffled, partial(_sort, order), schema)
    return sort_partitions(shuffled, order)


def sort_partitions(rows: DataFrame, order: Sequence[SortKey]) -> DataFrame:
    """Return the rows with each partition sorted by Spark.

    Example:
        sort_partitions(fixes, [("time", "ascending")])
    """
    keys = [F.asc_nulls_last(name) if way == "ascending" else F.desc_nulls_last(name) for name, way in order]
    return rows.sortWithinPartitions(*keys) if keys else rows


def _save_by_partition(
    frames: Sequence[DataFrame], key: str, tasks: int, schema: pa.Schema, folder: Path
) -> list[list[SavedBatch]]:
    partitions: list[list[SavedBatch]] = [[] for _ in range(tasks)]
    for frame in frames:
        own_schema = pa.schema([schema.field(name) for name in frame.columns])
        for of_task in save_batches(frame, partial(_split, key, tasks, own_schema), folder):
            for saved in of_task:
                partitions[int(saved.key)].append(saved)
    return partitions


def _split(key: str, tasks: int, schema: pa.Schema, batches: Batches) -> Iterator[tuple[int, pa.RecordBatch]]:
    """Yield each partition's number with some of its rows."""
    for rows in _joined_by_size(batch.cast(schema) for batch in batches):
        keys = text_hashes(rows[key]) if rows[key].type == TEXT else rows[key].to_numpy()
        yield from split_by((keys % tasks).astype(np.uint16), rows)


def _joined_by_size(batches: Batches) -> Iterator[pa.RecordBatch]:
    waiting: list[pa.RecordBatch] = []
    waiting_bytes = 0
    for batch in filter(len, batches):
        waiting.append(batch)
        waiting_bytes += batch.nbytes
        if waiting_bytes >= SPLIT_BYTES:
            yield pa.concat_batches(waiting)
            waiting, waiting_bytes = [], 0
    if waiting:
        yield pa.concat_batches(waiting)


def _sort(order: Sequence[SortKey], batches: Batches) -> Iterator[pa.RecordBatch]:
    if not (parts := list(batches)):
        return
    rows = pa.concat_batches(parts)
    del parts
    keys = pa.record_batch({name: _ranks(rows[name]) if rows[name].type == TEXT else rows[name] for name, _ in order})
    in_order = pc.sort_indices(keys, order)
    for first in range(0, len(rows), BATCH_ROWS):
        yield rows.take(in_order[first : first + BATCH_ROWS])


def _ranks(texts: pa.Array) -> pa.Array:
    """Numbers that sort as the texts do, three times as fast."""
    encoded = texts.dictionary_encode()
    return pc.rank(encoded.dictionary).take(encoded.indices)
