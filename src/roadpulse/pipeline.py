"""The jobs on a store: the only code that joins layers to storage."""

import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TypeVar

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from roadpulse.errors import InputError, SettingsError, StoreError
from roadpulse.inputs.columns import parse_choice
from roadpulse.inputs.files import Source, find_sources
from roadpulse.inputs.rows import Reading
from roadpulse.inputs.survey import check_overlap, glance, zone_of
from roadpulse.layers import pivot
from roadpulse.layers.batches import Result
from roadpulse.layers.clean import Cleaned, clean_rows
from roadpulse.layers.histogram import histogram, threshold
from roadpulse.layers.ingest import Ingested, ingest_in_own_zone, ingest_sources, sample_positions
from roadpulse.layers.route import route
from roadpulse.layers.segments import segments
from roadpulse.layers.tours import cut_tours
from roadpulse.layers.tracks import Together
from roadpulse.ledger import Ledger
from roadpulse.progress import Progress
from roadpulse.publish.report import write_report
from roadpulse.roads.network import Roads, load_roads
from roadpulse.settings import Settings
from roadpulse.spark import SQL_DEFAULTS, configured, partitions_for, start_spark
from roadpulse.stores import open_store
from roadpulse.summary import Summary, save_summary, summarise
from roadpulse.tracks.standstills import Threshold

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
        pipeline = Pipeline(settings, inputs, progress, spark, cleanup)
        if layers := [job for job in LAYERS if job in jobs]:
            pipeline.update(layers)
        if "report" in jobs:
            pipeline.report(report_file)
        summary = summarise(pipeline.ledger, pipeline.store.name)
        if pipeline.store.folder:
            save_summary(summary, pipeline.store.folder / "run.json")
        return summary


