"""The rules of what is stale, which need neither Spark nor a store."""

import json
from dataclasses import fields, replace
from datetime import date, timedelta

import pytest

from roadpulse.core import stage_results as results
from roadpulse.core import stages
from roadpulse.core.channels import Channel
from roadpulse.core.days import EVERY_DAY
from roadpulse.core.errors import StoreError
from roadpulse.core.schemas import SCHEMAS
from roadpulse.core.settings import Settings
from roadpulse.core.stages import CLEAN, INGEST, MEASURE, PIVOT, ROADS, ROUTE, STAGES, TOURS, upstream_of
from roadpulse.readers.forgotten import Forgotten
from roadpulse.storage.cassandra.row_versions import Commit, RowVersions
from roadpulse.storage.formats import manifest_from_document, manifest_to_document
from roadpulse.storage.manifest import Manifest, StageStates
from roadpulse.storage.versions import KEPT_SWITCHES, PageSettings, Version, VersionHistory, Withheld

FINISHED = {
    INGEST: (stages.Parameters(), results.IngestResult(sources=1, rows={"kept": 9}, outdated_sources={2**62})),
    ROADS: (stages.RoadsParameters("ab12"), results.RoadsResult(segments=4, map_file="map-ab12.osm")),
    CLEAN: (
        stages.CleanParameters(date(2024, 3, 5), None, "Asia/Tokyo"),
        results.CleanResult(raw_rows=9, rows_by_day={"19787": {"rows": 9}}),
    ),
    TOURS: (
        stages.ToursParameters(timedelta(seconds=90.5)),
        results.ToursResult(
            threshold_s=90.5, threshold_from="setting", tours=1, stops=0, jams=0, fixes_in_tours=9, fixes_in_stops=0
        ),
    ),
    ROUTE: (
        stages.RouteParameters("builtin", "learned", "car"),
        results.RouteResult(
            rows={"traversals": 3},
            calibration_plan=[19787, 19787, 9, 2**63 - 1],
            costs_file=None,
            delay_profile_file="delay-profile-1.arrow",
            learned_from=9,
            is_whole=True,
        ),
    ),
    PIVOT: (
        stages.PivotParameters(timedelta(days=1), None, None, "Asia/Tokyo"),
        results.PivotResult(segment_times=3, timetable=3),
    ),
    MEASURE: (
        stages.MeasureParameters({"school": "7-8"}, "sat,sun", "limit", None, None),
        results.MeasureResult(has_channels=False),
    ),
}


@pytest.fixture
def manifest():
    """Of a store in which every stage has run."""
    manifest = Manifest("out", timezone="Asia/Tokyo")
    manifest.settings.take(Settings(from_date="2024-03-05"), [CLEAN])
    manifest.settings.take(Settings(tour_gap=90.5, bin_width="1d", periods={"school": "7-8"}, free_flow="limit"))
    for stage in STAGES:
        manifest.record(stage, *FINISHED[stage], EVERY_DAY)
    return manifest


def stale(manifest):
    days = {stage.name: manifest.stale_days(stage, FINISHED[stage][0]) for stage in STAGES}
    return {name: own for name, own in days.items() if own}


def version(number, map_digest="a"):
    files = {f"{kind}_file": f"{kind}-{number}" for kind in ("speeds", "page", "map")}
    page = {"page_settings": PageSettings(3, "kmh", "https://tiles"), "withheld": Withheld(3, 10, 2)}
    return Version(
        number=number,
        made="now",
        map_digest=map_digest,
        timezone="UTC",
        weekend="sun",
        threshold_s=180,
        **files,
        **page,
    )


def test_the_declarations_give_the_order_of_the_stages():
    assert {stage.name: [earlier.name for earlier in upstream_of(stage)] for stage in STAGES} == {
        "ingest": [], "roads": [], "clean": ["ingest"], "tours": ["clean"], "route": ["tours", "roads"],
        "pivot": ["route"], "measure": ["pivot"],
    }  # fmt: skip


