"""Add passes up by segment and time, with exact percentiles and exact counts of distinct vehicles.

A pass is one vehicle's drive over one segment. It counts in one bin (a stretch of the calendar, such as 08:00 to 09:00
on 3 May) and in several cells (recurring times of the week, such as the weekday morning peak).

This is a sort-based aggregation. The passes are sorted once, by segment and then vehicle, and that one order serves
every bin and cell. Percentiles are interpolated linearly, as NumPy and pandas do by default.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from roadpulse.core.arrays import firsts
from roadpulse.core.compiled import Array, Record, kernel, lean_kernel
from roadpulse.core.periods import DAY_SLOTS, Cell

# Distance and time are whole millimetres and milliseconds, which add up to the same in any order.
PASS = np.dtype(
    [
        ("segment_id", "<i8"),
        ("vehicle", "<i8"),  # a hash of its id
        ("mm", "<u4"),
        ("ms", "<u4"),
        ("bin", "<i4"),  # when its bin starts, in minutes since 1970
        ("slot", "u1"),  # its quarter hour: those of a weekday come first, and then those of a weekend day
        ("flags", "u1"),
        ("leg_s", "<u2"),  # the longest time between two fixes that touches it, or 0 if that is not known
    ]
)
# The bits of `flags`.
WHOLE = 1  # the pass covers at least half of the segment, so it has a speed of its own
DENSE = 2  # its fixes were close in time

_COMMON_FIELDS = [
    ("segment_id", "i8"),
    ("key", "i8"),  # the bin's start, or the cell's number
    ("passes", "i8"),
    ("vehicles", "i8"),
    ("mm", "i8"),
    ("ms", "i8"),
    ("whole", "i8"),  # how many of the passes are WHOLE
    ("last_vehicle", "i8"),  # of the pass that was added last
]
BIN = np.dtype(
    [
        *_COMMON_FIELDS,
        ("speeds", "i8"),  # the sum of the whole passes' speeds, in tenths of a km/h
        ("squares", "i8"),  # the sum of the squares of those speeds
    ]
)
CELL = np.dtype(
    [
        *_COMMON_FIELDS,
        ("dense", "i8"),  # how many of the passes are DENSE
        ("leg_s", "i8"),  # the sum of the passes' longest legs
        ("squares", "f8"),  # the sum of the squared milliseconds that each pass took beyond the cell's mean speed
        ("p15", "f8"),  # percentiles of the whole passes' speeds, in km/h
        ("p50", "f8"),
        ("p85", "f8"),
        ("slow_kmh", "f8"),  # the speed at the 95th percentile of the travel times
        ("chosen_kmh", "f8"),  # the percentile that the caller asked for
    ]
)
FASTEST_TENTHS_KMH = 5000  # a faster pass counts as 500 km/h in a bin's standard deviation
NO_SPEED = -1.0  # in place of the speed of a pass that is not WHOLE


class SortedPasses(NamedTuple):
    """PASS records, sorted by segment and then vehicle. Segment k has the rows first[k] up to first[k + 1].

    In this order a vehicle is new to a bin or cell exactly if it differs from the one that was added last.
    """

    passes: Array
    first: Array

    @classmethod
    def of(cls, passes: Array) -> Self:
        """Return the passes sorted. Segments and vehicles come in the order of their first appearance.

        >>> passes = np.zeros(3, PASS)
        >>> passes["segment_id"] = [7, 5, 7]
        >>> ordered = SortedPasses.of(passes)
        >>> ordered.passes["segment_id"].tolist(), ordered.first.tolist()
        ([7, 7, 5], [0, 2, 3])
        """
        segment, _ = pd.factorize(passes["segment_id"])
        vehicle, _ = pd.factorize(passes["vehicle"])
        order = np.argsort(segment * (vehicle.max() + 1) + vehicle)
        # On records, `take` is about ten times as fast as `passes[order]`.
        return cls(passes.take(order), firsts(np.bincount(segment)))


def sum_bins(ordered: SortedPasses) -> Array:
    """Return one BIN record for each segment and bin that has a pass.

    Example:
        bins = sum_bins(SortedPasses.of(passes))
        3.6 * bins["mm"] / bins["ms"]  # the speed of each, in km/h
    """
    bin_number, _ = pd.factorize(ordered.passes["bin"])
    return _sum_bins(ordered.passes, ordered.first, bin_number)


def sum_cells(ordered: SortedPasses, cells: Sequence[Cell], percentile: int) -> Array:
    """Return one CELL record for each segment and cell that has a pass. Its `key` is the cell's place in `cells`.

    `percentile`, from 0 to 100, chooses the percentile of the speeds that goes into `chosen_kmh`.

    Example:
        sums = sum_cells(SortedPasses.of(passes), cells_of(None), 85)
        sums["p50"]  # the median speed of each, in km/h
    """
    cells_by_slot = []
    for slot in range(2 * DAY_SLOTS):
        cells_by_slot.append([number for number, cell in enumerate(cells) if slot in cell.slots])
    cells_per_slot = np.array([len(numbers) for numbers in cells_by_slot])
    slot_cells = np.concatenate(cells_by_slot).astype(np.int64)

    most_rows_per_segment = np.minimum(np.diff(ordered.first) * cells_per_slot.max(), len(cells))
    totals = np.zeros(most_rows_per_segment.sum(), CELL)
    count = _sum_cells(ordered.passes, ordered.first, firsts(cells_per_slot), slot_cells, percentile / 100, totals)
    return totals[:count]


@kernel
def _sum_bins(passes: Array, first: Array, bin_number: Array) -> Array:
    totals = np.zeros(len(passes), BIN)
    row_of_bin = np.full(bin_number.max() + 1, -1)
    count = 0
    for segment in range(len(first) - 1):
        first_total = count
        for row in range(first[segment], first[segment + 1]):
            one_pass = passes[row]
            number = bin_number[row]
            if row_of_bin[number] < first_total:  # unset, or left over from an earlier segment
                row_of_bin[number] = count
                count += 1
            total = totals[row_of_bin[number]]
            _add_pass(total, one_pass["bin"], one_pass)
            if one_pass["flags"] & WHOLE:
                tenths = min(round(10 * _kmh(one_pass)), FASTEST_TENTHS_KMH)
                total["speeds"] += tenths
                total["squares"] += tenths * tenths
    return totals[:count]


@kernel
def _sum_cells(
    passes: Array, first: Array, slot_first: Array, slot_cells: Array, chosen_share: float, totals: Array
) -> int:
    """Fill `totals`, and return how many rows were used. `slot_first` and `slot_cells` list the cells of each slot."""
    row_of_cell = np.full(slot_cells.max() + 1, -1)
    next_speed = np.zeros(slot_cells.max() + 1, np.int64)  # where in `speeds` each cell's next speed goes
    count = 0
    for segment in range(len(first) - 1):
        own_passes = passes[first[segment] : first[segment + 1]]
        first_total = count

        # Add each pass to each of its cells.
        kmh = np.empty(len(own_passes))
        for row in range(len(own_passes)):
            one_pass = own_passes[row]
            kmh[row] = _kmh(one_pass) if one_pass["flags"] & WHOLE else NO_SPEED
            slot = one_pass["slot"]
            for cell in slot_cells[slot_first[slot] : slot_first[slot + 1]]:
                if row_of_cell[cell] < first_total:  # unset, or left over from an earlier segment
                    row_of_cell[cell] = count
                    count += 1
                total = totals[row_of_cell[cell]]
                _add_pass(total, cell, one_pass)
                total["dense"] += (one_pass["flags"] & DENSE) > 0
                total["leg_s"] += one_pass["leg_s"]

        # Give each cell a stretch of one array for its speeds.
        size = 0
        for total in totals[first_total:count]:
            next_speed[total["key"]] = size
            size += total["whole"]
        speeds = np.empty(size)

        # Going through the passes from slow to fast leaves every cell's stretch sorted, for the price of one sort.
        for row in np.argsort(kmh):
            one_pass = own_passes[row]
            slot = one_pass["slot"]
            for cell in slot_cells[slot_first[slot] : slot_first[slot + 1]]:
                total = totals[row_of_cell[cell]]
                expected_ms = total["ms"] / max(total["mm"], 1) * one_pass["mm"]
                total["squares"] += np.rint(one_pass["ms"] - expected_ms) ** 2
                if kmh[row] >= 0:
                    speeds[next_speed[cell]] = kmh[row]
                    next_speed[cell] += 1

        for total in totals[first_total:count]:
            end = next_speed[total["key"]]
            _set_percentiles(total, speeds[end - total["whole"] : end], chosen_share)
    return count


@lean_kernel
def _kmh(one_pass: Record) -> float:
    return 3.6 * one_pass["mm"] / one_pass["ms"]


@lean_kernel
def _add_pass(total: Record, key: int, one_pass: Record) -> None:
    is_new_vehicle = total["passes"] == 0 or total["last_vehicle"] != one_pass["vehicle"]
    total["vehicles"] += is_new_vehicle
    total["last_vehicle"] = one_pass["vehicle"]
    total["segment_id"] = one_pass["segment_id"]
    total["key"] = key
    total["passes"] += 1
    total["whole"] += (one_pass["flags"] & WHOLE) > 0
    total["mm"] += one_pass["mm"]
    total["ms"] += one_pass["ms"]


@lean_kernel
def _set_percentiles(total: Record, sorted_kmh: Array, chosen_share: float) -> None:
    total["p15"] = _quantile(sorted_kmh, 0.15, by_time=False)
    total["p50"] = _quantile(sorted_kmh, 0.5, by_time=False)
    total["p85"] = _quantile(sorted_kmh, 0.85, by_time=False)
    total["chosen_kmh"] = _quantile(sorted_kmh, chosen_share, by_time=False)
    total["slow_kmh"] = _quantile(sorted_kmh, 0.05, by_time=True)


@lean_kernel
def _quantile(sorted_kmh: Array, share: float, by_time: bool) -> float:
    """Between two passes, interpolate their speeds; or with `by_time`, their travel times."""
    if len(sorted_kmh) == 0:
        return np.nan
    last = len(sorted_kmh) - 1
    place = share * last
    below = int(place)
    fraction = place - below
    low_kmh = sorted_kmh[below]
    high_kmh = sorted_kmh[min(below + 1, last)]
    if by_time:
        return 1 / ((1 - fraction) / low_kmh + fraction / high_kmh)
    return (1 - fraction) * low_kmh + fraction * high_kmh
