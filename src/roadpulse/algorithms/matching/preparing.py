"""Bring the fixes of tours into the form that a router takes."""

from collections.abc import Mapping

import numpy as np

from roadpulse.algorithms.matching.paths import Tours
from roadpulse.algorithms.trajectories.standstills import find_silences
from roadpulse.core.compiled import Array

SHORTEST_SILENCE_S = 10.0  # a shorter gap is never taken for missed reports


def prepare_tours(
    first: Array, time_ms: Array, lon: Array, lat: Array, device: Mapping[str, Array], start_ms: Array, end_ms: Array
) -> Tours:
    """Return the tours whose fixes are the rows first[k] up to first[k + 1]. `device` has the fields of DEVICE.

    A tour may leave or reach a stop between two fixes. Its outer fixes are therefore moved to `start_ms` and `end_ms`.

    Example:
        routes = Matcher().route(prepare_tours(first, time_ms, lon, lat, device, start_ms, end_ms), roads)
    """
    first_fix, last_fix = first[:-1], first[1:] - 1
    # This says of each fix whether the leg that ends at it was not observed.
    is_inferred = find_silences(device["gap_s"], device["pace_s"], SHORTEST_SILENCE_S)
    is_inferred[first_fix + 1] |= time_ms[first_fix] != start_ms
    is_inferred[last_fix] |= time_ms[last_fix] != end_ms

    tours = Tours.of(first, time_ms.copy(), lon, lat, **device)
    tours.time_ms[first_fix] = start_ms
    tours.time_ms[last_fix] = end_ms
    tours.device["gap_s"][first_fix] = np.nan  # what came before a tour is no part of it
    return tours._replace(inferred=is_inferred)
