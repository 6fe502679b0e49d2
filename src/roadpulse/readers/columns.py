"""Tell which column is the vehicle, the time, the position and each channel.

What a column stands for is its role: a key of KNOWN_NAMES, or "channel:" and a channel's name. A role goes to the
column that --columns names for it, or else to the column with the best known name. A tie is refused.
The optional roles, such as the speed, are in `reported`, and those of the user's own columns in `kept`.
"""

import re
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

from roadpulse.core.errors import InputError, SettingsError
from roadpulse.core.kept import KeptColumn
from roadpulse.readers.files import vehicle_of
from roadpulse.readers.kept import every_column, find_kept, is_kept
from roadpulse.readers.names import normalise
from roadpulse.readers.reported import NO_COLUMN, REPORTED_ROLES, SPEED_UNITS, find_reported

REQUIRED = ("vehicle_id", "time", "lon", "lat")
BY_FILE = "@file"  # --columns vehicle_id=@file takes the id from the file's name
BY_FOLDER = "@folder"  # or from that of its folder
BY_PART = ("@sheet", "@layer", "@track")  # or from the name of that part of the file
CHANNEL = "channel:"  # the prefix of a channel's role

# "utc" or "gmt" as a word of a column's name, and any offset after it.
ZONE_IN_NAME = (
    r"(?:(?<![a-z])|(?<=time)|(?<=stamp))(?:utc|gmt)(?:(?![a-z])|(?=time|date))"
    r"(?: *(?P<sign>[-+\N{MINUS SIGN}]) *(?P<hours>\d\d?):?(?P<minutes>\d\d)?\b)?"
)

# The names of a time that counts from the start of the day in the column `date`.
SECONDS_OF_DAY = (
    "acttime seconds secs sec timeseconds timesec secondsofday secondofday secondsaftermidnight secondspastmidnight "
    "secondssincemidnight secondsfrommidnight"
)


def _letter_names(axis_names: str) -> str:
    """The names of a column of hemispheres, such as "latdir"."""
    words = ("dir", "direction", "hem", "hemisphere", "ref")
    return " ".join(axis + word for axis in axis_names.split() for word in words)


# For each role, groups of names without case, spaces or punctuation. A name from an earlier group wins. Two columns
# from one group are ambiguous.
KNOWN_NAMES = {
    "vehicle_id": [
        "vehicleid", "vehicle taxiid taxi carid car cabid cab truckid busid vehid vehicleno vehiclenumber",
        "deviceid device unitid unit trackerid imei assetid plate licenseplate vin sensorid sensor",
    ],
    "time": [
        "timeutc timestamputc datetimeutc utctime utc timegmt", "time timestamp datetime gpstime fixtime recordedat",
        "ts tst t epoch unixtime timems timestampms localtime devicetime",
        f"{SECONDS_OF_DAY} timeofday",
    ],
    "lon": [
        "lon lng long longitude", "gpslon gpslng gpslongitude londeg longitudedeg longitudee7 lone7 lnge7",
        "longitudeew", "x easting",
    ],
    "lat": ["lat latitude", "gpslat gpslatitude latdeg latitudedeg latitudee7 late7", "latitudens", "y northing"],
    "date": ["date", "servicedate serviceday opddate opdate operatingdate operatingday operationdate"],
    "ns": ["ns northsouth nsindicator latns", _letter_names("lat latitude gpslatitude")],
    "ew": ["ew we eastwest ewindicator lonew", _letter_names("lon lng long longitude gpslongitude")],
    "point": ["geometry geom thegeom wkt wkb point", "position location"],
    "polyline": ["polyline"],
    "missing": ["missingdata"],
}  # fmt: skip
# A column with one of these names may hold a kind of thing (truck, GPS, km/h) rather than an id. So it does not win
# against a column from OTHER_IDS: the two are ambiguous.
VAGUE_IDS = {"vehicle", "taxi", "car", "cab", "device", "unit", "sensor"}
OTHER_IDS = {"id", *" ".join(KNOWN_NAMES["vehicle_id"]).split()} - VAGUE_IDS
POSITION_FORMS = [("lon", "lat"), ("point",), ("polyline",)]  # the sets of roles that give a position, the best first


