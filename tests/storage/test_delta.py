"""A store on a real MinIO: what other programs read there, and what writers that die or meet leave behind."""

import json
import re
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from datetime import date
from io import BytesIO
from pathlib import Path

import duckdb
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable

import roadpulse
from roadpulse.core.buckets import delta_options, open_filesystem
from roadpulse.core.errors import ServerError, SettingsError, StoreBusyError, StoreError
from roadpulse.core.files import replace_text
from roadpulse.core.schemas import SCHEMAS
from roadpulse.core.settings import Settings
from roadpulse.core.widening import widened
from roadpulse.readers.forgotten import Forgotten
from roadpulse.server.watcher import VersionWatcher
from roadpulse.spark.session import from_arrow
from roadpulse.storage.delta import head, log
from roadpulse.storage.leases import LEASE_S

from builders import assert_same_tables, drive, in_store, joined, opened, stored_files
from builders import log as log_of
from servers import QUICK_SPARK, background, eventually, free_ports, kill_all

TABLES = ("traversals", "places")  # with days and without


class Died(BaseException):
    pass


def rows_of(table, number):
    times = pa.array(pd.date_range("2024-03-05", periods=2, tz="UTC", unit="us"))
    rows = pa.table({"vehicle_id": [f"van-{number}"] * 2, "name": [f"van-{number}"] * 2, "enter": times, "time": times})
    return widened(rows, SCHEMAS[table])


def stage(store, number, tables=TABLES):
    """Rows that hold the number, and a manifest that does."""
    for table in tables:
        store.tables.write_small(table, rows_of(table, number), None)
    manifest = store.manifest()
    manifest.history.last_version = number
    return manifest


def commit(address, number, *, forget=False, tables=TABLES):
    with opened(address) as store, store.writing():
        manifest = stage(store, number, tables)
        manifest.forgets += [Forgotten(frozenset(), number)] * forget
        store.commit(manifest)


def delta_table(address, table, version=None):
    return DeltaTable(f"{address}/{table}", version, delta_options(address))


def delta_rows(address, table, version=None):
    return pa.table(delta_table(address, table, version).scan())


def numbers_in(anything):
    return set(map(int, re.findall(r"van-(\d+)", str(anything))))


def seen_by_us(address):
    with opened(address) as store:
        number = store.manifest().history.last_version
        return {number} | numbers_in([store.tables.read_small(table).to_pylist() for table in TABLES])


def seen_by_others(address):
    return [numbers_in(delta_rows(address, table).to_pylist()) for table in TABLES]


def everything_in(address):
    """The text of every file, the logs and their checkpoints too."""
    return str(
        [
            pq.read_table(BytesIO(file)).to_pylist() if path.endswith(".parquet") else file
            for path, file in stored_files(address)
        ]
    )


def die(*_, **__):
    raise Died


def test_a_run_is_asked_exported_served_and_read_by_others_and_then_forgets(spark, tiny, bucket, command):
    names = ("van-1", "van-2", "van-3", "van-4")
    logs = [log_of(drive((0, 0), (1500, 0), kmh=18 if name == "van-4" else 36), name) for name in names]
    rows = joined(logs).assign(**{"fare, net": 7}, temp=1)
    Path("log.csv").write_text(rows.to_csv(index=False) + "van-4,never,1,1,1,1\n")
    roadpulse.run("log.csv", map="map.osm", store=bucket, keep=["fare, net"], sharing="free-flow", quiet=True)

    store = "--store", bucket
    for table in SCHEMAS.keys() & {path.partition("/")[0] for path, _ in stored_files(bucket)}:
        theirs = delta_rows(bucket, table)
        ours = in_store(bucket)(table)
        assert (len(theirs), [name for name in theirs.column_names if name != "utc_date"]) == (len(ours), list(ours))
    traversals = delta_rows(bucket, "traversals")
    query = 'SELECT utc_date::TEXT, round(sum(distance_m)), min("fare, net") FROM passes GROUP BY 1'
    assert duckdb.from_arrow(traversals).query("passes", query).fetchall() == [("2024-03-05", 6000, 7)]
    assert "version 1" in command("status", *store).out
    assert roadpulse.speeds(bucket).speed_kmh.tolist() == pytest.approx([28.8] * 3, abs=0.01)
    assert command("report", "--output", "page.html", *store).code == 0
    assert command("export", "csv", "speeds.csv", *store).code == 0
    assert (len(pd.read_csv("speeds.csv")) > 0, "<html" in Path("page.html").read_text()) == (True, True)
    assert "or sensor readings; use a folder" in command("run", "log.csv", "--channels", "temp", *store).error
    watcher = VersionWatcher(Settings(store=bucket), print)
    watcher.poll()
    assert watcher.current().snapshot.vehicles.max() == 4

    assert command("forget", "van-4", *store).code == 0
    watcher.poll()
    assert watcher.current().snapshot.vehicles.max() == 3
    assert numbers_in(everything_in(bucket)) == {1, 2, 3}
    with opened(bucket) as after:
        files = {path.removeprefix("files/") for path, _ in stored_files(bucket) if path.startswith("files/")}
        assert files == after.manifest().needed_files()


