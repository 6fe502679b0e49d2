"""Find and read what a device says beside its position: its speed, heading and accuracy, and whether the fix is valid.

These columns are optional, so none of them can make a file or a row unreadable. Cleaning checks the speeds and the
headings against the positions.
"""

import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from roadpulse.core.compiled import Array
from roadpulse.core.units import KMH_PER_UNIT
from roadpulse.readers.names import normalise
from roadpulse.readers.positions import read_numbers

NO_COLUMN = "-"  # --columns speed=- says that no column has that role
SPEED_UNITS = {"speed_kmh": "km/h", "speed_mps": "m/s", "speed_mph": "mph", "speed_knots": "knots"}  # by role
# How a name, without case, spaces or punctuation, states each of those units.
UNIT_WORDS = {
    "speed_kmh": "kmh|kph|kmph|kmhr|kmperh(?:our)?|kilomet(?:er|re)sperhour",
    "speed_mph": "mph|mih|milesperhour",
    "speed_knots": "knots?|kts?|kn",
    "speed_mps": "mps|ms|msec|mpers|met(?:er|re)s?persec(?:ond)?",
}
_SPEED = "(?:gps|gnss|ground|vehicle|veh|current)?(?:speed|spd|velocity|vel)|sog|speedoverground"
# The names of each role, as patterns. The first that a column matches wins, and of two such columns, the first.
NAME_PATTERNS = {
    "speed": [f"(?:{_SPEED})(?:in)?(?:{'|'.join(UNIT_WORDS.values())})|kmh|kph|mph|knots", _SPEED],
    "heading": [
        "(?:gps|true)?(?:heading|course|bearing|cog|hdg|courseoverground)(?:deg|degrees)?",
        "(?:direction|dir|azimuth|angle|truetrack)(?:deg|degrees)?",
    ],
    "accuracy": ["(?:gps|horizontal|position|location|h)?accuracy(?:m|meters|metres)?|hacc|eph"],
    "hdop": ["(?:gps)?hdop"],
    "valid": ["(?:is)?(?:gps|fix|position)?valid|validity|(?:gps)?fixquality|hasfix|gpsfix"],
    "fix_status": ["fix|(?:gps|fix)status|(?:gps)?fix(?:type|mode)"],
}
REPORTED_ROLES = (*NAME_PATTERNS, *SPEED_UNITS)
# A nested name goes by its last part. For the roles that cost a position, the part before must be one of these.
POSITION_PARTS = ("", "gps", "gnss", "position", "location", "fix", "coords")

# In a status, a number may mean anything, so only words count.
NO_FIX_WORDS = ("v", "void", "invalid", "none", "nofix", "no fix", "no_fix", "false")
NOT_VALID_WORDS = (*NO_FIX_WORDS, "0", "0.0", "f", "no", "n")
METRES_PER_HDOP = 5.0  # the usual error of a plain receiver
UNKNOWN_HDOP = 99.0  # receivers write 99 or 99.99 when they have none


def find_reported(header: Sequence[str], chosen: Mapping[str, str], taken: Collection[int] = ()) -> dict[str, int]:
    """Return the index of the column for each of REPORTED_ROLES that has one. `chosen` holds the names from --columns.

    A speed whose name states its unit gets that unit's role. The columns in `taken` have other roles.

    >>> find_reported(["time", "Speed (mph)", "gps.course"], {})
    {'speed_mph': 1, 'heading': 2}
    """
    wanted = dict(NAME_PATTERNS)
    if any(role in chosen for role in SPEED_UNITS):
        del wanted["speed"]
    if "valid" in chosen:
        del wanted["fix_status"]
    wanted |= {role: [re.escape(normalise(name))] for role, name in chosen.items() if role in REPORTED_ROLES}
    found = {}
    for role, patterns in wanted.items():
        names = {index: _names_of(name, role) for index, name in enumerate(header) if index not in taken}
        matches = (
            index
            for part in (0, -1)
            for pattern in filter(None, patterns)
            for index in names
            if re.fullmatch(pattern, names[index][part])
        )
        index = next(matches, None)
        if index is not None:
            found[_speed_role(header[index]) if role == "speed" else role] = index
    return found


