"""What the readers of a folder or a bucket see while it commits, and what a power cut leaves of a folder."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import date
from io import BytesIO
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pytest

import roadpulse
from roadpulse.core.days import day_of, days_in
from roadpulse.core.errors import StoreError
from roadpulse.core.schemas import SCHEMAS, TIME
from roadpulse.core.widening import widened
from roadpulse.readers.forgotten import Forgotten
from roadpulse.storage.folder import parts

from builders import opened, stored_files
from servers import LONG_IN_BUCKET

TABLES = ("traversals", "segment_times")
IN_FOLDER_AND_BUCKET = pytest.mark.parametrize("either", ["folder", "bucket"], indirect=True)


def commit(address, number, *, forget=False, tables=TABLES):
    """Replace the tables with three days of rows that hold the number, and put it in the manifest too."""
    times = pa.array(pd.date_range("2024-03-05", periods=3, tz="UTC", unit="us"))
    rows = pa.table({"segment_id": [number] * 3, "enter": times, "bin_start": times})
    with opened(address) as store, store.writing(brief=True):
        manifest = store.manifest()
        for table in tables:
            store.tables.write_small(table, widened(rows, SCHEMAS[table]), None)
        store.tables.write_small("jams", SCHEMAS["jams"].empty_table(), None)
        manifest.history.last_version = number
        manifest.forgets += [Forgotten(frozenset(), number)] * forget
        store.commit(manifest)


def numbers_in(tables):
    return [number for table in TABLES for number in tables.read_table(table).segment_id]


def stored_numbers(address):
    tables = (pd.read_parquet(BytesIO(file)) for path, file in stored_files(address) if path.endswith(".parquet"))
    return {number for table in tables for number in table.get("segment_id", ())}


def test_a_snapshot_outlasts_commits_and_its_files_go_when_it_has_ended(tmp_path):
    commit(tmp_path, 1)
    with roadpulse.snapshot(tmp_path) as first:
        commit(tmp_path, 2, tables=TABLES[:1])
        with roadpulse.snapshot(tmp_path) as second:
            commit(tmp_path, 3, tables=[*TABLES, "segment_readings"])
            assert (numbers_in(first), numbers_in(second)) == ([1] * 6, [2, 2, 2, 1, 1, 1])
            with pytest.raises(StoreError, match="no segment_readings table"):
                second.read_table("segment_readings")
        assert roadpulse.read_table(tmp_path, "traversals").equals(pd.read_parquet(tmp_path / "traversals"))
    with pytest.raises(StoreError, match="closed"):
        first.read_table("traversals")
    commit(tmp_path, 4)
    assert stored_numbers(tmp_path) == {3, 4}


@IN_FOLDER_AND_BUCKET
def test_a_dataframe_keeps_to_the_commit_from_which_it_was_read(spark, either):
    commit(either, 1)
    traversals = roadpulse.read(spark, either, "traversals")
    commit(either, 2)
    assert [row.segment_id for row in traversals.select("segment_id").collect()] == [1] * 3


@IN_FOLDER_AND_BUCKET
def test_forgetting_deletes_what_a_reader_holds_and_the_reader_is_told(either):
    commit(either, 1)
    with roadpulse.snapshot(either) as tables:
        commit(either, 2, forget=True)
        assert stored_numbers(either) == {2}
        with pytest.raises(StoreError, match="deleted while they were being read"):
            tables.read_table("traversals")


@pytest.mark.parametrize("either", ["folder", LONG_IN_BUCKET], indirect=True)
def test_a_reader_sees_one_commit_while_a_writer_commits_without_pause(either):
    commit(either, 0)
    stopped, has_read = threading.Event(), threading.Event()

    def keep_reading():
        seen = set()
        while not stopped.is_set():
            with opened(either) as store:
                number = store.manifest().history.last_version
                found = [store.tables.read_small(table)["segment_id"].to_pylist() for table in TABLES]
            has_read.set()
            assert found == [[number] * 3] * 2
            seen.add(number)
        return seen

    with ThreadPoolExecutor() as pool:
        reading = pool.submit(keep_reading)
        try:
            for number in range(1, 31):
                has_read.clear()
                commit(either, number)
                while not (has_read.wait(0.01) or reading.done()):
                    pass
        finally:
            stopped.set()
        assert len(reading.result()) > 5


@pytest.mark.parametrize("renames", range(8))
def test_a_commit_that_dies_at_any_rename_is_finished_and_keeps_its_readers_tables(tmp_path, monkeypatch, renames):
    class Died(BaseException):
        pass

    def rename_or_die(source, target):
        if tmp_path in (Path(source).parent, Path(target).parent):
            done.append(source)
        if len(done) > renames:
            raise Died
        os_rename(source, target)

    commit(tmp_path, 1)
    done, os_rename = [], os.rename
    with roadpulse.snapshot(tmp_path) as before:
        with monkeypatch.context() as patch, suppress(Died):
            patch.setattr(os, "rename", rename_or_die)
            patch.setattr(os, "replace", rename_or_die)
            commit(tmp_path, 2)
        assert numbers_in(before) == [1] * 6
        with roadpulse.snapshot(tmp_path) as after:
            assert numbers_in(after) == [2] * 6


def test_all_that_a_manifest_stands_for_is_on_the_disk_before_it(tmp_path, monkeypatch):
    """A power cut keeps a file's content, or a folder's names, only as they were when they were last synced."""
    store, on_disk, checked = tmp_path / "store", {}, []

    def state_of(path_or_handle):
        found = os.stat(path_or_handle)
        return found.st_ino, set(os.listdir(path_or_handle)) if os.path.isdir(path_or_handle) else found.st_size

    def is_durable(path):
        inode, state = state_of(path)
        is_whole = inode in on_disk and (path.is_dir() or on_disk[inode] == state)
        return is_whole and (
            path == tmp_path or (path.name in on_disk[path.parent.stat().st_ino] and is_durable(path.parent))
        )

    def replace(source, target):
        if target.name == "roadpulse.json":
            files = [file for table in (*TABLES, "jams") for file in (target.parent / table).iterdir()]
            assert (len(files), all(map(is_durable, files)), source.stat().st_ino in on_disk) == (7, True, True)
            checked.append(target.parent)
        os_replace(source, target)

    os_replace = os.replace
    monkeypatch.setattr(os, "fsync", lambda handle: on_disk.update([state_of(handle)]))
    monkeypatch.setattr(os, "replace", replace)
    commit(store, 1)
    assert checked == [store / ".roadpulse-staging", store]
    assert is_durable(store / "roadpulse.json")


def replace_days(folder, days, number):
    """Give each of those days of March 2024 and later one row, in a file of its own."""
    times = pa.array(pd.Timestamp("2024-03-01", tz="UTC") + pd.to_timedelta(days, "D"), TIME)
    rows = widened(pa.table({"segment_id": [number] * len(days), "enter": times}), SCHEMAS["traversals"])
    with opened(folder) as store, store.writing(brief=True):
        written = store.tables.new_folder("traversals")
        names = parts.write_parts("traversals", rows.schema, written, rows.to_batches())
        files = [written / name["name"][0].as_py() for name in names]
        store.tables.stage("traversals", rows.schema, files, set(days_in(times).tolist()))
        store.commit(store.manifest())


def test_old_days_files_are_merged_by_month_and_can_still_be_read_and_replaced_by_day(tmp_path):
    def names():
        return sorted(file.name.partition(".")[0] for file in (tmp_path / "traversals").iterdir())

    replace_days(tmp_path, range(12), 1)
    assert len(names()) == 12
    with roadpulse.snapshot(tmp_path) as before:
        replace_days(tmp_path, range(12, 68), 1)
        assert len(before.read_table("traversals")) == 12
    assert names() == ["2024-03-01_2024-03-31", "2024-04-01_2024-04-30", *(f"2024-05-0{day}" for day in range(1, 8))]

    replace_days(tmp_path, [9], 2)
    assert len(names()) == 9
    rows = pd.read_parquet(tmp_path / "traversals").sort_values("enter")
    assert rows.segment_id.tolist() == [1] * 9 + [2] + [1] * 58
    with opened(tmp_path) as store:
        tenth = day_of(date(2024, 3, 10))
        batches = store.tables.scan_days("traversals", {tenth, tenth + 30}, ["segment_id"])
        assert [row for batch in batches for row in batch.to_pylist()] == [{"segment_id": 2}, {"segment_id": 1}]


@IN_FOLDER_AND_BUCKET
def test_mistakes_in_reading_a_table_are_named(either):
    with pytest.raises(StoreError, match="There is no store"):
        roadpulse.read_table(either, "tours")
    commit(either, 1)
    with roadpulse.snapshot(either) as tables:
        assert tables.read_table("traversals", "segment_id", segment_id=1).shape == (3, 1)
        assert tables.read_table("traversals", segment_id=[2]).columns.tolist() == SCHEMAS["traversals"].names
        for name, options, message in (
            ("traversal", {}, "did you mean traversals"),
            ("tours", {}, "has no tours table"),
            ("traversals", {"columns": ["entre"]}, "did you mean enter"),
            ("traversals", {"segment_id": ["A"]}, "holds int64"),
        ):
            with pytest.raises(StoreError, match=message):
                tables.read_table(name, **options)
