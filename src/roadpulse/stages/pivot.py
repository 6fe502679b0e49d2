"""The pivot and measure stages: sum traversals into time tables and measures.

A pass is one traversal of a segment, and it counts in the bin and the period in which it begins. Spark SQL could say
most of this, but it would shuffle and hash every pass once for each grouping, which takes several times as long. Here
the passes are repartitioned by segment once, in blocks, and one sort serves all the groupings.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from roadpulse.algorithms.measures import formulas, sums
from roadpulse.algorithms.measures.cells import sum_cells
from roadpulse.algorithms.measures.hours import hour_of, sum_hours, timetable_of
from roadpulse.algorithms.measures.totals import Totals
from roadpulse.algorithms.privacy.tables import rate_passes
from roadpulse.core.clock import Clock
from roadpulse.core.compiled import Array
from roadpulse.core.days import milliseconds, split_by
from roadpulse.core.errors import SettingsError
from roadpulse.core.periods import Cell, FreeFlow, cells_of, free_flow_of
from roadpulse.core.schemas import SCHEMAS
from roadpulse.core.values import Duration, parse_bin_width, parse_zone
from roadpulse.core.vehicles import logged_ids
from roadpulse.spark.batches import numbers, rebatch, require, text_hashes
from roadpulse.spark.blobs import BLOCKS, PARTS_A_TASK, from_blobs, to_blocks
from roadpulse.spark.mapping import Batches, map_batches
from roadpulse.spark.outputs import CachedTables, StageOutput, Tables, compute_tables
from roadpulse.spark.session import shuffle_tasks, to_pandas
from roadpulse.spark.shipping import SharedArrays
from roadpulse.spark.shuffle import shuffle
from roadpulse.stages.totals import NO_TOTALS, RunningTotals, is_in_span, totals_in, totals_table

NEEDED = ["vehicle_id", "segment_id", "enter", "exit", "distance_m"]
OPTIONAL = ["dense", "fraction", "leg_s", "timed"]
LEAST_WHOLE_FRACTION = 0.5  # a pass counts as whole if it covers this much of its segment
LONGEST_LEG_S = np.iinfo(sums.PASS["leg_s"]).max
TIME_TABLES = ("segment_times", "segment_hours", "timetable")


@dataclass(frozen=True)
class Pivoted(StageOutput):
    """The result of `roadpulse.pivot`: sums by time bin, sums by hour of the day, and speeds with a column an hour."""

    segment_times: DataFrame
    segment_hours: DataFrame
    timetable: DataFrame


class MeasureOptions(NamedTuple):
    """What the table `measures` is computed for: the periods, and the rule for the free-flow speed."""

    cells: list[Cell]
    rule: FreeFlow
    limits: SharedArrays | None  # `segment_id` and `free_kmh`, if the rule takes the map's speeds

    @classmethod
    def of(cls, periods: Mapping[str, str] | None, free_flow: str, segments: DataFrame | None) -> Self:
        """Return what --periods and --free-flow ask for. The segments are needed only for the rule "limit".

        >>> MeasureOptions.of(None, "p85:off_peak", None).rule.percentile
        85
        """
        cells = cells_of(periods)
        rule = free_flow_of(free_flow)
        if rule.period:
            return cls(cells, rule, None)
        if segments is None:
            raise SettingsError("To take free flow from the limits, give the segments too.")
        limits = to_pandas(segments.select("segment_id", "free_kmh"))
        arrays = {name: limits[name].to_numpy() for name in limits.columns}
        return cls(cells, rule, SharedArrays.of(segments.sparkSession, arrays))


def pivot(traversals: DataFrame, timezone: str, bin_width: Duration = timedelta(hours=1)) -> Pivoted:
    """Return each segment's passes, metres, seconds and speed in km/h, by time bin and by local hour of the day.

    Bins are counted from local midnight in `timezone`, and `bin_start` is a bin's first moment in UTC. Traversals
    whose `timed` is false are left out.

    Example:
        pivoted = roadpulse.pivot(routed.traversals, "Europe/Lisbon", bin_width="15min")
        pivoted.timetable.select("segment_id", "h08", "h17").show()
    """
    clock = Clock(parse_zone(timezone), bin_minutes=parse_bin_width(bin_width) // timedelta(minutes=1))
    summed = sum_passes(traversals, clock)
    return Pivoted((summed,), *map(summed.table, TIME_TABLES))


def sum_passes(
    traversals: DataFrame,
    clock: Clock,
    measure_options: MeasureOptions | None = None,
    running: RunningTotals = NO_TOTALS,
    *,
    bins: bool = True,
) -> CachedTables:
    """Return the TIME_TABLES if `bins` is true, and with options `measures`, `bin_anonymity` and `totals`.

    The counts are the rows of `segment_times` and `timetable`, and the records in `totals`.

    Example:
        options = MeasureOptions.of(None, "p85:off_peak", None)
        measures = sum_passes(traversals, clock, options, bins=False).table("measures")
    """
    require(traversals, "traversals", *NEEDED)
    tasks = shuffle_tasks(traversals.sparkSession)
    optional = [name for name in OPTIONAL if name in traversals.columns]
    to_blocks_by_segment = partial(_to_pass_blocks, clock, tasks, running.stored_span)
    frames = [map_batches(traversals, to_blocks_by_segment, BLOCKS, NEEDED + optional)]
    if running.stored is not None:
        part = F.pmod("segment_id", F.lit(PARTS_A_TASK * tasks)).cast("int")
        stored = running.stored.withColumn("part", part)
        if not running.are_carried_on:  # the samples serve only --dates
            stored = stored.withColumn("samples", F.lit("").cast("binary"))
        frames.append(stored)
    work = partial(_sum, bins, measure_options, running._replace(stored=None))
    tables = {name: SCHEMAS[name] for name in (*TIME_TABLES, "measures", "bin_anonymity", "totals")}
    return compute_tables(shuffle(*frames, key="part", tasks=tasks), work, None, **tables)


def is_timed(traversals: pa.RecordBatch) -> Array:
    """Return whether each traversal's time can be true. Where `timed` is missing or null, nothing speaks against it.

    >>> is_timed(pa.record_batch({"timed": [True, False, None]})).tolist()
    [True, False, True]
    """
    if "timed" not in traversals.schema.names:
        return np.ones(len(traversals), bool)
    return traversals["timed"].cast(pa.bool_()).fill_null(True).to_numpy(zero_copy_only=False)


def _to_pass_blocks(clock: Clock, tasks: int, in_totals: range, batches: Batches) -> Iterator[pa.RecordBatch]:
    """Yield the timed traversals that the totals lack as PASS records, in blocks to be repartitioned by segment."""
    # A filter in Spark would make a store's rows pass through Java.
    for batch in rebatch(batches, last_cut=len):
        fields = pass_fields(batch.filter(is_timed(batch)), clock)
        if in_totals:
            is_new = ~is_in_span(fields["bin"], in_totals)
            fields = {name: values[is_new] for name, values in fields.items()}
        yield to_blocks(sums.PASS, fields["segment_id"], tasks, **fields)


def pass_fields(traversals: pa.RecordBatch, clock: Clock) -> dict[str, Array]:
    """Return the fields of a PASS record for each of the timed traversals.

    Example:
        pass_fields(batch, Clock("Europe/Lisbon", bin_minutes=60))["ms"]
    """
    names = traversals.schema.names
    enter_ms = milliseconds(traversals["enter"])
    duration_ms = milliseconds(traversals["exit"]) - enter_ms
    distance_mm = np.rint(numbers(traversals, "distance_m") * 1000)
    fraction = numbers(traversals, "fraction") if "fraction" in names else 1
    is_dense = numbers(traversals, "dense") if "dense" in names else False
    leg_s = np.nan_to_num(numbers(traversals, "leg_s").astype(float)) if "leg_s" in names else np.zeros(len(traversals))
    is_whole = (fraction >= LEAST_WHOLE_FRACTION) & (duration_ms > 0) & (distance_mm > 0)
    bin_start, slot = clock.bin_and_slot(enter_ms)
    return {
        "segment_id": numbers(traversals, "segment_id"),
        "vehicle": _vehicle_hashes(traversals["vehicle_id"]),
        "mm": distance_mm,
        "ms": duration_ms,
        "bin": bin_start,
        "slot": slot,
        "flags": is_whole * sums.WHOLE + is_dense * sums.DENSE,
        "leg_s": np.clip(np.rint(leg_s), 0, LONGEST_LEG_S),
    }


def _vehicle_hashes(ids: pa.Array) -> Array:
    """A vehicle's traversals come in long runs, so each run is hashed once."""
    runs = pc.run_end_encode(ids)
    return np.repeat(text_hashes(logged_ids(runs.values)), np.diff(runs.run_ends.to_numpy(), prepend=0))


