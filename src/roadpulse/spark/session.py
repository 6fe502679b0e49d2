"""Start Spark or join the running session, and move small tables between Spark and the driver."""

import logging
import math
import os
import re
import shlex
import signal
import sys
import tempfile
import threading
import warnings
from collections.abc import Mapping
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyspark
from pyspark import SparkConf, SparkContext
from pyspark.java_gateway import launch_gateway
from pyspark.sql import DataFrame, SparkSession

from roadpulse.core import buckets
from roadpulse.core.errors import SettingsError, SetupError
from roadpulse.spark.class_archive import class_archive_options
from roadpulse.spark.connect import default_parallelism, is_connect
from roadpulse.spark.java import java_problem, java_version
from roadpulse.spark.mapping import map_batches, task_numbers
from roadpulse.spark.properties import (
    SHUFFLE_PARTITIONS,
    SQL_DEFAULTS,
    configured,
    inherited_properties,
    is_set_by_user,
    launch_defaults,
    own_partitions,
    sql_properties,
)

# The assembly, because the plain artifact fails to resolve where Maven has left a POM without its jar.
CONNECTOR = "com.datastax.spark:spark-cassandra-connector-assembly_2.12:3.5.1"
CONNECTOR_EXTENSIONS = "com.datastax.spark.connector.CassandraSparkExtensions"
PARTITION_ROWS = 500_000
SMALL_RUN_BYTES = 16 << 20  # of input files, for which a brief session is the quicker
# Without Java's optimising compiler, which takes a fifth of a small run. The option would also shrink the code cache.
BRIEF_JAVA = ("-XX:TieredStopAtLevel=1", "-XX:ReservedCodeCacheSize=256m")
# That compiler waits thirty times as long as usual, so it takes up the loops over rows but not Spark's planning.
LASTING_JAVA = (
    "-XX:Tier4InvocationThreshold=150000", "-XX:Tier4MinInvocationThreshold=18000",
    "-XX:Tier4CompileThreshold=450000", "-XX:Tier4BackEdgeThreshold=1200000",
)  # fmt: skip
JAVA_NAMES = (
    "functions", "PythonUtils", "PythonRDD", "SimplePythonFunction", "SparkSession",
    "org.apache.spark.sql.execution.python.UserDefinedPythonFunction", "org.apache.spark.storage.StorageLevel",
)  # fmt: skip
SECRET_KEY = r"(?i)(password|secret|secret[._-](access[._-])?key|api[._-]?key|token)$|\.account\.key\."
log_file: Path | None = None  # where the output of Java goes, if this process started it


def start_spark(
    properties: Mapping[str, str] | None = None, *, cassandra: bool = False, s3: bool = False, brief: bool = False
) -> SparkSession:
    """Return a Spark session: the active one, spark-submit's, or a new local one whose log goes to a file.

    `properties` are Spark's own, `cassandra` adds the Cassandra connector, and `s3` that for s3a://, set up by the
    AWS_* variables. A `brief` session starts sooner, but is slower on many rows. None of them changes an active
    session. With the property `spark.remote` or the variable SPARK_REMOTE, the session is one of Spark Connect.

    Example:
        spark = roadpulse.start_spark({"spark.driver.memory": "8g"})
    """
    if session := SparkSession.getActiveSession():
        return session
    given = properties or {}
    if "spark.remote" in given or "SPARK_REMOTE" in os.environ:
        return _join(given)
    if "PYSPARK_GATEWAY_PORT" in os.environ:  # spark-submit has started Java
        session = _join(given)
        if not is_set_by_user(session, "spark.log.level"):
            session.sparkContext.setLogLevel("WARN")
        return _with_cached_java_names(session)
    check_java()
    warnings.filterwarnings("ignore", "PySpark does not yet fully support pandas")  # the little that we use is tested
    os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
    inherited = inherited_properties()
    settings = own_defaults(inherited | dict(given), brief=brief)
    settings |= launch_properties(given, inherited, cassandra=cassandra, s3=s3)
    try:
        if not SparkContext._gateway:
            _launch_java(settings)
        return _with_cached_java_names(SparkSession.builder.config(map=dict(settings)).getOrCreate())
    except Exception as failure:
        raise SetupError(f"Spark did not start; its log is {log_file}.") from failure


