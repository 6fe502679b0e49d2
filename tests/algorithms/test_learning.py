"""What one vehicle's fixes cannot show, and the fleet can."""

import numpy as np
import pandas as pd
import pytest

import roadpulse
from roadpulse.demo import HELSINKI
from roadpulse.demo.fleet import generate_fleet

from builders import Sketch, drive, joined, log

# Twenty blocks of 150 m at 36 km/h: 15 s each.
AVENUE = Sketch()
for block in range(20):
    AVENUE.way(str(block), (150 * block, 0), (150 * block + 150, 0), maxspeed="36")


def traffic(every=30):
    """Thirty cars, out of step with each other, that each wait 40 s at the end of block 4."""
    plans = [((10 * car, 0), (740, 0), 40, (3000, 0)) for car in range(30)]
    return [log(drive(*plan, every=every, at=60 * car), f"car{car}") for car, plan in enumerate(plans)]


def seconds_on(result, vehicle):
    return result.traversals.query(f"vehicle_id == '{vehicle}'").groupby("name").seconds.sum()


def test_delay_goes_where_the_fleet_is_seen_to_wait(match):
    seconds = match(AVENUE, *traffic()).traversals.groupby("name").seconds.mean()
    assert seconds[["3", "4", "5"]].tolist() == pytest.approx([15, 55, 15], abs=2)


def test_the_run_measures_itself_on_fixes_that_it_held_out(match):
    plans = [((7 * car, 0), (740, 0), 40, (1790, 0), 30, (3000, 0)) for car in range(90)]
    fleet = [log(drive(*plan, every=20, at=61 * car), f"car{car}") for car, plan in enumerate(plans)]
    held_out = match(AVENUE, *fleet).held_out
    assert held_out.fixes == pytest.approx(sum(map(len, fleet)) / 13, rel=0.3)
    assert held_out.error_m < held_out.by_distance_m / 2
    assert held_out.trust > 0.9


def test_limits_that_the_fleet_ignores_lose_their_weight(match):
    """Buses keep 27 km/h throughout, whatever the map says."""
    sketch = Sketch()
    for block in range(30):
        sketch.way(str(block), (200 * block, 0), (200 * block + 200, 0), maxspeed=("30", "90")[block % 2])
    buses = [log(drive((41 * bus, 0), (6000, 0), kmh=27, every=30, at=601 * bus), f"bus{bus}") for bus in range(24)]
    result = match(sketch, *buses)
    assert result.held_out.trust < 0.5
    assert result.traversals.groupby("name").kmh.mean().tolist() == pytest.approx([27] * 30, rel=0.05)


def test_a_device_that_is_silent_at_rest_waited_just_before_its_late_report(match):
    """Each van stands once, at a place of its own, so only the lateness can tell where."""

    def van(number):
        stop_x = 600 + 23 * number
        rows = drive((0, 0), (stop_x, 0), every=20)[:-1]
        return rows + drive((stop_x + 3, 0), (3000, 0), every=20, at=stop_x / 10 + 25.3)

    vans = [log([(t + 47 * number, x, y) for t, x, y in van(number)], f"van{number}") for number in range(80)]
    passes = match(AVENUE, *vans).traversals
    slowest = passes.loc[passes.groupby("vehicle_id").seconds.idxmax()]
    true_block = (600 + 23 * slowest.vehicle_id.str[3:].astype(int)) // 150
    assert (slowest["name"].astype(int) == true_block).mean() > 0.9


def test_a_stop_hidden_in_a_sparse_leg_is_found_and_a_slow_vehicle_is_none(match):
    hider = log([(0, 780, 0), (100, 1780, 0), (300, 1980, 0), (390, 2880, 0)], "hider")
    tractor = log(drive((900, 0), (2900, 0), kmh=8, every=180), "tractor")
    result = match(AVENUE, *traffic(), hider, tractor)
    stops = result.stops
    assert stops[["vehicle_id", "kind"]].to_numpy().tolist() == [["hider", "hidden"]]
    hidden_s = (stops.end - stops.start).dt.total_seconds()[0]
    assert hidden_s == pytest.approx(180, abs=12)
    assert seconds_on(result, "hider").sum() + hidden_s == pytest.approx(390)
    assert seconds_on(result, "tractor").sum() == pytest.approx(900)


