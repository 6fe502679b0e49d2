"""The numbered versions of a store's result, and which of them the servers answer from.

Each run of `measure` adds a version and switches to it. A rollback is one more switch, to an earlier version. Switches
are numbered too, so that the feed of changes can go on counting upward through a rollback.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

from roadpulse.core.stages import ROADS

KEPT_SWITCHES = 10


@dataclass(frozen=True)
class PageSettings:
    """The settings that a page was drawn with, under their names in Settings."""

    min_vehicles: int
    units: str
    basemap: str


@dataclass(frozen=True)
class Withheld:
    """How many cells there are, and how many of them are withheld under `min_vehicles`."""

    min_vehicles: int
    cells: int
    withheld_cells: int
    why_empty: str | None = None  # if no speed at all is left


@dataclass(frozen=True, kw_only=True)
class Version:
    """One result as the server needs it. Its files are named after their content, and never change."""

    number: int
    made: str  # ISO 8601, in UTC
    map_digest: str
    roads_version: int = ROADS.version  # of the stage that cut the map into segments
    timezone: str
    weekend: str
    holidays: str | None = None
    threshold_s: float
    speeds_file: str
    page_file: str
    map_file: str
    page_settings: PageSettings
    withheld: Withheld  # of the page's road-hours

    def has_same_segments(self, other: "Version") -> bool:
        """Whether both were made on the same map, cut in the same way."""
        return (self.map_digest, self.roads_version) == (other.map_digest, other.roads_version)

    def files(self) -> list[str]:
        """The names of the stored files that this version needs."""
        return [self.speeds_file, self.page_file, self.map_file]


class Switch(NamedTuple):
    """From this switch on, the servers were to answer from that version."""

    number: int
    version: int


@dataclass
class VersionHistory:
    """The last switches, and the versions that they name. No number is ever used twice."""

    versions: list[Version] = field(default_factory=list)
    switches: list[Switch] = field(default_factory=list)
    last_version: int = 0
    last_switch: int = 0

    def by_number(self) -> dict[int, Version]:
        """The versions that are kept, the oldest first."""
        return {version.number: version for version in self.versions}

    @property
    def current(self) -> Version | None:
        """The version that is to be served, if there is one."""
        return self.by_number()[self.switches[-1].version] if self.switches else None

    def add(self, version: Version) -> None:
        """Add the version that follows `last_version`, and switch to it."""
        self.last_version = version.number
        self.versions.append(version)
        self.switch_to(version)

    def switch_to(self, version: Version) -> None:
        """Have the servers answer from a version, and drop those that nothing refers to any more."""
        self.last_switch += 1
        self.switches = [*self.switches, Switch(self.last_switch, version.number)][-KEPT_SWITCHES:]
        kept = {switch.version for switch in self.switches}
        kept.add(self.versions[-1].number)
        on_other_maps = [other.number for other in self.versions if not other.has_same_segments(version)]
        kept.update(on_other_maps[-1:])  # the crosswalk starts from the last version on the map before
        self.versions = [other for other in self.versions if other.number in kept]

    def clear(self) -> None:
        """Drop every version, and keep counting where the numbers were."""
        self.versions = []
        self.switches = []
