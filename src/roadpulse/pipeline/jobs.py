"""Run stages in their order, each on the days on which it is stale. They are committed together or not at all."""

import logging
from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import Any

from roadpulse.analysis.study import Study
from roadpulse.core.buckets import S3Access
from roadpulse.core.days import EVERY_DAY, DaySelection, describe_days
from roadpulse.core.errors import StoreError
from roadpulse.core.files import replace_text
from roadpulse.core.progress import Progress
from roadpulse.core.remembered import PUBLISHING, READING
from roadpulse.core.settings import Settings
from roadpulse.core.stages import CLEAN, INGEST, MEASURE, PIVOT, ROADS, ROUTE, STAGES, TOURS, AnyStage, Parameters
from roadpulse.pipeline import ingesting, routing, summing, tracking
from roadpulse.pipeline.compiling import compile_in_background
from roadpulse.pipeline.draining import has_waiting_batches
from roadpulse.pipeline.inputs import Input, InputsByKind
from roadpulse.pipeline.intake import Intake
from roadpulse.pipeline.run import GivenSpark, Outcome, Run
from roadpulse.publish.report import draw_report, page_settings
from roadpulse.publish.summary import Report, Summary, save_summary, summarise
from roadpulse.publish.versions import add_version
from roadpulse.storage.manifest import Manifest

log = logging.getLogger(__name__)

REPORT = "report"  # the only job that is not a stage: it writes no table
# Ingest is not among these. The files that it is given decide its work, not the days that are stale.
STAGE_FUNCTIONS: dict[AnyStage, Callable[[Run, DaySelection], Outcome[Any]]] = {
    ROADS: routing.roads,
    CLEAN: tracking.clean,
    TOURS: tracking.tours,
    ROUTE: routing.route,
    PIVOT: summing.pivot,
    MEASURE: summing.measure,
}


def every_job(settings: Settings, inputs: Sequence[Input]) -> list[str]:
    """The names of the jobs that `roadpulse run` stands for."""
    jobs = [*(stage.name for stage in STAGES), REPORT]
    if not inputs:
        jobs.remove(INGEST.name)
    if settings.no_report:
        jobs.remove(MEASURE.name)
        jobs.remove(REPORT)
    return jobs


def run_jobs(
    jobs: Sequence[str],
    inputs: Sequence[Input],
    settings: Settings,
    progress: Progress,
    spark: GivenSpark = None,
    report_file: Path | None = None,
    *,
    ends_process: bool = False,
) -> Summary:
    """Run the named jobs on the store of the settings. Returns the store's summary.

    `ends_process` says that no later work will use a Spark that is started for these jobs.

    Example:
        run_jobs(["ingest", "clean"], ["fixes.csv"], Settings(store="out"), Progress())
    """
    with Run(settings, progress, spark) as run:
        log.info("Running %s on %s.", ", ".join(jobs), run.store.name)
        run.ends_process = ends_process
        run.settings.check_free_flow()
        intake = _inspect_inputs(run, inputs) if INGEST.name in jobs else None
        if intake and intake.channels:
            run.store.require_live()  # now, and not once the logs have been read
        if intake and _holds_only_sensors(run, intake):
            jobs = [INGEST.name]
        stages = [stage for stage in STAGES if stage.name in jobs]
        if stages:
            prepare(run, stages)
            if intake:
                ingesting.ingest(run, intake)
            update_stages(run)
            run.commit()
        elif run.store.folder and not report_file:
            _remember_page_settings(run)
        # Only a folder store has a place for the page. Else a whole run skips it, and `report` alone asks for --output.
        has_place_for_report = bool(report_file or run.store.folder)
        if REPORT in jobs and (has_place_for_report or not stages):
            report(run, report_file)
        return write_summary(run)


def prepare(run: Run, stages: Sequence[AnyStage]) -> None:
    """Plan these stages, check all that can be checked without touching the store, and then take hold of it."""
    run.planned = list(stages)
    if ROUTE in stages and ROADS not in stages:
        run.planned.insert(0, ROADS)  # the map may be new
    tours = run.manifest.state(TOURS)
    if ROUTE in stages and TOURS not in stages and tours:
        lacks_only_this_map = not tours.stale_days and tours.parameters.map_digest != run.map_digest
        if lacks_only_this_map:
            run.planned.append(TOURS)  # they were cut without its traffic lights
    if not has_waiting_batches(run.store):  # draining them may yet make the store ready
        _take_settings(run, deepcopy(run.manifest))
    if ROADS in run.planned:
        network = run.network
        if ROUTE in run.planned:
            routing.router_of(run.settings).check(network)
        compile_in_background(run)
    run.hold_store()
    # Check again, now that no other writer can change the store and the inbox is drained.
    _take_settings(run, run.manifest)


def _take_settings(run: Run, manifest: Manifest) -> None:
    """Have the manifest remember the given settings, and refuse a plan that builds on what is stale under them."""
    manifest.settings.take(run.given_settings, run.planned)
    manifest.check_ready(run.planned)


