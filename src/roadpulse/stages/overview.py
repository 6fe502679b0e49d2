"""What the driver must know of many rows: a sample of their positions, and the days that each source has.

Ingest notes both while it reads, since each further pass over the rows would cost a good part of the reading itself.
"""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame

from roadpulse.core.arrays import split_mix
from roadpulse.core.days import DAY_MS, milliseconds
from roadpulse.core.schemas import LONG, REAL
from roadpulse.readers.survey import SAMPLE_SIZE, Sample
from roadpulse.spark.batches import BATCH_ROWS
from roadpulse.spark.mapping import Batches, map_batches
from roadpulse.spark.outputs import Tables, collect

SAMPLE = pa.schema({"lon": REAL, "lat": REAL, "hash": LONG})
DAYS = pa.schema(dict.fromkeys(["source_id", "day", "rows", "first_ms", "last_ms"], LONG))


def sample_positions(rows: DataFrame) -> Sample:
    """Return the SAMPLE_SIZE positions with the lowest hashes, which are the same in any order of the rows.

    Example:
        zone = zone_of(sample_positions(raw))
    """
    return lowest_of(collect(map_batches(rows, _sample_partition, SAMPLE, ["lon", "lat"]), SAMPLE))


def lowest_of(samples: pa.Table) -> Sample:
    """Return one sample from those of all the partitions."""
    chosen = samples.sort_by("hash")[:SAMPLE_SIZE]
    return Sample(np.array(chosen["lon"]), np.array(chosen["lat"]))


def with_overview(parts: Iterable[Tables]) -> Iterator[Tables]:
    """Yield the same tables, with `raw` in large batches, and with the tables `days` and `sample` about it."""
    sample = SAMPLE.empty_table()
    waiting: list[pa.Table] = []
    waiting_rows = 0

    def flush() -> Tables:
        nonlocal sample
        raw = pa.concat_tables(waiting).combine_chunks()
        waiting.clear()
        sample = _with_lowest_hashes(sample, raw)
        return {"raw": raw, "days": _sum_by_day(raw)}

    for tables in parts:
        yield {name: table for name, table in tables.items() if name != "raw"}
        if raw := tables.get("raw"):
            waiting.append(raw)
            waiting_rows += len(raw)
        if waiting_rows >= BATCH_ROWS // 2:
            waiting_rows = 0
            yield flush()
    if waiting:
        yield flush()
    yield {"sample": sample}


def _sum_by_day(raw: pa.Table) -> pa.Table:
    time_ms = milliseconds(raw["time"])
    rows = pa.table({"source_id": raw["source_id"], "day": time_ms // DAY_MS, "ms": time_ms})
    sums = rows.group_by(["source_id", "day"], use_threads=False).aggregate(
        [("ms", "count"), ("ms", "min"), ("ms", "max")]
    )
    return sums.select(["source_id", "day", "ms_count", "ms_min", "ms_max"]).rename_columns(DAYS.names)


def _sample_partition(batches: Batches) -> Batches:
    sample = SAMPLE.empty_table()
    for batch in filter(len, batches):
        sample = _with_lowest_hashes(sample, pa.table(batch))
    return sample.to_batches()


def _with_lowest_hashes(sample: pa.Table, rows: pa.Table) -> pa.Table:
    lon, lat = (rows[axis].cast(REAL).to_numpy() for axis in ("lon", "lat"))
    hashes = split_mix(split_mix(lon.view(np.uint64)) ^ lat.view(np.uint64)).view(np.int64)
    both = pa.concat_tables([sample, pa.table([lon, lat, hashes], schema=SAMPLE)])
    lowest_first = np.argpartition(both["hash"].to_numpy(), min(SAMPLE_SIZE, len(both) - 1))
    return both.take(lowest_first[:SAMPLE_SIZE])
