"""Start Spark for a small run at once, so that Java gets ready while Python imports and looks at the logs."""

import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from pyspark import SparkContext
from pyspark.sql import SparkSession

from roadpulse.spark.class_archive import has_class_archive
from roadpulse.spark.session import SMALL_RUN_BYTES, start_spark


def start_early(inputs: Sequence[str], properties: Mapping[str, str] | None) -> Future[SparkSession] | None:
    """Begin to start a brief session if the inputs are small local files, and return it as a future.

    Example:
        starting = start_early(["fixes.csv"], None)
    """
    # The first run writes the archive, which would stay nearly empty if that run ended with a mistake in its input.
    if SparkContext._gateway or not has_class_archive() or not _are_small(inputs):
        return None
    return ThreadPoolExecutor(1).submit(_start, properties)


def _are_small(inputs: Sequence[str]) -> bool:
    total_bytes = 0
    for path in map(Path, inputs):
        if not path.exists():
            return False
        for file in path.rglob("*") if path.is_dir() else [path]:
            total_bytes += file.stat().st_size if file.is_file() else 0
            if total_bytes > SMALL_RUN_BYTES:
                return False
    return total_bytes > 0


def _start(properties: Mapping[str, str] | None) -> SparkSession:
    spark = start_spark(properties, brief=True)
    threading.Thread(target=_start_workers, args=[spark], daemon=True).start()
    return spark


def _start_workers(spark: SparkSession) -> None:
    """They import for as long as Java takes to plan its first query. What fails here fails again in that query."""
    with suppress(Exception):
        spark.sparkContext.range(1, numSlices=1).count()
