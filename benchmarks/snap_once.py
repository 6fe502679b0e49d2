"""Snap every row of a log to a map that is built already, as a user of each program would. Prints the share snapped.

    snap_once.py roadpulse MAP LOG
    snap_once.py OSRM|Valhalla WORK LOG PROCESSES    in the peers' own Python
    snap_once.py build WORK MAP BENCH_FOLDER         likewise; it builds both peers' maps in WORK

The whole process is timed, so each function imports only its own program. The peers are handed one trip at a time.
"""
# ruff: noqa: PLC0415

import json
import multiprocessing
import sys
from functools import cache
from pathlib import Path

import pandas as pd

NOWHERE = (None, None)


@cache
def osrm_engine(work):
    import osrm

    return osrm.OSRM(storage_config=f"{work}/map.osrm", algorithm="MLD", use_shared_memory=False)


def with_osrm(work, lon, lat, seconds):
    import osrm

    request = osrm.MatchParameters(
        coordinates=list(zip(lon, lat, strict=True)), timestamps=seconds, radiuses=[10.0] * len(lon), gaps="ignore",
        overview="false", generate_hints=False,
    )  # fmt: skip
    return [tuple(point["location"]) if point else NOWHERE for point in osrm_engine(work).Match(request)["tracepoints"]]


@cache
def valhalla_actor(work):
    import valhalla

    return valhalla.Actor(Path(work, "valhalla.json"))


def with_valhalla(work, lon, lat, seconds):
    request = {
        "shape": [{"lon": x, "lat": y, "time": t} for x, y, t in zip(lon, lat, seconds, strict=True)],
        "costing": "auto",
        "shape_match": "map_snap",
        "use_timestamps": True,
        "trace_options": {"max_route_time_factor": 2, "sigma_z": 8, "search_radius": 25},
        "filters": {"action": "include", "attributes": ["edge.way_id", "matched.point", "matched.type"]},
    }
    points = json.loads(valhalla_actor(work).trace_attributes(json.dumps(request)))["matched_points"]
    return [NOWHERE if point["type"] == "unmatched" else (point["lon"], point["lat"]) for point in points]


def snap_trip(peer, work, lon, lat, seconds):
    try:
        return {"OSRM": with_osrm, "Valhalla": with_valhalla}[peer](work, lon, lat, seconds)
    except (RuntimeError, ValueError):  # it found no match
        return [NOWHERE] * len(lon)


def by_peer(peer, work, log, processes):
    rows = pd.read_csv(log)
    seconds = pd.to_datetime(rows.time).dt.as_unit("s").astype("int64")
    columns = [column.to_numpy() for column in (rows.lon, rows.lat, seconds)]
    trips = list(rows.groupby("trip_id").indices.values())
    tasks = [(peer, work, *(column[trip].tolist() for column in columns)) for trip in trips]
    if int(processes) == 1:
        snapped = [snap_trip(*task) for task in tasks]
    else:
        with multiprocessing.get_context("fork").Pool(int(processes)) as pool:
            snapped = pool.starmap(snap_trip, tasks, chunksize=20)
    points = [point for trip in snapped for point in trip]
    index = [row for trip in trips for row in trip]
    return rows.join(pd.DataFrame(points, index, ["snapped_lon", "snapped_lat"]))


def by_roadpulse(source, log):
    import roadpulse

    return roadpulse.match(pd.read_csv(log), source)


def build(work, source, bench):
    sys.dont_write_bytecode = True
    sys.path.insert(0, bench)
    import peers

    peers.Osrm(Path(source), Path(work))
    peers.Valhalla(Path(source), Path(work), pd.DataFrame(columns=[*peers.PAIR, "length"]))


if __name__ == "__main__":
    program, *arguments = sys.argv[1:]
    if program == "build":
        build(*arguments)
    else:
        result = by_roadpulse(*arguments) if program == "roadpulse" else by_peer(program, *arguments)
        print(result.snapped_lon.notna().mean())
