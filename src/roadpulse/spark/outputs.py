"""Compute several tables in one run over a DataFrame, and cache them on the executors' disks.

A Spark step has one result, and most stages have several. So `compute_tables` keeps each output batch under the name of
its table: in local files if it can (`local_files.py`), and otherwise in one cached DataFrame (`packing.py`).
"""

import math
from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import pyarrow as pa
from pyspark import StorageLevel
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from typing_extensions import override

from roadpulse.core.schemas import LONG, TEXT
from roadpulse.spark.batches import BATCH_ROWS
from roadpulse.spark.connect import default_parallelism
from roadpulse.spark.local_files import SavedBatch, delete_saved, local_folder, read_saved, save_batches
from roadpulse.spark.mapping import Batches, map_batches
from roadpulse.spark.packing import PACKED, pack, unpack

COUNTS = pa.schema({"name": TEXT, "count": LONG})
FLUSH_BYTES = 4 << 20  # a table is serialised once this much of it is waiting
TASK_BYTES = 64 << 20  # a task that reads local files gets about this much, once each core has one

# What a stage's work yields: some rows of its tables by name, and under "counts" numbers to add up.
Tables = Mapping[str, pa.Table | Mapping[str, int]]
TablesWork = Callable[[Batches], Iterable[Tables]]


@dataclass(frozen=True)
class CachedTables(ABC):
    """The tables that one call of `compute_tables` makes."""

    spark: SparkSession
    schemas: Mapping[str, pa.Schema]

    @abstractmethod
    def table(self, name: str, tasks: int | None = None) -> DataFrame:
        """Return one of the tables, in at most `tasks` partitions if that is given. No task's rows are parted."""

    def collect(self, name: str) -> pa.Table:
        """Return a small one of the tables on the driver."""
        schema = self.schemas[name]
        return pa.Table.from_batches([batch.cast(schema) for batch in self._batches(name)], schema)

    def counts(self) -> Counter[str]:
        """Return the sum of all that the work yielded under "counts"."""
        totals: Counter[str] = Counter()
        for row in self.collect("counts").to_pylist():
            totals[row["name"]] += row["count"]
        return totals

    @abstractmethod
    def release(self) -> None:
        """Free the executors' disks."""

    @abstractmethod
    def _batches(self, name: str) -> Batches: ...


@dataclass(frozen=True)
class TablesInSpark(CachedTables):
    """They are computed when the first is read, and again if one is read after their release."""

    packed: DataFrame

    @override
    def table(self, name: str, tasks: int | None = None) -> DataFrame:
        pieces = self._pieces(name)
        return map_batches(pieces.coalesce(tasks) if tasks else pieces, unpack, self.schemas[name])

    @override
    def release(self) -> None:
        self.packed.unpersist()

    @override
    def _batches(self, name: str) -> Batches:
        pieces = [piece for (piece,) in self._pieces(name).collect()]
        return unpack([pa.record_batch({"piece": pa.array(pieces, pa.binary())})]) if pieces else []

    def _pieces(self, name: str) -> DataFrame:
        return self.packed.where(F.col("name") == name).select("piece")


@dataclass(frozen=True)
class TablesInFiles(CachedTables):
    """They are computed already, and cannot be read after their release."""

    saved: list[list[SavedBatch]]  # by each task

    @override
    def table(self, name: str, tasks: int | None = None) -> DataFrame:
        by_task = list(filter(None, ([saved for saved in own if saved.key == name] for own in self.saved)))
        cores = default_parallelism(self.spark)
        rounds = math.ceil(sum(map(_bytes_of, by_task)) / (cores * TASK_BYTES))
        partitions: list[list[SavedBatch]] = [[] for _ in range(min(tasks or cores * max(rounds, 1), len(by_task)))]
        for own in sorted(by_task, key=_bytes_of, reverse=True):
            min(partitions, key=_bytes_of).extend(own)
        return read_saved(self.spark, partitions, self.schemas[name])

    @override
    def release(self) -> None:
        delete_saved(self.saved)

    @override
    def _batches(self, name: str) -> Batches:
        return (saved.load(self.schemas[name]) for own in self.saved for saved in own if saved.key == name)


def _bytes_of(batches: Iterable[SavedBatch]) -> int:
    return sum(saved.memory_bytes for saved in batches)


@dataclass(frozen=True)
class StageOutput:
    """The base of each stage's result, whose tables stay cached on the executors' disks until `release()`."""

    cached: tuple[CachedTables, ...]

    def counts(self) -> dict[str, int]:
        """Return the number of rows by what became of them, such as {"kept": 980, "bad_time": 20}."""
        totals: Counter[str] = Counter()
        for tables in self.cached:
            totals += tables.counts()
        return dict(sorted(totals.items()))

    def release(self) -> None:
        """Free the executors' disks. Call it once the tables have been read."""
        for tables in self.cached:
            tables.release()


def compute_tables(
    frame: DataFrame, work: TablesWork, columns: Sequence[str] | None = None, **schemas: pa.Schema
) -> CachedTables:
    """Return the tables that `work` yields from each partition. It runs once, however many of them are read.

    `work` gets the named columns, or all of them. Each keyword gives the name and the schema of one table.

    Example:
        cached = compute_tables(rows, clean, fixes=FIXES, seams=FIXES)
        fixes = cached.table("fixes")
    """
    spark = frame.sparkSession
    schemas["counts"] = COUNTS
    named = partial(_named_batches, work)
    if folder := local_folder():
        return TablesInFiles(spark, schemas, save_batches(frame, named, folder, columns))
    packed = map_batches(frame, lambda batches: (pack(*pair) for pair in named(batches)), PACKED, columns)
    return TablesInSpark(spark, schemas, packed.persist(StorageLevel.DISK_ONLY))


def collect(frame: DataFrame, schema: pa.Schema) -> pa.Table:
    """Return a DataFrame that is no larger than the map on the driver, in the types of `schema`.

    Example:
        names = collect(segments, pa.schema({"name": TEXT}))
    """

    def keep(batches: Batches) -> Iterator[Tables]:
        return ({"rows": pa.table(batch)} for batch in batches)

    cached = compute_tables(frame, keep, schema.names, rows=schema)
    try:
        return cached.collect("rows")
    finally:
        cached.release()


def _named_batches(work: TablesWork, batches: Batches) -> Iterator[tuple[str, pa.RecordBatch]]:
    """Yield the work's tables in batches that are neither tiny nor huge, and last its counts."""
    waiting: dict[str, list[pa.Table]] = defaultdict(list)
    waiting_bytes: Counter[str] = Counter()
    counts: Counter[str] = Counter()

    def flush(name: str) -> Iterator[tuple[str, pa.RecordBatch]]:
        del waiting_bytes[name]
        rows = pa.concat_tables(waiting.pop(name)).combine_chunks()
        return ((name, batch) for batch in rows.to_batches(BATCH_ROWS) if len(batch))

    for tables in work(batches):
        for name, table in tables.items():
            if isinstance(table, Mapping):
                counts.update(table)
                continue
            waiting[name].append(table)
            waiting_bytes[name] += table.get_total_buffer_size()
            if waiting_bytes[name] >= FLUSH_BYTES:
                yield from flush(name)
    for name in list(waiting):
        yield from flush(name)
    yield "counts", pa.record_batch([list(counts), list(counts.values())], schema=COUNTS)
