"""Every setting, once: the command line, the settings file and the Python API are all made from this class."""

import difflib
import math
import re
import tomllib
import zoneinfo
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from datetime import timedelta
from pathlib import Path
from typing import Any, Self

from roadpulse.errors import SettingsError

UNIT_SECONDS = {"": 1, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86_400}
Duration = timedelta | str | float


def parse_duration(value: Duration) -> timedelta:
    """A timedelta, a number of seconds, or text such as 90s, 15min or 1h."""
    if isinstance(value, timedelta):
        seconds = value.total_seconds()
    elif parts := re.fullmatch(r"(\d{1,9}(?:\.\d+)?) *(s|m|min|h|d|)", str(value).strip().lower()):
        seconds = float(parts[1]) * UNIT_SECONDS[parts[2]]
    else:
        seconds = math.nan
    if not seconds > 0:
        raise SettingsError(f"{value!r} is not a length of time above zero, such as 90s, 15min or 1h.")
    return timedelta(seconds=seconds)


def parse_bin_width(value: Duration) -> timedelta:
    width = parse_duration(value)
    if timedelta(days=1) % width or width % timedelta(minutes=1):
        raise SettingsError(f"{value!r} is not a number of minutes that divides a day, such as 15min or 1h.")
    return width


def parse_zone(value: str) -> str:
    known = {name.lower(): name for name in zoneinfo.available_timezones() - {"localtime", "Factory"}}
    if name := known.get(str(value).lower()):
        return name
    raise SettingsError(f"{value!r} is not a time zone such as Europe/Lisbon or UTC{nearest(value, known.values())}.")


def parse_count(value: int | str) -> int:
    if not re.fullmatch(r"[1-9]\d*", str(value)):
        raise SettingsError(f"{value!r} is not a whole number above zero.")
    return int(value)


def parse_text(value: str | Path) -> str:
    if not isinstance(value, str | Path) or not str(value):
        raise SettingsError(f"{value!r} is not text.")
    return str(value)


def parse_pairs(value: Mapping[str, Any] | list[str]) -> dict[str, str]:
    """KEY=VALUE words, or a TOML table, in which a dotted key is a table within a table."""
    if not isinstance(value, Mapping):
        if not isinstance(value, list) or not all("=" in str(word) for word in value):
            raise SettingsError("Each entry must be KEY=VALUE.")
        return dict(word.split("=", 1) for word in value)
    pairs: dict[str, str] = {}
    for key, item in value.items():
        if isinstance(item, Mapping):
            pairs |= {f"{key}.{inner}": text for inner, text in parse_pairs(item).items()}
        else:
            pairs[key] = str(item).lower() if isinstance(item, bool) else str(item)
    return pairs


def one_of(*choices: str) -> Callable[[str], str]:
    def parse(value: str) -> str:
        if str(value).lower() not in choices:
            raise SettingsError(f"{value!r} is not one of {', '.join(choices)}.")
        return value.lower()

    return parse


def nearest(word: object, known: Any) -> str:
    close = difflib.get_close_matches(str(word), list(known), n=1)
    return f" (did you mean {close[0]}?)" if close else ""


def option(default: Any, parse: Callable[[Any], Any], metavar: str, used_by: str, about: str) -> Any:
    """`used_by` names the jobs whose commands offer it, or is "all"."""
    about_it = {"parse": parse, "metavar": metavar, "used_by": used_by.split(), "help": about}
    return field(default=default, metadata=about_it)


@dataclass(frozen=True)
class Settings:
    store: str | None = option(None, parse_text, "STORE", "all", "the folder that holds the tables")
    map: str | None = option(
        None,
        parse_text,
        "FILE",
        "ingest roads route",
        "an .osm.pbf or .osm file (default: the one that the store last used)",
    )
    timezone: str | None = option(
        None, parse_zone, "ZONE", "ingest pivot", "the zone of the hours (default: where the fixes lie)"
    )
    input_timezone: str | None = option(
        None, parse_zone, "ZONE", "ingest", "the zone of input times that name none (default: --timezone)"
    )
    columns: str | None = option(
        None, parse_text, "SPEC", "ingest",
        "which column is which: 'vehicle_id=car,time=ts' by name, or 'lat,lon,-,time' for files with no header",
    )  # fmt: skip
    date_order: str | None = option(None, one_of("dmy", "mdy"), "dmy|mdy", "ingest", "how to read 01/02/2024")
    crs: str | None = option(
        None, parse_text, "CRS", "ingest", "the input's coordinates, such as EPSG:3857 or gcj02 (default: WGS 84)"
    )
    encoding: str = option("utf-8", parse_text, "NAME", "ingest", "the encoding of text files (default: utf-8)")
    tour_gap: timedelta | None = option(
        None, parse_duration, "TIME", "tours", "a longer standstill is a stop (default: from the histogram)"
    )
    bin_width: timedelta = option(
        timedelta(hours=1), parse_bin_width, "TIME", "pivot", "the bins of segment_times (default: 1h)"
    )
    min_vehicles: int = option(
        3, parse_count, "N", "report", "publish no cell that fewer vehicles were seen in (default: 3)"
    )
    spark: Mapping[str, str] | None = option(
        None, parse_pairs, "KEY=VALUE", "all", "a Spark property, such as spark.driver.memory=8g; may be repeated"
    )

    def __post_init__(self) -> None:
        for setting in fields(self):
            if (value := getattr(self, setting.name)) is not None and value is not setting.default:
                try:
                    object.__setattr__(self, setting.name, setting.metadata["parse"](value))
                except SettingsError as problem:
                    raise SettingsError(f"--{setting.name.replace('_', '-')}: {problem}") from None

    @classmethod
    def load(cls, config: str | Path | None = None, **options: Any) -> Self:
        """Options win over the TOML file, and the file over the defaults."""
        given = {name: value for name, value in options.items() if value is not None}
        values = _read_file(Path(config)) if config else {}
        if "spark" in values and "spark" in given:
            given["spark"] = parse_pairs(values["spark"]) | parse_pairs(given["spark"])
        names = [setting.name for setting in fields(cls)]
        for name in values | given:
            if name not in names:
                raise SettingsError(f"There is no setting {name!r}{nearest(name, names)}.")
        return cls(**values | given)


def _read_file(path: Path) -> dict[str, Any]:
    try:
        values = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as problem:
        raise SettingsError(f"Cannot read the settings file {path}: {problem.strerror}.") from problem
    except ValueError as problem:
        raise SettingsError(f"The settings file {path} is not TOML in UTF-8: {problem}.") from problem
    return {name.replace("-", "_"): value for name, value in values.items()}
