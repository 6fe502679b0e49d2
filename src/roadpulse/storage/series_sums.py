"""Operations on Arrow tables of readings and sums, shared by the series stores, the roll-up and the queries.

The sums are count, sum, minimum and maximum, which add up from readings to hours, days and any longer bucket.
`storage.series` defines the tables, and the words series-day and pending.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from roadpulse.core.days import DAY_MS, milliseconds
from roadpulse.core.schemas import TEXT, TIME
from roadpulse.core.spans import Span
from roadpulse.storage.expired_times import ReadingTimes
from roadpulse.storage.series import HOUR_MS, LEVELS, SERIES_KEY, SUM_KEY, SeriesRange, SeriesStore

SUMS = {"count": "sum", "sum": "sum", "min": "min", "max": "max"}  # each column, and how it adds up
WIDTH_MS = {"hourly": HOUR_MS, "daily": DAY_MS}


def as_times(ms: np.ndarray) -> pa.Array:
    """Return milliseconds since 1970 as UTC timestamps."""
    return pa.array(ms * 1000, TIME)


def floored(times: pa.ChunkedArray, width_ms: int) -> pa.Array:
    """Return each time rounded down to a multiple of `width_ms`."""
    return as_times(milliseconds(times) // width_ms * width_ms)


def as_sums(readings: pa.Table) -> pa.Table:
    """Return a row of sums for each reading, which starts at the reading's time and has a count of 1."""
    value = readings["value"]
    keys = {"device_id": readings["device_id"], "channel": readings["channel"], "start": readings["time"]}
    return pa.table({**keys, "count": np.ones(len(value), np.int64), "sum": value, "min": value, "max": value})


def emptied(sums: pa.Table, is_chosen: np.ndarray | bool = True) -> pa.Table:
    """Return the rows, with the sums of no reading in place of those of the chosen ones."""
    if np.any(is_chosen):
        for name, nothing in {"count": 0, "sum": 0.0, "min": np.inf, "max": -np.inf}.items():
            values = pc.if_else(pa.array(np.full(len(sums), is_chosen)), nothing, sums[name])
            sums = sums.set_column(sums.schema.get_field_index(name), name, values)
    return sums


def with_starts(sums: pa.Table, starts: pa.Array) -> pa.Table:
    """Return the rows with another `start`, which is how they are assigned to longer buckets."""
    return sums.set_column(SUM_KEY.index("start"), "start", starts)


def added_up(sums: pa.Table, keys: Sequence[str], **more: str) -> pa.Table:
    """Return one row of sums for each value of `keys`. `more` names further columns, each with its aggregate.

    >>> sums = pa.table({"channel": ["t", "t"], "count": [1, 2], "sum": [5, 8], "min": [5, 1], "max": [5, 7]})
    >>> added_up(sums, ["channel"]).to_pylist()
    [{'channel': 't', 'count': 3, 'sum': 13, 'min': 1, 'max': 7}]
    """
    aggregates = SUMS | more
    totals = sums.group_by(keys, use_threads=False).aggregate(list(aggregates.items()))
    arrow_names = [f"{column}_{aggregate}" for column, aggregate in aggregates.items()]
    return totals.select([*keys, *arrow_names]).rename_columns([*keys, *aggregates])


def is_pending(days: pa.Table) -> np.ndarray:
    """Return for each daily row whether its readings have changed since they were last rolled up."""
    return days["mark"].fill_null(0).to_numpy() != days["rolled"].fill_null(0).to_numpy()


def has_expired(sums: pa.Table) -> np.ndarray:
    """Return for each hourly or daily row whether it holds readings that have expired."""
    return sums["expired_to"].fill_null(0).to_numpy() > 0


def has_hours(days: pa.Table) -> np.ndarray:
    """Return for each daily row whether its hourly sums are still kept."""
    return days["has_hours"].fill_null(True).to_numpy()


def expired_of(sums: pa.Table) -> pa.Table:
    """Return the hourly or daily rows that hold readings that have expired."""
    return sums.filter(pc.field("expired_to") > 0)


def is_gone_by(devices: Collection[str], before_ms: int, sources: Mapping[int, Span] | None = None) -> pc.Expression:
    """Return a filter for the readings of these devices, before that time, or of a source and within its span."""
    moment = pc.field("time")
    reasons = [pc.field("device_id").isin(pa.array(devices, TEXT)), moment < pa.scalar(1000 * before_ms, TIME)]
    sources_by_span = defaultdict(list)
    for source_id, span in (sources or {}).items():
        sources_by_span[span].append(source_id)
    for span, source_ids in sources_by_span.items():
        first, last = (pa.scalar(1000 * ms, TIME) for ms in span)
        reasons.append(pc.field("source_id").isin(source_ids) & (moment >= first) & (moment <= last))
    return _any_of(reasons)


