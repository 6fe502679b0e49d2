"""Choose the waypoints: the points that GraphHopper is asked to route through.

GraphHopper snaps a point to the nearest road, which is often the cross street or the far carriageway. So each fix is
first moved onto the near road that runs the way the vehicle is going. This rule is our own.
"""

import numpy as np

from roadpulse.algorithms.matching.candidates import CANDIDATE, MOST_CANDIDATES, estimate_noise, find_candidates
from roadpulse.algorithms.matching.model import Model, position_score, search_radius_m
from roadpulse.algorithms.matching.paths import OFF_ROAD, OUTLIER, Tours
from roadpulse.algorithms.roads.network import Graph, interpolate_point, point_at
from roadpulse.core.compiled import Array, Record, kernel, lean_kernel
from roadpulse.core.geometry import distance

WAYPOINT = np.dtype(
    [
        ("fix", "i8"),
        ("tour", "i8"),
        ("score", "f8"),  # in nats, for its distance from the fix
    ]
)
HEADING_NATS = 1.5  # for a road at a right angle to the vehicle's way; twice that for one against it
LOCAL_ROAD_NATS = 2.0  # for a road that is not meant for through traffic
CLEAR_OF_JUNCTION_M = 2.0  # right on a junction, the server could snap to any of its roads


@kernel
def choose_waypoints(graph: Graph, model: Model, tours: Tours) -> tuple[Array, Array, Array, Array]:
    """Return the waypoints, their positions, and each fix's status so far and noise in metres.

    The waypoints are WAYPOINT records. Their positions are earth-centred metres, with shape (waypoints, 3). A fix gets
    no waypoint if it has no road, or if it lies too near to the fix before to say anything about the route.
    """
    fixes = len(tours.time_ms)
    waypoints = np.empty(fixes, WAYPOINT)
    xyz = np.empty((fixes, 3))
    status = np.zeros(fixes, np.uint8)
    noise_m = np.empty(fixes, np.float32)
    candidates = np.empty(MOST_CANDIDATES, CANDIDATE)
    count = 0
    for tour in range(len(tours.first) - 1):
        first, end = tours.first[tour], tours.first[tour + 1]
        tour_noise_m = estimate_noise(graph, tours, first, end)
        noise_m[first:end] = tour_noise_m
        spacing_m = model.thinning_noises * tour_noise_m
        behind = first  # the last fix that was not thinned away
        for fix in range(first, end):
            if first < fix < end - 1 and distance(tours.xyz, fix, tours.xyz, behind) < spacing_m:
                continue
            ahead = fix
            while ahead < end - 1 and distance(tours.xyz, fix, tours.xyz, ahead) < spacing_m:
                ahead += 1

            least_score = np.inf
            for slot in range(find_candidates(graph, tours, fix, search_radius_m(tour_noise_m), candidates)):
                candidate = candidates[slot]
                point, share = _clear_of_junctions(graph, candidate)
                distance_score = position_score(model, candidate["squared_m"], tour_noise_m)
                score = distance_score + _road_score(graph, candidate["link"], point, tours.xyz, behind, ahead)
                if score < least_score:
                    least_score = score
                    waypoints[count]["score"] = distance_score
                    interpolate_point(graph.point_xyz, point, share, xyz, count)

            if least_score < np.inf:
                status[fix] = OUTLIER  # until a path claims it
                waypoints[count]["fix"] = fix
                waypoints[count]["tour"] = tour
                count += 1
            else:
                status[fix] = OFF_ROAD
            behind = fix
    return waypoints[:count], xyz[:count], status, noise_m


@lean_kernel
def _clear_of_junctions(graph: Graph, candidate: Record) -> tuple[int, float]:
    """The candidate's place, moved a little in from the ends of its link, in the form that `point_at` gives."""
    link = candidate["link"]
    length_m = graph.point_along_m[graph.link_first[link + 1] - 1]
    margin_m = min(CLEAR_OF_JUNCTION_M, length_m / 2)
    along_m = min(max(candidate["along_m"], margin_m), length_m - margin_m)
    return point_at(graph, link, along_m)


@lean_kernel
def _road_score(graph: Graph, link: int, point: int, xyz: Array, behind: int, ahead: int) -> float:
    """The score in nats of the link at `point`, for a vehicle that goes from the fix `behind` to the fix `ahead`."""
    dot_product = 0.0
    for axis in range(3):
        road_m = graph.point_xyz[point + 1, axis] - graph.point_xyz[point, axis]
        vehicle_m = xyz[ahead, axis] - xyz[behind, axis]
        dot_product += road_m * vehicle_m
    lengths = distance(graph.point_xyz, point, graph.point_xyz, point + 1) * distance(xyz, behind, xyz, ahead)
    cosine = dot_product / (lengths + 1e-9)

    forward, backward = graph.link_segments[link, 0], graph.link_segments[link, 1]
    forward_cosine = cosine if forward >= 0 else -1.0
    backward_cosine = -cosine if backward >= 0 else -1.0
    open_segment = max(forward, backward)
    return HEADING_NATS * (1 - max(forward_cosine, backward_cosine)) + LOCAL_ROAD_NATS * graph.is_local[open_segment]
