"""`roadpulse.match`: its time from `import` to result beside OSRM and Valhalla, and how often its road is right."""

import os
import resource
import statistics
import subprocess
import sys
import time
from argparse import Namespace
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import pandas as pd

import roadpulse

from harness import DATA, SHARED, print_table

SCRIPT = Path(__file__).with_name("snap_once.py")
PEERS = ("OSRM", "Valhalla")
OWN_RUNS = 5  # it is over so soon that one run would show the machine's mood
NEAR_S = 10  # noise moves a fix along its road, so the segments that were driven this near in time count too


class Timed(NamedTuple):
    seconds: float
    cpu_s: float  # of the process and all that it started
    share_snapped: float


def timed(*command: object) -> Timed:
    def cpu_s() -> float:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    started, cpu_before_s = time.monotonic(), cpu_s()
    printed = subprocess.run(list(map(str, command)), check=True, stdout=subprocess.PIPE, text=True).stdout
    return Timed(time.monotonic() - started, cpu_s() - cpu_before_s, float(printed.splitlines()[-1]))


def against_peers(options: Namespace, work: Path) -> None:
    if not options.peers:
        print("Skipped: give --peers.\n")
        return
    source, rows = DATA / "porto/map.osm.pbf", pd.read_csv(DATA / "porto/fixes.csv.gz")
    subprocess.run([options.peers, SCRIPT, "build", work, source, SHARED / "bench"], check=True, capture_output=True)
    roadpulse.match(rows, source)  # builds the map, and compiles
    table = []
    for copies in (1, 10):
        log = work / f"log-{copies}.csv"
        trip = rows.trip_id.factorize()[0]
        others = (rows.assign(vehicle_id=10 * rows.vehicle_id + k, trip_id=10 * trip + k) for k in range(copies))
        pd.concat(others).to_csv(log, index=False)
        runs = [timed(sys.executable, SCRIPT, "roadpulse", source, log) for _ in range(OWN_RUNS)]
        own = Timed(*map(statistics.median, zip(*runs, strict=True)))
        results = {"roadpulse": own}
        for peer in PEERS:
            results[peer] = timed(options.peers, SCRIPT, peer, work, log, 1)
            results[f"{peer}, a process for each core"] = timed(options.peers, SCRIPT, peer, work, log, os.cpu_count())
        for name, (seconds, cpu_s, share) in results.items():
            figures = [f"{seconds:.1f}", f"{cpu_s:.1f}", f"{share:.1%}", f"{seconds / own.seconds:.1f}"]
            table.append([f"{copies * len(rows):,}", name, *figures])
    print_table(["Rows", "Program", "Seconds", "CPU seconds", "Rows snapped", "Times roadpulse's seconds"], table)


def against_truth(options: Namespace, work: Path) -> None:
    folder = DATA / "baltimore"
    roads = roadpulse.load_roads(folder / "map.osm.pbf")
    segments = roadpulse.segments_geodataframe(roads)
    pairs = [(own.segment_id, *pair) for own in segments.itertuples() for pair in pairwise(own.node_ids)]
    pairs = pd.DataFrame(pairs, columns=["segment_id", "from_node", "to_node"])
    truth = pd.read_parquet(folder / "truth.parquet").merge(pairs)
    table = []
    for rate in (5, 30, 60, 180):
        rows = roadpulse.match(pd.read_csv(folder / f"fixes_{rate}s.csv.gz"), roads)
        table.append([f"Baltimore, {rate} s", *agreement(rows, truth)])

    log, source = DATA / "porto/fixes.csv.gz", DATA / "porto/map.osm.pbf"
    roadpulse.run(log, map=source, store=work / "store", no_report=True, quiet=True)
    traversals = roadpulse.read_table(work / "store", "traversals").rename(columns={"tour_id": "drive"})
    rows = roadpulse.match(pd.read_csv(log, dtype={"vehicle_id": str}), source)
    table.append(["Porto, against a run", *agreement(rows, traversals)])
    print_table(["Log", "Rows of drives", "With a road", "On the segment of that moment", f"Within {NEAR_S} s"], table)


def agreement(rows: pd.DataFrame, passes: pd.DataFrame) -> list[str]:
    """How many rows lie within a drive of `passes`, and the shares of those with any segment and with the right one."""
    rows = rows.assign(time=pd.to_datetime(rows.time), row=rows.index)
    drives = passes.groupby(["vehicle_id", "drive"], as_index=False).agg({"enter": "min", "exit": "max"})
    driving = rows.loc[rows.merge(drives, on="vehicle_id").query("enter <= time <= exit").row.unique()]
    pairs = driving.dropna(subset="segment_id").merge(passes, on=["vehicle_id", "segment_id"])
    apart = pd.concat([pairs.enter - pairs.time, pairs.time - pairs.exit], axis=1).max(axis=1)
    apart_s = apart.dt.total_seconds().groupby(pairs.row).min()
    counts = [driving.segment_id.count(), (apart_s <= 0).sum(), (apart_s <= NEAR_S).sum()]
    return [f"{len(driving):,}", *(f"{count / len(driving):.1%}" for count in counts)]
