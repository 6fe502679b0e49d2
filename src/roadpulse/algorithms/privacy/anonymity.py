"""The privacy rule: give each cell its anonymity, which is the highest --min-vehicles at which it may be published.

A segment's cells overlap. The whole day less its hours, or an hour less its dated bins, describes the vehicles that are
left over. So the cells are taken one by one, and each gets a lower bound on the vehicles in any sum or difference of it
and those before it. The cell with the highest bound goes next. Any sum or difference of cells whose anonymity is k or
more has a last cell, and thus describes k vehicles or more, or is zero. This holds for every k at once.

Statistical offices call this secondary cell suppression. To withhold the fewest cells is NP-hard, so this is greedy. It
keeps the whole day, gives up a named period before its hours, and otherwise the cells with the fewest vehicles first.
"""

import heapq
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from roadpulse.algorithms.privacy import blocks, moves
from roadpulse.algorithms.privacy.blocks import MOST_CUTS, Partition
from roadpulse.algorithms.privacy.members import Layout, Members, list_members, vehicles_beside_hours
from roadpulse.algorithms.privacy.moves import Moves
from roadpulse.core.arrays import firsts
from roadpulse.core.compiled import Array, kernel, lean_kernel
from roadpulse.core.numbering import numbered
from roadpulse.core.periods import Cell

LOWERED_BIN = np.dtype([("segment", "i8"), ("bin", "i8"), ("anonymity", "i8")])
NOTHING_NEW = np.iinfo(np.int64).max  # the bound of a cell that follows from those before it
NO_CELL = -1
LEAST_RATED = 2  # any lower anonymity is given as 1
USUAL_MIN_VEHICLES = 3  # at which the hours go before the named periods; any order is safe


class Sightings(NamedTuple):
    """Passes or readings, as one array for each thing that matters to privacy. Their order does not matter."""

    segment: Array  # numbered from 0
    vehicle: Array  # any values that can be sorted
    bin: Array
    slot: Array


class Anonymity(NamedTuple):
    """The anonymity of the recurring cells, and of the dated bins."""

    of_cells: Array  # by segment and cell; 0 for an empty cell
    lowered_bins: Array  # of LOWERED_BIN; the anonymity of any other bin is its number of vehicles


def anonymity_of(sightings: Sightings, cells: Sequence[Cell]) -> Anonymity:
    """Return the anonymity of every cell and bin.

    Four vehicles drive in bin 8 and one in bin 9. The day and bin 8 cannot both be shown, as bin 9 would follow:

    >>> bins = np.array([8, 8, 8, 8, 9])
    >>> day = Cell("all", "day", frozenset(range(192)))
    >>> found = anonymity_of(Sightings(np.zeros(5, int), np.arange(5), bins, slot=4 * bins), [day])
    >>> found.of_cells.tolist(), found.lowered_bins.tolist()
    ([[5]], [(0, 8, 1)])
    """
    # Sorted numbers make the result the same whatever the order of the rows, and whatever other segments there are.
    vehicle, _ = numbered(sightings.vehicle, sort=True)
    bin_number, bins = numbered(sightings.bin, sort=True)
    layout = Layout.of(cells, len(bins))
    packed = layout.pack(vehicle, bin_number, sightings.slot)[np.argsort(sightings.segment, kind="stable")]
    sizes = np.bincount(sightings.segment)
    found = Anonymity(np.zeros((len(sizes), layout.cells), np.int32), np.zeros(len(packed), LOWERED_BIN))
    count = _rate_segments(packed, firsts(sizes), layout, Partition.for_rows(sizes.max()), Moves.empty(), found)
    lowered = found.lowered_bins[:count]
    lowered["bin"] = bins[lowered["bin"]]
    return Anonymity(found.of_cells, lowered)


