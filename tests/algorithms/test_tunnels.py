"""Tunnels, silences and clocks that leave time out."""

from itertools import pairwise

import numpy as np
import pytest

from builders import Sketch, drive, log

RATES = [1, 5, 15, 30, 60]


def noisy(rows, metres=4):
    noise = np.random.default_rng(3).normal(0, metres, (len(rows), 2))
    return [(t, x + dx, y + dy) for (t, x, y), (dx, dy) in zip(rows, noise, strict=True)]


def hill(length_m, *, surface=True, **tunnel):
    """The tunnel begins at 4,000 m. A street runs above it."""
    end = 4000 + length_m
    sketch = Sketch().way("Before", (0, 0), (4000, 0), highway="secondary")
    sketch.way("After", (end, 0), (end + 4000, 0), highway="secondary")
    tags = {"highway": "secondary", "tunnel": "yes"} | tunnel
    sketch.way("Tunnel", (4000, 0), (4060, 7), (end - 60, 7), (end, 0), **tags)
    return sketch.way("Surface", (4000, 0), (end, 0), highway="secondary") if surface else sketch


def over_hill(length_m, **options):
    return drive((50, 0), (length_m + 7950, 0), **options)


def outside(rows, length_m):
    return [row for row in rows if not 4000 < row[1] < 4000 + length_m]


def with_fixed_step(rows, step_s):
    return [(step_s * number, x, y) for number, (_, x, y) in enumerate(rows)]


@pytest.mark.parametrize("every", RATES)
@pytest.mark.parametrize("length_m", [1300, 7000])
def test_a_silent_drive_went_through_the_tunnel(match, length_m, every):
    result = match(hill(length_m), log(noisy(outside(over_hill(length_m, every=every), length_m))))
    assert result.names == ["Before", "Tunnel", "After"]
    assert result.traversals.kmh.tolist() == pytest.approx([36] * 3, rel=0.1)
    assert result.traversals.timed.all()


@pytest.mark.parametrize("every", RATES)
def test_a_drive_with_fixes_stayed_above_a_faster_tunnel(match, every):
    assert match(hill(1500, highway="trunk"), log(noisy(over_hill(1500, every=every)))).names[1] == "Surface"


def test_a_receiver_that_works_underground_keeps_its_tunnel(match):
    result = match(hill(3000, surface=False), log(noisy(over_hill(3000, every=5))))
    assert (result.names, set(result.counts)) == (["Before", "Tunnel", "After"], {"matched"})


def test_a_long_silence_in_the_open_credits_no_road_and_blames_no_map(match):
    result = match(hill(7000, tunnel="no"), log(outside(over_hill(7000), 7000)))
    assert set(result.names) == {"Before", "After"}
    assert result.traversals.distance_m.sum() == pytest.approx(7900, abs=150)
    assert (len(result.breaks), len(result.unmatched)) == (0, 0)


@pytest.mark.parametrize(("length_m", "step_s"), [(200, 5), (400, 15), (900, 15), (900, 1), (2000, 60), (6000, 15)])
def test_time_that_the_log_leaves_out_gives_no_speed(match, length_m, step_s):
    rows = with_fixed_step(outside(over_hill(length_m, every=step_s), length_m)[:-1], step_s)
    passes = match(hill(length_m, surface=False), log(rows)).traversals
    assert passes.query("name == 'Tunnel' and not timed").distance_m.sum() == pytest.approx(length_m, abs=2)
    timed = passes.query("timed and distance_m > 1")
    assert timed.kmh.tolist() == pytest.approx([36, 36], rel=0.05)
    assert timed.distance_m.sum() > 7900 - 3 * 10 * step_s - 50


def test_tunnels_in_a_row_do_not_vouch_for_each_other(match):
    edges = [0, 3000, 3500, 3700, 4200, 4400, 4900, 8000]
    sketch = Sketch()
    for number, (west, east) in enumerate(pairwise(edges)):
        sketch.way(str(number), (west, 0), (east, 0), highway="secondary", tunnel=("no", "yes")[number % 2])
    in_the_open = [row for row in drive((110, 0), (7950, 0), every=15) if np.searchsorted(edges, row[1]) % 2]
    passes = match(sketch, log(with_fixed_step(in_the_open[:-1], 15))).traversals
    assert set(passes[~passes.timed]["name"]) >= {"1", "3", "5"}
    assert passes.query("timed and distance_m > 1").kmh.between(35, 37).all()


@pytest.mark.parametrize("every", [5, 30])
def test_rows_that_were_stamped_on_arrival_give_no_crawl(match, every):
    rows = [(520 - (520 - t) / 100 if 400 < t < 520 else t, x, y) for t, x, y in over_hill(500, every=every)]
    passes = match(hill(500, surface=False, tunnel="no"), log(rows)).traversals
    assert passes.timed.all()
    assert passes.kmh.tolist() == pytest.approx([36] * 3, rel=0.1)


def test_a_short_jump_in_the_open_keeps_its_road_and_a_long_one_does_not(match):
    def passes(length_m):
        rows = with_fixed_step(outside(over_hill(length_m), length_m)[:-1], 10)
        return match(hill(length_m, surface=False, tunnel="no"), log(rows)).traversals.query("name == 'Tunnel'")

    assert passes(700).timed.tolist() == [False]
    assert passes(5000).empty


@pytest.mark.parametrize("every", [1, 15, 60])
@pytest.mark.parametrize("tags", [{"tunnel": "no"}, {}])
def test_a_real_high_speed_is_believed_on_any_road(match, every, tags):
    rows = drive((50, 0), (13_950, 0), kmh=165, every=every)
    passes = match(hill(6000, surface=False, **tags), log(noisy(rows))).traversals
    assert passes.timed.all()
    assert passes.kmh.tolist() == pytest.approx([165] * 3, rel=0.03)
