"""Read the winning paths out of the matcher's states. This is the backtracking step of the Viterbi algorithm."""

from roadpulse.algorithms.matching.paths import MATCHED
from roadpulse.algorithms.matching.workspace import BROKEN, TURNED
from roadpulse.algorithms.roads.network import Graph, opposite_segment, segment_of
from roadpulse.core.arrays import with_room
from roadpulse.core.compiled import Array, kernel, lean_kernel


@kernel
def trace_paths(
    graph: Graph, states: Array, vias: Array, last_state: int, tour_end: int,
    offset_m: Array, status: Array, step_first: Array, steps: Array, path_rows: Array, paths: int,
) -> tuple[Array, int]:  # fmt: skip
    """Append the paths of one tour, which end in `last_state`, to the `paths` paths that are there already.

    The arrays from `offset_m` to `path_rows` are the fields of `Routes`, and are written in place. `tour_end` is the
    row after the tour's last fix. Returns the steps, which may have moved to a larger array, and the new number of
    paths. The states are of no use afterward.
    """
    count = step_first[paths]
    current, most_steps = _reverse_chain(states, last_state)
    steps = with_room(steps, count + most_steps)

    step_offset_m = 0.0  # where on its path the last step begins
    while current >= 0:
        state = states[current]
        fix = state["fix"]
        if state["how"] == BROKEN:
            path_rows[paths, 0] = fix
            paths += 1
            step_offset_m = 0.0
            count = _begin_step(steps, count, segment_of(graph, state["edge"]), state["along_m"])
        elif state["how"] == TURNED:
            step = steps[count - 1]
            length_m = graph.length_m[step["segment"]]
            if state["via_count"] == 0:
                # The vehicle is still on this link, so it drove at least as far as where it is now before it turned.
                step["end"] = max(step["end"], length_m - state["along_m"])
            step_offset_m += step["end"] - step["start"]
            count = _begin_step(steps, count, opposite_segment(graph, step["segment"]), length_m - step["end"])

        last_via = state["via_first"] + state["via_count"] - 1
        for k in range(state["via_count"]):  # they are stored last first
            step = steps[count - 1]
            step["end"] = graph.length_m[step["segment"]]
            step_offset_m += step["end"] - step["start"]
            count = _begin_step(steps, count, segment_of(graph, vias[last_via - k]), 0.0)

        step = steps[count - 1]
        step["end"] = max(state["along_m"], step["start"])
        offset_m[fix] = step_offset_m + step["end"] - step["start"]
        status[fix] = MATCHED
        step_first[paths] = count

        current = state["previous"]  # which leads forward now
        if current < 0 or states[current]["how"] == BROKEN:
            # The fixes that were thinned away after a path's last one still belong to it.
            next_path_fix = tour_end if current < 0 else states[current]["fix"]
            end = fix + 1
            while end < next_path_fix and status[end] == MATCHED:
                end += 1
            path_rows[paths - 1, 1] = end
    return steps, paths


@lean_kernel
def _reverse_chain(states: Array, last_state: int) -> tuple[int, int]:
    """Make `previous` point to the next state, all along the chain that ends in `last_state`.

    Returns the chain's first state, and the most steps that its paths can have.
    """
    later = -1
    current = last_state
    most_steps = 0
    while current >= 0:
        state = states[current]
        earlier = state["previous"]
        state["previous"] = later
        most_steps += state["via_count"] + 1
        later = current
        current = earlier
    return later, most_steps


@lean_kernel
def _begin_step(steps: Array, count: int, segment: int, start_m: float) -> int:
    """Append a step that has no length yet, and return the new number of steps."""
    step = steps[count]
    step["segment"] = segment
    step["start"] = start_m
    step["end"] = start_m
    return count + 1
