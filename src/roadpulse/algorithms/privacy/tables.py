"""Apply the rule to passes and to readings, and give the result as columns and rows of the store's tables."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa

from roadpulse.algorithms.privacy.anonymity import Anonymity, Sightings, anonymity_of
from roadpulse.core.compiled import Array
from roadpulse.core.numbering import numbered
from roadpulse.core.periods import Cell
from roadpulse.core.schemas import NO_CHANNEL, SCHEMAS, TEXT, TIME

MICROSECONDS_PER_MINUTE = 60_000_000


def rate_passes(sightings: Array, sums: Array, cells: Sequence[Cell]) -> tuple[Array, pa.Table]:
    """Return the anonymity of each CELL record in `sums`, and the rows of `bin_anonymity` for their sightings.

    Example:
        anonymity, lowered_bins = rate_passes(totals.sightings, sum_cells(totals, cells, 85), cells)
    """
    segment, segment_ids = numbered(sightings["segment_id"])
    found = anonymity_of(Sightings(segment, sightings["vehicle"], sightings["bin"], sightings["slot"]), cells)
    of_sums = found.of_cells[pd.Index(segment_ids).get_indexer(sums["segment_id"]), sums["key"]]
    return of_sums, bin_table(found, segment_ids, pa.repeat(pa.scalar(NO_CHANNEL, TEXT), len(segment_ids)))


def bin_table(found: Anonymity, segment_ids: Array, channels: pa.Array) -> pa.Table:
    """Return the rows of `bin_anonymity`, given the id and the channel that each of the rule's segments stands for."""
    lowered = found.lowered_bins
    columns = {
        "segment_id": segment_ids[lowered["segment"]],
        "channel": channels.take(lowered["segment"]),
        "bin_start": pa.array(lowered["bin"] * MICROSECONDS_PER_MINUTE, TIME),
        "anonymity": np.ascontiguousarray(lowered["anonymity"]),
    }
    return pa.table(columns, schema=SCHEMAS["bin_anonymity"])
