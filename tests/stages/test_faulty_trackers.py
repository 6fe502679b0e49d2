"""Stale feeds, frozen positions, ghosts and shared ids are mended, and real driving that resembles them is not."""

import numpy as np
import pandas as pd
import pytest

from roadpulse.core.geometry import to_xyz

from builders import drive, log, seconds_of
from without_spark import cleaned, cut

MPS = 10.5
NOISE_M = 3
MIDNIGHT = pd.Timestamp("2024-03-06", tz="UTC")


def moments(every, until, jitter=0.2, seed=0):
    seconds = np.arange(5.0, until, every)
    return (seconds + jitter * every * np.random.default_rng(seed).uniform(-1, 1, len(seconds))).round(1)


def eastward(seconds, start=(0, 0), way=(1, 0), seed=1):
    """(second, x, y) rows of a steady drive, with GPS noise."""
    noise = np.random.default_rng(seed).normal(0, NOISE_M, (len(seconds), 2))
    return np.column_stack([seconds, start + np.outer(MPS * seconds, way) + noise])


def assert_steady_drives(fixes, *seconds):
    """Each vehicle drove for about so long, at the true speed on every leg."""
    vehicles = [own for _, own in fixes.to_pandas().groupby("vehicle_id")]
    assert len(vehicles) == len(seconds)
    for own, expected_s in zip(vehicles, seconds, strict=True):
        leg_m = np.linalg.norm(np.diff(to_xyz(own.lon.to_numpy(), own.lat.to_numpy()), axis=0), axis=1)
        leg_s = np.diff(seconds_of(own.time))
        assert (abs(leg_m - MPS * leg_s) <= np.maximum(0.25 * MPS * leg_s, 6 * NOISE_M)).all()
        assert leg_s.sum() == pytest.approx(expected_s, rel=0.15)


def polled(update_s, poll_s, until, lag_s=0):
    updates = eastward(np.arange(-update_s - 3.0, until, update_s))
    shown_s = updates[:, 0] + np.random.default_rng(2).uniform(0, lag_s, len(updates))
    polls = moments(poll_s, until, jitter=0.05)
    return np.column_stack([polls, updates[np.searchsorted(shown_s, polls) - 1, 1:]])


@pytest.mark.parametrize(
    ("update_s", "poll_s", "lag_s"), [(45, 15, 0), (20, 15, 0), (40, 15, 8), (10, 1, 0), (70, 30, 10), (240, 20, 0)]
)
def test_a_stale_feed_gives_the_true_speed_in_one_tour(update_s, poll_s, lag_s):
    rows = log(polled(update_s, poll_s, 20 * update_s, lag_s))
    fixes, counts = cleaned(rows)
    assert counts == {"stale_feed": len(rows) - rows.lon.nunique()}
    assert_steady_drives(fixes, 20 * update_s)
    assert len(cut(rows).tours) == 1


