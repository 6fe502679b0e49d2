"""A folder's tables: one Parquet dataset for each, in which a file's name tells its UTC days.

A writer builds each new table in the staging folder, with hard links to the files that it keeps from the old one. Each
write makes another such draft, so a DataFrame can read the table as it was, even when Spark has lost an executor.
"""

import os
import shutil
import uuid
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds
import pyarrow.parquet as pq
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.pandas.types import from_arrow_schema
from typing_extensions import override

from roadpulse.core.days import EVERY_DAY, DaySelection
from roadpulse.core.errors import StoreError
from roadpulse.core.files import sync
from roadpulse.core.schemas import SCHEMAS, TIMED_BY
from roadpulse.spark.mapping import Origin, map_batches, with_origin
from roadpulse.spark.session import is_seen_by_executors, shuffle_tasks
from roadpulse.spark.times import is_among, utc_day
from roadpulse.storage import parquet
from roadpulse.storage.base import TableStore, WantedValues
from roadpulse.storage.folder import compaction, parts
from roadpulse.storage.folder.commits import PinnedCommit

STAGING = ".roadpulse-staging"
FILES_AT_A_TIME = 32  # that a scan has open
READ_AHEAD = {"fragment_readahead": 2, "batch_readahead": 2}  # more only fills the memory
PARQUET = ds.ParquetFileFormat()


class _Draft(NamedTuple):
    folder: Path
    schema: pa.Schema
    is_whole: bool  # it keeps no file of the table before it


