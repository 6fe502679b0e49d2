"""Take all that one store publishes, and try to isolate someone by adding and subtracting it."""

from collections import defaultdict

import numpy as np
import pandas as pd
import pytest

import roadpulse
from roadpulse.analysis.study import open_study
from roadpulse.core.periods import DAY_KINDS, HOUR_NAMES
from roadpulse.core.settings import Settings
from roadpulse.publish.page_data import page_data
from roadpulse.server.snapshot import Snapshot

from subtraction import isolated


def published_cells(study):
    """Yield (segment, days, period, passes) from the questions and the file exports, the page and the API."""
    for days in DAY_KINDS:
        rows = study.measures(days, [cell.period for cell in study.cells if cell.days == days])
        yield from rows[["segment_id", "days", "period", "passes"]].itertuples(index=False)
    values, arrays = page_data(study)
    for cell, road in zip(*np.nonzero(arrays["passes"]), strict=True):
        shown = values.cells[cell]
        yield int(arrays["segment_ids"][road]), shown.days, shown.period, arrays["passes"][cell, road]
    snapshot = Snapshot(study.store, study.manifest.history.current, study.settings.min_vehicles)
    for segment_id in snapshot.ids.tolist():
        for days, profile in snapshot.profile(segment_id)["days"].items():
            samples = zip(["day", *HOUR_NAMES], [profile["day"], *profile["hours"]], strict=True)
            yield from ((segment_id, days, period, sample["passes"]) for period, sample in samples if sample["passes"])


@pytest.mark.parametrize("least", [3, 4])
def test_no_sum_or_difference_of_all_that_is_published_isolates_too_few_vehicles(fleet, tmp_path, least):
    passes = pd.read_parquet(fleet / "store/traversals").query("timed != False")
    roadpulse.export(fleet / "store", "csv", tmp_path / "bins.csv", min_vehicles=least)
    bins = pd.read_csv(tmp_path / "bins.csv", parse_dates=["utc_timestamp"])
    with open_study(Settings.load(store=str(fleet / "store"), min_vehicles=least)) as study:
        minute, slot = study.clock.bin_and_slot(passes.enter.dt.as_unit("ms").astype(int).to_numpy())
        rows_of = passes.groupby("segment_id").indices
        cells = defaultdict(list)
        for segment_id, days, period, count in set(map(tuple, published_cells(study))):
            cells[segment_id].append(np.isin(slot[rows_of[segment_id]], list(study.slots_of(days, period))))
            assert cells[segment_id][-1].sum() == count
    for segment_id, start in zip(bins.segment_id, bins.utc_timestamp, strict=True):
        cells[segment_id].append(minute[rows_of[segment_id]] == start.timestamp() // 60)

    vehicles = passes.vehicle_id.to_numpy(str)
    assert sum(len(rows) > 2 for rows in cells.values()) > 10
    assert not [number for number, rows in cells.items() if isolated(rows, vehicles[rows_of[number]], least)]


def test_every_total_is_a_sum_of_published_segments(fleet):
    segments = roadpulse.speeds(fleet / "store")
    assert segments.passes.sum() < pd.read_parquet(fleet / "store/segment_hours").passes.sum()
    for by, rows in (("street", segments.dropna(subset="name")), ("class", segments), ("cell", segments)):
        assert roadpulse.speeds(fleet / "store", by=by).time_s.sum() == pytest.approx(rows.time_s.sum(), rel=1e-12)
    with open_study(Settings(store=str(fleet / "store"))) as study:
        assert page_data(study)[0].header.distance_m == round(segments.distance_m.sum())


def test_no_figure_comes_from_the_free_flow_speed_of_too_few_vehicles(fleet):
    stored = pd.read_parquet(fleet / "store/measures").query("days == 'all' and period == 'day'")
    private = stored.query("anonymity >= 5 and free_flow_vehicles < 5").segment_id
    shown = roadpulse.speeds(fleet / "store", min_vehicles=5).set_index("segment_id")
    figures = shown[["free_flow_kmh", "delay_s", "travel_time_index", "planning_time_index"]]
    assert len(private)
    assert figures.loc[private].isna().all(axis=None)
    assert figures.drop(private).notna().all(axis=1).any()
    assert not {"anonymity", "free_flow_vehicles"} & set(shown.columns)
