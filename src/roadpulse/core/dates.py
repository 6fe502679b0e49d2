"""Sets of local dates, which are written as in 2024-03-04..2024-03-08,2024-03-11."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date
from typing import Self

import numpy as np
from numpy.typing import NDArray

from roadpulse.core.days import EPOCH, day_of
from roadpulse.core.errors import SettingsError
from roadpulse.core.values import parse_dates
from roadpulse.core.window import LAST_DATE, Window

DateRange = str | date | tuple[str | date, str | date]
DateList = DateRange | Iterable[DateRange]


@dataclass(frozen=True)
class Dates:
    """Ranges of dates, each with its first and its last day. They are in order, and no two touch."""

    ranges: tuple[tuple[date, date], ...]

    @classmethod
    def of(cls, ranges: Iterable[tuple[date, date]]) -> Self:
        """Return the dates that are in any of the ranges, but none on which no time can be stored."""
        joined: list[tuple[date, date]] = []
        for first, last in sorted((max(first, EPOCH), min(last, LAST_DATE)) for first, last in ranges):
            if first > last:
                continue
            if joined and (first - joined[-1][1]).days <= 1:
                joined[-1] = joined[-1][0], max(last, joined[-1][1])
            else:
                joined.append((first, last))
        return cls(tuple(joined))

    def __str__(self) -> str:
        return ",".join(str(first) if first == last else f"{first}..{last}" for first, last in self.ranges)

    def __and__(self, other: Self) -> Self:
        """The dates that are in both.

        >>> str(parse_date_list("2024-03-04..2024-03-08") & parse_date_list("2024-03-01..2024-03-05,2024-03-08"))
        '2024-03-04..2024-03-05,2024-03-08'
        """
        return self.of((max(a, c), min(b, d)) for a, b in self.ranges for c, d in other.ranges)

    def day_numbers(self) -> list[int]:
        """Each date, counted from 1970."""
        return [day for first, last in self.ranges for day in range(day_of(first), day_of(last) + 1)]

    def windows(self, zone: str) -> list[Window]:
        """The span of time of each range, in that time zone."""
        return [Window.between(first, last, zone) for first, last in self.ranges]

    def hold(self, time_ms: NDArray[np.int64], zone: str) -> NDArray[np.bool_]:
        """Whether each moment is on one of the dates. The first is 23:30 UTC on 4 March 2024:

        >>> parse_date_list("2024-03-05").hold(np.array([1_709_595_000_000, 0]), "Europe/Paris").tolist()
        [True, False]
        """
        edges_ms = np.array([1000 * edge.timestamp() for window in self.windows(zone) for edge in window], np.int64)
        return np.searchsorted(edges_ms, time_ms, side="right") % 2 == 1


ALL_DATES = Dates(((EPOCH, LAST_DATE),))


def parse_date_list(value: DateList) -> Dates:
    """Return the dates of a day or a range, or of several of those: as a list, or as text with commas between them.

    >>> str(parse_date_list("2024-03-11, 2024-03-04..2024-03-08, 2024-03-09"))
    '2024-03-04..2024-03-09,2024-03-11'
    """
    if isinstance(value, str):
        items: Iterable[object] = (item.strip() for item in value.split(","))
    elif isinstance(value, Iterable) and not (isinstance(value, tuple) and len(value) == 2):
        items = value
    else:
        items = [value]
    dates = Dates.of(map(parse_dates, items))
    if not dates.ranges:
        raise SettingsError(f"{value!r} holds no date from {EPOCH.year} to {LAST_DATE.year - 1}.")
    return dates
