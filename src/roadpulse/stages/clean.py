"""The clean stage: raw rows to fixes, without the rows that say nothing new or nothing true.

Cleaning has two steps. First each UTC day of a vehicle is cleaned alone. Then the days are stitched together at
midnight. Stitching reads and changes only the first two and the last two fixes of each day, which are called its seams.
The table `seams` keeps them as they were before stitching, so that a new day can be stitched on without the old rows.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame

from roadpulse.algorithms.trajectories.cleaning import DROP_REASONS, KEPT, SAME_PLACE, stitch_midnights
from roadpulse.algorithms.trajectories.tracks import clean_tracks, keep_changes
from roadpulse.core.compiled import Array
from roadpulse.core.errors import InputError
from roadpulse.core.geometry import to_xyz
from roadpulse.core.limits import MOST_DAILY_FIXES
from roadpulse.core.schemas import RAW_REPORTED, SCHEMAS
from roadpulse.core.stage_results import SHARED_ID
from roadpulse.core.vehicles import logged_ids, numbered_ids
from roadpulse.spark.batches import group_firsts, last_group_start, numbers, rebatch, timestamps, whole_groups
from roadpulse.spark.mapping import Batches
from roadpulse.spark.outputs import CachedTables, StageOutput, Tables, compute_tables
from roadpulse.stages.kept import VALUES, as_struct, fixes_schema, kept_names, value_numbers, with_values_of
from roadpulse.stages.ordering import Partitioning, arrange, as_track_rows, with_time_ms
from roadpulse.stages.reported import check_reported, with_reported

SEAM_ROWS = 2  # at each end of a day
FIXES = SCHEMAS["fixes"]
MIDNIGHTS = "midnights"  # stands in place of a day in the counts of stitching


@dataclass(frozen=True)
class Cleaned(StageOutput):
    """The result of cleaning. `partitioning` says how the fixes are partitioned."""

    fixes: DataFrame
    seams: DataFrame
    partitioning: Partitioning

    def counts_by_day(self) -> dict[str, Counter[str]]:
        """Return the rows read, and dropped by reason, on each UTC day. Those that stitching drops are in MIDNIGHTS."""
        days: dict[str, Counter[str]] = {MIDNIGHTS: Counter()}
        for name, count in super().counts().items():
            day, reason = name.split()
            days.setdefault(day, Counter())[reason] = count
        return days

    def counts(self) -> dict[str, int]:
        """Return the rows read, those dropped by reason and any findings, such as {"rows": 1000, "repeat": 12}."""
        return dict(sum(self.counts_by_day().values(), Counter()))


def clean_rows(raw: DataFrame, partitioning: Partitioning = Partitioning.UNKNOWN, kept: Sequence[str] = ()) -> Cleaned:
    """Return the fixes and the seams of raw rows, with the columns named in `kept`.

    If no partition splits a day, only the seams are shuffled.

    Example:
        fixes = clean_rows(raw).fixes
    """
    if partitioning != Partitioning.DAYS:
        schema = fixes_schema(raw, kept)
        vehicles = compute_tables(_sorted_days(raw, partitioning, kept), _clean_vehicles, fixes=schema, seams=schema)
        return Cleaned((vehicles,), vehicles.table("fixes"), vehicles.table("seams"), Partitioning.SORTED_VEHICLES)
    days = clean_days_alone(raw, partitioning, kept)
    stitched = stitch_seams(days.table("seams"))
    fixes = days.table("fixes").union(stitched.table("fixes"))
    return Cleaned((days, stitched), fixes, days.table("seams"), Partitioning.UNKNOWN)


def clean_days_alone(raw: DataFrame, partitioning: Partitioning, kept: Sequence[str]) -> CachedTables:
    """Take the first step. Returns the table `seams`, and `fixes` with all the other rows that are kept."""
    schema = fixes_schema(raw, kept)
    return compute_tables(_sorted_days(raw, partitioning, kept), _clean_without_stitching, fixes=schema, seams=schema)


def stitch_seams(seams: DataFrame) -> CachedTables:
    """Take the second step. Returns the table `fixes`, with those of the seams that are kept."""
    kept = kept_names(seams)
    rows = seams.select(*FIXES.names, as_struct(kept)) if kept else seams
    rows = arrange(rows, known=Partitioning.UNKNOWN, needed=Partitioning.SORTED_VEHICLES)
    return compute_tables(rows, _stitch_vehicles, fixes=fixes_schema(seams, kept))


def _sorted_days(raw: DataFrame, partitioning: Partitioning, kept: Sequence[str]) -> DataFrame:
    if kept:
        rows = as_track_rows(with_reported(raw).withColumn(VALUES, as_struct(kept)), "raw", *RAW_REPORTED, VALUES)
    else:
        rows = as_track_rows(with_reported(raw), "raw", *RAW_REPORTED)
    return arrange(rows, partitioning, Partitioning.DAYS)


def _clean_vehicles(batches: Batches) -> Iterator[Tables]:
    """Take both steps at once, for a partition of whole vehicles."""
    counts: Counter[str] = Counter()
    for batch in rebatch(_vehicle_by_vehicle(_clean_days(counts, batches)), _last_cut_between_seams):
        yield {"fixes": _as_table(_stitch(counts, batch)), "seams": _as_table(batch.filter(batch["is_seam"]))}
    yield {"counts": counts}


def _vehicle_by_vehicle(batches: Batches) -> Iterator[pa.RecordBatch]:
    """Bring together the days of each vehicle that shares an id. All but the first wait until the id's last day."""
    waiting: list[pa.RecordBatch] = []
    for batch in filter(len, batches):
        if not waiting and not numbers(batch, "vehicle").any():
            yield batch
            continue
        rows = pa.concat_batches([*waiting, batch])
        id_first = group_firsts(pa.record_batch({"id": logged_ids(rows["vehicle_id"])}), "id")
        id_number = np.repeat(np.arange(len(id_first) - 1), np.diff(id_first))
        vehicle = numbers(rows, "vehicle")
        order = np.lexsort((vehicle, id_number))
        ready = len(rows) - np.count_nonzero(vehicle[id_first[-2] :])
        yield rows.take(order[:ready])
        waiting = [rows.take(order[ready:])] if ready < len(rows) else []
    yield from waiting


