"""Decide which of the user's columns hold numbers. `raw` has them all as text, and `fixes` has them in their types.

A column's type follows from all of its values together, so it is the same on every day and in any order of the runs.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_type

from roadpulse.core.days import days_in
from roadpulse.core.schemas import LONG, TEXT
from roadpulse.core.stage_results import FormsByDay
from roadpulse.readers.value_forms import MISSING, MISSING_WORDS, form_of, type_of
from roadpulse.spark.mapping import Batches, map_batches

FORMS = pa.schema({"day": LONG, "name": TEXT, "form": TEXT})


def forms_by_day(raw: DataFrame) -> FormsByDay:
    """Return the forms that the values of each kept column have, on each UTC day on which some row has that column.

    Example:
        forms_by_day(raw)  # {"19787": {"occupied": {"integer"}, "route_id": {"integer", "other"}}}
    """
    forms: FormsByDay = defaultdict(lambda: defaultdict(set))
    for day, name, form in map_batches(raw, _distinct_forms, FORMS, ["time", "kept"]).collect():
        forms[str(day)][name].add(form)
    return {day: dict(by_name) for day, by_name in forms.items()}


def types_of(names: Iterable[str], forms: FormsByDay) -> pa.Schema:
    """Return the named columns, each in the narrowest type that holds its values on all days.

    >>> forms = {"1": {"fare": {"integer"}}, "2": {"fare": {"decimal"}, "line": {"integer", "other"}}}
    >>> types_of(["fare", "line"], forms).types
    [DataType(double), DataType(string)]
    """
    return pa.schema({name: type_of(_forms_of(name, forms.values())) for name in names})


def has_values(name: str, forms: FormsByDay) -> bool:
    """Whether the column has a value in any row.

    >>> has_values("trip_id", {"1": {"trip_id": {MISSING}}})
    False
    """
    return bool(_forms_of(name, forms.values()))


def with_kept_columns(raw: DataFrame, columns: pa.Schema) -> DataFrame:
    """Return the rows with these columns added, from the texts in their column `kept`.

    Example:
        rows = with_kept_columns(raw, types_of(["occupied"], forms_by_day(raw)))
    """
    return raw.select("*", *map(_typed, columns)) if columns else raw


def _typed(field: pa.Field) -> Column:
    text = F.try_element_at("kept", F.lit(field.name))
    is_missing = text == "" if field.type == TEXT else text.isin("", *MISSING_WORDS)
    return F.when(~is_missing, text).cast(from_arrow_type(field.type)).alias(field.name)


def _forms_of(name: str, days: Iterable[Mapping[str, Collection[str]]]) -> set[str]:
    return {form for by_name in days for form in by_name.get(name, ())} - {MISSING}


def _distinct_forms(batches: Batches) -> Iterator[pa.RecordBatch]:
    for batch in filter(len, batches):
        kept = batch["kept"].cast(pa.list_(pa.struct({"key": TEXT, "value": TEXT})))
        names, texts = kept.flatten().flatten()
        day = days_in(batch["time"])[pc.list_parent_indices(kept).to_numpy()]
        values = _distinct(pa.table({"day": day, "name": names, "text": texts}))
        forms = pa.table([values["day"], values["name"], form_of(values["text"].combine_chunks())], schema=FORMS)
        yield from _distinct(forms).to_batches()


def _distinct(rows: pa.Table) -> pa.Table:
    return rows.group_by(rows.column_names, use_threads=False).aggregate([])
