"""`roadpulse match`: every row of a file comes back as it was written, in each format."""

import csv
import zipfile
from pathlib import Path

import geopandas as gpd
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import shapely

from builders import HOSTILE, drive, log

WAYS = [1] * 5 + [2] * 5 + [3] * 5
ROWS = log(drive((50, 6), (1450, 6)), vehicle="007").round({"lon": 7, "lat": 7})


@pytest.fixture
def match(tiny, command):
    return lambda *words: command("match", *words, "--map", "map.osm")


def test_csv_keeps_each_value_as_written_and_formulas_as_text(match):
    rows = ROWS.assign(fare="1.50", note=[HOSTILE, "-1+1", "+351", "-2,5", *[""] * 11], **{"=a": "x"})
    lines = rows.to_csv(index=False).splitlines()
    Path("log.csv").write_text("\n".join([*lines[:3], "007,too short", "", *lines[3:], "007,noon,1,1,,,"]) + "\n")
    assert match("log.csv", "--output", "out.csv").out.split() == [
        "17", "rows", "in", "out.csv", "15", "matched", "1", "wrong_column_count", "1", "bad_time",
    ]  # fmt: skip
    with open("out.csv", encoding="utf-8-sig", newline="") as file:
        saved = list(csv.DictReader(file))
    broken, late = saved.pop(2), saved.pop()
    assert (broken["unread_text"], broken["segment_id"], late["time"]) == ("007,too short", "", "noon")
    assert [list(row.values())[:5] for row in saved] == [line.split(",")[:5] for line in lines[1:]]
    assert [row["note"] for row in saved[:4]] == [f"'{HOSTILE}", "'-1+1", "'+351", "-2,5"]
    assert [(row["way_id"], row["'=a"]) for row in saved] == [(str(way), "x") for way in WAYS]
    assert all(row["segment_id"].isdigit() for row in saved)


@pytest.mark.parametrize("ending", ["gpkg", "parquet", "geojson"])
def test_the_other_formats_hold_the_snapped_points_and_the_paths(match, ending):
    rows = pd.concat([ROWS, ROWS[:1].assign(time="noon")]).assign(seats=4, geometry="box", fid="a", Seats="few")
    rows.to_csv("log.csv", index=False)
    assert match("log.csv", "--columns", "lon=lon", "--output", f"out.{ending}", "--paths", f"paths.{ending}").code == 0
    read = gpd.read_parquet if ending == "parquet" else gpd.read_file
    saved = read(f"out.{ending}", **({} if ending == "parquet" else {"where": "status = 'matched'"}))[:15]
    (path,) = read(f"paths.{ending}").itertuples()
    assert saved.way_id.tolist() == WAYS
    assert saved.loc[0, ["vehicle_id", "seats", "Seats_8", "input_geometry"]].tolist() == ["007", 4, "few", "box"]
    assert saved.lon.tolist() == ROWS.lon.tolist()
    assert shapely.get_coordinates(saved.geometry) == pytest.approx(saved[["snapped_lon", "snapped_lat"]].to_numpy())
    assert read(f"out.{ending}").geometry.isna().tolist() == [False] * 15 + [True]
    ids = path.segment_ids if ending == "parquet" else path.segment_ids.split()
    assert list(map(str, saved.segment_id.unique())) == list(map(str, ids))
    assert (path.vehicle_id, round(path.length_m), path.geometry.geom_type) == ("007", 1400, "LineString")


def test_files_without_a_vehicle_are_named_after_themselves(match):
    Path("logs").mkdir()
    ROWS.drop(columns="vehicle_id").assign(load=1).to_csv("logs/a.csv", index=False)
    points = gpd.GeoDataFrame(ROWS[["time"]].assign(load=2), geometry=gpd.points_from_xy(ROWS.lon, ROWS.lat), crs=4326)
    points.to_crs(3763).to_parquet("logs/b.parquet")
    assert match("logs", "--output", "out.parquet", "--paths", "paths.csv").code == 0
    saved = pd.read_parquet("out.parquet")
    assert (saved.vehicle_id.tolist(), saved.load.tolist()) == (["a"] * 15 + ["b"] * 15, [1] * 15 + [2] * 15)
    assert (saved.way_id.tolist(), saved.lon.tolist()) == (WAYS * 2, pytest.approx(ROWS.lon.tolist() * 2, abs=1e-7))
    assert pd.read_csv("paths.csv").wkt.str[:10].tolist() == ["LINESTRING"] * 2


