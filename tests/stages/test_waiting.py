"""Slow movement that is no traffic, and slow traffic that must stay: wanders, walks, ranks, crawls and holds."""

import numpy as np
import pytest

import roadpulse
from roadpulse.demo import HELSINKI, Incident, generate_fleet

from builders import degrees, drive, log, seconds_of
from without_spark import cut

RATES = pytest.mark.parametrize("every", [1, 10, 30, 60])


def track(*knots, every=10, at=0):
    """(second, x, y) rows with 3 m of noise, through (second, x, y) knots."""
    seconds, x, y = np.array(knots, float).T
    moments = np.arange(0, seconds[-1] + 1, every)
    noise = np.random.default_rng(at).normal(0, 3, (2, len(moments)))
    return np.column_stack([at + moments, *(noise + [np.interp(moments, seconds, axis) for axis in (x, y)])])


def spans(table):
    return np.column_stack([seconds_of(table.start), seconds_of(table.end)]).ravel()


@RATES
@pytest.mark.parametrize("metres", [20, 40, 100])
@pytest.mark.parametrize("memory_s", [1, 200], ids=["white", "drifting"])
def test_a_position_that_wanders_indoors_is_one_stop(every, metres, memory_s):
    rows = track((0, 0, 0), (300, 3000, 0), (7500, 3000, 0), (7800, 6000, 0), every=every)
    random, kept, error = np.random.default_rng(1), np.exp(-every / memory_s), np.zeros(2)
    for row in rows[(rows[:, 0] > 300) & (rows[:, 0] < 7500), 0] // every:
        error = kept * error + metres * np.sqrt(1 - kept**2) * random.normal(size=2)
        rows[int(row), 1:] += error
    assert spans(cut(log(rows)).tours) == pytest.approx([0, 300, 7500, 7800], abs=30 + every)


def test_laps_of_a_block_are_no_wander():
    laps = [(0, 0), (150, 0), (150, 150), (0, 150)] * 12
    assert cut(log(drive(*laps, kmh=25, every=2))).stops.empty


@RATES
@pytest.mark.parametrize("pause_s", [1, 100, 240])
@pytest.mark.parametrize("mps", [0.9, 1.8])
def test_a_walk_from_the_vehicle_is_part_of_the_stop(every, pause_s, mps):
    walked = (300 + pause_s + 800 / mps, 3640, 480)
    result = cut(log(track((0, 0, 0), (300, 3000, 0), (300 + pause_s, 3000, 0), walked, every=every)))
    assert spans(result.tours) == pytest.approx([0, 300], abs=8)
    assert result.stops.kind.tolist() == ["walk"]
    assert (result.stops.lon[0], result.stops.lat[0]) == pytest.approx(np.ravel(degrees([(3000, 0)])), abs=4e-4)


@RATES
def test_walks_to_the_vehicle_and_away_and_back_are_no_driving(every):
    errand = (900, 3800, 0), (1200, 4200, 0), (1500, 3800, 0)
    rows = track((0, 0, 0), (600, 800, 0), *errand, (1800, 6800, 0), every=every)
    start, parked, back, end = spans(cut(log(rows)).tours)
    assert (start, parked, end) == pytest.approx((600, 900, 1800), abs=8)
    assert 1495 <= back <= 1540, "the drive may lose the part that leads over the ground that was walked"


@RATES
@pytest.mark.parametrize(("kmh", "metres"), [(2, 1500), (4.5, 300), (4.5, 3000), (7, 800)])
def test_a_crawl_between_two_drives_is_traffic(every, kmh, metres):
    free_s = 300 + 3.6 * metres / kmh
    result = cut(
        log(track((0, 0, 0), (300, 3000, 0), (free_s, 3000, metres), (free_s + 300, 6000, metres), every=every))
    )
    assert (len(result.tours), len(result.stops)) == (1, 0)


