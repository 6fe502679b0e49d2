"""Move parcels from the inbox into `raw`, `rejects` and the readings, without Spark. A step that is cut short is safe
to take again, and a message that was sent twice is stored once."""

import threading
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress

import numpy as np
import pyarrow as pa

from roadpulse.days import days_in
from roadpulse.errors import RoadpulseError, StoreBusyError
from roadpulse.pipeline.ledger import Ledger
from roadpulse.settings import Settings
from roadpulse.stores import open_store
from roadpulse.stores.base import Store
from roadpulse.stores.inbox import Parcel

ROWS_AT_A_TIME = 100_000
PAUSE_S = 1.0


def fold(store: Store, ledger: Ledger, has_readings_in: set[str] | None = None) -> None:
    """For a writer that holds the store and has written nothing yet."""
    waiting, counted = store.inbox.names(), set(ledger.notes.get("counted", ()))
    if not waiting:
        return
    # Those that were counted go first, or their rows would be counted again in a copy.
    for is_counted in (True, False):
        for names, parcel in _gathered(store, [name for name in waiting if (name in counted) == is_counted]):
            if len(parcel.readings) and not set(names) <= (has_readings_in or set()):
                store.series.add(parcel.readings)
            new = {table: store.missing(table, _once(getattr(parcel, table))) for table in ("raw", "rejects")}
            if not is_counted:
                _count(ledger, parcel, **new)
                ledger.notes["counted"] = names
                store.commit(ledger.to_commit())
            for table, rows in new.items():
                store.insert(table, rows)
            store.inbox.drop(names)


class Folder:
    """Folds beside a listener or a server. While a run holds the store only the readings go in; the rest waits."""

    def __init__(self, store: Store, tell: Callable[[str], None]) -> None:
        self.store, self.tell, self.has_readings_in = store, tell, set[str]()

    def step(self) -> None:
        waiting = self.store.inbox.names()
        self.has_readings_in &= set(waiting)
        for names, parcel in _gathered(self.store, [name for name in waiting if name not in self.has_readings_in]):
            if len(parcel.readings):
                self.store.series.add(parcel.readings)
            self.has_readings_in |= set(names)
        if waiting:
            with suppress(StoreBusyError), self.store.writing(brief=True):
                fold(self.store, Ledger(self.store.notes(), self.store.name), self.has_readings_in)

    def keep_on(self, stopped: threading.Event) -> None:
        said, is_last = "", False
        while not is_last:
            is_last = stopped.wait(PAUSE_S)
            try:
                self.step()
                said = ""
            except (RoadpulseError, OSError) as problem:
                if said != str(problem):
                    self.tell(f"Stored messages wait in the inbox: {problem}")
                said = str(problem)


@contextmanager
def folding(settings: Settings, tell: Callable[[str], None]) -> Iterator[None]:
    """In the background, and once more on leaving."""
    stopped = threading.Event()
    with closing(open_store(settings)) as store:
        thread = threading.Thread(target=Folder(store, tell).keep_on, args=(stopped,), daemon=True)
        thread.start()
        try:
            yield
        finally:
            stopped.set()
            thread.join()


def open_for_live_rows(store: Store) -> Ledger:
    """Make the store if there is none."""
    if not store.notes(pin=False):
        with store.writing(brief=True):
            store.commit(Ledger(store.notes(), store.name).to_commit())
    store.make_room_for_live_rows()
    return Ledger(store.notes(pin=False), store.name)


def _gathered(store: Store, names: Sequence[str]) -> Iterator[tuple[list[str], Parcel]]:
    parcels: dict[str, Parcel] = {}
    rows = 0
    for name in names:
        if content := store.inbox.get(name):
            parcels[name] = Parcel.from_bytes(content)
            rows += sum(map(len, parcels[name][:3]))
        if parcels and (rows >= ROWS_AT_A_TIME or name == names[-1]):
            channels, zone = (c for p in parcels.values() for c in p.channels), max(p.zone for p in parcels.values())
            yield list(parcels), Parcel.of((parcel._asdict() for parcel in parcels.values()), channels, zone)
            parcels, rows = {}, 0


def _once(rows: pa.Table) -> pa.Table:
    return rows.take(np.sort(np.unique(rows["row"].to_numpy(), return_index=True)[1]))


def _count(ledger: Ledger, parcel: Parcel, raw: pa.Table, rejects: pa.Table) -> None:
    before, days = ledger.facts("ingest"), set(np.unique(days_in(raw["time"])).tolist())
    rows = Counter(before.get("rows", {})) + Counter(rejects["reason"].to_pylist()) + Counter(kept=len(raw))
    ledger.record("ingest", days, sources=before.get("sources", 0), rows=dict(rows))
    ledger.notes["timezone"] = ledger.timezone or parcel.zone or None
    known = ledger.notes["channels"]
    ledger.declare([channel for channel in parcel.channels if channel.name not in known])
    if raw["readings"].null_count < len(raw):
        ledger.note_road_readings(days)
