"""How a table's rows are cut into Parquet files and encoded, in a folder and in a bucket alike."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import date
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from roadpulse.core.days import date_of, days_in, split_by
from roadpulse.core.schemas import TEXT, TIMED_BY

FILE_ROWS = 2_000_000  # a worker writes files once it holds this many rows
GROUP_ROWS = 200_000


def save(
    rows: pa.Table, file: Path | pa.NativeFile, group_rows: int = GROUP_ROWS, repeating: Sequence[str] = ()
) -> None:
    """Write one Parquet file. `repeating` names the numeric columns that have few distinct values."""
    rising = [field.name for field in rows.schema if pa.types.is_timestamp(field.type) or field.name == "row"]
    texts = [field.name for field in rows.schema if field.type == TEXT and field.name != "text"]
    pq.write_table(
        rows, file, row_group_size=group_rows, compression="zstd", use_dictionary=[*texts, *repeating],
        column_encoding=dict.fromkeys(rising, "DELTA_BINARY_PACKED"), store_schema=False,
    )  # fmt: skip


def by_date(table: str, rows: pa.Table) -> Iterator[tuple[date | None, pa.Table]]:
    """Yield each UTC date with its rows, or None with all of them if the table has no times."""
    if table not in TIMED_BY:
        yield None, rows
        return
    for day, own in split_by(days_in(rows[TIMED_BY[table]]), rows):
        yield date_of(day), own


def file_rows(
    table: str, schema: pa.Schema, batches: Iterable[pa.RecordBatch]
) -> Iterator[tuple[date | None, pa.Table]]:
    """Yield the rows of each file that a task is to write, with their UTC date."""
    held: dict[date | None, list[pa.Table]] = defaultdict(list)
    held_rows = 0
    for batch in filter(len, batches):
        for day, own in by_date(table, pa.table(batch).cast(schema)):
            held[day].append(own)
        held_rows += len(batch)
        if held_rows >= FILE_ROWS:
            yield from ((day, pa.concat_tables(held.pop(day))) for day in list(held))
            held_rows = 0
    yield from ((day, pa.concat_tables(parts)) for day, parts in held.items())
