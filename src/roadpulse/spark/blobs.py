"""Carry NumPy records through Spark in binary columns, which Spark copies whole and never looks into.

A blob is one list of records as one binary value. To shuffle records by a key, `to_blocks` splits them into parts with
one blob each, Spark repartitions those few rows by `part`, and `collect_blocks` joins the blobs of each part again.
"""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from roadpulse.core.compiled import Array, kernel
from roadpulse.spark.mapping import Batches

BLOCKS = pa.schema({"part": pa.int32(), "records": pa.binary()})
PARTS_A_TASK = 16  # Spark hashes the parts onto tasks, and many even out


def to_blobs(first: Array, records: Array) -> pa.Array:
    """Return a binary column whose value `i` holds the bytes of `records[first[i]:first[i + 1]]`.

    >>> to_blobs(np.array([0, 2, 3]), np.array([65, 66, 67], np.uint8)).to_pylist()
    [b'AB', b'C']
    """
    offsets = pa.array(first * records.itemsize).cast(pa.int32())
    buffers = [None, offsets.buffers()[1], pa.py_buffer(records.view(np.uint8))]  # validity, offsets and data
    return pa.Array.from_buffers(pa.binary(), len(first) - 1, buffers)


def from_blobs(blobs: pa.Array, record: np.dtype) -> tuple[Array, Array]:
    """Undo `to_blobs`: return where each list begins, and a writable copy of all the records.

    >>> first, records = from_blobs(pa.array([b"AB", b"C"]), np.dtype(np.uint8))
    >>> first.tolist(), records.tolist()
    ([0, 2, 3], [65, 66, 67])
    """
    _, offset_buffer, data_buffer = blobs.buffers()
    own_rows = slice(blobs.offset, blobs.offset + len(blobs) + 1)  # the column may be a slice of a longer one
    offsets = np.frombuffer(offset_buffer, np.int32)[own_rows].astype(np.int64)
    records = np.frombuffer(data_buffer, np.uint8)[offsets[0] : offsets[-1]].copy().view(record)
    return (offsets - offsets[0]) // record.itemsize, records


def to_bytes(batch: pa.RecordBatch) -> pa.Buffer:
    """Return the batch as a compressed Arrow stream. Java takes longer to move a byte than LZ4 does to save it."""
    sink = pa.BufferOutputStream()
    options = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
    with pa.ipc.new_stream(sink, batch.schema, options=options) as stream:
        stream.write_batch(batch)
    return sink.getvalue()


def from_bytes(content: pa.Buffer) -> pa.RecordBatch:
    """Return the batch that `to_bytes` wrote."""
    return pa.ipc.open_stream(content, options=pa.ipc.IpcReadOptions(use_threads=False)).read_next_batch()


def to_blocks(record: np.dtype, keys: Array, tasks: int, **fields: Array) -> pa.RecordBatch:
    """Return records with these fields as rows of BLOCKS, to be shuffled by `part` among `tasks` tasks.

    Records with equal `keys` go into the same part.

    Example:
        to_blocks(PASS, segment_id, tasks, segment_id=segment_id, mm=distance_mm, ms=duration_ms)
    """
    parts = PARTS_A_TASK * tasks
    first, position = _counting_sort(keys % parts, parts)
    records = np.empty(len(keys), record)
    for name, values in fields.items():
        records[name][position] = values
    used_parts = np.flatnonzero(np.diff(first)).astype(np.int32)
    return pa.record_batch([used_parts, to_blobs(np.append(first[used_parts], len(keys)), records)], schema=BLOCKS)


def collect_blocks(batches: Batches, record: np.dtype) -> Iterator[Array]:
    """Yield all the records of each part, from one partition of BLOCKS after the shuffle.

    Example:
        for passes in collect_blocks(batches, PASS):
            print(passes["segment_id"])
    """
    blocks = defaultdict(list)
    for batch in batches:
        first, content = from_blobs(batch["records"], np.dtype(np.uint8))
        for part, block in zip(batch["part"].to_pylist(), np.split(content, first[1:-1]), strict=True):
            blocks[part].append(block)
    for blocks_of_part in blocks.values():
        yield np.concatenate(blocks_of_part).view(record)


@kernel
def _counting_sort(group: Array, groups: int) -> tuple[Array, Array]:
    """Return where each group begins in sorted order, and the position to which each row goes."""
    first = np.zeros(groups + 1, np.int64)
    for each in group:
        first[each + 1] += 1
    first = np.cumsum(first)
    next_free = first.copy()
    position = np.empty(len(group), np.int64)
    for row in range(len(group)):
        position[row] = next_free[group[row]]
        next_free[group[row]] += 1
    return first, position
