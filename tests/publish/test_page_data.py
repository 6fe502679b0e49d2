"""What goes into the page, without a browser."""

import base64
import gzip
from dataclasses import replace
from datetime import date

import numpy as np
import pandas as pd
import pyarrow.compute as pc
import pytest
import shapely

import roadpulse
from roadpulse.analysis.coverage import coverage
from roadpulse.analysis.study import open_study
from roadpulse.analysis.travel import speed_arrays
from roadpulse.core.dates import ALL_DATES, parse_date_list
from roadpulse.core.days import day_of
from roadpulse.core.settings import Settings
from roadpulse.publish.page_data import page_data
from roadpulse.publish.page_density import density_arrays
from roadpulse.publish.page_encoding import FIRST_SPEED, SPEED_OF_CODE, compressed_text, speed_codes
from roadpulse.publish.page_quality import row_shares
from roadpulse.publish.page_streets import find_streets
from roadpulse.publish.page_times import describe_hours
from roadpulse.spark import batches

from builders import Sketch

TUESDAY, SATURDAY = date(2024, 3, 5), date(2024, 3, 9)


@pytest.fixture
def study(street_store):
    with open_study(Settings(store=str(street_store))) as opened:
        yield opened


@pytest.mark.parametrize("km_each", [1, 1.609344])
def test_a_speeds_code_rounds_as_the_speed_does(km_each):
    kmh = np.random.default_rng(1).uniform(0, 400, 100_000)
    assert np.array_equal(np.rint(SPEED_OF_CODE[speed_codes(kmh)] / km_each), np.rint(kmh / km_each))


def test_the_page_is_the_same_whether_a_withheld_cell_was_driven_or_not(study, monkeypatch):
    values, arrays = page_data(study)
    scan = study.scan

    def without_lone_vehicles(table, *arguments, **wanted):
        for rows in scan(table, *arguments, **wanted):
            yield rows.filter(pc.field("vehicles") >= 3) if table.endswith("measures") else rows

    monkeypatch.setattr(study, "scan", without_lone_vehicles)
    other_values, other_arrays = page_data(study)
    assert (values.withheld.withheld_cells, other_values.withheld.withheld_cells) == (6, 0)
    assert replace(values, withheld=None) == replace(other_values, withheld=None)
    np.testing.assert_equal(arrays, other_arrays)

    noon = [(cell.days, cell.period) for cell in values.cells].index(("all", "h12"))
    assert (values.cells[noon].distance_m, values.cells[noon].speed_kmh) == (0, None)
    assert (arrays["densities"][noon].any(), (arrays["group_speeds"][noon] >= FIRST_SPEED).any()) == (False, False)


def test_the_page_and_the_speeds_are_the_same_however_the_rows_are_cut(study, monkeypatch):
    (values, arrays), speeds = page_data(study), speed_arrays(study)
    scan = study.scan

    def in_small_batches(*arguments, **wanted):
        return (rows[first : first + 7] for rows in scan(*arguments, **wanted) for first in range(0, len(rows), 7))

    monkeypatch.setattr(study, "scan", in_small_batches)
    monkeypatch.setattr(batches, "BATCH_ROWS", 7)
    other_values, other_arrays = page_data(study)
    assert values == other_values
    np.testing.assert_equal((arrays, speeds), (other_arrays, speed_arrays(study)))


def test_held_measures_answer_only_for_their_own_period_and_area(study):
    held = study.holding("day", study.read("measures", period=["day"], days=["weekday"]))
    assert set(held.read("measures", ["days"], period=["day"])["days"].to_pylist()) == {"weekday"}
    assert held.read("measures", period=["day", "h08"]) == study.read("measures", period=["day", "h08"])
    whole_map = shapely.box(*study.segments.total_bounds).buffer(0.01)
    assert held.within(whole_map).read("measures", period=["day"]) == study.read("measures", period=["day"])


@pytest.mark.parametrize("runs_only", [False, True])
def test_compressed_text_is_gzip(runs_only):
    content = bytes(1000) + b"High Street" * 100
    assert gzip.decompress(base64.b64decode(compressed_text(content, runs_only=runs_only))) == content


