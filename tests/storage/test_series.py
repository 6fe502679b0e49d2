"""Questions about readings, held against pandas; and what a roll-up may and may not change."""

import inspect
from contextlib import ExitStack, suppress
from datetime import timedelta

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import roadpulse
from roadpulse.analysis.series import Series
from roadpulse.core.errors import RoadpulseError, StoreBusyError
from roadpulse.core.progress import Progress
from roadpulse.core.schemas import SERIES
from roadpulse.core.settings import Settings
from roadpulse.core.spans import ALL_TIME
from roadpulse.pipeline.rollup import roll_up
from roadpulse.pipeline.run import Run
from roadpulse.readers.forgotten import Forgotten, digest
from roadpulse.storage import series_changes
from roadpulse.storage.cassandra import leases
from roadpulse.storage.cassandra.series import CassandraSeries
from roadpulse.storage.manifest import SeriesChange
from roadpulse.storage.series import SeriesRange
from roadpulse.streaming.receiving import open_for_live_rows

from builders import opened
from servers import LONG_ON_CASSANDRA, background, eventually, shared

KEYS = ["device_id", "channel"]
BEGUN = pd.Timestamp("2024-03-29 20:00Z")  # over the end of a month, and the night in which Berlin's clocks go forward


def readings(seed, size=400, begun=BEGUN):
    rng = np.random.default_rng(seed)
    return pd.DataFrame({
        "device_id": rng.choice(["a", "b/ü'"], size), "channel": rng.choice(["temp", "no2"], size),
        "time": (begun + pd.to_timedelta(rng.integers(0, 4 * 1440, size), "min")).as_unit("us"),
        "value": rng.integers(-50, 400, size) / 4,
    })  # fmt: skip


@pytest.fixture
def store(either, monkeypatch):
    monkeypatch.setattr(CassandraSeries, "settling_s", 0)
    with opened(either) as store:
        open_for_live_rows(store)
        store.add = lambda rows, source=1: store.live.series.add(
            pa.Table.from_pandas(rows.assign(source_id=source), SERIES)
        )
        yield store


def same(found, expected, order):
    expected = expected.sort_values(order, ignore_index=True)
    pd.testing.assert_frame_equal(found[list(expected)], expected, check_dtype=False, rtol=1e-12)


def buckets_of(rows, every, zone, keys=KEYS):
    local = rows.assign(start=rows.time.dt.tz_convert(zone))
    sums = local.groupby([*keys, pd.Grouper(key="start", freq=every)]).value.agg(["count", "mean", "min", "max"])
    return sums.query("count > 0").reset_index().assign(start=lambda table: table.start.dt.tz_convert("UTC"))


def check_buckets(store, rows, lengths=("15min", "1h", "1D"), zones=("Europe/Berlin", "UTC", "Asia/Kolkata")):
    for zone in zones:
        for every in lengths:
            series = Series(store.live.series, zone, {})
            same(series.buckets(every), buckets_of(rows, every, zone), [*KEYS, "start"])
            same(series.buckets(every, together=True), buckets_of(rows, every, zone, KEYS[1:]), ["channel", "start"])


def test_answers_are_those_of_pandas_before_and_after_a_roll_up(store):
    twins = readings(1)[:5].assign(value=7.0)
    rows = pd.concat([readings(1), twins]).drop_duplicates()
    for part in (rows[200:], rows[:300], rows):
        store.add(part)
    series, start, end = Series(store.live.series, "Europe/Berlin", {}), "2024-03-30T10:20", "2024-04-01T23:45Z"
    inside = rows[(rows.time >= "2024-03-30 09:20Z") & (rows.time < end)]
    for _ in range(2):
        same(series.range(), rows, [*KEYS, "time", "value"])
        same(
            series.range(start, end, "a", "temp"),
            inside.query("device_id == 'a' and channel == 'temp'"),
            ["time", "value"],
        )
        same(series.range(start, end, channel="no2"), inside.query("channel == 'no2'"), [*KEYS, "time", "value"])
        same(series.latest(), rows.sort_values(["time", "value"]).groupby(KEYS).tail(1), KEYS)
        for moment in (*twins.time, *pd.to_datetime(["2024-03-29 21:00Z", "2024-04-01 00:00Z", "2024-06-01 00:00Z"])):
            same(
                series.at(moment), rows[rows.time <= moment].sort_values(["time", "value"]).groupby(KEYS).tail(1), KEYS
            )
        whole = inside.groupby("channel").value.agg(["count", "mean", "min", "max"]).reset_index()
        same(series.buckets("all", start, end, together=True), whole, ["channel"])
        check_buckets(store, rows)
        roll_up(store.live.series, None, None)
    with pytest.raises(RoadpulseError, match="did you mean temp"):
        series.latest("a", "tmep")


