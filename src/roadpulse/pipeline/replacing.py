"""Work out which stored rows the files of a run replace.

A source that is read again replaces all of its own rows. A file that has changed replaces the rows of its earlier
versions within the span of time that it now covers. Their other rows stay, so that a rolling export of the last week
deletes no history. A log that was started anew under its old name replaces only the rows that it repeats; see
`overlap`. A user's table may have lost rows that the store has, so it too replaces only those that it repeats.

A day of a Spark table is like a file, but its rows may also have been deleted at its ends; see `reach`.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import pyarrow as pa
from pyspark.sql import Column, DataFrame, Row
from pyspark.sql import functions as F

from roadpulse.core.days import EVERY_DAY, DaySelection
from roadpulse.core.schemas import LONG
from roadpulse.core.spans import ALL_TIME, Span
from roadpulse.pipeline.coverage import DayRows, count_of, extent_of, sum_by_day, without_strays
from roadpulse.pipeline.overlap import Overlap
from roadpulse.pipeline.reach import Reach
from roadpulse.pipeline.reading_rows import count_readings_only, sample_readings
from roadpulse.pipeline.run import Run
from roadpulse.pipeline.sources import StoredSource
from roadpulse.readers.forgotten import DIGEST_LENGTH, Forgotten
from roadpulse.spark.session import from_arrow

NO_TIME = Span(0, -1)
CLAIMS = pa.schema({"source_id": LONG, "new_id": LONG, "first_ms": LONG, "last_ms": LONG})


class Claim(NamedTuple):
    """A new source's claim on the rows that a stored one has in a span, or at a vehicle's and time of its own."""

    old: StoredSource
    new_id: int
    span: Span


class OldRows(NamedTuple):
    """A stored source's rows on one day."""

    is_in_span: bool
    is_repeated: bool  # the new source has a row for that vehicle and time
    sums: DayRows


class NewRows(NamedTuple):
    """What a run has read. The days are by source_id."""

    raw: DataFrame
    readings: DataFrame
    raw_days: Mapping[int, Sequence[DayRows]]
    reading_days: Mapping[int, Sequence[DayRows]]

    def days_of(self, source_id: int) -> list[DayRows]:
        """Those of a source's rows and of its readings."""
        return [*self.raw_days.get(source_id, ()), *self.reading_days.get(source_id, ())]


@dataclass
class Replacement:
    """What goes, and what is left of the sources that it goes from."""

    claims: list[Claim] = field(default_factory=list)
    gone: list[DayRows] = field(default_factory=list)  # of `raw`
    gone_readings_only: int = 0
    left: dict[int, StoredSource] = field(default_factory=dict)  # the earlier versions that keep some rows
    without_rejects: set[int] = field(default_factory=set)  # the new version lists the rejects that are still there

    @property
    def rows(self) -> int:
        """How many rows go."""
        return count_of(self.gone) + self.gone_readings_only

    def changed_days(self, new_days: Iterable[DayRows]) -> set[int]:
        """The days on which the new rows say something else than those that go. A grown log changes only its end."""
        before, after = _checksums(self.gone), _checksums(new_days)
        return {day for day in before.keys() | after.keys() if before[day] != after[day]}

    def spans_of_readings(self) -> dict[int, Span]:
        """The readings that go, by their source."""
        with_readings = (claim for claim in self.claims if claim.old.options.channels and claim.span != NO_TIME)
        return {old.source_id: span if old.source_id in self.left else ALL_TIME for old, _, span in with_readings}

    def without_gone(self, run: Run, stored_raw: DataFrame, new_raw: DataFrame) -> DataFrame:
        """Those of some stored rows that stay."""
        marked = _marked(run, self.claims, stored_raw, new_raw)
        return marked.where(~F.col("is_in_span") & ~F.col("is_repeated")).select(*stored_raw.columns)


def _checksums(days: Iterable[DayRows]) -> Counter[int]:
    sums: Counter[int] = Counter()
    for day in days:
        sums[day.day] += day.checksum + day.rows
    return sums


