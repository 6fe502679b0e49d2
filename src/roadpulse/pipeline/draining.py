"""Drain the inbox: move its batches into `raw`, `rejects` and the series, without Spark.

A step that is cut short is safe to take again, and a message that was sent twice is stored once. For that, a group of
batches is first counted in the manifest, then stored, and only then dropped from the inbox.
"""

import logging
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from roadpulse.core.days import days_in
from roadpulse.core.errors import StoreError
from roadpulse.readers.forgotten import Forgotten
from roadpulse.storage.base import Store
from roadpulse.storage.inbox import InboxBatch
from roadpulse.storage.manifest import Manifest

log = logging.getLogger(__name__)
ROWS_AT_A_TIME = 100_000


def has_waiting_batches(store: Store) -> bool:
    """Whether the store has an inbox with something in it."""
    return store.live is not None and bool(store.live.inbox.names())


def drain_inbox(store: Store, manifest: Manifest) -> set[int]:
    """For a writer that holds the store and has written nothing yet. Returns the UTC days that got rows."""
    waiting = store.require_live().inbox.names()
    counted = set(manifest.counted_batches)
    days: set[int] = set()
    # Those that were counted go first, or a second copy of one of their rows would be counted again.
    for group in read_groups(store, [name for name in waiting if name in counted]):
        days |= _drain_group(store, manifest, group, is_counted=True)
    for group in read_groups(store, [name for name in waiting if name not in counted]):
        days |= _drain_group(store, manifest, group, is_counted=False)
    return days


def read_groups(store: Store, names: Sequence[str]) -> Iterator[dict[str, InboxBatch]]:
    """The named batches of the inbox, in groups that fit in memory."""
    group: dict[str, InboxBatch] = {}
    rows = 0
    for name in names:
        content = store.require_live().inbox.get(name)
        if not content:
            continue
        try:
            group[name] = InboxBatch.from_bytes(content)
        except (pa.ArrowException, OSError):
            raise StoreError(f"{name} in the inbox of {store.name} is damaged; remove it to go on.") from None
        rows += sum(map(len, group[name].tables.values()))
        if rows >= ROWS_AT_A_TIME:
            yield group
            group, rows = {}, 0
    if group:
        yield group


def join_batches(group: dict[str, InboxBatch]) -> InboxBatch:
    """A group as one batch."""
    batches = group.values()
    channels = (channel for batch in batches for channel in batch.channels)
    zone = max(batch.zone for batch in batches)  # any zone rather than none
    return InboxBatch.of((batch.tables for batch in batches), channels, zone)


def without_forgotten(batch: InboxBatch, manifest: Manifest) -> InboxBatch:
    """The batch without what the store was told to forget."""
    if not manifest.forgets:
        return batch
    forgotten = Forgotten.of(manifest.forgets)
    return batch._replace(
        raw=forgotten.without_rows(batch.raw, "vehicle_id"),
        rejects=forgotten.without_rejects(batch.rejects),
        readings=forgotten.without_rows(batch.readings, "device_id"),
    )


def _drain_group(store: Store, manifest: Manifest, group: dict[str, InboxBatch], *, is_counted: bool) -> set[int]:
    live = store.require_live()
    batch = without_forgotten(join_batches(group), manifest)
    if len(batch.readings):
        live.series.add(batch.readings)
    raw = live.missing("raw", _without_repeats(batch.raw))
    rejects = live.missing("rejects", _without_repeats(batch.rejects))
    days = set(np.unique(days_in(raw["time"])).tolist())
    if not is_counted:
        _count(manifest, batch._replace(raw=raw, rejects=rejects), days)
        manifest.counted_batches = list(group)
        store.commit(manifest)
    live.insert("raw", raw)
    live.insert("rejects", rejects)
    live.inbox.drop(list(group))
    log.debug("Drained %d batches: %d fixes and %d rejects are new.", len(group), len(raw), len(rejects))
    return days


def _without_repeats(rows: pa.Table) -> pa.Table:
    """A message's `row` is a hash of its content."""
    _, first_of_each = np.unique(rows["row"].to_numpy(), return_index=True)
    return rows.take(np.sort(first_of_each))


def _count(manifest: Manifest, new: InboxBatch, days: set[int]) -> None:
    rows = Counter(manifest.ingested.rows) + Counter(new.rejects["reason"].to_pylist()) + Counter(kept=len(new.raw))
    manifest.record_raw_change(dict(rows), days, is_live=True)
    manifest.timezone = manifest.timezone or new.zone or None
    manifest.add_channels([channel for channel in new.channels if channel.name not in manifest.channels])
    if new.raw["readings"].null_count < len(new.raw):
        manifest.note_road_readings(days, is_live=True)