@kernel
def _rate_segments(
    packed: Array, first: Array, layout: Layout, partition: Partition, known: Moves, found: Anonymity
) -> int:
    """Fill `found`, and return the number of lowered bins."""
    count = 0
    cell_of_bin = np.full(layout.bins, -1)
    for segment in range(len(first) - 1):
        members = list_members(packed[first[segment] : first[segment + 1]], layout, cell_of_bin)
        blocks.start(partition, members.vehicle_of_row)
        moves.start(known)
        anonymity = _rate_cells(members, layout, partition, known)
        for cell in range(layout.cells):
            found.of_cells[segment, cell] = anonymity[cell]
        for cell in range(layout.cells, len(anonymity)):
            if anonymity[cell] < members.vehicles[cell]:
                lowered = found.lowered_bins[count]
                lowered["segment"] = segment
                lowered["bin"] = members.bins[cell - layout.cells]
                lowered["anonymity"] = anonymity[cell]
                count += 1
    return count


@kernel
def _rate_cells(members: Members, layout: Layout, partition: Partition, known: Moves) -> Array:
    """Return each cell's anonymity. A bound is worked out anew only when its cell comes first."""
    anonymity = np.minimum(members.vehicles, 1)
    is_in_hour = np.zeros(len(members.vehicle_of_row), np.bool_)
    waiting = [
        _turn_of(members, layout, cell, is_in_hour)
        for cell in range(len(anonymity))
        if members.vehicles[cell] >= LEAST_RATED
    ]
    heapq.heapify(waiting)
    last_cell = NO_CELL
    while waiting:
        negative_level, negative_size, first_row, cell = heapq.heappop(waiting)
        level = -negative_level
        bound = _try_in_turn(members, layout, partition, known, cell, last_cell, level)
        if bound >= level:
            anonymity[cell] = level
            last_cell = cell
        elif bound >= LEAST_RATED:
            heapq.heappush(waiting, (-bound, negative_size, first_row, cell))
    return anonymity


@lean_kernel
def _turn_of(members: Members, layout: Layout, cell: int, is_in_hour: Array) -> tuple[int, int, int, int]:
    """Return what the cells are sorted by. Of two with one bound the larger goes first, and equal cells go together."""
    rows = members.rows[members.first[cell] : members.first[cell + 1]]
    if 0 < vehicles_beside_hours(members, layout, cell, USUAL_MIN_VEHICLES, is_in_hour) < USUAL_MIN_VEHICLES:
        return -min(members.vehicles[cell], USUAL_MIN_VEHICLES), 0, int(rows[0]), cell
    return -members.vehicles[cell], -len(rows), int(rows[0]), cell


@lean_kernel
def _try_in_turn(
    members: Members, layout: Layout, partition: Partition, known: Moves, cell: int, last_cell: int, level: int
) -> int:
    """Do what `try_cell` does, which takes no work if the cell that was published last has the same rows."""
    first = members.first
    rows = members.rows[first[cell] : first[cell + 1]]
    if last_cell != NO_CELL and _are_same(rows, members.rows[first[last_cell] : first[last_cell + 1]]):
        return NOTHING_NEW
    return try_cell(members, partition, known, rows, level, most_cuts_of(layout, cell))


@lean_kernel
def most_cuts_of(layout: Layout, cell: int) -> int:
    """A segment has too many bins to go through all of its rows for each."""
    return MOST_CUTS if cell < layout.cells else 0


@lean_kernel
def _are_same(rows: Array, others: Array) -> bool:
    place = 0
    while len(rows) == len(others) and place < len(rows) and rows[place] == others[place]:
        place += 1
    return place == len(rows)


@lean_kernel
def try_cell(members: Members, partition: Partition, known: Moves, rows: Array, level: int, most_cuts: int) -> int:
    """Return the cell's bound, and count the cell as published if that reaches `level`."""
    blocks.mark(partition, rows)
    bound = max(blocks.vehicles_in_cuts(partition), moves.vehicles_in_moves(known, partition))
    if 0 < bound < level and most_cuts:
        bound = max(bound, blocks.vehicles_in_best_choice(partition, len(members.vehicle_of_row), most_cuts))
    if bound == 0:
        bound = partition.counts[0]["fewest_vehicles"] if moves.touches_untracked(partition) else NOTHING_NEW
    if bound >= level:
        blocks.split(partition, rows)
        moves.publish(known, partition)
    blocks.unmark(partition)
    return bound
