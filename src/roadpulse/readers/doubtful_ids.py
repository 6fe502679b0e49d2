"""Refuse ids that would let one vehicle count as many, and so pass the privacy floor alone.

Where a log names no vehicle, a reader falls back on the file's name, or on the id of a GTFS-realtime entity. That may
well be the vehicle's. But if there are more such ids than are known to be in use at once, they may name outings.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from roadpulse.core.errors import InputError
from roadpulse.core.spans import Span

# What devices and people call an outing: a date, a time, or one of these words.
OUTING = re.compile(
    r"\d[-/.]\d\d?[-/.]\d|\d:\d\d|(?<!\d)20\d\d[01]\d[0-3]\d(\d{4}|\d{6})?(?!\d)|(?<![a-z])(track|log|trip|tour|route"
    r"|drive|ride|outing|activity|run|round|shift|delivery|morning|afternoon|evening|night|[a-z]*day|untitled|unnamed"
    r"|to)(?![a-z])",
    re.IGNORECASE,
)
# Fleets number their vehicles, and loggers number their files. Fifteen digits are a device's IMEI.
NUMBER = re.compile(r"(?!\d{15}$)(gps|gpx|nmea|trk|data|file|export|rec)?[\d\W_]+", re.IGNORECASE)
LEAST_REFUSED = 3  # names; the default of --min-vehicles
MOST_ENTITIES_A_VEHICLE = 2  # a fleet is seldom twice as large as what it has on the road at its busiest


class DoubtfulLog(NamedTuple):
    """A log whose vehicle's id is a name that may be an outing's."""

    name: str
    span: Span


class EntityIds(NamedTuple):
    """The ids of a feed's entities that name no vehicle."""

    ids: frozenset[str]
    most_at_once: int


def is_doubtful(name: str) -> bool:
    """Return whether the name of a file or a track may be that of an outing.

    >>> [is_doubtful(name) for name in ("van-7", "352094081234567", "van-7_20240305", "Morning_Ride", "7", "GPS0012")]
    [False, False, True, True, True, True]
    """
    return bool(OUTING.search(name) or NUMBER.fullmatch(name))


def refuse_outings(logs: Sequence[DoubtfulLog]) -> None:
    """Raise InputError if enough names to pass the usual privacy floor may all stand for one vehicle.

    Numbers cannot, if two of them are in use at once.

    >>> refuse_outings([DoubtfulLog("7", Span(0, 60)), DoubtfulLog("8", Span(30, 90)), DoubtfulLog("8", Span(95, 99))])
    """
    names = sorted({log.name for log in logs})
    outings = list(filter(OUTING.search, names))
    if len(outings) >= LEAST_REFUSED or (len(names) >= LEAST_REFUSED and _most_at_once(logs) == 1):
        raise InputError(
            f"Logs such as {names[0]!r} and {names[-1]!r} name no vehicle and may be outings, each of which would "
            "count as one; put each vehicle's files in a folder and give --columns vehicle_id=@folder, or else "
            "vehicle_id=@file or vehicle_id=@track if each of those is a vehicle."
        )


def _most_at_once(logs: Collection[DoubtfulLog]) -> int:
    """The most different names that are in use at one moment.

    Only the first half of each log counts, since one logger's files may share their last and first rows.
    """
    starts = [(log.span.first_ms, 1, log.name) for log in logs]
    ends = [((log.span.first_ms + log.span.last_ms) // 2 + 1, -1, log.name) for log in logs]
    open_logs: Counter[str] = Counter()
    most = 0
    for _, change, name in sorted(starts + ends):
        open_logs[name] += change
        if not open_logs[name]:
            del open_logs[name]
        most = max(most, len(open_logs))
    return most


def refuse_changing_ids(polls: Iterable[EntityIds]) -> None:
    """Raise InputError if a feed's entities have too many ids to be vehicles."""
    ids: set[str] = set()
    most_at_once = 0
    for poll in polls:
        ids |= poll.ids
        most_at_once = max(most_at_once, poll.most_at_once)
    if len(ids) > MOST_ENTITIES_A_VEHICLE * most_at_once:
        raise InputError(
            f"The feed names no vehicles, and the ids of its entities, such as {min(ids)!r}, change from poll to poll; "
            "give --columns vehicle_id=trip_id to count each trip as a vehicle, or vehicle_id=entity_id to take them "
            "as they are."
        )
