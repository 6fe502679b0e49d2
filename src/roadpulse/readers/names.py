"""The form in which the names of columns are compared."""

import re
from functools import lru_cache


@lru_cache(maxsize=1024)  # thousands of small files have the same header
def normalise(name: str) -> str:
    """Return a column's name without case, spaces or punctuation.

    >>> normalise("GPS_Time (UTC)")
    'gpstimeutc'
    """
    return re.sub(r"[\W_]", "", name.casefold())
