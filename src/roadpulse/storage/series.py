"""The interface through which a store keeps sensor readings, and their hourly and daily sums.

A series is one channel of one device, and a series-day is one UTC day of a series. Readings are a set: adding one
that is already stored changes nothing.

Each series-day has a row in the daily table from its first reading on. A writer that changes its readings gives that
row a new `mark`, which is a change token. The roll-up sums the readings, and then copies the mark that it saw into
`rolled`. While the two differ the series-day is pending: its stored sums are stale, and queries use its readings.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import AbstractContextManager
from typing import NamedTuple

import pyarrow as pa

from roadpulse.core.schemas import FLAG, LONG, REAL, SERIES, TEXT, TIME
from roadpulse.core.spans import Span

SERIES_KEY = ["device_id", "channel"]
SUM_KEY = [*SERIES_KEY, "start"]  # the key of a row of sums; with a UTC midnight as `start`, it names a series-day
VALUES = pa.schema([field for field in SERIES if field.name != "source_id"])
ARRIVED = SERIES.append(pa.field("arrival", LONG))  # when it was stored, in microseconds

# Readings that arrived up to `expired_to` are gone, and live on in these sums alone.
_SUMS = {"count": LONG, "sum": REAL, "min": REAL, "max": REAL, "expired_to": LONG}
HOURLY = pa.schema({"device_id": TEXT, "channel": TEXT, "start": TIME, **_SUMS})
DAILY = pa.schema([*HOURLY, ("mark", LONG), ("rolled", LONG), ("has_hours", FLAG)])
LEVELS = {"hourly": HOURLY, "daily": DAILY}
_TIMES = {"times": pa.binary(), "last_times": pa.binary(), "expired_to": LONG}
EXPIRED_TIMES = pa.schema({"device_id": TEXT, "channel": TEXT, "start": TIME, **_TIMES})
HOUR_MS = 3_600_000
END_MS = 1 << 43  # in the year 2248: the end of a range that has none


class SeriesRange(NamedTuple):
    """Which series to read, and from when to when, in milliseconds since 1970. The end is not included.

    With no device it asks for every device, and with no channel for every channel.

    >>> SeriesRange(channel="temp", end_ms=60_000)
    SeriesRange(device=None, channel='temp', start_ms=0, end_ms=60000)
    """

    device: str | None = None
    channel: str | None = None
    start_ms: int = 0
    end_ms: int = END_MS


class SeriesStore(ABC):
    """The readings of one store, and their sums. A `series_days` argument is a table with the columns of SUM_KEY."""

    settling_s = 0.0  # how long after its `arrival` a reading may still be invisible to readers

    @abstractmethod
    def add(self, readings: pa.Table) -> None:
        """Store rows of SERIES, and make their series-days pending. Any process may add at any time."""

    @abstractmethod
    def latest(self, wanted: SeriesRange) -> pa.Table:
        """Return the last reading of each wanted series, as VALUES. Of two at one time, the greater counts."""

    @abstractmethod
    def last_before(self, wanted: SeriesRange) -> pa.Table:
        """Return each wanted series' last reading before `wanted.end_ms`, as VALUES."""

    @abstractmethod
    def read(self, wanted: SeriesRange) -> pa.Table:
        """Return the wanted readings as VALUES, in no particular order."""

    @abstractmethod
    def read_series_days(self, series_days: pa.Table) -> Iterator[pa.Table]:
        """Yield the readings of these series-days in batches, with the columns of ARRIVED."""

    @abstractmethod
    def read_sums(self, level: str, wanted: SeriesRange) -> pa.Table:
        """Return the "hourly" or "daily" rows that start in the wanted range, as HOURLY or DAILY."""

    @abstractmethod
    def write_sums(self, level: str, rows: pa.Table, read_us: int) -> None:
        """Add or replace "hourly" or "daily" rows. A daily row keeps the mark that it has now.

        `read_us` says when the readings behind the sums were read, in microseconds since 1970.
        """

    @abstractmethod
    def read_expired_times(self, series_days: pa.Table) -> pa.Table:
        """Return the rows of EXPIRED_TIMES that these series-days have; see `expired_times`."""

    @abstractmethod
    def write_expired_times(self, rows: pa.Table, read_us: int) -> None:
        """Add or replace rows of EXPIRED_TIMES. `read_us` is as for `write_sums`."""

    @abstractmethod
    def expire(self, series_days: pa.Table) -> None:
        """Delete each series-day's readings that arrived up to its `expired_to`."""

    @abstractmethod
    def delete_hours(self, series_days: pa.Table) -> None:
        """Delete the hourly sums of these series-days."""

    @abstractmethod
    def remove(
        self, devices: Collection[str] = (), before_ms: int = 0, sources: Mapping[int, Span] | None = None
    ) -> int:
        """Delete the readings of these devices, before that time, or in each source's span. Return their number."""

    @abstractmethod
    def write_lock(self) -> AbstractContextManager[object]:
        """Return the lock to hold from reading a series-day until its sums are written.

        A back end whose marks reveal every write in between returns a lock that does nothing.
        """

    @abstractmethod
    def rollup_lease(self) -> AbstractContextManager[Callable[[], None]]:
        """Claim the sole right to roll up, or raise StoreBusyError if another process has it.

        The context gives a function that raises if the lease has since been lost.
        """
