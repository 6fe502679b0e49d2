"""What must hold for any input. The examples are the same on every run."""

import csv
import io
import json
from collections import Counter
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

import roadpulse
from roadpulse.algorithms.matching.matcher import Matcher
from roadpulse.algorithms.matching.paths import MATCHED, Tours
from roadpulse.algorithms.matching.placing import place_fixes
from roadpulse.algorithms.measures import sums
from roadpulse.algorithms.measures.cells import sum_cells
from roadpulse.algorithms.measures.totals import Totals
from roadpulse.algorithms.timing.delay_profile import free_flow_profile
from roadpulse.algorithms.timing.sharing import share_time
from roadpulse.algorithms.trajectories.cleaning import KEPT, clean_days
from roadpulse.algorithms.trajectories.cutting import cut_tracks
from roadpulse.algorithms.trajectories.events import EVENT
from roadpulse.core.arrays import firsts
from roadpulse.core.days import DAY_MS
from roadpulse.core.errors import InputError
from roadpulse.core.geometry import to_xyz
from roadpulse.core.periods import cells_of
from roadpulse.readers.rows import ReadOptions
from roadpulse.spark import batches
from roadpulse.spark.blobs import collect_blocks
from roadpulse.stages import clean, jams, tours
from roadpulse.streaming.messages import Message, MessageReader

from builders import Sketch, degrees, in_folder, joined, log, read_files
from without_spark import RAW

seeded = settings(derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck))
GAPS = st.sampled_from([0, 1, 5, 10, 30, 30, 60, 200, 700, 5000, 90_000])
STEPS = st.sampled_from([0, 0, 3, -3, 20, 60, -60, 100, 200, -200, 3000])
walks = st.lists(st.tuples(GAPS, STEPS, STEPS), min_size=2, max_size=60).map(lambda steps: np.cumsum(steps, axis=0))

GRID = Sketch()
for at in range(-400, 401, 200):
    GRID.way(f"x{at}", *((at, y) for y in range(-400, 401, 200)), oneway="yes" if at == 0 else "no")
    GRID.way(f"y{at}", *((x, at) for x in range(-400, 401, 200)))


@pytest.fixture(scope="module")
def grid(tmp_path_factory):
    return GRID.save(tmp_path_factory.mktemp("grid") / "map.osm")


def cleaned(walk):
    lon, lat = degrees(walk[:, 1:])
    order = np.lexsort((lat, lon, walk[:, 0]))
    time_ms, lon, lat = 1000 * walk[order, 0] + 20_000 * DAY_MS, lon[order], lat[order]
    verdict, gap_s, pace_s = clean_days(np.array([0, len(walk)]), time_ms, to_xyz(lon, lat))
    return [values[verdict == KEPT] for values in (time_ms, lon, lat, to_xyz(lon, lat), gap_s, pace_s)]


@seeded
@given(walks, st.randoms())
def test_cleaning_keeps_one_fix_a_moment_and_both_ends_whatever_the_order(walk, random):
    time_ms, lon, *_ = cleaned(walk)
    assert (np.diff(time_ms) > 0).all()
    assert (time_ms[-1] - time_ms[0]) // 1000 == walk[-1, 0] - walk[0, 0]
    assert np.array_equal(cleaned(np.array(random.sample([*walk, *walk], 2 * len(walk))))[1], lon)


@seeded
@given(walks, st.sampled_from([60.0, 180.0]))
def test_each_fix_is_in_a_tour_a_stop_or_alone_and_none_of_those_overlap(walk, threshold_s):
    time_ms, _, _, xyz, gap_s, pace_s = cleaned(walk)
    cut = cut_tracks(np.array([0, len(time_ms)]), time_ms, xyz, gap_s, pace_s, threshold_s)
    assert (cut.tours.last - cut.tours.first + 1).sum() + cut.stop_fixes.sum() + cut.lone_fixes == len(time_ms)
    spans = sorted(zip(*(np.append(cut.tours[end], cut.stops[end]) for end in (2, 3)), strict=True))
    assert (np.diff(np.ravel(spans)) >= 0).all()
    assert all(start < end for start, end in spans)


