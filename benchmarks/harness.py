"""What the benchmarks share: where the reference data lie, and how a command is measured."""

import contextlib
import os
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import NamedTuple

import psutil
import pyspark
from pyspark.sql import SparkSession

import roadpulse
from roadpulse.core.progress import Progress
from roadpulse.stack import control
from roadpulse.stack.process import Daemon, Launch, is_listening
from roadpulse.stack.servers import ServerSetup

SHARED = Path(os.environ.get("ROADPULSE_SHARED", Path(__file__).resolve().parents[2] / "shared"))
DATA = SHARED / "data"
ROADPULSE = [sys.executable, "-m", "roadpulse"]
CQL_PORT, GOSSIP_PORT = 19042, 17000
CASSANDRA = f"cassandra://127.0.0.1:{CQL_PORT}"


class Measured(NamedTuple):
    seconds: float
    peak_gb: float  # resident, summed over the command and all that it started
    driver_gb: float  # of the command's own Python process
    worker_gb: float  # of the largest Python worker
    output: str


def require_shared() -> None:
    if not (SHARED / "bench").is_dir():
        print(f"Skipped: the reference data are not at {SHARED}. Set ROADPULSE_SHARED.")
        raise SystemExit(0)
    sys.dont_write_bytecode = True
    sys.path.append(str(SHARED / "bench"))


def measure(command: Sequence[str | Path]) -> Measured:
    started, peak, own, worker = time.monotonic(), 0, 0, 0
    environment = os.environ | {"PYSPARK_PYTHON": sys.executable}
    with psutil.Popen(list(map(str, command)), stdout=subprocess.PIPE, text=True, env=environment) as process:
        while process.poll() is None:
            with contextlib.suppress(psutil.Error):
                sizes = {member: member.memory_info().rss for member in (process, *process.children(recursive=True))}
                peak, own = max(peak, sum(sizes.values())), max(own, sizes.pop(process))
                worker = max([worker, *(size for member, size in sizes.items() if "python" in member.name())])
            with contextlib.suppress(psutil.TimeoutExpired):
                process.wait(0.5)
        if process.returncode:
            raise SystemExit(f"{' '.join(map(str, command))} failed.")
        return Measured(time.monotonic() - started, peak / 1e9, own / 1e9, worker / 1e9, process.stdout.read())


def print_table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    for row in (header, ["---"] * len(header), *rows):
        print(f"| {' | '.join(map(str, row))} |")
    print(flush=True)


def session() -> SparkSession:
    """One for all sections, with the connector if this Spark can have it."""
    return roadpulse.start_spark(cassandra=pyspark.__version__.startswith("3.5."))


@contextmanager
def running(name: str, place: ServerSetup) -> Iterator[psutil.Process]:
    control.up({name: place}, Progress(quiet=True))
    try:
        yield Daemon(name, place.folder).process()
    finally:
        control.down({name: place})


def cassandra_in(work: Path) -> AbstractContextManager[psutil.Process]:
    return running("cassandra", ServerSetup(work / "cassandra", CQL_PORT, GOSSIP_PORT))


@contextmanager
def spark_daemon(work: Path, role: str, host: str, ready_port: int, *options: object) -> Iterator[None]:
    """A master or a worker of a standalone cluster. It is ready once it listens on `ready_port`."""
    home, daemon = Path(pyspark.__file__).parent, Daemon(role, work / f"{role}-{host}")
    environment = {
        "SPARK_HOME": str(home),
        "SPARK_LOCAL_IP": host,
        "SPARK_LOCAL_HOSTNAME": host,
        "SPARK_DAEMON_MEMORY": "256m",
    }
    command = [home / "bin/spark-class", f"org.apache.spark.deploy.{role}", "--host", host, *options]
    launch = Launch(command, lambda: is_listening(host, ready_port), environment)
    daemon.start(launch)
    try:
        daemon.wait_until(launch.answers, 120)
        yield
    finally:
        daemon.stop()


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def started(*command: object) -> Iterator[None]:
    with subprocess.Popen(list(map(str, command)), stdout=sys.stderr) as process:
        try:
            yield
        finally:
            process.terminate()


def wait_until(check: Callable[[], object], patience_s: float = 300) -> None:
    deadline = time.monotonic() + patience_s
    while not check():
        if time.monotonic() > deadline:
            raise SystemExit("What was awaited never came.")
        time.sleep(0.2)
