"""Fleet GPS in; the speed of every road at every hour, out. The names are those of `roadpulse.api`."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from roadpulse.errors import RoadpulseError

if TYPE_CHECKING:
    from roadpulse.api import (
        clean,
        histogram,
        ingest,
        load_roads,
        read,
        read_segments,
        route,
        run,
        segment_times,
        segments,
        segments_geodataframe,
        start_spark,
        threshold,
        timetable,
        tours,
    )  # fmt: skip

__all__ = [
    "RoadpulseError", "clean", "histogram", "ingest", "load_roads", "read", "read_segments", "route", "run",
    "segment_times", "segments", "segments_geodataframe", "start_spark", "threshold", "timetable", "tours",
]  # fmt: skip


def __getattr__(name: str) -> Any:
    """Spark and numba take seconds to import, which `roadpulse --help` should not pay."""
    if name not in __all__:
        raise AttributeError(f"module 'roadpulse' has no attribute {name!r}")
    return getattr(import_module("roadpulse.api"), name)


def __dir__() -> list[str]:
    return __all__
