"""The commands that answer from a store, as a table on the terminal or as a file."""

from argparse import SUPPRESS, ArgumentParser, Namespace
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from roadpulse.cli.parsing import PRINTED_ROWS, Lines, add_command, add_output, show_table
from roadpulse.core.dates import Dates, parse_date_list
from roadpulse.core.errors import SettingsError
from roadpulse.core.periods import ALL_DAYS, DAY_KINDS, HOUR_NAMES, WHOLE_DAY
from roadpulse.core.progress import Progress
from roadpulse.core.settings import Settings
from roadpulse.core.values import parse_count, parse_point

if TYPE_CHECKING:
    import pandas as pd

    from roadpulse.analysis.selection import Selection
    from roadpulse.analysis.study import Study

PRINTED = {
    "speeds": "cell name road_class period segments passes vehicles speed_kmh p15_kmh p85_kmh free_flow_kmh delay_s "
    "travel_time_index",
    "bottlenecks": "rank name length_m passes speed_kmh delay_s delay_per_pass_s starts ends peak_speed_kmh",
    "compare": "segment_id name passes_before passes_after speed_kmh_before speed_kmh_after change significant",
}
PICTURES = (".png", ".svg", ".pdf")


def add_commands(commands: Any) -> None:
    """Add the questions and `export` to the parser's subcommands."""

    def question(name: str, about: str, ask: Callable[..., Any]) -> ArgumentParser:
        return _add_selection(
            add_output(add_command(commands, name, about, partial(_answer, ask), {"all", "question"}))
        )

    _add_times(question("speeds", "the measures of a period, by segment, street, class or cell", _speeds), by=True)
    bottlenecks = _add_times(question("bottlenecks", "the stretches that cost the most delay", _bottlenecks))
    bottlenecks.add_argument("--count", type=parse_count, default=20, metavar="N", help="(default: 20)")
    corridor = question("corridor", "travel time between two points by the hour of departure", _corridor)
    for end in ("origin", "destination"):
        corridor.add_argument(end, type=parse_point, metavar="LON,LAT", help=f"the {end}")
    corridor.add_argument("--days", choices=DAY_KINDS, default=ALL_DAYS)
    corridor.add_argument(
        "--picture", type=Path, metavar="FILE", help="draw speed by place and hour: .png, .svg or .pdf"
    )
    compare = _add_times(question("compare", "how speeds changed between two ranges of dates", _compare))
    for side in ("before", "after"):
        compare.add_argument(
            side, type=parse_date_list, metavar=side.upper(), help="local days, written as for --dates"
        )
    question("places", "taxi stands and terminals", _places)

    export = add_command(commands, "export", "publish to a search server or a file", _export, {"all", "export"})
    export.add_argument("target", choices=["elasticsearch", "geoparquet", "gpkg", "geojson", "csv", "osrm"])
    export.add_argument(
        "place", metavar="URL|PATH", help="Elasticsearch's or OpenSearch's address, or the file to write"
    )
    export.add_argument("--output", type=Path, metavar="FILE", help="Kibana's objects (default: STORE/kibana.ndjson)")
    _add_selection(_add_times(export, by=True))


def add_dates(command: ArgumentParser) -> None:
    """Give the command --dates."""
    about = "only these local days, as in 2024-03-04..2024-03-08,2024-03-11"
    command.add_argument("--dates", type=parse_date_list, metavar="DATES", help=about)


def _add_selection(command: ArgumentParser) -> ArgumentParser:
    add_dates(command)
    command.add_argument("--split", metavar="COLUMN", help="answer for each value of this column of --keep")
    return command


def _add_times(command: ArgumentParser, *, by: bool = False) -> ArgumentParser:
    def hour_name(hour: str) -> str:
        if not hour.isdigit() or int(hour) > 23:
            raise SettingsError(f"--hour: {hour!r} is not a number from 0 to 23.")
        return HOUR_NAMES[int(hour)]

    command.add_argument("--days", choices=DAY_KINDS, default=ALL_DAYS)
    about = "day (the default), h00 to h23, or a named one such as morning_peak"
    if by:
        about += "; hours gives each hour"
    command.add_argument("--period", default=WHOLE_DAY, metavar="NAME", help=about)
    command.add_argument(
        "--hour", dest="period", type=hour_name, default=SUPPRESS, metavar="H", help="that hour as the period"
    )
    if by:
        command.add_argument("--by", choices=["segment", "street", "class", "cell"], default="segment")
        command.add_argument(
            "--zoom", type=parse_count, default=15, metavar="N", help="of the cells' map tiles (default: 15)"
        )
    return command


