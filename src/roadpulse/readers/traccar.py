"""What is particular to the CSV export of a Traccar server: it quotes nothing, and its speeds are in knots."""

import re
from collections.abc import Sequence

from roadpulse.readers.columns import ColumnChoice

NAMES = {"vehicle_id": "deviceId", "time": "fixTime", "lon": "longitude", "lat": "latitude", "speed_knots": "speed"}
ACCURACY = re.compile(r"\d+\.\d+(E-?\d+)?")  # it follows the address, and Java always writes it with a point


def is_export(header: Sequence[str]) -> bool:
    """Return whether a header is Traccar's."""
    return {"deviceId", "serverTime", "fixTime", "latitude", "longitude"} <= set(header)


def with_its_names(choice: ColumnChoice, header: Sequence[str]) -> ColumnChoice:
    """Return the choice with Traccar's own columns, so that a device's attributes such as `vin` do not compete."""
    return choice.with_defaults(**{role: name for role, name in NAMES.items() if name in header})


def rejoin_address(line: str, header: list[str]) -> list[str] | None:
    """Return the fields of a row that commas have made too long, or None if it is not such a row.

    If the attributes after the address have commas too, nothing tells which is which, and they are left empty.

    >>> rejoin_address("7,12 Rua Nova, Porto,4.5,true", ["id", "address", "accuracy", "motion"])
    ['7', '12 Rua Nova, Porto', '4.5', 'true']
    """
    fields = line.split(",")
    surplus = len(fields) - len(header)
    if surplus <= 0 or "address" not in header:
        return None
    start = header.index("address")
    end = start + surplus + 1
    if header[start + 1 : start + 2] == ["accuracy"]:
        end = next((index for index in range(start + 1, end) if ACCURACY.fullmatch(fields[index])), end)
    joined = [*fields[:start], ",".join(fields[start:end]), *fields[end:]]
    if len(joined) == len(header):
        return joined
    return joined[: start + 2] + [""] * (len(header) - start - 2)
