"""Work out the measures or the bins of each part of a division, without Spark.

The kernels are those of the stages. They take each pair of a segment and a part for a segment. Of the older days
that are not chosen, only the stored totals are read. All is first sorted by segment into buckets on the disk, and the
cores then take a bucket each.
"""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from roadpulse.algorithms.measures import formulas, sums
from roadpulse.algorithms.measures.cells import sum_cells
from roadpulse.algorithms.measures.stand_ins import rate_parts
from roadpulse.algorithms.measures.totals import Totals, records
from roadpulse.algorithms.privacy.anonymity import LOWERED_BIN, Anonymity
from roadpulse.algorithms.privacy.parts import NO_PART
from roadpulse.algorithms.privacy.tables import bin_table
from roadpulse.analysis.division import Division, utc_days
from roadpulse.analysis.spill import Spill
from roadpulse.analysis.stored_anonymity import RATED_COLUMNS, stored_ratings, stores_min_vehicles
from roadpulse.analysis.study import Study
from roadpulse.core.compiled import Array
from roadpulse.core.periods import free_flow_of
from roadpulse.core.schemas import NO_CHANNEL, TEXT
from roadpulse.core.stages import CLEAN, MEASURE, ROUTE
from roadpulse.spark.batches import rebatch
from roadpulse.stages.pivot import NEEDED, OPTIONAL, is_timed, pass_fields
from roadpulse.stages.totals import days_outside_totals, is_in_span, totals_in

BUCKET_PASSES = 1_000_000
MOST_THREADS = 8  # each holds a bucket
STORED = [*RATED_COLUMNS, "free_flow_kmh"]
MEASURES = ("measures",)
BINS = ("segment_times", "bin_anonymity")


class _Pairs(NamedTuple):
    """The pairs of a segment and a part in one bucket."""

    segment_id: Array
    part: Array
    passes: sums.SortedPasses  # with the number of its pair in place of each `segment_id`
    anonymity: Anonymity


