"""Carry Arrow batches through Spark's cache as bytes, which Java never decodes.

Each batch is serialised and cut into pieces, and each piece is a row under the name of the batch's table.
"""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from roadpulse.core.schemas import TEXT
from roadpulse.spark.blobs import from_blobs, from_bytes, to_blobs, to_bytes
from roadpulse.spark.mapping import Batches

PACKED = pa.schema({"name": TEXT, "piece": pa.binary()})
PIECE_BYTES = 2048  # Spark bounds a batch by its rows, whatever their size
LENGTH_BYTES = 8  # each serialised batch is preceded by its length


def pack(name: str, batch: pa.RecordBatch) -> pa.RecordBatch:
    """Return the batch as rows of PACKED.

    >>> [batch.to_pylist() for batch in unpack([pack("tours", pa.record_batch({"fixes": [12]}))])]
    [[{'fixes': 12}]]
    """
    body = to_bytes(batch)
    content = np.frombuffer(b"".join([body.size.to_bytes(LENGTH_BYTES), body]), np.uint8)
    piece_first = np.append(np.arange(0, len(content), PIECE_BYTES), len(content))
    pieces = to_blobs(piece_first, content)
    return pa.record_batch([pa.repeat(name, len(pieces)), pieces], schema=PACKED)


def unpack(batches: Batches) -> Iterator[pa.RecordBatch]:
    """Yield the batches whose pieces come, in their order, in the column `piece`."""
    pending = bytearray()
    for batch in batches:
        _, content = from_blobs(batch["piece"], np.dtype(np.uint8))
        pending += content.data
        while True:
            end = LENGTH_BYTES + int.from_bytes(pending[:LENGTH_BYTES])
            if len(pending) < end:
                break
            yield from_bytes(pa.py_buffer(pending[LENGTH_BYTES:end]))
            del pending[:end]