def _any_of(conditions: Sequence[pc.Expression]) -> pc.Expression:
    """As a balanced tree, because Arrow recurses as deep as an expression is."""
    half = len(conditions) // 2
    return _any_of(conditions[:half]) | _any_of(conditions[half:]) if half else conditions[0]


def on_series_days(rows: pa.Table, time_column: str, series_days: pa.Table) -> pa.Table:
    """Return the rows whose device, channel and time fall on one of these series-days."""
    dated = rows.append_column("day", floored(rows[time_column], DAY_MS))
    matching = dated.join(series_days.select(SUM_KEY), [*SERIES_KEY, "day"], SUM_KEY, "left semi", use_threads=False)
    return matching.drop_columns("day")


def around(series_days: pa.Table) -> SeriesRange:
    """Return the narrowest request that covers all of these series-days. It may cover others too."""
    start_ms = milliseconds(series_days["start"])
    device = _sole_value(series_days["device_id"])
    channel = _sole_value(series_days["channel"])
    return SeriesRange(device, channel, int(start_ms.min()), int(start_ms.max()) + DAY_MS)


def _sole_value(names: pa.ChunkedArray) -> str | None:
    distinct = names.unique()
    return distinct[0].as_py() if len(distinct) == 1 else None


def fresh_sums(
    store: SeriesStore, days: pa.Table, on_read: Callable[[pa.Table], None] | None = None
) -> dict[str, pa.Table]:
    """Return the current "hourly" and "daily" sums of the series-days that these daily rows stand for.

    They add the readings that are stored now to the sums of those that have expired. In the result, `expired_to`
    is the last arrival that a row holds, in microseconds since 1970. `on_read` is shown each batch of readings.
    """
    expired_days = expired_of(days)
    expired_hours = expired_days  # only its columns matter while it is empty
    if len(expired_days):
        expired_hours = on_series_days(store.read_sums("hourly", around(expired_days)), "start", expired_days)
    columns = [*SUM_KEY, *SUMS, "expired_to"]
    expired = {"hourly": expired_hours.select(columns), "daily": expired_days.select(columns)}

    parts = {level: [rows] for level, rows in expired.items()}
    expired_times = ReadingTimes.summed_in(store, expired_days)
    for readings in store.read_series_days(days):
        if on_read:
            on_read(readings)
        # A reading that was sent again adds nothing but its arrival, by which it is deleted.
        single_sums = emptied(as_sums(readings), expired_times.holds(readings))
        for level, width_ms in WIDTH_MS.items():
            sums = with_starts(single_sums, floored(readings["time"], width_ms))
            sums = sums.append_column("expired_to", readings["arrival"])
            if len(expired[level]):
                sums = _not_yet_counted(sums, expired[level])
            parts[level].append(added_up(sums, SUM_KEY, expired_to="max"))
    return {level: added_up(pa.concat_tables(parts[level]), SUM_KEY, expired_to="max") for level in LEVELS}


def _not_yet_counted(sums: pa.Table, expired: pa.Table) -> pa.Table:
    """A roll-up that died between writing sums and deleting their readings leaves readings that are in both."""
    counted = expired.select([*SUM_KEY, "expired_to"]).rename_columns([*SUM_KEY, "counted_to"])
    sums = sums.join(counted, SUM_KEY, use_threads=False)
    return sums.filter(sums["expired_to"].to_numpy() > sums["counted_to"].fill_null(0).to_numpy())


def newest(readings: pa.Table) -> pa.Table:
    """Return the last reading of each series. Of two at one time, the greater counts."""
    ordered = readings.sort_by([("time", "ascending"), ("value", "ascending")])
    last = ordered.group_by(SERIES_KEY, use_threads=False).aggregate([("time", "last"), ("value", "last")])
    return last.select([*SERIES_KEY, "time_last", "value_last"]).rename_columns([*SERIES_KEY, "time", "value"])


def months_of(times: pa.ChunkedArray) -> np.ndarray:
    """Return each time's UTC month, counted from January 1970.

    >>> months_of(pa.chunked_array([as_times(np.array([0, 40 * DAY_MS]))])).tolist()
    [0, 1]
    """
    # Calendar arithmetic is slow, so it is done once for each distinct day.
    day_index, distinct_days = pd.factorize(milliseconds(times) // DAY_MS)
    months = distinct_days.astype("datetime64[D]").astype("datetime64[M]").astype(np.int64)
    return months[day_index]
