"""A stage whose output changes must raise its version in core/stages.py, or stores would mix old and new results.

fingerprints.json holds what each stage gave on two fixed logs. After raising a version, record it again with

    ROADPULSE_RECORD=1 pytest tests/stages/test_algorithm_versions.py

which leaves alone the stages whose versions are as they were.
"""

import json
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.lib.recfunctions import structured_to_unstructured

import roadpulse
from roadpulse.core.stages import ROADS, ROUTE, STAGES, TOURS, upstream_of
from roadpulse.demo import HELSINKI

from builders import START

RECORDED = Path(__file__).with_name("fingerprints.json")
# Hashes of whole rows and files, and paths: the other columns cover their content.
LEFT_OUT = {"tour_id", "source_id", "path"}
# Processors differ in the last digit of a sine, which can move a time by a millisecond.
TOLERANCE = 1e-6


def versions_of(stage):
    """Its own, and those of all stages that its input comes from."""
    versions = {stage.name: stage.version}
    for earlier in upstream_of(stage):
        versions |= versions_of(earlier)
    return versions


def as_numbers(column):
    if isinstance(column.dtype, pd.DatetimeTZDtype):
        return (column - START).dt.total_seconds()
    if pd.api.types.is_numeric_dtype(column):
        return column.astype(float)
    return pd.Series(pd.util.hash_array(column.map(str).to_numpy(object)) % 1000, dtype=float)


def describe(name, values):
    """Statistics that do not depend on the order of the rows."""
    known = np.asarray(values, float).ravel()
    known = known[~np.isnan(known)]
    if not len(known):
        return {f"{name} count": 0}
    return {f"{name} count": len(known), f"{name} mean": known.mean(), f"{name} sd": known.std()}


def fingerprint(stage, stores):
    found = {}
    for log, store in stores.items():
        for table in stage.outputs:
            if not (store / table).exists():
                continue
            rows = pd.read_parquet(store / table)
            if table == "stops":  # two stages write them
                rows = rows[rows.tour_id.isna() == (stage == TOURS)]
            columns = {name: as_numbers(rows[name]) for name in rows if name not in LEFT_OUT}
            for start, end in (("start", "end"), ("enter", "exit")):
                if start in columns:
                    columns["seconds"] = columns[end] - columns[start]
            for name, values in columns.items():
                found |= describe(f"{log} {table}.{name}", values)
    if stage == ROADS:  # routing reads these, and what it learns is stored in their order
        for name, values in roadpulse.load_roads(HELSINKI).graph._asdict().items():
            numbers = np.ravel(structured_to_unstructured(values) if values.dtype.names else values)
            found |= describe(f"graph.{name}", numbers * np.linspace(1, 2, len(numbers)))
    return found


@pytest.mark.parametrize("stage", STAGES, ids=lambda stage: stage.name)
def test_output_changes_only_with_the_version(stage, fleet, street_store):
    found = fingerprint(stage, {"fleet": fleet / "store", "street": street_store})
    recorded = json.loads(RECORDED.read_text(encoding="utf-8"))
    if os.environ.get("ROADPULSE_RECORD") and recorded.get(stage.name, {}).get("versions") != versions_of(stage):
        rounded = {name: float(f"{value:.10g}") for name, value in found.items()}
        recorded[stage.name] = {"versions": versions_of(stage), "output": rounded}
        RECORDED.write_text(json.dumps(recorded, indent=0) + "\n", encoding="utf-8")
    assert recorded[stage.name]["versions"] == versions_of(stage), "record the new versions; see this file's top"
    assert found == pytest.approx(recorded[stage.name]["output"], rel=TOLERANCE, abs=1e-9), (
        f"the output of {stage.name} has changed, so raise its version"
    )


def test_one_second_more_on_one_traversal_is_noticed(fleet, tmp_path):
    rows = pd.read_parquet(fleet / "store/traversals")
    rows.loc[0, "exit"] += pd.Timedelta(seconds=1)
    (tmp_path / "traversals").mkdir()
    rows.to_parquet(tmp_path / "traversals/changed.parquet")
    changed, original = (fingerprint(ROUTE, {"fleet": store}) for store in (tmp_path, fleet / "store"))
    assert changed != pytest.approx({name: original[name] for name in changed}, rel=TOLERANCE, abs=1e-9)
