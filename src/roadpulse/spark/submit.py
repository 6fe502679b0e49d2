"""Run a job through spark-submit, with the properties and the Python packages that its executors need.

`spark-submit.sh` runs this module.
"""

import argparse
import hashlib
import importlib.metadata
import os
import re
import subprocess
import sys
import sysconfig
import tarfile
import uuid
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path

import pyspark
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from roadpulse.core.cache import cache_folder
from roadpulse.core.errors import RoadpulseError, SettingsError
from roadpulse.core.settings import Settings
from roadpulse.core.values import parse_pairs
from roadpulse.spark.session import check_java, launch_properties, local_memory

# The options of spark-submit that are passed on unchanged.
SPARK_OPTIONS = """master deploy-mode name jars repositories exclude-packages py-files files properties-file queue
    driver-memory driver-cores driver-java-options executor-memory executor-cores total-executor-cores num-executors
    principal keytab proxy-user"""
# Spark brings pyspark and py4j itself, and only the driver uses the others.
NOT_SHIPPED = {"pyspark", "py4j", "pydeck", "matplotlib", "fastapi", "uvicorn", "paho-mqtt", "prometheus-client"}
# The properties that `build_command` reads or sets.
LAUNCH_KEYS = (
    "spark.master", "spark.driver.memory", "spark.jars.packages", "spark.sql.extensions", "spark.archives",
    "spark.executorEnv.PYTHONPATH",
)  # fmt: skip
UNPACKED = "roadpulse-packages"  # the folder into which each executor unpacks the packages
PACKAGE = Path(str(files("roadpulse")))


def build_command(job: Path, arguments: Sequence[str]) -> tuple[list[str], dict[str, str]]:
    """Return the spark-submit command for a job, and the variables to add to its environment.

    In `arguments`, Spark's options may stand anywhere among the job's own.

    Example:
        command, environment = build_command(Path("job.py"), ["--master", "yarn", "--store", "out"])
    """
    spark_options, job_arguments = _spark_parser().parse_known_args(arguments)
    if spark_options.deploy_mode == "cluster":
        raise SettingsError("The driver reads the map and writes the report here, so --deploy-mode must be client.")
    properties = _properties_for(spark_options, job_arguments)

    environment = {"PYSPARK_DRIVER_PYTHON": sys.executable, "PYSPARK_PYTHON": sys.executable}
    if _is_local(spark_options.master or properties.get("spark.master")):
        properties.setdefault("spark.driver.memory", local_memory())  # --driver-memory still wins
    else:
        environment["PYSPARK_PYTHON"] = os.environ.get("PYSPARK_PYTHON", f"python3.{sys.version_info.minor}")
        users_archives = spark_options.archives or properties.get("spark.archives")
        archives = [users_archives, f"{pack_environment().as_uri()}#{UNPACKED}"]
        properties["spark.archives"] = ",".join(filter(None, archives))
        python_path = [UNPACKED, properties.get("spark.executorEnv.PYTHONPATH")]
        properties["spark.executorEnv.PYTHONPATH"] = os.pathsep.join(filter(None, python_path))
    spark_home = Path(os.environ.get("SPARK_HOME") or Path(pyspark.__file__).parent)
    environment["SPARK_HOME"] = str(spark_home)

    command = [str(spark_home / "bin/spark-submit")]
    for name in SPARK_OPTIONS.split():
        if value := getattr(spark_options, name.replace("-", "_")):
            command.append(f"--{name}={value}")
    for key, value in properties.items():
        command += ["--conf", f"{key}={value}"]
    return [*command, str(job), *job_arguments], environment


