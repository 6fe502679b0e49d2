"""`roadpulse.match` and `match_paths`: every row comes back, with its road or the reason why it has none."""

import subprocess
import sys
import uuid
from pathlib import Path

import geopandas as gpd
import numba
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import shapely

import roadpulse
from roadpulse.algorithms.matching import threads
from roadpulse.api import matching
from roadpulse.core.compiling import NOTICE, telling_of_compiling
from roadpulse.demo import HELSINKI

import without_spark
from builders import START, degrees, drive, joined, log

ADDED = ["segment_id", "way_id", "snapped_lon", "snapped_lat", "along_m", "offset_m", "status"]
A, B, C, EASTBOUND = 1, 2, 3, 4  # ways of the town
ALONG_STREET = drive((50, 6), (1450, 6))  # 6 m north of it, with a fix every 100 m
WAYS = [A] * 5 + [B] * 5 + [C] * 5


@pytest.fixture(scope="module")
def roads(town_map):
    return roadpulse.load_roads(town_map)


@pytest.fixture(scope="module")
def taxis():
    return pd.read_csv(Path(__file__).parents[1] / "fleet.csv.gz", parse_dates=["time"])


def test_each_row_gets_its_place_on_the_directed_segment(roads):
    rows = joined([log(ALONG_STREET, "east"), log(drive((1450, 6), (50, 6)), "west")])
    matched = roadpulse.match(rows, roads)
    east, west = matched[:15], matched[15:]
    assert (east.way_id.tolist(), west.way_id.tolist()) == (WAYS, WAYS[::-1])
    assert matched.along_m.tolist() == pytest.approx([50, 150, 250, 350, 450] * 6, abs=0.05)
    assert matched.offset_m.tolist() == pytest.approx([6] * 30, abs=0.05)
    on_street = np.array(degrees([(x, 0) for _, x, _ in ALONG_STREET])).T
    assert east[["snapped_lon", "snapped_lat"]].to_numpy() == pytest.approx(on_street, abs=3e-7)
    first_nodes = roadpulse.segments_geodataframe(roads).set_index("segment_id").node_ids.str[0]
    assert first_nodes[matched.segment_id.unique()].tolist() == [1, 2, 3, 4, 3, 2]


def test_the_rows_keep_their_order_index_columns_and_types(roads):
    rows = log(ALONG_STREET).assign(fare=pd.array([None, *range(14)], "Int8"), kind=pd.Categorical(["a"] * 15))
    rows = rows.assign(way=WAYS, bag=[{"n": [1]}] * 15).set_axis(list("aabbccddeeffggh")).sample(frac=1, random_state=1)
    rows[7] = "a column without a name"
    before = rows.copy()
    matched = roadpulse.match(rows, roads)
    pd.testing.assert_frame_equal(matched.drop(columns=ADDED), before, check_column_type=False)
    pd.testing.assert_frame_equal(rows, before)
    assert list(matched)[-7:] == ADDED
    assert matched.way_id.tolist() == rows.way.tolist()
    assert [str(kind) for kind in matched.dtypes[ADDED[:6]]] == ["Int64"] * 2 + ["float64"] * 4


def test_the_status_says_why_a_row_has_no_road(roads):
    good = log(ALONG_STREET).astype({"time": object, "lon": object})
    faults = {
        "bad_time": good[:1].assign(time="noon"),
        "absurd_year": good[:1].assign(time="1970-01-01 00:00:05Z"),
        "bad_position": good[:1].assign(lon="west"),
        "zero_position": good[:1].assign(lon=0, lat=0),
        "no_vehicle": good[:1].assign(vehicle_id=None),
        "blank": good[:1].assign(vehicle_id=None, time=None, lon=None, lat=None),
        "spike": log([(75, 750, 9000)]),
        "off_road": log([(35, 400, 120)]),
        "lone": log([(0, 700, 0)], "seen once"),
        "off_map": log([(0, 90_000, 0)], "abroad"),
    }
    matched = roadpulse.match(pd.concat([good, *faults.values()]), roads)
    assert matched.status.tolist() == ["matched"] * 15 + list(faults)
    assert matched[ADDED[:6]].notna().eq(matched.status == "matched", axis=0).all(axis=None)


