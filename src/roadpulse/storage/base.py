"""What a back end provides. A Store has tables and files, and takes live data only if its back end supports that."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession

from roadpulse.core.days import EVERY_DAY, DaySelection, days_in
from roadpulse.core.errors import StoreBusyError, StoreError
from roadpulse.core.schemas import SCHEMAS, TIMED_BY, WITH_KEPT_COLUMNS
from roadpulse.core.window import Window
from roadpulse.spark.columns import arrow_schema_of
from roadpulse.spark.session import from_arrow
from roadpulse.spark.times import is_within
from roadpulse.storage.inbox import Inbox
from roadpulse.storage.manifest import Manifest
from roadpulse.storage.series import SeriesStore

BRIEF_PATIENCE_S = 60
RETRY_S = 0.02

WantedValues = Collection[object]


class TableStore(ABC):
    """The tables of `core.schemas`. A writer sees its own changes at once, and others see them after its commit."""

    keeps_days_together = False  # reading raw or fixes never splits a vehicle's day between tasks

    @abstractmethod
    def has(self, table: str) -> bool:
        """Whether the table was ever written, with rows or without."""

    def schema(self, table: str) -> pa.Schema:
        """The table's columns: those of `core.schemas`, and then the extra ones that it was written with."""
        if table not in WITH_KEPT_COLUMNS or not self.has(table):
            return SCHEMAS[table]
        return _with_extra_columns(table, self._stored_schema(table))

    @abstractmethod
    def _stored_schema(self, table: str) -> pa.Schema:
        """Some of the table's columns, with all the extra ones among them."""

    def _schema_to_write(self, table: str, frame: DataFrame, days: DaySelection) -> pa.Schema:
        """All days have the same columns, so only a write of them all can change those."""
        if table in WITH_KEPT_COLUMNS and (days is EVERY_DAY or not self.has(table)):
            return _with_extra_columns(table, arrow_schema_of(frame.schema))
        return self.schema(table)

    @abstractmethod
    def read(self, spark: SparkSession, table: str, days: DaySelection = EVERY_DAY) -> DataFrame:
        """The table's rows on those UTC days."""

    def read_window(self, spark: SparkSession, table: str, window: Window | None) -> DataFrame:
        """The table's rows in a window of time, or all of them if there is no window."""
        if window is None:
            return self.read(spark, table)
        return self.read(spark, table, window.days).where(is_within(TIMED_BY[table], window))

    def scan(
        self, table: str, columns: Sequence[str] | None = None, **wanted: WantedValues
    ) -> Iterator[pa.RecordBatch]:
        """Stream, without Spark, the rows in which each named column has one of the wanted values."""
        return self._scan(table, EVERY_DAY, columns, wanted)

    def scan_days(
        self, table: str, days: Collection[int], columns: Sequence[str], **wanted: WantedValues
    ) -> Iterator[pa.RecordBatch]:
        """What `scan` gives on those UTC days."""
        time = TIMED_BY[table]
        for batch in self._scan(table, days, list(dict.fromkeys([*columns, time])), wanted):
            yield batch.filter(np.isin(days_in(batch[time]), list(days))).select(columns)

    @abstractmethod
    def _scan(
        self, table: str, days: DaySelection, columns: Sequence[str] | None, wanted: dict[str, WantedValues]
    ) -> Iterator[pa.RecordBatch]:
        """The wanted rows of at least those days. A back end leaves as many other days unread as it can."""

    def read_small(self, table: str, columns: Sequence[str] | None = None, **wanted: WantedValues) -> pa.Table:
        """What `scan` gives, as one table in memory.

        Example:
            tables.read_small("measures", ["segment_id", "speed_kmh"], days=["all"], period=["h08", "h09"])
        """
        whole = self.schema(table)
        schema = pa.schema([whole.field(name) for name in columns or whole.names])
        return pa.Table.from_batches(self.scan(table, columns, **wanted), schema)

    @abstractmethod
    def write(self, table: str, frame: DataFrame, days: DaySelection = EVERY_DAY, *, append: bool = False) -> None:
        """Replace those days of the table, or add to them. Every row must lie on one of the days."""

    def write_small(self, table: str, rows: pa.Table, spark: Callable[[], SparkSession]) -> None:
        """Replace a table with rows that the driver holds. `spark` is called only if the back end needs it."""
        self.write(table, from_arrow(spark(), rows))

    @property
    def needs_vacuum(self) -> bool:
        """Whether rows that were replaced are still stored, until `vacuum` deletes them."""
        return False

    def vacuum(self, spark: SparkSession) -> None:  # noqa: B027 - a back end that deletes as it commits needs none
        """Delete the replaced rows, unless a reader still uses them. A writer calls this after its commit."""


