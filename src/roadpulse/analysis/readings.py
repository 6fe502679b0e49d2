"""The sensor readings of some dates, by segment and period.

They are added up from the published bins alone, as a street is from its published segments. Nothing new can follow
from such sums.
"""

import numpy as np
import pandas as pd
import pyarrow as pa

from roadpulse.analysis.bins import PublicBins
from roadpulse.analysis.study import Study
from roadpulse.core.clock import MINUTE_MS
from roadpulse.core.days import milliseconds
from roadpulse.core.periods import SLOT_MINUTES
from roadpulse.core.schemas import SCHEMAS

KEYS = ["segment_id", "channel"]
TOTALS = {"count": "sum", "total": "sum", "min": "min", "max": "max", "vehicles": "max"}


def channel_measures(study: Study) -> pa.Table:
    """Return the table `channel_measures` for the study's dates. A bin counts in the periods that hold all of it.

    `vehicles` is that of the busiest bin, which the period has at least.
    """
    public = PublicBins(study, "segment_readings")
    bins = pa.Table.from_batches(map(public.filter, study.scan("segment_readings")), SCHEMAS["segment_readings"])
    rows = bins.to_pandas()
    rows["total"] = rows["mean"] * rows["count"]
    bin_of_row, start_ms = pd.factorize(milliseconds(bins["bin_start"]))
    width = study.clock.bin_minutes
    minutes_into_bin = np.array([*range(0, width, SLOT_MINUTES), width - 1])
    moments_ms = start_ms[:, None] + MINUTE_MS * minutes_into_bin
    slots = study.clock.bin_and_slot(moments_ms.ravel())[1].reshape(moments_ms.shape)

    by_cell = []
    for cell in study.cells:
        is_within = np.take(np.isin(slots, list(cell.slots)).all(axis=1), bin_of_row)
        by_cell.append(
            rows[is_within].groupby(KEYS, as_index=False).agg(TOTALS).assign(days=cell.days, period=cell.period)
        )
    cells = pd.concat(by_cell)
    cells = cells.assign(mean=cells["total"] / cells["count"], anonymity=study.settings.min_vehicles)
    return pa.Table.from_pandas(cells, SCHEMAS["channel_measures"]).replace_schema_metadata()
