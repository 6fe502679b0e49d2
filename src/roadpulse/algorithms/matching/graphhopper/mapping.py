"""Map GraphHopper's lines back to our segments.

The server names the OpenStreetMap way of each piece of its line, but no nodes. So we take a sample point at least every
20 m along the line, and look for the segment of that way which passes there in that direction. This is our own method.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from roadpulse.algorithms.matching.graphhopper.service import Reply
from roadpulse.algorithms.matching.paths import STEP
from roadpulse.algorithms.roads.grid import entries_near, piece_at, rows_near
from roadpulse.algorithms.roads.network import Graph, Roads, interpolate_point
from roadpulse.core.arrays import with_room
from roadpulse.core.compiled import Array, kernel, lean_kernel
from roadpulse.core.geometry import distance, project, to_xyz

TOLERANCE_M = 2.0  # a server may have simplified its lines by half a metre, twice
SHORTEST_PIECE_M = 0.3  # lines come rounded to a decimetre, so a shorter piece has no direction
SAMPLE_M = 20.0
OFF_OUR_ROADS = -1  # in place of a number of steps


class Legs(NamedTuple):
    """Routed legs, each between two waypoints. A leg that leaves our roads is not among them."""

    origin: Array  # the number of the waypoint at which each begins
    target: Array  # and ends
    step_first: Array  # leg k has the steps from step_first[k] up to step_first[k + 1]
    steps: Array  # STEP records


def map_replies(roads: Roads, replies: Sequence[Reply]) -> Legs:
    """Return the legs of the server's replies as steps on our segments."""
    if not replies:
        return Legs(np.zeros(0, np.int64), np.zeros(0, np.int64), np.zeros(1, np.int64), np.zeros(0, STEP))
    line = np.concatenate([reply.line for reply in replies])
    way = np.concatenate([reply.way for reply in replies])
    origin = np.concatenate([reply.waypoints[:-1] for reply in replies])
    target = np.concatenate([reply.waypoints[1:] for reply in replies])
    spans = []  # the first and last point of each leg, in the joined line
    points_before = 0
    for reply in replies:
        spans.append(np.column_stack([reply.bounds[:-1], reply.bounds[1:]]) + points_before)
        points_before += len(reply.line)
    xyz = to_xyz(*line.T)
    is_mapped, step_first, steps = _map_legs(roads.graph, roads.labels.link_way, line, xyz, way, np.concatenate(spans))
    return Legs(origin[is_mapped], target[is_mapped], step_first, steps)


@kernel
def _map_legs(graph: Graph, link_way: Array, line: Array, xyz: Array, way: Array, spans: Array) -> tuple[Array, ...]:
    """Whether each leg stays on our roads, and the offsets and steps of those that do."""
    is_mapped = np.zeros(len(spans), np.bool_)
    step_first = np.zeros(len(spans) + 1, np.int64)
    steps = np.empty(len(line), STEP)
    sample_xyz = np.empty((1, 3))
    mapped = 0
    for leg in range(len(spans)):
        first_step = step_first[mapped]
        count = first_step
        for point in range(spans[leg, 0], spans[leg, 1]):
            piece_m = distance(xyz, point, xyz, point + 1)
            samples = math.ceil(piece_m / SAMPLE_M) if piece_m >= SHORTEST_PIECE_M else 0
            steps = with_room(steps, count + 2 * samples)
            lon_change = (line[point + 1, 0] - line[point, 0] + 180) % 360 - 180  # the short way round the globe
            lat_change = line[point + 1, 1] - line[point, 1]
            for sample in range(samples):
                share = (sample + 0.5) / samples
                interpolate_point(xyz, point, share, sample_xyz, 0)
                lon = line[point, 0] + share * lon_change
                lat = line[point, 1] + share * lat_change
                segment, along_m = _locate_sample(graph, link_way, way[point], sample_xyz, lon, lat, xyz, point)
                count = _add_sample(graph, steps, first_step, count, segment, along_m, piece_m / samples / 2)
                if count == OFF_OUR_ROADS:
                    break
            if count == OFF_OUR_ROADS:
                break
        if count != OFF_OUR_ROADS:
            is_mapped[leg] = True
            mapped += 1
            step_first[mapped] = count
    return is_mapped, step_first[: mapped + 1], steps[: step_first[mapped]]


