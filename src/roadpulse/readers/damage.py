"""Refuse a log that a spreadsheet has damaged: it looks whole, and would give wrong speeds.

Excel saves what it shows. It shows a long id as 3.52094E+14, keeps only 15 digits of a longer one, and shows a time
without its seconds.
"""

import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from roadpulse.algorithms.trajectories.cleaning import TOP_SPEED_MPS
from roadpulse.core.compiled import Array
from roadpulse.core.errors import InputError
from roadpulse.core.geometry import to_xyz
from roadpulse.readers.clocks import jumps_to_and_fro

REMEDY = "export the log again, and do not save it from a spreadsheet"
SCIENTIFIC = re.compile(r"[1-9](?:[.,](?P<decimals>\d*)[eE]\+?|[eE]\+)(?P<exponent>0?\d\d)")
LONG_NUMBER = re.compile(r"(?P<digits>[1-9]\d{11,})(?:\.0+)?")
LEAST_LOST_DIGITS = 3  # a float's text also leaves out the zeros at its end, and one or two come by chance
# A rounded id that is written out in full: zeros after six digits, or after the 15 that a spreadsheet keeps.
ENDS_IN_ZEROS = re.compile(r"\d{6}0+|\d{15}0+")
ROUNDED_IMEI = re.compile(r"\d{6}(?<!0000)0{9}")

MINUTE_MS = 60_000
HOUR_MS = 60 * MINUTE_MS
# Times are cut to the minute. An epoch is rounded to some hundreds of seconds, or as a 32-bit float to 128 s.
ROUNDED_TO_MS = (MINUTE_MS, 100_000, 128_000)
MOVED_M = 15.0  # more than a standing receiver wanders
LEAST_TIMELESS_MOVES = 3
LEAST_TIMELESS_SHARE = 0.08  # of the moves; an honest log once a minute has the odd extra row, at an event


def refuse_rounded_ids(path: str, ids: pa.Array, time_ms: Array, lon: Array, lat: Array, is_fix: Array) -> None:
    """Raise InputError if a vehicle's id has lost its last digits.

    An honest id may end in zeros too. So all of the long ids must look rounded, and one must be beyond doubt or be in
    two places at once.
    """
    distinct = ids.unique().to_pylist()
    lost_digits = {
        found[0]: int(found["exponent"]) - len(found["decimals"] or "")
        for found in map(SCIENTIFIC.fullmatch, distinct)
        if found
    }
    digits = {found[0]: found["digits"] for found in map(LONG_NUMBER.fullmatch, distinct) if found}
    is_beyond_doubt: dict[str, bool] = {}  # of each id that looks rounded
    if lost_digits and (fewest_lost := min(lost_digits.values())) > 0:
        is_beyond_doubt |= dict.fromkeys(lost_digits, fewest_lost >= LEAST_LOST_DIGITS)
    if all(map(ENDS_IN_ZEROS.fullmatch, digits.values())):
        is_beyond_doubt |= {vehicle: bool(ROUNDED_IMEI.fullmatch(number)) for vehicle, number in digits.items()}
    for vehicle, is_certain in is_beyond_doubt.items():
        own = is_fix & pc.equal(ids, vehicle).to_numpy(zero_copy_only=False)
        if is_certain or jumps_to_and_fro(time_ms[own], lon[own], lat[own]):
            raise InputError(
                f"In {path} the id {vehicle!r} was rounded, as Excel does to long numbers, so vehicles cannot be told "
                f"apart; {REMEDY}."
            )


def refuse_lost_seconds(path: str, ids: pa.Array, time_ms: Array, lon: Array, lat: Array, is_fix: Array) -> None:
    """Raise InputError if a vehicle's times are all round, and it often moves while they stand still.

    A log that reports once a minute has round times too, but one position at each of them.
    """
    is_round = np.any([time_ms % step_ms == 0 for step_ms in ROUNDED_TO_MS], axis=0)
    vehicle = ids.dictionary_encode().indices.to_numpy()
    rows = np.flatnonzero(is_round & is_fix)
    rows = rows[np.lexsort((time_ms[rows], vehicle[rows]))]
    if np.sum((np.diff(time_ms[rows]) == 0) & (np.diff(lon[rows] + lat[rows]) != 0)) < LEAST_TIMELESS_MOVES:
        return  # as nearly every log does, at little cost

    # Only a part of a file may be damaged, so each hour of each vehicle is judged by itself.
    hour = (vehicle.astype(np.int64) << 32) + time_ms // HOUR_MS
    rows = rows[~np.isin(hour[rows], hour[is_fix & ~is_round])]
    xyz = to_xyz(lon[rows], lat[rows])
    leg_m, second_next_m, third_next_m = (
        np.linalg.norm(np.roll(xyz, -ahead, axis=0) - xyz, axis=1)[:-1] for ahead in (1, 2, 3)
    )
    is_move = (np.diff(vehicle[rows]) == 0) & (leg_m > MOVED_M)
    # Two vehicles under one id are in two places at once too, but their rows jump there and back.
    is_one_vehicle = leg_m < np.minimum(np.minimum(second_next_m, third_next_m), TOP_SPEED_MPS * 60)
    is_timeless = is_move & is_one_vehicle & (np.diff(time_ms[rows]) == 0)
    if is_timeless.sum() >= max(LEAST_TIMELESS_MOVES, LEAST_TIMELESS_SHARE * is_move.sum()):
        row = rows[np.argmax(is_timeless)]
        raise InputError(
            f"The times in {path} have lost their seconds, as they do when Excel saves a CSV file: "
            f"{ids[row].as_py()!r} is in several places at {pd.Timestamp(time_ms[row], unit='ms')} UTC; {REMEDY}."
        )


def spreadsheet_hint(reason: str, text: str) -> str | None:
    """Return the cause of a reject whose time a spreadsheet has made unreadable, or None for any other.

    >>> spreadsheet_hint("bad_time", "van,06:43.0,-8.6,41.1")[:42]
    'Excel has cut the times to minutes and sec'
    """
    if reason == "bad_time" and re.search(r",\d([.,]\d+)?E\+\d\d,", text):
        return f"Excel has rounded the times; {REMEDY}"
    if reason == "bad_time" and re.search(r",\d\d:\d\d[.,]\d,", text):
        return f"Excel has cut the times to minutes and seconds; {REMEDY}"
    return None
