"""Exact search for the one split that a level of an oblivious tree shares.

A node's gain changes only at its own values. So each node notes the steps of its gain by rank, and
their running sum is the level's gain: the work follows the rows, however many nodes there are.
"""

import numpy as np

from stagewise.grow.columns import allow_features
from stagewise.grow.exact_cells import list_candidates, place_cut, run_cells
from stagewise.grow.exact_search import ExactLane, ExactSearch, open_nodes
from stagewise.grow.oblivious import add_level_gains, follow_level, take_level_gains
from stagewise.grow.presorted import all_items, hand_down, items_of, rank_of
from stagewise.grow.scan import padded
from stagewise.grow.tree import take_split
from stagewise.model.trees import LEAF
from stagewise.runtime.kernels import kernel
from stagewise.runtime.spans import F64, I64
from stagewise.runtime.structs import Struct, Task
from stagewise.runtime.threads import run_lanes, share
from stagewise.runtime.vectors import maximum

# The part of the steps' size that rounding may leave in their sum.
_RESIDUE = 1e-13


class LevelSearch(Struct):
    search: ExactSearch
    node_gains: F64  # by lane, then by the missing side, then by cell
    steps: F64  # by lane, then by the missing side, then by rank
    lane_stride: int
    scan_features: Task

    def __init__(self, search: ExactSearch, n_ranks: int) -> None:
        super().__init__(search=search, lane_stride=2 * padded(n_ranks))
        self.node_gains, self.steps = np.zeros((2, len(search.lanes) * self.lane_stride))
        self.scan_features = _scan_features.bind(self)


@kernel
def search_level(level: LevelSearch, unused: int) -> None:
    search, tree = level.search, level.search.tree
    for first_node in range(tree.first_new, tree.n_nodes, 2):
        open_nodes(search, first_node)
    if tree.nodes[tree.first_new].depth >= tree.max_depth:
        return
    allow_features(search.columns, tree, tree.first_new, search.allowed)
    run_lanes(search.team, level.scan_features, len(search.lanes))
    shared, lane = search.lanes[0].scanners[1].best, search.lanes[0]
    for number in range(1, len(search.lanes)):
        own = search.lanes[number].scanners[1].best
        shared = own if own[0].gain > shared[0].gain else shared
    split = shared[0]
    if split.feature == LEAF:
        return
    n_candidates = list_candidates(all_items(search.rows, split.feature), lane.spare)
    split.cut = maximum(_cell_of(lane.spare[:n_candidates], split.cut), 1)
    place_cut(split, lane.spare[:n_candidates], search.values)
    for index in range(tree.first_new, tree.n_nodes):
        if tree.nodes[index].is_open:
            take_split(tree, index, shared, lane.scanners[1].best_bin_set)
            _follow(search, lane, index)


@kernel
def _cell_of(candidates: I64, rank: int) -> int:
    """The last cell that a cut after this rank sends left."""
    cell = 0
    while cell + 1 < len(candidates) and rank_of(candidates[cell + 1]) <= rank:
        cell += 1
    return cell


@kernel
def _follow(search: ExactSearch, lane: ExactLane, index: int) -> None:
    node, stride = search.tree.nodes[index], search.plane_stride
    rank, missing_left = node.cut, node.missing_left
    items = items_of(search.rows, index, node.feature)
    n_cells = run_cells(items, search.words, lane.cells, stride)
    node.cut = _cell_of(lane.spare[: list_candidates(items, lane.spare)], rank)
    if node.cut == 0 and missing_left:  # the scan knows this split by its mirror image
        node.cut, node.missing_left = n_cells - 1, False
    lane.scanners[0].node = index
    follow_level(lane.scanners[0], search.tree.nodes[index:], lane.cells, padded(n_cells), stride)
    node.cut, node.missing_left = rank, missing_left


@kernel
def _scan_features(level: LevelSearch, lane_number: int) -> None:
    search, tree = level.search, level.search.tree
    lane = search.lanes[lane_number]
    shared = lane.scanners[1].best
    shared[0].feature, shared[0].gain = LEAF, 0.0
    first, stop = share(search.columns.per_tree, lane_number, len(search.lanes), 1)
    for position in range(first, stop):
        feature = search.columns.tree_features[position]
        for first_node in range(tree.first_new, tree.n_nodes, 2):
            hand_down(search.rows, first_node, feature, lane.spare)
        if search.allowed[feature]:
            items = all_items(search.rows, feature)
            n_ranks = padded(rank_of(items[len(items) - 1]) + 1)
            n_sides = 1 if rank_of(items[0]) else 2
            steps = level.steps[lane_number * level.lane_stride :][: n_sides * n_ranks]
            for index in range(tree.first_new, tree.n_nodes):
                if tree.nodes[index].is_open:
                    own = items_of(search.rows, index, feature)
                    lane.scanners[0].node, lane.scanners[0].feature = index, feature
                    _add_steps(level, lane_number, own, steps, n_sides)
            for side in range(n_sides):
                _sum_steps(steps[side * n_ranks : (side + 1) * n_ranks])
            take_level_gains(shared, feature, steps, n_ranks)


@kernel
def _add_steps(level: LevelSearch, lane_number: int, items: I64, steps: F64, n_sides: int) -> None:
    search, lane = level.search, level.search.lanes[lane_number]
    n_cells = run_cells(items, search.words, lane.cells, search.plane_stride)
    list_candidates(items, lane.spare)
    gains = level.node_gains[lane_number * level.lane_stride :][: n_sides * padded(n_cells)]
    for cell in range(len(gains)):
        gains[cell] = 0.0
    add_level_gains(lane.scanners[0], gains, lane.cells, padded(n_cells), search.plane_stride)
    for side in range(n_sides):
        own_gains, own_steps = gains[side * padded(n_cells) :], steps[side * len(steps) // 2 :]
        # Below the node's first value, only its missing values can go left.
        before = gains[n_cells - 1] if side else 0.0
        own_steps[1] += before
        for cell in range(1, n_cells):
            own_steps[rank_of(lane.spare[cell])] += own_gains[cell] - before
            before = own_gains[cell]


@kernel
def _sum_steps(steps: F64) -> None:
    total = size = 0.0
    for rank in range(len(steps)):
        total, size = total + steps[rank], size + abs(steps[rank])
        steps[rank] = total - _RESIDUE * size
