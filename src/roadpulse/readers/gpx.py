"""Read the tracks of a GPX file. A track's name is its vehicle; with none, the file's name is."""

from collections.abc import Iterator, Sequence
from xml.etree import ElementTree

import defusedxml.ElementTree
import gpxpy.gpx
import numpy as np
import pyarrow as pa

from roadpulse.core.errors import InputError
from roadpulse.readers.chunks import Chunk
from roadpulse.readers.columns import CHANNEL, ColumnChoice
from roadpulse.readers.documents import open_bytes, read_whole
from roadpulse.readers.files import vehicle_of
from roadpulse.readers.names import normalise
from roadpulse.readers.reported import find_reported


def read_gpx(path: str, choice: ColumnChoice) -> Iterator[Chunk]:
    """Yield all the points of the file's tracks as one chunk."""
    points: list[gpxpy.gpx.GPXTrackPoint] = []
    vehicles: list[str] = []
    for track in _read_tracks(path):
        vehicle = track.name if track.name and not choice.named_by_file else vehicle_of(path)
        for segment in track.segments:
            points.extend(segment.points)
            vehicles.extend(vehicle for _ in segment.points)
    columns: dict[str, Sequence[str | None]] = {
        "vehicle_id": vehicles,
        "time": [point.time.isoformat() if point.time else None for point in points],
        "lon": [repr(point.longitude) for point in points],
        "lat": [repr(point.latitude) for point in points],
    }
    fields = [_fields_of(point) for point in points]
    for name in choice.channels:
        columns[CHANNEL + name] = [own.get(normalise(name)) for own in fields]
    names = list(dict.fromkeys(name for own in fields for name in own))
    for role, index in find_reported(names, choice.names).items():
        # The format's own speed is in m/s. In an extension it is in whatever unit the maker likes.
        is_own_speed = role == "speed" and any(point.speed is not None for point in points)
        columns["speed_mps" if is_own_speed else role] = [own.get(names[index]) for own in fields]
    text = {role: pa.array(values, pa.string()) for role, values in columns.items()}
    yield Chunk(text, np.arange(len(points)) + 1, time_name="utc")  # the format says that times are UTC


def _read_tracks(path: str) -> list[gpxpy.gpx.GPXTrack]:
    try:
        # gpxpy would expand entities, and takes only UTF-8, so another parser goes first.
        root = defusedxml.ElementTree.fromstring(read_whole(path, open_bytes(path)))
        namespace = root.tag.partition("}")[0].lstrip("{")
        ElementTree.register_namespace("", namespace)
        tracks = gpxpy.parse(ElementTree.tostring(root, "unicode")).tracks
    except defusedxml.DefusedXmlException:
        raise InputError(f"{path} declares XML entities, which are never expanded; save it without them.") from None
    except (ElementTree.ParseError, gpxpy.gpx.GPXException, RecursionError, ValueError) as problem:
        raise InputError(f"{path} is not a whole GPX file: {problem}.") from problem
    if not tracks:
        raise InputError(f"{path} holds no GPX tracks; routes and waypoints are plans, not fixes.")
    return tracks


def _fields_of(point: gpxpy.gpx.GPXTrackPoint) -> dict[str, str | None]:
    """Return the point's own fields, and the first element of each other name in its extensions."""
    own = {
        "ele": point.elevation,
        "speed": point.speed,
        "course": point.course,
        "hdop": point.horizontal_dilution,
        "fix": point.type_of_gpx_fix,
    }
    fields: dict[str, str | None] = {name: str(value) for name, value in own.items() if value is not None}
    for extension in point.extensions:
        for element in extension.iter():
            tag = element.tag.rpartition("}")[2]  # without its namespace
            fields.setdefault(normalise(tag), element.text)
    return fields
