"""A spatial index that finds the pieces of road near a point. A piece is the straight line between two map points.

It is a uniform grid, laid out for a globe: each row of cells circles the earth, and rows have fewer cells toward the
poles, so that every cell is about 60 m square. Only cells that hold a road take memory. An entry says that one piece
crosses one cell, and the entries are sorted by row and then column.

To search, take the rows from `rows_near`, each row's entries from `entries_near`, and their pieces from `piece_at`.
"""

import math
from typing import NamedTuple

import numpy as np

from roadpulse.algorithms.roads.network import Graph
from roadpulse.core.arrays import firsts, ranges
from roadpulse.core.compiled import Array, lean_kernel
from roadpulse.core.geometry import to_lon_lat
from roadpulse.core.prefetch import prefetch

CELL_M = 60.0
SAMPLE_M = 20.0  # a piece is entered in the cells of points that are at most this far apart
METRES_PER_DEGREE = 110_500.0  # of latitude: the least anywhere, so that a search never falls short
ROWS_PER_DEGREE = METRES_PER_DEGREE / CELL_M
ROWS = int(180 * ROWS_PER_DEGREE) + 1
COLUMN_BITS = 32  # a cell's number holds its row above its column
PIECES_PER_BATCH = 200_000  # bounds the memory that the samples take
POLAR_REACHES = 8  # a row that is shorter than this many search radii is searched whole


class Entries(NamedTuple):
    """Some entries of one row. At the antimeridian they run past the row's end, and `piece_at` wraps them round."""

    first: int
    end: int
    row_first: int
    row_end: int


def build_grid(xyz: Array, point_link: Array) -> tuple[Array, Array, Array, Array]:
    """Index the pieces between consecutive points of each link. `xyz` has shape (points, 3).

    Returns the offsets of each row's entries, the number of columns in each row, the column of each entry, and the
    first point of each entry's piece.
    """
    piece = np.flatnonzero(point_link[1:] == point_link[:-1])
    length_m = np.linalg.norm(xyz[piece + 1] - xyz[piece], axis=1)
    samples = np.ceil(length_m / SAMPLE_M).astype(np.int64).clip(1)
    row_lat = (np.arange(ROWS) + 0.5) / ROWS_PER_DEGREE - 90
    row_columns = np.maximum(360 * ROWS_PER_DEGREE * np.cos(np.radians(row_lat)), 1).astype(np.int32)
    parts = []
    for first in range(0, len(piece), PIECES_PER_BATCH):
        batch = slice(first, first + PIECES_PER_BATCH)
        parts.append(_cells_crossed(xyz, piece[batch], samples[batch], row_columns))
    cell, point = np.concatenate(parts, axis=1)
    order = np.argsort(cell, kind="stable")
    row, column = np.divmod(cell[order], 1 << COLUMN_BITS)
    row_first = firsts(np.bincount(row, minlength=ROWS))
    return row_first, row_columns, column.astype(np.int32), point[order].astype(np.uint32)


def _cells_crossed(xyz: Array, piece: Array, samples: Array, row_columns: Array) -> Array:
    """The entries of some pieces, as an array of shape (2, entries): the cell's number, and the piece's first point."""
    sample_number = ranges(np.zeros_like(samples), samples)
    share = (sample_number + 0.5) / np.repeat(samples, samples)
    point = np.repeat(piece, samples)
    lon, lat = to_lon_lat(xyz[point] + share[:, None] * (xyz[point + 1] - xyz[point]))
    row = ((lat + 90) * ROWS_PER_DEGREE).astype(np.int64)
    columns = row_columns[row]
    column = ((lon + 180) / 360 * columns).astype(np.int64) % columns
    cell = (row << COLUMN_BITS) + column
    is_new = np.concatenate([[True], (cell[1:] != cell[:-1]) | (point[1:] != point[:-1])])
    return np.stack([cell[is_new], point[is_new]])


@lean_kernel
def rows_near(lat: float, radius_m: float) -> tuple[int, int]:
    """Return the first row that may hold a road within the radius of a latitude, and the row after the last."""
    middle = (lat + 90) * ROWS_PER_DEGREE
    reach = _reach_in_cells(radius_m)
    return max(int(middle - reach), 0), min(int(middle + reach) + 1, ROWS)


@lean_kernel
def entries_near(graph: Graph, row: int, lon: float, radius_m: float) -> Entries:
    """Return the entries of a row that may lie within the radius of a longitude."""
    row_first = graph.row_first[row]
    row_end = graph.row_first[row + 1]
    columns = graph.row_columns[row]
    middle = (lon + 180) / 360 * columns
    reach = _reach_in_cells(radius_m)
    if columns < POLAR_REACHES * reach:
        return Entries(row_first, row_end, row_first, row_end)

    west = math.floor(middle - reach)
    east = math.floor(middle + reach)
    if west < 0 or east >= columns:
        west %= columns
        east %= columns
    wraps = east < west
    first = first_at_least(graph.cell_column, row_first, row_end, west)
    end = row_first if wraps else first
    while end < row_end and graph.cell_column[np.uintp(end)] <= east:
        _prefetch_piece(graph, graph.cell_point[np.uintp(end)])
        end += 1
    if wraps:
        end += row_end - row_first
    return Entries(first, end, row_first, row_end)


@lean_kernel
def piece_at(graph: Graph, entries: Entries, entry: int) -> int:
    """Return the first point of the piece for one of the entries that `entries_near` gave."""
    if entry >= entries.row_end:
        entry = entry - entries.row_end + entries.row_first
    return graph.cell_point[np.uintp(entry)]


@lean_kernel
def _prefetch_piece(graph: Graph, point: int) -> None:
    prefetch(graph.point_xyz, point)
    prefetch(graph.point_link, point)
    prefetch(graph.point_along_m, point)


@lean_kernel
def _reach_in_cells(radius_m: float) -> float:
    """A piece may come half a sample's spacing nearer than the cell in which it is entered."""
    return (radius_m + SAMPLE_M / 2) / CELL_M


@lean_kernel
def first_at_least(values: Array, low: int, high: int, wanted: int) -> int:
    """Return the first index from `low` up to `high` whose value is at least `wanted`, or else `high`.

    The values are sorted, as for `np.searchsorted`. Each step picks a quarter by adding up three comparisons. It does
    not branch on them, because a processor would guess those branches wrong half the time.
    """
    size = high - low
    while size > 3:
        quarter = size >> 2
        passed = 0
        for part in range(1, 4):
            passed += values[np.uintp(low + part * quarter - 1)] < wanted
        low += passed * quarter
        size -= 3 * quarter
    passed = 0
    for index in range(low, low + size):
        passed += values[np.uintp(index)] < wanted
    return low + passed
