"""What devices report beside their positions, on its way from `raw` or a user's DataFrame to `fixes`."""

import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from roadpulse.algorithms.trajectories.reported import Checked, check_given
from roadpulse.core.compiled import Array
from roadpulse.core.schemas import RAW_REPORTED
from roadpulse.core.units import KMH_PER_UNIT
from roadpulse.readers import reported
from roadpulse.readers.positions import NUMBER
from roadpulse.spark.batches import numbers
from roadpulse.spark.columns import column


def with_reported(raw: DataFrame) -> DataFrame:
    """Return the valid rows with the columns of RAW_REPORTED, found by the names that they may have in a file.

    Example:
        with_reported(spark.read.parquet("positions")).select("speed_kmh")  # from a column "Speed (mph)"
    """
    if RAW_REPORTED.keys() <= set(raw.columns):
        return raw
    texts = {
        role: F.lower(F.trim(column(raw.columns[index]).cast("string")))
        for role, index in reported.find_reported(raw.columns, {}).items()
    }

    def number(role: str) -> Column:
        text = texts.get(role, F.lit(None).cast("string"))
        return F.when(text.rlike(NUMBER), text).cast("double")

    for role, words in (("valid", reported.NOT_VALID_WORDS), ("fix_status", reported.NO_FIX_WORDS)):
        if role in texts:
            raw = raw.where(texts[role].isNull() | ~texts[role].isin(*words))
    role = next((role for role in reported.SPEED_UNITS if role in texts), "speed_kmh")
    by_hdop_m = F.when(number("hdop") < reported.UNKNOWN_HDOP, reported.METRES_PER_HDOP * number("hdop"))
    return raw.withColumns({
        "speed_kmh": number(role) * KMH_PER_UNIT[reported.SPEED_UNITS[role]],
        "speed": number("speed"),
        "heading_deg": number("heading"),
        "accuracy_m": F.when(number("accuracy") > 0, number("accuracy")).otherwise(by_hdop_m),
    })  # fmt: skip


def check_reported(fixes: pa.RecordBatch, day: Array, xyz: Array) -> Checked:
    """Apply `check_given` to a batch of fixes. `day` numbers each vehicle's day, as in `Tracks`.

    Example:
        speed_kmh = check_reported(fixes, tracks.day, xyz[tracks.row]).columns["speed_kmh"]
    """
    given = {
        name: numbers(fixes, name)
        for name in RAW_REPORTED
        if name in fixes.schema.names and fixes[name].null_count < len(fixes)
    }
    return check_given(day, numbers(fixes, "time_ms"), xyz, given)
