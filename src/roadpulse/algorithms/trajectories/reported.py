"""Check the speeds and headings that devices report against their positions, and find a speed's unit.

Each vehicle's day is judged alone, so a fleet may mix devices, and no result depends on what else was read. A column is
believed unless the positions speak against it. A speed with no unit is used only once they have shown which it is.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from roadpulse.algorithms.trajectories.cleaning import TOP_SPEED_MPS
from roadpulse.algorithms.trajectories.reversals import metres
from roadpulse.core.compiled import Array
from roadpulse.core.schemas import REPORTED
from roadpulse.core.stage_results import IGNORED, SPEED_UNIT
from roadpulse.core.units import KMH_PER_UNIT

TOP_SPEED_KMH = 3.6 * TOP_SPEED_MPS  # a higher value, such as 255 or 999, stands for "unknown"
STANDING_KMH = 3.0  # below this a receiver cannot tell its heading

# Speeds are compared over spans of rows, because over a second or two the noise outweighs the distance.
SPAN_MS = 10_000
LONGEST_LEG_S = 900.0
STILL_M = 50.0  # a span that is shorter, with no speed reported, is a standstill and says nothing of the unit
LEAST_DRIVEN_M = 200.0  # a day with less says nothing

# What is usual for a true column in a town, by the seconds between fixes.
LEG_S = (10, 30, 60, 180, 600)
STRAIGHTNESS = (0.99, 0.95, 0.89, 0.77, 0.62)  # the straight line's share of the distance driven
STRAIGHTNESS_ERROR = (0.04, 0.05, 0.07, 0.12, 0.18)  # how far its logarithm differs between fleets
SPEED_ERROR = (0.1, 0.3, 0.4, 0.55, 0.7)  # of one leg's mean speed, judged from its ends, as a share
SPEED_CORRELATION = (0.7, 0.35, 0.3, 0.25, 0.2)  # where traffic stops and starts often
HEADING_COSINE = (0.95, 0.85, 0.75, 0.55, 0.35)  # between a heading and the leg beside it

ERRORS = 3.0  # a column disagrees if it is this many standard errors from what is usual
LEAST_DISAGREEMENT = np.log(1.3)  # and if its speeds are off by this factor; noise and odometers do less
LEAST_SPREAD_MPS = 2.0  # speeds that vary less have no correlation to speak of
UNIT_ODDS = {"km/h": 4.0, "m/s": 2.0, "mph": 2.0, "knots": 2.0}  # before the positions are looked at
LEAST_CERTAINTY = 0.95  # that the unit is right, or off by no more than mph is from knots
NEAR_UNITS = 1.2
NO_UNIT = -1

SHORT_LEG_S = 15.0  # between two such legs at this speed, a vehicle cannot have stood
MOVING_MPS = 8.0
LEAST_BEARING_M = 30.0  # a shorter leg has no clear direction
HEADING_SHARE = 0.75  # of the usual cosine is enough


class Speeds(NamedTuple):
    """For each fix, its speed, and what became of the one that was reported."""

    kmh: Array  # NaN where there is none to trust
    unit: Array  # an index into KMH_PER_UNIT where the positions told the unit, and otherwise NO_UNIT
    disagrees: Array
    lacks_unit: Array  # the vehicle drove too little to tell


class _Spans(NamedTuple):
    day: Array
    seconds: Array
    leg_s: Array  # the mean time between its fixes
    straight_m: Array
    reported: Array  # the mean of the reported speed, in its own unit


class Checked(NamedTuple):
    """The columns of REPORTED for some fixes, and for each finding, the fixes that it applies to."""

    columns: dict[str, Array]
    findings: dict[str, Array]


def check_given(day: Array, time_ms: Array, xyz: Array, given: Mapping[str, Array]) -> Checked:
    """Keep the reported values that agree with the positions. `given` has those columns of RAW_REPORTED that exist.

    Example:
        checked = check_given(tracks.day, tracks.time_ms, xyz[tracks.row], {"speed": speed[tracks.row]})
        checked.columns["speed_kmh"]
    """
    nothing = np.full(len(time_ms), np.nan)
    columns = dict.fromkeys(REPORTED, nothing)
    findings: dict[str, Array] = {}
    if "speed_kmh" in given or "speed" in given:
        speeds = check_speeds(day, time_ms, xyz, given.get("speed_kmh", nothing), given.get("speed", nothing))
        columns["speed_kmh"] = speeds.kmh
        findings |= {IGNORED + "speed": speeds.disagrees, IGNORED + "speed_unit": speeds.lacks_unit}
        findings |= {SPEED_UNIT + unit: speeds.unit == index for index, unit in enumerate(KMH_PER_UNIT)}
    if "heading_deg" in given:
        headings = check_headings(day, time_ms, xyz, given["heading_deg"], columns["speed_kmh"])
        columns["heading_deg"], findings[IGNORED + "heading"] = headings
    if "accuracy_m" in given:
        columns["accuracy_m"] = np.where(given["accuracy_m"] > 0, given["accuracy_m"], np.nan)
    return Checked(columns, findings)


def check_speeds(day: Array, time_ms: Array, xyz: Array, kmh: Array, unitless: Array) -> Speeds:
    """Return the speeds that agree with the positions. The rows are sorted by `day`, as in `Tracks`, and by time.

    `kmh` holds the speeds whose unit is known, and `unitless` the others. Both have NaN where there is none.

    Example:
        speed_kmh = check_speeds(day, time_ms, xyz, np.full(len(day), np.nan), speed).kmh
    """
    factors = np.array(list(KMH_PER_UNIT.values()))
    kmh, unitless = (np.where((speed >= 0) & (speed <= TOP_SPEED_KMH), speed, np.nan) for speed in (kmh, unitless))
    unitless[~np.isnan(kmh)] = np.nan
    days = day.max(initial=-1) + 1

    excess, error, is_related = _compare(_spans(day, time_ms, xyz, kmh), days)
    is_wrong = ~is_related | (abs(excess) > np.maximum(ERRORS * error, LEAST_DISAGREEMENT))
    disagrees = is_wrong[day] & ~np.isnan(kmh)

    excess, error, is_related = _compare(_spans(day, time_ms, xyz, unitless), days)
    misses = abs(excess[:, None] - np.log(factors))
    odds = np.array([UNIT_ODDS[unit] for unit in KMH_PER_UNIT]) * _normal_density(misses / error[:, None])
    best = odds.argmax(axis=1)
    is_near = abs(np.log(factors / factors[best, None])) < np.log(NEAR_UNITS)
    is_wrong = ~is_related | (misses.min(axis=1) > np.maximum(ERRORS * error, LEAST_DISAGREEMENT))
    is_certain = ~is_wrong & ((odds * is_near).sum(axis=1) >= LEAST_CERTAINTY * odds.sum(axis=1))
    has_unitless = ~np.isnan(unitless)
    disagrees |= has_unitless & is_wrong[day]
    unit = np.where(has_unitless & is_certain[day], best[day], NO_UNIT)

    kmh = np.where(unit == NO_UNIT, kmh, unitless * factors[unit])
    is_false_zero = (kmh == 0) & (_speed_beside_mps(day, time_ms, xyz, SHORT_LEG_S).min(axis=0) > MOVING_MPS)
    kmh[disagrees | is_false_zero | (kmh > TOP_SPEED_KMH)] = np.nan
    return Speeds(kmh, unit, disagrees, lacks_unit=(unitless > 0) & ~disagrees & (unit == NO_UNIT))


def _normal_density(errors: Array) -> Array:
    """Up to a constant factor, and never quite zero. Where nothing is known (NaN), all are alike."""
    return np.exp(-(np.nan_to_num(errors).clip(max=30) ** 2) / 2)


def _spans(day: Array, time_ms: Array, xyz: Array, speed: Array) -> _Spans:
    """Cut the rows that have a speed into spans of about SPAN_MS, or single legs where those are longer."""
    rows = np.flatnonzero(~np.isnan(speed))
    leg_s = np.diff(time_ms[rows]) / 1000
    is_leg = (np.diff(day[rows]) == 0) & (leg_s <= LONGEST_LEG_S)
    is_end = np.ones(len(rows), bool)
    is_end[1:-1] = (np.diff(time_ms[rows[:-1]] // SPAN_MS) != 0) | ~is_leg[:-1] | ~is_leg[1:]
    ends = np.flatnonzero(is_end)
    first, last = rows[ends[:-1]], rows[ends[1:]]
    seconds = (time_ms[last] - time_ms[first]) / 1000
    span_of_leg = np.cumsum(is_end[:-1]) - 1
    covered = np.bincount(span_of_leg, leg_s * (speed[rows[1:]] + speed[rows[:-1]]) / 2, len(first))
    straight_m = metres(xyz, first, last)
    counts = is_leg[ends[:-1]] & (seconds >= SPAN_MS / 2000) & ((covered > 0) | (straight_m >= STILL_M))
    seconds = seconds[counts]
    return _Spans(
        day[first[counts]], seconds, seconds / np.diff(ends)[counts], straight_m[counts], covered[counts] / seconds
    )


def _compare(spans: _Spans, days: int) -> tuple[Array, Array, Array]:
    """Return for each day the logarithm of the km/h driven for each unit reported, and its standard error.

    Both are NaN where the day says nothing. The third array is false where the two speeds do not vary together.
    """

    def total(values: Array) -> Array:
        return np.bincount(spans.day, values, days)

    def usual(table: tuple[float, ...]) -> Array:
        return total(np.interp(spans.leg_s, LEG_S, table) * spans.seconds) / total(spans.seconds)

    with np.errstate(divide="ignore", invalid="ignore"):
        count = total(np.ones(len(spans.day)))
        driven_m = spans.straight_m / np.interp(spans.seconds, LEG_S, STRAIGHTNESS)
        covered = spans.reported * spans.seconds
        has_evidence = np.maximum(total(driven_m), total(covered) / 3.6) >= LEAST_DRIVEN_M
        excess = np.where(has_evidence, np.log(3.6 * total(driven_m) / total(covered)), np.nan)
        leg_error = np.interp(spans.leg_s, LEG_S, SPEED_ERROR) * spans.seconds
        error = np.hypot(usual(STRAIGHTNESS_ERROR), np.sqrt(total(leg_error**2)) / total(spans.seconds))

        true_mps = driven_m / spans.seconds
        told_mps = spans.reported * (total(driven_m) / total(covered))[spans.day]
        true_mps, told_mps = (mps - (total(mps) / count)[spans.day] for mps in (true_mps, told_mps))
        true_spread, told_spread = (np.sqrt(total(mps**2) / count) for mps in (true_mps, told_mps))
        is_constant = told_spread < 1e-6
        correlation = np.where(is_constant, 0, total(true_mps * told_mps) / count / true_spread / told_spread)
        usual_z = np.arctanh(usual(SPEED_CORRELATION))  # Fisher's z, whose standard error is known
        least_z = np.minimum(usual_z / 2, usual_z - ERRORS / np.sqrt(count - 3))
        is_unrelated = (correlation < np.tanh(least_z)) | (is_constant & (count > 3))
    varies = np.fmax(true_spread, told_spread) > LEAST_SPREAD_MPS
    return excess, error, ~(has_evidence & varies & is_unrelated)


def _speed_beside_mps(day: Array, time_ms: Array, xyz: Array, longest_s: float) -> Array:
    """The speed of the legs before and after each fix, with shape (2, n). NaN where there is none that short."""
    rows = np.arange(len(day))
    leg_s = np.diff(time_ms) / 1000
    leg_s[(np.diff(day) != 0) | (leg_s > longest_s)] = np.nan
    speed_mps = np.full((2, len(day)), np.nan)
    speed_mps[0, 1:] = speed_mps[1, :-1] = metres(xyz, rows[1:], rows[:-1]) / leg_s
    return speed_mps


def check_headings(day: Array, time_ms: Array, xyz: Array, degrees: Array, kmh: Array) -> tuple[Array, Array]:
    """Return the headings that agree with the positions, from 0 up to 360, and whether each disagreed.

    The rows are as for `check_speeds`, and `kmh` is its result. A vehicle that stands has no heading.

    Example:
        heading_deg, disagrees = check_headings(day, time_ms, xyz, heading, speed_kmh)
    """
    is_angle = (degrees >= -180) & (degrees <= 360) & (degrees != -1)
    is_still = (3.6 * _speed_beside_mps(day, time_ms, xyz, np.inf) < STANDING_KMH).all(axis=0)
    degrees = np.where(is_angle & ~np.where(np.isnan(kmh), is_still, kmh < STANDING_KMH), degrees % 360, np.nan)

    # Many devices write 0 when they have no heading, so a day's zeros are also judged by themselves.
    fixes, cosine, leg_s = _heading_cosines(day, time_ms, xyz, degrees)
    days = day.max(initial=-1) + 1
    is_zero = degrees[fixes] == 0
    wrong_zeros, wrong_others = (
        _point_elsewhere(day[fixes[chosen]], cosine[chosen], leg_s[chosen], days) for chosen in (is_zero, ~is_zero)
    )
    disagrees = ~np.isnan(degrees) & (wrong_others[day] | (wrong_zeros[day] & (degrees == 0)))
    return np.where(disagrees, np.nan, degrees), disagrees


def _heading_cosines(day: Array, time_ms: Array, xyz: Array, degrees: Array) -> tuple[Array, Array, Array]:
    """For each end of each leg: its fix, the cosine between its heading and the leg, and the leg's seconds."""
    rows = np.flatnonzero((np.diff(time_ms // (SPAN_MS // 2), prepend=-1) != 0) | (np.diff(day, prepend=-1) != 0))
    first, last = rows[:-1], rows[1:]
    leg_s = (time_ms[last] - time_ms[first]) / 1000
    counts = (day[first] == day[last]) & (leg_s <= LONGEST_LEG_S) & (metres(xyz, first, last) >= LEAST_BEARING_M)
    first, last = first[counts], last[counts]
    up = xyz[first] / np.linalg.norm(xyz[first], axis=1, keepdims=True)
    east = np.cross([0.0, 0.0, 1.0], up)
    step = xyz[last] - xyz[first]
    bearing = np.arctan2((step * east).sum(axis=1), (step * np.cross(up, east)).sum(axis=1))
    fixes = np.concatenate([first, last])
    cosine = np.cos(np.radians(degrees[fixes]) - np.tile(bearing, 2))
    is_known = ~np.isnan(cosine)
    return fixes[is_known], cosine[is_known], np.tile(leg_s[counts], 2)[is_known]


def _point_elsewhere(day: Array, cosine: Array, leg_s: Array, days: int) -> Array:
    """Whether each day's headings agree with its legs far less than is usual."""
    with np.errstate(divide="ignore", invalid="ignore"):
        count = np.bincount(day, minlength=days)
        usual = np.bincount(day, np.interp(leg_s, LEG_S, HEADING_COSINE), days) / count
        error = np.sqrt((1 - usual**2) / count)
        return np.bincount(day, cosine, days) / count < HEADING_SHARE * usual - (ERRORS - 1) * error
