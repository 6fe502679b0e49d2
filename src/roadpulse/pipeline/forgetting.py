"""`roadpulse forget`: take vehicles, or all before a date, out of every layer."""

import re
from collections.abc import Sequence
from dataclasses import replace
from datetime import date

from pyspark.sql import SparkSession
from pyspark.sql import functions as F

from roadpulse.errors import SettingsError, StoreError
from roadpulse.pipeline import jobs
from roadpulse.pipeline.ingesting import count_rows
from roadpulse.pipeline.ledger import NEEDS
from roadpulse.pipeline.run import Run
from roadpulse.progress import Progress
from roadpulse.sensors.base import Wanted
from roadpulse.settings import Settings
from roadpulse.spark import from_arrow
from roadpulse.summary import Summary
from roadpulse.tables import SCHEMAS
from roadpulse.window import Window, days_spanned, utc_day

TABLES_OF = {
    "clean": ("fixes", "seams"),
    "tours": ("histogram", "daily_histogram", "tours", "stops", "jams"),
    "route": ("traversals", "unmatched", "breaks"),
    "pivot": ("segment_times", "segment_readings", "segment_hours", "timetable"),
    "measure": ("measures", "channel_measures", "places", "trouble_spots"),
}


def forget(
    vehicles: Sequence[str],
    before: date | None,
    settings: Settings,
    progress: Progress,
    spark: SparkSession | None = None,
) -> Summary:
    """The layers are made again as they last were, so that no sum and nothing learned holds what is gone."""
    if not vehicles and not before:
        raise SettingsError("Name the vehicles to forget, or give --before DATE.")
    with Run(settings, progress, spark) as run:
        run.ledger.require("ingest")
        layers = [layer for layer in NEEDS if layer in TABLES_OF and run.ledger.facts(layer)]
        last = {name: value for layer in layers for name, value in run.ledger.facts(layer)["made_with"].items()}
        run.settings = replace(settings, **last, rebuild=bool(vehicles))
        jobs.prepare(run, layers)
        with run.step("forget", "Forgetting"):
            forgotten = _remove_rows(run, vehicles, before)
            # A layer that was outdated still has its old rows.
            for table in (t for layer, tables in TABLES_OF.items() if layer not in layers for t in tables):
                if run.store.has(table):
                    run.store.write(table, from_arrow(run.spark, SCHEMAS[table].empty_table()))
        jobs.update(run)
        if run.store.folder and (page := run.store.folder / "report.html").exists():
            jobs.report(run, page) if "measure" in layers else page.unlink()
        return jobs.conclude(run) | {"forgotten": forgotten}


def _remove_rows(run: Run, vehicles: Sequence[str], before: date | None) -> int:
    raw, rejects, facts = run.read("raw"), run.read("rejects"), run.ledger.facts("ingest")
    is_theirs = F.col("vehicle_id").isin(list(vehicles))
    with_readings = {vehicle for vehicle in vehicles if len(run.store.series.read_sums("daily", Wanted(vehicle)))}
    if (
        unknown := set(vehicles)
        - with_readings
        - {row[0] for row in raw.where(is_theirs).select("vehicle_id").distinct().collect()}
    ):
        raise StoreError(f"{run.store.name} has no vehicle {min(unknown)!r}, so nothing was forgotten.")
    before_ms = int(1000 * Window.between(before, before, run.zone).start.timestamp()) if before else 0
    is_gone = is_theirs | (F.unix_millis("time") < before_ms)
    days = days_spanned(raw.where(is_gone), utc_day("time"), utc_day("time"))

    # A reject is only text. It goes if it names the vehicle, or if all the other rows of its source go.
    emptied = raw.groupBy("source_id").agg(F.min(is_gone).alias("is_gone")).where("is_gone")
    names = "|".join(re.sub(r"(\W)", r"\\\1", vehicle) for vehicle in vehicles)
    is_named = F.col("text").rlike(rf"""(?:^|[,;|\s"'/])(?:{names})(?:$|[,;|\s"'/])""") if vehicles else F.lit(False)
    run.store.write("rejects", rejects.where(~is_named).join(emptied, "source_id", "left_anti"))
    run.store.write("raw", run.read("raw", days).where(~is_gone), days)
    rows = count_rows(run)
    run.ledger.record("ingest", days, sources=facts["sources"], rows=rows)
    if run.ledger.notes.get("has_road_readings"):
        run.ledger.note_road_readings(days)
    run.ledger.notes |= {"versions": [], "turns": []}  # their speeds hold what is to be forgotten
    run.ledger.outdate("measure")
    return sum(facts["rows"].values()) - sum(rows.values()) + run.store.series.remove(vehicles, before_ms)