@pytest.mark.parametrize("wait_s", [60, 900], ids=["in traffic", "parked"])
@pytest.mark.parametrize("noise_m", [0, 4])
def test_repeated_and_standing_rows_have_their_road(roads, wait_s, noise_m):
    rows = np.array(drive((50, 0), (750, 0), wait_s, (1450, 0)))
    ways = np.digitize(rows[:, 1], [0, 500, 1000]).tolist()
    rows[:, 1:] += np.random.default_rng(1).normal(0, noise_m, (len(rows), 2))
    matched = roadpulse.match(joined([log(rows), log(rows)]), roads)
    assert matched.way_id.tolist() == ways * 2
    assert matched.segment_id.nunique() == 3
    assert matched.along_m[matched.way_id == B].median() == pytest.approx(250, abs=5)


def test_a_false_fix_on_the_road_is_an_outlier_and_is_not_moved(roads):
    rows = drive((50, 0), (1450, 0))
    rows[7] = (70, 660, 0)  # it lags, and the next leg seems far too fast
    rows = [(second * 0.75, x, y) for second, x, y in rows]
    matched = roadpulse.match(log(rows), roads)
    assert matched.status.tolist() == ["matched"] * 7 + ["outlier"] + ["matched"] * 7


def test_positions_that_share_a_time_each_have_their_own_place(roads):
    rows = log([(second // 2 * 2, x, y) for second, x, y in drive((5, 0), (1495, 0), every=1)])
    assert roadpulse.match(rows, roads).along_m.tolist() == pytest.approx(list(range(5, 500, 10)) * 3, abs=0.05)


def test_a_vehicle_that_parks_far_from_its_road_has_none_there(roads):
    rows = [*drive((50, 0), (750, 0)), *drive((750, 100), 600, at=90)]
    parked = roadpulse.match(log(rows), roads)[8:]
    assert (parked.segment_id.count(), parked.status.iloc[-1]) == (0, "parked")


def test_vehicles_that_share_an_id_keep_their_own_roads(roads):
    rows = joined([log(drive((50, 0), (1450, 0), every=5)), log(drive((50, 1000), (1450, 1000), every=5, at=2))])
    ways = roadpulse.match(rows, roads).way_id
    assert (set(ways[:29]), set(ways[29:])) == ({A, B, C}, {EASTBOUND})


FORMS = {
    "other names": lambda rows: rows.set_axis(["Taxi ID", "Timestamp", "lng", "Latitude"], axis=1),
    "no vehicle": lambda rows: rows.drop(columns="vehicle_id"),
    "categories": lambda rows: rows.astype({"time": str}).astype("category"),
    "epoch": lambda rows: rows.assign(time=rows.time.map(pd.Timestamp.timestamp), vehicle_id=7),
    "compact time as a float": lambda rows: rows.assign(time=rows.time.dt.strftime("%Y%m%d%H%M%S").astype(float)),
    "date and duration": lambda rows: rows.assign(date=rows.time.dt.date, time=rows.time - START.normalize()),
    "collections of one": lambda rows: rows[["time"]].assign(
        geometry=shapely.multipoints(rows[["lon", "lat"]].to_numpy()[:, None])
    ),
    "uuid": lambda rows: rows.assign(vehicle_id=uuid.UUID(int=2**127)),
    "no zone": lambda rows: rows.assign(time=rows.time.dt.tz_localize(None)),
    "arrow": lambda rows: rows.convert_dtypes(dtype_backend="pyarrow"),
    "index": lambda rows: rows.set_index(["vehicle_id", "time"]),
    "time index without a name": lambda rows: rows.set_index("time").rename_axis(None),
    "shapes": lambda rows: rows[["time"]].assign(geometry=shapely.points(rows.lon, rows.lat)),
    "projected": lambda rows: gpd.GeoDataFrame(
        rows[["time"]], geometry=gpd.points_from_xy(rows.lon, rows.lat), crs=4326
    ).to_crs(3763).rename_geometry("where"),
}  # fmt: skip


@pytest.mark.parametrize("form", FORMS)
def test_any_usual_form_of_table_gives_the_same_roads(roads, form):
    rows = FORMS[form](log(ALONG_STREET))
    matched = roadpulse.match(rows, roads)
    assert matched.way_id.tolist() == WAYS
    assert type(matched) is type(rows)
    assert roadpulse.match(rows[:0], roads).dtypes.equals(matched.dtypes)
    assert roadpulse.match_paths(rows[:0], roads).empty


def test_a_table_with_no_columns_gives_only_ours(roads):
    assert list(roadpulse.match(pd.DataFrame(), roads)) == ADDED


def test_the_settings_say_how_to_read_and_what_the_vehicle_is(town_map):
    rows = log(ALONG_STREET).assign(seen=lambda rows: rows.time.dt.strftime("%d/%m/%Y %H:%M:%S")).drop(columns="time")
    settings = {"columns": {"time": "seen"}, "date_order": "dmy", "vehicle": "bus"}
    assert roadpulse.match_paths(rows, town_map, **settings).start.tolist() == [START]  # Lisbon has UTC in March
    start = roadpulse.match_paths(rows, town_map, timezone="Europe/Paris", **settings).start
    assert start.tolist() == [START - pd.Timedelta(hours=1)]


def test_times_without_a_zone_are_those_of_the_place(roads):
    rows = log(ALONG_STREET, start=pd.Timestamp("2024-07-01 08:00"))
    some_with_a_zone = pd.Series([rows.time[0].tz_localize("Europe/Lisbon"), *rows.time[1:]], dtype=object)
    for times in (rows.time, rows.time.dt.to_period("s"), some_with_a_zone):
        paths = roadpulse.match_paths(rows.assign(time=times), roads, crs=4326)
        assert (paths.start.tolist(), paths.fixes.tolist()) == ([pd.Timestamp("2024-07-01 07:00Z")], [15])


def test_nan_is_no_vehicle(roads):
    ids = pd.arrays.ArrowExtensionArray(pa.array([np.nan, *[7.0] * 14]))
    assert roadpulse.match(log(ALONG_STREET).assign(vehicle_id=ids), roads).status[:2].tolist() == [
        "no_vehicle",
        "matched",
    ]


def test_mistakes_are_named(roads):
    rows = log(ALONG_STREET)
    two_vehicles = joined([rows, log(drive((50, 2000), (650, 2000), at=5))]).rename(columns={"vehicle_id": "who"})
    for frame, settings, message in [
        (rows.assign(status="hired"), {}, "already has 'status'.*prefix="),
        (rows.drop(columns="lat"), {}, "no lat column among 'vehicle_id'"),
        (rows, {"columns": "vehicle_id=car"}, "no car column"),
        (rows, {"timezome": "UTC"}, "no setting 'timezome'.*timezone"),
        (rows, {"vehicle": "bus"}, "give it to `load_roads`"),
        (two_vehicles, {}, "several vehicles.*vehicle_id=NAME"),
        (rows.assign(time=[[8, 0]] * 15), {}, "Cannot read the DataFrame.*list"),
        (rows.assign(time=rows.time - START), {}, "'time' holds durations"),
        (rows.assign(lon=rows.lat, lat=rows.lon), {}, "latitude and longitude swapped"),
        (rows[["time"]].assign(position=[(41, -8)] * 15), {}, "'position' holds pairs"),
        ("trips.csv", {}, "not a str"),
    ]:
        with pytest.raises(roadpulse.RoadpulseError, match=message):
            roadpulse.match(frame, roads, **settings)
    matched = roadpulse.match(rows.assign(status="hired"), roads, prefix="road_")
    assert (set(matched.status), set(matched.road_status), matched.road_way_id.tolist()) == (
        {"hired"},
        {"matched"},
        WAYS,
    )


def test_a_path_is_a_line_along_the_roads_from_stop_to_stop(roads):
    plan = drive((1200, 1000), (1500, 1000), (1500, 985), (1985, 985), 600, (1585, 985))
    there, back = roadpulse.match_paths(log(plan, vehicle=7), roads).itertuples()
    corners = np.array(degrees([(1200, 1000), (1500, 1000), (1500, 985), (1985, 985), (1585, 985)])).T
    assert shapely.get_coordinates(there.geometry) == pytest.approx(corners[:4], abs=3e-7)
    assert shapely.get_coordinates(back.geometry) == pytest.approx(corners[3:], abs=3e-7)
    assert (there.vehicle_id, there.start, there.fixes, len(there.segment_ids)) == (7, START, 9, 2)
    assert (there.length_m, back.length_m) == pytest.approx((800, 400), abs=0.05)


def test_the_roads_are_those_of_the_stages(taxis):
    roads = roadpulse.load_roads(HELSINKI)
    # With so long a gap there are no jams, which only the stages would find.
    traversals = without_spark.match(roads, taxis, tour_gap="1h").traversals
    paths = roadpulse.match_paths(taxis, roads, tour_gap="1h")
    metres = paths.groupby("vehicle_id").length_m.sum().to_dict()
    assert metres == pytest.approx(traversals.groupby("vehicle_id").distance_m.sum().to_dict(), rel=1e-4)
    assert set(traversals.segment_id) == set(paths.segment_ids.explode())


@pytest.mark.parametrize("vehicles", [1, 6])
def test_the_number_of_threads_changes_nothing(taxis, monkeypatch, vehicles):
    rows = taxis[taxis.vehicle_id.isin(taxis.vehicle_id.unique()[:vehicles])]
    results = []
    for count, batch_rows in ((1, 10**6), (4, 50)):
        monkeypatch.setattr(matching, "THREADS", count)
        monkeypatch.setattr(threads, "FEWEST_BATCH_ROWS", batch_rows)
        monkeypatch.setattr(threads, "MOST_BATCH_ROWS", batch_rows)
        results.append([roadpulse.match(rows, HELSINKI), roadpulse.match_paths(rows, HELSINKI)])
    for alone, shared in zip(*results, strict=True):
        pd.testing.assert_frame_equal(alone, shared, check_exact=True)


def test_a_spark_dataframe_gives_what_pandas_gives(spark, taxis):
    rows = taxis.astype({"vehicle_id": object}).assign(**{"my.row": range(len(taxis))})
    rows.loc[5, "vehicle_id"] = None
    rows["time"] = rows.time.dt.tz_convert("Europe/Helsinki").dt.strftime("%Y-%m-%d %H:%M:%S").astype(object)
    frame = spark.createDataFrame(rows)
    matched = roadpulse.match(frame, HELSINKI).collect()
    expected = roadpulse.match(rows, HELSINKI).astype(object).replace({np.nan: None, pd.NA: None})
    assert [row.asDict() for row in sorted(matched, key=lambda row: row["my.row"])] == expected.to_dict("records")
    paths = roadpulse.match_paths(frame, HELSINKI, timezone="Europe/Helsinki").collect()
    assert {bytes(row.geometry) for row in paths} == set(roadpulse.match_paths(rows, HELSINKI).geometry.to_wkb())


def test_it_imports_no_spark_and_is_silent_once_compiled(roads, town_map, tmp_path):
    rows = log(ALONG_STREET)
    roadpulse.match(rows, roads)
    rows.to_csv(tmp_path / "log.csv", index=False)
    program = f"""
import sys, pandas, roadpulse
matched = roadpulse.match(pandas.read_csv("log.csv"), roadpulse.load_roads({str(town_map)!r}))
print(matched.way_id.count(), "pyspark" in sys.modules)
"""
    done = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True, check=False)
    assert (done.stdout, done.stderr) == ("15 False\n", "")


def test_compiling_is_told_once(capsys):
    with telling_of_compiling():
        assert [numba.njit(lambda value: value + 1)(value) for value in (1, 0.5)] == [2, 1.5]
    assert capsys.readouterr().err == f"{NOTICE}\n"
