"""Give every segment a time in every hour: from its own passes where it has some, and else from roads like it.

An estimate starts as the map's free-flow time, and is corrected in turn by ever smaller groups of segments: all, those
of one class, of one length, of one district, the neighbours, and last the segment itself. A segment's surprise is the
logarithm of its observed time over its estimate so far. A group is corrected by its mean surprise, drawn towards 0 if
it has few observations. The whole day is estimated first, and each hour starts from that, or at night from
somewhat nearer to free flow. The method is our own.

Only published cells are read, so a withheld cell has no effect on any estimate.
"""

from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse import csr_array, diags_array, eye_array

from roadpulse.algorithms.roads.network import Roads
from roadpulse.algorithms.roads.tags import ROAD_CLASSES
from roadpulse.algorithms.roads.turns import SIGNAL_S
from roadpulse.algorithms.travel.basis import SEEN_IN_DAY, SEEN_IN_HOUR
from roadpulse.core.compiled import Array
from roadpulse.core.periods import ALL_DAYS, WHOLE_DAY
from roadpulse.core.speeds_file import CELLS, NO_SPEED, PERIOD_COUNT, PERIODS, SPEED_STEPS_PER_KMH

ALL_TIMES = CELLS.index((ALL_DAYS, WHOLE_DAY))
LENGTH_BANDS_M = (20, 50, 120, 300)  # a short segment is mostly junction
DISTRICTS_M = (4000, 1000)
LAST_MAJOR_CLASS = ROAD_CLASSES.index("secondary_link")
STRAIGHT_TURN_S = 1.0  # the cost of a turn of about 35 degrees
SIDE_ROAD_WEIGHT = 0.15  # of a neighbour round a corner, where the one straight on has 1
NEIGHBOUR_STEPS = 3
CACHED_CELLS = 32

# How much evidence it takes to move an estimate halfway: passes for a segment, and seconds of road for a group.
DAY_PRIOR_PASSES = 1.0
HOUR_PRIOR_PASSES = 2.0
GROUP_PRIOR_S = 100.0
DAY_NEIGHBOUR_PRIOR_S = 0.3
HOUR_NEIGHBOUR_PRIOR_S = 1.0
LONGEST_EVIDENCE_S = 5.0  # a long segment says no more of other roads than one that takes this long
MOST_SURPRISE = 0.5  # a queue at one gate says little of other roads
# How far an hour lies from the whole day towards the map's free flow, on a log scale. Fitted in Porto and Beijing.
NIGHT_RELIEF = {"h22": 0.15, "h23": 0.15} | dict.fromkeys(["h00", "h01", "h02", "h03", "h04", "h05"], 0.3)


class CellTimes(NamedTuple):
    """The time over each segment in one cell."""

    seconds: Array
    basis: Array  # see `basis`
    pass_weight: Array  # the share that one of the segment's own passes has in its time


