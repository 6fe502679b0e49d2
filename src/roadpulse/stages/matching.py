"""The first half of the route stage: match each tour to the roads.

The result is paths. A path has steps, which are the segments that were driven, and anchors, which are the places of the
fixes along them. It has no times between the fixes yet. A tour that cannot be followed throughout has several paths.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from roadpulse.algorithms.matching.gaps import long_silences
from roadpulse.algorithms.matching.paths import (
    ANCHOR,
    DEVICE,
    MATCHED,
    NO_ROUTE,
    STEP,
    UNMATCHED_REASONS,
    Paths,
    Router,
    Tours,
)
from roadpulse.algorithms.matching.placing import place_fixes
from roadpulse.algorithms.matching.preparing import prepare_tours
from roadpulse.algorithms.roads.network import open_roads
from roadpulse.core.arrays import firsts, ranges
from roadpulse.core.compiled import Array
from roadpulse.core.schemas import LONG, SCHEMAS, TEXT
from roadpulse.spark.batches import group_firsts, numbers, rebatch, require, timestamps
from roadpulse.spark.blobs import from_blobs, to_blobs
from roadpulse.spark.connect import default_parallelism
from roadpulse.spark.mapping import Batches
from roadpulse.spark.outputs import CachedTables, Tables, compute_tables
from roadpulse.spark.shipping import SharedArrays, Shipped
from roadpulse.spark.shuffle import SortKey, shuffle
from roadpulse.stages.ordering import as_track_rows, with_time_ms

PATHS = pa.schema({"vehicle_id": TEXT, "tour_id": LONG, "steps": pa.binary(), "anchors": pa.binary()})
STATUS_NAMES = pa.array(["matched", *UNMATCHED_REASONS.values()])
DEVICE_COLUMNS = list(DEVICE.names or ())
ORDER: list[SortKey] = [("vehicle_id", "ascending"), ("time", "ascending"), ("tour_id", "descending")]


def match_tours(
    fixes: DataFrame, tours: DataFrame, roads_file: Shipped, router: Router, costs: SharedArrays | None = None
) -> CachedTables:
    """Return the cached tables `paths`, `unmatched` and `breaks`, and the count of fixes by their status.

    `costs` replaces arrays of the road graph, such as `cost_s`.
    """
    require(tours, "tours", "vehicle_id", "tour_id", "start", "end", "first_fix", "last_fix")
    # Each tour becomes a header row that sorts just before its first fix, which spares a join on a range of time.
    headers = tours.select(
        "vehicle_id",
        "tour_id",
        F.timestamp_millis(F.unix_millis("first_fix")).alias("time"),
        F.unix_millis("last_fix").alias("last_ms"),
        F.unix_millis("start").alias("start_ms"),
        F.unix_millis("end").alias("end_ms"),
    )
    tasks = None
    if router.most_tasks:
        tasks = min(router.most_tasks, max(default_parallelism(fixes.sparkSession), 2))
        router = router.for_tasks(tasks)
    rows = shuffle(as_track_rows(fixes, "fixes", *DEVICE_COLUMNS), headers, key="vehicle_id", order=ORDER, tasks=tasks)
    work = partial(_match, roads_file, router, costs)
    return compute_tables(rows, work, paths=PATHS, unmatched=SCHEMAS["unmatched"], breaks=SCHEMAS["breaks"])


def read_paths(batch: pa.RecordBatch) -> Paths:
    """Return a batch of the table `paths` as the arrays that the kernels take."""
    return Paths(*from_blobs(batch["steps"], STEP), *from_blobs(batch["anchors"], ANCHOR))


def _match(roads_file: Shipped, router: Router, costs: SharedArrays | None, batches: Batches) -> Iterator[Tables]:
    roads = open_roads(roads_file.path())
    if costs:
        roads = replace(roads, graph=roads.graph._replace(**costs.arrays()))
    for batch in rebatch(with_time_ms(batches), _last_header):
        headers, fixes, tours = _collect_tours(batch)
        del batch  # one tour may hold millions of rows
        paths, fix_of_anchor, status = place_fixes(roads.graph, tours, router.route(tours, roads))

        tour_of_fix = np.repeat(np.arange(len(headers)), np.diff(tours.first))
        tour_id_index = fixes.schema.get_field_index("tour_id")
        fixes = fixes.set_column(tour_id_index, "tour_id", headers["tour_id"].take(tour_of_fix))
        first_fixes = fix_of_anchor[paths.anchor_first[:-1]]
        last_fixes = fix_of_anchor[paths.anchor_first[1:] - 1]
        stretch_of_fix = tour_of_fix + np.cumsum(long_silences(tours))
        counts = np.bincount(status, minlength=len(STATUS_NAMES))
        yield {
            "paths": _paths(fixes, first_fixes, paths),
            "unmatched": _unmatched(fixes.filter(status != MATCHED), status[status != MATCHED]),
            "breaks": _breaks(fixes, status, last_fixes[:-1], first_fixes[1:], stretch_of_fix),
            "counts": dict(zip(STATUS_NAMES.to_pylist(), counts.tolist(), strict=True)),
        }


def _last_header(batch: pa.RecordBatch) -> int:
    return int(_header_rows(batch).max(initial=0))


def _header_rows(batch: pa.RecordBatch) -> Array:
    """Only the header of a tour has a `tour_id`."""
    return np.flatnonzero(batch["tour_id"].is_valid().to_numpy(zero_copy_only=False))


def _collect_tours(batch: pa.RecordBatch) -> tuple[pa.RecordBatch, pa.RecordBatch, Tours]:
    """Return the headers of the tours with at least two fixes, their fixes, and those fixes as a router takes them."""
    header_rows = _header_rows(batch)
    sizes = _tour_sizes(batch, header_rows)
    header_rows = header_rows[sizes > 1]
    sizes = sizes[sizes > 1]
    headers = batch.take(header_rows)
    fixes = batch.drop_columns(["last_ms", "start_ms", "end_ms", "day"]).take(ranges(header_rows + 1, sizes))

    first = firsts(sizes)
    time_ms = numbers(fixes, "time_ms")
    device = {name: numbers(fixes, name) for name in DEVICE_COLUMNS}

    def moment_ms(fix: Array, header_fix: str, header_end: str) -> Array:
        """A tour whose own outer fix is not among the fixes keeps the time of the one that is."""
        return np.where(time_ms[fix] == numbers(headers, header_fix), numbers(headers, header_end), time_ms[fix])

    start_ms = moment_ms(first[:-1], "time_ms", "start_ms")
    end_ms = moment_ms(first[1:] - 1, "last_ms", "end_ms")
    tours = prepare_tours(first, time_ms, numbers(fixes, "lon"), numbers(fixes, "lat"), device, start_ms, end_ms)
    return headers, fixes.drop_columns(DEVICE_COLUMNS), tours


def _tour_sizes(batch: pa.RecordBatch, header_rows: Array) -> Array:
    """Count the fixes after each header up to its `last_ms`, but not beyond the next header or the next vehicle."""
    begins = header_rows + 1
    vehicle_first = group_firsts(batch, "vehicle_id")
    next_vehicle = vehicle_first[np.searchsorted(vehicle_first, begins)]
    next_header = np.append(header_rows, len(batch))[1:]
    ends = np.minimum(next_vehicle, next_header)
    time_ms = numbers(batch, "time_ms")
    last_ms = batch["last_ms"].take(header_rows).to_numpy(zero_copy_only=False)
    spans = zip(begins, ends, last_ms, strict=True)
    return np.array([np.searchsorted(time_ms[begin:end], last, "right") for begin, end, last in spans], np.int64)


def _paths(fixes: pa.RecordBatch, first_fixes: Array, paths: Paths) -> pa.Table:
    columns = {
        "vehicle_id": fixes["vehicle_id"].take(first_fixes),
        "tour_id": fixes["tour_id"].take(first_fixes),
        "steps": to_blobs(paths.step_first, paths.steps),
        "anchors": to_blobs(paths.anchor_first, paths.anchors),
    }
    return pa.table(columns, schema=PATHS)


def _unmatched(fixes: pa.RecordBatch, status: Array) -> pa.Table:
    columns = {name: fixes[name] for name in ("vehicle_id", "lon", "lat", "tour_id")}
    columns["time"] = timestamps(numbers(fixes, "time_ms"))
    columns["reason"] = STATUS_NAMES.take(status)
    return pa.table(columns, schema=SCHEMAS["unmatched"])


def _breaks(fixes: pa.RecordBatch, status: Array, ends: Array, restarts: Array, stretch_of_fix: Array) -> pa.Table:
    """Return the holes within tours. `ends` has each path's last fix, and `restarts` the next path's first.

    `stretch_of_fix` changes with each tour and at each long silence, which says nothing about the map.
    """
    is_same_stretch = stretch_of_fix[ends] == stretch_of_fix[restarts]
    ends = ends[is_same_stretch]
    restarts = restarts[is_same_stretch]
    # The reason is that of the first fix in the hole. If that fix is matched, no route led to it.
    next_status = status[ends + 1]
    time_ms = numbers(fixes, "time_ms")
    columns = {name: fixes[name].take(ends) for name in ("vehicle_id", "tour_id", "lon", "lat")}
    columns["start"] = timestamps(time_ms[ends])
    columns["end"] = timestamps(time_ms[restarts])
    columns["reason"] = STATUS_NAMES.take(np.where(next_status == MATCHED, NO_ROUTE, next_status))
    return pa.table(columns, schema=SCHEMAS["breaks"])
