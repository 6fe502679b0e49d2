"""Turn one file into raw rows and rejects. Every row that is not blank becomes one or the other."""

import codecs
import json
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from roadpulse.compiled import Array
from roadpulse.errors import InputError, SettingsError
from roadpulse.inputs.chunks import Chunk
from roadpulse.inputs.clocks import both_readings, settle_repeated_hour
from roadpulse.inputs.columns import REQUIRED, parse_choice, plain
from roadpulse.inputs.delimited import read_delimited
from roadpulse.inputs.files import Source, vehicle_of
from roadpulse.inputs.parquet import read_parquet
from roadpulse.inputs.positions import read_numbers, to_wgs84
from roadpulse.inputs.times import EARLIEST_MS, LATEST_MS, NO_TIME, TimeReader
from roadpulse.tables import SCHEMAS, TIME

REJECT_HINTS = {
    "wrong_column_count": "check the separator, and that values which contain it are quoted",
    "no_vehicle": "name the vehicle's column with --columns vehicle_id=NAME",
    "bad_time": "times need a date and a time of day, as in 2024-03-05 08:15:00, or epoch seconds",
    "absurd_year": "times must lie between 1990 and 2099",
    "bad_position": "positions must be plain numbers",
    "zero_position": "the receiver had no fix",
    "swapped_position": "latitude and longitude look swapped, which --columns lon=NAME,lat=NAME puts right",
    "not_degrees": "if these are projected metres, name their system, as in --crs EPSG:3857",
    "skipped_hour": "the clocks skipped that time, so check --input-timezone",
    "repeated_hour": "the clocks showed that time twice, and the order of the rows does not tell which is meant",
}
LONGEST_REJECT_TEXT = 1000
Tables = dict[str, pa.Table]


@dataclass(frozen=True)
class Reading:
    """How files are read. A file that was ingested with another reading is read again."""

    zone: str = "UTC"
    columns: str | None = None
    date_order: str | None = None
    crs: str | None = None
    encoding: str = "utf-8"

    def __post_init__(self) -> None:
        parse_choice(self.columns)
        to_wgs84(np.zeros(2), np.zeros(2), self.crs)
        try:
            codecs.lookup(self.encoding)
        except LookupError as problem:
            raise SettingsError(f"--encoding: there is no encoding {self.encoding!r}.") from problem

    def __str__(self) -> str:
        return json.dumps(asdict(self))


def read_source(source: Source, reading: Reading, root: str = "") -> Iterator[Tables]:
    """`root` is the folder under which a shipped copy lies."""
    choice, path = parse_choice(reading.columns), root + source.path
    try:
        with open(path, "rb") as file:
            is_parquet = file.read(4) == b"PAR1"
        chunks = read_parquet(path, choice) if is_parquet else read_delimited(path, choice, reading.encoding)
        yield from RowReader(source, reading).read(chunks)
    except (OSError, UnicodeError, pa.ArrowException) as problem:
        raise InputError(f"Cannot read {source.path}: {str(problem).splitlines()[0].rstrip('.')}.") from problem


