"""Files grow, are corrected, roll on, are rotated and are taken out. The store holds each of their rows once."""

import gzip
from pathlib import Path

import pandas as pd
import pytest

import roadpulse
from roadpulse.core.days import DAY_MS
from roadpulse.core.spans import Span
from roadpulse.pipeline.coverage import DayRows, without_strays
from roadpulse.pipeline.recognising import KnownSources
from roadpulse.pipeline.replacing import is_restarted
from roadpulse.pipeline.sources import StoredSource
from roadpulse.readers.files import find_sources
from roadpulse.readers.rows import ReadOptions

from builders import drive, in_store, joined, log
from servers import LONG_ON_CASSANDRA

DAY_S = 86_400


def day(number, vehicle="car", north_m=0):
    """Sixteen rows."""
    return log(drive((0, north_m), (1500, north_m), at=number * DAY_S), vehicle)


def save(name, *days):
    joined(days).to_csv(name, index=False, float_format="%.7f")


def rows_by_day(store):
    raw = in_store(store)("raw")
    return raw.groupby([raw.time.dt.day - 5, "vehicle_id"]).size().to_dict()


@pytest.mark.parametrize("either", ["folder", LONG_ON_CASSANDRA], indirect=True)
def test_a_changed_file_replaces_its_rows_in_the_time_that_it_now_covers(spark, tiny, either, command):
    def ingest(*names):
        return command("ingest", *names, "--store", either).out

    save("log.csv", day(0), day(1, north_m=59), day(1, "test-unit"), day(2))
    Path("log.csv").write_text(Path("log.csv").read_text() + "car,never,1,1\n")
    ingest("log.csv")

    # The export rolls on by a day, is corrected, and has one date that is years off.
    save("log.csv", day(-3000)[:1], day(1), day(2), day(3))
    printed = ingest("log.csv")
    assert all(line in printed for line in ("Replaced     48 earlier rows", "65 from 1 file", "Rejected     none"))
    raw = in_store(either)("raw").query("time.dt.year == 2024")
    assert (len(raw), set(raw.vehicle_id), raw.lat.max() - raw.lat.min() < 1e-5) == (64, {"car"}, True)

    # The log is rotated after it has grown once more.
    save("log.1.csv", day(-3000)[:1], day(1), day(2), day(3), day(4))
    save("log.csv", day(5))
    assert "97 from 2 files" in ingest("log.csv", "log.1.csv")
    listed = roadpulse.sources(either)
    assert [Path(path).name for path in listed.path] == ["log.1.csv", "log.csv"]
    assert (listed.rows.tolist(), listed["last"].dt.day.tolist()) == ([65, 32], [9, 10])

    assert "did you mean" in command("remove", "log.2.csv", "--store", either).error
    assert "Removed      65 rows" in command("remove", "log.1.csv", "--store", either).out
    assert rows_by_day(either) == {(0, "car"): 16, (5, "car"): 16}
    assert "log.1.csv" not in command("sources", "--store", either).out


def test_a_log_that_is_started_anew_replaces_nothing_although_a_late_row_reaches_back(spark, tiny, command):
    save("log.csv", day(0), day(1))
    command("ingest", "log.csv", "--store", "out")
    save("log.csv", day(0.9, "late")[:2], day(1.5))
    assert "Replaced" not in command("ingest", "log.csv", "--store", "out").out
    assert rows_by_day("out") == {(0, "car"): 16, (1, "car"): 32, (1, "late"): 2}