def _remember_page_settings(run: Run) -> None:
    """The store's own page says how it is published. A page that goes elsewhere is a copy, and changes nothing."""
    if page_settings(run.settings) != page_settings(run.manifest.settings.fill(Settings())):
        run.manifest.require_current(MEASURE)
        run.hold_store()
        run.manifest.settings.take(run.given_settings.only(PUBLISHING))
        run.commit()


def update_stages(run: Run) -> None:
    """Bring the planned stages up to date. New measures become a new version for the server."""
    if PIVOT in run.planned:
        run.manifest.timezone = run.zone or "UTC"
    for stage in STAGE_FUNCTIONS:
        if stage in run.planned:
            _update(run, stage)
    run.turn_to(None)
    if MEASURE.name in run.record.redone or (MEASURE in run.planned and _has_other_page_settings(run)):
        with run.step(REPORT, "Saving the speeds and the page for the server"):
            add_version(Study(run.store, run.manifest, run.settings))


def _has_other_page_settings(run: Run) -> bool:
    versions = run.manifest.history.versions
    return bool(versions) and versions[-1].page_settings != page_settings(run.settings)


def _update(run: Run, stage: AnyStage) -> None:
    window_before = run.window
    run.turn_to(stage)
    if run.window != window_before:
        run.summed = None  # `pivot` worked the measures out for its own dates
    parameters = run.parameters_of(stage)
    # The segments follow from the map alone, so rebuilding them would change nothing.
    must_rebuild = run.settings.rebuild and stage != ROADS
    days = EVERY_DAY if must_rebuild else run.manifest.stale_days(stage, parameters)
    if not days:
        log.info("The %s stage is up to date.", stage.name)
        return
    reason = "--rebuild is given" if must_rebuild else _why_stale(run, stage, parameters)
    log.info("The %s stage redoes %s, because %s.", stage.name, describe_days(days), reason)
    with run.step(stage.name, stage.activity):
        changed_days, result = STAGE_FUNCTIONS[stage](run, days)
    run.manifest.record(stage, parameters, result, changed_days)
    run.record.redone[stage.name] = changed_days
    log.info("The %s stage changed %s. It now has: %s.", stage.name, describe_days(changed_days), result.describe())


def _why_stale(run: Run, stage: AnyStage, parameters: Parameters) -> str:
    state = run.manifest.state(stage)
    if state is None:
        return "it has not run on these inputs"
    if state.version != stage.version:
        return f"its algorithm went from version {state.version} to {stage.version}"
    before = vars(state.parameters)
    changes = [
        f"{name} went from {before[name]} to {now}" for name, now in vars(parameters).items() if before[name] != now
    ]
    return " and ".join(changes) or "its inputs changed on those days"


def report(run: Run, file: Path | None) -> None:
    """Write the page to that file, or into the store's folder."""
    run.manifest.require_current(MEASURE)
    if file is None:
        if run.store.folder is None:
            raise StoreError("This store is not a folder, so say where the report goes with --output FILE.")
        file = run.store.folder / "report.html"
    with run.step(REPORT, "Drawing the report"):
        if MEASURE.name in run.record.redone:  # the page has just been drawn for the new version
            version = run.manifest.history.versions[-1]
            html = run.store.files.get(version.page_file).read_text("utf-8")
            withheld = version.withheld
        else:
            html, withheld = draw_report(Study(run.store, run.manifest, run.settings))
        replace_text(file, html)
        run.record.report = Report(file, withheld)


def write_summary(run: Run) -> Summary:
    """The store's summary, which is also saved as run.json and wherever --summary says."""
    summary = summarise(run.manifest, run.record)
    if run.store.folder:
        save_summary(summary, run.store.folder / "run.json")
    if run.settings.summary:
        save_summary(summary, Path(run.settings.summary))
    return summary


def _inspect_inputs(run: Run, inputs: Sequence[Input]) -> Intake:
    roads = run.network if run.has_map else None
    kinds = InputsByKind.of(inputs)
    run.needs_connector |= bool(kinds.cassandra_tables)
    run.needs_s3 = bool(kinds.catalog_tables and S3Access.from_environment().key_id)
    input_zone = run.manifest.input_zone(run.settings.input_timezone, run.settings.timezone)
    settings = replace(run.settings, input_timezone=input_zone)
    given = [name for name in READING if run.given_settings.is_given(name)]
    is_zone_corrected = run.settings.timezone == input_zone and not run.manifest.last_input.is_timezone_given
    if run.settings.input_timezone or (input_zone and is_zone_corrected):
        given.append("input_timezone")
    with run.step(INGEST.name, "Looking at the logs"):
        return Intake(inputs, settings, run.zone, roads, lambda: run.spark, ingesting.known_sources(run), given)


def _holds_only_sensors(run: Run, intake: Intake) -> bool:
    """Sensors that stand still need no map, and no stage after ingest."""
    return bool(intake.channels) and not intake.has_positions and not run.has_map
