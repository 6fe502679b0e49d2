"""`roadpulse export elasticsearch`: a store's time tables to a search server, and the objects that Kibana shows."""

from collections.abc import Collection
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from roadpulse.core.days import EVERY_DAY, DaySelection
from roadpulse.core.errors import ServerError, StoreError
from roadpulse.core.files import replace_text
from roadpulse.core.periods import ALL_DAYS, WHOLE_DAY
from roadpulse.core.progress import Progress
from roadpulse.core.settings import Settings
from roadpulse.core.stages import MEASURE, PIVOT
from roadpulse.pipeline.run import Run
from roadpulse.publish import kibana
from roadpulse.publish.cells import count_withheld, is_public, public_free_flow_kmh, with_anonymity
from roadpulse.publish.documents import line_documents, point_documents, reading_documents
from roadpulse.publish.search import Export, Server
from roadpulse.publish.summary import ExportSummary

TRIMMED_SHARE = 0.02  # on each side of the dashboard's first view: a few far trips must not shrink the town to a dot


def export_to_search(
    url: str,
    settings: Settings,
    progress: Progress,
    spark: SparkSession | None = None,
    objects_file: Path | None = None,
) -> ExportSummary:
    """Fill new indexes, publish them in one step, and write Kibana's objects. Returns the counts and names."""
    with Run(settings, progress, spark) as run:
        _check_measures(run)
        settings = run.settings  # with those that the store remembers
        server = Server.of(url, settings)
        export = Export(server, settings.index)
        run.callback(export.discard)
        times = _rated_bins(run, "segment_times", EVERY_DAY)
        withheld = count_withheld(times, settings.min_vehicles)
        summary = ExportSummary(
            min_vehicles=withheld.min_vehicles, cells=withheld.cells, withheld_cells=withheld.withheld_cells
        )
        for kind, documents in _documents(run, EVERY_DAY).items():
            if export.create(kind):
                with progress.step(f"Indexing {kind}"):
                    _note_index(summary, kind, export.aliases[kind], export.fill(kind, documents))
            else:
                progress.tell("This server has no geo_shape type, so the roads' lines are left out.")

        cells = times.where(is_public(settings.min_vehicles)).join(run.read("segments"), "segment_id")
        extent = _extent(cells, run.manifest.require(PIVOT).parameters.bin_width)
        objects = kibana.saved_objects(
            summary["points_index"], summary.get("lines_index"), extent, summary.get("readings_index")
        )
        objects_file = (objects_file or (run.store.folder or Path()) / "kibana.ndjson").absolute()
        replace_text(objects_file, kibana.as_ndjson(objects))
        export.publish()
        summary["kibana_objects"] = str(objects_file)
        if settings.kibana:
            with progress.step("Importing into Kibana"):
                try:
                    kibana.import_objects(replace(server, url=settings.kibana), objects)
                except ServerError as problem:
                    raise ServerError(
                        f"The indexes are published, but {objects_file} is not imported: {problem}"
                    ) from None
            summary["dashboard"] = f"{settings.kibana}/app/dashboards#/view/{objects[-1]['id']}"
        return summary


def update_search(url: str, settings: Settings, days: Collection[int]) -> None:
    """Write the bins of those UTC days over the published ones."""
    with Run(settings, Progress(quiet=True)) as run:
        export = Export(Server.of(url, settings), settings.index)
        run.callback(export.discard)
        for kind, documents in _documents(run, days).items():
            export.update(kind, documents, days)


def _note_index(summary: ExportSummary, kind: str, alias: str, documents: int) -> None:
    if kind == "points":
        summary.update({"points_index": alias, "points": documents})
    elif kind == "lines":
        summary.update({"lines_index": alias, "lines": documents})
    else:
        summary.update({"readings_index": alias, "readings": documents})


def _check_measures(run: Run) -> None:
    """Delay is counted from the measures' free-flow speeds, so roads outside them would seem to have none."""
    measure = run.manifest.require(MEASURE)
    pivot = run.manifest.require(PIVOT)
    measured_dates = (measure.parameters.from_date, measure.parameters.to_date)
    pivoted_dates = (pivot.parameters.from_date, pivot.parameters.to_date)
    covers_time_tables = measured_dates in (pivoted_dates, (None, None))
    if measure.stale_days or not covers_time_tables:
        raise StoreError(
            f"The measures of {run.store.name} do not cover its time tables; run `roadpulse measure --reset from,to`."
        )
    run.manifest.require_current(MEASURE)


def _documents(run: Run, days: DaySelection) -> dict[str, DataFrame]:
    """By kind of index. An export of every day also has one line for each segment over all time."""
    all_time = run.read("measures").where((F.col("days") == ALL_DAYS) & (F.col("period") == WHOLE_DAY))
    min_vehicles = run.settings.min_vehicles
    free_flow = all_time.select("segment_id", public_free_flow_kmh(min_vehicles).alias("free_flow_kmh"))
    segments = run.read("segments").join(free_flow, "segment_id", "left")
    times = _rated_bins(run, "segment_times", days)
    zone = str(run.manifest.timezone)
    documents = {"points": point_documents(times, segments, zone, min_vehicles)}
    if not run.settings.no_lines:
        all_time = all_time.where(F.lit(days is EVERY_DAY))
        documents["lines"] = line_documents(times, all_time, segments, zone, min_vehicles)
    if run.store.tables.has("segment_readings"):
        units = {name: channel.unit for name, channel in run.manifest.channels.items()}
        readings = _rated_bins(run, "segment_readings", days)
        documents["readings"] = reading_documents(readings, units, segments, zone, min_vehicles)
    return documents


def _rated_bins(run: Run, table: str, days: DaySelection) -> DataFrame:
    lowered = run.read("bin_anonymity") if run.store.tables.has("bin_anonymity") else None
    return with_anonymity(run.read(table, days), lowered)


def _extent(cells: DataFrame, bin_width: timedelta) -> kibana.Extent:
    shares = [TRIMMED_SHARE, 0.5, 1 - TRIMMED_SHARE]
    start_ms = F.unix_millis("bin_start")
    spreads = (F.percentile_approx(axis, shares) for axis in ("lon", "lat"))
    lons, lats, first_ms, last_ms = cells.agg(*spreads, F.min(start_ms), F.max(start_ms)).collect()[0]
    if first_ms is None:
        return kibana.Extent(0, 0, 360, 0, 0)
    (west, lon, east), (south, lat, north) = lons, lats
    end_ms = last_ms + bin_width // timedelta(milliseconds=1)
    return kibana.Extent(lon, lat, max(east - west, north - south), first_ms, end_ms)
