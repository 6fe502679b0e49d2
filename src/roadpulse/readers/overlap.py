"""Check that a sample of fixes lies on the roads of the map. A map of only part of the fleet's area is fine.

Three mistakes are caught: a map of another place, latitude and longitude swapped, and a wrong datum, which moves every
fix by some tens or hundreds of metres.
"""

from itertools import product

import numpy as np

from roadpulse.algorithms.matching.candidates import distances_to_road
from roadpulse.algorithms.roads.grid import METRES_PER_DEGREE
from roadpulse.algorithms.roads.network import Roads
from roadpulse.core.compiled import Array
from roadpulse.core.errors import InputError, MapError
from roadpulse.core.stage_results import OutsideMap
from roadpulse.readers.positions import to_wgs84
from roadpulse.readers.survey import Sample

ON_ROAD_M = 12.0
NEAR_M = 200.0
IN_TOWN_M = 600.0
SPOT_DEGREES = 0.0005  # fixes in one such square count once, so that a depot does not decide
LEAST_SPOTS = 150
MOST_SPOTS = 1500
SMALL_SHIFTS_M = range(-80, 81, 20)  # tried to the east and to the north, to find a wrong datum
FAR_SHIFT_M = 330.0  # fixes that are moved this far lie on a road only by chance
FAR_BEARINGS_RAD = np.arange(0.4, 6, 0.9)
CLEARLY_MORE = 1.35  # the ratio between two shares of fixes on a road
SWAPPED_RATIO = 5  # this many times more fixes near a road prove that the axes are swapped
MANY_OUTSIDE = 0.05  # the share of the fixes from which the summary says that the map is too small
STRAY_PERCENT = 1  # so few fixes may lie far from all the others, and do not widen the box to cut
MARGIN_DEGREES = 0.02  # around that box, as the sample lacks the outermost fixes


def check_overlap(sample: Sample, roads: Roads, crs: str | None = None, *, is_whole: bool = True) -> None:
    """Raise MapError if no fix is near a road, and InputError if the fixes are swapped or lie beside the roads.

    `is_whole` says that the sample stands for all of the input. A sample of only some vehicles may rightly lie off the
    map. `crs` is the user's --crs.

    Example:
        check_overlap(sample_positions(raw), roads)
    """
    check_axis_order(sample, roads, "The fixes", least_share=0 if is_whole else 0.5)
    if is_whole and len(sample.lon) and not _count_near(roads, sample.lon, sample.lat):
        lon, lat = np.median(roads.labels.point_lon_lat, axis=0)
        raise MapError(
            f"The fixes lie around latitude {np.median(sample.lat):.2f}, longitude {np.median(sample.lon):.2f}, and "
            f"none is near a road of the map, which lies around {lat:.2f}, {lon:.2f}; give --map one that covers them."
        )
    if (crs or "").upper() != "EPSG:4326":  # with that, the user says that the fixes are right as they are
        _check_alignment(sample, roads, crs)


def check_axis_order(sample: Sample, roads: Roads, fixes: str, least_share: float = 0.5) -> None:
    """Raise InputError if far more fixes are near a road with latitude and longitude swapped.

    These must also be more than `least_share` of the sample. The message begins with the words `fixes`.

    Example:
        check_axis_order(sample, roads, "The fixes of taxi-7.csv")
    """
    near_if_swapped = _count_near(roads, sample.lat, sample.lon.clip(-90, 90))
    near_as_given = _count_near(roads, sample.lon, sample.lat)
    if near_if_swapped > max(SWAPPED_RATIO * near_as_given, least_share * len(sample.lon)):
        raise InputError(
            f"{fixes} lie on the map only with latitude and longitude swapped; say which is which with --columns, "
            "as in 'lon=lat,lat=lon' or, with no header, 'vehicle_id,time,lat,lon'."
        )


