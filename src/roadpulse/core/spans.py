"""A span of time between two rows."""

from collections.abc import Iterable
from typing import NamedTuple

from roadpulse.core.days import DAY_MS


class Span(NamedTuple):
    """In milliseconds since 1970. Both ends are included."""

    first_ms: int
    last_ms: int

    def overlaps(self, other: "Span") -> bool:
        """Whether some moment lies in both."""
        return self.first_ms <= other.last_ms and other.first_ms <= self.last_ms

    def holds(self, other: "Span") -> bool:
        """Whether all of the other lies in this one."""
        return self.first_ms <= other.first_ms and other.last_ms <= self.last_ms

    @property
    def days(self) -> range:
        """The UTC days that it touches."""
        return range(self.first_ms // DAY_MS, self.last_ms // DAY_MS + 1)


ALL_TIME = Span(0, 1 << 43)  # until the year 2248


def span_of(spans: Iterable[Span | None]) -> Span | None:
    """The shortest span that holds them all, or None if there are none.

    >>> span_of([Span(5, 7), None, Span(1, 2)])
    Span(first_ms=1, last_ms=7)
    """
    given = [span for span in spans if span]
    return Span(min(span.first_ms for span in given), max(span.last_ms for span in given)) if given else None
