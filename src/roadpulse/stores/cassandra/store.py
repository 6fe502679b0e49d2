"""Every row carries the version that wrote it, and the manifest says which versions of each table are live.

A commit changes only the manifest, so readers see all of a run or none of it. Rows of other versions are then deleted.
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from typing import Any

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_schema

from roadpulse.errors import ServerError, SettingsError, StoreError
from roadpulse.settings import Settings
from roadpulse.stores.base import FORMAT, Notes, Store
from roadpulse.stores.cassandra.cluster import Access, parse_address
from roadpulse.stores.cassandra.leases import ROW, ReaderLease, WriterLease
from roadpulse.stores.cassandra.schema import (
    BY_VEHICLE_DAY,
    KEYS,
    META,
    READERS,
    VEHICLE_DAYS,
    bucket_columns,
    quoted,
    table_statements,
)  # fmt: skip
from roadpulse.tables import SCHEMAS, TIMED_BY
from roadpulse.window import Window

MOST_REPLICAS = 3


class CassandraStore(Store):
    keeps_days_together = True
    needs_connector = True

    def __init__(self, settings: Settings) -> None:
        self.access = Access.of(parse_address(str(settings.store), with_table=False), settings)
        self.name, self.keyspace = str(settings.store), self.access.address.keyspace
        self.replication = settings.cassandra_replication
        self.manifest: dict[str, Any] = {}
        self.staged: dict[str, list[int]] = {}
        self.writer: WriterLease | None = None
        self.reader: ReaderLease | None = None
        self.spark: SparkSession | None = None

    @cached_property
    def session(self) -> Any:
        return self.access.connect()

    def close(self) -> None:
        self._stop_reading()
        if "session" in vars(self):
            vars(self).pop("session").cluster.shutdown()

    def notes(self) -> Notes:
        """Also pins what the notes describe, for the reads that follow."""
        from cassandra import Unauthorized  # noqa: PLC0415 - an extra

        with self._errors_named():
            self._stop_reading()
            self.manifest = self._load_manifest()
            while self.manifest["live"] and not self.writer:
                versions = {version for live in self.manifest["live"].values() for version in live}
                with suppress(Unauthorized):
                    self.reader = ReaderLease(self.session, self._table(READERS), versions)
                earlier, self.manifest = self.manifest, self._load_manifest()
                if earlier["live"] == self.manifest["live"]:
                    break
                self._stop_reading()
        return json.loads(json.dumps(self.manifest["notes"]))

    def read(self, spark: SparkSession, table: str, window: Window | None = None) -> DataFrame:
        self.spark = spark
        if window and "day" in KEYS[table].partition:
            # The connector turns a join on the whole partition key into one query for each partition.
            rows = self._partitions(spark, table, window).join(
                self.access.read(spark, table, directJoinSetting="on"), list(KEYS[table].partition)
            )
        else:
            rows = self.access.read(spark, table)
        rows = rows.where(F.col("version").isin(self._versions(table))).select(*SCHEMAS[table].names)
        return rows.where(window.holds(TIMED_BY[table])) if window else rows

    def read_small(self, table: str) -> pa.Table:
        schema, versions = SCHEMAS[table], self._versions(table)
        with self._errors_named():
            rows = self.session.execute(f"SELECT version, {quoted(*schema.names)} FROM {self._table(table)}")
            return pa.Table.from_pylist(
                [dict(zip(schema.names, row[1:], strict=True)) for row in rows if row[0] in versions], schema
            )

    @contextmanager
    def writing(self) -> Iterator[None]:
        with self._errors_named():
            self._stop_reading()
            self._load_manifest()
            self._create_schema()
            self.writer = WriterLease(self.session, self._table(META), self.name)
        try:
            self.notes()
            yield
        finally:
            self.staged.clear()
            self.writer.release()
            self.writer = None

    def write(self, table: str, frame: DataFrame, *, append: bool = False) -> None:
        self.spark = frame.sparkSession
        version = self.manifest["last_version"] = self.manifest["last_version"] + 1
        self.manifest["written"].setdefault(table, []).append(version)
        self._save_manifest()
        key = KEYS[table]
        rows = frame.select(*SCHEMAS[table].names).withColumns({**bucket_columns(table), "version": F.lit(version)})
        if table == "traversals":  # they come by vehicle, and would reach each partition a row at a time
            rows = rows.repartition(*key.partition)
        self.access.write(rows.sortWithinPartitions(*key.partition), table)
        if table == "raw":
            self.access.write(rows.select(*BY_VEHICLE_DAY).distinct().sortWithinPartitions("day"), VEHICLE_DAYS)
        earlier = self.staged.get(table, self.manifest["live"].get(table, []))
        self.staged[table] = [*earlier, version] if append else [version]

    def commit(self, notes: Notes) -> None:
        self.manifest |= {"notes": notes, "live": self.manifest["live"] | self.staged}
        self._save_manifest()
        self.staged.clear()
        if self.spark:
            self._sweep(self.spark)

    def _sweep(self, spark: SparkSession) -> None:
        """Delete replaced and abandoned versions. Those that a reader still uses wait for the next commit."""
        with self._errors_named():
            readers = self.session.execute(f"SELECT versions FROM {self._table(READERS)} WHERE id = '{ROW}'")
        in_use = {version for reader in readers for version in reader.versions}
        for table, written in self.manifest["written"].items():
            if dead := set(written) - set(self.manifest["live"].get(table, ())) - in_use:
                key = [*KEYS[table].partition, "version"]
                doomed = self.access.read(spark, table).where(F.col("version").isin(sorted(dead))).select(*key)
                statement = f"DELETE FROM {self._table(table)} WHERE {' AND '.join(f'{name} = ?' for name in key)}"
                done = from_arrow_schema(pa.schema({"deleted": pa.int64()}))
                doomed.distinct().mapInArrow(partial(_delete, self.access, statement), done).collect()
                written[:] = sorted(set(written) - dead)
                self._save_manifest()

    def _partitions(self, spark: SparkSession, table: str, window: Window) -> DataFrame:
        """The keys of the window's days."""
        days = self.access.read(spark, VEHICLE_DAYS, directJoinSetting="off")
        days = days.where(F.unix_date("day").between(*window.utc_days()))
        if KEYS[table].partition == BY_VEHICLE_DAY:
            return days
        keys = self.read(spark, "segments").select("segment_id").crossJoin(days.select("day").distinct())
        return keys.repartition("segment_id")  # or Spark reorders the joins, and scans the whole table

    def _versions(self, table: str) -> list[int]:
        if versions := self.staged.get(table) or self.manifest["live"].get(table):
            return versions
        raise StoreError(f"The store {self.name} has no {table} table.")

    def _load_manifest(self) -> dict[str, Any]:
        row = None
        if META in self._existing_tables():
            row = self.session.execute(f"SELECT manifest FROM {self._table(META)} WHERE id = '{ROW}'").one()
        if not row or not row.manifest:
            return {"format": FORMAT, "notes": {}, "live": {}, "written": {}, "last_version": 0}
        manifest = json.loads(row.manifest)
        self.check_format(manifest["format"])
        return manifest

    def _save_manifest(self) -> None:
        if not self.writer:
            raise RuntimeError("the store is not held for writing")
        with self._errors_named():
            self.writer.save(json.dumps(self.manifest))

    def _create_schema(self) -> None:
        existing, statements = self._existing_tables(), dict(table_statements(self.keyspace))
        if META not in existing and (taken := existing & statements.keys()):
            raise StoreError(
                f"{self.name} is not a store and has a table {min(taken)} of its own; name another keyspace."
            )
        if self.keyspace not in self.session.cluster.metadata.keyspaces:
            replication = {"class": "NetworkTopologyStrategy", **self._replicas()}
            self.session.execute(
                f'CREATE KEYSPACE IF NOT EXISTS "{self.keyspace}" WITH replication = %s', (replication,)
            )
        for table, statement in statements.items():
            if table not in existing:
                self.session.execute(statement)

    def _replicas(self) -> dict[str, str]:
        """For each datacenter. By default as many as are usual and as the local one can hold."""
        local = self.access.datacenter or self.session.execute("SELECT data_center FROM system.local").one()[0]
        nodes = sum(host.datacenter == local for host in self.session.cluster.metadata.all_hosts())
        wanted = self.replication or str(min(nodes, MOST_REPLICAS))
        pairs = [part.strip().rpartition(":") for part in wanted.split(",")]
        if not all(count.isdigit() and int(count) for _, _, count in pairs):
            raise SettingsError(
                f"--cassandra-replication: {wanted!r} is neither a number nor a list such as dc1:3,dc2:3."
            )
        return {datacenter or local: count for datacenter, _, count in pairs}

    def _existing_tables(self) -> set[str]:
        query = "SELECT table_name FROM system_schema.tables WHERE keyspace_name = %s"
        return {row.table_name for row in self.session.execute(query, (self.keyspace,))}

    def _table(self, table: str) -> str:
        return f'"{self.keyspace}".{table}'

    def _stop_reading(self) -> None:
        if self.reader:
            self.reader.release()
            self.reader = None

    @contextmanager
    def _errors_named(self) -> Iterator[None]:
        self.session  # noqa: B018 - names a missing driver before it is imported here
        from cassandra import DriverException, cluster, protocol  # noqa: PLC0415 - an extra

        try:
            yield
        except (DriverException, cluster.NoHostAvailable, protocol.ErrorMessage) as problem:
            raise ServerError(f"{self.access.name} failed a request: {' '.join(str(problem).split())[:300]}") from None


def _delete(access: Access, statement: str, batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    from cassandra.concurrent import execute_concurrent_with_args  # noqa: PLC0415 - an extra

    session = access.connect()
    try:
        prepared = session.prepare(statement)
        for batch in batches:
            keys = list(zip(*(column.to_pylist() for column in batch.columns), strict=True))
            execute_concurrent_with_args(session, prepared, keys, concurrency=64)
            yield pa.record_batch({"deleted": [len(keys)]})
    finally:
        session.cluster.shutdown()
