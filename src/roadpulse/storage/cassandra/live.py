"""A keyspace's live data: the inbox, the series, and rows that go into `raw` and `rejects` without Spark."""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc
from typing_extensions import override

from roadpulse.core.days import date_of, days_in, split_by
from roadpulse.core.schemas import LONG
from roadpulse.storage.base import LiveStore
from roadpulse.storage.cassandra.inbox import CassandraInbox
from roadpulse.storage.cassandra.row_versions import OTHER_DAYS
from roadpulse.storage.cassandra.schema import BLOCK_ROWS, BY_VEHICLE_DAY, INBOX, STAGED_READINGS, VEHICLE_DAYS
from roadpulse.storage.cassandra.series import CassandraSeries, create_live_tables
from roadpulse.storage.cassandra.transaction import Transaction


class CassandraLive(LiveStore):
    """A live row gets the version of its day's floor. So it counts at once, and writing it again changes nothing."""

    def __init__(self, transaction: Transaction) -> None:
        self.transaction = transaction
        self.keyspace = transaction.keyspace
        self.inbox = CassandraInbox(self.keyspace, INBOX)
        self.staged_readings = CassandraInbox(self.keyspace, STAGED_READINGS)
        self.series = CassandraSeries(self.keyspace)

    @override
    def prepare(self) -> None:
        create_live_tables(self.keyspace)

    @override
    def missing(self, table: str, rows: pa.Table) -> pa.Table:
        if not len(rows) or table not in self.transaction.rows.floors:
            return rows
        condition, keys = self._where_raw_would_be(rows) if table == "raw" else self._where_rejects_would_be(rows)
        pages = self.keyspace.pages(f"SELECT row FROM {self.keyspace[table]} WHERE {condition}", keys)
        known = pa.array([row[0] for page in pages for row in page], LONG)
        return rows.filter(~pc.field("row").isin(known))

    def _where_raw_would_be(self, rows: pa.Table) -> tuple[str, list[Sequence[object]]]:
        by_day = rows.append_column("day", [days_in(rows["time"])]).group_by(BY_VEHICLE_DAY)
        keys: list[Sequence[object]] = []
        for span in by_day.aggregate([("time", "min"), ("time", "max")]).to_pylist():
            version = self.transaction.rows.floor("raw", span["day"])
            keys.append((span["vehicle_id"], date_of(span["day"]), version, span["time_min"], span["time_max"]))
        return "vehicle_id = ? AND day = ? AND version = ? AND time >= ? AND time <= ?", keys

    def _where_rejects_would_be(self, rows: pa.Table) -> tuple[str, list[Sequence[object]]]:
        version = self.transaction.rows.floor("rejects")
        ids = zip(rows["source_id"].to_pylist(), rows["row"].to_pylist(), strict=True)
        keys: list[Sequence[object]] = [(source, row // BLOCK_ROWS, version, row) for source, row in ids]
        return "source_id = ? AND block = ? AND version = ? AND row = ?", keys

    @override
    def insert(self, table: str, rows: pa.Table) -> None:
        versions = self.transaction.rows
        if table not in versions.floors:
            versions.committed = self.transaction.begin_write(table, ())
            versions.floors[table] = {OTHER_DAYS: versions.committed}
            self.transaction.commit()
        if table == "raw":
            for day, own in split_by(days_in(rows["time"]), rows):
                vehicles = pa.table({"vehicle_id": pc.unique(own["vehicle_id"])})
                self.keyspace.insert(VEHICLE_DAYS, vehicles, [], day=date_of(day))
                self.keyspace.insert(table, own, ["vehicle_id"], version=versions.floor(table, day), day=date_of(day))
        else:
            for block, own in split_by(rows["row"].to_numpy() // BLOCK_ROWS, rows):
                self.keyspace.insert(table, own, ["source_id"], version=versions.floor(table), block=block)