def test_small_files_that_pile_up_on_a_day_are_merged_and_spark_knows_a_tables_size(spark, bucket, monkeypatch):
    monkeypatch.setattr(log, "MOST_SMALL_PARTS", 2)
    rows = rows_of("raw", 1)
    rows = rows.set_column(4, "readings", pa.array([[("temp", 1.5)]] * 2, rows["readings"].type))
    for own in (rows, rows[:1], rows[:1]):
        with opened(bucket) as store, store.writing():
            manifest = store.manifest()
            store.tables.write("raw", from_arrow(spark, own), append=True)
            store.commit(manifest)
    days = sorted(re.search(r"utc_date=([\d-]+)", uri)[1] for uri in delta_table(bucket, "raw").file_uris())
    assert days == ["2024-03-05", "2024-03-06"]
    assert [row.readings for row in roadpulse.read(spark, bucket, "raw").collect()] == [{"temp": 1.5}] * 4
    assert all("van" not in file.decode() for path, file in stored_files(bucket) if path.endswith(".json"))

    # By this estimate Spark decides whether to broadcast a table in a join.
    estimate = roadpulse.read(spark, bucket, "raw")._jdf.queryExecution().optimizedPlan().stats().sizeInBytes()
    stored_bytes = pa.table(delta_table(bucket, "raw").get_add_actions())["size_bytes"].to_pylist()
    assert int(str(estimate)) > 0.9 * sum(stored_bytes)


def test_nobody_sees_a_run_that_has_not_reached_its_commit(bucket):
    commit(bucket, 1)
    with suppress(Died), opened(bucket) as store, store.writing():
        stage(store, 2, [*TABLES, "fixes"])
        assert (seen_by_us(bucket), seen_by_others(bucket)) == ({1}, [{1}, {1}])
        die()
    assert (seen_by_us(bucket), seen_by_others(bucket)) == ({1}, [{1}, {1}])
    assert not [path for path, _ in stored_files(bucket) if path.startswith("fixes/")]


@pytest.mark.parametrize("committed", [[], ["places"], [*TABLES, "fixes"]])
def test_tables_that_a_killed_writer_committed_do_not_count_and_are_taken_back(bucket, monkeypatch, committed):
    def commit_some(table, *arguments, commit=log.TableLog.commit):
        is_early = table.name == head.HEAD and not reached
        if table.name != head.HEAD:
            reached.append(table.name)
        return commit(table, *arguments) if is_early or table.name in committed else die()

    commit(bucket, 1)
    reached = []
    with monkeypatch.context() as patch:
        patch.setattr(log.TableLog, "commit", commit_some)
        with pytest.raises(Died):
            commit(bucket, 2, tables=[*TABLES, "fixes"])
    assert seen_by_us(bucket) == {1}
    assert seen_by_others(bucket) == [{2 if table in committed else 1} for table in TABLES]
    versions = dict(delta_rows(bucket, "manifest")["versions"][0].as_py())
    assert numbers_in([delta_rows(bucket, table, version).to_pylist() for table, version in versions.items()]) == {1}

    monkeypatch.setattr(head, "has_died", lambda writer: True)
    with opened(bucket) as store, store.writing():
        assert (seen_by_others(bucket), "fixes" in store.location.names_in()) == ([{1}, {1}], False)
        assert store.head.read().versions == {table: delta_table(bucket, table).version() for table in TABLES}
    commit(bucket, 3)
    assert (seen_by_us(bucket), seen_by_others(bucket)) == ({3}, [{3}, {3}])


