"""Run Python over a DataFrame's Arrow batches, and fuse two such steps so that Java does not come between them.

Spark turns every batch into rows and back again, which costs more than most of our kernels do. So a DataFrame that
came from batches remembers its origin, and a step that is put straight on top of it runs in that same Python function.
"""

import gc
import sys
import zipimport
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple
from weakref import WeakKeyDictionary

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.pandas.types import from_arrow_schema

from roadpulse.spark.columns import escaped

Batches = Iterable[pa.RecordBatch]
Work = Callable[[Batches], Batches]


class Origin(NamedTuple):
    """How a DataFrame was made: by running `work` on the batches of `frame`.

    `work` is also told which columns are wanted, and may leave out the others.
    """

    frame: DataFrame
    work: Callable[[Batches, Sequence[str]], Batches]


_origins: WeakKeyDictionary[DataFrame, Origin] = WeakKeyDictionary()


def with_origin(frame: DataFrame, origin: Origin) -> DataFrame:
    """Remember how `frame` was made, so that `map_batches` can fuse with that step, and return `frame`.

    Example:
        rows = with_origin(spark.read.parquet(folder), Origin(tasks, read_files_in_python))
    """
    _origins[frame] = origin
    return frame


def origin_of(frame: DataFrame) -> Origin | None:
    """Return how Python can make the frame's rows, or None if they have to come from Java."""
    return None if frame.is_cached else _origins.get(frame)


def select_columns(frame: DataFrame, names: Sequence[str]) -> DataFrame:
    """Return these columns of the frame. Unlike `select`, this lets the next step fuse with the frame's origin.

    Example:
        positions = select_columns(fixes, ["lon", "lat"])
    """
    selected = frame.select(*map(escaped, names))
    origin = origin_of(frame)
    return with_origin(selected, origin) if origin else selected


def task_numbers(spark: SparkSession, tasks: int) -> DataFrame:
    """Return a partition for each task, with its number as the one row of the column `id`."""
    numbers = spark.range(0, tasks, 1, numPartitions=max(tasks, 1))
    return with_origin(numbers.alias("tasks"), Origin(numbers, lambda batches, _: batches))


def map_batches(frame: DataFrame, work: Work, schema: pa.Schema, columns: Sequence[str] | None = None) -> DataFrame:
    """Return the rows that `work` makes from each partition's batches, like `mapInArrow`.

    `work` gets the named columns, or all of them, and must yield batches of `schema`.

    Example:
        def count_rows(batches):
            yield pa.record_batch({"rows": [sum(map(len, batches))]})

        sizes = map_batches(fixes, count_rows, pa.schema({"rows": pa.int64()}), ["vehicle_id"])
    """
    names = list(columns or frame.columns)
    # The functions below go to the executors, so they must not refer to a DataFrame.
    source, earlier_work = origin_of(frame) or _through_java(frame, names)

    def fused_work(batches: Batches, _: Sequence[str] = ()) -> Batches:
        return work(batch.select(names) for batch in earlier_work(batches, names))

    def task(batches: Batches) -> Iterator[pa.RecordBatch]:
        yield from fused_work(batches)
        for _ in batches:  # Spark ends a worker that leaves input unread
            pass
        _drop_zip_importers()
        _freeze_imported_objects(len(sys.modules))

    return with_origin(source.mapInArrow(task, from_arrow_schema(schema)), Origin(source, fused_work))


def _through_java(frame: DataFrame, names: list[str]) -> Origin:
    """`mapInArrow` cannot take a column with a dot in its name, so the columns pass through it by their numbers."""
    numbered = frame.select(*map(escaped, names)).toDF(*map(str, range(len(names))))
    return Origin(numbered, lambda batches, _: (batch.rename_columns(names) for batch in batches))


@lru_cache(1)
def _freeze_imported_objects(module_count: int) -> None:
    """Hide all that is imported from the garbage collector. The cache repeats this only when `module_count` changes.

    After each task Spark collects garbage, and a walk through the libraries takes longer than a small task does.
    """
    gc.collect()
    gc.freeze()


def _drop_zip_importers() -> None:
    """Before a task Spark has every importer read its archive again, which takes longer than a small task does.

    Python makes a forgotten importer anew when it needs one.
    """
    for path, importer in list(sys.path_importer_cache.items()):
        if isinstance(importer, zipimport.zipimporter):
            del sys.path_importer_cache[path]
