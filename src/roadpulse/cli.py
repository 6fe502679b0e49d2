"""The command line. Spark and the kernels are imported only once there is work for them."""

import argparse
import sys
import traceback
from collections.abc import Sequence
from dataclasses import fields
from importlib.metadata import version
from pathlib import Path
from typing import Any, NoReturn

from roadpulse.errors import RoadpulseError, SettingsError
from roadpulse.progress import Progress
from roadpulse.settings import Settings, flag_of
from roadpulse.values import parse_count

JOBS = {
    "ingest": "read logs into raw and rejects",
    "roads": "turn the map into segments",
    "clean": "drop redundant and false readings: raw to fixes",
    "tours": "find the threshold in the histogram, and cut fixes into tours and stops",
    "route": "follow the tours over the roads: traversals",
    "pivot": "sum traversals into segment_times and timetable",
    "report": "draw the speed map, one HTML file",
}
CHAINS = {"run": "every job, from logs to the report", "demo": "run a generated fleet through every job"}
SERVERS = ["cassandra", "graphhopper", "opensearch"]
Lines = list[tuple[str, str]]


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise SettingsError(f"{message[0].upper()}{message[1:]}; see `{self.prog} --help`.")


def build_parser() -> argparse.ArgumentParser:
    parser = Parser(prog="roadpulse", description="Fleet GPS in; the speed of every road at every hour, out.")
    parser.add_argument("--version", action="version", version=f"roadpulse {version('roadpulse')}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND")
    for name, about in (CHAINS | JOBS).items():
        command = commands.add_parser(name, help=about, description=f"{about[0].upper()}{about[1:]}.")
        jobs = {"all", *(JOBS if name in CHAINS else [name])}
        if name in ("run", "ingest"):
            amount = "*" if name == "run" else "+"
            command.add_argument(
                "inputs",
                nargs=amount,
                metavar="INPUT",
                help="CSV or Parquet files, folders, globs, or cassandra://HOST/KEYSPACE/TABLE",
            )
        if name == "demo":
            command.add_argument("--vehicles", type=parse_count, default=40, metavar="N", help="(default: 40)")
            command.add_argument("--seed", type=parse_count, default=1, metavar="N", help="(default: 1)")
        if "report" in jobs:
            command.add_argument("--output", type=Path, metavar="FILE", help="the report (default: STORE/report.html)")
        add_settings(command, jobs)
        command.set_defaults(act=_run_jobs)

    export = commands.add_parser("export", help="publish the time tables", description="Publish the time tables.")
    export.add_argument("target", choices=["elasticsearch"], help="Elasticsearch 8 or 9, or OpenSearch")
    export.add_argument("url", metavar="URL")
    export.add_argument("--output", type=Path, metavar="FILE", help="Kibana's objects (default: STORE/kibana.ndjson)")
    add_settings(export, {"all", "export"})
    export.set_defaults(act=_export)

    about = "start or stop Cassandra, GraphHopper and OpenSearch on this machine"
    stack = commands.add_parser("stack", help=about, description=f"S{about[1:]}.")
    stack.add_argument("action", choices=["up", "status", "down"])
    stack.add_argument("--map", metavar="FILE", help="the roads for GraphHopper")
    stack.add_argument("--only", nargs="+", choices=SERVERS, default=SERVERS, metavar="NAME", help=", ".join(SERVERS))
    stack.add_argument("--port-offset", type=parse_count, default=0, metavar="N", help="add this to every port")
    add_settings(stack, set())
    stack.set_defaults(act=_stack)
    return parser


def add_settings(command: argparse.ArgumentParser, jobs: set[str]) -> None:
    for setting in fields(Settings):
        about = setting.metadata
        if jobs.intersection(about["used_by"]):
            how: dict[str, Any] = {"metavar": about["metavar"]} if about["metavar"] else {"action": "store_true"}
            how |= {"action": "append"} if about["metavar"] == "KEY=VALUE" else {}
            command.add_argument(flag_of(setting.name), dest=setting.name, default=None, help=about["help"], **how)
    command.add_argument("--config", metavar="FILE", help="a TOML file with any of the settings")


def main(arguments: Sequence[str] | None = None) -> int:
    """Exit codes: 0 done, 2 a mistake that the user can put right, 1 any other failure."""
    try:
        parser = build_parser()
        options = parser.parse_args(arguments)
        if options.command:
            given = {setting.name: getattr(options, setting.name, None) for setting in fields(Settings)}
            lines = options.act(options, Settings.load(options.config, **given), Progress())
            print("\n" + "\n".join(f"{label:<12} {text}" for label, text in lines))
            if log := _spark_log():
                log.unlink(missing_ok=True)
        else:
            parser.print_help()
    except RoadpulseError as problem:
        print(f"roadpulse: {problem}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("roadpulse: Interrupted; the store keeps its last finished result.", file=sys.stderr)
        return 130
    except Exception as problem:
        return _report_failure(problem)
    return 0


def _run_jobs(options: argparse.Namespace, settings: Settings, progress: Progress) -> Lines:
    from roadpulse.pipeline import run_jobs
    from roadpulse.summary import describe

    inputs = getattr(options, "inputs", [])
    if options.command == "demo":
        from roadpulse.demo import demo_inputs

        with progress.step("Generating a fleet"):
            inputs, settings = demo_inputs(settings, options.vehicles, options.seed)
    jobs = [job for job in JOBS if job != "ingest" or inputs] if options.command in CHAINS else [options.command]
    return describe(run_jobs(jobs, inputs, settings, progress, report_file=getattr(options, "output", None)))


def _export(options: argparse.Namespace, settings: Settings, progress: Progress) -> Lines:
    from roadpulse.export import export_to_search
    from roadpulse.summary import describe_export

    return describe_export(export_to_search(options.url, settings, progress, objects_file=options.output))


def _stack(options: argparse.Namespace, settings: Settings, progress: Progress) -> Lines:
    from roadpulse.stack import control

    map_file = Path(settings.map).expanduser().absolute() if settings.map else None
    places = control.usual_places(options.only, map_file, options.port_offset)
    if options.action == "up":
        control.up(places, progress)
    elif options.action == "down":
        control.down(places)
    return list(control.status(places))


def _spark_log() -> Path | None:
    return getattr(sys.modules.get("roadpulse.spark"), "log_file", None)


def _report_failure(problem: Exception) -> int:
    """Spark's traces run to hundreds of lines, so they go to its log."""
    if not (log_file := _spark_log()):
        raise problem
    from roadpulse.spark import root_cause

    with log_file.open("a", encoding="utf-8") as log:
        traceback.print_exception(problem, file=log)
    print(f"roadpulse: The run failed: {root_cause(problem)}\nThe whole trace is in {log_file}.", file=sys.stderr)
    return 1