def _answer(ask: Callable[..., "pd.DataFrame"], options: Namespace, settings: Settings, progress: Progress) -> str:
    from roadpulse.analysis.empty import reason_of
    from roadpulse.analysis.selection import Selection
    from roadpulse.analysis.study import open_study

    notes: list[str] = []

    def answer() -> "pd.DataFrame":
        with open_study(settings, progress.tell) as study:
            rows = ask(study, Selection(options.dates, options.split), options)
        reason = reason_of(rows)
        notes.extend([reason] if reason else _footnotes(options, study.settings))
        if options.split and not options.output:  # the terminal rounds numbers, and two values would look alike
            rows[rows.columns[0]] = rows.iloc[:, 0].astype("string").fillna("-")
        return rows

    printed = PRINTED.get(options.command, "").split()
    if printed and options.split:
        printed = list(dict.fromkeys([f"kept_{options.split}", options.split, *printed]))
    # The others list roads, of which there are too many to print.
    is_short = options.command in ("bottlenecks", "corridor")
    table = show_table(options, answer, printed, most_rows=None if is_short else PRINTED_ROWS)
    return "\n".join([table, *notes])


def _footnotes(options: Namespace, settings: Settings) -> list[str]:
    notes = []
    if options.command == "bottlenecks":
        period = "the whole day" if options.period == WHOLE_DAY else f"the period {options.period}"
        notes.append(f"peak_speed_kmh is for the hours from starts to ends. The other figures are for {period}.")
    if settings.min_vehicles > 1:
        notes.append(f"Figures from fewer than {settings.min_vehicles} vehicles are withheld (--min-vehicles).")
    return notes


def _speeds(study: "Study", selection: "Selection", options: Namespace) -> "pd.DataFrame":
    from roadpulse.analysis.selection import ask
    from roadpulse.analysis.speeds import speeds

    rows = ask(study, selection, lambda part: speeds(part, options.days, options.period, options.by, options.zoom))
    return rows.sort_values("passes", ascending=False, kind="stable")


def _bottlenecks(study: "Study", selection: "Selection", options: Namespace) -> "pd.DataFrame":
    from roadpulse.analysis.bottlenecks import bottlenecks
    from roadpulse.analysis.selection import ask

    return ask(study, selection, lambda part: bottlenecks(part, options.days, options.period, options.count))


def _corridor(study: "Study", selection: "Selection", options: Namespace) -> "pd.DataFrame":
    from roadpulse.analysis.corridor import corridor
    from roadpulse.core.files import output_file

    if options.picture and options.picture.suffix.lower() not in PICTURES:
        raise SettingsError(f"--picture: the name must end in one of {', '.join(PICTURES)}.")
    found = corridor(study, options.origin, options.destination, options.days, selection)
    if options.picture:
        with output_file(options.picture) as draft:
            found.picture().savefig(draft, dpi=130)
    return found.hours


def _compare(study: "Study", selection: "Selection", options: Namespace) -> "pd.DataFrame":
    from roadpulse.analysis.compare import compare

    return compare(study, options.before, options.after, options.days, options.period, selection)


def _places(study: "Study", selection: "Selection", _: Namespace) -> "pd.DataFrame":
    from roadpulse.analysis.places import selected_places

    return selected_places(study, selection)


def _export(options: Namespace, settings: Settings, progress: Progress) -> Lines:
    from roadpulse.analysis.selection import Selection
    from roadpulse.publish.summary_text import describe_export

    selection = Selection(options.dates, options.split)
    is_narrowed = (options.days, options.period, options.by) != (ALL_DAYS, WHOLE_DAY, "segment")
    if options.target in ("elasticsearch", "csv") and is_narrowed:
        raise SettingsError(f"{options.target} takes every bin of every segment; `roadpulse speeds` chooses a period.")
    if options.target == "elasticsearch":
        from roadpulse.pipeline.export import export_to_search

        summary = export_to_search(options.place, settings, progress, objects_file=options.output, selection=selection)
        return describe_export(summary)
    from roadpulse.analysis.study import open_study
    from roadpulse.publish.exports import export_file

    with open_study(settings, progress.tell) as study:
        choice = options.days, options.period, options.by, options.zoom
        return describe_export(export_file(study, selection, options.target, Path(options.place), *choice))


def report_dates(options: Namespace, settings: Settings, progress: Progress) -> Lines:
    """`roadpulse report --dates`. The store's own page is that of all dates, so this one goes elsewhere."""
    from roadpulse.analysis.study import open_study
    from roadpulse.publish.report import save_report
    from roadpulse.publish.summary_text import describe_report

    if settings.summary:
        raise SettingsError("--summary describes the whole store, so it does not go with --dates.")
    first, last = options.dates.ranges[0][0], options.dates.ranges[-1][1]
    file = options.output or Path(f"report-{Dates.of([(first, last)])}.html")
    with open_study(settings, progress.tell) as study, progress.step("Drawing the report"):
        return describe_report(save_report(study, options.dates, file))
