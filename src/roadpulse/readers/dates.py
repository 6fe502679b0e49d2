"""Join a column of dates to one of times of day, which in a transit agency's service day may pass 24 hours.

GTFS counts such times from twelve hours before noon. That is midnight, except on the days when the clocks change.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from roadpulse.core.compiled import Array
from roadpulse.readers.columns import SECONDS_OF_DAY
from roadpulse.readers.names import normalise
from roadpulse.readers.positions import read_numbers

NOON_S = 12 * 3600
LONGEST_SERVICE_DAY_S = 48 * 3600
LATE_CLOCK = r"^(?P<hours>2[4-9]|[34]\d):(?P<minutes>[0-5]\d)(?::(?P<seconds>[0-5]\d(?:[.,]\d+)?))?$"
# If every value is like 29,203, those are thousands: no log lies wholly in the first minutes of its days.
WITH_THOUSANDS = r"^(\d{1,3}([.,\x{a0}\x{202f} ]\d{3})?)?$"
MIDNIGHT = r"(?i)[ T:]+(0?0:00(:00(\.0+)?)?|12:00(:00)? *am)$"  # with which a database writes a date


class DatedTimes(NamedTuple):
    """A column of times to read, and the milliseconds to add to each once its zone is applied."""

    times: pa.Array
    later_ms: Array | None = None


class DateJoiner:
    """Dates the times of one file. It has state, since some rows may show for all that its numbers are seconds."""

    def __init__(self) -> None:
        self.counts_seconds = False

    def join(self, columns: Mapping[str, pa.Array], time_name: str) -> DatedTimes:
        """Return the time column, in which each bare time of day has been given its date from the date column.

        >>> dated = DateJoiner().join({"date": pa.array(["20240305"]), "time": pa.array(["25:00:00"])}, "time")
        >>> dated.times.to_pylist(), dated.later_ms.tolist()
        (['2024-03-05 12:00:00'], [46800000])
        """
        times = columns["time"]
        if "date" not in columns or pa.types.is_timestamp(times.type):
            return DatedTimes(times)
        if pa.types.is_duration(times.type):
            self.counts_seconds = True
            times = pc.divide(times.cast(pa.duration("ms"), safe=False).cast(pa.int64()), 1000.0)
        time_text = pc.utf8_trim_whitespace(times.cast(pa.string()))
        seconds = self._seconds_of_day(time_text, time_name)
        is_counted = ~np.isnan(seconds)
        if pa.types.is_floating(times.type) and not is_counted.any():
            return DatedTimes(times)
        clock = pc.if_else(is_counted, "12:00:00", time_text)
        is_time_of_day = pc.match_substring_regex(clock, r"^\d\d?:\d\d")
        joined = pc.if_else(is_time_of_day, pc.binary_join_element_wise(_as_text(columns["date"]), clock, " "), clock)
        return DatedTimes(joined, np.rint(np.nan_to_num(seconds - NOON_S) * 1000).astype(np.int64))

    def _seconds_of_day(self, texts: pa.Array, time_name: str) -> Array:
        """Return the seconds since the day's start, and NaN for a time that an ordinary clock shows."""
        if len(texts) > 1 and pc.all(pc.match_substring_regex(texts, WITH_THOUSANDS)).as_py():
            texts = pc.replace_substring_regex(texts, r"\D", "")
        numbers = read_numbers(texts)
        numbers = np.where((numbers >= 0) & (numbers < LONGEST_SERVICE_DAY_S), numbers, np.nan)
        # 80643 could also be 08:06:43, unless many of the numbers have 60 or more where the seconds would be.
        is_no_clock = np.mean(numbers % 100 >= 60) > 0.1
        self.counts_seconds |= bool(is_no_clock) or normalise(time_name) in SECONDS_OF_DAY.split()
        seconds = numbers if self.counts_seconds else np.full(len(texts), np.nan)
        late = pc.extract_regex(texts, LATE_CLOCK)
        if late.null_count == len(late):
            return seconds
        hours, minutes, rest = map(read_numbers, late.flatten())
        return np.fmax(seconds, 3600 * hours + 60 * minutes + np.nan_to_num(rest))


def _as_text(dates: pa.Array) -> pa.Array:
    if pa.types.is_timestamp(dates.type):
        dates = dates.cast(pa.date32())
    encoded = dates.cast(pa.string()).dictionary_encode()  # many rows have few dates
    text = pc.replace_substring_regex(pc.utf8_trim_whitespace(encoded.dictionary), MIDNIGHT, "")
    return pc.replace_substring_regex(text, r"^((?:19|20)\d\d)(\d\d)(\d\d)$", r"\1-\2-\3").take(encoded.indices)
