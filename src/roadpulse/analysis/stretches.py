"""Grow stretches of slow road out of single segments.

The segment with the most delay is a seed. It grows up and down its street for as long as the neighbours are slow too.
Then the costliest segment that is left does the same, and so on.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from roadpulse.analysis.naming import street_name

LONGEST_M = 2500.0
LINK_M = 40.0  # a stretch goes on over a segment this short even if that is not slow
# A neighbour belongs to the stretch if it has these shares of the seed's excess travel time and of its passes.
LEAST_SLOWNESS = 0.35
LEAST_FLOW = 0.25
SLOWEST_COUNTED = 1.0  # the most excess that counts: next to a crawl, merely slow is slow enough
MAP_COLUMNS = ["name", "road_class", "length_m", "from_node", "to_node"]


class Segment(NamedTuple):
    """A segment with its measures in one period."""

    segment_id: int
    name: object  # a text, or else it has none
    road_class: str
    length_m: float
    from_node: int
    to_node: int
    passes: int
    distance_m: float
    speed_kmh: float
    p15_kmh: float
    delay_s: float
    travel_time_index: float

    @property
    def street(self) -> str:
        """Its name, or else a description."""
        return street_name(self.name, self.road_class)


Stretch = list[Segment]  # in driving order


class _RowsByNode:
    """Finds the rows that have a node, in their order."""

    def __init__(self, nodes: pd.Series) -> None:
        self.rows = np.argsort(nodes.to_numpy(), kind="stable")
        self.nodes = nodes.to_numpy()[self.rows]

    def at(self, node: int) -> list[int]:
        return self.rows[self.nodes.searchsorted(node) : self.nodes.searchsorted(node, "right")].tolist()


class StretchFinder:
    """Grows stretches, and gives each segment to at most one of them."""

    def __init__(self, measures: pd.DataFrame, segments: pd.DataFrame) -> None:
        rows = measures.loc[measures.delay_s >= 0, [name for name in Segment._fields if name not in MAP_COLUMNS]]
        rows = rows.join(segments[MAP_COLUMNS], on="segment_id").sort_values(["delay_s", "segment_id"], ascending=False)
        # Few of the rows are ever looked at, so only those become a `Segment`.
        self.columns = [rows[name].to_numpy() for name in Segment._fields]
        self.row_count = len(rows)
        self.starting, self.ending = _RowsByNode(rows.from_node), _RowsByNode(rows.to_node)
        self.taken: set[int] = set()

    def grow(self, seeds: int) -> Iterator[Stretch]:
        """A stretch from each of that many costliest segments that is not part of one yet."""
        for seed in map(self._segment, range(min(seeds, self.row_count))):
            if seed.delay_s > 0 and seed.segment_id not in self.taken:
                self.taken.add(seed.segment_id)
                upstream = self._follow(seed, seed.length_m, is_upstream=True)
                stretch = [*reversed(upstream), seed]
                yield stretch + self._follow(seed, sum(segment.length_m for segment in stretch), is_upstream=False)

    def _segment(self, row: int) -> Segment:
        return Segment._make(column.item(row) for column in self.columns)

    def _follow(self, seed: Segment, length_m: float, *, is_upstream: bool) -> list[Segment]:
        """Take the segments on one side of the seed, up to the last one that is slow."""
        least_index = 1 + LEAST_SLOWNESS * min(seed.travel_time_index - 1, SLOWEST_COUNTED)
        chain = [seed]
        slow_part: list[Segment] = []
        while length_m < LONGEST_M:
            segment = max(self._neighbours(chain, is_upstream), key=lambda other: other.passes, default=None)
            if segment is None or segment.passes < LEAST_FLOW * seed.passes:
                break
            if segment.travel_time_index < least_index and segment.length_m > LINK_M:
                break
            chain.append(segment)
            length_m += segment.length_m
            if segment.travel_time_index >= least_index:
                slow_part = chain[1:]
        self.taken.update(segment.segment_id for segment in slow_part)
        return slow_part

    def _neighbours(self, chain: list[Segment], is_upstream: bool) -> list[Segment]:
        """The free segments of the same street that extend the chain without turning back into it."""
        if is_upstream:
            passed = {segment.to_node for segment in chain}
            before = map(self._segment, self.ending.at(chain[-1].from_node))
            onward = [other for other in before if other.from_node not in passed]
        else:
            passed = {segment.from_node for segment in chain}
            after = map(self._segment, self.starting.at(chain[-1].to_node))
            onward = [other for other in after if other.to_node not in passed]
        return [other for other in onward if other.street == chain[0].street and other.segment_id not in self.taken]
