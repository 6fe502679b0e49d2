"""Match one vehicle's trace to the roads without Spark, with the kernels of the clean, tours and route stages."""

from typing import Any, NamedTuple

import numpy as np

from roadpulse.algorithms.matching.matcher import Matcher
from roadpulse.algorithms.matching.paths import MATCHED, UNMATCHED_REASONS, Tours
from roadpulse.algorithms.matching.placing import place_fixes
from roadpulse.algorithms.timing.delay_profile import free_flow_profile
from roadpulse.algorithms.timing.sharing import share_time
from roadpulse.algorithms.trajectories.cleaning import KEPT, stitch_midnights
from roadpulse.algorithms.trajectories.cutting import cut_tracks
from roadpulse.algorithms.trajectories.tracks import clean_tracks
from roadpulse.core.arrays import firsts, ranges
from roadpulse.core.compiled import Array
from roadpulse.core.days import DAY_MS
from roadpulse.core.geometry import to_xyz
from roadpulse.server.snapshot import Answer, Snapshot


class _Fixes(NamedTuple):
    """A trace's columns, in the order of time. `gap_s` and `pace_s` are as `clean_tracks` gives them."""

    time_ms: Array
    lon: Array
    lat: Array
    xyz: Array
    gap_s: Array
    pace_s: Array

    def where(self, is_kept: Array) -> "_Fixes":
        return _Fixes(*(column[is_kept] for column in self))


def match_trace(snapshot: Snapshot, time_ms: Array, lon: Array, lat: Array) -> Answer:
    """Return the trace's timed segments and its stops, as `models.Matched`. Times are in milliseconds since 1970.

    The time between two fixes is shared by free-flow time. The learned delay profile is not used, because it may
    rest on one vehicle, and so must not be published.
    """
    roads = snapshot.roads
    fixes = _cleaned(time_ms, lon, lat)
    one_track = np.array([0, len(fixes.time_ms)])
    cut = cut_tracks(
        one_track, fixes.time_ms, fixes.xyz, fixes.gap_s, fixes.pace_s, float(snapshot.version.threshold_s)
    )

    sizes = cut.tours.last - cut.tours.first + 1
    rows = ranges(cut.tours.first, sizes)
    first = firsts(sizes)
    tour_time_ms = fixes.time_ms[rows]
    tour_time_ms[first[:-1]] = cut.tours.start_ms
    tour_time_ms[first[1:] - 1] = cut.tours.end_ms
    tours = Tours.of(
        first, tour_time_ms, fixes.lon[rows], fixes.lat[rows], gap_s=fixes.gap_s[rows], pace_s=fixes.pace_s[rows]
    )

    paths, _, status = place_fixes(roads.graph, tours, Matcher().route(tours, roads))
    profile = free_flow_profile(roads.graph)
    for values in profile:
        values.flags.writeable = False  # as a run has them, which spares compiling again
    traversals = share_time(roads.graph, profile, paths)[0] if len(paths.steps) else ()

    unused = {"dropped": len(time_ms) - len(fixes.time_ms), "parked": int(cut.stop_fixes.sum()), "lone": cut.lone_fixes}
    unused |= {reason: int((status == code).sum()) for code, reason in UNMATCHED_REASONS.items()}
    stops = zip(cut.stops.start_ms, cut.stops.end_ms, strict=True)
    return {
        "segments": [_describe(snapshot, traversal) for traversal in traversals],
        "stops": [{"start": _iso_time(start_ms), "end": _iso_time(end_ms)} for start_ms, end_ms in stops],
        "matched": int((status == MATCHED).sum()),
        "unmatched": {reason: count for reason, count in unused.items() if count},
    }


def _cleaned(time_ms: Array, lon: Array, lat: Array) -> _Fixes:
    """Clean each UTC day alone and then the midnights between them, as the clean stage does."""
    order = np.lexsort((lat, lon, time_ms))
    time_ms, lon, lat = time_ms[order], lon[order], lat[order]
    xyz = to_xyz(lon, lat)
    day_starts = np.flatnonzero(np.diff(time_ms // DAY_MS, prepend=-1))
    tracks = clean_tracks(np.append(day_starts, len(time_ms)), time_ms, xyz)
    fixes = _Fixes(tracks.time_ms, lon[tracks.row], lat[tracks.row], xyz[tracks.row], tracks.gap_s, tracks.pace_s)
    fixes = fixes.where(tracks.vehicle == 0)  # a trace is one vehicle's

    one_track = np.array([0, len(fixes.time_ms)])
    verdict = stitch_midnights(one_track, fixes.time_ms, fixes.xyz, fixes.gap_s, fixes.pace_s)
    return fixes.where(verdict == KEPT)


def _describe(snapshot: Snapshot, traversal: Any) -> Answer:
    metres = float(traversal["metres"])
    taken_ms = int(traversal["exit_ms"] - traversal["enter_ms"])
    has_speed = taken_ms > 0 and not traversal["untimed"]
    return {
        **snapshot.label(traversal["segment"]),
        "enter": _iso_time(traversal["enter_ms"]),
        "exit": _iso_time(traversal["exit_ms"]),
        "distance_m": round(metres, 1),
        "speed_kmh": round(3600 * metres / taken_ms, 2) if has_speed else None,
    }


def _iso_time(ms: int) -> str:
    return f"{np.datetime64(int(ms), 'ms')}Z"
