"""Turn places along a path into places on segments, also for the rows that took no part in finding the path."""

import numpy as np

from roadpulse.algorithms.matching.model import LEAST_RADIUS_M
from roadpulse.algorithms.matching.paths import STEP, Paths, Tours
from roadpulse.algorithms.matching.placing import nearest_on_path
from roadpulse.algorithms.roads.network import Graph
from roadpulse.core.compiled import Array, kernel

NO_SEGMENT = -1
DEGREE_DECIMALS, METRE_DECIMALS = 7, 2  # places are given to about a centimetre, as in OpenStreetMap
AS_NEAR_SQUARED_M = 0.01  # the two directions of a road are equally near, whatever rounding says


@kernel
def locate_anchors(paths: Paths) -> tuple[Array, Array]:
    """Return the row in `paths.steps` on which each anchor lies, and its metres from the start of that segment.

    An anchor right on a junction lies on the step that led there, unless nothing of that was driven.

    Example:
        step, along_m = locate_anchors(paths)
        segment = paths.steps["segment"][step]
    """
    step_of_anchor = np.empty(len(paths.anchors), np.int64)
    along_m = np.empty(len(paths.anchors))
    for path in range(len(paths.step_first) - 1):
        step = paths.step_first[path]
        step_m = 0.0  # the offset at which that step begins
        for anchor in range(paths.anchor_first[path], paths.anchor_first[path + 1]):
            offset_m = paths.anchors[anchor]["offset_m"]
            while step < paths.step_first[path + 1] - 1:
                driven_m = paths.steps[step]["end"] - paths.steps[step]["start"]
                if driven_m > 0 and step_m + driven_m >= offset_m:
                    break
                step_m += driven_m
                step += 1
            step_of_anchor[anchor] = step
            along_m[anchor] = min(paths.steps[step]["start"] + max(offset_m - step_m, 0.0), paths.steps[step]["end"])
    return step_of_anchor, along_m


@kernel
def nearest_on_steps(
    graph: Graph, points: Tours, steps: Array, first_step: Array, last_step: Array
) -> tuple[Array, Array]:
    """Return the nearest place to each point on the whole segments of the steps from its first to its last.

    A place is a segment and the metres from its start. The segment is NO_SEGMENT if none is within LEAST_RADIUS_M.

    Example:
        segment, along_m = nearest_on_steps(roads.graph, parked, paths.steps, arrival_step, departure_step)
    """
    segment = np.full(len(points.lon), NO_SEGMENT, np.int64)
    along_m = np.zeros(len(points.lon))
    whole = np.zeros(1, STEP)
    for point in range(len(points.lon)):
        least_squared_m = LEAST_RADIUS_M**2
        for step in range(first_step[point], last_step[point] + 1):
            whole[0]["segment"] = steps[step]["segment"]
            whole[0]["end"] = graph.length_m[steps[step]["segment"]]
            offset_m, squared_m = nearest_on_path(graph, points, point, whole, 0, 0.0, 0.0, whole[0]["end"], 0.0)
            if squared_m < least_squared_m - AS_NEAR_SQUARED_M:
                segment[point] = steps[step]["segment"]
                along_m[point] = offset_m
                least_squared_m = squared_m
    return segment, along_m
