"""Find the candidates of a fix: the places on the roads that it may have come from.

As in Newson and Krumm (2009), a candidate is the nearest point of a road within some radius. They estimate one noise
for all their data. We estimate it for each tour, because the receivers of a fleet differ.
"""

import math

import numpy as np

from roadpulse.algorithms.matching.model import PORTAL_M, SLOWEST_HEADING_MPS
from roadpulse.algorithms.matching.paths import Tours
from roadpulse.algorithms.roads.grid import entries_near, piece_at, rows_near
from roadpulse.algorithms.roads.network import Graph
from roadpulse.core.compiled import Array, Record, kernel, lean_kernel
from roadpulse.core.geometry import project, to_xyz
from roadpulse.core.prefetch import prefetch

CANDIDATE = np.dtype(
    [
        ("link", "i4"),
        ("point", "i4"),  # at which its piece of the link begins
        ("along_m", "f8"),  # from the start of the link
        ("squared_m", "f8"),  # the squared distance from the fix
    ],
    align=True,
)
MOST_CANDIDATES = 16
NARROW_RADIUS_M = 10.0  # is tried first: most points lie this near a road, and a narrow search meets far fewer pieces

# The noise of a tour is the standard error of its positions on each axis.
USUAL_NOISE_M = 8.0
NOISE_PRIOR_FIXES = 10  # the usual noise weighs as much as this many fixes
LEAST_NOISE_M = 4.0  # a road has a width, and a map its own errors
MOST_NOISE_M = 20.0
NOISE_SAMPLE_FIXES = 48  # about this many fixes of a long tour are looked at
NOISE_RADIUS_M = 50.0  # a fix that is farther from every road says nothing of the noise
# A normal error's mean size is 0.8 of its spread, and the nearest road is often nearer than the true one.
NOISE_PER_DISTANCE = 1.5


@lean_kernel
def find_candidates(graph: Graph, tours: Tours, fix: int, radius_m: float, candidates: Array) -> int:
    """Fill `candidates` with the nearest point of each link within the radius, and return how many there are.

    They are CANDIDATE records, in no particular order. If there are more links than room, the nearest are kept.
    """
    count = 0
    first_row, end_row = rows_near(tours.lat[fix], radius_m)
    for row in range(first_row, end_row):
        entries = entries_near(graph, row, tours.lon[fix], radius_m)
        for entry in range(entries.first, entries.end):
            point = piece_at(graph, entries, entry)
            share, squared_m = project(graph.point_xyz, point, tours.xyz, fix, 0.0, 1.0)
            if squared_m > radius_m * radius_m:
                continue
            # This piece competes for the slot that its link has, or else takes a new one, or else the farthest one.
            link = graph.point_link[point]
            slot = 0
            while slot < count and candidates[slot]["link"] != link:
                slot += 1
            if slot == len(candidates):
                slot = _farthest(candidates)
            if slot == count or squared_m < candidates[slot]["squared_m"]:
                start_m = graph.point_along_m[point]
                end_m = graph.point_along_m[point + 1]
                candidate = candidates[slot]
                candidate["link"] = link
                candidate["point"] = point
                candidate["along_m"] = start_m + share * (end_m - start_m)
                candidate["squared_m"] = squared_m
                count = max(count, slot + 1)
                prefetch(graph.link_segments, link)
    return count


@lean_kernel
def _farthest(candidates: Array) -> int:
    farthest = 0
    for slot in range(1, len(candidates)):
        if candidates[slot]["squared_m"] > candidates[farthest]["squared_m"]:
            farthest = slot
    return farthest


