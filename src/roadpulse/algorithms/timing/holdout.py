"""Check what was learned on fixes that the learning never saw, and choose the rule that predicts them best.

One fix in ten is held out. The two legs beside it become one, whose time is shared under each rule. The error is the
distance along the path from the fix to where the rule has the vehicle at that moment. The joined legs are twice as long
as the real ones, so the run's real error is smaller than this one.
"""

import numpy as np

from roadpulse.algorithms.matching.paths import Paths
from roadpulse.algorithms.roads.network import Graph
from roadpulse.algorithms.timing.delay_profile import DelayProfile, Rule, whole_waits
from roadpulse.algorithms.timing.legs import PUNCTUAL_S, Leg, seconds_to, share_leg
from roadpulse.algorithms.timing.parts import PART, append_parts, look_up_parts
from roadpulse.core.arrays import split_mix
from roadpulse.core.compiled import Array, kernel, lean_kernel
from roadpulse.core.stage_results import HeldOutError

HELD_OUT_ONE_IN = 10
SHORTEST_LEG_M = 15.0  # on a shorter one the vehicle mostly stood, and every rule is right
WORST_ERROR_M = 500.0  # a wilder miss counts as this, so that a few do not decide
LATEST_S = 60.0  # no fix is held out beside a report that came later than this
LEAST_HELD_OUT = 12
WINNING_ERRORS = 1.5  # standard errors
QUARTERINGS = 5  # of a leg, in the search for a place on it

ORDINARY_SHARE = 0.45
# The first is the usual rule, and the last shares time by distance alone. A rule for devices that fall silent
# must follow its twin for those that do not.
RULES = [
    Rule(trust, ORDINARY_SHARE, reports_standing) for trust in (0.96, 0.7, 0.35) for reports_standing in (True, False)
] + [Rule(0.0, ORDINARY_SHARE, True)]
UNPROVEN_RULE = Rule(0.35, ORDINARY_SHARE, True)  # for a profile that too few fixes could check
# The tally has a row for each rule: its errors in centimetres, and the squares of their differences from the usual
# rule's in square decimetres. A last row counts the fixes.
TALLY_KEYS = np.arange(len(RULES) + 1)


def without_held_out(paths: Paths) -> Paths:
    """Return the paths without the fixes that are held out.

    Example:
        tallies = tally_round(graph, profile, PLACES, [without_held_out(paths)])
    """
    is_held = _is_held_out(paths)
    held_before = np.concatenate([[0], np.cumsum(is_held)])
    return paths._replace(
        anchor_first=paths.anchor_first - held_before[paths.anchor_first], anchors=paths.anchors.compress(~is_held)
    )


def tally_held_out(graph: Graph, profile: DelayProfile, paths: Paths, tally: Array) -> None:
    """Add the errors on these paths' held-out fixes to `tally`, which has two numbers for each of TALLY_KEYS."""
    _tally_errors(graph, profile, whole_waits(profile), paths, _is_held_out(paths), np.array(RULES, float), tally)


def choose_rule(profile: DelayProfile, tally: Array) -> DelayProfile:
    """Return the profile with the rule that did best, and with its error.

    Another rule replaces the usual one only if it is better by more than chance would make it.
    """
    if tally[-1, 0] < LEAST_HELD_OUT:
        is_learned = profile.pace_s[0] > 0
        return profile._replace(rule=np.array(UNPROVEN_RULE, float)) if is_learned else profile
    errors_m = tally[:-1, 0] / 100
    standard_error_m = np.sqrt(tally[:-1, 1]) / 10
    best = np.argmin(errors_m + WINNING_ERRORS * standard_error_m)
    return note_error(profile._replace(rule=np.array(RULES[best], float)), tally)


def note_error(profile: DelayProfile, tally: Array) -> DelayProfile:
    """Return the profile with the error of its own rule in this tally, or unchanged if too few fixes were held out."""
    fixes = tally[-1, 0]
    if fixes < LEAST_HELD_OUT:
        return profile
    errors_m = tally[:-1, 0] / 100 / fixes
    own = RULES.index(Rule(*profile.rule))
    return profile._replace(held_out=np.array([fixes, errors_m[own], errors_m[-1]]))


