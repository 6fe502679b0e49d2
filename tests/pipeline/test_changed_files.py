"""Files grow, are corrected, roll on, are rotated and are taken out. The store holds each of their rows once."""

import gzip
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest

import roadpulse
from roadpulse.core.days import DAY_MS
from roadpulse.core.spans import Span
from roadpulse.pipeline import replacing
from roadpulse.pipeline.coverage import DayRows, extent_of, without_strays
from roadpulse.pipeline.reach import reach_of_days
from roadpulse.pipeline.recognising import KnownSources
from roadpulse.pipeline.run import Run
from roadpulse.pipeline.sources import StoredSource
from roadpulse.readers.files import find_sources
from roadpulse.readers.forgotten import Forgotten, digest
from roadpulse.readers.rows import ReadOptions

from builders import drive, in_store, joined, log, opened
from servers import LONG_IN_BUCKET, LONG_ON_CASSANDRA

DAY_S = 86_400


def day(number, vehicle="car", north_m=0):
    """Sixteen rows."""
    return log(drive((0, north_m), (1500, north_m), at=number * DAY_S), vehicle)


def save(name, *days):
    joined(days).to_csv(name, index=False, float_format="%.7f")


def rows_by_day(store):
    raw = in_store(store)("raw")
    return raw.groupby([raw.time.dt.day - 5, "vehicle_id"]).size().to_dict()


@pytest.mark.parametrize("either", ["folder", LONG_ON_CASSANDRA, LONG_IN_BUCKET], indirect=True)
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


def test_readings_outlive_a_rotation_a_correction_of_another_file_and_a_killed_forget(spark, tiny, command):
    def export(name, device, temps):
        times = pd.Timestamp("2024-03-05", tz="UTC") + pd.to_timedelta(list(temps), "h")
        pd.DataFrame({"vehicle": device, "time": times, "temp": temps.values()}).to_csv(name, index=False)

    def stored():
        with roadpulse.series("out") as series:
            return sorted(series.range("2024-03-01", "2024-03-09").value)

    export("a.csv", "box", {0: 0, 1: 1, 2: 2, 3: 3})
    command("ingest", "a.csv", "--store", "out", "--channels", "temp")
    export("b.csv", "box", {2: 2, 3: 3})
    command("ingest", "b.csv", "--store", "out")
    export("a.csv", "box", {0: 0, 1: 1, 3: 3})
    command("ingest", "a.csv", "b.csv", "--store", "out")
    assert stored() == [0, 1, 2, 3], "b.csv still has the reading that a.csv has lost"

    export("a.csv", "box", {0: 0, 8: 8, 9: 9})  # a new log, with one row that is sent again
    command("ingest", "a.csv", "--store", "out")
    assert stored() == [0, 1, 2, 3, 8, 9]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Run, "commit", lambda _: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            roadpulse.forget("box", store="out", quiet=True)
    assert stored() == [0, 1, 2, 3, 8, 9]


def test_rows_that_release_0_1_0_took_in_after_a_forget_outlast_the_reading_again(spark, tiny, command):
    joined([day(0), day(0, "back")]).assign(temp=1).to_csv("log.csv", index=False)
    command("ingest", "log.csv", "--store", "out", "--channels", "temp")
    with opened("out") as store, store.writing():
        manifest = store.manifest()
        manifest.forgets, manifest.stages.ingest.version = [Forgotten(frozenset({digest("back")}))], 1
        store.commit(manifest)
    assert "32 from 1 file" in command("ingest", "log.csv", "--store", "out").out
    assert (rows_by_day("out"), roadpulse.sources("out").rows.tolist()) == ({(0, "back"): 16, (0, "car"): 16}, [32])
    with roadpulse.series("out") as series:
        assert len(series.range("2024-03-01", "2024-03-09")) == 32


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


def test_a_rotated_log_is_recognised_when_it_is_compressed_under_its_next_number(tiny):
    rotated = Path("log.csv").rename("gps.1.csv")
    store = known("gps.1.csv")
    Path("gps.2.csv.gz").write_bytes(gzip.compress(rotated.read_bytes()))
    rotated.write_text(rotated.read_text().replace("car", "van"))
    assert follow(store, "gps*") == {"gps.1.csv": 0, "gps.2.csv.gz": 1}


