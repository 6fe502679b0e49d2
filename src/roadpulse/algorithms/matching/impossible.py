"""Find the legs whose time cannot be true: the vehicle would have to leap to a speed that its road does not allow.

That happens where a log leaves out the time in a tunnel, where a clock jumps, and where a position was stale. A high
speed alone proves nothing, since drivers speed and maps mistake motorways for lanes. So a fast leg is believed if the
legs around it, or the device's own speed, bear it out. The rules are our own.
"""

import numpy as np

from roadpulse.algorithms.matching.gaps import covered_metres
from roadpulse.algorithms.roads.network import Graph
from roadpulse.algorithms.trajectories.cleaning import TOP_SPEED_MPS
from roadpulse.core.compiled import Array, kernel, lean_kernel

SLACK_NOISES = 2.0  # this many times the noise of a leg's length may be error
SLOWEST_SUSPECT_MPS = 12.0
# A leg is too fast for its road beyond this many times the free-flow speed, plus the margin.
FAST_RATIO = 1.6
FAST_MARGIN_MPS = 5.0
# Time is so often lost in tunnels that less will do for a leg that lies in one for this many metres, and this share.
FAST_TUNNEL_RATIO = 1.1
LEAST_TUNNEL_M = 80.0
LEAST_TUNNEL_SHARE = 0.25
# A fast leg is borne out by two of the three legs on either side, if they have this share of its speed.
NEIGHBOURS = 3
LEAST_WITNESSES = 2
WITNESS_SHARE = 0.72
TUNNEL_WITNESS_SHARE = 0.85
STEADY_RATIO = 1.2  # legs together are as fast as those around them up to this ratio

# What the map says of a leg.
ROAD = np.dtype(
    [
        ("fastest_mps", "f8"),  # that is believed without a witness
        ("is_tunnel", "?"),
        ("is_blind", "?"),  # it also has a part in the open, so the device may have had no fix in the tunnel
    ]
)


@kernel
def mark_untimed(graph: Graph, steps: Array, anchors: Array) -> None:
    """Set `untimed` in each of one path's anchors at which an impossible leg ends. False fixes are moved instead."""
    roads = _roads_of_legs(graph, steps, anchors)
    for leg in range(1, len(anchors)):
        speed_mps = _speed_mps(anchors, leg, SLACK_NOISES * anchors[leg]["noise_m"])
        is_leap = speed_mps > roads[leg]["fastest_mps"] and not _is_borne_out(anchors, roads, leg, speed_mps)
        anchors[leg]["untimed"] = is_leap or speed_mps > TOP_SPEED_MPS

    first = 1
    while first < len(anchors):
        end = first
        while end < len(anchors) and anchors[end]["untimed"] and not roads[end]["is_tunnel"]:
            end += 1
        if end > first and not _smooth_over(anchors, first - 2, end - 1):
            _smooth_over(anchors, first - 1, end)
        first = end + 1


@kernel
def _roads_of_legs(graph: Graph, steps: Array, anchors: Array) -> Array:
    """A ROAD record for the leg that ends at each anchor."""
    roads = np.zeros(len(anchors), ROAD)
    step = 0
    step_m = 0.0
    for leg in range(1, len(anchors)):
        road = roads[leg]
        if _speed_mps(anchors, leg, 0.0) < SLOWEST_SUSPECT_MPS:
            road["fastest_mps"] = SLOWEST_SUSPECT_MPS
            continue
        from_m, to_m = anchors[leg - 1]["offset_m"], anchors[leg]["offset_m"]
        while step < len(steps) - 1 and step_m + steps[step]["end"] - steps[step]["start"] < from_m:
            step_m += steps[step]["end"] - steps[step]["start"]
            step += 1
        metres = to_m - from_m
        free_mps = metres / _free_seconds(graph, steps, step, step_m, from_m, to_m)
        covered_m = covered_metres(graph, steps, step, step_m, from_m, to_m)
        is_tunnel = covered_m >= max(LEAST_TUNNEL_M, LEAST_TUNNEL_SHARE * metres)
        fastest_mps = FAST_TUNNEL_RATIO * free_mps if is_tunnel else FAST_RATIO * free_mps + FAST_MARGIN_MPS
        road["fastest_mps"] = max(fastest_mps, SLOWEST_SUSPECT_MPS)
        road["is_tunnel"] = is_tunnel
        road["is_blind"] = is_tunnel and covered_m < metres - 1
    return roads