def test_a_stale_feed_still_shows_a_stop():
    updates = np.array(drive((0, 0), (4500, 0), 900, (9000, 0), every=45))
    polls = np.arange(0, updates[-1, 0], 15)
    stops = cut(log(np.column_stack([polls, updates[(polls // 45).astype(int), 1:]]))).stops
    assert seconds_of(stops.start) + seconds_of(stops.end) == pytest.approx([450, 1350], abs=15)


@pytest.mark.parametrize(("every", "dwell_s", "apart_m"), [(15, 20, 250), (20, 30, 250), (25, 30, 300), (30, 45, 300)])
def test_a_bus_that_holds_its_position_at_stops_is_no_stale_feed(every, dwell_s, apart_m):
    buses = []
    for seed in range(20):
        random = np.random.default_rng(seed)
        places = np.cumsum(apart_m * random.uniform(0.8, 1.2, 36))
        plan = [item for x in places for item in ((x, 0), dwell_s * random.uniform(0.7, 1.3))]
        buses.append(log(drive((0, 0), *plan, every=every), f"bus{seed}"))
    assert "stale_feed" not in cleaned(*buses)[1]


def test_a_feed_that_is_stale_for_part_of_the_day_is_found():
    stale = polled(45, 15, 900)
    fresh = eastward(np.arange(915.0, 9000, 15))
    assert cleaned(log(np.vstack([stale, fresh])))[1] == {"stale_feed": len(stale) - len(set(stale[:, 1]))}


def frozen(every, first_s, last_s):
    rows = eastward(moments(every, last_s + 300))
    is_frozen = (rows[:, 0] > first_s) & (rows[:, 0] < last_s)
    rows[is_frozen, 1:] = rows[is_frozen.argmax() - 1, 1:]
    return rows, is_frozen.sum()


@pytest.mark.parametrize(("every", "frozen_s"), [(1, 12), (5, 10), (5, 100), (15, 600), (60, 180)])
def test_a_frozen_position_goes_and_the_tour_goes_on(every, frozen_s):
    rows, frozen_rows = frozen(every, 300, 300 + frozen_s)
    fixes, counts = cleaned(log(rows))
    assert counts == {"frozen": frozen_rows}
    assert_steady_drives(fixes, frozen_s + 600)
    assert np.nanmax(fixes["gap_s"].to_numpy()) == np.nanmax(fixes["duration_s"].to_numpy())
    assert len(cut(log(rows)).tours) == 1


def test_a_vehicle_that_was_parked_and_left_without_a_signal_keeps_its_stop():
    rows = drive((0, 0), (1000, 0), 1800) + drive((1900, 0), (3000, 0), at=1910)
    toured = cut(log(rows))
    assert seconds_of(toured.stops.start) == [100]
    assert seconds_of(toured.stops.end) == pytest.approx([1820], abs=100)
    assert seconds_of(toured.tours.start) == [0, 1910]


@pytest.mark.parametrize("every", [1, 5, 15, 30, 60])
@pytest.mark.parametrize("kmh", [20, 50, 162])
def test_real_halts_with_a_held_position_stay(every, kmh):
    plan = [(0, 0), (830, 0), 65, (1370, 0), 33, (2940, 0), 140, (3420, 0), 71, (5100, 0)]
    assert cleaned(log(drive(*plan, kmh=kmh, every=every)))[1].keys() <= {"same_place"}


@pytest.mark.parametrize("every", [2, 15, 60])
@pytest.mark.parametrize("pattern", [".g", "g.", "..g", "...ggg", ".....gggggg"])
@pytest.mark.parametrize("ghost", [(30, 0), (2000, 0), (-3000, 900)])
def test_a_ghost_goes_and_the_drive_stays(every, pattern, ghost):
    rows = eastward(moments(every, 600 + 30 * every))
    is_ghost = np.resize([letter == "g" for letter in pattern], len(rows))
    rows[is_ghost, 1:] = ghost
    fixes, counts = cleaned(log(rows))
    assert counts == {"ghost": is_ghost.sum()}
    assert_steady_drives(fixes, np.ptp(rows[~is_ghost, 0]))


def test_the_stop_at_which_a_ghost_was_born_stays():
    rows = np.array(drive((0, 0), 600, (4000, 0)))
    rows[62::2, 1:] = 0
    toured = cut(log(rows))
    assert seconds_of(toured.stops.start) + seconds_of(toured.stops.end) == pytest.approx([0, 600], abs=10)
    assert len(toured.tours) == 1


def test_a_parked_vehicle_with_strays_is_no_ghost():
    rows = np.array(drive((0, 0), 900))
    rows[[10, 30, 50, 70], 1:] = [(900, 0), (1800, 0), (2700, 0), (3600, 0)]
    assert cleaned(log(rows))[1] == {"spike": 4, "same_place": len(rows) - 6}


OTHER_DRIVES = {
    "far beside": ((0, 5000), (1, 0)),
    "near beside": ((0, 300), (1, 0)),
    "ahead": ((600, 0), (1, 0)),
    "oncoming": ((6300, 10), (-1, 0)),
    "crossing": ((3150, -3150), (0, 1)),
}


@pytest.mark.parametrize(("every", "later_s"), [(2, 1), (15, 0), (15, 7), (30, 3)])
@pytest.mark.parametrize("other", OTHER_DRIVES)
def test_two_vehicles_with_one_id_both_keep_their_drives(every, later_s, other):
    seconds = moments(every, 600)
    fixes, counts = cleaned(log(eastward(seconds)), log(eastward(seconds + later_s, *OTHER_DRIVES[other], seed=3)))
    assert counts == {"shared_id": len(seconds)}
    assert fixes["vehicle_id"].unique().to_pylist() == ["car", "car [vehicle 2]"]
    assert_steady_drives(fixes, 600, 600)


def test_three_vehicles_at_their_own_rates_are_told_apart():
    logs = [log(eastward(moments(every, 900, seed=every), (0, 200 * every), seed=every)) for every in (5, 12, 40)]
    assert_steady_drives(cleaned(*logs)[0], 900, 900, 900)


def test_a_halt_of_one_vehicle_is_no_ghost_while_the_other_drives():
    halting = log(drive((0, 0), (2000, 0), 90, (4000, 0)))
    fixes, counts = cleaned(halting, log(drive((0, 3000), (4900, 3000), at=5)))
    assert counts == {"same_place": 8, "shared_id": 50}
    assert fixes["duration_s"].drop_null().to_numpy().max() == 90


@pytest.mark.parametrize(("every", "back_s"), [(1, 18), (1, 60), (5, 40), (10, 120), (30, 300)])
@pytest.mark.parametrize("steps_at", [[600], [600, 3000]], ids=["once", "twice"])
def test_a_clock_that_steps_back_makes_no_second_vehicle(every, back_s, steps_at):
    rows = eastward(np.arange(0.0, 4000, every))
    rows[:, 0] -= back_s * np.searchsorted(steps_at, rows[:, 0])
    fixes, counts = cleaned(log(rows))
    assert counts == {"same_time": len(steps_at) * back_s // every}
    assert fixes["vehicle_id"].unique().to_pylist() == ["car"]
    assert (np.diff(fixes["lon"]) > 0).mean() > 0.98


@pytest.mark.parametrize("other", [((0, 2000), (1, 0)), ((11_000, 10), (-1, 0))], ids=["elsewhere", "oncoming"])
def test_another_vehicle_that_takes_over_an_id_is_a_second_vehicle(other):
    first, second = eastward(moments(10, 600)), eastward(moments(10, 900, seed=5)[45:], *other)
    assert_steady_drives(cleaned(log(first), log(second))[0], 600, 450)


def test_one_vehicle_is_not_taken_for_two():
    random = np.random.default_rng(4)
    with_strays = eastward(moments(5, 3000))
    with_strays[5::9, 1:] += random.normal(0, 400, (len(with_strays[5::9]), 2))
    wandering = np.column_stack([moments(10, 7200), random.normal(0, 60, (720, 2))])
    circling = drive((0, 0), *[(150, 0), (150, 150), (0, 150), (0, 0)] * 20, every=29)
    cut_to_minutes = eastward(moments(20, 1800), way=(-1, 0))
    cut_to_minutes[:, 0] -= cut_to_minutes[:, 0] % 60
    for rows in (with_strays, wandering, circling, cut_to_minutes):
        assert cleaned(log(rows))[1].keys() <= {"spike", "same_time"}


def test_each_vehicle_of_an_id_comes_whole_and_in_order_however_the_rows_are_batched(monkeypatch):
    seconds = np.concatenate([moments(15, 300) + day * 86_400 for day in range(3)])
    logs = [
        log(np.column_stack([seconds, eastward(seconds % 86_400, (0, y))[:, 1:]]), name)
        for name in "ab"
        for y in (0, 2000)
    ]
    whole, _ = cleaned(*logs)
    assert whole["vehicle_id"].to_pylist() == np.repeat(["a", "a [vehicle 2]", "b", "b [vehicle 2]"], 60).tolist()
    monkeypatch.setattr("roadpulse.spark.batches.BATCH_ROWS", 7)
    assert cleaned(*logs, batch_rows=7)[0] == whole


@pytest.mark.parametrize("before_s", [310, 330, 360, 388, 396])
def test_midnight_does_not_hide_a_frozen_position_or_a_stale_feed(before_s):
    start = MIDNIGHT - pd.Timedelta(seconds=before_s)
    assert_steady_drives(cleaned(log(frozen(5, 300, 400)[0], start=start))[0], 700)
    assert_steady_drives(cleaned(log(polled(45, 15, 900), start=start))[0], 900)


def test_a_device_that_reports_in_pairs_is_no_stale_feed():
    rows = np.repeat(eastward(moments(300, 6000, jitter=0)), 2, axis=0)
    rows[1::2, 0] += 6
    assert cleaned(log(rows))[1] == {}


def test_any_mix_of_faults_leaves_every_row_counted_and_each_track_in_order():
    random = np.random.default_rng(7)
    logs = []
    for vehicle in range(120):
        for y in (0, 2000)[: random.integers(1, 3)]:
            rows = polled(random.integers(5, 90), random.integers(3, 40), random.integers(60, 900), lag_s=9)
            rows[:, 2] += y
            rows[random.random(len(rows)) < random.choice([0, 0.05, 0.4]), 1:] = 500, 500
            rows[:, 0] += np.cumsum(random.choice([0, 700], len(rows), p=[0.98, 0.02]))
            logs.append(log(rows, str(vehicle), start=MIDNIGHT - pd.Timedelta(seconds=300)))
    fixes, counts = cleaned(*logs)
    assert counts.pop("shared_id") > 0
    assert counts.keys() >= {"ghost", "stale_feed", "frozen"}
    assert len(fixes) + sum(counts.values()) == sum(map(len, logs))
    assert fixes.to_pandas().groupby("vehicle_id").time.diff().min() > pd.Timedelta(0)
    assert fixes["gap_s"].drop_null().to_numpy().min() > 0