def _last_cut_between_seams(batch: pa.RecordBatch) -> int:
    """Allow a cut inside a day as well as between vehicles, so that years of one vehicle are never held whole."""
    is_inner = ~numbers(batch, "is_seam")
    inside_a_day = np.flatnonzero(is_inner[1:] & is_inner[:-1]).max(initial=-1) + 1
    return int(max(inside_a_day, last_group_start(batch, "vehicle_id")))


def _clean_without_stitching(batches: Batches) -> Iterator[Tables]:
    """Take the first step, for a partition of whole days. The seams are left out of `fixes`."""
    counts: Counter[str] = Counter()
    for batch in _clean_days(counts, batches):
        is_seam = numbers(batch, "is_seam")
        yield {"fixes": _as_table(batch.filter(~is_seam)), "seams": _as_table(batch.filter(is_seam))}
    yield {"counts": counts}


def _stitch_vehicles(batches: Batches) -> Iterator[Tables]:
    counts: Counter[str] = Counter()
    for seams in whole_groups(with_time_ms(batches), "vehicle_id"):
        yield {"fixes": _as_table(_stitch(counts, seams))}
    yield {"counts": counts}


def _clean_days(counts: Counter[str], batches: Batches) -> Iterator[pa.RecordBatch]:
    """Yield the rows that are kept, marked with `is_seam`, and add to `counts` under "DAY REASON"."""
    for rows in whole_groups(_within_limit(with_time_ms(map(_checked, batches))), "vehicle_id", "day"):
        xyz = to_xyz(numbers(rows, "lon"), numbers(rows, "lat"))
        tracks = clean_tracks(
            group_firsts(rows, "vehicle_id", "day"), numbers(rows, "time_ms"), xyz, value_numbers(rows)
        )
        day = numbers(rows, "day")
        _count_by_day(counts, "rows", day)
        for code, reason in DROP_REASONS.items():
            _count_by_day(counts, reason, day[tracks.verdict == code])

        kept = _with_columns(
            rows.take(tracks.row),
            vehicle_id=numbered_ids(rows["vehicle_id"].take(tracks.row), tracks.vehicle),
            vehicle=tracks.vehicle,
            time_ms=tracks.time_ms,
            gap_s=tracks.gap_s,
            pace_s=tracks.pace_s,
        )
        checked = check_reported(kept, tracks.day, xyz[tracks.row])
        for finding, applies in (checked.findings | {SHARED_ID: tracks.vehicle > 0}).items():
            _count_by_day(counts, finding, day[tracks.row[applies]])

        is_seam = _is_seam(kept)
        # Between two seams the duration is left to stitching, which may drop the earlier one.
        follows_seam = np.roll(is_seam, 1)
        duration_s = np.where(is_seam & follows_seam, np.nan, _durations(kept))
        yield _with_columns(kept, is_seam=is_seam, duration_s=duration_s, **checked.columns)


