"""Find where a moment falls on the local clock: in which time bin, and in which quarter-hour slot of the week."""

from datetime import timedelta
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from roadpulse.core.compiled import Array
from roadpulse.core.holidays import holidays_of
from roadpulse.core.numbering import numbered
from roadpulse.core.periods import DAY_SLOTS, SLOT_MINUTES, weekend_of

DAY_MINUTES = 1440
MINUTE_MS = 60_000
EPOCH_WEEKDAY = 3  # 1970 began on a Thursday, and Monday is 0


class Clock(NamedTuple):
    """A local clock: its time zone, the width of its bins, the days of its weekend, with Monday as 0, and holidays."""

    zone: str
    bin_minutes: int
    weekend: tuple[int, ...] = (5, 6)
    holidays: frozenset[int] = frozenset()  # local days since 1970, which count with the weekend

    @classmethod
    def of(cls, zone: str, bin_width: timedelta, weekend: str, holidays: str | None) -> Self:
        """Return the clock of these settings."""
        return cls(zone, bin_width // timedelta(minutes=1), tuple(weekend_of(weekend)), holidays_of(holidays))

    @property
    def bins_fit_hours(self) -> bool:
        """Whether an hour is a whole number of bins, so that no bin spans two hours."""
        return 60 % self.bin_minutes == 0

    def bin_and_slot(self, time_ms: Array) -> tuple[Array, Array]:
        """Return the start of each moment's bin, in minutes since 1970 UTC, and the moment's slot of the week.

        Bins are counted from local midnight. `core.periods` explains slots. 07:20 UTC on Tuesday 5 March 2024 is
        08:20 in Paris, which is in the day's quarter hour 33:

        >>> bin_start, slot = Clock("Europe/Paris", 60).bin_and_slot(np.array([1_709_623_200_000]))
        >>> str(bin_start.astype("datetime64[m]")[0]), int(slot[0])
        ('2024-03-05T07:00', 33)
        """
        # Converting between zones is slow, so each distinct minute is converted once.
        minute_of_row, utc_minutes = numbered(time_ms // MINUTE_MS)
        local_times = _to_datetimes(utc_minutes).tz_localize("UTC").tz_convert(self.zone).tz_localize(None)
        local_minutes = _to_minutes(local_times)
        minutes_into_bin = local_minutes % self.bin_minutes
        if self.bins_fit_hours:
            # Counting back in UTC keeps the two hours apart that share a name when the clocks go back.
            bin_start = utc_minutes - minutes_into_bin
        else:
            bin_of_minute, local_starts = numbered(local_minutes - minutes_into_bin)
            take_earlier = np.ones(len(local_starts), bool)  # where the clock shows a time twice
            starts = _to_datetimes(local_starts).tz_localize(self.zone, take_earlier, nonexistent="shift_forward")
            bin_start = _to_minutes(starts)[bin_of_minute]

        day = local_minutes // DAY_MINUTES
        is_day_off = np.isin((day + EPOCH_WEEKDAY) % 7, self.weekend) | np.isin(day, list(self.holidays))
        first_slot_of_day = np.where(is_day_off, DAY_SLOTS, 0)
        slot = first_slot_of_day + local_minutes % DAY_MINUTES // SLOT_MINUTES
        return bin_start[minute_of_row], slot[minute_of_row]


def _to_datetimes(minutes: Array) -> pd.DatetimeIndex:
    return pd.DatetimeIndex((minutes * 60).astype("datetime64[s]"))


def _to_minutes(moments: pd.DatetimeIndex) -> Array:
    return moments.as_unit("s").asi8 // 60
