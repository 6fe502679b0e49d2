"""The one boundary between Spark and the kernels: Arrow batches in, several tables out."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark import StorageLevel
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_schema

from roadpulse.compiled import Array
from roadpulse.errors import InputError
from roadpulse.tables import LONG, TEXT, TIME

BATCH_ROWS = 200_000
PACKED_ROWS = 64  # Spark caches 10,000 packs as one block
COUNTS = pa.schema({"name": TEXT, "count": LONG})
Tables = Mapping[str, pa.Table]
Batches = Iterable[pa.RecordBatch]


@dataclass(frozen=True)
class Result:
    """A layer's tables come from one pass, which is kept on the executors' disks until `release()`."""

    passes: tuple[DataFrame, ...]

    def counts(self) -> dict[str, int]:
        """Rows by what became of them."""
        totals: dict[str, int] = defaultdict(int)
        for packed in self.passes:
            for name, count in unpack(packed, "counts").groupBy("name").sum("count").collect():
                totals[name] += count
        return dict(sorted(totals.items()))

    def release(self) -> None:
        for packed in self.passes:
            packed.unpersist()


def run_pass(frame: DataFrame, work: Callable[[Batches], Iterable[Tables]], **schemas: pa.Schema) -> DataFrame:
    """Run `work` on each partition, once however many of its tables are read. Get them with `unpack`."""
    schema = pa.schema({name: pa.list_(pa.struct(columns)) for name, columns in {**schemas, "counts": COUNTS}.items()})

    def packed(batches: Batches) -> Iterator[pa.RecordBatch]:
        waiting: dict[str, list[pa.Table]] = defaultdict(list)
        rows: dict[str, int] = defaultdict(int)
        for tables in work(batches):
            for name, table in tables.items():
                waiting[name].append(table)
                rows[name] += len(table)
                if rows[name] >= BATCH_ROWS // 4:
                    yield from _pack(schema, name, waiting.pop(name))
                    rows[name] = 0
        for name, rest in waiting.items():
            yield from _pack(schema, name, rest)

    return frame.mapInArrow(packed, from_arrow_schema(schema)).persist(StorageLevel.DISK_ONLY)


def unpack(packed: DataFrame, name: str) -> DataFrame:
    return packed.select(F.inline(name))


def _pack(schema: pa.Schema, name: str, tables: list[pa.Table]) -> Iterator[pa.RecordBatch]:
    whole = pa.concat_tables(tables).combine_chunks()
    for batch in whole.to_batches(BATCH_ROWS):
        offsets = np.append(np.arange(0, len(batch), PACKED_ROWS), len(batch)).astype(np.int32)
        packs = pa.ListArray.from_arrays(offsets, batch.to_struct_array(), schema.field(name).type)
        yield pa.record_batch(
            [packs if f.name == name else pa.nulls(len(packs), f.type) for f in schema], schema=schema
        )


def whole_groups(batches: Batches, *keys: str) -> Iterator[pa.RecordBatch]:
    """Join sorted batches into large ones that split no group."""
    return rebatch(batches, lambda batch: group_firsts(batch, *keys)[-2])


def rebatch(batches: Batches, last_cut: Callable[[pa.RecordBatch], int]) -> Iterator[pa.RecordBatch]:
    """`last_cut` gives the last row of a batch before which it may be cut, or 0."""
    held: list[pa.RecordBatch] = []
    for batch in batches:
        is_full = len(batch) + sum(map(len, held)) >= BATCH_ROWS
        if is_full and len(batch) and (cut := last_cut(batch)):
            yield _joined([*held, batch.slice(0, cut)], held)
            batch = batch.slice(cut)  # noqa: PLW2901
        held.append(batch)
    if sum(map(len, held)):
        yield _joined(held, held)


def _joined(parts: list[pa.RecordBatch], held: list[pa.RecordBatch]) -> pa.RecordBatch:
    """Lets go of the parts, so that a huge group is in memory only once."""
    whole = pa.concat_batches(parts)
    held.clear()
    return whole


def group_firsts(batch: pa.RecordBatch, *keys: str) -> Array:
    """The first row of each run of equal keys, and the number of rows."""
    changes = [pc.not_equal(batch[key][1:], batch[key][:-1]).to_numpy(zero_copy_only=False) for key in keys]
    return np.concatenate([[0], np.flatnonzero(np.logical_or.reduce(changes)) + 1, [len(batch)]])


def numbers(batch: pa.RecordBatch, name: str) -> Array:
    """A writable copy, with NaN for null: a kernel is compiled anew for each kind of array that it meets."""
    return batch[name].to_numpy(zero_copy_only=False, writable=True)


def timestamps(time_ms: Array) -> pa.Array:
    return pa.array(time_ms * 1000, TIME)


def count_table(counts: Mapping[str, int]) -> pa.Table:
    seen = {name: int(count) for name, count in counts.items() if count}
    return pa.table([list(seen), list(seen.values())], schema=COUNTS)


def require(frame: DataFrame, table: str, *columns: str) -> None:
    if missing := [column for column in columns if column not in frame.columns]:
        raise InputError(
            f"The {table} table needs the columns {', '.join(missing)}; it has {', '.join(frame.columns)}."
        )
