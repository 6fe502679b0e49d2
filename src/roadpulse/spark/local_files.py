"""Hand rows from one Spark job to the next in files, when all tasks run on this machine.

To cache or shuffle rows, Java takes every byte from one Python worker and passes it on to another. That costs about as
much as all of our kernels do. Workers that share a disk can save their batches in files instead. Spark then still runs
the tasks, but carries only the places at which the batches lie.
"""

import pickle
import tempfile
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from itertools import compress
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
from pyspark import SparkFiles
from pyspark.sql import DataFrame, SparkSession

from roadpulse.core.widening import widened
from roadpulse.spark.blobs import from_bytes, to_bytes
from roadpulse.spark.mapping import Batches, map_batches, task_numbers
from roadpulse.spark.session import is_local

PICKLED = pa.schema({"pickled": pa.binary()})

Key = str | int  # what a batch is saved under: the name of its table, or the number of its partition
KeyedWork = Callable[[Batches], Iterable[tuple[Key, pa.RecordBatch]]]

_folder: ContextVar[Path | None] = ContextVar("folder", default=None)


class SavedBatch(NamedTuple):
    """Where a batch lies, and how large it is."""

    key: Key
    file: str
    offset: int
    file_bytes: int
    rows: int
    memory_bytes: int

    def load(self, schema: pa.Schema) -> pa.RecordBatch:
        """Read the batch with these columns. One that it lacks is null."""
        with pa.OSFile(self.file) as file:
            file.seek(self.offset)
            return widened(from_bytes(file.read_buffer(self.file_bytes)), schema)


@contextmanager
def using_local_files(spark: SparkSession) -> Iterator[None]:
    """Let the caches and shuffles in this block use files if they can. Their DataFrames are of no use after it.

    The files lie among Spark's own, so they follow spark.local.dir, and Java deletes them if this process is killed.
    """
    must_encrypt = str(spark.conf.get("spark.io.encryption.enabled", "false")).lower() == "true"
    if must_encrypt or not is_local(str(spark.sparkContext.master)):
        yield
        return
    with tempfile.TemporaryDirectory(dir=SparkFiles.getRootDirectory(), ignore_cleanup_errors=True) as folder:
        token = _folder.set(Path(folder))
        try:
            yield
        finally:
            _folder.reset(token)


def local_folder() -> Path | None:
    """Return the folder that `using_local_files` has made for this thread, or None if Spark has to carry the rows."""
    return _folder.get()


def save_batches(
    frame: DataFrame, work: KeyedWork, folder: Path, columns: Sequence[str] | None = None
) -> list[list[SavedBatch]]:
    """Run `work` on each partition now, and save the batches that it yields. Returns them for each partition.

    Example:
        saved = save_batches(fixes, lambda batches: (("fixes", batch) for batch in batches), folder)
    """
    reports = map_batches(frame, partial(_save, work, folder), PICKLED, columns).collect()
    return [pickle.loads(pickled) for (pickled,) in reports]


def _save(work: KeyedWork, folder: Path, batches: Batches) -> Iterator[pa.RecordBatch]:
    name = str(folder / f"{uuid.uuid4().hex}.arrows")
    saved = []
    with open(name, "wb") as file:
        for key, batch in work(batches):
            has_values = [column.null_count < len(column) for column in batch.columns]
            content = to_bytes(batch.select(list(compress(batch.schema.names, has_values))))
            saved.append(SavedBatch(key, name, file.tell(), content.size, len(batch), batch.get_total_buffer_size()))
            file.write(content)
    yield pa.record_batch([[pickle.dumps(saved)]], schema=PICKLED)


def read_saved(spark: SparkSession, partitions: Sequence[Sequence[SavedBatch]], schema: pa.Schema) -> DataFrame:
    """Return a DataFrame with these batches in each of its partitions."""

    def read(numbers: Batches) -> Iterator[pa.RecordBatch]:
        for batch in numbers:
            for number in batch["id"].to_pylist():
                yield from (saved.load(schema) for saved in partitions[number])

    return map_batches(task_numbers(spark, len(partitions)), read, schema)


def delete_saved(partitions: Iterable[Iterable[SavedBatch]]) -> None:
    """Delete the files that hold these batches."""
    for file in {saved.file for partition in partitions for saved in partition}:
        Path(file).unlink(missing_ok=True)