class SpeedEstimator:
    """Estimates the cells of `core.speeds_file` from those arrays' cells that may be shown under `min_vehicles`.

    Example:
        times = SpeedEstimator(roads, arrays, min_vehicles=3).times(CELLS.index(("weekday", "h08")))
        kmh = 3.6 * roads.graph.length_m / times.seconds
    """

    def __init__(self, roads: Roads, arrays: Mapping[str, Array], min_vehicles: int) -> None:
        self.graph = roads.graph
        self.arrays = arrays
        self.min_vehicles = min_vehicles
        self.segment_of_row = pd.Index(roads.labels.segment_id).get_indexer(arrays["segment_id"])
        self.groups = _groups(roads)
        self.neighbours = _neighbours(roads)
        self.times = lru_cache(CACHED_CELLS)(self._times)

    @property
    def has_observations(self) -> bool:
        """Whether any speed is published. If none is, the times are just the map's."""
        return bool(self.times(ALL_TIMES).basis.any())

    def _times(self, cell: int) -> CellTimes:
        """Each cell corrects a wider one: an hour of weekdays that hour of all days, and that the whole day."""
        if cell == ALL_TIMES:
            free_s = self.graph.free_s.astype(np.float32)
            return self._corrected(CellTimes(free_s, np.zeros(len(free_s), np.uint8), np.zeros_like(free_s)), cell)
        if cell >= PERIOD_COUNT:
            return self._corrected(self.times(cell % PERIOD_COUNT), cell)
        return self._corrected(self._expected_in(PERIODS[cell]), cell)

    def _expected_in(self, hour: str) -> CellTimes:
        """Roads are clearer at night, which the passes of a fleet that drives by day cannot show."""
        day = self.times(ALL_TIMES)
        slowness = np.maximum(day.seconds / self.graph.free_s, 1, dtype=np.float32)
        return day._replace(seconds=day.seconds / slowness ** NIGHT_RELIEF.get(hour, 0))

    def _corrected(self, wider: CellTimes, cell: int) -> CellTimes:
        seen, observed_s, passes = self._published(cell)
        if not len(seen) or (cell >= PERIOD_COUNT and self._has_all_passes(cell)):
            return wider
        is_whole_day = CELLS[cell][1] == WHOLE_DAY
        prior_passes = DAY_PRIOR_PASSES if cell == ALL_TIMES else HOUR_PRIOR_PASSES
        weight = passes / (passes + prior_passes)
        seconds = wider.seconds.copy()
        evidence_s = weight * np.minimum(seconds[seen], LONGEST_EVIDENCE_S)

        def surprises() -> Array:
            return evidence_s * np.log(observed_s / seconds[seen]).clip(-MOST_SURPRISE, MOST_SURPRISE)

        for group in self.groups:
            surprise, evidence = (np.bincount(group[seen], own, group.max() + 1) for own in (surprises(), evidence_s))
            seconds *= np.exp(surprise / (evidence + GROUP_PRIOR_S)).astype(np.float32)[group]

        nearby = np.zeros((len(seconds), 2), np.float32)
        nearby[seen] = np.column_stack([surprises(), evidence_s])
        for _ in range(NEIGHBOUR_STEPS):
            nearby = self.neighbours @ nearby
        prior_s = DAY_NEIGHBOUR_PRIOR_S if cell == ALL_TIMES else HOUR_NEIGHBOUR_PRIOR_S
        seconds *= np.exp(nearby[:, 0] / (nearby[:, 1] + prior_s))

        seconds[seen] += weight * (observed_s - seconds[seen])
        basis, pass_weight = wider.basis.copy(), wider.pass_weight.copy()
        basis[seen] = np.maximum(basis[seen], SEEN_IN_DAY if is_whole_day else SEEN_IN_HOUR)
        pass_weight[seen] += weight * (1 / passes - pass_weight[seen])
        return CellTimes(seconds, basis, pass_weight)

    def _published(self, cell: int) -> tuple[Array, Array, Array]:
        """The segments that have a published speed, with their seconds at that speed and their passes."""
        speed = self.arrays["speed"][:, cell]
        is_public = self.arrays["anonymity"][:, cell] >= self.min_vehicles
        rows = np.flatnonzero(is_public & (speed != NO_SPEED) & (speed > 0))
        seen = self.segment_of_row[rows]
        observed_s = 3.6 * SPEED_STEPS_PER_KMH * self.graph.length_m[seen] / speed[rows]
        return seen, observed_s, self.arrays["passes"][rows, cell].astype(float)

    def _has_all_passes(self, cell: int) -> bool:
        """Whether a kind of day says just what all days say, which must not count twice."""
        return all(map(np.array_equal, self._published(cell), self._published(cell % PERIOD_COUNT)))


def _groups(roads: Roads) -> list[Array]:
    """The number of each segment's group, for each way of grouping them, from the widest to the narrowest."""
    graph, labels = roads.graph, roads.labels
    road_class = labels.link_class[graph.segment_link].astype(np.int64)
    band = np.searchsorted(LENGTH_BANDS_M, graph.length_m)
    shape = 2 * band + labels.signal
    keys = [np.zeros_like(road_class), road_class, shape, shape * len(ROAD_CLASSES) + road_class]
    for width_m in DISTRICTS_M:
        x, y, z = (graph.start_xyz // width_m).astype(np.int64).T
        keys.append(2 * ((x << 32) + (y << 16) + z) + (road_class <= LAST_MAJOR_CLASS))
    return [pd.factorize(key)[0] for key in keys]


def _neighbours(roads: Roads) -> csr_array:
    """A matrix that replaces each segment's value by the weighted mean over itself and the segments that it joins."""
    graph, count = roads.graph, len(roads)
    source = np.repeat(np.arange(count), np.diff(graph.turn_first[: count + 1]))
    target = graph.edge_segment[graph.turn_edge[: len(source)]]
    cost_s = graph.turn_cost_s[: len(source)]
    is_straight = (cost_s >= 0) & (cost_s - SIGNAL_S * roads.labels.signal[source] < STRAIGHT_TURN_S)
    onward = csr_array((np.where(is_straight, 1, SIDE_ROAD_WEIGHT), (source, target)), shape=(count, count))
    joined = onward + onward.T + eye_array(count)
    return csr_array(diags_array(1 / joined.sum(axis=1)) @ joined, dtype=np.float32)
