"""How --dates and --holidays are read."""

from datetime import date, datetime
from zoneinfo import ZoneInfo

import numpy as np
import pytest

from roadpulse.core.clock import Clock
from roadpulse.core.dates import parse_date_list
from roadpulse.core.errors import SettingsError
from roadpulse.core.periods import DAY_SLOTS
from roadpulse.core.settings import Settings
from roadpulse.storage.stored_settings import StoredSettings

CHRISTMAS = "2024-12-24..2024-12-26"


def moments_ms(zone, *texts):
    return np.array(
        [1000 * datetime.fromisoformat(text).replace(tzinfo=ZoneInfo(zone)).timestamp() for text in texts], int
    )


def test_dates_are_local_also_when_the_clocks_change():
    moments = moments_ms("Europe/Paris", "2024-10-26 23:59:59", "2024-10-27 00:00", "2024-10-27 23:59:59", "2024-10-28")
    assert parse_date_list("2024-10-27").hold(moments, "Europe/Paris").tolist() == [False, True, True, False]
    assert parse_date_list("0001-01-01..9999-12-31").hold(moments, "Asia/Tokyo").all()


def test_a_pair_is_a_range_and_a_list_is_its_days():
    assert str(parse_date_list(("2024-12-24", date(2024, 12, 26)))) == CHRISTMAS
    assert str(parse_date_list(["2024-12-24", date(2024, 12, 26)])) == "2024-12-24,2024-12-26"
    for bad in ("", "2024-03-08..2024-03-04", "2024-03-04,", [], 5, "1900-01-01"):
        with pytest.raises(SettingsError):
            parse_date_list(bad)


@pytest.mark.parametrize(
    "content",
    [
        b"2024-12-26\n2024-12-24\n\n2024-12-25",
        b"# closed\n2024-12-24..2024-12-26  # as on 2023-12-24\n",
        b"Name;Datum 2024\r\nHeiligabend;2024-12-24\r\nF\xfcr alle;2024-12-25 .. 2024-12-26\r\n;\r\n",
        '"2024-12-24"\n"2024-12-25"\n"2024-12-26 00:00:00"\n'.encode("utf-8-sig"),
        "date\tname\r\n2024-12-24..2024-12-26\tNatal\r\n".encode("utf-16"),
    ],
)
def test_a_store_remembers_the_dates_of_a_file_however_it_was_saved(tmp_path, content):
    (tmp_path / "holidays.csv").write_bytes(content)
    stored = StoredSettings()
    stored.take(Settings(holidays=tmp_path / "holidays.csv"))
    (tmp_path / "holidays.csv").unlink()
    assert stored.fill(Settings()).holidays == CHRISTMAS
    assert stored.fill(Settings(reset="holidays")).holidays is None


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("01/05/2024\n2024-12-25", "Line 1 "),
        ("2024-12-25\nBoxing Day", "Line 2 "),
        ("2024-12-24,2024-12-26", "Line 1 "),  # two days, or three?
        ("2024-13-25", "not a date"),
        ("date\n", "holds no date"),
        ("2024-12-25\n" * 100_000, "over 1 MB"),
    ],
    ids=range(6),
)
def test_a_file_that_could_be_misread_is_refused(tmp_path, content, message):
    (tmp_path / "holidays.txt").write_text(content)
    with pytest.raises(SettingsError, match=message):
        Settings(holidays=str(tmp_path / "holidays.txt"))


@pytest.mark.parametrize("given", ["XX", "DE-XX", "no-such-file.txt"])
def test_what_is_neither_a_file_nor_a_country_is_refused(given):
    with pytest.raises(SettingsError, match="neither a file of dates nor the code of a country"):
        Settings(holidays=given)


def test_two_holidays_in_a_tuple_are_two_days():
    assert Settings(holidays=("2024-01-01", "2024-12-25")).holidays == "2024-01-01,2024-12-25"


def test_a_countrys_holidays_begin_at_local_midnight_and_count_with_the_weekend():
    settings = Settings(holidays="cn")
    clock = Clock.of("Asia/Shanghai", settings.bin_width, settings.weekend, settings.holidays)
    _, slot = clock.bin_and_slot(
        moments_ms(clock.zone, "2008-02-05 23:59", "2008-02-06", "2008-02-08 12:00", "2008-02-13")
    )
    assert (slot >= DAY_SLOTS).tolist() == [False, True, True, False]
