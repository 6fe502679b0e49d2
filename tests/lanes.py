"""`make test` runs in two processes. One runs every test that needs Spark, so only one Spark job runs at a time. The
other runs the rest: kernels, readers, the browser and the servers. Stores that both need are built once, and shared.
"""

import os

import pytest

from servers import eventually

# A test that asks for one of these starts Spark, in its own process or in another.
SPARK_FIXTURES = {"spark", "spark_master", "notebook_kernel"}
# Most tests of these need Spark. The others join them, so that each server starts once.
SPARK_FIXTURES |= {"opensearch", "elasticsearch"}
SHARED_STORES = ("street_store", "fleet", "town")
BUILD_PATIENCE_S = 900  # the first store waits for Spark's downloads and for the kernels to compile
IS_WAITING_LANE = pytest.StashKey[bool]()


def needs_spark(item):
    return bool(SPARK_FIXTURES.intersection(item.fixturenames) or item.get_closest_marker("starts_spark"))


def is_split(session):
    return int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", "1")) > 1 and any(map(needs_spark, session.items))


@pytest.hookimpl(tryfirst=True)  # before pytest-xdist reads the groups
def pytest_collection_modifyitems(items):
    for item in items:
        item.add_marker(pytest.mark.xdist_group("spark" if needs_spark(item) else "rest"))


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    item.config.stash[IS_WAITING_LANE] = not needs_spark(item) and is_split(item.session)


@pytest.fixture(autouse=True)
def _lane(request, monkeypatch):
    if request.config.stash[IS_WAITING_LANE]:
        monkeypatch.setattr("roadpulse.spark.session._launch_java", lambda _: pytest.fail("ask for the fixture spark"))
    elif is_split(request.session):
        for name in SHARED_STORES:  # first of all, as the other lane waits for them
            request.getfixturevalue(name)


@pytest.fixture(scope="session")
def common_folder(tmp_path_factory):
    """The same in both processes."""
    own = tmp_path_factory.getbasetemp()
    return own.parent if "PYTEST_XDIST_WORKER" in os.environ else own


def shared_store(request, build):
    """A folder that `build` has filled, in this process if it has Spark, or else in the other."""
    folder = request.getfixturevalue("common_folder") / request.fixturename
    ended = folder.with_suffix(".ended")
    if request.config.stash[IS_WAITING_LANE]:
        eventually(ended.exists, BUILD_PATIENCE_S)
        return folder
    try:
        request.getfixturevalue("spark")
        folder.mkdir()
        build(folder)
    finally:
        ended.touch()
    return folder
