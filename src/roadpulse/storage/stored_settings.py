"""The settings that a store remembers, as part of its manifest."""

import shlex
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from datetime import timedelta
from typing import Any

from roadpulse.core.remembered import DATES, REMEMBERED
from roadpulse.core.settings import Settings, flag_of
from roadpulse.core.stages import AnyStage

Written = str | dict[str, str]  # a value as a settings file holds it


@dataclass
class StoredSettings:
    """Those that differ from their defaults, by their names in Settings.

    >>> stored = StoredSettings()
    >>> stored.take(Settings(min_vehicles=5, tour_gap="300s"))
    >>> stored.fill(Settings()).min_vehicles, stored.as_options()
    (5, ['--tour-gap 5min', '--min-vehicles 5'])
    """

    values: dict[str, Written] = field(default_factory=dict)
    # By stage, so that measuring only the last week does not cut the other weeks out of the tables before it.
    dates: dict[str, dict[str, Written]] = field(default_factory=dict)

    def fill(self, given: Settings, stage: AnyStage | None = None) -> Settings:
        """The given settings, with the store's in place of those that they leave open. Only a stage has dates."""
        stored = self.values | (self.dates.get(stage.name, {}) if stage else {})
        left_open: dict[str, Any] = {name: value for name, value in stored.items() if not given.is_given(name)}
        return replace(given, **left_open)

    def take(self, given: Settings, stages: Iterable[AnyStage] = ()) -> None:
        """Remember what the settings name. Their dates hold for those stages only."""
        self.values = _written(self.fill(given), [name for name in REMEMBERED if name not in DATES])
        for stage in filter(_takes_dates, stages):
            self.dates[stage.name] = _written(self.fill(given, stage), DATES)
        self.dates = {stage: dates for stage, dates in self.dates.items() if dates}

    def as_options(self) -> list[str]:
        """Each setting as it would be typed. A date is followed by the stages that keep to it."""
        options = [option for name, value in self.values.items() for option in _as_options(name, value)]
        stages_by_option: dict[str, list[str]] = {}
        for stage, dates in self.dates.items():
            for name, value in dates.items():
                stages_by_option.setdefault(f"{flag_of(name)} {value}", []).append(stage)
        return options + [f"{option} ({', '.join(stages)})" for option, stages in stages_by_option.items()]


def _takes_dates(stage: AnyStage) -> bool:
    return any(parameter.name in DATES for parameter in fields(stage.parameters))


def _written(settings: Settings, names: Iterable[str]) -> dict[str, Written]:
    values = {name: getattr(settings, name) for name in names}
    return {name: _as_written(value) for name, value in values.items() if value and value != getattr(Settings, name)}


def _as_written(value: object) -> Written:
    if isinstance(value, Mapping):
        return dict(value)
    if not isinstance(value, timedelta):
        return str(value)
    for unit, length in (("d", timedelta(days=1)), ("h", timedelta(hours=1)), ("min", timedelta(minutes=1))):
        if not value % length:
            return f"{value // length}{unit}"
    return f"{value.total_seconds():f}".rstrip("0").rstrip(".") + "s"


def _as_options(name: str, value: Written) -> list[str]:
    texts = [f"{key}={item}" for key, item in value.items()] if isinstance(value, dict) else [value]
    return [f"{flag_of(name)} {shlex.quote(text)}" for text in texts]
