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
SCIENTIFIC = re.compile(r"[1-9](?:[.,](?P<decimals>\d*))?[eE]\+(?P<exponent>\d\d)")
LEAST_LOST_DIGITS = 3  # a float's text also leaves out the zeros at its end, and one or two come by chance
# A rounded id that is written out in full: zeros after six digits, or after the 15 that a spreadsheet keeps.
ENDS_IN_ZEROS = re.compile(r"[1-9]\d{5}0{6,}|[1-9]\d{14}0+")
LONG_NUMBER = re.compile(r"\d{12,}")
ROUNDED_IMEI = re.compile(r"[1-9]\d{5}(?<!0000)0{9}")

MINUTE_MS = 60_000
HOUR_MS = 60 * MINUTE_MS
# Times are cut to the minute. An epoch is rounded to some hundreds of seconds, or as a 32-bit float to 128 s.
ROUNDED_TO_MS = (MINUTE_MS, 100_000, 128_000)
MOVED_M = 15.0  # more than a standing receiver wanders
LEAST_TIMELESS_MOVES = 3
LEAST_TIMELESS_SHARE = 0.08  # of the moves; an honest log once a minute has the odd extra row, at an event


def refuse_rounded_ids(path: str, ids: pa.Array, time_ms: Array, lon: Array, lat: Array, is_fix: Array) -> None:
    """Raise InputError if a vehicle's id has lost its last digits.

    An honest id may end in zeros too. So such an id must also be in two places at once, or be an IMEI with no serial.
    """
    distinct = ids.unique().to_pylist()
    do_all_end_in_zeros = all(ENDS_IN_ZEROS.fullmatch(vehicle) for vehicle in filter(LONG_NUMBER.fullmatch, distinct))
    for vehicle in distinct:
        if found := SCIENTIFIC.fullmatch(vehicle):
            is_rounded = int(found["exponent"]) - len(found["decimals"] or "") >= LEAST_LOST_DIGITS
        elif do_all_end_in_zeros and ENDS_IN_ZEROS.fullmatch(vehicle):
            own = is_fix & pc.equal(ids, vehicle).to_numpy(zero_copy_only=False)
            is_rounded = bool(ROUNDED_IMEI.fullmatch(vehicle)) or jumps_to_and_fro(time_ms[own], lon[own], lat[own])
        else:
            continue
        if is_rounded:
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
    leg_m = np.linalg.norm(np.diff(to_xyz(lon[rows], lat[rows]), axis=0), axis=1)
    is_move = (np.diff(vehicle[rows]) == 0) & (leg_m > MOVED_M)
    is_one_vehicle = leg_m < TOP_SPEED_MPS * 60  # and not two under one id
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
