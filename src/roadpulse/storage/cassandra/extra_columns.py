"""The columns that a table has beyond its schema, which are chiefly the user's. Cassandra holds them as JSON text.

They cannot be columns there, as Cassandra never lets a column change its type, not even after it was dropped.
"""

import json
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.json
from pyspark.sql import Column
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_schema
from pyspark.sql.types import StructType

from roadpulse.spark.columns import arrow_schema_of, column

EXTRA = "extra"  # the column with the JSON


def describe(columns: pa.Schema) -> str:
    """Return the columns' names and types as text, for the commit."""
    return from_arrow_schema(columns).json()


def described(text: str) -> pa.Schema:
    """Return the columns that `describe` was given."""
    return arrow_schema_of(StructType.fromJson(json.loads(text)))


def packed(columns: pa.Schema) -> Column:
    """Return the column EXTRA of a DataFrame that has these columns."""
    return F.to_json(F.struct(*map(column, columns.names)), {"timeZone": "UTC"}).alias(EXTRA)


def unpacked(columns: pa.Schema) -> list[Column]:
    """Return these columns of a DataFrame that has EXTRA."""
    values = F.from_json(EXTRA, from_arrow_schema(columns))
    return [values.getField(name).alias(name) for name in columns.names]


def read_packed(texts: Sequence[str], columns: pa.Schema) -> pa.Table:
    """Return some of the columns that these values of EXTRA hold, without Spark.

    >>> read_packed(['{"line": "007", "fare": 2.5}', "{}"], pa.schema({"line": pa.string()})).to_pylist()
    [{'line': '007'}, {'line': None}]
    """
    lines = "\n".join(texts).encode()
    whole = pyarrow.json.ReadOptions(use_threads=False, block_size=len(lines) + 1)
    only_these = pyarrow.json.ParseOptions(explicit_schema=columns, unexpected_field_behavior="ignore")
    return pyarrow.json.read_json(pa.BufferReader(lines), whole, only_these)
