"""Write and read the Parquet files of a table, its parts. A part of a table with times holds one UTC day,
or several once `compaction.py` has merged it.

Spark's Python workers write the parts. They also read them where the rows are bound for a kernel.
"""

import os
import uuid
from collections.abc import Collection, Iterator, Sequence
from datetime import date
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from roadpulse.core.days import EVERY_DAY, DaySelection, day_of, days_in
from roadpulse.core.files import sync
from roadpulse.core.schemas import TEXT, TIMED_BY
from roadpulse.core.widening import widened
from roadpulse.spark.mapping import Batches
from roadpulse.storage.parquet import GROUP_ROWS, by_date, file_rows, save

NAMES = pa.schema({"name": TEXT})
EMPTY = "empty.parquet"  # so that a table with no rows still tells its columns
# In the names of files.
NO_DAY = "part"
UNTIL = "_"
LIVE = ".live"


def by_day(table: str, rows: pa.Table) -> Iterator[tuple[str, pa.Table]]:
    """Yield the rows of each UTC day with the prefix of their file's name: the date, or NO_DAY if there is none."""
    return ((str(day or NO_DAY), own) for day, own in by_date(table, rows))


def list_parts(folder: Path) -> list[Path]:
    """Return the files in a table's folder that hold rows."""
    names = sorted(name for name in os.listdir(folder) if name.endswith(".parquet") and not name.startswith("."))
    return [folder / name for name in names if name != EMPTY]


def days_of(part: Path) -> range:
    """Return the UTC days from the first to the last that a file of a table with times holds, counted from 1970.

    >>> days_of(Path("1970-01-03.5f2c.parquet")), days_of(Path("1970-01-03_1970-01-09.5f2c.parquet"))
    (range(2, 3), range(2, 9))
    """
    dates = part.name.partition(".")[0].split(UNTIL)
    return range(day_of(date.fromisoformat(dates[0])), day_of(date.fromisoformat(dates[-1])) + 1)


def reaches(part: Path, days: DaySelection) -> bool:
    """Return whether the file may hold rows of those days."""
    return days is EVERY_DAY or (bool(days) and any(day in days for day in days_of(part)))


def lies_within(part: Path, days: DaySelection) -> bool:
    """Return whether the file holds rows of those days only."""
    return days is EVERY_DAY or all(day in days for day in days_of(part))


def is_on_days(times: pa.Array | pa.ChunkedArray, days: Collection[int]) -> pa.Array:
    """Return whether each of the times is on one of those UTC days."""
    return pa.array(np.isin(days_in(times), list(days)))


def only_days(table: str, days: Collection[int], batches: Batches) -> Iterator[pa.RecordBatch]:
    """Yield those of a table's rows that are on these days."""
    return (batch.filter(is_on_days(batch[TIMED_BY[table]], days)) for batch in batches)


def write_parts(table: str, schema: pa.Schema, folder: Path, batches: Batches) -> Iterator[pa.RecordBatch]:
    """Write a task's batches into `folder`, and yield the files' names as rows of NAMES.

    The caller keeps only the files that are named, because a task that failed leaves files too.
    """
    for day, rows in file_rows(table, schema, batches):
        name = f"{day or NO_DAY}.{uuid.uuid4().hex}.parquet"
        save(rows, folder / name)
        sync(folder / name)  # here, since on a shared disk the driver cannot sync what this host has cached
        yield pa.record_batch([[name]], schema=NAMES)


def read_parts(
    schema: pa.Schema, parts: list[Path], tasks: Batches, columns: Sequence[str]
) -> Iterator[pa.RecordBatch]:
    """Yield these columns of the files that a task was given. Each `id` in `tasks` is an index into `parts`."""
    fields = [schema.field(name) for name in columns]
    for batch in tasks:
        for number in batch["id"].to_pylist():
            with pq.ParquetFile(parts[number]) as file:
                stored = [name for name in columns if name in file.schema_arrow.names]
                for rows in file.iter_batches(GROUP_ROWS, columns=stored, use_threads=False):
                    yield widened(rows, fields)


def read_days(
    table: str, days: Collection[int], schema: pa.Schema, parts: list[Path], tasks: Batches, columns: Sequence[str]
) -> Iterator[pa.RecordBatch]:
    """The same for files that hold other days too."""
    return only_days(table, days, read_parts(schema, parts, tasks, list(dict.fromkeys([*columns, TIMED_BY[table]]))))
