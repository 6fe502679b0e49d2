"""`roadpulse forget`: take vehicles, or all before a date, out of every table, and keep them out."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from datetime import date
from functools import partial

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from roadpulse.core.errors import SettingsError, StoreError
from roadpulse.core.progress import Progress
from roadpulse.core.schemas import SCHEMAS
from roadpulse.core.settings import Settings
from roadpulse.core.stages import INGEST, MEASURE
from roadpulse.core.vehicles import NUMBER_SUFFIX
from roadpulse.core.window import Window
from roadpulse.pipeline.coverage import DayRows, count_of, extent_of, sum_by_day
from roadpulse.pipeline.ingesting import count_rows, write_sources
from roadpulse.pipeline.reading_rows import count_readings_only, stored_readings
from roadpulse.pipeline.removing import take_out_rows
from roadpulse.pipeline.run import Run
from roadpulse.pipeline.sources import StoredSources, read_sources
from roadpulse.publish.summary import Summary
from roadpulse.readers.files import LIVE_SOURCE
from roadpulse.readers.forgotten import Forgotten, digest
from roadpulse.spark.mapping import Batches, map_batches
from roadpulse.storage.opening import open_store
from roadpulse.storage.series import SeriesRange


def forget(
    vehicles: Sequence[str],
    before: date | None,
    settings: Settings,
    progress: Progress,
    spark: SparkSession | None = None,
) -> Summary:
    """Remove the vehicles' rows, and all rows before that local day. Returns the summary, with `forgotten`.

    The stages then run again, so that no sum and nothing learned holds what is gone.
    """
    if not vehicles and not before:
        raise SettingsError("Name the vehicles to forget, or give --before DATE.")

    def take_out(run: Run) -> None:
        with run.step("forget", "Forgetting"):
            run.record.forgotten = _remove_rows(run, vehicles, before)

    summary = take_out_rows(take_out, replace(settings, rebuild=bool(vehicles)), progress, spark)
    with closing(open_store(settings)) as store:
        # A listener may have stored more readings before it saw the commit, which tells it to leave these out.
        if store.live:
            store.live.series.remove(vehicles, store.manifest(pin=False).forgets[-1].before_ms)
    return summary


def readmit(vehicles: Sequence[str], before: date | None, settings: Settings, progress: Progress) -> None:
    """Stop leaving out the rows of these vehicles, or the rows from that local day on. It needs no Spark.

    Every stored file is read again when it is next given, which brings back the rows that it still holds.
    """
    if not vehicles and not before:
        raise SettingsError("Name the vehicles to take in again, or give the first day to take in with --from DATE.")
    with Run(settings, progress) as run:
        run.manifest.require(INGEST)
        run.hold_store()
        forgotten = Forgotten.of(run.manifest.forgets)
        if unknown := [vehicle for vehicle in vehicles if not forgotten.names(vehicle)]:
            raise StoreError(f"{run.store.name} has not forgotten {unknown[0]!r}, so nothing was changed.")
        digests = frozenset(map(digest, vehicles))
        limit_ms = _start_ms(run, before) if before else forgotten.before_ms
        run.manifest.forgets = [
            Forgotten(one.digests - digests, min(one.before_ms, limit_ms)) for one in run.manifest.forgets
        ]
        run.manifest.ingested.outdated_sources |= read_sources(run.store, run.manifest).keys()
        run.store.commit(run.manifest)


def _start_ms(run: Run, day: date) -> int:
    return int(1000 * Window.between(day, day, run.zone).start.timestamp())


def _remove_rows(run: Run, vehicles: Sequence[str], before: date | None) -> int:
    """Returns how many rows and readings were removed."""
    manifest = run.manifest
    raw = run.read("raw")
    _check_known(run, raw, vehicles)
    forgotten = Forgotten(frozenset(map(digest, vehicles)), _start_ms(run, before) if before else 0)
    is_gone = F.col("vehicle_id").isin(list(vehicles)) | (F.unix_millis("time") < forgotten.before_ms)
    sums = sum_by_day(raw.withColumn("is_gone", is_gone), "is_gone")
    days = {row.day for row in sums if row.is_gone}
    kept: dict[int, list[DayRows]] = {row.source_id: [] for row in sums}
    for row in (row for row in sums if not row.is_gone):
        kept[row.source_id].append(DayRows.of(row))

    stored = read_sources(run.store, manifest)
    gone_readings_only: Counter[int] = Counter()
    if any(source.readings_only for source in stored.values()):
        gone_readings_only = count_readings_only(run, run.read("raw", days), vehicles, forgotten.before_ms)
    sources = _sources_left(stored, forgotten, kept, gone_readings_only)
    emptied = {key for key, days_left in kept.items() if not days_left and key != LIVE_SOURCE}
    _remove_rejects(run, forgotten, emptied | _named_after(stored, forgotten))
    run.write("raw", run.read("raw", days).where(~is_gone), days)
    if sources:
        write_sources(run, sources)

    fixes_and_rejects_before = _count_stored(run)
    manifest.forgets.append(forgotten)
    manifest.record_raw_change(count_rows(run, sum(map(count_of, kept.values())), sources), days)
    run.record.redone[INGEST.name] = days
    if manifest.has_road_readings:
        manifest.note_road_readings(days)
    manifest.history.clear()  # the versions' speeds hold what is to be forgotten
    manifest.invalidate(MEASURE)
    removed = fixes_and_rejects_before - _count_stored(run)

    if live := run.store.live:
        manifest.series_change.forgotten = forgotten
        removed += sum(map(len, stored_readings(live.series, vehicles, forgotten.before_ms)))
    return removed


def _count_stored(run: Run) -> int:
    """Rows with no position are left out, because their readings are counted."""
    return sum(rows for outcome, rows in run.manifest.ingested.rows.items() if outcome != "readings_only")


def _check_known(run: Run, raw: DataFrame, vehicles: Sequence[str]) -> None:
    """A mistyped id must not look like a success. To forget a vehicle once more is no mistake."""
    with_fixes = raw.where(F.col("vehicle_id").isin(list(vehicles))).select("vehicle_id").distinct().collect()
    forgotten = Forgotten.of(run.manifest.forgets)
    unknown = {vehicle for vehicle in vehicles if not forgotten.names(vehicle)} - {row.vehicle_id for row in with_fixes}
    if live := run.store.live:
        unknown = {vehicle for vehicle in unknown if not len(live.series.read_sums("daily", SeriesRange(vehicle)))}
    if unknown:
        logged_id = re.sub(NUMBER_SUFFIX, "", min(unknown))
        hint = f"; all that share an id go together, so name {logged_id!r}" if logged_id != min(unknown) else ""
        raise StoreError(f"{run.store.name} has no vehicle {min(unknown)!r}, so nothing was forgotten{hint}.")


def _sources_left(
    stored: StoredSources, forgotten: Forgotten, kept: dict[int, list[DayRows]], gone_readings_only: Counter[int]
) -> StoredSources:
    sources = {}
    for key, source in stored.items():
        is_all_earlier = source.span is not None and source.span.last_ms < forgotten.before_ms
        readings_only = 0 if is_all_earlier else max(source.readings_only - gone_readings_only[key], 0)
        days = kept.get(key, [])
        left = source.left_with(count_of(days), readings_only, extent_of(days))
        sources[key] = replace(left, path=forgotten.masked(source.path))
    return sources


def _named_after(sources: StoredSources, forgotten: Forgotten) -> set[int]:
    """The sources whose vehicle ids may come from their paths and not from their rows, and name a forgotten one."""
    return {
        key
        for key, source in sources.items()
        if ("=" in source.path and forgotten.masked(source.path) != source.path)
        or (source.options.choice.named_by_file and forgotten.names(source.options.choice.vehicle_in(source.path)))
    }


def _remove_rejects(run: Run, forgotten: Forgotten, whole_sources: set[int]) -> None:
    """A reject is only text. It goes if that names the vehicle, or if all of its source goes."""
    rejects = run.read("rejects").where(~F.col("source_id").isin(list(whole_sources)))
    run.write("rejects", map_batches(rejects, partial(_without_mentions, forgotten), SCHEMAS["rejects"]))


def _without_mentions(forgotten: Forgotten, batches: Batches) -> Iterator[pa.RecordBatch]:
    for batch in batches:
        kept = forgotten.without_rejects(pa.table(batch).cast(SCHEMAS["rejects"]))
        paths = pa.array(map(forgotten.masked, kept["path"].to_pylist()), pa.string())
        yield from kept.set_column(kept.schema.get_field_index("path"), "path", paths).to_batches()
