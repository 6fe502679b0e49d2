"""Find the places where many vehicles stop, and the spots where many tours cannot be matched.

Spark counts the stops in each cell of a fine grid, and only the cells reach the driver. A cell is crowded if it has
many times more stops around it than is usual in its district. Crowded cells that lie close together form a cluster, and
a cluster that several vehicles share is a place.
"""

import numpy as np
import pandas as pd
import pyarrow as pa
import shapely
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from scipy.sparse import csgraph
from scipy.spatial import KDTree

from roadpulse.algorithms.roads.grid import METRES_PER_DEGREE
from roadpulse.core.compiled import Array
from roadpulse.core.geometry import to_xyz
from roadpulse.core.schemas import SCHEMAS
from roadpulse.spark.batches import require
from roadpulse.spark.session import from_arrow, to_pandas
from roadpulse.spark.vehicles import logged_id
from roadpulse.stages.tours import STOP_KINDS

CELL_M = 30.0
SPOT_M = 75.0  # a cell's density is the number of stops within this radius
DISTRICT_M = 1000.0  # and it is compared with the densities within this one
LEAST_STOPS = 12
LEAST_CONTRAST = 8.0  # times the district's usual density
LEAST_VEHICLES = 3
MOST_SHARE_OF_ONE = 0.5  # if one vehicle makes more of the stops, it is that driver's home
TERMINAL_DEG = 120.0  # at a terminal, vehicles usually turn by at least this much
TROUBLE_CELL_M = 150.0
MOST_TROUBLE_SPOTS = 1000


def find_places(stops: DataFrame, segments: DataFrame | None = None) -> DataFrame:
    """Return the stands and terminals at which many vehicles stop, the busiest first.

    Each has its position, its numbers of stops and vehicles, and the median stay in seconds as `dwell_s`. With
    `segments`, each is named after the nearest road that has a name.

    Example:
        stops = roadpulse.tours(fixes).stops
        roadpulse.find_places(stops, roadpulse.segments(spark, roads)).show()
    """
    require(stops, "stops", "vehicle_id", "start", "end", "lon", "lat", "kind", "turn_deg")
    spark = stops.sparkSession
    long_stops = _in_cells(stops.where(F.col("kind").isin(STOP_KINDS)), CELL_M)
    by_cell = long_stops.groupBy("row", "column").agg(
        F.count("*").alias("stops"), F.min("lon").alias("lon"), F.min("lat").alias("lat")
    )
    cells = to_pandas(by_cell).sort_values(["row", "column"])
    crowded = cells.assign(cluster=_clusters(cells)).query("cluster >= 0")[["row", "column", "cluster"]]
    if crowded.empty:
        return from_arrow(spark, SCHEMAS["places"].empty_table())

    cluster_of_cell = from_arrow(spark, pa.table(crowded.to_dict("series")))
    clusters = _describe_clusters(long_stops.join(F.broadcast(cluster_of_cell), ["row", "column"]))
    is_shared = (clusters.vehicles >= LEAST_VEHICLES) & (clusters.most_by_one <= MOST_SHARE_OF_ONE * clusters.stops)
    places = clusters[is_shared & (clusters.stops >= LEAST_STOPS)]
    places = places.sort_values(["vehicles", "stops", "cluster"], ascending=False).round({"lon": 6, "lat": 6})
    places = places.assign(
        place_id=np.arange(len(places)) + 1,
        kind=np.where(places.turn_deg >= TERMINAL_DEG, "terminal", "stand"),
        name=None if segments is None else _nearest_names(places, segments),
    )
    return from_arrow(spark, pa.Table.from_pandas(places, SCHEMAS["places"]).replace_schema_metadata())


def _describe_clusters(stops: DataFrame) -> pd.DataFrame:
    dwell_s = (F.unix_millis("end") - F.unix_millis("start")) / 1000
    medians = stops.groupBy("cluster").agg(
        F.median("lon").alias("lon"),
        F.median("lat").alias("lat"),
        F.median(dwell_s).alias("dwell_s"),
        F.median("turn_deg").alias("turn_deg"),
    )
    by_vehicle = stops.groupBy("cluster", "vehicle_id").count()
    counts = by_vehicle.groupBy("cluster").agg(
        F.sum("count").alias("stops"), F.count("*").alias("vehicles"), F.max("count").alias("most_by_one")
    )
    return to_pandas(medians.join(counts, "cluster"))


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


def _clusters(cells: pd.DataFrame) -> Array:
    """Return the number of each crowded cell's cluster, and -1 for the other cells."""
    cluster = np.full(len(cells), -1)
    if cells.empty:
        return cluster
    xyz = to_xyz(cells.lon.to_numpy(), cells.lat.to_numpy())
    is_crowded = _is_crowded(xyz, cells.stops.to_numpy())
    if is_crowded.any():
        tree = KDTree(xyz[is_crowded])
        neighbours = tree.sparse_distance_matrix(tree, 2 * SPOT_M).tocsr()
        _, cluster[is_crowded] = csgraph.connected_components(neighbours)
    return cluster


def _is_crowded(xyz: Array, stops: Array) -> Array:
    tree = KDTree(xyz)
    pairs = tree.sparse_distance_matrix(tree, SPOT_M, output_type="ndarray")
    density = np.bincount(pairs["i"], weights=stops[pairs["j"]])
    is_crowded = density >= LEAST_STOPS
    for cell in np.flatnonzero(is_crowded):
        district = np.array(tree.query_ball_point(xyz[cell], DISTRICT_M))
        others = district[np.linalg.norm(xyz[district] - xyz[cell], axis=1) > 2 * SPOT_M]
        if len(others):
            # Where few stop at all, as at an airport, the cells that have stops are mostly the crowd's own. So their
            # median is capped by what the density would be if the district's stops were spread evenly.
            even_density = stops[others].sum() * (SPOT_M / DISTRICT_M) ** 2
            usual_density = min(np.median(density[others]), 2 * even_density)
            is_crowded[cell] = density[cell] >= LEAST_CONTRAST * usual_density
    return is_crowded


def _nearest_names(places: pd.DataFrame, segments: DataFrame) -> Array | None:
    named = to_pandas(segments.select("name", "geometry").dropna()).sort_values("name")
    if named.empty:
        return None
    roads = shapely.STRtree(shapely.from_wkb(named["geometry"].to_numpy(object)))
    place, road = roads.query_nearest(shapely.points(places[["lon", "lat"]].to_numpy(float)))
    first_by_name = pd.Series(road).groupby(place).min()  # of the roads that are equally near
    return named["name"].to_numpy()[first_by_name]
