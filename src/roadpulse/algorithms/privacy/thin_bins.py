"""Choose the few bins of a segment that the privacy rule has to see, so that its work does not grow with the days.

Slots that lie in just the same cells are alike, and most bins lie within one such group of slots. Of those bins, the
rule needs only the thinnest of each group. Any other may be shown at its own number of vehicles, because a sum or
difference counts it like a thinner one, unless it is published itself. So wherever a bin that was left out would give
too few vehicles away, the thinnest would too, and the rule has prevented that.

A few more bins are kept so that the rule need not withhold more than it must: in order of size, each one that brings
a new vehicle, until there are ENOUGH_VEHICLES. More days can only push a bin out of this choice, and never bring one
back. So choosing among the bins that were chosen on several sets of days gives the choice of all those days.
"""

from typing import NamedTuple

import numpy as np

from roadpulse.core.compiled import Array, kernel
from roadpulse.core.numbering import numbered

ENOUGH_VEHICLES = 50  # above this --min-vehicles, a cell may be withheld although it need not be
SLOTS = 256
MIXED = -1  # the slot of a bin that spans several groups of slots

SIZED_BIN = np.dtype([(name, "i8") for name in ("segment", "bin", "slot", "vehicles", "last_vehicle")])


class SizedBins(NamedTuple):
    """The bins of some sightings."""

    bins: Array  # of SIZED_BIN
    bin_of_row: Array
    place_of_row: Array  # how many of the vehicles in the row's bin sort before its own


def size_bins(sightings: Array, first: Array) -> SizedBins:
    """Return the bins of records with a `vehicle`, a `bin` and a `slot`, which is the first of those that are alike.

    Segment k has the rows first[k] up to first[k + 1], in the order of their vehicles.
    """
    bin_number, starts = numbered(sightings["bin"], sort=True)
    return _size_bins(sightings, first, bin_number, len(starts))


def is_in_thin_bin(sightings: Array, sized: SizedBins) -> Array:
    """Return whether the rule has to see each of the sightings.

    Two vehicles drive in the same hour of three days, and only one of them on the last:

    >>> rows = [(1, 8, 0), (1, 32, 0), (1, 56, 0), (2, 8, 0), (2, 32, 0)]
    >>> sightings = np.array(rows, [("vehicle", "i8"), ("bin", "i4"), ("slot", "u1")])
    >>> sightings["bin"][is_in_thin_bin(sightings, size_bins(sightings, np.array([0, 5])))].tolist()
    [8, 56, 8]
    """
    bins = sized.bins
    keys = [bins["segment"], bins["slot"] - MIXED, bins["vehicles"], bins["bin"]]
    order = np.argsort(np.ravel_multi_index(keys, [key.max(initial=0) + 1 for key in keys]))
    return _choose_bins(sightings, sized, order)[sized.bin_of_row]


@kernel
def _size_bins(sightings: Array, first: Array, bin_number: Array, numbers: int) -> SizedBins:
    bins = np.zeros(len(sightings), SIZED_BIN)
    bin_of_row = np.empty(len(sightings), np.int64)
    place_of_row = np.empty(len(sightings), np.int64)
    bin_of_number = np.full(numbers, -1)
    count = 0
    for segment in range(len(first) - 1):
        first_bin = count
        for row in range(first[segment], first[segment + 1]):
            sighting, number = sightings[row], bin_number[row]
            if bin_of_number[number] < first_bin:  # unset, or left over from an earlier segment
                bin_of_number[number] = count
                bins[count]["segment"] = segment
                bins[count]["bin"] = number
                bins[count]["slot"] = sighting["slot"]
                count += 1
            own = bins[bin_of_number[number]]
            own["vehicles"] += own["vehicles"] == 0 or own["last_vehicle"] != sighting["vehicle"]
            own["last_vehicle"] = sighting["vehicle"]
            if own["slot"] != sighting["slot"]:
                own["slot"] = MIXED
            bin_of_row[row] = bin_of_number[number]
            place_of_row[row] = own["vehicles"] - 1
    return SizedBins(bins[:count], bin_of_row, place_of_row)


@kernel
def _choose_bins(sightings: Array, sized: SizedBins, order: Array) -> Array:
    """Whether each bin is kept. `order` lists the bins by segment and slot, and then the thinnest first."""
    bins = sized.bins
    new_vehicles = _count_new_vehicles(sightings, sized, order)
    is_kept = np.zeros(len(bins), np.bool_)
    vehicles = 0
    for rank in range(len(order)):
        own, before = bins[order[rank]], bins[order[rank - 1]]
        if own["segment"] != before["segment"] or own["slot"] != before["slot"]:
            vehicles = 0
        is_kept[order[rank]] = own["slot"] == MIXED or (new_vehicles[rank] > 0 and vehicles < ENOUGH_VEHICLES)
        vehicles += new_vehicles[rank]
    return is_kept


@kernel
def _count_new_vehicles(sightings: Array, sized: SizedBins, order: Array) -> Array:
    """For each place in `order`, how many of the bin's vehicles are in no earlier bin of its segment and slot."""
    rank_of_bin = np.empty(len(order), np.int64)
    for rank in range(len(order)):
        rank_of_bin[order[rank]] = rank
    new_vehicles = np.zeros(len(order), np.int64)
    last_row = np.full(SLOTS, -1)  # of each slot
    lowest_rank = np.zeros(SLOTS, np.int64)  # of the bins in which that row's vehicle was seen so far
    for row in range(len(sightings)):
        own, rank = sized.bins[sized.bin_of_row[row]], rank_of_bin[sized.bin_of_row[row]]
        slot = own["slot"]
        if slot == MIXED:
            continue
        last = last_row[slot]
        last_row[slot] = row
        is_same_segment = last >= 0 and sized.bins[sized.bin_of_row[last]]["segment"] == own["segment"]
        if is_same_segment and sightings[last]["vehicle"] == sightings[row]["vehicle"]:
            new_vehicles[lowest_rank[slot]] -= 1
            rank = min(rank, lowest_rank[slot])
        lowest_rank[slot] = rank
        new_vehicles[rank] += 1
    return new_vehicles
