"""The records that the matcher and its search work on. Costs are in seconds of driving, as in `search.py`."""

from typing import NamedTuple

import numpy as np

from roadpulse.algorithms.matching import heap
from roadpulse.algorithms.matching.candidates import MOST_CANDIDATES
from roadpulse.algorithms.matching.model import MOST_SKIPS
from roadpulse.algorithms.roads.network import Graph
from roadpulse.core.compiled import Array, lean_kernel

MOST_TARGETS = 2 * MOST_CANDIDATES  # each in both directions
SPARE_LABELS = 1024  # beyond one for each turn: for the sources, and for the turns that several of them take

# How a state was reached from the one before it.
ONWARD = 0
TURNED = 1  # the vehicle began by turning round
BROKEN = 2  # it was not reached: a new path begins here

# A place where the vehicle may have been at one fix, with the best way there.
STATE = np.dtype(
    [
        ("score", "f8"),  # in nats, of the whole tour so far
        ("along_m", "f8"),  # from the start of the edge's segment
        ("fix", "i4"),
        ("edge", "i4"),
        ("previous", "i4"),  # the state that it came from, or -1
        ("how", "i4"),  # ONWARD, TURNED or BROKEN
        ("via_first", "i4"),  # the edges entered on the way are the `via_count` items of `vias` from here, last first
        ("via_count", "i4"),
    ]
)
# An earlier state, as a start of the search.
SOURCE = np.dtype(
    [
        ("cost", "f8"),  # how far it is behind the best source
        ("beam_s", "f8"),  # what comes from it is kept if it costs at most this much more than the best
        ("elapsed_s", "f8"),  # from its fix to this one
        ("reach_m", "f8"),  # how far the vehicle can have driven in that time
        ("straight_m", "f8"),  # from its fix to this one
        ("state", "i8"),
    ]
)
# An origin says where a path began and how: it is twice the source's number, plus ONWARD or TURNED.
NO_ORIGIN = -1
# A candidate in one direction, with the best arrival there so far.
TARGET = np.dtype(
    [
        ("cost", "f8"),  # of that arrival, including `position_cost`
        ("along_m", "f8"),  # the candidate's place on its segment
        ("vehicle_m", "f8"),  # the vehicle's place there, which differs if the fix lies behind the vehicle
        ("squared_m", "f8"),  # the candidate's squared distance from the fix
        ("device_cost", "f8"),  # the price of a heading that does not fit, and of a fix in a tunnel
        ("position_cost", "f8"),  # the price of the distance, plus `device_cost`
        ("segment", "i4"),
        ("edge", "i4"),
        ("origin", "i4"),  # NO_ORIGIN as long as breaking the tour is the best way here
        ("parent", "i4"),  # the label of the path up to this edge, or else STAYED
    ]
)
# A path from a source to the end of an edge. Each search numbers its labels from 0, so they stay in the cache.
LABEL = np.dtype(
    [
        ("cost", "f4"),
        ("metres", "f4"),
        ("free_s", "f4"),  # the path's free-flow time
        ("remaining_m", "f4"),  # at least, to any target
        ("edge", "u4"),
        ("entered", "u4"),  # how many edges the path has entered: 0 on the source's own
        ("parent", "u4"),  # the label of the path up to this edge, if it has entered any
        ("origin", "u4"),
    ]
)
# The least cost at which a search has reached the end of an edge.
VISIT = np.dtype(
    [
        ("cost", "f4"),  # SETTLED once the edge has left the queue
        ("leg", "i4"),  # the search that wrote this, so that visits never need clearing
    ]
)
SETTLED = -1.0
STAYED = -1  # there is no edge before: the vehicle has entered no segment since the source


class Workspace(NamedTuple):
    """What every search reuses."""

    labels: Array  # LABEL records
    visits: Array  # a VISIT for each edge
    target_of: Array  # for each segment, the number of its target plus one; 0 if it has none
    queue: Array  # a heap of label numbers; a key is the label's cost plus the heuristic
    sources: Array  # SOURCE records
    targets: Array  # TARGET records
    least_s_per_m: float  # what the cheapest road of the graph costs


def new_workspace(graph: Graph) -> Workspace:
    """Return a workspace for any number of searches on the graph, one at a time."""
    most_labels = len(graph.turn_edge) + SPARE_LABELS
    return Workspace(
        labels=np.empty(most_labels, LABEL),
        visits=np.zeros(len(graph.edges), VISIT),
        target_of=np.zeros(len(graph.length_m), np.uint8),
        queue=np.empty(most_labels, heap.ENTRY),
        sources=np.empty((MOST_SKIPS + 1) * MOST_TARGETS, SOURCE),
        targets=np.empty(MOST_TARGETS, TARGET),
        least_s_per_m=float((graph.cost_s / graph.length_m).min()),
    )


@lean_kernel
def source_number(origin: int) -> int:
    """Return the number of the source at which a path began."""
    return origin >> 1


@lean_kernel
def how_begun(origin: int) -> int:
    """Return how a path left its source: ONWARD or TURNED."""
    return origin & 1
