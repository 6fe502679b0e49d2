"""Read the tracks of a GPX file."""

from collections.abc import Iterator
from xml.etree import ElementTree

import gpxpy.gpx

from roadpulse.core.errors import InputError
from roadpulse.readers.chunks import Chunk
from roadpulse.readers.columns import ColumnChoice
from roadpulse.readers.documents import open_bytes, parse_xml, read_whole
from roadpulse.readers.names import normalise
from roadpulse.readers.tracks import Point, Track, chunk_of_tracks

FIX_TYPES = ("none", "2d", "3d", "dgps", "pps")


def read_gpx(path: str, choice: ColumnChoice) -> Iterator[Chunk]:
    """Yield all the points of the file's tracks as one chunk."""
    tracks = []
    for track in _read_tracks(path):
        points = [point for segment in track.segments for point in segment.points]
        tracks.append(Track(track.name, [_as_text(point) for point in points]))
        if any(point.speed is not None for point in points):
            # The format's own speed is in m/s. In an extension it is in whatever unit the maker likes.
            choice = choice.with_defaults(speed_mps="speed")
    yield chunk_of_tracks(path, tracks, choice)


def _read_tracks(path: str) -> list[gpxpy.gpx.GPXTrack]:
    # gpxpy would expand entities, takes only UTF-8 and is stricter than devices are, so another parser goes first.
    root = parse_xml(path, read_whole(path, open_bytes(path)), "GPX")
    for element in root.iter():
        element.text = (element.text or "").strip()
    for point in root.iterfind(".//{*}trkpt"):
        for fix in point.findall("{*}fix"):
            fix.text = (fix.text or "").lower()
            if fix.text not in FIX_TYPES:
                point.remove(fix)
    try:
        namespace = root.tag.partition("}")[0].lstrip("{")
        ElementTree.register_namespace("", namespace)
        tracks = gpxpy.parse(ElementTree.tostring(root, "unicode")).tracks
    except (gpxpy.gpx.GPXException, RecursionError, ValueError) as problem:
        raise InputError(f"{path} is not a whole GPX file: {problem}.") from problem
    if not tracks:
        raise InputError(f"{path} holds no GPX tracks; routes and waypoints are plans, not fixes.")
    return tracks


def _as_text(point: gpxpy.gpx.GPXTrackPoint) -> Point:
    time = point.time.isoformat() if point.time else None
    return Point(time, repr(point.longitude), repr(point.latitude), _fields_of(point))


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
