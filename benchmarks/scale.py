"""Whole runs: time against Spark's own floor, and memory as the input and the map grow."""

import compileall
import json
import os
import sys
from argparse import Namespace
from pathlib import Path

import numpy as np
import osmium
import pandas as pd

import roadpulse
from roadpulse.demo import HELSINKI
from roadpulse.demo.fleet import generate_fleet
from roadpulse.spark.class_archive import has_class_archive

from harness import DATA, ROADPULSE, SHARED, Measured, measure, print_table, wait_until
from serving import time_page
from throughput import own_speed

BARE_SPARK = "from pyspark.sql import SparkSession as S; S.builder.master('local[*]').getOrCreate().range(9).count()"
PORTO = DATA / "porto/fixes.csv.gz", DATA / "porto/map.osm.pbf"
SMALL_TURNS = 5
GRID_DEGREES = 0.001


def run(log: Path, source: Path, store: Path) -> Measured:
    return measure([*ROADPULSE, "run", log, "--map", source, "--store", store])


def week(options: Namespace, work: Path) -> None:
    if not options.t_drive:
        print("Skipped: give --t-drive.\n")
        return
    _warm_up(work)
    roadpulse.load_roads(DATA / "beijing/map.osm.pbf")
    floor = [sys.executable, SHARED / "bench/floor.py", options.t_drive]
    before_s = measure(floor).seconds  # the machine's speed drifts, so the floor is timed on both sides
    ours = run(options.t_drive, DATA / "beijing/map.osm.pbf", work / "store")
    print(ours.output, flush=True)
    after_s = measure(floor).seconds
    figures = ours.seconds, before_s, after_s, ours.seconds / np.mean([before_s, after_s]), ours.peak_gb
    print_table(["roadpulse, s", "Floor before, s", "Floor after, s", "Ratio", "Peak GB"], [np.round(figures, 2)])
    print(roadpulse.places(work / "store").head(20).drop(columns="geometry").to_string(), "\n")
    time_page(work / "store/report.html")


def small_run(_: Namespace, work: Path) -> None:
    _warm_up(work)
    pairs = []
    for turn in range(SMALL_TURNS):
        ours = run(*PORTO, work / f"store{turn}")
        pairs.append([ours.seconds, measure([sys.executable, "-c", BARE_SPARK]).seconds])
    print(ours.output)
    ours_s, bare_s = np.median(pairs, axis=0)
    print_table(["Porto, s", "Bare Spark, s", "Ratio"], [np.round([ours_s, bare_s, ours_s / bare_s], 2)])


def _warm_up(work: Path) -> None:
    """Do what happens once on a host: pip writes the bytecode, and a first run the kernels and Java's classes."""
    compileall.compile_dir(Path(roadpulse.__file__).parent, quiet=1)
    run(*PORTO, work / "first")
    wait_until(has_class_archive)


def growth(_: Namespace, work: Path) -> None:
    """A generated day, repeated on later days: by as many vehicles, or all by one. Then a drive that never stops."""
    day, rows = generate_fleet(roadpulse.load_roads(HELSINKI), 44).fixes.to_pandas(), []
    turn = pd.factorize(day.vehicle_id)[0]
    for name, copies, by_one in (("fleet", 10, False), ("fleet", 100, False), ("one vehicle", 102, True)):
        folder = work / f"{name}{copies}"
        folder.mkdir()
        for copy in range(copies):
            vehicle, days = ("one", 44 * copy + turn) if by_one else (day.vehicle_id + f"/{copy % 10}", copy // 10)
            day.assign(vehicle_id=vehicle, time=day.time + pd.to_timedelta(days, "D")).to_parquet(
                folder / f"{copy}.parquet"
            )
        rows.append([name, *_costs(folder, HELSINKI)])
    rows.append(["one tour", *_costs(_write_laps(work / "laps"), _write_grid(work / "grid.osm.pbf", 20))])
    print_table(["Input", "Fixes", "Seconds", "Peak GB", "Driver GB", "Largest worker GB"], rows)


def _costs(logs: Path, source: Path) -> list[object]:
    result = run(logs, source, logs / ".store")
    fixes = json.loads((logs / ".store/run.json").read_text())["rows_in"]
    return [f"{fixes:,}", round(result.seconds), *np.round(result[1:4], 2)]


def _write_laps(folder: Path) -> Path:
    """Round a square of the grid, with a fix every second."""
    rng, corners = np.random.default_rng(1), {"lon": [2, 12, 12, 2], "lat": [2, 2, 12, 12]}
    folder.mkdir()
    for part, seconds in enumerate(np.arange(10_000_000).reshape(10, -1)):
        place = {
            axis: rng.normal(np.interp(seconds / 113, range(4), at, period=4), 0.03) * GRID_DEGREES
            for axis, at in corners.items()
        }
        pd.DataFrame({"vehicle_id": "one", "time": 1_700_000_000 + seconds, **place}).to_parquet(
            folder / f"{part}.parquet"
        )
    return folder


def large_map(_: Namespace, work: Path) -> None:
    """Square grids, and the same drives in one corner of each."""
    rng, rows = np.random.default_rng(1), []
    moves = rng.integers(0, 2, (2000, 20, 1)) * [3, -3] + [0, 3]
    lon, lat = (np.cumsum(moves, axis=1) + rng.integers(0, 20, (2000, 1, 2)) + [0.3, 0]).reshape(-1, 2).T * GRID_DEGREES
    traces = pd.DataFrame(
        {"trace": np.arange(len(lon)) // 20, "time": 30.0 * np.arange(len(lon)), "lon": lon, "lat": lat}
    )
    os.environ["ROADPULSE_CACHE"], usual = str(work), os.environ.get("ROADPULSE_CACHE", "")
    for side in (100, 1120):
        source = _write_grid(work / f"grid{side}.osm.pbf", side)
        built = measure([sys.executable, "-c", f"import roadpulse; print(len(roadpulse.load_roads({str(source)!r})))"])
        rows.append(
            [
                f"{int(built.output):,}",
                round(built.seconds),
                round(built.peak_gb, 1),
                f"{own_speed(traces, source):,.0f}",
            ]
        )
    os.environ["ROADPULSE_CACHE"] = usual
    print_table(["Segments", "Build, s", "Build GB", "Fixes a CPU second"], rows)


def _write_grid(file: Path, side: int) -> Path:
    ids = np.arange(1, side * side + 1).reshape(side, side)
    with osmium.SimpleWriter(file) as writer:
        for (y, x), node in np.ndenumerate(ids):
            writer.add_node(osmium.osm.mutable.Node(id=int(node), location=(x * GRID_DEGREES, y * GRID_DEGREES)))
        streets = (line[first : first + 5].tolist() for line in (*ids, *ids.T) for first in range(0, side - 1, 4))
        for number, nodes in enumerate(streets, 1):
            writer.add_way(osmium.osm.mutable.Way(id=number, nodes=nodes, tags={"highway": "residential"}))
    return file