class RowReader:
    def __init__(self, source: Source, reading: Reading) -> None:
        self.source, self.reading = source, reading
        self.times = TimeReader(source.path, reading.date_order)
        self.in_repeated_hour: list[pa.Table] = []

    def read(self, chunks: Iterable[Chunk]) -> Iterator[Tables]:
        for chunk in chunks:
            if chunk.broken:
                rows, texts = zip(*chunk.broken, strict=True)
                yield {"rejects": self._rejects(np.array(rows), ["wrong_column_count"] * len(rows), pa.array(texts))}
            if len(chunk.rows):
                yield from self._read_chunk(chunk)
        if self.in_repeated_hour:
            yield from self._settle_repeated_hours()

    def _read_chunk(self, chunk: Chunk) -> Iterator[Tables]:
        columns = chunk.columns
        named = columns.get("vehicle_id", pa.repeat(vehicle_of(self.source.path), len(chunk.rows)))
        vehicle = pc.utf8_trim_whitespace(named.cast(pa.string())).fill_null("")
        x, y = read_numbers(columns["lon"]), read_numbers(columns["lat"])
        lon, lat = to_wgs84(x, y, self.reading.crs)
        written, is_local = self.times.read(_with_date(columns))
        in_range = (written >= EARLIEST_MS) & (written < LATEST_MS)
        early, late = written.copy(), written.copy()
        if (is_local := is_local & in_range).any():
            zone = "UTC" if "utc" in plain(chunk.time_name) else self.reading.zone
            early[is_local], late[is_local] = both_readings(written[is_local], zone)
        faults = {
            "no_vehicle": pc.equal(vehicle, "").to_numpy(zero_copy_only=False),
            "bad_time": written == NO_TIME,
            "absurd_year": ~in_range,
            "bad_position": ~np.isfinite(x) | ~np.isfinite(y),
            "zero_position": (x == 0) & (y == 0),
            "swapped_position": (abs(lat) > 90) & (abs(lat) <= 180) & (abs(lon) <= 90),
            "not_degrees": ~((abs(lat) <= 90) & (abs(lon) <= 180)),
            "skipped_hour": early == NO_TIME,
        }
        is_bad = np.logical_or.reduce(list(faults.values()))
        time = pa.array(np.where(is_bad, 0, early) * 1000, TIME)
        raw = pa.table(
            [vehicle, time, lon, lat, np.full(len(lon), self.source.source_id), chunk.rows], schema=SCHEMAS["raw"]
        )
        if (twice := ~is_bad & (early != late)).any():
            self.in_repeated_hour.append(raw.append_column("late_ms", [late]).filter(twice))
        yield {"raw": raw.filter(~is_bad & ~twice) if (is_bad | twice).any() else raw}
        if is_bad.any():
            values = [
                columns[role].filter(is_bad).cast(pa.string()).fill_null("") for role in REQUIRED if role in columns
            ]
            text = pc.binary_join_element_wise(*values, ",")
            reasons = np.select([fault[is_bad] for fault in faults.values()], list(faults), "")
            is_blank = pc.match_substring_regex(text, r"^[\s,]*$")
            yield {"rejects": self._rejects(chunk.rows[is_bad], reasons, text).filter(pc.invert(is_blank))}

    def _settle_repeated_hours(self) -> Iterator[Tables]:
        held = pa.concat_tables(self.in_repeated_hour).sort_by("row")
        frame = held.to_pandas().assign(early_ms=held["time"].cast(pa.int64()).to_numpy() // 1000)
        wall = frame.time.dt.tz_convert(self.reading.zone).dt.tz_localize(None)
        frame["wall_ms"] = wall.dt.as_unit("ms").astype(np.int64)
        settled = np.empty(len(frame), np.int64)
        for _, rows in frame.groupby(["vehicle_id", frame.time.dt.year]):
            settled[rows.index] = settle_repeated_hour(
                *(rows[n].to_numpy() for n in ("wall_ms", "early_ms", "late_ms", "lon", "lat"))
            )
        known = settled != NO_TIME
        raw = held.drop_columns("late_ms").filter(known).set_column(1, "time", pa.array(settled[known] * 1000, TIME))
        lost = frame[~known]
        texts = [",".join(map(str, row)) for row in zip(lost.vehicle_id, wall[~known], lost.lon, lost.lat, strict=True)]
        rejects = self._rejects(lost.row.to_numpy(), ["repeated_hour"] * len(lost), pa.array(texts, pa.string()))
        yield {"raw": raw, "rejects": rejects}

    def _rejects(self, rows: Array, reasons: Array | list[str], text: pa.Array) -> pa.Table:
        origin = [np.full(len(rows), self.source.source_id), pa.repeat(self.source.path, len(rows)), rows]
        return pa.table(
            [*origin, reasons, pc.utf8_slice_codeunits(text, 0, LONGEST_REJECT_TEXT)], schema=SCHEMAS["rejects"]
        )


def _with_date(columns: dict[str, pa.Array]) -> pa.Array:
    """A time of day takes its date from the date column."""
    time = columns["time"]
    if "date" not in columns or pa.types.is_timestamp(time.type) or pa.types.is_floating(time.type):
        return time
    date, time = (pc.utf8_trim_whitespace(column.cast(pa.string())) for column in (columns["date"], time))
    return pc.if_else(
        pc.match_substring_regex(time, r"^\d\d?:\d\d"), pc.binary_join_element_wise(date, time, " "), time
    )
