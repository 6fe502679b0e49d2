"""--dates and --split: ask a question of some dates only, or once for each value of a kept column.

Each part is a `Study` like the whole store's, so no question needs to know which of the two it is asked of.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from typing import NamedTuple, Self

import geopandas as gpd
import numpy as np
import pandas as pd
import pyarrow as pa
from typing_extensions import override

from roadpulse.algorithms.places import STOP_COLUMNS, places_among
from roadpulse.analysis.division import Division, utc_days
from roadpulse.analysis.empty import reason_of, with_reason
from roadpulse.analysis.measuring import BINS, MEASURES, PartMeasurer
from roadpulse.analysis.readings import channel_measures
from roadpulse.analysis.spill import Spill
from roadpulse.analysis.study import Study, only_wanted
from roadpulse.core.dates import DateList, Dates, parse_date_list
from roadpulse.core.errors import StoreError
from roadpulse.core.schemas import TIMED_BY
from roadpulse.stages.tours import STOP_KINDS
from roadpulse.storage.base import WantedValues

RESERVED_NAMES = ("fid", "geom", "geometry", "segment_ids")  # which have a meaning where a table is saved


class Selection(NamedTuple):
    """The options --dates and --split. With neither, a question is asked of the stored measures."""

    dates: Dates | None = None
    split: str | None = None

    @classmethod
    def of(cls, dates: DateList | None, split: str | None = None) -> Self:
        """Return the selection for options as the user gives them."""
        return cls(None if dates is None else parse_date_list(dates), split)


EVERYTHING = Selection()


class _PartTables:
    """The tables of all the parts of a division. Each is worked out when a part first reads it."""

    def __init__(self, measurer: PartMeasurer, results: Spill) -> None:
        self.measurer = measurer
        self.results = results
        self.written: list[str] = []

    def scan(self, table: str, part: int) -> Iterator[pa.RecordBatch]:
        if table not in self.written:
            together = MEASURES if table in MEASURES else BINS
            self.measurer.write(together, self.results)
            self.written += together
        return self.results.scan(table, part)


class PartStudy(Study):
    """The study of the passes on some dates that have one value in the kept column, if there is such a column."""

    is_part = True

    def __init__(self, whole: Study, tables: _PartTables, value: int, date_set: int) -> None:
        super().__init__(whole.store, whole.manifest, whole.settings)
        self.segments, self.cells = whole.segments, whole.cells
        self.area = whole.area
        self.division = tables.measurer.division
        self.dates = self.division.date_sets[date_set]
        self._tables = tables
        self._part = self.division.part(value, date_set)

    @override
    def scan(
        self, table: str, columns: Sequence[str] | None = None, **wanted: WantedValues
    ) -> Iterator[pa.RecordBatch]:
        schema, wanted = self.schema(table, columns), self.narrowed(table, wanted)
        # A bin lies within one date, so without a column the stored bins are the part's own.
        if table in MEASURES or (table in BINS and self.division.column):
            batches = only_wanted(self._tables.scan(table, self._part), wanted)
        elif table == "places":
            batches = only_wanted(self._places().to_batches(), wanted)
        elif table == "channel_measures":
            batches = only_wanted(channel_measures(self).to_batches(), wanted)
        elif table in TIMED_BY:
            names = list(dict.fromkeys([*schema.names, TIMED_BY[table]]))
            stored = self.store.tables.scan_days(table, utc_days(self, [self.dates]), names, **wanted)
            batches = (batch.filter(self.covers(batch[TIMED_BY[table]])) for batch in stored)
        else:
            batches = super().scan(table, columns, **wanted)
        return (batch.select(schema.names) for batch in batches)

    def _places(self) -> pa.Table:
        stops = self.read("stops", STOP_COLUMNS, kind=STOP_KINDS)
        return places_among(stops, self.store.tables.read_small("segments", ["name", "geometry"]))


class Parts(NamedTuple):
    """The values of --split, each with a study for every set of dates. Without a column there is one, which is null."""

    column: str | None
    values: pa.Array
    studies: list[list[Study]]

    def name_beside(self, names: Sequence[str]) -> str:
        """Return the column's name in a table that has those names too. GIS formats ignore their case."""
        is_taken = str(self.column).lower() in (*map(str.lower, names), *RESERVED_NAMES)
        return f"kept_{self.column}" if is_taken else str(self.column)

    def labels(self, places: Sequence[int] | np.ndarray) -> pd.Series:
        """Return the values at these places, as a column in which whole numbers stay whole beside a null."""
        return self.values.take(pa.array(places, pa.int64())).to_pandas(types_mapper={pa.int64(): pd.Int64Dtype()}.get)

    def joined(self, answers: Sequence[pd.DataFrame]) -> pd.DataFrame:
        """Return the answers for all the values as one table, with the column first.

        A value without an answer has no row, so the table does not even tell that a few vehicles had it.
        """
        if self.column is None:
            return answers[0]
        places = [place for place, answer in enumerate(answers) if not reason_of(answer)]
        rows = pd.concat([answers[place] for place in places] or [answers[0][:0]], ignore_index=True)
        labels = self.labels(np.repeat(places, [len(answers[place]) for place in places]))
        rows.insert(0, self.name_beside(list(rows.columns)), labels)
        if isinstance(answers[0], gpd.GeoDataFrame):
            rows = gpd.GeoDataFrame(rows, crs=answers[0].crs)
        if places:
            return rows
        reasons = [str(reason_of(answer)) for answer in answers]
        # That some part is withheld says more than that another was not driven.
        return with_reason(rows, max(reasons, key=lambda reason: "--min-vehicles" in reason))


