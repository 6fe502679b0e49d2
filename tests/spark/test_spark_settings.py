"""What the user has set in Spark stays, wherever it was set; and rows that are kept survive their executor."""

import shlex
from pathlib import Path
from types import SimpleNamespace

import pytest

from roadpulse.core.errors import SettingsError
from roadpulse.core.progress import Progress
from roadpulse.core.settings import Settings
from roadpulse.pipeline.run import Run
from roadpulse.spark import class_archive, early_start
from roadpulse.spark.lineage import materialized
from roadpulse.spark.properties import (
    SHUFFLE_PARTITIONS,
    configured,
    inherited_properties,
    own_partitions,
    properties_of,
    submit_parser,
)
from roadpulse.spark.session import CONNECTOR, launch_properties, own_defaults, shuffle_tasks
from roadpulse.spark.submit import build_command

USERS = {
    "spark.master": "local[1]",
    "spark.driver.memory": "5g",
    "spark.driver.maxResultSize": "1g",
    "spark.sql.adaptive.coalescePartitions.enabled": "true",
    SHUFFLE_PARTITIONS: "7",
}
AS_CONF = [word for key, value in USERS.items() for word in ("--conf", f"{key}={value}")]


@pytest.fixture
def conf_file(tmp_path, monkeypatch):
    monkeypatch.setattr("roadpulse.spark.submit.pack_environment", lambda: tmp_path / "packages.tar")
    monkeypatch.setenv("SPARK_CONF_DIR", str(tmp_path))
    return tmp_path / "spark-defaults.conf"


def submitted(*arguments):
    """The properties on the command line, the job's own arguments, and the variables."""
    command, environment = build_command(Path("run.py"), list(map(str, arguments)))
    options, others = submit_parser().parse_known_args(command)
    return properties_of(options), others[others.index("run.py") + 1 :], environment


@pytest.mark.parametrize("way", ["spark-defaults.conf", "PYSPARK_SUBMIT_ARGS"])
def test_a_session_that_we_start_hides_no_property_of_the_user(conf_file, monkeypatch, way):
    if way == "spark-defaults.conf":
        conf_file.write_text("# ours\n" + "".join(f"{key} {value}\n" for key, value in USERS.items()))
    else:
        monkeypatch.setenv(way, " ".join([*AS_CONF, "pyspark-shell"]))
    inherited = inherited_properties()
    ours = own_defaults(inherited) | launch_properties({}, inherited, cassandra=False)
    assert (inherited, ours.keys() & USERS.keys(), ours["spark.ui.enabled"]) == (USERS, set(), "false")


def test_the_users_garbage_collector_is_the_only_one():
    assert "spark.driver.defaultJavaOptions" not in own_defaults({"spark.driver.extraJavaOptions": "-XX:+UseG1GC"})
    is_unoptimised = [
        "TieredStop" in own_defaults({}, brief=brief)["spark.driver.defaultJavaOptions"] for brief in (False, True)
    ]
    assert is_unoptimised == [False, True]


def test_java_writes_its_archive_of_classes_once_and_only_a_whole_one_is_used(tmp_path, monkeypatch):
    monkeypatch.setenv("ROADPULSE_CACHE", str(tmp_path / "a cache"))

    def options(*, brief):
        given = shlex.split(own_defaults({}, brief=brief)["spark.driver.defaultJavaOptions"])
        return dict(option.split("=") for option in given if "Archive" in option)

    monkeypatch.setattr(class_archive, "java_description", lambda: "OpenJDK 64-Bit Server VM (mixed mode)")
    assert options(brief=True) == {}, "this Java would refuse to start"
    monkeypatch.setattr(class_archive, "java_description", lambda: "OpenJDK 64-Bit Server VM (mixed mode, sharing)")
    with monkeypatch.context() as patch:
        patch.setenv("HADOOP_CONF_DIR", str(Path(__file__).parent))
        assert options(brief=True) == {}, "Java would fail to write it"
    assert options(brief=False) == {}
    archive = Path(options(brief=True)["-XX:ArchiveClassesAtExit"])
    archive.write_bytes(bytes(100) + b"classes, and no header yet")
    assert options(brief=True) == {"-XX:ArchiveClassesAtExit": str(archive)}
    archive.write_bytes(b"a header and classes")
    assert options(brief=True) == options(brief=False) == {"-XX:SharedArchiveFile": str(archive)}


