"""Find the places where many vehicles stop, and the spots where many tours cannot be matched.

The executors take the steps of `algorithms/places.py`. Only the crowded cells and their clusters reach the driver.
"""

from collections.abc import Callable
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from roadpulse.algorithms import places
from roadpulse.algorithms.roads.grid import METRES_PER_DEGREE
from roadpulse.core.schemas import SCHEMAS, TEXT
from roadpulse.spark.batches import rebatch, require, whole_groups
from roadpulse.spark.mapping import Batches, map_batches
from roadpulse.spark.outputs import collect
from roadpulse.spark.session import from_arrow
from roadpulse.spark.shuffle import shuffle
from roadpulse.spark.vehicles import logged_id
from roadpulse.stages.tours import STOP_KINDS

TROUBLE_CELL_M = 150.0
MOST_TROUBLE_SPOTS = 1000
NAMED_LINES = pa.schema({"name": TEXT, "geometry": pa.binary()})

Step = Callable[[pa.RecordBatch], pa.Table]


def find_places(stops: DataFrame, segments: DataFrame | None = None) -> DataFrame:
    """Return the stands and terminals at which many vehicles stop, the busiest first.

    Each has its position, its numbers of stops and vehicles, and the median stay in seconds as `dwell_s`. With
    `segments`, each is named after the nearest road that has a name.

    Example:
        stops = roadpulse.tours(fixes).stops
        roadpulse.find_places(stops, roadpulse.segments(spark, roads)).show()
    """
    require(stops, "stops", *places.STOP_COLUMNS, "kind")
    spark = stops.sparkSession
    count = partial(_on_long_stops, places.count_in_tiles)
    tiled = map_batches(stops, count, places.TILED_CELLS, ["lon", "lat", "kind"])
    clusters = places.cluster_cells(_by_group(tiled, "tile", places.crowded_cells, places.CELLS))
    if clusters.empty:
        return from_arrow(spark, SCHEMAS["places"].empty_table())

    in_clusters = partial(_on_long_stops, partial(places.stops_in_clusters, clusters=clusters))
    clustered = map_batches(stops, in_clusters, places.CLUSTERED_STOPS, [*places.STOP_COLUMNS, "kind"])
    described = _by_group(clustered, "cluster", places.describe_clusters, places.CLUSTERS)
    roads = None if segments is None else collect(segments, NAMED_LINES)
    return from_arrow(spark, places.choose_places(described, roads))


def _by_group(rows: DataFrame, key: str, step: Step, schema: pa.Schema) -> pa.Table:
    """Take a step on whole groups of rows, and collect the little that it gives."""
    ordered = shuffle(rows, key=key, order=[(key, "ascending")])
    return collect(map_batches(ordered, partial(_each_group, step, key), schema), schema)


def _on_long_stops(step: Step, batches: Batches) -> Batches:
    long_stops = (batch.filter(pc.is_in(batch["kind"], pa.array(STOP_KINDS))) for batch in batches)
    for batch in rebatch(long_stops, last_cut=len):
        yield from step(batch).to_batches()


def _each_group(step: Step, key: str, batches: Batches) -> Batches:
    for batch in whole_groups(batches, key):
        yield from step(batch).to_batches()


def find_trouble_spots(breaks: DataFrame) -> DataFrame:
    """Return the squares of 150 m in which the most vehicles' tours could not be followed, the worst first.

    Example:
        find_trouble_spots(routed.breaks).select("lon", "lat", "vehicles", "reason").show()
    """
    off_road_share = F.avg((F.col("reason") == "off_road").cast("int"))
    cells = _in_cells(breaks, TROUBLE_CELL_M).groupBy("row", "column")
    spots = cells.agg(
        F.round(F.median("lon"), 6).alias("lon"),
        F.round(F.median("lat"), 6).alias("lat"),
        F.count("*").alias("breaks"),
        F.size(F.collect_set(logged_id())).cast("long").alias("vehicles"),
        F.when(off_road_share >= 0.5, "off_road").otherwise("no_route").alias("reason"),
    )
    return spots.orderBy(F.desc("vehicles"), F.desc("breaks"), "row", "column").limit(MOST_TROUBLE_SPOTS)


def _in_cells(rows: DataFrame, size_m: float) -> DataFrame:
    """Add the `row` and the `column` of each position in a grid whose cells are about square at any latitude."""
    size_deg = size_m / METRES_PER_DEGREE
    row = F.floor(F.col("lat") / size_deg)
    column = F.floor(F.col("lon") * F.cos(F.radians(row * size_deg)) / size_deg)
    return rows.withColumns({"row": row, "column": column})
