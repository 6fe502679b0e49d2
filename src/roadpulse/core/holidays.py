"""The option --holidays, which names the dates that count with the weekend."""

import os
import re
import warnings
from datetime import date
from functools import cache
from pathlib import Path

import holidays

from roadpulse.core.dates import DateList, Dates, parse_date_list
from roadpulse.core.days import EPOCH, day_of
from roadpulse.core.errors import SettingsError
from roadpulse.core.values import parse_dates
from roadpulse.core.window import LAST_DATE

LARGEST_FILE_BYTES = 1 << 20
_DATE = r"\d{4}-\d\d-\d\d"
_DATES_IN_LINE = re.compile(rf"(?<!\d){_DATE}(?: *\.\. *{_DATE})?(?!\d)")
_COUNTRY = re.compile(r"[A-Za-z]{2,3}(-\w{1,3})?")  # ISO 3166, with or without a subdivision
_UTF_16_MARKS = (b"\xff\xfe", b"\xfe\xff")


def parse_holidays(value: Path | DateList) -> str:
    """Return a country's code, or the dates as text. A file gives its dates, so that a store need not find it again.

    >>> parse_holidays("de-by"), parse_holidays(["2024-12-25", "2024-12-26"])
    ('DE-BY', '2024-12-25..2024-12-26')
    """
    if isinstance(value, tuple):
        value = list(value)  # two holidays, and not the first and last day of a range as in `compare`
    if not isinstance(value, str | Path):
        return str(parse_date_list(value))
    text = str(value)
    if os.path.isfile(os.path.expanduser(text)):
        return str(_read_dates(Path(text).expanduser()))
    if re.fullmatch(r"\d[\d\-., ]*", text):
        return str(parse_date_list(text))
    if _COUNTRY.fullmatch(text) and holidays_of(text.upper()):
        return text.upper()
    raise SettingsError(f"{text!r} is neither a file of dates nor the code of a country, such as PT or DE-BY.")


@cache
def holidays_of(setting: str | None) -> frozenset[int]:
    """Return the holidays that `parse_holidays` has named, as days since 1970. An unknown country has none.

    >>> day_of(date(2008, 2, 7)) in holidays_of("CN")
    True
    """
    if setting is None:
        return frozenset()
    if not _COUNTRY.fullmatch(setting):
        return frozenset(parse_date_list(setting).day_numbers())
    country, _, subdivision = setting.partition("-")
    years = range(EPOCH.year, LAST_DATE.year)
    try:
        with warnings.catch_warnings(action="ignore"):  # that a calendar does not reach over all of those years
            return frozenset(map(day_of, holidays.country_holidays(country, subdivision or None, years)))
    except NotImplementedError:
        return frozenset()


def _read_dates(file: Path) -> Dates:
    """Each line has one date or range, in any column. Only a header, a comment or an empty line may have none."""
    try:
        with file.open("rb") as opened:
            content = opened.read(LARGEST_FILE_BYTES + 1)
    except OSError as problem:
        raise SettingsError(f"Cannot read {file}: {problem.strerror}.") from problem
    if len(content) > LARGEST_FILE_BYTES:
        raise SettingsError(f"{file} has over {LARGEST_FILE_BYTES >> 20} MB, which is too much for a list of dates.")
    # Only the dates matter, so the holidays' names may be in any encoding.
    text = content.decode("utf-16" if content.startswith(_UTF_16_MARKS) else "utf-8-sig", errors="replace")
    ranges: list[tuple[date, date]] = []
    for number, whole_line in enumerate(text.splitlines(), 1):
        line = whole_line.partition("#")[0]
        found = _DATES_IN_LINE.findall(line)
        is_header = not ranges and not re.search(r"\d\W\d", line)
        if len(found) == 1:
            ranges.append(parse_dates(found[0].replace(" ", "")))
        elif re.search(r"\w", line) and not is_header:
            raise SettingsError(
                f"Line {number} of {file} must hold one date, as 2024-12-25, or one range, as 2024-12-24..2024-12-26."
            )
    dates = Dates.of(ranges)
    if not dates.ranges:
        raise SettingsError(f"{file} holds no date such as 2024-12-25.")
    return dates
