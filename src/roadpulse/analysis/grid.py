"""Rows of measures as arrays, with one row for each cell and one column for each segment."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from roadpulse.core.compiled import Array
from roadpulse.core.periods import DAY_KINDS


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
        return Positions(cell_numbers(rows, self.cells), _places(rows["segment_id"], self.ids))

    def filled(self, positions: Positions, values: Array, empty: float) -> Array:
        """An array with the values at their positions, and `empty` everywhere else."""
        grid = np.full((len(self.cells) + 1, len(self.ids) + 1), empty, values.dtype)
        grid[positions] = values
        return grid[:-1, :-1]


def cell_numbers(rows: pa.Table, cells: Sequence[tuple[str, str]]) -> Array:
    """The place of each row's `days` and `period` among the cells, or one past the last if they lack it.

    >>> cell_numbers(pa.table({"days": ["all", "all"], "period": ["h09", "day"]}), [("all", "h09")]).tolist()
    [0, 1]
    """
    periods = sorted({period for _, period in cells})
    numbers = np.full((len(DAY_KINDS) + 1, len(periods) + 1), len(cells), np.int32)
    for number, (days, period) in enumerate(cells):
        numbers[DAY_KINDS.index(days), periods.index(period)] = number
    return numbers[_places(rows["days"], DAY_KINDS), _places(rows["period"], periods)]


def _places(values: pa.ChunkedArray, known: Sequence[str] | Array) -> Array:
    return pc.index_in(values, pa.array(known, values.type)).fill_null(len(known)).to_numpy()
