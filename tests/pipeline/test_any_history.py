"""Whatever has happened to a store and its files, it equals a fresh store of the files as they now stand."""

import shutil
import tempfile
from itertools import count
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import HealthCheck, Phase, assume, given, note, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, precondition, rule, run_state_machine_as_test

import roadpulse
from roadpulse.core.progress import Progress
from roadpulse.core.settings import Settings
from roadpulse.pipeline import jobs
from roadpulse.pipeline.run import Run
from roadpulse.storage.series import SeriesRange

from builders import DERIVED, assert_same_tables, drive, in_store, joined, log, opened, street

SEED = 1
DAY_S = 86_400
VEHICLES = ["van-a", "van-b", "van-c"]
FIRST_SETTINGS = {
    "channels": "temp",
    "tour_gap": "4min",
    "sharing": "free-flow",
    "min_vehicles": 2,
    "bin_width": "30min",
}
COUNTS = ("files", "rows_in", "raw", "rejected", "readings_only", "fixes", "dropped", "settings")
numbers = st.integers(0, 5)
vehicles = st.sampled_from(VEHICLES)


class KilledError(Exception):
    pass


def batch(number, vehicle):
    """A drive, and a sensor's reading. A parked car reports before and after it, so no correction narrows the span."""
    at = number // 2 * DAY_S + number % 2 * (16 * 3600 - 60)  # every other drive crosses midnight
    parked = log([(at - 30, 0, 0), (at + 400, 0, 0)], "parked")
    sensor = log([(at, 0, 0)], vehicle).assign(lon=None, lat=None, time=parked.time[0] + pd.Timedelta("5s"))
    moving = log(drive((0, 0), (1500, 0), kmh=30 + number, every=20, at=at), vehicle)
    rows = joined([parked, sensor.astype({"lon": float, "lat": float}), moving]).sort_values("time")
    return rows.assign(temp=float(number))


class History(RuleBasedStateMachine):
    """`files` and `forgotten` are the model. Each rule changes them, and then does the same to the store."""

    def __init__(self, new_store, job_names, folder):
        super().__init__()
        self.folder = Path(tempfile.mkdtemp(dir=folder))
        self.logs = self.folder / "logs"
        self.logs.mkdir()
        self.store = new_store() or str(self.folder / "store")
        self.job_names = job_names
        self.map = street().save(self.folder / "map.osm")
        self.files = {}
        self.forgotten = set()
        self.batches = count()
        self.is_broken = False

    def save(self, name, rows):
        self.files[name] = rows.reset_index(drop=True)
        (self.logs / name).write_text(rows.to_csv(index=False) + f"parked,never in {name},1,1,1\n")

    def pick(self, number):
        return sorted(self.files)[number % len(self.files)]

    def run_jobs(self, store, logs, **chosen):
        return jobs.run_jobs(self.job_names, [logs], Settings.load(store=store, **chosen), Progress(quiet=True))

    def model(self):
        rows = joined(list(self.files.values()))
        return rows[~rows.vehicle_id.isin(self.forgotten)]

    def start(self):
        """Not before the first change, because Hypothesis tries out many histories that have none."""
        if self.files:
            return
        self.save("first.csv", joined([batch(next(self.batches), vehicle) for vehicle in VEHICLES]))
        self.check(self.run_jobs(self.store, self.logs, map=str(self.map), **FIRST_SETTINGS))

    @rule(vehicle=vehicles)
    def add(self, vehicle):
        self.start()
        number = next(self.batches)
        self.save(f"log{number}.csv", batch(number, vehicle))
        self.plain_run()

    @rule(file=numbers, vehicle=vehicles)
    def grow(self, file, vehicle):
        self.start()
        self.append(file, vehicle)
        self.plain_run()

    def append(self, file, vehicle):
        name = self.pick(file)
        self.save(name, joined([self.files[name], batch(next(self.batches), vehicle)]))

    @rule(file=numbers, moved=vehicles, deleted=st.none() | vehicles)
    def correct(self, file, moved, deleted):
        self.start()
        name = self.pick(file)
        rows = self.files[name][self.files[name].vehicle_id != deleted]
        is_moved = rows.vehicle_id == moved
        self.save(name, rows.assign(lat=rows.lat + is_moved / 50_000, temp=rows.temp + is_moved))
        self.plain_run()

    @precondition(lambda self: len(self.files) > 1)
    @rule(file=numbers)
    def remove(self, file):
        name = self.pick(file)
        del self.files[name]
        (self.logs / name).unlink()
        self.check(roadpulse.remove(self.logs / name, store=self.store, quiet=True))

    @precondition(lambda self: self.files and set(self.model().vehicle_id) > {"parked"})
    @rule(number=numbers)
    def forget(self, number):
        known = sorted(set(self.model().vehicle_id) - {"parked"})
        self.forgotten.add(vehicle := known[number % len(known)])
        self.check(roadpulse.forget(vehicle, store=self.store, quiet=True))

    @rule(file=numbers, vehicle=vehicles, writes=numbers)
    def kill(self, file, vehicle, writes):
        """The run dies at one of its writes, or else at its commit."""

        def die(*_):
            raise KilledError

        def write(*arguments, **options):
            return real_write(*arguments, **options) if next(written) < writes else die()

        self.start()
        raw_before, written, real_write = in_store(self.store)("raw"), count(), Run.write
        self.append(file, vehicle)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(Run, "write", write)
            patch.setattr(Run, "commit", die)
            with pytest.raises(KilledError):
                self.run_jobs(self.store, self.logs)
        assert positions(in_store(self.store)("raw")) == positions(raw_before)
        self.plain_run()

    @rule()
    def plain_run(self):
        if self.files:
            self.check(self.run_jobs(self.store, self.logs))

    def check(self, summary):
        self.is_broken = True
        rows = self.model()
        assert positions(in_store(self.store)("raw")) == positions(rows.dropna())
        with opened(self.store) as store:
            readings = store.live.series.read(SeriesRange()).to_pandas()
        assert sorted(zip(readings.device_id, readings.time, readings.value, strict=True)) == sorted(
            zip(rows.vehicle_id, rows.time, rows.temp, strict=True)
        )
        assert (summary["rows_in"], summary["files"]) == (len(rows) + len(self.files), len(self.files))
        assert roadpulse.sources(self.store).rows.sum() == summary["raw"] == len(rows.dropna())
        self.summary, self.is_broken = summary, False

    def teardown(self):
        if not self.is_broken and self.files:
            self.compare_with_a_fresh_store()
        shutil.rmtree(self.folder)

    def compare_with_a_fresh_store(self):
        for name, rows in self.files.items():
            self.save(name, rows[~rows.vehicle_id.isin(self.forgotten)])
        fresh = str(self.folder / "fresh")
        expected = self.run_jobs(fresh, self.logs, map=str(self.map), **FIRST_SETTINGS)
        assert [self.summary[name] for name in COUNTS] == [expected[name] for name in COUNTS]
        tables = [*DERIVED, "segment_readings", "channel_measures"] if "measure" in self.job_names else ["fixes"]
        assert_same_tables(in_store(fresh), in_store(self.store), tables)


