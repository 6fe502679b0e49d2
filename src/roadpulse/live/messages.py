"""Turn JSON and OwnTracks messages into rows. They are read as the same columns in a file would be."""

import hashlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from roadpulse.channels import Channel
from roadpulse.errors import InputError
from roadpulse.inputs.chunks import Chunk
from roadpulse.inputs.columns import BY_FILE, CHANNEL, assign, recognise
from roadpulse.inputs.files import Source
from roadpulse.inputs.positions import read_numbers
from roadpulse.inputs.records import Number, Record, column_of, decode, flatten
from roadpulse.inputs.rows import Reading, RowReader, Tables
from roadpulse.inputs.survey import Sample, zone_of
from roadpulse.limits import LONGEST_ID, LONGEST_LINE_BYTES, MOST_CHANNELS
from roadpulse.stores.inbox import Parcel

OWNTRACKS = [
    Channel("vel", "km/h"),
    Channel("cog", "°"),
    Channel("alt", "m"),
    Channel("acc", "m"),
    Channel("batt", "%"),
]
LIVE_SOURCE = 0


class Message(NamedTuple):
    payload: bytes
    device: str | None = None  # by its topic; an id in the payload wins
    topic: str = ""


class Item(NamedTuple):
    row: int  # from its content, so that it is known again when it is sent again
    record: Record
    message: Message


class MessageReader:
    """With no channels named, every number that plays no other part is a reading. With no zone, the fixes tell it."""

    def __init__(self, name: str, reading: Reading) -> None:
        self.source, self.reading = Source(LIVE_SOURCE, name, 0), reading

    def read(self, messages: Sequence[Message]) -> Parcel:
        shapes: dict[tuple[Any, ...], list[Item]] = defaultdict(list)
        broken: list[tuple[int, str, str]] = []
        for message in messages:
            for row, record in _records(message):
                if fault := _fault(record):
                    broken.append((row, fault, _text(message)))
                elif record:
                    shape = (tuple(record), tuple(map(type, record.values())))
                    shapes[shape].append(Item(row, record, message))
        parts = list(RowReader(self.source, self.reading).read([Chunk({}, np.zeros(0), "", broken)]))
        for items in shapes.values():
            parts += self._read_alike(items)
        has_owntracks = any("_type" in names for names, _ in shapes) and not self.reading.channels
        return Parcel.of(parts, [*self.reading.channel_list, *OWNTRACKS * has_owntracks], self.reading.zone)

    def _read_alike(self, items: list[Item]) -> list[Tables]:
        """Messages with the same fields. One that cannot be read costs only itself."""
        try:
            channels, places = self._places(items[0].record)
        except InputError as problem:
            return self._refused(items, "missing_field", problem)
        header, records = list(items[0].record), [item.record for item in items]
        columns = {role: column_of(records, header[place]) for role, place in places.items()}
        if "vehicle_id" not in columns:
            columns["vehicle_id"] = pa.array([item.message.device for item in items], pa.string())
        if not self.reading.zone and "lon" in columns:
            lon, lat = (read_numbers(columns[axis]) for axis in ("lon", "lat"))
            if (on_earth := (abs(lon) <= 180) & (abs(lat) <= 90) & (lon * lat != 0)).any():
                self.reading = replace(self.reading, zone=zone_of(Sample(lon[on_earth], lat[on_earth])))
        chunk = Chunk(columns, np.array([item.row for item in items]), header[places["time"]])
        try:
            return list(RowReader(self.source, self.reading, channels).read([chunk]))
        except (ValueError, OverflowError, InputError, pa.ArrowException) as problem:
            if len(items) == 1:
                return self._refused(items, "unreadable", problem)
            return self._read_alike(items[: len(items) // 2]) + self._read_alike(items[len(items) // 2 :])

    def _places(self, record: Record) -> tuple[list[Channel], dict[str, int]]:
        header, choice = list(record), self.reading.choice
        if "_type" in record:
            choice = choice._replace(names={"vehicle_id": BY_FILE, "time": "tst"})
        found = recognise(header, choice)
        if "vehicle_id" not in found:
            choice = choice._replace(names=choice.names | {"vehicle_id": BY_FILE})
        if self.reading.channels:
            own = {c: found[CHANNEL + c.name][0] for c in self.reading.channel_list if CHANNEL + c.name in found}
        elif "_type" in record:
            own = {channel: header.index(channel.name) for channel in OWNTRACKS if channel.name in record}
        else:
            taken = {place for role, places in found.items() for place in places if role != "point"}
            numbers = (p for p, name in enumerate(header) if isinstance(record[name], Number) and p not in taken)
            own = {Channel(header[place]): place for place in numbers}
        if len(own) > MOST_CHANNELS or not all(0 < len(channel.name) <= LONGEST_ID for channel in own):
            raise InputError(f"A message may hold {MOST_CHANNELS} channels, with names of up to {LONGEST_ID} letters.")
        places = assign(header, choice._replace(channels=(), needs_position=not own), "The message")
        return list(own), places | {CHANNEL + channel.name: place for channel, place in own.items()}

    def _refused(self, items: list[Item], reason: str, problem: Exception) -> list[Tables]:
        broken = [(item.row, reason, f"{_text(item.message)[:700]} ({problem})") for item in items]
        return list(RowReader(self.source, self.reading).read([Chunk({}, np.zeros(0), "", broken)]))


def _records(message: Message) -> Iterator[tuple[int, Record | None]]:
    """One object, or each of an array."""
    try:
        content = decode(message.payload.decode("utf-8-sig")) if len(message.payload) <= LONGEST_LINE_BYTES else None
    except (ValueError, RecursionError):
        content = None
    for element in content if isinstance(content, list) and content else [content]:
        record = flatten(element, is_text=False)
        own = repr(record).encode() if record and element is not content else message.payload
        digest = hashlib.blake2b(message.topic.encode() + b"\0" + own, digest_size=8).digest()
        yield int.from_bytes(digest) >> 1, record


def _fault(record: Record | None) -> str | None:
    if not record:
        return "bad_json"
    if "_type" not in record:
        return None
    # An OwnTracks ping repeats an old position with the time of now.
    return "not_a_location" if record["_type"] != "location" or record.get("t") == "p" else None


def _text(message: Message) -> str:
    return f"{message.topic} {message.payload[:1000].decode(errors='replace')}".strip()