class Pipeline:
    def __init__(
        self,
        settings: Settings,
        inputs: Sequence[str | Path],
        progress: Progress,
        spark: SparkSession | None,
        cleanup: ExitStack,
    ) -> None:
        self.settings, self.inputs, self.progress, self.cleanup = settings, inputs, progress, cleanup
        self.given_spark = spark
        self.store = open_store(settings)
        self.ledger = Ledger(self.store.notes(), self.store.name)
        self.cleaned: Cleaned | None = None

    @cached_property
    def spark(self) -> SparkSession:
        """Started only when needed, so that a mistake in the input is named at once."""
        spark = self.given_spark or start_spark(self.settings.spark)
        self.cleanup.enter_context(configured(spark, SQL_DEFAULTS))
        self.progress.watch(spark)
        return spark

    @cached_property
    def map_file(self) -> str | None:
        return self.settings.map or self.ledger.facts("roads").get("map")

    @cached_property
    def network(self) -> Roads:
        if not self.map_file:
            raise SettingsError("Give the roads with --map FILE, an OpenStreetMap extract (.osm.pbf or .osm).")
        return load_roads(Path(self.map_file).expanduser())

    def update(self, layers: list[str]) -> None:
        self.cleanup.enter_context(self.store.writing())
        self.ledger = Ledger(self.store.notes(), self.store.name)
        if "route" in layers and "roads" not in layers:
            layers = ["roads", *layers]
        self.ledger.check_ready(layers)
        if "roads" in layers:
            with self._step("roads", "Reading the map"):
                self.network  # noqa: B018 - before any long job, and before the fixes are checked against it
        for layer in sorted(layers, key=lambda layer: layer != "ingest"):
            getattr(self, layer)()
        self.store.commit(self.ledger.notes)

    def ingest(self) -> None:
        with self._step("ingest", "Reading the logs"):
            settings = self.settings
            sources, passed_over = find_sources(self.inputs, parse_choice(settings.columns).named_by_file)
            zone = settings.timezone or self.ledger.timezone
            reading = reading_of(settings, zone)
            sample, is_whole = glance(sources, reading)
            if is_whole and self.map_file:
                check_overlap(sample, self.network)
            if zone or settings.input_timezone:
                sources, replaced = self._unread(sources, reading)
                if not sources:
                    self.progress.tell("These files are in the store already.")
                    return
                ingested = self._hold(ingest_sources(self.spark, sources, reading))
            else:
                ingested, zone = ingest_in_own_zone(self.spark, sources, replace(reading, zone=zone_of(sample)))
                replaced = []
                self._hold(ingested)
            if not ingested.rows.get("kept") and not self.ledger.facts("ingest"):
                raise InputError(f"There are no rows in {', '.join(map(str, self.inputs))}.")
            if not is_whole and self.map_file:
                check_overlap(sample_positions(ingested.raw), self.network)
            self.ledger.timezone = zone or zone_of(sample_positions(ingested.raw))
            self._store_ingested(ingested, len(sources), replaced)
            if passed_over:
                self.progress.tell(
                    f"Passed over {len(passed_over):,} files that are no logs, such as {passed_over[0]}."
                )

    def _unread(self, sources: list[Source], reading: Reading) -> tuple[list[Source], list[int]]:
        """The files that the store lacks; and the ids of those among them that it holds under another reading."""
        if not self.ledger.facts("ingest"):
            return sources, []
        held = {row.source_id: row.reading for row in self._read("sources").select("source_id", "reading").collect()}
        unread = [source for source in sources if held.get(source.source_id) != str(reading)]
        return unread, [source.source_id for source in unread if source.source_id in held]

    def _store_ingested(self, ingested: Ingested, files: int, replaced: list[int]) -> None:
        before = self.ledger.facts("ingest")
        rows = Counter(before.get("rows", {})) + Counter(ingested.rows)
        self._size_partitions(rows["kept"])
        is_replaced = F.col("source_id").isin(replaced)
        if replaced:
            rows["kept"] -= self._read("raw").where(is_replaced).count()
            rows -= Counter(dict(self._read("rejects").where(is_replaced).groupBy("reason").count().collect()))
        for table in ("raw", "rejects", "sources"):
            frame = getattr(ingested, table)
            if replaced:
                self.store.write(table, self._read(table).where(~is_replaced).union(frame))
            else:
                self.store.write(table, frame, append=True)
        ingested.release()
        self.ledger.record("ingest", files=before.get("files", 0) + files - len(replaced), rows=dict(rows))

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
            self.cleaned = self._hold(clean_rows(self._read("raw"), self._stored_together()))
            self.store.write("fixes", self.cleaned.fixes)
            dropped = self.cleaned.counts()
            rows = dropped.pop("rows", 0)
            self.ledger.record("clean", fixes=rows - sum(dropped.values()), dropped=dropped)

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
            routed = self._hold(route(fixes, self._read("tours"), self.network))
            for table in ("traversals", "unmatched", "breaks"):
                self.store.write(table, getattr(routed, table))
            rows = {table: self._read(table).count() for table in ("traversals", "breaks")}
            self.ledger.record("route", fixes=routed.counts(), **rows)

    def pivot(self) -> None:
        with self._step("pivot", "Making time tables"):
            self._size_partitions(self.ledger.facts("route")["traversals"] // 2)
            zone = self.ledger.timezone = self.settings.timezone or self.ledger.timezone or "UTC"
            width = self.settings.bin_width
            self.store.write("segment_times", pivot.segment_times(self._read("traversals"), zone, width))
            self.store.write("segment_periods", pivot.segment_periods(self._read("traversals"), zone))
            self.store.write("timetable", pivot.timetable(self._read("segment_periods")))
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

    def _read(self, table: str) -> DataFrame:
        return self.store.read(self.spark, table)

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


def reading_of(settings: Settings, zone: str | None) -> Reading:
    zone = settings.input_timezone or zone or "UTC"
    return Reading(zone, settings.columns, settings.date_order, settings.crs, settings.encoding)
