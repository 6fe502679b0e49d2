"""List the rows of each cell of one segment. A row is a vehicle in one bin and one slot, however often it passed."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple, Self

import numpy as np

from roadpulse.core.arrays import firsts
from roadpulse.core.compiled import Array, kernel, lean_kernel
from roadpulse.core.periods import HOUR_NAMES, WHOLE_DAY, Cell


class Layout(NamedTuple):
    """How a sighting is packed into one number, the cells of each slot, and the hours within each named period."""

    bins: int
    slots: int
    cells: int
    slot_first: Array
    slot_cells: Array
    period_first: Array
    period_hours: Array

    @classmethod
    def of(cls, cells: Sequence[Cell], bins: int) -> Self:
        """Return the layout for these cells and that many bins. Every slot must lie in one of the cells."""
        return cls._of_cells(tuple(cells))._replace(bins=bins)

    @classmethod
    @lru_cache
    def _of_cells(cls, cells: tuple[Cell, ...]) -> Self:
        by_slot = np.array(sorted((slot, number) for number, cell in enumerate(cells) for slot in cell.slots))
        hours = [(number, cell.slots) for number, cell in enumerate(cells) if cell.period in HOUR_NAMES]
        by_period = [
            [] if cell.period in (*HOUR_NAMES, WHOLE_DAY) else [hour for hour, slots in hours if slots <= cell.slots]
            for cell in cells
        ]
        return cls(
            bins=0,
            slots=int(by_slot[-1, 0]) + 1,
            cells=len(cells),
            slot_first=firsts(np.bincount(by_slot[:, 0])),
            slot_cells=by_slot[:, 1].astype(np.uint32),
            period_first=firsts(np.array([len(numbers) for numbers in by_period])),
            period_hours=np.array([hour for numbers in by_period for hour in numbers], np.int64),
        )

    def pack(self, vehicle: Array, bin_number: Array, slot: Array) -> Array:
        """Return numbers that sort by vehicle, bin and slot."""
        return (vehicle * self.bins + bin_number) * self.slots + slot


class Members(NamedTuple):
    """One segment's recurring cells, and then its bins. The rows are in the order of their vehicles."""

    vehicle_of_row: Array
    first: Array  # cell c has `rows[first[c] : first[c + 1]]`
    rows: Array
    vehicles: Array  # of each cell
    bins: Array  # the number of each cell that is a bin


@kernel
def list_members(packed: Array, layout: Layout, cell_of_bin: Array) -> Members:
    """Return the cells of a segment's sightings. `cell_of_bin` is room to work in, and holds -1 before and after."""
    own = distinct(packed)
    bins = np.empty(len(own), np.int64)
    vehicle_of_row = np.empty(len(own), np.int64)
    bin_cell_of_row, slot_of_row = np.empty(len(own), np.uint32), np.empty(len(own), np.uint32)
    sizes = np.zeros(layout.cells + len(own), np.int64)
    slot_sizes = np.zeros(layout.slots, np.int64)
    count = layout.cells
    for row in range(len(own)):
        vehicle_and_bin, slot = divmod(own[row], layout.slots)
        vehicle_of_row[row], number = divmod(vehicle_and_bin, layout.bins)
        if cell_of_bin[number] < 0:
            cell_of_bin[number] = count
            bins[count - layout.cells] = number
            count += 1
        bin_cell_of_row[row], slot_of_row[row] = cell_of_bin[number], slot
        sizes[cell_of_bin[number]] += 1
        slot_sizes[slot] += 1
    for slot in range(layout.slots):
        for place in range(layout.slot_first[slot], layout.slot_first[slot + 1]):
            sizes[layout.slot_cells[place]] += slot_sizes[slot]

    first = np.zeros(count + 1, np.int64)
    for cell in range(count):
        first[cell + 1] = first[cell] + sizes[cell]
    rows = np.empty(first[-1], np.int64)
    members = Members(vehicle_of_row, first, rows, np.zeros(count, np.int64), bins[: count - layout.cells])
    _list_rows(members, layout, bin_cell_of_row, slot_of_row, first.copy())
    for number in members.bins:
        cell_of_bin[number] = -1
    return members


@lean_kernel
def _list_rows(members: Members, layout: Layout, bin_cell_of_row: Array, slot_of_row: Array, next_free: Array) -> None:
    """Fill `rows` and `vehicles`."""
    for row in range(len(slot_of_row)):
        members.rows[next_free[bin_cell_of_row[row]]] = row
        next_free[bin_cell_of_row[row]] += 1
        for place in range(layout.slot_first[slot_of_row[row]], layout.slot_first[slot_of_row[row] + 1]):
            members.rows[next_free[layout.slot_cells[place]]] = row
            next_free[layout.slot_cells[place]] += 1
    for cell in range(len(members.vehicles)):
        vehicles = 0
        last_vehicle = -1
        for row in members.rows[members.first[cell] : members.first[cell + 1]]:
            vehicles += members.vehicle_of_row[row] != last_vehicle
            last_vehicle = members.vehicle_of_row[row]
        members.vehicles[cell] = vehicles


@kernel
def rows_of(members: Members, cell: int) -> Array:
    """Return the cell's rows, in order."""
    return members.rows[members.first[cell] : members.first[cell + 1]]


@lean_kernel
def vehicles_beside_hours(members: Members, layout: Layout, cell: int, least: int, is_in_hour: Array) -> int:
    """Return the vehicles of a named period outside its hours that have `least` or more; 0 for any other cell.

    `is_in_hour` is room for a flag on each row, and is all false before and after.
    """
    if cell >= layout.cells or layout.period_first[cell] == layout.period_first[cell + 1]:
        return 0
    for hour in layout.period_hours[layout.period_first[cell] : layout.period_first[cell + 1]]:
        if members.vehicles[hour] >= least:
            for row in members.rows[members.first[hour] : members.first[hour + 1]]:
                is_in_hour[row] = True
    vehicles = 0
    last_vehicle = -1
    for row in members.rows[members.first[cell] : members.first[cell + 1]]:
        if not is_in_hour[row] and members.vehicle_of_row[row] != last_vehicle:
            vehicles += 1
            last_vehicle = members.vehicle_of_row[row]
        is_in_hour[row] = False
    return vehicles


@kernel
def distinct(values: Array) -> Array:
    """Return the distinct values in order, in the array's own memory."""
    values.sort()
    count = 0
    for value in values:
        if count == 0 or value != values[count - 1]:
            values[count] = value
            count += 1
    return values[:count]