def plan_replacement(
    run: Run, replaced_by: Mapping[int, Sequence[StoredSource]], new: NewRows, reach: Mapping[int, Reach]
) -> Replacement:
    """`replaced_by` has the stored versions of each new source. Both mappings are by the new one's source_id."""
    claims = [
        claim
        for new_id, versions in replaced_by.items()
        for claim in _claims(new_id, versions, new.days_of(new_id), reach[new_id])
    ]
    if not claims:
        return Replacement()
    old_rows = _old_rows(run, claims, new.raw)
    rotated = _rotated_logs(run, claims, old_rows, new, reach)
    claims = [claim._replace(span=NO_TIME) if claim.old.source_id in rotated else claim for claim in claims]

    plan = Replacement(claims)
    in_part = {old.source_id: span for old, _, span in claims if old.readings_only and not span.holds(_span(old))}
    gone_readings_only: Counter[int] = Counter()
    if to_count := {key: span for key, span in in_part.items() if span != NO_TIME}:
        gone_readings_only = count_readings_only(run, run.read("raw", _days_of(claims)), spans=to_count)
    for old, new_id, span in claims:
        gone = [rows.sums for rows in old_rows[old.source_id] if rows.is_repeated or _lies_in(rows, span)]
        kept = [rows.sums for rows in old_rows[old.source_id] if not rows.is_repeated and not _lies_in(rows, span)]
        readings_only = old.readings_only - gone_readings_only[old.source_id] if old.source_id in in_part else 0
        readings_only = max(readings_only, 0)
        plan.gone += gone
        plan.gone_readings_only += old.readings_only - readings_only
        if kept or readings_only:
            is_unmeasured = old.source_id == new_id and old.rows is None  # store format 1 kept no span to go on from
            plan.left[old.source_id] = old.left_with(
                count_of(kept), 0 if is_unmeasured else readings_only, extent_of(kept)
            )
        if gone or readings_only < old.readings_only or old.source_id not in plan.left or old.source_id == new_id:
            plan.without_rejects.add(old.source_id)
    return plan


def _lies_in(rows: OldRows, span: Span) -> bool:
    return rows.is_in_span and span != NO_TIME


def _span(source: StoredSource) -> Span:
    return source.span or NO_TIME


def _claims(new_id: int, versions: Sequence[StoredSource], days: Sequence[DayRows], reach: Reach) -> list[Claim]:
    """A version that lies wholly before or after the new one is not even read."""
    extent = extent_of(days)
    covered = extent_of(without_strays(days)) or NO_TIME
    claims = []
    for old in versions:
        if old.source_id == new_id or old.span is None:
            claims.append(Claim(old, new_id, ALL_TIME))
        elif reach in (Reach.ALL, Reach.UNLESS_EXPIRED):
            claims.append(Claim(old, new_id, old.span))
        elif reach is Reach.FROM_OWN_START:
            if extent and extent.first_ms <= old.span.last_ms:
                claims.append(Claim(old, new_id, Span(extent.first_ms, old.span.last_ms)))
        elif extent and extent.overlaps(old.span):
            ends_alike = extent.last_ms == old.span.last_ms  # as a sparse log does, whose last row is no stray
            claims.append(Claim(old, new_id, covered._replace(last_ms=extent.last_ms) if ends_alike else covered))
    return [claim._replace(span=NO_TIME) for claim in claims] if reach is Reach.NONE else claims


