import bz2
import gzip
import re

import numpy as np
import osmium
import pytest

import roadpulse
from roadpulse.algorithms.matching.candidates import distances_to_road
from roadpulse.core.errors import MapError

from builders import Sketch, degrees, street


def table(path):
    return roadpulse.segments_geodataframe(roadpulse.load_roads(path))


def node_lists(path):
    return sorted(ids.tolist() for ids in table(path).node_ids)


def test_ways_are_cut_at_junctions_only(tmp_path):
    sketch = Sketch().way("Main", (0, 0), (100, 0), (200, 0), (300, 0)).way("Side", (200, 0), (200, 50), oneway="yes")
    sketch.way("Path", (100, 0), (100, 50), highway="footway")
    assert node_lists(sketch.save(tmp_path / "m.osm")) == [[1, 2, 3], [3, 2, 1], [3, 4], [3, 5], [4, 3]]


@pytest.mark.parametrize(
    ("tags", "kmh"),
    [
        ({"maxspeed": "50"}, 50),
        ({"maxspeed": "30 mph"}, 48.28),
        ({"maxspeed": "DE:zone30"}, 30),
        ({"maxspeed": "GB:zone20"}, 32.19),
        ({"maxspeed": "DE:urban"}, 50),
        ({"maxspeed": "GB:nsl_single"}, 96.56),
        ({"maxspeed:type": "sign", "source:maxspeed": "RU:urban"}, 60),
        ({"maxspeed": "30", "maxspeed:type": "IT:urban"}, 30),
        ({"zone:maxspeed": "FR:30"}, 30),
        ({"maxspeed": "none", "source:maxspeed": "DE:rural"}, np.nan),
        ({"maxspeed": "XX:urban"}, np.nan),
        ({"maxspeed": "0"}, np.nan),
    ],
)
def test_speed_limits(tmp_path, tags, kmh):
    limits = table(street(**tags).save(tmp_path / "m.osm")).limit_kmh
    assert limits.tolist() == pytest.approx([kmh] * 6, nan_ok=True)


@pytest.mark.parametrize(
    ("direction", "has_side_road", "stopped"),
    [
        (None, False, [[1, 2], [3, 2]]),
        ("forward", False, [[1, 2]]),
        ("backward", False, [[3, 2]]),
        ("forward", True, [[1, 2], [3, 2], [5, 2]]),
    ],
)
def test_traffic_lights_stop_the_direction_that_they_face(tmp_path, direction, has_side_road, stopped):
    sketch = street().way("Side", (500, 0), (500, 99)) if has_side_road else street()
    sketch.node((500, 0), highway="traffic_signals", **{"traffic_signals:direction": direction or "both"})
    path = sketch.save(tmp_path / "m.osm")
    has_signal = roadpulse.load_roads(path).labels.signal > 0
    assert sorted(ids.tolist() for ids in table(path).node_ids[has_signal]) == stopped


@pytest.mark.parametrize(
    ("tags", "is_covered"),
    [
        ({}, False),
        ({"tunnel": "yes"}, True),
        ({"covered": "yes"}, True),
        ({"location": "underground", "tunnel": "no"}, True),
        ({"tunnel": "building_passage", "covered": "yes"}, False),
        ({"covered": "arcade"}, False),
        ({"layer": "-1"}, False),
    ],
)
def test_roads_without_sky_are_marked(tmp_path, tags, is_covered):
    assert roadpulse.load_roads(street(**tags).save(tmp_path / "m.osm")).graph.is_covered.tolist() == [is_covered] * 6


@pytest.mark.parametrize("origin", [(0, 0), (-70.6, -33.4), (15.6, 78.2), (179.993, -16.8), (40, 89.99)])
def test_lengths_and_lookups_hold_anywhere(tmp_path, origin):
    path = street(origin).save(tmp_path / "m.osm")
    assert table(path).length_m.tolist() == pytest.approx([500] * 6, abs=0.02)
    beside = degrees([(x, y) for x in range(0, 1500, 37) for y in (-44, 44)], origin)
    assert distances_to_road(roadpulse.load_roads(path).graph, *beside, 45.0) == pytest.approx(44, abs=0.02)


def test_one_map_spans_continents(tmp_path):
    sketch = street().way("Far", (9_000_000, 0), (9_000_500, 0))
    roads = roadpulse.load_roads(sketch.save(tmp_path / "m.osm"))
    assert distances_to_road(roads.graph, *degrees([(250, 10), (9_000_250, 0)]), 45.0) == pytest.approx(
        [10, 0], abs=0.1
    )
    assert roads.file.stat().st_size < 4_000_000


def test_a_way_that_leaves_the_extract_keeps_its_parts_and_gains_no_short_cut(tmp_path):
    sketch = Sketch().way("Loop", (0, 0), (100, 0), (150, 900), (200, 0), (300, 0), (400, 0), oneway="yes")
    assert node_lists(sketch.save(tmp_path / "m.osm", missing=[(150, 900), (400, 0)])) == [[1, 2], [4, 5]]