def test_legs_that_are_slow_for_everyone_at_once_are_a_jam(match):
    rows = [(0, 780, 0), (100, 1780, 0), (300, 1980, 0), (390, 2880, 0)]
    held = [log([(7200 + 20 * car + t, x + 17 * car, y) for t, x, y in rows], f"held{car}") for car in range(4)]
    result = match(AVENUE, *traffic(), *held)
    assert result.stops.empty
    assert seconds_on(result, "held0").sum() == pytest.approx(390)


def test_a_halt_where_nobody_else_waits_is_a_stop_and_the_red_light_is_not(match):
    taxi = log(drive((0, 0), (740, 0), 40, (2000, 0), 60, (3000, 0), every=2, at=500), "taxi")
    result = match(AVENUE, *traffic(every=10), taxi)
    stops = result.stops
    assert (stops.kind.tolist(), (stops.end - stops.start).dt.total_seconds().tolist()) == (["kerb"], [60])
    assert seconds_on(result, "taxi")[["4", "13"]].tolist() == pytest.approx([55, 15], abs=0.1)
    assert result.traversals.fixes.sum() == result.counts["matched"]


def test_spark_gives_what_the_tests_without_it_see(match, cut_in_spark, collect, tmp_path):
    hider = log([(0, 780, 0), (100, 1780, 0), (300, 1980, 0), (390, 2880, 0)], "hider")
    astray = log(drive((0, 0), (900, 0), (900, 400), (1500, 400), (1500, 0), (2000, 0), 600, (3000, 0)), "astray")
    here, there = match(AVENUE, *traffic(), hider, astray), cut_in_spark(*traffic(), hider, astray)
    routed = roadpulse.route(there.fixes, there.toured.tours, roadpulse.load_roads(tmp_path / "map.osm"))
    assert here.counts == {status: fixes for status, fixes in routed.counts().items() if fixes}
    for table in ("traversals", "stops", "unmatched", "breaks"):
        expected = collect(getattr(routed, table).drop("tour_id"))
        found = getattr(here, table)[list(expected)].sort_values(list(expected), ignore_index=True)
        assert len(found)
        pd.testing.assert_frame_equal(found, expected, check_dtype=False, check_exact=True)


@pytest.mark.parametrize(
    ("pace_s", "least_f1", "most_error_kmh"), [pytest.param(15, 0.98, 2.5, marks=pytest.mark.long), (60, 0.94, 4.0)]
)
def test_a_seeded_fleet_is_followed_and_timed(cut_in_spark, collect, pace_s, least_f1, most_error_kmh):
    roads = roadpulse.load_roads(HELSINKI)
    fleet = generate_fleet(roads, 30, seed=7, pace_s=pace_s)
    length = roadpulse.segments_geodataframe(roads).set_index("segment_id").length_m
    truth = fleet.traversals.to_pandas().assign(distance_m=lambda rows: rows.segment_id.map(length))
    result = cut_in_spark(joined([fleet.fixes.to_pandas()]), tour_gap=None)

    def found(learn):
        return collect(roadpulse.route(result.fixes, result.toured.tours, roads, learn=learn).traversals)

    def speeds(rows):
        sums = (
            rows.assign(s=(rows.exit - rows.enter).dt.total_seconds()).groupby("segment_id")[["distance_m", "s"]].sum()
        )
        return (3.6 * sums.distance_m / sums.s)[(sums.distance_m >= 500) & (length[sums.index] >= 50)]

    learned = found(learn=True)
    metres = pd.concat(
        [rows.groupby(["vehicle_id", "segment_id"]).distance_m.sum() for rows in (truth, learned)], axis=1
    ).fillna(0)
    errors = [np.abs(speeds(rows) - speeds(truth)).mean() for rows in (learned, found(learn=False))]
    assert 2 * metres.min(axis=1).sum() / metres.to_numpy().sum() >= least_f1
    assert errors[0] <= min(most_error_kmh, 0.95 * errors[1])