def _checked(raw: pa.RecordBatch) -> pa.RecordBatch:
    """A DataFrame that the user made has not been through ingest."""
    is_on_earth = (np.abs(numbers(raw, "lon")) <= 180) & (np.abs(numbers(raw, "lat")) <= 90)
    if raw["vehicle_id"].null_count or raw["time"].null_count or not is_on_earth.all():
        raise InputError("The raw table has a row with no vehicle_id, no time or a position that is not in degrees.")
    return raw


def _count_by_day(counts: Counter[str], reason: str, day_of_row: Array) -> None:
    days, sizes = np.unique(day_of_row, return_counts=True)
    for day, rows in zip(days.tolist(), sizes.tolist(), strict=True):
        counts[f"{day} {reason}"] += rows


def _is_seam(batch: pa.RecordBatch) -> Array:
    first = group_firsts(batch, "vehicle_id", "day")
    sizes = np.diff(first)
    row = np.arange(len(batch))
    rows_before = row - np.repeat(first[:-1], sizes)
    rows_after = np.repeat(first[1:], sizes) - row - 1
    return (rows_before < SEAM_ROWS) | (rows_after < SEAM_ROWS)


def _within_limit(batches: Batches) -> Iterator[pa.RecordBatch]:
    """Pass the batches on, but raise InputError before one vehicle's day grows too large to hold."""
    open_day = None  # the vehicle and the day with which the batch before ended
    rows_so_far = 0
    for batch in filter(len, batches):
        sizes = np.diff(group_firsts(batch, "vehicle_id", "day"))
        vehicle, day = _vehicle_and_day(batch, 0)
        if (vehicle, day) != open_day:
            rows_so_far = 0
        rows_so_far += sizes[0]
        if rows_so_far > MOST_DAILY_FIXES:
            raise InputError(
                f"Vehicle {vehicle!r} has more than {MOST_DAILY_FIXES:,} rows on one day; check that --columns names "
                "the right id, and remove stored rows with `roadpulse forget`."
            )
        open_day = _vehicle_and_day(batch, -1)
        if len(sizes) > 1:
            rows_so_far = sizes[-1]
        yield batch


def _vehicle_and_day(batch: pa.RecordBatch, row: int) -> tuple[str, int]:
    return batch["vehicle_id"][row].as_py(), batch["day"][row].as_py()


def _stitch(counts: Counter[str], batch: pa.RecordBatch) -> pa.RecordBatch:
    """Judge the fixes on either side of each midnight, and fill in the gaps and the durations that span it."""
    xyz = to_xyz(numbers(batch, "lon"), numbers(batch, "lat"))
    gap_s = numbers(batch, "gap_s")  # the kernel changes both in place
    pace_s = numbers(batch, "pace_s")
    verdict = stitch_midnights(group_firsts(batch, "vehicle_id"), numbers(batch, "time_ms"), xyz, gap_s, pace_s)
    if (values := value_numbers(batch)) is not None:
        keep_changes(verdict, np.flatnonzero((verdict == KEPT) | (verdict == SAME_PLACE)), values)
    for code, reason in DROP_REASONS.items():
        counts[f"{MIDNIGHTS} {reason}"] += int((verdict == code).sum())
    kept = _with_columns(batch, gap_s=gap_s, pace_s=pace_s).filter(verdict == KEPT)
    known_s = numbers(kept, "duration_s")
    return _with_columns(kept, duration_s=np.where(np.isnan(known_s), _durations(kept), known_s))


def _durations(batch: pa.RecordBatch) -> Array:
    """Return the seconds since the fix before, and NaN for each vehicle's first fix."""
    seconds = np.diff(numbers(batch, "time_ms"), prepend=0) / 1000
    seconds[group_firsts(batch, "vehicle_id")[:-1]] = np.nan
    return seconds


def _with_columns(batch: pa.RecordBatch, **columns: Array | pa.Array) -> pa.RecordBatch:
    """Return the batch with these columns added or replaced. NaN becomes null."""
    changed = {
        name: values if isinstance(values, pa.Array) else pa.array(values, from_pandas=True)
        for name, values in columns.items()
    }
    return pa.record_batch({name: batch[name] for name in batch.schema.names} | changed)


def _as_table(batch: pa.RecordBatch) -> pa.Table:
    time = timestamps(numbers(batch, "time_ms"))
    fixes = pa.table([time if name == "time" else batch[name] for name in FIXES.names], schema=FIXES)
    return with_values_of(batch, fixes)
