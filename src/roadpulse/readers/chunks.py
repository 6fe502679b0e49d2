"""The form in which every file format hands over its rows."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from roadpulse.readers.doubtful_ids import EntityIds

CHUNK_ROWS = 100_000
SHEET_ROWS = 10**7  # row 7 of the third sheet or layer is row 20,000,007
MEMBER_ROWS = 10**12  # the same for the logs in an archive


class Piece(NamedTuple):
    """A part of a large file: some bytes of delimited text, or some row groups of Parquet."""

    start: int
    end: int  # not included
    rows_above: int


START = Piece(0, 0, 0)  # stands for the first chunk of a large file, so that no reader reads far ahead of that


class BrokenRow(NamedTuple):
    """A row that could not be cut into columns."""

    row: int
    reason: str  # as the table `rejects` gives it, such as "bad_json"
    text: str


class Chunk(NamedTuple):
    """Some rows of one source, with the values as they were written."""

    columns: dict[str, pa.Array]  # by role, such as "time" or "lon"
    rows: np.ndarray  # each row's number, counted from 1 as a spreadsheet would
    time_name: str  # the time column's own name, which may state its zone
    broken: Sequence[BrokenRow] = ()
    crs: str | None = None  # the coordinate system, if the file itself states it
    member: str = ""  # the log's path within its archive
    doubtful_name: str | None = None  # of the file or track, if it gives the vehicle's id but may be an outing's
    entity_ids: EntityIds | None = None  # that stand in for the ids of vehicles
