"""The jobs on a store: the only code that joins layers to storage."""

import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TypeVar

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_schema

from roadpulse.errors import InputError, SettingsError, StoreError
from roadpulse.inputs.survey import check_overlap
from roadpulse.intake import Intake
from roadpulse.layers.batches import Result
from roadpulse.layers.clean import Cleaned, clean_rows
from roadpulse.layers.histogram import histogram, threshold
from roadpulse.layers.ingest import sample_positions
from roadpulse.layers.pivot import pivot
from roadpulse.layers.route import route
from roadpulse.layers.segments import segments
from roadpulse.layers.tours import STOP_KINDS, cut_tours
from roadpulse.layers.tracks import Together
from roadpulse.ledger import Ledger
from roadpulse.progress import Progress
from roadpulse.publish.report import write_report
from roadpulse.roads.network import Roads, load_roads
from roadpulse.routing.graphhopper.router import GraphHopper
from roadpulse.routing.matcher import Matcher
from roadpulse.routing.paths import Router
from roadpulse.settings import Settings
from roadpulse.spark import SQL_DEFAULTS, configured, partitions_for, start_spark
from roadpulse.stores import open_store
from roadpulse.summary import Summary, save_summary, summarise
from roadpulse.tables import SCHEMAS
from roadpulse.tracks.standstills import Threshold
from roadpulse.window import Window

LAYERS = ("roads", "ingest", "clean", "tours", "route", "pivot")
Held = TypeVar("Held", bound=Result)


def run_jobs(
    jobs: Sequence[str],
    inputs: Sequence[str | Path],
    settings: Settings,
    progress: Progress,
    spark: SparkSession | None = None,
    report_file: Path | None = None,
) -> Summary:
    """Run layers, which are committed together or not at all, and then the report if it is among the jobs."""
    with ExitStack() as cleanup:
        pipeline = Pipeline(settings, progress, spark, cleanup)
        if layers := [job for job in LAYERS if job in jobs]:
            pipeline.update(layers, inputs)
        if "report" in jobs and (report_file or pipeline.store.folder or not layers):
            pipeline.report(report_file)
        summary = summarise(pipeline.ledger, pipeline.store.name)
        if pipeline.store.folder:
            save_summary(summary, pipeline.store.folder / "run.json")
        if settings.summary:
            save_summary(summary, Path(settings.summary))
        return summary


