"""What a run or an export ends with: the data of run.json, which the Python functions return too."""

import json
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple, TypedDict

from roadpulse.core.days import EVERY_DAY, DaySelection, date_of
from roadpulse.core.files import replace_text
from roadpulse.core.stage_results import IGNORED, SHARED_ID, SPEED_UNIT
from roadpulse.storage.manifest import Manifest
from roadpulse.storage.versions import Withheld


class WithheldKeys(TypedDict, total=False):
    """How much the privacy floor held back, in either kind of summary."""

    min_vehicles: int
    cells: int
    withheld_cells: int
    why_empty: str


class Summary(WithheldKeys, total=False):
    """The content of run.json. A stage's keys are there only if it has a current result; see docs/commands.md."""

    store: str
    timezone: str | None
    settings: list[str]
    files: int
    rows_in: int
    rejected: dict[str, int]
    raw: int
    readings_only: int
    bad_readings: int
    waiting: int
    fixes: int
    dropped: dict[str, int]
    ignored: dict[str, int]
    speed_units: dict[str, int]
    shared_id: int
    threshold_s: float
    threshold_from: str
    tours: int
    stops: int
    jams: int
    parked: int
    lone: int
    segments: int
    matched: int
    unmatched: dict[str, int]
    share_matched: float | None
    share_outside_map: float
    bbox_to_cut: list[float]
    traversals: int
    untimed: int
    held_out_fixes: int
    held_out_error_m: float
    held_out_by_distance_m: float
    trust: float
    breaks: int
    router: str
    segment_times: int
    timetable: int
    bin_s: float
    report: str
    redone: dict[str, Literal["all"] | list[str]]
    seconds: dict[str, float]
    forgotten: int
    removed: int
    replaced: int


class ExportSummary(WithheldKeys, total=False):
    """What an export wrote: a file and its rows, or the documents of each index."""

    file: str
    rows: int
    points: int
    points_index: str
    lines: int
    lines_index: str
    readings: int
    readings_index: str
    kibana_objects: str
    dashboard: str


class Report(NamedTuple):
    """A page that was written."""

    file: Path
    withheld: Withheld


@dataclass
class RunRecord:
    """What one run did, by job. It goes into the summary, and not into the manifest."""

    seconds: dict[str, float] = field(default_factory=dict)
    redone: dict[str, DaySelection] = field(default_factory=dict)
    report: Report | None = None
    forgotten: int | None = None  # rows and readings
    removed: int | None = None  # rows, by `remove`
    replaced: int | None = None  # rows, by files that changed or were read again


def summarise(manifest: Manifest, record: RunRecord) -> Summary:
    """The stages as each last finished, and what this run did.

    >>> summarise(Manifest("out"), RunRecord())
    {'store': 'out', 'timezone': None, 'redone': {}, 'seconds': {}}
    """
    summary = Summary(store=manifest.store_name, timezone=manifest.timezone)
    if options := manifest.settings.as_options():
        summary["settings"] = options
    for add_stage in (_add_ingest, _add_clean, _add_tours, _add_roads, _add_route, _add_pivot):
        add_stage(summary, manifest)
    if record.report:
        summary["min_vehicles"] = record.report.withheld.min_vehicles
        summary["cells"] = record.report.withheld.cells
        summary["withheld_cells"] = record.report.withheld.withheld_cells
        if why_empty := record.report.withheld.why_empty:
            summary["why_empty"] = why_empty
        summary["report"] = str(record.report.file)
    if record.forgotten is not None:
        summary["forgotten"] = record.forgotten
    if record.removed is not None:
        summary["removed"] = record.removed
    if record.replaced is not None:
        summary["replaced"] = record.replaced
    summary["redone"] = {job: _as_dates(days) for job, days in record.redone.items()}
    summary["seconds"] = {job: round(seconds, 1) for job, seconds in record.seconds.items()}
    return summary


def _as_dates(days: DaySelection) -> Literal["all"] | list[str]:
    return "all" if days is EVERY_DAY else [str(date_of(day)) for day in sorted(days)]


