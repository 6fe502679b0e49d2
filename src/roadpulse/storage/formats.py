"""The manifest as JSON, in today's store format and in the earlier one.

An earlier format is converted in memory when it is read, so reading changes nothing. The next commit saves today's.
"""

from collections.abc import Iterable
from datetime import date, timedelta
from typing import Any

from pydantic import JsonValue, TypeAdapter

from roadpulse.core import stage_results as results
from roadpulse.core import stages
from roadpulse.core.channels import Channel
from roadpulse.core.errors import StoreError
from roadpulse.core.remembered import REMEMBERED
from roadpulse.core.settings import Settings
from roadpulse.readers.forgotten import Forgotten
from roadpulse.storage.manifest import LastInput, Manifest, StageState
from roadpulse.storage.versions import PageSettings, Switch, Version, VersionHistory, Withheld

FORMAT = 2
_MANIFEST = TypeAdapter(Manifest)


def manifest_to_document(manifest: Manifest | None) -> dict[str, JsonValue]:
    """The JSON object that a back end saves. It may add keys of its own."""
    content = _MANIFEST.dump_python(manifest, mode="json") if manifest else None
    return {"format": FORMAT, "manifest": content}


def manifest_from_document(document: Any, store_name: str) -> Manifest | None:
    """The manifest in a saved JSON object of any format, or None if the store has had no commit.

    Raises ValueError, KeyError or TypeError if the object is no manifest.
    """
    if document["format"] > FORMAT:
        raise StoreError(
            f"{store_name} has store format {document['format']}, and this roadpulse reads up to {FORMAT}; upgrade it."
        )
    content = document["notes"] if document["format"] == 1 else document["manifest"]
    if not content:
        return None
    manifest = _from_format_1(content) if document["format"] == 1 else _MANIFEST.validate_python(content)
    manifest.store_name = store_name
    return manifest


def _from_format_1(notes: Any) -> Manifest:
    manifest = Manifest(
        timezone=notes["timezone"],
        last_input=LastInput(notes.get("input_timezone"), bool(notes.get("is_input_zone_own")), notes.get("crs")),
        channels={name: Channel(name, **about) for name, about in notes["channels"].items()},
        has_road_readings=notes.get("has_road_readings", False),
        forgets=[Forgotten(frozenset(one["digests"]), one["before_ms"]) for one in notes.get("forgets", [])],
        counted_batches=notes.get("counted", []),
        history=VersionHistory(
            versions=[_version_from_format_1(version) for version in notes["versions"]],
            switches=[Switch(*turn) for turn in notes["turns"]],
            last_version=notes.get("last_version", 0),
            last_switch=notes.get("last_turn", 0),
        ),
    )
    for name, layer in notes["layers"].items():
        parameters, result = _stage_from_format_1(name, layer)
        # The algorithms of format 1 are each stage's version 1.
        state = StageState(1, parameters, result, set(layer["behind"]))
        state.is_overdue = bool(state.stale_days) and name != "clean"  # which may only be waiting for live rows
        setattr(manifest.stages, name, state)
    _recall_settings(manifest)
    return manifest


def _recall_settings(manifest: Manifest) -> None:
    """Format 1 kept no settings as such, but it says what each stage ran with, and what the page was drawn with."""
    manifest.settings.take(Settings(crs=manifest.last_input.crs, channels=_as_option(manifest.channels.values())))
    for version in manifest.history.versions[-1:]:
        manifest.settings.take(Settings(**vars(version.page_settings)))
    for stage in stages.STAGES:
        if state := manifest.state(stage):
            used = {name: value for name, value in vars(state.parameters).items() if name in REMEMBERED and value}
            manifest.settings.take(Settings(**used), [stage])


def _as_option(channels: Iterable[Channel]) -> str | None:
    return ",".join(f"{name}:{unit or ''}:{precision or ''}".rstrip(":") for name, unit, precision in channels) or None


def _stage_from_format_1(name: str, layer: Any) -> tuple[stages.Parameters, results.Result]:
    made_with = layer["made_with"]
    first, last = (
        date.fromisoformat(text) if (text := made_with.get(key)) else None for key in ("from_date", "to_date")
    )
    match name:
        case "ingest":
            return stages.Parameters(), results.IngestResult(sources=layer["sources"], rows=layer["rows"])
        case "roads":
            _, map_digest, _ = layer["identity"].split("-")
            roads = results.RoadsResult(segments=layer["segments"], map_file=layer["files"]["map"])
            return stages.RoadsParameters(map_digest), roads
        case "clean":
            clean = results.CleanResult(raw_rows=layer["raw"], rows_by_day=layer["days"])
            return stages.CleanParameters(first, last, made_with["timezone"] or "UTC"), clean
        case "tours":
            gap = timedelta(seconds=made_with["tour_gap"]) if made_with["tour_gap"] else None
            return stages.ToursParameters(gap), results.ToursResult(
                threshold_s=layer["threshold_s"],
                threshold_from=layer["threshold_from"],
                tours=layer["counts"]["tours"],
                stops=layer["counts"]["stops"],
                jams=layer["counts"]["jams"],
                fixes_in_tours=layer["counts"]["touring"],
                fixes_in_stops=layer["counts"]["parked"],
            )
        case "route":
            profile = made_with.get("graphhopper_profile")
            return stages.RouteParameters(made_with["router"], made_with["sharing"], profile), results.RouteResult(
                rows=layer["counts"],
                calibration_plan=layer["rehearsal"],
                costs_file=layer["files"].get("costs"),
                delay_profile_file=layer["files"].get("habits"),
                learned_from=layer["learned_from"],
                is_whole=layer["is_whole"],
            )
        case "pivot":
            bin_width = timedelta(seconds=made_with["bin_width"])
            pivot = results.PivotResult(segment_times=layer["segment_times"], timetable=layer["timetable"])
            return stages.PivotParameters(bin_width, first, last, made_with["timezone"]), pivot
        case "measure":
            rules = made_with["periods"], made_with["weekend"], made_with["free_flow"]
            measure = results.MeasureResult(has_channels=layer["has_channels"])
            return stages.MeasureParameters(*rules, first, last), measure
    raise KeyError(name)


def _version_from_format_1(version: Any) -> Version:
    return Version(
        number=version["version"],
        made=version["made"],
        map_digest=version["map"],
        roads_version=1,
        timezone=version["timezone"],
        weekend=version["weekend"],
        threshold_s=version["threshold_s"],
        speeds_file=version["files"]["speeds"],
        page_file=version["files"]["page"],
        map_file=version["files"]["map"],
        page_settings=PageSettings(**version["drawn_with"]),
        withheld=Withheld(**version["report"]),
    )