def test_spark_starts_early_only_if_the_kind_of_session_is_certain(tmp_path, monkeypatch):
    monkeypatch.setattr(early_start, "start_spark", lambda _, brief: "brief" if brief else "lasting")
    monkeypatch.setattr(early_start, "SMALL_RUN_BYTES", 10)
    monkeypatch.setattr(early_start, "has_class_archive", lambda: True)
    monkeypatch.setattr(early_start, "SparkContext", SimpleNamespace(_gateway=None))
    for name in ("a.csv", "b.csv"):
        (tmp_path / name).write_text("123456")

    def started(*inputs, store=tmp_path):
        starting = early_start.start_early(list(map(str, inputs)), Settings(store=str(store)))
        return starting and starting.result()

    assert started(tmp_path / "a.csv") == "brief"
    assert started(tmp_path, store=tmp_path / "new") == "lasting"
    assert started(tmp_path) is None, "the store may have all but a small file"
    assert started(tmp_path / "a.csv", store="cassandra://host/keyspace") is None
    assert started(tmp_path / "a.csv", "cassandra://host/keyspace/table") is None
    assert started() is None


def test_a_submitted_job_hides_no_property_of_the_user(conf_file):
    assert submitted(*AS_CONF)[0].items() >= USERS.items()
    assert submitted("--driver-memory", "6g", "--spark", "spark.driver.memory=4g")[0]["spark.driver.memory"] == "6g"
    conf_file.write_text("spark.driver.maxResultSize=1g\nspark.jars.packages a:b:1,\\\n  c:d:2\nspark.secret hush")
    properties, _, _ = submitted("--store", "cassandra://a/k")
    assert properties["spark.jars.packages"] == f"{CONNECTOR},a:b:1,c:d:2"
    assert not {"spark.driver.maxResultSize", "spark.secret"} & properties.keys()


def test_cluster_mode_takes_the_drivers_files_along_and_leaves_no_result_in_its_container(conf_file, tiny):
    cluster = "--master", "yarn", "--deploy-mode", "cluster"
    properties, arguments, environment = submitted(*cluster, "--store", "/mnt/out", "--map", tiny / "map.osm")
    assert (properties["spark.files"], arguments[-1]) == ((tiny / "map.osm").as_uri(), "--map=map.osm")
    assert "PYSPARK_DRIVER_PYTHON" not in environment
    properties, _, _ = submitted(*cluster, "--conf", "spark.executor.memoryOverheadFactor=0.5")
    assert [key for key in properties if key.endswith("memoryOverhead")] == ["spark.driver.memoryOverhead"]
    for outputs in (["--store", "out"], ["--store", "/mnt/out", "--output", "page.html"]):
        with pytest.raises(SettingsError, match=f"{outputs[-2]}: in cluster mode, {outputs[-1]} would be deleted"):
            submitted(*cluster, *outputs)


def test_a_run_sizes_only_its_own_partitions_and_leaves_the_session_as_it_was(spark, tmp_path):
    def during_run(**settings):
        with Run(Settings(store=str(tmp_path), **settings), Progress(quiet=True), spark) as run:
            run.size_partitions(1_000_000)
            run.size_partitions(5_000_000)
            return shuffle_tasks(spark), spark.conf.get(merging)

    merging = "spark.sql.adaptive.coalescePartitions.enabled"
    with configured(spark, {SHUFFLE_PARTITIONS: "7", merging: "true"}):
        assert during_run() == (7, "true")
    with configured(spark, {**own_partitions(3), merging: "true"}):
        spark.conf.unset(merging)
        assert during_run() == (10, "false")
        assert during_run(spark={SHUFFLE_PARTITIONS: "5"}) == (5, "false")
        assert (shuffle_tasks(spark), spark.conf.get(merging, None)) == (3, None)


def test_materialized_rows_that_are_lost_are_computed_again(spark):
    def kept():
        return dict(spark.sparkContext._jsc.getPersistentRDDs())

    others = kept()
    rows = materialized(spark.range(3).selectExpr("id * 2 AS twice"))
    first = rows.collect()
    (own,) = (rdd for number, rdd in kept().items() if number not in others)
    own.unpersist(True)
    assert [row.twice for row in rows.collect()] == [row.twice for row in first] == [0, 2, 4]
