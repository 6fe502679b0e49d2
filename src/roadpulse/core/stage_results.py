"""What a store remembers of each stage's result, beside its tables: counts, learned values and names of files."""

from dataclasses import dataclass, field


@dataclass(kw_only=True)
class Result:
    """The base of the stages' results."""

    def files(self) -> list[str | None]:
        """The stored files that this result needs. A commit deletes the files that nothing needs."""
        return []

    def describe(self) -> str:
        """The result's plain counts, for the log.

        >>> PivotResult(segment_times=24, timetable=3).describe()
        'segment_times 24, timetable 3'
        """
        values = vars(self) | getattr(self, "rows", {})
        return ", ".join(f"{name} {value}" for name, value in values.items() if type(value) in (int, float))


@dataclass(kw_only=True)
class RoadsResult(Result):
    """The size of the road network, and the store's copy of the map."""

    segments: int
    map_file: str

    def files(self) -> list[str | None]:
        """The map."""
        return [self.map_file]


@dataclass(kw_only=True)
class IngestResult(Result):
    """What became of the rows of all sources."""

    sources: int = 0
    rows: dict[str, int] = field(default_factory=dict)  # "kept", "readings_only", and each reason for a reject
    outdated_sources: set[int] = field(default_factory=set)  # read by an earlier version of the stage

    @property
    def raw_rows(self) -> int:
        """The number of rows in the table `raw`."""
        return self.rows.get("kept", 0)


# Beside the rows that it drops, cleaning counts the fixes that it has a finding about, under names that begin so.
IGNORED, SPEED_UNIT, SHARED_ID = "ignored:", "speed_unit:", "shared_id"
FormsByDay = dict[str, dict[str, set[str]]]  # by UTC day and kept column, how its values are written, such as "integer"


@dataclass(kw_only=True)
class CleanResult(Result):
    """How many raw rows were read and dropped."""

    raw_rows: int  # in the store when the stage ran
    # For each UTC day, "rows" and each reason for a drop. The key "midnights" has the drops between two days.
    rows_by_day: dict[str, dict[str, int]]
    kept_forms: FormsByDay = field(default_factory=dict)  # from which the kept columns' types follow

    @property
    def days(self) -> list[int]:
        """The UTC days that have rows, in order."""
        return sorted(int(day) for day in self.rows_by_day if day.isdigit())


@dataclass(kw_only=True)
class ToursResult(Result):
    """The threshold between traffic and parking, and what cutting at it gave."""

    threshold_s: float
    threshold_from: str  # "histogram", "fallback" or "setting"
    tours: int
    stops: int  # between tours; routing finds those inside tours
    jams: int
    fixes_in_tours: int
    fixes_in_stops: int
    is_pinned: bool = False  # new days no longer move the threshold


@dataclass
class HeldOutError:
    """How far from some held-out fixes the run would have put their vehicles, as the mean along the road."""

    fixes: int
    error_m: float
    by_distance_m: float  # the same, if time were shared by distance
    trust: float  # the weight, from 0 to 1, that the run therefore gave to what it learned


@dataclass(frozen=True)
class OutsideMap:
    """How much of the log the map does not cover."""

    share: float  # of the fixes, from a sample
    bbox: list[float]  # west, south, east and north of a map that would cover them


@dataclass(kw_only=True)
class RouteResult(Result):
    """The rows that routing gave, and what it learned from the fleet."""

    rows: dict[str, int]  # "traversals", "untimed", "breaks", "stops", and each reason for an unmatched fix
    calibration_plan: list[int]  # which tours the road costs were calibrated on; empty if they were not
    costs_file: str | None
    delay_profile_file: str | None
    learned_from: int  # the number of fixes behind the delay profile
    is_whole: bool  # all days were routed in one run
    held_out: HeldOutError | None = None  # on the tours that were routed last
    outside_map: OutsideMap | None = None  # only if many fixes are
    is_pinned: bool = False  # new days no longer change the road costs

    def files(self) -> list[str | None]:
        """What was learned."""
        return [self.costs_file, self.delay_profile_file]


@dataclass(kw_only=True)
class PivotResult(Result):
    """The numbers of rows in the time tables."""

    segment_times: int
    timetable: int


@dataclass(kw_only=True)
class MeasureResult(Result):
    """Which of the optional tables were written, and how far the table `totals` reaches."""

    has_channels: bool
    # It holds the bins that begin between these minutes since 1970. With an end of 0 it is not to be used.
    totals_start: int = 0
    totals_end: int = 0
    totals_records: int = 0

    @property
    def totals_span(self) -> range:
        """Those minutes. There are none if the table is not to be used."""
        return range(self.totals_start, self.totals_end)
