import os
import shutil
import tempfile
from types import SimpleNamespace

import pandas as pd
import pytest

import roadpulse
from roadpulse import cli
from roadpulse.cache import cache_folder


@pytest.fixture(scope="session", autouse=True)
def _own_cache():
    with tempfile.TemporaryDirectory(prefix="roadpulse-tests-") as folder, pytest.MonkeyPatch.context() as patch:
        for costly in ("kernels", "maven"):
            os.symlink(cache_folder(costly), f"{folder}/{costly}")
        patch.setenv("ROADPULSE_CACHE", folder)
        yield


@pytest.fixture(scope="session")
def spark(_own_cache):
    return roadpulse.start_spark({"spark.master": "local[2]", "spark.sql.shuffle.partitions": "2"})


def to_pandas(frame, *order):
    table = frame.toPandas()
    for name in table.select_dtypes("datetime"):
        table[name] = table[name].dt.tz_localize("UTC")
    return table.sort_values(list(order or table.columns), ignore_index=True)


@pytest.fixture
def collect():
    return to_pandas


@pytest.fixture
def cut(spark):
    """Logs through cleaning and tours."""

    def run(*logs, tour_gap="180s"):
        fixes = roadpulse.clean(spark.createDataFrame(pd.concat(logs, ignore_index=True)))
        toured = roadpulse.tours(fixes, tour_gap)
        return SimpleNamespace(
            fixes=fixes,
            toured=toured,
            tours=to_pandas(toured.tours, "vehicle_id", "start"),
            stops=to_pandas(toured.stops, "vehicle_id", "start"),
        )

    yield run
    spark.catalog.clearCache()


@pytest.fixture
def match(cut, tmp_path):
    """Logs through every layer up to traversals, which come with their road's name, seconds and speed."""

    def run(sketch, *logs, router=None, **options):
        roads, result = roadpulse.load_roads(sketch.save(tmp_path / "map.osm")), cut(*logs, **options)
        result.routed = roadpulse.route(result.fixes, result.toured.tours, roads, router)
        names = roadpulse.segments_geodataframe(roads).set_index("segment_id")["name"]
        rows = to_pandas(result.routed.traversals, "vehicle_id", "enter", "exit")
        rows = rows.assign(name=rows.segment_id.map(names), seconds=(rows.exit - rows.enter).dt.total_seconds())
        result.traversals = rows.assign(kmh=3.6 * rows.distance_m / rows.seconds)
        result.names, result.counts = rows["name"].tolist(), result.routed.counts()
        return result

    return run


@pytest.fixture
def command(capsys):
    """The command line, in this process. Ask for `spark` too where the command gets that far."""

    def run(*arguments):
        code = cli.main(list(map(str, arguments)))
        captured = capsys.readouterr()
        return SimpleNamespace(code=code, out=captured.out, error=(captured.err.strip().splitlines() or [""])[-1])

    return run


@pytest.fixture(scope="session")
def chromium():
    path = os.environ.get("CHROMIUM") or next(filter(None, map(shutil.which, ("chromium", "google-chrome"))), None)
    if not path:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Chromium is not on PATH or in CHROMIUM")
    return path
