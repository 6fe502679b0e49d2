"""Tours to traversals: find the paths, learn from all of them where time is spent, then time each one."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_schema

from roadpulse.geo import to_lon_lat
from roadpulse.layers.batches import Batches, Result, timestamps, unpack
from roadpulse.layers.learning import learn_habits, open_habits
from roadpulse.layers.matching import match_tours, read_paths
from roadpulse.layers.shipping import Shipped, ship, ship_arrays
from roadpulse.roads.network import Roads, open_roads
from roadpulse.routing.matcher import Matcher
from roadpulse.routing.paths import Router
from roadpulse.routing.placing import points_along
from roadpulse.routing.timing.habits import no_habits
from roadpulse.routing.timing.learning import learn_costs
from roadpulse.routing.timing.sharing import share_time
from roadpulse.routing.timing.stops import STOP_KINDS
from roadpulse.tables import SCHEMAS

SPARSE_S = 45
LEAST_SPARSE_FIXES, REHEARSAL_FIXES = 1000, 500_000


@dataclass(frozen=True)
class Routed(Result):
    traversals: DataFrame
    stops: DataFrame  # those inside tours
    unmatched: DataFrame
    breaks: DataFrame


def route(
    fixes: DataFrame, tours: DataFrame, roads: Roads, router: Router | None = None, *, learn: bool = True
) -> Routed:
    """Match the tours, with the built-in matcher unless given another. Without `learn`, time goes by free-flow time."""
    spark, router = fixes.sparkSession, router or Matcher()
    router.check(roads)
    roads_file = ship(spark, roads.file)
    costs_file = _rehearse(fixes, tours, roads, roads_file, router) if learn and not router.uses_own_costs else None
    matched = match_tours(fixes, tours, roads_file, router, costs_file)
    paths = unpack(matched, "paths")
    habits = learn_habits(paths, roads, roads_file) if learn else no_habits(roads.graph)
    files = roads_file, ship_arrays(spark, habits._asdict())
    # Timing twice costs less than keeping the traversals, which are many, for the sake of the stops.
    traversals = paths.mapInArrow(partial(_traversals, *files), from_arrow_schema(SCHEMAS["traversals"]))
    stops = paths.mapInArrow(partial(_stops, *files), from_arrow_schema(SCHEMAS["stops"]))
    return Routed((matched,), traversals, stops, unpack(matched, "unmatched"), unpack(matched, "breaks"))


def _rehearse(fixes: DataFrame, tours: DataFrame, roads: Roads, roads_file: Shipped, router: Router) -> Shipped | None:
    """Where legs are sparse, match some vehicles first, to learn which roads the fleet prefers."""
    tour_s = (F.unix_millis("last_fix") - F.unix_millis("first_fix")) / 1000
    is_sparse = tour_s >= SPARSE_S * (F.col("fixes") - 1)
    total, sparse = tours.agg(F.sum("fixes"), F.sum(F.when(is_sparse, F.col("fixes")))).collect()[0]
    if not sparse or sparse < max(LEAST_SPARSE_FIXES, total / 20):
        return None
    is_chosen = F.pmod(F.xxhash64("vehicle_id"), F.lit(total)) < REHEARSAL_FIXES
    matched = match_tours(fixes.where(is_chosen), tours.where(is_chosen), roads_file, router)
    habits = learn_habits(unpack(matched, "paths"), roads, roads_file, by_hour=False)
    matched.unpersist()
    return ship_arrays(fixes.sparkSession, {"cost_s": learn_costs(roads, habits)})


def _traversals(roads_file: Shipped, habits_file: Shipped, batches: Batches) -> Iterator[pa.RecordBatch]:
    roads, habits = open_roads(roads_file.path()), open_habits(habits_file)
    for batch in batches:
        rows, _ = share_time(roads.graph, habits, read_paths(batch))
        columns = [
            *batch.select(["vehicle_id", "tour_id"]).take(rows["path"]).columns,
            roads.labels.segment_id[rows["segment"]],
            timestamps(rows["enter_ms"]),
            timestamps(rows["exit_ms"]),
            np.minimum(rows["metres"] / roads.graph.length_m[rows["segment"]], 1).round(6),
            rows["metres"].round(3),
            rows["fixes"],
            rows["inferred"].astype(bool),
        ]
        yield pa.record_batch(columns, schema=SCHEMAS["traversals"])


def _stops(roads_file: Shipped, habits_file: Shipped, batches: Batches) -> Iterator[pa.RecordBatch]:
    graph, habits = open_roads(roads_file.path()).graph, open_habits(habits_file)
    kinds = pa.array([STOP_KINDS.get(code) for code in range(max(STOP_KINDS) + 1)])
    for batch in batches:
        _, stops = share_time(graph, habits, read_paths(batch))
        place = to_lon_lat(points_along(graph, stops["segment"].copy(), stops["along_m"].copy()))
        columns = [batch["vehicle_id"].take(stops["path"]), timestamps(stops["start_ms"]), timestamps(stops["end_ms"])]
        columns += [*np.round(place, 7), kinds.take(stops["kind"]), np.zeros(len(stops), bool)]
        yield pa.record_batch(columns, schema=SCHEMAS["stops"])
