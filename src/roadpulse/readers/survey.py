"""Sample the input before Spark starts, to find its time zone and to refuse it early if it is misread."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import tzfpy

from roadpulse.core.compiled import Array
from roadpulse.core.errors import InputError
from roadpulse.core.schemas import SCHEMAS
from roadpulse.readers.access import SMALL_FILE_BYTES
from roadpulse.readers.chunks import MEMBER_ROWS, START, Piece
from roadpulse.readers.damage import spreadsheet_hint
from roadpulse.readers.documents import explaining_faults
from roadpulse.readers.files import Source
from roadpulse.readers.formats import read_chunks
from roadpulse.readers.id_check import IdCheck, StoredFile
from roadpulse.readers.rows import FORGOTTEN, KEPT, READINGS_ONLY, REJECT_HINTS, ReadOptions, RowReader, Tables

MOST_FILES = 50  # that are sampled
MOST_REMOTE_BYTES = 16 << 20  # about so much is fetched from all of them
ROWS_TO_READ = 100_000  # shared among the files
LEAST_ROWS_A_FILE = 10_000
SAMPLE_SIZE = 5000  # positions
# These reasons for a reject point to a wrong option. A receiver with no fix gives none of them.
MISREAD = ("not_degrees", "swapped_position", "bad_time")


class Sample(NamedTuple):
    """Some positions from the input, in WGS 84 degrees."""

    lon: Array
    lat: Array


class Survey(NamedTuple):
    """The samples from a set of files."""

    pooled: Sample  # from all the sampled files, in proportion to the fixes that were read from each
    by_file: dict[str, Sample]
    is_whole: bool  # every row of every file was read


def survey_files(sources: Sequence[Source], options: ReadOptions, stored: Iterable[StoredFile] = ()) -> Survey:
    """Return positions from the start of some files, without Spark. Raise InputError if most rows cannot be used.

    It is also raised if one vehicle could count as several, in these files and those that are `stored` already.

    Example:
        zone = zone_of(survey_files(sources, ReadOptions()).pooled)
    """
    remote_bytes = sum(min(source.size, SMALL_FILE_BYTES) for source in sources if source.remote)
    step = math.ceil(max(len(sources) / MOST_FILES, remote_bytes / MOST_REMOTE_BYTES))
    is_whole = step == 1
    rows_a_file = max(ROWS_TO_READ / len(sources), LEAST_ROWS_A_FILE)
    counts: Counter[str] = Counter()
    example_rejects = [SCHEMAS["rejects"].empty_table()]
    samples: dict[str, Sample] = {}
    fixes_read: dict[str, int] = {}
    ids = IdCheck()
    for source in sources[::step]:
        rows_read = 0
        lon_lat = [np.empty((2, 0))]
        is_large = source.size > SMALL_FILE_BYTES
        is_whole &= not is_large
        for tables in _read_noting_ids(source, options, START if is_large else None, ids):
            if rows_read > rows_a_file:
                is_whole = False
                break
            if "raw" in tables:
                lon_lat.append(np.array([tables["raw"]["lon"].to_numpy(), tables["raw"]["lat"].to_numpy()]))
            if "rejects" in tables:
                _, first_of_each_reason = np.unique(tables["rejects"]["reason"], return_index=True)
                example_rejects.append(tables["rejects"].take(first_of_each_reason))
            counts.update(tables["counts"])
            # Rows that are counted under their source's id are counted under READINGS_ONLY too.
            rows_read += sum(count for name, count in tables["counts"].items() if not name.isdigit())
        positions = Sample(*np.hstack(lon_lat))
        samples[source.name] = _thin(positions, SAMPLE_SIZE)  # so that one file's rows are held at a time
        fixes_read[source.name] = len(positions.lon)

    if "vehicle_id" not in options.choice.names:
        ids.check(stored)
    # The start of a good file may be all rejects, so a part is refused only if it is plainly misread.
    usable_rows = counts[KEPT] + counts[READINGS_ONLY]
    misread_rows = sum(counts[reason] for reason in MISREAD)
    if is_whole or (usable_rows == 0 and misread_rows > SAMPLE_SIZE):
        check_rejects(counts, lambda: pa.concat_tables(example_rejects))

    share = SAMPLE_SIZE / max(sum(fixes_read.values()), 1)
    pooled = np.hstack([_thin(sample, math.ceil(share * fixes_read[name])) for name, sample in samples.items()])
    by_file = {name: _thin(sample, SAMPLE_SIZE // MOST_FILES) for name, sample in samples.items()}
    return Survey(Sample(*pooled), by_file, is_whole)


def _read_noting_ids(source: Source, options: ReadOptions, piece: Piece | None, ids: IdCheck) -> Iterator[Tables]:
    """Like `read_source`, and shows each chunk to `ids`."""
    reader = RowReader(source, options)
    with explaining_faults(source.name, options.encoding), source.opened() as path:
        for chunk in read_chunks(path, options, piece, source.remote):
            for tables in reader.read_some([chunk]):
                ids.note(source, chunk, tables)
                yield tables
        yield from reader.read_held_back()


def _thin(sample: Sample, size: int) -> Sample:
    """Return at most `size` of the positions, evenly spaced."""
    count = len(sample.lon)
    chosen = np.linspace(0, count - 1, min(size, count), dtype=int)
    return Sample(sample.lon[chosen], sample.lat[chosen])


def check_rejects(counts: Mapping[str, int], examples: Callable[[], pa.Table]) -> None:
    """Raise InputError if more rows were rejected than kept, and show a row with the commonest reason.

    `examples` returns rejects with at least one row for each reason. It is called only for that message.

    >>> check_rejects({"kept": 980, "bad_time": 20}, SCHEMAS["rejects"].empty_table)
    """
    reasons = {reason: rows for reason, rows in counts.items() if reason in REJECT_HINTS}
    kept = counts.get(KEPT, 0) + counts.get(READINGS_ONLY, 0) + counts.get(FORGOTTEN, 0)
    if kept:  # a tracker that is parked under a roof may rightly mark most of its rows
        kept += reasons.pop("not_valid", 0)
    rejected = sum(reasons.values())
    if rejected > kept:
        reason = max(reasons, key=lambda name: reasons[name])
        example = examples().filter(pc.field("reason") == reason).slice(0, 1).to_pylist()[0]
        hint = spreadsheet_hint(reason, example["text"]) or REJECT_HINTS[reason]
        raise InputError(
            f"{rejected:,} of {rejected + kept:,} rows cannot be used, most for {reason}, such as row "
            f"{example['row'] % MEMBER_ROWS} of {example['path']} ({example['text'][:80]!r}): {hint}."
        )


def zone_of(sample: Sample) -> str:
    """Return the time zone in which most of the fixes lie, or "" if there are none.

    >>> zone_of(Sample(lon=np.array([-8.61]), lat=np.array([41.15])))
    'Europe/Lisbon'
    """
    places = Counter(zip(sample.lon.round(2).tolist(), sample.lat.round(2).tolist(), strict=True))
    zones: Counter[str] = Counter()
    for place, fixes in places.items():
        zones[tzfpy.get_tz(*place) or "UTC"] += fixes
    return max(sorted(zones), key=lambda zone: zones[zone], default="")
