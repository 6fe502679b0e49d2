"""Carry the user's own columns from a DataFrame of rows to `fixes`, and from there to `traversals`.

Within a stage they travel as the fields of one struct, so that their names cannot clash with the stage's own.
"""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F
from pyspark.sql.types import AtomicType, MapType, StructType

from roadpulse.core.compiled import Array
from roadpulse.core.errors import InputError
from roadpulse.core.kept import Keep, is_our_name, kept_columns
from roadpulse.core.schemas import SCHEMAS
from roadpulse.readers.kept import KEPT_ROLE, find_kept
from roadpulse.spark.columns import arrow_schema_of, column
from roadpulse.stages.kept_types import forms_by_day, types_of, with_kept_columns

VALUES = "_values"  # the struct; no kept name begins with an underscore


def kept_names(frame: DataFrame) -> list[str]:
    """Return the names of the user's columns in `fixes`, `tours` or `traversals`.

    Example:
        kept_names(fixes)  # ["occupied", "route_id"]
    """
    return [
        field.name for field in frame.schema if isinstance(field.dataType, AtomicType) and not is_our_name(field.name)
    ]


def fixes_schema(rows: DataFrame, names: Sequence[str]) -> pa.Schema:
    """Return the columns of `fixes`, and after them the named columns of the rows.

    Example:
        fixes_schema(raw, ["occupied"]).field("occupied").type
    """
    kept = arrow_schema_of(StructType([rows.schema[name] for name in names]))
    return pa.schema([*SCHEMAS["fixes"], *(field.with_nullable(True) for field in kept)])


def as_struct(names: Sequence[str]) -> Column:
    """Return the named columns as the column VALUES.

    Example:
        fixes.select("vehicle_id", "time", as_struct(["occupied"]))
    """
    return F.struct(*map(column, names)).alias(VALUES)


def kept_hash(names: Sequence[str]) -> Column:
    """Return a hash of the named columns. Unlike Spark's own, it tells in which of them a null stands.

    Example:
        fixes.select(kept_hash(["occupied", "route_id"]))
    """
    return F.xxhash64(F.to_json(as_struct(names)))


def choose_kept(frame: DataFrame, keep: Keep | None) -> tuple[DataFrame, list[str]]:
    """Return a user's DataFrame with a column under each name of `keep`, and those names.

    A column of the DataFrame keeps its type. One that `ingest` has put into `kept` gets the type that its texts allow.

    Example:
        rows, names = choose_kept(spark.read.parquet("positions"), ["occupied", "shift=tour_id"])
    """
    wanted = kept_columns(keep)
    names = [one.name for one in wanted]
    if wanted and "kept" in frame.columns and isinstance(frame.schema["kept"].dataType, MapType):
        forms = forms_by_day(frame)
        ingested = {name for by_name in forms.values() for name in by_name}.intersection(names) - set(frame.columns)
        frame = with_kept_columns(frame, types_of(sorted(ingested), forms))
        wanted = [one for one in wanted if one.name not in ingested]
    found = find_kept(frame.columns, wanted, "the DataFrame", must_have=True)
    fields = {role.removeprefix(KEPT_ROLE): frame.schema[index] for role, index in found.items()}
    for field in fields.values():
        if not isinstance(field.dataType, AtomicType):
            raise InputError(
                f"{field.name!r} holds {field.dataType.simpleString()}, and only text and numbers can be kept."
            )
    return frame.withColumns({name: column(field.name) for name, field in fields.items()}) if fields else frame, names


def value_numbers(batch: pa.RecordBatch) -> Array | None:
    """Return a number for each value in VALUES, with shape (rows, kept columns), or None if the batch has none.

    >>> value_numbers(pa.record_batch({VALUES: [{"line": "7"}, {"line": None}, {"line": "7"}]})).tolist()
    [[0], [1], [0]]
    """
    if VALUES not in batch.schema.names:
        return None
    return np.column_stack([values.dictionary_encode("encode").indices for values in batch[VALUES].flatten()])


def with_values_of(batch: pa.RecordBatch, rows: pa.Table) -> pa.Table:
    """Return the rows with a column for each field of the batch's VALUES, if it has those.

    >>> with_values_of(pa.record_batch({VALUES: [{"line": "7"}]}), pa.table({"lon": [8.5]})).to_pylist()
    [{'lon': 8.5, 'line': '7'}]
    """
    if VALUES in batch.schema.names:
        for name, values in zip(batch[VALUES].type.names, batch[VALUES].flatten(), strict=True):
            rows = rows.append_column(name, values)
    return rows


def with_values_at_entry(traversals: DataFrame, fixes: DataFrame, names: Sequence[str]) -> DataFrame:
    """Return the traversals with the named columns of the vehicle's last fix at or before `enter`.

    Example:
        with_values_at_entry(traversals, fixes, ["occupied"]).where("occupied = 1")
    """
    if not names:
        return traversals
    values = fixes.select(F.col("vehicle_id").cast("string"), F.unix_millis("time").alias("ms"), as_struct(names))
    events = traversals.withColumn("ms", F.unix_millis("enter")).unionByName(values, allowMissingColumns=True)
    # This is an as-of join: both kinds of row are sorted by time, and each takes the last values so far.
    in_order = Window.partitionBy("vehicle_id").orderBy("ms", F.asc_nulls_first("segment_id"))
    so_far = in_order.rowsBetween(Window.unboundedPreceding, 0)
    events = events.withColumn(VALUES, F.last(VALUES, ignorenulls=True).over(so_far))
    return events.where(F.col("segment_id").isNotNull()).select(*traversals.columns, f"{VALUES}.*")
