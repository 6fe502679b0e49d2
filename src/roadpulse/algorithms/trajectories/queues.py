"""Tell a jam from parking by the other vehicles at that place and time. The rules are our own.

A halt is a long standstill that a vehicle was seen to drive into and out of. A move is a
leg between two fixes that was driven at speed. A halt is a jam if all of these hold:

- Other vehicles stood in the same queue, or the halt's own track or place shows one. Nobody left out of turn.
- It is not at a place where vehicles keep halting for hours on end, such as a taxi rank.
- No vehicle drove past it, and it did not go back the way that it had come.
"""

import numpy as np

from roadpulse.algorithms.trajectories.events import HALT, HELD, LONGEST_JAM_MS, MINUTE_MS, VISIT, of_kinds
from roadpulse.algorithms.trajectories.nearby import SortedEvents, count_near, rows_near
from roadpulse.algorithms.trajectories.standstills import RESOLVING_PACE_S
from roadpulse.core.compiled import Array, Record, kernel, lean_kernel

LONGEST_HALT_MS = 180 * MINUTE_MS  # a longer standstill is no evidence at all
LONGEST_MOVE_M = 900.0
SLOWEST_MOVE_MPS = 3.0

QUEUE_M = 150.0  # two halts this near may be in one queue
SAME_SPOT_M = 50.0
SAME_ROAD_M = 30.0  # sideways
MOVE_REACH_M = LONGEST_MOVE_M / 2 + SAME_ROAD_M  # from the middle of a move to a place that it passes
ROUNDING_M = 0.01  # so that a move that begins level with a place passes it, and one that ends there does not
SAME_HEADING_COSINE = 0.5  # 60 degrees
MARGIN_MS = 30_000  # the start and end of a halt are uncertain by this much
LEAST_PEERS = 2  # the other vehicles that make a queue
LEAST_RELEASED = 4  # the other vehicles that must leave with it to show a jam even at a stand
LEAST_SPARSE_PEERS = 4  # the same, for a device that reports less often than RESOLVING_PACE_S

# A stand is a spot where halts begin in at least LEAST_STAND_SLOTS quarter hours, within the window before and after.
LEAST_STAND_SLOTS = 8
STAND_WINDOW_MS = 180 * MINUTE_MS


def find_jams(events: Array, moves: SortedEvents) -> Array:
    """Return the halts that are jams, of those that begin in one bucket.

    `events` holds all the bucket's EVENT records, and `moves` those of the kinds MOVE and MOVE_UP.

    Example:
        jams = find_jams(events, SortedEvents.of(of_kinds(events, MOVE, MOVE_UP)))
        held_s = (jams["end_ms"] - jams["start_ms"]) / 1000
    """
    halts = SortedEvents.of(of_kinds(events, HALT, HELD, VISIT))
    return halts.events.compress(_judge_halts(halts, moves))


@kernel
def _judge_halts(halts: SortedEvents, moves: SortedEvents) -> Array:
    """Whether each halt is a jam."""
    is_jam = np.zeros(len(halts.events), np.bool_)
    peers = np.empty(LEAST_SPARSE_PEERS, np.int64)
    for row, halt in enumerate(halts.events):
        if not halt["is_home"] or halt["kind"] == VISIT or halt["end_ms"] - halt["start_ms"] > LONGEST_JAM_MS:
            continue
        first, end = rows_near(halt, halts, QUEUE_M)
        near_halts = halts.events[first:end]
        if not _is_queued(halt, near_halts, peers):
            continue
        if _is_released_together(halt, near_halts) or not _is_at_stand(halt, halts):
            first, end = rows_near(halt, moves, MOVE_REACH_M)
            is_jam[row] = not _is_passed(halt, moves.events[first:end])
    return is_jam


@lean_kernel
def _is_queued(halt: Record, others: Array, peers: Array) -> bool:
    """Whether it stood in a queue, and no vehicle on its spot left out of turn. `peers` is scratch space."""
    count = 0
    for other in others:
        if not _stood_in_line(halt, other):
            continue
        if _left_out_of_turn(halt, other):
            return False
        is_new = count < len(peers)
        for peer in range(count):
            is_new &= peers[peer] != other["vehicle"]
        if is_new:
            peers[count] = other["vehicle"]
            count += 1
    needed = LEAST_PEERS if halt["pace_s"] <= RESOLVING_PACE_S else LEAST_SPARSE_PEERS
    return count >= needed or halt["kind"] == HELD


