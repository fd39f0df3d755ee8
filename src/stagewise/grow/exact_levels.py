"""Exact search for the one split that a level of an oblivious tree shares.

A node's gain changes only at its own values. So each node notes the steps of its gain by rank, and
their running sum is the level's gain: the work follows the rows, however many nodes there are.
"""

import numpy as np

from stagewise.grow.columns import allow_features
from stagewise.grow.exact_cells import list_candidates, place_cut, run_cells
from stagewise.grow.exact_search import ExactSearch, ExactThread, open_nodes
from stagewise.grow.oblivious import add_level_gains, follow_level, take_level_gains
from stagewise.grow.presorted import all_items, hand_down, items_of, rank_of
from stagewise.grow.scan import padded
from stagewise.grow.tree import take_split
from stagewise.model.trees import LEAF
from stagewise.runtime.kernels import kernel
from stagewise.runtime.spans import F64, I64
from stagewise.runtime.structs import Struct, Task
from stagewise.runtime.threads import run_threads, share
from stagewise.runtime.vectors import maximum

# The part of the steps' size that rounding may leave in their sum.
_RESIDUE = 1e-13


class LevelSearch(Struct):
    search: ExactSearch
    node_gains: F64  # by thread, then by the missing side, then by cell
    steps: F64  # by thread, then by the missing side, then by rank
    thread_stride: int
    scan_features: Task

    def __init__(self, search: ExactSearch, n_ranks: int) -> None:
        super().__init__(search=search, thread_stride=2 * padded(n_ranks))
        self.node_gains, self.steps = np.zeros((2, len(search.threads) * self.thread_stride))
        self.scan_features = _scan_features.bind(self)


@kernel
def search_level(level: LevelSearch, unused: int) -> None:
    search, tree = level.search, level.search.tree
    for first_node in range(tree.first_new, tree.n_nodes, 2):
        open_nodes(search, first_node)
    if tree.nodes[tree.first_new].depth >= tree.max_depth:
        return
    allow_features(search.columns, tree, tree.first_new, search.allowed)
    run_threads(search.team, level.scan_features, len(search.threads))
    shared, thread = search.threads[0].scanners[1].best, search.threads[0]
    for number in range(1, len(search.threads)):
        own = search.threads[number].scanners[1].best
        shared = own if own[0].gain > shared[0].gain else shared
    split = shared[0]
    if split.feature == LEAF:
        return
    n_candidates = list_candidates(all_items(search.rows, split.feature), thread.spare)
    split.cut = maximum(_cell_of(thread.spare[:n_candidates], split.cut), 1)
    place_cut(split, thread.spare[:n_candidates], search.values)
    for index in range(tree.first_new, tree.n_nodes):
        if tree.nodes[index].is_open:
            take_split(tree, index, shared, thread.scanners[1].best_bin_set)
            _follow(search, thread, index)


@kernel
def _cell_of(candidates: I64, rank: int) -> int:
    """The last cell that a cut after this rank sends left."""
    cell = 0
    while cell + 1 < len(candidates) and rank_of(candidates[cell + 1]) <= rank:
        cell += 1
    return cell


@kernel
def _follow(search: ExactSearch, thread: ExactThread, index: int) -> None:
    node, stride = search.tree.nodes[index], search.plane_stride
    rank, missing_left = node.cut, node.missing_left
    items = items_of(search.rows, index, node.feature)
    n_cells = run_cells(items, search.words, thread.cells, stride)
    node.cut = _cell_of(thread.spare[: list_candidates(items, thread.spare)], rank)
    if node.cut == 0 and missing_left:  # the scan knows this split by its mirror image
        node.cut, node.missing_left = n_cells - 1, False
    thread.scanners[0].node = index
    follow_level(
        thread.scanners[0], search.tree.nodes[index:], thread.cells, padded(n_cells), stride
    )
    node.cut, node.missing_left = rank, missing_left


@kernel
def _scan_features(level: LevelSearch, thread_number: int) -> None:
    search, tree = level.search, level.search.tree
    thread = search.threads[thread_number]
    shared = thread.scanners[1].best
    shared[0].feature, shared[0].gain = LEAF, 0.0
    first, stop = share(search.columns.per_tree, thread_number, len(search.threads), 1)
    for position in range(first, stop):
        feature = search.columns.tree_features[position]
        for first_node in range(tree.first_new, tree.n_nodes, 2):
            hand_down(search.rows, first_node, feature, thread.spare)
        if search.allowed[feature]:
            items = all_items(search.rows, feature)
            n_ranks = padded(rank_of(items[len(items) - 1]) + 1)
            n_sides = 1 if rank_of(items[0]) else 2
            steps = level.steps[thread_number * level.thread_stride :][: n_sides * n_ranks]
            for index in range(tree.first_new, tree.n_nodes):
                if tree.nodes[index].is_open:
                    own = items_of(search.rows, index, feature)
                    thread.scanners[0].node, thread.scanners[0].feature = index, feature
                    _add_steps(level, thread_number, own, steps, n_sides)
            for side in range(n_sides):
                _sum_steps(steps[side * n_ranks : (side + 1) * n_ranks])
            take_level_gains(shared, feature, steps, n_ranks)


@kernel
def _add_steps(
    level: LevelSearch, thread_number: int, items: I64, steps: F64, n_sides: int
) -> None:
    search, thread = level.search, level.search.threads[thread_number]
    n_cells = run_cells(items, search.words, thread.cells, search.plane_stride)
    list_candidates(items, thread.spare)
    gains = level.node_gains[thread_number * level.thread_stride :][: n_sides * padded(n_cells)]
    for cell in range(len(gains)):
        gains[cell] = 0.0
    add_level_gains(thread.scanners[0], gains, thread.cells, padded(n_cells), search.plane_stride)
    for side in range(n_sides):
        own_gains, own_steps = gains[side * padded(n_cells) :], steps[side * len(steps) // 2 :]
        # Below the node's first value, only its missing values can go left.
        before = gains[n_cells - 1] if side else 0.0
        own_steps[1] += before
        for cell in range(1, n_cells):
            own_steps[rank_of(thread.spare[cell])] += own_gains[cell] - before
            before = own_gains[cell]


@kernel
def _sum_steps(steps: F64) -> None:
    total = size = 0.0
    for rank in range(len(steps)):
        total, size = total + steps[rank], size + abs(steps[rank])
        steps[rank] = total - _RESIDUE * size
