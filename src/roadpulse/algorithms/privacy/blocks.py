"""Split a segment's rows into blocks. A block holds the rows that lie in just the same published cells.

A sum or difference of published cells counts all rows of a block alike. So if it tells anything about a block, it tells
it about all of the block's vehicles together. This is partition refinement: a cell costs only as much as its own rows.

The loops over rows add truth values where an `if` would do, since the processor cannot predict those branches.
"""

from typing import NamedTuple, Self

import numpy as np

from roadpulse.core.compiled import Array, Record, lean_kernel

MOST_CUTS = 3  # that are tried in every combination

BLOCK = np.dtype(
    [
        ("vehicles", "i4"),
        ("inside", "i4"),  # how many of them have a row in the marked cell
        ("outside", "i4"),  # and how many have a row outside it
        ("only_inside", "i4"),  # while `mark` counts, those that have none
        ("inner", "i4"),  # after `split`, the block that holds the rows inside
        ("bit", "i4"),  # its bit in a choice of parts
        ("is_untracked", "?"),  # a move that changes this block was dropped; see `moves.py`
    ],
    align=True,
)
# A group is one vehicle's rows in one block. Indices are unsigned, which spares numba the check for a negative one.
GROUP = np.dtype([("block", "u4"), *((name, "i4") for name in ("vehicle", "rows", "inside", "inner"))])
COUNTS = np.dtype([(name, "i4") for name in ("blocks", "groups", "marked_blocks", "marked_groups", "fewest_vehicles")])


class Partition(NamedTuple):
    """The blocks of one segment. Mark a cell, look at the blocks that it touches, split them or not, and unmark it."""

    blocks: Array
    groups: Array
    group_of_row: Array
    marked_blocks: Array
    marked_groups: Array
    counts: Array  # one record of COUNTS
    by_parts: Array  # room for `vehicles_in_best_choice`

    @classmethod
    def for_rows(cls, rows: int) -> Self:
        """Return a partition with room for a segment of that many rows."""
        numbers = {name: np.zeros(rows, np.uint32) for name in ("group_of_row", "marked_blocks", "marked_groups")}
        room = {"counts": np.zeros(1, COUNTS), "by_parts": np.zeros(1 << 2 * MOST_CUTS, np.int64)}
        return cls(np.zeros(rows, BLOCK), np.zeros(rows, GROUP), **numbers, **room)


@lean_kernel
def start(partition: Partition, vehicle_of_row: Array) -> None:
    """Put all rows into block 0. They are sorted by vehicle."""
    counts = partition.counts[0]
    counts["groups"] = 0
    for row in range(len(vehicle_of_row)):
        if row == 0 or vehicle_of_row[row] != vehicle_of_row[row - 1]:
            _add_group(partition, 0, vehicle_of_row[row], 0)
        partition.groups[counts["groups"] - 1]["rows"] += 1
        partition.group_of_row[row] = counts["groups"] - 1
    counts["blocks"] = 0
    counts["fewest_vehicles"] = counts["groups"]
    _add_block(partition, counts["groups"], False)


@lean_kernel
def mark(partition: Partition, rows: Array) -> None:
    """Count the vehicles inside and outside a cell, for each block that the cell's rows touch."""
    marked_groups = 0
    for row in rows:
        number = partition.group_of_row[row]
        group = partition.groups[number]
        partition.marked_groups[marked_groups] = number  # the next row overwrites it unless the group is new
        marked_groups += group["inside"] == 0
        group["inside"] += 1
    marked_blocks = 0
    for number in partition.marked_groups[:marked_groups]:
        group = partition.groups[number]
        block = partition.blocks[group["block"]]
        partition.marked_blocks[marked_blocks] = group["block"]
        marked_blocks += block["inside"] == 0
        block["inside"] += 1
        block["only_inside"] += group["inside"] == group["rows"]
    for number in partition.marked_blocks[:marked_blocks]:
        block = partition.blocks[number]
        block["outside"] = block["vehicles"] - block["only_inside"]
        block["only_inside"] = 0
    partition.counts[0]["marked_groups"] = marked_groups
    partition.counts[0]["marked_blocks"] = marked_blocks


@lean_kernel
def unmark(partition: Partition) -> None:
    """Make ready for the next cell."""
    counts = partition.counts[0]
    for number in partition.marked_groups[: counts["marked_groups"]]:
        partition.groups[number]["inside"] = 0
    for number in partition.marked_blocks[: counts["marked_blocks"]]:
        partition.blocks[number]["inside"] = 0
        partition.blocks[number]["bit"] = 0
    counts["marked_groups"] = 0
    counts["marked_blocks"] = 0


@lean_kernel
def is_cut(block: Record) -> bool:
    """Whether the block has rows both inside and outside the marked cell."""
    return bool(block["inside"] > 0 and block["outside"] > 0)


