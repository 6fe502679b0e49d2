"""Refer to a column whose name a user chose."""

from pyspark.sql import Column
from pyspark.sql import functions as F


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
