"""A generated fleet on a real map, for trying roadpulse without data."""

from dataclasses import replace
from importlib.resources import files
from pathlib import Path

import pyarrow.csv

from roadpulse.cache import cache_folder
from roadpulse.demo.fleet import generate_fleet
from roadpulse.roads.network import load_roads
from roadpulse.settings import Settings

HELSINKI = Path(str(files(__package__) / "helsinki.osm.pbf"))


def demo_inputs(settings: Settings, vehicles: int, seed: int) -> tuple[list[Path], Settings]:
    """Write a fleet's log, and fill in the map and the store where the user gave none."""
    settings = replace(settings, map=settings.map or str(HELSINKI), store=settings.store or "roadpulse-demo")
    roads = load_roads(Path(str(settings.map)).expanduser())
    log = cache_folder("demo") / f"fleet-{roads.file.stem}-{vehicles}-{seed}.csv"
    pyarrow.csv.write_csv(generate_fleet(roads, vehicles, seed).fixes, log)
    return [log], settings
