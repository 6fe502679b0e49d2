"""Find frozen rows: a tracker that has lost the signal repeats its last position, and then jumps.

A vehicle that really halts holds its position too, but it leaves no faster than it can. The rules are our own.
"""

import numpy as np

from roadpulse.algorithms.trajectories.holds import Holds, hold_of_rows
from roadpulse.core.compiled import Array

NEIGHBOURS = 3  # a hold is compared with this many legs on each side
NOISE_M = 15.0
JUMP_RATIO = 1.5  # the leg out of a frozen position is this much faster than any of those

# How far a vehicle can get from a standstill.
START_SLACK_M = 30.0
ACCELERATION_MPS2 = 3.0
START_SPEED_MPS = 45.0

# A speed is unheard of for a vehicle if it is so many standard deviations above the mean of the day's legs.
UNHEARD_DEVIATIONS = 3.0
LEAST_LEGS = 20

ALIKE_SHARE = 0.6  # two speeds are alike if the lower is this share of the higher
STANDING_MPS = 2.0  # a vehicle that was slower than this over the whole hold stood for most of it
LEAST_LEAVING_MPS = 5.0
LONGEST_HALT_S = 180.0  # if it stood for longer, it was parked, and nothing tells when it left


def find_frozen(holds: Holds, time_ms: Array) -> tuple[Array, Array]:
    """Return whether each row is frozen, and the holds in which the vehicle was parked before it left unseen.

    The first row of a hold is never frozen.

    Example:
        is_frozen, parked = find_frozen(find_holds(day, time_ms, xyz), time_ms)
    """
    speed_mps = holds.step_m / holds.period_s
    suspects = np.flatnonzero((holds.last > holds.first) & (holds.step_m > START_SLACK_M))
    around = suspects[:, None] + np.delete(np.arange(-NEIGHBOURS, NEIGHBOURS + 1), NEIGHBOURS)
    inside = around.clip(0, len(speed_mps) - 1)
    is_known = (around == inside) & (holds.day[inside] == holds.day[suspects, None]) & ~np.isnan(speed_mps[inside])
    around_mps = np.where(is_known, speed_mps[inside], 0)
    usual_mps = around_mps.sum(axis=1) / np.maximum(is_known.sum(axis=1), 1)

    step_m, exit_s, own_mps = holds.step_m[suspects], holds.exit_s[suspects], speed_mps[suspects]
    is_jump = step_m > NOISE_M + JUMP_RATIO * around_mps.max(axis=1) * exit_s
    reach_m = START_SLACK_M + exit_s * np.minimum(ACCELERATION_MPS2 * exit_s / 2, START_SPEED_MPS)
    # A jump that a vehicle could make counts if this one never drives so fast, or if it makes the speed even.
    beside = slice(NEIGHBOURS - 1, NEIGHBOURS + 1)
    is_alike = _are_alike(around_mps[:, beside], own_mps[:, None]) | ~is_known[:, beside]
    is_even = is_alike.all(axis=1) & _are_alike(usual_mps, own_mps) & (own_mps >= STANDING_MPS)
    fastest_mps = _fastest_usual_mps(holds, speed_mps)[holds.day[suspects]]
    has_jumped = is_jump & ((step_m > reach_m) | is_even | (step_m > fastest_mps * exit_s))

    has_stood = own_mps < STANDING_MPS
    leaving_s = step_m / np.maximum(usual_mps, LEAST_LEAVING_MPS)
    frozen_s = np.zeros(len(speed_mps))  # for how long before the next position
    frozen_s[suspects[has_jumped]] = np.where(has_stood, leaving_s, np.inf)[has_jumped]
    hold = hold_of_rows(holds)
    until_next_s = (time_ms[holds.first[hold]] - time_ms) / 1000 + holds.period_s[hold]
    is_frozen = until_next_s < frozen_s[hold]
    is_frozen[holds.first] = False
    return is_frozen, suspects[has_jumped & has_stood & (holds.held_s[suspects] > LONGEST_HALT_S)]


def _fastest_usual_mps(holds: Holds, speed_mps: Array) -> Array:
    """For each day, from the legs that follow no repeat and are driven. Infinite if there are too few."""
    is_driven = (holds.last == holds.first) & (speed_mps >= STANDING_MPS) & (speed_mps <= START_SPEED_MPS)
    days = holds.day.max(initial=-1) + 1
    driven_mps = np.where(is_driven, speed_mps, 0)
    legs, total, squares = (np.bincount(holds.day, weights, days) for weights in (is_driven, driven_mps, driven_mps**2))
    mean = total / np.maximum(legs, 1)
    deviation = np.sqrt(np.maximum(squares / np.maximum(legs, 1) - mean**2, 0))
    return np.where(legs >= LEAST_LEGS, mean + UNHEARD_DEVIATIONS * deviation, np.inf)


def _are_alike(speed_mps: Array, other_mps: Array) -> Array:
    return np.minimum(speed_mps, other_mps) >= ALIKE_SHARE * np.maximum(speed_mps, other_mps)
