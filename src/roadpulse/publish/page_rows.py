"""Read what the page needs of `measures` in one pass. That table is far too large to be read twice or held whole."""

from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from roadpulse.analysis.grid import cell_numbers
from roadpulse.analysis.privacy import is_public, privacy_columns, public_columns
from roadpulse.analysis.study import Study
from roadpulse.core.compiled import Array
from roadpulse.core.periods import ALL_DAYS, HOUR_NAMES, WHOLE_DAY
from roadpulse.publish.page_encoding import speed_codes, whole_numbers
from roadpulse.storage.versions import Withheld

COPIED = ["segment_id", "passes", "distance_m", "time_s"]
SHOWN = np.dtype(
    [
        ("segment_id", "i8"),
        ("distance_m", "f8"),
        ("time_s", "f8"),
        ("passes", "i8"),
        ("cell", "i4"),  # its place in `Study.cells`
        ("speed", "u2"),  # a code
        ("index_tenths", "u2"),
    ]
)


class PageRows(NamedTuple):
    """The rows of `measures` in the forms that the page needs."""

    shown: list[Array]  # of SHOWN: all that may be shown, in one piece or more
    withheld: Withheld
    whole_days: pa.Table  # the rows for all hours together, as they are stored

    @classmethod
    def of(cls, study: Study) -> Self:
        """Read the study's measures."""
        min_vehicles = study.settings.min_vehicles
        cells = [(cell.days, cell.period) for cell in study.cells]
        is_hour = np.array([days == ALL_DAYS and period in HOUR_NAMES for days, period in cells])
        shown, whole_days = [], []
        hours = withheld_hours = 0
        for rows in study.pieces("measures"):
            cell, is_shown = cell_numbers(rows, cells), is_public(rows, min_vehicles).to_numpy()
            shown.append(_records(rows, cell, is_shown, min_vehicles))
            whole_days.append(rows.filter(pc.equal(rows["period"], WHOLE_DAY)))
            hours += int(is_hour[cell].sum())
            withheld_hours += int(is_hour[cell[~is_shown]].sum())
        return cls(shown, Withheld(min_vehicles, hours, withheld_hours), pa.concat_tables(whole_days))


def _records(rows: pa.Table, cell: Array, is_shown: Array, min_vehicles: int) -> Array:
    needed = rows.select([*COPIED, "speed_kmh", "travel_time_index", *privacy_columns("measures")])
    public = public_columns(needed.filter(is_shown), min_vehicles)
    records = np.empty(len(public), SHOWN)
    for name in COPIED:
        records[name] = public[name].to_numpy()
    records["cell"] = cell[is_shown]
    records["speed"] = speed_codes(public["speed_kmh"].to_numpy())
    records["index_tenths"] = whole_numbers(10 * public["travel_time_index"].to_numpy())
    return records
