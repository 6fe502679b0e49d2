"""The pipeline's notes in a store: what each layer holds, and which layers an earlier one has outdated."""

from collections.abc import Sequence
from typing import Any

from roadpulse.errors import StoreError

NEEDS = {
    "roads": (), "ingest": (), "clean": ("ingest",), "tours": ("clean",), "route": ("tours", "roads"),
    "pivot": ("route",), "report": ("pivot",), "export": ("pivot",),
}  # fmt: skip


class Ledger:
    def __init__(self, notes: dict[str, Any], store_name: str) -> None:
        self.store_name = store_name
        self.reload(notes)
        # Of this run alone, and not stored.
        self.seconds: dict[str, float] = {}
        self.report: dict[str, Any] = {}

    def reload(self, notes: dict[str, Any]) -> None:
        self.notes: dict[str, Any] = {"layers": {}, "timezone": None} | notes

    @property
    def timezone(self) -> str | None:
        return self.notes["timezone"]

    @timezone.setter
    def timezone(self, zone: str) -> None:
        self.notes["timezone"] = zone

    def facts(self, layer: str) -> dict[str, Any]:
        """Empty if the layer has not run since what it is made from last changed."""
        return self.notes["layers"].get(layer, {})

    def record(self, layer: str, **facts: Any) -> None:
        self._outdate(layer)
        self.notes["layers"][layer] = facts

    def check_ready(self, jobs: Sequence[str]) -> None:
        """Name the earliest layer that these jobs need and the store lacks."""
        for job in jobs:
            for needed in NEEDS[job]:
                if needed not in jobs and not self.facts(needed):
                    self.check_ready([needed])
                    if needed == "ingest":
                        raise StoreError(
                            f"There is no store with rows at {self.store_name}; give it input files first."
                        )
                    raise StoreError(
                        f"{self.store_name} has no current {needed} layer; run `roadpulse {needed}` first."
                    )

    def _outdate(self, layer: str) -> None:
        for later, needs in NEEDS.items():
            if layer in needs:
                self.notes["layers"].pop(later, None)
                self._outdate(later)
