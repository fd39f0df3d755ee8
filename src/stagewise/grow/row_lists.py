"""A partition that keeps each node's rows in a list, so that a split visits only those."""

import numpy as np

from stagewise.grow.partition import LOOK_AHEAD, Partition, rows_of, stretch_of
from stagewise.grow.sides import is_in_range, is_in_set
from stagewise.grow.tree import BIN_SET_BYTES, GrowingTree, bin_set_of, right_bins
from stagewise.runtime.kernels import inline, kernel, processor_has
from stagewise.runtime.spans import I32, U8, aligned_zeros
from stagewise.runtime.threads import SUM_BLOCK, Team, share
from stagewise.runtime.vector_memory import gather, load, load_within, store, store_within
from stagewise.runtime.vectors import compress, convert, count_ones, lane_numbers, mask_bits, where

_HAS_COMPRESS = processor_has("avx512f")
_BLOCK = 1024


class RowLists(Partition):
    """A subclass's `split_shard` calls `split_stretch` with the column of each parent's feature."""

    spare: I32
    scratch: U8  # by shard: for a block of rows, whether each goes right

    def __init__(self, tree: GrowingTree, n_rows: int, team: Team) -> None:
        super().__init__(tree, n_rows, team)
        self.rows = aligned_zeros(n_rows + LOOK_AHEAD, np.int32)
        self.slots = self.spare = aligned_zeros(n_rows, np.int32)  # never needed at once
        self.scratch = aligned_zeros(self.n_shards * _BLOCK, np.uint8)
        self.start_shard, self.write_slots = _start_shard.bind(self), _write_slots.bind(self)


@kernel
def _start_shard(partition: RowLists, shard: int) -> None:
    """Put the shard's sampled rows in the root."""
    first, stop = share(partition.n_rows, shard, partition.n_shards, SUM_BLOCK)
    rows, weight = partition.rows[:stop], partition.weight
    end = first if len(weight) else stop
    for row in range(first, stop, 16):
        numbers = lane_numbers(np.int32, 16) + row
        if len(weight):
            sampled = load_within(weight, row, 16) > 0
            store_within(rows, end, compress(numbers, sampled))
            end += count_ones(mask_bits(sampled))
        else:
            store_within(rows, row, numbers)
    root = stretch_of(partition, shard, 0)
    root[0], root[1] = first, end


@kernel
def split_stretch(partition: RowLists, shard: int, parent: int, column: U8) -> None:
    """A stable partition, with no branch that depends on a row."""
    stretch = stretch_of(partition, shard, parent)
    start, stop = stretch[0], stretch[1]
    rows, spare = partition.rows[start:stop], partition.spare[start:stop]
    sides = partition.scratch[shard * _BLOCK :]
    n_left = n_right = 0
    for first in range(0, len(rows), _BLOCK):
        block = rows[first : first + _BLOCK]
        _find_sides(partition.tree, parent, column, block, sides)
        n_in_vectors = len(block) // 16 * 16 if _HAS_COMPRESS else 0
        for index in range(0, n_in_vectors, 16):
            numbers, right = load(block, index, 16), load(sides, index, 16) != 0
            store(rows, n_left, compress(numbers, ~right))
            store(spare, n_right, compress(numbers, right))
            moved = count_ones(mask_bits(right))
            n_left, n_right = n_left + 16 - moved, n_right + moved
        for index in range(n_in_vectors, len(block)):
            row, moved = block[index], sides[index]
            rows[n_left] = spare[n_right] = row
            n_left, n_right = n_left + 1 - moved, n_right + moved
    for index in range(0, n_right, 16):
        store_within(rows, n_left + index, load_within(spare, index, 16))
    _divide(partition, shard, parent, n_left)


@inline
def _divide(partition: RowLists, shard: int, parent: int, n_left: int) -> None:
    stretch = stretch_of(partition, shard, parent)
    start, stop = stretch[0], stretch[1]
    children = stretch_of(partition, shard, partition.tree.nodes[parent].left)
    children[0], children[1], children[2], children[3] = start, start + n_left, start + n_left, stop


@inline
def split_short_stretch(partition: RowLists, parent: int, column: U8) -> None:
    """`split_stretch` for one shard, with no loop for the many nodes that fit a vector."""
    (rows, n_rows), node = rows_of(partition, 0, parent), partition.tree.nodes[parent]
    if n_rows > 16 or node.is_categorical or not _HAS_COMPRESS:
        split_stretch(partition, 0, parent, column)
        return
    numbers, is_own = load(rows, 0, 16), lane_numbers(np.int32, 16) < n_rows
    low, extent = right_bins(node)
    right = is_in_range(low, extent, gather(column, where(is_own, numbers, 0)))
    n_left = count_ones(mask_bits(is_own & ~right))
    store_within(rows[:n_left], 0, compress(numbers, ~right))
    store_within(rows[:n_rows], n_left, compress(numbers, right))
    _divide(partition, 0, parent, n_left)


@kernel
def _find_sides(tree: GrowingTree, index: int, column: U8, rows: I32, sides: U8) -> None:
    """1 for each of the ascending rows that the node sends right."""
    bins = column[rows[0] :]
    if len(rows) % 64 or rows[len(rows) - 1] - rows[0] >= len(rows):  # unless they are consecutive
        bins = sides
        for position in range(len(rows)):
            bins[position] = column[rows[position]]
    if tree.nodes[index].is_categorical:
        bin_set = load(bin_set_of(tree, index), 0, BIN_SET_BYTES)
        for start in range(0, len(rows), 64):
            store(sides, start, convert(is_in_set(bin_set, load(bins, start, 64)), np.uint8))
    else:
        low, extent = right_bins(tree.nodes[index])
        for start in range(0, len(rows), 64):
            store(sides, start, convert(is_in_range(low, extent, load(bins, start, 64)), np.uint8))


@kernel
def _write_slots(partition: RowLists, shard: int) -> None:
    tree, final_slots = partition.tree, partition.final_slots
    for index in range(tree.n_nodes):
        rows, n_rows = rows_of(partition, shard, index)
        slot = tree.nodes[index].slot
        slot = final_slots[slot] if len(final_slots) else slot
        for position in range(0 if tree.nodes[index].left else n_rows):
            partition.slots[rows[position]] = slot
