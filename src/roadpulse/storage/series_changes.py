"""A run's change to the series, which happens only if the run commits.

Live messages and the roll-up write to the series at any time, so it cannot be swapped in like a table. A run therefore
stages its readings and names them in the manifest that it commits. It carries the change out after that. Doing so twice
does no harm, so if the run dies there, whoever comes next starts over.
"""

import time
import uuid
from collections.abc import Iterable
from contextlib import suppress

import pyarrow as pa
import pyarrow.parquet as pq

from roadpulse.core.errors import StoreError
from roadpulse.core.schemas import SERIES
from roadpulse.storage.base import LiveStore, Store
from roadpulse.storage.manifest import Manifest

BATCH_READINGS = 100_000  # so that a batch fits into one of Cassandra's writes
READINGS_AT_A_TIME = 2_000_000


def stage_readings(live: LiveStore, readings: pa.Table) -> list[str]:
    """Store rows of SERIES where no reader looks. Returns the names of their batches."""
    names = []
    for first in range(0, len(readings), BATCH_READINGS):
        content = pa.BufferOutputStream()
        pq.write_table(readings.slice(first, BATCH_READINGS), content, compression="zstd")
        names.append(f"{time.time_ns():020}-{uuid.uuid4().hex}")
        live.staged_readings.put(names[-1], content.getvalue().to_pybytes())
    return names


def add_staged(live: LiveStore, names: Iterable[str]) -> None:
    """Add the readings of these staged batches to the series."""
    held: list[pa.Table] = []
    for name in names:
        content = live.staged_readings.get(name)
        if content is None:
            raise StoreError(f"The store has lost its staged readings {name}.")
        held.append(pq.read_table(pa.BufferReader(content), schema=SERIES))
        if sum(map(len, held)) >= READINGS_AT_A_TIME:
            live.series.add(pa.concat_tables(held))
            held.clear()
    if held:
        live.series.add(pa.concat_tables(held))


def begin_change(store: Store, manifest: Manifest) -> None:
    """Remove the readings that the committed change replaces."""
    if manifest.series_change.removed:
        store.require_live().series.remove(sources=manifest.series_change.removed)


def end_change(store: Store, manifest: Manifest) -> None:
    """Commit that the change is done, and delete all staged readings, even those of a run that failed."""
    if manifest.series_change:
        manifest.series_change.removed.clear()
        manifest.series_change.batches.clear()
        store.commit(manifest)
    if store.live and (names := store.live.staged_readings.names()):
        store.live.staged_readings.drop(names)


def finish_change(store: Store, manifest: Manifest) -> None:
    """Carry out the committed change in this process. The caller holds the store, and has nothing uncommitted."""
    begin_change(store, manifest)
    if manifest.series_change.batches:
        add_staged(store.require_live(), manifest.series_change.batches)
    end_change(store, manifest)


def finish_abandoned_change(store: Store) -> None:
    """For a reader: finish the change of a run that died. One that lives still holds the store, and is left to it."""
    with suppress(StoreError), store.writing(brief=True):
        finish_change(store, store.manifest())
