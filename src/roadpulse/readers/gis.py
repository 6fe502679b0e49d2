"""Read the layers of points in GeoPackage, shapefile, FlatGeobuf, GeoJSON and KML files, through GDAL."""

import json
import math
import re
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import shapely

from roadpulse.core.errors import InputError
from roadpulse.readers.chunks import CHUNK_ROWS, SHEET_ROWS, BrokenRow, Chunk
from roadpulse.readers.columns import BY_FILE, POSITION_FORMS, ColumnChoice, assign, recognise
from roadpulse.readers.documents import open_text, read_whole
from roadpulse.readers.files import parts_of, vehicle_of
from roadpulse.readers.shapes import coordinates_of

# The first GeoJSON standard let a file give its coordinate system as an address, which GDAL would fetch.
LINKED_CRS = re.compile(rb'"crs"\s*:\s*\{[^{}]*(\{[^{}]*\}[^{}]*)?"type"\s*:\s*"(link|url)', re.IGNORECASE)
ONE_FEATURE = re.compile(rb'\s*\{(?!.*"features").*\}\s*')
RECORD_SEPARATOR = b"\x1e"  # in a sequence it may stand before each feature, which may then span lines
# Left to itself, GDAL takes any text like a date for one: it drops "PM", and reads 01/07/13 as a day of 2001.
GEOJSON_OPTIONS = {"DATE_AS_STRING": "YES", "FLATTEN_NESTED_ATTRIBUTES": "YES", "NESTED_ATTRIBUTE_SEPARATOR": "."}


class NoLog(InputError):
    """A layer holds something other than fixes."""


def read_geojson(path: str, choice: ColumnChoice, encoding: str) -> Iterator[Chunk]:
    """Yield the points of a GeoJSON collection, or of a sequence with one feature on each line."""
    content = read_whole(path, open_text(path, encoding)).decode("utf-8-sig").encode()
    if LINKED_CRS.search(content):
        raise InputError(f"{path} gives its coordinate system as a link; take that out, and name it with --crs.")
    if content.startswith(RECORD_SEPARATOR):
        content = content[1:].replace(b"\n", b" ").replace(RECORD_SEPARATOR, b"\n")
    if ONE_FEATURE.fullmatch(content.lstrip().partition(b"\n")[0]):
        yield from _read_sequence(path, choice, content.split(b"\n"))
    elif content.lstrip().startswith(b"["):
        yield from read_layers(path, choice, _collection_of(content), **GEOJSON_OPTIONS)
    elif content.strip():
        yield from read_layers(path, choice, content, **GEOJSON_OPTIONS)


def _read_sequence(path: str, choice: ColumnChoice, lines: list[bytes]) -> Iterator[Chunk]:
    """GDAL's own reader of sequences takes no options, so the whole features are made into a collection."""
    features: dict[int, bytes] = {}  # by row
    broken: list[BrokenRow] = []
    for row, line in enumerate(lines, 1):
        if _is_feature(line):
            features[row] = line
        elif line.strip():
            broken.append(BrokenRow(row, "cut_line" if row == len(lines) else "bad_json", line.decode()))
    rows = np.array(list(features), np.int64)
    collection = _collection_of(b"[" + b",".join(features.values()) + b"]")
    for chunk in read_layers(path, choice, collection, **GEOJSON_OPTIONS):
        yield chunk._replace(rows=rows[chunk.rows - 1])
    if broken:
        yield Chunk({}, np.zeros(0, np.int64), "", broken)


def _is_feature(line: bytes) -> bool:
    try:
        value = json.loads(line)
    except (ValueError, RecursionError):
        return False
    return isinstance(value, dict) and value.get("type") == "Feature"


def _collection_of(array: bytes) -> bytes:
    return b'{"type": "FeatureCollection", "features": ' + array + b"}"


