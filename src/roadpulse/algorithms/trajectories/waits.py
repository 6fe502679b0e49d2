"""Find the parts of tours that may be waits at a rank. The rules are our own.

One track cannot tell a rank from a jam, so these parts stay in their tours unless `ranks` finds them to be at a rank.
"""

from typing import NamedTuple

import numpy as np

from roadpulse.algorithms.trajectories.events import CREEP, HANG_ABOUT, LINGER, SLOT_MS
from roadpulse.algorithms.trajectories.legs import DRIVING
from roadpulse.algorithms.trajectories.spells import DRIVE_M, FAST_MPS, extent_m, find_spells
from roadpulse.core.compiled import Array, kernel, lean_kernel
from roadpulse.core.geometry import distance


class SpellRule(NamedTuple):
    """Which slow spells count. A drive of `drive_m` at `drive_mps` ends a spell."""

    drive_m: float
    drive_mps: float
    shortest_ms: int  # without its longest stop, since one stop with a slow way in and out is only parking
    fastest_mps: float  # over that time
    along_path: bool  # whether that speed is taken along its path, or straight to the farthest point that it reaches


# A van that makes its rounds in a slow town centre gets no farther than one in a queue, but its path is longer.
CREEPING = SpellRule(drive_m=500.0, drive_mps=FAST_MPS, shortest_ms=8 * 60_000, fastest_mps=1.2, along_path=True)
# A taxi that hangs about gets hardly anywhere, although it may drive from one queue to the next.
HANGING_ABOUT = SpellRule(
    drive_m=2000.0, drive_mps=5.0, shortest_ms=15 * 60_000, fastest_mps=FAST_MPS, along_path=False
)
SHORTEST_SPELL_M = 75.0

# A vehicle lingers if it stays slow and near to where its log begins or ends. A taximeter's log does so at the kerb.
SHORTEST_LINGER_MS = 25_000
LEAST_LINGER_LEGS = 2
LINGER_M = 100.0

PART_MS = 3 * 60_000  # a wait is judged in parts of about this length, so that the road to the rank stays traffic
MARK_M = 40.0  # where a vehicle is slow, it leaves a mark at this spacing, and one in each quarter hour
NO_WAIT = 0


class Waits(NamedTuple):
    """The possible waits of some tracks. Each is a run of driving legs, given by its first and last row."""

    first: Array
    last: Array
    kind: Array  # CREEP, LINGER or HANG_ABOUT
    marks: Array  # rows at which a vehicle was slow or standing
    mark_creeps: Array  # whether it was creeping at each of those


def find_waits(leg: Array, silent: Array, speeds: Array, time_ms: Array, xyz: Array) -> Waits:
    """Return where vehicles crept, lingered or hung about. `speeds` is from `window_speeds`.

    Example:
        waits = find_waits(leg, silent, speeds, time_ms, xyz)
        waited_s = (time_ms[waits.last] - time_ms[waits.first]) / 1000
    """

    def is_in_spell(rule: SpellRule) -> Array:
        first, last, _ = find_spells(speeds, time_ms, xyz, rule.drive_m, rule.drive_mps)
        return _mark_spells(first, last, rule, leg, speeds, time_ms, xyz)

    _, _, is_drive = find_spells(speeds, time_ms, xyz, DRIVE_M)
    is_creeping = is_in_spell(CREEPING)
    kind = np.full(len(leg), NO_WAIT, np.int8)
    kind[is_in_spell(HANGING_ABOUT) & (speeds < HANGING_ABOUT.drive_mps)] = HANG_ABOUT
    kind[is_creeping] = CREEP
    kind[_find_lingering((leg == DRIVING) & ~silent & ~is_drive, silent, time_ms, xyz)] = LINGER
    kind[leg != DRIVING] = NO_WAIT

    first, last = _split_into_parts(kind, time_ms).T
    marks = _choose_marks(speeds < FAST_MPS, time_ms, xyz)
    return Waits(first, last, kind[last], marks, is_creeping[marks])


