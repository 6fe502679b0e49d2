"""Refer to a column whose name a user chose, and tell its type."""

import inspect

import pyarrow as pa
from pyspark.sql import Column
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import to_arrow_schema
from pyspark.sql.types import StructType


def escaped(name: str) -> str:
    """Return a name in the form in which Spark takes its dots, quotes and stars for mere letters.

    >>> escaped("position.lat")
    '`position.lat`'
    """
    return f"`{name.replace('`', '``')}`"


def column(name: str) -> Column:
    """Return the column of exactly that name.

    Example:
        fixes.where(column("route.id").isNotNull())
    """
    return F.col(escaped(name))


def arrow_schema_of(schema: StructType) -> pa.Schema:
    """Return a DataFrame's schema as Arrow's, with its times in UTC.

    Example:
        arrow_schema_of(fixes.schema).field("time").type
    """
    # Newer versions of Spark must be told the zone, and older ones cannot be.
    zone = {"timezone": "UTC"} if "timezone" in inspect.signature(to_arrow_schema).parameters else {}
    return to_arrow_schema(schema, **zone)
