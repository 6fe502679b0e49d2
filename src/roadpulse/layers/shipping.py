"""Send a file to every executor, once, for its workers to map into memory."""

from pathlib import Path
from typing import NamedTuple
from weakref import WeakKeyDictionary

from pyspark import SparkContext, SparkFiles
from pyspark.sql import SparkSession

_shipped: WeakKeyDictionary[SparkContext, set[str]] = WeakKeyDictionary()


class Shipped(NamedTuple):
    name: str

    def path(self) -> Path:
        return Path(SparkFiles.get(self.name))


def ship(spark: SparkSession, file: Path) -> Shipped:
    """The file's name must follow from its content: Spark keeps the first file that it gets under a name."""
    names = _shipped.setdefault(spark.sparkContext, set())
    if file.name not in names:
        spark.sparkContext.addFile(str(file))
        names.add(file.name)
    return Shipped(file.name)
