"""The table `totals`, from which `measure` takes the older days, so that it reads only the last days' traversals."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame

from roadpulse.algorithms.measures.totals import RECORDS, Totals
from roadpulse.core.clock import DAY_MINUTES
from roadpulse.core.compiled import Array
from roadpulse.core.schemas import SCHEMAS
from roadpulse.spark.blobs import from_blobs, to_blobs


class RunningTotals(NamedTuple):
    """The stored totals, and how far they are to be carried on. A span has the minutes in which their bins begin."""

    stored: DataFrame | None = None
    stored_span: range = range(0)
    new_span: range = range(0)

    @property
    def are_carried_on(self) -> bool:
        """Whether there is to be a new table `totals`."""
        return self.new_span != self.stored_span


NO_TOTALS = RunningTotals()


def is_in_span(bins: Array, span: range) -> Array:
    """Return whether each bin, given by its start in minutes since 1970, belongs to the totals of that span."""
    return (bins >= span.start) & (bins < span.stop)


def days_outside_totals(span: range, days_with_rows: Sequence[int]) -> set[int]:
    """Return the UTC days that may have passes which are not in the totals of that span.

    >>> sorted(days_outside_totals(range(10 * 1440, 15 * 1440), [2, 12, 13, 16, 17]))
    [2, 3, 15, 16, 17]
    """
    earlier = [day for day in days_with_rows if day * DAY_MINUTES < span.start]
    first_later = max(span.stop // DAY_MINUTES, min(days_with_rows, default=0))
    return {*earlier, *(day + 1 for day in earlier), *range(first_later, max(days_with_rows, default=0) + 1)}


def totals_table(totals: Totals) -> pa.Table:
    """Return a row for each segment, with each of its lists of records as one binary value."""
    segment_ids = np.unique(totals.sums["segment_id"])
    lists = [to_blobs(np.append(np.searchsorted(own["segment_id"], segment_ids), len(own)), own) for own in totals]
    return pa.table([segment_ids, *lists], schema=SCHEMAS["totals"])


def totals_in(rows: pa.Table) -> Totals:
    """Undo `totals_table`.

    >>> len(totals_in(SCHEMAS["totals"].empty_table()).sums)
    0
    """
    rows = rows.sort_by("segment_id")
    return Totals(*(from_blobs(rows[name].combine_chunks(), record)[1] for name, record in RECORDS.items()))
