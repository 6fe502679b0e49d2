"""A bucket's tables. A writer keeps the list of each table's new parts in memory, and commits them all at the end."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TypeVar

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from typing_extensions import override

from roadpulse.core.days import EVERY_DAY, DaySelection
from roadpulse.core.errors import SettingsError, StoreError
from roadpulse.core.schemas import SCHEMAS, TIMED_BY
from roadpulse.spark.mapping import Origin, map_batches, with_origin
from roadpulse.spark.session import shuffle_tasks
from roadpulse.storage.base import TableStore, WantedValues
from roadpulse.storage.delta.location import Location
from roadpulse.storage.delta.log import Contents, TableLog
from roadpulse.storage.delta.parts import DATE, WRITTEN, Part, read_parts, write_parts
from roadpulse.storage.parquet import file_rows

TABLES_AT_A_TIME = 16  # a commit mostly waits for the bucket
ID_BYTES = 8
Item = TypeVar("Item")
Result = TypeVar("Result")


class DeltaTables(TableStore):
    """The tables at the versions that one manifest names, and over them what a writer has staged."""

    def __init__(self, location: Location) -> None:
        self.location = location
        self.versions: dict[str, int] = {}
        self.staged: dict[str, Contents] = {}
        self._appended: set[str] = set()
        self._loaded: dict[str, Contents] = {}

    def turn_to(self, versions: dict[str, int]) -> None:
        """Read these versions from now on."""
        if versions != self.versions:
            self.versions = versions
            self._loaded = {}

    @override
    def has(self, table: str) -> bool:
        return table in self.staged or table in self.versions

    @override
    def _stored_schema(self, table: str) -> pa.Schema:
        return self._contents(table).schema

    @override
    def read(self, spark: SparkSession, table: str, days: DaySelection = EVERY_DAY) -> DataFrame:
        chosen = self._parts_on(table, days)
        schema = self.schema(table)
        read = partial(read_parts, schema, self.location.folder(table), chosen)
        numbers = _part_numbers(spark, chosen)
        rows = map_batches(numbers, partial(read, columns=schema.names), schema)
        return with_origin(rows, Origin(numbers, read))  # a step in Python then reads only the columns that it needs

    @override
    def _scan(
        self, table: str, days: DaySelection, columns: Sequence[str] | None, wanted: dict[str, WantedValues]
    ) -> Iterator[pa.RecordBatch]:
        schema = self.schema(table)
        is_wanted = pc.scalar(True)
        for name, values in wanted.items():
            is_wanted &= pc.field(name).isin(pa.array(list(values), schema.field(name).type))
        dataset = self.location.folder(table).dataset(schema, self._parts_on(table, days))
        with self.location.named_errors():
            try:
                yield from dataset.to_batches(columns=list(columns or schema.names), filter=is_wanted)
            except OSError as problem:
                if not re.search("RESOURCE_NOT_FOUND|NO_SUCH_KEY", str(problem)):  # S3's answers to HEAD and to GET
                    raise
                message = f"The tables of {self.location.address} were deleted while they were being read; try again."
                raise StoreError(message) from problem

    @override
    def write(self, table: str, frame: DataFrame, days: DaySelection = EVERY_DAY, *, append: bool = False) -> None:
        schema = self._schema_to_write(table, frame, days)
        if table in TIMED_BY and DATE in map(str.lower, schema.names):
            raise SettingsError(f"A bucket's tables need the name {DATE!r}; keep the column as 'my_{DATE}={DATE}'.")
        work = partial(write_parts, table, schema, self.location.folder(table))
        written = map_batches(frame, work, WRITTEN, schema.names).collect()
        self._stage(table, schema, [Part(*row) for row in written], () if append else days)
        if append:
            self._appended.add(table)

    @override
    def write_small(self, table: str, rows: pa.Table, spark: Callable[[], SparkSession]) -> None:
        folder = self.location.folder(table)
        with self.location.named_errors():
            written = [folder.write(own, day) for day, own in file_rows(table, SCHEMAS[table], rows.to_batches())]
        self._stage(table, SCHEMAS[table], written, EVERY_DAY)

    def _stage(self, table: str, schema: pa.Schema, new_parts: Sequence[Part], replaced_days: DaySelection) -> None:
        keeps_some = self.has(table) and replaced_days is not EVERY_DAY
        kept = [part for part in self._contents(table).parts if not _is_on(part, replaced_days)] if keeps_some else []
        self.staged[table] = Contents(schema, tuple(sorted([*kept, *new_parts])))

    def commit_staged(self) -> list[TableLog]:
        """Commit each staged table to its own log, and return the logs. A manifest has yet to name their versions."""

        def commit(log: TableLog) -> TableLog:
            log.commit(self.staged[log.name])
            return log

        # All logs are loaded first, so that other programs see the tables change at nearly the same moment.
        logs = in_parallel(commit, self.latest_logs(self.staged))
        for log in logs:
            if log.name in self._appended:
                log.compact()
        return logs

    def discard_staged(self) -> None:
        """Forget what was staged. Unless it was committed, a later vacuum deletes its files."""
        self.staged = {}
        self._appended = set()

    def roll_back(self) -> list[TableLog]:
        """Undo the commits that no manifest names, for the sake of programs that read each table's latest version.

        Returns the logs of all tables, whose latest versions now have the rows of those that are named.
        """
        self.discard_staged()
        logs = self.latest_logs(self.versions)
        for log in logs:
            if log.version != self.versions[log.name]:
                log.commit(self._contents(log.name))
        for table in (SCHEMAS.keys() - self.versions.keys()) & self.location.names_in():
            self.location.delete(table)
        return logs

    def latest_logs(self, tables: Iterable[str]) -> list[TableLog]:
        """The logs of these tables, each at its latest version."""
        return in_parallel(partial(TableLog, self.location), tables)

    def _parts_on(self, table: str, days: DaySelection) -> list[Part]:
        return [part for part in self._contents(table).parts if _is_on(part, days)]

    def _contents(self, table: str) -> Contents:
        if not self.has(table):
            raise StoreError(f"The store {self.location.address} has no {table} table.")
        if table in self.staged:
            return self.staged[table]
        if table not in self._loaded:
            with self.location.named_errors():
                self._loaded[table] = TableLog(self.location, table, self.versions[table]).contents()
        return self._loaded[table]


def in_parallel(work: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """Call `work` on each item from several threads. If one call fails, this raises once all have ended."""
    with ThreadPoolExecutor(TABLES_AT_A_TIME) as pool:
        return list(pool.map(work, items))


def _is_on(part: Part, days: DaySelection) -> bool:
    return days is EVERY_DAY or part.day in days


def _part_numbers(spark: SparkSession, parts: Sequence[Part]) -> DataFrame:
    """The parts' indexes, picked from a range that takes as many bytes as the parts do.

    Spark takes the size of a step's output from that of its input. From a range of only the indexes it would take any
    table for tiny, and broadcast it in a join.
    """
    ids_each = max(sum(part.size_bytes for part in parts) // (ID_BYTES * max(len(parts), 1)), 1)
    tasks = max(min(len(parts), shuffle_tasks(spark)), 1)
    ids = spark.range(0, len(parts) * ids_each, 1, tasks)
    return ids.where(F.col("id") % ids_each == ids_each // 2).select(F.expr(f"id div {ids_each}").alias("id"))