@pytest.mark.parametrize("either", ["folder", LONG_ON_CASSANDRA], indirect=True)
def test_a_rolling_export_of_sensors_keeps_its_history_and_its_options(spark, tiny, either, command):
    def export(days, **temps):
        times = pd.date_range("2024-03-05", periods=3, tz="UTC")
        pd.DataFrame({"vehicle": "box", "time": times[days], **temps}).to_csv("air.csv", index=False)

    export([0, 1], temp=[1, 99])
    command("ingest", "air.csv", "--store", either, "--channels", "temp")
    export([1, 2], temp=[2, 3])
    printed = command("ingest", "air.csv", "log.csv", "--store", either).out
    assert ("3 rows with no position" in printed, "19 from 2 files" in printed) == (True, True)
    with roadpulse.series(either) as series:
        assert series.range("2024-03-01", "2024-03-09").value.tolist() == [1, 2, 3]
    printed = command("forget", "--before", "2024-03-07", "--store", either).out
    assert ("1 rows with no position" in printed, "1 from 2 files" in printed) == (True, True)


def known(*names):
    files, _ = find_sources(names, False)
    options = str(ReadOptions())
    return KnownSources(
        {file.source_id: StoredSource(file.source_id, file.path, options, 0, file.size) for file in files}
    )


def follow(store, *names):
    """The names of the files that are to be read, each with the number of earlier versions that it has."""
    files, _ = find_sources(names, False)
    store.follow_renames(files)
    unread = [file for file in files if not store.holds(file, ReadOptions())]
    return {Path(file.path).name: len(store.earlier_versions(file)) for file in unread}


def test_a_file_is_recognised_when_it_is_copied_moved_rotated_or_named_in_another_way(tiny):
    text = Path("log.csv").read_text()
    store = known("log.csv")
    Path("copy.csv").write_text(text)
    assert (follow(store, "copy.csv"), store.has_renamed) == ({}, False)

    Path("log.csv").write_text(text.replace("car", "van"))
    assert follow(store, f"../{tiny.name}/log.csv") == {"log.csv": 1}
    assert follow(store, "log.csv", "copy.csv") == {"log.csv": 0}, "the stored rows are now those of the copy"

    store = known("log.csv")
    Path("log-0305.csv.gz").write_bytes(gzip.compress(Path("log.csv").read_bytes() + b"van,2024-03-06,1,1\n"))
    Path("log-other.csv").write_text(text * 2)
    Path("log.csv").write_text(text.partition("\n")[0])
    assert follow(store, "log*") == {"log-0305.csv.gz": 1, "log-other.csv": 0, "log.csv": 0}


def rows_on(day_number, rows):
    noon_ms = day_number * DAY_MS + DAY_MS // 2
    return DayRows(day_number, rows, Span(noon_ms - 1000, noon_ms + 1000), noon_ms)


@pytest.mark.parametrize(
    ("days", "first_day"),
    [({1: 3, 50: 500}, 50), ({1: 1, 20: 1, 50: 500}, 50), ({1: 100, 50: 500}, 1), ({49: 3, 50: 500}, 49), ({7: 1}, 7)],
)
def test_only_a_few_rows_far_before_the_others_are_strays(days, first_day):
    assert without_strays([rows_on(*item) for item in days.items()])[0].day == first_day


def test_a_log_is_restarted_only_if_it_is_later_and_repeats_no_row():
    old, later = rows_on(1, 10).span, [rows_on(1, 1), rows_on(2, 10)]
    assert is_restarted(old, later, repeats_a_row=False)
    assert not is_restarted(old, later, repeats_a_row=True)
    assert not is_restarted(old, [rows_on(1, 10)], repeats_a_row=False), "as when a vehicle's id is corrected"


@pytest.mark.parametrize(
    ("last_line", "is_cut"),
    [("-9.150001,38.741", True), ("-9.150001,3", True), ("-9.150001,38.74123", False), ("-9.150001,38.741\n", False)],
)
def test_a_last_line_that_ends_in_mid_number_gives_no_position(read, last_line, is_cut):
    lines = ["vehicle,time,lon,lat", *(f"a,2024-03-05 08:0{minute},-9.150001,38.74123{minute}" for minute in range(8))]
    rows, rejects = read("\n".join([*lines, f"a,2024-03-05 08:10,{last_line}"]))
    assert (len(rows), rejects) == ((8, [(10, "cut_line")]) if is_cut else (9, []))
