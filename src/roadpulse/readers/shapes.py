"""Split positions that come in one column, as a point or as a whole trip, into `lon` and `lat`."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import shapely

from roadpulse.core.arrays import ranges
from roadpulse.core.compiled import Array
from roadpulse.readers.chunks import Chunk
from roadpulse.readers.columns import ColumnChoice, recognise


def split_points(chunk: Chunk) -> Chunk:
    """Return the chunk with `lon` and `lat` in place of `point`, which holds WKT, WKB, hexadecimal WKB or GeoArrow.

    A value that is no point is passed on in `lon`, so that its reject shows it.
    """
    columns = dict(chunk.columns)
    points = columns.pop("point")
    points = getattr(points, "storage", points)  # the plain column beneath an extension type
    if pa.types.is_struct(points.type):
        found = recognise(points.type.names, ColumnChoice({}))
        fields = points.flatten()
        for axis in ("lon", "lat"):
            columns[axis] = fields[found[axis][0]] if axis in found else pa.nulls(len(points))
        return chunk._replace(columns=columns)

    if pa.types.is_binary(points.type) or pa.types.is_large_binary(points.type):
        shapes = shapely.from_wkb(points.to_numpy(zero_copy_only=False), on_invalid="ignore")
        text = pc.if_else(points.is_valid(), "not a point", "")
    else:
        text = pc.replace_substring_regex(pc.utf8_trim_whitespace(points.cast(pa.string())), r"(?i)^SRID=\d+;", "")
        shapes = _parse_points(text)
    lon, lat = (pa.array(axis, from_pandas=True).cast(pa.string()) for axis in coordinates_of(shapes))
    return chunk._replace(columns=columns | {"lon": pc.coalesce(lon, text), "lat": lat})


def coordinates_of(shapes: Array) -> tuple[Array, Array]:
    """Return x and y of each point, and NaN for any other shape. Some programs save a point as a collection of one.

    >>> coordinates_of(shapely.from_wkt(["MULTIPOINT (1 2)", "POINT EMPTY"]))
    (array([ 1., nan]), array([ 2., nan]))
    """
    points = shapely.get_geometry(shapes, 0)
    points[(shapely.get_num_geometries(shapes) != 1) | shapely.is_empty(points)] = None
    return shapely.get_x(points), shapely.get_y(points)


def _parse_points(text: pa.Array) -> Array:
    """Return the shapes of WKT points and of hexadecimal WKB, and None for any other text."""
    values = text.to_numpy(zero_copy_only=False)
    is_wkt = pc.starts_with(text, "point", ignore_case=True).fill_null(False).to_numpy(zero_copy_only=False)
    is_hex = pc.starts_with(text, "0").fill_null(False).to_numpy(zero_copy_only=False)
    shapes = shapely.from_wkt(np.where(is_wkt, values, None), on_invalid="ignore")
    shapes[is_hex] = shapely.from_wkb(values[is_hex], on_invalid="ignore")
    return shapes


def split_trips(chunk: Chunk) -> tuple[Chunk, Array]:
    """Return a chunk with a row for each point of `polyline`, and each point's number within its trip, from 0.

    A polyline is a list such as [[lon, lat], ...], or that list as JSON.
    """
    columns = dict(chunk.columns)
    trips = [_points(trip) for trip in columns.pop("polyline").to_pylist()]
    if "missing" in columns:  # with points left out, the times of the others are unknown
        flags = pc.utf8_lower(pc.utf8_trim_whitespace(columns["missing"].cast(pa.string())))
        columns["missing"] = pc.is_in(flags, pa.array(["true", "1", "yes"]))
    sizes = np.array([len(trip) for trip in trips], np.int64)
    trip_of_point = np.repeat(np.arange(len(trips)), sizes)
    columns = {role: column.take(trip_of_point) for role, column in columns.items()}
    for axis, role in enumerate(("lon", "lat")):
        columns[role] = pa.array([str(point[axis]) for trip in trips for point in trip], pa.string())
    number_in_trip = ranges(np.zeros_like(sizes), sizes)
    return chunk._replace(columns=columns, rows=chunk.rows[trip_of_point]), number_in_trip


def _points(trip: str | list[list[float]] | None) -> list[list[object]]:
    """Return a trip's points. An unreadable trip becomes one bad point, so that its reject shows it."""
    try:
        points = json.loads(trip) if isinstance(trip, str) else trip
        if points and all(isinstance(point, list) and len(point) >= 2 for point in points):
            return list(map(list, points))
    except (ValueError, TypeError, RecursionError):
        pass
    return [[trip or "", ""]]
