"""The manifest: all that a store knows about itself. It is saved as JSON, in the same commit as the tables.

It says which stages have run, with which parameters, and on which days their tables are stale.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated, Generic

from pydantic import Field

from roadpulse.core import stage_results as results
from roadpulse.core import stages
from roadpulse.core.channels import Channel
from roadpulse.core.days import EVERY_DAY, DaySelection
from roadpulse.core.errors import SettingsError, StoreError
from roadpulse.core.kept import KeptColumn, kept_columns
from roadpulse.core.remembered import REMEMBERED
from roadpulse.core.settings import Settings
from roadpulse.core.spans import Span
from roadpulse.core.stages import CLEAN, INGEST, PIVOT, STAGES, AnyStage, P, R, Stage, downstream_of, upstream_of
from roadpulse.readers.forgotten import Forgotten
from roadpulse.storage.stored_settings import StoredSettings
from roadpulse.storage.versions import VersionHistory


@dataclass
class StageState(Generic[P, R]):
    """The last finished result of a stage."""

    version: int
    parameters: P
    result: R
    stale_days: set[int] = field(default_factory=set)  # on which its inputs have changed since
    is_overdue: bool = False  # a job changed those inputs. Live messages alone do not count, as they never cease.


@dataclass
class StageStates:
    """A stage has no state until it has run, and loses it when one of its inputs is replaced as a whole."""

    ingest: StageState[stages.Parameters, results.IngestResult] | None = None
    roads: StageState[stages.RoadsParameters, results.RoadsResult] | None = None
    clean: StageState[stages.CleanParameters, results.CleanResult] | None = None
    tours: StageState[stages.ToursParameters, results.ToursResult] | None = None
    route: StageState[stages.RouteParameters, results.RouteResult] | None = None
    pivot: StageState[stages.PivotParameters, results.PivotResult] | None = None
    measure: StageState[stages.MeasureParameters, results.MeasureResult] | None = None


@dataclass
class LastInput:
    """How the last input was read."""

    timezone: str | None = None  # of times that name no zone
    is_timezone_given: bool = False  # by --input-timezone; otherwise it was copied from Manifest.timezone
    crs: str | None = None


@dataclass
class SeriesChange:
    """What a commit does to the sensor readings, until it is done; see `series_changes`. It is false if empty."""

    removed: dict[int, Span] = field(default_factory=dict)  # by source_id
    batches: list[str] = field(default_factory=list)  # the staged readings to add after that
    forgotten: Forgotten | None = None  # whose readings and sums go

    def __bool__(self) -> bool:
        return bool(self.removed or self.batches or self.forgotten)


@dataclass
class Manifest:
    """The state of one store. A writer changes its own copy, and `Store.commit` saves that.

    >>> Manifest().stale_days(CLEAN, stages.CleanParameters(None, None, None)) is EVERY_DAY
    True
    """

    store_name: Annotated[str, Field(exclude=True)] = "the store"  # for messages; a store may be moved
    timezone: str | None = None  # in which the results give their hours
    settings: StoredSettings = field(default_factory=StoredSettings)
    last_input: LastInput = field(default_factory=LastInput)
    stages: StageStates = field(default_factory=StageStates)
    channels: dict[str, Channel] = field(default_factory=dict)
    series_change: SeriesChange = field(default_factory=SeriesChange)
    has_road_readings: bool = False  # some readings came with a position
    forgets: list[Forgotten] = field(default_factory=list)  # one for each `forget`, in order
    counted_batches: list[str] = field(default_factory=list)  # inbox batches whose rows are counted already
    history: VersionHistory = field(default_factory=VersionHistory)

    def state(self, stage: Stage[P, R]) -> StageState[P, R] | None:
        """The stage's last finished result, if it has one."""
        return getattr(self.stages, stage.name)

    def require(self, stage: Stage[P, R]) -> StageState[P, R]:
        """The stage's last finished result. Without one, the error names the first stage that has to run."""
        if state := self.state(stage):
            return state
        for earlier in upstream_of(stage):
            self.require(earlier)
        if stage == INGEST:
            raise StoreError(f"There is no store with rows at {self.store_name}; give it input files first.")
        raise StoreError(f"{self.store_name} has no current {stage.name} stage; run `roadpulse {stage.name}` first.")

    def stale_days(self, stage: Stage[P, R], parameters: P) -> DaySelection:
        """The days that a stage must redo: all if it never ran, or ran with other parameters or another version."""
        state = self.state(stage)
        if state is None or state.version != stage.version or state.parameters != parameters:
            return EVERY_DAY
        return set(state.stale_days)

    def is_stale(self, stage: AnyStage) -> bool:
        """Whether the stage has work to do, under the settings that the store has."""
        state = self.state(stage)
        return state is None or bool(self.stale_days(stage, state.parameters)) or self.has_other_settings(stage)

    def has_other_settings(self, stage: AnyStage) -> bool:
        """Whether the stage last ran with other settings than the store now has."""
        state = self.state(stage)
        if state is None:
            return False
        settings = self.settings.fill(Settings(), stage)
        now = {name: getattr(settings, name) for name in REMEMBERED} | {"timezone": self.timezone or "UTC"}
        own = {name: value for name, value in now.items() if name in vars(state.parameters)}
        return replace(state.parameters, **own) != state.parameters

    def require_current(self, stage: AnyStage) -> None:
        """Refuse to answer from a stage's tables if they lack a change of files or settings that the store has had."""
        self.require(stage)
        for earlier in STAGES[: STAGES.index(stage) + 1]:
            if self.require(earlier).is_overdue or self.has_other_settings(earlier):
                raise StoreError(
                    f"The {earlier.name} stage of {self.store_name} is stale, so the answer would be out of date; "
                    f"run `roadpulse run --store {self.store_name}` first."
                )

    def awaits_live_rows(self, stage: AnyStage) -> bool:
        """Whether messages have come that a stage, which is otherwise current, does not hold yet."""
        return any(self.require(earlier).stale_days for earlier in STAGES[: STAGES.index(stage) + 1])

    def check_ready(self, planned: Sequence[AnyStage]) -> None:
        """Refuse a plan that builds on a stage which is missing or stale, and is not part of the plan."""
        for stage in planned:
            for needed in upstream_of(stage):
                if needed not in planned:
                    self._check_current(needed)

    def _check_current(self, stage: AnyStage) -> None:
        state = self.require(stage)
        self.check_ready([stage])
        if stage == INGEST:
            return  # only the user has the files from which it could be redone
        # Raw rows keep coming, so `clean` may always have some days left to do.
        has_stale_days = bool(state.stale_days) and stage != CLEAN
        if has_stale_days or state.version != stage.version or self.has_other_settings(stage):
            raise StoreError(
                f"The {stage.name} stage of {self.store_name} is stale; run `roadpulse {stage.name}` first."
            )

    def record(self, stage: Stage[P, R], parameters: P, result: R, changed: DaySelection) -> None:
        """Note that the stage has finished, and that its tables changed on those days."""
        setattr(self.stages, stage.name, StageState(stage.version, parameters, result))
        self._invalidate_downstream(stage, changed)

    def record_raw_change(self, rows: dict[str, int], changed: DaySelection, *, is_live: bool = False) -> None:
        """Note new row counts after `raw` changed without a file being read: by live messages, `forget` or `remove`."""
        if self.stages.ingest is None:
            self.stages.ingest = StageState(INGEST.version, stages.Parameters(), results.IngestResult())
        self.stages.ingest.result.rows = rows
        self.invalidate(CLEAN, changed, is_live=is_live)

    def invalidate(self, stage: AnyStage, days: DaySelection = EVERY_DAY, *, is_live: bool = False) -> None:
        """Make the stage stale on those days. When that is every day, the stages after it lose their state too."""
        if days is EVERY_DAY:
            setattr(self.stages, stage.name, None)
            self._invalidate_downstream(stage, EVERY_DAY)
        elif state := self.state(stage):
            state.stale_days.update(days)
            state.is_overdue |= bool(days) and not is_live

    def _invalidate_downstream(self, stage: AnyStage, days: DaySelection) -> None:
        for later in downstream_of(stage):
            self.invalidate(later, days)

    @property
    def ingested(self) -> results.IngestResult:
        """The counts of sources and rows, which are zero in a store that has had no input."""
        return self.stages.ingest.result if self.stages.ingest else results.IngestResult()

    @property
    def kept(self) -> list[KeptColumn]:
        """The user's columns that --keep and --trip-column name."""
        settings = self.settings.fill(Settings())
        return kept_columns(settings.keep, settings.trip_column)

    @property
    def kept_columns(self) -> list[str]:
        """Their names, which `fixes` and `traversals` have as columns once they are current."""
        return [column.name for column in self.kept]

    def input_zone(self, input_timezone: str | None, timezone: str | None) -> str | None:
        """The zone of input times that name none, from this run's --input-timezone and --timezone.

        The first of these holds: --input-timezone; a changed --timezone, unless the last input's zone was given
        explicitly; the last input's zone; --timezone.
        """
        if input_timezone:
            return input_timezone
        is_corrected = timezone not in (None, self.timezone) and not self.last_input.is_timezone_given
        if is_corrected:
            return timezone
        return self.last_input.timezone or timezone

    def check_channels(self, channels: Sequence[Channel]) -> None:
        """Refuse a channel that the store has in another unit."""
        for channel in channels:
            stored_unit = self.unit_of(channel.name)
            if channel.unit and stored_unit and channel.unit != stored_unit:
                raise SettingsError(
                    f"The store has {channel.name} in {stored_unit}, not in {channel.unit}; "
                    "give this channel another name."
                )

    def add_channels(self, channels: Sequence[Channel]) -> None:
        """Remember the channels. One that is named without a unit or a precision keeps what it had."""
        for channel in channels:
            known = self.channels.get(channel.name, channel)
            unit = channel.unit or known.unit
            precision = channel.precision or known.precision
            self.channels[channel.name] = Channel(channel.name, unit, precision)

    def unit_of(self, channel: str) -> str | None:
        """The channel's unit, if one was ever given."""
        return self.channels[channel].unit if channel in self.channels else None

    def note_road_readings(self, days: DaySelection, *, is_live: bool = False) -> None:
        """Make `pivot` stale on those days, since it needs new readings on roads even if no tour has changed."""
        self.has_road_readings = True
        self.invalidate(PIVOT, days, is_live=is_live)

    def needed_files(self) -> set[str]:
        """The names of the stored files that a stage or a version refers to."""
        names = [name for version in self.history.versions for name in version.files()]
        for stage in STAGES:
            if state := self.state(stage):
                names += filter(None, state.result.files())
        return set(names)
