"""What goes into a router, and what comes out.

A path is an unbroken drive along the network, as a list of steps. An offset is a place on a path, in metres from the
path's start. An anchor is a fix that has been given its offset.
"""

from typing import NamedTuple, Protocol, Self

import numpy as np

from roadpulse.algorithms.roads.network import Roads
from roadpulse.core.compiled import Array
from roadpulse.core.geometry import to_xyz

# The status of a fix.
MATCHED = 0
OFF_ROAD = 1  # it has no road within reach
OUTLIER = 2  # it has one, but does not fit the fixes around it
NO_ROUTE = 3  # it could be joined to neither neighbour
STANDING = 4  # it is part of a path that goes nowhere
UNMATCHED_REASONS = {OFF_ROAD: "off_road", OUTLIER: "outlier", NO_ROUTE: "no_route", STANDING: "standing"}

# The part of a segment that was driven, in metres from the segment's start.
STEP = np.dtype([("segment", "<i4"), ("start", "<f8"), ("end", "<f8")])
ANCHOR = np.dtype(
    [
        ("time_ms", "<i8"),
        ("offset_m", "<f8"),
        ("noise_m", "<f4"),  # the standard error of the offset
        ("speed_mps", "<f4"),  # as the device reported it, or NaN
        ("late_s", "<f4"),  # by how much the report came later than the device's pace; negative if early
        ("inferred", "u1"),  # the leg that ends here bridges a silence or a skipped fix, or its time is estimated
        ("untimed", "u1"),  # the time of the leg that ends here cannot be true
    ]
)
# What is known of the device at a fix, under the names of the columns of `fixes`. NaN stands for unknown.
DEVICE = np.dtype([(name, "<f4") for name in ("gap_s", "pace_s", "speed_kmh", "heading_deg", "accuracy_m")])


class Tours(NamedTuple):
    """Fixes in order of time. Tour k has the rows from first[k] up to first[k + 1]."""

    first: Array
    time_ms: Array  # since 1970
    lon: Array  # degrees
    lat: Array
    xyz: Array  # earth-centred metres, shape (fixes, 3)
    inferred: Array  # the leg that ends here bridges a silence, or its time is estimated
    device: Array  # DEVICE records

    @classmethod
    def of(cls, first: Array, time_ms: Array, lon: Array, lat: Array, **device: Array) -> Self:
        """Return tours with no inferred legs. `device` has those fields of DEVICE that are known.

        Example:
            Tours.of(np.array([0, len(lon)]), time_ms, lon, lat, speed_kmh=speed_kmh)  # one tour
        """
        records = np.full(len(lon), np.nan, DEVICE)
        for name, values in device.items():
            records[name] = values
        return cls(first, time_ms, lon, lat, to_xyz(lon, lat), np.zeros(len(lon), bool), records)


class Routes(NamedTuple):
    """A router's answer. A tour falls into several paths where it cannot be followed.

    A router may use only some of the fixes. Those that it passes over have the status MATCHED and an offset of NaN.
    """

    step_first: Array  # path k has the steps from step_first[k] up to step_first[k + 1]
    steps: Array  # STEP records
    path_rows: Array  # shape (paths, 2): each path's first fix, and the row after its last
    offset_m: Array  # for each fix
    status: Array  # for each fix
    noise_m: Array  # for each fix: the receiver's error on each axis, as estimated for its tour


class Paths(NamedTuple):
    """Routes with every matched fix placed on them."""

    step_first: Array  # path k has the steps from step_first[k] up to step_first[k + 1]
    steps: Array  # STEP records
    anchor_first: Array  # likewise for its anchors
    anchors: Array  # ANCHOR records


class Router(Protocol):
    """Finds the roads that tours took. It travels to the executors, so it must pickle."""

    @property
    def most_tasks(self) -> int | None:
        """How many tasks may route at once, or None if there is no limit."""

    @property
    def uses_own_costs(self) -> bool:
        """Whether it ignores the graph's costs. If it does, there is no point in calibrating them."""

    def for_tasks(self, tasks: int) -> "Router":
        """Return the router that each task is to use when that many run at once."""

    def check(self, roads: Roads) -> None:
        """Raise, before any work starts, if it cannot route on these roads."""

    def route(self, tours: Tours, roads: Roads) -> Routes:
        """Return the paths that the tours took, and what became of each fix."""
