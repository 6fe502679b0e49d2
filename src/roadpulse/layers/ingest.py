"""Files to raw rows, each file read by one task."""

import heapq
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import pyarrow as pa
from pyspark import Broadcast
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from roadpulse.errors import InputError
from roadpulse.inputs.files import Source
from roadpulse.inputs.rows import Reading, read_source
from roadpulse.inputs.survey import SAMPLE_SIZE, Sample, check_rejects, zone_of
from roadpulse.layers.batches import Batches, Result, Tables, count_table, run_pass, unpack
from roadpulse.spark import to_pandas
from roadpulse.tables import SCHEMAS, TEXT

TASK_BYTES = 48 << 20
FAULTS = pa.schema({"message": TEXT})


@dataclass(frozen=True)
class Ingested(Result):
    raw: DataFrame
    rejects: DataFrame
    sources: DataFrame
    rows: dict[str, int]  # "kept", and the rejects by reason


def ingest_sources(spark: SparkSession, sources: Sequence[Source], reading: Reading) -> Ingested:
    """Read the files now, so that a fault in any of them is named before a row is stored."""
    shares = _deal(sources, spark.sparkContext.defaultParallelism)
    schemas = {name: SCHEMAS[name] for name in ("raw", "rejects", "sources")}
    work = partial(_read_shares, spark.sparkContext.broadcast(shares), reading)
    packed = run_pass(spark.range(0, len(shares), 1, len(shares)), work, **schemas, faults=FAULTS)
    result = Ingested((packed,), rows={}, **{name: unpack(packed, name) for name in schemas})
    rows = result.counts()
    try:
        if rows.pop("faults", 0):
            raise InputError(unpack(packed, "faults").agg(F.min("message")).collect()[0][0])
        reasons = {reason: count for reason, count in rows.items() if reason != "kept"}
        if sum(reasons.values()) > rows.get("kept", 0):
            examples = [row.asDict() for row in result.rejects.dropDuplicates(["reason"]).collect()]
            check_rejects(rows.get("kept", 0), reasons, pa.Table.from_pylist(examples))
    except InputError:
        result.release()
        raise
    return replace(result, rows=rows)


def ingest_in_own_zone(spark: SparkSession, sources: Sequence[Source], reading: Reading) -> tuple[Ingested, str]:
    """Read zone-less times in the zone where the fixes lie, of which `reading` holds a first guess."""
    result = ingest_sources(spark, sources, reading)
    zone = zone_of(sample_positions(result.raw))
    if zone != reading.zone:
        result.release()
        result = ingest_sources(spark, sources, replace(reading, zone=zone))
    return result, zone


def sample_positions(rows: DataFrame) -> Sample:
    """The same sample whatever the order of the rows."""
    chosen = to_pandas(rows.select("lon", "lat").orderBy(F.xxhash64("lon", "lat")).limit(SAMPLE_SIZE))
    return Sample(chosen.lon.to_numpy(float), chosen.lat.to_numpy(float))


def _deal(sources: Sequence[Source], cores: int) -> list[list[Source]]:
    """Share the files among tasks of about equal size."""
    count = max(min(len(sources), max(cores, sum(source.size for source in sources) // TASK_BYTES)), 1)
    shares: list[list[Source]] = [[] for _ in range(count)]
    loads = [(0, task) for task in range(count)]
    for source in sorted(sources, key=lambda source: -source.size):
        load, task = loads[0]
        shares[task].append(source)
        heapq.heapreplace(loads, (load + source.size + 1, task))
    return shares


def _read_shares(shares: Broadcast[list[list[Source]]], reading: Reading, batches: Batches) -> Iterator[Tables]:
    counts: Counter[str] = Counter()
    read = []
    for source in (s for batch in batches for task in batch["id"].to_pylist() for s in shares.value[task]):
        rows: Counter[str] = Counter()
        try:
            for tables in read_source(source, reading):
                rows["kept"] += len(tables.get("raw", ()))
                rows.update(tables["rejects"]["reason"].to_pylist() if "rejects" in tables else ())
                yield tables
        except InputError as problem:
            yield {"faults": pa.table([[str(problem)]], schema=FAULTS), "counts": count_table({"faults": 1})}
            return
        counts += rows
        read.append((source.source_id, source.path, str(reading), rows["kept"], rows.total() - rows["kept"]))
    sources = [dict(zip(SCHEMAS["sources"].names, row, strict=True)) for row in read]
    yield {"sources": pa.Table.from_pylist(sources, SCHEMAS["sources"]), "counts": count_table(counts)}
