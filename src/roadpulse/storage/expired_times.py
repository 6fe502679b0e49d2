"""The times of the readings that have expired. They tell a reading that is sent again from one that is late.

A blob holds the steps from one time to the next in milliseconds, compressed, so a steady pace takes little room. A
series-day has two. The roll-up writes `last_times` before the sums of those readings, and may die between. So they
count only once the daily sums have reached the row's `expired_to`, whereas `times` always count.
"""

import zlib
from collections import defaultdict
from collections.abc import Iterator
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa

from roadpulse.core.days import DAY_MS, milliseconds
from roadpulse.storage.series import EXPIRED_TIMES, SeriesStore

SeriesDay = tuple[str, str, int]  # the device, the channel and the day's start in milliseconds


class ReadingTimes:
    """The times at which some series-days have readings.

    >>> noon = pa.table({"device_id": ["a"], "channel": ["temp"], "time": [pd.Timestamp("2024-03-05 12:00Z")]})
    >>> times = ReadingTimes()
    >>> times.add(noon)
    >>> times.holds(noon).tolist()
    [True]
    """

    def __init__(self) -> None:
        self.blobs: dict[SeriesDay, list[bytes]] = defaultdict(list)

    @classmethod
    def summed_in(cls, store: SeriesStore, expired_days: pa.Table) -> Self:
        """Return the times of the expired readings that these daily rows hold."""
        found = cls()
        summed_to = dict(zip(_keys_of(expired_days), expired_days["expired_to"].to_pylist(), strict=True))
        stored = store.read_expired_times(expired_days)
        rows = stored.select(["times", "last_times", "expired_to"]).to_pylist()
        for series_day, row in zip(_keys_of(stored), rows, strict=True):
            found.blobs[series_day].append(row["times"])
            if row["expired_to"] <= summed_to[series_day]:
                found.blobs[series_day].append(row["last_times"])
        return found

    def add(self, readings: pa.Table) -> None:
        """Note the times of these readings."""
        for series_day, _, offsets_ms in _by_series_day(readings):
            self.blobs[series_day].append(_packed(np.unique(offsets_ms)))

    def holds(self, readings: pa.Table) -> np.ndarray:
        """Return for each reading whether its series has one at that time."""
        is_known = np.zeros(len(readings), bool)
        if self.blobs:
            for series_day, rows, offsets_ms in _by_series_day(readings):
                is_known[rows] = np.isin(offsets_ms, self._offsets_ms(series_day))
        return is_known

    def as_rows(self, expired_days: pa.Table, last: "ReadingTimes", from_ms: int = 0) -> pa.Table:
        """Return rows of EXPIRED_TIMES for these daily rows, with our times and `last` from that moment on."""

        def blobs(times: ReadingTimes) -> list[bytes]:
            by_day = ((day[2], times._offsets_ms(day)) for day in _keys_of(expired_days))
            return [_packed(offsets_ms[start_ms + offsets_ms >= from_ms]) for start_ms, offsets_ms in by_day]

        columns = {name: expired_days[name] for name in ("device_id", "channel", "start", "expired_to")}
        return pa.table(columns | {"times": blobs(self), "last_times": blobs(last)}, schema=EXPIRED_TIMES)

    def _offsets_ms(self, series_day: SeriesDay) -> np.ndarray:
        return np.unique(np.concatenate([np.zeros(0, np.int64), *map(_unpacked, self.blobs.get(series_day, ()))]))


def _keys_of(days: pa.Table) -> list[SeriesDay]:
    starts_ms = milliseconds(days["start"]).tolist()
    return list(zip(days["device_id"].to_pylist(), days["channel"].to_pylist(), starts_ms, strict=True))


def _by_series_day(readings: pa.Table) -> Iterator[tuple[SeriesDay, np.ndarray, np.ndarray]]:
    """Yield each series-day, its row numbers, and their times in milliseconds since its midnight."""
    day, offsets_ms = np.divmod(milliseconds(readings["time"]), DAY_MS)
    keys: pd.DataFrame = readings.select(["device_id", "channel"]).to_pandas().assign(start_ms=day * DAY_MS)
    for (device, channel, start_ms), rows in keys.groupby(list(keys.columns)).indices.items():
        yield (device, channel, int(start_ms)), rows, offsets_ms[rows]


def _packed(offsets_ms: np.ndarray) -> bytes:
    return zlib.compress(np.diff(offsets_ms, prepend=0).astype("<u4").tobytes())


def _unpacked(blob: bytes) -> np.ndarray:
    return np.frombuffer(zlib.decompress(blob), "<u4").cumsum(dtype=np.int64)
