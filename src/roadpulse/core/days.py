"""UTC days, counted from 1970. Stores keep their tables by them, and a run redoes only those that changed."""

from collections.abc import Collection, Iterable
from datetime import date, timedelta
from enum import Enum
from typing import Final

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

DAY_MS = 86_400_000
EPOCH = date(1970, 1, 1)


class EveryDay(Enum):
    """The type of EVERY_DAY, which selects a whole table, whatever days it holds."""

    EVERY_DAY = "all"


EVERY_DAY: Final = EveryDay.EVERY_DAY

# Some days, or all of them. Only an empty selection is false, so `if not days` means that there is nothing to do.
DaySelection = Collection[int] | EveryDay


def union_of(one: DaySelection, other: DaySelection) -> set[int] | EveryDay:
    """The days that are in either selection.

    >>> union_of([1], [2]), union_of([1], EVERY_DAY) is EVERY_DAY
    ({1, 2}, True)
    """
    if one is EVERY_DAY or other is EVERY_DAY:
        return EVERY_DAY
    return {*one, *other}


def describe_days(days: DaySelection) -> str:
    """The selection in a few words, for a log.

    >>> describe_days({19787, 19790})
    '2 days from 2024-03-05 to 2024-03-08'
    """
    if days is EVERY_DAY:
        return "all days"
    if len(days) < 2:
        return str(date_of(min(days))) if days else "no day"
    return f"{len(days)} days from {date_of(min(days))} to {date_of(max(days))}"


def date_of(day: int) -> date:
    """The date of a day number.

    >>> date_of(19787)
    datetime.date(2024, 3, 5)
    """
    return EPOCH + timedelta(int(day))


def day_of(when: date) -> int:
    """The day number of a date.

    >>> day_of(date(2024, 3, 5))
    19787
    """
    return (when - EPOCH).days


def milliseconds(times: pa.Array | pa.ChunkedArray) -> NDArray[np.int64]:
    """Milliseconds since 1970, from timestamps in microseconds.

    >>> milliseconds(pa.array([2_500_000], pa.timestamp("us"))).tolist()
    [2500]
    """
    return times.cast(pa.int64()).to_numpy() // 1000


def days_in(times: pa.Array | pa.ChunkedArray) -> NDArray[np.int64]:
    """The UTC day number of each timestamp."""
    return milliseconds(times) // DAY_MS


def split_by(keys: NDArray[np.int64], rows: pa.Table) -> Iterable[tuple[int, pa.Table]]:
    """Each distinct key with its rows, which keep the order that they had.

    >>> [(key, len(rows)) for key, rows in split_by(np.array([7, 3, 7]), pa.table({"x": [1, 2, 3]}))]
    [(3, 1), (7, 2)]
    """
    if not len(keys):
        return []
    order = np.argsort(keys, kind="stable")
    ordered = keys[order]
    first = np.append(0, np.flatnonzero(ordered[1:] != ordered[:-1]) + 1)
    if len(first) > 1:
        rows = rows.take(order)
    return zip(ordered[first].tolist(), map(rows.slice, first, np.diff(first, append=len(keys))), strict=True)


def runs_of(days: Iterable[int], widest_gap: int) -> list[range]:
    """The days as ranges. A range bridges gaps of up to `widest_gap` days.

    >>> runs_of([1, 2, 4, 9], widest_gap=1)
    [range(1, 5), range(9, 10)]
    """
    runs: list[range] = []
    for day in sorted(days):
        if runs and day - runs[-1].stop <= widest_gap:
            runs[-1] = range(runs[-1].start, day + 1)
        else:
            runs.append(range(day, day + 1))
    return runs
