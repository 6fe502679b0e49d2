"""What the stages of one run share: the store, its manifest, Spark, the map and the settings."""

import logging
import time
import uuid
from collections.abc import Iterator, Mapping
from concurrent.futures import Future
from contextlib import ExitStack, closing, contextmanager
from dataclasses import fields
from functools import cached_property
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession

from roadpulse.algorithms.roads.loading import load_roads, map_digest
from roadpulse.algorithms.roads.network import Roads
from roadpulse.core.cache import Array, open_arrays, save_arrays
from roadpulse.core.days import EVERY_DAY, DaySelection
from roadpulse.core.errors import SettingsError
from roadpulse.core.progress import Progress
from roadpulse.core.settings import Settings
from roadpulse.core.stages import CLEAN, INGEST, MEASURE, PIVOT, ROADS, AnyStage, P, R, Stage
from roadpulse.core.window import Window
from roadpulse.pipeline.draining import drain_inbox, has_waiting_batches
from roadpulse.pipeline.series_commit import change_series
from roadpulse.publish.summary import RunRecord
from roadpulse.readers.access import is_remote
from roadpulse.readers.remote import fetch_map
from roadpulse.spark.connect import require_classic
from roadpulse.spark.local_files import using_local_files
from roadpulse.spark.outputs import CachedTables, StageOutput
from roadpulse.spark.properties import SHUFFLE_PARTITIONS, configured, is_set_by_user, own_partitions, sql_properties
from roadpulse.spark.session import interrupt_plainly, partitions_for, start_spark
from roadpulse.spark.shipping import scratch_folder
from roadpulse.stages.clean import Cleaned
from roadpulse.stages.ordering import Partitioning
from roadpulse.storage.opening import open_store
from roadpulse.storage.series_changes import finish_change

log = logging.getLogger(__name__)
GivenSpark = SparkSession | Future[SparkSession] | None  # the future of one that is still starting
Cached = TypeVar("Cached", bound=StageOutput | CachedTables)


class Outcome(NamedTuple, Generic[R]):
    """What a stage's function returns once it has written its tables."""

    changed_days: DaySelection  # the stages after it become stale on these
    result: R