def test_a_table_that_gains_a_column_keeps_its_other_days(bucket):
    with opened(bucket) as store:
        table, folder = log.TableLog(store.location, "fixes"), store.location.folder("fixes")
    parts = []
    for day, row in enumerate([{"lon": 1.0}, {"lon": 2.0, "added": 3.0}, {"lon": 4.0, "added": 5.0}], start=1):
        rows = pa.Table.from_pylist([row])
        parts.append(folder.write(rows, date(2024, 3, day)))
        table.commit(log.Contents(rows.schema, tuple(parts)))
        assert len(delta_rows(bucket, "fixes")) == day
    stored = delta_rows(bucket, "fixes").sort_by("lon").select(["lon", "added"])
    assert stored.to_pydict() == {"lon": [1, 2, 4], "added": [None, 3, 5]}


def test_replaced_files_and_those_of_a_failed_run_go_once_they_are_old(bucket, monkeypatch):
    commit(bucket, 1)
    with opened(bucket) as store, store.writing():
        stage(store, 2)
    with roadpulse.snapshot(bucket) as before:
        commit(bucket, 3)
        assert numbers_in(before.read_table("traversals").vehicle_id.tolist()) == {1}
    assert numbers_in(everything_in(bucket)) == {1, 2, 3}
    monkeypatch.setattr(log, "RETENTION_HOURS", 0)
    commit(bucket, 4)
    assert numbers_in(everything_in(bucket)) == {4}


def test_a_forget_that_dies_before_it_has_deleted_is_finished_by_the_next_writer(bucket, monkeypatch):
    commit(bucket, 1)
    with monkeypatch.context() as patch:
        patch.setattr(log.TableLog, "vacuum", die)
        with pytest.raises(Died):
            commit(bucket, 2, forget=True)
    assert (seen_by_us(bucket), numbers_in(everything_in(bucket))) == ({2}, {1, 2})
    with opened(bucket) as store, store.writing():
        assert numbers_in(everything_in(bucket)) == {2}


def test_of_writers_that_start_at_once_only_one_gets_a_new_store_or_an_old_one(bucket):
    def try_to_write(number):
        with opened(bucket) as store:
            all_here.wait()
            try:
                with store.writing():
                    all_here.wait()
                    store.commit(stage(store, number))
                    return number
            except StoreBusyError:
                all_here.wait()
                return None

    all_here = threading.Barrier(4, timeout=60)
    for numbers in (range(1, 5), range(5, 9)):
        with ThreadPoolExecutor(4) as pool:
            winners = set(pool.map(try_to_write, numbers)) - {None}
        assert (len(winners), seen_by_us(bucket)) == (1, winners)


def test_a_writer_elsewhere_is_waited_for_until_its_lease_expires_and_one_that_died_here_is_not(bucket):
    def hold(host, process, age_s):
        writer = json.dumps({"host": host, "process": process, "run": "", "brief": False})
        store.head.change(lambda row: replace(row, writer=writer, renewed_s=time.time() - age_s))

    with subprocess.Popen([sys.executable, "-c", ""]) as ended, opened(bucket) as store:
        ended.wait()
        hold(["far", ""], 7, LEASE_S - 30)
        with pytest.raises(StoreBusyError, match="being written by process 7 on far"):
            commit(bucket, 1)
        hold(["far", ""], 7, LEASE_S + 1)
        commit(bucket, 2)
        hold(json.loads(head.new_writer(brief=False))["host"], ended.pid, 0)
        commit(bucket, 3)
    assert seen_by_us(bucket) == {3}


