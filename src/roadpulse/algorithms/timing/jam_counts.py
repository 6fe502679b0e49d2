"""Count, for one path, what shows whether an interval was a jam. An interval is five minutes on one segment.

An anchor is a fix with its offset along the path, and leg k is the drive from anchor k - 1 to anchor k.
"""

from typing import NamedTuple

import numpy as np

from roadpulse.algorithms.roads.grid import first_at_least
from roadpulse.algorithms.timing.delay_profile import INTERVAL_BITS, INTERVAL_MS, interval_key
from roadpulse.algorithms.timing.stops import ON_TIME, is_stop
from roadpulse.core.arrays import firsts
from roadpulse.core.compiled import Array, lean_kernel

INTERVAL_MASK = (1 << INTERVAL_BITS) - 1
MOST_LATE_INTERVALS = 4096  # of one path; any further ones are not counted


class Suspects(NamedTuple):
    """The intervals that may be jams, sorted by time and then by segment. So those that one leg meets lie together."""

    first_interval: int  # the number since 1970 of the earliest
    first: Array  # the offsets of the suspects of each interval from that one on
    segment: Array
    place: Array  # among the keys

    @classmethod
    def of(cls, sorted_keys: Array) -> "Suspects":
        """Return the suspects that have these interval keys."""
        interval = sorted_keys & INTERVAL_MASK
        first_interval = int(interval.min(initial=INTERVAL_MASK))
        place = np.argsort(interval, kind="stable")
        segment = (sorted_keys[place] >> INTERVAL_BITS).astype(np.int32)
        return cls(first_interval, firsts(np.bincount(interval - first_interval)), segment, place)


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
def count_late(suspects: Suspects, late_keys: Array, evidence: Array) -> None:
    """Add the intervals in which one path was late to JAM_EVIDENCE."""
    for key in late_keys:
        place = _find(suspects, key >> INTERVAL_BITS, key & INTERVAL_MASK)
        if place >= 0:
            evidence[place, 0] += 1


@lean_kernel
def count_on_time(suspects: Suspects, anchors: Array, legs: Array, parts: Array, evidence: Array) -> None:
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
            place = _find(suspects, finished["segment"], interval)
            if place >= 0:
                evidence[place, 1] += 1
        on_time_since_entry |= last > first


@lean_kernel
def _find(suspects: Suspects, segment: int, interval: int) -> int:
    """The place of a suspect among the keys, or -1 if there is none on this segment in this interval."""
    row = interval - suspects.first_interval
    if not 0 <= row < len(suspects.first) - 1:
        return -1
    end = suspects.first[row + 1]
    found = first_at_least(suspects.segment, suspects.first[row], end, segment)
    return suspects.place[found] if found < end and suspects.segment[found] == segment else -1
