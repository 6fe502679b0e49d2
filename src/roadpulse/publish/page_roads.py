"""The segments that the page draws, with their lines and directions."""

import numpy as np
import pandas as pd
import shapely

from roadpulse.core.compiled import Array
from roadpulse.publish.page_encoding import coordinate_steps, narrowed

DIRECTIONS = ("northbound", "eastbound", "southbound", "westbound", "both directions")
NORTH, EAST, SOUTH, WEST, BOTH = range(5)
# A segment takes its street's direction while it heads within this angle of it, so that a diagonal street does not
# change between northbound and eastbound at every bend.
WIDEST_ANGLE_DEG = 67.5
WHOLE_MAP_SEGMENTS = 200_000  # of a larger map, only the tiles that hold a speed are drawn
TILES_PER_DEGREE = 50
SIMPLIFY_DEGREES = 1e-5


def choose_roads(segments: pd.DataFrame, published_ids: Array) -> pd.DataFrame:
    """The segments for the page, with `direction` and `is_published`.

    Those with a speed come first, then the rest, which stand in for a base map. A two-way road that has no speed
    either way is there once, with the direction BOTH.
    """
    roads = segments.assign(is_published=segments.index.isin(published_ids))
    if len(roads) > WHOLE_MAP_SEGMENTS:
        tile = np.floor(roads.lon * TILES_PER_DEGREE) * 1e5 + np.floor(roads.lat * TILES_PER_DEGREE)
        roads = roads[tile.isin(tile[roads.is_published])]
    ends = np.sort(roads[["from_node", "to_node"]].to_numpy(), axis=1)
    roads = roads.assign(direction=_directions(roads), low_node=ends[:, 0], high_node=ends[:, 1])

    both_ways = roads.groupby(["way_id", "low_node", "high_node", "length_m"]).is_published
    is_unused_pair = (both_ways.transform("size") == 2) & ~both_ways.transform("any")
    roads.loc[is_unused_pair, "direction"] = BOTH
    roads = roads[~is_unused_pair | (both_ways.cumcount() == 0)]
    # Neighbours on the ground become neighbours in the file, which keeps the steps between their points small.
    return roads.sort_values(["is_published", "way_id"], ascending=False, kind="stable")


def road_arrays(roads: pd.DataFrame) -> dict[str, Array]:
    """The id, direction, length and line of each road."""
    lines = np.array(roads.geometry)
    has_bends = shapely.get_num_coordinates(lines) > 2
    lines[has_bends] = shapely.simplify(lines[has_bends], SIMPLIFY_DEGREES)
    return {
        "segment_ids": roads.index.to_numpy(np.uint64),
        "directions": roads.direction.to_numpy(np.uint8),
        "lengths_m": narrowed(np.rint(roads.length_m.to_numpy())),
        "point_counts": narrowed(shapely.get_num_coordinates(lines)),
        "point_steps": coordinate_steps(shapely.get_coordinates(lines)),
    }


def _directions(roads: pd.DataFrame) -> Array:
    lines = np.asarray(roads.geometry)
    points, sizes = shapely.get_coordinates(lines), shapely.get_num_coordinates(lines)
    last = np.cumsum(sizes) - 1
    first = last - sizes + 1
    is_loop = (roads.from_node == roads.to_node).to_numpy()
    east, north = (points[np.where(is_loop, first + 1, last)] - points[first]).T
    east = east * np.cos(np.radians(roads.lat.to_numpy()))

    # How much further it goes across the map than up or down it. An unnamed road has only itself to go by.
    across = pd.Series(np.abs(east) - np.abs(north), roads.index)
    street_runs_across = across.groupby(roads["name"]).transform("sum").fillna(across).to_numpy() > 0
    along_street = np.abs(np.where(street_runs_across, east, north))
    follows_street = along_street >= np.cos(np.radians(WIDEST_ANGLE_DEG)) * np.hypot(east, north)
    runs_across = np.where(follows_street, street_runs_across, ~street_runs_across)
    return np.where(runs_across, np.where(east > 0, EAST, WEST), np.where(north > 0, NORTH, SOUTH))
