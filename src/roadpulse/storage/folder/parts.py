"""Write and read the Parquet files of a table, its parts. A part of a table with times holds one UTC day.

Spark's Python workers write the parts. They also read them where the rows are bound for a kernel.
"""

import os
import uuid
from collections.abc import Iterator, Sequence
from datetime import date
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from roadpulse.core.days import date_of, day_of, days_in, split_by
from roadpulse.core.files import sync
from roadpulse.core.schemas import TEXT, TIMED_BY
from roadpulse.spark.mapping import Batches
from roadpulse.storage.widening import widened

FILE_ROWS = 2_000_000  # a worker writes files once it holds this many rows
GROUP_ROWS = 200_000
NAMES = pa.schema({"name": TEXT})
EMPTY = "empty.parquet"  # so that a table with no rows still tells its columns


def save(rows: pa.Table, file: Path, group_rows: int = GROUP_ROWS, repeating: Sequence[str] = ()) -> None:
    """Write one Parquet file. `repeating` names the numeric columns that have few distinct values."""
    rising = [field.name for field in rows.schema if pa.types.is_timestamp(field.type) or field.name == "row"]
    texts = [field.name for field in rows.schema if field.type == TEXT and field.name != "text"]
    pq.write_table(
        rows, file, row_group_size=group_rows, compression="zstd", use_dictionary=[*texts, *repeating],
        column_encoding=dict.fromkeys(rising, "DELTA_BINARY_PACKED"), store_schema=False,
    )  # fmt: skip


def by_day(table: str, rows: pa.Table) -> Iterator[tuple[str, pa.Table]]:
    """Yield the rows of each UTC day with the prefix of their file's name: the date, or "part" if there is none."""
    if table not in TIMED_BY:
        yield "part", rows
        return
    for day, own in split_by(days_in(rows[TIMED_BY[table]]), rows):
        yield str(date_of(day)), own


def list_parts(folder: Path) -> list[Path]:
    """Return the files in a table's folder that hold rows."""
    names = sorted(name for name in os.listdir(folder) if name.endswith(".parquet") and not name.startswith("."))
    return [folder / name for name in names if name != EMPTY]


def day_of_part(part: Path) -> int | None:
    """Return the UTC day that a file holds, counted from 1970, or None if its table has no times.

    >>> day_of_part(Path("1970-01-03.5f2c.parquet"))
    2
    """
    if not part.name[0].isdigit():
        return None
    return day_of(date.fromisoformat(part.name[: len("2024-03-05")]))


def write_parts(table: str, schema: pa.Schema, folder: Path, batches: Batches) -> Iterator[pa.RecordBatch]:
    """Write a task's batches into `folder`, and yield the files' names as rows of NAMES.

    The caller keeps only the files that are named, because a task that failed leaves files too.
    """

    def flush(held: list[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for prefix, rows in by_day(table, pa.Table.from_batches(held).cast(schema)):
            name = f"{prefix}.{uuid.uuid4().hex}.parquet"
            save(rows, folder / name)
            sync(folder / name)  # here, since on a shared disk the driver cannot sync what this host has cached
            yield pa.record_batch([[name]], schema=NAMES)
        held.clear()

    held: list[pa.RecordBatch] = []
    for batch in filter(len, batches):
        held.append(batch)
        if sum(map(len, held)) >= FILE_ROWS:
            yield from flush(held)
    if held:
        yield from flush(held)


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
