"""The tables `segment_hours` and `timetable`: each segment in each hour of the local day, over all days."""

import numpy as np
import pyarrow as pa

from roadpulse.algorithms.measures.formulas import speed_kmh
from roadpulse.core.compiled import Array
from roadpulse.core.numbering import numbered
from roadpulse.core.periods import DAY_SLOTS, HOUR_NAMES
from roadpulse.core.schemas import SCHEMAS

HOURS = len(HOUR_NAMES)


def hour_of(slot: Array) -> Array:
    """Return the hour of the day in which each slot lies.

    >>> hour_of(np.array([33, 96 + 33])).tolist()
    [8, 8]
    """
    return slot % DAY_SLOTS // (DAY_SLOTS // HOURS)


def sum_hours(segment_id: Array, hour: Array, passes: Array | None, mm: Array, ms: Array) -> pa.Table:
    """Return `segment_hours` for rows with these amounts, which may be negative. With None, each row is one pass."""
    segment, segment_ids = numbered(segment_id)
    # Each pair of a segment and an hour gets one number, so that bincount can group by both.
    key = HOURS * segment + hour
    counts = np.bincount(key, weights=passes).astype(np.int64)
    used_keys = np.flatnonzero(counts)
    columns = {
        "segment_id": segment_ids[used_keys // HOURS],
        "hour": used_keys % HOURS,
        "passes": counts[used_keys],
        "distance_m": np.bincount(key, weights=mm)[used_keys] / 1000,
        "time_s": np.bincount(key, weights=ms)[used_keys] / 1000,
    }
    return pa.table(columns, schema=SCHEMAS["segment_hours"])


def timetable_of(hours: pa.Table) -> pa.Table:
    """Return a row for each segment of `segment_hours`, with its speed in km/h in each hour, or null if it has none."""
    segment, segment_ids = numbered(hours["segment_id"].to_numpy())
    time_s = hours["time_s"].to_numpy()
    speeds = np.full((HOURS, len(segment_ids)), np.nan)
    speeds[hours["hour"], segment] = speed_kmh(hours["distance_m"].to_numpy(), np.where(time_s > 0, time_s, np.nan))
    return pa.table([segment_ids, *(pa.array(own, from_pandas=True) for own in speeds)], schema=SCHEMAS["timetable"])
