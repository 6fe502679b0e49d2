"""Gather the doubtful ids of a run's files, and judge them together with those that the store took in before."""

from collections.abc import Iterable, Iterator
from pathlib import PurePath
from typing import Protocol

from roadpulse.core.days import milliseconds
from roadpulse.core.spans import Span, span_of
from roadpulse.readers.chunks import Chunk
from roadpulse.readers.documents import plain_name
from roadpulse.readers.doubtful_ids import (
    OUTING,
    DoubtfulLog,
    EntityIds,
    is_doubtful,
    refuse_changing_ids,
    refuse_outings,
)
from roadpulse.readers.files import Source, vehicle_of
from roadpulse.readers.rows import ReadOptions, Tables

TRACK_ENDINGS = {".gpx", ".kml", ".kmz", ".nmea", ".nma"}


class StoredFile(Protocol):
    """What the store knows of a file that it was given."""

    @property
    def source_id(self) -> int:
        """Which content it had."""

    @property
    def path(self) -> str:
        """Where it lay."""

    @property
    def options(self) -> ReadOptions:
        """How it was read."""

    @property
    def span(self) -> Span | None:
        """The time in which its rows lie."""


class IdCheck:
    """Call `note` for each chunk that is read, and then `check`."""

    def __init__(self) -> None:
        self.polls: list[EntityIds] = []
        self.spans: dict[tuple[int, str, str], list[Span]] = {}  # by source_id, member and name
        self.endings = set(TRACK_ENDINGS)  # of the files that may be named after outings
        self.archive_endings: set[str] = set()

    def note(self, source: Source, chunk: Chunk, tables: Tables) -> None:
        """Take note of a chunk's ids, given some of what became of its rows."""
        if chunk.entity_ids:
            self.polls.append(chunk.entity_ids)
        if chunk.doubtful_name and len(tables.get("raw", ())):
            times = milliseconds(tables["raw"]["time"])
            key = source.source_id, chunk.member, chunk.doubtful_name
            self.spans.setdefault(key, []).append(Span(int(times.min()), int(times.max())))
            (self.archive_endings if chunk.member else self.endings).add(_ending(source.path))

    def check(self, stored: Iterable[StoredFile]) -> None:
        """Raise InputError if one vehicle could count as several."""
        refuse_changing_ids(self.polls)
        logs = [DoubtfulLog(name, span) for (*_, name), spans in self.spans.items() if (span := span_of(spans))]
        if logs:
            refuse_outings([*logs, *self._alike(stored, logs)])

    def _alike(self, stored: Iterable[StoredFile], logs: list[DoubtfulLog]) -> Iterator[DoubtfulLog]:
        """The store does not know which ids a file gave. So the files that are named like the new ones count.

        Nor does it know what an archive held, so each counts as one more log if the new ones come in archives too.
        """
        read_now = {source_id for source_id, *_ in self.spans}
        kinds = {bool(OUTING.search(log.name)) for log in logs}
        for file in stored:
            if file.source_id in read_now or not file.span or "vehicle_id" in file.options.choice.names:
                continue
            name, ending = vehicle_of(file.path), _ending(file.path)
            is_alike = is_doubtful(name) and bool(OUTING.search(name)) in kinds
            if ending in self.archive_endings or (ending in self.endings and is_alike):
                yield DoubtfulLog(name, file.span)


def _ending(path: str) -> str:
    return PurePath(plain_name(PurePath(path).name)).suffix.lower()
