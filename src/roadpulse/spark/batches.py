"""Prepare Arrow batches for the kernels, which need whole groups of rows, and plain NumPy arrays."""

from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame

from roadpulse.core.compiled import Array
from roadpulse.core.errors import InputError
from roadpulse.core.schemas import TIME
from roadpulse.spark.mapping import Batches

BATCH_ROWS = 200_000


def whole_groups(batches: Batches, *keys: str) -> Iterator[pa.RecordBatch]:
    """Join batches that are sorted by `keys` into large ones, and never split rows with equal keys between two."""
    return rebatch(batches, lambda batch: last_group_start(batch, *keys))


def rebatch(
    batches: Batches, last_cut: Callable[[pa.RecordBatch], int], rows: int | None = None
) -> Iterator[pa.RecordBatch]:
    """Join small batches into batches of about `rows` rows (by default BATCH_ROWS), cut only where that is allowed.

    `last_cut` returns the last row of a batch before which it may be cut, or 0 if there is none. `len` allows a cut
    after any batch.

    >>> small = [pa.record_batch({"n": [1, 2]})] * 3
    >>> [len(batch) for batch in rebatch(small, len, rows=4)]
    [4, 2]
    """
    pending: list[pa.RecordBatch] = []
    for batch in batches:
        is_full = len(batch) + sum(map(len, pending)) >= (rows or BATCH_ROWS)
        cut = last_cut(batch) if is_full and len(batch) else 0
        if cut:
            pending.append(batch.slice(0, cut))
            yield _join_and_clear(pending)
            pending.append(batch.slice(cut))
        else:
            pending.append(batch)
    if sum(map(len, pending)):
        yield _join_and_clear(pending)


def _join_and_clear(parts: list[pa.RecordBatch]) -> pa.RecordBatch:
    """Join the parts and empty the list, so that a huge group is in memory only once."""
    filled = list(filter(len, parts))
    whole = filled[0] if len(filled) == 1 else pa.concat_batches(parts)
    parts.clear()
    return whole


def group_firsts(batch: pa.RecordBatch, *keys: str) -> Array:
    """Return the first row of each run of equal keys, followed by the number of rows.

    >>> group_firsts(pa.record_batch({"vehicle_id": ["a", "a", "b"]}), "vehicle_id").tolist()
    [0, 2, 3]
    """
    key_changes = [pc.not_equal(batch[key][1:], batch[key][:-1]).to_numpy(zero_copy_only=False) for key in keys]
    later_firsts = np.flatnonzero(np.logical_or.reduce(key_changes)) + 1
    return np.concatenate([[0], later_firsts, [len(batch)]])


def last_group_start(batch: pa.RecordBatch, *keys: str) -> int:
    """Return the first row of the last run of equal keys, which may go on in the next batch.

    >>> last_group_start(pa.record_batch({"vehicle_id": ["a", "b", "b"]}), "vehicle_id")
    1
    """
    return int(group_firsts(batch, *keys)[-2])


def numbers(batch: pa.RecordBatch, name: str) -> Array:
    """Return a column as a writable NumPy array, with NaN for null.

    It is always writable, since numba would compile a kernel once more for a read-only array.

    >>> numbers(pa.record_batch({"gap_s": [None, 15.0]}), "gap_s").tolist()
    [nan, 15.0]
    """
    return batch[name].to_numpy(zero_copy_only=False, writable=True)


def text_hashes(texts: pa.Array) -> Array:
    """Return a 64-bit hash of each text. Unlike Python's own hash, it is the same in every process.

    >>> first, second, third = text_hashes(pa.array(["a", "b", "a"])).tolist()
    >>> first == third != second
    True
    """
    encoded = texts.dictionary_encode()
    distinct_hashes = pd.util.hash_array(encoded.dictionary.to_numpy(zero_copy_only=False)).view(np.int64)
    return distinct_hashes[encoded.indices.to_numpy()]


def timestamps(time_ms: Array) -> pa.Array:
    """Return milliseconds since 1970 as a column of UTC timestamps.

    >>> timestamps(np.array([1500]))[0].as_py().isoformat()
    '1970-01-01T00:00:01.500000+00:00'
    """
    return pa.array(time_ms * 1000, TIME)


def require(frame: DataFrame, table: str, *columns: str) -> None:
    """Raise InputError unless the DataFrame has these columns. The message calls it `table`.

    Example:
        require(raw, "raw", "vehicle_id", "time")
    """
    if missing := [column for column in columns if column not in frame.columns]:
        raise InputError(
            f"The {table} table needs the columns {', '.join(missing)}; it has {', '.join(frame.columns)}."
        )
