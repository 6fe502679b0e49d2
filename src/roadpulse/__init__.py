"""Fleet GPS in; the speed of every road at every hour, out. The names are those of `roadpulse.api`."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from roadpulse.errors import RoadpulseError

if TYPE_CHECKING:
    from roadpulse.api import (
        GraphHopper,
        clean,
        export_elasticsearch,
        histogram,
        ingest,
        load_roads,
        pivot,
        read,
        read_segments,
        route,
        run,
        segments,
        segments_geodataframe,
        start_spark,
        threshold,
        tours,
    )  # fmt: skip

__all__ = [
    "GraphHopper",
    "RoadpulseError",
    "clean",
    "export_elasticsearch",
    "histogram",
    "ingest",
    "load_roads",
    "pivot",
    "read",
    "read_segments",
    "route",
    "run",
    "segments",
    "segments_geodataframe",
    "start_spark",
    "threshold",
    "tours",
]  # fmt: skip


def __getattr__(name: str) -> Any:
    """Spark and numba take seconds to import, which `roadpulse --help` should not pay."""
    if name not in __all__:
        raise AttributeError(f"module 'roadpulse' has no attribute {name!r}")
    return getattr(import_module("roadpulse.api"), name)


def __dir__() -> list[str]:
    return __all__
