"""The stages that add traversals up: `pivot`, which works day by day, and `measure`, which adds to running totals."""

import logging
from collections.abc import Collection
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import numpy as np
from pyspark import StorageLevel
from pyspark.sql import DataFrame

from roadpulse.core.clock import DAY_MINUTES, Clock
from roadpulse.core.days import DAY_MS, EVERY_DAY, DaySelection, date_of, day_of
from roadpulse.core.periods import HOUR_NAMES, cells_of
from roadpulse.core.schemas import SCHEMAS
from roadpulse.core.stage_results import MeasureResult, PivotResult
from roadpulse.core.stages import CLEAN, MEASURE, PIVOT, ROUTE, TOURS
from roadpulse.pipeline.run import Outcome, Run
from roadpulse.spark.outputs import CachedTables
from roadpulse.spark.times import is_among, utc_day
from roadpulse.stages.hours import update_hours
from roadpulse.stages.pivot import TIME_TABLES, MeasureOptions, sum_passes
from roadpulse.stages.places import find_places, find_trouble_spots
from roadpulse.stages.privacy import rate_readings
from roadpulse.stages.readings import place_readings, readings_by_bin, readings_by_cell
from roadpulse.stages.totals import RunningTotals, days_outside_totals

log = logging.getLogger(__name__)

TRAVERSALS_A_ROW = 3  # they are shuffled as small records, so a partition holds this many for each fix that it could
LEAST_DAYS_FOR_TOTALS = 30  # a large fleet's totals of fewer days are no smaller than its traversals
LEAST_RECENT_DAYS = 3  # stay out of the totals, since the next logs often change them
MOST_RECENT_DAYS = 8
MOST_MISDATED_SHARE = 0.1  # of the rows; days that lie over a year before all the others count as misdated
YEAR_DAYS = 365


def pivot(run: Run, days: DaySelection) -> Outcome[PivotResult]:
    """Sum those days' traversals into the time tables."""
    clock = _clock(run)
    # A day's old sums can be taken out of `segment_hours` only if no bin spans two hours.
    if days is EVERY_DAY or run.window or not clock.bins_fit_hours:
        days = EVERY_DAY
        result = _pivot_all(run, clock)
    else:
        _give_up_outdated_totals(run, days)
        days = {*days, *(day - 1 for day in days if _midnight_splits_a_bin(clock, day))}
        result = _pivot_days(run, clock, days)
    if run.manifest.has_road_readings:
        _pivot_readings(run, clock, days if run.store.tables.has("segment_readings") else EVERY_DAY)
    return Outcome(days, result)


