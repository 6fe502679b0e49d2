"""`roadpulse status` and `roadpulse sources`: what a store holds. Neither starts Spark, or changes anything."""

from collections import defaultdict
from contextlib import closing
from dataclasses import dataclass
from datetime import date, datetime
from zoneinfo import ZoneInfo

import pandas as pd

from roadpulse.core.days import date_of, describe_days, runs_of
from roadpulse.core.settings import Settings
from roadpulse.core.stages import CLEAN, INGEST, STAGES, AnyStage, upstream_of
from roadpulse.pipeline.sources import StoredSource, place_of, read_sources
from roadpulse.readers.forgotten import Forgotten
from roadpulse.storage.manifest import Manifest
from roadpulse.storage.opening import open_store

SOURCE_COLUMNS = ["path", "rows", "readings_only", "first", "last", "versions"]


@dataclass(frozen=True)
class Status:
    """The state of a store."""

    store: str
    timezone: str | None
    settings: list[str]  # those that differ from the defaults, as they would be typed
    files: int
    rows: int  # with a position
    dates: list[date]  # the UTC days with rows. Those that wait for `clean` are among them.
    stale: dict[str, str]  # why, for each stage that has work to do
    forgotten_vehicles: int
    forgotten_before: date | None
    version: int | None  # that is to be served


def status_of(settings: Settings) -> Status:
    """The state of the store that the settings name."""
    with closing(open_store(settings)) as store:
        manifest = store.require_manifest()
        sources = [] if manifest.state(CLEAN) else list(read_sources(store, manifest).values())
    forgotten = Forgotten.of(manifest.forgets)
    first_kept = datetime.fromtimestamp(forgotten.before_ms / 1000, ZoneInfo(manifest.timezone or "UTC")).date()
    return Status(
        store=manifest.store_name,
        timezone=manifest.timezone,
        settings=manifest.settings.as_options(),
        files=manifest.ingested.sources,
        rows=manifest.ingested.raw_rows,
        dates=list(map(date_of, sorted(_days_held(manifest, sources)))),
        stale=stale_stages(manifest),
        forgotten_vehicles=len(forgotten.digests),
        forgotten_before=first_kept if forgotten.before_ms else None,
        version=manifest.history.current.number if manifest.history.current else None,
    )


def _days_held(manifest: Manifest, sources: list[StoredSource]) -> set[int]:
    """Until `clean` has counted each day's rows, only the sources' spans tell."""
    if clean := manifest.state(CLEAN):
        return {int(day) for day in clean.result.rows_by_day if day.isdigit()} | clean.stale_days
    return {day for source in sources if source.first and source.span for day in source.span.days}


def stale_stages(manifest: Manifest) -> dict[str, str]:
    """Why each stale stage is so. A stage after a stale one is stale too.

    >>> stale_stages(Manifest())["clean"]
    'it has not run on these inputs'
    """
    stale: dict[str, str] = {}
    for stage in STAGES:
        # A stale `ingest` holds nothing up, since only the user has the files from which it could be redone.
        waits_for = [earlier.name for earlier in upstream_of(stage) if earlier.name in stale and earlier != INGEST]
        if why := _why_stale(manifest, stage):
            stale[stage.name] = why
        elif waits_for:
            stale[stage.name] = f"it waits for {waits_for[0]}"
    return stale


def _why_stale(manifest: Manifest, stage: AnyStage) -> str | None:
    state = manifest.state(stage)
    if state is None:
        return "it has not run on these inputs"
    if stage == INGEST:
        is_outdated = state.version != stage.version or manifest.ingested.outdated_sources
        return "some files will be read again when they are next given" if is_outdated else None
    if state.version != stage.version:
        return "an earlier roadpulse ran it"
    if manifest.has_other_settings(stage):
        return "its settings have changed"
    return f"its inputs changed on {describe_days(state.stale_days)}" if state.stale_days else None


def describe_status(status: Status) -> list[tuple[str, str]]:
    """The labelled lines that the command prints."""
    runs = runs_of((day.toordinal() for day in status.dates), widest_gap=0)
    ends = (dict.fromkeys(map(date.fromordinal, (run[0], run[-1]))) for run in runs)
    lines = [
        ("Store", status.store),
        ("Rows", f"{status.rows:,} from {status.files:,} {'file' if status.files == 1 else 'files'}"),
        ("UTC days", ", ".join(" to ".join(map(str, pair)) for pair in ends) or "none"),
        ("Time zone", status.timezone or "not known yet"),
        ("Settings", " ".join(status.settings) or "all at their defaults"),
    ]
    if status.forgotten_vehicles:
        lines.append(("Forgotten", f"{status.forgotten_vehicles:,} of the vehicles"))
    if status.forgotten_before:
        lines.append(("Forgotten", f"all before {status.forgotten_before}"))
    if status.version:
        lines.append(("Served", f"version {status.version}"))
    return lines + ([("Stale", f"{stage}: {why}") for stage, why in status.stale.items()] or [("Stale", "nothing")])


def sources_of(settings: Settings) -> pd.DataFrame:
    """A row for each file or table that the store was fed, with the columns SOURCE_COLUMNS. Times are local."""
    with closing(open_store(settings)) as store:
        manifest = store.require_manifest()
        stored = read_sources(store, manifest)
    by_place = defaultdict(list)
    for source in stored.values():
        by_place[place_of(source.path)].append(source)
    table = pd.DataFrame(map(_summed, by_place.values()), columns=SOURCE_COLUMNS).astype({"rows": "Int64"})
    zone = manifest.timezone or "UTC"
    times = {end: pd.to_datetime(table[end], utc=True).dt.tz_convert(zone) for end in ("first", "last")}
    return table.assign(**times).sort_values("path", ignore_index=True)


def _summed(versions: list[StoredSource]) -> tuple[object, ...]:
    is_counted = all(version.rows is not None for version in versions)
    return (
        versions[0].path,
        sum(version.rows or 0 for version in versions) if is_counted else None,
        sum(version.readings_only for version in versions),
        min((version.first for version in versions if version.first), default=None),
        max((version.last for version in versions if version.last), default=None),
        len(versions),
    )
