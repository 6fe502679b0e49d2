"""Look at a sample of the input: where it lies, and whether it makes sense."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import tzfpy

from roadpulse.compiled import Array
from roadpulse.errors import InputError, MapError
from roadpulse.inputs.files import Source
from roadpulse.inputs.rows import REJECT_HINTS, Reading, read_source
from roadpulse.roads.network import Roads
from roadpulse.routing.candidates import distances_to_road
from roadpulse.tables import SCHEMAS

GLANCE_FILES = 50
GLANCE_ROWS = 100_000
SAMPLE_SIZE = 5000
NEAR_M = 200.0


class Sample(NamedTuple):
    lon: Array
    lat: Array


def glance(sources: Sequence[Source], reading: Reading) -> tuple[Sample, bool]:
    """Positions from the start of some files, without Spark; and whether they stand for the whole input."""
    is_whole = len(sources) <= GLANCE_FILES
    found = {name: [SCHEMAS[name].empty_table()] for name in ("raw", "rejects")}
    for source in sources[:: -(-len(sources) // GLANCE_FILES)]:
        rows = 0
        for tables in read_source(source, reading):
            if rows > GLANCE_ROWS / min(len(sources), 10):
                is_whole = False
                break
            for name, table in tables.items():
                found[name].append(table)
                rows += len(table)
    raw, rejects = pa.concat_tables(found["raw"]), pa.concat_tables(found["rejects"])
    if is_whole:
        check_rejects(len(raw), Counter(rejects["reason"].to_pylist()), rejects)
    every = max(len(raw) // SAMPLE_SIZE, 1)
    return Sample(raw["lon"].to_numpy()[::every], raw["lat"].to_numpy()[::every]), is_whole


def check_rejects(kept: int, reasons: Mapping[str, int], examples: pa.Table) -> None:
    rejected = sum(reasons.values())
    if rejected > kept:
        reason = max(reasons, key=reasons.__getitem__)
        example = examples.filter(pc.field("reason") == reason).slice(0, 1).to_pylist()[0]
        raise InputError(
            f"{rejected:,} of {rejected + kept:,} rows cannot be used, most for {reason}, such as row "
            f"{example['row']} of {example['path']} ({example['text'][:80]!r}): {REJECT_HINTS[reason]}."
        )


def zone_of(sample: Sample) -> str:
    """The zone in which most of the fixes lie."""
    places = Counter(zip(sample.lon.round(2).tolist(), sample.lat.round(2).tolist(), strict=True))
    zones: Counter[str] = Counter()
    for place, fixes in places.items():
        zones[tzfpy.get_tz(*place) or "UTC"] += fixes
    return max(sorted(zones), key=zones.__getitem__, default="UTC")


def check_overlap(sample: Sample, roads: Roads) -> None:
    """Refuse fixes that lie nowhere on the map. A map of one part of the fleet's ground is fine."""
    near = (distances_to_road(roads.graph, sample.lon, sample.lat, NEAR_M) < NEAR_M).sum()
    swapped = (distances_to_road(roads.graph, sample.lat, sample.lon.clip(-90, 90), NEAR_M) < NEAR_M).sum()
    if swapped > 5 * near:
        raise InputError(
            "The fixes lie on the map only with latitude and longitude swapped; say which is which with --columns, "
            "as in 'lon=lat,lat=lon' or, with no header, 'vehicle_id,time,lat,lon'."
        )
    if len(sample.lon) and not near:
        lon, lat = np.median(roads.labels.point_lon_lat, axis=0)
        raise MapError(
            f"The fixes lie around latitude {np.median(sample.lat):.2f}, longitude {np.median(sample.lon):.2f}, and "
            f"none is near a road of the map, which lies around {lat:.2f}, {lon:.2f}; give --map one that covers them."
        )