def _names_of(name: str, role: str) -> list[str]:
    """A column's whole name, and then the last part of it if it may go by that."""
    path, _, last = name.rpartition(".")
    if role in ("valid", "fix_status") and normalise(path.rpartition(".")[2]) not in POSITION_PARTS:
        return [normalise(name)]
    return [normalise(name), normalise(last)]


def _speed_role(name: str) -> str:
    for role, words in UNIT_WORDS.items():
        if re.search(f"(?:{words})$", normalise(name)):
            return role
    return "speed"


def read_reported(columns: Mapping[str, pa.Array], rows: int) -> dict[str, Array]:
    """Return the columns speed_kmh, speed, heading_deg and accuracy_m of `raw`, with NaN where there is no value.

    >>> read_reported({"speed_mps": pa.array(["10"]), "hdop": pa.array(["0,8"])}, 1)
    {'speed_kmh': array([36.]), 'speed': array([nan]), 'heading_deg': array([nan]), 'accuracy_m': array([4.])}
    """

    def numbers(role: str) -> Array:
        if role in columns:
            with suppress(pa.ArrowNotImplementedError, pa.ArrowInvalid):  # a list or a struct holds no number
                values = read_numbers(columns[role])
                return np.where(np.isfinite(values), values, np.nan)
        return np.full(rows, np.nan)

    role = next((role for role in SPEED_UNITS if role in columns), "speed_kmh")
    speed_kmh, speed = numbers(role) * KMH_PER_UNIT[SPEED_UNITS[role]], numbers("speed")
    written = columns.get("speed", columns.get(role))
    if written is not None and pa.types.is_string(written.type):
        is_unread = np.isnan(np.fmax(speed, speed_kmh)) & (pc.binary_length(written).fill_null(0).to_numpy() > 0)
        if is_unread.any():
            speed_kmh[is_unread] = _speeds_with_units(written.filter(is_unread))
    accuracy_m, hdop = numbers("accuracy"), numbers("hdop")
    by_hdop_m = np.where((hdop > 0) & (hdop < UNKNOWN_HDOP), METRES_PER_HDOP * hdop, np.nan)
    return {
        "speed_kmh": speed_kmh,
        "speed": speed,
        "heading_deg": numbers("heading"),
        "accuracy_m": np.where(accuracy_m > 0, accuracy_m, by_hdop_m),
    }


def _speeds_with_units(texts: pa.Array) -> Array:
    """Return km/h for each value that states its own unit, as in a report for people to read. Others give NaN.

    >>> _speeds_with_units(pa.array(["10.0 kn", "36,5 km/h", "7"])).tolist()
    [18.52, 36.5, nan]
    """
    found = pc.extract_regex(pc.utf8_lower(texts), r"^\s*(?P<number>[\d.,]+)\s*(?P<unit>[a-z/]+)\s*$")
    number, unit = found.flatten()
    unit = pc.replace_substring(unit.fill_null(""), "/", "")
    is_unit = (pc.match_substring_regex(unit, f"^({UNIT_WORDS[role]})$") for role in SPEED_UNITS)
    factors = [KMH_PER_UNIT[name] for name in SPEED_UNITS.values()]
    return read_numbers(number) * np.select([mask.to_numpy(zero_copy_only=False) for mask in is_unit], factors, np.nan)


def is_marked_invalid(columns: Mapping[str, pa.Array], rows: int) -> Array:
    """Return whether the device says of each row that it had no fix. An empty value does not say so.

    >>> is_marked_invalid({"valid": pa.array(["A", "V", "False", None])}, 4).tolist()
    [False, True, True, False]
    """
    is_invalid = np.zeros(rows, bool)
    for role, words in (("valid", NOT_VALID_WORDS), ("fix_status", NO_FIX_WORDS)):
        if role in columns:
            with suppress(pa.ArrowNotImplementedError, pa.ArrowInvalid):
                text = pc.utf8_lower(pc.utf8_trim_whitespace(columns[role].cast(pa.string())))
                is_invalid |= pc.is_in(text, pa.array(words)).to_numpy(zero_copy_only=False)
    return is_invalid
