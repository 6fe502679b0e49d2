"""Send files to every executor, once."""

import tarfile
import tempfile
import uuid
from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path
from typing import NamedTuple
from weakref import WeakKeyDictionary

from pyspark import SparkContext, SparkFiles
from pyspark.sql import SparkSession

from roadpulse.cache import Array, save_arrays

_shipped: WeakKeyDictionary[SparkContext, set[str]] = WeakKeyDictionary()


class Shipped(NamedTuple):
    name: str

    def path(self) -> Path:
        return Path(SparkFiles.get(self.name))


def ship(spark: SparkSession, file: Path) -> Shipped:
    """The file's name must be unique to its content: Spark keeps the first file that it gets under a name."""
    names = _shipped.setdefault(spark.sparkContext, set())
    if file.name not in names:
        spark.sparkContext.addFile(str(file))
        names.add(file.name)
    return Shipped(file.name)


def ship_arrays(spark: SparkSession, arrays: Mapping[str, Array]) -> Shipped:
    """For `map_arrays` to open."""
    file = scratch_folder() / f"arrays-{uuid.uuid4().hex}.arrow"
    save_arrays(file, arrays)
    return ship(spark, file)


def ship_copies(spark: SparkSession, files: Iterable[Path]) -> Shipped:
    """A folder under which each file has its own absolute path."""
    bundle = scratch_folder() / f"inputs-{uuid.uuid4().hex}.tar"
    with tarfile.open(bundle, "w", dereference=True) as archive:
        for file in files:
            archive.add(file)
    spark.sparkContext.addArchive(str(bundle))
    return Shipped(bundle.name)


def scratch_folder() -> Path:
    """Executors that join later fetch shipped files from here, so it lasts as long as the process."""
    return Path(_scratch().name)


@cache
def _scratch() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="roadpulse-")
