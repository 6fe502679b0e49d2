"""The documents of the two search indexes, and their mappings."""

from collections.abc import Iterable, Iterator
from typing import Any

import pyarrow as pa
import shapely
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from roadpulse.publish.cells import delay_s, is_public
from roadpulse.tables import WHOLE_DAY

WEEKDAYS = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"]
POINT_FIELDS = {
    "segment_id": "keyword",  # as a number it would lose digits in a browser
    "name": "keyword", "road_class": "keyword", "location": "geo_point", "bin_start": "date", "local_hour": "byte",
    "weekday": "keyword", "passes": "long", "vehicles": "long", "distance_m": "double", "time_s": "double",
    "speed_kmh": "double", "delay_s": "double",
}  # fmt: skip
LINE_FIELDS = POINT_FIELDS | {"geometry": "geo_shape", "span": "keyword"}
ONE_BIN, ALL_TIME = "bin", "all"


def mapping(fields: dict[str, str]) -> dict[str, Any]:
    properties = {name: {"type": kind} for name, kind in fields.items()}
    return {"dynamic": "strict", "_meta": {"made_by": "roadpulse"}, "properties": properties}


def point_documents(segment_times: DataFrame, segments: DataFrame, zone: str, min_vehicles: int) -> DataFrame:
    """`id` and `json` for each segment and bin."""
    cells = _timed(segment_times, zone).where(is_public(min_vehicles))
    return _as_json(cells.join(segments, "segment_id"), POINT_FIELDS)


def line_documents(
    segment_times: DataFrame, segment_periods: DataFrame, segments: DataFrame, zone: str, min_vehicles: int
) -> DataFrame:
    """The same with the road's line, and one more for each segment over all time."""
    bins = _timed(segment_times, zone).withColumn("span", F.lit(ONE_BIN))
    whole = segment_periods.where(F.col("period") == WHOLE_DAY).withColumn("span", F.lit(ALL_TIME))
    cells = bins.unionByName(whole, allowMissingColumns=True).where(is_public(min_vehicles))
    shapes = segments.select("segment_id", "geometry").mapInArrow(_as_text, "segment_id long, geometry string")
    return _as_json(cells.join(segments.drop("geometry"), "segment_id").join(shapes, "segment_id"), LINE_FIELDS)


def _timed(cells: DataFrame, zone: str) -> DataFrame:
    local_hours = F.floor(F.unix_seconds(F.from_utc_timestamp("bin_start", zone)) / 3600)
    weekday = F.pmod(F.floor(local_hours / 24) + 3, F.lit(7)).cast("int")  # 1970 began on a Thursday
    return cells.withColumns(
        {
            "local_hour": F.pmod(local_hours, F.lit(24)),
            "weekday": F.array(*map(F.lit, WEEKDAYS))[weekday],
        }
    ).withColumn("bin_start", F.unix_millis("bin_start"))


def _as_json(cells: DataFrame, fields: dict[str, str]) -> DataFrame:
    made: dict[str, Column] = {
        "segment_id": F.col("segment_id").cast("string"),
        "location": F.array("lon", "lat"),
        "delay_s": F.round(delay_s(), 3),
    }
    document = F.to_json(F.struct(*(made.get(name, F.col(name)).alias(name) for name in fields)))
    return cells.select(F.concat_ws("-", "segment_id", "bin_start").alias("id"), document.alias("json"))


def _as_text(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    for batch in batches:
        lines = shapely.from_wkb(batch["geometry"].to_numpy(zero_copy_only=False))
        # The server refuses a line that has no two distinct points.
        shapes = [shapely.get_point(line, 0) if not line.length else line for line in lines]
        yield pa.record_batch(
            {"segment_id": batch["segment_id"], "geometry": pa.array(shapely.to_wkt(shapes, 7), pa.string())}
        )
