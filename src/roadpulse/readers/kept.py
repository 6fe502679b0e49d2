"""Find the user's own columns in a source, and read them as text. Cleaning later decides which hold numbers.

The role of such a column is "kept:" and its name in our tables. A format needs no code for them, if it hands on
every role that `columns.assign` gives.
"""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from roadpulse.core.errors import InputError
from roadpulse.core.kept import KeptColumn
from roadpulse.core.limits import LONGEST_KEPT_VALUE
from roadpulse.core.schemas import KEPT_TEXTS, TEXT
from roadpulse.core.values import did_you_mean
from roadpulse.readers.chunks import Chunk
from roadpulse.readers.names import normalise

KEPT_ROLE = "kept:"


def is_kept(role: str) -> bool:
    """Whether the role is that of one of the user's own columns.

    >>> is_kept("kept:occupied"), is_kept("time")
    (True, False)
    """
    return role.startswith(KEPT_ROLE)


def find_kept(
    header: Sequence[str], kept: Sequence[KeptColumn], path: str, *, must_have: bool = False
) -> dict[str, int]:
    """Return the index of each kept column that the header has, by its role.

    The exact name wins. Failing that, case and punctuation do not count, and a nested name may go by its last part.

    >>> find_kept(["time", "Route ID"], [KeptColumn("route_id", "route_id"), KeptColumn("fare", "fare")], "log.csv")
    {'kept:route_id': 1}
    """
    indexes = {}
    for name, source in kept:
        found = _matches(header, source)
        if len(found) > 1:
            rivals = " and ".join(repr(header[index]) for index in found)
            raise InputError(f"In {path} both {rivals} could be the column {source!r} to keep; name just one.")
        if found:
            indexes[KEPT_ROLE + name] = found[0]
        elif must_have:
            listed = ", ".join(map(repr, header))
            raise InputError(f"No input has the column {source!r}{did_you_mean(source, header)}; {path} has {listed}.")
    return indexes


def every_column(header: Sequence[str]) -> dict[str, int]:
    """Return the index of every column as a kept one. A column with no name, or with an earlier one's, gets its number.

    >>> every_column(["time", "", "Time"])
    {'kept:time': 0, 'kept:column_2': 1, 'kept:Time_3': 2}
    """
    names: dict[str, str] = {}  # by their form without case, in which a GeoPackage compares them
    for number, given in enumerate(header, 1):
        name = given if given.strip() else f"column_{number}"
        while name.casefold() in names:
            name += f"_{number}"
        names[name.casefold()] = name
    return {KEPT_ROLE + name: index for index, name in enumerate(names.values())}


def _matches(header: Sequence[str], wanted: str) -> list[int]:
    for form in (str.strip, normalise, lambda name: normalise(name.rpartition(".")[2])):
        wanted_form = wanted if form is str.strip else normalise(wanted)
        if wanted_form and (found := [index for index, name in enumerate(header) if form(name) == wanted_form]):
            return found
    return []


def read_kept(chunk: Chunk, path: str) -> pa.Array:
    """Return the column `kept` of `raw`. A row's map has each kept column that its source has.

    A missing value is empty text, as a map in Cassandra can hold no null.

    >>> chunk = Chunk({"kept:line": pa.array([" 007", ""])}, np.array([2, 3]), "time")
    >>> read_kept(chunk, "log.csv").to_pylist()
    [[('line', '007')], [('line', '')]]
    """
    size = len(chunk.rows)
    names = [role.removeprefix(KEPT_ROLE) for role in chunk.columns if is_kept(role)]
    if not names:
        return pa.nulls(size, KEPT_TEXTS)
    texts = pa.concat_arrays([_as_text(chunk, name, path) for name in names])
    row, column = np.divmod(np.arange(size * len(names)), len(names))
    offsets = np.arange(size + 1, dtype=np.int32) * len(names)
    return pa.MapArray.from_arrays(offsets, pa.array(names).take(column), texts.take(column * size + row), KEPT_TEXTS)


def _as_text(chunk: Chunk, name: str, path: str) -> pa.Array:
    values = chunk.columns[KEPT_ROLE + name]
    try:
        text = pc.utf8_trim_whitespace(values.cast(TEXT)).fill_null("")
    except pa.ArrowException:
        raise InputError(f"{name!r} in {path} holds {values.type}, and only text and numbers can be kept.") from None
    length = pc.utf8_length(text).to_numpy()
    if (length > LONGEST_KEPT_VALUE).any():
        raise InputError(
            f"{name!r} in row {chunk.rows[length.argmax()]} of {path} is too long to keep: it has {length.max():,} "
            f"characters, and the limit is {LONGEST_KEPT_VALUE:,}."
        )
    return text
