"""Splits for a forest's deep trees, on one thread: a node adds up only the features that it draws.

A node draws its features in random order, so that ties between them fall at random. If none of its
share can split it, it draws on, so that a tree does not end early on columns that are constant.
"""

import numpy as np

from stagewise.data.binning import MAX_BINS
from stagewise.grow.categories import LevelSorter, restate_set, scan_levels
from stagewise.grow.cells import CellFormat, Words
from stagewise.grow.columns import ColumnSampler, draw_item, sample_tree_features
from stagewise.grow.deep_bins import DeepBins, column_for, has_column, read_bins, reads_by_row
from stagewise.grow.deep_screen import MOST_SCREENED, Screen, screen_features, take_promising
from stagewise.grow.gradients import Gradients
from stagewise.grow.histograms import TALLY_CELLS
from stagewise.grow.node_cells import (
    GROUP,
    MOST_RANKED,
    NodeCells,
    fill_from_bins,
    fill_from_entries,
    fill_from_tallies,
    prepare_for_entries,
    take_rows,
    tally_group,
)
from stagewise.grow.order import grow_depth_first, grow_tree
from stagewise.grow.partition import rows_of
from stagewise.grow.row_lists import RowLists, split_short_stretch
from stagewise.grow.scan import Scanner, reset, scan_feature
from stagewise.grow.settings import TreeSettings
from stagewise.grow.tree import GrowingTree, take_split
from stagewise.model.trees import LEAF
from stagewise.runtime.kernels import inline, kernel, perform
from stagewise.runtime.random import random_bits
from stagewise.runtime.spans import I32, I64, U8, aligned_zeros
from stagewise.runtime.structs import Struct, Task
from stagewise.runtime.threads import Team
from stagewise.runtime.vectors import minimum

_FEWEST_SCREENED_FEATURES = 5  # with three, the screen slowed a fit by a tenth


