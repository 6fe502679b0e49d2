"""Spark's side of `core.vehicles`."""

from pyspark.sql import Column
from pyspark.sql import functions as F

from roadpulse.core.vehicles import NUMBER_SUFFIX


def logged_id() -> Column:
    """Return `vehicle_id` as the log has it, without the number of a vehicle that shares it.

    Example:
        vehicles = stops.select(logged_id()).distinct()
    """
    return F.regexp_replace("vehicle_id", NUMBER_SUFFIX, "")