def _join(given: Mapping[str, str]) -> SparkSession:
    """Return a session of a Spark that another has started. Only then do its properties show."""
    session = SparkSession.builder.config(map=dict(given)).getOrCreate()
    for key, value in sql_properties(session, {}).items():
        session.conf.set(key, value)
    return session


def launch_properties(
    given: Mapping[str, str], installed: Mapping[str, str], *, cassandra: bool, s3: bool = False
) -> dict[str, str]:
    """Return the properties for Java's command line: our defaults, those given, and the connectors'.

    `installed` are those that Spark finds by itself, and that our defaults must not hide.
    """
    for key in given:
        if re.search(SECRET_KEY, key):
            raise SettingsError(
                f"{key} would show in the process list; use ROADPULSE_CASSANDRA_PASSWORD and its like, "
                "or Spark's own spark-defaults.conf."
            )
    users = {**installed, **given}
    properties = {key: value for key, value in launch_defaults().items() if key not in users} | dict(given)
    packages = []
    if cassandra:
        require_spark_3()
        packages.append(CONNECTOR)
        extensions = [CONNECTOR_EXTENSIONS, users.get("spark.sql.extensions")]
        properties["spark.sql.extensions"] = ",".join(filter(None, extensions))
    if s3:
        properties |= {key: value for key, value in buckets.spark_properties().items() if key not in users}
        if not any("hadoop-aws" in value for value in users.values()):
            packages.append(buckets.spark_package())
    if packages:
        properties["spark.jars.packages"] = ",".join(filter(None, [*packages, users.get("spark.jars.packages")]))
        mirror = os.environ.get("ROADPULSE_IVY_SETTINGS")
        if mirror and "spark.jars.ivySettings" not in users:
            properties["spark.jars.ivySettings"] = mirror
    return properties


def check_java() -> None:
    """Raise SetupError unless there is a Java that can run the installed Spark."""
    spark_major = int(pyspark.__version__.split(".")[0])
    if problem := java_problem(java_version(), spark_major):
        raise SetupError(problem)


def require_spark_3() -> None:
    """Raise SetupError unless Spark is 3.5, the only version that the Cassandra connector supports."""
    if not pyspark.__version__.startswith("3.5."):
        raise SetupError(
            f"The Cassandra connector does not support Spark {pyspark.__version__}: "
            "with Java 17, run pip install 'pyspark==3.5.*' cassandra-driver."
        )


def _with_cached_java_names(spark: SparkSession) -> SparkSession:
    """PySpark looks these up in all of Java's archives for each column that it makes: a quarter of a small run."""
    for dotted_name in JAVA_NAMES:
        package = spark._jvm
        for name in dotted_name.split("."):
            member = getattr(package, name)
            setattr(package, name, member)
            package = member
    return spark


def interrupt_plainly() -> None:
    """Let Ctrl-C raise KeyboardInterrupt and print nothing, in a process whose end will stop Spark anyway.

    PySpark's own handler calls Java in the middle of another call, which turns the interrupt into a failure.
    """
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGINT, signal.default_int_handler)
    logging.getLogger().addFilter(_is_not_from_py4j)


def _is_not_from_py4j(record: logging.LogRecord) -> bool:
    return "py4j" not in record.pathname


def local_memory() -> str:
    """Return the memory for a local driver, such as "8g": a gigabyte for each core, and at least three."""
    return f"{max(3, os.cpu_count() or 1)}g"


def own_defaults(users: Mapping[str, str], *, brief: bool = False) -> dict[str, str]:
    """Return the properties for a session that we start ourselves, without those that are among the `users`."""
    defaults = SQL_DEFAULTS | {
        "spark.app.name": "roadpulse",
        "spark.master": "local[*]",
        "spark.driver.memory": local_memory(),
        "spark.ui.enabled": "false",
    }
    if SHUFFLE_PARTITIONS not in users:
        defaults |= own_partitions(os.cpu_count() or 1)
    # Java refuses two collectors, and some mixes of options for its archives.
    if not re.search(r"\+Use\w+GC|-Xshare|Archive", users.get("spark.driver.extraJavaOptions", "")):
        collector = "-XX:+UseParallelGC"  # a batch job has no use for short pauses
        options = [collector, *(BRIEF_JAVA if brief else LASTING_JAVA), *class_archive_options(may_write=brief)]
        defaults["spark.driver.defaultJavaOptions"] = shlex.join(options)
    if is_local(users.get("spark.master", "local")):
        defaults |= {"spark.driver.host": "127.0.0.1", "spark.driver.bindAddress": "127.0.0.1"}
        if os.environ.get("PYSPARK_PYTHON", sys.executable) == sys.executable:
            defaults["spark.python.daemon.module"] = "roadpulse.stages.worker"
    return {key: value for key, value in defaults.items() if key not in users}


