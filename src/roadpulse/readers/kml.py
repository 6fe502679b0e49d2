"""Read a KML file: its tracks if it has any, and otherwise its points. GDAL would drop the times of a track."""

from collections.abc import Iterator
from itertools import zip_longest
from xml.etree.ElementTree import Element

from roadpulse.readers.chunks import Chunk
from roadpulse.readers.columns import ColumnChoice
from roadpulse.readers.documents import open_bytes, parse_xml, read_whole
from roadpulse.readers.gis import read_layers
from roadpulse.readers.tracks import Point, Track, chunk_of_tracks


def read_kml(path: str, choice: ColumnChoice) -> Iterator[Chunk]:
    """Yield the file's fixes as chunks."""
    content = read_whole(path, open_bytes(path))
    tracks = [
        Track((placemark.findtext("{*}name") or "").strip(), _points(track))
        for placemark in parse_xml(path, content, "KML").iterfind(".//{*}Placemark")
        for track in placemark.iterfind(".//{*}Track")
    ]
    if tracks:
        yield chunk_of_tracks(path, tracks, choice)
    else:
        yield from read_layers(path, choice, content.lstrip())


def _points(track: Element) -> list[Point]:
    """A track has a list of times, one of coordinates, and one for each further column."""
    further = {
        array.get("name", ""): [value.text for value in array] for array in track.iterfind(".//{*}SimpleArrayData")
    }
    times = (when.text for when in track.iterfind("{*}when"))
    coordinates = (coordinate.text for coordinate in track.iterfind("{*}coord"))
    points = []
    for time, coordinate, *values in zip_longest(times, coordinates, *further.values()):
        lon, lat = [*str(coordinate or "").replace(",", " ").split(), "", ""][:2]
        points.append(Point(time, lon, lat, dict(zip(further, values, strict=True))))
    return points
