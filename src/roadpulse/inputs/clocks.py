"""Wall-clock times to UTC, across clock changes."""

import numpy as np
import pandas as pd

from roadpulse.compiled import Array
from roadpulse.geo import to_xyz
from roadpulse.inputs.times import NO_TIME
from roadpulse.tracks.cleaning import TOP_SPEED_MS


def both_readings(wall_ms: Array, zone: str) -> tuple[Array, Array]:
    """The earlier and the later instant at which the clock showed each time; NO_TIME if it never did."""
    wall = pd.DatetimeIndex(wall_ms.astype("datetime64[ms]"))
    one, other = (
        wall.tz_localize(zone, ambiguous=np.full(len(wall), summer), nonexistent="NaT").as_unit("ms").asi8
        for summer in (True, False)
    )
    return np.minimum(one, other), np.maximum(one, other)


def settle_repeated_hour(wall_ms: Array, early_ms: Array, late_ms: Array, lon: Array, lat: Array) -> Array:
    """Choose for one vehicle's rows in one repeated hour, given in file order. NO_TIME if nothing tells."""
    shift, steps = late_ms[0] - early_ms[0], np.diff(wall_ms)
    newest_first = (steps < 0).sum() > max((steps > 0).sum(), 1)
    if newest_first:
        return settle_repeated_hour(*(values[::-1] for values in (wall_ms, early_ms, late_ms, lon, lat)))[::-1]
    (set_back,) = np.nonzero(steps < -shift / 2)  # a small step back is a row that arrived late
    if len(set_back) == 1:
        return np.where(np.arange(len(early_ms)) > set_back[0], late_ms, early_ms)
    # Sorted by the wall clock, the two hours interleave, and the vehicle seems to jump to and fro.
    order = np.argsort(early_ms, kind="stable")
    hops = np.linalg.norm(np.diff(to_xyz(lon[order], lat[order]), axis=0), axis=1)
    if (hops > TOP_SPEED_MS * (np.diff(early_ms[order]) / 1000 + 2)).sum() > max(len(hops) / 5, 2):
        return np.full(len(early_ms), NO_TIME)
    # Rows of one hour only: they belong with the driving before it or after it, whichever they touch.
    into_hour = wall_ms % shift
    return early_ms if into_hour.min() <= shift - into_hour.max() else late_ms
