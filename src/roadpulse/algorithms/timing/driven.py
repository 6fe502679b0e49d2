"""The patches that the fleet drove, which are all that a delay profile holds. A patch is about 12 m of a segment."""

from typing import NamedTuple, Self

import numpy as np

from roadpulse.algorithms.roads.network import Graph
from roadpulse.algorithms.timing.tallies import Tally
from roadpulse.core.arrays import firsts, ranges
from roadpulse.core.compiled import Array


class DrivenPatches(NamedTuple):
    """All patches of the segments that have a pass or a fix, in order. The methods return a value for each patch."""

    segments: Array  # sorted
    counts: Array  # how many patches each of those has
    patch_first: Array  # for each segment of the graph, the offset of its patches among these
    graph_first: Array  # and among the graph's

    @classmethod
    def of(cls, graph: Graph, seen: Tally, passed: Tally) -> Self:
        """Return the patches that the tallies SEEN and PASSED show to be driven."""
        has_passes = np.cumsum(passed.values[:-1, 0]) > 0  # for each run of patches between two keys
        first_segment = _segment_of(graph.patch_first, passed.keys[:-1][has_passes])
        last_segment = _segment_of(graph.patch_first, passed.keys[1:][has_passes] - 1)
        is_driven = np.zeros(len(graph.length_m), bool)
        is_driven[ranges(first_segment, last_segment - first_segment + 1)] = True
        is_driven[_segment_of(graph.patch_first, seen.keys)] = True
        counts = np.diff(graph.patch_first) * is_driven
        return cls(np.flatnonzero(is_driven), counts[is_driven], firsts(counts), graph.patch_first)

    def repeat(self, values: Array) -> Array:
        """Return each patch's segment's value. `values` has one for each of `segments`."""
        return np.repeat(values, self.counts)

    def share_out(self, totals: Array) -> Array:
        """Return each patch's equal share of its segment's total. `totals` has one for each segment of the graph."""
        return self.repeat(totals[self.segments] / self.counts)

    def passes(self, passed: Tally) -> Array:
        """Return the passes over each patch, from the changes in the tally PASSED."""
        segment = _segment_of(self.graph_first, passed.keys)
        # A change just past a driven segment may lie on another one. It counts from the next driven patch on.
        patch = self.patch_first[segment] + passed.keys - self.graph_first[segment]
        return np.cumsum(np.bincount(patch, passed.values[:, 0], self.patch_first[-1] + 1)[:-1]) / 2

    def values(self, tally: Tally) -> Array:
        """Return the two numbers of a tally by patch, with shape (2, patches). They are 0 where nothing was counted."""
        segment = _segment_of(self.graph_first, tally.keys)
        patch = self.patch_first[segment] + tally.keys - self.graph_first[segment]
        patch[patch >= self.patch_first[segment + 1]] = -1  # the segment is none of these
        values = np.zeros((2, self.patch_first[-1] + 1))
        values[0, patch], values[1, patch] = tally.values.T
        return values[:, :-1]


def _segment_of(patch_first: Array, sorted_patches: Array) -> Array:
    """There are far fewer segments than patches, so it is they that are searched for."""
    patches_before = np.searchsorted(sorted_patches, patch_first)
    return np.repeat(np.arange(len(patch_first)), np.diff(patches_before, append=len(sorted_patches)))