def test_only_a_file_that_has_lost_something_has_others_read_again_for_their_readings(tiny):
    text, options = Path("log.csv").read_text(), ReadOptions(channels="temp")
    Path("other.csv").write_text(text + "\n")
    stored = known("log.csv", "other.csv").stored
    store = KnownSources({key: replace(source, reading=str(options)) for key, source in stored.items()})
    for content, sharing in ((text + text, set()), (text.replace("car", "van"), set(stored))):
        Path("log.csv").write_text(content)
        (file,), _ = find_sources(["log.csv"], False)
        assert store.sharing_readings_with({file: options}) == sharing


def rows_on(day_number, rows):
    noon_ms = day_number * DAY_MS + DAY_MS // 2
    return DayRows(day_number, rows, Span(noon_ms - 1000, noon_ms + 1000))


@pytest.mark.parametrize(
    ("days", "first_day"),
    [({1: 3, 50: 500}, 50), ({1: 1, 20: 1, 50: 500}, 50), ({1: 100, 50: 500}, 1), ({49: 3, 50: 500}, 49), ({7: 1}, 7)],
)
def test_only_a_few_rows_far_before_the_others_are_strays(days, first_day):
    assert without_strays([rows_on(*item) for item in days.items()])[0].day == first_day


def test_a_few_rows_far_after_the_others_are_strays_too():
    assert [rows.day for rows in without_strays([rows_on(1, 1), rows_on(50, 500), rows_on(90, 3)])] == [50]


def hours(first, last, vehicles="abc", offset_ms=0, every_ms=60_000):
    """The vehicle and the time of each row."""
    times = range(int(first * 3_600_000), int(last * 3_600_000), every_ms)
    return {(vehicle, 19_787 * DAY_MS + ms + offset_ms) for vehicle in vehicles for ms in times}


