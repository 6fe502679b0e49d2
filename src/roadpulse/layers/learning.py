"""Learn the fleet's habits from its paths. What reaches the driver is the size of the map, not of the input."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_schema

from roadpulse.cache import map_arrays
from roadpulse.layers.batches import Batches
from roadpulse.layers.matching import read_paths
from roadpulse.layers.shipping import Shipped, ship_arrays
from roadpulse.roads.network import Roads, open_roads
from roadpulse.routing.timing import tallies
from roadpulse.routing.timing.habits import Habits
from roadpulse.routing.timing.learning import LEAST_LATE, Totals, learn
from roadpulse.routing.timing.tallies import Tally
from roadpulse.spark import to_pandas
from roadpulse.tables import INT, LONG

TALLIES = pa.schema({"kind": INT, "key": LONG, "first": LONG, "second": LONG})


def learn_habits(paths: DataFrame, roads: Roads, roads_file: Shipped, *, by_hour: bool = True) -> Habits:
    def count(round_: int, habits: Habits) -> Totals:
        work = partial(_tally, roads_file, ship_arrays(paths.sparkSession, habits._asdict()), round_)
        rows = paths.select("steps", "anchors").mapInArrow(work, from_arrow_schema(TALLIES))
        sums = rows.groupBy("kind", "key").agg(F.sum("first").alias("first"), F.sum("second").alias("second"))
        totals = to_pandas(sums.where((F.col("kind") != tallies.LATE) | (F.col("first") >= LEAST_LATE))).astype(
            np.int64
        )
        kinds = {kind: totals[totals.kind == kind].sort_values("key") for kind in tallies.KINDS}
        return {kind: Tally(kind, t.key.to_numpy(), t[["first", "second"]].to_numpy()) for kind, t in kinds.items()}

    return learn(roads, count, by_hour=by_hour)


def open_habits(file: Shipped) -> Habits:
    return Habits(**map_arrays(file.path()))


def _tally(roads_file: Shipped, habits_file: Shipped, round_: int, batches: Batches) -> Iterator[pa.RecordBatch]:
    graph = open_roads(roads_file.path()).graph
    for kind, keys, values in tallies.tally_round(graph, open_habits(habits_file), round_, map(read_paths, batches)):
        yield pa.record_batch([np.full(len(keys), kind, np.int32), keys, *values.T], schema=TALLIES)
