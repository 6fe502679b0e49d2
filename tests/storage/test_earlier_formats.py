"""A store that release 0.1.0 wrote opens whole, gives the answers that it gave, and takes another day."""

import gzip
import json
import shutil
import tarfile
from datetime import date, datetime, timedelta
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import roadpulse
from roadpulse.core.days import EVERY_DAY
from roadpulse.core.errors import StoreError
from roadpulse.core.settings import Settings
from roadpulse.publish.summary import RunRecord, summarise
from roadpulse.publish.versions import roll_back
from roadpulse.server.watcher import VersionWatcher
from roadpulse.storage.cassandra.row_versions import Commit
from roadpulse.storage.formats import FORMAT, manifest_from_document

from builders import in_store, opened
from servers import LONG_ON_CASSANDRA

STORED = Path(__file__).parents[1] / "stored/format-1"
ANSWERS = json.loads((STORED / "answers.json").read_text(encoding="utf-8"))
KEYSPACE = json.loads(gzip.decompress((STORED / "keyspace.json.gz").read_bytes()))
OPTIONS = {"channels": "temp:°C:0.5", "tour_gap": "5min", "periods": {"school": "weekday 7:30-8:30"}, "quiet": True}


@pytest.fixture(params=["folder", LONG_ON_CASSANDRA])
def store(request, tmp_path):
    if request.param == "folder":
        with tarfile.open(STORED / "folder.tar.gz") as archive:
            archive.extractall(tmp_path, filter="data")
        return str(tmp_path / "folder")
    cql = request.getfixturevalue("cql")
    cql.execute("CREATE KEYSPACE format_1 WITH replication = {'class': 'SimpleStrategy', 'replication_factor': 1}")
    for name, table in KEYSPACE.items():
        cql.execute(table["create"])
        for row in table["rows"]:
            cql.execute(f"INSERT INTO format_1.{name} JSON %s DEFAULT UNSET", [json.dumps(row)])
    return f"{request.getfixturevalue('cassandra')}/format_1"


def assert_answer(name, table):
    """Later releases may add columns."""
    # Release 0.1.0 also listed stretches with no delay to speak of.
    expected = [row for row in ANSWERS[name] if name != "bottlenecks" or row["delay_per_pass_s"] >= 1]
    table = pd.DataFrame(table)[list(expected[0])]
    if "segment_id" in table:
        table = table.astype({"segment_id": str})
    assert json.loads(table.to_json(orient="records", date_format="iso")) == expected


def served(store):
    watcher = VersionWatcher(Settings(store=store), print)
    watcher.poll()
    watcher.store.close()
    snapshot = watcher.current().snapshot
    answer = snapshot.look_up(np.array([[-9.1414, 38.74, 90.0]]), [snapshot.cell_of(datetime(2024, 3, 5, 8))])[0]
    return answer | {"version": snapshot.number}


def test_it_gives_its_answers_and_takes_another_day(spark, store, tmp_path):
    read = in_store(store)
    with opened(store) as old:
        summary = summarise(old.manifest(), RunRecord())
    assert {name: summary[name] for name in ANSWERS["summary"]} == ANSWERS["summary"]
    assert {table: len(read(table)) for table in ANSWERS["rows"]} == ANSWERS["rows"]
    assert_answer("speeds", roadpulse.speeds(store, "hours"))
    assert_answer("school", roadpulse.speeds(store, "school", by="street"))
    assert_answer("bottlenecks", roadpulse.bottlenecks(store))
    with roadpulse.series(store) as series:
        assert_answer("readings", series.buckets("1d"))
    assert served(store) == ANSWERS["served"], "it was rolled back"

    earlier = read("traversals").sort_values(["vehicle_id", "enter", "exit"], ignore_index=True)
    logs = [shutil.copy(STORED / name, tmp_path) for name in ("day1.csv", "day3.csv")]
    summary = roadpulse.run(logs, store=store, **OPTIONS)
    assert summary["redone"]["route"] == "all", "the algorithms have changed since"
    assert summary["raw"] == ANSWERS["rows"]["raw"] + len(pd.read_csv(STORED / "day3.csv")) + 1
    assert set(read("raw").vehicle_id) == {"van-1", "van-2", "van-3", "van-4", "live-1"}
    traversals = read("traversals").sort_values(["vehicle_id", "enter", "exit"])
    is_new = traversals.enter >= "2024-03-07"
    driven = ["vehicle_id", "segment_id", "distance_m"]
    pd.testing.assert_frame_equal(traversals[~is_new].reset_index(drop=True)[driven], earlier[driven])
    assert traversals[is_new].distance_m.sum() == pytest.approx(3 * (1450 + 1450 + 1500), rel=0.001)
    assert served(store)["version"] == 4
    with opened(store) as upgraded, pytest.raises(StoreError, match="worked out by subtraction"):
        roll_back(upgraded, None)


def test_reading_changes_nothing_and_the_first_commit_changes_only_the_manifest(tmp_path):
    def files():
        return {file: file.read_bytes() for file in store.rglob("*") if file.is_file()}

    with tarfile.open(STORED / "folder.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")
    store = tmp_path / "folder"
    before = files()
    roadpulse.speeds(store)
    assert files() == before
    with opened(store) as writer, writer.writing():
        manifest = writer.manifest()
        writer.commit(manifest)
        assert writer.manifest() == manifest
    after = files()
    assert [file.name for file in before if after[file] != before[file]] == ["roadpulse.json"]
    assert json.loads(after[store / "roadpulse.json"])["format"] == FORMAT
    assert len(manifest.forgets) == 1


def test_what_the_stored_example_lacks_is_converted_too():
    row = next(row for row in KEYSPACE["roadpulse"]["rows"] if row["id"] == "store")
    document = json.loads(row["manifest"])
    layers = document["notes"]["layers"]
    layers["clean"]["made_with"] = {"from_date": "2024-03-05", "to_date": None, "timezone": "Europe/Lisbon"}
    layers["tours"]["behind"] = [19788]
    layers["route"]["made_with"] |= {"router": "graphhopper", "graphhopper_profile": "van"}
    layers["route"]["files"]["costs"] = "costs-1.arrow"
    document["unswept"] = {"raw": [19788], "fixes": None}

    stages = manifest_from_document(document, "old").stages
    assert (stages.clean.parameters.from_date, stages.clean.parameters.timezone) == (date(2024, 3, 5), "Europe/Lisbon")
    assert (stages.tours.stale_days, stages.tours.parameters.tour_gap) == ({19788}, timedelta(minutes=5))
    assert (stages.route.parameters.graphhopper_profile, stages.route.result.costs_file) == ("van", "costs-1.arrow")
    assert Commit.from_json(json.dumps(document), "old").rows.to_vacuum == {"raw": {19788}, "fixes": EVERY_DAY}
    assert Commit.from_json(json.dumps(document | {"notes": {}}), "old").manifest is None