def read_layers(path: str, choice: ColumnChoice, content: bytes | None = None, **options: str) -> Iterator[Chunk]:
    """Yield the features of each layer that has a time, in its own coordinate system. Others, such as depots, are left.

    `content` stands in for the file, and `options` are GDAL's for opening it.
    """
    import pyogrio  # noqa: PLC0415 - slow to load, and seldom needed

    endings = {Path(part).suffix.lower() for part in parts_of(path)}
    if ".shp" in endings and not {".shx", ".dbf"} <= endings:
        raise InputError(f"{path} is only a part of a shapefile; put its .shx and .dbf files beside it.")
    skipped: list[NoLog] = []
    last_row = 0
    try:
        with warnings.catch_warnings(action="ignore"):  # GDAL's remarks, such as on an ending that it did not expect
            layers = pyogrio.list_layers(content or path)
        for number, (layer, _) in enumerate(layers):
            name = vehicle_of(path) if layer.startswith("pyogrio_") else layer  # its name for one that has none
            rows_above = math.ceil(last_row / SHEET_ROWS) * SHEET_ROWS
            with _open_layer(content or path, number, options) as (meta, batches):
                try:
                    for chunk in _read_layer(path, name, meta, batches, choice):
                        last_row = rows_above + int(chunk.rows[-1])
                        yield chunk._replace(rows=rows_above + chunk.rows)
                except NoLog as problem:
                    skipped.append(problem)
    except (pyogrio.errors.DataSourceError, pyogrio.errors.DataLayerError) as problem:
        cause = re.sub(r"/vsimem/[^\s']*", path, str(problem)).partition("; It might help")[0].rstrip(".")
        raise InputError(f"Cannot read {path}: {cause}.") from problem
    if skipped and not last_row:
        raise skipped[0]


@contextmanager
def _open_layer(file: str | bytes, layer: int, options: dict[str, str]) -> Iterator[tuple[dict[str, Any], Any]]:
    """Times come as text, so that those with a zone and those without stay apart."""
    import pyogrio  # noqa: PLC0415

    opened = pyogrio.open_arrow(
        file, layer, batch_size=CHUNK_ROWS, use_pyarrow=True, datetime_as_string=True, **options
    )
    with ExitStack() as stack:
        with warnings.catch_warnings(action="ignore"):
            meta_and_batches = stack.enter_context(opened)
        yield meta_and_batches


def _read_layer(path: str, layer: str, meta: dict[str, Any], batches: Any, choice: ColumnChoice) -> Iterator[Chunk]:
    geometry = (meta["geometry_name"] or "wkb_geometry") if meta["geometry_type"] else None
    is_position_chosen = any(role in choice.names for form in POSITION_FORMS for role in form)
    if geometry and not is_position_chosen:
        choice = choice.with_defaults(point=geometry)
    header = batches.schema.names
    names: dict[str, str] = {}
    rows_read = 0
    for batch in filter(len, batches):
        if not names:
            names = _find_names(path, header, batch, geometry, choice)
        columns = {role: _plain(batch[name]) for role, name in names.items()}
        crs = None
        if geometry and names.get("point") == geometry:
            columns["point"] = pa.StructArray.from_arrays(coordinates_of(_shapes(batch[geometry])), ["lon", "lat"])
            crs = None if "undefined" in (meta["crs"] or "").lower() else meta["crs"]
        if choice.named_by_part:
            columns["vehicle_id"] = pa.repeat(layer, len(batch))
        yield Chunk(columns, np.arange(rows_read, rows_read + len(batch)) + 1, names["time"], crs=crs)
        rows_read += len(batch)


def _find_names(
    path: str, header: list[str], first: pa.RecordBatch, geometry: str | None, choice: ColumnChoice
) -> dict[str, str]:
    """Return the name of the column for each role. Raise NoLog if the layer has no points or no times."""
    if geometry and choice.names.get("point") == geometry:
        dimensions = shapely.get_dimensions(_shapes(first[geometry]))
        if dimensions.max() > 0 and not (dimensions == 0).any():
            raise NoLog(f"{path} holds lines or areas; a log needs a point with a time for each fix.")
    # GDAL gives every KML layer a "timestamp", which must not compete with a column that holds the times.
    is_unused = "timestamp" in header and first["timestamp"].null_count == len(first)
    header = [name for name in header if not (name == "timestamp" and is_unused)]
    if "timestamp" in header and "altitudeMode" in header:
        choice = choice.with_defaults(time="timestamp")
    found = recognise(header, choice)
    try:
        return {role: header[index] for role, index in assign(header, choice, path).items()}
    except InputError as problem:
        if "time" not in found or ("point" not in found and "lon" not in found):
            raise NoLog(str(problem)) from None
        if BY_FILE in str(problem):  # that would merge the layers
            raise InputError(f"{str(problem).rstrip('.')}, or each layer's with vehicle_id=@layer.") from None
        raise


def _shapes(wkb: pa.Array) -> Any:
    return shapely.from_wkb(getattr(wkb, "storage", wkb).to_numpy(zero_copy_only=False), on_invalid="ignore")


def _plain(column: pa.Array) -> pa.Array:
    """A shapefile holds a long id as a real number, whose text would be 3.52094081234567e+14."""
    if pa.types.is_float64(column.type):
        is_whole = pc.and_(pc.equal(pc.floor(column), column), pc.less(pc.abs(column), 2.0**53))
        if pc.all(is_whole).as_py():
            return column.cast(pa.int64())
    return getattr(column, "storage", column)
