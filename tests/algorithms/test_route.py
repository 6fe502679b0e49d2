import numpy as np
import pytest

from builders import Sketch, drive, is_unbroken, log, seconds_of, street


def exactly(values):
    """To the centimetre, which is how finely a map stores its nodes."""
    return pytest.approx(values, abs=0.02)


def noisy(rows, metres, seed=1):
    noise = np.random.default_rng(seed).normal(0, metres, (len(rows), 2))
    return [(t, x + dx, y + dy) for (t, x, y), (dx, dy) in zip(rows, noise, strict=True)]


def block(**bottom):
    """Bottom runs east; Left, Top and Right go round it."""
    sketch = (
        Sketch().way("In", (-600, 0), (0, 0)).way("Bottom", (0, 0), (400, 0), **bottom).way("Out", (400, 0), (1000, 0))
    )
    return sketch.way("Left", (0, 0), (0, 200)).way("Top", (0, 200), (400, 200)).way("Right", (400, 200), (400, 0))


def test_each_traversal_has_its_times_and_share(match):
    rows = match(street(), log(drive((100, 0), (1400, 0), every=35))).traversals
    assert rows["name"].tolist() == ["A", "B", "C"]
    assert (seconds_of(rows.enter), seconds_of(rows.exit)) == (exactly([0, 40, 90]), exactly([40, 90, 130]))
    assert rows.fraction.tolist() == pytest.approx([0.8, 1, 0.8], abs=1e-4)
    assert rows.fixes.tolist() == [2, 1, 2]
    assert not rows.inferred.any()


def test_doubling_the_elapsed_time_halves_the_speed(match):
    rows = drive((100, 0), (1400, 0), kmh=48)
    result = match(street(), log(rows, "quick"), log([(2 * t, x, y) for t, x, y in rows], "slow"))
    assert result.traversals.kmh.tolist() == exactly([48] * 3 + [24] * 3)


def test_a_legs_time_is_shared_by_free_flow_time_and_adds_up(match):
    sketch = Sketch().way("Fast", (0, 0), (600, 0), maxspeed="60").way("Slow", (600, 0), (900, 0), maxspeed="20")
    rows = match(sketch, log([(0, 0, 0), (135, 900, 0)])).traversals
    assert rows.seconds.tolist() == exactly([54, 81])
    assert rows.seconds.sum() == pytest.approx(135, abs=1e-9)


def test_a_red_light_counts_and_parking_does_not(match):
    light, parked = (drive((0, 0), (700, 0), wait, (1500, 0)) for wait in (50, 1000))
    rows = match(street(), log(light, "light"), log(parked, "parked")).traversals
    on_b = rows[rows["name"] == "B"].groupby("vehicle_id")[["distance_m", "seconds"]].sum()
    assert on_b.to_numpy().ravel().tolist() == exactly([500, 100, 500, 50])


@pytest.mark.parametrize(
    ("stop_x", "wait_s", "on_b_s"), [(985, 300, 350), (985, 1500, 50), (800, 300, 50), (1015, 300, 50)]
)
def test_a_lone_vehicle_is_held_only_right_before_traffic_lights(match, stop_x, wait_s, on_b_s):
    sketch = street()
    sketch.node((1000, 0), highway="traffic_signals")
    rows = match(sketch, log(drive((0, 0), (stop_x, 0), wait_s, (1500, 0), every=5))).traversals
    assert rows.seconds.sum() == pytest.approx(on_b_s + 100, abs=6)
    assert rows[rows["name"] == "B"].seconds.sum() == pytest.approx(on_b_s, abs=6)


def test_waiting_at_a_junction_belongs_to_the_road_before_it(match):
    assert match(street(), log(drive((0, 0), (500, 0), 40, (1500, 0)))).traversals.seconds.tolist() == exactly(
        [90, 50, 50]
    )


@pytest.mark.parametrize(
    ("oneway", "route"), [("yes", ["In", "Bottom", "Out"]), ("-1", ["In", "Left", "Top", "Right", "Out"])]
)
def test_one_ways_hold(match, oneway, route):
    rows = [(0, -500, 0), (40, -100, 0), (140, 500, 0), (180, 900, 0)]
    assert match(block(oneway=oneway), log(rows)).names == route