@lean_kernel
def vehicles_in_cuts(partition: Partition) -> int:
    """Return a lower bound on the vehicles of any sum or difference that has the marked cell in it; 0 if it cuts none.

    The other cells count both parts of a cut block alike, and this one does not. So at least one part of every cut
    block stays in the result. The rows must have been marked in the order of their vehicles.
    """
    from_one_block = 0
    fewest_outside = len(partition.groups)
    for number in partition.marked_blocks[: partition.counts[0]["marked_blocks"]]:
        block = partition.blocks[number]
        if is_cut(block):
            from_one_block = max(from_one_block, min(block["inside"], block["outside"]))
            fewest_outside = min(fewest_outside, block["outside"])
    if from_one_block == 0 or fewest_outside <= from_one_block:
        return from_one_block
    # Either all the inner parts stay, or one of the outer ones does.
    return max(from_one_block, min(_vehicles_inside_cuts(partition), fewest_outside))


@lean_kernel
def _vehicles_inside_cuts(partition: Partition) -> int:
    vehicles = 0
    last_vehicle = -1
    for number in partition.marked_groups[: partition.counts[0]["marked_groups"]]:
        group = partition.groups[number]
        is_new = (partition.blocks[group["block"]]["outside"] > 0) & (group["vehicle"] != last_vehicle)
        vehicles += is_new
        last_vehicle = group["vehicle"] if is_new else last_vehicle
    return vehicles


@lean_kernel
def vehicles_in_best_choice(partition: Partition, rows: int, most_cuts: int) -> int:
    """Return a closer bound than `vehicles_in_cuts`, by trying each choice of one part from each cut block.

    Only the first `most_cuts` count, since each doubles the choices. It goes through all `rows` of the segment.
    """
    cuts = 0
    for number in partition.marked_blocks[: partition.counts[0]["marked_blocks"]]:
        is_tried = is_cut(partition.blocks[number]) and cuts < most_cuts
        partition.blocks[number]["bit"] = is_tried << cuts
        cuts += is_tried
    if cuts < 2:
        return 0
    _count_by_parts(partition, rows, cuts)
    fewest = rows
    for inner_parts in range(1 << cuts):
        chosen = inner_parts << cuts | (1 << cuts) - 1 - inner_parts
        vehicles = 0
        for parts in range(1 << 2 * cuts):
            vehicles += partition.by_parts[parts] if parts & chosen else 0
        fewest = min(fewest, vehicles)
    return fewest


@lean_kernel
def _count_by_parts(partition: Partition, rows: int, cuts: int) -> None:
    """Count the vehicles by the parts that they are in: a bit for each outer part, and above those for each inner."""
    for parts in range(1 << 2 * cuts):
        partition.by_parts[parts] = 0
    parts = 0
    last_vehicle = -1
    for number in partition.group_of_row[:rows]:
        group = partition.groups[number]
        is_new = group["vehicle"] != last_vehicle
        last_vehicle = group["vehicle"]
        partition.by_parts[parts] += is_new
        parts *= not is_new
        bit = partition.blocks[group["block"]]["bit"]
        parts |= bit * (group["inside"] < group["rows"]) | (bit << cuts) * (group["inside"] > 0)
    partition.by_parts[parts] += 1


@lean_kernel
def split(partition: Partition, rows: Array) -> None:
    """Move the marked cell's rows out of each block that it cuts, into a new one. The marks stay as they are."""
    counts = partition.counts[0]
    blocks_before, groups_before = counts["blocks"], counts["groups"]
    for number in partition.marked_blocks[: counts["marked_blocks"]]:
        block = partition.blocks[number]
        block["inner"] = number
        if is_cut(block):
            block["inner"] = _add_block(partition, block["inside"], block["is_untracked"])
            block["vehicles"] = block["outside"]
            counts["fewest_vehicles"] = min(counts["fewest_vehicles"], block["inside"], block["outside"])
    if counts["blocks"] == blocks_before:
        return
    for number in partition.marked_groups[: counts["marked_groups"]]:
        group = partition.groups[number]
        inner_block = partition.blocks[group["block"]]["inner"]
        if group["inside"] == group["rows"]:
            group["block"] = inner_block
            group["inner"] = number
        else:
            group["rows"] -= group["inside"]
            group["inner"] = _add_group(partition, inner_block, group["vehicle"], group["inside"])
    if counts["groups"] > groups_before:
        for row in rows:
            partition.group_of_row[row] = partition.groups[partition.group_of_row[row]]["inner"]


@lean_kernel
def _add_block(partition: Partition, vehicles: int, is_untracked: bool) -> int:
    number: int = partition.counts[0]["blocks"]
    partition.counts[0]["blocks"] += 1
    partition.blocks[number]["vehicles"] = vehicles
    partition.blocks[number]["is_untracked"] = is_untracked
    return number


@lean_kernel
def _add_group(partition: Partition, block: int, vehicle: int, rows: int) -> int:
    number: int = partition.counts[0]["groups"]
    partition.counts[0]["groups"] += 1
    partition.groups[number]["block"] = block
    partition.groups[number]["vehicle"] = vehicle
    partition.groups[number]["rows"] = rows
    return number
