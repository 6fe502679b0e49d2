"""Time OSRM and Valhalla on a log, and save the traces that they were handed. Runs in the peers' own Python.

peer_speed.py BENCH_FOLDER MAP LOG RATE WORK
"""

import json
import sys
from pathlib import Path

import pandas as pd

FIXES = 8000

if __name__ == "__main__":
    bench, source, log, rate, work = sys.argv[1:]
    sys.dont_write_bytecode = True
    sys.path.insert(0, bench)
    import peers

    traces, handed = peers.prepare(peers.read_fixes(Path(log)), int(rate))[0], []
    while traces and sum(map(len, handed)) < FIXES:
        handed.append(peers.thin(traces.pop(0), 25))
    pd.concat(handed, keys=range(len(handed)), names=["trace", "row"]).reset_index().to_parquet(
        f"{work}/traces.parquet"
    )
    no_lengths = pd.DataFrame(columns=[*peers.PAIR, "length"])  # they only matter for scoring
    matchers = {
        "OSRM": peers.Osrm(Path(source), Path(work)),
        "Valhalla": peers.Valhalla(Path(source), Path(work), no_lengths),
    }
    speeds = {}
    for name, matcher in matchers.items():
        clock, options = peers.Clock(), {key: values[0] for key, values in matcher.grid(int(rate)).items()}
        for trace in handed:
            list(matcher.match(trace, options, clock))
        speeds[name] = sum(map(len, handed)) / clock.seconds
    print(json.dumps(speeds))