class ColumnChoice(NamedTuple):
    """What the user said about the columns, with --columns, --channels and --keep."""

    names: dict[str, str]  # a column's name by role, for a file with a header
    layout: dict[str, int] | None = None  # a column's index by role, for a file without one
    channels: Sequence[str] = ()
    needs_position: bool = True
    ignored: Collection[str] = ()  # known names that play no role here, unless they are chosen
    needs_reported: bool = True  # whether an optional column that `names` has must be there
    may_lack_channels: bool = False
    kept: Sequence[KeptColumn] = ()
    needs_kept: bool = False  # whether it is an error if one of those is not there
    keeps_all: bool = False  # every column is kept, under its own name
    may_lack_vehicle: bool = False  # the rows are then all one vehicle's

    @property
    def named_by_file(self) -> bool:
        """Whether the vehicle's id is the name of the file or its folder, rather than a column."""
        if self.names.get("vehicle_id") in (BY_FILE, BY_FOLDER):
            return True
        return self.layout is not None and "vehicle_id" not in self.layout

    @property
    def named_by_part(self) -> bool:
        """Whether the vehicle's id is the name of a sheet, a layer or a track."""
        return self.names.get("vehicle_id") in BY_PART

    def vehicle_in(self, path: str) -> str:
        """Return the vehicle's id for a file that has no column for it.

        >>> ColumnChoice({"vehicle_id": BY_FOLDER}).vehicle_in("logs/van-7/monday.gpx")
        'van-7'
        """
        return Path(path).parent.name if self.names.get("vehicle_id") == BY_FOLDER else vehicle_of(path)

    def with_defaults(self, **names: str) -> "ColumnChoice":
        """Return the choice with a format's own names for the roles that the user has not named.

        >>> ColumnChoice({"speed": "tacho"}).with_defaults(time="fixTime", speed_knots="speed").names
        {'time': 'fixTime', 'speed': 'tacho'}
        """
        if not self.names.keys().isdisjoint(["speed", *SPEED_UNITS]):
            names = {role: name for role, name in names.items() if role not in SPEED_UNITS}
        return self._replace(names=names | self.names)


def parse_choice(spec: str | None, channels: Sequence[str] = (), kept: Sequence[KeptColumn] = ()) -> ColumnChoice:
    """Return what a --columns option says. It holds either ROLE=NAME pairs, or the role of each column in order.

    >>> parse_choice("vehicle_id=car,time=ts").names
    {'vehicle_id': 'car', 'time': 'ts'}
    >>> parse_choice("lat,lon,-,time").layout
    {'lat': 0, 'lon': 1, 'time': 3}
    """
    words = [word.strip() for word in spec.split(",")] if spec else []
    needs_position = not channels
    if all("=" in word for word in words):
        pairs = (word.split("=", 1) for word in words)
        names = {role.strip(): name.strip() for role, name in pairs}
        if all(role in KNOWN_NAMES or role in REPORTED_ROLES for role in names):
            return ColumnChoice(names, None, channels, needs_position, kept=kept)
    elif not any("=" in word for word in words):
        roles = {word: word for word in KNOWN_NAMES} | {name: CHANNEL + name for name in channels}
        layout = {roles[word]: index for index, word in enumerate(words) if word in roles}
        layout |= {word: index for index, word in enumerate(words) if word in REPORTED_ROLES}  # a channel may be one
        has_position = "lon" in layout and "lat" in layout
        has_channels = all(name in words for name in channels)
        if "time" in layout and has_channels and (has_position or not needs_position):
            return ColumnChoice({}, layout | find_kept(words, kept, "--columns"), channels, needs_position, kept=kept)
    raise SettingsError(
        f"--columns: {spec!r} is neither pairs such as 'vehicle_id=car,time=ts,lon=x,lat=y' "
        "nor a layout with time, lon, lat and any channels, such as 'vehicle_id,lat,lon,-,time'."
    )


def stated_offset_ms(time_name: str) -> int | None:
    """Return how many milliseconds ahead of UTC a column's name says that its times are. None if it does not say.

    >>> stated_offset_ms("Time (UTC+8)"), stated_offset_ms("timeUtc"), stated_offset_ms("time")
    (28800000, 0, None)
    """
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", time_name).casefold()  # camelCase becomes two words
    found = re.search(ZONE_IN_NAME, words)
    if not found:
        return None
    minutes = 60 * int(found["hours"] or 0) + int(found["minutes"] or 0)
    sign = 1 if found["sign"] == "+" else -1
    return sign * minutes * 60_000


def recognise(header: Sequence[str], choice: ColumnChoice) -> dict[str, list[int]]:
    """Return the indexes of the columns that could play each role. A role that none could play is left out.

    A nested name such as position.lat may go by its last part.

    >>> recognise(["ts", "position.lat", "lon", "lng"], ColumnChoice({}))
    {'time': [0], 'lon': [2, 3], 'lat': [1]}
    """
    whole_names = [normalise(name) for name in header]
    last_parts = [normalise(name.rpartition(".")[2]) for name in header]
    chosen = choice.names | {CHANNEL + name: name for name in choice.channels}
    ignored = set(choice.ignored)
    wanted = {role: [set(group.split()) - ignored for group in groups] for role, groups in KNOWN_NAMES.items()}
    wanted |= {role: [{normalise(name)}] for role, name in chosen.items() if role not in REPORTED_ROLES}
    found = {}
    for role, groups in wanted.items():
        indexes = _best_matches(whole_names, groups) or _best_matches(last_parts, groups)
        if indexes:
            found[role] = indexes

    if "vehicle_id" in found and "vehicle_id" not in chosen:
        id_index = found["vehicle_id"][0]
        first_known_index = min(min(indexes) for indexes in found.values())
        if whole_names[id_index] == "unit" and id_index > first_known_index:
            # Further along a row, "unit" is that of the number beside it, and not a tracking unit.
            return recognise(header, choice._replace(ignored=ignored | {"unit"}))
        if whole_names[id_index] in VAGUE_IDS:
            found["vehicle_id"] += [index for index, name in enumerate(whole_names) if name in OTHER_IDS]
    if "time" not in found and "time" not in choice.names and "date" in found:
        found["time"] = found.pop("date")
    if choice.named_by_file or choice.named_by_part:
        found.pop("vehicle_id", None)
    return found