@pytest.mark.parametrize(
    ("rule", "via", "target"),
    [("no_straight_on", (0, 0), "Bottom"), ("only_left_turn", (0, 0), "Left"), ("no_straight_on", ["Bottom"], "Out")],
)
def test_banned_turns_hold_and_bind_no_one_else(match, rule, via, target):
    sketch = block().way("South", (0, -600), (0, 0)).restrict(rule, "In", via, target)
    ending = [(140, 500, 0), (180, 900, 0)]
    logs = log([(0, -500, 0), (40, -100, 0), *ending], "bound"), log([(0, 0, -500), (40, 0, -100), *ending], "free")
    assert match(sketch, *logs).names == ["In", "Left", "Top", "Right", "Out", "South", "Bottom", "Out"]


def test_a_bollard_closes_the_road(match):
    sketch = block()
    sketch.ways[1][0].insert(1, sketch.node((200, 0), barrier="bollard"))
    assert "Bottom" not in match(sketch, log([(0, -500, 0), (40, -100, 0), (140, 500, 0), (180, 900, 0)])).names


def test_a_roundabout_is_driven_the_right_way_round(match):
    sketch = Sketch().way("Ring", (0, 0), (80, -80), (160, 0), (80, 80), (0, 0), junction="roundabout")
    sketch.way("In", (-500, 0), (0, 0)).way("Out", (80, 80), (80, 600))
    rows = match(sketch, log([(0, -400, 0), (30, -100, 0), (80, 80, 200), (110, 80, 500)])).traversals
    assert rows.distance_m.tolist() == exactly([400, 240 * 2**0.5, 420])


def test_every_fix_is_matched_or_has_a_reason(match):
    rows = [(t, x, 300 if t == 100 else y) for t, x, y in drive((0, 0), (1500, 0), kmh=9, every=20)]
    result = match(street(), log(rows), log(drive((0, 0), (1500, 0), kmh=9, every=1), "dense"))
    assert result.counts == {"matched": 30 + 601, "off_road": 1}
    assert result.traversals.fixes.sum() == 631
    unmatched = result.unmatched
    assert (seconds_of(unmatched.time), unmatched.reason.tolist()) == ([100], ["off_road"])
    assert result.traversals.query("vehicle_id == 'car'").inferred.tolist() == [True, False, False]


def test_jitter_at_a_light_invents_no_loop_and_loses_no_time(match):
    rows = drive((-500, 0), (0, 0), 100, (900, 0), every=2)
    rows[26:75] = noisy(rows[26:75], 12)
    result = match(block(), log(rows))
    assert result.names == ["In", "Bottom", "Out"]
    assert (result.traversals.distance_m.sum(), result.traversals.seconds.sum()) == exactly((1400, 240))


def test_a_standing_vehicle_covers_no_distance(match):
    result = match(block(), log(noisy(drive((0, 0), 150, every=2), 8)))
    assert result.names == []
    assert result.counts == {"standing": 76}


@pytest.mark.parametrize("back_m", [30, 90])
def test_one_backward_fix_invents_no_distance(match, back_m):
    rows = [(t, 700 - back_m if t == 80 else x, y) for t, x, y in drive((0, 0), (1500, 0))]
    assert match(street(), log(rows)).traversals.distance_m.tolist() == exactly([500] * 3)


@pytest.mark.parametrize("turn_at", [800, 1000])
def test_a_real_u_turn_is_kept(match, turn_at):
    rows = match(street(), log(drive((0, 0), (turn_at, 0), (0, 0)))).traversals
    assert rows["name"].tolist() == ["A", "B", "B", "A"]
    assert rows.segment_id.nunique() == 4
    assert rows.distance_m.tolist() == exactly([500, turn_at - 500, turn_at - 500, 500])


def test_a_gap_in_the_map_breaks_the_tour_and_says_why(match):
    sketch = Sketch().way("West", (0, 0), (720, 0)).way("East", (780, 0), (1500, 0))
    result = match(sketch, log(drive((0, 0), (1500, 0))))
    assert (result.names, result.traversals.kmh.tolist()) == (["West", "East"], exactly([36, 36]))
    breaks = result.breaks
    assert (seconds_of(breaks.start), seconds_of(breaks.end), breaks.reason.tolist()) == ([70], [80], ["no_route"])


def test_a_tour_that_leaves_the_map_reports_what_was_covered(match):
    assert match(street(), log(drive((0, 0), (3000, 0), every=30))).counts == {"matched": 6, "off_road": 5}


def test_a_tunnel_is_bridged_and_marked(match):
    rows = [row for row in drive((0, 0), (1500, 0), kmh=72, every=2.5) if not 25 < row[0] < 50]
    result = match(street(highway="primary"), log(rows)).traversals
    assert result.kmh.tolist() == exactly([72] * 3)
    assert result.inferred.tolist()[1]
    assert not result.inferred.tolist()[2]


