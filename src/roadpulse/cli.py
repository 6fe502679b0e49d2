"""The command line. Spark and the kernels are imported only once there is work for them."""

import argparse
import sys
import traceback
from collections.abc import Sequence
from dataclasses import fields
from importlib.metadata import version
from pathlib import Path
from typing import NoReturn

from roadpulse.errors import RoadpulseError, SettingsError
from roadpulse.settings import Settings, parse_count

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
            command.add_argument("inputs", nargs=amount, metavar="INPUT", help="CSV or Parquet files, folders or globs")
        if name == "demo":
            command.add_argument("--vehicles", type=parse_count, default=40, metavar="N", help="(default: 40)")
            command.add_argument("--seed", type=parse_count, default=1, metavar="N", help="(default: 1)")
        if "report" in jobs:
            command.add_argument("--output", type=Path, metavar="FILE", help="the report (default: STORE/report.html)")
        add_settings(command, jobs)
    return parser


def add_settings(command: argparse.ArgumentParser, jobs: set[str]) -> None:
    for setting in fields(Settings):
        about = setting.metadata
        if jobs.intersection(about["used_by"]):
            action = "append" if about["metavar"] == "KEY=VALUE" else "store"
            flag = f"--{setting.name.replace('_', '-')}"
            command.add_argument(flag, action=action, metavar=about["metavar"], help=about["help"])
    command.add_argument("--config", metavar="FILE", help="a TOML file with any of the settings")


def main(arguments: Sequence[str] | None = None) -> int:
    """Exit codes: 0 done, 2 a mistake that the user can put right, 1 any other failure."""
    try:
        parser = build_parser()
        options = parser.parse_args(arguments)
        if options.command:
            _run(options)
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


def _run(options: argparse.Namespace) -> None:
    given = {setting.name: getattr(options, setting.name, None) for setting in fields(Settings)}
    settings = Settings.load(options.config, **given)

    from roadpulse import spark  # noqa: PLC0415
    from roadpulse.demo import demo_inputs  # noqa: PLC0415
    from roadpulse.pipeline import run_jobs  # noqa: PLC0415
    from roadpulse.progress import Progress  # noqa: PLC0415
    from roadpulse.summary import describe  # noqa: PLC0415

    progress, inputs = Progress(), getattr(options, "inputs", [])
    if options.command == "demo":
        with progress.step("Generating a fleet"):
            inputs, settings = demo_inputs(settings, options.vehicles, options.seed)
    jobs = [job for job in JOBS if job != "ingest" or inputs] if options.command in CHAINS else [options.command]
    summary = run_jobs(jobs, inputs, settings, progress, report_file=getattr(options, "output", None))
    print("\n" + "\n".join(f"{label:<12} {text}" for label, text in describe(summary)))
    if spark.log_file:
        spark.log_file.unlink(missing_ok=True)


def _report_failure(problem: Exception) -> int:
    """Spark's traces run to hundreds of lines, so they go to its log."""
    from roadpulse import spark  # noqa: PLC0415

    if not spark.log_file:
        raise problem
    with spark.log_file.open("a", encoding="utf-8") as log:
        traceback.print_exception(problem, file=log)
    print(
        f"roadpulse: The run failed: {spark.root_cause(problem)}\nThe whole trace is in {spark.log_file}.",
        file=sys.stderr,
    )
    return 1