def _properties_for(spark_options: argparse.Namespace, job_arguments: Sequence[str]) -> dict[str, str]:
    """Merge the Spark properties. --conf wins over the job's settings, and those over --properties-file."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    parser.add_argument("--config")
    parser.add_argument("--store")
    parser.add_argument("--spark", action="append")
    job_options, _ = parser.parse_known_args(job_arguments)
    settings = Settings.load(**vars(job_options))

    given = _launch_keys_in(spark_options.properties_file)
    given.update(settings.spark or {})
    given.update(parse_pairs(spark_options.conf))
    if spark_options.packages:
        given["spark.jars.packages"] = spark_options.packages
    uses_cassandra = any("cassandra://" in word for word in [*job_arguments, settings.store or ""])
    return launch_properties(given, cassandra=uses_cassandra)


def pack_environment() -> Path:
    """Return a tar archive of roadpulse and the packages that it needs. It is made again only when they change."""
    distributions = _needed_distributions()
    sources = sorted(file for file in PACKAGE.rglob("*") if file.is_file() and "__pycache__" not in file.parts)
    versions = sorted((distribution.name, distribution.version) for distribution in distributions)
    identity = hashlib.sha256(b"".join(map(Path.read_bytes, sources)))
    identity.update(repr([sysconfig.get_config_var("SOABI"), versions]).encode())
    archive = cache_folder("environments") / f"packages-{identity.hexdigest()[:16]}.tar"
    if archive.exists():
        return archive

    draft = archive.with_name(f"{uuid.uuid4().hex}.part")
    with tarfile.open(draft, "w", dereference=True) as packed:
        for source in sources:
            packed.add(source, Path("roadpulse", source.relative_to(PACKAGE)))
        for distribution in distributions:
            for file in distribution.files or ():
                is_script_or_test = ".." in file.parts or "tests" in file.parts
                if not is_script_or_test and Path(file.locate()).is_file():
                    packed.add(file.locate(), file)
    oldest_first = sorted(archive.parent.glob("*.tar"), key=lambda path: path.stat().st_mtime)
    for earlier in oldest_first[:-1]:  # a running job may still use the newest
        earlier.unlink()
    draft.replace(archive)
    return archive


def _needed_distributions() -> list[importlib.metadata.Distribution]:
    found: dict[str, importlib.metadata.Distribution] = {}
    waiting = list(importlib.metadata.requires("roadpulse") or ())
    while waiting:
        needed = Requirement(waiting.pop())
        name = canonicalize_name(needed.name)
        if name in found or name in NOT_SHIPPED:
            continue
        if needed.marker and not needed.marker.evaluate({"extra": "cassandra"}):
            continue
        for distribution in importlib.metadata.distributions(name=name):  # an extra may be absent
            found.setdefault(name, distribution)
            waiting += distribution.requires or ()
    return list(found.values())


def _spark_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("spark-submit.sh", add_help=False, allow_abbrev=False)
    for name in (*SPARK_OPTIONS.split(), "packages", "archives"):
        parser.add_argument(f"--{name}")
    parser.add_argument("--conf", "-c", action="append", default=[])
    return parser


def _launch_keys_in(file: str | None) -> dict[str, str]:
    """Return the file's properties that we read or would override. The rest may be secret, and stay in the file."""
    try:
        lines = Path(file).read_text("utf-8-sig").splitlines() if file else []
    except (OSError, UnicodeError) as problem:
        raise SettingsError(f"--properties-file: cannot read {file}.") from problem
    pairs = (re.fullmatch(r"\s*([\w.]+)\s*[=:\s]\s*(.*?)\s*", line) for line in lines)
    keys = {*LAUNCH_KEYS, *launch_properties({}, cassandra=False)}
    return {pair[1]: pair[2] for pair in pairs if pair and pair[1] in keys}


def _is_local(master: str | None) -> bool:
    if master:
        return master.partition("[")[0] == "local"
    # With no master named, a Spark installation's own settings may still name one.
    return "SPARK_HOME" not in os.environ and "MASTER" not in os.environ


def main(arguments: Sequence[str]) -> int:
    """Submit the job whose file is the first argument, and return its exit status, or 2 for a wrong setting."""
    try:
        check_java()
        command, environment = build_command(Path(arguments[0]), arguments[1:])
    except (RoadpulseError, argparse.ArgumentError) as problem:
        print(f"roadpulse: {problem}", file=sys.stderr)
        return 2
    return subprocess.run(command, env=os.environ | environment, check=False).returncode


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
