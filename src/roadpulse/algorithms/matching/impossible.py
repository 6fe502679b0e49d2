"""Find the legs whose time cannot be true: the vehicle would have to leap to a speed that its road does not allow.

That happens where a log leaves out the time in a tunnel, where a clock jumps, and where a position was stale. A high
speed alone proves nothing, since drivers speed and maps mistake motorways for lanes. So a fast leg is believed if the
legs around it, or the device's own speed, bear it out. The rules are our own.
"""

from roadpulse.algorithms.matching.gaps import covered_metres
from roadpulse.algorithms.matching.model import TOP_SPEED_MPS
from roadpulse.algorithms.roads.network import Graph
from roadpulse.core.compiled import Array, lean_kernel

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
STEADY_RATIO = 1.2  # two legs together are as fast as those around them up to this ratio


@lean_kernel
def mark_untimed(graph: Graph, steps: Array, anchors: Array) -> None:
    """Set `untimed` in each of one path's anchors at which an impossible leg ends. A false fix is moved instead."""
    step = 0
    step_m = 0.0
    for leg in range(1, len(anchors)):
        from_m, to_m = anchors[leg - 1]["offset_m"], anchors[leg]["offset_m"]
        speed_mps = _speed_mps(anchors, leg, SLACK_NOISES * anchors[leg]["noise_m"])
        if speed_mps < SLOWEST_SUSPECT_MPS:
            continue
        while step < len(steps) - 1 and step_m + steps[step]["end"] - steps[step]["start"] < from_m:
            step_m += steps[step]["end"] - steps[step]["start"]
            step += 1
        free_mps = (to_m - from_m) / _free_seconds(graph, steps, step, step_m, from_m, to_m)
        covered_m = covered_metres(graph, steps, step, step_m, from_m, to_m)
        is_tunnel = covered_m >= max(LEAST_TUNNEL_M, LEAST_TUNNEL_SHARE * (to_m - from_m))
        fastest_mps = FAST_TUNNEL_RATIO * free_mps if is_tunnel else FAST_RATIO * free_mps + FAST_MARGIN_MPS
        witness_mps = speed_mps * (TUNNEL_WITNESS_SHARE if is_tunnel else WITNESS_SHARE)
        is_leap = speed_mps > fastest_mps and not _is_borne_out(anchors, leg, witness_mps)
        is_impossible = is_leap or speed_mps > TOP_SPEED_MPS
        if is_impossible and (is_tunnel or not _mend_false_fix(anchors, leg)):
            anchors[leg]["untimed"] = True


@lean_kernel
def _mend_false_fix(anchors: Array, leg: int) -> bool:
    """If the leg beside a leap lacks the distance that the leap gains, move the fix between them. Returns if it did.

    Leaving only the leap out would keep the slow half of the error.
    """
    for fix in (leg - 1, leg):
        if fix < 2 or fix > len(anchors) - 3 or anchors[fix]["untimed"]:
            continue
        before, after = anchors[fix - 1], anchors[fix + 1]
        joined_mps = 1000 * (after["offset_m"] - before["offset_m"]) / (after["time_ms"] - before["time_ms"])
        around_mps = max(_speed_mps(anchors, fix - 1, 0.0), _speed_mps(anchors, fix + 2, 0.0))
        if joined_mps <= min(STEADY_RATIO * around_mps, TOP_SPEED_MPS):
            since_s = (anchors[fix]["time_ms"] - before["time_ms"]) / 1000
            anchors[fix]["offset_m"] = before["offset_m"] + joined_mps * since_s
            anchors[fix]["inferred"] = True
            after["inferred"] = True
            return True
    return False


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
def _is_borne_out(anchors: Array, leg: int, least_mps: float) -> bool:
    if anchors[leg - 1]["speed_mps"] >= least_mps or anchors[leg]["speed_mps"] >= least_mps:
        return True
    witnesses = 0
    for other in range(max(leg - NEIGHBOURS, 1), min(leg + NEIGHBOURS + 1, len(anchors))):
        witnesses += other != leg and _speed_mps(anchors, other, 0.0) >= least_mps
    return witnesses >= LEAST_WITNESSES
