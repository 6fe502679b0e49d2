"""The error of interpolation in a speed's interval and in a comparison, and what counts as a bottleneck."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from roadpulse.analysis import bottlenecks
from roadpulse.analysis.changes import judge_segments, pair_up
from roadpulse.core.clock import Clock
from roadpulse.stages import pivot
from roadpulse.stages.totals import NO_TOTALS

from builders import START
from without_spark import collected


def measures(passes, leg_s, seconds=10):
    """The whole day's row for passes over 100 m that all take the same time."""
    rows = pd.DataFrame({"vehicle_id": np.arange(passes).astype(str), "segment_id": 1, "distance_m": 100.0})
    rows = rows.assign(enter=START, exit=START + pd.Timedelta(seconds=seconds), leg_s=float(leg_s))
    blocks = pivot._to_pass_blocks(Clock("UTC", 60), 1, range(0), pa.Table.from_pandas(rows).to_batches())
    tables, _ = collected(pivot._sum(False, pivot.MeasureOptions.of(None, "p85:day", None), NO_TOTALS, blocks))
    return tables["measures"].to_pandas().query("days == 'all' and period == 'day'")


def interval(passes, leg_s):
    return measures(passes, leg_s)[["low_kmh", "high_kmh"]].iloc[0].tolist()


def test_passes_that_agree_still_have_the_error_of_interpolation_however_many_they_are():
    scale = np.sqrt(60 * 10) / 100**0.85
    expected = pytest.approx([36 / np.exp(0.8 * scale), 36 * np.exp(0.45 * scale)], abs=0.001)
    assert interval(5, 60) == expected
    assert interval(5000, 60) == expected


def test_the_interval_widens_with_the_legs_and_unknown_legs_add_nothing():
    widths = [np.ptp(interval(20, leg_s)) for leg_s in (np.nan, 1, 30, 180)]
    assert widths[0] == 0
    assert (np.diff(widths) > 0).all()


@pytest.mark.parametrize(("leg_after_s", "is_significant"), [(5, True), (180, False)])
def test_a_change_that_a_sparser_log_could_explain_is_not_significant(leg_after_s, is_significant):
    changes = judge_segments(pair_up(measures(100, 5), measures(100, leg_after_s, seconds=13), "day", ["day"], least=1))
    assert (changes.change.tolist(), changes.significant.tolist()) == ([-0.231], [is_significant])


@pytest.mark.parametrize(
    ("length_m", "speed_kmh", "delay_per_pass_s", "expected"),
    [(4, 135, 0.1, False), (4, 40, 0.2, False), (2000, 135, 8, False), (4, 2, 7, True), (500, 20, 40, True)],
)
def test_a_bottleneck_is_slow_and_costs_each_pass_some_time(length_m, speed_kmh, delay_per_pass_s, expected):
    speeds = {"speed_kmh": speed_kmh, "p15_kmh": 0.8 * speed_kmh}
    segment = SimpleNamespace(length_m=length_m, distance_m=1000 * length_m, delay_s=1000 * delay_per_pass_s, **speeds)
    assert bottlenecks._holds_traffic_up([segment]) == expected
