"""Splits between bins that are proposed anew for each tree."""

import numpy as np
from numpy.typing import NDArray

from stagewise.data.binning import search_tables
from stagewise.data.features import Features
from stagewise.grow.finder import Router, TrainingRows
from stagewise.grow.gradients import Gradients
from stagewise.grow.histogram_finder import HistogramFinder
from stagewise.grow.proposals import Proposals
from stagewise.grow.settings import TreeSettings
from stagewise.grow.tree import GrowingTree
from stagewise.grow.value_routing import ValueRouter
from stagewise.runtime.threads import Team


class SketchFinder(HistogramFinder):
    def __init__(self, train: TrainingRows, settings: TreeSettings, team: Team) -> None:
        features, rows, n_levels = train.features, train.rows, train.n_levels
        self._features, self._rows = features, rows
        self._proposals = Proposals(features, rows, n_levels, settings.max_bins, team)
        most_edges = self._proposals.all_edges()
        super().__init__(train, settings, team, most_edges)
        self._last_hessian = np.empty(0, np.float32)

    def grow(self, gradients: Gradients, key: int) -> GrowingTree:
        self.propose_bins(gradients)
        return super().grow(gradients, key)

    def propose_bins(self, gradients: Gradients) -> None:
        # The same hessians, as squared error has, would give the same proposal.
        if not np.array_equal(gradients.hessian, self._last_hessian):
            self._last_hessian = gradients.hessian.copy()
            self._binning.tables[:] = search_tables(self._proposals.propose(gradients.hessian))
            self._bins.fill(self._features, self._rows, self._binning, self._team)
            self._packs.fill()

    def router_for(self, features: Features, rows: NDArray[np.int32] | None) -> Router:
        return ValueRouter(self.tree, features, rows, self._team)
