"""Lists of records as binary columns, which Spark copies whole and never looks into."""

import numpy as np
import pyarrow as pa

from roadpulse.compiled import Array


def to_blobs(first: Array, records: Array) -> pa.Array:
    offsets = pa.array(first * records.itemsize).cast(pa.int32())
    return pa.Array.from_buffers(
        pa.binary(), len(first) - 1, [None, offsets.buffers()[1], pa.py_buffer(records.view(np.uint8))]
    )


def from_blobs(blobs: pa.Array, record: np.dtype) -> tuple[Array, Array]:
    """Where each list begins, and a writable copy of the records."""
    offsets = np.frombuffer(blobs.buffers()[1], np.int32)[blobs.offset : blobs.offset + len(blobs) + 1].astype(np.int64)
    records = np.frombuffer(blobs.buffers()[2], np.uint8)[offsets[0] : offsets[-1]].copy().view(record)
    return (offsets - offsets[0]) // record.itemsize, records
