"""Each measure against values that were worked out by hand, on one segment of 500 m."""

import math

import pandas as pd
import pytest

import roadpulse
from roadpulse.algorithms.measures.roll_up import roll_up

from builders import drive, log, street, to_pandas

# Vehicle, Berlin's time, seconds, share of the segment, whether it was seen densely.
PASSES = [
    # Tuesday at eight: 10, 20, 30, 40 and 50 km/h.
    ("a", "2024-03-05 08:00", 180, 1, True), ("a", "2024-03-05 08:10", 90, 1, True),
    ("b", "2024-03-05 08:20", 60, 1, False), ("c", "2024-03-05 08:30", 45, 1, False),
    ("c", "2024-03-05 08:59", 36, 1, False),
    # At noon: 50, 50, 60, 60 and 72 km/h, and 50 m at 180 km/h.
    *(("d", "2024-03-05 12:00", seconds, 1, True) for seconds in (36, 36, 30, 30, 25)),
    ("e", "2024-03-05 12:30", 1, 0.1, True),
    # Saturday just after midnight, which is Friday in UTC: 90 km/h.
    ("a", "2024-03-09 00:30", 20, 1, True),
]  # fmt: skip


@pytest.fixture(scope="module")
def measured(spark):
    rows = pd.DataFrame(PASSES, columns=["vehicle_id", "enter", "seconds", "fraction", "dense"])
    enter = pd.to_datetime(rows.enter).dt.tz_localize("Europe/Berlin")
    rows = rows.assign(
        enter=enter, exit=enter + pd.to_timedelta(rows.seconds, unit="s"), distance_m=500.0 * rows.fraction
    )
    traversals = spark.createDataFrame(
        pd.concat([rows.assign(segment_id=1), rows[:2].assign(segment_id=2)]).astype({"vehicle_id": object})
    )
    limits = spark.createDataFrame([(1, 30.0), (2, 50.0)], "segment_id long, free_kmh double")

    def measure(**options):
        table = to_pandas(roadpulse.measure(traversals, "Europe/Berlin", limits, **options))
        return table.set_index(["segment_id", "days", "period"]).sort_index()

    return measure(), measure


def test_an_hours_measures(measured):
    mean_s = 411 / 5
    variation = math.sqrt(sum((seconds - mean_s) ** 2 for seconds in (180, 90, 60, 45, 36)) / 4) / mean_s
    speed, margin = 3.6 * 2500 / 411, math.exp(2.7764 * variation / math.sqrt(5))
    free = 60 + 0.4 * 12  # the 85th percentile of the whole passes at noon
    assert measured[0].loc[1, "weekday", "h08"].to_dict() == pytest.approx({
        "passes": 5, "vehicles": 3, "distance_m": 2500, "time_s": 411, "speed_kmh": speed,
        "low_kmh": speed / margin, "high_kmh": speed * margin, "variation": variation,
        "p15_kmh": 16, "p50_kmh": 30, "p85_kmh": 44, "free_flow_kmh": free,
        "delay_s": 411 - 3.6 * 2500 / free, "travel_time_index": mean_s / (3.6 * 500 / free),
        "planning_time_index": (90 + 0.8 * 90) / (3.6 * 500 / free), "dense_share": 0.4, "leg_s": math.nan,
        "anonymity": 3, "free_flow_vehicles": 2,
    }, abs=0.002, nan_ok=True)  # fmt: skip


def test_a_short_part_counts_toward_the_speed_and_has_none_of_its_own(measured):
    noon = measured[0].loc[1, "all", "h12"]
    assert (noon.passes, noon.speed_kmh, noon.p50_kmh) == (6, pytest.approx(3.6 * 2550 / 158), 60)


def test_periods_go_by_the_local_week_and_count_a_vehicle_once(measured):
    rows = measured[0].loc[1]
    sizes = {key: tuple(rows.loc[key, ["passes", "vehicles"]]) for key in rows.index if key[0] != "all"}
    assert sizes == {
        ("weekday", "h08"): (5, 3), ("weekday", "morning_peak"): (5, 3), ("weekday", "h12"): (6, 2),
        ("weekday", "off_peak"): (6, 2), ("weekday", "day"): (11, 5),
        ("weekend", "h00"): (1, 1), ("weekend", "night"): (1, 1), ("weekend", "day"): (1, 1),
    }  # fmt: skip
    assert tuple(rows.loc[("all", "day"), ["passes", "vehicles"]]) == (12, 5)


def test_what_cannot_be_known_stays_null(measured):
    alone, thin = measured[0].loc[1, "weekend", "h00"], measured[0].loc[2, "all", "day"]
    assert (alone[["low_kmh", "high_kmh", "variation"]].isna().all(), alone.delay_s) == (True, 0)
    assert thin[["free_flow_kmh", "delay_s", "travel_time_index", "planning_time_index"]].isna().all()


def test_periods_the_weekend_and_free_flow_are_settings(measured):
    rows = measured[1](periods={"school": "8:15-8:45"}, weekend="tue", free_flow="p50:school").loc[1]
    assert (rows.passes["weekend", "school"], rows.passes["weekday", "day"]) == (2, 1)
    assert set(rows.free_flow_kmh) == {50}, "two passes are too few, so it is the median of all eleven"
    by_limit = measured[1](free_flow="limit").loc[2, "all", "day"]
    assert (by_limit.free_flow_kmh, by_limit.delay_s, by_limit.travel_time_index) == (50, 270 - 72, 3.75)


def test_a_roll_up_weighs_indices_by_distance():
    rows = pd.DataFrame({
        "name": "A", "passes": [2, 6, 2], "distance_m": [1000, 3000, 500], "time_s": [360, 216, 24],
        "delay_s": [288, 0, None], "travel_time_index": [5, 1, None], "planning_time_index": [6, 2, None],
        "dense_share": [1, 0.5, 0],
    })  # fmt: skip
    assert roll_up(rows, ["name"]).iloc[0].to_dict() == {
        "name": "A", "segments": 3, "passes": 10, "distance_m": 4500, "time_s": 600, "speed_kmh": 27, "delay_s": 288,
        "travel_time_index": 2, "planning_time_index": 3, "dense_share": 0.5,
    }  # fmt: skip
    assert roll_up(rows[2:], ["name"]).delay_s.isna().all()


def test_only_close_fixes_make_a_pass_dense(match):
    result = match(street(), log(drive((0, 0), (1500, 0)), "dense"), log(drive((0, 0), (1500, 0), every=30), "sparse"))
    assert result.traversals.dense.tolist() == [True] * 3 + [False] * 3
