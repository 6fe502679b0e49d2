"""The cells that go into the search indexes: a store's own, or those of --dates and --split."""

from typing import NamedTuple

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession

from roadpulse.analysis.bins import PublicBins
from roadpulse.analysis.selection import Selection, open_parts
from roadpulse.analysis.study import Study
from roadpulse.core.periods import ALL_DAYS, WHOLE_DAY
from roadpulse.core.schemas import LONG, TEXT
from roadpulse.spark.session import from_arrow
from roadpulse.storage.versions import Withheld


class SearchCells(NamedTuple):
    """Rows with their `anonymity`. With --split they also have the column `part`."""

    times: DataFrame  # of `segment_times`
    whole_days: DataFrame  # of `measures`
    readings: DataFrame | None  # of `segment_readings`


def selected_cells(spark: SparkSession, study: Study, selection: Selection) -> tuple[SearchCells, Withheld]:
    """Return the selection's public cells, and how many of its bins are withheld. Readings cannot be split."""
    least = study.settings.min_vehicles
    times, whole_days, readings = [], [], None
    bins = 0

    def rated(rows: pa.Table, value: object = None) -> pa.Table:
        part = pa.repeat(pa.scalar(None if value is None else str(value), TEXT), len(rows))
        return rows.append_column("anonymity", pa.repeat(pa.scalar(least, LONG), len(rows))).append_column("part", part)

    with open_parts(study, selection) as parts:
        for (part,), value in zip(parts.studies, parts.values.to_pylist() or [None], strict=True):
            public, count = _public_bins(part, "segment_times")
            bins += count
            times.append(rated(public, value))
            whole_days.append(rated(part.public("measures", days=[ALL_DAYS], period=[WHOLE_DAY]), value))
            if not selection.split and study.store.tables.has("segment_readings"):
                readings = from_arrow(spark, rated(_public_bins(part, "segment_readings")[0]))
    cells = SearchCells(
        from_arrow(spark, pa.concat_tables(times)), from_arrow(spark, pa.concat_tables(whole_days)), readings
    )
    return cells, Withheld(least, bins, bins - sum(map(len, times)))


def _public_bins(study: Study, table: str) -> tuple[pa.Table, int]:
    """The public rows, and the number of all rows."""
    public_bins = PublicBins(study, table)
    public, count = [], 0
    for batch in study.scan(table):
        public.append(public_bins.filter(batch))
        count += len(batch)
    return pa.Table.from_batches(public, study.schema(table)), count