def measure(run: Run, days: DaySelection) -> Outcome[MeasureResult]:
    """Work out the measures, the places and the trouble spots of all days."""
    # The privacy rule must see the bins that are published.
    clock = _clock(run)._replace(bin_minutes=run.manifest.require(PIVOT).parameters.bin_width // timedelta(minutes=1))
    result = MeasureResult(has_channels=run.manifest.has_road_readings)
    before = None if days is EVERY_DAY else run.manifest.require(MEASURE).result
    if before and before.totals_span:
        result = replace(before, has_channels=result.has_channels)
    running = _running_totals(run, clock, result.totals_span)
    summed = run.summed or _measure_passes(run, clock, running, result.totals_records)
    run.write("measures", summed.table("measures"))
    if running.are_carried_on:
        run.write("totals", summed.table("totals"))
        result.totals_start, result.totals_end = running.new_span.start, running.new_span.stop
        result.totals_records = summed.counts()["totals"]
    elif not running.stored_span:
        run.write_small("totals", SCHEMAS["totals"].empty_table())

    lowered_bins = summed.table("bin_anonymity")
    if run.manifest.has_road_readings:
        lowered_bins = lowered_bins.unionByName(_measure_readings(run, clock))
    run.write("bin_anonymity", lowered_bins)
    run.size_partitions(run.manifest.require(TOURS).result.stops)
    run.write("places", find_places(run.read_window("stops"), run.read("segments")))
    run.write("trouble_spots", find_trouble_spots(run.read_window("breaks")))
    return Outcome(EVERY_DAY, result)


def _give_up_outdated_totals(run: Run, days: Collection[int]) -> None:
    """Nothing can be taken out of the totals, so after a change to one of their days `measure` makes them anew."""
    measured = run.manifest.state(MEASURE)
    if not measured:
        return
    span = measured.result.totals_span
    if held := [day for day in days if span.start < (day + 1) * DAY_MINUTES and day * DAY_MINUTES < span.stop]:
        log.info("The totals hold %s, which has changed, so all days will be measured again.", date_of(min(held)))
        measured.result.totals_start = measured.result.totals_end = 0


def _running_totals(run: Run, clock: Clock, stored_span: range) -> RunningTotals:
    """Where the totals end changes no result. They are carried on every few days, as that rewrites them all."""
    days = run.manifest.require(CLEAN).result.days
    # Counted from a wrong clock's dates in the future, the totals would hold the days that change every night.
    today = day_of(datetime.now(UTC).date())
    recent = [day for day in days if day * DAY_MINUTES >= stored_span.stop and day <= today]
    new_span = stored_span
    is_by_day = clock.bins_fit_hours and not run.window  # or else every run redoes all days, and totals save nothing
    if is_by_day and len(days) >= LEAST_DAYS_FOR_TOTALS and len(recent) > MOST_RECENT_DAYS:
        start = stored_span.start if stored_span else _bin_at_midnight(clock, _first_day_for_totals(run))
        new_span = range(start, _bin_at_midnight(clock, recent[-LEAST_RECENT_DAYS]))
    return RunningTotals(run.read("totals") if stored_span else None, stored_span, new_span)


def _first_day_for_totals(run: Run) -> int:
    """A device whose clock is years behind changes an old day every night, so such days stay out of the totals."""
    cleaned = run.manifest.require(CLEAN).result
    rows_so_far = np.cumsum([cleaned.rows_by_day[str(day)].get("rows", 0) for day in cleaned.days])
    first_real_day = cleaned.days[np.searchsorted(rows_so_far, MOST_MISDATED_SHARE * rows_so_far[-1])]
    return first_real_day - YEAR_DAYS


def _measure_passes(run: Run, clock: Clock, running: RunningTotals, stored_records: int) -> CachedTables:
    days: DaySelection = EVERY_DAY
    if running.stored_span:
        days = days_outside_totals(running.stored_span, run.manifest.require(CLEAN).result.days)
    _size_for_traversals(run, days, stored_records)
    traversals = run.read_window("traversals") if days is EVERY_DAY else run.read("traversals", days)
    return run.hold(sum_passes(traversals, clock, _measure_options(run), running, bins=False))


def _measure_readings(run: Run, clock: Clock) -> DataFrame:
    """Write `channel_measures`. Returns the channels' rows of `bin_anonymity`."""
    cells = cells_of(run.settings.periods)
    placed = place_readings(run.read_window("raw"), run.read_window("traversals"), clock)
    run.callback(placed.persist(StorageLevel.DISK_ONLY).unpersist)
    rated = run.hold(rate_readings(placed, cells))
    keys = ["segment_id", "channel", "days", "period"]
    run.write("channel_measures", readings_by_cell(placed, cells).join(rated.table("cells"), keys, "inner"))
    return rated.table("bin_anonymity")


def _clock(run: Run) -> Clock:
    return Clock.of(run.zone or "UTC", run.settings.bin_width, run.settings.weekend, run.settings.holidays)


def _measure_options(run: Run) -> MeasureOptions:
    return MeasureOptions.of(run.settings.periods, run.settings.free_flow, run.read("segments"))


def _size_for_traversals(run: Run, days: DaySelection, other_records: int = 0) -> None:
    share = 1 if days is EVERY_DAY else run.rows_on(days) / max(run.rows_on(EVERY_DAY), 1)
    traversals = int(share * run.manifest.require(ROUTE).result.rows.get("traversals", 0))
    run.size_partitions((traversals + other_records) // TRAVERSALS_A_ROW)


def _bin_at_midnight(clock: Clock, day: int) -> int:
    """The start of the bin in which a UTC day begins, in minutes since 1970."""
    bin_starts, _ = clock.bin_and_slot(np.array([day * DAY_MS]))
    return int(bin_starts[0])


def _midnight_splits_a_bin(clock: Clock, day: int) -> bool:
    """Whether the UTC day begins inside a local bin, as it does in India with bins of an hour."""
    return _bin_at_midnight(clock, day) != day * DAY_MINUTES


def _pivot_all(run: Run, clock: Clock) -> PivotResult:
    """If this run is going to measure too, the measures come from the same shuffle."""
    _size_for_traversals(run, EVERY_DAY)
    options = _measure_options(run) if MEASURE in run.planned else None
    summed = run.hold(sum_passes(run.read_window("traversals"), clock, options, _running_totals(run, clock, range(0))))
    run.summed = summed if options else None
    for table in TIME_TABLES:
        run.write(table, summed.table(table))
    rows = summed.counts()
    return PivotResult(segment_times=rows["segment_times"], timetable=rows["timetable"])


def _pivot_days(run: Run, clock: Clock, days: Collection[int]) -> PivotResult:
    """Replace the bins that begin on those days."""
    _size_for_traversals(run, days)
    days_read = {*days, *(day + 1 for day in days if _midnight_splits_a_bin(clock, day + 1))}
    new_bins = run.hold(sum_passes(run.read("traversals", days_read), clock)).table("segment_times")
    new_bins = new_bins.where(is_among(utc_day("bin_start"), days))
    before = run.manifest.require(PIVOT).result
    run.size_partitions(before.timetable * len(HOUR_NAMES))
    updated = run.hold(update_hours(run.read("segment_hours"), run.read("segment_times", days), new_bins, clock))
    for table in ("segment_hours", "timetable"):
        run.write(table, updated.table(table))
    run.write("segment_times", new_bins, days)
    rows = updated.counts()
    return PivotResult(segment_times=before.segment_times + rows["bins"], timetable=rows["timetable"])


def _pivot_readings(run: Run, clock: Clock, days: DaySelection) -> None:
    if days is EVERY_DAY:
        bins = readings_by_bin(place_readings(run.read_window("raw"), run.read_window("traversals"), clock))
    else:
        days_and_next = {*days, *(day + 1 for day in days)}
        placed = place_readings(run.read("raw", days_and_next), run.read("traversals", days_and_next), clock)
        bins = readings_by_bin(placed).where(is_among(utc_day("bin_start"), days))
    run.write("segment_readings", bins, days)