def test_long_ranges_read_the_sums_and_late_readings_correct_them(store, monkeypatch):
    store.add(readings(1))
    assert roll_up(store.live.series, None, None)["rolled"] == 20
    with monkeypatch.context() as patch:
        patch.setattr(store.live.series, "read", None)
        check_buckets(store, readings(1), ("1h", "1D"), ("Europe/Berlin", "UTC"))
    store.add(late := readings(2, 3))
    check_buckets(store, pd.concat([readings(1), late]), zones=["UTC"])
    assert (roll_up(store.live.series, None, None)["rolled"], roll_up(store.live.series, None, None)["rolled"]) == (
        3,
        0,
    )
    assert (
        store.live.series.read_sums("hourly", SeriesRange())["count"].to_numpy().sum()
        == len(store.live.series.read(SeriesRange()))
        == 403
    )


@pytest.mark.parametrize("dies_in", [None, "write_sums", "write_expired_times", "expire", "delete_hours"])
@pytest.mark.parametrize("either", ["folder", LONG_ON_CASSANDRA], indirect=True)
def test_what_expires_lives_on_in_the_sums_however_the_roll_up_ends(store, monkeypatch, dies_in):
    fresh, month = readings(3, 50, pd.Timestamp.now("UTC").floor("D") - timedelta(4)), timedelta(30)
    store.add(pd.concat([readings(1), fresh]))
    if dies_in:
        with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):  # noqa: PT012
            patch.setattr(store.live.series, dies_in, lambda *_: 1 / 0)
            roll_up(store.live.series, month, None)
    rows = pd.concat([readings(1), fresh])
    for late in (readings(2, 9, BEGUN + timedelta(seconds=1)), readings(4, 9, BEGUN + timedelta(seconds=2))):
        sent_again = rows.sample(60, random_state=1)
        store.add(pd.concat([late, sent_again]))
        rows = pd.concat([rows, late])
        check_buckets(store, rows, ("1h", "1D"), ["Europe/Berlin"])
        roll_up(store.live.series, month, None)
        same(Series(store.live.series, "UTC", {}).range(), fresh, [*KEYS, "time", "value"])
        check_buckets(store, rows, ("1h", "1D"), ["Europe/Berlin"])
    with pytest.raises(RoadpulseError, match="Only hourly sums are left"):
        Series(store.live.series, "UTC", {}).buckets("15min")

    roll_up(store.live.series, month, month)
    late = readings(5, 9, BEGUN + timedelta(seconds=3))
    store.add(pd.concat([late, rows[:50]]))
    roll_up(store.live.series, month, month)
    check_buckets(store, pd.concat([rows, late]), ["1D"], ["UTC"])
    assert store.live.series.read_sums("hourly", SeriesRange())["count"].to_numpy().sum() == len(fresh)
    with pytest.raises(RoadpulseError, match="Only daily sums are left"):
        Series(store.live.series, "UTC", {}).buckets("1h")


def test_readings_are_removed_by_device_date_and_source(store):
    store.add(readings(1))
    store.add(readings(2, 40, BEGUN + timedelta(2)), source=2)
    roll_up(store.live.series, None, None)
    store.live.series.remove(["a"], int(pd.Timestamp("2024-03-30 23:00Z").timestamp() * 1000), {2: ALL_TIME})
    rows = readings(1).query("device_id != 'a' and time >= '2024-03-30 23:00Z'")
    same(Series(store.live.series, "UTC", {}).latest(), rows.sort_values("time").groupby(KEYS).tail(1), KEYS)
    for _ in range(2):
        check_buckets(store, rows, zones=["UTC"])
        roll_up(store.live.series, None, None)


