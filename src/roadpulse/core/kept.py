"""The options --keep and --trip-column, which name the user's own columns that go with the fixes."""

import csv
import io
from collections.abc import Iterable
from typing import NamedTuple

from roadpulse.core.errors import SettingsError
from roadpulse.core.limits import LONGEST_ID, MOST_KEPT_COLUMNS
from roadpulse.core.schemas import DRIVES, SCHEMAS, WITH_KEPT_COLUMNS

OUR_NAMES = {name for table in ("raw", *WITH_KEPT_COLUMNS) for name in SCHEMAS[table].names} | {DRIVES.name}

Keep = str | Iterable[str]  # the names as a list, or with commas between them


class KeptColumn(NamedTuple):
    """One of the user's columns."""

    name: str  # in our tables
    source: str  # in the input

    def __str__(self) -> str:
        return self.name if self.name == self.source else f"{self.name}={self.source}"


def is_our_name(name: str) -> bool:
    """Whether a kept column must not be called so. Case does not count, as it does not in Spark and DuckDB.

    >>> is_our_name("Tour_ID"), is_our_name("trip_id")
    (True, False)
    """
    return name.lower() in OUR_NAMES or name.startswith("_")  # the stages' helper columns begin so


def parse_kept_column(text: str) -> KeptColumn:
    """Return the column that COLUMN or NAME=COLUMN stands for.

    >>> parse_kept_column("shift=tour_id")
    KeptColumn(name='shift', source='tour_id')
    """
    if not isinstance(text, str):
        raise SettingsError(f"{text!r} is not the name of a column.")
    name, is_renamed, source = (word.strip() for word in text.partition("="))
    source = source if is_renamed else name
    if not all(0 < len(word) <= LONGEST_ID and word.isprintable() for word in (name, source)):
        raise SettingsError(f"{text!r} is not of the form COLUMN or NAME=COLUMN.")
    if is_our_name(name):
        raise SettingsError(
            f"roadpulse needs the name {name!r} itself; keep the column under another, as in "
            f"'my_{name.lstrip('_')}={source}'."
        )
    return KeptColumn(name, source)


def kept_columns(keep: Keep | None, trip_column: str | None = None) -> list[KeptColumn]:
    """Return the columns of --keep, and that of --trip-column unless it is among them.

    >>> [column.name for column in kept_columns('occupied,"fare, net"', "trip_id")]
    ['occupied', 'fare, net', 'trip_id']
    """
    columns = list(map(parse_kept_column, _split(keep) if keep else ()))
    if trip_column and trip_column not in (column.name for column in columns):
        columns.append(parse_kept_column(trip_column))
    columns = list(dict.fromkeys(columns))
    if len(columns) > MOST_KEPT_COLUMNS:
        raise SettingsError(f"At most {MOST_KEPT_COLUMNS} columns can be kept, and these are {len(columns)}.")
    names = [column.name.lower() for column in columns]
    if twice := [column.name for column in columns if names.count(column.name.lower()) > 1]:
        raise SettingsError(f"Two kept columns are both called {twice[0]!r}; rename one with NAME=COLUMN.")
    return columns


def as_keep(columns: Iterable[KeptColumn]) -> str | None:
    """Return the --keep option that names these columns, or None if there are none.

    >>> as_keep(kept_columns(["occupied", "fare, net"]))
    'occupied,"fare, net"'
    """
    line = io.StringIO()
    csv.writer(line, lineterminator="").writerow(columns)
    return line.getvalue() or None


def _split(keep: Keep) -> Iterable[str]:
    if not isinstance(keep, str):
        return keep if isinstance(keep, Iterable) else [keep]
    try:
        return next(csv.reader([keep], skipinitialspace=True, strict=True))
    except csv.Error:
        raise SettingsError(f"{keep!r} is not a list of columns with commas between them.") from None
