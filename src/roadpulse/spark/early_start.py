"""Start Spark at once, so that Java gets ready while Python imports its libraries and looks at the logs."""

from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from pyspark import SparkContext
from pyspark.sql import SparkSession

from roadpulse.core.settings import Settings
from roadpulse.spark.class_archive import can_write_class_archive, has_class_archive
from roadpulse.spark.session import SMALL_RUN_BYTES, start_spark


def start_early(inputs: Sequence[str], settings: Settings) -> Future[SparkSession] | None:
    """Begin to start a session, unless only a closer look at the inputs or the store can tell which kind is needed.

    Example:
        starting = start_early(["fixes.csv"], Settings(store="out"))
    """
    paths = list(map(Path, inputs))
    is_all_local = paths and all(path.exists() for path in paths) and settings.store and "://" not in settings.store
    if SparkContext._gateway or not is_all_local:
        return None
    if not has_class_archive() and can_write_class_archive():
        return None  # it would stay nearly empty if this run ended with a mistake in its input
    is_brief = not settings.rebuild and _are_small(paths)
    if not is_brief and Path(str(settings.store)).expanduser().exists():  # it may have most of the files already
        return None
    return ThreadPoolExecutor(1).submit(start_spark, settings.spark, brief=is_brief)


def _are_small(paths: Sequence[Path]) -> bool:
    total_bytes = 0
    for path in paths:
        for file in path.rglob("*") if path.is_dir() else [path]:
            total_bytes += file.stat().st_size if file.is_file() else 0
            if total_bytes > SMALL_RUN_BYTES:
                return False
    return True
