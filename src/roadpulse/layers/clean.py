"""Raw rows to fixes."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from roadpulse.compiled import Array
from roadpulse.geo import to_xyz
from roadpulse.layers.batches import (
    Batches,
    Result,
    Tables,
    count_table,
    group_firsts,
    numbers,
    run_pass,
    timestamps,
    unpack,
    whole_groups,
)  # fmt: skip
from roadpulse.layers.tracks import Together, arrange, as_track_rows
from roadpulse.tables import FLAG, SCHEMAS
from roadpulse.tracks.cleaning import DROP_REASONS, KEPT, clean_days, mend_midnights

# A day's first two and last two fixes are all that the step over midnight reads or changes.
SEAM_ROWS = 2
FIXES = SCHEMAS["fixes"]
SEAMS = FIXES.append(pa.field("follows_inner", FLAG))


@dataclass(frozen=True)
class Cleaned(Result):
    fixes: DataFrame
    together: Together


def clean_rows(raw: DataFrame, together: Together = Together.NOTHING) -> Cleaned:
    """With whole days together, only four fixes of each are shuffled."""
    rows = as_track_rows(raw, "raw")
    is_usable = F.col("vehicle_id").isNotNull() & F.col("time_ms").isNotNull()
    is_on_earth = (F.abs("lon") <= 180) & (F.abs("lat") <= 90)
    fault = F.lit("raw has a row with no vehicle_id, no time or a position that is not in degrees")
    rows = rows.where(F.assert_true(is_usable & is_on_earth, fault).isNull())
    rows = arrange(rows, together, Together.DAYS)
    if together != Together.DAYS:
        packed = run_pass(rows, _clean_vehicles, fixes=FIXES)
        return Cleaned((packed,), unpack(packed, "fixes"), Together.SORTED_VEHICLES)
    days = run_pass(rows, _clean_where_they_lie, fixes=FIXES, seams=SEAMS)
    seam_rows = as_track_rows(unpack(days, "seams"), "seams", *SEAMS.names[4:])
    seams = run_pass(arrange(seam_rows, Together.NOTHING, Together.SORTED_VEHICLES), _mend_seams, fixes=FIXES)
    return Cleaned((days, seams), unpack(days, "fixes").union(unpack(seams, "fixes")), Together.NOTHING)


def _clean_vehicles(batches: Batches) -> Iterator[Tables]:
    counts: Counter[str] = Counter()
    days = map(partial(_clean_days, counts), whole_groups(batches, "vehicle_id", "day"))
    for batch in whole_groups(days, "vehicle_id"):
        yield {"fixes": _as_table(_mend(counts, batch), FIXES)}
    yield {"counts": count_table(counts)}


def _clean_where_they_lie(batches: Batches) -> Iterator[Tables]:
    counts: Counter[str] = Counter()
    for rows in whole_groups(batches, "vehicle_id", "day"):
        batch = _clean_days(counts, rows)
        first = group_firsts(batch, "vehicle_id", "day")
        from_start = np.arange(len(batch)) - np.repeat(first[:-1], np.diff(first))
        is_inner = (from_start >= SEAM_ROWS) & (np.repeat(np.diff(first), np.diff(first)) - from_start > SEAM_ROWS)
        batch = batch.append_column("duration_s", _durations(batch))
        batch = batch.append_column("follows_inner", pa.array(np.roll(is_inner, 1)))
        yield {"fixes": _as_table(batch.filter(is_inner), FIXES), "seams": _as_table(batch.filter(~is_inner), SEAMS)}
    yield {"counts": count_table(counts)}


def _mend_seams(batches: Batches) -> Iterator[Tables]:
    counts: Counter[str] = Counter()
    for seams in whole_groups(batches, "vehicle_id"):
        batch = _mend(counts, seams.rename_columns({"duration_s": "inner_duration_s"}))
        duration = np.where(
            numbers(batch, "follows_inner"), *(numbers(batch, n) for n in ("inner_duration_s", "duration_s"))
        )
        yield {"fixes": _as_table(_with(batch, duration_s=duration), FIXES)}
    yield {"counts": count_table(counts)}


def _clean_days(counts: Counter[str], batch: pa.RecordBatch) -> pa.RecordBatch:
    xyz = to_xyz(numbers(batch, "lon"), numbers(batch, "lat"))
    verdict, gap_s, pace_s = clean_days(group_firsts(batch, "vehicle_id", "day"), numbers(batch, "time_ms"), xyz)
    counts["rows"] += len(batch)
    return _drop(counts, _with(batch, gap_s=gap_s, pace_s=pace_s), verdict)


def _mend(counts: Counter[str], batch: pa.RecordBatch) -> pa.RecordBatch:
    time_ms, lon, lat, gap_s, pace_s = (numbers(batch, n) for n in ("time_ms", "lon", "lat", "gap_s", "pace_s"))
    verdict = mend_midnights(group_firsts(batch, "vehicle_id"), time_ms, to_xyz(lon, lat), gap_s, pace_s)
    kept = _drop(counts, _with(batch, gap_s=gap_s, pace_s=pace_s), verdict)
    return kept.append_column("duration_s", _durations(kept))


def _drop(counts: Counter[str], batch: pa.RecordBatch, verdict: Array) -> pa.RecordBatch:
    counts.update({reason: int((verdict == code).sum()) for code, reason in DROP_REASONS.items()})
    return batch.filter(verdict == KEPT)


def _durations(batch: pa.RecordBatch) -> pa.Array:
    seconds = np.diff(numbers(batch, "time_ms"), prepend=0) / 1000
    seconds[group_firsts(batch, "vehicle_id")[:-1]] = np.nan
    return pa.array(seconds, from_pandas=True)


def _with(batch: pa.RecordBatch, **columns: Array) -> pa.RecordBatch:
    """The batch with these columns set, NaN as null."""
    changed = {name: pa.array(values, from_pandas=True) for name, values in columns.items()}
    return pa.record_batch({name: batch[name] for name in batch.schema.names} | changed)


def _as_table(batch: pa.RecordBatch, schema: pa.Schema) -> pa.Table:
    time = timestamps(numbers(batch, "time_ms"))
    return pa.table([time if name == "time" else batch[name] for name in schema.names], schema=schema)