@seeded
@given(walks)
def test_a_path_is_unbroken_and_its_times_and_fixes_add_up(grid, walk):
    roads, (time_ms, lon, lat, *_) = roadpulse.load_roads(grid), cleaned(walk)
    tour = Tours.of(firsts(np.array([len(lon)])), time_ms, lon, lat)
    paths, rows, status = place_fixes(roads.graph, tour, Matcher().route(tour, roads))
    assert np.array_equal(rows, np.flatnonzero(status == MATCHED))
    profile = free_flow_profile(roads.graph)
    for values in profile:
        values.flags.writeable = False
    passes = share_time(roads.graph, profile, paths)[0] if len(rows) else np.zeros(0, [("fixes", int)])
    assert passes["fixes"].sum() == len(rows)
    for path, (first, end) in enumerate(zip(paths.anchor_first, paths.anchor_first[1:], strict=False)):
        own = passes[passes["path"] == path]
        assert [*own["enter_ms"], time_ms[rows[end - 1]]] == [time_ms[rows[first]], *own["exit_ms"]]
        assert (own["exit_ms"] >= own["enter_ms"]).all()
        assert ((own["metres"] >= 0) & (own["metres"] <= roads.graph.length_m[own["segment"]] + 1e-6)).all()


@seeded
@given(
    st.lists(
        st.tuples(*map(st.integers, (0, 0, 1, 1, 0, 0, 0), (2, 4, 10**6, 10**6, 3, 191, 3))), min_size=1, max_size=80
    )
)
def test_sums_and_percentiles_are_those_of_pandas(records):
    passes, cells = np.array([(*record, 30) for record in records], sums.PASS), cells_of(None)
    rows = pd.DataFrame(passes).astype(int).assign(kmh=lambda t: (3.6 * t.mm / t.ms).where(t["flags"] & sums.WHOLE > 0))
    how = {"passes": ("mm", "size"), "vehicles": ("vehicle", "nunique"), "mm": ("mm", "sum"), "ms": ("ms", "sum")}
    in_cells = rows.merge(
        pd.DataFrame([(n, s) for n, cell in enumerate(cells) for s in cell.slots], columns=["key", "slot"])
    )
    for found, groups in (
        (sums.sum_bins(sums.SortedPasses.of(passes)), rows.groupby(["segment_id", "bin"])),
        (sum_cells(Totals.of(sums.SortedPasses.of(passes), cells), cells, 85), in_cells.groupby(["segment_id", "key"])),
    ):
        ordered = pd.DataFrame(found).sort_values(["segment_id", "key"])
        assert ordered[list(how)].to_numpy().tolist() == groups.agg(**how).to_numpy().tolist()
    assert ordered.p15.tolist() == pytest.approx(groups.kmh.quantile(0.15).tolist(), abs=0.25, nan_ok=True)


CELLS = st.sampled_from(
    ["a", "", " ", "1721894400", "2024-07-25 09:00", "2024-10-27 01:30", "0", "38.7", "-9,1", "1e999", "nan"]
)
CELLS |= st.text(st.characters(codec="utf-8", exclude_characters="\0"), max_size=6)


@seeded
@given(st.lists(st.lists(CELLS, min_size=4, max_size=5) | st.just(["a", "1721894400", "-9.1", "38.7"]), max_size=20))
def test_every_row_of_a_file_is_kept_or_rejected(tmp_path, rows):
    csv.writer(text := io.StringIO()).writerows([["car", "time", "lon", "lat"], *rows])
    (tmp_path / "log.csv").write_text(text.getvalue(), encoding="utf-8", newline="")
    try:
        found = read_files(tmp_path / "log.csv")
    except InputError:
        return
    numbers = sorted([*found["raw"].row, *found["rejects"].row])
    assert len(numbers) == len(set(numbers))
    assert set(numbers) >= {n for n, row in enumerate(rows, 2) if any(letter.isalnum() for letter in "".join(row[:4]))}