class Run(ExitStack):
    """Leaving it frees all that it holds, and discards whatever was not committed.

    Example:
        with Run(settings, Progress()) as run:
            run.hold_store()
            run.write("fixes", fixes)
            run.commit()
    """

    def __init__(self, settings: Settings, progress: Progress, spark: GivenSpark = None) -> None:
        super().__init__()
        self.given_settings = settings
        self.progress = progress
        self.given_spark = spark
        self.store = self.enter_context(closing(open_store(settings)))
        try:
            self.manifest = self.store.manifest()
            self.settings = self.manifest.settings.fill(settings)
        except BaseException:
            self.close()
            raise
        self.needs_connector = self.store.needs_connector
        self.needs_s3 = False  # only Spark's own readers need that connector, and ours do not
        self.ends_process = False  # so no later work will use its Spark
        self.has_few_rows = False  # to work on
        self.planned: list[AnyStage] = []
        self.record = RunRecord()
        # What an earlier stage of this run still has in Spark, so that a later one need not read or compute it again.
        self.cleaned: Cleaned | None = None
        self.summed: CachedTables | None = None  # with the measures

    @cached_property
    def spark(self) -> SparkSession:
        """The session. Nothing waits for it before it is needed, so a mistake in the input is named at once."""
        given = self.given_spark.result() if isinstance(self.given_spark, Future) else self.given_spark
        spark = given or start_spark(
            self.settings.spark,
            cassandra=self.needs_connector,
            s3=self.needs_s3,
            brief=self.ends_process and self.has_few_rows,
        )
        if self.ends_process:
            interrupt_plainly()
        require_classic(spark, "A job on a store")
        log.debug("Spark %s runs on %s.", spark.version, spark.sparkContext.master)
        self.enter_context(configured(spark, sql_properties(spark, self.settings.spark or {})))
        self.enter_context(using_local_files(spark))
        self.progress.watch(spark)
        return spark

    @property
    def has_map(self) -> bool:
        """Whether a map was given, or the store has one."""
        return bool(self.settings.map or self.manifest.state(ROADS))

    @cached_property
    def map_file(self) -> Path:
        """The map that was given, or else the store's copy of its last one."""
        if self.settings.map and is_remote(self.settings.map):
            return fetch_map(self.settings.map)
        if self.settings.map:
            return Path(self.settings.map).expanduser()
        if roads := self.manifest.state(ROADS):
            return self.store.files.get(roads.result.map_file)
        raise SettingsError("Give the roads with --map FILE, an OpenStreetMap extract (.osm.pbf or .osm).")

    @cached_property
    def map_digest(self) -> str:
        """The digest of that file's content."""
        return map_digest(self.map_file)

    @cached_property
    def network(self) -> Roads:
        """The map's roads, built or taken from the cache."""
        map_file = self.map_file
        log.info("The map is %s.", map_file)
        with self.step(ROADS.name, "Reading the map"):
            return load_roads(map_file, self.settings.vehicle)

    @property
    def zone(self) -> str | None:
        """The time zone of the hours. It is unknown until it is given, or some fixes have told it."""
        if MEASURE in self.planned and PIVOT not in self.planned:
            return self.manifest.timezone  # a settings file may name another, but the bins and the totals are in this
        return self.settings.timezone or self.manifest.timezone

    @property
    def window(self) -> Window | None:
        """The days of --from and --to, if either is given."""
        return Window.of(self.settings.from_date, self.settings.to_date, self.zone)

    @property
    def stored_partitioning(self) -> Partitioning:
        """Which rows of `raw` and `fixes` come out of the store in one partition."""
        return Partitioning.DAYS if self.store.tables.keeps_days_together else Partitioning.UNKNOWN

    def parameters_of(self, stage: Stage[P, R]) -> P:
        """The values that the stage's parameters have in this run."""
        values = {field.name: self._parameter(stage, field.name) for field in fields(stage.parameters)}
        return stage.parameters(**values)

    def _parameter(self, stage: AnyStage, name: str) -> object:
        if name == "map_digest":
            return self.map_digest if self.has_map or stage is ROADS else None
        if name == "timezone":
            return self.zone or "UTC"
        return getattr(self.settings, name)

    def turn_to(self, stage: AnyStage | None) -> None:
        """Take on the dates that the store remembers for a stage, or with None leave them again."""
        self.settings = self.manifest.settings.fill(self.given_settings, stage)

    def hold_store(self, *, brief: bool = False) -> None:
        """Become the store's one writer until the run ends, and take in the live rows that wait."""
        self.enter_context(self.store.writing(brief=brief))
        self.manifest = self.store.manifest()
        self.settings = self.manifest.settings.fill(self.given_settings)
        finish_change(self.store, self.manifest)
        if has_waiting_batches(self.store):
            self.record.redone[INGEST.name] = drain_inbox(self.store, self.manifest)

    def commit(self) -> None:
        """Show others all that this run has written."""
        self.store.commit(self.manifest)
        log.info("Committed to %s.", self.store.name)
        change_series(self.store, self.manifest, self.settings, lambda: self.spark)
        if self.store.tables.needs_vacuum:
            self.store.tables.vacuum(self.spark)

    def read(self, table: str, days: DaySelection = EVERY_DAY) -> DataFrame:
        """A table's rows on those UTC days, with this run's changes."""
        return self.store.tables.read(self.spark, table, days)

    def read_window(self, table: str) -> DataFrame:
        """A table's rows on the days of --from and --to."""
        return self.store.tables.read_window(self.spark, table, self.window)

    def write(self, table: str, rows: DataFrame, days: DaySelection = EVERY_DAY, *, append: bool = False) -> None:
        """Replace those UTC days of a table, or add to them."""
        self.store.tables.write(table, rows, days, append=append)

    def write_small(self, table: str, rows: pa.Table) -> None:
        """Replace a table with rows that the driver holds."""
        self.store.tables.write_small(table, rows, lambda: self.spark)

    def store_arrays(self, kind: str, arrays: Mapping[str, Array]) -> str:
        """Put arrays into the store as one file. Returns its name, which begins with `kind`."""
        file = scratch_folder() / f"{kind}-{uuid.uuid4().hex}.arrow"
        save_arrays(file, arrays)
        self.store.files.put(file.name, file)
        file.unlink()
        return file.name

    def load_arrays(self, name: str) -> dict[str, Array]:
        """The arrays that `store_arrays` saved, in their order."""
        return open_arrays(self.store.files.get(name))

    def hold(self, output: Cached) -> Cached:
        """Release what Spark has cached for this output when the run ends. Returns the output."""
        self.callback(output.release)
        return output

    def size_partitions(self, rows: int) -> None:
        """Choose the number of shuffle partitions for that many rows, unless the user has set it."""
        if not is_set_by_user(self.spark, SHUFFLE_PARTITIONS):
            self.enter_context(configured(self.spark, own_partitions(partitions_for(self.spark, rows))))

    def rows_on(self, days: DaySelection) -> int:
        """The number of raw rows that were cleaned on those days, as an estimate of the work there."""
        by_day = self.manifest.require(CLEAN).result.rows_by_day
        chosen = by_day.keys() if days is EVERY_DAY else by_day.keys() & map(str, days)
        return sum(by_day[day].get("rows", 0) for day in chosen)

    @contextmanager
    def step(self, job: str, label: str) -> Iterator[None]:
        """Show a step to the user, and add its time to that job's seconds in the summary."""
        started = time.monotonic()
        with self.progress.step(label):
            yield
        self.record.seconds[job] = self.record.seconds.get(job, 0) + time.monotonic() - started
