"""`roadpulse forget`: take vehicles, or all before a date, out of every table."""

import re
from collections.abc import Sequence
from dataclasses import replace
from datetime import date

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from roadpulse.core.errors import SettingsError, StoreError
from roadpulse.core.progress import Progress
from roadpulse.core.remembered import PUBLISHING
from roadpulse.core.schemas import SCHEMAS
from roadpulse.core.settings import Settings
from roadpulse.core.stages import INGEST, MEASURE, STAGES, AnyStage
from roadpulse.core.window import Window
from roadpulse.pipeline import jobs
from roadpulse.pipeline.ingesting import StoredSources, count_rows, stored_sources, write_sources
from roadpulse.pipeline.rollup import trim_expired_day
from roadpulse.pipeline.run import Run
from roadpulse.publish.summary import Summary
from roadpulse.readers.forgotten import Forgotten, digest
from roadpulse.spark.times import days_spanned, utc_day
from roadpulse.storage.series import SeriesRange


def forget(
    vehicles: Sequence[str],
    before: date | None,
    settings: Settings,
    progress: Progress,
    spark: SparkSession | None = None,
) -> Summary:
    """Remove the vehicles' rows, and all rows before that local day. Returns the summary, with `forgotten`.

    Each stage then runs again as it last did, so that no sum and nothing learned holds what is gone.
    """
    if not vehicles and not before:
        raise SettingsError("Name the vehicles to forget, or give --before DATE.")
    # A settings file may name a newer map or other options, but forgetting keeps to the store's own.
    settings = replace(settings.only([*PUBLISHING, "graphhopper_url"]), rebuild=bool(vehicles), map=None, timezone=None)
    with Run(settings, progress, spark) as run:
        run.manifest.require(INGEST)
        stages = [stage for stage in jobs.STAGE_FUNCTIONS if run.manifest.state(stage)]
        jobs.prepare(run, stages)
        with run.step("forget", "Forgetting"):
            forgotten = _remove_rows(run, vehicles, before)
            _empty_leftover_tables(run, kept=[INGEST, *stages])
        jobs.update_stages(run)
        run.commit()
        if run.store.tables.needs_vacuum:
            progress.tell("A reader has the store open, so the first run after it closes will delete the rows.")
        _renew_report(run)
        summary = jobs.write_summary(run)
        summary["forgotten"] = forgotten
        return summary


def _empty_leftover_tables(run: Run, kept: Sequence[AnyStage]) -> None:
    """A stage that has lost its state still has its old rows, and nothing is going to rewrite them."""
    current = {table for stage in kept for table in stage.outputs}
    for table in {table for stage in STAGES for table in stage.outputs} - current:
        if run.store.tables.has(table):
            run.write_small(table, SCHEMAS[table].empty_table())


def _renew_report(run: Run) -> None:
    if not run.store.folder:
        return
    page = run.store.folder / "report.html"
    if page.exists() and run.manifest.state(MEASURE):
        jobs.report(run, page)
    else:
        page.unlink(missing_ok=True)


def _remove_rows(run: Run, vehicles: Sequence[str], before: date | None) -> int:
    """Returns how many rows and readings were removed."""
    manifest = run.manifest
    raw = run.read("raw")
    _check_known(run, raw, vehicles)
    before_ms = int(1000 * Window.between(before, before, run.zone).start.timestamp()) if before else 0
    is_gone = F.col("vehicle_id").isin(list(vehicles)) | (F.unix_millis("time") < before_ms)
    days = days_spanned(raw.where(is_gone), utc_day("time"), utc_day("time"))

    emptied_sources = raw.groupBy("source_id").agg(F.min(is_gone).alias("is_all_gone")).where("is_all_gone")
    _remove_mentions(run, vehicles, emptied_sources)
    run.write("raw", run.read("raw", days).where(~is_gone), days)

    rows_before = sum(manifest.ingested.rows.values())
    manifest.forgets.append(Forgotten(frozenset(map(digest, vehicles)), before_ms))
    manifest.record_raw_change(count_rows(run), days)
    run.record.redone[INGEST.name] = days
    if manifest.has_road_readings:
        manifest.note_road_readings(days)
    manifest.history.clear()  # the versions' speeds hold what is to be forgotten
    manifest.invalidate(MEASURE)
    removed = rows_before - sum(manifest.ingested.rows.values())

    if live := run.store.live:
        trim_expired_day(live.series, before_ms)
        removed += live.series.remove(vehicles, before_ms)
    return removed


def _check_known(run: Run, raw: DataFrame, vehicles: Sequence[str]) -> None:
    """A mistyped id must not look like a success."""
    with_fixes = raw.where(F.col("vehicle_id").isin(list(vehicles))).select("vehicle_id").distinct().collect()
    unknown = set(vehicles) - {row.vehicle_id for row in with_fixes}
    if live := run.store.live:
        unknown = {vehicle for vehicle in unknown if not len(live.series.read_sums("daily", SeriesRange(vehicle)))}
    if unknown:
        raise StoreError(f"{run.store.name} has no vehicle {min(unknown)!r}, so nothing was forgotten.")


def _remove_mentions(run: Run, vehicles: Sequence[str], emptied_sources: DataFrame) -> None:
    """A reject is only text. It goes if it or its file names the vehicle, or if all other rows of its source go."""
    rejects = run.read("rejects").join(emptied_sources, "source_id", "left_anti")
    # Escaped in a way that both Python and Java understand.
    any_name = "|".join(re.sub(r"(\W)", r"\\\1", vehicle) for vehicle in vehicles)
    if any_name:
        as_field = rf"""(?:^|[,;|\s"'/])(?:{any_name})(?:$|[,;|\s"'/])"""
        as_file_name = rf"(?<=/)(?:{any_name})(?=(?:\.\w+){{0,2}}$)"  # .../van-7.csv.gz
        as_partition = rf"(?<==)(?:{any_name})(?=/)"  # .../vehicle=van-7/...
        in_path = f"{as_file_name}|{as_partition}"
        sources = stored_sources(run)
        is_in_their_file = F.col("path").rlike(in_path) & F.col("source_id").isin(_named_by_path(sources))
        rejects = rejects.where(~F.col("text").rlike(as_field) & ~is_in_their_file)
        if sources:
            renamed = {
                key: replace(source, path=re.sub(in_path, "...", source.path)) for key, source in sources.items()
            }
            write_sources(run, renamed)
    run.write("rejects", rejects)


def _named_by_path(sources: StoredSources) -> list[int]:
    """The sources whose vehicle ids may come from their paths, and not from their rows."""
    return [key for key, source in sources.items() if source.options.choice.named_by_file or "=" in source.path]
