"""A folder with one Parquet dataset for each table.

New tables are written to a staging folder. Moving the new manifest in there commits them; they are then renamed into
place, and whoever opens the store next finishes that if the writer died.
"""

import json
import os
import shutil
import socket
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path

import filelock
import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.pandas.types import from_arrow_schema

from roadpulse.errors import StoreError
from roadpulse.spark import configured
from roadpulse.stores.base import FORMAT, Notes, Store
from roadpulse.tables import SCHEMAS, TIMED_BY
from roadpulse.window import Window

MANIFEST, STAGING, LOCK, HOLDER = "roadpulse.json", ".roadpulse-staging", ".lock", ".holder"


class ParquetStore(Store):
    folder: Path

    def __init__(self, folder: Path) -> None:
        self.folder, self.name = folder.absolute(), str(folder)
        self.staging = self.folder / STAGING
        self.lock = filelock.FileLock(self.folder / LOCK)
        self.staged: set[str] = set()

    def notes(self) -> Notes:
        if (self.staging / MANIFEST).exists():
            with self.lock:
                self._finish_commit()
        if not (self.folder / MANIFEST).exists():
            return {}
        try:
            manifest = json.loads((self.folder / MANIFEST).read_text(encoding="utf-8"))
            self.check_format(manifest["format"])
            return manifest["notes"]
        except (ValueError, KeyError, TypeError) as problem:
            raise StoreError(f"{self.folder / MANIFEST} is not a store's manifest.") from problem

    def read(self, spark: SparkSession, table: str, window: Window | None = None) -> DataFrame:
        _require_shared(spark, self.folder)
        rows = spark.read.schema(from_arrow_schema(SCHEMAS[table])).parquet(_as_pattern(self.path_of(table)))
        return rows.where(window.holds(TIMED_BY[table])) if window else rows

    def close(self) -> None:
        """Nothing stays open."""

    def read_small(self, table: str) -> pa.Table:
        return pq.read_table(self.path_of(table), schema=SCHEMAS[table])

    def path_of(self, table: str) -> Path:
        path = (self.staging if table in self.staged else self.folder) / table
        if not path.is_dir():
            raise StoreError(f"The store {self.name} has no {table} table.")
        return path

    @contextmanager
    def writing(self) -> Iterator[None]:
        is_new = self._claim()
        try:
            (self.folder / HOLDER).write_text(f"process {os.getpid()} on {socket.gethostname()}", encoding="utf-8")
            self._finish_commit()
            yield
        finally:
            self.staged.clear()
            self._finish_commit()
            (self.folder / HOLDER).unlink(missing_ok=True)
            if is_new and not (self.folder / MANIFEST).exists():
                shutil.rmtree(self.folder)
            self.lock.release()

    def write(self, table: str, frame: DataFrame, *, append: bool = False) -> None:
        _require_shared(frame.sparkSession, self.folder)
        draft = self.staging / f"{table}.{uuid.uuid4().hex}"
        # Spark's default, INT96, reads back in pandas and DuckDB as a time with no zone.
        with configured(frame.sparkSession, {"spark.sql.parquet.outputTimestampType": "TIMESTAMP_MICROS"}):
            frame.select(*SCHEMAS[table].names).write.parquet(f"file:{draft}", compression="zstd")
        for litter in [*draft.glob(".*.crc"), *draft.glob("_SUCCESS")]:
            litter.unlink()
        if append and (table in self.staged or (self.folder / table).is_dir()):
            for part in self.path_of(table).glob("*.parquet"):
                try:
                    os.link(part, draft / part.name)
                except OSError:  # not every file system has hard links
                    shutil.copyfile(part, draft / part.name)
        shutil.rmtree(self.staging / table, ignore_errors=True)
        draft.rename(self.staging / table)
        self.staged.add(table)

    def commit(self, notes: Notes) -> None:
        self.staging.mkdir(exist_ok=True)
        draft = self.staging / "manifest.draft"
        draft.write_text(json.dumps({"format": FORMAT, "notes": notes}, indent=2) + "\n", encoding="utf-8")
        draft.replace(self.staging / MANIFEST)
        self.staged.clear()
        self._finish_commit()

    def _claim(self) -> bool:
        """Take the lock. Returns whether the folder had to be made."""
        is_new = not self.folder.exists()
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            names = {path.name for path in self.folder.iterdir()}
            if not names & {MANIFEST, STAGING} and names - {".DS_Store", ".gitkeep"}:
                raise StoreError(
                    f"{self.name} holds other files and is not a store; give --store a new or empty folder."
                )
            self.staging.mkdir(exist_ok=True)
            self.lock.acquire(blocking=False)
        except filelock.Timeout as problem:
            holder = self.folder / HOLDER
            who = holder.read_text(encoding="utf-8") if holder.exists() else "another process"
            raise StoreError(f"The store {self.name} is being written by {who}; try again when that ends.") from problem
        except OSError as problem:
            raise StoreError(f"Cannot write to the store {self.name}: {problem.strerror}.") from problem
        return is_new

    def _finish_commit(self) -> None:
        """Put committed tables in place, and empty the staging folder of all else."""
        if (self.staging / MANIFEST).exists():
            for table in SCHEMAS:
                if (self.staging / table).exists():
                    if (self.folder / table).exists():
                        (self.folder / table).rename(self.staging / f"{table}.old")
                    (self.staging / table).rename(self.folder / table)
            (self.staging / MANIFEST).replace(self.folder / MANIFEST)
        for leftover in self.staging.iterdir():
            shutil.rmtree(leftover) if leftover.is_dir() else leftover.unlink()


@lru_cache
def _require_shared(spark: SparkSession, folder: Path) -> None:
    """Executors would each write to their own disk, and Spark would call that a success."""
    context = spark.sparkContext
    if str(context.master).partition("[")[0] != "local":
        tasks, marker = 4 * context.defaultParallelism, str(folder / STAGING)
        if not all(context.parallelize([marker] * tasks, tasks).map(os.path.exists).collect()):
            raise StoreError(f"The executors cannot see {folder}; put the store on a shared disk, or in Cassandra.")


def _as_pattern(path: Path) -> str:
    """Spark takes a path to read as a glob."""
    return "file:" + "".join(f"\\{letter}" if letter in "*?[]{}\\" else letter for letter in path.as_posix())
