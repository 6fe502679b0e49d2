"""A run's change to the series, which happens only if the run commits.

Live messages and the roll-up write to the series at any time, so it cannot be swapped in like a table. A run therefore
stages its readings and names them in the manifest that it commits. It carries the change out after that. Doing so twice
does no harm, so if the run dies there, whoever comes next starts over.
"""

import time
import uuid
from collections.abc import Iterable
from contextlib import suppress

import pyarrow as pa
import pyarrow.parquet as pq

from roadpulse.core.days import DAY_MS, milliseconds
from roadpulse.core.errors import StoreError
from roadpulse.core.schemas import SERIES
from roadpulse.storage.base import LiveStore, Store
from roadpulse.storage.expired_times import ReadingTimes
from roadpulse.storage.manifest import Manifest, SeriesChange
from roadpulse.storage.series import DAILY, HOUR_MS, SUM_KEY, SeriesRange, SeriesStore
from roadpulse.storage.series_sums import SUMS, added_up, emptied, expired_of, floored, on_series_days, with_starts

BATCH_READINGS = 100_000  # so that a batch fits into one of Cassandra's writes
READINGS_AT_A_TIME = 2_000_000


def stage_readings(live: LiveStore, readings: pa.Table) -> list[str]:
    """Store rows of SERIES where no reader looks. Returns the names of their batches."""
    names = []
    for first in range(0, len(readings), BATCH_READINGS):
        content = pa.BufferOutputStream()
        pq.write_table(readings.slice(first, BATCH_READINGS), content, compression="zstd")
        names.append(f"{time.time_ns():020}-{uuid.uuid4().hex}")
        live.staged_readings.put(names[-1], content.getvalue().to_pybytes())
    return names


def add_staged(live: LiveStore, names: Iterable[str]) -> None:
    """Add the readings of these staged batches to the series."""
    held: list[pa.Table] = []
    for name in names:
        content = live.staged_readings.get(name)
        if content is None:
            raise StoreError(f"The store has lost its staged readings {name}.")
        held.append(pq.read_table(pa.BufferReader(content), schema=SERIES))
        if sum(map(len, held)) >= READINGS_AT_A_TIME:
            live.series.add(pa.concat_tables(held))
            held.clear()
    if held:
        live.series.add(pa.concat_tables(held))


def begin_change(store: Store, manifest: Manifest) -> None:
    """Remove the readings that the committed change replaces or forgets."""
    if forgotten := manifest.series_change.forgotten:
        series = store.require_live().series
        devices = series.latest(SeriesRange())["device_id"].unique().to_pylist()
        trim_expired_day(series, forgotten.before_ms)
        series.remove(list(filter(forgotten.names, devices)), forgotten.before_ms)
    if manifest.series_change.removed:
        store.require_live().series.remove(sources=manifest.series_change.removed)


def trim_expired_day(store: SeriesStore, before_ms: int) -> None:
    """Take the hours that start before `before_ms` out of the sums of that UTC day, where its readings have expired.

    Forgetting up to a local midnight cuts a UTC day in two, and an expired day cannot be summed again from readings.
    """
    start_ms = before_ms // DAY_MS * DAY_MS
    wanted = SeriesRange(start_ms=start_ms, end_ms=start_ms + DAY_MS)
    if start_ms == before_ms or not len(expired_of(store.read_sums("daily", wanted))):
        return
    with store.write_lock():
        days = expired_of(store.read_sums("daily", wanted))
        now_us = time.time_ns() // 1000
        hours = on_series_days(store.read_sums("hourly", wanted), "start", days)
        is_gone = milliseconds(hours["start"]) < before_ms
        store.write_sums("hourly", emptied(hours.filter(is_gone)), now_us)

        left = hours.filter(~is_gone)
        left = with_starts(left, floored(left["start"], DAY_MS))
        # The empty rows give sums to a series-day that has no hour left.
        parts = [rows.select([*SUM_KEY, *SUMS]) for rows in (left, emptied(days))]
        trimmed = days.drop_columns(list(SUMS)).join(added_up(pa.concat_tables(parts), SUM_KEY), SUM_KEY)
        store.write_sums("daily", trimmed.select(DAILY.names), now_us)
        first_kept_hour_ms = -(-before_ms // HOUR_MS) * HOUR_MS
        times = ReadingTimes.summed_in(store, days)
        store.write_expired_times(times.as_rows(days, ReadingTimes(), first_kept_hour_ms), now_us)


def end_change(store: Store, manifest: Manifest) -> None:
    """Commit that the change is done, and delete all staged readings, even those of a run that failed."""
    if manifest.series_change:
        manifest.series_change = SeriesChange()
        store.commit(manifest)
    if store.live and (names := store.live.staged_readings.names()):
        store.live.staged_readings.drop(names)


def finish_change(store: Store, manifest: Manifest) -> None:
    """Carry out the committed change in this process. The caller holds the store, and has nothing uncommitted."""
    begin_change(store, manifest)
    if manifest.series_change.batches:
        add_staged(store.require_live(), manifest.series_change.batches)
    end_change(store, manifest)


def finish_abandoned_change(store: Store) -> None:
    """For a reader: finish the change of a run that died. One that lives still holds the store, and is left to it."""
    with suppress(StoreError), store.writing(brief=True):
        finish_change(store, store.manifest())