def _launch_java(properties: Mapping[str, str]) -> None:
    """Do as PySpark would, but send the output of Java and its workers to a log."""
    global log_file  # noqa: PLW0603 - there is one Java for each process
    with tempfile.NamedTemporaryFile(prefix="roadpulse-spark-", suffix=".log", delete=False) as log:
        log_file = Path(log.name)
        gateway = launch_gateway(SparkConf().setAll(list(properties.items())), {"stdout": log, "stderr": log})
    SparkContext._ensure_initialized(gateway=gateway)


def to_pandas(frame: DataFrame) -> pd.DataFrame:
    """Collect a DataFrame on the driver, through Arrow. Use it only for tables no larger than the map.

    Example:
        limits = to_pandas(segments.select("segment_id", "free_kmh"))
    """
    with (
        configured(frame.sparkSession, {"spark.sql.execution.arrow.pyspark.enabled": "true"}),
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("ignore", "toPandas attempted")  # it repeats the whole trace of the error that follows
        rows: pd.DataFrame = frame.toPandas()
    rows.attrs.clear()  # Spark Connect puts its metrics there, and Arrow warns of them
    return rows


def from_arrow(spark: SparkSession, rows: pa.Table) -> DataFrame:
    """Return a small Arrow table as a DataFrame of one partition.

    Example:
        slots = from_arrow(spark, pa.table({"slot": [0, 1]}))
    """
    return map_batches(task_numbers(spark, 1), lambda _: rows.to_batches(), rows.schema)


def is_seen_by_executors(spark: SparkSession, path: Path) -> bool:
    """Return whether the executors all have a file or folder under this path."""
    if not is_connect(spark) and is_local(str(spark.sparkContext.master)):
        return True
    tasks = 4 * default_parallelism(spark)
    schema = pa.schema({"is_seen": pa.bool_()})
    seen = map_batches(task_numbers(spark, tasks), lambda _: [pa.record_batch({"is_seen": [path.exists()]})], schema)
    return all(row.is_seen for row in seen.collect())


def is_local(master: str) -> bool:
    """Return whether a master runs its tasks in the driver's own Java.

    >>> is_local("local[4]"), is_local("local-cluster[2,1,1024]")
    (True, False)
    """
    return master.partition("[")[0] == "local"


def shuffle_tasks(spark: SparkSession) -> int:
    """Return the number of partitions that a shuffle makes in this session."""
    partitions = str(spark.conf.get(SHUFFLE_PARTITIONS))
    return int(partitions) if partitions.isdigit() else default_parallelism(spark)  # Databricks also takes "auto"


def partitions_for(spark: SparkSession, rows: int) -> int:
    """Return a number of partitions for this many rows: a multiple of the cores, with at most PARTITION_ROWS each.

    Example:
        partitions_for(spark, 5_000_000)  # 12 on four cores
    """
    cores = default_parallelism(spark)
    rounds = math.ceil(rows / (cores * PARTITION_ROWS))
    return cores * max(rounds, 1)


def root_cause(problem: Exception) -> str:
    """Return one line for a trace that may run through Java and a Python worker: our own error, or else the last one.

    >>> root_cause(RuntimeError("roadpulse.core.errors.InputError: The log is empty."))
    'The log is empty.'
    >>> root_cause(RuntimeError("Caused by: java.io.IOException: No space left"))
    'java.io.IOException: No space left'
    """
    trace = str(problem)
    if ours := re.search(r"roadpulse\.core\.errors\.\w+: (.+)", trace):
        return ours[1]
    errors = re.findall(r"^(?:Caused by: |: )?([\w.]+(?:Error|Exception): .+)$", trace, re.MULTILINE)
    return errors[-1] if errors else f"{type(problem).__name__}: {trace.strip()[:300]}"
