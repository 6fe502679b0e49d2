"""Count, for one path, what shows whether an interval was a jam. An interval is five minutes on one segment.

An anchor is a fix with its offset along the path, and leg k is the drive from anchor k - 1 to anchor k.
"""

from typing import NamedTuple, Self

import numpy as np

from roadpulse.algorithms.roads.grid import first_at_least
from roadpulse.algorithms.timing.delay_profile import INTERVAL_BITS, INTERVAL_MS, interval_key
from roadpulse.algorithms.timing.stops import ON_TIME, is_stop
from roadpulse.core.arrays import firsts
from roadpulse.core.compiled import Array, kernel, lean_kernel

INTERVAL_MASK = (1 << INTERVAL_BITS) - 1
MOST_LATE_INTERVALS = 4096  # of one path; any further ones are not counted
BLOOM_BYTES_A_SUSPECT = 2  # at least
BLOOM_STRIDE = 2_654_435_761  # from one interval to the next; the bits of neighbouring segments stay neighbours


class Suspects(NamedTuple):
    """The intervals that may be jams, and the evidence on each so far.

    They are sorted by time and then by segment, so those that one leg meets lie together.
    """

    first_interval: int  # the number since 1970 of the earliest
    first: Array  # the offsets of the suspects of each interval from that one on
    segment: Array
    place: Array  # of each among the sorted keys
    evidence: Array  # the values of the tally JAM_EVIDENCE
    bloom: Array  # a Bloom filter with one hash, which spares most searches: a suspect's `_bloom_bit` is set

    @classmethod
    def of(cls, sorted_keys: Array) -> Self:
        """Return the suspects that have these interval keys, with no evidence yet."""
        place = np.argsort(sorted_keys & INTERVAL_MASK, kind="stable")
        segment, interval = np.divmod(sorted_keys[place], 1 << INTERVAL_BITS)
        first_interval = int(interval.min(initial=INTERVAL_MASK))
        first = firsts(np.bincount(interval - first_interval))
        bloom = np.zeros(1 << (BLOOM_BYTES_A_SUSPECT * len(place)).bit_length(), np.uint8)
        _fill_bloom(bloom, segment, interval)
        return cls(first_interval, first, segment.astype(np.int32), place, np.zeros((len(place), 2), np.int64), bloom)

    def evidence_by_key(self) -> Array:
        """Return the evidence in the order of the keys."""
        by_key = np.empty_like(self.evidence)
        by_key[self.place] = self.evidence
        return by_key


@lean_kernel
def list_late_intervals(anchors: Array, legs: Array, parts: Array, keys: Array) -> int:
    """Fill `keys` with those of the intervals in which one path seems to stop, as far as they fit. Returns how many.

    Each comes once, so that one vehicle cannot make a jam.
    """
    count = 0
    latest_interval, latest_first = -1, 0  # time only goes forward, so only keys from `latest_first` on can repeat
    for leg in range(1, len(anchors)):
        if not is_stop(legs[leg]["verdict"]):
            continue
        for interval in range(anchors[leg - 1]["time_ms"] // INTERVAL_MS, anchors[leg]["time_ms"] // INTERVAL_MS + 1):
            if interval != latest_interval:
                latest_interval, latest_first = interval, count
            for part in parts[legs[leg]["first_part"] : legs[leg]["end_part"]]:
                key = interval_key(part["segment"], interval * INTERVAL_MS)
                if count < len(keys) and key not in keys[latest_first:count]:
                    keys[count] = key
                    count += 1
    return count


@lean_kernel
def count_late(suspects: Suspects, late_keys: Array) -> None:
    """Add the intervals in which one path was late to JAM_EVIDENCE."""
    for key in late_keys:
        suspect = _find(suspects, key >> INTERVAL_BITS, key & INTERVAL_MASK)
        if suspect >= 0:
            suspects.evidence[suspect, 0] += 1


@lean_kernel
def count_on_time(suspects: Suspects, anchors: Array, legs: Array, parts: Array) -> None:
    """Add one path's passes that were on time to JAM_EVIDENCE. Only a whole segment on time shows that it was free."""
    on_time_since_entry = False  # into the segment on which the leg begins
    for leg in range(1, len(anchors)):
        if legs[leg]["verdict"] != ON_TIME:
            on_time_since_entry = False
            continue
        interval = (anchors[leg - 1]["time_ms"] + anchors[leg]["time_ms"]) // (2 * INTERVAL_MS)
        first, last = legs[leg]["first_part"], legs[leg]["end_part"] - 1
        first_whole = first if on_time_since_entry else first + 1
        for finished in parts[first_whole:last]:
            suspect = _find(suspects, finished["segment"], interval)
            if suspect >= 0:
                suspects.evidence[suspect, 1] += 1
        on_time_since_entry |= last > first


@lean_kernel
def _find(suspects: Suspects, segment: int, interval: int) -> int:
    """The number of the suspect on this segment in this interval, or -1 if there is none."""
    byte, bit = _bloom_bit(suspects.bloom, segment, interval)
    row = interval - suspects.first_interval
    if not suspects.bloom[byte] & bit or not 0 <= row < len(suspects.first) - 1:
        return -1
    end = suspects.first[row + 1]
    found = first_at_least(suspects.segment, suspects.first[row], end, segment)
    return found if found < end and suspects.segment[found] == segment else -1


@kernel
def _fill_bloom(bloom: Array, segment: Array, interval: Array) -> None:
    for suspect in range(len(segment)):
        byte, bit = _bloom_bit(bloom, segment[suspect], interval[suspect])
        bloom[byte] |= bit


@lean_kernel
def _bloom_bit(bloom: Array, segment: int, interval: int) -> tuple[int, int]:
    """The byte of the filter, whose size is a power of two, and the mask of the bit in it."""
    number = interval * BLOOM_STRIDE + segment
    return (number >> 3) & (len(bloom) - 1), 1 << (number & 7)
