"""A store's tables as pandas tables, each from one whole commit. Nothing here starts Spark."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from roadpulse.core.errors import StoreError
from roadpulse.core.schemas import LONG, SCHEMAS
from roadpulse.core.settings import Settings
from roadpulse.core.values import did_you_mean
from roadpulse.storage.base import TableStore, WantedValues
from roadpulse.storage.opening import open_store


class Snapshot:
    """The tables of one commit. Runs go on meanwhile, and change nothing that it gives."""

    def __init__(self, tables: TableStore) -> None:
        self._tables: TableStore | None = tables

    def read_table(self, name: str, columns: Sequence[str] | None = None, **wanted: WantedValues) -> pd.DataFrame:
        """A table's rows in no particular order. A keyword keeps the rows whose column has one of its values.

        Example:
            tables.read_table("measures", ["segment_id", "speed_kmh"], days=["all"], period=["h08", "h09"])
        """
        if self._tables is None:
            raise StoreError("This snapshot is closed; read its tables inside the `with` block.")
        check_table(name)
        chosen = [columns] if isinstance(columns, str) else columns
        schema = self._tables.schema(name)
        known = schema.names
        for column in [*(chosen or ()), *wanted]:
            if column not in known:
                raise StoreError(
                    f"{name} has no column {column!r}{did_you_mean(column, known)}; it has {', '.join(known)}."
                )
        values = {column: _as_values(name, schema.field(column), given) for column, given in wanted.items()}
        rows = self._tables.read_small(name, chosen, **values)
        frame = rows.to_pandas()
        for column in rows.schema:
            if column.name not in SCHEMAS[name].names and column.type == LONG:  # a null would make floats of long ids
                frame[column.name] = rows[column.name].to_pandas(types_mapper={LONG: pd.Int64Dtype()}.get)
        return frame

    def close(self) -> None:
        """Refuse further reads, which would no longer come from this commit."""
        self._tables = None


def _as_values(table: str, column: pa.Field, given: Any) -> list[object]:
    try:
        return pa.array(list(given) if pd.api.types.is_list_like(given) else [given], column.type).to_pylist()
    except (pa.ArrowException, OverflowError):
        raise StoreError(f"{table}.{column.name} holds {column.type}, which {given!r} is not.") from None


@contextmanager
def snapshot(store: str | Path, **settings: Any) -> Iterator[Snapshot]:
    """Open a store's last commit, to read several tables that belong together. Other keywords are settings.

    Example:
        with roadpulse.snapshot("out") as tables:
            bins = tables.read_table("segment_times").merge(tables.read_table("segments", ["segment_id", "name"]))
    """
    with closing(open_store(Settings.load(store=store, **settings))) as opened:
        opened.require_manifest()
        with closing(Snapshot(opened.tables)) as tables:
            yield tables


def read_table(store: str | Path, name: str, columns: Sequence[str] | None = None, **settings: Any) -> pd.DataFrame:
    """One table of a store, or some of its columns, as docs/tables.md lists them. Other keywords are settings.

    Example:
        roadpulse.read_table("out", "traversals", ["segment_id", "enter", "exit"])
    """
    with snapshot(store, **settings) as tables:
        return tables.read_table(name, columns)


def check_table(name: str) -> None:
    """Raise StoreError unless a store can have a table of this name."""
    if name not in SCHEMAS:
        raise StoreError(f"There is no table {name!r}{did_you_mean(name, SCHEMAS)}; a store has {', '.join(SCHEMAS)}.")
