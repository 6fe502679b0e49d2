"""Add passes up by segment and bin, with exact counts of distinct vehicles.

A pass is one vehicle's drive over one segment. It counts in one bin (a stretch of the calendar, such as 08:00 to 09:00
on 3 May) and in several cells (recurring times of the week, such as the weekday morning peak; see `cells.py`).

This is a sort-based aggregation. The passes are sorted once, by segment and then vehicle, and that one order serves
the bins here and the totals of `totals.py`.
"""

from typing import NamedTuple, Self

import numpy as np

from roadpulse.core.compiled import Array, Record, kernel, lean_kernel
from roadpulse.core.numbering import numbered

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

BIN = np.dtype(
    [
        ("segment_id", "i8"),
        ("key", "i8"),  # the bin's start
        ("passes", "i8"),
        ("vehicles", "i8"),
        ("mm", "i8"),
        ("ms", "i8"),
        ("whole", "i8"),  # how many of the passes are WHOLE
        ("speeds", "i8"),  # the sum of the whole passes' speeds, in tenths of a km/h
        ("squares", "i8"),  # the sum of the squares of those speeds
        ("last_vehicle", "i8"),  # of the pass that was added last
    ]
)
FASTEST_TENTHS_KMH = 5000  # a faster pass counts as 500 km/h in a bin's standard deviation


class SortedPasses(NamedTuple):
    """PASS records, sorted by segment and then vehicle. Segment k has the rows first[k] up to first[k + 1].

    In this order a vehicle is new to a bin or cell exactly if it differs from the one that was added last.
    """

    passes: Array
    first: Array

    @classmethod
    def of(cls, passes: Array) -> Self:
        """Return the passes sorted.

        >>> passes = np.zeros(3, PASS)
        >>> passes["segment_id"] = [7, 5, 7]
        >>> ordered = SortedPasses.of(passes)
        >>> ordered.passes["segment_id"].tolist(), ordered.first.tolist()
        ([5, 7, 7], [0, 1, 3])
        """
        # On records, `take` is about ten times as fast as `passes[order]`.
        ordered = passes.take(_order_of(passes))
        return cls(ordered, run_firsts(ordered["segment_id"]))

    def where(self, is_wanted: Array) -> Self:
        """Return some of the passes, which are still sorted."""
        wanted = self.passes.compress(is_wanted)
        return type(self)(wanted, run_firsts(wanted["segment_id"]))


def _order_of(passes: Array) -> Array:
    """Sort by vehicle and then by segment. NumPy's stable sort of 16-bit numbers is a radix sort, and the fastest."""
    vehicle, vehicles = numbered(passes["vehicle"], sort=True)
    segment, segments = numbered(passes["segment_id"], sort=True)
    by_vehicle = np.argsort(vehicle.astype(np.min_scalar_type(len(vehicles))), kind="stable")
    return by_vehicle[np.argsort(segment.astype(np.min_scalar_type(len(segments)))[by_vehicle], kind="stable")]


def sort_key(records: Array, *fields: str) -> Array:
    """Return one number for each record that sorts as these fields do, and is equal where they are."""
    if not len(records):
        return np.zeros(0, np.int64)
    ranks, values = zip(*(numbered(records[name], sort=True) for name in fields), strict=True)
    return np.ravel_multi_index(ranks, [len(distinct) for distinct in values])


def run_firsts(keys: Array) -> Array:
    """Return where each run of equal keys begins, followed by the number of keys.

    >>> run_firsts(np.array([4, 4, 9])).tolist()
    [0, 2, 3]
    """
    is_edge = np.ones(len(keys) + 1, bool)
    is_edge[1:-1] = keys[1:] != keys[:-1]
    return np.flatnonzero(is_edge)


def sum_bins(ordered: SortedPasses) -> Array:
    """Return one BIN record for each segment and bin that has a pass.

    Example:
        bins = sum_bins(SortedPasses.of(passes))
        3.6 * bins["mm"] / bins["ms"]  # the speed of each, in km/h
    """
    bin_number, bins = numbered(ordered.passes["bin"])
    return _sum_bins(ordered.passes, ordered.first, bin_number, len(bins))


@kernel
def _sum_bins(passes: Array, first: Array, bin_number: Array, bins: int) -> Array:
    totals = np.zeros(len(passes), BIN)
    row_of_bin = np.full(bins, -1)
    count = 0
    for segment in range(len(first) - 1):
        first_total = count
        for row in range(first[segment], first[segment + 1]):
            number = bin_number[row]
            if row_of_bin[number] < first_total:  # unset, or left over from an earlier segment
                row_of_bin[number] = count
                count += 1
            _add_pass(totals[row_of_bin[number]], passes[row])
    return totals[:count]


@lean_kernel
def _kmh(one_pass: Record) -> float:
    return 3.6 * one_pass["mm"] / one_pass["ms"]


@lean_kernel
def _add_pass(total: Record, one_pass: Record) -> None:
    total["vehicles"] += total["passes"] == 0 or total["last_vehicle"] != one_pass["vehicle"]
    total["last_vehicle"] = one_pass["vehicle"]
    total["segment_id"] = one_pass["segment_id"]
    total["key"] = one_pass["bin"]
    total["passes"] += 1
    total["mm"] += one_pass["mm"]
    total["ms"] += one_pass["ms"]
    if one_pass["flags"] & WHOLE:
        tenths = min(round(10 * _kmh(one_pass)), FASTEST_TENTHS_KMH)
        total["whole"] += 1
        total["speeds"] += tenths
        total["squares"] += tenths * tenths
