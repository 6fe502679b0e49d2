"""The commands that change a store, and the one that starts servers.

Each command imports what it needs only when it runs, so that `--help` need not wait for Spark.
"""

import gc
from argparse import Namespace
from pathlib import Path
from typing import Any

from roadpulse.cli.live import until_stopped
from roadpulse.cli.parsing import Lines, add_command
from roadpulse.cli.questions import add_dates_and_area, report_part
from roadpulse.core.errors import SettingsError
from roadpulse.core.progress import Progress
from roadpulse.core.settings import Settings
from roadpulse.core.stages import STAGES
from roadpulse.core.values import parse_count

JOBS = {stage.name: stage.purpose for stage in STAGES} | {"report": "draw the speed map, one HTML file"}
CHAINS = {"run": "every job, from logs to the report", "demo": "run a generated fleet through every job"}
SERVERS = ["cassandra", "graphhopper", "opensearch", "mosquitto", "minio"]
INPUTS = "files, folders, globs, s3a://BUCKET/PATH, table:CATALOG.DB.NAME, or cassandra://HOST/KEYSPACE/TABLE"


def add_commands(commands: Any) -> None:
    """Add `run`, `demo`, a command for each job, and `stack` to argparse's subparsers."""
    for name, about in (CHAINS | JOBS).items():
        jobs = {"all", name, *JOBS} if name in CHAINS else {"all", name}
        command = add_command(commands, name, about, _run_jobs, jobs)
        if name in ("run", "ingest"):
            command.add_argument("inputs", nargs="*" if name == "run" else "+", metavar="INPUT", help=INPUTS)
        if name == "run":
            command.add_argument("--follow", action="store_true", help="go on, and take in new rows as they come")
        if name == "demo":
            command.add_argument("--vehicles", type=parse_count, default=40, metavar="N", help="(default: 40)")
            command.add_argument("--seed", type=parse_count, default=1, metavar="N", help="(default: 1)")
        if name == "report":
            add_dates_and_area(command)
        if "report" in jobs:
            command.add_argument("--output", type=Path, metavar="FILE", help="the report (default: STORE/report.html)")

    stack = add_command(commands, "stack", "start or stop the servers on this machine", _stack, ())
    stack.add_argument("action", choices=["up", "status", "down"])
    stack.add_argument("--map", metavar="FILE", help="the roads for GraphHopper")
    stack.add_argument("--only", nargs="+", choices=SERVERS, metavar="NAME", help=", ".join(SERVERS))
    stack.add_argument("--port-offset", type=parse_count, default=0, metavar="N", help="add this to every port")


def _run_jobs(options: Namespace, settings: Settings, progress: Progress) -> Lines:
    from roadpulse.spark.early_start import start_early

    starting = None if getattr(options, "follow", False) else start_early(getattr(options, "inputs", []), settings)

    from roadpulse.pipeline.jobs import every_job, run_jobs
    from roadpulse.publish.summary_text import describe

    gc.freeze()  # or the garbage collector would walk through all that was imported, time and again
    if getattr(options, "dates", None) or getattr(options, "area", None) is not None:
        return report_part(options, settings, progress)
    inputs = getattr(options, "inputs", [])
    if getattr(options, "follow", False):
        from roadpulse.streaming.following import follow

        with until_stopped() as stopped:
            return describe(follow(inputs, settings, progress, stopped))
    if getattr(options, "elasticsearch", None):
        raise SettingsError("--elasticsearch goes with --follow; after one run, use `roadpulse export elasticsearch`.")
    if options.command == "demo":
        from roadpulse.demo import demo_inputs

        with progress.step("Generating a fleet"):
            inputs, settings = demo_inputs(settings, options.vehicles, options.seed)
    jobs = every_job(settings, inputs) if options.command in CHAINS else [options.command]
    report_file = getattr(options, "output", None)
    return describe(run_jobs(jobs, inputs, settings, progress, starting, report_file, ends_process=True))


def _stack(options: Namespace, settings: Settings, progress: Progress) -> Lines:
    from roadpulse.stack import control

    map_file = Path(settings.map).expanduser().absolute() if settings.map else None
    names = options.only or SERVERS
    starts_all = options.action == "up" and not options.only
    if starts_all:
        names = [name for name in names if name != "minio"]  # it stands in for a bucket, and only when asked to
    if starts_all and not control.servers.mosquitto_command():
        progress.tell(f"There is no MQTT broker to start: {control.servers.HOW_TO_GET_MOSQUITTO}.")
        names = [name for name in names if name != "mosquitto"]
    places = control.default_setups(names, map_file, options.port_offset)
    if options.action == "up":
        control.up(places, progress)
    elif options.action == "down":
        control.down(places)
    return list(control.status(places))
