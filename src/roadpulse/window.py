"""The days that --from and --to choose."""

from datetime import UTC, date, datetime, time, timedelta
from typing import NamedTuple, Self
from zoneinfo import ZoneInfo

from pyspark.sql import Column
from pyspark.sql import functions as F

from roadpulse.settings import Settings

EPOCH = date(1970, 1, 1)


class Window(NamedTuple):
    """From the start, up to but not including the end."""

    start: datetime
    end: datetime

    @classmethod
    def of(cls, settings: Settings, zone: str | None) -> Self | None:
        """Whole days of the local clock, the last one included."""
        if not (settings.from_date or settings.to_date):
            return None
        first, last = settings.from_date or EPOCH, settings.to_date or date(2100, 1, 1)
        return cls(
            *(
                datetime.combine(day, time(), ZoneInfo(zone or "UTC")).astimezone(UTC)
                for day in (first, last + timedelta(1))
            )
        )

    def holds(self, column: str) -> Column:
        start, end = (F.timestamp_seconds(F.lit(int(moment.timestamp()))) for moment in self)
        return (F.col(column) >= start) & (F.col(column) < end)

    def utc_days(self) -> tuple[int, int]:
        """The first and the last, counted from 1970."""
        return (self.start.date() - EPOCH).days, ((self.end - timedelta(milliseconds=1)).date() - EPOCH).days
