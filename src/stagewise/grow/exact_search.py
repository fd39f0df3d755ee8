"""Exact greedy search: a candidate between every two distinct values of a node's rows."""

import numpy as np

from stagewise.grow.categories import LevelSorter, restate_set, scan_levels
from stagewise.grow.cells import CellFormat, Words
from stagewise.grow.columns import ColumnSampler, allow_features
from stagewise.grow.exact_cells import list_candidates, place_cut, run_cells
from stagewise.grow.interactions import make_sampler
from stagewise.grow.monotone import make_scanner
from stagewise.grow.presorted import (
    SortedRows,
    hand_down,
    items_of,
    mark_sample,
    mark_sides,
    rank_of,
    size_of,
)
from stagewise.grow.scan import LANES, Scanner, padded, reset, scan_feature
from stagewise.grow.settings import TreeSettings
from stagewise.grow.tree import BIN_SET_BYTES, GrowingTree, least_rows_to_split, take_split
from stagewise.grow.value_routing import ValueRouter
from stagewise.model.trees import LEAF
from stagewise.runtime.kernels import kernel
from stagewise.runtime.spans import I64, Bools, aligned_zeros
from stagewise.runtime.structs import Struct, Structs, Task
from stagewise.runtime.threads import Team, run_threads, share
from stagewise.runtime.vectors import maximum, minimum

# A thread's share of a job's items must outweigh the hand-over.
_LEAST_SHARE = 1024


class ExactThread(Struct):
    """What one thread works with."""

    cells: I64  # by plane
    spare: I64
    scanners: Structs[Scanner]  # for each node of the job
    sorter: LevelSorter


class ExactSearch(Struct):
    """Threads share the tree's features."""

    team: Team
    tree: GrowingTree
    rows: SortedRows
    values: ValueRouter
    is_categorical: Bools
    words: Words
    columns: ColumnSampler
    threads: Structs[ExactThread]
    plane_stride: int
    # The job in hand: the root, or two siblings.
    first_node: int
    n_threads: int
    allowed: Bools  # by node of the job, then by feature
    scan_features: Task

    def __init__(
        self,
        rows: SortedRows,
        values: ValueRouter,
        is_categorical: Bools,
        settings: TreeSettings,
        team: Team,
    ) -> None:
        super().__init__(team=team, tree=rows.tree, rows=rows, values=values)
        n_features, n_planes = len(is_categorical), rows.tree.width + 1
        self.is_categorical = is_categorical
        cell_format = CellFormat(settings, rows.n_rows, rows.tree.width)
        cell_format.may_be_narrow = False
        self.words = Words(cell_format, rows.n_rows)
        self.columns = make_sampler(settings, n_features, rows.tree)
        self.plane_stride = stride = padded(rows.n_rows + 1) + LANES
        self.threads = Structs(
            ExactThread(
                cells=aligned_zeros(stride * n_planes, np.int64),
                spare=aligned_zeros(stride, np.int64),
                scanners=Structs(
                    make_scanner(cell_format, stride, rows.tree, settings) for _ in range(2)
                ),
                sorter=LevelSorter(n_planes),
            )
            for _ in range(min(team.size, n_features))
        )
        self.allowed = np.ones(2 * n_features, np.bool_)
        self.scan_features = _scan_features.bind(self)


@kernel
def open_nodes(search: ExactSearch, first_node: int) -> bool:
    """Mark the rows of the root, or of two siblings. Says whether any is to be searched."""
    tree = search.tree
    if not tree.nodes[first_node].is_open:
        return False
    if first_node == 0:
        mark_sample(search.rows, search.words.gradients.weight)
        return True
    mark_sides(search.rows, tree.nodes[first_node].parent)
    least_rows = least_rows_to_split(tree, search.words.cell_format.min_rows)
    for child in range(first_node, first_node + 2):
        tree.nodes[child].is_open = size_of(search.rows, child) >= least_rows
    return tree.nodes[first_node].is_open or tree.nodes[first_node + 1].is_open


@kernel
def search_new_nodes(search: ExactSearch, unused: int) -> None:
    for first_node in range(search.tree.first_new, search.tree.n_nodes, 2):
        if open_nodes(search, first_node):
            _examine(search, first_node)


@kernel
def _examine(search: ExactSearch, first_node: int) -> None:
    tree, n_nodes, n_rows = search.tree, 2 if first_node else 1, 0
    for side in range(n_nodes):
        allowed = search.allowed[side * search.columns.n_features :]
        allow_features(search.columns, tree, first_node + side, allowed)
        n_rows += size_of(search.rows, first_node + side)
    n_shares = maximum(n_rows * search.columns.per_tree // _LEAST_SHARE, 1)
    search.first_node, search.n_threads = first_node, minimum(len(search.threads), n_shares)
    run_threads(search.team, search.scan_features, search.n_threads)
    for side in range(n_nodes):
        node = tree.nodes[first_node + side]
        for thread in range(search.n_threads):
            scanner = search.threads[thread].scanners[side]
            if scanner.best[0].feature != LEAF and scanner.best[0].gain > node.gain:
                take_split(tree, first_node + side, scanner.best, scanner.best_bin_set)
        if node.feature != LEAF:
            _place_split(search, first_node + side)


@kernel
def _scan_features(search: ExactSearch, thread_number: int) -> None:
    """Hand each feature's items down to the job's nodes, and scan them while they are cached."""
    thread, columns, first_node = search.threads[thread_number], search.columns, search.first_node
    cells, stride = thread.cells, search.plane_stride
    reset(thread.scanners[0])
    reset(thread.scanners[1])
    first, stop = share(columns.per_tree, thread_number, search.n_threads, 1)
    for position in range(first, stop):
        feature = columns.tree_features[position]
        hand_down(search.rows, first_node, feature, thread.spare)
        for side in range(2 if first_node else 1):
            is_allowed = search.allowed[side * columns.n_features + feature]
            if is_allowed and search.tree.nodes[first_node + side].is_open:
                items = items_of(search.rows, first_node + side, feature)
                n_cells = padded(run_cells(items, search.words, cells, stride))
                thread.scanners[side].node = first_node + side
                if search.is_categorical[feature]:
                    scan_levels(
                        thread.scanners[side], thread.sorter, feature, cells, n_cells, stride
                    )
                else:
                    scan_feature(thread.scanners[side], feature, cells, n_cells, stride)


@kernel
def _place_split(search: ExactSearch, index: int) -> None:
    """Restate a split of the node's own cells in ranks and values."""
    node, spare = search.tree.nodes[index], search.threads[0].spare
    candidates = spare[: list_candidates(items_of(search.rows, index, node.feature), spare)]
    if node.is_categorical:
        for cell in range(len(candidates)):
            candidates[cell] = rank_of(candidates[cell])
        restate_set(search.tree.bin_sets[index * BIN_SET_BYTES :], candidates)
    else:
        place_cut(node, candidates, search.values)
