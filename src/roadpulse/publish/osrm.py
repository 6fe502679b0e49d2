"""The speeds for OSRM's traffic file, which knows only pairs of neighbouring nodes and serves cars."""

from itertools import pairwise

import pandas as pd

SLOWEST_KMH = 1  # zero would close the road
# On a conditional road, the passes of some hours may be those of buses alone.
NOT_FOR_CARS = ("reserved", "private", "conditional")
BUS_LANE_USERS = ("taxi", "bus")


def osrm_speeds(speed_kmh: pd.Series, segments: pd.DataFrame, vehicle: str) -> dict[tuple[int, int], int]:
    """Return whole km/h by the nodes that a car drives from and to. `vehicle` is the kind that drove the speeds.

    The speeds and the segments are indexed by segment id. A speed that no car could have driven is left out.

    Example:
        osrm_speeds(measures.set_index("segment_id").speed_kmh, study.segments, "taxi")
    """
    roads = segments.join(speed_kmh.dropna().rename("kmh"), how="inner")
    roads = roads[~roads.access.isin(NOT_FOR_CARS)]
    if vehicle in BUS_LANE_USERS:
        roads = roads[~roads.bus_lane]
    kmh = roads.kmh.clip(SLOWEST_KMH).round().astype(int)
    return {
        pair: speed
        for nodes, speed in zip(roads.node_ids, kmh.tolist(), strict=True)
        for pair in pairwise(nodes.tolist())
        if min(pair) > 0  # OSRM refuses a file that names a node which an editor drew
    }
