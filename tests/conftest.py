import os
import shutil
import tempfile
from types import SimpleNamespace

import pytest

import roadpulse
from roadpulse import cli
from roadpulse.cache import cache_folder
from roadpulse.demo import HELSINKI
from roadpulse.demo.fleet import generate_fleet

from builders import drive, joined, log, street
from servers import CAN_RUN_SERVERS, lacking, running


@pytest.fixture(scope="session", autouse=True)
def _own_cache():
    with tempfile.TemporaryDirectory(prefix="roadpulse-tests-") as folder, pytest.MonkeyPatch.context() as patch:
        for costly in ("kernels", "maven"):
            os.symlink(cache_folder(costly), f"{folder}/{costly}")
        patch.setenv("ROADPULSE_CACHE", folder)
        patch.setenv("ROADPULSE_DATA", folder)
        yield


@pytest.fixture(scope="session")
def spark(_own_cache):
    properties = {"spark.master": "local[2]", "spark.sql.shuffle.partitions": "2"}
    return roadpulse.start_spark(properties, cassandra=CAN_RUN_SERVERS)


@pytest.fixture(scope="session")
def fleet(spark, tmp_path_factory):
    """A folder with a generated log, and the store of one run on it."""
    folder = tmp_path_factory.mktemp("fleet")
    generate_fleet(roadpulse.load_roads(HELSINKI), 6).fixes.to_pandas().to_csv(folder / "log.csv", index=False)
    roadpulse.run(folder / "log.csv", map=HELSINKI, store=folder / "store", quiet=True)
    return folder


@pytest.fixture
def tiny(tmp_path, monkeypatch):
    """A working folder with map.osm and log.csv."""
    monkeypatch.chdir(tmp_path)
    street().save(tmp_path / "map.osm")
    log(drive((0, 0), (1500, 0))).to_csv("log.csv", index=False)
    return tmp_path


@pytest.fixture(scope="session")
def cassandra(_own_cache):
    with running("cassandra") as place:
        yield f"cassandra://127.0.0.1:{place.port}"


@pytest.fixture(scope="session")
def opensearch(_own_cache):
    with running("opensearch") as place:
        yield f"http://127.0.0.1:{place.port}"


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
        fixes = roadpulse.clean(spark.createDataFrame(joined(logs)))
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
        if code == 1:
            print(captured.err)
        return SimpleNamespace(code=code, out=captured.out, error=(captured.err.strip().splitlines() or [""])[-1])

    return run


@pytest.fixture(scope="session")
def chromium():
    path = os.environ.get("CHROMIUM") or next(filter(None, map(shutil.which, ("chromium", "google-chrome"))), None)
    if not path:
        lacking("Chromium is not on PATH or in CHROMIUM")
    return path
