"""One matching pass, in fixes for each CPU second, on the very traces that OSRM and Valhalla get."""

import json
import subprocess
import time
from argparse import Namespace
from pathlib import Path

import numpy as np
import pandas as pd

import roadpulse
from roadpulse.algorithms.matching.matcher import Matcher
from roadpulse.algorithms.matching.paths import Tours
from roadpulse.algorithms.matching.placing import place_fixes
from roadpulse.core.arrays import firsts

from harness import DATA, SHARED, print_table

LEAST_CPU_S = 2.0  # about as long as a peer takes, so that both meet the same moods of the machine


def against_peers(options: Namespace, work: Path) -> None:
    if not options.peers:
        print("Skipped: give --peers.\n")
        return
    logs = [("baltimore", rate, DATA / f"baltimore/fixes_{rate}s.csv.gz") for rate in (5, 30, 60, 180)]
    logs.append(("porto", 15, DATA / "porto/fixes.csv.gz"))
    if options.t_drive:
        files = [file for file in sorted(options.t_drive.glob("*11.txt"))[:30] if file.stat().st_size]
        rows = pd.concat(pd.read_csv(file, names=["vehicle_id", "time", "lon", "lat"]) for file in files)
        rows = rows[rows.lon.between(116.1, 116.7) & rows.lat.between(39.7, 40.15)]
        rows.assign(time=rows.time + "+08:00").to_csv(work / "t-drive.csv", index=False)
        logs.append(("beijing", 300, work / "t-drive.csv"))
    table = []
    for city, rate, log in logs:
        source, folder = DATA / city / "map.osm.pbf", work / city
        folder.mkdir(exist_ok=True)
        command = [
            options.peers,
            Path(__file__).with_name("peer_speed.py"),
            SHARED / "bench",
            source,
            log,
            str(rate),
            folder,
        ]
        peers = json.loads(
            subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.splitlines()[-1]
        )
        ours = own_speed(pd.read_parquet(folder / "traces.parquet"), source)
        table.append(
            [
                f"{city}, {rate} s",
                *(f"{speed:,.0f}" for speed in (ours, *peers.values())),
                f"{ours / max(peers.values()):.0f}",
            ]
        )
    print_table(["Fixes a CPU second", "roadpulse", "OSRM", "Valhalla", "Times the faster"], table)


def own_speed(traces: pd.DataFrame, source: Path) -> float:
    roads, seconds = roadpulse.load_roads(source), []
    lon, lat, time_ms = (np.array(column) for column in (traces.lon, traces.lat, (traces.time * 1000).astype("int64")))
    while len(seconds) < 5 or sum(seconds[1:]) < LEAST_CPU_S:
        started = time.process_time()
        tours = Tours.of(firsts(np.bincount(traces.trace)), time_ms, lon, lat)
        place_fixes(roads.graph, tours, Matcher().route(tours, roads))
        seconds.append(time.process_time() - started)
    return len(traces) / float(np.mean(seconds[1:]))  # the first loads the kernels
