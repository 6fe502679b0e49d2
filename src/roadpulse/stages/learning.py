"""Learn the fleet's delay profile from its paths. This is the Spark side of `algorithms.timing.learning`.

That module learns in rounds, and asks for sums over all the paths in each. Every task tallies its own paths, the
tallies are shuffled by key and added up, and the driver collects the sums. Those are as large as the map, however many
paths there are.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pyarrow as pa
from numpy.lib.recfunctions import structured_to_unstructured

from roadpulse.algorithms.roads.network import Roads, open_roads
from roadpulse.algorithms.timing import tallies
from roadpulse.algorithms.timing.delay_profile import DelayProfile
from roadpulse.algorithms.timing.learning import LEAST_LATE, Totals, learn, learn_jam_intervals
from roadpulse.algorithms.timing.tallies import Tally
from roadpulse.core.compiled import Array
from roadpulse.spark.blobs import BLOCKS, collect_blocks, to_blobs, to_blocks
from roadpulse.spark.connect import default_parallelism
from roadpulse.spark.mapping import Batches, map_batches
from roadpulse.spark.outputs import CachedTables, collect
from roadpulse.spark.session import shuffle_tasks
from roadpulse.spark.shipping import SharedArrays, Shipped
from roadpulse.spark.shuffle import shuffle
from roadpulse.stages.matching import read_paths

# A tally has two numbers for each key. All kinds travel together, with the kind in the key's high bits.
TALLY = np.dtype([("key", "<i8"), ("first", "<i8"), ("second", "<i8")])
KEY_BITS = 59
KEYS_TOGETHER = 1021  # runs of keys go to one part, since long sorted runs merge quickly; a prime spreads the runs
PARTITIONS_A_TASK = 16  # each task's tallies are as large as the map, so there are few tasks


def learn_delay_profile(
    matched: CachedTables, roads: Roads, roads_file: Shipped, *, by_hour: bool = True, known: DelayProfile | None = None
) -> DelayProfile:
    """Return the delay profile of the paths that `match_tours` found.

    Without `by_hour` it is the same at all hours. With a `known` profile, only the jams on these paths are learned.
    """
    spark = matched.spark
    tasks = max(default_parallelism(spark), shuffle_tasks(spark) // PARTITIONS_A_TASK)
    paths = matched.table("paths", tasks)

    def count(round_: int, profile: DelayProfile) -> Totals:
        work = partial(_tally, roads_file, SharedArrays.of(spark, profile._asdict()), round_, tasks)
        blocks = shuffle(map_batches(paths, work, BLOCKS), key="part", tasks=tasks)
        sums = collect(map_batches(blocks, _add_up, BLOCKS), BLOCKS)
        return _split_by_kind(np.frombuffer(b"".join(sums["records"].to_pylist()), TALLY))

    if known is not None:
        return learn_jam_intervals(known, count)
    return learn(roads, count, by_hour=by_hour)


def _split_by_kind(records: Array) -> Totals:
    records = _sorted_by_key(records)
    kind_first = np.searchsorted(records["key"], np.array(tallies.KINDS) << KEY_BITS)
    totals = {}
    for kind, of_kind in zip(tallies.KINDS, np.split(records, kind_first[1:]), strict=True):
        values = structured_to_unstructured(of_kind[["first", "second"]])
        totals[kind] = Tally(kind, of_kind["key"] - (kind << KEY_BITS), values)
    return totals


def _sorted_by_key(records: Array) -> Array:
    return records.take(np.argsort(records["key"], kind="stable"))


def _tally(
    roads_file: Shipped, learned: SharedArrays, round_: int, tasks: int, batches: Batches
) -> Iterator[pa.RecordBatch]:
    graph = open_roads(roads_file.path()).graph
    profile = DelayProfile(**learned.arrays())
    for kind, keys, values in tallies.tally_round(graph, profile, round_, map(read_paths, batches)):
        key = (kind << KEY_BITS) | keys
        yield to_blocks(TALLY, keys // KEYS_TOGETHER, tasks, key=key, first=values[:, 0], second=values[:, 1])


def _add_up(batches: Batches) -> Iterator[pa.RecordBatch]:
    for records in collect_blocks(batches, TALLY):
        ordered = _sorted_by_key(records)
        key_first = np.flatnonzero(np.diff(ordered["key"], prepend=-1))
        sums = ordered.take(key_first)
        sums["first"] = np.add.reduceat(ordered["first"], key_first)
        sums["second"] = np.add.reduceat(ordered["second"], key_first)
        # These tallies grow with the input, so those with too few late paths to be a jam stay off the driver.
        is_too_few_late = (sums["key"] >> KEY_BITS == tallies.LATE) & (sums["first"] < LEAST_LATE)
        sums = sums.compress(~is_too_few_late)
        yield pa.record_batch({"part": [0], "records": to_blobs(np.array([0, len(sums)]), sums)}, schema=BLOCKS)
