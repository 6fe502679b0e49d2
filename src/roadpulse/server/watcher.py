"""Watch a store for the version that is to be served, and switch to it without dropping a request."""

import threading
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from roadpulse.analysis.crosswalk import crosswalk
from roadpulse.analysis.study import open_study
from roadpulse.core.errors import GoneError, NotReadyError, RoadpulseError
from roadpulse.core.settings import Settings
from roadpulse.publish.report import draw_report, page_settings
from roadpulse.publish.versions import checked_file
from roadpulse.server.changes import changes_between
from roadpulse.server.snapshot import Snapshot
from roadpulse.server.traces import match_trace
from roadpulse.storage.manifest import Manifest
from roadpulse.storage.opening import open_store
from roadpulse.storage.versions import Version

POLL_S = 0.5
REFUSED_POLL_S = 5.0  # opening a broken version again is costly
IDS_A_SWITCH = 1 << 32  # a change's id is its switch's number times this, plus its place among that switch's changes


class Served(NamedTuple):
    """All that a request needs, so that one assignment replaces it."""

    snapshot: Snapshot
    switch: int
    version_at: dict[int, int]  # for each switch up to this one
    versions: dict[int, Version]

    @property
    def end_id(self) -> int:
        """The id that follows the last change of the feed."""
        return (self.switch + 1) * IDS_A_SWITCH


