"""The inbox as a Cassandra table."""

from collections.abc import Collection, Sequence

from typing_extensions import override

from roadpulse.storage.cassandra.keyspace import Keyspace
from roadpulse.storage.inbox import Inbox


class CassandraInbox(Inbox):
    """Each batch has a partition of its own, as a queue in one partition would fill with tombstones."""

    def __init__(self, keyspace: Keyspace, name: str) -> None:
        self.keyspace = keyspace
        self.name = name
        self.table = keyspace[name]

    @override
    def put(self, name: str, content: bytes) -> None:
        self.keyspace.run(f"INSERT INTO {self.table} (name, content) VALUES (?, ?)", name, content)

    @override
    def names(self) -> Sequence[str]:
        if not self.keyspace.has(self.name):
            return []
        rows = self.keyspace.run(f"SELECT DISTINCT name FROM {self.table}")
        return sorted(row[0] for row in rows)

    @override
    def get(self, name: str) -> bytes | None:
        row = self.keyspace.run(f"SELECT content FROM {self.table} WHERE name = ?", name).one()
        return row[0] if row else None

    @override
    def drop(self, names: Collection[str]) -> None:
        self.keyspace.run_many(f"DELETE FROM {self.table} WHERE name = ?", ((name,) for name in names))
