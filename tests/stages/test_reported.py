"""A reported speed or heading reaches `fixes` only if it agrees with the positions, and in the right unit."""

import numpy as np
import pytest

from roadpulse.core.stage_results import CleanResult, IngestResult
from roadpulse.core.stages import CLEAN, INGEST, CleanParameters, Parameters
from roadpulse.core.units import KMH_PER_UNIT
from roadpulse.publish.page_quality import row_shares
from roadpulse.publish.summary import RunRecord, summarise
from roadpulse.publish.summary_text import describe
from roadpulse.stages import tours
from roadpulse.storage.manifest import Manifest

from builders import log
from without_spark import cleaned, collected


def town_drive(every, hours=3):
    """A drive on a grid, with halts and turns, and its true speed_kmh and heading_deg."""
    random = np.random.default_rng(5)
    seconds = random.integers(20, 90, hours * 65)
    kmh = np.repeat(random.choice([0, 20, 35, 50, 60], len(seconds)), seconds)
    kmh = np.convolve(kmh, np.ones(8), "same") / 8
    heading = np.repeat(20 + 90 * np.cumsum(random.choice([-1, 0, 0, 0, 0, 1], len(seconds))), seconds) % 360
    east, north = (np.cumsum(kmh / 3.6 * axis(np.radians(heading))) for axis in (np.sin, np.cos))
    rows = np.column_stack([np.arange(len(kmh)), east, north]) + random.normal(0, 3, (len(kmh), 3)) * [0, 1, 1]
    return log(rows[::every]).assign(speed_kmh=kmh[::every], heading_deg=heading[::every].astype(float))


def fixes_of(rows):
    fixes, counts = cleaned(rows)
    return fixes.to_pandas(), counts


@pytest.mark.parametrize("every", [1, 15, 60, 180, 600])
def test_true_values_stay_and_a_standing_vehicle_has_no_heading(every):
    rows = town_drive(every).assign(accuracy_m=7.0)
    fixes, counts = fixes_of(rows)
    assert counts == {}
    assert fixes.speed_kmh.dropna().tolist() == rows.speed_kmh[fixes.speed_kmh.notna()].tolist()
    assert fixes.speed_kmh.notna().mean() > 0.97
    moving = fixes.speed_kmh >= 3
    assert fixes.heading_deg[moving].tolist() == rows.heading_deg[moving].tolist()
    assert fixes.heading_deg[fixes.speed_kmh == 0].isna().all()
    assert set(fixes.accuracy_m) == {7}


@pytest.mark.parametrize("unit", KMH_PER_UNIT)
@pytest.mark.parametrize("every", [1, 15, 60, 180])
def test_the_distance_driven_tells_the_unit(every, unit):
    rows = town_drive(every, hours=3 if every < 60 else 12)
    fixes, counts = fixes_of(rows.assign(speed=rows.pop("speed_kmh") / KMH_PER_UNIT[unit]))
    if unit in ("mph", "knots") and every == 180:  # the straight line no longer tells these two apart
        assert counts in ({"speed_unit:knots": len(rows)}, {"speed_unit:mph": len(rows)})
    else:
        assert counts == {f"speed_unit:{unit}": len(rows)}
        assert fixes.speed_kmh.max() == pytest.approx(60, abs=1)


@pytest.mark.parametrize("column", ["speed_kmh", "heading_deg", "accuracy_m"])
def test_a_tour_that_gains_a_reported_value_gets_a_new_id_and_so_is_routed_again(column):
    def tour_ids(rows):
        tables, _ = collected(tours._cut(180.0, 1, None, cleaned(rows)[0].to_batches()))
        return set(tables["tours"]["tour_id"].to_pylist())

    rows = town_drive(15).assign(accuracy_m=7.0)
    assert tour_ids(rows).isdisjoint(tour_ids(rows.drop(columns=column)))


def test_a_short_sparse_drive_does_not_tell_the_unit():
    rows = log([(0, 0, 0), (180, 1500, 0)]).assign(speed=30.0)
    fixes, counts = fixes_of(rows)
    assert counts == {"ignored:speed_unit": 2}
    assert fixes.speed_kmh.isna().all()


