"""Keep the inbox empty beside a listener or a server."""

import threading
from collections.abc import Callable

from roadpulse.core.errors import StoreBusyError
from roadpulse.pipeline.draining import drain_inbox, join_batches, read_groups, without_forgotten
from roadpulse.storage.base import Store
from roadpulse.storage.inbox import InboxBatch

PAUSE_S = 1.0


class Drainer:
    """While a run holds the store, only the readings go in, as the series need no lock. The fixes wait."""

    def __init__(self, store: Store, tell: Callable[[str], None]) -> None:
        self.store = store
        self.live = store.require_live()
        self.tell = tell
        self.without_readings: set[str] = set()  # the batches that wait, and whose readings are stored

    def step(self) -> None:
        """Drain what waits now."""
        waiting = self.live.inbox.names()
        self.without_readings &= set(waiting)
        if not waiting:
            return
        try:
            with self.store.writing(brief=True):
                drain_inbox(self.store, self.store.manifest())
        except StoreBusyError:
            for group in read_groups(self.store, [name for name in waiting if name not in self.without_readings]):
                self._move_readings(group)

    def run_until(self, stopped: threading.Event) -> None:
        """Take a step every second, and a last one when `stopped` is set. A fault is told once, and tried again."""
        last_problem = ""
        is_last_step = False
        while not is_last_step:
            is_last_step = stopped.wait(PAUSE_S)
            try:
                self.step()
                last_problem = ""
            except Exception as problem:
                if str(problem) != last_problem:
                    self.tell(f"Stored messages wait in the inbox: {problem}")
                last_problem = str(problem)

    def _move_readings(self, group: dict[str, InboxBatch]) -> None:
        """They leave their batches, or they would count twice if they expired before the rest is drained."""
        readings = without_forgotten(join_batches(group), self.store.manifest(pin=False)).readings
        if len(readings):
            self.live.series.add(readings)
        for name, batch in group.items():
            if len(batch.readings):
                self.live.inbox.put(name, batch._replace(readings=readings[:0]).to_bytes())
        self.without_readings |= group.keys()
