"""A keyspace's tables. Spark reads and writes them through the connector; `scan` uses the Python driver."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import closing
from functools import partial, reduce
from itertools import product
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_schema
from typing_extensions import override

from roadpulse.core.days import EVERY_DAY, DaySelection, date_of
from roadpulse.core.errors import StoreError
from roadpulse.core.schemas import LONG, SCHEMAS, TIMED_BY
from roadpulse.core.widening import widened
from roadpulse.spark.mapping import Batches, map_batches
from roadpulse.spark.times import is_among
from roadpulse.spark.vehicles import logged_id
from roadpulse.storage.base import TableStore, WantedValues
from roadpulse.storage.cassandra.cluster import Access
from roadpulse.storage.cassandra.extra_columns import EXTRA, describe, described, packed, read_packed, unpacked
from roadpulse.storage.cassandra.keyspace import Keyspace
from roadpulse.storage.cassandra.row_versions import OTHER_DAYS
from roadpulse.storage.cassandra.schema import BY_VEHICLE_DAY, KEYS, VEHICLE_DAYS, bucket_columns, quoted
from roadpulse.storage.cassandra.transaction import Transaction

MOST_INDEXED_SHARE = 0.25  # of the stored days; for more, one scan of the whole table is quicker


class CassandraTables(TableStore):
    """Every read leaves out the rows whose version does not count; see `row_versions`."""

    keeps_days_together = True

    def __init__(self, transaction: Transaction) -> None:
        self.transaction = transaction
        self.keyspace = transaction.keyspace
        self.access = transaction.keyspace.access

    @override
    def has(self, table: str) -> bool:
        return table in self.transaction.rows.floors

    @override
    def _stored_schema(self, table: str) -> pa.Schema:
        description = self.transaction.rows.extra_columns.get(table)
        return described(description) if description else pa.schema([])

    @override
    def read(self, spark: SparkSession, table: str, days: DaySelection = EVERY_DAY) -> DataFrame:
        self._require(table)
        every_version = self._stored_rows(spark, table, days)
        columns = [
            field.name if field.name in every_version.columns else F.lit(None).cast(field.dataType).alias(field.name)
            for field in from_arrow_schema(SCHEMAS[table])
        ]
        if extra := self._stored_schema(table):
            columns += unpacked(extra)
        return every_version.where(self.transaction.rows.counting(table)).select(*columns)

    @override
    def _scan(
        self, table: str, days: DaySelection, columns: Sequence[str] | None, wanted: dict[str, WantedValues]
    ) -> Iterator[pa.RecordBatch]:
        self._require(table)
        first_key = KEYS[table].partition[0]  # a day is only half of a partition's key
        if days is not EVERY_DAY and first_key not in wanted:
            if first_key == "vehicle_id":
                wanted = wanted | {first_key: self._vehicles_on(days)}
            elif not self.transaction.day_indexes.has(table):
                days = EVERY_DAY
        whole = self.schema(table)
        chosen = list(columns or whole.names)
        schema = pa.schema([whole.field(name) for name in dict.fromkeys([*chosen, *wanted])])
        extra = _extra_among(table, schema)
        own = self._stored_columns(table, [name for name in schema.names if name not in extra.names])
        for rows in filter(None, self._counting_rows(table, days, [*own, EXTRA] if extra else own, wanted)):
            arrays = {
                name: _as_array([row[place] for row in rows], schema.field(name).type) for place, name in enumerate(own)
            }
            if extra:
                values = read_packed([row.extra for row in rows], extra)
                arrays |= {name: values[name].combine_chunks() for name in extra.names}
            batch = widened(pa.record_batch(arrays or {"": pa.nulls(len(rows))}), schema)
            for name, values in wanted.items():
                batch = batch.filter(pc.is_in(batch[name], pa.array(list(values), schema.field(name).type)))
            yield batch.select(chosen)

    def _vehicles_on(self, days: Collection[int]) -> set[str]:
        query = f"SELECT vehicle_id FROM {self.keyspace[VEHICLE_DAYS]} WHERE day = ?"
        pages = self.keyspace.pages(query, [(date_of(day),) for day in days])
        return {row.vehicle_id for rows in pages for row in rows}

    def _stored_columns(self, table: str, names: Sequence[str]) -> list[str]:
        """Those of the columns that are there. A table of an earlier format gets the others from its next writer."""
        lacking = self.keyspace.lacking(table, names)
        return [name for name in names if name not in lacking]

    def _counting_rows(
        self, table: str, days: DaySelection, names: list[str], wanted: dict[str, WantedValues]
    ) -> Iterator[list[Any]]:
        """Pages of the driver's rows. Each begins with `names`. Only the partitions in `wanted` are asked for."""
        is_dated = table in TIMED_BY
        selected = [*names, "version", "day"] if is_dated else [*names, "version"]
        query = f"SELECT {quoted(*selected)} FROM {self.keyspace[table]}"
        partition = KEYS[table].partition
        keys: list[tuple[object, ...]] = [()]
        if partition[0] in wanted:
            query += " WHERE " + " AND ".join(f"{name} = ?" for name in partition)
            values = set(wanted[partition[0]])
            if is_dated:
                keys = list(product(values, map(date_of, self._stored_days() if days is EVERY_DAY else days)))
            else:
                keys = list(product(values))
        elif days is not EVERY_DAY:
            query += " WHERE day = ?"
            keys = [(date_of(day),) for day in days]
        versions = self.transaction.rows
        for rows in self.keyspace.pages(query, keys):
            yield [r for r in rows if versions.counts(table, r.version, r.day.days_from_epoch if is_dated else None)]

    @override
    def write(self, table: str, frame: DataFrame, days: DaySelection = EVERY_DAY, *, append: bool = False) -> None:
        partition = KEYS[table].partition
        version = self.transaction.begin_write(table, days)
        extra = _extra_among(table, self._schema_to_write(table, frame, days))
        rows = frame.select(*SCHEMAS[table].names, *([packed(extra)] if extra else []))
        rows = rows.withColumns({**bucket_columns(table), "version": F.lit(version)})
        if table == "traversals":  # they come by vehicle, and would reach each partition a row at a time
            rows = rows.repartition(*partition)
        if table in ("raw", "seams"):  # the index comes first, since a failed write's rows are found through it
            # The seams add the vehicles that share an id, which cleaning has given ids of their own.
            indexed = rows if table == "raw" else rows.where(F.col("vehicle_id") != logged_id())
            self.access.write(indexed.select(*BY_VEHICLE_DAY).distinct().sortWithinPartitions("day"), VEHICLE_DAYS)
        self.access.write(rows.sortWithinPartitions(*partition), table)

        versions = self.transaction.rows
        versions.committed = version
        versions.extra_columns.pop(table, None)
        if extra:
            versions.extra_columns[table] = describe(extra)
        if not self.has(table):
            versions.floors[table] = {OTHER_DAYS: version}
        elif not append:
            versions.raise_floor(table, days, version)

    @property
    @override
    def needs_vacuum(self) -> bool:
        return any(self.transaction.rows.to_vacuum.values())

    @override
    def vacuum(self, spark: SparkSession) -> None:
        if self.transaction.has_older_readers():
            return
        versions = self.transaction.rows
        for table, days in versions.to_vacuum.items():
            if days:
                stored = self._stored_rows(spark, table, days)
                dead = stored.where(~versions.counting(table)) if self.has(table) else stored
                self._delete(table, dead.select(*KEYS[table].partition, "version"))
        if raw_days := versions.to_vacuum.get("raw"):
            self._vacuum_index(spark, raw_days)
        versions.to_vacuum = {}
        self.transaction.commit()

    def _vacuum_index(self, spark: SparkSession, days: DaySelection) -> None:
        """A vehicle that was forgotten must not live on in the index of vehicles and days."""
        kept = self._stored_rows(spark, "raw", days).select(logged_id().alias("logged_id"), "day").distinct()
        indexed = self._vehicle_days(spark, days).withColumn("logged_id", logged_id())
        self._delete(VEHICLE_DAYS, indexed.join(kept, ["logged_id", "day"], "left_anti").select(*BY_VEHICLE_DAY))

    def _delete(self, table: str, keys: DataFrame) -> None:
        condition = " AND ".join(f"{name} = ?" for name in keys.columns)
        work = partial(_delete_keys, self.access, f"DELETE FROM {self.keyspace[table]} WHERE {condition}")
        map_batches(keys.distinct(), work, pa.schema({"none": LONG})).collect()

    def _stored_rows(self, spark: SparkSession, table: str, days: DaySelection) -> DataFrame:
        """The rows of every version on those days."""
        names = dict.fromkeys([*KEYS[table].partition, *SCHEMAS[table].names, "version"])
        columns = self._stored_columns(table, [*names, EXTRA] if self._stored_schema(table) else list(names))
        if days is EVERY_DAY:
            return self.access.read(spark, table, columns)
        if KEYS[table].partition == BY_VEHICLE_DAY:
            keys = self._vehicle_days(spark, days)
        elif self.transaction.day_indexes.has(table):
            return self._on_days(self.access.read(spark, table, columns), days)
        else:
            dates = F.array(*(F.date_from_unix_date(F.lit(day)) for day in self._stored_days() if day in days))
            keys = self.read(spark, "segments").select("segment_id", F.explode(dates.cast("array<date>")).alias("day"))
            keys = keys.repartition("segment_id")  # or Spark reorders the joins, and scans the whole table
        # The connector turns a join on the whole partition key into one query for each partition.
        return keys.join(self.access.read(spark, table, columns, directJoinSetting="on"), list(KEYS[table].partition))

    def _on_days(self, indexed_rows: DataFrame, days: Collection[int]) -> DataFrame:
        """The connector gives Cassandra's index only a test for one date, so each day is a scan of its own."""
        stored = self._stored_days()
        chosen = sorted(day for day in stored if day in days)
        if not chosen or len(chosen) > max(MOST_INDEXED_SHARE * len(stored), 2):
            return indexed_rows.where(is_among(F.unix_date("day"), chosen))
        return reduce(DataFrame.union, (indexed_rows.where(F.col("day") == date_of(day)) for day in chosen))

    def _vehicle_days(self, spark: SparkSession, days: DaySelection) -> DataFrame:
        rows = self.access.read(spark, VEHICLE_DAYS, directJoinSetting="off")
        return rows if days is EVERY_DAY else rows.where(is_among(F.unix_date("day"), days))

    def _stored_days(self) -> set[int]:
        """The days with fixes, and the day before each, on which a bin may begin."""
        rows = self.keyspace.run(f"SELECT DISTINCT day FROM {self.keyspace[VEHICLE_DAYS]}")
        with_fixes = {row.day.days_from_epoch for row in rows}
        return with_fixes | {day - 1 for day in with_fixes}

    def _require(self, table: str) -> None:
        if not self.has(table):
            raise StoreError(f"The store {self.transaction.store_name} has no {table} table.")


def _extra_among(table: str, columns: pa.Schema) -> pa.Schema:
    return pa.schema([field for field in columns if field.name not in SCHEMAS[table].names])


def _as_array(values: list[Any], kind: pa.DataType) -> pa.Array:
    if pa.types.is_map(kind):  # Arrow does not know the driver's own type of map
        values = [None if value is None else dict(value) for value in values]
    return pa.array(values, kind)


def _delete_keys(access: Access, statement: str, batches: Batches) -> Batches:
    """Runs on an executor, and yields no rows."""
    with closing(Keyspace(access)) as keyspace:
        for batch in filter(len, batches):
            keyspace.run_many(statement, zip(*batch.to_pydict().values(), strict=True))
    return ()
