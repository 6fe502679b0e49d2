"""Make the user's own trips the tours.

The fixes are first cut as always, which tells where each vehicle drove and where it was parked. Those tours are split
wherever the trip's id changes. The parts are called drives, and the drives of one trip make its tour. Routing follows
each drive by itself, so the time of a halt between two drives lies on no road.
"""

from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_type

from roadpulse.core.schemas import DRIVES, SCHEMAS
from roadpulse.spark.columns import column
from roadpulse.stages.kept import kept_hash, kept_names

# A longer halt ends a tour after all. A night's rest is shorter, and a timetable's id that recurs each day comes later.
LONGEST_HALT_MS = 18 * 3_600_000
DRIVE_COLUMNS = DRIVES.type.value_type.names


def trips_as_tours(fixes: DataFrame, tours: DataFrame, trip_column: str) -> DataFrame:
    """Return the table `tours` with a row for each trip, given the tours that were cut from those fixes as always.

    It also has the trip's id and DRIVES. Fixes with no trip id keep the tours that they had.

    Example:
        trips = trips_as_tours(fixes, cut_tours(fixes, 180).tours, "trip_id")
    """
    in_order = Window.partitionBy("vehicle_id").orderBy("first_fix")
    halt_ms = F.unix_millis("start") - F.unix_millis(F.lag("end").over(in_order))
    is_same_trip = F.col("trip").isNotNull() & (F.col("changes") == F.lag("changes").over(in_order))
    begins_tour = F.when(is_same_trip & (halt_ms <= LONGEST_HALT_MS), 0).otherwise(1)
    drives = _drives(fixes, tours, trip_column).withColumn("begins_tour", begins_tour)
    drives = drives.withColumn("number", F.sum("begins_tour").over(in_order))
    trips = drives.groupBy("vehicle_id", "number", "trip").agg(
        *(F.min(name).alias(name) for name in ("start", "first_fix")),
        *(F.max(name).alias(name) for name in ("end", "last_fix")),
        F.sum("fixes").alias("fixes"),
        F.bit_xor("hash").alias("hash"),
        F.sort_array(F.collect_list(F.struct(*DRIVE_COLUMNS))).cast(from_arrow_type(DRIVES.type)).alias(DRIVES.name),
    )
    # As for any tour, the id follows from all that routing reads of it.
    trips = trips.withColumn("tour_id", F.shiftrightunsigned(F.xxhash64("vehicle_id", "hash", DRIVES.name), 1))
    return trips.select(*SCHEMAS["tours"].names, F.col("trip").alias(trip_column), DRIVES.name)


def drives_of(tours: DataFrame) -> DataFrame:
    """Return what routing follows: a row for each drive, under its tour's id. A tour that is no trip is one drive.

    Example:
        drives_of(tours).groupBy("tour_id").count()
    """
    if DRIVES.name not in tours.columns:
        return tours
    return tours.select("vehicle_id", "tour_id", F.inline(DRIVES.name))


def _drives(fixes: DataFrame, tours: DataFrame, trip_column: str) -> DataFrame:
    """Return the parts of the tours. `changes` counts how often the vehicle's trip id has changed before each."""
    time = F.timestamp_millis(F.unix_millis("time"))
    rows = fixes.select(
        F.col("vehicle_id").cast("string"),
        time.alias("time"),
        column(trip_column).alias("trip"),
        F.xxhash64(time, "lon", "lat", "gap_s", "pace_s", kept_hash(kept_names(fixes))).alias("hash"),
    )
    beginnings = tours.select("vehicle_id", F.col("first_fix").alias("time"), F.struct(*DRIVE_COLUMNS).alias("tour"))
    rows = rows.join(beginnings, ["vehicle_id", "time"], "left")

    in_order = Window.partitionBy("vehicle_id").orderBy("time")
    so_far = in_order.rowsBetween(Window.unboundedPreceding, 0)
    rows = rows.withColumn("is_change", ~F.col("trip").eqNullSafe(F.lag("trip").over(in_order)))
    rows = rows.withColumns({
        "changes": F.sum(F.col("is_change").cast("int")).over(so_far),
        "tour": F.last("tour", ignorenulls=True).over(so_far),
    })  # fmt: skip
    drives = (
        rows.where(F.col("time") <= F.col("tour.last_fix"))
        .groupBy("vehicle_id", "tour", "changes", "trip")
        .agg(
            F.min("time").alias("first_fix"),
            F.max("time").alias("last_fix"),
            F.count("*").alias("fixes"),
            F.bit_xor("hash").alias("hash"),
        )
    )
    # A tour may start after its first fix and end before its last, and its outer drives then do too.
    return drives.where(F.col("fixes") > 1).withColumns(
        {"start": F.greatest("first_fix", "tour.start"), "end": F.least("last_fix", "tour.end")}
    )
