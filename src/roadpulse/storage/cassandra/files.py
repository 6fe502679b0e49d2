"""A keyspace's files, in chunks of a megabyte. Each host keeps the files that it has read in its cache."""

from itertools import count
from pathlib import Path

from typing_extensions import override

from roadpulse.core.cache import cache_folder
from roadpulse.core.errors import StoreError
from roadpulse.core.files import replacing
from roadpulse.storage.base import FileStore
from roadpulse.storage.cassandra.schema import FILES
from roadpulse.storage.cassandra.transaction import Transaction

CHUNK_BYTES = 1 << 20


class CassandraFiles(FileStore):
    """A file's last chunk is always short, and may be empty, so that a lost one shows."""

    def __init__(self, transaction: Transaction) -> None:
        self.transaction = transaction
        self.keyspace = transaction.keyspace
        self.table = transaction.keyspace[FILES]

    @override
    def put(self, name: str, file: Path) -> None:
        self.transaction.begin_file(name)
        query = f"INSERT INTO {self.table} (name, chunk, content) VALUES (?, ?, ?)"
        with file.open("rb") as content:
            for chunk in range(file.stat().st_size // CHUNK_BYTES + 1):
                self.keyspace.run(query, name, chunk, content.read(CHUNK_BYTES))

    @override
    def get(self, name: str) -> Path:
        file = cache_folder("files") / name
        if file.exists():
            return file
        query = f"SELECT content FROM {self.table} WHERE name = ? AND chunk = ?"
        with replacing(file) as draft, draft.open("wb") as output:
            for chunk in count():
                row = self.keyspace.run(query, name, chunk).one()
                if not row:
                    raise StoreError(f"The store {self.transaction.store_name} has lost its file {name}.")
                output.write(row.content)
                if len(row.content) < CHUNK_BYTES:
                    break
        return file

    @override
    def drop_copy(self, name: str) -> None:
        (cache_folder("files") / name).unlink(missing_ok=True)

    def keep_only(self, names: set[str]) -> None:
        """Delete all other files, and commit that they are gone."""
        unneeded = set(self.transaction.rows.files) - names
        for name in unneeded:
            self._delete(name)
            self.transaction.rows.files.remove(name)
        if unneeded:
            self.transaction.commit()

    def _delete(self, name: str) -> None:
        keys: list[tuple[str, int]] = []
        while self.keyspace.run(f"SELECT chunk FROM {self.table} WHERE name = ? AND chunk = ?", name, len(keys)):
            keys.append((name, len(keys)))
        self.keyspace.run_many(f"DELETE FROM {self.table} WHERE name = ? AND chunk = ?", keys)
        self.drop_copy(name)
