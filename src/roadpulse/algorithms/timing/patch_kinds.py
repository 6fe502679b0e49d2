"""Sort patches into kinds on which vehicles wait alike, so that a patch with few fixes can learn from its kind.

A patch is about 12 m of a segment. Time is lost before junctions and around turns, so each way of sorting pairs a
property of the segment with the patch's distance from one of its ends.
"""

from collections.abc import Iterator

import numpy as np

from roadpulse.algorithms.roads.network import Roads
from roadpulse.algorithms.roads.tags import DEFAULT_KMH
from roadpulse.core.arrays import ranges
from roadpulse.core.compiled import Array

QUEUE_PATCHES = 5  # so many patches before a segment's end are told apart, since queues form there
TURN_PATCHES = 3  # and so many on either side of a turn
TURNING_SHARES = (0.15, 0.6)  # these divide the segments on which few, some and most passes turn
MOST_APPROACHES = 4


def patch_kinds(roads: Roads, segments: Array, turning_share: Array) -> Iterator[Array]:
    """Yield several ways of sorting the patches of these segments, each as one small number for each patch.

    `turning_share` has two columns for each segment: the share of its passes that had turned into it, and the share
    that turned at its end.
    """
    graph = roads.graph
    patches = np.diff(graph.patch_first)[segments]
    from_start = ranges(np.zeros_like(patches), patches)
    to_end = np.repeat(patches - 1, patches) - from_start

    def by_distance(segment_kind: Array, distance: Array, most_patches: int) -> Array:
        return np.repeat(segment_kind * (most_patches + 1), patches) + np.minimum(distance, most_patches)

    turned_in, turns_out = np.searchsorted(TURNING_SHARES, turning_share).T
    road_class = roads.labels.link_class[graph.segment_link[segments]].astype(np.int64)
    yield by_distance(turns_out, to_end, TURN_PATCHES)
    yield by_distance(turned_in, from_start, TURN_PATCHES)
    yield by_distance(_junction_kinds(roads)[segments], to_end, QUEUE_PATCHES)
    yield by_distance(road_class * 2 + roads.labels.signal[segments], to_end, QUEUE_PATCHES)


def _junction_kinds(roads: Roads) -> Array:
    """For each segment: how many through roads lead to the junction at its end, and whether one of them is greater."""
    graph = roads.graph
    link = graph.segment_link
    end_point = np.where(graph.segment_reversed, graph.link_first[link], graph.link_first[link + 1] - 1)
    junctions, junction = np.unique(roads.labels.point_node[end_point], return_inverse=True)
    approaches = np.bincount(junction[graph.is_local == 0], minlength=len(junctions))
    class_kmh = np.take(list(DEFAULT_KMH.values()), roads.labels.link_class[link])
    greatest_kmh = np.zeros(len(junctions), class_kmh.dtype)
    np.maximum.at(greatest_kmh, junction, class_kmh)
    gives_way = class_kmh < greatest_kmh[junction]
    return np.minimum(approaches[junction], MOST_APPROACHES) * 2 + gives_way