def test_a_detour_that_the_time_does_not_allow_is_not_taken(match):
    sketch = Sketch().way("West", (0, 0), (500, 0)).way("East", (700, 0), (1200, 0))
    sketch.way("Detour", (500, 0), (500, 800), (700, 800), (700, 0), highway="motorway", oneway="no")
    rows = [row for row in drive((0, 0), (1200, 0), every=5) if not 45 < row[0] < 75]
    result = match(sketch, log(rows))
    assert result.names == ["West", "East"]
    assert result.traversals.kmh.max() == exactly(36)


def test_a_highway_is_not_left_for_the_lane_beside_it(match):
    sketch = Sketch().way("Highway", *[(x, 0) for x in range(0, 6001, 1000)], highway="motorway")
    sketch.way("Lane", *[(x, 25) for x in range(0, 6001, 1000)])
    for x in range(0, 6001, 1000):
        sketch.way("Ramp", (x, 0), (x, 25))
    rows = [(t, x, 16 if i % 2 else -3) for i, (t, x, _) in enumerate(drive((100, 0), (5900, 0), kmh=90, every=30))]
    assert set(match(sketch, log(rows)).names) == {"Highway"}


def test_stacked_roads_are_told_apart_by_where_they_lead(match):
    sketch = Sketch().way("Up", (0, -400), (0, 1)).way("Bridge", (0, 1), (900, 1)).way("Down", (900, 1), (900, 400))
    sketch.way("Below", (-400, 0), (1300, 0), highway="primary")
    assert match(sketch, log(drive((0, -400), (0, 0), (900, 0), (900, 400)))).names == ["Up", "Bridge", "Down"]


def test_the_rate_does_not_change_the_result(match):
    plan = (-500, 0), (0, 0), (0, 200), (400, 200), (400, 0), (900, 0)
    logs = [log(noisy(drive(*plan, every=every), 4), f"{every:.2f}") for every in (1 / 30, 1, 10)]
    for _, rows in match(block(), *logs).traversals.groupby("vehicle_id"):
        assert rows["name"].tolist() == ["In", "Left", "Top", "Right", "Out"]
        assert rows.kmh.tolist() == pytest.approx([36] * 5, abs=2.5)


def test_good_and_bad_receivers_need_no_setting(match):
    sketch = street().way("Side", (500, 0), (500, 300)).way("Spur", (1000, 0), (1000, -300))
    rows = drive((40, 0), (1460, 0), every=3)
    result = match(sketch, *(log(noisy(rows, metres), f"{metres:02}") for metres in (2, 18)))
    assert result.names == ["A", "B", "C"] * 2
    assert result.counts["matched"] >= 0.97 * 2 * len(rows)


def test_driving_against_a_one_way_gives_a_break_and_no_detour(match):
    result = match(block(oneway="-1"), log(drive((-500, 0), (900, 0))))
    assert result.names == ["In", "Out"]
    assert result.traversals.kmh.tolist() == exactly([36, 36])


@pytest.mark.parametrize("bottom", [{"highway": "construction"}, {"access": "no"}])
def test_a_road_that_the_map_lacks_credits_no_other_and_is_listed(match, bottom):
    result = match(block(**bottom), log(drive((-500, 0), (900, 0), kmh=18, every=20)))
    assert result.names == ["In", "Out"]
    assert seconds_of(result.unmatched.time) == [120, 140, 160]
    assert result.breaks.reason.tolist() == ["off_road"]


def test_a_tour_may_be_longer_than_any_batch(match):
    sketch = Sketch().way("Ring", (0, 0), (500, 0), (500, 500), (0, 500), (0, 0), oneway="yes")
    laps, lap = 1200, np.array(drive((0, 0), (500, 0), (500, 500), (0, 500), (0, 0), every=1))[:-1]
    rows = np.concatenate([lap + np.array([200 * number, 0, 0]) for number in range(laps)])
    result = match(sketch, log(rows[5:]))
    assert result.counts == {"matched": 200 * laps - 5}
    assert result.traversals.kmh.tolist() == exactly([36] * laps)
    assert is_unbroken(result.traversals)


@pytest.mark.parametrize("origin", [(179.993, -16.8), (15.6, 78.2)])
def test_speeds_are_right_anywhere(match, origin):
    rows = match(street(origin), log(drive((0, 0), (1500, 0)), origin=origin)).traversals
    assert rows.kmh.tolist() == exactly([36] * 3)
