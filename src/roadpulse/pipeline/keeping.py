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
    sources = read_sources(run.store, run.manifest).values()
    kept_by_path = {source.path: source.options.choice.kept for source in sources if not source.superseded}
    is_given = run.given_settings.keep or run.given_settings.trip_column
    for column in run.manifest.kept:
        unread = {path: kept for path, kept in kept_by_path.items() if column not in kept}
        # `raw` holds the values by their name in our tables, whichever column they came from.
        other_source = {path: old.source for path, kept in unread.items() for old in kept if old.name == column.name}
        is_empty = not has_values(column.name, forms)
        if (is_empty or other_source) and is_given and unread and len(unread) == len(kept_by_path):
            raise InputError(
                f"The store's files were read without the column {column.source!r}; give them again, as in "
                f"`roadpulse run {min(unread)}` with the same options."
            )
        if other_source:
            path = min(other_source)
            run.progress.tell(
                f"In {len(other_source):,} stored sources, such as {path}, {column.name!r} still holds the column "
                f"{other_source[path]!r}. Give them to `roadpulse run` again to fill it from {column.source!r}."
            )
        if lacking := unread.keys() - other_source.keys():
            run.progress.tell(
                f"{len(lacking):,} stored sources, such as {min(lacking)}, were read without the column "
                f"{column.source!r}, so it is null in their rows. Give them to `roadpulse run` again to fill it."
            )
        if is_empty and not unread:
            run.progress.tell(f"No row has a value in the kept column {column.source!r}.")
