"""A table of Spark's catalog, or a DataFrame, is an input. The store holds each of its rows once."""

import logging
from pathlib import Path

import pandas as pd
import pytest
from pyspark.sql import functions as F

import roadpulse
from roadpulse.core.errors import InputError
from roadpulse.core.progress import Progress
from roadpulse.core.settings import Settings
from roadpulse.pipeline.jobs import run_jobs
from roadpulse.readers.rows import ReadOptions
from roadpulse.stages.table_days import SparkTable, TableDays

from builders import drive, in_store, joined, log

KEY = ["vehicle_id", "time", "lon", "lat"]


def day(number, vehicle="car"):
    return log(drive((0, 0), (1500, 0), at=number * 86_400), vehicle)


def ingest(given):
    return run_jobs(["ingest"], [given], Settings(store="out", timezone="UTC"), Progress(quiet=True))


def assert_stored(*rows):
    stored, expected = (
        table[KEY].sort_values(KEY, ignore_index=True) for table in (in_store("out")("raw"), joined(rows))
    )
    pd.testing.assert_frame_equal(stored, expected, check_dtype=False)


@pytest.fixture
def save(spark, tiny):
    """Gives the table `positions` these rows."""
    Path("table").mkdir()
    columns = "vehicle_id string, time timestamp, lon double, lat double"
    spark.sql(f"CREATE TABLE positions ({columns}) USING parquet LOCATION '{tiny}/table'")

    def write(*rows):
        joined(rows).to_parquet("table/rows.parquet", coerce_timestamps="us")
        spark.catalog.refreshTable("positions")

    yield write
    spark.sql("DROP TABLE positions")


def test_a_run_reads_only_the_days_that_have_changed(save, caplog):
    save(day(0), day(1), day(2), day(2, "test"), day(2, "demo"), day(3))
    ingest("table:positions")

    # Day 0 and the start of day 1 expire. On day 3 a row comes late, and the times of the first and last are corrected.
    # Day 2 loses most of its rows.
    corrected = day(3)
    corrected.loc[[0, 15], "time"] += pd.to_timedelta([1, -1], "s")
    save(day(1)[3:], day(2), corrected, day(3, "late")[5:6], day(4))
    with caplog.at_level(logging.DEBUG, "roadpulse"):
        summary = ingest("table:default.positions")
    name = "table:spark_catalog.default.positions"
    read = [message for message in caplog.messages if message.startswith("Reading table:")]
    assert read == [f"Reading {name}/2024-03-0{date}." for date in (6, 7, 8, 9)]
    assert (summary["rows_in"], summary["files"]) == (81, 1)
    assert_stored(day(0), day(1), day(2), corrected, day(3, "late")[5:6], day(4))


@pytest.mark.long
def test_a_dataframe_adds_and_corrects_rows_and_deletes_none(spark, tiny):
    roadpulse.run(spark.createDataFrame(joined([day(0), day(0, "van")])), map="map.osm", store="out", quiet=True)
    moved = day(0).assign(lat=lambda rows: rows.lat + 1e-5)
    for rows in (moved, day(0, "bus"), moved):
        ingest(spark.createDataFrame(rows))
    assert_stored(moved, day(0, "van"), day(0, "bus"))
    assert roadpulse.remove("dataframe:", store="out", quiet=True)["removed"] == 48


@pytest.mark.parametrize(
    ("time", "days"),
    [
        ("unix_millis(time)", ["2024-03-05", "2024-03-06"]),
        ("date_format(time, 'yyyy-MM-dd HH:mm:ss')", ["2024-03-05", "2024-03-06"]),
        ("date_format(time, 'dd.MM.yyyy HH:mm:ss')", ["undated"]),
    ],
)
def test_the_days_of_times_that_are_no_timestamps(spark, time, days):
    rows = spark.createDataFrame(joined([day(0), day(1)])).withColumn("time", F.expr(time))
    table = TableDays(SparkTable("table:t", rows), ReadOptions().choice, window=None)
    assert [source.path for source in table.sources] == [f"table:t/{name}" for name in days]


def test_what_is_no_table_of_fixes_is_named(spark):
    causes = [
        ("table:nowhere", "Spark cannot read table:nowhere"),
        (spark.range(1), "the DataFrame has no vehicle_id column"),
        (day(0), "a name or a Spark DataFrame"),
        ([spark.range(1)] * 2, "one DataFrame at a time"),
    ]
    for given, cause in causes:
        with pytest.raises(InputError, match=cause):
            roadpulse.ingest(spark, given)
