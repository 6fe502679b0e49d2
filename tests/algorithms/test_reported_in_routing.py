"""What a device says of its own speed, heading and accuracy."""

import numpy as np
import pytest

from builders import Sketch, drive, log

BLOCKS = Sketch()
for block in range(4):
    BLOCKS.way(str(block), (100 * block, 0), (100 * block + 100, 0), maxspeed="50")


def test_reported_speeds_place_the_time_within_a_leg(match):
    """From rest at 0.5 m/s², a car passes x metres after sqrt(4 x) seconds."""
    rows = log([(0, 0, 0), (40, 400, 0)])
    true_s = np.diff(np.sqrt(4 * np.arange(0, 401, 100)))
    assert match(BLOCKS, rows).traversals.seconds.tolist() == pytest.approx([10] * 4, abs=0.01)
    assert match(BLOCKS, rows.assign(speed_kmh=[0, 72])).traversals.seconds.tolist() == pytest.approx(true_s, abs=2)


def test_a_steady_reported_speed_evens_out_what_the_limits_suggest(match):
    sketch = Sketch().way("Fast", (0, 0), (400, 0), maxspeed="70").way("Slow", (400, 0), (800, 0), maxspeed="35")
    rows = log([(0, 0, 0), (60, 800, 0)])
    assert match(sketch, rows).traversals.seconds.tolist() == pytest.approx([20, 40], abs=0.1)
    assert 24 < match(sketch, rows.assign(speed_kmh=48)).traversals.seconds[0] <= 30


@pytest.mark.parametrize("speeds", [[500, 500], [0, 0], [500, 0], [np.nan, 90]])
def test_any_reported_speeds_keep_the_order_and_the_total(match, speeds):
    seconds = match(BLOCKS, log([(0, 0, 0), (60, 400, 0)]).assign(speed_kmh=speeds)).traversals.seconds
    assert (seconds > 0).all()
    assert seconds.sum() == pytest.approx(60)


def fork():
    """Two roads leave the end of In, and the last fix lies as near to one as to the other."""
    sketch = Sketch().way("In", (-600, 0), (0, 0))
    return sketch.way("North", (0, 0), (90, -10), (90, 300)).way("East", (0, 0), (0, 10), (80, 20), (400, 20))


@pytest.mark.parametrize(("heading", "road"), [(0, "North"), (358, "North"), (90, "East")])
def test_the_heading_chooses_the_road(match, heading, road):
    rows = log([(0, -500, 0), (60, 93, 23)]).assign(heading_deg=[90, heading], speed_kmh=36)
    assert match(fork(), rows).names == ["In", road]


def test_the_heading_of_a_vehicle_at_rest_is_ignored(match):
    rows = log([(0, -500, 0), (60, 93, 23)]).assign(speed_kmh=[36, 0])
    found = {tuple(match(fork(), rows.assign(heading_deg=[90, heading])).names) for heading in (0, 90)}
    assert len(found) == 1


def test_a_fix_that_admits_to_being_poor_does_not_pull_the_route(match):
    sketch = Sketch().way("In", (-600, 0), (0, 0)).way("Out", (400, 0), (1000, 0))
    sketch.way("Main", (0, 0), (400, 0)).way("Side", (0, 0), (60, 40), (340, 40), (400, 0))
    rows = log([(t, x, 40 if 60 < x < 340 else 0) for t, x, _ in drive((-550, 0), (950, 0), every=5)])
    is_astray = rows.lat > rows.lat.min() + 1e-4
    assert match(sketch, rows).names[1] == "Side"
    assert match(sketch, rows.assign(accuracy_m=np.where(is_astray, 100, 5))).names[1] == "Main"
