"""Hold rows on the disk, so that a question about a large store needs only a share of them in memory."""

import os
import tempfile
from collections import defaultdict
from collections.abc import Iterator

import pyarrow as pa

from roadpulse.core.compiled import Array
from roadpulse.core.days import split_by
from roadpulse.spark.blobs import from_bytes, to_bytes


class Spill:
    """The rows of some tables, in numbered groups. The file has no name, so not even a kill can leave it behind.

    >>> import numpy as np
    >>> spill = Spill()
    >>> spill.add("passes", np.array([1, 2, 1]), pa.table({"ms": [10, 20, 30]}))
    >>> [batch["ms"].to_pylist() for batch in spill.scan("passes", 1)]
    [[10, 30]]
    >>> spill.close()
    """

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile(prefix="roadpulse-")  # noqa: SIM115 - until `close`
        self._spans: dict[tuple[str, int], list[tuple[int, int]]] = defaultdict(list)

    def add(self, table: str, groups: Array, rows: pa.Table) -> None:
        """Add each row to its group."""
        for group, own in split_by(groups, rows):
            for batch in own.to_batches():
                content = to_bytes(batch)
                self._spans[table, group].append((content.size, self._file.tell()))
                self._file.write(content)
        self._file.flush()

    def scan(self, table: str, group: int) -> Iterator[pa.RecordBatch]:
        """Yield the group's rows, in the order in which they were added. Several threads may do so at once."""
        for size, offset in self._spans.get((table, group), ()):
            yield from_bytes(pa.py_buffer(os.pread(self._file.fileno(), size, offset)))

    def close(self) -> None:
        """Free the disk."""
        self._file.close()
