import numpy as np
import pytest
from scipy.sparse import csgraph, csr_array

import roadpulse
from roadpulse.algorithms.travel import routing
from roadpulse.algorithms.travel.basis import ESTIMATED, SEEN_IN_DAY, SEEN_IN_HOUR
from roadpulse.algorithms.travel.calibration import Calibration, calibrate
from roadpulse.algorithms.travel.departures import Departure, departures_at
from roadpulse.algorithms.travel.model import TravelModel
from roadpulse.algorithms.travel.places import PLACE, Places
from roadpulse.algorithms.travel.search import TOTALS
from roadpulse.algorithms.travel.speeds import ALL_TIMES, SpeedEstimator
from roadpulse.algorithms.travel.trips import Trips, direct_trips
from roadpulse.core.clock import Clock
from roadpulse.core.errors import NoRoadError
from roadpulse.core.speeds_file import CELLS
from roadpulse.demo import HELSINKI

from builders import START, Sketch, degrees, drive, street
from speed_grids import seen_at

EIGHT = CELLS.index(("weekday", "h08"))
AT_EIGHT = Departure(8, "weekday", "weekday", 0.0)
CLOCK = Clock("UTC", 60)


def points(*metres):
    return np.column_stack(degrees(metres))


def sums(model, origin, destination, departure=AT_EIGHT):
    snapper = model.router.snapper
    return model.router.sums_from(snapper.origins(points(origin)), snapper.destinations(points(destination)), departure)


@pytest.fixture
def roads_of(tmp_path):
    return lambda sketch: roadpulse.load_roads(sketch.save(tmp_path / "map.osm"))


@pytest.fixture(scope="module")
def helsinki():
    """With random speeds on half of its roads."""
    roads, rng = roadpulse.load_roads(HELSINKI), np.random.default_rng(1)
    kmh = np.where(rng.random(len(roads)) < 0.5, rng.uniform(10, 50, len(roads)), np.nan)
    return TravelModel.of(roads, seen_at(roads, kmh), min_vehicles=3)


def test_a_road_with_no_passes_takes_after_its_neighbours_and_is_marked(roads_of):
    sketch = Sketch()
    for y, name in ((0, "Slow"), (300, "Fast")):
        for x in range(0, 1500, 300):
            sketch.way(f"{name} {x}", (x, y), (x + 300, y), oneway="yes")
    roads = roads_of(sketch)
    names = roadpulse.segments_geodataframe(roads)["name"]
    kmh = np.where(names.str.endswith(" 600"), np.nan, np.where(names.str.startswith("Slow"), 20, 40))
    at_eight = np.where(names.isin(["Slow 0", "Slow 900", "Slow 1200"]), 15, np.nan)
    estimator = SpeedEstimator(roads, seen_at(roads, kmh, h08=at_eight), min_vehicles=3)

    def found(cell, name):
        (segment,), times = np.flatnonzero(names == name), estimator.times(cell)
        return 3.6 * 300 / times.seconds[segment], times.basis[segment]

    assert found(ALL_TIMES, "Slow 600") == (pytest.approx(20, rel=0.1), ESTIMATED)
    assert found(ALL_TIMES, "Fast 600") == (pytest.approx(40, rel=0.1), ESTIMATED)
    assert found(EIGHT, "Slow 0") == (pytest.approx(15, rel=0.01), SEEN_IN_HOUR)
    assert found(EIGHT, "Slow 300") == (pytest.approx(15, rel=0.1), SEEN_IN_DAY)
    assert found(EIGHT + 1, "Slow 300") == (pytest.approx(20, rel=0.01), SEEN_IN_DAY)


def test_a_fleet_that_drives_by_day_is_expected_to_be_quicker_at_night(helsinki):
    roads = helsinki.router.roads
    free_kmh = 3.6 * roads.graph.length_m / roads.graph.free_s

    def share_of_free_flow(hour, by_day, **by_hour):
        arrays = seen_at(roads, by_day * free_kmh, **{name: share * free_kmh for name, share in by_hour.items()})
        times = SpeedEstimator(roads, arrays, min_vehicles=3).times(CELLS.index(("weekday", hour)))
        return np.median(roads.graph.free_s / times.seconds)

    found = [share_of_free_flow(hour, by_day=0.5) for hour in ("h12", "h23", "h03")]
    assert found == pytest.approx([0.5, 0.555, 0.616], abs=0.005)
    assert share_of_free_flow("h03", by_day=1.2) == pytest.approx(1.2, abs=0.005), "a quick fleet is not slowed"
    assert share_of_free_flow("h03", by_day=0.5, h03=0.4) == pytest.approx(0.4, abs=0.005), "observations come first"


