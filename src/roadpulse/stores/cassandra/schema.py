"""The keyspace's tables. Each is keyed for the way it is read, and so that no partition grows without bound."""

from collections.abc import Iterator
from typing import NamedTuple

import pyarrow as pa
from pyspark.sql import Column
from pyspark.sql import functions as F

from roadpulse.tables import FLAG, INT, LONG, REAL, SCHEMAS, TEXT, TIME, TIMED_BY
from roadpulse.tracks.cleaning import DAY_MS

CQL_TYPES = {
    TEXT: "text", TIME: "timestamp", FLAG: "boolean", INT: "int", LONG: "bigint", REAL: "double", pa.binary(): "blob",
    pa.list_(LONG): "frozen<list<bigint>>",  # writing a list that is not frozen also writes a tombstone
}  # fmt: skip
BUCKET_TYPES = {"day": "date", "month": "date", "block": "bigint"}
BLOCK_ROWS = 50_000
META, READERS, VEHICLE_DAYS = "roadpulse", "roadpulse_readers", "vehicle_days"


class Key(NamedTuple):
    """`version` stands between the two parts."""

    partition: tuple[str, ...]
    clustering: tuple[str, ...] = ()


BY_VEHICLE_DAY = ("vehicle_id", "day")
KEYS = {
    "sources": Key(("source_id",)),
    # Rows with one key blend column by column, so two fixes at one time are told apart by where they came from.
    "raw": Key(BY_VEHICLE_DAY, ("time", "source_id", "row")),
    "rejects": Key(("source_id", "block"), ("row",)),
    "fixes": Key(BY_VEHICLE_DAY, ("time",)),
    "histogram": Key(("bucket_s",)),
    "stops": Key(BY_VEHICLE_DAY, ("start",)),
    "tours": Key(BY_VEHICLE_DAY, ("first_fix",)),
    "segments": Key(("segment_id",)),
    "traversals": Key(("segment_id", "day"), ("enter", "vehicle_id", "exit")),
    "unmatched": Key(BY_VEHICLE_DAY, ("time", "tour_id")),
    "breaks": Key(BY_VEHICLE_DAY, ("start",)),
    "segment_times": Key(("segment_id", "month"), ("bin_start",)),
    "segment_periods": Key(("segment_id",), ("period",)),
    "timetable": Key(("segment_id",)),
}


def bucket_columns(table: str) -> dict[str, Column]:
    """The parts of the partition key that are not columns of the table itself. Days and months are UTC's."""
    if "block" in KEYS[table].partition:
        return {"block": F.floor(F.col("row") / BLOCK_ROWS)}
    if table not in TIMED_BY:
        return {}
    day = F.date_from_unix_date(F.floor(F.unix_millis(TIMED_BY[table]) / DAY_MS).cast("int"))
    return {"day": day} if "day" in KEYS[table].partition else {"month": F.trunc(day, "month")}


def table_statements(keyspace: str) -> Iterator[tuple[str, str]]:
    """The manifest's table comes first: it marks the keyspace as ours."""

    def create(table: str, columns: str) -> tuple[str, str]:
        return table, f'CREATE TABLE IF NOT EXISTS "{keyspace}".{table} ({columns})'

    yield create(META, "id text PRIMARY KEY, manifest text, writer text")
    yield create(READERS, "id text, reader uuid, versions frozen<set<int>>, PRIMARY KEY (id, reader)")
    yield create(VEHICLE_DAYS, "day date, vehicle_id text, PRIMARY KEY (day, vehicle_id)")
    for table, key in KEYS.items():
        types = {column.name: CQL_TYPES[column.type] for column in SCHEMAS[table]} | {"version": "int"}
        types |= {name: kind for name, kind in BUCKET_TYPES.items() if name in key.partition}
        columns = ", ".join(f'"{name}" {kind}' for name, kind in types.items())
        yield create(
            table, f"{columns}, PRIMARY KEY (({quoted(*key.partition)}), {quoted('version', *key.clustering)})"
        )


def quoted(*names: str) -> str:
    return ", ".join(f'"{name}"' for name in names)