def test_the_squares_hold_all_the_published_distance(study, street_store):
    values, arrays = page_data(study)
    whole_day = [(cell.days, cell.period) for cell in values.cells].index(("all", "day"))
    driven_km = arrays["densities"][whole_day].sum() * (values.squares.side_m / 1000) ** 2
    assert driven_km == pytest.approx(roadpulse.speeds(street_store).distance_m.sum() / 1000, rel=1e-3)


def test_a_road_whose_two_nodes_share_a_position_has_a_square():
    road = {"lon": 8.0, "lat": 50.0, "length_m": 0.01, "geometry": shapely.LineString([(8, 50), (8, 50)])}
    squares, arrays = density_arrays(pd.DataFrame([road]), np.array([[1000.0]]))
    assert arrays["densities"].ravel() == pytest.approx([(1000 / squares.side_m) ** 2], rel=1e-3)


def test_a_road_number_is_one_street_whatever_its_names_and_spellings(tmp_path):
    sketch = Sketch().way("Ring", (0, 0), (500, 0), ref="A 20").way("", (500, 0), (900, 0), ref="IC 1;A20")
    sketch.way("Bridge", (900, 0), (990, 0), ref="N 5")
    del sketch.ways[1][1]["name"]
    roads = pd.DataFrame({"name": ["Ring", "IC 1;A20", "Bridge", None], "way_id": [1, 2, 3, 4]})
    streets, groups, street_of_road = find_streets(
        roads.assign(direction=1, length_m=100.0, is_published=True), sketch.save(tmp_path / "map.osm")
    )
    assert {street.name: groups[street.directions[0].group].tolist() for street in streets} == {
        "A 20": [0, 1], "Bridge": [2], "IC 1": [1], "Ring": [0],
    }  # fmt: skip
    assert (street_of_road.tolist(), streets[1].other_names) == ([3, 2, 1, -1], ["N 5"])


def test_coverage_leaves_out_the_days_that_were_not_measured(study):
    assert (coverage(study).dates, coverage(study).vehicles) == ([TUESDAY, SATURDAY], 5)
    study.dates = parse_date_list(SATURDAY)
    assert (coverage(study).dates, coverage(study).vehicles) == ([SATURDAY], 3)
    study.dates = ALL_DATES
    study.manifest.stages.measure.stale_days = {day_of(SATURDAY)}
    assert (coverage(study).dates, coverage(study).has_stale_days) == ([TUESDAY], True)


def test_the_shares_of_the_rows_have_one_base_and_add_up():
    counts = {"matched": 600, "parked": 200, "lone": 10, "unmatched": {"standing": 50, "off_road": 40}}
    shares = row_shares(counts | {"rows_in": 1000, "rejected": {"bad_json": 30}, "dropped": {"spike": 20}})
    assert [(share.label, share.percent) for share in shares] == [
        ("Used for speeds", "60.0%"),
        ("Not needed for speeds", "25.0%"),
        ("Could not be used", "10.0%"),
        ("Not processed yet", "5.0%"),
    ]
    assert [reason.percent for reason in shares[2].reasons] == ["4.0%", "3.0%", "2.0%", "1.0%"]


@pytest.mark.parametrize(
    ("hours", "text"),
    [(range(24), "00:00-24:00"), ([22, 23, 0, 8], "08:00-09:00, 22:00-01:00"), ([1, 3, 5, 7], "4 of the 24 hours")],
)
def test_hours_are_told_as_ranges(hours, text):
    assert describe_hours(hours) == text.replace("-", "\N{EN DASH}")


def test_the_printed_bottlenecks_say_which_time_each_speed_is_for(street_store, command):
    header, first, *_, note, _ = command("bottlenecks", "--days", "weekday", "--store", street_store).out.splitlines()
    assert (header.split()[-3:], first.split()[-3:]) == (["starts", "ends", "peak_speed_kmh"], ["08:00", "09:00", "9"])
    assert note == "peak_speed_kmh is for the hours from starts to ends. The other figures are for the whole day."
