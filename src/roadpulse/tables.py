"""Every table's columns. Times are UTC, to the millisecond; other columns carry their unit in their name."""

import pyarrow as pa

TEXT, TIME, FLAG = pa.string(), pa.timestamp("us", "UTC"), pa.bool_()
INT, LONG, REAL = pa.int32(), pa.int64(), pa.float64()
HOUR_COLUMNS = [f"h{hour:02}" for hour in range(24)]
WHOLE_DAY = "day"

_FIX = {"vehicle_id": TEXT, "time": TIME, "lon": REAL, "lat": REAL}
_TOUR = {"vehicle_id": TEXT, "tour_id": LONG}
_SPAN = {"start": TIME, "end": TIME}
_PLACE = {"lon": REAL, "lat": REAL}
_TOTALS = {"passes": LONG, "vehicles": LONG, "distance_m": REAL, "time_s": REAL, "speed_kmh": REAL}

_COLUMNS = {
    "sources": {"source_id": LONG, "path": TEXT, "reading": TEXT},
    "raw": {**_FIX, "source_id": LONG, "row": LONG},
    "rejects": {"source_id": LONG, "path": TEXT, "row": LONG, "reason": TEXT, "text": TEXT},
    "fixes": {**_FIX, "duration_s": REAL, "gap_s": REAL, "pace_s": REAL},
    "histogram": {"bucket_s": INT, "standstills": LONG, "resolved": LONG},
    "stops": {"vehicle_id": TEXT, **_SPAN, **_PLACE, "kind": TEXT, "open_ended": FLAG},
    "tours": {**_TOUR, **_SPAN, "first_fix": TIME, "last_fix": TIME, "fixes": LONG},
    "segments": {
        "segment_id": LONG, "way_id": LONG, "node_ids": pa.list_(LONG), "name": TEXT, "road_class": TEXT,
        "length_m": REAL, "limit_kmh": REAL, "free_kmh": REAL, **_PLACE, "geometry": pa.binary(),
    },
    "traversals": {
        **_TOUR, "segment_id": LONG, "enter": TIME, "exit": TIME, "fraction": REAL, "distance_m": REAL,
        "fixes": INT, "inferred": FLAG,
    },
    "unmatched": {**_FIX, "tour_id": LONG, "reason": TEXT},
    "breaks": {**_TOUR, **_SPAN, **_PLACE, "reason": TEXT},
    "segment_times": {"segment_id": LONG, "bin_start": TIME, **_TOTALS},
    "segment_periods": {"segment_id": LONG, "period": TEXT, **_TOTALS},
    "timetable": {"segment_id": LONG, **dict.fromkeys(HOUR_COLUMNS, REAL)},
}  # fmt: skip
# The column by which --from and --to choose a table's rows.
TIMED_BY = {
    "raw": "time", "fixes": "time", "stops": "start", "tours": "first_fix", "traversals": "enter", "unmatched": "time",
    "breaks": "start", "segment_times": "bin_start",
}  # fmt: skip
SCHEMAS = {name: pa.schema(columns) for name, columns in _COLUMNS.items()}
