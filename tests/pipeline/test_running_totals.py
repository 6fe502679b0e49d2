"""Night after night, the stored totals and the last days give the measures of all days."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from roadpulse.core.clock import DAY_MINUTES, Clock
from roadpulse.core.days import DAY_MS, days_in
from roadpulse.core.stage_results import CleanResult, MeasureResult
from roadpulse.pipeline import summing
from roadpulse.spark.batches import timestamps
from roadpulse.spark.blobs import PARTS_A_TASK
from roadpulse.stages import pivot
from roadpulse.stages.totals import NO_TOTALS, days_outside_totals

from without_spark import as_frame, collected

FIRST_DAY = 19787
IN_2005 = [12800, 12805]
IN_2090 = [43830, 43831, 43832]
OPTIONS = pivot.MeasureOptions.of(None, "p85:off_peak", None)


def traversals_on(days):
    chance, rows = np.random.default_rng(1), 60 * len(days)
    enter_ms = np.repeat(days, 60) * DAY_MS + chance.integers(-3 * 3_600_000, 3 * 3_600_000, rows) % DAY_MS
    return pa.table(
        {
            "vehicle_id": chance.choice(list("abcdefgh"), rows),
            "segment_id": np.full(rows, 7),
            "enter": timestamps(enter_ms),
            "exit": timestamps(enter_ms + chance.integers(5000, 50_000, rows)),
            "distance_m": np.full(rows, 100.0),
        }
    )


def planned_totals(days, clock, stored_span):
    cleaned = CleanResult(raw_rows=len(days), rows_by_day={str(day): {"rows": 1} for day in days})
    manifest = SimpleNamespace(require=lambda _: SimpleNamespace(result=cleaned))
    run = SimpleNamespace(manifest=manifest, window=None, read=lambda _: None)
    return summing._running_totals(run, clock, stored_span)


def measured(traversals, clock, running=NO_TOTALS, stored=None):
    rows = pa.Table.from_batches(pivot._to_pass_blocks(clock, 1, running.stored_span, traversals.to_batches()))
    if stored:
        part = pa.array(stored["segment_id"].to_numpy() % PARTS_A_TASK, pa.int32())
        rows = pa.concat_tables([rows, stored.append_column("part", part)], promote_options="default")
    return collected(pivot._sum(False, OPTIONS, running, rows.to_batches()))[0]


@pytest.mark.parametrize("zone", ["Europe/Helsinki", "Asia/Kolkata"])  # clocks that change; bins that span midnight
def test_each_night_gives_the_measures_of_one_run(zone):
    clock, every_day = Clock(zone, 60), list(range(FIRST_DAY, FIRST_DAY + 37))
    traversals, stored, spans = traversals_on([*IN_2005, *every_day]), None, [range(0)]
    day = days_in(traversals["enter"])
    for nights in range(30, len(every_day) + 1):
        days = [*IN_2005[: 1 + nights // 33], *every_day[:nights]]  # a device's clock has rolled over
        running = planned_totals(days, clock, spans[-1])
        days_read = list(days_outside_totals(spans[-1], days).intersection(days))
        found = measured(traversals.filter(np.isin(day, days_read)), clock, running, stored)
        whole = measured(traversals.filter(np.isin(day, days)), clock)
        for table in ("measures", "bin_anonymity"):
            pd.testing.assert_frame_equal(as_frame(found[table]), as_frame(whole[table]), check_exact=True)
        stored = found.get("totals", stored)
        spans.append(running.new_span)
    assert len(set(spans)) == 3, "the totals were made, used as they were, and carried on"


@pytest.mark.parametrize(("changed", "is_kept"), [(12801, True), (FIRST_DAY + 5, False), (FIRST_DAY + 39, True)])
def test_only_a_change_to_one_of_their_days_gives_the_totals_up(changed, is_kept):
    span = planned_totals([*IN_2005, *range(FIRST_DAY, FIRST_DAY + 40)], Clock("UTC", 60), range(0)).new_span
    result = MeasureResult(has_channels=False, totals_start=span.start, totals_end=span.stop)
    manifest = SimpleNamespace(state=lambda _: SimpleNamespace(result=result))
    summing._give_up_outdated_totals(SimpleNamespace(manifest=manifest), {changed, FIRST_DAY + 40})
    assert result.totals_span == (span if is_kept else range(0))


def test_dates_that_lie_in_the_future_keep_no_recent_day_in_the_totals():
    days = list(range(FIRST_DAY, FIRST_DAY + 40))
    running = planned_totals([*days, *IN_2090], Clock("UTC", 60), range(0))
    assert running.new_span.stop == days[-summing.LEAST_RECENT_DAYS] * DAY_MINUTES
