import json
import os
import subprocess
import sys

import geopandas as gpd
import pandas as pd
import pytest

import roadpulse

from builders import HOSTILE
from servers import lacking

ROUTE_IN_OSRM = """
import json, pathlib, subprocess, sys, osrm
def run(*words): subprocess.run([sys.executable, "-m", "osrm", *map(str, words)], check=True, capture_output=True)
run("extract", "-p", pathlib.Path(osrm.__file__).parent / "share/profiles/car.lua", "map.osm")
run("partition", "map.osrm")
for speeds in sys.argv[2:]:
    run("customize", "map.osrm", "--segment-speed-file", speeds)
    engine = osrm.OSRM(storage_config="map.osrm", algorithm="MLD", use_shared_memory=False)
    asked = osrm.RouteParameters(coordinates=list(map(tuple, json.loads(sys.argv[1]))))
    print(engine.Route(asked)["routes"][0]["duration"])
    del engine
"""


@pytest.mark.parametrize("kind", ["geoparquet", "gpkg", "geojson"])
def test_the_measures_open_in_geopandas(street_store, command, tmp_path, kind):
    file = tmp_path / f"speeds.{kind}"
    assert "3 of 6 cells, to hide groups of fewer than 3" in command("export", kind, file, "--store", street_store).out
    rows, expected = (gpd.read_parquet if kind == "geoparquet" else gpd.read_file)(file), roadpulse.speeds(street_store)
    assert (rows.crs.to_epsg(), rows.segment_id.map(int).tolist()) == (4326, expected.segment_id.tolist())
    assert rows.geom_equals_exact(expected, 1e-7).all()
    pd.testing.assert_frame_equal(
        *(t.drop(columns=["geometry", "segment_id"]) for t in (rows, expected)), check_dtype=False
    )
    assert (HOSTILE in set(rows["name"]), b"secret" in file.read_bytes(), os.listdir(tmp_path)) == (
        True,
        False,
        [file.name],
    )


def test_uber_movements_hourly_table(street_store, command, tmp_path):
    summary = roadpulse.export(street_store, "csv", tmp_path / "uber.csv")
    rows = pd.read_csv(tmp_path / "uber.csv").sort_values(["utc_timestamp", "osm_way_id"])
    assert (len(rows), summary["withheld_cells"]) == (9, 6)
    first = rows.iloc[0].to_dict()
    assert first.pop("segment_id") == roadpulse.speeds(street_store).set_index("name").segment_id["A"]
    assert first == {
        "year": 2024, "month": 3, "day": 5, "hour": 8, "utc_timestamp": "2024-03-05T08:00:00.000Z",
        "start_junction_id": 1, "end_junction_id": 2, "osm_way_id": 1, "osm_start_node_id": 1, "osm_end_node_id": 2,
        "speed_kph_mean": pytest.approx(18, abs=0.1), "speed_kph_stddev": 0,
    }  # fmt: skip
    command("export", "csv", tmp_path / "uber.csv", "--store", street_store, "--units", "mph")
    assert pd.read_csv(tmp_path / "uber.csv").speed_mph_mean.max() == pytest.approx(54 / 1.609344, abs=0.05)
    assert "no folder" in command("export", "csv", tmp_path / "a/b.csv", "--store", street_store).error


def test_osrm_follows_the_speed_file(street_store, command, tmp_path):
    python = os.environ.get("ROADPULSE_OSRM_PYTHON", sys.executable)
    if subprocess.run([python, "-c", "import osrm"], capture_output=True, check=False).returncode:
        lacking("osrm-bindings needs Python 3.12: name one that has it in ROADPULSE_OSRM_PYTHON")
    (tmp_path / "map.osm").write_bytes((street_store.parent / "map.osm").read_bytes())
    for hour in (8, 10):
        command(
            "export", "osrm", tmp_path / f"{hour}.csv", "--store", street_store, "--hour", hour, "--days", "weekday"
        )
    assert sorted((tmp_path / "8.csv").read_text().split()) == ["1,2,18", "2,3,9", "3,4,18"]
    ends = roadpulse.speeds(street_store).union_all().bounds
    arguments = [python, "-c", ROUTE_IN_OSRM, json.dumps([[ends[0], ends[3]], [ends[2], ends[1]]]), "8.csv", "10.csv"]
    seconds = subprocess.run(arguments, cwd=tmp_path, capture_output=True, text=True, check=True).stdout.split()
    assert list(map(float, seconds)) == pytest.approx([400, 100], abs=6)  # it adds a little for each junction
