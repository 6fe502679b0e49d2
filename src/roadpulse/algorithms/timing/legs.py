"""Share the time of one leg, the drive between two fixes, along the roads that it covers.

Every part of the leg gets its cruising time. Only the delay beyond that is shared by where the fleet is seen to wait.
Splitting a leg's time into free flow and delay is known from Hellinga and others (2008), "Decomposing travel times
measured by probe-based traffic monitoring systems to individual road segments". They place the delay by a model of
queues. We place it by the learned delay profile, and the rules for that are our own.

A leg runs from one timepoint to the next. Any records with the fields of an anchor will do as timepoints.
Its parts are the PART records that `parts.py` lists, one for each segment.
"""

import math
from typing import NamedTuple

import numpy as np

from roadpulse.algorithms.roads.network import Graph
from roadpulse.algorithms.timing.delay_profile import (
    DelayProfile,
    Rule,
    expected_on_segment,
    is_learned,
    is_observed,
    leg_seconds,
    slowness_at,
)
from roadpulse.algorithms.timing.reported_speeds import END_SHARE, STANDING_MPS, bend_time, rate_at_end
from roadpulse.core.compiled import Array, Record, lean_kernel

TINY = 1e-9  # keeps a divisor above zero

# A leg cruises for the expected time or for all that it has, whichever is less. This exponent rounds off the corner.
SMOOTH_MINIMUM = 10
# A small delay may be mere slow driving. It is split between cruising and waiting by these variances, in s².
CRUISE_VARIANCE_PER_S = 0.5
WAIT_VARIANCE_PER_S = 9.0
LONG_DELAY_VARIANCE_SHARE = 0.5  # of the delay's square: a long delay is always waiting

# A fix in a queue shows that this vehicle waited there. It adds up to this much expected waiting.
FIX_IN_QUEUE_WAIT_S = 10.0
STANDING_ODDS = 0.3  # that the vehicle stood at a fix, for each free-flow time that the fleet loses there
QUEUE_M = 6.0  # a wait at a fix is spread over about this distance, since its place is uncertain
# A device that is silent at rest reports late after a wait, which began about this long before the report was due.
WAIT_BEFORE_DUE_S = 10.0
PUNCTUAL_S = 1.0
CLEARLY_LATE_S = 5.0

# A long delay goes to the few places that can cause one: those that wait more than this share of the leg's mean rate.
BACKGROUND_WAIT_SHARE = 0.3
SHORT_QUEUE_S = 6.0  # a place with this much such waiting draws four times its share


class Leg(NamedTuple):
    """A leg whose time has been shared. The rest of the result is in its parts."""

    metres: float
    elapsed_s: float
    start_wait_s: float  # the vehicle stood for so long at the first fix,
    end_wait_s: float  # and at the last
    trust: float
    start_rate: float  # the reported speed over the speed that the sharing gives there; 1 if none was reported
    end_rate: float


@lean_kernel
def share_leg(graph: Graph, profile: DelayProfile, rule: Rule, timepoints: Array, leg: int, parts: Array) -> Leg:
    """Share the time of the leg that ends at timepoints[leg] among its `parts`. Read the result with `seconds_to`."""
    start, end = timepoints[leg - 1], timepoints[leg]
    elapsed_s = leg_seconds(timepoints, leg)
    first, last = parts[0], parts[-1]
    metres = last["before_m"] + last["to_m"] - last["from_m"]
    cruise_s = TINY
    usual_wait_s = TINY
    for part in parts:
        cruise_s += part["usual_cruise_s"]
        usual_wait_s += part["usual_wait_s"]

    start_wait_s = 0.0
    end_wait_s = 0.0
    inner_wait_s = 0.0
    if is_learned(profile) and not end["untimed"]:
        late_wait_s = 0.0
        if not rule.reports_standing and is_observed(timepoints, leg):
            late_wait_s = min(_wait_shown_by_lateness(end["late_s"]), max(elapsed_s - cruise_s, 0))
        # A path's two ends lie where the tour ends, so they show no queue.
        if leg > 1:
            start_wait_s = _wait_shown_by_fix(graph, profile, start, first["segment"], first["from_m"])
        if leg < len(timepoints) - 1:
            end_wait_s = _wait_shown_by_fix(graph, profile, end, last["segment"], last["to_m"])
        expected_wait_s = start_wait_s + usual_wait_s + end_wait_s
        wait_factor = _delay_s(elapsed_s - late_wait_s, cruise_s, expected_wait_s) / expected_wait_s
        start_wait_s *= wait_factor
        end_wait_s = end_wait_s * wait_factor + late_wait_s
        inner_wait_s = usual_wait_s * wait_factor
    cruise_factor = (elapsed_s - start_wait_s - inner_wait_s - end_wait_s) / cruise_s
    _spread(rule, parts, cruise_s, usual_wait_s, cruise_factor, inner_wait_s)

    shared = Leg(metres, elapsed_s, start_wait_s, end_wait_s, rule.trust, 1.0, 1.0)
    if end["untimed"] or (np.isnan(start["speed_mps"]) and np.isnan(end["speed_mps"])):
        return shared
    end_m = END_SHARE * metres + TINY
    start_pace = seconds_to(graph, profile, shared, parts, end_m) / end_m
    end_pace = (elapsed_s - seconds_to(graph, profile, shared, parts, metres - end_m)) / end_m
    start_rate = rate_at_end(start["speed_mps"], start_pace, rule.trust * inner_wait_s)
    end_rate = rate_at_end(end["speed_mps"], end_pace, rule.trust * inner_wait_s)
    return Leg(metres, elapsed_s, start_wait_s, end_wait_s, rule.trust, start_rate, end_rate)