def held_out_error(profile: DelayProfile) -> HeldOutError | None:
    """Return how well a profile predicted the held-out fixes, or None if there were too few."""
    if not len(profile.held_out):
        return None
    fixes, error_m, by_distance_m = profile.held_out.tolist()
    return HeldOutError(int(fixes), round(error_m, 1), round(by_distance_m, 1), trust=float(profile.rule[0]))


def _is_held_out(paths: Paths) -> Array:
    """The choice follows from each fix's time, so it does not depend on how the paths are partitioned."""
    anchors = paths.anchors
    is_drawn = split_mix(anchors["time_ms"].astype(np.uint64)) % HELD_OUT_ONE_IN == 0
    is_drawn[paths.anchor_first[:-1]] = False
    is_drawn[paths.anchor_first[1:] - 1] = False
    # A leg that is untimed or very late must stay as it is: joined to another, it would no longer be known as such.
    is_plain = (anchors["untimed"] == 0) & ~(anchors["late_s"] > LATEST_S)
    return is_drawn & ~np.roll(is_drawn, 1) & is_plain & np.roll(is_plain, -1)


@kernel
def _tally_errors(
    graph: Graph, profile: DelayProfile, whole_wait_s: Array, paths: Paths, is_held: Array, rules: Array, tally: Array
) -> None:
    room = np.empty(np.diff(paths.step_first).max(), PART)
    joined = np.empty(4, paths.anchors.dtype)  # the two in the middle are the leg, which so lies inside a path
    for path in range(len(paths.step_first) - 1):
        steps = paths.steps[paths.step_first[path] : paths.step_first[path + 1]]
        step, step_m = 0, 0.0
        for anchor in range(paths.anchor_first[path], paths.anchor_first[path + 1]):
            if not is_held[anchor]:
                continue
            held = paths.anchors[anchor]
            joined[1] = paths.anchors[anchor - 1]
            joined[2] = paths.anchors[anchor + 1]
            start = joined[1]
            if joined[2]["offset_m"] - start["offset_m"] < SHORTEST_LEG_M:
                continue
            size, step, step_m = append_parts(steps, step, step_m, joined, 2, room, 0)
            parts = room[:size]
            look_up_parts(graph, profile, whole_wait_s, parts)
            seconds = (held["time_ms"] - start["time_ms"]) / 1000
            is_late = joined[2]["late_s"] > PUNCTUAL_S
            driven_m = usual_error_m = 0.0
            for number in range(len(rules)):
                rule = Rule(rules[number, 0], rules[number, 1], rules[number, 2] != 0)
                if rule.reports_standing or is_late:  # otherwise it does just what its twin did
                    leg = share_leg(graph, profile, rule, joined, 2, parts)
                    driven_m = _metres_after(graph, profile, leg, parts, seconds)
                error_m = min(abs(start["offset_m"] + driven_m - held["offset_m"]), WORST_ERROR_M)
                if number == 0:
                    usual_error_m = error_m
                tally[number, 0] += round(100 * error_m)
                tally[number, 1] += round(100 * (error_m - usual_error_m) ** 2)
            tally[-1, 0] += 1


@lean_kernel
def _metres_after(graph: Graph, profile: DelayProfile, leg: Leg, parts: Array, seconds: float) -> float:
    """How far the vehicle has come that long after the start of a shared leg."""
    # Unlike the steps of a bisection, the three trials need not wait for each other, and nothing branches on them.
    low_m, span_m = 0.0, leg.metres
    for _ in range(QUARTERINGS):
        span_m /= 4
        passed = 0
        for quarter in range(1, 4):
            passed += seconds_to(graph, profile, leg, parts, low_m + quarter * span_m) < seconds
        low_m += passed * span_m
    return low_m + span_m / 2
