"""The histogram finder for sparse and mostly constant tables. It grows the same trees."""

import numpy as np
from numpy.typing import NDArray

from stagewise.data.entries import Entries
from stagewise.data.entry_bins import EntryBinning, EntryBins, write_column
from stagewise.data.features import Features
from stagewise.grow.entry_levels import EntryLevels
from stagewise.grow.entry_search import EntrySearch
from stagewise.grow.finder import Router, TrainingRows
from stagewise.grow.gradients import Gradients
from stagewise.grow.node_search import NodeSearch
from stagewise.grow.order import grow_tree
from stagewise.grow.partition import rows_of
from stagewise.grow.row_lists import RowLists, split_stretch
from stagewise.grow.settings import TreeSettings
from stagewise.grow.tree import OBLIVIOUS, GrowingTree
from stagewise.runtime.kernels import kernel
from stagewise.runtime.spans import U8
from stagewise.runtime.threads import Team

# Every thread visits every row, which is worth it only for a few entries in each.
_THREAD_ENTRIES_PER_ROW = 3
# With so many, scanning takes little time, and threads had better share the rows of one bundle.
_SHARD_ENTRIES_PER_BIN = 128


class EntryFinder:
    def __init__(self, train: TrainingRows, settings: TreeSettings, team: Team) -> None:
        features, rows, n_levels = train.features, train.rows, train.n_levels
        entries = Entries.read(features, rows)
        self._binning = binning = EntryBinning(entries, n_levels, settings.max_bins)
        table, self._team = EntryBins(entries, binning), team
        del entries
        self.tree = GrowingTree(settings, table.n_rows, 1, bool(n_levels.any()))
        n_entries = int(table.starts[-1])
        n_threads = team.threads_for(n_entries, _THREAD_ENTRIES_PER_ROW * table.n_rows)
        if n_entries > _SHARD_ENTRIES_PER_BIN * team.size * binning.n_bins.sum():
            n_threads = 1
        self.router = lists = _EntryLists(self.tree, table, team)
        self._nodes = nodes = NodeSearch(lists, settings, table.n_features, train.spread, n_threads)
        nodes.edges, nodes.edge_starts = binning.edges, binning.starts
        search = EntryLevels if self.tree.growth == OBLIVIOUS else EntrySearch
        self._search = search(nodes, table, binning)  # which `nodes` does not keep alive
        self.has_missing = table.has_missing

    def grow(self, gradients: Gradients, key: int) -> GrowingTree:
        self._nodes.start_tree(gradients, key)
        grow_tree(self.tree, self._nodes.search)
        return self.tree

    def router_for(self, features: Features, rows: NDArray[np.int32] | None) -> Router:
        table = EntryBins(Entries.read(features, rows), self._binning)
        return _EntryLists(self.tree, table, self._team)


class _EntryLists(RowLists):
    table: EntryBins
    column: U8

    def __init__(self, tree: GrowingTree, table: EntryBins, team: Team) -> None:
        super().__init__(tree, table.n_rows, team)
        self.table, self.column = table, np.empty(table.n_rows, np.uint8)
        self.split_shard = _split_shard.bind(self)


@kernel
def _split_shard(partition: _EntryLists, shard: int) -> None:
    table = partition.table
    for index in range(partition.n_parents):
        parent, column = partition.parents[index], partition.column
        feature = partition.tree.nodes[parent].feature
        rows, n_rows = rows_of(partition, shard, parent)
        if table.column_starts[feature] >= 0:
            column = table.columns[table.column_starts[feature] :]
        elif n_rows:
            write_column(table, feature, column, rows[0], rows[n_rows - 1] + 1)
        split_stretch(partition, shard, parent, column)
