"""Find ghosts: rows that fall back on one old position while the vehicle drives on.

A vehicle may well come back to a place, but hardly to the very same coordinates, and not by a sharp turn at speed
time after time. The rules are our own.
"""

import numpy as np

from roadpulse.algorithms.trajectories.cleaning import LEAST_SPIKE_M, MOST_SPIKE_FIXES
from roadpulse.algorithms.trajectories.holds import Holds, find_holds, hold_of_rows
from roadpulse.algorithms.trajectories.reversals import is_impossible, metres
from roadpulse.core.compiled import Array

JUMP_MPS = 20.0  # a visit is a jump if the way there and back is faster than this, in straight lines
LEAST_JUMPS = 2
LEAST_STEP_M = 15.0  # the vehicle has driven on if it is this far from where it was before the jump
ONWARD_SHARE = 2 / 3  # of its steps must lead onward; between strays around a parked vehicle, a third do
MOST_GHOST_ROWS = 5  # for each true row; more is a parked vehicle with some strays
LONGEST_LONE_GHOST_S = 1800.0


def find_ghosts(time_ms: Array, xyz: Array) -> Array:
    """Return whether each row of one vehicle's day is a ghost. The rows are in order of time.

    Example:
        true_xyz = xyz[~find_ghosts(time_ms, xyz)]
    """
    holds = find_holds(np.zeros(len(time_ms), np.int64), time_ms, xyz)
    is_jump, is_abrupt, is_ghost = _judge_holds(holds, xyz)
    if is_jump.sum() >= LEAST_JUMPS:
        _, position = np.unique(xyz[holds.first], axis=0, return_inverse=True)
        by_position = np.argsort(position, kind="stable")
        ends = np.cumsum(np.bincount(position))
        for suspect in np.flatnonzero(np.bincount(position[is_jump]) >= LEAST_JUMPS):
            visits = by_position[ends[suspect - 1] if suspect else 0 : ends[suspect]]
            jumps = visits[is_jump[visits]]
            jumps = jumps[(jumps > 0) & (jumps < len(position) - 1)]
            if len(jumps) and _drives_on_between(jumps, holds, position, xyz):
                # The old position is often where the vehicle was parked, and that stay is true.
                is_stay = ~is_abrupt[visits] & (holds.held_s[visits] > 2 * holds.period_s[jumps].max())
                is_ghost[visits[~is_stay]] = True
    return is_ghost[hold_of_rows(holds)]


def suspect_days(day: Array, time_ms: Array, xyz: Array) -> Array:
    """Return the days on which `find_ghosts` could find any. `day` is a number for each row's vehicle and day.

    This looks at many days at once, which is far quicker than to search each.

    Example:
        for suspect in suspect_days(day, time_ms, xyz):
            is_ghost = find_ghosts(time_ms[day == suspect], xyz[day == suspect])
    """
    holds = find_holds(day, time_ms, xyz)
    is_jump, _, is_lone_ghost = _judge_holds(holds, xyz)
    jumps = np.column_stack([holds.day[is_jump], xyz[holds.first[is_jump]]])
    targets, visits = np.unique(jumps, axis=0, return_counts=True)
    return np.union1d(holds.day[is_lone_ghost], targets[visits >= LEAST_JUMPS, 0].astype(np.int64))


def _judge_holds(holds: Holds, xyz: Array) -> tuple[Array, Array, Array]:
    """Whether each hold is a jump, whether it is reached or left abruptly, and whether it is a ghost by itself."""
    out_m, out_s = np.roll(holds.step_m, 1), np.roll(holds.exit_s, 1)
    both_m = out_m + holds.step_m
    detour_m = both_m - metres(xyz, np.roll(holds.first, 1), np.roll(holds.first, -1))
    is_jump = (detour_m >= LEAST_SPIKE_M) & (both_m > JUMP_MPS * (out_s + holds.exit_s))
    is_abrupt = (out_m > JUMP_MPS * out_s) | (holds.step_m > JUMP_MPS * holds.exit_s)
    has_one_leg = np.isnan(both_m)  # a day's first and last hold
    return np.where(has_one_leg, is_abrupt, is_jump), is_abrupt, is_jump & _is_lone_ghost(holds, detour_m)


def _drives_on_between(jumps: Array, holds: Holds, position: Array, xyz: Array) -> bool:
    """Whether the rows between the jumps to one position are a drive. If not, they are the wrong ones."""
    rows = holds.last - holds.first + 1
    ghost_rows = rows[jumps].sum()
    if ghost_rows > MOST_GHOST_ROWS * (holds.last[jumps[-1] + 1] - holds.first[jumps[0]] + 1 - ghost_rows):
        return False
    earlier = np.maximum(jumps - 2, 0)
    earlier = np.maximum(earlier - (position[earlier] == position[jumps]), 0)
    start, before, after = holds.first[earlier], holds.first[jumps - 1], holds.first[jumps + 1]
    step_m = metres(xyz, before, after)
    step_s = holds.exit_s[jumps - 1] + holds.period_s[jumps]
    is_onward = metres(xyz, start, after) > np.maximum(step_m, metres(xyz, start, before))
    is_step = step_m >= LEAST_STEP_M
    onward_steps = (is_step & is_onward & ~is_impossible(step_m, step_s)).sum()
    return bool(onward_steps >= max(1, ONWARD_SHARE * is_step.sum()))


def _is_lone_ghost(holds: Holds, detour_m: Array) -> Array:
    """Whether each hold is like a spike but for its many rows: no vehicle can reach or leave it, amid a sound track."""
    is_too_fast = is_impossible(holds.step_m, holds.exit_s)
    is_sound = ~is_too_fast & ~np.isnan(holds.step_m)
    is_ghost = is_too_fast & np.roll(is_too_fast, 1) & (detour_m >= 2 * LEAST_SPIKE_M)
    for legs in range(1, MOST_SPIKE_FIXES + 1):
        is_ghost &= np.roll(is_sound, 1 + legs) & np.roll(is_sound, -legs)
    return is_ghost & (holds.last - holds.first >= MOST_SPIKE_FIXES) & (holds.held_s <= LONGEST_LONE_GHOST_S)
