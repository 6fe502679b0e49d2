import heapq

import numba
import numpy as np
import pytest

import roadpulse
from roadpulse.algorithms.matching import heap
from roadpulse.algorithms.roads.grid import first_at_least
from roadpulse.algorithms.roads.network import segment_of
from roadpulse.core.prefetch import prefetch

from builders import Sketch


def test_the_heap_gives_the_least_key_first_and_of_equal_keys_the_lower_number():
    random = np.random.default_rng(0)
    entries, size, expected = np.empty(2001, heap.ENTRY), 0, []
    for number in random.permutation(2000).tolist():
        key = float(random.choice([0, 0.25, 1, 1e6, np.inf, random.integers(100)]))
        action = random.choice(["push", "push", "drop", "replace"]) if size else "push"
        if action == "push":
            size = heap.push(entries, size, key, number)
            heapq.heappush(expected, (key, number))
        elif action == "drop":
            size = heap.drop_least(entries, size)
            heapq.heappop(expected)
        else:
            heap.replace_least(entries, size, key, number)
            heapq.heapreplace(expected, (key, number))
        assert size == len(expected)
        assert size == 0 or (entries[0]["key"], heap.least_number(entries)) == expected[0]


@pytest.mark.parametrize("size", [0, 1, 3, 4, 5, 15, 16, 17, 100])
def test_a_sorted_search_agrees_with_numpy(size):
    values = np.sort(np.random.default_rng(size).integers(0, 30, size + 4))
    found = [first_at_least(values, 2, 2 + size, wanted) for wanted in range(-1, 32)]
    assert found == (2 + np.searchsorted(values[2 : 2 + size], range(-1, 32))).tolist()


def test_a_prefetched_row_need_not_exist():
    @numba.njit
    def first_after_prefetch(values, row):
        prefetch(values, row)
        return values[0]

    assert [first_after_prefetch(np.array([7, 8]), row) for row in (-2, 0, 2, 10**12)] == [7] * 4


def test_edge_records_agree_with_the_arrays_of_both_graphs(tmp_path):
    sketch = Sketch().way("A", (0, 0), (100, 0)).way("B", (100, 0), (100, 50)).way("C", (100, 50), (0, 50))
    sketch.way("Private", (100, 0), (200, 0), access="private")
    sketch.restrict("no_u_turn", "A", ["B"], "C")
    roads = roadpulse.load_roads(sketch.save(tmp_path / "m.osm"))
    assert len(roads.graph.edges) > len(roads)
    assert len(roads.lawful_graph.turn_edge) < len(roads.graph.turn_edge)
    for graph in (roads.graph, roads.lawful_graph):
        edges, segment = graph.edges, graph.edge_segment
        assert [segment_of(graph, edge) for edge in range(len(edges))] == segment.tolist()
        assert [*edges["first_turn"], len(graph.turn_edge)] == [0, *edges["end_turn"]] == graph.turn_first.tolist()
        assert edges["length_m"].tolist() == graph.length_m[segment].tolist()
        assert edges["free_s"].tolist() == graph.free_s[segment].tolist()
        end_xyz = np.column_stack([edges["end_x"], edges["end_y"], edges["end_z"]])
        next_start_xyz = graph.start_xyz[segment[graph.turn_edge]]
        assert np.repeat(end_xyz, np.diff(graph.turn_first), axis=0) == pytest.approx(next_start_xyz, abs=0.25)