class PartMeasurer:
    """Makes the tables of all the parts at once, since what one part may show depends on the others."""

    def __init__(self, study: Study, division: Division, segment_ids: Sequence[int] | None) -> None:
        self.study = study
        self.division = division
        self.wanted = {} if segment_ids is None else {"segment_id": segment_ids}
        # The stored ratings know only the measured dates, so nothing can be said for a part that holds others too.
        is_measured = all(dates & study.dates == dates for dates in division.date_sets)
        self.is_rated = is_measured and study.settings.min_vehicles > 1

        stored_days = study.manifest.require(CLEAN).result.days
        chosen_days = utc_days(study, division.date_sets)
        # To judge a part, the rule must know the whole: the totals, and the passes that they lack.
        measured = study.manifest.require(MEASURE).result
        self.totals_span = measured.totals_span if self.is_rated else range(0)
        self.days = chosen_days.union(days_outside_totals(self.totals_span, stored_days) if self.is_rated else ())
        share = len(self.days.intersection(stored_days)) / max(len(stored_days), 1)
        traversals = int(share * study.manifest.require(ROUTE).result.rows.get("traversals", 0))
        self.buckets = (traversals + (measured.totals_records if self.totals_span else 0)) // BUCKET_PASSES + 1

    def write(self, tables: Sequence[str], results: Spill) -> None:
        """Add the rows of MEASURES or of BINS to `results`, in a group for each part."""
        threads = min(os.cpu_count() or 1, MOST_THREADS)
        with closing(Spill()) as inputs, ThreadPoolExecutor(threads) as pool:
            for table, rows in self._inputs():
                inputs.add(table, rows["segment_id"].to_numpy() % self.buckets, rows)
            for first in range(0, self.buckets, threads):
                buckets = range(first, min(first + threads, self.buckets))
                for found in pool.map(lambda bucket: list(self._measure(inputs, bucket, tables)), buckets):
                    for table, parts, rows in found:
                        results.add(table, parts, rows)

    def _inputs(self) -> Iterator[tuple[str, pa.Table]]:
        tables = self.study.store.tables
        columns = list(dict.fromkeys([*NEEDED, *OPTIONAL, *self.division.columns]))
        for batch in rebatch(tables.scan_days("traversals", self.days, columns, **self.wanted), len, BUCKET_PASSES):
            part = self.division.parts_of(batch)
            is_needed = self.study.covers(batch["enter"]) if self.is_rated else part != NO_PART
            is_needed &= is_timed(batch)
            fields = pass_fields(batch.filter(is_needed), self.study.clock)
            typed = {name: values.astype(sums.PASS[name]) for name, values in fields.items()}
            yield "passes", pa.table(typed | {"part": part[is_needed]})
        if self.totals_span:
            for batch in tables.scan("totals", None, **self.wanted):
                yield "totals", pa.table(batch)
        for batch in rebatch(tables.scan("measures", STORED, **self.wanted), len, BUCKET_PASSES):
            yield "measures", pa.table(batch)
        if self.is_rated and tables.has("bin_anonymity"):
            for batch in rebatch(
                tables.scan("bin_anonymity", None, channel=[NO_CHANNEL], **self.wanted), len, BUCKET_PASSES
            ):
                yield "bin_anonymity", pa.table(batch)

    def _measure(self, inputs: Spill, bucket: int, tables: Sequence[str]) -> Iterator[tuple[str, Array, pa.Table]]:
        """Yield each table's name, the part of each of its rows, and the rows."""
        batches = list(inputs.scan("passes", bucket))
        if not any((batch["part"].to_numpy() != NO_PART).any() for batch in batches):
            return
        stored = pa.Table.from_batches(inputs.scan("measures", bucket), self.study.schema("measures", STORED))
        pairs = self._pair(pa.Table.from_batches(batches), stored, partial(self._read, inputs, bucket))
        found = [self._measures_table(pairs, stored)] if tables == MEASURES else _bin_tables(pairs)
        for table, rows in zip(tables, found, strict=True):
            pair = rows["segment_id"].to_numpy()
            yield table, pairs.part[pair], _with_column(rows, "segment_id", pa.array(pairs.segment_id[pair]))

    def _read(self, inputs: Spill, bucket: int, table: str) -> pa.Table:
        return pa.Table.from_batches(inputs.scan(table, bucket), self.study.schema(table))

    def _pair(self, rows: pa.Table, stored: pa.Table, read: Callable[[str], pa.Table]) -> _Pairs:
        part = rows["part"].to_numpy()
        passes = records(sums.PASS, part, **{name: rows[name].to_numpy() for name in sums.PASS.names or ()})
        own, own_part = passes.compress(part != NO_PART), part[part != NO_PART]
        segment, segment_ids = pd.factorize(own["segment_id"], sort=True)
        parts = part.max() + 1
        pair, keys = pd.factorize(segment * parts + own_part, sort=True)

        cells = self.study.cells
        if self.is_rated:
            recent = sums.SortedPasses.of(passes.compress(~is_in_span(passes["bin"], self.totals_span)))
            whole = totals_in(read("totals")).merged(Totals.of(recent, cells))
            ratings = stored_ratings(segment_ids, cells, stored, read("bin_anonymity"))
            least = stores_min_vehicles(self.study), self.study.settings.min_vehicles
            anonymity = rate_parts(own, own_part, whole, ratings, cells, least)
        else:
            anonymity = Anonymity(np.ones((len(keys), len(cells)), np.int32), np.zeros(0, LOWERED_BIN))
        own["segment_id"] = pair
        return _Pairs(segment_ids[keys // parts], keys % parts, sums.SortedPasses.of(own), anonymity)

    def _measures_table(self, pairs: _Pairs, stored: pa.Table) -> pa.Table:
        """Free flow belongs to the road, so every part has that of the whole. Their delays can thus be compared."""
        cells, rule = self.study.cells, free_flow_of(self.study.measured_with.free_flow)
        roads = stored.take(pc.index_in(pa.array(pairs.segment_id), stored["segment_id"]))
        totals = sum_cells(Totals.of(pairs.passes, cells), cells, rule.percentile)
        anonymity = pairs.anonymity.of_cells[totals["segment_id"], totals["key"]]
        rows = formulas.measures_table(totals, anonymity, cells, rule, pd.Series(roads["free_flow_kmh"].to_numpy()))
        return _with_column(rows, "free_flow_vehicles", roads["free_flow_vehicles"].take(rows["segment_id"]))


def _bin_tables(pairs: _Pairs) -> list[pa.Table]:
    channels = pa.repeat(pa.scalar(NO_CHANNEL, TEXT), len(pairs.part))
    lowered = bin_table(pairs.anonymity, np.arange(len(pairs.part)), channels)
    return [formulas.times_table(sums.sum_bins(pairs.passes)), lowered]


def _with_column(rows: pa.Table, name: str, values: pa.Array | pa.ChunkedArray) -> pa.Table:
    return rows.set_column(rows.schema.get_field_index(name), name, values)
