import numpy as np
import pytest

import roadpulse
from roadpulse.algorithms.trajectories.events import BUCKET_M
from roadpulse.algorithms.trajectories.standstills import choose_threshold
from roadpulse.core.geometry import to_xyz

from builders import degrees, drive, log, seconds_of
from without_spark import cut


def spans(table):
    return list(zip(seconds_of(table.start), seconds_of(table.end), strict=True))


def test_parking_splits_a_tour_and_a_red_light_does_not():
    result = cut(log(drive((0, 0), (500, 0), 60, (1000, 0), 600, (1500, 0))))
    assert spans(result.tours) == [(0, 160), (760, 810)]
    assert spans(result.stops) == [(160, 760)]
    assert (result.stops.lon[0], result.stops.lat[0]) == pytest.approx(np.ravel(degrees([(1000, 0)])), abs=1e-6)
    assert not result.stops.open_ended[0]


def test_a_stop_begins_and_ends_between_fixes():
    result = cut(log(drive((0, 0), (1000, 0), 610, (2300, 0), every=30)))
    assert spans(result.stops) == [(100, 710)]


def test_tour_gap_overrides():
    rows = log(drive((0, 0), (500, 0), 100, (1000, 0)))
    assert [len(cut(rows, tour_gap=gap).tours) for gap in ("90s", "2min")] == [2, 1]


def test_a_noisy_parked_receiver_is_one_stop():
    noise = np.random.default_rng(3).normal(0, 10, (400, 2))
    noise[200] = 150, 0
    result = cut(log([(10 * i, x, y) for i, (x, y) in enumerate(noise)]))
    assert (len(result.tours), spans(result.stops)) == (0, [(0, 3990)])


def test_a_silence_is_judged_by_the_devices_own_pace():
    def with_gap(every, seconds, name):
        rows = drive((0, 0), (140 * every, 0), kmh=12.6, every=every)
        return log([row for row in rows if not 15 * every < row[0] < 15 * every + seconds], name)

    logs = with_gap(5, 60, "fast, short gap"), with_gap(10, 200, "fast, long gap")
    tours = cut(*logs, with_gap(300, 600, "slow, one lost"), with_gap(300, 1500, "slow, long gap")).tours
    assert tours.vehicle_id.value_counts().sort_index().tolist() == [2, 1, 2, 1]


@pytest.mark.parametrize(
    ("seconds", "metres", "tours"), [(300, 3000, 1), (1500, 7000, 1), (600, 2000, 2), (2400, 24_000, 2)]
)
def test_a_silence_at_a_driving_speed_stays_in_its_tour(seconds, metres, tours):
    rows = drive((0, 0), (900, 0)) + drive((900 + metres, 0), (1800 + metres, 0), at=90 + seconds)
    assert len(cut(log(rows)).tours) == tours


def test_a_silence_that_follows_parking_begins_no_tour():
    result = cut(log(drive((0, 0), (900, 0), 600) + drive((4000, 0), (5000, 0), at=990)))
    assert (spans(result.tours), result.stops.open_ended.tolist()) == ([(0, 90), (990, 1090)], [True])


def test_a_device_that_changes_pace_keeps_its_tour():
    fast, slow = drive((0, 0), (5000, 0), every=5), drive((5000, 0), (35_000, 0), every=300, at=500)
    assert len(cut(log(fast + slow + drive((35_000, 0), (40_000, 0), every=5, at=3500))).tours) == 1


def test_a_slow_pace_between_bursts_is_no_silence():
    seconds = np.cumsum(([5] * 20 + [300]) * 6)
    assert len(cut(log([(t, 10 * t, 0) for t in seconds])).tours) == 1


def test_dropping_identical_positions_makes_no_silence():
    assert len(cut(log(drive((0, 0), (500, 0), 170, (1000, 0), every=5))).tours) == 1


def test_a_log_that_ends_parked_has_an_open_stop():
    stops = cut(log(drive((0, 0), (500, 0), 900))).stops
    assert (spans(stops), stops.open_ended.tolist()) == ([(50, 950)], [True])


@pytest.mark.parametrize("silence_s", [3 * 3600, 3 * 365 * 86_400])
def test_a_long_silence_is_not_a_stay(silence_s):
    result = cut(log([(0, 0, 0), *drive((0, 0), (500, 0), at=silence_s)]))
    assert (len(result.stops), spans(result.tours)) == (0, [(silence_s, silence_s + 50)])
    assert result.counts["lone"] == 1


def test_a_device_that_is_off_for_minutes_at_one_spot_has_stopped():
    stops = cut(log(drive((0, 0), (900, 0)) + drive((900, 0), (1800, 0), at=690))).stops
    assert (spans(stops), stops.kind.tolist()) == ([(90, 690)], ["silent"])