class FolderTables(TableStore):
    """The tables under `folder`. Those in `staged` are read from their last draft until the commit."""

    def __init__(self, folder: Path, store_name: str) -> None:
        self.folder = folder
        self.store_name = store_name
        self.staging = folder / STAGING
        self.staged: dict[str, _Draft] = {}
        self.pinned: PinnedCommit | None = None  # a writer has none, as nobody else changes its tables

    @override
    def has(self, table: str) -> bool:
        if self.pinned:
            return table in self.pinned.parts
        return table in self.staged or (self.folder / table).is_dir()

    @override
    def _stored_schema(self, table: str) -> pa.Schema:
        any_part = next(iter(self.parts_of(table)), self._path_of(table) / parts.EMPTY)
        with self._open(any_part) as file:
            return pq.read_schema(file)

    @override
    def read(self, spark: SparkSession, table: str, days: DaySelection = EVERY_DAY) -> DataFrame:
        _require_shared(spark, self.folder)
        chosen = [part for part in self.parts_of(table) if parts.reaches(part, days)]
        schema = self.schema(table)
        reader = spark.read.schema(from_arrow_schema(schema))
        folder = self.pinned.linked(chosen) if self.pinned else self._path_of(table)
        if folder is None:  # naming each file makes Spark fail, and not mix two commits, if another replaces them
            rows = reader.parquet(*map(_as_pattern, chosen))
        else:
            chosen = [folder / part.name for part in chosen]
            if days is not EVERY_DAY:
                dates = {part.name.partition(".")[0] for part in chosen}
                reader = reader.option("pathGlobFilter", "{" + ",".join(dates) + "}.*")
            rows = reader.parquet(_as_pattern(folder))
        # Where the next step is Python's, the workers read the files themselves and the rows never enter Java.
        tasks = max(min(len(chosen), shuffle_tasks(spark)), 1)
        file_numbers = spark.range(0, len(chosen), 1, tasks)
        if days is EVERY_DAY or all(parts.lies_within(part, days) for part in chosen):
            return with_origin(rows, Origin(file_numbers, partial(parts.read_parts, schema, chosen)))
        rows = rows.where(is_among(utc_day(TIMED_BY[table]), days))
        return with_origin(rows, Origin(file_numbers, partial(parts.read_days, table, days, schema, chosen)))

    @override
    def _scan(
        self, table: str, days: DaySelection, columns: Sequence[str] | None, wanted: dict[str, WantedValues]
    ) -> Iterator[pa.RecordBatch]:
        schema = self.schema(table)
        is_wanted = pc.scalar(True)
        for name, values in wanted.items():
            is_wanted &= pc.field(name).isin(pa.array(list(values), schema.field(name).type))
        listed = [part for part in self.parts_of(table) if parts.reaches(part, days)]
        for first in range(0, len(listed), FILES_AT_A_TIME):
            fragments = [PARQUET.make_fragment(self._open(part)) for part in listed[first : first + FILES_AT_A_TIME]]
            dataset = ds.FileSystemDataset(fragments, schema, PARQUET)
            yield from dataset.to_batches(columns=list(columns or schema.names), filter=is_wanted, **READ_AHEAD)

    @override
    def write(self, table: str, frame: DataFrame, days: DaySelection = EVERY_DAY, *, append: bool = False) -> None:
        _require_shared(frame.sparkSession, self.folder)
        # A task that failed leaves files too, so only those that a task reports are staged.
        written = self.new_folder(table)
        schema = self._schema_to_write(table, frame, days)
        work = partial(parts.write_parts, table, schema, written)
        names = map_batches(frame, work, parts.NAMES, schema.names).collect()
        self.stage(table, schema, [written / name for (name,) in names], () if append else days)

    @override
    def write_small(self, table: str, rows: pa.Table, spark: Callable[[], SparkSession]) -> None:
        written = self.new_folder(table)
        batches = parts.write_parts(table, SCHEMAS[table], written, rows.to_batches())
        self.stage(table, SCHEMAS[table], [written / batch["name"][0].as_py() for batch in batches], EVERY_DAY)

    def stage(self, table: str, schema: pa.Schema, new_parts: Sequence[Path], replaced_days: DaySelection) -> None:
        """Make the table's next folder from these synced files, and from the present ones of all other days."""
        draft = self.new_folder(table)
        for part in new_parts:
            part.rename(draft / part.name)
        if self.has(table) and replaced_days is not EVERY_DAY:
            for part in self.parts_of(table):
                if not parts.reaches(part, replaced_days):
                    _link(part, draft / part.name)
                elif not parts.lies_within(part, replaced_days):
                    compaction.save_other_days(table, schema, part, replaced_days, draft)
        if not any(draft.iterdir()):
            parquet.save(schema.empty_table(), draft / parts.EMPTY)
            sync(draft / parts.EMPTY)
        self.staged[table] = _Draft(draft, schema, replaced_days is EVERY_DAY)

    def finish_drafts(self) -> None:
        """Compact each table's last draft, and leave it under the table's name in the staging folder."""
        for table, draft in self.staged.items():
            if table in TIMED_BY or not draft.is_whole:  # any other table is replaced before its files pile up
                compaction.compact(table, draft.schema, draft.folder)
            sync(draft.folder)
            draft.folder.rename(self.staging / table)

    def parts_of(self, table: str) -> list[Path]:
        """The table's files that hold rows."""
        folder = self._path_of(table)
        return self.pinned.parts[table] if self.pinned else parts.list_parts(folder)

    def _open(self, part: Path) -> pa.NativeFile:
        return self.pinned.open(part) if self.pinned else pa.OSFile(str(part))

    def _path_of(self, table: str) -> Path:
        if not self.has(table):
            raise StoreError(f"The store {self.store_name} has no {table} table.")
        return self.staged[table].folder if table in self.staged else self.folder / table

    def new_folder(self, table: str) -> Path:
        """An empty folder that is deleted when the writer ends."""
        folder = self.staging / f"{table}.{uuid.uuid4().hex}"
        folder.mkdir()
        return folder


def _link(part: Path, link: Path) -> None:
    try:
        os.link(part, link)
    except OSError:  # not every file system has hard links
        shutil.copyfile(part, link)
        sync(link)


@lru_cache
def _require_shared(spark: SparkSession, folder: Path) -> None:
    """Executors would each write to their own disk, and Spark would call that a success."""
    if not is_seen_by_executors(spark, folder / STAGING):
        raise StoreError(f"The executors cannot see {folder}; put the store on a shared disk, or in Cassandra.")


def _as_pattern(path: Path) -> str:
    """Spark takes a path to read as a glob."""
    return "file:" + "".join(f"\\{letter}" if letter in "*?[]{}\\" else letter for letter in path.as_posix())
