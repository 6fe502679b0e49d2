"""Small tools for lists of lists kept in flat arrays."""

import numpy as np

from roadpulse.compiled import Array


def firsts(sizes: Array) -> Array:
    """Where each list begins, and where the last one ends."""
    return np.concatenate([[0], np.cumsum(sizes, dtype=np.int64)])


def ranges(starts: Array, sizes: Array, steps: Array | None = None) -> Array:
    """For each start, `size` numbers from it onward; all end to end."""
    first = firsts(sizes)
    within = np.arange(first[-1]) - np.repeat(first[:-1], sizes)
    return np.repeat(starts, sizes) + (within if steps is None else within * np.repeat(steps, sizes))
