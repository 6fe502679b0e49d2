"""What a run ends with, as data for run.json and as text."""

import json
import uuid
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from roadpulse.errors import SettingsError
from roadpulse.ledger import Ledger

Summary = dict[str, Any]
THRESHOLD_SOURCES = {
    "histogram": "where the histogram flattens",
    "fallback": "the fallback, as the histogram shows no clear knee",
    "setting": "from --tour-gap",
}


def summarise(ledger: Ledger, store: str) -> Summary:
    """The store's current layers, and the seconds of those that ran now."""
    summary: Summary = {"store": store, "timezone": ledger.timezone}
    if ingest := ledger.facts("ingest"):
        rejected = {reason: rows for reason, rows in ingest["rows"].items() if reason != "kept"}
        summary |= {"files": ingest["files"], "rows_in": sum(ingest["rows"].values())}
        summary |= {"rejected": rejected, "raw": ingest["rows"]["kept"]}
    summary |= ledger.facts("clean")
    if tours := ledger.facts("tours"):
        summary |= {name: tours[name] for name in ("threshold_s", "threshold_from")}
        summary |= {name: tours["counts"].get(name, 0) for name in ("tours", "stops", "jams", "parked", "lone")}
    if roads := ledger.facts("roads"):
        summary["segments"] = roads["segments"]
    if route := ledger.facts("route"):
        unmatched = dict(route["fixes"])
        matched = unmatched.pop("matched", 0)
        moving = matched + sum(unmatched.values()) - unmatched.get("standing", 0) + summary["lone"]
        summary |= {"matched": matched, "unmatched": unmatched, "share_matched": matched / moving if moving else None}
        summary |= {name: route[name] for name in ("router", "traversals", "breaks", "stops")}
    seconds = {job: round(seconds, 1) for job, seconds in ledger.seconds.items()}
    return summary | ledger.facts("pivot") | ledger.report | {"seconds": seconds}


def save_summary(summary: Summary, file: Path) -> None:
    replace_text(file, json.dumps(summary, indent=2) + "\n")


def replace_text(file: Path, text: str) -> None:
    """Readers see the old file or the new one, never half of it."""
    draft = file.with_name(f".{uuid.uuid4().hex}.part")
    try:
        draft.write_text(text, encoding="utf-8")
        draft.replace(file)
    except OSError as problem:
        with suppress(OSError):
            draft.unlink()
        raise SettingsError(f"Cannot write {file}: {problem.strerror}.") from problem


def describe(summary: Summary) -> list[tuple[str, str]]:
    s, lines = summary, []
    if "rows_in" in s:
        lines.append(("Rows in", f"{s['rows_in']:,} from {s['files']:,} file{'s' * (s['files'] != 1)}"))
        lines.append(("Rejected", _by_reason(s["rejected"])))
    if "fixes" in s:
        lines += [("Dropped", _by_reason(s["dropped"])), ("Fixes", f"{s['fixes']:,}")]
    if "tours" in s:
        lines.append(("Threshold", f"{s['threshold_s']:g} s, {THRESHOLD_SOURCES[s['threshold_from']]}"))
        lines.append(("Tours", f"{s['tours']:,}, and {s['stops']:,} stops"))
    if "segments" in s:
        lines.append(("Map", f"{s['segments']:,} segments"))
    if "matched" in s:
        share = "no fix was moving" if s["share_matched"] is None else f"{s['share_matched']:.1%} of moving fixes"
        lines.append(("Matched", f"{share}, in {s['traversals']:,} traversals"))
        lines.append(("Unmatched", _by_reason(s["unmatched"] | {"lone": s["lone"]})))
    if "timetable" in s:
        lines.append(("Time tables", f"{s['segment_times']:,} bins on {s['timetable']:,} segments"))
    if s["timezone"]:
        lines.append(("Time zone", s["timezone"]))
    lines.append(("Seconds", ", ".join(f"{job} {seconds:.1f}" for job, seconds in s["seconds"].items())))
    if "report" in s:
        lines += [*_withheld(s, "road-hours"), ("Report", s["report"])]
    return lines


def describe_export(s: Summary) -> list[tuple[str, str]]:
    lines = [("Points", f"{s['documents']:,} in {s['index']}")]
    if "lines" in s:
        lines.append(("Lines", f"{s['lines']:,} in {s['lines_index']}"))
    return [*lines, *_withheld(s, "cells"), ("Kibana", s.get("dashboard") or f"import {s['kibana_objects']}")]


def _withheld(s: Summary, cells: str) -> list[tuple[str, str]]:
    why = f"seen by fewer than {s['min_vehicles']} vehicles (--min-vehicles)"
    return [
        ("Withheld", f"{s['withheld_cells']:,} of {s['cells']:,} {cells}, {why}" if s["withheld_cells"] else "none")
    ]


def _by_reason(counts: Mapping[str, int]) -> str:
    parts = [f"{rows:,} {reason}" for reason, rows in sorted(counts.items(), key=lambda item: -item[1]) if rows]
    return f"{sum(counts.values()):,}: {', '.join(parts)}" if parts else "none"
