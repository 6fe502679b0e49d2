"""Find the stops at which a vehicle stood right before traffic lights. Nobody parks there, so it was held up."""

import numpy as np

from roadpulse.algorithms.matching.nearest import find_segments
from roadpulse.algorithms.roads.network import Roads
from roadpulse.core.compiled import Array
from roadpulse.core.geometry import to_lon_lat

ON_ROAD_M = 15.0
WIDEST_TURN_DEG = 45.0
BEFORE_LIGHTS_M = 30.0


def stands_at_lights(roads: Roads, xyz: Array, heading: Array) -> Array:
    """Return whether each place lies on a road that runs in its heading, shortly before that ends at traffic lights.

    Both arrays are earth-centred, with shape (n, 3). A heading is a unit vector, or NaN if it is unknown.

    Example:
        is_held = stands_at_lights(roads, cut.stop_xyz, cut.stop_heading)
    """
    graph = roads.graph
    lon, lat = to_lon_lat(xyz)
    ahead_lon, ahead_lat = to_lon_lat(xyz + np.nan_to_num(heading))
    east = ((ahead_lon - lon + 180) % 360 - 180) * np.cos(np.radians(lat))
    heading_deg = np.degrees(np.arctan2(east, ahead_lat - lat)) % 360
    segment = find_segments(graph, np.column_stack([lon, lat, heading_deg]), ON_ROAD_M, WIDEST_TURN_DEG)["segment"]

    link = graph.segment_link[segment]
    end_point = np.where(graph.segment_reversed[segment], graph.link_first[link], graph.link_first[link + 1] - 1)
    is_near_end = np.linalg.norm(graph.point_xyz[end_point] - xyz, axis=1) <= BEFORE_LIGHTS_M
    is_on_road = (segment >= 0) & ~np.isnan(heading[:, 0])
    return is_on_road & is_near_end & (roads.labels.signal[segment] > 0)
