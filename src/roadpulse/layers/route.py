"""Tours to traversals: find the paths, learn from all of them where time is spent, then time each one."""

import hashlib
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_schema

from roadpulse.cache import map_arrays, save_arrays
from roadpulse.layers.batches import Batches, Result, timestamps, unpack
from roadpulse.layers.matching import match_tours, read_paths
from roadpulse.layers.shipping import Shipped, ship
from roadpulse.roads.network import Roads, open_roads
from roadpulse.routing.matcher import Matcher
from roadpulse.routing.paths import Router
from roadpulse.routing.sharing import share_time
from roadpulse.routing.waiting import TALLY, learn_waiting, tally_paths
from roadpulse.spark import to_pandas
from roadpulse.tables import LONG, SCHEMAS

TALLY_COLUMNS = ("passes", "fixes", "seen_ms")
TALLIES = pa.schema(dict.fromkeys(("patch", *TALLY_COLUMNS), LONG))


@dataclass(frozen=True)
class Routed(Result):
    traversals: DataFrame
    unmatched: DataFrame
    breaks: DataFrame


def route(fixes: DataFrame, tours: DataFrame, roads: Roads, router: Router | None = None) -> Routed:
    """Match the tours now, with the built-in matcher unless given another router."""
    roads_file = ship(fixes.sparkSession, roads.file)
    matched = match_tours(fixes, tours, roads_file, router or Matcher())
    paths = unpack(matched, "paths")
    waiting_file = ship(fixes.sparkSession, _learn(paths, roads, roads_file))
    traversals = paths.mapInArrow(partial(_time, roads_file, waiting_file), from_arrow_schema(SCHEMAS["traversals"]))
    return Routed((matched,), traversals, unpack(matched, "unmatched"), unpack(matched, "breaks"))


def _learn(paths: DataFrame, roads: Roads, roads_file: Shipped) -> Path:
    """What reaches the driver is the size of the map, however many fixes there are."""
    tallies = paths.select("steps", "anchors").mapInArrow(partial(_tally, roads_file), from_arrow_schema(TALLIES))
    totals = to_pandas(tallies.groupBy("patch").agg(*(F.sum(name).alias(name) for name in TALLY_COLUMNS)))
    tally = np.zeros(roads.graph.patch_first[-1], TALLY)
    for name in TALLY_COLUMNS:
        tally[name][totals.patch.to_numpy(np.int64)] = totals[name]
    waiting = learn_waiting(roads, tally)
    file = Path(_scratch().name) / f"waiting-{hashlib.sha256(waiting.tobytes()).hexdigest()[:20]}.arrow"
    save_arrays(file, {"waiting": waiting})
    return file


@cache
def _scratch() -> tempfile.TemporaryDirectory[str]:
    """Executors that join later fetch shipped files from here, so it lasts as long as the process."""
    return tempfile.TemporaryDirectory(prefix="roadpulse-")


def _tally(roads_file: Shipped, batches: Batches) -> Iterator[pa.RecordBatch]:
    graph = open_roads(roads_file.path()).graph
    tally = np.zeros(graph.patch_first[-1], TALLY)
    for batch in batches:
        tally_paths(graph, read_paths(batch), tally)
    patch = np.flatnonzero(tally["passes"])
    yield pa.record_batch([patch, *(tally[name][patch] for name in TALLY_COLUMNS)], schema=TALLIES)


def _time(roads_file: Shipped, waiting_file: Shipped, batches: Batches) -> Iterator[pa.RecordBatch]:
    roads, waiting = open_roads(roads_file.path()), map_arrays(waiting_file.path())["waiting"]
    for batch in batches:
        rows = share_time(roads.graph, read_paths(batch), waiting)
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
