"""The privacy rule of `algorithms/privacy` for sensor readings.

The passes' own cells are rated in `pivot.py`, where they are already sorted by segment.
"""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from roadpulse.algorithms.privacy.anonymity import Sightings, anonymity_of
from roadpulse.algorithms.privacy.tables import bin_table
from roadpulse.core.periods import Cell
from roadpulse.core.schemas import LONG, SCHEMAS, TEXT
from roadpulse.spark.batches import group_firsts, numbers, whole_groups
from roadpulse.spark.mapping import Batches
from roadpulse.spark.outputs import CachedTables, Tables, compute_tables

CHANNEL_CELLS = pa.schema({"segment_id": LONG, "channel": TEXT, "days": TEXT, "period": TEXT, "anonymity": LONG})


def rate_readings(placed: DataFrame, cells: Sequence[Cell]) -> CachedTables:
    """Return the anonymity of each channel's cells as the table `cells`, and the channels' rows of `bin_anonymity`.

    Example:
        rate_readings(place_readings(raw, traversals, clock), cells_of(None)).table("cells")
    """
    rows = placed.select("segment_id", "channel", F.xxhash64("vehicle_id").alias("vehicle"), "bin", "slot")
    ordered = rows.repartition("segment_id").sortWithinPartitions("segment_id", "channel")
    schemas = {"cells": CHANNEL_CELLS, "bin_anonymity": SCHEMAS["bin_anonymity"]}
    return compute_tables(ordered, partial(_rate_readings, cells), None, **schemas)


def _rate_readings(cells: Sequence[Cell], batches: Batches) -> Iterator[Tables]:
    days, periods = pa.array([cell.days for cell in cells]), pa.array([cell.period for cell in cells])
    for batch in whole_groups(batches, "segment_id", "channel"):
        first = group_firsts(batch, "segment_id", "channel")
        group_of_row = np.repeat(np.arange(len(first) - 1), np.diff(first))
        columns = (numbers(batch, name) for name in ("vehicle", "bin", "slot"))
        found = anonymity_of(Sightings(group_of_row, *columns), cells)
        segment_ids, channels = numbers(batch, "segment_id")[first[:-1]], batch["channel"].take(first[:-1])
        group, cell = np.nonzero(found.of_cells)
        keys = [segment_ids[group], channels.take(group), days.take(cell), periods.take(cell)]
        yield {
            "cells": pa.table([*keys, found.of_cells[group, cell]], schema=CHANNEL_CELLS),
            "bin_anonymity": bin_table(found, segment_ids, channels),
        }