def summed(rows):
    by_day = defaultdict(list)
    for _, ms in rows:
        by_day[ms // DAY_MS].append(ms)
    return [DayRows(number, len(times), Span(min(times), max(times))) for number, times in by_day.items()]


def stored_after(versions, monkeypatch, reach=replacing.Reach.OWN_SPAN):
    """The rows of a store that was given these versions of one file. Sets stand in for the queries on `raw`."""

    def old_rows(_, claims, new):
        found = defaultdict(list)
        for old, _, span in claims:
            groups = defaultdict(list)
            for row in rows[old.source_id]:
                groups[span.holds(Span(row[1], row[1])), row in new].append(row)
            found[old.source_id] = [replacing.OldRows(*key, sums) for key in groups for sums in summed(groups[key])]
        return found

    monkeypatch.setattr(replacing, "_old_rows", old_rows)
    rows, sources = {}, {}
    for key, new in enumerate(versions):
        read = replacing.NewRows(new, None, {key: summed(new)}, {})
        plan = replacing.plan_replacement(None, {key: list(sources.values())}, read, {key: reach})
        for old, _, span in plan.claims:
            rows[old.source_id] = {row for row in rows[old.source_id] - new if not span.holds(Span(row[1], row[1]))}
            del sources[old.source_id]
        source = StoredSource(key, "gps.csv", str(ReadOptions()), 0).holding(len(new), 0, extent_of(summed(new)))
        rows[key], sources = new, sources | plan.left | {key: source}
    return sorted(row for own in rows.values() for row in own)


FIRST_LOG, LATE_ROW = hours(0, 24), hours(6, 6.01, "z", 1)
ROTATED = {
    "a late row, and then it grows": [FIRST_LOG, LATE_ROW | hours(24, 30), LATE_ROW | hours(24, 31)],
    "a row is sent again": [FIRST_LOG, hours(6, 6.01, "a") | hours(24, 48)],
    "the old log has a stray date": [FIRST_LOG | hours(2160, 2160.01, "q"), LATE_ROW | hours(24, 48)],
    "a backlog": [FIRST_LOG, hours(14, 24, "z", 1) | hours(24, 25)],
    "nothing but a backlog": [FIRST_LOG, hours(14, 23, "z", 1)],
    "a buffer is sent again": [FIRST_LOG, hours(14, 24, "a") | hours(24, 25)],
    "most of the last minutes are sent again": [FIRST_LOG, hours(23.9, 24, "ab") | hours(24, 25)],
}
CORRECTED = {
    "positions only": [FIRST_LOG, FIRST_LOG],
    "a test unit is deleted": [FIRST_LOG, hours(0, 24, "ab")],
    "it had most of the rows": [FIRST_LOG | hours(1, 23, "t", every_ms=5000), FIRST_LOG],
    "and the log has grown": [FIRST_LOG, hours(0, 96, "ab")],
    "every id": [FIRST_LOG, hours(0, 24, "xyz")],
    "the clock": [FIRST_LOG, hours(0, 24, offset_ms=-18_000)],
}


@pytest.mark.parametrize("case", ROTATED)
def test_a_rotated_log_deletes_no_history(case, monkeypatch):
    assert stored_after(ROTATED[case], monkeypatch) == sorted(set().union(*ROTATED[case]))


@pytest.mark.parametrize("case", CORRECTED)
def test_a_corrected_file_replaces_the_rows_in_its_span(case, monkeypatch):
    old, new = CORRECTED[case]
    last_ms = max(ms for _, ms in new)
    assert stored_after([old, new], monkeypatch) == sorted(new | {row for row in old if row[1] > last_ms})


@pytest.mark.parametrize("left", [hours(0, 0.01, "a"), hours(0, 0.01, "z"), hours(20, 24)])
def test_one_of_a_tables_oldest_days_that_has_lost_most_of_its_rows_has_expired(left, monkeypatch):
    assert stored_after([FIRST_LOG, left], monkeypatch, replacing.Reach.UNLESS_EXPIRED) == sorted(FIRST_LOG | left)


@pytest.mark.parametrize("left", [hours(0, 0.01, "a"), hours(0, 24, "a"), hours(20, 24)])
def test_a_later_day_of_a_table_loses_what_was_deleted_from_it(left, monkeypatch):
    assert stored_after([FIRST_LOG, left], monkeypatch, replacing.Reach.ALL) == sorted(left)


def test_a_table_that_is_emptied_after_each_load_deletes_nothing(monkeypatch):
    loads = [hours(0, 12), hours(11.9, 13)]
    assert stored_after(loads, monkeypatch, replacing.Reach.ALL) == sorted(hours(0, 13))


@pytest.mark.parametrize(
    ("rows", "stored", "first_past_expiry"),
    [
        ([900, 5, 5, 900], [900] * 4, 1),
        ([200, 200, 200], [900] * 3, 1),
        ([200, 200, 900, 900], [900] * 4, 3),
        ([9, 9, 900, 900], [9, 900, 900, 900], 3),
        ([60, 60, 60], [900] * 3, 3),
    ],
    ids=["two days are purged", "a firm is deleted", "late rows expire late", "a first day", "only an hour is kept"],
)
def test_expiry_ends_at_the_first_full_day_of_a_table(rows, stored, first_past_expiry):
    reach = reach_of_days(dict(enumerate(rows)), dict(enumerate(stored)))
    assert [day for day in reach if reach[day] is replacing.Reach.ALL] == list(range(first_past_expiry, len(rows)))


def test_an_update_of_most_rows_of_a_table_doubles_none(monkeypatch):
    updated = hours(0, 24, "a") | hours(0, 24, "bc", offset_ms=7000)
    assert stored_after([FIRST_LOG, updated], monkeypatch, replacing.Reach.ALL) == sorted(updated)


@pytest.mark.parametrize(
    ("last_line", "is_cut"),
    [("-9.150001,38.741", True), ("-9.150001,3", True), ("-9.150001,38.74123", False), ("-9.150001,38.741\n", False)],
)
def test_a_last_line_that_ends_in_mid_number_gives_no_position(read, last_line, is_cut):
    lines = ["vehicle,time,lon,lat", *(f"a,2024-03-05 08:0{minute},-9.150001,38.74123{minute}" for minute in range(8))]
    rows, rejects = read("\n".join([*lines, f"a,2024-03-05 08:10,{last_line}"]))
    assert (len(rows), rejects) == ((8, [(10, "cut_line")]) if is_cut else (9, []))
