"""Sum passes by segment and time, with exact counts of distinct vehicles.

Spark SQL can say this, but it shuffles and hashes every pass once for each grouping, which takes several times as
long. Here the passes cross the network once, in blocks, and one sort serves all groupings.
"""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame

from roadpulse.compiled import Array, Record, kernel, lean_kernel
from roadpulse.layers.batches import Batches, Tables, run_pass
from roadpulse.layers.blobs import from_blobs, to_blobs
from roadpulse.tables import LONG

PASS = np.dtype(
    [("segment_id", "<i8"), ("vehicle", "<i8"), ("mm", "<i8"), ("ms", "<i8"), ("bin", "<i4"), ("hour", "i1")]
)
# `key` is a bin, an hour, or 24 for the whole day.
TOTALS = pa.schema(dict.fromkeys(("segment_id", "key", "passes", "vehicles", "mm", "ms"), LONG))
WHOLE_DAY_KEY = 24
BLOCK_ROWS = 500_000
PARTS_A_TASK = 16  # Spark hashes the parts onto tasks, and many even out


def sum_passes(passes: DataFrame) -> DataFrame:
    """A pass with the tables `bins` and `periods`, from rows with the fields of PASS."""
    tasks = int(str(passes.sparkSession.conf.get("spark.sql.shuffle.partitions")))
    blocks = passes.mapInArrow(partial(_deal, PARTS_A_TASK * tasks), "part int, passes binary")
    return run_pass(blocks.repartition(tasks, "part"), _sum, bins=TOTALS, periods=TOTALS)


def _deal(parts: int, batches: Batches) -> Iterator[pa.RecordBatch]:
    held: list[pa.RecordBatch] = []
    for batch in batches:
        held.append(batch)
        if sum(map(len, held)) >= BLOCK_ROWS:
            yield _blocks(parts, held)
            held = []
    if held:
        yield _blocks(parts, held)


def _blocks(parts: int, batches: list[pa.RecordBatch]) -> pa.RecordBatch:
    table = pa.Table.from_batches(batches)
    first, place = _places(table["segment_id"].to_numpy() % parts, parts)
    records = np.empty(len(table), PASS)
    for name in table.column_names:
        records[name][place] = table[name].to_numpy()
    blocks = pa.record_batch({"part": np.arange(parts, dtype=np.int32), "passes": to_blobs(first, records)})
    return blocks.filter(np.diff(first) > 0)


@kernel
def _places(group: Array, groups: int) -> tuple[Array, Array]:
    """A counting sort: where each group begins, and where each row goes."""
    first = np.zeros(groups + 1, np.int64)
    first[1:] = np.cumsum(np.bincount(group, minlength=groups))
    free, place = first.copy(), np.empty(len(group), np.int64)
    for row in range(len(group)):
        place[row] = free[group[row]]
        free[group[row]] += 1
    return first, place


def _sum(batches: Batches) -> Iterator[Tables]:
    blocks = defaultdict(list)
    for batch in batches:
        first, records = from_blobs(batch["passes"], PASS)
        for part, block in zip(
            batch["part"].to_pylist(), np.split(records.view(np.uint8), first[1:-1] * PASS.itemsize), strict=True
        ):
            blocks[part].append(block)
    for part_blocks in blocks.values():
        passes = np.concatenate(part_blocks).view(PASS)
        codes = [
            pa.array(passes[name]).dictionary_encode().indices.to_numpy().astype(np.int64)
            for name in ("segment_id", "vehicle", "bin")
        ]
        by_vehicle = np.argsort(codes[0] * (codes[1].max() + 1) + codes[1])
        totals = _add_up(passes, by_vehicle, codes[2])
        yield {
            name: pa.table(list(rows.T), schema=TOTALS) for name, rows in zip(("bins", "periods"), totals, strict=True)
        }


@kernel
def _add_up(passes: Array, order: Array, bin_code: Array) -> tuple[Array, Array]:
    """The order goes by segment and then vehicle, so a vehicle is new to a cell if it is not that cell's last one."""
    bins, periods = np.empty((len(order), 7), np.int64), np.empty((2 * len(order), 7), np.int64)
    bin_row, period_row = np.full(bin_code.max() + 1, -1), np.full(WHOLE_DAY_KEY + 1, -1)
    bin_count = period_count = 0
    for row in order:
        one = passes[row]
        bin_count = _add(bins, bin_count, bin_row, bin_code[row], one["bin"], one)
        period_count = _add(periods, period_count, period_row, one["hour"], one["hour"], one)
        period_count = _add(periods, period_count, period_row, WHOLE_DAY_KEY, WHOLE_DAY_KEY, one)
    return bins[:bin_count, :6], periods[:period_count, :6]


@lean_kernel
def _add(totals: Array, count: int, row_of: Array, slot: int, key: int, one: Record) -> int:
    """`totals` has the columns of TOTALS, and then the last vehicle. Returns its new length."""
    if row_of[slot] < 0 or totals[row_of[slot], 0] != one["segment_id"]:
        row_of[slot], count = count, count + 1
        for column, value in enumerate((one["segment_id"], np.int64(key), 0, 1, 0, 0, one["vehicle"])):
            totals[row_of[slot], column] = value
    total = totals[row_of[slot]]
    total[2], total[3] = total[2] + 1, total[3] + (total[6] != one["vehicle"])
    total[4], total[5], total[6] = total[4] + one["mm"], total[5] + one["ms"], one["vehicle"]
    return count
