"""Read the vehicle positions of GTFS-realtime polls. A position that several polls repeat is one row."""

from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from google.protobuf import json_format
from google.protobuf.message import DecodeError
from google.transit.gtfs_realtime_pb2 import FeedMessage, VehiclePosition

from roadpulse.readers.chunks import CHUNK_ROWS, BrokenRow, Chunk
from roadpulse.readers.columns import ColumnChoice, assign
from roadpulse.readers.documents import open_bytes, read_whole
from roadpulse.readers.doubtful_ids import EntityIds
from roadpulse.readers.times import LATEST_MS

MOST_REMEMBERED = 1_000_000  # positions; cleaning drops the few repeats that get past
BATCH_ROWS = CHUNK_ROWS // 10  # a report keeps its whole poll in memory


class Report(NamedTuple):
    """What one poll says of one vehicle."""

    row: int
    vehicle_id: str
    entity_id: str
    time_s: int  # since 1970
    vehicle: Any  # a VehiclePosition


def _optional(part: str, name: str, words: Any = None) -> Callable[[Report], Any]:
    """Return a function that gets a field, or None if it is not set. `words` names the values of an enumeration."""

    def get(report: Report) -> Any:
        message = getattr(report.vehicle, part) if part else report.vehicle
        if not message.HasField(name):
            return None
        return words.Name(getattr(message, name)) if words else getattr(message, name)

    return get


COLUMNS: dict[str, Callable[[Report], Any]] = {
    "vehicle_id": lambda report: report.vehicle_id,
    "entity_id": lambda report: report.entity_id,
    "timestamp": lambda report: min(report.time_s, LATEST_MS),  # a garbled one must still fit a signed column
    **{name: _optional("position", name) for name in ("longitude", "latitude", "bearing", "speed", "odometer")},
    **{name: _optional("trip", name) for name in ("route_id", "trip_id", "direction_id", "start_date", "start_time")},
    **{name: _optional("vehicle", name) for name in ("label", "license_plate")},
    **{name: _optional("", name) for name in ("stop_id", "current_stop_sequence", "occupancy_percentage")},
    "current_status": _optional("", "current_status", VehiclePosition.VehicleStopStatus),
    "congestion_level": _optional("", "congestion_level", VehiclePosition.CongestionLevel),
    "occupancy_status": _optional("", "occupancy_status", VehiclePosition.OccupancyStatus),
}


class PollReader:
    """Gathers the reports of one source's polls into chunks.

    Example:
        polls = PollReader("feed.zip", choice)
        chunks = [*polls.read("0800.pb"), *polls.read("0801.pb", MEMBER_ROWS), *polls.rest()]
    """

    def __init__(self, source: str, choice: ColumnChoice) -> None:
        self.source = source
        self.choice = choice.with_defaults(speed_mps="speed")
        self.seen: set[tuple[str, int, float, float]] = set()
        self.reports: list[Report] = []
        self.broken: list[BrokenRow] = []
        self.unnamed: set[str] = set()  # the ids of the entities that named no vehicle, since the last chunk
        self.most_unnamed = 0  # in one poll

    def read(self, path: str, rows_above: int = 0) -> Iterator[Chunk]:
        """Take in one poll, and yield a chunk if enough reports have gathered. Its entities are its rows."""
        name = path.rpartition("/")[2]
        feed = _read_feed(path)
        if feed is None:  # among thousands of polls, some are error pages or were cut off
            self.broken.append(BrokenRow(rows_above + 1, "bad_poll", name))
            return
        if feed.entity and not any(entity.HasField("vehicle") for entity in feed.entity):
            self.broken.append(BrokenRow(rows_above + 1, "other_feed", name))
        if len(self.seen) > MOST_REMEMBERED:
            self.seen.clear()
        shared_labels = _shared_labels(feed)
        unnamed = set()
        for row, entity in enumerate(feed.entity, rows_above + 1):
            vehicle = entity.vehicle
            if entity.is_deleted or not vehicle.HasField("position"):
                continue
            label = "" if vehicle.vehicle.label in shared_labels else vehicle.vehicle.label
            vehicle_id = vehicle.vehicle.id or label or vehicle.vehicle.license_plate
            if not vehicle_id:
                vehicle_id = entity.id
                unnamed.add(entity.id)
            time_s = vehicle.timestamp or feed.header.timestamp
            fix = (vehicle_id, time_s, vehicle.position.longitude, vehicle.position.latitude)
            if fix not in self.seen:
                self.seen.add(fix)
                self.reports.append(Report(row, vehicle_id, entity.id, time_s, vehicle))
        self.unnamed |= unnamed
        self.most_unnamed = max(self.most_unnamed, len(unnamed))
        if len(self.reports) >= BATCH_ROWS:
            yield from self.rest()

    def rest(self) -> Iterator[Chunk]:
        """Yield the reports that no chunk has held yet."""
        reports, broken = self.reports, self.broken
        entity_ids = EntityIds(frozenset(self.unnamed), self.most_unnamed)
        self.reports, self.broken, self.unnamed = [], [], set()
        if reports or broken:
            header = list(COLUMNS)
            indexes = assign(header, self.choice, self.source)
            columns = {role: _column(reports, header[index]) for role, index in indexes.items()}
            rows = np.array([report.row for report in reports], np.int64)
            yield Chunk(columns, rows, "timestamp", broken, entity_ids=entity_ids)


def _shared_labels(feed: Any) -> set[str]:
    """Return the labels that are in several places at once, as a destination is. They are no ids."""
    unnamed = (entity.vehicle for entity in feed.entity if not entity.vehicle.vehicle.id)
    places = {(one.vehicle.label, one.position.latitude) for one in unnamed if one.HasField("position")}
    return {label for label, count in Counter(label for label, _ in places).items() if count > 1}


def _column(reports: list[Report], name: str) -> pa.Array:
    column = pa.array(map(COLUMNS[name], reports))
    if name in ("longitude", "latitude", "bearing", "speed"):
        # These have 32 bits. By way of text, 41.149189 does not become 41.14918899536133.
        return column.cast(pa.float32()).cast(pa.string())
    return column.cast(pa.string()) if pa.types.is_null(column.type) else column


def _read_feed(path: str) -> Any:
    """Return the FeedMessage in a poll, which some agencies also offer as JSON. Return None if there is none."""
    stream = open_bytes(path)
    try:
        content = read_whole(path, stream)
        if content.removeprefix(b"\xef\xbb\xbf").lstrip(b" \t\r").startswith(b"{"):
            feed = json_format.Parse(content.decode("utf-8-sig"), FeedMessage(), ignore_unknown_fields=True)
        else:
            feed = FeedMessage.FromString(content)
    except (DecodeError, json_format.ParseError, UnicodeError, OSError):  # Arrow raises the last for a cut gzip
        return None
    return feed if feed.HasField("header") else None