def queue(waits, x=1000):
    """Cars that arrive a minute apart and halt one behind the other."""
    plans = [((0, 0), (x - 10 * car, 0), wait, (x + 1000, 0)) for car, wait in enumerate(waits)]
    return [log(drive(*plan, at=60 * car), f"car{car}") for car, plan in enumerate(plans)]


@pytest.mark.parametrize("waits", [[600] * 4, [600, 545, 490, 435]], ids=["each in turn", "all at once"])
def test_a_queue_that_holds_everyone_stays_traffic(waits):
    result = cut(*queue(waits), log(drive((2000, 8), (0, 8), at=300), "oncoming"))
    assert (len(result.tours), len(result.stops), len(result.jams)) == (5, 0, 4)


def test_a_vehicle_that_goes_back_the_way_it_came_was_parked_beside_the_queue():
    visitor = log(drive((0, 0), (970, 0), 600, (0, 0), at=180), "visitor")
    result = cut(*queue([600] * 3), visitor)
    assert (result.stops.vehicle_id.tolist(), len(result.jams)) == (["visitor"], 3)


def test_a_queue_is_seen_whole_across_the_face_between_two_buckets():
    x, y, _ = to_xyz(*degrees([(985, 0)]))[0]
    face_m = round(y / BUCKET_M) * BUCKET_M
    shift_deg = np.degrees(np.arcsin(face_m / np.hypot(x, y)) - np.arctan2(y, x))
    assert len(cut(*(rows.assign(lon=rows.lon + shift_deg) for rows in queue([600] * 4))).jams) == 4


def test_spark_joins_the_tours_over_a_jam(cut_in_spark, collect):
    oncoming = log(drive((2000, 8), (0, 8), at=300), "oncoming")
    result = cut_in_spark(*queue([600] * 4), oncoming)
    counts, tours = result.toured.counts(), collect(result.toured.tours)
    assert (len(tours), result.toured.stops.count(), counts["jams"]) == (5, 0, 4)
    assert (counts["tours"], counts["stops"], counts["parked"]) == (5, 0, 0)
    assert tours.fixes.sum() == result.fixes.count()


@pytest.mark.parametrize(("later_s", "jams"), [(0, 6), (120, 0)])
def test_a_line_at_a_stand_is_a_jam_only_if_it_leaves_all_at_once(later_s, jams):
    def halt(name, at, wait_s):
        return log(drive((0, 0), (1000, 0), wait_s, (2000, 0), at=at), name)

    earlier = [halt(f"parker{turn}", 900 * turn, 300) for turn in range(9)]
    line = [halt(f"held{car}", 9000 + 60 * car, 900 + (later_s - 60) * car) for car in range(6)]
    assert len(cut(*earlier, *line).jams) == jams


def test_vehicles_that_others_drive_past_are_parked():
    assert len(cut(*queue([600] * 4), log(drive((0, 5), (2000, 5), at=300), "passer")).stops) == 4


def test_vehicles_parked_in_parallel_streets_are_no_queue():
    plans = [((0, 60 * car), (1000, 60 * car), 600, (2000, 60 * car)) for car in range(3)]
    assert len(cut(*(log(drive(*plan), f"car{car}") for car, plan in enumerate(plans))).stops) == 3


def test_vehicles_that_leave_out_of_turn_are_parked():
    assert len(cut(*queue([1200, 900, 600, 300])).stops) == 4


def test_a_taxi_rank_stays_a_stop_although_it_is_a_queue():
    taxis = [log(drive((0, 0), (1000, 0), 900, (2000, 0), at=300 * taxi), f"taxi{taxi}") for taxi in range(36)]
    assert len(cut(*taxis).stops) == 36


def test_the_histogram_counts_standstills_in_half_minutes(cut_in_spark, collect):
    dense = log(drive((0, 0), (500, 0), 40, (1000, 0), 50, (1500, 0), 200, (2000, 0)))
    sparse = log(drive((0, 0), (9000, 0), 300, (18_000, 0), every=300), "sparse")
    table = collect(roadpulse.histogram(cut_in_spark(dense, sparse).fixes))
    assert table.bucket_s.tolist() == list(range(0, 3601, 30))
    assert table[table.standstills > 0].to_numpy().tolist() == [[30, 2, 2], [180, 1, 1], [300, 1, 0]]


@pytest.mark.parametrize(
    ("counts", "expected"),
    [
        ([9000, 1000, 600, 400, 250, 150, 100, 20, 20, 20, 20, 20, 20], (210, "histogram")),
        ([0, 0, 1000, 0, 300, 0, 50, 0, 50, 0, 50, 0, 50], (150, "histogram")),
        ([500, 500, 5, 5, 5, 5, 5], (150, "histogram")),
        ([50, 20, 5, 1], (180, "fallback")),
        ([0] * 10 + [5000], (180, "fallback")),
        ([], (180, "fallback")),
    ],
)
def test_the_threshold_is_where_the_histogram_flattens(counts, expected):
    assert choose_threshold(counts) == expected