@kernel
def _mark_spells(
    spell_first: Array, spell_last: Array, rule: SpellRule, leg: Array, speeds: Array, time_ms: Array, xyz: Array
) -> Array:
    """Whether each leg lies in a spell that is long and slow enough."""
    is_marked = np.zeros(len(time_ms), np.bool_)
    for spell in range(len(spell_first)):
        first, last = spell_first[spell], spell_last[spell]
        elapsed_ms = time_ms[last] - time_ms[first] - _longest_stop_ms(first, last, leg, time_ms)
        farthest_m = extent_m(first, last, xyz)
        if elapsed_ms < rule.shortest_ms or farthest_m < SHORTEST_SPELL_M:
            continue
        covered_m = _path_m(first, last, speeds, time_ms) if rule.along_path else farthest_m
        if covered_m <= rule.fastest_mps * elapsed_ms / 1000:
            is_marked[first + 1 : last + 1] = True
    return is_marked


@lean_kernel
def _path_m(first: int, last: int, speeds: Array, time_ms: Array) -> float:
    """The length of the path by the smoothed speeds, to which the noise of the positions adds little."""
    path_m = 0.0
    for row in range(first + 1, last + 1):
        path_m += speeds[row] * (time_ms[row] - time_ms[row - 1]) / 1000
    return path_m


@lean_kernel
def _longest_stop_ms(first: int, last: int, leg: Array, time_ms: Array) -> int:
    longest_ms = 0
    arrival = first
    for row in range(first + 1, last + 1):
        if leg[row] == DRIVING:
            arrival = row
        longest_ms = max(longest_ms, time_ms[row] - time_ms[arrival])
    return longest_ms


@kernel
def _find_lingering(is_slow: Array, silent: Array, time_ms: Array, xyz: Array) -> Array:
    is_lingering = np.zeros(len(time_ms), np.bool_)
    for end in range(len(time_ms)):
        if silent[end]:
            _linger(end, 1, is_slow, time_ms, xyz, is_lingering)
        if end + 1 == len(time_ms) or silent[end + 1]:
            _linger(end, -1, is_slow, time_ms, xyz, is_lingering)
    return is_lingering


@lean_kernel
def _linger(end: int, inward: int, is_slow: Array, time_ms: Array, xyz: Array, is_lingering: Array) -> None:
    """Mark the slow legs that lie near this end of a log, if they last long enough."""
    row = end
    while 0 <= row + inward < len(is_slow) and is_slow[max(row, row + inward)]:
        if distance(xyz, end, xyz, row + inward) > LINGER_M:
            break
        row += inward
    if abs(row - end) >= LEAST_LINGER_LEGS and abs(time_ms[row] - time_ms[end]) >= SHORTEST_LINGER_MS:
        for leg in range(min(row, end) + 1, max(row, end) + 1):
            is_lingering[leg] = True


@kernel
def _split_into_parts(kind: Array, time_ms: Array) -> Array:
    parts = np.empty((np.count_nonzero(kind), 2), np.int64)
    count = 0
    for row in np.flatnonzero(kind):
        if kind[row] != kind[row - 1] or time_ms[row] - time_ms[parts[count - 1, 0]] > PART_MS:
            parts[count, 0] = row - 1
            count += 1
        parts[count - 1, 1] = row
    return parts[:count]


@kernel
def _choose_marks(is_slow: Array, time_ms: Array, xyz: Array) -> Array:
    """Some of the rows that lie between two slow legs: enough to show each spot in each quarter hour."""
    is_mark = np.zeros(len(time_ms), np.bool_)
    mark = 0
    for row in range(len(time_ms) - 1):
        if not is_slow[row]:
            mark = row
        elif distance(xyz, mark, xyz, row) >= MARK_M or time_ms[row] // SLOT_MS != time_ms[mark] // SLOT_MS:
            is_mark[row] = is_slow[row + 1]
            mark = row
    return np.flatnonzero(is_mark)
