"""Each feature's rows in ascending order of value, kept so as they are handed down the tree.

An *item* is a row's number below the rank of its value. Missing values have rank 0, and the rank
of a category is its bin.
"""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stagewise.data.binning import MAX_BINS
from stagewise.data.features import Features
from stagewise.grow.scan import LANES
from stagewise.grow.tree import BIN_SET_BYTES, GrowingTree, in_bin_set
from stagewise.runtime.kernels import inline, kernel, processor_has
from stagewise.runtime.spans import F32, I32, I64, U8
from stagewise.runtime.structs import Struct
from stagewise.runtime.vector_memory import gather, load, load_within, store, store_within
from stagewise.runtime.vectors import Lanes, compress, count_ones, mask_bits

_HAS_COMPRESS = processor_has("avx512f")
# With fewer rows, Python's share of a column's sort leaves threads nothing to gain.
_LEAST_THREADED_ROWS = 20_000


@inline
def row_of(item: Lanes) -> Lanes:
    return item & 0xFFFF_FFFF


@inline
def rank_of(item: Lanes) -> Lanes:
    return item >> 32


def presort(
    features: Features, rows: NDArray[np.int32] | None, n_levels: NDArray[Any], n_threads: int
) -> NDArray[np.int64]:
    """The items of `rows` (None for all), by feature."""
    n_rows = features.n_rows if rows is None else len(rows)
    items = np.empty((features.n_features, n_rows), np.int64)
    with ThreadPoolExecutor(n_threads) as pool:
        each: Any = pool.map if n_rows >= _LEAST_THREADED_ROWS else map
        list(each(partial(_sort_column, rows), features.columns(), n_levels, items))
    return items


def ascending_order(values: NDArray[Any]) -> NDArray[np.intp]:
    """Leaves out NaN, one of which would turn NumPy from its vector sort to a slow one."""
    present = np.flatnonzero(values == values)
    return values.argsort() if len(present) == len(values) else present[values[present].argsort()]


def _sort_column(rows: Any, column: NDArray[Any], n_levels: int, items: NDArray[Any]) -> None:
    values = np.ascontiguousarray(column if rows is None else column[rows])
    if n_levels:
        values = np.where(values < MAX_BINS, values, np.nan)
    missing, present = np.flatnonzero(np.isnan(values)), ascending_order(values)
    ordered = values[present]
    if n_levels:
        ranks = ordered.astype(np.int64) + 1
    else:
        ranks = np.cumsum(np.append(True, ordered[1:] != ordered[:-1]))[: len(ordered)]
    items[: len(missing)], items[len(missing) :] = missing, ranks << 32 | present


class SortedRows(Struct):
    """A node has the same stretch of every feature's items."""

    tree: GrowingTree
    n_rows: int
    presorted: I64  # by feature; the items of a node that has all the rows
    items: I64  # by feature; those of every other node
    stretches: I32  # by node: start and stop
    goes_right: U8  # by row

    def __init__(self, tree: GrowingTree, presorted: NDArray[np.int64]) -> None:
        super().__init__(tree=tree, presorted=presorted, items=np.empty_like(presorted))
        self.n_rows = presorted.shape[1]
        self.stretches = np.zeros(2 * len(tree.nodes), np.int32)
        self.goes_right = np.zeros(self.n_rows, np.uint8)


@inline
def size_of(rows: SortedRows, node: int) -> int:
    return rows.stretches[2 * node + 1] - rows.stretches[2 * node]


@inline
def all_items(rows: SortedRows, feature: int) -> I64:
    return rows.presorted[feature * rows.n_rows : (feature + 1) * rows.n_rows]


@inline
def items_of(rows: SortedRows, node: int, feature: int) -> I64:
    size = size_of(rows, node)
    items = rows.presorted if size == rows.n_rows else rows.items
    return items[feature * rows.n_rows + rows.stretches[2 * node] :][:size]


@kernel
def mark_sample(rows: SortedRows, weight: F32) -> None:
    """The rows that are not sampled go right, to beyond the root's stretch."""
    n_left_out = 0
    for row in range(len(weight)):
        rows.goes_right[row] = weight[row] <= 0
        n_left_out += weight[row] <= 0
    rows.stretches[0], rows.stretches[1] = 0, rows.n_rows - n_left_out


@kernel
def mark_sides(rows: SortedRows, parent: int) -> None:
    """Set the side of each of the parent's rows, and its children's stretches."""
    node = rows.tree.nodes[parent]
    items, n_right = items_of(rows, parent, node.feature), 0
    bin_set, cut = rows.tree.bin_sets[parent * BIN_SET_BYTES :], node.cut
    is_categorical, missing_right = node.is_categorical, not node.missing_left
    for index in range(len(items)):
        rank = rank_of(items[index])
        right = rank > cut if rank else missing_right
        if is_categorical:
            right = in_bin_set(bin_set, rank)
        rows.goes_right[row_of(items[index])] = right
        n_right += right
    start, stop = rows.stretches[2 * parent], rows.stretches[2 * parent + 1]
    children = rows.stretches[2 * node.left :]
    children[0], children[1], children[2], children[3] = start, stop - n_right, stop - n_right, stop


@kernel
def hand_down(rows: SortedRows, first_node: int, feature: int, spare: I64) -> None:
    """Give the root, or a left child and its sibling, their items of one feature."""
    target = rows.items[feature * rows.n_rows + rows.stretches[2 * first_node] :]
    if first_node:
        source = items_of(rows, rows.tree.nodes[first_node].parent, feature)
        _divide(source, target[: len(source)], spare, rows.goes_right)
    elif size_of(rows, 0) < rows.n_rows:
        _divide(all_items(rows, feature), target[: rows.n_rows], spare, rows.goes_right)


@kernel
def _divide(source: I64, target: I64, spare: I64, goes_right: U8) -> None:
    """A stable partition without a branch on the rows. `target` may be `source`."""
    n_left = n_right = 0
    n_in_vectors = len(source) // LANES * LANES if _HAS_COMPRESS else 0
    for start in range(0, n_in_vectors, LANES):
        items = load(source, start, LANES)
        right = gather(goes_right, row_of(items)) != 0
        store(target, n_left, compress(items, ~right))
        store(spare, n_right, compress(items, right))
        moved = count_ones(mask_bits(right))
        n_left, n_right = n_left + LANES - moved, n_right + moved
    for index in range(n_in_vectors, len(source)):
        item = source[index]
        target[n_left] = spare[n_right] = item
        moved = goes_right[row_of(item)]
        n_left, n_right = n_left + 1 - moved, n_right + moved
    for start in range(0, n_right, LANES):
        store_within(target, n_left + start, load_within(spare, start, LANES))
