"""A real standalone master, whose worker has a Python with nothing installed."""

import os
import subprocess
import sys
import venv
from pathlib import Path

import pyspark
import pytest

from roadpulse.stack.process import Daemon, Launch, is_listening

from servers import free_ports

SUBMIT = Path(__file__).parents[1] / "spark-submit.sh"
# Under this name each process finds its own working folder, so the executors cannot see the driver's files.
DRIVERS_DISK = "/proc/self/cwd"


@pytest.fixture(scope="module")
def master(tmp_path_factory):
    folder, home, (port, page, workers_page) = (
        tmp_path_factory.mktemp("spark"),
        Path(pyspark.__file__).parent,
        free_ports(3),
    )
    venv.create(folder / "bare")
    url, environment = (
        f"spark://127.0.0.1:{port}",
        {"SPARK_HOME": str(home), "SPARK_LOCAL_IP": "127.0.0.1", "PYTHONPATH": ""},
    )
    roles = {
        "master.Master": ["--port", port, "--webui-port", page],
        "worker.Worker": ["--cores", 2, "--memory", "2g", "--work-dir", folder, "--webui-port", workers_page, url],
    }
    daemons = [Daemon(role, folder / role) for role in roles]
    try:
        for daemon, options in zip(daemons, roles.values(), strict=True):
            command = [
                home / "bin/spark-class",
                f"org.apache.spark.deploy.{daemon.name}",
                "--host",
                "127.0.0.1",
                *options,
            ]
            launch = Launch(command, lambda: is_listening("127.0.0.1", port), environment)
            daemon.start(launch)
            daemon.wait_until(launch.answers, 120)
        yield url, folder / "bare/bin/python"
    finally:
        for daemon in daemons:
            daemon.stop()


def submit(*arguments, python=sys.executable):
    environment = {"ROADPULSE_PYTHON": sys.executable, "PYSPARK_PYTHON": str(python), "SPARK_LOCAL_IP": "127.0.0.1"}
    return subprocess.run(
        [SUBMIT, *arguments], env=os.environ | environment, capture_output=True, text=True, check=False
    )


@pytest.mark.skipif(sys.platform != "linux", reason="hides the driver's disk through /proc")
def test_executors_need_neither_the_checkout_nor_the_drivers_disk(tiny, master, cassandra):
    url, python = master
    files = f"{DRIVERS_DISK}/log.csv", "--map", f"{DRIVERS_DISK}/map.osm"
    run = submit(
        "run", "--master", url, *files, "--store", f"{cassandra}/submitted", "--executor-memory", "1g", python=python
    )
    assert "100.0% of moving fixes, in 3 traversals" in run.stdout, run.stderr[-3000:]
    run = submit("roads", *files[1:], "--master", url, "--store", f"{DRIVERS_DISK}/out", python=python)
    assert (run.returncode, "The executors cannot see" in run.stdout + run.stderr) == (2, True)


def test_a_job_runs_on_a_local_master_and_mistakes_are_named(tiny):
    assert "16 from 1 file" in submit("ingest", "log.csv", "--store", "out", "--master", "local[1]").stdout
    assert "JOB is a script, or one of: clean export" in submit("cleen").stderr
    assert "process list" in submit("clean", "--conf", "spark.cassandra.auth.password=x").stderr