def _best_matches(names: list[str], groups: list[set[str]]) -> list[int]:
    """Return the indexes of the names from the first group that has any."""
    for group in groups:
        if indexes := [index for index, name in enumerate(names) if name in group]:
            return indexes
    return []


def assign(header: Sequence[str], choice: ColumnChoice, path: str) -> dict[str, int]:
    """Return the index of the column for each role. Raise InputError if a needed role has no column, or several.

    >>> assign(["taxi_id", "Timestamp", "lat", "lng", "fare"], ColumnChoice({}), "log.csv")
    {'vehicle_id': 0, 'time': 1, 'lon': 3, 'lat': 2}
    """
    found = recognise(header, choice)
    channel_roles = [CHANNEL + name for name in choice.channels]
    if choice.may_lack_channels:
        channel_roles = [role for role in channel_roles if role in found]
        choice = choice._replace(needs_position=not channel_roles)
    is_one_vehicle = choice.may_lack_vehicle and "vehicle_id" not in (*found, *choice.names)
    needed = [] if choice.named_by_file or choice.named_by_part or is_one_vehicle else ["vehicle_id"]
    needed += ["time", *_position_roles(found, choice)]
    needed += channel_roles
    for role in needed:
        if role not in found:
            name = choice.names.get(role, role.removeprefix(CHANNEL))
            listed = ", ".join(map(repr, header))
            raise InputError(f"{path} has no {name} column among {listed}; {_remedy_for_missing(role)}.")
        if len(found[role]) > 1:
            rivals = " and ".join(repr(header[index]) for index in found[role])
            raise InputError(f"In {path} both {rivals} could be the {role}; choose with --columns {role}=NAME.")
    optional = ["date", "missing"] if "polyline" in needed else ["date"]
    if "lon" in needed:
        optional += ["ns", "ew"]
    indexes = {role: found[role][0] for role in needed + optional if role in found}
    if "lon" in indexes or "point" in indexes:
        taken = {index for role, index in indexes.items() if not role.startswith(CHANNEL)}
        indexes |= find_reported(header, choice.names, taken)
        if choice.needs_reported:
            _require_chosen(indexes, header, choice, path)
    if choice.keeps_all:
        return indexes | every_column(header)
    return indexes | find_kept(header, choice.kept, path, must_have=choice.needs_kept)


def _require_chosen(indexes: dict[str, int], header: Sequence[str], choice: ColumnChoice, path: str) -> None:
    """An optional column that --columns names must be there."""
    for role, name in choice.names.items():
        roles = [role, *SPEED_UNITS] if role == "speed" else [role]
        if role in REPORTED_ROLES and name != NO_COLUMN and indexes.keys().isdisjoint(roles):
            listed = ", ".join(map(repr, header))
            raise InputError(f"{path} has no {name} column among {listed}; {_remedy_for_missing(role)}.")


def essential(indexes: dict[str, int]) -> dict[str, int]:
    """Return the roles without which a row cannot be read.

    >>> essential({"time": 0, "lon": 1, "lat": 2, "heading": 3})
    {'time': 0, 'lon': 1, 'lat': 2}
    """
    optional = (*REPORTED_ROLES, "ns", "ew")
    return {role: index for role, index in indexes.items() if role not in optional and not is_kept(role)}


def _remedy_for_missing(role: str) -> str:
    if role.startswith(CHANNEL):
        return "check --channels"
    remedy = f"name the right one with --columns {role}=NAME"
    if role == "vehicle_id":
        remedy += f", or take the file's name with vehicle_id={BY_FILE}"
    if role == "lon":
        remedy += ", or name the --channels of a sensor that has no position"
    return remedy


def _position_roles(found: dict[str, list[int]], choice: ColumnChoice) -> tuple[str, ...]:
    """Return the form of position that the user chose, or else the best one that the header has a column for."""
    for roles in (choice.names, found):
        for form in POSITION_FORMS:
            if any(role in roles for role in form):
                return form
    return ("lon", "lat") if choice.needs_position else ()