@lean_kernel
def _smooth_over(anchors: Array, first: int, last: int) -> bool:
    """Even out the speed between two anchors, if it then fits the legs around them. Returns whether it did.

    A false fix, or rows that were stamped on arrival, give a slow leg beside the leaps. Leaving only the leaps out
    would keep the slow half of the error.
    """
    if first < 1 or last > len(anchors) - 2 or anchors[first]["untimed"] or anchors[last + 1]["untimed"]:
        return False
    start, end = anchors[first], anchors[last]
    even_mps = 1000 * (end["offset_m"] - start["offset_m"]) / (end["time_ms"] - start["time_ms"])
    around_mps = max(_speed_mps(anchors, first, 0.0), _speed_mps(anchors, last + 1, 0.0))
    if even_mps > min(STEADY_RATIO * around_mps, TOP_SPEED_MPS):
        return False
    for anchor in anchors[first + 1 : last + 1]:
        since_s = (anchor["time_ms"] - start["time_ms"]) / 1000
        anchor["offset_m"] = min(start["offset_m"] + even_mps * since_s, end["offset_m"])
        anchor["late_s"] = 0
        anchor["inferred"] = True
        anchor["untimed"] = False
    return True


@lean_kernel
def _speed_mps(anchors: Array, leg: int, slack_m: float) -> float:
    metres = anchors[leg]["offset_m"] - anchors[leg - 1]["offset_m"] - slack_m
    return 1000 * metres / (anchors[leg]["time_ms"] - anchors[leg - 1]["time_ms"])


@lean_kernel
def _free_seconds(graph: Graph, steps: Array, step: int, step_m: float, from_m: float, to_m: float) -> float:
    free_s = 0.0
    while step < len(steps) and step_m < to_m:
        segment = steps[step]["segment"]
        end_m = step_m + steps[step]["end"] - steps[step]["start"]
        free_s += max(min(end_m, to_m) - max(step_m, from_m), 0) * graph.free_s[segment] / graph.length_m[segment]
        step_m = end_m
        step += 1
    return free_s


@lean_kernel
def _is_borne_out(anchors: Array, roads: Array, leg: int, speed_mps: float) -> bool:
    """Other legs that may have lost time in a tunnel are witnesses only where there are hardly any others."""
    least_mps = speed_mps * (TUNNEL_WITNESS_SHARE if roads[leg]["is_tunnel"] else WITNESS_SHARE)
    if anchors[leg - 1]["speed_mps"] >= least_mps or anchors[leg]["speed_mps"] >= least_mps:
        return True
    seeing_legs = 0
    witnesses = 0
    blind_witnesses = 0
    for other in range(max(leg - NEIGHBOURS, 1), min(leg + NEIGHBOURS + 1, len(anchors))):
        if other == leg:
            continue
        is_as_fast = _speed_mps(anchors, other, 0.0) >= least_mps
        is_possible = _speed_mps(anchors, other, SLACK_NOISES * anchors[other]["noise_m"]) <= TOP_SPEED_MPS
        if roads[other]["is_blind"]:
            blind_witnesses += is_as_fast and is_possible
        else:
            seeing_legs += 1
            witnesses += is_as_fast and is_possible
    if seeing_legs < LEAST_WITNESSES:
        witnesses += blind_witnesses
    return witnesses >= LEAST_WITNESSES
