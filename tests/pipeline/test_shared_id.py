"""The further vehicle that cleaning finds under an id lives and goes with that id, in either kind of store."""

from pathlib import Path

import pandas as pd
import pytest

import roadpulse
from roadpulse.core.schemas import SCHEMAS

from builders import drive, in_store, joined, log


@pytest.mark.long
def test_both_vehicles_drive_and_are_forgotten_together(spark, tiny, either, command, request):
    for day in (0, 1):
        at = day * 86_400
        twins = [log(drive((0, 0), (1500, 0), at=at), "twin"), log(drive((1500, 0), (0, 0), kmh=30, at=at + 4), "twin")]
        other = log(drive((0, 0), (1500, 0), at=at), "other").assign(speed=10, course=270)
        joined([*twins, other]).assign(temp=1).to_csv(f"{day}.csv", index=False)
    options = {"store": either, "channels": "temp", "no_report": True, "sharing": "free-flow"}
    roadpulse.run("0.csv", map="map.osm", quiet=True, **options)
    printed = command("run", "1.csv", "--store", either, "--channels", "temp", "--no-report", "--sharing", "free-flow")
    assert "38 fixes are from a further vehicle" in printed.out
    assert "m/s in 32 fixes" in printed.out
    assert "the heading of 32 fixes, as it does not agree" in printed.out

    read = in_store(either)
    driven_m = read("traversals").groupby("vehicle_id").distance_m.sum().to_dict()
    assert driven_m == pytest.approx({"other": 3000, "twin": 3000, "twin [vehicle 2]": 3000}, rel=0.01)
    assert read("segment_readings")["count"].sum() == 32, "nothing tells which twin took a reading"

    assert command("forget", "twin", "--store", either).code == 0
    if either.startswith("cassandra"):
        cql = request.getfixturevalue("cql")
        everything = str([list(cql.execute(f"SELECT * FROM small.{name}")) for name in [*SCHEMAS, "vehicle_days"]])
    else:
        everything = str([pd.read_parquet(file).to_dict() for file in Path(either).glob("*/*.parquet")])
    assert ("'other'" in everything, "twin" in everything) == (True, False)
