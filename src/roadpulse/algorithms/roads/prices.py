"""What it costs a route to use a road, a gate or a turn that is not meant for the vehicle.

Maps are wrong, drivers have permits, and a fleet need not be what `--vehicle` says. So such a move has a price in
seconds of driving, which fixes that lie on the road can pay. The method and the prices are our own.

The price is what the route gains over the lawful way round, plus a margin. So a short cut is never taken without
evidence, while a busway beside a street, which gains nothing, needs little. Most of the price is due on leaving. On
entering, no fix has told the two roads apart yet, and a high price would put the true route outside the matcher's beam.
"""

from typing import NamedTuple

import numpy as np

from roadpulse.algorithms.roads.access import Right
from roadpulse.algorithms.roads.short_cuts import gains_s
from roadpulse.core.arrays import firsts
from roadpulse.core.compiled import Array

ENTERING_S = 6.0
LEAVING_S = 6.0
MOST_GAIN_S = 75.0  # with a higher price, the matcher would sooner skip the fixes on the road or break the tour
RESTRICTED_FACTOR = 1.05  # on a segment's cost, for a tour that neither enters nor leaves
BANNED_TURN_S = 45.0  # for a turn that only other kinds of vehicle may take: about a drive round the block
U_TURN_S = 35.0  # about what the matcher charges


class Moves(NamedTuple):
    """The turns of a network, in the order of the segments that they leave."""

    source: Array
    target: Array
    cost_s: Array  # of the turn alone
    is_u_turn: Array
    right_at_node: Array  # the vehicle's right to pass a barrier there


def is_restricted(right: Array) -> Array:
    """Return whether each right is too little for through traffic."""
    return right <= Right.DESTINATION


def turn_prices_s(moves: Moves, right: Array, cost_s: Array) -> Array:
    """Return the price of each move, on top of its cost. `right` and `cost_s` have an item for each segment."""
    # A road with a gate is restricted as a whole, from the junction before the gate to the one after it.
    passes_gate = is_restricted(moves.right_at_node)
    is_inside = is_restricted(right)
    is_inside[moves.source[passes_gate]] = True
    is_inside[moves.target[passes_gate]] = True

    first = firsts(np.bincount(moves.source, minlength=len(right)))
    seconds = cost_s[moves.source] + np.where(moves.is_u_turn, U_TURN_S, moves.cost_s)
    gain_s = gains_s(first, moves.target, seconds, moves.is_u_turn, is_inside, MOST_GAIN_S)

    before, after = is_restricted(right[moves.source]), is_restricted(right[moves.target])
    enters = ~before & (after | passes_gate)
    leaves = ~after & (before | passes_gate)
    return ENTERING_S * enters + LEAVING_S * leaves + gain_s