@pytest.mark.parametrize("every", [5, 15, 30])
def test_a_crawl_between_two_standstills_of_a_jam_is_no_walk(every):
    knots = (0, 0, 0), (300, 3000, 0), (520, 3000, 0), (820, 3450, 0), (1040, 3450, 0), (1400, 7050, 0)
    result = cut(*(log(track(*knots, every=every, at=car), f"car{car}") for car in range(6)))
    assert (len(result.tours), len(result.stops)) == (6, 0)


def test_stop_and_go_at_the_end_of_a_log_is_no_walk():
    moves = [step for metres in range(1040, 1400, 40) for step in (80, (metres, 0))]
    assert cut(log(drive((0, 0), (1000, 0), *moves, every=5))).stops.empty


def creepers(hours, every=10):
    """One vehicle every five minutes, which takes a quarter of an hour over the 400 m from x = 2000."""
    knots = (0, 0, 0), (200, 2000, 0), (1100, 2400, 0), (1300, 4400, 0)
    return [log(track(*knots, every=every, at=300 * taxi), f"taxi{taxi:02}") for taxi in range(12 * hours)]


def through_traffic(hours):
    return [log(drive((0, 6), (4400, 6), at=400 * car - 400), f"car{car}") for car in range(9 * hours + 6)]


@pytest.mark.parametrize("every", [5, 30, 100])
def test_a_queue_that_creeps_all_day_is_a_rank(every):
    result = cut(*creepers(5, every))
    assert result.stops.kind.tolist() == ["queue"] * 60
    assert spans(result.stops[:1]) == pytest.approx([200, 1100], abs=every + 5)
    assert len(result.tours) == 120
    assert result.tours.fixes.sum() + result.stops.fixes.sum() == len(result.fix_table)


def test_a_jam_of_three_hours_is_no_rank():
    free = [log(drive((0, 0), (4400, 0), at=second), f"car{second}") for second in (-400, -200, 11_700, 11_900)]
    assert cut(*creepers(3), *free).stops.empty


@pytest.mark.parametrize("slowness", [2.5, 4])
def test_a_fleet_that_parks_all_over_a_slow_town_has_no_rank(slowness):
    roadworks = Incident("Unioninkatu", slowness)
    fleet = generate_fleet(roadpulse.load_roads(HELSINKI), vehicles=16, incidents=[roadworks])
    stops = cut(fleet.fixes.to_pandas()).stops
    assert "queue" not in set(stops.kind)
    assert len(stops) == pytest.approx(len(fleet.stops), rel=0.05)


def test_through_traffic_shows_a_rank_and_keeps_its_own_tours():
    result = cut(*creepers(3), *through_traffic(3))
    assert result.stops.vehicle_id.tolist() == [f"taxi{taxi:02}" for taxi in range(36)]
    assert result.tours.vehicle_id.str.startswith("car").sum() == 33


@pytest.mark.parametrize(("apart_m", "stops"), [(0, 24), (300, 0)], ids=["one kerb", "anywhere"])
def test_standing_at_the_end_of_a_log_is_a_stop_where_many_logs_end(apart_m, stops):
    plans = [((0, 0), (1000 + apart_m * taxi, 0), 90) for taxi in range(24)]
    result = cut(*(log(drive(*plan, every=15, at=450 * taxi), f"taxi{taxi}") for taxi, plan in enumerate(plans)))
    assert result.stops.kind.tolist() == ["queue"] * stops
    assert result.stops.open_ended.all()


HELD = drive((0, 0), (940, 0), 70, (1000, 0), 300, (2000, 0))


def test_a_lone_vehicle_that_moved_up_in_a_queue_was_held_and_not_parked():
    result = cut(log(HELD))
    assert (len(result.tours), len(result.stops), len(result.jams)) == (1, 0, 1)


def test_it_was_parked_if_another_drove_past_or_if_it_turned_back():
    assert len(cut(log(HELD), log(drive((0, 5), (2000, 5), at=150), "passer")).stops) == 1
    assert len(cut(log(drive((0, 0), (940, 0), 70, (1000, 0), 300, (0, 0)))).stops) == 1