@contextmanager
def open_division(
    study: Study, date_sets: Sequence[Dates], column: str | None, segment_ids: Sequence[int] | None = None
) -> Iterator[Parts]:
    """The parts for those sets of dates and that column. With `segment_ids`, only these segments are measured."""
    division = Division.of(study, date_sets, column)
    with closing(Spill()) as results:
        tables = _PartTables(PartMeasurer(study, division, segment_ids), results)
        values = range(max(len(division.values), 1))  # with no pass at all, an empty part says why there is no answer
        studies: list[list[Study]] = [
            [PartStudy(study, tables, value, date_set) for date_set in range(len(date_sets))] for value in values
        ]
        yield Parts(column, division.values, studies)


@contextmanager
def open_parts(study: Study, selection: Selection, segment_ids: Sequence[int] | None = None) -> Iterator[Parts]:
    """The parts that the selection asks for, each with one study."""
    if selection == EVERYTHING:
        yield Parts(None, pa.nulls(1), [[study]])
        return
    check_dates(study, selection.dates)
    with open_division(study, [selection.dates or study.dates], selection.split, segment_ids) as parts:
        yield parts


@contextmanager
def open_dates(study: Study, dates: Dates | None) -> Iterator[Study]:
    """The study of those dates, or with None the study itself."""
    with open_parts(study, Selection(dates)) as parts:
        yield parts.studies[0][0]


def check_dates(study: Study, dates: Dates | None) -> None:
    """Refuse dates that the store has not measured, since the privacy rule and free flow rest on its measures."""
    if dates and dates & study.dates != dates:
        raise StoreError(
            f"--dates goes beyond the --from and --to of the measures of {study.store.name}; "
            "run `roadpulse measure --reset from,to` first."
        )


def ask(study: Study, selection: Selection, question: Callable[[Study], pd.DataFrame]) -> pd.DataFrame:
    """Return the question's answer for the selection.

    Example:
        ask(study, Selection.of("2024-03-04..2024-03-08", "occupied"), lambda part: part.measures("all", ["day"]))
    """
    with open_parts(study, selection) as parts:
        return parts.joined([question(part) for (part,) in parts.studies])
