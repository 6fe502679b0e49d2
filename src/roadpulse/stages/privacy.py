"""The privacy rule of `algorithms/privacy` for sensor readings, and for ranges of dates that someone asks about.

The passes' own cells are rated in `pivot.py`, where they are already sorted by segment.
"""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from roadpulse.algorithms.measures.sums import PASS
from roadpulse.algorithms.privacy.anonymity import Sightings, anonymity_of, may_add
from roadpulse.algorithms.privacy.tables import bin_table
from roadpulse.core.clock import Clock
from roadpulse.core.periods import DAY_SLOTS, Cell
from roadpulse.core.schemas import LONG, SCHEMAS, TEXT
from roadpulse.core.window import Window
from roadpulse.spark.batches import group_firsts, numbers, whole_groups
from roadpulse.spark.blobs import collect_blocks
from roadpulse.spark.mapping import Batches, map_batches
from roadpulse.spark.outputs import CachedTables, Tables, compute_tables
from roadpulse.stages.pivot import passes_by_segment

CHANNEL_CELLS = pa.schema({"segment_id": LONG, "channel": TEXT, "days": TEXT, "period": TEXT, "anonymity": LONG})
SEGMENT_IDS = pa.schema({"segment_id": LONG})
WEEK_SLOTS = 2 * DAY_SLOTS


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


def revealing_segments(
    traversals: DataFrame, clock: Clock, cells: Sequence[Cell], asked: Cell, ranges: Sequence[Window], min_vehicles: int
) -> DataFrame:
    """Return the segments on which the sums of one cell over some ranges of dates could isolate too few vehicles.

    `traversals`, `clock` and `cells` are those that the published measures and bins were made from.

    Example:
        revealing_segments(traversals, clock, cells, morning_peak, [before, after], min_vehicles=3)
    """
    work = partial(_find_revealing, cells, asked, ranges, min_vehicles)
    return map_batches(passes_by_segment(traversals, clock), work, SEGMENT_IDS)


def _find_revealing(
    cells: Sequence[Cell], asked: Cell, ranges: Sequence[Window], min_vehicles: int, batches: Batches
) -> Iterator[pa.RecordBatch]:
    """Each range gets a week of slots to itself, so that it can be written as a cell."""

    def in_weeks(cell: Cell, *weeks: int) -> Cell:
        return cell._replace(slots=frozenset(week * WEEK_SLOTS + slot for week in weeks for slot in cell.slots))

    published = [in_weeks(cell, *range(len(ranges) + 1)) for cell in cells]
    extra = [in_weeks(asked, week) for week in range(1, len(ranges) + 1)]
    for passes in collect_blocks(batches, PASS):
        slot = passes["slot"].astype(np.int64)
        bin_s = 60 * passes["bin"].astype(np.int64)
        for week, window in enumerate(ranges, 1):
            slot[(bin_s >= window.start.timestamp()) & (bin_s < window.end.timestamp())] += week * WEEK_SLOTS
        segment, segment_ids = pd.factorize(passes["segment_id"])
        is_safe = may_add(Sightings(segment, passes["vehicle"], passes["bin"], slot), published, extra, min_vehicles)
        yield pa.record_batch([segment_ids[~is_safe.all(axis=1)]], schema=SEGMENT_IDS)
