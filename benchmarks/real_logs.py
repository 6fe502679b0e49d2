"""Real logs thinned and scored beside the peers, and the made-up field cases."""

import json
import subprocess
from argparse import Namespace
from pathlib import Path

import numpy as np
import pandas as pd
import pyproj
import real
import score_field

from accuracy import Matched
from harness import DATA, SHARED, print_table

LOGS = {"chicago": (30, 60, 180), "porto": (60, 180)}
LONGEST_WINDOW_S = 60  # no speed is derived from two fixes that are farther apart


def against_peers(options: Namespace, work: Path) -> None:
    if not options.peers:
        print("Skipped: name a Python that has the peers with --peers.\n")
        return
    rows = []
    for name, rates in LOGS.items():
        folder = work / name
        files = DATA / name / "fixes.csv.gz", DATA / name / "map.osm.pbf", folder
        prepare = [options.peers, "-B", SHARED / "bench/real.py", "prepare", *files, "--rates", *map(str, rates)]
        subprocess.run(prepare, check=True, stdout=subprocess.DEVNULL)
        rows += [[name, *row] for rate in rates for row in beside_peers(folder, rate, work)]
    header = ["Position error, m", "best peer", "ratio", "Speed error, km/h", "best peer", "ratio"]
    print_table(["Log", "Rate", "Speed and heading", *header], rows)


def beside_peers(folder: Path, rate: int, work: Path) -> list[list[object]]:
    """Two rows for a folder that `real.py prepare` has made: without a device's speed and heading, and with them."""
    peer = json.loads((folder / "peers.json").read_text())[str(rate)]
    dense = with_speed_and_heading(real.read_log(folder / "dense.csv.gz"))
    thinned = real.thinned(dense, rate).drop(columns="t")
    rows: list[list[object]] = []
    for label, log in (("no", thinned.drop(columns=["speed_kmh", "heading_deg"])), ("derived", thinned)):
        ours = real.judge(folder, rate, Matched(log, folder, work).result())
        rows.append([f"{rate} s", label])
        for key in ("position_m", "speed_kmh"):
            rows[-1] += [ours[key], peer[key], f"{ours[key] / peer[key]:.3f}"]
    return rows


def with_speed_and_heading(log: pd.DataFrame) -> pd.DataFrame:
    """What a device would have reported at each fix, taken from the fixes before and after it."""
    by_vehicle = log.groupby("vehicle_id")[["t", "lon", "lat"]]
    before, after = by_vehicle.shift(1), by_vehicle.shift(-1)
    heading_deg, _, metres = pyproj.Geod(ellps="WGS84").inv(before.lon, before.lat, after.lon, after.lat)
    seconds = (after.t - before.t).where(lambda window: window <= LONGEST_WINDOW_S)
    return log.assign(speed_kmh=(3.6 * metres / seconds).round(1), heading_deg=np.round(heading_deg) % 360)


def field_cases(_: Namespace, work: Path) -> None:
    cases = DATA / "field"
    wrong = score_field.judge(cases, Matched(cases / "fixes.csv", cases, work, "map.osm").result())
    count = len(json.loads((cases / "expected.json").read_text()))
    print(f"{count - len(wrong)} of {count} are right.", *(f"{case}: {faults}" for case, faults in wrong.items()), "\n")
