"""Share files among tasks, and read them there. A large file is cut into pieces first; see `readers.pieces`."""

import heapq
import math
import pickle
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from itertools import groupby, islice
from operator import itemgetter
from typing import NamedTuple

import pyarrow as pa
from pyspark.sql import SparkSession

from roadpulse.core.errors import InputError
from roadpulse.core.schemas import LONG
from roadpulse.readers.chunks import CHUNK_ROWS, Chunk, Piece
from roadpulse.readers.documents import COMPRESSED_ENDING, explaining_faults
from roadpulse.readers.files import Source
from roadpulse.readers.formats import read_chunks
from roadpulse.readers.pieces import Scan, pieces_of, scan_stretch
from roadpulse.readers.rows import Notation, ReadOptions, RowReader
from roadpulse.spark.connect import default_parallelism
from roadpulse.spark.mapping import Batches, map_batches, task_numbers
from roadpulse.spark.outputs import Tables
from roadpulse.spark.shipping import Shared, Shipped, share
from roadpulse.stages.held_back import held_back_by

TASK_BYTES = 48 << 20  # of files, for one task
LEAST_SPLIT_BYTES = 32 << 20  # a smaller file is read sooner than it is scanned and shared
LEAST_PIECE_BYTES = 8 << 20
FETCHES_AT_ONCE = 8
UNSEEN = "unseen"  # counts the tasks that did not find their files
SCANS = pa.schema({"stretch": LONG, "scan": pa.binary()})


class Reading(NamedTuple):
    """A file, or a piece of one, for a task to read."""

    source: Source
    options: ReadOptions
    size: int  # in bytes
    piece: Piece | None = None
    notation: Notation | None = None  # as the start of the piece's file shows it


class Stretch(NamedTuple):
    """One of the equal parts in which a large file is scanned."""

    source: Source
    options: ReadOptions
    number: int
    stretches: int


def plan_tasks(
    spark: SparkSession, files: Sequence[Source], options: Mapping[int, ReadOptions], copies: Shipped | None
) -> list[list[Reading]]:
    """Return what each task is to read. This runs a Spark job if there are large files.

    Example:
        tasks = plan_tasks(spark, files, {file.source_id: ReadOptions() for file in files}, copies=None)
    """
    cores = default_parallelism(spark)
    total_bytes = sum(file.size for file in files)
    tasks = cores * max(round(total_bytes / (cores * TASK_BYTES)), 1)
    piece_bytes = max(math.ceil(total_bytes / tasks), LEAST_PIECE_BYTES)
    stretches = []
    for file in files:
        if file.size > max(piece_bytes, LEAST_SPLIT_BYTES) and not COMPRESSED_ENDING.search(file.path):
            count = math.ceil(file.size / piece_bytes)
            stretches += [Stretch(file, options[file.source_id], number, count) for number in range(count)]
    scans = _scan_on_executors(spark, stretches, copies) if stretches else {}
    readings = [
        reading for file in files for reading in readings_of(file, options[file.source_id], scans.get(file, []))
    ]
    return _share_among_tasks(readings, min(tasks, len(readings)))


def readings_of(file: Source, options: ReadOptions, scans: list[Scan]) -> list[Reading]:
    """Return the file's pieces, or the whole file if its scans show no way to cut it."""
    pieces = pieces_of(scans, file.size)
    if len(pieces) < 2:
        return [Reading(file, options, file.size)]
    return [Reading(file, options, file.size // len(pieces), piece, scans[0].notation) for piece in pieces]


def read_task(readings: Sequence[Reading], root: str) -> Iterator[Tables]:
    """Yield what the rows become. `root` is the folder under which an executor has its copies of local files."""
    if not all(reading.source.is_at(root) for reading in readings):
        yield {"counts": {UNSEEN: 1}}
        return
    for reading, own in groupby(_read_ahead(_chunks_of(readings, root)), key=itemgetter(0)):
        reader = RowReader(reading.source, reading.options, notation=reading.notation)
        with explaining_faults(reading.source.name, reading.options.encoding):
            yield from reader.read_some(chunk for _, chunk in own)
            yield from held_back_by(reader) if reading.piece else reader.read_held_back()


def _chunks_of(readings: Sequence[Reading], root: str) -> Iterator[tuple[Reading, Chunk]]:
    for reading, content in zip(readings, _fetch_ahead([reading.source for reading in readings]), strict=True):
        source, options = reading.source, reading.options
        with explaining_faults(source.name, options.encoding), source.opened(root, content) as path:
            yield from ((reading, chunk) for chunk in read_chunks(path, options, reading.piece, source.remote))


def _fetch_ahead(files: Sequence[Source]) -> Iterator[pa.Buffer | None]:
    """Yield the content of each small remote file. A request takes far longer than such a file does to parse."""

    def fetch(file: Source) -> pa.Buffer | None:
        with explaining_faults(file.name, "utf-8"):
            return file.small_content()

    with ThreadPoolExecutor(FETCHES_AT_ONCE) as pool:
        started = (pool.submit(fetch, file) if file.remote else None for file in files)
        waiting = deque(islice(started, FETCHES_AT_ONCE))
        while waiting:
            first = waiting.popleft()
            waiting.extend(islice(started, 1))
            yield first.result() if first else None


def _read_ahead(chunks: Iterator[tuple[Reading, Chunk]]) -> Iterator[tuple[Reading, Chunk]]:
    """Small files take a third less time if many are cut into columns first, as that code then stays in the cache."""
    waiting: list[tuple[Reading, Chunk]] = []
    rows = 0
    for reading, chunk in chunks:
        waiting.append((reading, chunk))
        rows += len(chunk.rows) + len(chunk.broken)
        if rows >= CHUNK_ROWS:
            yield from waiting
            waiting, rows = [], 0
    yield from waiting


def _scan_on_executors(
    spark: SparkSession, stretches: list[Stretch], copies: Shipped | None
) -> dict[Source, list[Scan]]:
    work = partial(_scan, share(spark, stretches), copies)
    scans = defaultdict(list)
    for number, scan in sorted(map_batches(task_numbers(spark, len(stretches)), work, SCANS).collect()):
        scans[stretches[number].source].append(pickle.loads(scan))
    return scans


def _scan(stretches: Shared, copies: Shipped | None, batches: Batches) -> Iterator[pa.RecordBatch]:
    root = str(copies.path()) if copies else ""
    for number in (number for batch in batches for number in batch["id"].to_pylist()):
        scan = Scan()
        with suppress(InputError):  # the file then stays whole, and the task that reads it names the fault
            stretch = stretches.value[number]
            scan = scan_stretch(stretch.source, stretch.options, stretch.number, stretch.stretches, root)
        yield pa.record_batch([[number], [pickle.dumps(scan)]], schema=SCANS)


def _share_among_tasks(readings: Sequence[Reading], tasks: int) -> list[list[Reading]]:
    """Give each, the largest first, to the task that has the fewest bytes so far."""
    by_task: list[list[Reading]] = [[] for _ in range(tasks)]
    loads = [(0, task) for task in range(tasks)]  # a heap
    for reading in sorted(readings, key=lambda reading: -reading.size):
        load_bytes, task = loads[0]
        by_task[task].append(reading)
        heapq.heapreplace(loads, (load_bytes + reading.size + 1, task))  # the 1 spreads empty files too
    return by_task
