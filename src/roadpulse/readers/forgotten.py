"""What `forget` took out of a store, so that it stays out of all that comes later: files, tables and messages."""

import hashlib
import re
from collections.abc import Iterable
from pathlib import PurePosixPath
from typing import NamedTuple, Self

import pyarrow as pa
import pyarrow.compute as pc

from roadpulse.core.compiled import Array
from roadpulse.core.days import milliseconds
from roadpulse.readers.documents import plain_name

DIGEST_LENGTH = 24  # hexadecimal digits of SHA-256


def digest(vehicle: str) -> str:
    """Return a hash of a vehicle's id, by which a store can recognise the id without holding it.

    >>> digest("abc")
    'ba7816bf8f01cfea414140de'
    """
    return hashlib.sha256(vehicle.encode(errors="replace")).hexdigest()[:DIGEST_LENGTH]


class Forgotten(NamedTuple):
    """The rows to leave out: those of some vehicles, and those before a moment."""

    digests: frozenset[str] = frozenset()  # of the vehicles' ids
    before_ms: int = 0  # since 1970

    @classmethod
    def of(cls, forgettings: Iterable["Forgotten"]) -> Self:
        """Return the union, which leaves out every row that one of them does.

        >>> Forgotten.of([Forgotten(frozenset({"ab12"})), Forgotten(before_ms=5000)])
        Forgotten(digests=frozenset({'ab12'}), before_ms=5000)
        """
        digests: set[str] = set()
        before_ms = 0
        for forgotten in forgettings:
            digests.update(forgotten.digests)
            before_ms = max(before_ms, forgotten.before_ms)
        return cls(frozenset(digests), before_ms)

    def names(self, vehicle: str) -> bool:
        """Return whether that vehicle was forgotten."""
        return digest(vehicle) in self.digests

    def covers(self, vehicles: pa.Array, time_ms: Array) -> Array:
        """Return whether each row is to be left out. A row whose time is unreadable is judged by its vehicle alone."""
        is_gone = (time_ms > 0) & (time_ms < self.before_ms)
        if self.digests:
            names = [name for name in vehicles.unique().to_pylist() if self.names(name)]
            is_gone |= pc.is_in(vehicles, pa.array(names, pa.string())).to_numpy(zero_copy_only=False)
        return is_gone

    def is_named_in(self, text: str) -> bool:
        """Return whether the text of a broken row has a forgotten vehicle's id as a field or as a word."""
        if not self.digests:
            return False
        fields = (field.strip().strip(":{}[] ") for field in re.split(r"""[,;|\t"']""", text))
        return any(self.names(word) for field in fields for word in (field, *re.split(r"[\s/]+", field)))

    def without_rows(self, rows: pa.Table, id_column: str) -> pa.Table:
        """Return those of some fixes or readings that may be stored."""
        return rows.filter(~self.covers(rows[id_column].combine_chunks(), milliseconds(rows["time"])))

    def without_rejects(self, rejects: pa.Table) -> pa.Table:
        """Return those of some rejects that name no forgotten vehicle."""
        return rejects.filter(
            pa.array([not self.is_named_in(text) for text in rejects["text"].to_pylist()], pa.bool_())
        )

    def masked(self, path: str) -> str:
        """Return the path without a forgotten id as the name of its file or folder, or as in vehicle=van-7.

        >>> Forgotten(frozenset({digest("van-7")})).masked("/logs/van-7.csv.gz")
        '/logs/forgotten-ebce0678.csv.gz'
        """

        def mask(word: str) -> str:
            return f"forgotten-{digest(word)[:8]}" if self.names(word) else word

        if not self.digests:
            return path
        folder, slash, name = path.rpartition("/")
        folder = re.sub(r"(?<==)[^/]+", lambda value: mask(value[0]), folder)
        above, parent_slash, parent = folder.rpartition("/")
        folder = above + parent_slash + mask(parent)
        stem = PurePosixPath(plain_name(name)).stem
        return folder + slash + mask(stem) + name[len(stem) :]