def find_outside(sample: Sample, roads: Roads) -> OutsideMap | None:
    """Return the share of the fixes that the map does not cover, and a box that would. None if they are few.

    A map may be cut in any shape, so a fix within its bounds is outside too if it is far from every road.

    Example:
        find_outside(sample_positions(fixes), roads)  # OutsideMap(share=0.48, bbox=[-8.71, 41.1, -8.55, 41.25])
    """
    positions = np.column_stack(sample)
    points = roads.labels.point_lon_lat
    in_bounds = ((positions >= points.min(axis=0)) & (positions <= points.max(axis=0))).all(axis=1)
    to_road_m = np.where(in_bounds, distances_to_road(roads.graph, sample.lon, sample.lat, IN_TOWN_M), np.inf)
    if np.sum(to_road_m >= IN_TOWN_M) <= MANY_OUTSIDE * len(positions):  # those in a large yard are not outside
        return None
    low, high = np.percentile(positions, [STRAY_PERCENT, 100 - STRAY_PERCENT], axis=0)
    reach = max((high - low).max(), 0.5)  # degrees
    positions = positions[((positions >= low - reach) & (positions <= high + reach)).all(axis=1)]
    corners = [*positions.min(axis=0) - MARGIN_DEGREES, *positions.max(axis=0) + MARGIN_DEGREES]
    bbox = np.clip(corners, [-180, -90, -180, -90], [180, 90, 180, 90]).round(2)
    return OutsideMap(float(np.mean(to_road_m >= NEAR_M)), bbox.tolist())


def _count_near(roads: Roads, lon: Array, lat: Array) -> int:
    return int(_is_within(roads, lon, lat, NEAR_M).sum())


def _is_within(roads: Roads, lon: Array, lat: Array, distance_m: float) -> Array:
    return distances_to_road(roads.graph, lon, lat, distance_m) < distance_m


def _check_alignment(sample: Sample, roads: Roads, crs: str | None) -> None:
    """In a town every point has a road nearby, so the fixes are compared with shifted copies of themselves."""
    lon, lat = _spots_in_town(sample, roads)
    if len(lon) < LEAST_SPOTS:
        return

    def share_on_road(lon: Array, lat: Array) -> float:
        return float(_is_within(roads, lon, lat, ON_ROAD_M).mean())

    def share_if_moved(east_m: float, north_m: float) -> float:
        moved_lon = lon + east_m / METRES_PER_DEGREE / np.cos(np.radians(lat))
        moved_lat = (lat + north_m / METRES_PER_DEGREE).clip(-90, 90)
        return share_on_road(moved_lon, moved_lat)

    as_given = share_on_road(lon, lat)
    if not crs and share_on_road(*to_wgs84(lon, lat, "gcj02")) > CLEARLY_MORE * as_given:
        raise InputError("The fixes lie beside the roads, in China's shifted coordinates; read them with --crs gcj02.")
    best, east_m, north_m = max((share_if_moved(*shift), *shift) for shift in product(SMALL_SHIFTS_M, repeat=2))
    far_shifts = [(FAR_SHIFT_M * np.sin(bearing), FAR_SHIFT_M * np.cos(bearing)) for bearing in FAR_BEARINGS_RAD]
    by_chance = np.mean([share_if_moved(*shift) for shift in far_shifts])
    is_better_moved = best > CLEARLY_MORE * as_given
    if is_better_moved or as_given < CLEARLY_MORE * by_chance:
        found = f", and {best:.0%} if moved {east_m} m east and {north_m} m north" if is_better_moved else ""
        raise InputError(
            f"The fixes lie beside the roads: {as_given:.0%} are on one, against {by_chance:.0%} by chance{found}; "
            "name their true datum with --crs, or give --crs EPSG:4326 if they are right as they are."
        )


def _spots_in_town(sample: Sample, roads: Roads) -> Sample:
    """Return one fix from each small square, thinned to about MOST_SPOTS, without those far from every road."""
    squares = np.rint(np.column_stack(sample) / SPOT_DEGREES)
    _, one_of_each = np.unique(squares, axis=0, return_index=True)
    step = max(len(one_of_each) // MOST_SPOTS, 1)
    chosen = one_of_each[::step]
    lon, lat = sample.lon[chosen], sample.lat[chosen]
    in_town = _is_within(roads, lon, lat, IN_TOWN_M)
    return Sample(lon[in_town], lat[in_town])