def _rotated_logs(
    run: Run, claims: Sequence[Claim], old_rows: Mapping[int, list[OldRows]], new: NewRows, reach: Mapping[int, Reach]
) -> set[int]:
    """The earlier versions that are other logs than the file that has their name now. Each is judged by itself."""
    claims = [claim for claim in claims if claim.span not in (ALL_TIME, NO_TIME)]
    overlaps = {
        old.source_id: Overlap(new=count_of(new.raw_days.get(new_id, ())), is_table=reach[new_id] is not Reach.OWN_SPAN)
        for old, new_id, _ in claims
    }
    for source_id, overlap in overlaps.items():
        for rows in old_rows[source_id]:
            overlap.add(rows.sums.rows, is_in_span=rows.is_in_span, is_repeated=rows.is_repeated)
    if with_sensors := [claim for claim in claims if claim.old.readings_only]:  # such rows are not in `raw`
        for old, new_id, _ in with_sensors:
            overlaps[old.source_id].new += count_of(new.reading_days.get(new_id, ()))
        for source_id, is_in_span, is_repeated, readings in _old_readings(run, with_sensors, new.readings):
            overlaps[source_id].add(readings, is_in_span=is_in_span, is_repeated=is_repeated)

    def is_new_version(old: StoredSource, new_id: int) -> bool:
        overlap = overlaps[old.source_id]
        # A table that is emptied after each load has lost its rows too, but then its rows are not the stored ones.
        has_deletions = reach[new_id] is Reach.ALL and 2 * overlap.repeated > overlap.new
        return has_deletions or overlap.is_new_version(_span(old), extent_of(new.days_of(new_id)) or NO_TIME)

    return {old.source_id for old, new_id, _ in claims if not is_new_version(old, new_id)}


def _old_readings(run: Run, claims: Sequence[Claim], new_readings: DataFrame) -> list[Row]:
    """About how many stored readings there are for each `source_id`, `is_in_span` and `is_repeated`."""
    stored = sample_readings(run, {claim.old.source_id: _span(claim.old) for claim in claims})
    if stored is None:
        return []
    stored, new_readings = (rows.withColumnRenamed("device_id", "vehicle_id") for rows in (stored, new_readings))
    return (
        _marked(run, claims, stored, new_readings)
        .groupBy("source_id", "is_in_span", "is_repeated")
        .sum("rows")
        .collect()
    )


def _days_of(claims: Sequence[Claim]) -> DaySelection:
    spans = [claim.old.span for claim in claims if claim.old.span]
    return EVERY_DAY if ALL_TIME in spans else {day for span in spans for day in span.days}


def _old_rows(run: Run, claims: Sequence[Claim], new_raw: DataFrame) -> dict[int, list[OldRows]]:
    by_source = defaultdict(list)
    if days := _days_of(claims):
        claimed = run.read("raw", days).where(F.col("source_id").isin([claim.old.source_id for claim in claims]))
        for row in sum_by_day(_marked(run, claims, claimed, new_raw), "is_in_span", "is_repeated", with_checksum=True):
            by_source[row.source_id].append(OldRows(row.is_in_span, row.is_repeated, DayRows.of(row)))
    return by_source


def _marked(run: Run, claims: Sequence[Claim], stored_raw: DataFrame, new_raw: DataFrame) -> DataFrame:
    """The stored rows, with the columns `is_in_span` and `is_repeated`. Both are false where there is no claim."""
    rows = [(old.source_id, new_id, *span) for old, new_id, span in claims]
    spans = from_arrow(run.spark, pa.table(list(zip(*rows, strict=True)), schema=CLAIMS))
    marked = stored_raw.join(F.broadcast(spans), "source_id", "left")
    is_in_span = F.coalesce(F.unix_millis("time").between(F.col("first_ms"), F.col("last_ms")), F.lit(False))
    marked = marked.withColumn("is_in_span", is_in_span & ~_is_irreplaceable(run))
    if all(claim.span == ALL_TIME for claim in claims):  # every row goes, so none needs to be compared
        return marked.withColumn("is_repeated", F.col("is_in_span"))
    keys = ["new_id", "vehicle_id", "time"]
    new_keys = new_raw.withColumnRenamed("source_id", "new_id").select(*keys, F.lit(True).alias("is_repeated"))
    return marked.join(new_keys.distinct(), keys, "left").fillna({"is_repeated": False})


def _is_irreplaceable(run: Run) -> Column:
    """Store format 1 took in rows that came after they were forgotten. Reading their file again leaves them out."""
    forgotten = Forgotten.of(run.manifest.forgets)
    is_early = F.unix_millis("time") < forgotten.before_ms
    if not forgotten.digests:
        return is_early
    return is_early | F.substring(F.sha2("vehicle_id", 256), 1, DIGEST_LENGTH).isin(list(forgotten.digests))


def superseded(source: StoredSource) -> StoredSource:
    """The same source, as an earlier version of its file."""
    return replace(source, superseded=True)
