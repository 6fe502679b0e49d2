"""The commands that say what a store holds, and those that take something out of it.

Each command imports what it needs only when it runs, so that `--help` need not wait for Spark.
"""

from argparse import Namespace
from typing import Any

from roadpulse.cli.parsing import Lines, add_command, add_output, show_table
from roadpulse.core.progress import Progress
from roadpulse.core.settings import Settings
from roadpulse.core.values import parse_date


def add_commands(commands: Any) -> None:
    """Add `status`, `sources`, `remove`, `forget` and `readmit` to argparse's subparsers."""
    add_command(commands, "status", "show a store's dates and settings, and what is stale", _status, {"all"})
    add_output(add_command(commands, "sources", "list the files and tables that a store was fed", _sources, {"all"}))

    about = "take files or tables out of a store"
    remove = add_command(commands, "remove", about, _remove, {"all", "forget", "report"})
    remove.add_argument("names", nargs="+", metavar="FILE", help="a file, a folder or an address that was an input")

    about = "remove vehicles, or all before a date, from every table"
    forget = add_command(commands, "forget", about, _forget, {"all", "forget", "report"})
    forget.add_argument("vehicles", nargs="*", metavar="VEHICLE")
    forget.add_argument("--before", type=parse_date, metavar="DATE", help="the first local day to keep")

    readmit = add_command(commands, "readmit", "take in again what `forget` keeps out", _readmit, {"all"})
    readmit.add_argument("vehicles", nargs="*", metavar="VEHICLE")
    readmit.add_argument("--from", dest="first", type=parse_date, metavar="DATE", help="the first local day to take in")


def _status(_: Namespace, settings: Settings, __: Progress) -> Lines:
    from roadpulse.pipeline.status import describe_status, status_of

    return describe_status(status_of(settings))


def _sources(options: Namespace, settings: Settings, _: Progress) -> str:
    from roadpulse.pipeline.status import sources_of

    return show_table(options, lambda: sources_of(settings))


def _remove(options: Namespace, settings: Settings, progress: Progress) -> Lines:
    from roadpulse.pipeline.removing import remove
    from roadpulse.publish.summary_text import describe

    return describe(remove(options.names, settings, progress))


def _forget(options: Namespace, settings: Settings, progress: Progress) -> Lines:
    from roadpulse.pipeline.forgetting import forget
    from roadpulse.publish.summary_text import describe

    return describe(forget(options.vehicles, options.before, settings, progress))


def _readmit(options: Namespace, settings: Settings, progress: Progress) -> str:
    from roadpulse.pipeline.forgetting import readmit

    readmit(options.vehicles, options.first, settings, progress)
    return "The next run takes in those rows from the files that you give it."
