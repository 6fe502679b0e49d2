"""Give the rows of a Spark DataFrame their roads. Each task takes whole vehicles through `snapping`."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_schema
from pyspark.sql.types import StringType, StructField, StructType, TimestampType

from roadpulse.algorithms.roads.network import Roads, open_roads
from roadpulse.readers.chunks import Chunk
from roadpulse.readers.frames import find_roles, parse_chunks
from roadpulse.readers.rows import ReadOptions
from roadpulse.readers.survey import SAMPLE_SIZE
from roadpulse.spark.batches import whole_groups
from roadpulse.spark.mapping import Batches
from roadpulse.spark.session import to_pandas
from roadpulse.spark.shipping import Shipped, ship
from roadpulse.stages.snapping import PATHS, POINTS, Matched, match_parsed, refuse_clash

VEHICLE = "vehicle"  # the column by which the rows are grouped; the user's own are numbered while they travel


@dataclass(frozen=True)
class _Task:
    """All that an executor needs."""

    roles: dict[str, int]
    time_name: str
    options: ReadOptions
    roads_file: Shipped
    threshold_s: float

    def chunk(self, batch: pa.RecordBatch) -> Chunk:
        columns = {role: batch[str(index)] for role, index in self.roles.items()}
        return Chunk(columns, np.arange(len(batch)), self.time_name)

    def match(self, batch: pa.RecordBatch) -> Matched:
        parsed = parse_chunks([self.chunk(batch)], self.options)
        return match_parsed(parsed, open_roads(self.roads_file.path()), self.threshold_s, threads=1)

    def points(self, batches: Batches) -> Iterator[pa.RecordBatch]:
        for batch in whole_groups(batches, VEHICLE):
            own = batch.drop_columns(VEHICLE)
            added = self.match(batch).points(len(batch))
            yield from pa.table([*own.columns, *added.columns], [*own.schema.names, *POINTS.names]).to_batches()

    def paths(self, batches: Batches) -> Iterator[pa.RecordBatch]:
        for batch in whole_groups(batches, VEHICLE):
            vehicle_ids = self.chunk(batch).columns.get("vehicle_id", pa.nulls(len(batch), pa.string()))
            yield from filter(len, self.match(batch).paths(vehicle_ids).to_batches())


def snap_points(frame: DataFrame, roads: Roads, options: ReadOptions, threshold_s: float, prefix: str) -> DataFrame:
    """Return every row with the columns of POINTS added. The rows of a vehicle come together, in their own order.

    Example:
        snap_points(spark.read.parquet("positions"), roads, ReadOptions(zone=""), 180.0, prefix="")
    """
    refuse_clash(frame.columns, prefix, ignore_case=True)
    task, rows = _prepare(frame, roads, options, threshold_s)
    schema = StructType([*rows.drop(VEHICLE).schema, *from_arrow_schema(POINTS)])
    return rows.mapInArrow(task.points, schema).toDF(*frame.columns, *(prefix + name for name in POINTS.names))


def snap_paths(frame: DataFrame, roads: Roads, options: ReadOptions, threshold_s: float) -> DataFrame:
    """Return `vehicle_id` and the columns of PATHS for each unbroken drive, with its line as WKB.

    Example:
        snap_paths(spark.read.parquet("positions"), roads, ReadOptions(zone=""), 180.0)
    """
    task, rows = _prepare(frame, roads, options, threshold_s)
    id_type = frame.schema[task.roles["vehicle_id"]].dataType if "vehicle_id" in task.roles else StringType()
    schema = StructType([StructField("vehicle_id", id_type), *from_arrow_schema(PATHS)])
    return rows.select(*{str(index) for index in task.roles.values()}, VEHICLE).mapInArrow(task.paths, schema)


def _prepare(frame: DataFrame, roads: Roads, options: ReadOptions, threshold_s: float) -> tuple[_Task, DataFrame]:
    """Return the task, and the rows with each vehicle's together. Spark would take a dot in a name for nesting."""
    roles = find_roles(frame.columns, options.choice)
    task = _Task(roles, frame.columns[roles["time"]], options, ship(frame.sparkSession, roads.file), threshold_s)
    rows = frame.toDF(*map(str, range(len(frame.columns))))
    if not options.zone and not isinstance(frame.schema[roles["time"]].dataType, TimestampType):
        # One zone must hold for all tasks, so the first rows decide.
        head = to_pandas(rows.select(*{str(index) for index in roles.values()}).limit(SAMPLE_SIZE))
        batches = pa.Table.from_pandas(head).combine_chunks().to_batches()
        zone = parse_chunks([task.chunk(batch) for batch in batches], options).zone
        task = replace(task, options=replace(options, zone=zone))

    vehicle = F.trim(F.col(str(roles["vehicle_id"])).cast("string")) if "vehicle_id" in roles else F.lit("")
    # The rows' own order tells the two hours apart that a clock shows twice.
    rows = rows.withColumns({VEHICLE: F.coalesce(vehicle, F.lit("")), "order": F.monotonically_increasing_id()})
    return task, rows.repartition(VEHICLE).sortWithinPartitions(VEHICLE, "order").drop("order")
