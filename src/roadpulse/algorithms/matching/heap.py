"""The textbook binary min-heap, as the priority queue of the route searches.

It lives in an array that the caller provides, because `heapq` needs a list and a lean kernel may not allocate one. The
first `size` entries are in use, and entry 0 has the least key. Of equal keys, the one with the lower number is less.

Floats from 0 upward are in the same order as their bits. So an entry is moved and compared as a single integer, whose
upper half is the key.
"""

import numpy as np

from roadpulse.core.compiled import Array, lean_kernel, unsigned

ENTRY = np.dtype([("edge", "<i4"), ("key", "<f4")], align=True)  # `edge` is an edge's number, or that of a path to it


@lean_kernel
def push(heap: Array, size: int, key: float, edge: int) -> int:
    """Add an entry, and return the new size. The caller makes sure that there is room."""
    entries = heap.view(np.int64)
    entry = _as_integer(key, edge)
    slot = unsigned(size)
    while slot > 0:
        parent = unsigned((slot - 1) >> 1)
        if entries[parent] <= entry:
            break
        entries[slot] = entries[parent]
        slot = parent
    entries[slot] = entry
    return size + 1


@lean_kernel
def least_number(heap: Array) -> int:
    """Return the number that entry 0 was added with."""
    return unsigned(heap[0]["edge"])


@lean_kernel
def drop_least(heap: Array, size: int) -> int:
    """Remove entry 0, and return the new size."""
    entries = heap.view(np.int64)
    _sink(entries, size - 1, entries[unsigned(size - 1)])
    return size - 1


@lean_kernel
def replace_least(heap: Array, size: int, key: float, edge: int) -> None:
    """Remove entry 0 and add another, in half the work of doing so in turn. There must be room for one more."""
    entries = heap.view(np.int64)
    entry = _as_integer(key, edge)
    entries[unsigned(size)] = entry
    _sink(entries, size, entry)


@lean_kernel
def _sink(entries: Array, size: int, entry: int) -> None:
    """Put an entry in the place of the first, and let it sink. It must also stand in entries[size]."""
    slot = unsigned(0)
    while 2 * slot + 1 < size:
        # The right child may be entries[size], the sinking entry itself. That is harmless: choosing it ends the loop.
        left, right = entries[2 * slot + 1], entries[2 * slot + 2]
        if min(left, right) >= entry:
            break
        entries[slot] = min(left, right)
        slot = unsigned(2 * slot + 1 + (right < left))
    entries[slot] = entry


@lean_kernel
def _as_integer(key: float, edge: int) -> int:
    return int(np.int64(np.float32(key).view(np.int32)) << 32 | np.int64(edge))
