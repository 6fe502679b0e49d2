"""The command line. Spark and the kernels are imported only once there is work for them."""

import logging
import re
import sys
import time
import traceback
from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import fields
from importlib.metadata import version
from pathlib import Path

from roadpulse.cli import jobs, live, matching, questions, travel, trips, upkeep
from roadpulse.cli.parsing import Parser
from roadpulse.core.errors import RoadpulseError
from roadpulse.core.progress import Progress
from roadpulse.core.settings import Settings
from roadpulse.spark.cluster_mode import is_yarn_driver, require_lasting_outputs

log = logging.getLogger(__name__)
DONE, FAILED, MISTAKE, INTERRUPTED = 0, 1, 2, 130
LOG_FORMAT = "%(asctime)s %(levelname)s %(message)s"


def build_parser() -> Parser:
    """The parser of every command."""
    parser = Parser(prog="roadpulse", description="Fleet GPS in; the speed of every road at every hour, out.")
    parser.add_argument("--version", action="version", version=f"roadpulse {version('roadpulse')}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND")
    for group in (matching, jobs, upkeep, questions, travel, trips, live):
        group.add_commands(commands)
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command. Returns its exit code: 0 when done, 2 for a mistake that the user can put right, else 1.

    Example:
        main(["run", "fixes.csv", "--map", "city.osm.pbf", "--store", "out"])
    """
    try:
        parser = build_parser()
        options = parser.parse_args(arguments)
        if not options.command:
            parser.print_help()
            return DONE
        with _logging_to_stderr() if options.verbose else nullcontext():
            _run_command(options)
    except RoadpulseError as problem:
        if (spark_log := _spark_log()) and str(spark_log) not in str(problem):
            spark_log.unlink(missing_ok=True)
        return _fail(MISTAKE, str(problem))
    except KeyboardInterrupt:
        return _fail(INTERRUPTED, "Interrupted; the store keeps its last finished result.")
    except Exception as problem:
        return _report_failure(problem)
    return DONE


def _run_command(options: Namespace) -> None:
    log.info("roadpulse %s starts `%s`.", version("roadpulse"), options.command)
    started = time.monotonic()
    given = {setting.name: getattr(options, setting.name, None) for setting in fields(Settings)}
    settings = Settings.load(options.config, **given)
    if is_yarn_driver():
        from roadpulse.spark.session import start_spark

        require_lasting_outputs(settings.store, getattr(options, "output", None))
        start_spark(settings.spark)  # YARN fails a job whose driver starts Spark late, or has no need to
    # With --verbose the log says all that the progress lines would.
    answer = options.act(options, settings, Progress(quiet=options.verbose))
    if isinstance(answer, str):
        print(answer)
    else:
        print("\n" + "\n".join(f"{label:<12} {text}" for label, text in answer))
    log.info("Done in %.1f s.", time.monotonic() - started)
    if spark_log := _spark_log():
        spark_log.unlink(missing_ok=True)


@contextmanager
def _logging_to_stderr() -> Iterator[None]:
    """Only our own logger is turned up. The libraries' debug lines would drown it, and some of them show secrets."""
    logger = logging.getLogger("roadpulse")
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(logging.Formatter(LOG_FORMAT, "%Y-%m-%dT%H:%M:%S%z"))
    level_before = logger.level
    logger.addHandler(handler)
    logger.setLevel(logging.DEBUG)
    try:
        yield
    except RoadpulseError as problem:
        log.error("%s", problem)
        raise
    except Exception:
        log.exception("The command failed.")
        raise
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level_before)


def _spark_log() -> Path | None:
    """The file that Spark writes to, if this process has started one."""
    return getattr(sys.modules.get("roadpulse.spark.session"), "log_file", None)


def _report_failure(problem: Exception) -> int:
    """Spark's traces run to hundreds of lines, so they go to its log."""
    if from_executor := re.search(r"roadpulse\.core\.errors\.InputError: (.+)", str(problem)):
        return _fail(MISTAKE, from_executor[1])
    if "No space left on device" in str(problem):
        return _fail(FAILED, "A disk is full; the store keeps its last finished result.")
    log_file = _spark_log()
    if not log_file:
        raise problem
    from roadpulse.spark.session import root_cause

    with log_file.open("a", encoding="utf-8") as output:
        traceback.print_exception(problem, file=output)
    return _fail(FAILED, f"The run failed: {root_cause(problem)}\nThe whole trace is in {log_file}.")


def _fail(exit_code: int, message: str) -> int:
    print(f"roadpulse: {message}", file=sys.stderr)
    return exit_code