def test_a_withheld_speed_has_no_effect_on_any_time(helsinki):
    roads, rng = helsinki.router.roads, np.random.default_rng(2)
    vehicles, kmh = rng.integers(1, 6, len(roads)), rng.uniform(10, 50, len(roads))

    def times(withheld_kmh, min_vehicles=3):
        own = np.where(vehicles < 3, withheld_kmh, kmh)
        return np.stack(SpeedEstimator(roads, seen_at(roads, own, 5, vehicles, h08=own / 2), min_vehicles).times(EIGHT))

    assert np.array_equal(times(5), times(np.nan))
    assert not np.array_equal(times(5, min_vehicles=1), times(np.nan, min_vehicles=1))


def test_routes_are_as_quick_as_those_of_scipy(helsinki):
    router, graph = helsinki.router, helsinki.router.roads.lawful_graph
    network, cost_s = router.network, router.costs(EIGHT)
    weights = np.repeat(cost_s[graph.edge_segment], np.diff(graph.turn_first)) + network.turn_cost_s
    turns = csr_array((weights, graph.turn_edge.copy(), graph.turn_first.astype(np.int32)))
    entries = np.zeros(len(cost_s), PLACE)
    entries["point"] = entries["segment"] = np.arange(len(entries))
    everywhere = Places(np.arange(len(entries) + 1), entries)
    for start in range(0, len(entries), 200):
        by_edge, previous = csgraph.dijkstra(turns, indices=start, return_predecessors=True)
        expected_m = np.full(len(entries), np.nan)
        metres = np.zeros(len(by_edge))
        for edge in np.argsort(by_edge)[1 : np.isfinite(by_edge).sum()]:
            metres[edge] = metres[previous[edge]] + graph.length_m[graph.edge_segment[previous[edge]]]
        quickest_last = np.argsort(-by_edge)[np.isinf(by_edge).sum() :]
        expected_m[graph.edge_segment[quickest_last]] = metres[quickest_last]
        found_m = helsinki.figures(router.sums_from(everywhere.of(start), everywhere, AT_EIGHT))["distance_m"]
        assert found_m == pytest.approx(expected_m, abs=0.1, nan_ok=True)


@pytest.mark.parametrize("fewest_origins", [1, 100], ids=["hierarchy", "plain"])
def test_a_matrix_single_pairs_and_a_routes_steps_agree(helsinki, fewest_origins, monkeypatch):
    monkeypatch.setattr(routing, "FEWEST_ORIGINS_FOR_HIERARCHY", fewest_origins)
    router, rng = helsinki.router, np.random.default_rng(3)
    lon_lat = rng.choice(router.roads.labels.point_lon_lat, 24) + rng.normal(0, 1e-4, (24, 2))
    lon_lat[-1], lon_lat[-2] = lon_lat[0] + 1e-5, (0, 0)
    origins, destinations = router.snapper.origins, router.snapper.destinations
    table = router.sums_of_all_pairs(origins(lon_lat), destinations(lon_lat), AT_EIGHT).ravel()
    one, other = np.repeat(lon_lat, 24, axis=0), np.tile(lon_lat, (24, 1))
    pairs = router.sums_of_pairs(origins(one), destinations(other), [AT_EIGHT] * len(one))
    for name, values in helsinki.figures(table).items():
        assert values == pytest.approx(helsinki.figures(pairs)[name], abs=0.11, nan_ok=True), name
    for row in np.flatnonzero(pairs["road_s"] > 0)[::9]:
        steps = router.sums_along(router.route(one[row], other[row], EIGHT), AT_EIGHT)
        assert steps[-1].tolist()[:-1] == pytest.approx(pairs[row].tolist()[:-1], abs=0.1)


def test_each_segment_is_timed_for_the_hour_in_which_it_is_reached(roads_of):
    roads = roads_of(street().way("North", (500, 0), (500, 300)).way("South", (1000, 0), (1000, -300)))
    model = TravelModel.of(roads, seen_at(roads, 36, h08=18, h09=0.25, h11=9), min_vehicles=3)
    assert sums(model, (0, 0), (1500, 0))["road_s"] == pytest.approx(300, rel=0.01)
    # A takes 100 s, B two hours from just after nine, and C then has the speed of eleven.
    late = sums(model, (0, 0), (1500, 0), AT_EIGHT._replace(into_hour_s=3550.0))
    assert late["road_s"] == pytest.approx(100 + 7200 + 200, rel=0.005)
    assert sums(model, (400, 0), (500, 200))["turn_s"] == pytest.approx(8, abs=0.01)