def _with_extra_columns(table: str, columns: pa.Schema) -> pa.Schema:
    own = SCHEMAS[table]
    return pa.schema([*own, *(field.with_nullable(True) for field in columns if field.name not in own.names)])


class FileStore(ABC):
    """The map, what was learned, and the versions' files. A name always stands for the same content."""

    @abstractmethod
    def put(self, name: str, file: Path) -> None:
        """Store a copy. It is kept for as long as the manifest lists it among its `needed_files`."""

    @abstractmethod
    def get(self, name: str) -> Path:
        """A local path at which the file can be read."""

    def drop_copy(self, name: str) -> None:  # noqa: B027 - a back end may keep no copies
        """Delete the copy that `get` made on this host."""


class LiveStore(ABC):
    """What `listen`, `serve` and sensor readings need. All of it works without Spark, and is durable at once."""

    inbox: Inbox
    series: SeriesStore
    staged_readings: Inbox  # those of a run, until they are in the series

    def prepare(self) -> None:  # noqa: B027 - a back end may need no preparation
        """Make what the inbox and the series need before they are first written to. The store must exist."""

    @abstractmethod
    def missing(self, table: str, rows: pa.Table) -> pa.Table:
        """Those of some live rows for `raw` or `rejects` that the table does not have yet."""

    @abstractmethod
    def insert(self, table: str, rows: pa.Table) -> None:
        """Add live rows to `raw` or `rejects`, for a writer that holds the store. They need no commit."""


class Store(ABC):
    """Tables, files and the manifest that describes them, which a commit changes together or not at all.

    Example:
        with closing(open_store(settings)) as store, store.writing():
            manifest = store.manifest()
            store.tables.write("fixes", fixes)
            store.commit(manifest)
    """

    name: str
    tables: TableStore
    files: FileStore
    live: LiveStore | None = None
    folder: Path | None = None  # where the report and run.json go, if the store is a folder
    needs_connector = False  # Spark must be started with the Cassandra connector

    def manifest(self, *, pin: bool = True) -> Manifest:
        """The manifest of the last commit, or an empty one if there was none. Call it before reading a table.

        With `pin`, the back end keeps this commit's rows for us until the store is closed.
        """
        return self._load_manifest(pin) or Manifest(self.name)

    def require_manifest(self, *, pin: bool = True) -> Manifest:
        """The same, for a store that must exist."""
        if manifest := self._load_manifest(pin):
            return manifest
        raise StoreError(f"There is no store at {self.name}.")

    def exists(self) -> bool:
        """Whether the store has had a commit."""
        return self._load_manifest(pin=False) is not None

    def require_live(self) -> LiveStore:
        """The store's live data, or an error if its back end has none."""
        if self.live is None:
            raise StoreError(f"{self.name} cannot hold live messages or sensor readings; use a folder or Cassandra.")
        return self.live

    @contextmanager
    def writing(self, *, brief: bool = False) -> Iterator[None]:
        """Hold the store against other writers, and on leaving discard whatever was not committed.

        A second writer is refused with StoreBusyError. If the first is `brief`, the second waits for it instead.
        """
        deadline = time.monotonic() + BRIEF_PATIENCE_S
        with ExitStack() as held:
            while True:
                try:
                    held.enter_context(self._hold(brief))
                    break
                except StoreBusyError as busy:
                    if not busy.is_brief or time.monotonic() > deadline:
                        raise
                    time.sleep(RETRY_S)
            yield

    @abstractmethod
    def commit(self, manifest: Manifest) -> None:
        """Show others this manifest and the tables that were written, and delete the files that it does not need."""

    def close(self) -> None:  # noqa: B027 - a back end may hold nothing open
        """Let go of connections and of the pinned commit."""

    @abstractmethod
    def _load_manifest(self, pin: bool) -> Manifest | None: ...

    @abstractmethod
    def _hold(self, brief: bool) -> AbstractContextManager[None]: ...
