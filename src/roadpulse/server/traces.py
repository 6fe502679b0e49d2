"""Match one vehicle's trace to the roads, as `roadpulse.match` does, and time the segments that it drove."""

from collections import Counter
from typing import Any

import numpy as np

from roadpulse.algorithms.matching.paths import MATCHED
from roadpulse.algorithms.matching.snapping import STATUSES, Rows, Snapped, snap_rows
from roadpulse.algorithms.timing.delay_profile import free_flow_profile
from roadpulse.algorithms.timing.sharing import share_time
from roadpulse.algorithms.trajectories.cleaning import DROP_REASONS
from roadpulse.core.compiled import Array
from roadpulse.server.snapshot import Answer, Snapshot

NO_PLACE = dict.fromkeys(("segment_id", "way_id", "snapped_lon", "snapped_lat", "along_m", "offset_m"))


def match_trace(snapshot: Snapshot, time_ms: Array, lon: Array, lat: Array) -> Answer:
    """Return the trace's points, timed segments and stops, as `models.Matched`. Times are in milliseconds since 1970.

    The time between two fixes is shared by free-flow time. The learned delay profile is not used, because it may
    rest on one vehicle, and so must not be published.
    """
    roads = snapshot.roads
    order = np.lexsort((lat, lon, time_ms))
    rows = Rows(np.array([0, len(order)]), time_ms[order], lon[order], lat[order], reported={})
    snapped = snap_rows(roads, rows, float(snapshot.version.threshold_s))

    profile = free_flow_profile(roads.graph)
    for values in profile:
        values.flags.writeable = False  # as a run has them, which spares compiling again
    traversals = share_time(roads.graph, profile, snapped.paths)[0] if len(snapped.paths.steps) else ()

    points = [_point(snapshot, snapped, row) for row in np.argsort(order).tolist()]
    counts = Counter("dropped" if point["status"] in DROP_REASONS.values() else point["status"] for point in points)
    stops = zip(snapped.stops.start_ms, snapped.stops.end_ms, strict=True)
    return {
        "points": points,
        "segments": [_describe(snapshot, traversal) for traversal in traversals],
        "stops": [{"start": _iso_time(start_ms), "end": _iso_time(end_ms)} for start_ms, end_ms in stops],
        "matched": counts.pop(STATUSES[MATCHED], 0),
        "unmatched": dict(counts),
    }


def _point(snapshot: Snapshot, snapped: Snapped, row: int) -> Answer:
    status = {"status": STATUSES[snapped.status[row]]}
    if snapped.status[row] != MATCHED:
        return NO_PLACE | status
    roads, segment = snapshot.roads, snapped.segment[row]
    return {
        "segment_id": str(roads.labels.segment_id[segment]),
        "way_id": int(roads.labels.link_way[roads.graph.segment_link[segment]]),
        "snapped_lon": float(snapped.lon[row]),
        "snapped_lat": float(snapped.lat[row]),
        "along_m": float(snapped.along_m[row]),
        "offset_m": float(snapped.offset_m[row]),
    } | status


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
