"""The commands that answer from a store, as a table on the terminal or as a file."""

from argparse import SUPPRESS, ArgumentParser, Namespace
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from roadpulse.cli.parsing import Lines, add_command, add_output, show_table
from roadpulse.core.errors import SettingsError
from roadpulse.core.periods import ALL_DAYS, DAY_KINDS, HOUR_NAMES, WHOLE_DAY
from roadpulse.core.progress import Progress
from roadpulse.core.settings import Settings
from roadpulse.core.values import parse_count, parse_dates, parse_point

if TYPE_CHECKING:
    import pandas as pd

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
        return add_output(add_command(commands, name, about, partial(_answer, ask), {"all", "question"}))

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
        compare.add_argument(side, type=parse_dates, metavar=side.upper(), help="a local day, or FIRST..LAST")
    question("places", "taxi stands and terminals", _places)

    export = add_command(commands, "export", "publish to a search server or a file", _export, {"all", "export"})
    export.add_argument("target", choices=["elasticsearch", "geoparquet", "gpkg", "geojson", "csv", "osrm"])
    export.add_argument(
        "place", metavar="URL|PATH", help="Elasticsearch's or OpenSearch's address, or the file to write"
    )
    export.add_argument("--output", type=Path, metavar="FILE", help="Kibana's objects (default: STORE/kibana.ndjson)")
    _add_times(export, by=True)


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
    from roadpulse.analysis.study import open_study

    notes: list[str] = []

    def answer() -> "pd.DataFrame":
        with open_study(settings, progress.tell) as study:
            rows = ask(study, options)
        reason = reason_of(rows)
        notes.extend([reason] if reason else _footnotes(options, study.settings))
        return rows

    table = show_table(options, answer, PRINTED.get(options.command, "").split())
    return "\n".join([table, *notes])


def _footnotes(options: Namespace, settings: Settings) -> list[str]:
    notes = []
    if options.command == "bottlenecks":
        period = "the whole day" if options.period == WHOLE_DAY else f"the period {options.period}"
        notes.append(f"peak_speed_kmh is for the hours from starts to ends. The other figures are for {period}.")
    if settings.min_vehicles > 1:
        notes.append(f"Figures from fewer than {settings.min_vehicles} vehicles are withheld (--min-vehicles).")
    return notes


def _speeds(study: "Study", options: Namespace) -> "pd.DataFrame":
    from roadpulse.analysis.speeds import speeds

    rows = speeds(study, options.days, options.period, options.by, options.zoom)
    return rows.sort_values("passes", ascending=False, kind="stable")


def _bottlenecks(study: "Study", options: Namespace) -> "pd.DataFrame":
    from roadpulse.analysis.bottlenecks import bottlenecks

    return bottlenecks(study, options.days, options.period, options.count)


def _corridor(study: "Study", options: Namespace) -> "pd.DataFrame":
    from roadpulse.analysis.corridor import corridor
    from roadpulse.core.files import output_file

    if options.picture and options.picture.suffix.lower() not in PICTURES:
        raise SettingsError(f"--picture: the name must end in one of {', '.join(PICTURES)}.")
    found = corridor(study, options.origin, options.destination, options.days)
    if options.picture:
        with output_file(options.picture) as draft:
            found.picture().savefig(draft, dpi=130)
    return found.hours


def _compare(study: "Study", options: Namespace) -> "pd.DataFrame":
    from roadpulse.analysis.compare import compare

    return compare(study, options.before, options.after, options.days, options.period)


def _places(study: "Study", _: Namespace) -> "pd.DataFrame":
    from roadpulse.analysis.places import places

    return places(study)


def _export(options: Namespace, settings: Settings, progress: Progress) -> Lines:
    from roadpulse.publish.summary_text import describe_export

    is_narrowed = (options.days, options.period, options.by) != (ALL_DAYS, WHOLE_DAY, "segment")
    if options.target in ("elasticsearch", "csv") and is_narrowed:
        raise SettingsError(f"{options.target} takes every bin of every segment; `roadpulse speeds` chooses a period.")
    if options.target == "elasticsearch":
        from roadpulse.pipeline.export import export_to_search

        return describe_export(export_to_search(options.place, settings, progress, objects_file=options.output))
    from roadpulse.analysis.study import open_study
    from roadpulse.publish.exports import export_file

    with open_study(settings, progress.tell) as study:
        choice = options.days, options.period, options.by, options.zoom
        return describe_export(export_file(study, options.target, Path(options.place), *choice))
