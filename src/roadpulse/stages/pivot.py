"""The pivot and measure stages: sum traversals into time tables and measures.

A pass is one traversal of a segment, and it counts in the bin and the period in which it begins. Spark SQL could say
most of this, but it would shuffle and hash every pass once for each grouping, which takes several times as long. Here
the passes are repartitioned by segment once, in blocks, and one sort serves all the groupings.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from roadpulse.algorithms.measures import formulas, sums
from roadpulse.algorithms.privacy.tables import rate_passes
from roadpulse.core.clock import Clock
from roadpulse.core.compiled import Array
from roadpulse.core.days import milliseconds
from roadpulse.core.errors import SettingsError
from roadpulse.core.periods import DAY_SLOTS, HOUR_NAMES, Cell, FreeFlow, cells_of, free_flow_of
from roadpulse.core.schemas import SCHEMAS
from roadpulse.core.values import Duration, parse_bin_width, parse_zone
from roadpulse.core.vehicles import logged_ids
from roadpulse.spark.batches import numbers, rebatch, require, text_hashes
from roadpulse.spark.blobs import BLOCKS, collect_blocks, to_blocks
from roadpulse.spark.mapping import Batches, map_batches
from roadpulse.spark.outputs import CachedTables, StageOutput, Tables, compute_tables
from roadpulse.spark.session import shuffle_tasks, to_pandas
from roadpulse.spark.shipping import SharedArrays

NEEDED = ["vehicle_id", "segment_id", "enter", "exit", "distance_m"]
OPTIONAL = ["dense", "fraction", "leg_s", "timed"]
LEAST_WHOLE_FRACTION = 0.5  # a pass counts as whole if it covers this much of its segment
LONGEST_LEG_S = np.iinfo(sums.PASS["leg_s"]).max
SLOTS_AN_HOUR = DAY_SLOTS // 24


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
    hours = summed.table("segment_hours")
    return Pivoted((summed,), summed.table("segment_times"), hours, timetable(hours))


def sum_passes(
    traversals: DataFrame, clock: Clock, measure_options: MeasureOptions | None = None, *, bins: bool = True
) -> CachedTables:
    """Return `segment_times` and `segment_hours` if `bins` is true, and with options `measures` and `bin_anonymity`.

    Example:
        options = MeasureOptions.of(None, "p85:off_peak", None)
        measures = sum_passes(traversals, clock, options, bins=False).table("measures")
    """
    tables = {name: SCHEMAS[name] for name in ("segment_times", "segment_hours", "measures", "bin_anonymity")}
    return compute_tables(_passes_by_segment(traversals, clock), partial(_sum, bins, measure_options), None, **tables)


def _passes_by_segment(traversals: DataFrame, clock: Clock) -> DataFrame:
    """Return the timed traversals as blocks of PASS records, with all those of a segment in one part."""
    require(traversals, "traversals", *NEEDED)
    tasks = shuffle_tasks(traversals.sparkSession)
    optional = [name for name in OPTIONAL if name in traversals.columns]
    blocks = map_batches(traversals, partial(_to_pass_blocks, clock, tasks), BLOCKS, NEEDED + optional)
    return blocks.repartition(tasks, "part")


def timetable(segment_hours: DataFrame) -> DataFrame:
    """Return a row for each segment, with its speed in km/h in the columns h00 to h23, or null for an hour with none.

    Example:
        timetable(segment_hours).select("segment_id", "h08")
    """
    speed = formulas.speed_kmh(F.col("distance_m"), F.when(F.col("time_s") > 0, F.col("time_s")))
    hours = (F.max(F.when(F.col("hour") == hour, speed)).alias(name) for hour, name in enumerate(HOUR_NAMES))
    return segment_hours.groupBy("segment_id").agg(*hours)


def update_hours(segment_hours: DataFrame, old_bins: DataFrame, new_bins: DataFrame, zone: str) -> DataFrame:
    """Return `segment_hours` after some rows of `segment_times` are replaced by others. No bin may span two hours.

    Example:
        hours = update_hours(hours, stored_bins_of_the_day, new_bins_of_the_day, "Europe/Lisbon")
    """
    local_s = F.unix_seconds(F.from_utc_timestamp("bin_start", zone))
    hour = F.pmod(F.floor(local_s / 3600), F.lit(24)).cast("int")
    amounts = ("distance_m", "time_s")

    def signed(rows: DataFrame, sign: int) -> DataFrame:
        # Whole thousandths add and subtract exactly, so the result equals a sum from scratch.
        thousandths = ((sign * F.rint(F.col(name) * 1000).cast("long")).alias(name) for name in amounts)
        return rows.select("segment_id", "hour", (sign * F.col("passes")).alias("passes"), *thousandths)

    removed = signed(old_bins.withColumn("hour", hour), -1)
    added = signed(new_bins.withColumn("hour", hour), 1)
    rows = signed(segment_hours, 1).union(removed).union(added)
    totals = rows.groupBy("segment_id", "hour").agg(
        F.sum("passes").alias("passes"), *((F.sum(name) / 1000).alias(name) for name in amounts)
    )
    return totals.where(F.col("passes") > 0)


def is_timed(traversals: pa.RecordBatch) -> Array:
    """Return whether each traversal's time can be true. Where `timed` is missing or null, nothing speaks against it.

    >>> is_timed(pa.record_batch({"timed": [True, False, None]})).tolist()
    [True, False, True]
    """
    if "timed" not in traversals.schema.names:
        return np.ones(len(traversals), bool)
    return traversals["timed"].cast(pa.bool_()).fill_null(True).to_numpy(zero_copy_only=False)


def _to_pass_blocks(clock: Clock, tasks: int, batches: Batches) -> Iterator[pa.RecordBatch]:
    """Yield the timed traversals as compact PASS records, in blocks to be repartitioned by segment."""
    # A filter in Spark would make a store's rows pass through Java.
    for batch in rebatch((batch.filter(is_timed(batch)) for batch in batches), last_cut=len):
        fields = pass_fields(batch, clock)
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
        "vehicle": text_hashes(logged_ids(traversals["vehicle_id"])),
        "mm": distance_mm,
        "ms": duration_ms,
        "bin": bin_start,
        "slot": slot,
        "flags": is_whole * sums.WHOLE + is_dense * sums.DENSE,
        "leg_s": np.clip(np.rint(leg_s), 0, LONGEST_LEG_S),
    }


def _sum(bins: bool, measure_options: MeasureOptions | None, batches: Batches) -> Iterator[Tables]:
    limits = None
    if measure_options and measure_options.limits:
        shipped = measure_options.limits.arrays()
        limits = pd.Series(shipped["free_kmh"], index=shipped["segment_id"])
    for passes in collect_blocks(batches, sums.PASS):
        ordered = sums.SortedPasses.of(passes)
        if bins:
            yield {"segment_times": formulas.times_table(sums.sum_bins(ordered)), "segment_hours": _hours(ordered)}
        if measure_options:
            cells = sums.sum_cells(ordered, measure_options.cells, measure_options.rule.percentile)
            anonymity, lowered_bins = rate_passes(ordered.passes, cells, measure_options.cells)
            measures = formulas.measures_table(cells, anonymity, measure_options.cells, measure_options.rule, limits)
            yield {"measures": measures, "bin_anonymity": lowered_bins}


def _hours(ordered: sums.SortedPasses) -> pa.Table:
    passes, segment_first = ordered
    # Each pair of a segment and an hour gets one number, so that bincount can group by both.
    segment_of_pass = np.repeat(np.arange(len(segment_first) - 1), np.diff(segment_first))
    key = 24 * segment_of_pass + passes["slot"] % DAY_SLOTS // SLOTS_AN_HOUR
    counts = np.bincount(key)
    used_keys = np.flatnonzero(counts)
    segment, hour = np.divmod(used_keys, 24)
    columns = {
        "segment_id": passes["segment_id"][segment_first[segment]],
        "hour": hour,
        "passes": counts[used_keys],
        "distance_m": np.bincount(key, weights=passes["mm"])[used_keys] / 1000,
        "time_s": np.bincount(key, weights=passes["ms"])[used_keys] / 1000,
    }
    return pa.table(columns, schema=SCHEMAS["segment_hours"])
