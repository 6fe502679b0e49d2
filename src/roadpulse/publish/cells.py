"""Which cells may be published, and their delay, in Spark. A cell is a segment in one bin of time or one period."""

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from roadpulse.algorithms.measures.formulas import excess_s
from roadpulse.core.schemas import NO_CHANNEL
from roadpulse.storage.versions import Withheld


def is_public(min_vehicles: int) -> Column:
    """Return a column that is true for the cells that may be shown, as `analysis.privacy.is_public` does in Arrow.

    Example:
        measures.where(is_public(3))
    """
    return F.coalesce("anonymity", "vehicles") >= min_vehicles


def with_anonymity(bins: DataFrame, bin_anonymity: DataFrame | None) -> DataFrame:
    """Return rows of `segment_times` or `segment_readings` with the column `anonymity`, where the store has one.

    Example:
        with_anonymity(segment_times, bin_anonymity).where(is_public(3))
    """
    if bin_anonymity is None:
        return bins.withColumn("anonymity", F.col("vehicles"))
    if "channel" not in bins.columns:
        bin_anonymity = bin_anonymity.where(F.col("channel") == NO_CHANNEL).drop("channel")
    keys = [name for name in bin_anonymity.columns if name != "anonymity"]
    # Under --follow, a bin may have lost vehicles since it was rated.
    return bins.join(bin_anonymity, keys, "left").withColumn("anonymity", F.least("anonymity", "vehicles"))


def count_withheld(cells: DataFrame, min_vehicles: int) -> Withheld:
    """Return how many cells there are, and how many of them may not be shown.

    Example:
        withheld = count_withheld(measures, min_vehicles=3)
    """
    counts: dict[bool, int] = dict(cells.groupBy(is_public(min_vehicles)).count().collect())
    return Withheld(min_vehicles, sum(counts.values()), counts.get(False, 0))


def public_free_flow_kmh(min_vehicles: int) -> Column:
    """Return a column of a measure's free-flow speed, which is null if it comes from too few vehicles."""
    return F.when(F.coalesce(F.col("free_flow_vehicles") >= min_vehicles, F.lit(True)), F.col("free_flow_kmh"))


def delay_s() -> Column:
    """Return a column of the seconds spent beyond free flow. It is never negative, and null without a free flow."""
    excess = excess_s(F.col("time_s"), F.col("distance_m"), F.col("free_flow_kmh"))
    return F.when(excess < 0, 0.0).otherwise(excess)
