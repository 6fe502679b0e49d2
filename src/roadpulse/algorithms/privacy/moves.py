"""What the published cells leave unknown about the blocks.

A move is a change to the blocks' sums that changes no published cell. If "8:00 on all days" and "all hours on weekdays"
are published, one move adds to 8:00 on weekdays and to the rest of the weekend, and takes the same from the other two
blocks. The moves are a basis of the published cells' null space, which Gaussian elimination keeps up to date.

A new cell that no move changes follows from the published ones, and tells nothing new. If a move does change it, then
every sum or difference with that cell in it keeps at least one of the move's blocks.

Bins that cut across hours make a move each, so their number is bounded. The blocks of a dropped move are "untracked".
"""

from typing import NamedTuple, Self

import numpy as np

from roadpulse.algorithms.privacy.blocks import Partition, is_cut
from roadpulse.core.compiled import Array, lean_kernel

MOST_MOVES = 96
MOST_TERMS = 32
ZERO = 1e-9  # the weights are ratios of small whole numbers
NO_MOVE = -1

TERM = np.dtype([("block", "i8"), ("weight", "f8")])
MOVE = np.dtype(
    [
        ("terms", "i8"),
        ("change", "f8"),  # what it adds to the marked cell
        ("vehicles", "i8"),  # those of its smallest block
    ]
)


class Moves(NamedTuple):
    """The first `used[0]` moves, and a row of terms for each."""

    moves: Array
    terms: Array
    used: Array

    @classmethod
    def empty(cls) -> Self:
        """Return room for MOST_MOVES moves."""
        return cls(np.zeros(MOST_MOVES, MOVE), np.zeros((MOST_MOVES, MOST_TERMS), TERM), np.zeros(1, np.int64))


@lean_kernel
def start(known: Moves) -> None:
    """While nothing is published, the one block may change freely."""
    known.used[0] = 1
    known.moves[0]["terms"] = 0
    _add_term(known, 0, 0, 1.0)


@lean_kernel
def vehicles_in_moves(known: Moves, partition: Partition) -> int:
    """Return a lower bound on the vehicles of any sum or difference that has the marked cell in it.

    It is 0 if no move changes the cell. Of a block that the cell cuts, a move takes the part with more vehicles.
    """
    bound = 0
    for number in range(known.used[0]):
        move = known.moves[number]
        move["change"] = 0.0
        move["vehicles"] = len(partition.blocks)
        for term in known.terms[number, : move["terms"]]:
            block = partition.blocks[term["block"]]
            vehicles = block["vehicles"]
            if block["inside"] > 0:
                vehicles = max(block["inside"], block["outside"])
                move["change"] += term["weight"] * (block["inside"] > block["outside"])
            move["vehicles"] = min(move["vehicles"], vehicles)
        if abs(move["change"]) > ZERO:
            bound = max(bound, move["vehicles"])
    return bound


@lean_kernel
def touches_untracked(partition: Partition) -> bool:
    """Whether a dropped move may change the marked cell."""
    untracked = 0
    for number in partition.marked_blocks[: partition.counts[0]["marked_blocks"]]:
        untracked += partition.blocks[number]["is_untracked"]
    return untracked > 0


@lean_kernel
def publish(known: Moves, partition: Partition) -> None:
    """Leave only moves that do not change the marked cell. Call it after `vehicles_in_moves` and `blocks.split`."""
    _follow_split(known, partition)
    pivot = NO_MOVE
    for number in range(known.used[0]):
        move = known.moves[number]
        if abs(move["change"]) > ZERO and (pivot == NO_MOVE or move["vehicles"] > known.moves[pivot]["vehicles"]):
            pivot = number
    if pivot == NO_MOVE:
        return

    # Subtracting the move with the most vehicles weakens the others least.
    if touches_untracked(partition):
        _untrack(known, partition, pivot)
    for number in range(known.used[0]):
        if number != pivot and abs(known.moves[number]["change"]) > ZERO:
            _subtract(known, partition, number, pivot)
    known.moves[pivot]["terms"] = 0
    _close_gaps(known)


@lean_kernel
def _follow_split(known: Moves, partition: Partition) -> None:
    """Point the terms at the larger part of each cut block, and add a move between its two parts."""
    for number in range(known.used[0]):
        for term in known.terms[number, : known.moves[number]["terms"]]:
            block = partition.blocks[term["block"]]
            if is_cut(block) and block["inside"] > block["outside"]:
                term["block"] = block["inner"]
    for outer in partition.marked_blocks[: partition.counts[0]["marked_blocks"]]:
        block = partition.blocks[outer]
        number = known.used[0]
        if is_cut(block) and number == MOST_MOVES:
            block["is_untracked"] = True
            partition.blocks[block["inner"]]["is_untracked"] = True
        elif is_cut(block):
            known.used[0] += 1
            move = known.moves[number]
            move["terms"] = 0
            move["change"] = 1.0
            move["vehicles"] = min(block["inside"], block["outside"])
            _add_term(known, number, block["inner"], 1.0)
            _add_term(known, number, outer, -1.0)


@lean_kernel
def _subtract(known: Moves, partition: Partition, number: int, pivot: int) -> None:
    move = known.moves[number]
    pivot_terms = known.terms[pivot, : known.moves[pivot]["terms"]]
    if move["terms"] + len(pivot_terms) > MOST_TERMS:
        _untrack(known, partition, number)
        _untrack(known, partition, pivot)
        move["terms"] = 0
        return
    factor = move["change"] / known.moves[pivot]["change"]
    for term in pivot_terms:
        _add_term(known, number, term["block"], -factor * term["weight"])


@lean_kernel
def _add_term(known: Moves, number: int, block: int, weight: float) -> None:
    move = known.moves[number]
    terms = known.terms[number]
    place = 0
    while place < move["terms"] and terms[place]["block"] != block:
        place += 1
    if place == move["terms"]:
        move["terms"] += 1
        terms[place]["block"] = block
        terms[place]["weight"] = 0.0
    terms[place]["weight"] += weight
    if abs(terms[place]["weight"]) <= ZERO:
        move["terms"] -= 1
        terms[place] = terms[move["terms"]]


@lean_kernel
def _untrack(known: Moves, partition: Partition, number: int) -> None:
    for term in known.terms[number, : known.moves[number]["terms"]]:
        partition.blocks[term["block"]]["is_untracked"] = True


@lean_kernel
def _close_gaps(known: Moves) -> None:
    """Remove the moves that have no terms."""
    for number in range(known.used[0] - 1, -1, -1):
        if known.moves[number]["terms"] == 0:
            known.used[0] -= 1
            last = known.used[0]
            known.moves[number] = known.moves[last]
            for place in range(known.moves[last]["terms"]):
                known.terms[number, place] = known.terms[last, place]
