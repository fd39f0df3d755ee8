"""A partition that marks each row with its leaf's slot, in one byte.

A split passes over all the marks, but 64 at a time, and only a node whose histogram is added up
needs a list of its rows. Up to 256 leaves, that is quicker than keeping a list for every node.
"""

import numpy as np

from stagewise.data.bins import Bins
from stagewise.grow.partition import LOOK_AHEAD, Partition, stretch_of
from stagewise.grow.sides import is_in_range, is_in_set
from stagewise.grow.tree import BIN_SET_BYTES, GrowingTree, bin_set_of, count_leaves, right_bins
from stagewise.runtime.kernels import inline, kernel, processor_has
from stagewise.runtime.spans import I32, U8, aligned_zeros, prefetch
from stagewise.runtime.threads import SUM_BLOCK, Team, share
from stagewise.runtime.vector_memory import load, load_within, lookup, store, store_within
from stagewise.runtime.vectors import (
    Lanes,
    compress,
    convert,
    count_ones,
    lane_numbers,
    lowest_one,
    mask_bits,
    minimum,
    pick,
    splat,
    where,
)

MAX_SLOTS = 256
# The last slot is never split or listed.
_LEFT_OUT = MAX_SLOTS - 1
_BLOCK = 8192
# A list is written in whole vectors, and read ahead.
_LIST_MARGIN = 64 + LOOK_AHEAD
_COMPRESSES_BYTES = processor_has("avx512vbmi2")


