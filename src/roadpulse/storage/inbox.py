"""Live rows wait in a store's inbox until a writer drains it. Any process may add to the inbox at any time."""

import json
import time
import uuid
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple, Self

import pyarrow as pa

from roadpulse.core.channels import Channel
from roadpulse.core.schemas import SCHEMAS, SERIES
from roadpulse.core.widening import widened

TABLES = {"raw": SCHEMAS["raw"], "rejects": SCHEMAS["rejects"], "readings": SERIES}


class InboxBatch(NamedTuple):
    """The rows of some messages, with the channels and the time zone that they were read with."""

    raw: pa.Table
    rejects: pa.Table
    readings: pa.Table
    channels: list[Channel]
    zone: str

    @classmethod
    def of(cls, parts: Iterable[Mapping[str, object]], channels: Iterable[Channel], zone: str) -> Self:
        """One batch from parts that each hold some of the three tables, by name."""
        pieces = {name: [schema.empty_table()] for name, schema in TABLES.items()}
        for part in parts:
            for name in part.keys() & TABLES.keys():
                pieces[name].append(part[name])
        raw, rejects, readings = (pa.concat_tables(pieces[name]).combine_chunks() for name in TABLES)
        distinct_channels = list(dict.fromkeys(channels))
        return cls(raw, rejects, readings, distinct_channels, zone)

    @property
    def tables(self) -> dict[str, pa.Table]:
        """The three tables by name."""
        return {"raw": self.raw, "rejects": self.rejects, "readings": self.readings}

    def to_bytes(self) -> bytes:
        """An Arrow stream for each table, one after the other. The rest travels in the schemas' metadata."""
        sink = pa.BufferOutputStream()
        metadata = {"about": json.dumps({"channels": self.channels, "zone": self.zone})}
        options = pa.ipc.IpcWriteOptions(compression="zstd", use_threads=False)
        for table in self.tables.values():
            with pa.ipc.new_stream(sink, table.schema.with_metadata(metadata), options=options) as stream:
                stream.write_table(table)
        return sink.getvalue().to_pybytes()

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        """The batch that `to_bytes` wrote."""
        source = pa.BufferReader(content)
        tables = [pa.ipc.open_stream(source).read_all() for _ in TABLES]
        about = json.loads(tables[0].schema.metadata[b"about"])
        raw, rejects, readings = map(widened, tables, TABLES.values())
        return cls(raw, rejects, readings, [Channel(*channel) for channel in about["channels"]], about["zone"])


class Inbox(ABC):
    """Batches of live rows, each under a name that sorts by its time of arrival."""

    def post(self, batch: InboxBatch) -> None:
        """Add a batch. It is durable once this returns."""
        self.put(f"{time.time_ns():020}-{uuid.uuid4().hex}", batch.to_bytes())

    @abstractmethod
    def put(self, name: str, content: bytes) -> None:
        """Add or replace the batch of that name."""

    @abstractmethod
    def names(self) -> Sequence[str]:
        """The names of the batches that wait, the oldest first."""

    @abstractmethod
    def get(self, name: str) -> bytes | None:
        """The batch's bytes, or None if another process has drained it."""

    @abstractmethod
    def drop(self, names: Collection[str]) -> None:
        """Delete batches whose rows are stored."""
