"""Call the stages' kernels on a few made-up rows, so that they are compiled before the real rows reach them.

    python -m roadpulse.stages.warm_up PART ROADS_FILE

The rows need not lie on the map. But the arrays must have the types that they have in a run, or numba would compile the
kernels again there.
"""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from roadpulse.algorithms.matching.gaps import long_silences
from roadpulse.algorithms.matching.matcher import Matcher
from roadpulse.algorithms.matching.paths import ANCHOR, DEVICE, STEP, Paths
from roadpulse.algorithms.matching.placing import place_fixes
from roadpulse.algorithms.matching.preparing import prepare_tours
from roadpulse.algorithms.measures import sums
from roadpulse.algorithms.measures.cells import sum_cells
from roadpulse.algorithms.measures.totals import Totals
from roadpulse.algorithms.privacy.tables import rate_passes
from roadpulse.algorithms.roads.network import Roads, open_roads
from roadpulse.algorithms.timing import tallies
from roadpulse.algorithms.timing.delay_profile import free_flow_profile
from roadpulse.algorithms.timing.sharing import share_time
from roadpulse.algorithms.trajectories.cleaning import stitch_midnights
from roadpulse.algorithms.trajectories.cutting import cut_tracks
from roadpulse.algorithms.trajectories.tracks import clean_tracks
from roadpulse.core.compiled import kernel_folder
from roadpulse.core.geometry import to_xyz
from roadpulse.core.periods import cells_of
from roadpulse.core.stages import CLEAN, MEASURE, PIVOT, ROUTE, TOURS, AnyStage

FIXES = 20
FIRST = np.array([0, FIXES])
TIME_MS = 10_000 * np.arange(FIXES)
LON = np.arange(FIXES) / 1000
LAT = np.zeros(FIXES)


def _track(_: Roads) -> None:
    xyz = to_xyz(LON, LAT)
    tracks = clean_tracks(FIRST, TIME_MS, xyz)
    stitch_midnights(FIRST, TIME_MS, xyz, tracks.gap_s, tracks.pace_s)
    cut_tracks(FIRST, TIME_MS, xyz, tracks.gap_s, tracks.pace_s, 180.0)


def _match(roads: Roads) -> None:
    device = {name: np.full(FIXES, np.nan) for name in DEVICE.names or ()}
    tours = prepare_tours(FIRST, TIME_MS, LON, LAT, device, TIME_MS[:1], TIME_MS[-1:])
    place_fixes(roads.graph, tours, Matcher().route(tours, roads))
    long_silences(tours)


def _time(roads: Roads) -> None:
    anchors = np.zeros(FIXES, ANCHOR)
    anchors["time_ms"] = TIME_MS
    paths = Paths(np.array([0, 1]), np.zeros(1, STEP), FIRST, anchors)
    profile = free_flow_profile(roads.graph)
    for values in profile:
        values.flags.writeable = False  # as they are once they were broadcast
    for round_ in (tallies.PLACES, tallies.SPEEDS, tallies.HOURS):
        tallies.tally_round(roads.graph, profile, round_, [paths])
    share_time(roads.graph, profile, paths)


def _sum(_: Roads) -> None:
    passes = np.ones(FIXES, sums.PASS)
    passes["vehicle"] = np.arange(FIXES)
    ordered = sums.SortedPasses.of(passes)
    sums.sum_bins(ordered)
    cells = cells_of(None)
    totals = Totals.of(ordered, cells)
    rate_passes(totals.sightings, sum_cells(totals, cells, percentile=85), cells)


class Part(NamedTuple):
    """Kernels that one process compiles, and the stages that need them."""

    call_kernels: Callable[[Roads], None]
    stages: tuple[AnyStage, ...]


PARTS = {
    "tracks": Part(_track, (CLEAN, TOURS)),
    "matching": Part(_match, (ROUTE,)),
    "timing": Part(_time, (ROUTE,)),
    "sums": Part(_sum, (PIVOT, MEASURE)),
}


def done_file(part: str) -> Path:
    """Return the file that says that a part was compiled on this host, from the source as it is now."""
    return kernel_folder(__file__) / f"{part}.done"


def warm_up(part: str, roads: Roads) -> None:
    """Compile one of PARTS in this process."""
    PARTS[part].call_kernels(roads)
    done_file(part).parent.mkdir(parents=True, exist_ok=True)
    done_file(part).touch()


if __name__ == "__main__":
    warm_up(sys.argv[1], open_roads(Path(sys.argv[2])))
