"""Bring the hourly and daily sums of readings up to date, and delete what is older than its retention.

The roll-up visits each series-day (one UTC day of one device's channel) that is pending or due to expire. It sums
the readings and writes the sums. Then it deletes what has expired, and last it records the day as rolled up. A run
that dies at any point leaves the day pending, and the next run counts no reading twice.
"""

import time
from collections import Counter
from datetime import timedelta
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from roadpulse.core.days import DAY_MS, milliseconds, split_by
from roadpulse.core.errors import SettingsError
from roadpulse.storage.expired_times import ReadingTimes
from roadpulse.storage.series import DAILY, HOURLY, SUM_KEY, SeriesRange, SeriesStore
from roadpulse.storage.series_sums import (
    around,
    expired_of,
    fresh_sums,
    has_expired,
    has_hours,
    is_pending,
    months_of,
    on_series_days,
)

SERIES_DAYS_AT_A_TIME = 20_000
STILL_PENDING = -1  # a value of `rolled` that equals no mark


def roll_up(store: SeriesStore, keep_readings: timedelta | None, keep_hourly: timedelta | None) -> Counter[str]:
    """Roll up a store's readings, and apply the retention. With no retention, rows are kept for ever.

    Returns how many series-days were `rolled` and `expired`, lost their `hours`, or are `waiting` to expire because
    a reading arrived only moments ago. Raises StoreBusyError if another process is rolling up.

    Example:
        roll_up(series.store, keep_readings=timedelta(days=90), keep_hourly=None)["expired"]
    """
    if keep_hourly and not (keep_readings and keep_readings <= keep_hourly):
        raise SettingsError("--keep-hourly needs a --keep-readings that is no longer.")
    now_ms = int(time.time() * 1000)
    readings_to_ms = _cutoff_ms(now_ms, keep_readings)
    hours_to_ms = _cutoff_ms(now_ms, keep_hourly)
    done = Counter[str]()
    with store.rollup_lease() as check_lease:
        days = store.read_sums("daily", SeriesRange())
        end_ms = milliseconds(days["start"]) + DAY_MS
        readings_are_due = (end_ms <= readings_to_ms) & ~has_expired(days)
        hours_are_due = (end_ms <= hours_to_ms) & has_hours(days)
        days = days.filter(is_pending(days) | readings_are_due | hours_are_due)
        for _, month in split_by(months_of(days["start"]), days):
            for first in range(0, len(month), SERIES_DAYS_AT_A_TIME):
                with store.write_lock():
                    batch = month.slice(first, SERIES_DAYS_AT_A_TIME)
                    # A writer may have changed their marks since the first read.
                    current = on_series_days(store.read_sums("daily", around(batch)), "start", batch)
                    read_us = time.time_ns() // 1000
                    summed = _sum(store, current, readings_to_ms)
                    check_lease()
                    done += _write(store, current, summed, read_us, readings_to_ms, hours_to_ms)
    return done


class _Summed(NamedTuple):
    """What `fresh_sums` gives; and for the days that are old, the times of the very readings that it summed."""

    sums: dict[str, pa.Table]
    times: ReadingTimes


def _sum(store: SeriesStore, days: pa.Table, readings_to_ms: int) -> _Summed:
    old_days = days.filter((milliseconds(days["start"]) + DAY_MS <= readings_to_ms) | has_expired(days))
    times = ReadingTimes()

    def note_times(readings: pa.Table) -> None:
        if len(old_days):
            times.add(on_series_days(readings, "time", old_days))

    return _Summed(fresh_sums(store, days, note_times), times)


def _cutoff_ms(now_ms: int, keep: timedelta | None) -> int:
    """A day that ends by this time is past its retention."""
    return now_ms - keep // timedelta(milliseconds=1) if keep else 0


def describe_rollup(done: Counter[str]) -> str:
    """Return a sentence on what `roll_up` did.

    >>> describe_rollup(Counter(rolled=1200, expired=3))
    'Days of a series: 1,200 rolled up, 3 expired.'
    """
    words = {
        "rolled": "rolled up",
        "expired": "expired",
        "hours": "left with only daily sums",
        "waiting": "too new to expire yet",
    }
    parts = [f"{done[name]:,} {text}" for name, text in words.items() if done[name]]
    return f"Days of a series: {', '.join(parts)}." if parts else "The sums are up to date."


def _write(
    store: SeriesStore,
    old_days: pa.Table,
    summed: _Summed,
    read_us: int,
    readings_to_ms: int,
    hours_to_ms: int,
) -> Counter[str]:
    """Write the times and the sums, then delete, and last set `rolled`. Crash safety rests on this order."""
    sums = summed.sums
    state = old_days.select([*SUM_KEY, "expired_to", "mark", "rolled", "has_hours"])
    state = state.rename_columns({"expired_to": "was_expired_to"})
    days = state.join(sums["daily"], SUM_KEY, use_threads=False)
    end_ms = milliseconds(days["start"]) + DAY_MS
    last_arrival_us = days["expired_to"].fill_null(0).to_numpy()
    was_expired = days["was_expired_to"].fill_null(0).to_numpy() > 0
    # Until a day has settled, a reading with an earlier arrival may still appear, and would be deleted uncounted.
    is_settled = last_arrival_us <= read_us - 1e6 * store.settling_s
    is_old = (end_ms <= readings_to_ms) | was_expired  # a day that has expired stays so
    expires = is_old & is_settled
    loses_hours = expires & (end_ms <= hours_to_ms)
    days = _with(
        days,
        expired_to=np.where(expires, last_arrival_us, 0),
        has_hours=has_hours(days) & ~loses_hours,
        count=days["count"].fill_null(0),
    )
    days = days.filter(expires | ~was_expired)  # an expired day with an unsettled reading waits for the next run

    expired = expired_of(days)
    unexpired = days.filter(pc.field("expired_to") == 0)
    without_hours = days.filter(~pc.field("has_hours"))
    hours = on_series_days(sums["hourly"], "start", days.filter(pc.field("has_hours")))
    unexpired_hours = on_series_days(hours, "start", unexpired)
    unexpired_hours = _with(unexpired_hours, expired_to=np.zeros(len(unexpired_hours), np.int64))
    expired_hours = on_series_days(hours, "start", expired)

    if len(expired):
        earlier_times = ReadingTimes.summed_in(store, expired_of(old_days))
        store.write_expired_times(earlier_times.as_rows(expired, summed.times), read_us)
    store.write_sums("hourly", pa.concat_tables([unexpired_hours, expired_hours]).cast(HOURLY), read_us)
    if len(expired):
        still_pending = _with(expired, rolled=np.full(len(expired), STILL_PENDING))
        store.write_sums("daily", still_pending.select(DAILY.names), read_us)
        store.expire(expired)
        store.delete_hours(without_hours)
    rolled = _with(days, rolled=days["mark"])
    store.write_sums("daily", rolled.select(DAILY.names), read_us + 1)  # later, so that it wins over the write above

    waiting = int((is_old & ~is_settled).sum())
    return Counter(rolled=len(days), expired=len(expired), hours=len(without_hours), waiting=waiting)


def _with(table: pa.Table, **columns: object) -> pa.Table:
    return pa.table({name: columns.get(name, table[name]) for name in table.column_names})