@lean_kernel
def _locate_sample(
    graph: Graph, link_way: Array, way: int, sample_xyz: Array, lon: float, lat: float, line_xyz: Array, line_point: int
) -> tuple[int, float]:
    """The segment of the way that passes a sample as the line does at `line_point`, and the metres along it.

    The segment is -1 if there is none.
    """
    nearest = -1
    nearest_share = 0.0
    least_squared_m = TOLERANCE_M**2
    first_row, end_row = rows_near(lat, TOLERANCE_M)
    for row in range(first_row, end_row):
        entries = entries_near(graph, row, lon, TOLERANCE_M)
        for entry in range(entries.first, entries.end):
            point = piece_at(graph, entries, entry)
            if link_way[graph.point_link[point]] == way:
                share, squared_m = project(graph.point_xyz, point, sample_xyz, 0, 0.0, 1.0)
                if squared_m < least_squared_m:
                    nearest = point
                    nearest_share = share
                    least_squared_m = squared_m
    if nearest < 0:
        return -1, 0.0

    dot_product = 0.0
    for axis in range(3):
        road_m = graph.point_xyz[nearest + 1, axis] - graph.point_xyz[nearest, axis]
        line_m = line_xyz[line_point + 1, axis] - line_xyz[line_point, axis]
        dot_product += road_m * line_m
    is_backward = dot_product < 0
    segment = graph.link_segments[graph.point_link[nearest], int(is_backward)]
    along_link_m = (1 - nearest_share) * graph.point_along_m[nearest] + nearest_share * graph.point_along_m[nearest + 1]
    along_m = graph.length_m[segment] - along_link_m if is_backward else along_link_m
    return segment, along_m


@lean_kernel
def _add_sample(
    graph: Graph, steps: Array, first_step: int, count: int, segment: int, along_m: float, half_m: float
) -> int:
    """Extend a leg's steps by the road within `half_m` of a sample.

    Returns the new number of steps, or OFF_OUR_ROADS if the sample does not follow on from them.
    """
    if segment < 0:
        return OFF_OUR_ROADS
    end_m = min(along_m + half_m, graph.length_m[segment])
    if count == first_step:
        return _append_step(steps, count, segment, max(along_m - half_m, 0.0), end_m)

    last = steps[count - 1]
    if last["segment"] == segment and end_m > last["end"] - TOLERANCE_M:
        last["end"] = max(end_m, last["end"])
        return count
    last["end"] = graph.length_m[last["segment"]]
    if not leads_to(graph, last["segment"], segment):
        between = _short_segment_between(graph, last["segment"], segment)
        if between < 0:
            return OFF_OUR_ROADS
        count = _append_step(steps, count, between, 0.0, graph.length_m[between])
    return _append_step(steps, count, segment, 0.0, end_m)


@lean_kernel
def _short_segment_between(graph: Graph, before: int, after: int) -> int:
    """A segment that joins the two and is too short to be sure of a sample, or -1."""
    between = -1
    for turn in range(graph.turn_first[before], graph.turn_first[before + 1]):
        segment = graph.edge_segment[graph.turn_edge[turn]]
        if graph.length_m[segment] < SAMPLE_M and leads_to(graph, segment, after):
            between = segment
    return between


@lean_kernel
def _append_step(steps: Array, count: int, segment: int, start_m: float, end_m: float) -> int:
    step = steps[count]
    step["segment"] = segment
    step["start"] = start_m
    step["end"] = end_m
    return count + 1


@lean_kernel
def leads_to(graph: Graph, before: int, after: int) -> bool:
    """Return whether the segment `before` ends where the segment `after` begins, even if that turn is forbidden."""
    link = graph.segment_link[before]
    end_point = graph.link_first[link] if graph.segment_reversed[before] else graph.link_first[link + 1] - 1
    return distance(graph.point_xyz, end_point, graph.start_xyz, after) == 0
