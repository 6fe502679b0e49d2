"""The ingest stage: read files and tables into raw rows, readings and rejects."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from roadpulse.core.days import split_by
from roadpulse.core.errors import InputError
from roadpulse.core.schemas import SCHEMAS, SERIES, TEXT
from roadpulse.readers.chunks import Chunk
from roadpulse.readers.files import Source, parts_of
from roadpulse.readers.rows import ReadOptions, RowReader
from roadpulse.readers.survey import Sample, check_rejects
from roadpulse.spark.batches import rebatch
from roadpulse.spark.mapping import Batches, task_numbers
from roadpulse.spark.outputs import CachedTables, StageOutput, Tables, compute_tables
from roadpulse.spark.session import to_pandas
from roadpulse.spark.shipping import Shared, Shipped, share, ship_copies
from roadpulse.stages import held_back
from roadpulse.stages.file_tasks import UNSEEN, plan_tasks, read_task
from roadpulse.stages.overview import DAYS, SAMPLE, lowest_of, with_overview

FAULTS = pa.schema({"message": TEXT})
OUTPUTS = {
    "raw": SCHEMAS["raw"], "rejects": SCHEMAS["rejects"], "readings": SERIES, "faults": FAULTS,
    "held_back": held_back.HELD_BACK, "days": DAYS, "sample": SAMPLE,
}  # fmt: skip

OptionsById = Mapping[int, ReadOptions]  # how to read each source


class Frame(NamedTuple):
    """The rows of a table. Their columns are named by role, and include `part` and `row`."""

    sources: Mapping[int, Source]  # by `part`
    rows: DataFrame


@dataclass(frozen=True)
class Ingested(StageOutput):
    """The result of `roadpulse.ingest`: the usable rows, the rejected ones, and the sensor readings."""

    raw: DataFrame
    rejects: DataFrame
    readings: DataFrame
    rows: dict[str, int]  # how many, by what became of them
    readings_only: dict[int, int]  # how many rows had readings and no position, by source_id

    def sample(self) -> Sample:
        """Return what `sample_positions` gives for `raw`."""
        return lowest_of(self._collect("sample"))

    def days(self) -> list[list[int]]:
        """Return the columns of DAYS for each source and each UTC day on which it has rows in `raw`."""
        by_day = self._collect("days").to_pandas().groupby(["source_id", "day"], as_index=False)
        return by_day.agg({"rows": "sum", "first_ms": "min", "last_ms": "max"}).to_numpy().tolist()

    def _collect(self, name: str) -> pa.Table:
        return pa.concat_tables(tables.collect(name) for tables in self.cached)


def ingest_sources(
    spark: SparkSession, files: Sequence[Source], frames: Sequence[Frame], options: OptionsById
) -> Ingested:
    """Return the rows of the files and the frames.

    Everything is read at once, so that a fault anywhere raises InputError before a row is stored.

    Example:
        files, _ = find_sources(["logs/"], named_by_file=False)
        raw = ingest_sources(spark, files, [], {file.source_id: ReadOptions() for file in files}).raw
    """
    cached = [
        _compute(frame.rows, partial(_read_frame, frame.sources, _options_for(frame, options))) for frame in frames
    ]
    if files:
        cached.append(_read_files(spark, files, options, copies=None))
    counts = StageOutput(tuple(cached)).counts()
    if counts.get(UNSEEN):  # the executors do not share the driver's disk, so send them copies of its files
        cached.pop().release()
        local_parts = [Path(part) for file in files if not file.remote for part in parts_of(file.path)]
        cached.append(_read_files(spark, files, options, ship_copies(spark, local_parts)))
        counts = StageOutput(tuple(cached)).counts()
    if counts.get("held_back"):
        by_source = _table(cached, "held_back").repartition("source_id").sortWithinPartitions("source_id")
        sources = [*files, *(source for frame in frames for source in frame.sources.values())]
        by_id = {source.source_id: (source, options[source.source_id]) for source in sources}
        cached.append(_compute(by_source, partial(held_back.resolve, by_id)))
        counts = StageOutput(tuple(cached)).counts()
        del counts["held_back"]

    raw, rejects, readings = (_table(cached, name) for name in ("raw", "rejects", "readings"))
    by_outcome = {name: rows for name, rows in counts.items() if not name.isdigit()}
    readings_only = {int(name): rows for name, rows in counts.items() if name.isdigit()}
    result = Ingested(tuple(cached), raw, rejects, readings, by_outcome, readings_only)
    try:
        if counts.get("faults") or counts.get(UNSEEN):
            message = _table(cached, "faults").agg(F.min("message")).collect()[0][0]
            raise InputError(message or "An input file changed while it was read.")
        check_rejects(by_outcome, lambda: pa.Table.from_pandas(to_pandas(rejects.dropDuplicates(["reason"]))))
    except InputError:
        result.release()
        raise
    return result


def _table(cached: Iterable[CachedTables], name: str) -> DataFrame:
    return reduce(DataFrame.union, (tables.table(name) for tables in cached))


def _options_for(frame: Frame, options: OptionsById) -> OptionsById:
    return {source.source_id: options[source.source_id] for source in frame.sources.values()}


def _compute(rows: DataFrame, read: Callable[[Batches], Iterable[Tables]]) -> CachedTables:
    return compute_tables(rows, lambda batches: with_overview(read(batches)), None, **OUTPUTS)


def _read_files(
    spark: SparkSession, files: Sequence[Source], options: OptionsById, copies: Shipped | None
) -> CachedTables:
    tasks = plan_tasks(spark, files, options, copies)
    return _compute(task_numbers(spark, len(tasks)), partial(_run_tasks, share(spark, tasks), copies))


def _run_tasks(tasks: Shared, copies: Shipped | None, batches: Batches) -> Iterator[Tables]:
    readings = [reading for batch in batches for task in batch["id"].to_pylist() for reading in tasks.value[task]]
    root = str(copies.path()) if copies else ""
    return _with_faults_as_rows(read_task(readings, root), root)


def _read_frame(sources: Mapping[int, Source], options: OptionsById, batches: Batches) -> Iterator[Tables]:
    def read() -> Iterator[Tables]:
        readers = {part: RowReader(source, options[source.source_id]) for part, source in sources.items()}
        for batch in rebatch(batches, len):  # a small one would have few rows of each part
            for part, rows in split_by(batch["part"].to_numpy(), batch):
                columns = {role: rows[role] for role in rows.schema.names if role not in ("part", "row")}
                yield from readers[part].read_some([Chunk(columns, rows["row"].to_numpy(), sources[part].time_name)])
        for reader in readers.values():
            yield from held_back.held_back_by(reader)

    return _with_faults_as_rows(read())


def _with_faults_as_rows(parts: Iterable[Tables], root: str = "") -> Iterator[Tables]:
    """Turn an InputError into a row of `faults`, so that it reaches the user without Spark's trace."""
    try:
        yield from parts
    except InputError as problem:
        message = str(problem).replace(root, "")  # name the user's file, not its copy
        yield {"faults": pa.table({"message": [message]}, schema=FAULTS), "counts": {"faults": 1}}