WRONG_SPEEDS = {
    "all zero": lambda kmh: 0 * kmh,
    "constant": lambda kmh: 0 * kmh + 28,
    "of something else": lambda kmh: np.random.default_rng(6).permutation(kmh),
    "in another unit": lambda kmh: kmh / 20,
}


@pytest.mark.parametrize("column", ["speed_kmh", "speed"])
@pytest.mark.parametrize("every", [5, 60])
@pytest.mark.parametrize("wrong", WRONG_SPEEDS)
def test_a_speed_that_disagrees_is_ignored_for_that_vehicle_alone(wrong, every, column):
    rows = town_drive(every)
    other = rows.drop(columns="speed_kmh").assign(vehicle_id="other", **{column: WRONG_SPEEDS[wrong](rows.speed_kmh)})
    fixes, counts = cleaned(rows, other)
    assert counts == {"ignored:speed": len(rows)}
    assert fixes.to_pandas().groupby("vehicle_id").speed_kmh.count().to_dict() == {"car": len(rows), "other": 0}


WRONG_HEADINGS = {
    "all zero": lambda degrees: 0 * degrees,
    "constant": lambda degrees: 0 * degrees + 90,
    "radians": np.radians,
    "from east, anticlockwise": lambda degrees: (90 - degrees) % 360,
    "backward": lambda degrees: (degrees + 180) % 360,
}


@pytest.mark.parametrize("every", [5, 60])
@pytest.mark.parametrize("wrong", WRONG_HEADINGS)
def test_a_heading_that_disagrees_is_ignored(wrong, every):
    rows = town_drive(every)
    fixes, counts = fixes_of(rows.assign(heading_deg=WRONG_HEADINGS[wrong](rows.heading_deg)))
    assert counts == {"ignored:heading": (rows.speed_kmh >= 3).sum()}
    assert fixes.heading_deg.isna().all()


@pytest.mark.parametrize(("speed", "heading"), [(-1, -1), (255, 511), (999, 0)])
def test_a_value_that_stands_for_unknown_costs_only_itself(speed, heading):
    rows = town_drive(15)
    is_unknown = rows.index % 4 == 0
    is_standing = rows.speed_kmh < 3
    rows.loc[is_unknown, ["speed_kmh", "heading_deg"]] = speed, heading
    fixes, _ = fixes_of(rows)
    assert fixes.speed_kmh.isna().tolist() == is_unknown.tolist()
    assert fixes.heading_deg.isna().tolist() == (is_unknown | is_standing).tolist()


def test_signed_headings_are_turned_into_0_to_360():
    rows = town_drive(15)
    signed = rows.assign(heading_deg=(rows.heading_deg + 180) % 360 - 180)
    assert cleaned(signed)[0] == cleaned(rows)[0]


def test_the_summary_tells_findings_from_dropped_rows_and_the_page_explains_those():
    counts = {"rows": 100, "ghost": 3, "frozen": 2, "stale_feed": 1}
    counts |= {"ignored:heading": 40, "speed_unit:mph": 50, "shared_id": 7}
    manifest = Manifest("out")
    manifest.record(INGEST, Parameters(), IngestResult(sources=1, rows={"kept": 100, "not_valid": 4}), set())
    result = CleanResult(raw_rows=100, rows_by_day={"19787": counts})
    manifest.record(CLEAN, CleanParameters(None, None, "UTC"), result, set())
    summary = summarise(manifest, RunRecord())
    lines = dict(describe(summary))
    assert (lines["Dropped"], lines["Fixes"]) == ("6: 3 ghost, 2 frozen, 1 stale_feed", "94")
    assert lines["Ignored"].startswith("the heading of 40 fixes")
    assert lines["Speed unit"].startswith("mph in 50 fixes")
    assert lines["Shared ids"].startswith("7 fixes")
    assert sorted(reason.rows for share in row_shares(summary) for reason in share.reasons) == [1, 2, 3, 4]
