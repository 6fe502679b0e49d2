"""Which settings a store remembers: all that shape its results. A stage's new parameter is among them by itself.

The map and the time zones are remembered too, but not here. They have no fixed default to go back to.
"""

from collections.abc import Iterable
from dataclasses import fields

from roadpulse.core.errors import SettingsError
from roadpulse.core.stages import STAGES
from roadpulse.core.values import did_you_mean

READING = ("columns", "date_order", "crs", "encoding", "polyline_step", "channels")
PUBLISHING = ("min_vehicles", "units", "basemap")
DATES = ("from_date", "to_date")  # each stage has its own
_PARAMETERS = [field.name for stage in STAGES for field in fields(stage.parameters)]
COMPUTING = (
    *dict.fromkeys(name for name in _PARAMETERS if name not in ("map_digest", "timezone", *DATES)),
    "graphhopper_url",
    "graphhopper_points",
)
REMEMBERED = (*READING, *COMPUTING, *PUBLISHING, *DATES)


def parse_reset(value: str | Iterable[str]) -> frozenset[str]:
    """Return the settings that --reset names, by their names in Settings.

    >>> sorted(parse_reset("tour-gap,from"))
    ['from_date', 'tour_gap']
    """
    by_word = {name.removesuffix("_date").replace("_", "-"): name for name in REMEMBERED}
    parts = value if isinstance(value, list | tuple | set | frozenset) else [value]
    names = set()
    for given in ",".join(map(str, parts)).split(",") if parts else ():
        word = given.strip().removesuffix("_date").replace("_", "-")
        if word not in by_word:
            raise SettingsError(f"{given!r} is not one of {', '.join(by_word)}{did_you_mean(word, by_word)}.")
        names.add(by_word[word])
    return frozenset(names)