def test_ids_are_fixed_by_osm_ids_alone(tmp_path):
    before = table(street().save(tmp_path / "a.osm"))
    moved = table(street((30, 50), maxspeed="70").way("New", (0, 900), (9, 900)).save(tmp_path / "b.osm"))
    assert set(before.segment_id) == set(moved.segment_id[moved["name"] != "New"])
    state = 0
    for part in (1, 1, 2, 0):  # way A from node 1 to node 2, by the rule in docs/tables.md
        state = ((state ^ part) + 0x9E3779B97F4A7C15) % 2**64
        for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
            state = (state ^ state >> shift) * factor % 2**64
    assert before.set_index("segment_id").node_ids[state >> 1].tolist() == [1, 2]


def test_both_directions_of_a_ring_have_their_own_id(tmp_path):
    ring = table(Sketch().way("Ring", (0, 0), (100, 0), (100, 100), (0, 0)).save(tmp_path / "m.osm"))
    assert ring.segment_id.nunique() == len(ring) == 2


def test_pbf_and_files_from_editors_give_the_same_roads(tmp_path):
    path = street().save(tmp_path / "m.osm")
    with osmium.SimpleWriter(tmp_path / "m.osm.pbf") as writer:
        for item in osmium.FileProcessor(path):
            writer.add(item)
    assert table(tmp_path / "m.osm.pbf").drop(columns="node_ids").equals(table(path).drop(columns="node_ids"))
    head, *body, tail = path.read_text().splitlines()
    (tmp_path / "unsorted.osm").write_text("\n".join([head, *body[::-1], tail]))
    assert node_lists(tmp_path / "unsorted.osm") == node_lists(path)
    (tmp_path / "drawn.osm").write_text(re.sub(r' (id|ref)="', r' \1="-', path.read_text()))
    assert table(tmp_path / "drawn.osm").length_m.tolist() == pytest.approx([500] * 6, abs=0.02)


@pytest.mark.parametrize("pack", [bytes, gzip.compress, bz2.compress])
def test_a_download_from_overpass_is_read_under_any_name_unless_it_was_broken_off(tmp_path, pack):
    whole = street().save(tmp_path / "m.osm")
    (tmp_path / "map").write_bytes(pack(whole.read_bytes()))
    assert node_lists(tmp_path / "map") == node_lists(whole)
    remark = b'<remark> runtime error: Query timed out in "print" at line 2 after 26 seconds. </remark></osm>'
    (tmp_path / "map").write_bytes(pack(whole.read_bytes().replace(b"</osm>", remark)))
    with pytest.raises(MapError, match=r"only a part of the map.*timed out"):
        roadpulse.load_roads(tmp_path / "map")


def test_positions_may_stand_on_the_ways_as_overpass_writes_them(tmp_path):
    whole = street().restrict("no_straight_on", "A", (500, 0), "B").save(tmp_path / "m.osm")
    text = whole.read_text()
    for node, position in re.findall(r'<node id="(\d+)" (lon="[^>]*)>', text):
        text = text.replace(f'<nd ref="{node}"/>', f'<nd ref="{node}" {position}/>')
    bounds = '<bounds minlat="38.74" minlon="-9.15" maxlat="38.75" maxlon="-9.13"/>'
    text = re.sub(r"(<(way|relation) id=[^>]*>)", rf"\1{bounds}", re.sub(r"<node .*\n", "", text))
    text = re.sub(r'(<member type="way"[^>]*)/>', r'\1><nd lat="38.74" lon="-9.15"/></member>', text)
    (tmp_path / "interpreter").write_text(text)
    assert table(tmp_path / "interpreter").geometry.equals(table(whole).geometry)
    turns = [roadpulse.load_roads(path).graph.turn_edge.tolist() for path in (whole, tmp_path / "interpreter")]
    assert turns[0] == turns[1]


def test_a_map_is_built_once_and_again_when_it_changes(tmp_path):
    path = street().save(tmp_path / "m.osm")
    first = roadpulse.load_roads(path)
    built = first.file.stat().st_mtime_ns
    assert roadpulse.load_roads(path).file.stat().st_mtime_ns == built
    assert not first.graph.point_xyz.flags.owndata
    assert len(roadpulse.load_roads(street(oneway="yes").save(path))) == 3


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("m.osm.pbf", "not a map", "not a whole OpenStreetMap file"),
        ("m.osm", '<osm version="0.6"><node id="1"', "not a whole OpenStreetMap file"),
        ("m.txt", "words", "not a whole OpenStreetMap file"),
        ("map", '{"version": 0.6, "elements": []}', "is JSON"),
        ("m.osm", '<osm version="0.6"></osm>', "no roads"),
    ],
)
def test_bad_maps_are_named(tmp_path, name, content, cause):
    (tmp_path / name).write_text(content)
    with pytest.raises(MapError, match=cause):
        roadpulse.load_roads(tmp_path / name)
