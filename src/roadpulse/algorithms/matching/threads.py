"""Match tours on several cores of one machine. The kernels release the interpreter's lock, so threads will do."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from typing import TypeVar

import numpy as np

from roadpulse.algorithms.matching.matcher import Matcher
from roadpulse.algorithms.matching.paths import Paths, Tours
from roadpulse.algorithms.matching.placing import place_fixes
from roadpulse.algorithms.roads.network import Roads
from roadpulse.core.arrays import firsts
from roadpulse.core.compiled import Array

BATCHES_A_THREAD = 4  # batches differ in cost, and several even out
FEWEST_BATCH_ROWS = 5000
MOST_BATCH_ROWS = 50_000  # so that a batch's arrays stay in the processor's cache

Result = TypeVar("Result")


def map_groups(work: Callable[[int, Array], Result], first: Array, threads: int) -> list[Result]:
    """Return what `work` gives for each batch of whole groups, in order. Group k begins at the row first[k].

    `work` gets the batch's first row, and the offsets of its groups from there. There is always at least one batch.

    >>> map_groups(lambda row, first: (row, first.tolist()), np.array([0, 4000, 6000, 9000]), threads=2)
    [(0, [0, 4000, 6000]), (6000, [0, 3000])]
    """
    batch_rows = np.clip(first[-1] // (BATCHES_A_THREAD * threads), FEWEST_BATCH_ROWS, MOST_BATCH_ROWS)
    inner_cuts = np.unique(np.searchsorted(first, np.arange(batch_rows, first[-1], batch_rows)))
    cuts = [0, *inner_cuts[inner_cuts < len(first) - 1], len(first) - 1]
    batches = [first[start : end + 1] for start, end in pairwise(cuts)]

    def run(batch: Array) -> Result:
        return work(int(batch[0]), batch - batch[0])

    if threads == 1 or len(batches) == 1:
        return list(map(run, batches))
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(run, batches))


def match_in_threads(roads: Roads, tours: Tours, threads: int) -> tuple[Paths, Array, Array]:
    """Return what `place_fixes` gives for the built-in router's routes. The number of threads does not change it.

    Example:
        paths, rows, status = match_in_threads(roads, tours, threads=8)
    """

    def match(row: int, first: Array) -> tuple[Paths, Array, Array]:
        batch = Tours(first, *(column[row : row + first[-1]] for column in tours[1:]))
        paths, anchor_rows, status = place_fixes(roads.graph, batch, Matcher().route(batch, roads))
        return paths, anchor_rows + row, status

    paths, anchor_rows, status = zip(*map_groups(match, tours.first, threads), strict=True)
    return _joined(paths), np.concatenate(anchor_rows), np.concatenate(status)


def _joined(parts: Sequence[Paths]) -> Paths:
    if len(parts) == 1:
        return parts[0]
    return Paths(
        step_first=firsts(np.concatenate([np.diff(part.step_first) for part in parts])),
        steps=np.concatenate([part.steps for part in parts]),
        anchor_first=firsts(np.concatenate([np.diff(part.anchor_first) for part in parts])),
        anchors=np.concatenate([part.anchors for part in parts]),
    )
