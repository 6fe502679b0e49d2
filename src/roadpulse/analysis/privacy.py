"""Which rows of a store may be shown. `algorithms/privacy` has the rule, and the measure stage stores what it finds."""

import pyarrow as pa
import pyarrow.compute as pc

from roadpulse.core.schemas import SCHEMAS

RATINGS = ("anonymity", "free_flow_vehicles")  # they decide what is shown, and are not shown themselves
FROM_FREE_FLOW = ("free_flow_kmh", "delay_s", "travel_time_index", "planning_time_index")


def privacy_columns(table: str) -> list[str]:
    """Return the columns that the functions here need.

    >>> privacy_columns("measures"), privacy_columns("places")
    (['vehicles', 'anonymity', 'free_flow_vehicles'], ['vehicles'])
    """
    return [name for name in ("vehicles", *RATINGS) if name in SCHEMAS[table].names]


def anonymities(rows: pa.Table) -> pa.ChunkedArray:
    """Return the highest --min-vehicles at which each row may be shown.

    Places overlap with nothing, so they have only their number of vehicles. So have the measures of store format 1.
    """
    return pc.coalesce(*(rows[name] for name in ("anonymity", "vehicles") if name in rows.schema.names))


def is_public(rows: pa.Table, min_vehicles: int) -> pa.ChunkedArray:
    """Return whether each row may be shown. For rows of `segment_times`, see `bins.py`."""
    return pc.greater_equal(anonymities(rows), min_vehicles)


def public_columns(rows: pa.Table, min_vehicles: int) -> pa.Table:
    """Return the rows without their ratings, and with null for what follows from too few vehicles' free-flow speed."""
    columns = {name: rows[name] for name in rows.schema.names if name not in RATINGS}
    if "free_flow_vehicles" in rows.schema.names:
        is_private = pc.less(rows["free_flow_vehicles"], min_vehicles).fill_null(False)
        columns |= {name: pc.if_else(is_private, None, columns[name]) for name in FROM_FREE_FLOW if name in columns}
    return pa.table(columns)