def test_departures_follow_the_local_clock_into_the_weekend():
    friday_night_ms = np.array(["2024-03-08T18:20:05"], "datetime64[ms]").astype(np.int64)
    assert departures_at(friday_night_ms, Clock("Asia/Kolkata", 60)) == [Departure(23, "weekday", "weekend", 3005)]


def test_a_point_passes_over_a_road_that_is_cut_off(roads_of):
    roads = roads_of(street().way("Yard", (200, 60), (300, 60)).way("Island", (0, 900), (300, 900)))
    model = TravelModel.of(roads, seen_at(roads, 36), min_vehicles=3)
    assert sums(model, (250, 55), (1000, 0))["distance_m"] == pytest.approx(750, abs=0.1)
    assert sums(model, (200, 900), (50, 900))["distance_m"] == pytest.approx(150, abs=0.1)
    with pytest.raises(NoRoadError, match="No road leads from"):
        model.router.route(*points((200, 900), (0, 0)), EIGHT)


def test_calibration_finds_the_factor_the_turns_the_ends_and_the_spread():
    rng, totals = np.random.default_rng(4), np.zeros(20_000, TOTALS)
    totals["road_s"], totals["turn_s"] = rng.uniform(120, 1500, len(totals)), 8 * rng.integers(0, 25, len(totals))
    truth = Calibration(road_factor=1.2, turn_factor=0.8, ends_s=40)
    median_s = truth.median_s(totals)
    seconds = median_s * np.exp(rng.normal(0, 0.15, len(totals)) * (median_s / 600) ** -0.2)
    found = calibrate(totals, seconds)
    assert found[:3] == pytest.approx(truth[:3], rel=0.08)
    is_within = (found.percentile_s(median_s, 10) < seconds) & (seconds < found.percentile_s(median_s, 90))
    assert is_within.mean() == pytest.approx(0.8, abs=0.02)
    assert calibrate(totals[:29], seconds[:29]) == Calibration()

    # Trips that made up half of their own speeds are twice as far from those of others.
    totals["own_s"] = totals["road_s"] / 2
    assert calibrate(totals, seconds).spread == pytest.approx(2 * np.array(found.spread), abs=0.02)


def test_the_trips_of_too_few_vehicles_calibrate_nothing(roads_of):
    roads = roads_of(street())
    model = TravelModel.of(roads, seen_at(roads, 36), min_vehicles=3)
    ends = points(*[(0, 0)] * 60), points(*[(1500, 0)] * 60)

    def median_s(vehicles):
        trips = Trips(*ends, np.full(60, START.value // 10**6), np.linspace(200, 250, 60), np.arange(60) % vehicles)
        fitted = model.fitted_to(trips, CLOCK)
        return fitted.figures(sums(fitted, (0, 0), (1500, 0)))["p50_s"].item()

    assert (median_s(2), median_s(3)) == pytest.approx((150, 225), abs=2)


def test_trips_are_the_direct_parts_of_tours_between_halts():
    straight = drive((0, 0), (2000, 0))
    there_and_back = drive((0, 0), (3000, 0), (0, 0))
    with_halt = drive((0, 0), (5000, 0))
    too_short = drive((0, 0), (400, 0), kmh=5)
    sparse_dogleg = drive((0, 0), (3000, 0), (3000, 3000), every=300)
    tours = [straight, there_and_back, with_halt, too_short, sparse_dogleg]
    seconds, x, y = np.concatenate(tours).T
    tour = np.repeat(np.arange(len(tours)), list(map(len, tours)))
    first = np.searchsorted(tour, np.arange(len(tours) + 1))
    is_after_halt = (tour == 2) & (seconds == 490)
    trips = direct_trips(first, (1000 * seconds).astype(int), points(*zip(x, y, strict=True)), is_after_halt, tour)
    found = sorted(zip(trips.vehicle.tolist(), (trips.start_ms // 1000).tolist(), trips.seconds.tolist(), strict=True))
    assert found == [(0, 0, 200), (1, 0, 300), (1, 300, 300), (2, 0, 250), (2, 250, 120)]