class RowMarks(Partition):
    bins: Bins
    marks: U8
    list_room: int  # of each shard, beyond its rows

    def __init__(self, tree: GrowingTree, bins: Bins, team: Team) -> None:
        super().__init__(tree, bins.n_rows, team)
        self.bins, self.lists_on_demand = bins, True
        self.marks = aligned_zeros(-(-bins.n_rows // 64) * 64, np.uint8)
        self.marks[bins.n_rows :] = _LEFT_OUT
        self.list_room = _LIST_MARGIN * tree.max_leaves
        self.rows = aligned_zeros(bins.n_rows + self.n_shards * self.list_room, np.int32)
        self.slots = self.rows[: bins.n_rows]  # never needed at once
        self.start_shard, self.split_shard = _start_shard.bind(self), _split_shard.bind(self)
        self.list_shard, self.write_slots = _list_shard.bind(self), _write_slots.bind(self)


@inline
def _block_at(partition: RowMarks, start: int, stop: int) -> U8:
    return partition.marks[start : minimum(start + _BLOCK, (stop + 63) // 64 * 64)]


@kernel
def _start_shard(partition: RowMarks, shard: int) -> None:
    first, stop = share(partition.n_rows, shard, partition.n_shards, SUM_BLOCK)
    marks, count = partition.marks[:stop], 0 if len(partition.weight) else stop - first
    for row in range(first, stop, 64):
        own = splat(0, np.uint8, 64)
        if len(partition.weight):
            is_sampled = load_within(partition.weight, row, 64) > 0
            own, count = (
                where(is_sampled, own, _LEFT_OUT),
                count + count_ones(mask_bits(is_sampled)),
            )
        store_within(marks, row, own)
    root = stretch_of(partition, shard, 0)
    root[0], root[1] = 0, count


@kernel
def _split_shard(partition: RowMarks, shard: int) -> None:
    """Until a node is listed, only the length of its stretch has a meaning."""
    tree, bins, parents = partition.tree, partition.bins, partition.parents[: partition.n_parents]
    first, stop = share(partition.n_rows, shard, partition.n_shards, SUM_BLOCK)
    for index in range(len(parents)):
        right = stretch_of(partition, shard, tree.nodes[parents[index]].left + 1)
        right[0] = right[1] = 0
    for start in range(first, stop, _BLOCK):
        marks = _block_at(partition, start, stop)
        for index in range(len(parents)):
            node = tree.nodes[parents[index]]
            column = bins.by_column[node.feature * bins.column_stride + start :]
            moved = _move_rows(tree, parents[index], column, marks)
            stretch_of(partition, shard, node.left + 1)[1] += moved
    for index in range(len(parents)):
        own = stretch_of(partition, shard, parents[index])
        children = stretch_of(partition, shard, tree.nodes[parents[index]].left)
        children[0], children[1] = 0, own[1] - own[0] - children[3]


@inline
def _bins_at(column: U8, start: int) -> Lanes:
    prefetch(column, start + _BLOCK)  # for the next block, since many columns take turns
    return load(column, start, 64)


@inline
def _mark(marks: U8, start: int, is_right: Lanes, slot: int, new_slot: int) -> int:
    own = load(marks, start, 64)
    moves = is_right & (own == slot)
    store(marks, start, where(moves, new_slot, own))
    return count_ones(mask_bits(moves))


@kernel
def _move_rows(tree: GrowingTree, index: int, column: U8, marks: U8) -> int:
    """Give the node's rows that go right their new slot, and count them."""
    node, count = tree.nodes[index], 0
    slot, new_slot = node.slot, tree.nodes[node.left + 1].slot
    if node.is_categorical:
        bin_set = load(bin_set_of(tree, index), 0, BIN_SET_BYTES)
        for start in range(0, len(marks), 64):
            is_right = is_in_set(bin_set, _bins_at(column, start))
            count += _mark(marks, start, is_right, slot, new_slot)
    else:
        low, extent = right_bins(node)
        for start in range(0, len(marks), 64):
            is_right = is_in_range(low, extent, _bins_at(column, start))
            count += _mark(marks, start, is_right, slot, new_slot)
    return count


@kernel
def _list_shard(partition: RowMarks, shard: int) -> None:
    """List the wanted nodes in place of the last ones."""
    wanted = partition.wanted[: partition.n_wanted]
    first, stop = share(partition.n_rows, shard, partition.n_shards, SUM_BLOCK)
    end = first + shard * partition.list_room
    for index in range(len(wanted)):
        own = stretch_of(partition, shard, wanted[index])
        own[0], own[1], end = end, end, end + own[1] - own[0] + _LIST_MARGIN
    for start in range(first, stop, _BLOCK):
        marks = _block_at(partition, start, stop)
        for index in range(len(wanted)):
            own, slot = (
                stretch_of(partition, shard, wanted[index]),
                partition.tree.nodes[wanted[index]].slot,
            )
            own[1] += _list_rows(marks, slot, start, partition.rows[own[1] :])


@kernel
def _list_rows(marks: U8, slot: int, first_row: int, rows: I32) -> int:
    count = 0
    for start in range(0, len(marks), 64):
        is_own = load(marks, start, 64) == slot
        bits, base = mask_bits(is_own), first_row + start
        n_own = count_ones(bits)
        if _COMPRESSES_BYTES:
            offsets = compress(lane_numbers(np.uint8, 64), is_own)
            store(rows, count, convert(pick(offsets, 0, 1, 16), np.int32) + base)
            if n_own > 16:
                store(rows, count + 16, convert(pick(offsets, 16, 1, 48), np.int32) + base)
        else:
            # Some at a time, whether they are there or not, so that the branch is predictable.
            position = count
            while True:
                for step in (0, 1, 2, 3):
                    rows[position + step], bits = base + lowest_one(bits), bits & (bits - 1)
                position += 4
                if not bits:
                    break
        count += n_own
    return count


@kernel
def _write_slots(partition: RowMarks, shard: int) -> None:
    first, stop = share(partition.n_rows, shard, partition.n_shards, SUM_BLOCK)
    final_slots = partition.final_slots
    n_renamed = minimum(len(final_slots), count_leaves(partition.tree))
    for row in range(first, stop, 64):
        own = slots = load(partition.marks, row, 64)
        for low in range(0, n_renamed, 32):
            table = convert(load(final_slots, low, 32), np.uint8)
            slots = where(own >= low, lookup(table, minimum(own - low, 31)), slots)
        store_within(partition.slots, row, convert(slots, np.int32))