@lean_kernel
def heading_cosine(graph: Graph, tours: Tours, fix: int, candidate: Record) -> float:
    """Return the cosine of the angle between a fix's reported heading and its candidate's link, taken forward.

    It is NaN if the device gave no heading, or was too slow to know it.
    """
    device = tours.device[fix]
    if np.isnan(device["heading_deg"]) or device["speed_kmh"] < 3.6 * SLOWEST_HEADING_MPS:
        return np.nan
    road_rad = piece_bearing(graph, candidate["point"], tours.lon[fix], tours.lat[fix])
    return math.cos(road_rad - math.radians(device["heading_deg"]))


@lean_kernel
def piece_bearing(graph: Graph, point: int, lon: float, lat: float) -> float:
    """Return the direction from a point to the next, in radians clockwise from north as seen at `lon` and `lat`."""
    x = graph.point_xyz[point + 1, 0] - graph.point_xyz[point, 0]
    y = graph.point_xyz[point + 1, 1] - graph.point_xyz[point, 1]
    z = graph.point_xyz[point + 1, 2] - graph.point_xyz[point, 2]
    lon, lat = math.radians(lon), math.radians(lat)
    east_m = y * math.cos(lon) - x * math.sin(lon)
    north_m = z * math.cos(lat) - (x * math.cos(lon) + y * math.sin(lon)) * math.sin(lat)
    return math.atan2(east_m, north_m)


@lean_kernel
def is_underground(graph: Graph, segment: int, along_m: float) -> bool:
    """Return whether a place on a segment is so deep in a tunnel that a receiver would have no signal there."""
    return graph.is_covered[segment] and PORTAL_M < along_m < graph.length_m[segment] - PORTAL_M


@lean_kernel
def estimate_noise(graph: Graph, tours: Tours, first: int, end: int) -> float:
    """Return the noise in metres of the fixes from `first` up to `end`, by how far they lie from the nearest road."""
    total_m = NOISE_PRIOR_FIXES * USUAL_NOISE_M
    count = NOISE_PRIOR_FIXES
    stride = max((end - first) // NOISE_SAMPLE_FIXES, 2)
    for fix in range(first, end, stride):
        nearest_m = _distance_to_road(graph, tours, fix, NOISE_RADIUS_M)
        if nearest_m < np.inf:
            total_m += NOISE_PER_DISTANCE * nearest_m
            count += 1
    return min(max(total_m / count, LEAST_NOISE_M), MOST_NOISE_M)


def distances_to_road(graph: Graph, lon: Array, lat: Array, radius_m: float) -> Array:
    """Return the metres from each position, in degrees, to the nearest road. Beyond the radius it is infinite.

    Example:
        is_on_map = np.isfinite(distances_to_road(roads.graph, lon, lat, 100.0))
    """
    return _distances_to_road(graph, as_points(lon, lat), radius_m)


def as_points(lon: Array, lat: Array) -> Tours:
    """Return positions in degrees as `Tours` without times, which is the form that `find_candidates` takes."""
    unused = np.zeros(0)
    return Tours(unused, unused, lon.copy(), lat.copy(), to_xyz(lon, lat), inferred=unused, device=unused)


@kernel
def _distances_to_road(graph: Graph, points: Tours, radius_m: float) -> Array:
    metres = np.empty(len(points.lon))
    for point in range(len(metres)):
        metres[point] = _distance_to_road(graph, points, point, radius_m)
    return metres


@lean_kernel
def _distance_to_road(graph: Graph, tours: Tours, fix: int, radius_m: float) -> float:
    for reach_m in (min(NARROW_RADIUS_M, radius_m), radius_m):
        least_squared_m = np.inf
        first_row, end_row = rows_near(tours.lat[fix], reach_m)
        for row in range(first_row, end_row):
            entries = entries_near(graph, row, tours.lon[fix], reach_m)
            for entry in range(entries.first, entries.end):
                _, squared_m = project(graph.point_xyz, piece_at(graph, entries, entry), tours.xyz, fix, 0.0, 1.0)
                least_squared_m = min(least_squared_m, squared_m)
        if least_squared_m <= reach_m * reach_m:
            return math.sqrt(least_squared_m)
    return np.inf
