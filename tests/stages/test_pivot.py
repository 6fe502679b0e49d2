import pandas as pd
import pytest
from pyspark.sql import functions as F

import roadpulse
from roadpulse.core.schemas import SCHEMAS

from builders import drive, log, street


@pytest.fixture
def passes(spark):
    def make(*rows):
        """From (vehicle, enter, seconds) on one segment of 500 m."""
        table = pd.DataFrame(rows, columns=["vehicle_id", "enter", "seconds"])
        enter = pd.to_datetime(table.enter, utc=True)
        times = {"enter": enter, "exit": enter + pd.to_timedelta(table.seconds, unit="s")}
        return spark.createDataFrame(table.assign(**times, segment_id=1, distance_m=500.0))

    return make


def test_10_and_50_average_to_16_7(spark, match, collect):
    result = match(street(), *(log(drive((0, 0), (1500, 0), kmh=kmh), str(kmh)) for kmh in (10, 50)))
    traversals = result.traversals[SCHEMAS["traversals"].names].astype({"vehicle_id": object})
    times = collect(roadpulse.pivot(spark.createDataFrame(traversals), "UTC").segment_times)
    assert times.speed_kmh.tolist() == pytest.approx([50 / 3] * 3, abs=0.001)
    assert (times.passes.tolist(), times.vehicles.tolist()) == ([2] * 3, [2] * 3)


@pytest.mark.parametrize(
    ("zone", "width", "enter", "start"),
    [
        ("Asia/Kathmandu", "1h", "2024-03-05 08:10", "2024-03-05 07:15"),
        ("UTC", "15min", "2024-03-05 08:44", "2024-03-05 08:30"),
        ("Asia/Shanghai", "1d", "2024-03-05 17:00", "2024-03-05 16:00"),
        ("Europe/Berlin", "1d", "2024-10-27 20:00", "2024-10-26 22:00"),
    ],
)
def test_bins_follow_the_local_clock(passes, collect, zone, width, enter, start):
    times = collect(roadpulse.pivot(passes(("a", enter, 50)), zone, width).segment_times)
    assert times.bin_start.tolist() == [pd.Timestamp(start, tz="UTC")]


def test_the_repeated_hour_is_two_bins_and_one_column(passes, collect):
    frame = passes(("a", "2024-10-27 00:30", 180), ("a", "2024-10-27 01:30", 36), ("b", "2024-10-28 07:00", 50))
    assert collect(roadpulse.pivot(frame, "Europe/Berlin").segment_times).speed_kmh.tolist() == [10, 50, 36]
    table = collect(roadpulse.pivot(frame, "Europe/Berlin").timetable)
    assert list(table) == ["segment_id", *(f"h{hour:02}" for hour in range(24))]
    assert table.iloc[0].dropna().to_dict() == pytest.approx({"segment_id": 1, "h02": 50 / 3, "h08": 36})


def test_a_vehicle_that_passes_twice_is_one_vehicle_and_an_untimed_pass_is_none(passes, collect):
    frame = passes(("a", "2024-03-05 08:00", 50), ("a", "2024-03-05 08:30", 50), ("untimed", "2024-03-05 08:40", 2))
    frame = frame.withColumn("timed", F.when(F.col("vehicle_id") == "untimed", False))  # null for the others
    times = collect(roadpulse.pivot(frame, "UTC").segment_times)
    assert times.iloc[0, 2:].to_dict() == {
        "passes": 2,
        "vehicles": 1,
        "distance_m": 1000,
        "time_s": 100,
        "speed_kmh": 36,
        "speed_sd_kmh": 0,
    }
