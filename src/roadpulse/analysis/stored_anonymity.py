"""What the measure stage has stored of the privacy rule, in the form in which the rule for parts takes it."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa

from roadpulse.algorithms.measures.stand_ins import Ratings
from roadpulse.analysis.grid import Grid
from roadpulse.analysis.privacy import anonymities, privacy_columns
from roadpulse.analysis.study import Study
from roadpulse.core.clock import MINUTE_MS
from roadpulse.core.compiled import Array
from roadpulse.core.days import milliseconds
from roadpulse.core.periods import Cell
from roadpulse.core.settings import Settings

RATED_COLUMNS = ["segment_id", "days", "period", *privacy_columns("measures")]  # of `measures`


def stores_min_vehicles(study: Study) -> int:
    """Return the --min-vehicles that the store remembers, whichever one the question has."""
    return study.manifest.settings.fill(Settings()).min_vehicles


def stored_ratings(segment_ids: Array, cells: Sequence[Cell], measures: pa.Table, bin_anonymity: pa.Table) -> Ratings:
    """Return the anonymity of these segments' cells, and of the bins that the rows of `bin_anonymity` lower."""
    grid = Grid(segment_ids, [(cell.days, cell.period) for cell in cells])
    of_cells = grid.filled(grid.positions(measures), anonymities(measures).to_numpy(), 0)
    lowered_bins = pd.DataFrame({
        "segment_id": bin_anonymity["segment_id"].to_numpy(),
        "bin": milliseconds(bin_anonymity["bin_start"]) // MINUTE_MS,
        "anonymity": bin_anonymity["anonymity"].to_numpy(),
    })  # fmt: skip
    return Ratings(of_cells.T.astype(np.int32, order="C"), lowered_bins)
