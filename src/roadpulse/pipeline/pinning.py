"""Keep what a store has learned once it rests on enough rows, since a new value would have every day redone."""

from roadpulse.core.days import EVERY_DAY
from roadpulse.core.stage_results import RouteResult, ToursResult
from roadpulse.pipeline.run import Run

ENOUGH_ROWS = 500_000  # a smaller store is redone in well under a minute


def has_enough_rows(run: Run) -> bool:
    """Whether values that are learned from the store as it now stands are to be pinned."""
    return run.rows_on(EVERY_DAY) >= ENOUGH_ROWS


def stays_pinned(run: Run, before: ToursResult | RouteResult) -> bool:
    """Whether a stage keeps its learned values. A store that has lost most of its rows learns them again."""
    return before.is_pinned and has_enough_rows(run)