@lean_kernel
def seconds_to(graph: Graph, profile: DelayProfile, leg: Leg, parts: Array, metres: float) -> float:
    """Return the seconds from the start of a shared leg until the vehicle has driven that many metres of it."""
    number = 0
    for later in range(1, len(parts)):  # counting needs no branch, and so is quicker than stopping early
        number += parts[later]["before_m"] < metres
    part = parts[number]
    length_m = part["to_m"] - part["from_m"]
    driven_m = min(max(metres - part["before_m"], 0), length_m)
    _, usual_s = expected_on_segment(
        graph, profile, part["segment"], part["from_m"], part["from_m"] + driven_m, part["hour"]
    )
    cruise_s = part["cruise_s"] * driven_m / (length_m + TINY)
    wait_s = part["wait_s"] * usual_s / (part["usual_wait_s"] + TINY)
    return _finish(leg, metres, part["before_s"] + cruise_s + wait_s)


@lean_kernel
def seconds_to_part(leg: Leg, part: Record) -> float:
    """Return the seconds from the start of a shared leg until the vehicle enters one of its parts."""
    return _finish(leg, part["before_m"], part["before_s"])


@lean_kernel
def _finish(leg: Leg, metres: float, inner_s: float) -> float:
    """Add the waits at the leg's ends to the time up to a place. Then allow for distrust and for reported speeds."""
    whole = _share_of_wait(leg.metres) + TINY
    start_wait_s = leg.start_wait_s * _share_of_wait(metres) / whole
    end_wait_s = leg.end_wait_s * (1 - _share_of_wait(leg.metres - metres) / whole)
    by_profile = (start_wait_s + inner_s + end_wait_s) / leg.elapsed_s
    by_distance = metres / (leg.metres + TINY)
    share = leg.trust * by_profile + (1 - leg.trust) * by_distance
    return leg.elapsed_s * bend_time(min(max(share, 0), 1), leg.start_rate, leg.end_rate)


@lean_kernel
def _share_of_wait(metres: float) -> float:
    """How much of a wait at a fix lies within this distance of it."""
    return 1.0 if metres > 10 * QUEUE_M else 1 - math.exp(-metres / QUEUE_M)


@lean_kernel
def _wait_shown_by_fix(graph: Graph, profile: DelayProfile, fix: Record, segment: int, along_m: float) -> float:
    """The seconds to add to the expected waiting at a place because the vehicle reported from there."""
    if not np.isnan(fix["speed_mps"]):
        return FIX_IN_QUEUE_WAIT_S if fix["speed_mps"] < STANDING_MPS else 0.0
    odds = STANDING_ODDS * max(slowness_at(graph, profile, segment, along_m) - 1, 0)
    return FIX_IN_QUEUE_WAIT_S * (odds / (1 + odds)) ** 2


@lean_kernel
def _wait_shown_by_lateness(late_s: float) -> float:
    """How long a vehicle stood just before a late report, if its device is silent at rest."""
    overdue_s = max(late_s - PUNCTUAL_S, 0)
    return overdue_s + WAIT_BEFORE_DUE_S * (1 - math.exp(-overdue_s / CLEARLY_LATE_S))


@lean_kernel
def _delay_s(elapsed_s: float, cruise_s: float, expected_wait_s: float) -> float:
    """How much of a leg's time was waiting."""
    shorter_s, longer_s = min(elapsed_s, cruise_s), max(elapsed_s, cruise_s)
    excess_s = elapsed_s - shorter_s / (1 + (shorter_s / longer_s) ** SMOOTH_MINIMUM) ** (1 / SMOOTH_MINIMUM)
    wait_variance = WAIT_VARIANCE_PER_S * expected_wait_s + LONG_DELAY_VARIANCE_SHARE * excess_s**2
    return excess_s * wait_variance / (wait_variance + CRUISE_VARIANCE_PER_S * cruise_s)


@lean_kernel
def _spread(
    rule: Rule, parts: Array, cruise_s: float, usual_wait_s: float, cruise_factor: float, wait_s: float
) -> None:
    """Give the parts their shares of what the leg really took. `cruise_s` and `usual_wait_s` are its usual times."""
    ordinary_s = min(wait_s, rule.ordinary_share * usual_wait_s)
    background_rate = BACKGROUND_WAIT_SHARE * usual_wait_s / cruise_s
    total_weight = TINY
    for part in parts:
        total_weight += _long_delay_weight(part, background_rate)
    ordinary_factor = ordinary_s / usual_wait_s
    long_factor = (wait_s - ordinary_s) / total_weight
    before_s = 0.0
    for part in parts:
        long_s = long_factor * _long_delay_weight(part, background_rate)
        part["wait_s"] = ordinary_factor * part["usual_wait_s"] + long_s
        part["cruise_s"] = cruise_factor * part["usual_cruise_s"]
        part["before_s"] = before_s
        before_s += part["cruise_s"] + part["wait_s"]


@lean_kernel
def _long_delay_weight(part: Record, background_rate: float) -> float:
    queueing_s = max(part["usual_wait_s"] - background_rate * part["usual_cruise_s"], 0)
    return part["usual_wait_s"] * (1 + queueing_s / SHORT_QUEUE_S) ** 2