class Pipeline:
    def __init__(self, settings: Settings, progress: Progress, spark: SparkSession | None, cleanup: ExitStack) -> None:
        self.settings, self.progress, self.given_spark, self.cleanup = settings, progress, spark, cleanup
        self.store = cleanup.enter_context(closing(open_store(settings)))
        self.ledger = Ledger(self.store.notes(), self.store.name)
        self.needs_connector = self.store.needs_connector
        self.router = router_of(settings)
        self.cleaned: Cleaned | None = None

    @cached_property
    def spark(self) -> SparkSession:
        """Started only when needed, so that a mistake in the input is named at once."""
        spark = self.given_spark or start_spark(self.settings.spark, cassandra=self.needs_connector)
        unset = {key: value for key, value in SQL_DEFAULTS.items() if key not in (self.settings.spark or {})}
        self.cleanup.enter_context(configured(spark, unset))
        self.progress.watch(spark)
        return spark

    @cached_property
    def map_file(self) -> str | None:
        return self.settings.map or self.ledger.facts("roads").get("map")

    @cached_property
    def network(self) -> Roads:
        if not self.map_file:
            raise SettingsError("Give the roads with --map FILE, an OpenStreetMap extract (.osm.pbf or .osm).")
        with self._step("roads", "Reading the map"):
            return load_roads(Path(self.map_file).expanduser())

    @property
    def zone(self) -> str | None:
        return self.settings.timezone or self.ledger.timezone

    @property
    def window(self) -> Window | None:
        return Window.of(self.settings, self.zone)

    def update(self, layers: list[str], inputs: Sequence[str | Path]) -> None:
        """All that can be checked is checked before the store is touched."""
        if "route" in layers and "roads" not in layers:
            layers = ["roads", *layers]
        self.ledger.check_ready(layers)
        if "route" in layers:
            self.router.check(self.network)
        roads = self.network if "roads" in layers or ("ingest" in layers and self.settings.map) else None
        if "ingest" in layers:
            with self._step("ingest", "Looking at the logs"):
                intake = Intake(inputs, self._with_input_zone(), self.zone, roads)
            self.needs_connector |= bool(intake.tables)

        self.cleanup.enter_context(self.store.writing())
        self.ledger.reload(self.store.notes())
        self.ledger.check_ready(layers)
        if "ingest" in layers:
            with self._step("ingest", "Reading the logs"):
                self.ingest(intake)
        for layer in layers:
            if layer != "ingest":
                getattr(self, layer)()
        self.store.commit(self.ledger.notes)

    def ingest(self, intake: Intake) -> None:
        if passed_over := intake.passed_over:
            self.progress.tell(f"Passed over {len(passed_over):,} files that are no logs, such as {passed_over[0]}.")
        before = self.ledger.facts("ingest")
        stored = {row["source_id"]: row for row in self.store.read_small("sources").to_pylist()} if before else {}
        intake.skip_files_in({source_id: row["reading"] for source_id, row in stored.items()})
        if not intake.sources:
            self.progress.tell("These files are in the store already.")
            return
        ingested = intake.read(self.spark, self._hold)
        if not ingested.rows.get("kept") and not before:
            raise InputError(f"There are no rows in {intake.sources[0].path}.")
        self.ledger.timezone, self.ledger.notes["input_timezone"] = str(intake.zone), intake.reading.zone
        self._size_partitions(before.get("rows", {}).get("kept", 0) + ingested.rows.get("kept", 0))

        again = [source.source_id for source in intake.sources if source.source_id in stored]
        reread = [source_id for source_id in again if stored[source_id]["reading"] != str(intake.reading)]
        for table in ("raw", "rejects"):
            self._add_rows(table, getattr(ingested, table), reread, [known for known in again if known not in reread])
        rows = self._count_rows() if again else Counter(before.get("rows", {})) + Counter(ingested.rows)
        for source in intake.sources:
            stored[source.source_id] = {
                "source_id": source.source_id,
                "path": source.path,
                "reading": str(intake.reading),
            }
        listing = self.spark.sparkContext.parallelize(list(stored.values()), 1)
        self.store.write("sources", self.spark.createDataFrame(listing, from_arrow_schema(SCHEMAS["sources"])))
        ingested.release()
        if reread or rows != before.get("rows") or len(stored) != before.get("files"):
            self.ledger.record("ingest", files=len(stored), rows=dict(rows))

    def _with_input_zone(self) -> Settings:
        """Files are read as the last ones were, whatever zone a pivot has since been given."""
        if self.settings.input_timezone or self.settings.timezone:
            return self.settings
        return replace(self.settings, input_timezone=self.ledger.notes.get("input_timezone"))

    def _add_rows(self, table: str, rows: DataFrame, reread: list[int], grown: list[int]) -> None:
        """A source that is read in another way replaces its rows. A table that is read again adds its new ones."""
        if grown:
            held = self._read(table).where(F.col("source_id").isin(grown))
            rows = rows.join(held, ["source_id", "row"], "left_anti")
        if reread:
            rows = self._read(table).where(~F.col("source_id").isin(reread)).unionByName(rows)
        self.store.write(table, rows, append=not reread)

    def _count_rows(self) -> Counter[str]:
        reasons: dict[str, int] = dict(self._read("rejects").groupBy("reason").count().collect())
        return Counter(reasons | {"kept": self._read("raw").count()})

    def roads(self) -> None:
        with self._step("roads", "Writing the segments"):
            path = str(Path(str(self.map_file)).expanduser().absolute())
            if self.ledger.facts("roads").get("identity") != self.network.file.stem:
                self.store.write("segments", segments(self.spark, self.network))
                self.ledger.record("roads", identity=self.network.file.stem, segments=len(self.network))
            self.ledger.facts("roads")["map"] = path

    def clean(self) -> None:
        with self._step("clean", "Cleaning"):
            self._size_partitions(self.ledger.facts("ingest")["rows"]["kept"])
            self.cleaned = self._hold(clean_rows(self._read("raw", self.window), self._stored_together()))
            self.store.write("fixes", self.cleaned.fixes)
            dropped = self.cleaned.counts()
            rows = dropped.pop("rows", 0)
            fixes = rows - sum(dropped.values())
            if self.window:
                dropped["other_days"] = self.ledger.facts("ingest")["rows"]["kept"] - rows
            self.ledger.record("clean", fixes=fixes, dropped=dropped)

    def tours(self) -> None:
        with self._step("tours", "Cutting tours"):
            self._size_partitions(self.ledger.facts("clean")["fixes"])
            if self.cleaned and self.cleaned.together:
                fixes, together = self.cleaned.fixes, self.cleaned.together
            else:
                fixes, together = self._read("fixes"), self._stored_together()
            self.store.write("histogram", histogram(fixes, together).coalesce(1).sortWithinPartitions("bucket_s"))
            gap = self.settings.tour_gap
            chosen = Threshold(gap.total_seconds(), "setting") if gap else threshold(self._read("histogram"))
            toured = self._hold(cut_tours(fixes, chosen.seconds, together))
            self.store.write("tours", toured.tours)
            self.store.write("stops", toured.stops)
            self.ledger.record(
                "tours", threshold_s=chosen.seconds, threshold_from=chosen.source, counts=toured.counts()
            )

    def route(self) -> None:
        with self._step("route", "Routing"):
            self._size_partitions(self.ledger.facts("clean")["fixes"])
            fixes = self.cleaned.fixes if self.cleaned else self._read("fixes")
            if "ingest" not in self.ledger.seconds:
                check_overlap(sample_positions(fixes), self.network)
            tours, learn = self._read("tours"), self.settings.sharing == "learned"
            routed = self._hold(route(fixes, tours, self.network, self.router, learn=learn))
            self.store.write("stops", self._read("stops").where(F.col("kind").isin(STOP_KINDS)).union(routed.stops))
            for table in ("traversals", "unmatched", "breaks"):
                self.store.write(table, getattr(routed, table))
            rows = {table: self._read(table).count() for table in ("traversals", "breaks", "stops")}
            self.ledger.record("route", router=self.settings.router, fixes=routed.counts(), **rows)

    def pivot(self) -> None:
        with self._step("pivot", "Making time tables"):
            self._size_partitions(self.ledger.facts("route")["traversals"] // 2)
            zone = self.ledger.timezone = self.zone or "UTC"
            width = self.settings.bin_width
            pivoted = self._hold(pivot(self._read("traversals", self.window), zone, width))
            for table in ("segment_times", "segment_periods", "timetable"):
                self.store.write(table, getattr(pivoted, table))
            rows = {table: self._read(table).count() for table in ("segment_times", "timetable")}
            self.ledger.record("pivot", timezone=zone, bin_s=width.total_seconds(), **rows)

    def report(self, file: Path | None) -> None:
        self.ledger.check_ready(["report"])
        if not (file := file or (self.store.folder and self.store.folder / "report.html")):
            raise StoreError("This store is no folder, so say where the report goes with --output FILE.")
        with self._step("report", "Drawing the report"):
            tables = {table: self._read(table) for table in ("segments", "segment_periods", "histogram")}
            summary = summarise(self.ledger, self.store.name)
            self.ledger.report = write_report(file, summary, self.settings.min_vehicles, **tables)

    def _read(self, table: str, window: Window | None = None) -> DataFrame:
        return self.store.read(self.spark, table, window)

    def _stored_together(self) -> Together:
        return Together.DAYS if self.store.keeps_days_together else Together.NOTHING

    def _hold(self, result: Held) -> Held:
        self.cleanup.callback(result.release)
        return result

    def _size_partitions(self, rows: int) -> None:
        key = "spark.sql.shuffle.partitions"
        if key not in (self.settings.spark or {}):
            self.cleanup.enter_context(configured(self.spark, {key: str(partitions_for(self.spark, rows))}))

    @contextmanager
    def _step(self, job: str, label: str) -> Iterator[None]:
        started = time.monotonic()
        with self.progress.step(label):
            yield
        self.ledger.seconds[job] = self.ledger.seconds.get(job, 0) + time.monotonic() - started


def router_of(settings: Settings) -> Router:
    if settings.router == "builtin":
        return Matcher()
    return GraphHopper(
        settings.graphhopper_url, settings.graphhopper_profile, settings.graphhopper_key,
        settings.graphhopper_connections, settings.graphhopper_points,
    )  # fmt: skip
