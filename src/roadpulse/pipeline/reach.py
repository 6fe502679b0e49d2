"""Say which of its earlier rows each kind of source may replace. `replacing` then works out which it does."""

from collections.abc import Collection, Mapping
from enum import Enum, auto

from roadpulse.pipeline.intake import Intake
from roadpulse.readers.access import DATAFRAME, reachable
from roadpulse.readers.signatures import is_poll
from roadpulse.stages.table_days import UNDATED, TableDays

WEEK = 7
LEAST_KEPT_SHARE = 0.1  # of a day's stored rows; fewer are those that came late, and so expire late


class Reach(Enum):
    """Which rows of its earlier versions a source may replace, beside those that it repeats."""

    NONE = auto()
    OWN_SPAN = auto()  # those in the time that it covers, as a file does
    FROM_OWN_START = auto()  # a table's day that has none before it, and so may have lost its start to expiry
    UNLESS_EXPIRED = auto()  # all of them, unless the table's day has lost most, which may have expired
    ALL = auto()  # a table's day that expiry cannot have reached


def reach_of(intake: Intake, replacing: Collection[int], unchanged: Collection[int]) -> dict[int, Reach]:
    """How far each of the `replacing` sources reaches. The `unchanged` are read again, and give the same fixes."""
    reach = dict.fromkeys(replacing, Reach.OWN_SPAN)
    reach |= {table.source.source_id: Reach.NONE for table in intake.tables if table.source.source_id in unchanged}
    new_versions = reach.keys() - intake.known.stored.keys()
    for file in intake.files:
        if file.source_id in new_versions:
            with reachable(file.path, file.remote):
                if is_poll(file.path):  # the next poll under one name repeats much of the last, and corrects none
                    reach[file.source_id] = Reach.NONE
    for table in intake.spark_tables:
        if table.name == DATAFRAME:  # it may hold other vehicles than the last one did
            reach |= dict.fromkeys(table.day_of, Reach.NONE)
        else:
            by_day = reach_of_days({one.day: one.rows for one in table.days}, _stored_rows(intake, table))
            reach |= {source_id: by_day[day] for source_id, day in table.day_of.items() if day != UNDATED}
    return reach


def reach_of_days(rows: Mapping[int, int], stored_rows: Mapping[int, int]) -> dict[int, Reach]:
    """How far each day of a table reaches, given the rows that the table and the store have on each.

    Expiry takes the oldest rows first. So whatever a day has lost was deleted, if a day shortly before it is unexpired.

    >>> [reach.name for reach in reach_of_days({1: 9, 2: 800, 3: 5}, {1: 900, 2: 900, 3: 900}).values()]
    ['FROM_OWN_START', 'UNLESS_EXPIRED', 'ALL']
    """

    def is_unexpired(day: int) -> bool:
        has_kept_rows = rows[day] >= LEAST_KEPT_SHARE * stored_rows[day] > 0
        return has_kept_rows and all(2 * rows[day] >= rows.get(day + later, 0) for later in range(1, WEEK + 1))

    unexpired = set(filter(is_unexpired, rows))

    def reach(day: int) -> Reach:
        if unexpired.intersection(range(day - WEEK, day)):
            return Reach.ALL
        return Reach.UNLESS_EXPIRED if day - 1 in rows else Reach.FROM_OWN_START

    return {day: reach(day) for day in rows}


def _stored_rows(intake: Intake, table: TableDays) -> dict[int, int]:
    """By day, in all of its versions together."""
    versions = {table.day_of[source.source_id]: intake.known.versions_at(source.name) for source in table.sources}
    return {day: sum((one.rows or 0) + one.readings_only for one in own) for day, own in versions.items()}