def positions(rows):
    return sorted(zip(rows.vehicle_id, rows.time, rows.lon.round(9), rows.lat.round(9), strict=True))


# To shrink a history would take hours.
WITHOUT_SHRINKING = settings(
    deadline=None, database=None, phases=[Phase.generate], suppress_health_check=list(HealthCheck)
)
EACH_STEP_ONCE = {
    "add": st.tuples(vehicles),
    "grow": st.tuples(numbers, vehicles),
    "correct": st.tuples(numbers, vehicles, vehicles),
    "remove": st.tuples(numbers),
    "forget": st.tuples(numbers),
    "kill": st.tuples(numbers, vehicles, numbers),
}


@seed(SEED)
@settings(WITHOUT_SHRINKING, max_examples=1)
@given(order=st.permutations(list(EACH_STEP_ONCE)), arguments=st.fixed_dictionaries(EACH_STEP_ONCE))
def test_a_short_history_up_to_the_fixes(spark, tmp_path, order, arguments):
    """Left to itself, the machine would seldom take every kind of step in so few."""
    assume(order[0] == "grow" and order.index("add") < order.index("remove"))
    history = History(lambda: None, ["ingest", "clean"], tmp_path)
    for step in order:
        note(f"{step}{arguments[step]}")
        getattr(history, step)(*arguments[step])
    history.plain_run()
    history.teardown()


@pytest.mark.long
@pytest.mark.parametrize("kind", ["folder", "cassandra"])
def test_long_histories_through_every_stage(spark, tmp_path, kind, request):
    def machine():
        return History(lambda: cassandra and f"{cassandra}/history_{next(names)}", every_job, tmp_path)

    names, every_job = count(), jobs.every_job(Settings(), ["logs"])
    cassandra = request.getfixturevalue("cassandra") if kind == "cassandra" else None
    chosen = settings(WITHOUT_SHRINKING, max_examples=6 if kind == "folder" else 3, stateful_step_count=12)
    run_state_machine_as_test(seed(SEED)(machine), settings=chosen)
