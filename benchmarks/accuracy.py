"""Routes, speeds and stops against simulated truth and labelled tracks; and guards against fitting the simulator."""

import re
from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import score
import score_routes

import roadpulse
from roadpulse.core.geometry import to_xyz
from roadpulse.spark.session import to_pandas

from harness import DATA, SHARED, print_table, session

RATES = (5, 30, 60, 180)


class Matched:
    """One log through the stages, with default settings."""

    def __init__(self, log: Path | pd.DataFrame, city: Path, work: Path, map_name: str = "map.osm.pbf") -> None:
        if isinstance(log, pd.DataFrame):
            log.to_parquet(log := work / "log.parquet")
        session().catalog.clearCache()
        self.city, self.work, self.roads = city, work, roadpulse.load_roads(city / map_name)
        self.fixes = roadpulse.clean(roadpulse.ingest(session(), log, timezone="UTC").raw)
        self.toured = roadpulse.tours(self.fixes, roads=self.roads)

    def route(self, **options: Any) -> Any:
        return roadpulse.route(self.fixes, self.toured.tours, self.roads, **options)

    def result(self, **options: Any) -> Path:
        """A folder that the scorers read."""
        routed = self.route(**options)
        to_pandas(routed.traversals).to_parquet(self.work / "traversals")
        to_pandas(self.toured.stops.union(routed.stops)).to_parquet(self.work / "stops")
        roadpulse.segments_geodataframe(self.roads).to_parquet(self.work / "segments")
        return self.work

    def scores(self, **options: Any) -> dict[str, Any]:
        return score.score(self.city, self.result(**options))


def best_peers() -> dict[tuple[str, int], tuple[float, float]]:
    """The best route F1 and speed error of any peer, as the reference data publish them."""
    best, city = {}, ""
    for line in (SHARED / "bench/README.md").read_text().splitlines():
        city = line.split()[1].lower() if line.startswith("### ") else city
        if (row := re.match(r"\| (\d+) s \| (\w+) \| \w+ \| ([\d.]+) \| [\d.]+ \| ([\d.]+)", line)) and row[
            2
        ] != "ceiling":
            f1, error = best.get((city, int(row[1])), (0, np.inf))
            best[city, int(row[1])] = max(f1, float(row[3])), min(error, float(row[4]))
    return best


def against_truth(options: Namespace, work: Path) -> None:
    peers, rows = best_peers(), []
    sets = [(DATA / "baltimore", RATES), *((city, (30, 180)) for city in (DATA / "harrisburg", *options.sets))]
    for city, rate in ((city, rate) for city, rates in sets for rate in rates):
        s = Matched(city / f"fixes_{rate}s.csv.gz", city, work).scores()
        peer_f1, peer_error = peers.get((city.name, rate), ("", ""))
        route, speed, stops = s["route"], s["speed"], s["stops"]
        figures = route["f1"], peer_f1, f"{speed['filled_mae_kmh']:.2f}", peer_error, f"{speed['bias_kmh']:+.2f}"
        rows.append([city.name, f"{rate} s", *figures, f"{stops['precision']:.3f}", f"{stops['recall_long']:.3f}"])
    header = [
        "City",
        "Rate",
        "Route F1",
        "best peer",
        "Speed error",
        "best peer",
        "Bias",
        "Stop precision",
        "Long stops found",
    ]
    print_table(header, rows)
    tracks = DATA / "kubicka"
    print("Labelled tracks:", score_routes.score(tracks, Matched(tracks / "fixes.csv.gz", tracks, work).result()), "\n")


def guards(_: Namespace, work: Path) -> None:
    rows = []
    for city in (DATA / "porto", DATA / "chicago"):
        log = _read(city / "fixes.csv.gz")
        dense = _speeds(Matched(log, city, work).route()).query("distance_m >= 500 and passes >= 10").speed_kmh
        for rate in (60, 180):
            since_start = (log.time - log.groupby("vehicle_id").time.transform("min")).dt.total_seconds()
            thinned = Matched(log[~log.assign(slot=since_start // rate).duplicated(["vehicle_id", "slot"])], city, work)
            errors = [(_speeds(thinned.route(learn=learn)).speed_kmh - dense).abs().mean() for learn in (True, False)]
            rows.append([f"{city.name} thinned to {rate} s, against its dense result", *np.round(errors, 2)])
    city = DATA / "baltimore"
    sparse, dense = _read(city / "fixes_30s.csv.gz"), _read(city / "fixes_5s.csv.gz")
    cases = {
        "three vehicles at 30 s": sparse[sparse.vehicle_id < "taxi003"],
        "a fix every 250 m": _by_distance(dense, 250),
    }
    for name, log in cases.items():
        matched = Matched(log, city, work)
        errors = [matched.scores(learn=learn)["speed"]["mae_kmh"] for learn in (True, False)]
        rows.append([f"baltimore, {name}, against the truth", *np.round(errors, 2)])
    print_table(["Speed error, km/h", "Learned", "Free-flow sharing"], rows)


def _read(file: Path) -> pd.DataFrame:
    return pd.read_csv(file, dtype={"vehicle_id": str}, parse_dates=["time"]).sort_values(["vehicle_id", "time"])


def _speeds(routed: Any) -> pd.DataFrame:
    return to_pandas(roadpulse.measure(routed.traversals, "UTC").where("period = 'day' and days = 'all'")).set_index(
        "segment_id"
    )


def _by_distance(log: pd.DataFrame, metres: float) -> pd.DataFrame:
    xyz, vehicle, kept = to_xyz(log.lon.to_numpy(), log.lat.to_numpy()), log.vehicle_id.tolist(), [0]
    for row in range(1, len(log)):
        if vehicle[row] != vehicle[kept[-1]] or np.linalg.norm(xyz[row] - xyz[kept[-1]]) >= metres:
            kept.append(row)
    return log.iloc[kept]
