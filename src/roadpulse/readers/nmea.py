"""Read a receiver's NMEA 0183 sentences. The file's name is the vehicle, and the sentences of one moment are one row.

Only RMC and ZDA sentences have a date. The others take it from those, and it moves on when the clock passes midnight.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import date, datetime, time, timedelta
from typing import Any

import numpy as np
import pyarrow as pa
import pynmea2

from roadpulse.core.errors import InputError
from roadpulse.readers.chunks import CHUNK_ROWS, BrokenRow, Chunk
from roadpulse.readers.columns import ColumnChoice, assign
from roadpulse.readers.documents import read_lines
from roadpulse.readers.doubtful_ids import is_doubtful
from roadpulse.readers.files import vehicle_of

# From any system of satellites. A "P" begins a maker's own sentence, such as Garmin's PGRMC.
SENTENCE = re.compile(r"\$(?!P)[A-Z]{2}(?P<kind>RMC|GGA|GNS|GLL|ZDA),[^*$\r\n]*(?P<checksum>\*[0-9A-Fa-f]{2})?")
# For each further column, the names that pynmea2 has for it in different sentences.
FIELDS = {
    "speed": ["spd_over_grnd"],
    "course": ["true_course"],
    "hdop": ["horizontal_dil", "hdop"],
    "satellites": ["num_sats"],
    "altitude": ["altitude"],
}
HEADER = ["vehicle_id", "time_utc", "lon", "lat", *FIELDS]
HALF_A_DAY = timedelta(hours=12)


@dataclass
class Moment:
    """What the sentences with one time of day say."""

    row: int  # the line of the first of them
    clock: time
    day: date | None = None
    values: dict[str, str] = field(default_factory=dict)  # by column
    no_fix: str = ""  # a sentence that says that the receiver had none


def read_nmea(path: str, choice: ColumnChoice, encoding: str) -> Iterator[Chunk]:
    """Yield the file's positions as chunks. A damaged sentence is a broken row."""
    vehicle = vehicle_of(path)
    doubtful_name = vehicle if is_doubtful(vehicle) else None
    indexes = assign(HEADER, choice.with_defaults(speed_knots="speed"), path)
    broken: list[BrokenRow] = []
    rows: list[int] = []
    records: list[dict[str, str]] = []

    def take_chunk() -> Chunk:
        columns = {
            role: pa.array([record.get(HEADER[index]) for record in records], pa.string())
            for role, index in indexes.items()
        }
        # `forget` finds a reject by the id in its text.
        prefix = f"{vehicle}," if "vehicle_id" in indexes else ""
        named = [row._replace(text=prefix + row.text) for row in broken]
        chunk = Chunk(columns, np.array(rows, np.int64), "time_utc", named, doubtful_name=doubtful_name)
        for taken in (rows, records, broken):
            taken.clear()
        return chunk

    for moment, when in _dated(path, _moments(path, encoding, broken), broken):
        rows.append(moment.row)
        records.append(moment.values | {"vehicle_id": vehicle, "time_utc": when.isoformat()})
        if len(rows) == CHUNK_ROWS:
            yield take_chunk()
    yield take_chunk()


def _moments(path: str, encoding: str, broken: list[BrokenRow]) -> Iterator[Moment]:
    moment = None
    has_checksums = False
    for row, line in enumerate(read_lines(path, encoding, errors="replace"), 1):
        found = SENTENCE.search(line)
        if not found:
            continue
        if not found["checksum"] and not line.endswith("\n"):
            broken.append(BrokenRow(row, "cut_line", found[0]))
            continue
        has_checksums |= bool(found["checksum"])
        try:
            sentence = pynmea2.parse(found[0], check=has_checksums)
            stated = _moment_of(sentence, row, found[0])
        except (ValueError, TypeError):
            broken.append(BrokenRow(row, "bad_sentence", found[0]))
            continue
        if stated is None:
            if found["kind"] == "RMC":
                broken.append(BrokenRow(row, "not_valid", found[0]))
        elif moment and moment.clock == stated.clock and (moment.day or stated.day) == (stated.day or moment.day):
            moment.day = moment.day or stated.day
            moment.values = stated.values | moment.values
            moment.no_fix = moment.no_fix or stated.no_fix
        else:
            if moment:
                yield moment
            moment = stated
    if moment:
        yield moment


def _moment_of(sentence: Any, row: int, text: str) -> Moment | None:
    """Return what one sentence says, or None if it has no time. Raise ValueError or TypeError if it is garbled."""
    clock = sentence.timestamp
    if not clock:
        return None
    if not isinstance(clock, time):  # pynmea2 hands back the text that it cannot convert
        raise ValueError
    moment = Moment(row, clock.replace(tzinfo=None, microsecond=min(round(clock.microsecond, -3), 999_000)))
    if sentence.sentence_type == "ZDA":
        moment.day = sentence.datestamp if sentence.year else None
    elif not _has_fix(sentence):
        moment.no_fix = text  # its date may be the receiver's first day, such as 1980
    else:
        if sentence.lat_dir not in ("N", "S") or sentence.lon_dir not in ("E", "W"):
            raise ValueError
        moment.values = {"lon": f"{sentence.longitude:.9f}", "lat": f"{sentence.latitude:.9f}"}
        by_name = {name: text for (_, name, *_), text in zip(sentence.fields, sentence.data, strict=False)}
        moment.values |= {column: by_name[name] for column in FIELDS for name in FIELDS[column] if by_name.get(name)}
        if sentence.sentence_type == "RMC":
            moment.day = sentence.datestamp
    if not isinstance(moment.day, date | None):
        raise ValueError
    return moment


def _has_fix(sentence: Any) -> bool:
    if sentence.sentence_type == "GGA":
        return bool(sentence.gps_qual)
    if sentence.sentence_type == "GNS":  # a letter for each system of satellites
        return bool(sentence.mode_indicator.strip("N"))
    return sentence.status == "A" and getattr(sentence, "mode_indicator", "") != "N"


def _dated(path: str, moments: Iterator[Moment], broken: list[BrokenRow]) -> Iterator[tuple[Moment, datetime]]:
    """Yield the moments that have a position, each with its date and time."""
    last: datetime | None = None
    waiting: list[Moment] = []  # for the first date
    for moment in moments:
        if moment.no_fix:
            broken.append(BrokenRow(moment.row, "not_valid", moment.no_fix))
        elif moment.values:
            waiting.append(moment)
        if moment.day:
            last = datetime.combine(moment.day, moment.clock)
        if last:
            for ready in waiting:
                last = _nearest(ready.clock, last)
                yield ready, last
            waiting.clear()
        elif len(waiting) > CHUNK_ROWS:
            break
    if waiting:
        raise InputError(f"The NMEA sentences of {path} have no date; have the receiver send RMC or ZDA too.")


def _nearest(clock: time, known: datetime) -> datetime:
    """Return the moment with that time of day which is nearest to a known one.

    >>> str(_nearest(time(0, 0, 1), datetime(2024, 3, 5, 23, 59, 59)))
    '2024-03-06 00:00:01'
    """
    ahead = datetime.combine(known.date(), clock) - known
    return known + (ahead + HALF_A_DAY) % (2 * HALF_A_DAY) - HALF_A_DAY
