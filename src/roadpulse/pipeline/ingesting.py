"""The job that adds rows to `raw` and `rejects`."""

import json
from collections import Counter
from contextlib import closing
from dataclasses import replace
from functools import partial

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from roadpulse.days import Days
from roadpulse.errors import InputError
from roadpulse.layers.batches import rebatch
from roadpulse.mapping import Batches, map_batches
from roadpulse.pipeline.intake import Intake
from roadpulse.pipeline.run import Run
from roadpulse.settings import Settings
from roadpulse.stores import open_store
from roadpulse.tables import LONG, SCHEMAS, SERIES
from roadpulse.window import days_spanned, utc_day

READINGS_AT_A_TIME = 2_000_000


def ingest(run: Run, intake: Intake) -> None:
    if passed_over := intake.passed_over:
        run.progress.tell(f"Passed over {len(passed_over):,} files that are no logs, such as {passed_over[0]}.")
    before = run.ledger.facts("ingest")
    stored = (
        {row["source_id"]: row for row in run.store.read_small("sources").to_pylist()} if before.get("sources") else {}
    )
    readings_were = {source_id: row["reading"] for source_id, row in stored.items()}
    intake.skip_files_in(readings_were)
    run.ledger.check_channels(intake.reading.channel_list)
    if not intake.sources:
        run.progress.tell("These files are in the store already.")
        return
    with run.step("ingest", "Reading the logs"):
        ingested = intake.read(run.spark, run.hold)
        if not ingested.rows and not before:
            raise InputError(f"There are no rows in {intake.sources[0].name}.")
        if zone := intake.zone or run.settings.input_timezone:
            run.ledger.notes["input_timezone"] = intake.reading.zone
            run.ledger.notes["timezone"] = intake.zone or run.ledger.timezone or zone
        run.ledger.notes["crs"] = intake.reading.crs
        run.size_partitions(ingested.rows.get("kept", 0))

        again = [source.source_id for source in intake.sources if source.source_id in stored]
        reread = [source_id for source_id in again if stored[source_id]["reading"] != str(intake.reading)]
        grown = [source_id for source_id in again if source_id not in reread]
        raw, rejects = (_less_known(run, table, getattr(ingested, table), grown) for table in ("raw", "rejects"))
        days: Days = days_spanned(raw, utc_day("time"), utc_day("time")) if before and not reread else None
        for table, rows, own_days in (("raw", raw, days), ("rejects", rejects, None)):
            if reread:
                run.store.write(table, run.read(table).where(~F.col("source_id").isin(reread)).unionByName(rows))
            else:
                run.store.write(table, rows, own_days, append=True)

        for source in intake.sources:
            about = source.source_id, source.name, str(intake.reading), ingested.readings_only.get(source.source_id, 0)
            stored[source.source_id] = dict(zip(SCHEMAS["sources"].names, about, strict=True))
        run.write_small("sources", pa.Table.from_pylist(list(stored.values()), SCHEMAS["sources"]))
        counts = Counter(before.get("rows", {})) + Counter(ingested.rows)
        run.ledger.record("ingest", days, sources=len(stored), rows=count_rows(run) if again else dict(counts))
        if had_channels := [known for known in reread if json.loads(readings_were[known])["channels"]]:
            run.store.series.remove(sources=had_channels)
        if channels := intake.reading.channel_list:
            run.ledger.declare(channels)
            _add_readings(run, ingested.readings)
            if ingested.rows.get("kept"):
                run.ledger.note_road_readings(days)
        ingested.release()


def count_rows(run: Run) -> dict[str, int]:
    reasons: dict[str, int] = dict(run.read("rejects").groupBy("reason").count().collect())
    sources = run.store.read_small("sources")["readings_only"].to_pylist() if run.store.has("sources") else []
    return reasons | {"kept": run.read("raw").count(), "readings_only": sum(sources)}


def _less_known(run: Run, table: str, rows: DataFrame, grown: list[int]) -> DataFrame:
    """A table that is read again adds only its new rows."""
    if not grown:
        return rows
    known = run.read(table).where(F.col("source_id").isin(grown))
    return rows.join(known, ["source_id", "row"], "left_anti").localCheckpoint()


def _add_readings(run: Run, readings: DataFrame) -> None:
    """From the executors. Readings are a set, so a task or a run that is repeated doubles none."""
    run.store.make_room_for_live_rows()
    settings = replace(run.settings, store=str(run.store.folder or run.store.name))
    map_batches(readings, partial(_add_to_store, settings), pa.schema({"none": LONG})).collect()


def _add_to_store(settings: Settings, batches: Batches) -> Batches:
    with closing(open_store(settings)) as store:
        for batch in rebatch(batches, len, READINGS_AT_A_TIME):
            store.series.add(pa.table(batch).cast(SERIES))
    return ()
