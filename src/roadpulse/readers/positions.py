"""Read coordinates, and bring them to WGS 84 degrees."""

import contextlib
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from roadpulse.core.compiled import Array
from roadpulse.core.errors import SettingsError

NUMBER = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"
WHOLE_NUMBERS = {"degrees-e5": 1e5, "degrees-e6": 1e6, "degrees-e7": 1e7}  # for --crs, with the number for one degree
# GCJ-02, the shifted coordinates of Chinese maps, is defined on this ellipsoid, around this origin.
KRASOVSKY_RADIUS_M = 6_378_245.0
KRASOVSKY_ECCENTRICITY_SQUARED = 0.006693421622965943
GCJ02_ORIGIN_LON = 105
GCJ02_ORIGIN_LAT = 35


def read_numbers(column: pa.Array) -> Array:
    """Return a column as floats, with NaN where there is no number. A comma is a decimal mark.

    >>> read_numbers(pa.array(["41,15", " -8.61", "north"])).tolist()
    [41.15, -8.61, nan]
    """
    with contextlib.suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
        column[:1].cast(pa.float64())  # try one value first, as failing on a whole column is slow
        return column.cast(pa.float64()).to_numpy(zero_copy_only=False)
    text = pc.utf8_trim_whitespace(column.cast(pa.string()))
    text = pc.replace_substring(pc.replace_substring(text, ",", "."), "\N{MINUS SIGN}", "-")
    numbers = pc.if_else(pc.match_substring_regex(text, NUMBER), text, None)
    return numbers.cast(pa.float64()).to_numpy(zero_copy_only=False)


def is_blank(column: pa.Array) -> Array:
    """Return whether each value is empty, or is a word by which programs say that there is no number.

    >>> is_blank(pa.array([None, " N/A", "0"])).tolist()
    [True, True, False]
    """
    text = pc.utf8_lower(pc.utf8_trim_whitespace(column.cast(pa.string()))).fill_null("")
    return pc.is_in(text, pa.array(["", "nan", "na", "n/a", "null", "none"])).to_numpy(zero_copy_only=False)


def to_wgs84(x: Array, y: Array, crs: str | None) -> tuple[Array, Array]:
    """Return longitudes and latitudes in WGS 84 degrees. `crs` is "gcj02", in WHOLE_NUMBERS, known to PROJ, or None.

    >>> lon, lat = to_wgs84(np.array([0.0, 111_319.49]), np.zeros(2), "EPSG:3857")
    >>> lon.round(3).tolist()
    [0.0, 1.0]
    """
    if crs is None:
        return x, y
    if per_degree := WHOLE_NUMBERS.get(crs.lower()):
        return x / per_degree, y / per_degree
    if crs.lower().replace("-", "") == "gcj02":
        return _from_gcj02(x, y)
    return _transformer(crs).transform(x, y)


@lru_cache
def _transformer(crs: str) -> Any:
    import pyproj  # noqa: PLC0415 - slow to load, and seldom needed

    try:
        return pyproj.Transformer.from_crs(crs, "EPSG:4326", always_xy=True)
    except pyproj.exceptions.ProjError as problem:
        raise SettingsError(f"--crs: {crs!r} is not gcj02, degrees-e7 or a system such as EPSG:3857.") from problem


def _from_gcj02(shifted_lon: Array, shifted_lat: Array) -> tuple[Array, Array]:
    """GCJ-02 has no closed inverse. Its shift changes slowly, so a few iterations come within a millimetre."""
    lon, lat = shifted_lon, shifted_lat
    in_china = (lon > 72.004) & (lon < 137.8347) & (lat > 0.8293) & (lat < 55.8271)
    for _ in range(4):
        # Points elsewhere are not shifted. They may not even be numbers, so the origin stands in for them.
        east, north = _gcj02_shift(np.where(in_china, lon, GCJ02_ORIGIN_LON), np.where(in_china, lat, GCJ02_ORIGIN_LAT))
        lon = shifted_lon - in_china * east
        lat = shifted_lat - in_china * north
    return lon, lat


def _gcj02_shift(lon: Array, lat: Array) -> tuple[Array, Array]:
    """Return the degrees east and north that GCJ-02 adds to a WGS 84 position. The numbers are its definition."""

    def waves(value: Array, *terms: tuple[float, float]) -> Array:
        return np.sum([2 / 3 * size * np.sin(np.pi * rate * value) for size, rate in terms], axis=0)

    x = lon - GCJ02_ORIGIN_LON
    y = lat - GCJ02_ORIGIN_LAT
    ripple = waves(x, (20, 6), (20, 2))
    root = np.sqrt(np.abs(x))
    east_m = 300 + x + 2 * y + 0.1 * (x * x + x * y + root) + ripple
    east_m += waves(x, (20, 1), (40, 1 / 3), (150, 1 / 12), (300, 1 / 30))
    north_m = -100 + 2 * x + 3 * y + 0.2 * (y * y + root) + 0.1 * x * y + ripple
    north_m += waves(y, (20, 1), (40, 1 / 3), (160, 1 / 12), (320, 1 / 30))

    # Metres become degrees by the ellipsoid's radii of curvature at this latitude.
    latitude_term = 1 - KRASOVSKY_ECCENTRICITY_SQUARED * np.sin(np.radians(lat)) ** 2
    east_radius_m = KRASOVSKY_RADIUS_M / np.sqrt(latitude_term)
    north_radius_m = east_radius_m * (1 - KRASOVSKY_ECCENTRICITY_SQUARED) / latitude_term
    return np.degrees(east_m / (east_radius_m * np.cos(np.radians(lat)))), np.degrees(north_m / north_radius_m)
