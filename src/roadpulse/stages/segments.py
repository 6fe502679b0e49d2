"""Describe the road network as the table `segments`."""

import math
from collections.abc import Iterator
from functools import partial
from itertools import compress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import shapely
from pyspark.sql import DataFrame, SparkSession

from roadpulse.algorithms.roads.access import LEAST_LAWFUL, Right
from roadpulse.algorithms.roads.network import Roads, open_roads
from roadpulse.algorithms.roads.tags import ROAD_CLASSES
from roadpulse.core.arrays import firsts, ranges
from roadpulse.core.compiled import Array
from roadpulse.core.schemas import SCHEMAS
from roadpulse.core.vehicle_kinds import CAR, VEHICLES
from roadpulse.spark.mapping import Batches, map_batches
from roadpulse.spark.shipping import Shipped, ship

TASK_SEGMENTS = 50_000
KMH_PER_MPS = 3.6


def segments(spark: SparkSession, roads: Roads) -> DataFrame:
    """Return a row for each road between two junctions, in each direction that some vehicle may drive.

    Lengths are in metres and speeds in km/h. `lon` and `lat` are its middle, and `geometry` is its line as WKB.

    Example:
        roads = roadpulse.load_roads("porto.osm.pbf")
        roadpulse.segments(spark, roads).select("segment_id", "name", "length_m").show()
    """
    numbers = spark.range(0, len(roads), 1, numPartitions=math.ceil(len(roads) / TASK_SEGMENTS))
    return map_batches(numbers, partial(_describe_all, ship(spark, roads.file)), SCHEMAS["segments"])


def _describe_all(roads_file: Shipped, batches: Batches) -> Iterator[pa.RecordBatch]:
    for batch in batches:
        yield describe_segments(open_roads(roads_file.path()), batch["id"].to_numpy())


def describe_segments(roads: Roads, segment: Array) -> pa.RecordBatch:
    """Return the rows of `segments` for these indexes into the road graph, without Spark.

    Example:
        describe_segments(roads, np.arange(len(roads))).to_pandas()
    """
    graph, labels = roads.graph, roads.labels
    # A link holds a road's points once, and the segment that runs against it takes them from the last to the first.
    link = graph.segment_link[segment]
    is_reversed = graph.segment_reversed[segment]
    sizes = graph.link_first[link + 1] - graph.link_first[link]
    first_point = graph.link_first[link].astype(np.int64) + np.where(is_reversed, sizes - 1, 0)
    points = ranges(first_point, sizes, steps=np.where(is_reversed, -1, 1))
    lines = shapely.linestrings(labels.point_lon_lat[points], indices=np.repeat(np.arange(len(link)), sizes))
    middles = shapely.line_interpolate_point(lines, 0.5, normalized=True)
    lon, lat = shapely.get_coordinates(middles).round(7).T
    all_names = pa.LargeStringArray.from_buffers(
        len(labels.name_first) - 1, pa.py_buffer(labels.name_first), pa.py_buffer(labels.name_bytes)
    )
    names = all_names.take(labels.link_name[link])
    columns = {
        "segment_id": labels.segment_id[segment],
        "way_id": labels.link_way[link],
        "node_ids": pa.ListArray.from_arrays(firsts(sizes).astype(np.int32), labels.point_node[points]),
        "name": pc.if_else(pc.equal(names, ""), None, names),
        "road_class": pa.array(ROAD_CLASSES).take(labels.link_class[link]),
        "length_m": graph.length_m[segment],
        "limit_kmh": pa.array(labels.limit_kmh[segment].astype(float).round(2), from_pandas=True),
        "free_kmh": (KMH_PER_MPS * graph.length_m[segment] / graph.free_s[segment]).round(2),
        "lon": lon,
        "lat": lat,
        "geometry": shapely.to_wkb(lines),
        "access": _access(labels.rights[segment]),
        "open_to": _open_to(labels.rights[segment]),
        "bus_lane": labels.bus_lane[segment] > 0,
    }
    return pa.record_batch(columns, schema=SCHEMAS["segments"])


def _access(rights: Array) -> Array:
    """What kind of road each is to the driver of an ordinary car."""
    of_car = rights[:, VEHICLES.index(CAR)]
    is_kind = {
        "public": of_car == Right.YES,
        "destination": of_car == Right.DESTINATION,
        "conditional": np.isin(of_car, (Right.MOSTLY, Right.AT_TIMES)),
        "reserved": rights.max(axis=1) > Right.PRIVATE,
    }
    return np.select(list(is_kind.values()), list(is_kind), default="private")


def _open_to(rights: Array) -> pa.Array:
    """The vehicles that may use each, as in "taxi,bus"."""
    is_open = rights >= LEAST_LAWFUL
    as_number = is_open @ (1 << np.arange(len(VEHICLES)))  # numbers sort far faster than rows do
    _, examples, set_of_row = np.unique(as_number, return_index=True, return_inverse=True)
    texts = [",".join(compress(VEHICLES, is_member)) or "none" for is_member in is_open[examples]]
    return pa.array(texts, pa.string()).take(set_of_row)