@lean_kernel
def _is_released_together(halt: Record, others: Array) -> bool:
    """Whether most of the line left at the same moment, as after a blockage. A stand empties one by one."""
    in_line = 0
    together = 0
    for other in others:
        if other["end_ms"] >= halt["end_ms"] - MARGIN_MS and _stood_in_line(halt, other):
            in_line += 1
            together += other["end_ms"] <= halt["end_ms"] + MARGIN_MS
    return together >= LEAST_RELEASED and 2 * together > in_line and halt["pace_s"] <= RESOLVING_PACE_S


@lean_kernel
def _stood_in_line(halt: Record, other: Record) -> bool:
    """Whether another vehicle stood at the same time, near by on the same road, and facing the same way."""
    together_ms = min(halt["end_ms"], other["end_ms"]) - max(halt["start_ms"], other["start_ms"])
    was_parked = other["start_ms"] < halt["start_ms"] - LONGEST_JAM_MS
    if together_ms <= 2 * MARGIN_MS or was_parked or other["vehicle"] == halt["vehicle"]:
        return False
    squared_m = _squared_distance(halt, other)
    sideways_squared_m = squared_m - _offset_dot_way(halt, other, halt) ** 2
    if squared_m >= QUEUE_M**2 or sideways_squared_m >= SAME_ROAD_M**2:
        return False
    return _way_dot_way(halt, other) > SAME_HEADING_COSINE


@lean_kernel
def _left_out_of_turn(halt: Record, other: Record) -> bool:
    """Whether both stood on one spot, and the one that clearly came later clearly left first."""
    margin_ms = max(MARGIN_MS, 1000 * halt["pace_s"], 1000 * other["pace_s"])
    came_later_ms = other["start_ms"] - halt["start_ms"]
    left_later_ms = other["end_ms"] - halt["end_ms"]
    other_overtook = min(came_later_ms, -left_later_ms) > margin_ms
    other_was_overtaken = min(-came_later_ms, left_later_ms) > margin_ms
    return _squared_distance(halt, other) < SAME_SPOT_M**2 and (other_overtook or other_was_overtaken)


@lean_kernel
def _is_at_stand(halt: Record, others: SortedEvents) -> bool:
    """Whether other vehicles keep halting on this spot for hours."""
    _, slots, _ = count_near(halt, others, SAME_SPOT_M, STAND_WINDOW_MS)
    return slots >= LEAST_STAND_SLOTS


@lean_kernel
def _is_passed(halt: Record, moves: Array) -> bool:
    """Whether another vehicle drove past in the same direction while this one stood."""
    for move in moves:
        is_meanwhile = move["start_ms"] > halt["start_ms"] and move["end_ms"] < halt["end_ms"] - MARGIN_MS
        if is_meanwhile and move["vehicle"] != halt["vehicle"] and drives_past(halt, move):
            return True
    return False


@lean_kernel
def drives_past(event: Record, move: Record) -> bool:
    """Return whether a move leads past the place of an event, on the same road and in the same direction."""
    # A move's `vector` is not a unit vector, so each product with it carries the move's length as a factor.
    length_m = np.sqrt(_way_dot_way(move, move))
    ahead_m = _offset_dot_way(event, move, move) / length_m  # of the move's middle
    if abs(ahead_m + ROUNDING_M) >= length_m / 2:
        return False
    is_same_road = _squared_distance(event, move) - ahead_m**2 < SAME_ROAD_M**2
    return is_same_road and _way_dot_way(event, move) > SAME_HEADING_COSINE * length_m


@lean_kernel
def _offset(a: Record, b: Record) -> tuple[float, float, float]:
    """The vector from the place of b to the place of a, in metres."""
    return a["xyz"][0] - b["xyz"][0], a["xyz"][1] - b["xyz"][1], a["xyz"][2] - b["xyz"][2]


@lean_kernel
def _squared_distance(a: Record, b: Record) -> float:
    x, y, z = _offset(a, b)
    return x * x + y * y + z * z


@lean_kernel
def _offset_dot_way(a: Record, b: Record, along: Record) -> float:
    """The dot product of the vector from b to a with the `vector` of the event `along`."""
    x, y, z = _offset(a, b)
    return x * along["vector"][0] + y * along["vector"][1] + z * along["vector"][2]


@lean_kernel
def _way_dot_way(a: Record, b: Record) -> float:
    return a["vector"][0] * b["vector"][0] + a["vector"][1] * b["vector"][1] + a["vector"][2] * b["vector"][2]
