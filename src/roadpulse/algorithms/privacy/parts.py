"""The privacy rule for parts of a result, such as the passes on some dates, or those of hired taxis.

A part's cell could be subtracted from the whole's, so the parts continue the sequence of `anonymity.py`. The whole's
published cells come first, and then the cells of each part, the largest part first. A cell is kept if it follows from
those before it, or if any sum or difference with it describes enough vehicles.

This is done for each --min-vehicles from the store's own up to the one that is asked for, each time among the cells
that were kept the time before. So the rule also holds between outputs that were made with any of those values.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self, cast

import numpy as np
import pandas as pd

from roadpulse.algorithms.privacy import blocks, moves, pairs
from roadpulse.algorithms.privacy.anonymity import (
    LEAST_RATED,
    LOWERED_BIN,
    NOTHING_NEW,
    Anonymity,
    Sightings,
    most_cuts_of,
    try_cell,
)
from roadpulse.algorithms.privacy.blocks import Partition
from roadpulse.algorithms.privacy.members import Layout, Members, distinct, list_members, rows_of
from roadpulse.algorithms.privacy.moves import Moves
from roadpulse.core.arrays import firsts
from roadpulse.core.compiled import Array, kernel
from roadpulse.core.periods import Cell

NO_PART = 0  # of a sighting that counts in the whole alone
# Arguments of `try_cell`. For a plain int, numba would compile it once more for each value.
ALWAYS = cast(int, np.int64(0))
IF_IT_FOLLOWS = cast(int, np.int64(NOTHING_NEW))
NO_CUTS = cast(int, np.int64(0))


class _Published(NamedTuple):
    """What the cells so far tell about some rows."""

    partition: Partition
    known: Moves

    @classmethod
    def for_rows(cls, rows: int) -> Self:
        return cls(Partition.for_rows(rows), Moves.empty())


class _Part(NamedTuple):
    """One part of one segment."""

    rows: Array  # of the whole
    members: Members  # whose rows are places in `rows`
    cell_in_whole: Array  # for each of its cells
    anonymity: Array


def anonymity_of_parts(
    sightings: Sightings, part: Array, cells: Sequence[Cell], whole: Anonymity, lowest: int, min_vehicles: int
) -> Anonymity:
    """Return the anonymity, up to `min_vehicles`, of the cells and bins of the parts, beside those of the whole.

    They are safe beside the whole at any --min-vehicles from `lowest` upward. An anonymity under `lowest` only means
    that the cell is withheld.

    `part` numbers each sighting's part from 1, or is NO_PART. In place of a segment, the result has each pair of a
    segment and a part that has a sighting, in the order of segment and then part.

    Four taxis are hired and one is vacant. The four cannot be shown, since the fifth would follow:

    >>> from roadpulse.algorithms.privacy.anonymity import anonymity_of
    >>> day = [Cell("all", "day", frozenset(range(192)))]
    >>> zeros = np.zeros(5, int)
    >>> sightings = Sightings(zeros, np.arange(5), zeros, zeros)
    >>> whole = anonymity_of(sightings, day)
    >>> anonymity_of_parts(sightings, np.array([1, 1, 1, 1, 2]), day, whole, 3, 3).of_cells.tolist()
    [[2], [1]]
    """
    vehicle, _ = pd.factorize(sightings.vehicle, sort=True)
    bin_number, bins = pd.factorize(sightings.bin, sort=True)
    layout = Layout.of(cells, len(bins))
    parts = int(part.max()) + 1
    packed = layout.pack(vehicle * parts + part, bin_number, sightings.slot)
    packed = packed[np.argsort(sightings.segment, kind="stable")]
    sizes = np.bincount(sightings.segment)

    lowered = whole.lowered_bins[np.argsort(whole.lowered_bins["segment"], kind="stable")]
    lowered["bin"] = np.searchsorted(bins, lowered["bin"])
    lowered_first = firsts(np.bincount(lowered["segment"], minlength=len(sizes)))
    pair_count = len(pd.unique((sightings.segment * parts + part)[part != NO_PART]))
    found = Anonymity(np.zeros((pair_count, layout.cells), np.int32), np.zeros(len(packed), LOWERED_BIN))
    every_row, own_rows = _Published.for_rows(sizes.max()), _Published.for_rows(sizes.max())
    whole = Anonymity(whole.of_cells, lowered)
    highest = max(min_vehicles, LEAST_RATED)
    levels = np.arange(np.clip(lowest, LEAST_RATED, highest), highest + 1)
    count = _rate_segments(
        packed, firsts(sizes), layout, parts, whole, lowered_first, levels, every_row, own_rows, found
    )
    lowered = found.lowered_bins[:count]
    lowered["bin"] = bins[lowered["bin"]]
    return Anonymity(found.of_cells, lowered)


@kernel
def _rate_segments(
    packed: Array,
    first: Array,
    layout: Layout,
    parts: int,
    of_whole: Anonymity,
    lowered_first: Array,
    levels: Array,
    every_row: _Published,
    own_rows: _Published,
    found: Anonymity,
) -> int:
    """Fill `found`, and return the number of lowered bins."""
    pair = count = 0
    cell_of_bin = np.full(layout.bins, -1)
    whole_cell_of_bin = np.zeros(layout.bins, np.int64)
    for segment in range(len(first) - 1):
        sightings = packed[first[segment] : first[segment + 1]]
        whole = list_members(sightings, layout, cell_of_bin)  # which leaves the distinct sightings at the front
        part_of_row = _separate_parts(whole, parts)
        anonymity = whole.vehicles.copy()
        for cell in range(layout.cells):
            anonymity[cell] = of_whole.of_cells[segment, cell]
        for cell in range(layout.cells, len(anonymity)):
            whole_cell_of_bin[whole.bins[cell - layout.cells]] = cell
        for lowered in of_whole.lowered_bins[lowered_first[segment] : lowered_first[segment + 1]]:
            anonymity[whole_cell_of_bin[lowered["bin"]]] = lowered["anonymity"]

        own_parts = [
            _list_part(
                sightings, np.flatnonzero(part_of_row == number), layout, cell_of_bin, whole_cell_of_bin, levels[0]
            )
            for number in distinct(part_of_row.copy())
            if number != NO_PART
        ]
        for level in levels:
            if not _rate_parts(whole, anonymity, own_parts, layout, level, every_row, own_rows):
                break
        for part in own_parts:
            count = _save(part, pair, layout, levels[-1], found, count)
            pair += 1
    return count


@kernel
def _separate_parts(whole: Members, parts: int) -> Array:
    """Return each row's part, and take it out of the vehicles' numbers, in which it was packed."""
    part_of_row = whole.vehicle_of_row % parts
    for row in range(len(part_of_row)):
        whole.vehicle_of_row[row] //= parts
    for cell in range(len(whole.vehicles)):
        whole.vehicles[cell] = 0
        last_vehicle = -1
        for row in rows_of(whole, cell):
            whole.vehicles[cell] += whole.vehicle_of_row[row] != last_vehicle
            last_vehicle = whole.vehicle_of_row[row]
    return part_of_row


@kernel
def _list_part(
    sightings: Array, rows: Array, layout: Layout, cell_of_bin: Array, whole_cell_of_bin: Array, lowest: int
) -> _Part:
    members = list_members(sightings[rows], layout, cell_of_bin)
    cell_in_whole = np.arange(len(members.vehicles))
    for cell in range(layout.cells, len(cell_in_whole)):
        cell_in_whole[cell] = whole_cell_of_bin[members.bins[cell - layout.cells]]
    return _Part(rows, members, cell_in_whole, np.minimum(members.vehicles, lowest - 1))


@kernel
def _save(part: _Part, pair: int, layout: Layout, min_vehicles: int, found: Anonymity, count: int) -> int:
    """Add the part to `found`, which has `count` lowered bins. Returns their new number."""
    for cell in range(len(part.anonymity)):
        if cell < layout.cells:
            found.of_cells[pair, cell] = part.anonymity[cell]
        elif part.anonymity[cell] < min_vehicles <= part.members.vehicles[cell]:
            lowered = found.lowered_bins[count]
            lowered["segment"] = pair
            lowered["bin"] = part.members.bins[cell - layout.cells]
            lowered["anonymity"] = part.anonymity[cell]
            count += 1
    return count


@kernel
def _rate_parts(
    whole: Members,
    anonymity: Array,
    parts: list[_Part],
    layout: Layout,
    level: int,
    every_row: _Published,
    own_rows: _Published,
) -> bool:
    """Raise to `level` the anonymity of the cells that can bear it. Returns whether any part had a cell to try."""
    largest_first = [(-len(part.rows), number) for number, part in enumerate(parts) if len(_turns(part, layout, level))]
    if not largest_first:
        return False
    largest_first.sort()
    _start(every_row, whole)
    # With the bins first, there are the fewest moves to keep track of.
    for cell in range(len(anonymity) - 1, -1, -1):
        if anonymity[cell] >= level:
            _try(every_row, whole, rows_of(whole, cell), ALWAYS, NO_CUTS)

    rows_left = whole.first[1:] - whole.first[:-1]  # of each cell of the whole, outside the parts' published cells
    for _, number in largest_first:
        _rate_part(whole, anonymity, rows_left, parts[number], layout, level, every_row, own_rows)
    return True


@kernel
def _rate_part(
    whole: Members,
    anonymity: Array,
    rows_left: Array,
    part: _Part,
    layout: Layout,
    level: int,
    every_row: _Published,
    own_rows: _Published,
) -> None:
    partners = pairs.find_partners(every_row.partition, whole.vehicle_of_row, part.rows)
    _start(own_rows, part.members)
    is_first = True
    for _, _, _, cell in _turns(part, layout, level):
        places = rows_of(part.members, cell)
        in_whole = part.cell_in_whole[cell]
        if len(places) == rows_left[in_whole]:  # it is the whole's cell less those of the other parts
            is_kept = anonymity[in_whole] >= level
        else:
            is_kept = _try(own_rows, part.members, places, IF_IT_FOLLOWS, NO_CUTS)
            if not is_kept:
                if is_first:
                    is_paired = pairs.has_pairs(partners, places, level)
                else:
                    is_paired = pairs.has_enough(partners, own_rows.partition, own_rows.known, places, level)
                needed = ALWAYS if is_paired else level
                is_kept = _try(every_row, whole, part.rows[places], needed, most_cuts_of(layout, cell))
        if is_kept:
            _try(own_rows, part.members, places, ALWAYS, NO_CUTS)
            part.anonymity[cell] = level
            rows_left[in_whole] -= len(places)
            is_first = False


@kernel
def _turns(part: _Part, layout: Layout, level: int) -> list[tuple[int, int, int, int]]:
    """The cells to try, in order: days and hours, named periods and bins, each with the most vehicles first."""
    members = part.members
    turns = [
        (_precedence(layout, cell), -members.vehicles[cell], members.first[cell] - members.first[cell + 1], cell)
        for cell in range(len(members.vehicles))
        if members.vehicles[cell] >= level and part.anonymity[cell] == level - 1
    ]
    turns.sort()
    return turns


@kernel
def _precedence(layout: Layout, cell: int) -> int:
    if cell >= layout.cells:
        return 2
    return int(layout.period_first[cell] < layout.period_first[cell + 1])


@kernel
def _start(published: _Published, members: Members) -> None:
    blocks.start(published.partition, members.vehicle_of_row)
    moves.start(published.known)


@kernel
def _try(published: _Published, members: Members, rows: Array, level: int, most_cuts: int) -> bool:
    """Publish the cell if its bound reaches `level`, and return whether it does."""
    return try_cell(members, published.partition, published.known, rows, level, most_cuts) >= level