def test_each_log_in_an_archive_is_a_vehicle(match):
    with zipfile.ZipFile("logs.zip", "w") as archive:
        for name, rows in {"east": ROWS, "west": log(drive((1450, 0), (50, 0), at=1))}.items():
            archive.writestr(f"{name}.csv", rows.drop(columns="vehicle_id").to_csv(index=False) + "noon,1,1\n")
    assert match("logs.zip", "--output", "out.csv").code == 0
    ways = pd.read_csv("out.csv").fillna({"way_id": 0}).groupby("vehicle_id").way_id.agg(list)
    assert ways.to_dict() == {"east": [*WAYS, 0], "west": [*WAYS[::-1], 0]}


def test_vehicles_whose_files_have_one_name_are_not_merged(match):
    for vehicle, rows in {"a": ROWS, "b": ROWS.assign(lat=ROWS.lat + 0.02)}.items():
        Path("logs", vehicle).mkdir(parents=True)
        rows.drop(columns="vehicle_id").to_csv(f"logs/{vehicle}/monday.csv", index=False)
    Path("logs/tuesday.xls").touch()
    assert "vehicle_id=@folder" in match("logs").error
    done = match("logs", "--columns", "vehicle_id=@folder", "--output", "out.csv")
    assert pd.read_csv("out.csv").vehicle_id.tolist() == ["a"] * 15 + ["b"] * 15
    assert "tuesday.xls" in done.error


def test_an_input_is_not_overwritten(match):
    ROWS.to_csv("log.csv", index=False)
    assert "one of the inputs" in match("log.csv", "--paths", "./log.csv").error
    assert Path("log.csv").read_text() == ROWS.to_csv(index=False)


def test_a_file_with_types_keeps_them(match):
    rows = ROWS.assign(vehicle_id=7, line="12", seats=pd.array([None, *[4] * 14], "Int64"))
    rows = rows.rename(columns={"lon": "x"}).assign(x=lambda rows: rows.x.where(rows.index != 3))
    pq.write_table(pa.table({name: pa.array(rows[name], from_pandas=name != "x") for name in rows}), "log.parquet")
    assert match("log.parquet", "--output", "out.parquet", "--paths", "paths.parquet").code == 0
    saved = pd.read_parquet("out.parquet").iloc[:, : len(rows.columns)]
    pd.testing.assert_frame_equal(saved, rows.astype({"vehicle_id": "Int64"}))
    assert pd.read_parquet("paths.parquet").vehicle_id.tolist() == [7]


def test_a_file_without_a_header_has_the_columns_that_the_option_names(match):
    ROWS.assign(hired=1).to_csv("log.csv", index=False, header=False)
    header, first, *_ = match("log.csv", "--columns=-,time,lon,lat,hired").out.splitlines()
    assert header.split()[:6] == ["vehicle_id", "time", "lon", "lat", "hired", "segment_id"]
    assert (first.split()[0], first.split()[-1]) == ("log", "matched")


def test_mistakes_are_named_and_nothing_is_written(match, command):
    ROWS.assign(Status="hired").to_csv("hired.csv", index=False)
    ROWS.assign(time="noon").to_csv("noon.csv", index=False)
    ROWS.assign(lat=ROWS.lat + 5).to_csv("abroad.csv", index=False)
    ROWS[:0].to_csv("empty.csv", index=False)
    for words, message in [
        (["hired.csv"], "already has 'Status'"),
        (["noon.csv"], "15 of 15 rows cannot be used, most for bad_time, such as row 2"),
        (["abroad.csv"], "none is near a road"),
        (["empty.csv"], "no rows in"),
        (["log.csv", "--paths", "out.csv"], "the same file"),
        (["log.csv", "--paths", "paths.shp"], "must end in"),
    ]:
        done = match(*words, "--output", "out.csv")
        assert (done.code, message in done.error, Path("out.csv").exists()) == (2, True, False), done.error
    assert "--map" in command("match", "log.csv").error
    assert "road_status" in match("hired.csv", "--prefix", "road_").out
