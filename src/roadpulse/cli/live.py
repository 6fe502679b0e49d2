"""The commands for live data, for the HTTP server and for its versions.

Each command imports what it needs only when it runs, so that `--help` stays quick.
"""

import signal
import threading
from argparse import Namespace
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from roadpulse.cli.parsing import Lines, add_command, add_output, show_table
from roadpulse.core.errors import ServerError, SettingsError, StoreBusyError, StoreError
from roadpulse.core.progress import Progress
from roadpulse.core.settings import Settings
from roadpulse.core.values import parse_count, parse_duration

# Each question of `roadpulse series` is a method of Series, and takes these options besides --device and --channel.
SERIES_OPTIONS = {
    "latest": (),
    "at": ("time",),
    "range": ("start", "end"),
    "buckets": ("every", "start", "end", "together"),
}


def add_commands(commands: Any) -> None:
    """Add `listen`, `series`, `rollup`, `serve` and the commands on versions to argparse's subparsers."""
    listen = add_command(commands, "listen", "store the messages of an MQTT broker", _listen, {"all", "listen"})
    listen.add_argument("url", metavar="URL", help="mqtt://HOST[:PORT], or mqtts:// for TLS")
    listen.add_argument(
        "--topic", action="append", required=True, metavar="FILTER", help="such as fleet/+; may be repeated"
    )

    series = add_output(
        add_command(commands, "series", "the readings of devices over time", _series, {"all", "series"})
    )
    series.add_argument("question", choices=list(SERIES_OPTIONS))
    series.add_argument("--device", metavar="ID", help="(default: all)")
    series.add_argument("--channel", metavar="NAME", help="(default: all)")
    series.add_argument(
        "--time", metavar="TIME", help="for at: a time such as 2024-03-05T08:15, local unless it names a zone"
    )
    series.add_argument("--start", metavar="TIME", help="for range and buckets")
    series.add_argument("--end", metavar="TIME", help="the first moment that is left out")
    series.add_argument("--every", metavar="LENGTH", help="of a bucket, or all for just one (default: 1h)")
    series.add_argument("--together", action="store_true", help="pool the devices in each bucket")

    rollup = add_command(
        commands, "rollup", "sum readings by hour and day, and apply retention", _rollup, {"all", "rollup"}
    )
    rollup.add_argument("--every", type=parse_duration, metavar="TIME", help="keep running, and do it this often")

    serve = add_command(commands, "serve", "answer over HTTP", _serve, {"all", "serve"})
    serve.add_argument("--host", default="127.0.0.1", help="another than loopback needs ROADPULSE_API_KEY")
    serve.add_argument("--port", type=parse_count, default=8000, metavar="N", help="(default: 8000)")
    add_command(commands, "versions", "list the versions that can be served", _versions, {"all"})
    rollback = add_command(commands, "rollback", "have every server go back to an earlier version", _rollback, {"all"})
    rollback.add_argument("number", nargs="?", type=parse_count, metavar="VERSION", help="(default: the one before)")
    crosswalk = add_output(
        add_command(commands, "crosswalk", "from an old map's segments to a new one's", _crosswalk, ())
    )
    for side in ("old", "new"):
        crosswalk.add_argument(side, type=Path, metavar=f"{side.upper()}_MAP")
    crosswalk.add_argument("--from-release", choices=["0.1.0"], help="take the old map's ids as that release had them")


@contextmanager
def until_stopped() -> Iterator[threading.Event]:
    """Give an event that the first Ctrl-C or SIGTERM sets. A second one raises KeyboardInterrupt.

    Example:
        with until_stopped() as stopped:
            while not stopped.wait(60):
                do_some_work()
    """
    stopped = threading.Event()

    def stop(*_: Any) -> None:
        if stopped.is_set():
            raise KeyboardInterrupt
        stopped.set()

    before = {number: signal.signal(number, stop) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield stopped
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _listen(options: Namespace, settings: Settings, progress: Progress) -> Lines:
    from roadpulse.streaming.listener import listen

    with until_stopped() as stopped:
        counts = listen(options.url, options.topic, settings, progress.tell, stopped)
    return [(name.title(), f"{counts[name]:,}") for name in ("messages", "fixes", "readings", "rejects")]


def _series(options: Namespace, settings: Settings, _: Progress) -> str:
    from roadpulse.analysis.series import open_series

    every_option = {name for names in SERIES_OPTIONS.values() for name in names}
    given = {name: getattr(options, name) for name in every_option if getattr(options, name)}
    stray = given.keys() - SERIES_OPTIONS[options.question]
    if stray:
        raise SettingsError(f"--{min(stray)} does not apply to `series {options.question}`.")
    if options.question == "at" and not given:
        raise SettingsError("Say when with --time.")

    def ask() -> Any:
        with open_series(settings) as series:
            rows = getattr(series, options.question)(device=options.device, channel=options.channel, **given)
        local_times = {name: rows[name].dt.tz_convert(series.zone) for name in rows.select_dtypes("datetimetz")}
        return rows.assign(**local_times)

    return show_table(options, ask)


def _rollup(options: Namespace, settings: Settings, progress: Progress) -> str:
    from roadpulse.analysis.series import Series, open_series
    from roadpulse.pipeline.rollup import describe_rollup, roll_up

    def roll_up_once(series: Series) -> str:
        try:
            return describe_rollup(roll_up(series.store, settings.keep_readings, settings.keep_hourly))
        except StoreBusyError:
            return "Another copy is rolling up; this one leaves it to that."

    if not options.every:
        with open_series(settings) as series:
            return roll_up_once(series)

    with until_stopped() as stopped, open_series(settings) as series:
        while True:
            try:
                outcome = roll_up_once(series)
            except (ServerError, StoreError) as problem:  # the store may be back for the next round
                outcome = str(problem)
            progress.tell(outcome)
            if stopped.wait(options.every.total_seconds()):
                return "Stopped."


def _serve(options: Namespace, settings: Settings, progress: Progress) -> str:
    from roadpulse.server.app import serve

    with until_stopped():  # the server stops by itself, and then passes the signal on
        serve(options.host, options.port, settings, progress.tell)
    return "Stopped."


def _versions(_: Namespace, settings: Settings, __: Progress) -> Lines:
    from roadpulse.publish.versions import current_version
    from roadpulse.storage.opening import open_store

    with closing(open_store(settings)) as store:
        manifest = store.manifest(pin=False)
    served = current_version(manifest)
    lines = []
    for version in manifest.history.versions:
        note = "  served" if version == served else ""
        lines.append((f"Version {version.number}", f"{version.made}  map {version.map_digest}{note}"))
    return lines


def _rollback(options: Namespace, settings: Settings, _: Progress) -> str:
    from roadpulse.publish.versions import roll_back
    from roadpulse.storage.opening import open_store

    with closing(open_store(settings)) as store:
        version = roll_back(store, options.number)
    return f"Servers now go to version {version.number}, of {version.made}, until a run makes a new one."


def _crosswalk(options: Namespace, _: Settings, __: Progress) -> str:
    from roadpulse.algorithms.roads import format_1
    from roadpulse.algorithms.roads.loading import load_roads
    from roadpulse.analysis.crosswalk import crosswalk

    old = load_roads(options.old, version=format_1.ROADS_VERSION) if options.from_release else load_roads(options.old)
    return show_table(options, lambda: crosswalk(old, load_roads(options.new)))
