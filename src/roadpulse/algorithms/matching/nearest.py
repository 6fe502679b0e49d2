"""Find the segment that a point lies on: the nearest one that runs in the point's direction of travel."""

import math

import numpy as np

from roadpulse.algorithms.matching.candidates import (
    CANDIDATE,
    MOST_CANDIDATES,
    NARROW_RADIUS_M,
    find_candidates,
    piece_bearing,
)
from roadpulse.algorithms.matching.paths import Tours
from roadpulse.algorithms.roads.network import Graph, point_at
from roadpulse.core.compiled import Array, Record, kernel, lean_kernel
from roadpulse.core.geometry import point_to_xyz

FOUND = np.dtype(
    [
        ("segment", "i8"),  # -1 if there is none
        ("other", "i8"),  # the same road the other way, if the query had no heading to tell them apart; or else -1
        ("metres", "f8"),  # from the point to the segment
        ("heading", "f8"),  # of the segment there, in degrees clockwise from north
    ]
)


@kernel
def find_segments(graph: Graph, queries: Array, radius_m: float, widest_turn_deg: float) -> Array:
    """Return a FOUND record for each query: the nearest segment within the radius that runs the query's way.

    `queries` has shape (n, 3): a longitude, a latitude, and a heading in degrees clockwise from north. A segment's
    heading may differ from that by `widest_turn_deg`. A heading of NaN fits every segment.

    Example:
        found = find_segments(roads.graph, np.array([[-8.61, 41.15, 90.0]]), 50.0, 60.0)
        found["segment"]  # the nearest eastbound segment, or -1
    """
    found = np.empty(len(queries), FOUND)
    candidates = np.empty(MOST_CANDIDATES, CANDIDATE)
    unused = np.zeros(0)
    point = Tours(unused, unused, np.empty(1), np.empty(1), np.empty((1, 3)), inferred=unused, device=unused)
    for row in range(len(queries)):
        lon, lat = queries[row, 0], queries[row, 1]
        point.lon[0], point.lat[0] = lon, lat
        point.xyz[0, 0], point.xyz[0, 1], point.xyz[0, 2] = point_to_xyz(lon, lat)
        best = found[row]
        best["segment"] = -1
        best["other"] = -1
        best["metres"] = np.inf
        best["heading"] = np.nan
        for reach_m in (min(NARROW_RADIUS_M, radius_m), radius_m):
            for slot in range(find_candidates(graph, point, 0, reach_m, candidates)):
                if math.sqrt(candidates[slot]["squared_m"]) < best["metres"]:
                    _take_if_heading_fits(graph, candidates[slot], queries[row], widest_turn_deg, best)
            if best["segment"] >= 0:
                break
    return found


@lean_kernel
def _take_if_heading_fits(graph: Graph, candidate: Record, query: Array, widest_turn_deg: float, best: Record) -> None:
    """Overwrite `best` with the first direction of the candidate's link that is open and fits the query."""
    lon, lat, wanted_deg = query[0], query[1], query[2]
    link = candidate["link"]
    point, _ = point_at(graph, link, candidate["along_m"])
    forward_deg = math.degrees(piece_bearing(graph, point, lon, lat))
    for backward in range(2):
        segment = graph.link_segments[link, backward]
        heading_deg = (forward_deg + 180 * backward) % 360
        turn_deg = abs((heading_deg - wanted_deg + 180) % 360 - 180)
        is_wrong_way = turn_deg > widest_turn_deg  # never, if no heading is wanted
        if segment >= 0 and not is_wrong_way:
            best["segment"] = segment
            best["other"] = graph.link_segments[link, 1 - backward] if np.isnan(wanted_deg) else -1
            best["metres"] = math.sqrt(candidate["squared_m"])
            best["heading"] = heading_deg
            return