def test_a_lease_is_renewed_and_a_writer_that_has_lost_it_changes_nothing(bucket, monkeypatch):
    monkeypatch.setattr(head, "LEASE_S", 1.5)
    with opened(bucket) as stalled, stalled.writing():
        manifest = stage(stalled, 1)
        first_s = stalled.head.read().renewed_s
        eventually(lambda: stalled.head.read().renewed_s > first_s)
        stalled.lease.heartbeat.stop()
        eventually(lambda: not stalled.head.read().is_held)
        commit(bucket, 2)
        with pytest.raises(StoreError, match="lost its hold"):
            stalled.commit(manifest)
    assert (seen_by_us(bucket), seen_by_others(bucket)) == ({2}, [{2}, {2}])


def test_a_path_may_hold_spaces_and_any_letters_and_end_in_a_slash(bucket):
    commit(f"{bucket}/São Paulo+1/", 1)
    assert seen_by_us(f"{bucket}/São Paulo+1".replace("s3a:", "s3:")) == {1}


def test_mistakes_are_named(bucket, minio_port, monkeypatch):
    filesystem, path = open_filesystem(bucket)
    for folder in ("tours", "manifest"):
        filesystem.open_output_stream(f"{path}/{folder}/{folder}/mine.csv").close()
        with pytest.raises(StoreError, match="holds other files and is not a store"):
            commit(f"{bucket}/{folder}", 1)
    assert len(list(stored_files(bucket))) == 2
    for ending in ("a#1", "a%20b", "a/../b", "a//b"):
        with pytest.raises(SettingsError, match="must hold no"):
            commit(f"{bucket}/{ending}", 1)
    for address, cause in (("s3a://", "names no bucket"), (Path(bucket), "not as a Path")):
        with pytest.raises(SettingsError, match=cause):
            roadpulse.read_table(address, "tours")
    with pytest.raises(SettingsError, match=r"save page\.html on a disk"):
        replace_text(Path(f"{bucket}/page.html"), "")
    for name, value, cause in (
        ("AWS_SESSION_TOKEN", "stale", "AWS_SESSION_TOKEN is wrong"),
        ("AWS_ENDPOINT_URL", f"https://127.0.0.1:{minio_port}", "should begin with http://"),
    ):
        with monkeypatch.context() as patch:
            patch.setenv(name, value)
            with pytest.raises(ServerError, match=cause):
                commit(bucket, 1)
    with pytest.raises(ServerError, match="the bucket does not exist"):
        commit("s3a://no-such-lake/out", 1)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "hush-hush")
    with pytest.raises(ServerError, match="access is denied"):
        roadpulse.read_table(bucket, "tours")
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{free_ports(1)[0]}")
    with pytest.raises(ServerError, match="its server does not answer"):
        roadpulse.read_table(bucket, "tours")


@pytest.mark.long
def test_kill_9_in_a_run_and_in_its_commit_ends_in_the_tables_of_a_folder(spark, tiny, bucket, command):
    def has_new_fixes():
        return any(path.startswith("fixes/utc_date=2024-03-06") for path, _ in stored_files(bucket))

    def has_begun_to_commit():
        table.update_incremental()
        return table.version() > 0

    options = {"map": "map.osm", "sharing": "free-flow", "quiet": True}
    log_of(drive((0, 0), (1500, 0), at=86_400), "van").to_csv("next.csv", index=False)
    for store in ("folder", bucket):
        roadpulse.run("log.csv", store=store, **options)
    table, quick = delta_table(bucket, "raw"), [f"--spark={key}={value}" for key, value in QUICK_SPARK.items()]
    with background("run", "next.csv", "--store", bucket, *quick, log="output") as process:
        eventually(has_new_fixes, 200)
        assert f"being written by process {process.pid}" in command("clean", "--store", bucket).error
        kill_all(process)
    assert_same_tables(in_store("folder"), in_store(bucket))
    with background("run", "next.csv", "--store", bucket, *quick, log="output") as process:
        eventually(has_begun_to_commit, 200)
        kill_all(process)
    for store in ("folder", bucket):
        roadpulse.run("next.csv", store=store, **options)
    assert_same_tables(in_store("folder"), in_store(bucket))
    assert len(delta_rows(bucket, "traversals")) == len(in_store("folder")("traversals")) == 6
