"""Which rows of a keyspace count.

Cassandra has no transactions over many rows. So every write gets a version, higher than all before it, and every row
carries the version of its write. A row counts if its version was committed and is at least its day's floor, which is
the version of the write that last replaced that day. One row holds this state and the manifest, so a commit has to
change only that row.
"""

import json
from dataclasses import dataclass, field
from typing import Self

from pydantic import TypeAdapter
from pyspark.sql import Column
from pyspark.sql import functions as F

from roadpulse.core.days import EVERY_DAY, DaySelection, EveryDay, union_of
from roadpulse.storage.formats import manifest_from_document, manifest_to_document
from roadpulse.storage.manifest import Manifest

OTHER_DAYS = "*"  # the key of the floor for days that have none of their own


@dataclass
class RowVersions:
    """The versions that count in each table, and what is left to delete."""

    floors: dict[str, dict[str, int]] = field(default_factory=dict)  # by table and day
    committed: int = 0
    begun: int = 0
    void: list[int] = field(default_factory=list)  # the versions of runs that failed
    to_vacuum: dict[str, set[int] | EveryDay] = field(default_factory=dict)  # the days that may hold dead rows
    replaced: int = 0  # readers from before this version may still need those rows
    files: list[str] = field(default_factory=list)  # all that were begun, so that none is left behind
    extra_columns: dict[str, str] = field(default_factory=dict)  # by table; see the module of that name

    def floor(self, table: str, day: int | None = None) -> int:
        """The lowest version that counts on that UTC day. Tables that have no time take no day."""
        return self.floors[table].get(str(day), self.floors[table][OTHER_DAYS])

    def counts(self, table: str, version: int, day: int | None) -> bool:
        """Whether a row of that version and day is part of the table."""
        return self.floor(table, day) <= version <= self.committed and version not in self.void

    def counting(self, table: str) -> Column:
        """The same test as `counts`, on a DataFrame's columns `version` and `day`."""
        floors = dict(self.floors[table])
        floor = F.lit(floors.pop(OTHER_DAYS))
        if floors:
            pairs = ", ".join(f"{day}, {version}" for day, version in floors.items())
            floor = F.coalesce(F.try_element_at(F.expr(f"map({pairs})"), F.unix_date("day")), floor)
        return F.col("version").between(floor, self.committed) & ~F.col("version").isin(self.void)

    def mark_for_vacuum(self, table: str, days: DaySelection) -> None:
        """Note that those days may hold rows which do not count."""
        self.to_vacuum[table] = union_of(self.to_vacuum.get(table, ()), days)

    def raise_floor(self, table: str, days: DaySelection, version: int) -> None:
        """Let that version replace all earlier rows on those days."""
        if days is EVERY_DAY:
            self.floors[table] = {OTHER_DAYS: version}
        else:
            self.floors[table] |= {str(day): version for day in days}
        self.replaced = version
        self.mark_for_vacuum(table, days)

    def void_uncommitted(self) -> None:
        """Give up the writes that an earlier run began and never committed."""
        self.void += range(self.committed + 1, self.begun + 1)
        self.committed = self.begun


_ROW_VERSIONS = TypeAdapter(RowVersions)


@dataclass
class Commit:
    """The content of the one row that says what a keyspace holds."""

    rows: RowVersions = field(default_factory=RowVersions)
    manifest: Manifest | None = None

    def to_json(self) -> str:
        """The row's text, in today's store format. Users' own queries read `floors`, `committed` and `void` from it."""
        rows = _ROW_VERSIONS.dump_python(self.rows, mode="json")
        return json.dumps(manifest_to_document(self.manifest) | rows)

    @classmethod
    def from_json(cls, text: str, store_name: str) -> Self:
        """From the row's text in any store format."""
        document = json.loads(text)
        manifest = manifest_from_document(document, store_name)
        if document["format"] == 1:  # which has another name for these, and null for every day
            unswept = document["unswept"].items()
            document["to_vacuum"] = {table: EVERY_DAY if days is None else days for table, days in unswept}
        return cls(_ROW_VERSIONS.validate_python(document), manifest)
