"""Snap the rows of files to the roads, and shape the result for the format that it is saved in."""

from collections.abc import Sequence
from dataclasses import dataclass

import geopandas as gpd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import shapely

from roadpulse.api.matching import THREADS, Job, as_lines, with_points
from roadpulse.core.compiling import telling_of_compiling
from roadpulse.core.schemas import LONG, REAL, TEXT
from roadpulse.core.settings import Settings
from roadpulse.readers.files import find_sources
from roadpulse.readers.frames import sample_of
from roadpulse.readers.overlap import check_overlap
from roadpulse.readers.whole_files import read_whole_files
from roadpulse.stages.snapping import Matched, match_parsed, refuse_clash

# Text becomes a number only if nothing is lost: not a zero in front, and no digit of a long id.
WHOLE_NUMBER = r"^(0|-?[1-9]\d{0,14})$"
REAL_NUMBER = rf"{WHOLE_NUMBER}|^-?(0|[1-9]\d{{0,14}})\.\d+$"
RESERVED_NAMES = {"gpkg": ("geometry", "geom", "fid")}  # by format; the others reserve only the first


@dataclass(frozen=True)
class MatchedFiles:
    """The rows of some files, and their result. A method's `kind` is one of `tabular.FORMATS`."""

    rows: pa.Table
    points: pa.Table
    vehicle_ids: pa.Array  # of each row, as text
    matched: Matched

    def table(self, kind: str) -> pd.DataFrame:
        """Every row with its place. Except for CSV, that place is also its shape, and numbers are not left as text."""
        reserved = RESERVED_NAMES.get(kind, ("geometry",))
        names = [f"input_{name}" if name.casefold() in reserved else name for name in self.rows.column_names]
        columns = self.rows.columns if kind == "csv" else list(map(_as_numbers, self.rows.columns))
        own = pa.table(columns, names).to_pandas(types_mapper=_nullable)
        rows = with_points(own, self.points)
        if kind == "csv":
            return rows
        lon, lat = (self.points.column(index).to_numpy() for index in (2, 3))
        return gpd.GeoDataFrame(rows, geometry=np.where(np.isnan(lon), None, shapely.points(lon, lat)), crs="EPSG:4326")

    def paths(self, kind: str) -> pd.DataFrame:
        """The driven paths. CSV has no shapes, so there a line is the text `wkt`."""
        lines = as_lines(self.matched.paths(self.vehicle_ids))
        return lines.assign(wkt=lines.geometry.to_wkt(rounding_precision=7)) if kind == "csv" else lines

    def counts(self) -> list[tuple[str, int]]:
        """The number of rows with each status, the commonest first."""
        return list(self.points.column(-1).to_pandas().value_counts().items())


def match_files(inputs: Sequence[str], map_file: str, settings: Settings, prefix: str) -> MatchedFiles:
    """Match the files together, so that a vehicle may be in several. Raises if they are misread or miss the map.

    Example:
        match_files(["logs/"], "city.osm.pbf", Settings(), prefix="").table("gpkg")
    """
    with telling_of_compiling():
        job = Job.of(map_file, settings)
        sources, _ = find_sources(inputs, named_by_file=True)  # a file may turn out to have no vehicle column
        rows, parsed = read_whole_files(sources, job.options)
        refuse_clash(rows.column_names, prefix, ignore_case=True)
        check_overlap(sample_of(parsed.raw), job.roads, settings.crs)
        matched = match_parsed(parsed, job.roads, job.threshold_s, THREADS)
    fix_of_row = pc.index_in(np.arange(len(rows)), parsed.raw["row"].combine_chunks())
    vehicle_ids = parsed.raw["vehicle_id"].take(fix_of_row).combine_chunks()
    return MatchedFiles(rows, matched.points(len(rows), prefix), vehicle_ids, matched)


def _as_numbers(column: pa.ChunkedArray) -> pa.ChunkedArray:
    if column.type != TEXT:
        return column
    values = pc.if_else(pc.equal(column, ""), None, column)
    for pattern, kind in ((WHOLE_NUMBER, LONG), (REAL_NUMBER, REAL)):
        if pc.all(pc.match_substring_regex(values, pattern)).as_py():
            return values.cast(kind)
    return column


def _nullable(kind: pa.DataType) -> object:
    """Otherwise a gap would turn whole numbers into floats, and flags into objects."""
    if pa.types.is_integer(kind):
        return pd.UInt64Dtype() if kind == pa.uint64() else pd.Int64Dtype()
    return pd.BooleanDtype() if pa.types.is_boolean(kind) else None
