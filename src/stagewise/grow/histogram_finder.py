"""Splits between bins that are fixed before the first tree."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from stagewise.data.bins import Binning, Bins
from stagewise.data.edges import find_edges
from stagewise.data.features import Features
from stagewise.data.packs import Packs
from stagewise.data.scratch import drop_pages
from stagewise.grow.building import count_blocks
from stagewise.grow.columns import sample_tree_features
from stagewise.grow.finder import Router, TrainingRows
from stagewise.grow.gradients import Gradients
from stagewise.grow.histogram_search import HistogramSearch
from stagewise.grow.lookahead import Lookahead, grow_ahead
from stagewise.grow.order import grow_tree
from stagewise.grow.routing import partition_of
from stagewise.grow.settings import TreeSettings
from stagewise.grow.tree import LEAFWISE, GrowingTree
from stagewise.runtime.threads import Team

# A batch's cells: for threads what their caches hold, and for workers what is sent at once.
_THREAD_BATCH_CELLS, _WORKER_BATCH_CELLS, _MOST_JOBS = 2**17, 2**21, 64
_THREAD_REACH, _WORKER_REACH = 0.4, 0.5
# Packing only a tree's own features saved a quarter of a fit at a share of 0.5, and 6% at 0.8.
_THINNED_SHARE, _LEAST_REPACKED_CODES = 0.8, 2**18


class HistogramFinder:
    def __init__(
        self,
        train: TrainingRows,
        settings: TreeSettings,
        team: Team,
        edges: list[NDArray[Any]] | None = None,
    ) -> None:
        features, rows, n_levels, spread = train.features, train.rows, train.n_levels, train.spread
        edges = edges or find_edges(
            features, rows, n_levels, settings.max_bins, team.size, spread=spread
        )
        self._binning, self._team = Binning(edges, n_levels), team
        self._bins = bins = Bins(features, rows, self._binning, team)
        self.has_missing = bins.has_missing = spread.max(bins.has_missing)
        n_rows, has_categories = spread.count(bins.n_rows), bool(n_levels.any())
        self.tree = tree = trial = GrowingTree(settings, n_rows, 1, has_categories)

        # Taking a pack apart costs about as much as adding a row for each of its codes.
        n_jobs = tree.max_leaves if tree.growth == LEAFWISE else -(-tree.max_leaves // 2)
        most_codes = min(256, 5 * bins.n_rows // (2 * n_jobs))
        self._packs = packs = Packs(bins, self._binning, most_codes, features, team)
        has_batches = team.size > 1 or count_blocks(packs, 1) > 1
        batch_cells = _THREAD_BATCH_CELLS * has_batches if spread.is_alone else _WORKER_BATCH_CELLS
        max_jobs = min(max(batch_cells // int(self._binning.n_bins.sum()), 1), _MOST_JOBS)
        if tree.growth == LEAFWISE and max_jobs > 1:
            trial = GrowingTree(settings, n_rows, 1, has_categories, tree.max_leaves * 3 // 4)
        self._partition = partition = partition_of(trial, bins, team)
        partition.final_tree = tree
        self.router: Router = partition
        self._search = HistogramSearch(partition, packs, self._binning, settings, spread, max_jobs)
        is_thinned = settings.max_features_per_tree <= _THINNED_SHARE
        self._repacks = is_thinned and bins.n_rows * packs.n_packs >= _LEAST_REPACKED_CODES
        self._ahead = None
        if trial is not tree:
            reach = _THREAD_REACH if spread.is_alone else _WORKER_REACH
            self._ahead = Lookahead(tree, trial, self._search.nodes.search, reach)

    def grow(self, gradients: Gradients, key: int) -> GrowingTree:
        drop_pages(self._bins.by_column)
        if self._repacks:
            sample_tree_features(columns := self._search.nodes.columns, key)
            self._packs.keep_only(set(columns.tree_features[: columns.per_tree].tolist()))
        self._search.nodes.start_tree(gradients, key)
        if self._ahead is None:
            grow_tree(self.tree, self._search.nodes.search)
        else:
            self._partition.final_slots = self._ahead.final_slots
            self._ahead.is_paused = self._team.is_resting
            grow_ahead(self._ahead)
        if self._search.exchanging is not None:
            self._search.exchanging.raise_error()
        return self.tree

    def router_for(self, features: Features, rows: NDArray[np.int32] | None) -> Router:
        return partition_of(self.tree, Bins(features, rows, self._binning, self._team), self._team)
