"""Answer questions about sensor readings: the latest, those at a time or in a range, and statistics in buckets.

Buckets are added up from the coarsest rows that fit: the sums of whole days, then those of whole hours, and single
readings only for what is left.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from datetime import date, datetime, timedelta
from typing import Self
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from roadpulse.core.channels import Channel
from roadpulse.core.clock import Clock
from roadpulse.core.days import DAY_MS, milliseconds
from roadpulse.core.errors import SettingsError, UnknownSeriesError
from roadpulse.core.schemas import TEXT
from roadpulse.core.settings import Settings
from roadpulse.core.values import Duration, did_you_mean, parse_duration
from roadpulse.storage.base import Store
from roadpulse.storage.manifest import Manifest
from roadpulse.storage.opening import open_store
from roadpulse.storage.series import END_MS, HOUR_MS, SERIES_KEY, SUM_KEY, SeriesRange, SeriesStore
from roadpulse.storage.series_changes import finish_abandoned_change
from roadpulse.storage.series_sums import (
    SUMS,
    added_up,
    around,
    as_sums,
    as_times,
    expired_of,
    floored,
    fresh_sums,
    has_expired,
    has_hours,
    is_pending,
    on_series_days,
    with_starts,
)

Moment = str | datetime | date
Bucketing = Callable[[np.ndarray], np.ndarray]  # from times to the starts of their buckets, in ms since 1970
WHOLE_RANGE = "all"


class Series:
    """The readings of a store. Each question is about one device or all, and one channel or all.

    Times that name no zone are local, as are the buckets. A range holds its start and not its end. Each answer is a
    pandas DataFrame with times in UTC, and with each channel's unit in the column `unit`.
    """

    def __init__(self, store: SeriesStore, zone: str, channels: Mapping[str, Channel]) -> None:
        self.store = store
        self.zone = zone
        self.channels = channels

    @classmethod
    def of(cls, store: Store, manifest: Manifest, settings: Settings) -> Self:
        """Return the series of an open store. Local time is that of the settings, or else the store's, or UTC."""
        return cls(store.require_live().series, settings.timezone or manifest.timezone or "UTC", manifest.channels)

    def latest(self, device: str | None = None, channel: str | None = None) -> pd.DataFrame:
        """Return the last reading of each device and channel: `device_id`, `channel`, `time`, `value` and `unit`.

        Example:
            series.latest(channel="temp")
        """
        wanted = SeriesRange(device, channel)
        return self._as_frame(self.store.latest(wanted), wanted, "time")

    def at(self, time: Moment, device: str | None = None, channel: str | None = None) -> pd.DataFrame:
        """Return the last reading of each device and channel at that time or before it, with the columns of `latest`.

        Example:
            series.at("2024-03-05T08:15", device="bus-7")
        """
        wanted = SeriesRange(device, channel, 0, self._epoch_ms(time) + 1)
        rows = self.store.last_before(wanted)
        if not len(rows):
            self._refuse_expired(wanted)
        return self._as_frame(rows, wanted, "time")

    def range(
        self,
        start: Moment | None = None,
        end: Moment | None = None,
        device: str | None = None,
        channel: str | None = None,
    ) -> pd.DataFrame:
        """Return the readings from `start` up to `end`, by device, channel and time, with the columns of `latest`.

        Example:
            series.range("2024-03-05", "2024-03-06", device="bus-7", channel="temp")
        """
        wanted = self.wanted(device, channel, start, end)
        rows = self.store.read(wanted)
        if not len(rows):
            self._refuse_expired(wanted)
        return self._as_frame(rows, wanted, "time", "value")

    def buckets(
        self, every: Duration = "1h", start: Moment | None = None, end: Moment | None = None, device: str | None = None,
        channel: str | None = None, *, together: bool = False,
    ) -> pd.DataFrame:  # fmt: skip
        """Return `start`, `count`, `mean`, `min` and `max` for each device, channel and bucket that has readings.

        `every` is a bucket's length, such as "15min" or "1d", or "all" for a single bucket. `together` pools the
        devices. The statistics are in the channel's unit, and include readings that have expired.

        Example:
            series.buckets("1d", start="2024-03-01", end="2024-04-01", channel="temp", together=True)
        """
        wanted = self.wanted(device, channel, start, end)
        bucket_of = self._bucketing(every, wanted)
        sums = self._sums(wanted, bucket_of)
        starts = bucket_of(milliseconds(sums["start"]))
        if every == WHOLE_RANGE and not start and len(sums):
            starts[:] = milliseconds(sums["start"]).min() // DAY_MS * DAY_MS
        keys = ["channel", "start"] if together else ["device_id", "channel", "start"]
        totals = added_up(with_starts(sums, as_times(starts)), keys)
        mean = totals["sum"].to_numpy() / totals["count"].to_numpy()
        return self._as_frame(totals.set_column(totals.column_names.index("sum"), "mean", [mean]), wanted, "start")

    def wanted(self, device: str | None, channel: str | None, start: Moment | None, end: Moment | None) -> SeriesRange:
        """Return the store's request for a range, in milliseconds since 1970. An empty range raises SettingsError.

        Example:
            series.store.read(series.wanted("bus-7", None, "2024-03-05", "2024-03-06"))
        """
        start_ms = self._epoch_ms(start) if start else 0
        end_ms = self._epoch_ms(end) if end else END_MS
        if start_ms >= end_ms:
            raise SettingsError(f"The range from {start} to {end} is empty; its end is not included.")
        return SeriesRange(device, channel, start_ms, end_ms)

    def _sums(self, wanted: SeriesRange, bucket_of: Bucketing) -> pa.Table:
        """Return rows of sums that each lie within one bucket, and together hold each wanted reading once."""
        days = self._days_touched(wanted)
        pending = is_pending(days)
        expired = has_expired(days)
        is_whole, is_split = _fit(days, DAY_MS, wanted, bucket_of)
        if (is_split & ~has_hours(days)).any():
            raise SettingsError("Only daily sums are left of that time; ask for whole days, with --timezone UTC.")

        # A day that is rolled up gives its daily row, or else its hourly rows.
        parts = [days.filter(is_whole & ~pending)]
        hours = []
        split = days.filter(is_split & ~pending)
        if len(split):
            rows = self.store.read_sums("hourly", around(split))
            hours.append(rows if len(split) == len(days) else on_series_days(rows, "start", split))

        # A pending day that has partly expired is summed now, from its old sums and its new readings.
        if (pending & expired).any():
            fresh = fresh_sums(self.store, days.filter(pending & expired))
            parts.append(on_series_days(fresh["daily"], "start", days.filter(is_whole)))
            hours.append(on_series_days(fresh["hourly"], "start", days.filter(is_split)))

        # Any other pending day gives its readings.
        unrolled = days.filter(pending & ~expired)
        if len(unrolled):
            readings = as_sums(self._readings(around(unrolled), wanted))
            parts.append(readings if len(unrolled) == len(days) else on_series_days(readings, "start", unrolled))

        for rows in hours:
            is_whole, is_split = _fit(rows, HOUR_MS, wanted, bucket_of)
            parts.append(rows.filter(is_whole))
            if is_split.any():
                parts.append(self._readings_of_hours(rows.filter(is_split), wanted))
        return pa.concat_tables(part.select([*SUM_KEY, *SUMS]) for part in parts).filter(pc.field("count") > 0)

    def _readings_of_hours(self, hours: pa.Table, wanted: SeriesRange) -> pa.Table:
        """Return the readings of these hours as sums. Hours that are at most a day apart share one request."""
        if has_expired(hours).any():
            raise SettingsError("Only hourly sums are left of that time; ask for whole hours of UTC.")
        starts = np.unique(milliseconds(hours["start"]))
        runs = np.split(starts, np.flatnonzero(np.diff(starts) > DAY_MS) + 1)
        spans = (around(hours)._replace(start_ms=int(run[0]), end_ms=int(run[-1]) + HOUR_MS) for run in runs)
        sums = as_sums(pa.concat_tables(self._readings(span, wanted) for span in spans))
        sums = sums.append_column("hour", floored(sums["start"], HOUR_MS))
        return sums.join(hours.select(SUM_KEY), [*SERIES_KEY, "hour"], SUM_KEY, "left semi", use_threads=False)

    def _readings(self, span: SeriesRange, wanted: SeriesRange) -> pa.Table:
        return self.store.read(
            span._replace(start_ms=max(span.start_ms, wanted.start_ms), end_ms=min(span.end_ms, wanted.end_ms))
        )

    def _bucketing(self, every: Duration, wanted: SeriesRange) -> Bucketing:
        if every == WHOLE_RANGE:
            return lambda ms: np.full(len(ms), wanted.start_ms)
        width = parse_duration(every)
        minute = timedelta(minutes=1)
        day = timedelta(days=1)
        if width < minute and _divides(width, minute) and _divides(timedelta(seconds=1), width):
            return lambda ms: ms - ms % (1000 * width.seconds)
        fits_days = _divides(width, day) or _divides(day, width)
        if not (_divides(minute, width) and fits_days):
            raise SettingsError(f"{every!r} neither divides a day into whole minutes or seconds, nor is whole days.")
        clock = Clock(self.zone, width // minute)
        return lambda ms: clock.bin_and_slot(ms)[0] * 60_000

    def _epoch_ms(self, moment: Moment) -> int:
        try:
            given = datetime.fromisoformat(moment if isinstance(moment, str) else moment.isoformat())
        except ValueError:
            raise SettingsError(f"{moment!r} is not a time such as 2024-03-05 or 2024-03-05T08:15:00+01:00.") from None
        if given.tzinfo is None:
            given = given.replace(tzinfo=ZoneInfo(self.zone))
        epoch_ms = round(given.timestamp() * 1000)
        return min(max(epoch_ms, 0), END_MS)

    def _as_frame(self, rows: pa.Table, wanted: SeriesRange, *order: str) -> pd.DataFrame:
        if not len(rows):
            self._check_names(wanted)
        keys = [key for key in (*SERIES_KEY, *order) if key in rows.column_names]
        if len(rows) > 1:
            rows = rows.sort_by([(key, "ascending") for key in keys])
        channel = rows["channel"].combine_chunks().dictionary_encode()
        units = pa.array([self.channels.get(name, Channel(name)).unit for name in channel.dictionary.to_pylist()], TEXT)
        return rows.append_column("unit", units.take(channel.indices)).to_pandas(use_threads=False)

    def _days_touched(self, wanted: SeriesRange) -> pa.Table:
        return self.store.read_sums("daily", wanted._replace(start_ms=wanted.start_ms // DAY_MS * DAY_MS))

    def _refuse_expired(self, wanted: SeriesRange) -> None:
        if len(expired_of(self._days_touched(wanted))):
            raise SettingsError("The readings of that time have expired; ask for buckets, which their sums answer.")

    def _check_names(self, wanted: SeriesRange) -> None:
        if not wanted.device and not wanted.channel:
            return
        latest = self.store.latest(SeriesRange())
        for what, column, name in (("device", "device_id", wanted.device), ("channel", "channel", wanted.channel)):
            if not name:
                continue
            known = set(latest[column].to_pylist())
            if name not in known:
                raise UnknownSeriesError(f"There are no readings of a {what} {name!r}{did_you_mean(name, known)}.")


def _fit(sums: pa.Table, width_ms: int, wanted: SeriesRange, bucket_of: Bucketing) -> tuple[np.ndarray, np.ndarray]:
    """Return which rows lie whole in one bucket of the range, and which are split by the edge of either."""
    start_ms = milliseconds(sums["start"])
    end_ms = start_ms + width_ms
    first_bucket, last_bucket = bucket_of(np.append(start_ms, end_ms - 1)).reshape(2, -1)
    is_inside = (start_ms >= wanted.start_ms) & (end_ms <= wanted.end_ms)
    overlaps = (start_ms < wanted.end_ms) & (end_ms > wanted.start_ms)
    is_whole = is_inside & (first_bucket == last_bucket)
    return is_whole, overlaps & ~is_whole


def _divides(part: timedelta, whole: timedelta) -> bool:
    return not whole % part


@contextmanager
def open_series(settings: Settings) -> Iterator[Series]:
    """Open the store that the settings name, give its series, and close it afterwards.

    Example:
        with open_series(Settings(store="out")) as series:
            print(series.latest())
    """
    with closing(open_store(settings)) as store:
        manifest = store.require_manifest(pin=False)
        if manifest.series_change:
            finish_abandoned_change(store)
        yield Series.of(store, manifest, settings)
