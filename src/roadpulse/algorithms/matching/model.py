"""The parameters of the hidden Markov model that both routers use. `matcher.py` describes the model.

A score is a negative log-likelihood, so lower is likelier. Its unit is the nat: a path that scores one nat more is e
times less likely. A cost is the same thing in seconds of driving, and `seconds_per_nat` converts between the two.
"""

import math
from typing import NamedTuple

from roadpulse.core.compiled import lean_kernel


class Model(NamedTuple):
    """One set of parameters serves every city and every rate of reporting. A leg is the drive between two fixes."""

    # The detour that scores one nat. Drivers stray further from the quickest route the longer nobody looks.
    detour_s: float = 4.5
    detour_per_s: float = 0.055  # more, for each second that the leg lasts

    degrees_of_freedom: float = 6.0  # of the Student's t distribution of the position error
    thinning_noises: float = 5.0  # a fix that is within this many times the noise of the last does not steer the route

    # The beam: how much worse than the best state a state may be and still be kept.
    beam_nats: float = 4.5
    dense_beam_nats: float = 20.0  # more, where legs are short: parallel roads can take many fixes to tell apart
    dense_s: float = 15.0  # a leg of this length gets half of that extra
    beam_reach_m: float = 400.0  # within a search, the beam narrows to nothing at this distance from the fix

    # The prices of unlikely moves.
    skip_nats: float = 8.0  # for leaving a fix out
    u_turn_nats: float = 7.0
    break_nats: float = 7.0  # for breaking the tour, on top of the beam
    speeding_nats: float = 12.0  # for each multiple of the free-flow speed beyond the tolerated one
    tolerated_speed_ratio: float = 1.3  # driving up to this many times the free-flow speed is free
    lost_time_nats: float = 7.0  # for a leg that is too long for its time, because the log leaves some time out

    # A receiver that reports can see the sky, and one that misses its reports probably cannot.
    covered_nats: float = 4.0  # for a fix inside a tunnel
    open_sky_factor: float = 1.6  # on the cost of roads outside tunnels, on a leg in which reports were missed

    # A reported heading follows a von Mises distribution about the road's direction, or else is plain wrong.
    heading_concentration: float = 5.0
    wrong_heading_share: float = 0.02

    # The A* heuristic expects the rest of the way to go faster than the leg's own straight-line speed.
    heuristic_margin_mps: float = 4.5
    brief_margin_mps: float = 7.5  # and faster again on a brief leg, whose speed says less of its roads
    brief_s: float = 90.0  # a leg of this length gets half of that extra


# A leg that is too long for its time is bridged only by a fairly direct road.
LOST_TIME_RATIO = 1.3  # to the straight line
FARTHEST_LOST_TIME_M = 25_000.0

SLOWEST_HEADING_MPS = 2.0  # a receiver takes its heading from its motion, so a slower one knows none
NOISE_PER_ACCURACY = 0.66  # a reported accuracy is the radius that holds 68% of the fixes
PORTAL_M = 30.0  # a receiver keeps its position this far into a tunnel

# A leg may bridge a few fixes that fit no road near the path.
MOST_SKIPS = 2
LONGEST_SKIP_S = 150.0
STRAIGHT_RATIO = 1.1  # to bridge more than one, its path may be at most this many times the straight line

# Roads are looked for within this many times the noise of a fix, but within these bounds.
RADIUS_NOISES = 4.5
LEAST_RADIUS_M = 45.0
MOST_RADIUS_M = 75.0


@lean_kernel
def search_radius_m(noise_m: float) -> float:
    """Return how many metres from a fix its road may lie, given the receiver's noise."""
    return min(max(RADIUS_NOISES * noise_m, LEAST_RADIUS_M), MOST_RADIUS_M)


@lean_kernel
def fix_noise_m(tour_noise_m: float, accuracy_m: float) -> float:
    """Return the noise of one fix: that of its tour, unless the device says that it is worse. NaN says nothing."""
    reported_m = NOISE_PER_ACCURACY * accuracy_m
    return min(reported_m, MOST_RADIUS_M) if reported_m > tour_noise_m else tour_noise_m


@lean_kernel
def heading_score(model: Model, cosine: float) -> float:
    """Return the score, in nats, of a road whose angle to the reported heading has this cosine."""
    agreement = math.exp(model.heading_concentration * (cosine - 1))
    return -math.log(model.wrong_heading_share + (1 - model.wrong_heading_share) * agreement)


@lean_kernel
def position_score(model: Model, squared_m: float, noise_m: float) -> float:
    """Return the score, in nats, of a fix at this squared distance from the road.

    The error follows Student's t, because receivers stray far more often than a normal distribution allows.
    """
    degrees = model.degrees_of_freedom
    return (degrees + 1) / 2 * math.log(1 + squared_m / (degrees * noise_m * noise_m))
