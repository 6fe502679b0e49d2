"""Give rows the columns that they lack, such as those that were added since an earlier release stored them."""

from collections.abc import Iterable
from typing import TypeVar

import pyarrow as pa

Rows = TypeVar("Rows", pa.Table, pa.RecordBatch)


def widened(rows: Rows, fields: Iterable[pa.Field]) -> Rows:
    """Return the rows with these columns, in this order. A column that they lack is null.

    >>> widened(pa.table({"a": [1]}), pa.schema({"b": pa.string(), "a": pa.int64()})).to_pylist()
    [{'b': None, 'a': 1}]
    """
    present = set(rows.schema.names)
    columns = {
        field.name: rows[field.name] if field.name in present else pa.nulls(len(rows), field.type) for field in fields
    }
    return type(rows).from_pydict(columns)
