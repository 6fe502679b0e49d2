"""A bound for the cells of a part, which holds up where the part cuts many small blocks, such as dated bins.

Pair a row of the part with a row of the same block that is not in the part. All earlier cells count the two alike. So
where the part's own cells do not cancel out, at least one of the two stays in a sum or difference. Pairs that have no
vehicle in common thus stand for one vehicle each, as the edges of a matching bound a vertex cover.
"""

from typing import NamedTuple

import numpy as np

from roadpulse.algorithms.privacy import blocks, moves
from roadpulse.algorithms.privacy.blocks import Partition
from roadpulse.algorithms.privacy.moves import Moves
from roadpulse.core.compiled import Array, kernel, lean_kernel

NOBODY = -1


class Partners(NamedTuple):
    """The rows of a part, and the vehicles that they can be paired with."""

    vehicle: Array  # of each row of the part
    block: Array
    first: Array  # block b has the other rows `others[first[b] : first[b + 1]]`
    others: Array  # their vehicles, in order


@kernel
def find_partners(partition: Partition, vehicle_of_row: Array, rows: Array) -> Partners:
    """Return the partners of the part that has these rows. Call it before any of the part's cells is published."""
    block = np.array([_block_of(partition, row) for row in range(len(vehicle_of_row))])
    is_other = np.ones(len(block), np.bool_)
    for row in rows:
        is_other[row] = False
    first = np.zeros(partition.counts[0]["blocks"] + 1, np.int64)
    for row in range(len(block)):
        first[block[row] + 1] += is_other[row]
    first = np.cumsum(first)
    others = np.empty(first[-1], np.int64)
    next_free = first.copy()
    for row in np.flatnonzero(is_other):
        others[next_free[block[row]]] = vehicle_of_row[row]
        next_free[block[row]] += 1
    return Partners(vehicle_of_row[rows], block[rows], first, others)


@kernel
def has_enough(partners: Partners, own: Partition, known: Moves, cell: Array, level: int) -> bool:
    """Whether any sum or difference with this cell of the part in it keeps `level` pairs.

    `own` and `known` are what the part's earlier cells alone tell about its rows. The part's cells cannot cancel out on
    both sides of a block that this one cuts, nor on all the blocks of a move that changes it.
    """
    blocks.mark(own, cell)
    moves.vehicles_in_moves(known, own)
    is_found = False
    for number in own.marked_blocks[: own.counts[0]["marked_blocks"]]:
        if not is_found and min(own.blocks[number]["inside"], own.blocks[number]["outside"]) >= level:
            inside = np.array([row for row in cell if _block_of(own, row) == number])
            is_found = has_pairs(partners, inside, level) and _has_pairs_outside(
                partners, own, int(number), inside, level
            )
    for number in range(known.used[0]):
        move = known.moves[number]
        if not is_found and abs(move["change"]) > moves.ZERO and move["vehicles"] >= level:
            is_found = True
            for term in known.terms[number, : move["terms"]]:
                block = term["block"]
                is_whole = not blocks.is_cut(own.blocks[block])
                is_found = is_found and is_whole and _has_pairs_outside(partners, own, block, cell[:0], level)
    blocks.unmark(own)
    return is_found


@kernel
def has_pairs(partners: Partners, rows: Array, level: int) -> bool:
    """Whether these rows make `level` pairs. That suffices for a part's first cell, which nothing can cancel."""
    paired = np.full(2 * level, NOBODY)
    count = 0
    for row in rows:
        count += _pair(partners, row, paired, count)
        if count == level:
            return True
    return False


@kernel
def _has_pairs_outside(partners: Partners, own: Partition, block: int, inside: Array, level: int) -> bool:
    """The same for the rest of an own block. It is not listed first, since a few of its rows are usually enough."""
    paired = np.full(2 * level, NOBODY)
    count = passed = 0
    for row in range(len(partners.vehicle)):
        if passed < len(inside) and row == inside[passed]:
            passed += 1
        elif _block_of(own, row) == block:
            count += _pair(partners, row, paired, count)
            if count == level:
                return True
    return False


@lean_kernel
def _pair(partners: Partners, row: int, paired: Array, count: int) -> bool:
    """Add the row to the `count` pairs if it can have a partner. Its own vehicle is best, as that uses up no other."""
    vehicle, block = partners.vehicle[row], partners.block[row]
    if _is_paired(paired, count, vehicle):
        return False
    partner = NOBODY
    for other in partners.others[partners.first[block] : partners.first[block + 1]]:
        if other == vehicle or (partner == NOBODY and not _is_paired(paired, count, other)):
            partner = other
        if partner != NOBODY and other >= vehicle:
            break
    paired[2 * count] = vehicle
    paired[2 * count + 1] = partner
    return partner != NOBODY


@lean_kernel
def _is_paired(paired: Array, count: int, vehicle: int) -> bool:
    times = 0
    for other in paired[: 2 * count]:
        times += other == vehicle
    return times > 0


@lean_kernel
def _block_of(partition: Partition, row: int) -> int:
    block: int = partition.groups[partition.group_of_row[row]]["block"]
    return block