def test_the_declarations_fit_the_schemas_the_settings_and_the_manifest():
    assert {table for stage in STAGES for table in stage.outputs} == set(SCHEMAS)
    assert [field.name for field in fields(StageStates)] == [stage.name for stage in STAGES]
    parameters = {field.name for stage in STAGES for field in fields(stage.parameters)}
    assert parameters - {field.name for field in fields(Settings)} == {"map_digest"}


def test_changed_days_reach_only_the_next_stage_until_that_has_run(manifest):
    assert stale(manifest) == {}
    manifest.record_raw_change({"kept": 12}, {7})
    manifest.record_raw_change({"kept": 14}, {9})
    assert stale(manifest) == {"clean": {7, 9}}
    manifest.record(CLEAN, *FINISHED[CLEAN], {7, 8, 9})
    assert stale(manifest) == {"tours": {7, 8, 9}}
    manifest.record(TOURS, *FINISHED[TOURS], set())
    assert stale(manifest) == {}


def test_a_stage_that_is_redone_whole_takes_all_later_states_with_it(manifest):
    manifest.record(ROADS, *FINISHED[ROADS], EVERY_DAY)
    assert stale(manifest) == dict.fromkeys(("route", "pivot", "measure"), EVERY_DAY)
    assert manifest.needed_files() == {"map-ab12.osm"}
    with pytest.raises(StoreError, match="run `roadpulse route` first"):
        manifest.require(MEASURE)


def test_other_parameters_make_every_day_stale_unless_they_cannot_matter(manifest):
    assert manifest.stale_days(TOURS, stages.ToursParameters(None)) is EVERY_DAY
    assert not manifest.stale_days(ROUTE, stages.RouteParameters("builtin", "learned", "truck"))
    assert stages.CleanParameters(None, None, "UTC") == stages.CleanParameters(None, None, "Asia/Tokyo")


def test_another_algorithm_version_makes_every_day_stale_and_blocks_later_stages(manifest):
    manifest.stages.clean.version -= 1
    assert stale(manifest) == {"clean": EVERY_DAY}
    manifest.check_ready([CLEAN, TOURS])
    with pytest.raises(StoreError, match="clean stage of out is stale"):
        manifest.check_ready([PIVOT])


def test_new_raw_rows_block_no_stage_but_stale_tours_do(manifest):
    manifest.record_raw_change({"kept": 12}, {7})
    manifest.check_ready([PIVOT])
    manifest.record(CLEAN, *FINISHED[CLEAN], {7})
    with pytest.raises(StoreError, match="run `roadpulse tours` first"):
        manifest.check_ready([PIVOT])


def test_live_rows_do_not_make_an_outdated_ingest_look_current(manifest):
    manifest.stages.ingest.version -= 1
    manifest.record_raw_change({"kept": 12}, {7})
    assert manifest.stages.ingest.version == INGEST.version - 1


def test_the_history_keeps_the_last_switches_and_the_last_version_of_the_map_before():
    history = VersionHistory()
    for number in range(1, 21):
        history.add(version(number, "old" if number < 4 else "new"))
    assert list(history.by_number()) == [3, *range(21 - KEPT_SWITCHES, 21)]
    history.switch_to(history.by_number()[15])
    assert (history.current.number, history.switches[-1].number) == (15, 21)
    history.clear()
    assert (history.current, history.last_version, history.last_switch) == (None, 20, 21)


def test_a_manifest_comes_back_from_json_as_it_was_but_for_the_stores_name(manifest):
    manifest.record_raw_change({"kept": 12}, {7, 9})
    manifest.add_channels([Channel("temp", "°C", 0.5)])
    manifest.forgets.append(Forgotten(frozenset({"ab", "cd"}), 5))
    manifest.history.add(version(1))
    text = json.dumps(manifest_to_document(manifest))
    assert manifest_from_document(json.loads(text), "moved") == replace(manifest, store_name="moved")
    commit = Commit(RowVersions(to_vacuum={"raw": {7}, "fixes": EVERY_DAY, "tours": set()}), manifest)
    assert Commit.from_json(commit.to_json(), "out") == commit