class DeepFinder(Struct):
    tree: GrowingTree
    table: DeepBins
    partition: RowLists  # of the rows that the tree learns from
    columns: ColumnSampler
    node: NodeCells
    screen: Screen
    scanner: Scanner
    sorter: LevelSorter
    scratch_column: U8
    cell_bins: I64
    group_starts: I64
    most_rows_to_screen: int
    most_rows_to_rank: int  # in a larger node, features are added up in groups
    has_leaf_limit: bool

    def __init__(
        self, table: DeepBins, gradients: Gradients, labels: I32, width: int, settings: TreeSettings
    ) -> None:
        """Every tree is fitted to what `gradients` then holds."""
        n_rows, team, self._gradients = table.n_rows, Team(1), gradients
        self.table = table
        self.tree = GrowingTree(settings, n_rows, width, bool(table.is_categorical.any()))
        # Sets with room for 256 levels would be a third of a forest's size.
        self.tree.set_words = -(-min(table.most_levels, MAX_BINS) // 32)
        self.partition = RowLists(self.tree, n_rows, team)
        self.partition.weight = gradients.weight
        self.columns = ColumnSampler(settings, len(table.n_bins))
        cell_format = CellFormat(settings, n_rows, gradients.width)
        cell_format.may_be_narrow = False  # a leaf of one row has no others to average its rounding
        self.node = NodeCells(Words(cell_format, n_rows), labels, width)
        self.screen = Screen(table)
        self.scanner, self.sorter = Scanner(cell_format, MAX_BINS + 1), LevelSorter(width + 1)
        self.scanner.keeps_ties = True  # features are drawn, so equal ones share the splits
        self.scratch_column = np.zeros(n_rows, np.uint8)
        self.cell_bins = np.zeros(MAX_BINS + 1, np.int64)
        self.group_starts = aligned_zeros(GROUP, np.int64)
        self.most_rows_to_rank = min(MOST_RANKED // 2, int(table.n_bins.max(initial=0)) // 4)
        self.has_leaf_limit = bool(settings.max_leaf_nodes)
        has_penalty = settings.l1_regularization or settings.l2_regularization
        if self.columns.per_node >= _FEWEST_SCREENED_FEATURES and not has_penalty:
            # The screen knows no limit on leaves, so under one it would rule out too little.
            self.most_rows_to_screen = MOST_SCREENED * (settings.min_samples_leaf == 1)
        self._search = _search_new_nodes.bind(self).unowned()

    def grow(self, key: int) -> GrowingTree:
        """Leaves each leaf's rows in the partition."""
        self.node.start_tree(self._gradients, key)
        _grow(self, key, self._search)
        return self.tree


@inline
def node_rows(partition: RowLists, index: int) -> I32:
    rows, n_rows = rows_of(partition, 0, index)
    return rows[:n_rows]


@kernel
def divide_rows(finder: DeepFinder, partition: RowLists, first: int, stop: int) -> None:
    """Give these nodes their rows of a partition."""
    if first == 0:
        perform(partition.start_shard, 0)
    for left in range(first | 1, stop, 2):
        parent = finder.tree.nodes[left].parent
        feature, rows = finder.tree.nodes[parent].feature, node_rows(partition, parent)
        column = column_for(finder.table, feature, rows, finder.scratch_column)
        split_short_stretch(partition, parent, column)


@kernel
def _grow(finder: DeepFinder, key: int, search: Task) -> None:
    sample_tree_features(finder.columns, key)
    if finder.has_leaf_limit:
        grow_tree(finder.tree, search)
    else:
        grow_depth_first(finder.tree, search)
    divide_rows(finder, finder.partition, finder.tree.first_new, finder.tree.n_nodes)


@kernel
def _search_new_nodes(finder: DeepFinder, unused: int) -> None:
    tree = finder.tree
    for index in range(tree.first_new, tree.n_nodes):
        divide_rows(finder, finder.partition, index, index + 1)
        rows = node_rows(finder.partition, index)
        is_open = tree.nodes[index].is_open and len(rows) >= 2 * finder.node.cell_format.min_rows
        if is_open and take_rows(finder.node, rows):
            _examine(finder, index, rows)


@kernel
def _examine(finder: DeepFinder, index: int, rows: I32) -> None:
    columns, scanner, table, node = finder.columns, finder.scanner, finder.table, finder.node
    if not len(table.by_row):
        prepare_for_entries(node, rows)
    reset(scanner)
    best, key = scanner.best[0], random_bits(columns.key, columns.n_features + index)
    features = columns.tree_features[: columns.per_tree]
    n_drawn = columns.per_node if len(rows) > 2 else 0  # every split of two rows is the same
    for drawn in range(n_drawn):
        draw_item(features, drawn, key)
    if n_drawn and len(rows) <= finder.most_rows_to_screen and node.cell_format.width == 1:
        screen_features(finder.screen, node, table, features[:n_drawn], rows, finder.scratch_column)
        for _ in range(n_drawn):
            promising = take_promising(finder.screen, n_drawn, best.gain)
            if promising < 0:
                break
            _try_feature(finder, features[promising], rows)
    elif len(rows) > finder.most_rows_to_rank and len(table.by_row):
        for start in range(0, n_drawn, GROUP):
            _try_group(finder, features[start : minimum(start + GROUP, n_drawn)], rows)
    else:
        for drawn in range(n_drawn):
            _try_feature(finder, features[drawn], rows)
    while best.feature == LEAF and n_drawn < len(features):
        _try_feature(finder, draw_item(features, n_drawn, key), rows)
        n_drawn += 1
    if best.feature != LEAF:
        take_split(finder.tree, index, scanner.best, scanner.best_bin_set)


@kernel
def _try_group(finder: DeepFinder, features: I32, rows: I32) -> None:
    table, starts = finder.table, finder.group_starts[: len(features)]
    is_by_row = reads_by_row(table, len(rows), len(features))
    for member in range(len(features)):
        starts[member] = features[member] if is_by_row else table.column_starts[features[member]]
    bins, stride = (table.by_row, table.row_stride) if is_by_row else (table.columns, 1)
    tally_group(finder.node, rows, bins, stride, starts)
    for member in range(len(features)):
        feature = features[member]
        _scan(finder, feature, fill_from_tallies(finder.node, member, table.n_bins[feature]))


@kernel
def _try_feature(finder: DeepFinder, feature: int, rows: I32) -> None:
    table, node, n_cells = finder.table, finder.node, 0
    if not has_column(table, feature):
        n_cells = fill_from_entries(node, rows, table.entries, feature, table.n_bins[feature])
    elif read_bins(table, feature, rows, node.bins, finder.scratch_column):
        n_cells = fill_from_bins(node, table.n_bins[feature])
    if n_cells:
        _scan(finder, feature, n_cells)


@kernel
def _scan(finder: DeepFinder, feature: int, n_cells: int) -> None:
    """If the feature's cells hold the best split so far, restate it in bins and values."""
    scanner, table, node, cell_bins = finder.scanner, finder.table, finder.node, finder.cell_bins
    if table.is_categorical[feature]:
        scan_levels(scanner, finder.sorter, feature, node.cells, n_cells, TALLY_CELLS)
    else:
        scan_feature(scanner, feature, node.cells, n_cells, TALLY_CELLS)
    split = scanner.best[0]
    if split.feature != feature:
        return
    for index in range(node.n_rows if node.is_ranked else 0):
        cell_bins[node.ranks[index]] = node.bins[index]
    if split.is_categorical:
        if node.is_ranked:
            restate_set(scanner.best_bin_set, cell_bins[: node.n_rows + 1])
        return
    # The cut follows a cell that has rows, and moves to the middle of the gap before the next.
    masses, low = node.cells[node.cell_format.width * TALLY_CELLS :], split.cut
    high = low + 1
    while high < n_cells and masses[high] == masses[low]:
        high += 1
    if high == n_cells:  # only missing values go right
        split.cut = table.n_bins[feature] - 1
    else:
        split.cut = (
            cell_bins[low] + cell_bins[high] - 1 if node.is_ranked else low + high - 1
        ) // 2
    split.threshold = table.edges[table.edge_starts[feature] + split.cut - 1]
