import pandas as pd

import roadpulse
from roadpulse.demo import HELSINKI
from roadpulse.demo.fleet import generate_fleet

from builders import street


def test_the_demo_runs_anywhere_and_shows_its_rush_hour(spark, tiny, command):
    assert command("demo", "--vehicles", 12).code == 0
    assert (tiny / "roadpulse-demo/report.html").stat().st_size > 1_000_000
    sums = pd.read_parquet("roadpulse-demo/segment_hours").groupby("hour")[["distance_m", "time_s"]].sum()
    speed = sums.distance_m / sums.time_s
    assert speed[8] < 0.8 * speed[12]
    assert len(roadpulse.places("roadpulse-demo").query("stops > 30")) == 3, "the three stands"
    assert set(pd.read_parquet("roadpulse-demo/stops").kind) >= {"standstill"}
    assert "holds another fleet" in command("demo", "--seed", 2).error


def test_the_generator_is_seeded_and_takes_any_map(tmp_path):
    for source in (HELSINKI, street().save(tmp_path / "map.osm")):
        first, again, other = (generate_fleet(roadpulse.load_roads(source), 3, seed).fixes for seed in (1, 1, 2))
        assert first.equals(again)
        assert not first.equals(other)
        assert len(first["vehicle_id"].unique()) == 3
