"""Build the road network of an OpenStreetMap file once, and keep it in the cache."""

import hashlib
from importlib.resources import files
from pathlib import Path

from roadpulse.algorithms.roads import format_1
from roadpulse.algorithms.roads.network import Roads, open_roads, save_roads
from roadpulse.core.cache import cache_folder
from roadpulse.core.errors import MapError, SettingsError
from roadpulse.core.limits import LARGEST_MAP_BYTES
from roadpulse.core.stages import ROADS
from roadpulse.core.vehicle_kinds import CAR, VEHICLES


def load_roads(osm_file: str | Path, vehicle: str = CAR, *, version: int = ROADS.version) -> Roads:
    """Return the roads of an .osm.pbf or .osm file, built on first use and then read from the cache.

    `vehicle` is "car", "taxi", "bus" or "truck". It says which roads a route is expected to keep to; the segments and
    their ids are the same for all. `version` is that of the `roads` stage, for a store that an earlier one made.

    Example:
        roads = load_roads("city.osm.pbf", vehicle="bus")
        len(roads)  # the number of segments
    """
    if vehicle not in VEHICLES:
        raise SettingsError(f"The vehicle {vehicle!r} is not one of {', '.join(VEHICLES)}.")
    path = Path(osm_file)
    if path.is_file() and path.stat().st_size > LARGEST_MAP_BYTES:
        raise MapError(f"{path} is larger than {LARGEST_MAP_BYTES >> 30} GB; cut it to where the fleet drives.")
    file = cache_folder("roads") / f"roads-{map_digest(path)}-{vehicle}-{version}-{_builder_digest()}.arrow"
    if not file.exists():
        from roadpulse.algorithms.roads.build import build_network  # noqa: PLC0415 - slow to load, and seldom needed

        save_roads(file, *build_network(path, vehicle, as_format_1=version == format_1.ROADS_VERSION))
    return open_roads(file)


def map_digest(path: Path) -> str:
    """Return twenty hexadecimal digits of the file's SHA-256, by which a store knows a map again under any name.

    Example:
        map_digest(Path("city.osm.pbf")) == map_digest(Path("copy of city.osm.pbf"))  # True
    """
    try:
        with path.open("rb") as content:
            return hashlib.file_digest(content, "sha256").hexdigest()[:20]
    except OSError as problem:
        raise MapError(f"Cannot read the map {path}: {problem.strerror}.") from problem


def _builder_digest() -> str:
    """Any edit to this package retires the cached networks. Stores are not affected: they go by the stage's version."""
    sources = [file for file in files(__package__).iterdir() if file.name.endswith(".py")]
    sources.sort(key=lambda file: file.name)
    digest = hashlib.sha256(b"".join(source.read_bytes() for source in sources))
    digest.update(str(ROADS.version).encode())  # it also rises with a change in `core` that moves a road
    return digest.hexdigest()[:8]
