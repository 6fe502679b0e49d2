"""Kernels that take a short cut for speed give what the plain calculation gives."""

import numpy as np
import pytest

from roadpulse.algorithms.timing.delay_profile import INTERVAL_BITS, INTERVAL_MS
from roadpulse.algorithms.timing.jam_counts import Suspects, count_late, list_late_intervals
from roadpulse.algorithms.timing.parts import PART
from roadpulse.algorithms.timing.stops import HIDDEN, LEG, TIMEPOINT
from roadpulse.algorithms.trajectories.cleaning import PACE_WINDOW_GAPS, clean_days
from roadpulse.algorithms.trajectories.events import BUCKET_M, BUCKET_MS, EVENT, SLOT_MS, Reach, copy_into_buckets
from roadpulse.algorithms.trajectories.nearby import SortedEvents, count_near


@pytest.fixture
def random():
    return np.random.default_rng(1)


@pytest.mark.parametrize("fixes", [*range(3, 12), 40])
def test_the_pace_is_the_upper_quartile_of_the_gaps_on_the_slower_side(random, fixes):
    gaps_s = random.integers(1, 59, fixes - 1)  # too short for a heartbeat
    time_ms = 1000 * np.append(0, np.cumsum(gaps_s))
    _, _, pace_s = clean_days(np.array([0, fixes]), time_ms, np.zeros((fixes, 3)))

    def upper_quartile(fix, wanted_start):
        start = max(min(wanted_start, fixes - PACE_WINDOW_GAPS - 1), 1)
        window = [gaps_s[other - 1] for other in range(start, fixes) if other != fix][:PACE_WINDOW_GAPS]
        return np.quantile(window, 0.75, method="lower")

    sides = [(upper_quartile(fix, fix - PACE_WINDOW_GAPS), upper_quartile(fix, fix)) for fix in range(fixes)]
    assert pace_s.tolist() == np.max(sides, axis=1).tolist()


def test_an_event_at_the_corner_of_sixteen_buckets_is_in_all_and_at_home_in_one():
    event = np.zeros(1, EVENT)
    event["start_ms"] = 100_000 * BUCKET_MS
    just_before_corner = np.array([[200, -200, 150]]) * BUCKET_M - 1e-6
    copies = copy_into_buckets(event, just_before_corner, Reach(1, 1, 1.0))
    assert len(np.unique(copies["bucket"])) == len(copies) == 16
    assert copies["xyz"][copies["is_home"] == 1].tolist() == [[BUCKET_M] * 3]


def test_the_events_near_a_place_are_all_counted(random):
    events = np.zeros(3000, EVENT)
    events["vehicle"] = random.integers(0, 5, len(events))
    events["start_ms"] = events["end_ms"] = random.integers(0, 48 * SLOT_MS, len(events))
    events["xyz"] = random.integers(0, [300, 2000, 30], (len(events), 3))
    others = SortedEvents.of(events)
    for place in events[:100]:
        is_near = np.linalg.norm(events["xyz"] - place["xyz"], axis=1) < 75
        is_near &= (abs(events["start_ms"] - place["start_ms"]) <= 16 * SLOT_MS) & (
            events["vehicle"] != place["vehicle"]
        )
        slots = np.unique(events["start_ms"][is_near] // SLOT_MS)
        assert count_near(place, others, 75.0, 16 * SLOT_MS) == (is_near.sum(), len(slots), np.ptp(slots) + 1)


@pytest.mark.parametrize("count", [0, 1, 500])
def test_evidence_goes_to_the_suspects_and_to_no_other_interval(random, count):
    keys = np.add.outer(np.arange(90) << INTERVAL_BITS, np.arange(5_000_000, 5_000_040)).ravel()
    suspect_keys = np.sort(random.choice(keys, count, replace=False))
    late_keys = random.choice(keys, 10_000)
    suspects = Suspects.of(suspect_keys)
    count_late(suspects, late_keys)
    assert suspects.evidence_by_key()[:, 0].tolist() == [np.count_nonzero(late_keys == key) for key in suspect_keys]


def test_a_path_is_late_only_once_in_an_interval():
    anchors, legs, parts = np.zeros(3, TIMEPOINT), np.zeros(3, LEG), np.zeros(5, PART)
    anchors["time_ms"] = np.array([0.5, 1.2, 1.9]) * INTERVAL_MS
    legs["verdict"], legs["first_part"], legs["end_part"] = HIDDEN, [0, 0, 2], [0, 2, 5]
    parts["segment"] = [7, 8, 8, 9, 7]
    keys = np.zeros(10, np.int64)
    segments, intervals = np.divmod(keys[: list_late_intervals(anchors, legs, parts, keys)], 1 << INTERVAL_BITS)
    assert sorted(zip(segments, intervals, strict=True)) == [(7, 0), (7, 1), (8, 0), (8, 1), (9, 1)]
