"""Local files must give just what Spark's own cache and shuffle give."""

import ast
from contextlib import nullcontext

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from roadpulse.spark import local_files, outputs
from roadpulse.spark import shuffle as shuffling
from roadpulse.spark.local_files import local_folder, using_local_files
from roadpulse.spark.mapping import map_batches
from roadpulse.spark.outputs import collect, compute_tables
from roadpulse.spark.shuffle import shuffle

ORDER = [("id", "ascending"), ("n", "ascending"), ("mark", "descending")]
NUMBERS = pa.schema({"id": pa.int64()})


def partitions_of(frame):
    """The rows of each partition that has any, as Python steps get them."""
    schema = pa.schema({"rows": pa.string()})

    def describe(batches):
        yield pa.record_batch([[repr([tuple(row.values()) for b in batches for row in b.to_pylist()])]], schema=schema)

    return list(filter(None, (ast.literal_eval(rows) for (rows,) in map_batches(frame, describe, schema).collect())))


@pytest.mark.parametrize("way", ["spark", "files", "files, too large to sort", "files, too many tasks"])
def test_a_shuffle_keeps_each_key_together_and_in_order(spark, monkeypatch, way):
    monkeypatch.setattr(shuffling, "MOST_SORTED_ROWS", 5 if "sort" in way else 1000)
    monkeypatch.setattr(shuffling, "MOST_LOCAL_TASKS", 2 if "tasks" in way else 3)
    random = np.random.default_rng(1)
    rows = pd.DataFrame({"id": random.choice(["b", "a", "é", "Z", "ab", ""], 200), "n": random.integers(0, 9, 200)})
    marks = [("a", 3, 1), ("a", 3, 2), ("only here", 0, 1)]
    frames = spark.createDataFrame(rows).repartition(2), spark.createDataFrame(marks, "id string, n long, mark long")
    with nullcontext() if way == "spark" else using_local_files(spark):
        partitions = partitions_of(shuffle(*frames, key="id", order=ORDER, tasks=3))

    def place(row):
        return row[0].encode(), row[1], -(row[2] or 0)

    expected = sorted([*marks, *((name, n, None) for name, n in rows.to_numpy().tolist())], key=place)
    assert 1 < len(partitions) <= 3
    assert sum(map(len, partitions)) == len(expected)
    for own in partitions:
        ids = {row[0] for row in own}
        assert own == [row for row in expected if row[0] in ids]


@pytest.mark.parametrize("in_files", [False, True])
def test_tables_are_computed_once_and_no_tasks_rows_are_parted(spark, monkeypatch, tmp_path, in_files):
    monkeypatch.setattr(outputs, "TASK_BYTES", 1 << 30)

    def work(batches):
        for batch in batches:
            with (tmp_path / "calls").open("a") as calls:
                calls.write("x")
            yield {"all": pa.table(batch), "counts": {"rows": len(batch)}}

    with using_local_files(spark) if in_files else nullcontext():
        cached = compute_tables(spark.range(0, 12, 1, 4), work, all=NUMBERS, none=NUMBERS)
        assert cached.counts() == {"rows": 12}
        assert cached.collect("all")["id"].to_pylist() == list(range(12))
        assert (cached.table("none").count(), len(collect(cached.table("none"), NUMBERS))) == (0, 0)
        partitions = [[number for (number,) in own] for own in partitions_of(cached.table("all", tasks=2))]
        by_task = sorted(own[first : first + 3] for own in partitions for first in range(0, len(own), 3))
        assert (len(partitions), by_task) == (2, np.arange(12).reshape(4, 3).tolist())
        assert (tmp_path / "calls").read_text() == "xxxx"
        cached.release()


def test_no_file_is_left(spark):
    with using_local_files(spark):
        folder = local_folder()
        cached = compute_tables(spark.range(3), lambda batches: ({"all": pa.table(b)} for b in batches), all=NUMBERS)
        assert any(folder.iterdir())
        cached.release()
        assert not any(folder.iterdir())
        shuffle(spark.range(3), key="id")
    assert (folder.exists(), local_folder()) == (False, None)


def test_spark_carries_the_rows_where_executors_have_disks_of_their_own(spark, monkeypatch):
    monkeypatch.setattr(local_files, "is_local", lambda _: False)
    with using_local_files(spark):
        assert local_folder() is None