class VersionWatcher:
    """Holds the version that is served, and what is worked out from it on demand: changes, crosswalks, the page."""

    def __init__(self, settings: Settings, tell: Callable[[str], None]) -> None:
        self.given_settings = settings
        self.settings = settings  # with those that the store remembers, from the first poll on
        self.tell = tell
        self.store = open_store(settings)
        self.manifest = Manifest(self.store.name)
        self.served: Served | None = None
        self.refused: dict[int, str] = {}  # why, for each later switch whose version is broken
        self.one_at_a_time = threading.Lock()  # held around the three below, which take time and memory
        self.changes_at = lru_cache(10)(self._changes)
        self.crosswalk_of = lru_cache(2)(self._crosswalk)
        self.page_of = lru_cache(1)(self._page)

    def current(self) -> Served:
        """What is served now. Raises NotReadyError if nothing is."""
        if not self.served:
            raise NotReadyError(
                next(iter(self.refused.values()), "The store has no version yet; `roadpulse run` makes one.")
            )
        return self.served

    def poll(self) -> None:
        """Follow the store's last switch whose version opens and answers, under the settings that the store now has."""
        forgets_before, page_settings_before = self.manifest.forgets, page_settings(self.settings)
        served_before = self.served
        self.manifest = self.store.manifest(pin=False)
        self.settings = self.manifest.settings.fill(self.given_settings)
        has_other_settings = page_settings(self.settings) != page_settings_before
        self._switch(must_open=has_other_settings)
        if served_before and self.manifest.forgets != forgets_before:
            self._let_go_of(served_before)
        elif has_other_settings:
            self._clear_caches()

    def _switch(self, *, must_open: bool) -> None:
        history = self.manifest.history
        versions = history.by_number()
        for switch, number in reversed(history.switches):
            is_served = self.served and (self.served.switch, self.served.snapshot.version) == (switch, versions[number])
            if is_served and not must_open:
                return
            try:
                snapshot = self._open(versions[number])
            except (RoadpulseError, OSError, ValueError, KeyError) as problem:
                if self.refused.get(switch) != str(problem):
                    self.tell(f"Version {number} is refused: {problem}")
                self.refused[switch] = str(problem)
                continue
            version_at = {earlier.number: earlier.version for earlier in history.switches if earlier.number <= switch}
            self.served = Served(snapshot, switch, version_at, versions)
            self.refused = {later: why for later, why in self.refused.items() if later > switch}
            self.tell(f"Serving version {number}.")
            return

    def _let_go_of(self, old: Served) -> None:
        """`forget` drops every version, and may leave no new one. No answer is then better than the old one."""
        if self.served is old and old.snapshot.number not in self.manifest.history.by_number():
            self.served = None
            self.tell(f"Version {old.snapshot.number} holds rows that were forgotten, and is no longer served.")
        self._clear_caches()
        old_files = {name for version in old.versions.values() for name in version.files()}
        for name in old_files - self.manifest.needed_files():
            self.store.files.drop_copy(name)

    def _clear_caches(self) -> None:
        with self.one_at_a_time:
            for cached in (self.changes_at, self.crosswalk_of, self.page_of):
                cached.cache_clear()

    def poll_until(self, stopped: threading.Event) -> None:
        """Poll twice a second. A store that is down does not stop the answers."""
        while not stopped.wait(REFUSED_POLL_S if self.refused else POLL_S):
            with suppress(RoadpulseError, OSError):
                self.poll()

    def feed(self, served: Served, from_id: int | None, limit: int) -> dict[str, Any]:
        """Up to `limit` changes from that id on: from the oldest if it is 0, and none if there is no id."""
        next_id = served.end_id if from_id is None else from_id
        if next_id == 0:
            next_id = min(served.version_at) * IDS_A_SWITCH
        changes: list[dict[str, Any]] = []
        while next_id < served.end_id and len(changes) < limit:
            switch, first = divmod(next_id, IDS_A_SWITCH)
            # The oldest switch that is kept has nothing to be compared with, so all of it is listed as new. That is
            # right for a client that starts from 0, and wrong for one that has cached the version before.
            lacks_predecessor = switch > 1 and switch - 1 not in served.version_at
            arrives_from_predecessor = bool(from_id) and first == 0
            if switch not in served.version_at or (lacks_predecessor and arrives_from_predecessor):
                raise GoneError(
                    f"Those changes are no longer kept; drop every cached answer, and go on from {served.end_id}."
                )
            number = served.version_at[switch]
            with self.one_at_a_time:
                kinds = self.changes_at(served.version_at.get(switch - 1), number)
            page = kinds.iloc[first : first + limit - len(changes)]
            changes += [
                {"id": next_id + place, "version": number, "segment_id": str(segment_id), "kind": kind}
                for place, (segment_id, kind) in enumerate(page.items())
            ]
            has_more_of_switch = first + len(page) < len(kinds)
            next_id = next_id + len(page) if has_more_of_switch else (switch + 1) * IDS_A_SWITCH
        return {"changes": changes, "next_id": next_id, "has_more": next_id < served.end_id}

    def snapshot_of(self, number: int) -> Snapshot:
        """Any version that the store keeps, opened. Raises GoneError for another."""
        served = self.current()
        if number == served.snapshot.number:
            return served.snapshot
        try:
            return Snapshot(self.store, served.versions[number], self.settings.min_vehicles)
        except (KeyError, RoadpulseError):
            raise GoneError(
                f"Version {number} is not to be had; drop every cached answer, and go on from {served.end_id}."
            ) from None

    def _open(self, version: Version) -> Snapshot:
        """Asking it once proves that it answers, and leaves no kernel to compile in a request."""
        snapshot = Snapshot(self.store, version, self.settings.min_vehicles)
        (lon, lat), (next_lon, next_lat) = snapshot.roads.labels.point_lon_lat[:2]
        snapshot.look_up(np.array([[lon, lat, np.nan]]), [snapshot.cell_of(None)])
        if not self.served:
            snapshot.travel_time((lon, lat), (lon, lat), None)
            match_trace(snapshot, np.array([0, 60_000]), np.array([lon, next_lon]), np.array([lat, next_lat]))
        return snapshot

    def _changes(self, before: int | None, after: int) -> pd.Series:
        return changes_between(None if before is None else self.snapshot_of(before), self.snapshot_of(after))

    def _crosswalk(self, before: int, after: int) -> pd.DataFrame:
        return crosswalk(self.snapshot_of(before).roads, self.snapshot_of(after).roads)

    def _page(self, number: int) -> bytes:
        """As the run drew it. With other settings it is drawn from the tables, which hold only the newest version."""
        version = self.current().versions[number]
        if version.page_settings == page_settings(self.settings):
            return checked_file(self.store, version, version.page_file).read_bytes()
        with open_study(self.settings, tell=self.tell) as study:
            if number != study.manifest.history.last_version:
                raise NotReadyError(
                    f"The page of version {number} was drawn with other settings: {vars(version.page_settings)}."
                )
            html, _ = draw_report(study)
            return html.encode()
