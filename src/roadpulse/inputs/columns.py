"""Tell which column is the vehicle, the time and the position."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from roadpulse.errors import InputError, SettingsError

REQUIRED = ("vehicle_id", "time", "lon", "lat")
# Names without case, spaces or punctuation. An earlier group wins; two columns from one group are ambiguous.
KNOWN_NAMES = {
    "vehicle_id": [
        "vehicleid", "vehicle taxiid taxi carid car cabid cab truckid busid vehid vehicleno vehiclenumber",
        "deviceid device unitid unit trackerid imei assetid plate licenseplate vin",
    ],
    "time": [
        "timeutc timestamputc datetimeutc utctime utc", "time timestamp datetime gpstime fixtime recordedat",
        "ts t epoch unixtime timems timestampms localtime devicetime",
    ],
    "lon": ["lon lng long longitude", "gpslon gpslng gpslongitude londeg longitudedeg", "x easting"],
    "lat": ["lat latitude", "gpslat gpslatitude latdeg latitudedeg", "y northing"],
    "date": ["date"],
}  # fmt: skip


class Choice(NamedTuple):
    """What --columns says: names for a file with a header, or the order of a file without."""

    names: dict[str, str]
    layout: dict[str, int] | None = None

    @property
    def named_by_file(self) -> bool:
        return self.layout is not None and "vehicle_id" not in self.layout


def parse_choice(spec: str | None) -> Choice:
    words = [word.strip() for word in spec.split(",")] if spec else []
    if all("=" in word for word in words):
        choice = Choice({role.strip(): name.strip() for role, name in (word.split("=", 1) for word in words)})
        if choice.names.keys() <= KNOWN_NAMES.keys():
            return choice
    elif not any("=" in word for word in words):
        layout = {word: place for place, word in enumerate(words) if word in KNOWN_NAMES}
        if layout.keys() >= {"time", "lon", "lat"}:
            return Choice({}, layout)
    raise SettingsError(
        f"--columns: {spec!r} is neither pairs such as 'vehicle_id=car,time=ts,lon=x,lat=y' "
        "nor a layout with time, lon and lat, such as 'vehicle_id,lat,lon,-,time'."
    )


def plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())


def recognise(header: Sequence[str], choice: Choice) -> dict[str, list[int]]:
    """The columns that could play each role."""
    names = [plain(name) for name in header]
    found = {}
    for role, groups in KNOWN_NAMES.items():
        for group in [plain(choice.names[role])] if role in choice.names else groups:
            if places := [place for place, name in enumerate(names) if name in group.split()]:
                found[role] = places
                break
    if "time" not in found and "time" not in choice.names and "date" in found:
        found["time"] = found.pop("date")
    return found


def assign(header: Sequence[str], choice: Choice, path: str) -> dict[str, int]:
    found = recognise(header, choice)
    for role in REQUIRED:
        if role not in found:
            raise InputError(
                f"{path} has no {choice.names.get(role, role)} column among {', '.join(map(repr, header))}; "
                f"name the right one with --columns {role}=NAME."
            )
        if len(found[role]) > 1:
            rivals = " and ".join(repr(header[place]) for place in found[role])
            raise InputError(f"In {path} both {rivals} could be the {role}; choose with --columns {role}=NAME.")
    return {role: places[0] for role, places in found.items()}
