"""Measure how much a vehicle would gain by cutting through the roads that are not meant for it.

From each way into such roads, two runs of Dijkstra's algorithm go to each way out: one through them, and one round.
"""

import heapq
from typing import NamedTuple

import numpy as np
from scipy.sparse import csgraph, csr_array

from roadpulse.core.compiled import Array, kernel

LONGEST_SHORT_CUT_S = 600.0  # bounds each search


class _Network(NamedTuple):
    """The turns from segment k are the rows first[k] up to first[k + 1]."""

    first: Array
    to: Array
    seconds: Array  # for each turn: its own cost and that of the segment that it leaves
    is_u_turn: Array
    is_restricted: Array  # for each segment


def gains_s(first: Array, to: Array, seconds: Array, is_u_turn: Array, is_restricted: Array, most_s: float) -> Array:
    """Return, for each turn out of the restricted segments, the most seconds that a route saves by coming that way.

    The other arguments are the fields of `_Network`. No gain is above `most_s`. Any other turn has 0, as has one to a
    road that can be reached in no other way.
    """
    if not is_restricted.any():
        return np.zeros(len(to))
    source = np.repeat(np.arange(len(is_restricted)), np.diff(first))
    is_open = ~is_restricted[source] & ~is_restricted[to]
    open_turns = csr_array((np.ones(is_open.sum()), (source[is_open], to[is_open])), shape=(len(is_restricted),) * 2)
    _, island = csgraph.connected_components(open_turns, connection="weak")
    entrances = np.unique(source[~is_restricted[source] & is_restricted[to]])
    return _gains_s(_Network(first, to.astype(np.int64), seconds, is_u_turn, is_restricted), entrances, island, most_s)


@kernel
def _gains_s(network: _Network, entrances: Array, island: Array, most_s: float) -> Array:
    gain_s = np.zeros(len(network.to))
    through, around = np.bool_(True), np.bool_(False)  # for a literal, numba would compile `_search` once each
    for entrance in entrances:
        exits = []  # the seconds through, and the turn
        for segment, reached_s in _search(network, entrance, through, LONGEST_SHORT_CUT_S).items():
            for turn in range(network.first[segment], network.first[segment + 1]):
                # A restricted segment is an island of its own, so this also tells that the turn leads out.
                leads_out = network.is_restricted[segment] and island[network.to[turn]] == island[entrance]
                if leads_out and not network.is_u_turn[turn]:
                    exits.append((reached_s + network.seconds[turn], turn))
        if not exits:
            continue
        round_s = _search(network, entrance, around, max(exits)[0] + most_s)
        for through_s, turn in exits:
            after = network.to[turn]
            saved_s = round_s[after] - through_s if after in round_s else most_s
            gain_s[turn] = max(gain_s[turn], min(saved_s, most_s))
    return gain_s


@kernel
def _search(network: _Network, start: int, through: np.bool_, limit_s: float) -> dict[int, float]:
    """The seconds from the start of one segment to that of each in reach, on restricted ones only or on the others."""
    reached_s = {start: 0.0}
    queue = [(0.0, start)]
    while queue:
        seconds, segment = heapq.heappop(queue)
        if seconds > reached_s[segment]:  # a quicker way here was queued later
            continue
        for turn in range(network.first[segment], network.first[segment + 1]):
            after = network.to[turn]
            if network.is_restricted[after] != through or (through and network.is_u_turn[turn]):
                continue
            after_s = seconds + network.seconds[turn]
            if after_s <= limit_s and (after not in reached_s or after_s < reached_s[after]):
                reached_s[after] = after_s
                heapq.heappush(queue, (after_s, after))
    return reached_s