def test_forgetting_the_past_trims_the_sums_of_a_day_that_has_expired(store):
    store.add(readings(1))
    roll_up(store.live.series, timedelta(30), None)
    before = pd.Timestamp("2024-03-30 23:00Z")
    series_changes.trim_expired_day(store.live.series, before.value // 10**6)
    store.live.series.remove(before_ms=before.value // 10**6)
    check_buckets(store, readings(1).query("time >= @before"), ("1h", "1D"), ["UTC"])
    series = Series(store.live.series, "UTC", {})
    assert series.buckets("all", channel="temp")["count"].sum() == len(
        readings(1).query("time >= @before and channel == 'temp'")
    )
    with pytest.raises(RoadpulseError, match="have expired"):
        series.range()

    # No time of a forgotten reading is kept, so the readings count again if they are let in.
    store.live.series.remove(["a"])
    store.add(readings(1))
    check_buckets(store, readings(1), ("1h", "1D"), ["UTC"])


def test_taking_out_a_file_that_repeats_an_expired_day_leaves_its_sums(store):
    store.add(readings(1))
    roll_up(store.live.series, timedelta(30), None)
    store.add(readings(1)[:100], source=2)
    store.live.series.remove(sources={2: ALL_TIME})
    check_buckets(store, readings(1), ("1h", "1D"), ["UTC"])


@pytest.mark.parametrize("dies", ["before the commit", "after the commit", "half way"])
def test_a_runs_readings_count_once_it_has_committed_however_it_ends(store, either, dies):
    store.add(readings(1))
    with store.writing():
        manifest = store.manifest()
        corrected = pa.Table.from_pandas(readings(2).assign(source_id=1), SERIES)
        manifest.series_change = SeriesChange({1: ALL_TIME}, series_changes.stage_readings(store.live, corrected))
        if dies != "before the commit":
            store.commit(manifest)
        if dies == "half way":
            series_changes.begin_change(store, manifest)
            store.add(readings(2)[:100])
    with roadpulse.series(either) as series:
        same(series.range(), readings(1 if dies == "before the commit" else 2), [*KEYS, "time", "value"])
    with Run(Settings(store=either), Progress(quiet=True)) as next_run:
        next_run.hold_store()
    assert (store.live.staged_readings.names(), bool(store.manifest(pin=False).series_change)) == ([], False)


def test_a_forget_that_dies_after_its_commit_is_finished_by_the_next_reader(store, either):
    store.add(readings(1))
    with store.writing():
        manifest = store.manifest()
        manifest.series_change.forgotten = Forgotten(frozenset({digest("a")}))
        store.commit(manifest)
    with roadpulse.series(either) as series:
        same(series.range(), readings(1).query("device_id != 'a'"), [*KEYS, "time", "value"])
    assert not store.manifest(pin=False).series_change


def test_a_file_that_has_grown_does_not_repeat_what_has_expired(spark, tmp_path, monkeypatch):
    monkeypatch.setattr("roadpulse.pipeline.series_commit.MOST_BATCHES_ON_DRIVER", 0)
    rows = readings(1).drop_duplicates(["device_id", "time"]).sort_values("time").drop(columns="channel")
    options = {"store": tmp_path / "store", "channels": "value", "quiet": True}
    for end in ("2024-03-31 12:20Z", "2025-01-01 00:00Z"):
        rows[rows.time < end].to_csv(tmp_path / "log.csv", index=False)
        if options["store"].exists():
            with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):  # noqa: PT012
                patch.setattr(Run, "commit", lambda _: 1 / 0)
                roadpulse.run(tmp_path / "log.csv", **options)
            with roadpulse.series(tmp_path / "store") as series:
                assert series.latest().time.max() < pd.Timestamp("2024-04-01 00:00Z"), "a failed run adds nothing"
        roadpulse.run(tmp_path / "log.csv", **options)
        assert roadpulse.rollup(tmp_path / "store", keep_readings="30d")["expired"]
    with roadpulse.series(tmp_path / "store") as series:
        same(series.buckets("1h"), buckets_of(rows, "1h", "UTC", KEYS[:1]), ["device_id", "start"])


def test_one_copy_rolls_up_at_a_time(store, either, command):
    store.add(readings(1))
    with store.live.series.rollup_lease():
        assert "Another copy is rolling up" in command("rollup", "--store", either).out
    assert "20 rolled up." in command("rollup", "--store", either).out
    assert "--keep-readings" in command("rollup", "--store", either, "--keep-hourly", "30d").error
    assert "less than a day" in command("rollup", "--store", either, "--keep-readings", "6m").error


def test_a_copy_that_keeps_running_waits_its_turn_and_rolls_up_late_readings(tmp_path):
    said, folder = tmp_path / "said", tmp_path / "store"
    with opened(folder) as store:
        open_for_live_rows(store)

        def add(rows):
            store.live.series.add(pa.Table.from_pandas(rows.assign(source_id=1), SERIES))

        add(readings(1))
        with background("rollup", "--store", folder, "--every", "1s", log=said) as copy:
            eventually(lambda: "20 rolled up" in said.read_text())
            with ExitStack() as held:
                eventually(lambda: _enters(held, store.live.series.rollup_lease()))
                add(readings(2, 3))
                eventually(lambda: "Another copy" in said.read_text())
                assert "3 rolled up" not in said.read_text()
            eventually(lambda: "3 rolled up" in said.read_text())
            copy.terminate()
            assert copy.wait(30) == 0


def _enters(stack, lease):
    with suppress(StoreBusyError):
        stack.enter_context(lease)
        return True
    return False


def test_another_copy_takes_over_from_one_that_died_on_another_host(emptied, monkeypatch):
    monkeypatch.setattr(leases, "LEASE_S", 2)
    with opened(emptied) as first, opened(emptied) as second:
        open_for_live_rows(first)
        with first.live.series.rollup_lease() as check:
            inspect.getclosurevars(check).nonlocals["lease"].heartbeat.stop()

            def takes_over():
                try:
                    return roll_up(second.live.series, None, None) is not None
                except RoadpulseError:
                    return False

            assert not takes_over()
            eventually(takes_over, 10)
            with pytest.raises(RoadpulseError, match="lost its hold"):
                check()


def test_a_sensors_file_through_the_commands(spark, tiny, either, command):
    (tiny / "meter.csv").write_text(
        "Sensor;Time;Temp\nm1;25.07.2024 09:00;20,26\nm1;25.07.2024 09:30;22\nm1;25.07.2024 10:00;\n"
    )

    def ingest(zone, channel="temp:°C:0.1"):
        return command("ingest", "meter.csv", "--store", either, "--channels", channel, "--timezone", zone)

    assert "1: 1 no_reading" in ingest("UTC").out
    assert "has temp in °C, not in K" in ingest("UTC", "temp:K").error
    ingest("Asia/Tokyo")
    said = command("series", "buckets", "--store", either, "--every", "1h", "--start", "2024-07-25").out
    assert said.split()[8:] == ["m1", "temp", "2024-07-25", "09:00:00+09:00", "2", "21.15", "20.3", "22", "°C"]
    assert "20.3" in command("series", "at", "--store", either, "--time", "2024-07-25T09:29:59").out
    assert "--time does not apply" in command("series", "latest", "--store", either, "--time", "2024-07-25").error
    assert "Forgotten    3 rows" in command("forget", "m1", "--store", either).out
    assert "No rows" in command("series", "latest", "--store", either).out


def test_readings_on_roads(street_store):
    rows = (
        pd.read_parquet(street_store / "segment_readings")
        .merge(roadpulse.read_segments(street_store))
        .query("name == 'B'")
    )
    # The reading on a junction goes to the road that is entered.
    assert rows.sort_values("bin_start")[["count", "vehicles", "mean", "min", "max"]].to_numpy().tolist() == [
        [60, 3, 21, 20, 22], [9, 3, 21, 20, 22], [15, 3, 21, 20, 22],
    ]  # fmt: skip


@pytest.mark.long
def test_the_solar_plant_as_pandas_has_it(spark, tmp_path):
    file, channels = shared("data/sensors/solar-plant.csv.gz"), [f"temp_{n}" for n in range(1, 5)]
    wide = pd.read_csv(file, parse_dates=["time"])
    summary = roadpulse.run(file, store=tmp_path, channels=",".join(channels), timezone="Etc/GMT-1", quiet=True)
    rows = (
        wide.assign(time=wide.time.dt.tz_localize("Etc/GMT-1")).melt(["device_id", "time"], var_name="channel").dropna()
    )
    rows = rows.assign(time=rows.time.dt.tz_convert("UTC")).drop_duplicates()
    assert (summary["rows_in"], roadpulse.rollup(tmp_path)["expired"]) == (len(wide), 0)
    with roadpulse.series(tmp_path) as series:
        same(series.buckets("1d"), buckets_of(rows, "1D", "Etc/GMT-1"), [*KEYS, "start"])
        same(series.latest(), rows.sort_values(["time", "value"]).groupby(KEYS).tail(1), KEYS)
        same(series.range(channel="temp_2"), rows.query("channel == 'temp_2'"), ["time", "value"])