def _add_ingest(summary: Summary, manifest: Manifest) -> None:
    if not manifest.stages.ingest:
        return
    rejected = dict(manifest.ingested.rows)
    raw = rejected.pop("kept", 0)
    readings_only = rejected.pop("readings_only", 0)
    bad_readings = rejected.pop("bad_reading", 0)  # their rows are counted already, as kept or as readings only
    summary["files"] = manifest.ingested.sources
    summary["rows_in"] = raw + readings_only + sum(rejected.values())
    summary["rejected"] = rejected
    summary["raw"] = raw
    summary["readings_only"] = readings_only
    summary["bad_readings"] = bad_readings


def _add_clean(summary: Summary, manifest: Manifest) -> None:
    if not manifest.stages.clean:
        return
    clean = manifest.stages.clean.result
    dropped: Counter[str] = Counter()
    for rows in clean.rows_by_day.values():
        dropped.update(rows)
    summary["ignored"] = _take_findings(dropped, IGNORED)
    summary["speed_units"] = _take_findings(dropped, SPEED_UNIT)
    summary["shared_id"] = dropped.pop(SHARED_ID, 0)
    dropped["other_days"] = clean.raw_rows - dropped.pop("rows", 0)  # outside --from and --to
    summary["waiting"] = summary["raw"] - clean.raw_rows
    summary["fixes"] = clean.raw_rows - dropped.total()
    summary["dropped"] = {reason: rows for reason, rows in dropped.items() if rows > 0}


def _take_findings(counts: Counter[str], prefix: str) -> dict[str, int]:
    return {name.removeprefix(prefix): counts.pop(name) for name in sorted(counts) if name.startswith(prefix)}


def _add_tours(summary: Summary, manifest: Manifest) -> None:
    if not manifest.stages.tours or manifest.stages.tours.stale_days:
        return
    tours = manifest.stages.tours.result
    summary["threshold_s"] = tours.threshold_s
    summary["threshold_from"] = tours.threshold_from
    summary["tours"] = tours.tours
    summary["stops"] = tours.stops
    summary["jams"] = tours.jams
    summary["parked"] = tours.fixes_in_stops
    summary["lone"] = summary["fixes"] - tours.fixes_in_stops - tours.fixes_in_tours


def _add_roads(summary: Summary, manifest: Manifest) -> None:
    if manifest.stages.roads:
        summary["segments"] = manifest.stages.roads.result.segments


def _add_route(summary: Summary, manifest: Manifest) -> None:
    route = manifest.stages.route
    if not route or route.stale_days or "tours" not in summary:
        return
    unmatched = dict(route.result.rows)
    traversals = unmatched.pop("traversals", 0)
    summary["untimed"] = unmatched.pop("untimed", 0)
    breaks = unmatched.pop("breaks", 0)
    summary["stops"] += unmatched.pop("stops", 0)
    matched = summary["fixes"] - summary["parked"] - summary["lone"] - sum(unmatched.values())
    moving = summary["fixes"] - summary["parked"] - unmatched.get("standing", 0)
    summary["matched"] = matched
    summary["unmatched"] = unmatched
    summary["share_matched"] = matched / moving if moving else None
    summary["traversals"] = traversals
    summary["breaks"] = breaks
    summary["router"] = route.parameters.router
    if outside := route.result.outside_map:
        summary["share_outside_map"] = outside.share
        summary["bbox_to_cut"] = outside.bbox
    if held_out := route.result.held_out:
        summary["held_out_fixes"] = held_out.fixes
        summary["held_out_error_m"] = held_out.error_m
        summary["held_out_by_distance_m"] = held_out.by_distance_m
        summary["trust"] = held_out.trust


def _add_pivot(summary: Summary, manifest: Manifest) -> None:
    if pivot := manifest.stages.pivot:
        summary["segment_times"] = pivot.result.segment_times
        summary["timetable"] = pivot.result.timetable
        summary["bin_s"] = pivot.parameters.bin_width.total_seconds()


def save_summary(summary: Summary, file: Path) -> None:
    """Write the summary as JSON."""
    replace_text(file, json.dumps(summary, indent=2) + "\n")
