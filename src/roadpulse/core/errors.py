"""The errors that a user can put right."""


class RoadpulseError(Exception):
    """A problem with the user's files, settings or machine. The message is one sentence."""


class InputError(RoadpulseError):
    """A log or a table cannot be read, or cannot be read without guessing."""


class MapError(RoadpulseError):
    """The map cannot be read, or does not fit the fixes."""


class SettingsError(RoadpulseError):
    """An option or a settings file is wrong."""


class StoreError(RoadpulseError):
    """The store is missing or busy, was not made by roadpulse, or lacks a stage that a job needs."""


class SetupError(RoadpulseError):
    """The machine lacks something, such as the right version of Java."""


class ServerError(RoadpulseError):
    """Cassandra, GraphHopper, Elasticsearch or Kibana is down, refuses us or is set up for something else."""


class NoRoadError(RoadpulseError):
    """A point lies on no road of the map, or no road joins two points."""


class StoreBusyError(StoreError):
    """Another process is writing to the store. `is_brief` says that it will soon be done."""

    def __init__(self, message: str, is_brief: bool = False) -> None:
        super().__init__(message)
        self.is_brief = is_brief


class UnknownSeriesError(RoadpulseError):
    """The store has no readings of that device or channel."""


class NotReadyError(RoadpulseError):
    """The server has no version to answer from."""


class GoneError(RoadpulseError):
    """A version, or its changes, are no longer kept."""


class TooLargeError(RoadpulseError):
    """A request, or its answer, would be beyond a limit."""


class LaggingAnswerWarning(UserWarning):
    """An answer lacks the live messages that have come since the store was last measured."""


class EmptyAnswerWarning(UserWarning):
    """A question has no answer. The message says why."""