def _sum(bins: bool, options: MeasureOptions | None, running: RunningTotals, batches: Batches) -> Iterator[Tables]:
    limits = None
    if options and options.limits:
        shipped = options.limits.arrays()
        limits = pd.Series(shipped["free_kmh"], index=shipped["segment_id"])
    for ordered, stored in _parts(batches):
        if bins:
            yield _time_tables(ordered)
        if not options:
            continue
        older, recent = totals_in(stored), ordered
        if running.are_carried_on:
            is_older = is_in_span(ordered.passes["bin"], running.new_span)
            older = older.merged(Totals.of(ordered.where(is_older), options.cells))
            recent = ordered.where(~is_older)
            yield {"totals": totals_table(older), "counts": {"totals": sum(map(len, older))}}
        totals = Totals.of(recent, options.cells)
        yield _measures(older.merged(totals) if len(older.sums) else totals, options, limits)


def _parts(batches: Batches) -> Iterator[tuple[sums.SortedPasses, pa.Table]]:
    """Yield the passes and the stored totals of each part that the shuffle has brought here."""
    by_part = defaultdict(list)
    for batch in batches:
        for part, rows in split_by(batch["part"].to_numpy(), pa.table(batch)):
            by_part[part].append(rows)
    for rows in map(pa.concat_tables, by_part.values()):
        _, passes = from_blobs(rows["records"].drop_null().combine_chunks(), sums.PASS)
        has_totals = rows["records"].null_count > 0
        stored = rows.filter(rows["records"].is_null()) if has_totals else SCHEMAS["totals"].empty_table()
        yield sums.SortedPasses.of(passes), stored


def _time_tables(ordered: sums.SortedPasses) -> Tables:
    passes, times = ordered.passes, formulas.times_table(sums.sum_bins(ordered))
    hours = sum_hours(passes["segment_id"], hour_of(passes["slot"]), None, passes["mm"], passes["ms"])
    speeds = timetable_of(hours)
    counts = {"segment_times": len(times), "timetable": len(speeds)}
    return {"segment_times": times, "segment_hours": hours, "timetable": speeds, "counts": counts}


def _measures(totals: Totals, options: MeasureOptions, limits: pd.Series | None) -> Tables:
    cells = sum_cells(totals, options.cells, options.rule.percentile)
    anonymity, lowered_bins = rate_passes(totals.sightings, cells, options.cells)
    measures = formulas.measures_table(cells, anonymity, options.cells, options.rule, limits)
    return {"measures": measures, "bin_anonymity": lowered_bins}
