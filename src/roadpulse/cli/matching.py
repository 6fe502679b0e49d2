"""The command `match`, which snaps files to the roads without Spark or a store."""

from argparse import Namespace
from pathlib import Path
from typing import Any

from roadpulse.cli.parsing import add_command, add_output
from roadpulse.core.errors import SettingsError
from roadpulse.core.progress import Progress
from roadpulse.core.settings import Settings

PRINTED_ROWS = 10


def add_commands(commands: Any) -> None:
    """Add `match` to argparse's subparsers."""
    about = "give every row of a log its road; this needs no Java and no store"
    command = add_output(add_command(commands, "match", about, _match, {"match"}))
    command.add_argument("inputs", nargs="+", metavar="INPUT", help="files, folders or globs")
    command.add_argument("--map", metavar="FILE", help="an .osm.pbf or .osm file")
    command.add_argument("--paths", type=Path, metavar="FILE", help="save the driven paths too, as lines")
    command.add_argument("--prefix", default="", metavar="TEXT", help="put this before the names of the new columns")
    command.add_argument("--timezone", metavar="ZONE", help="of times that name none (default: where the fixes lie)")
    command.add_argument("--tour-gap", metavar="TIME", help="a longer standstill ends a path (default: 3min)")


def _match(options: Namespace, settings: Settings, progress: Progress) -> str:
    from roadpulse.api.match_files import match_files
    from roadpulse.publish import tabular
    from roadpulse.readers.files import find_sources

    if not settings.map:
        raise SettingsError("Name the OpenStreetMap file of the area with --map.")
    files = [file for file in (options.output, options.paths) if file]
    kinds = {file: tabular.format_of(file) for file in files}  # a wrong name is told before the work
    if len({file.resolve() for file in files}) < len(files):
        raise SettingsError("--output and --paths name the same file.")
    sources, passed_over = find_sources(options.inputs, named_by_file=True)  # a file may have no vehicle column
    for file in files:
        if file.exists() and any(file.samefile(source.path) for source in sources):
            raise SettingsError(f"{file} is one of the inputs, and would be overwritten; save the result elsewhere.")
    if passed_over:
        progress.tell(f"Passed over {len(passed_over):,} files that are no logs, such as {passed_over[0]}.")

    matched = match_files(sources, settings.map, settings, options.prefix)
    if options.output:
        tabular.write_table(matched.table(kinds[options.output]), options.output, kinds[options.output], "matched")
        lines = [f"{len(matched.points):,} rows in {options.output}"]
    else:
        lines = [tabular.as_text(matched.table("csv"), PRINTED_ROWS), ""]
    lines += [f"{count:>10,} {status}" for status, count in matched.counts()]
    if options.paths:
        paths = matched.paths(kinds[options.paths])
        tabular.write_table(paths, options.paths, kinds[options.paths], "paths")
        lines.append(f"{len(paths):,} paths in {options.paths}")
    return "\n".join(lines)
