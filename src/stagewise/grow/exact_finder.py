"""Splits between any two distinct values, found over presorted columns."""

import numpy as np
from numpy.typing import NDArray

from stagewise.data.features import Features
from stagewise.grow.columns import sample_tree_features
from stagewise.grow.exact_levels import LevelSearch, search_level
from stagewise.grow.exact_search import ExactSearch, search_new_nodes
from stagewise.grow.finder import Router, TrainingRows
from stagewise.grow.gradients import Gradients
from stagewise.grow.order import grow_tree
from stagewise.grow.presorted import SortedRows, presort, rank_of
from stagewise.grow.settings import TreeSettings
from stagewise.grow.tree import OBLIVIOUS, GrowingTree
from stagewise.grow.value_routing import ValueRouter
from stagewise.runtime.threads import Team


class ExactFinder:
    def __init__(self, train: TrainingRows, settings: TreeSettings, team: Team) -> None:
        features, rows, n_levels = train.features, train.rows, train.n_levels
        items = presort(features, rows, n_levels, team.size)
        self._team = team
        self.has_missing = rank_of(items[:, 0]) == 0
        self.tree = GrowingTree(settings, items.shape[1], 1, bool(n_levels.any()))
        self.router = ValueRouter(self.tree, features, rows, team)
        sorted_rows = SortedRows(self.tree, items)
        self._search = ExactSearch(sorted_rows, self.router, n_levels > 0, settings, team)
        if self.tree.growth == OBLIVIOUS:
            n_ranks = int(rank_of(items[:, -1]).max()) + 1
            self._task = search_level.bind(LevelSearch(self._search, n_ranks))
        else:
            self._task = search_new_nodes.bind(self._search)

    def grow(self, gradients: Gradients, key: int) -> GrowingTree:
        self._search.words.fill(gradients, key)
        sample_tree_features(self._search.columns, key)
        grow_tree(self.tree, self._task)
        return self.tree

    def router_for(self, features: Features, rows: NDArray[np.int32] | None) -> Router:
        return ValueRouter(self.tree, features, rows, self._team)
