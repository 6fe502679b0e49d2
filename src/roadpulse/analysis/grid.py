"""Rows of measures as arrays, with one row for each cell and one column for each segment."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from roadpulse.core.compiled import Array


class Positions(NamedTuple):
    """Where each row of a table belongs in a grid. A row that the grid lacks is one past the last."""

    cell: Array
    segment: Array


class Grid:
    """The layout of such arrays: these segment ids, and these cells as (days, period)."""

    def __init__(self, ids: Array, cells: Sequence[tuple[str, str]]) -> None:
        self.ids, self.cells = ids, cells

    def positions(self, rows: pa.Table) -> Positions:
        """The position of each row, by its `days`, `period` and `segment_id`."""
        names = pc.binary_join_element_wise(rows["days"], rows["period"], " ")
        cell = pc.index_in(names, pa.array([" ".join(cell) for cell in self.cells])).fill_null(len(self.cells))
        segment = pc.index_in(rows["segment_id"], pa.array(self.ids)).fill_null(len(self.ids))
        return Positions(cell.to_numpy(), segment.to_numpy())

    def filled(self, positions: Positions, values: Array, empty: float) -> Array:
        """An array with the values at their positions, and `empty` everywhere else."""
        grid = np.full((len(self.cells) + 1, len(self.ids) + 1), empty, values.dtype)
        grid[positions] = values
        return grid[:-1, :-1]
