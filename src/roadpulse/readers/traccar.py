"""What is particular to the CSV export of a Traccar server: it quotes nothing, and its speeds are in knots."""

import re
from collections.abc import Sequence

from roadpulse.readers.columns import ColumnChoice
from roadpulse.readers.names import normalise

NAMES = {"vehicle_id": "deviceId", "time": "fixTime", "lon": "longitude", "lat": "latitude", "speed_knots": "speed"}
ACCURACY = re.compile(r"\d+\.\d+(E-?\d+)?")  # it follows the address, and Java always writes it with a point


def is_export(header: Sequence[str]) -> bool:
    """Return whether a header is Traccar's."""
    return {"deviceid", "servertime", "fixtime", "latitude", "longitude"} <= set(map(normalise, header))


def with_its_names(choice: ColumnChoice, header: Sequence[str]) -> ColumnChoice:
    """Return the choice with Traccar's own columns, so that a device's attributes such as `vin` do not compete."""
    present = set(map(normalise, header))
    return choice.with_defaults(**{role: name for role, name in NAMES.items() if normalise(name) in present})


def rejoin_address(fields: list[str], names: list[str]) -> list[str]:
    """Return the fields of a row that the commas in its address have made too long. `names` are normalised.

    If the attributes after the address have commas too, nothing tells which is which, and they are left empty.

    >>> rejoin_address(["7", "12 Rua Nova", "Porto", "4.5", "true"], ["id", "address", "accuracy", "motion"])
    ['7', '12 Rua Nova, Porto', '4.5', 'true']
    """
    surplus = len(fields) - len(names)
    if surplus <= 0 or "address" not in names:
        return fields
    start = names.index("address")
    end = start + surplus + 1
    if names[start + 1 : start + 2] == ["accuracy"]:
        end = next((index for index in range(start + 1, end) if ACCURACY.fullmatch(fields[index])), end)
    joined = [*fields[:start], ", ".join(fields[start:end]), *fields[end:]]
    if len(joined) == len(names):
        return joined
    return joined[: start + 2] + [""] * (len(names) - start - 2)