VALUES = st.recursive(
    st.none() | st.booleans() | st.floats() | st.integers() | CELLS | st.text(),
    lambda v: st.lists(v) | st.dictionaries(st.text(), v),
    max_leaves=3,
)
FIELDS = st.sampled_from(["id", "device", "time", "tst", "lon", "lat", "temp", "_type", "date", "polyline", "wkt", ""])
PAYLOADS = st.binary() | st.dictionaries(FIELDS, VALUES).map(
    lambda fields: json.dumps({"ts": 1721894400} | fields).encode()
)


@settings(seeded, max_examples=300)
@given(st.lists(PAYLOADS, max_size=4))
def test_no_message_is_lost_or_costs_another(payloads):
    good = Message(b'{"ts": 1721894400, "lon": -9.1, "lat": 38.7}', "good")
    batch = MessageReader("test", ReadOptions()).read(
        [*(Message(p, f"d{n}", f"t{n}") for n, p in enumerate(payloads)), good]
    )
    assert "good" in batch.raw["vehicle_id"].to_pylist()
    assert len(batch.raw) + len(batch.rejects) + len(batch.readings) >= len(payloads) + 1


@seeded
@given(st.lists(walks, min_size=1, max_size=3), st.integers(1, 9), st.sampled_from([180.0, 6000.0]))
def test_fixes_tours_and_stops_do_not_depend_on_where_batches_end(monkeypatch, fleet_walks, rows, threshold_s):
    def through(work, table, size):
        with monkeypatch.context() as patch:
            patch.setattr(batches, "BATCH_ROWS", size)
            patch.setattr(jams, "BATCH_ROWS", size)
            parts = list(work(table.combine_chunks().to_batches(size)))
        names = {name for part in parts for name in part} - {"counts"}
        found = {name: pa.concat_tables(part[name] for part in parts if name in part) for name in names}
        if blocks := found.pop("events", None):
            events = np.concatenate(list(collect_blocks(blocks.to_batches(), EVENT)))
            found["events"] = sorted(event.tobytes() for event in events)
        return found, sum((Counter(part.get("counts")) for part in parts), Counter())

    raw = joined([log(walk, str(number)) for number, walk in enumerate(fleet_walks)])
    table = pa.Table.from_pandas(raw.sort_values(list(raw)).reindex(columns=RAW.names), RAW, preserve_index=False)
    whole = through(clean._clean_vehicles, table, 1000)
    assert through(clean._clean_vehicles, table, rows) == whole
    cut, fixes = partial(tours._cut, threshold_s, 1, None), whole[0]["fixes"]
    assert through(cut, fixes, rows) == through(cut, fixes, 1000)


@settings(seeded, max_examples=2, phases=[Phase.generate])
@given(st.lists(walks, min_size=40, max_size=40))
def test_every_stage_accounts_for_every_row(spark, grid, tmp_path_factory, fleet_walks):
    folder = tmp_path_factory.mktemp("walks")
    rows = joined([log(walk, str(number)) for number, walk in enumerate(fleet_walks)])
    rows.assign(lat=rows.lat.where(rows.index % 17 > 0)).to_csv(folder / "log.csv", index=False)
    s = roadpulse.run(folder / "log.csv", map=grid, store=folder / "out", crs="EPSG:4326", no_report=True, quiet=True)
    table = in_folder(folder / "out")
    assert len(rows) == s["rows_in"] == len(table("raw")) + len(table("rejects"))
    assert len(table("raw")) == len(table("fixes")) + sum(s["dropped"].values())
    assert len(table("fixes")) == table("tours").fixes.sum() + table("stops").fixes.sum() + s["lone"]
    assert table("tours").fixes.sum() == table("traversals").fixes.sum() + len(table("unmatched"))
    assert table("traversals").timed.sum() == table("segment_times").passes.sum() == table("segment_hours").passes.sum()
