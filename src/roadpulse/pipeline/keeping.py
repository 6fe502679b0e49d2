"""What the stage `clean` needs to know about the kept columns: how their values are written, and who lacks them."""

from roadpulse.core.days import EVERY_DAY, DaySelection
from roadpulse.core.errors import InputError
from roadpulse.core.stage_results import FormsByDay
from roadpulse.core.stages import CLEAN
from roadpulse.pipeline.run import Run
from roadpulse.pipeline.sources import read_sources
from roadpulse.stages.kept_types import forms_by_day, has_values


def kept_forms(run: Run, days: DaySelection) -> FormsByDay:
    """The forms of the kept values on all days. Those of the given days are found anew."""
    if not run.manifest.kept:
        return {}
    if days is EVERY_DAY:
        return forms_by_day(run.read_window("raw"))
    redone = set(map(str, days))
    earlier = run.manifest.require(CLEAN).result.kept_forms
    return {day: forms for day, forms in earlier.items() if day not in redone} | forms_by_day(run.read("raw", days))


def check_kept_values(run: Run, forms: FormsByDay) -> None:
    """Tell of the kept columns that lack values. Refuse a new one if none of the stored sources was read for it."""
    if not run.manifest.kept:
        return
    current = [source for source in read_sources(run.store, run.manifest).values() if not source.superseded]
    is_given = run.given_settings.keep or run.given_settings.trip_column
    for column in run.manifest.kept:
        unread = [source.path for source in current if column not in source.options.choice.kept]
        is_empty = not has_values(column.name, forms)
        if is_empty and is_given and unread and len(unread) == len(current):
            raise InputError(
                f"The store's files were read without the column {column.source!r}; give them again, as in "
                f"`roadpulse run {min(unread)}` with the same options."
            )
        if unread:
            run.progress.tell(
                f"{len(unread):,} stored sources, such as {min(unread)}, were read without the column "
                f"{column.source!r}, so it is null in their rows. Give them to `roadpulse run` again to fill it."
            )
        elif is_empty:
            run.progress.tell(f"No row has a value in the kept column {column.source!r}.")
