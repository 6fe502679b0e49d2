"""Turn the named tracks of a GPX or KML file into rows, and tell whose they are.

A track's name is more often that of an outing than that of a vehicle. If each outing counted as a vehicle, one van
would pass the privacy floor alone. So a file is one vehicle. Its tracks' names are ids only if the tracks are in two
places at one time, or if there is just one name and it looks like an id.
"""

import re
from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from roadpulse.core.compiled import Array
from roadpulse.core.geometry import to_xyz
from roadpulse.readers.chunks import Chunk
from roadpulse.readers.columns import REQUIRED, ColumnChoice, assign, recognise
from roadpulse.readers.doubtful_ids import OUTING, is_doubtful
from roadpulse.readers.files import vehicle_of
from roadpulse.readers.names import normalise
from roadpulse.readers.positions import read_numbers
from roadpulse.readers.times import NO_TIME, TimeReader

VEHICLE = re.compile(r"\S+|(van|bus|truck|lorry|taxi|cab|car|unit|vehicle|device|tracker) .*", re.IGNORECASE)
APART_M = 200.0  # a device may save one outing twice, once with fewer points


class Point(NamedTuple):
    """One point of a track, as it was written."""

    time: str | None  # in UTC if it names no zone
    lon: str | None
    lat: str | None
    fields: dict[str, str | None]


class Track(NamedTuple):
    """Points that the file has under one name."""

    name: str | None
    points: list[Point]


class Line(NamedTuple):
    """The readable points of a track, in the order of time."""

    name: str
    time_ms: Array
    xyz: Array


def chunk_of_tracks(path: str, tracks: Sequence[Track], choice: ColumnChoice) -> Chunk:
    """Return a row for each point. Its fields are further columns, and so is `track`, the track's name."""
    points = [point for track in tracks for point in track.points]
    names = [track.name for track in tracks for _ in track.points]
    uses_names = not choice.named_by_file and _names_are_vehicles(path, tracks)
    file_name = vehicle_of(path)
    values: dict[str, Sequence[str | None]] = {
        "vehicle_id": [name if name and uses_names else file_name for name in names],
        "time": [point.time for point in points],
        "lon": [point.lon for point in points],
        "lat": [point.lat for point in points],
        "track": names,
    }
    for name in dict.fromkeys([*(name for point in points for name in point.fields), *map(normalise, choice.channels)]):
        values.setdefault(name, [point.fields.get(name) for point in points])

    header = list(values)
    # What --columns says of the id, the time and the position may be meant for the tables beside this file.
    found = recognise(header, choice)
    chosen = {
        role: name
        for role, name in choice.names.items()
        if role not in REQUIRED or role in found or name.startswith("@")
    }
    own_choice = choice._replace(names=chosen, needs_reported=False)
    indexes = assign(header, own_choice.with_defaults(**{role: role for role in REQUIRED}), path)
    columns = {role: pa.array(values[header[index]], pa.string()) for role, index in indexes.items()}
    if choice.named_by_part:
        columns["vehicle_id"] = pa.array([name or file_name for name in names], pa.string())
    ids = set(filter(None, values["vehicle_id"]))
    if len(ids) > 1:  # the tracks' names are then known to be those of different vehicles
        ids &= {file_name}
    doubtful_name = next(filter(is_doubtful, ids), None)
    return Chunk(columns, np.arange(len(points)) + 1, time_name="utc", doubtful_name=doubtful_name)


def _names_are_vehicles(path: str, tracks: Sequence[Track]) -> bool:
    names = {track.name for track in tracks if track.name}
    if len(names) <= 1:
        return all(VEHICLE.fullmatch(name) and not OUTING.search(name) for name in names)
    lines = [_line(path, track) for track in tracks]
    lines = [line for line in lines if len(line.time_ms)]
    return any(one.name != other.name and _are_apart(one, other) for one, other in combinations(lines, 2))


def _line(path: str, track: Track) -> Line:
    times, lon, lat = (pa.array([point[part] for point in track.points], pa.string()) for part in range(3))
    time_ms = TimeReader(path, None).read(times).ms
    order = np.argsort(time_ms)[np.sum(time_ms == NO_TIME) :]
    return Line(track.name or "", time_ms[order], to_xyz(read_numbers(lon)[order], read_numbers(lat)[order]))


def _are_apart(one: Line, other: Line) -> bool:
    """Return whether two tracks are in different places for most of the time that they share."""
    first_ms, last_ms = max(one.time_ms[0], other.time_ms[0]), min(one.time_ms[-1], other.time_ms[-1])
    if first_ms > last_ms:
        return False
    moments = np.linspace(first_ms, last_ms, 50)
    here, there = ([np.interp(moments, line.time_ms, axis) for axis in line.xyz.T] for line in (one, other))
    return bool(np.median(np.linalg.norm(np.subtract(here, there), axis=0)) > APART_M)
