"""The stages that add traversals up: `pivot`, which works day by day, and `measure`, which takes all days at once."""

from collections.abc import Collection
from datetime import timedelta

import numpy as np
from pyspark import StorageLevel
from pyspark.sql import DataFrame

from roadpulse.core.clock import DAY_MINUTES, Clock
from roadpulse.core.days import DAY_MS, EVERY_DAY, DaySelection
from roadpulse.core.periods import cells_of
from roadpulse.core.stage_results import MeasureResult, PivotResult
from roadpulse.core.stages import MEASURE, PIVOT, ROUTE, TOURS
from roadpulse.pipeline.run import Outcome, Run
from roadpulse.spark.times import is_among, utc_day
from roadpulse.stages.pivot import MeasureOptions, sum_passes, timetable, update_hours
from roadpulse.stages.places import find_places, find_trouble_spots
from roadpulse.stages.privacy import rate_readings
from roadpulse.stages.readings import place_readings, readings_by_bin, readings_by_cell

TRAVERSALS_A_ROW = 3  # they are shuffled as small records, so a partition holds this many for each fix that it could


def pivot(run: Run, days: DaySelection) -> Outcome[PivotResult]:
    """Sum those days' traversals into the time tables."""
    clock = _clock(run)
    # A day's old sums can be taken out of `segment_hours` only if no bin spans two hours.
    if days is EVERY_DAY or run.window or not clock.bins_fit_hours:
        days = EVERY_DAY
        bins = _pivot_all(run, clock)
    else:
        days = {*days, *(day - 1 for day in days if _midnight_splits_a_bin(clock, day))}
        bins = _pivot_days(run, clock, days)
    if run.manifest.has_road_readings:
        _pivot_readings(run, clock, days if run.store.tables.has("segment_readings") else EVERY_DAY)
    run.write("timetable", timetable(run.read("segment_hours")))
    return Outcome(days, PivotResult(segment_times=bins, timetable=run.read("timetable").count()))


def measure(run: Run, _: DaySelection) -> Outcome[MeasureResult]:
    """Work out the measures, the places and the trouble spots from all days."""
    # The privacy rule must see the bins that are published.
    clock = _clock(run)._replace(bin_minutes=run.manifest.require(PIVOT).parameters.bin_width // timedelta(minutes=1))
    summed = run.summed
    _size_for_traversals(run)
    if summed is None:
        summed = run.hold(sum_passes(run.read_window("traversals"), clock, _measure_options(run), bins=False))
    run.write("measures", summed.table("measures"))
    lowered_bins = summed.table("bin_anonymity")
    if run.manifest.has_road_readings:
        lowered_bins = lowered_bins.unionByName(_measure_readings(run, clock))
    run.write("bin_anonymity", lowered_bins)
    run.size_partitions(run.manifest.require(TOURS).result.stops)
    run.write("places", find_places(run.read_window("stops"), run.read("segments")))
    run.write("trouble_spots", find_trouble_spots(run.read_window("breaks")))
    return Outcome(EVERY_DAY, MeasureResult(has_channels=run.manifest.has_road_readings))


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


def _size_for_traversals(run: Run, share: float = 1) -> None:
    traversals = run.manifest.require(ROUTE).result.rows.get("traversals", 0)
    run.size_partitions(int(share * traversals) // TRAVERSALS_A_ROW)


def _midnight_splits_a_bin(clock: Clock, day: int) -> bool:
    """Whether the UTC day begins inside a local bin, as it does in India with bins of an hour."""
    bin_starts, _ = clock.bin_and_slot(np.array([day * DAY_MS]))
    return bool(bin_starts[0] != day * DAY_MINUTES)


def _pivot_all(run: Run, clock: Clock) -> int:
    """Returns the number of bins. If this run is going to measure too, the measures come from the same shuffle."""
    _size_for_traversals(run)
    measure_options = _measure_options(run) if MEASURE in run.planned else None
    summed = run.hold(sum_passes(run.read_window("traversals"), clock, measure_options))
    run.summed = summed if measure_options else None
    for table in ("segment_times", "segment_hours"):
        run.write(table, summed.table(table))
    return run.read("segment_times").count()


def _pivot_days(run: Run, clock: Clock, days: Collection[int]) -> int:
    """Replace the bins that begin on those days. Returns the number of bins on all days."""
    _size_for_traversals(run, run.rows_on(days) / max(run.rows_on(EVERY_DAY), 1))
    days_read = {*days, *(day + 1 for day in days if _midnight_splits_a_bin(clock, day + 1))}
    summed = run.hold(sum_passes(run.read("traversals", days_read), clock))
    old_bins = run.read("segment_times", days)
    new_bins = summed.table("segment_times").where(is_among(utc_day("bin_start"), days))
    bins_on_other_days = run.manifest.require(PIVOT).result.segment_times - old_bins.count()
    run.write("segment_hours", update_hours(run.read("segment_hours"), old_bins, new_bins, clock.zone))
    run.write("segment_times", new_bins, days)
    return bins_on_other_days + run.read("segment_times", days).count()


def _pivot_readings(run: Run, clock: Clock, days: DaySelection) -> None:
    if days is EVERY_DAY:
        bins = readings_by_bin(place_readings(run.read_window("raw"), run.read_window("traversals"), clock))
    else:
        days_and_next = {*days, *(day + 1 for day in days)}
        placed = place_readings(run.read("raw", days_and_next), run.read("traversals", days_and_next), clock)
        bins = readings_by_bin(placed).where(is_among(utc_day("bin_start"), days))
    run.write("segment_readings", bins, days)
