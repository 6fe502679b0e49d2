"""Snap the rows of files to the roads, and shape the result for the format that it is saved in."""

from collections.abc import Sequence
from dataclasses import dataclass

import geopandas as gpd
import numpy as np
import pandas as pd
import pyarrow as pa
import shapely

from roadpulse.api.matching import THREADS, Job, as_lines, with_points
from roadpulse.core.compiling import telling_of_compiling
from roadpulse.core.schemas import TEXT
from roadpulse.core.settings import Settings
from roadpulse.readers.files import Source
from roadpulse.readers.frames import sample_of
from roadpulse.readers.overlap import check_overlap
from roadpulse.readers.value_forms import as_numbers
from roadpulse.readers.whole_files import WholeFiles, read_whole_files
from roadpulse.stages.snapping import Matched, match_parsed, refuse_clash

RESERVED_NAMES = {"gpkg": ("geometry", "geom", "fid")}  # by format; the others reserve only the first


@dataclass(frozen=True)
class MatchedFiles:
    """The rows of some files, and their result. A method's `kind` is one of `tabular.FORMATS`."""

    files: WholeFiles
    points: pa.Table
    matched: Matched

    def table(self, kind: str) -> pd.DataFrame:
        """Every row with its place. Except in CSV, that place is also its shape."""
        reserved = RESERVED_NAMES.get(kind, ("geometry",))
        names = [f"input_{name}" if name.casefold() in reserved else name for name in self.files.rows.column_names]
        columns = [self._typed(column, kind) for column in self.files.rows.columns]
        own = pa.table(columns, names).to_pandas(types_mapper=_nullable)
        rows = with_points(own, self.points)
        if kind == "csv":
            return rows
        lon, lat = (self.points.column(index).to_numpy() for index in (2, 3))
        return gpd.GeoDataFrame(rows, geometry=np.where(np.isnan(lon), None, shapely.points(lon, lat)), crs="EPSG:4326")

    def paths(self, kind: str) -> pd.DataFrame:
        """The driven paths. CSV has no shapes, so there a line is the text `wkt`."""
        lines = as_lines(self.matched.paths(self._typed(self.files.vehicle_ids, kind)))
        return lines.assign(wkt=lines.geometry.to_wkt(rounding_precision=7)) if kind == "csv" else lines

    def counts(self) -> list[tuple[str, int]]:
        """The number of rows with each status, the commonest first."""
        return list(self.points.column(-1).to_pandas().value_counts().items())

    def _typed(self, column: pa.ChunkedArray, kind: str) -> pa.ChunkedArray:
        if kind == "csv" or not self.files.is_text or column.type != TEXT:
            return column
        return as_numbers(column)


def match_files(sources: Sequence[Source], map_file: str, settings: Settings, prefix: str) -> MatchedFiles:
    """Match the files together, so that a vehicle may be in several. Raises if they are misread or miss the map.

    Example:
        sources, _ = find_sources(["logs/"], named_by_file=True)
        match_files(sources, "city.osm.pbf", Settings(), prefix="").table("gpkg")
    """
    with telling_of_compiling():
        job = Job.of(map_file, settings)
        files = read_whole_files(sources, job.options)
        refuse_clash(files.rows.column_names, prefix, ignore_case=True)
        check_overlap(sample_of(files.parsed.raw), job.roads, settings.crs)
        matched = match_parsed(files.parsed, job.roads, job.threshold_s, THREADS)
    return MatchedFiles(files, matched.points(len(files.rows), prefix), matched)


def _nullable(kind: pa.DataType) -> object:
    """Otherwise a gap would turn whole numbers into floats, and flags into objects."""
    if pa.types.is_integer(kind):
        return pd.UInt64Dtype() if kind == pa.uint64() else pd.Int64Dtype()
    return pd.BooleanDtype() if pa.types.is_boolean(kind) else None
