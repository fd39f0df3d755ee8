"""Ordered boosting (Prokhorenkova et al. 2018): splits from the gradients of unseen rows.

The rows are put in one order. Each *supporting model* has the trees' structure and its own leaf
values, which it learns from a prefix of that order, its *body*. It judges splits on its *tail*, the
rows that follow up to twice that length. The fitted model's leaf values come from all the rows.
"""

from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stagewise.boost.dataset import Dataset
from stagewise.boost.journal import recorded
from stagewise.boost.memory_workspace import MemoryWorkspace
from stagewise.boost.settings import Settings
from stagewise.data.bins import Binning, Bins
from stagewise.data.edges import find_edges
from stagewise.data.features import Features
from stagewise.data.packs import Packs
from stagewise.grow.finder import Router
from stagewise.grow.gradients import Gradients
from stagewise.grow.order import grow_tree
from stagewise.grow.ordered_search import OrderedSearch
from stagewise.grow.routing import partition_of
from stagewise.grow.tree import GrowingTree
from stagewise.losses.base import Loss
from stagewise.runtime.random import random_key
from stagewise.runtime.threads import Team

# No body is shorter than this times the root of the number of rows, but for the longest.
_LEAST_BODY = 8


def prefix_lengths(moments: NDArray[Any]) -> list[int]:
    """All the rows, then about half, a quarter, ... No cut parts rows of one ascending moment."""
    cuts, lengths = np.flatnonzero(np.diff(moments)) + 1, [len(moments)]
    while len(cuts := cuts[cuts < lengths[-1]]):
        length = int(cuts[np.abs(cuts - lengths[-1] / 2).argmin()])
        if len(lengths) > 1 and length < _LEAST_BODY * len(moments) ** 0.5:
            break
        lengths.append(length)
    if len(lengths) == 1:
        raise ValueError(
            "ordered=True needs 2 or more rows to put in order, of different groups and times. "
            "There is only 1 sample, group or time to train on. Set ordered=False."
        )
    return lengths


class OrderedWorkspace(MemoryWorkspace):
    """Bodies and tails are workspaces of their own, whose finders only copy the tree."""

    def __init__(
        self, train: Dataset, validation: Dataset | None, loss: Loss, settings: Settings, team: Team
    ) -> None:
        assert train.moments is not None
        order = np.argsort(train.moments, kind="stable").astype(np.int32)
        lengths = prefix_lengths(train.moments[order])
        train = train.take(order)
        bounds = [bound for stop, cut in pairwise(lengths) for bound in [(0, cut), (cut, stop)]]
        finder = _OrderedFinder(train, bounds, loss.has_bounded_gradient, settings, team)
        own = recorded(finder, train.n_levels, settings.record)
        super().__init__(train, validation, loss, settings, team, finder=own)
        self.parts: list[MemoryWorkspace] = []
        self._trees = [GrowingTree(settings, len(train), 1, False) for _ in lengths[1:]]
        for part, (start, stop) in enumerate(bounds):
            self.parts.append(
                MemoryWorkspace(
                    train.take(np.arange(start, stop, dtype=np.int32)),
                    None,
                    loss,
                    settings,
                    team,
                    finder=_Follower(finder, self._trees[part // 2], part, start, stop),
                    base=self.parts[-1].base if start else None,
                )
            )

    def update_gradients(self) -> float:
        for part in self.parts:
            part.update_gradients()
        return super().update_gradients()

    def sample_rows(self, key: int) -> None:
        for number, part in enumerate(self.parts):
            part.sample_rows(random_key(key, number))
        super().sample_rows(key)

    def grow(self, output: int, key: int) -> GrowingTree:
        for part in self.parts:
            part.grow(output, key)
        return super().grow(output, key)

    def add_to_scores(self, tree: GrowingTree, output: int) -> None:
        super().add_to_scores(tree, output)
        for own, body, tail in zip(self._trees, self.parts[::2], self.parts[1::2], strict=True):
            own.n_nodes, own.nodes[: tree.n_nodes] = tree.n_nodes, tree.nodes[: tree.n_nodes]
            body.solve_leaves(own, output)
            body.add_to_scores(own, output)
            tail.add_to_scores(own, output)


class _OrderedFinder:
    """Searches all parts as one table, whose first two parts are the training rows."""

    def __init__(
        self,
        train: Dataset,
        bounds: list[tuple[int, int]],
        is_bounded: bool,
        settings: Settings,
        team: Team,
    ) -> None:
        assert train.rows is not None
        features, n_levels, self._team = train.features, train.n_levels, team
        edges = find_edges(features, train.rows, n_levels, settings.max_bins, team.size)
        self._binning = Binning(edges, n_levels)
        rows = np.concatenate([train.rows[start:stop] for start, stop in bounds])
        bins = Bins(features, rows, self._binning, team)
        packs = Packs(bins, self._binning, 0, features, team)
        self.tree, self.has_missing = GrowingTree(settings, len(train), 1, False), bins.has_missing
        self.starts = np.cumsum([0, *(stop - start for start, stop in bounds)])
        self._search = OrderedSearch(self.tree, packs, self._binning, self.starts, settings, team)
        self.router = self.router_for(features, train.rows)
        is_weighted = train.weight is not None or settings.subsample < 1
        gradient, hessian, weight = np.zeros((3, len(rows)), np.float32)
        self.gradients = Gradients(
            gradient, hessian, weight[: len(rows) * is_weighted], is_bounded, team
        )

    def grow(self, gradients: Gradients, key: int) -> GrowingTree:
        """The parts have left their gradients here. The fitted model's own play no role."""
        self.gradients.measure()
        self._search.plain.nodes.start_tree(self.gradients, key)
        grow_tree(self.tree, self._search.plain.nodes.search)
        return self.tree

    def router_for(self, features: Features, rows: NDArray[np.int32] | None) -> Router:
        return partition_of(self.tree, Bins(features, rows, self._binning, self._team), self._team)


class _Follower:
    """A part's finder and router. Its rows are routed with all the others."""

    def __init__(
        self, leader: _OrderedFinder, tree: GrowingTree, part: int, start: int, stop: int
    ) -> None:
        self.tree, self.has_missing = tree, leader.has_missing
        self.slots = leader.router.slots[start:stop]
        self._leader, self._place = leader, slice(*leader.starts[part : part + 2])

    @property
    def router(self) -> Router:
        return self

    def route(self) -> None:
        pass

    def grow(self, gradients: Gradients, key: int) -> GrowingTree:
        for name in ("gradient", "hessian", "weight"):
            getattr(self._leader.gradients, name)[self._place] = getattr(gradients, name)
        return self.tree

    def router_for(self, features: Features, rows: NDArray[np.int32] | None) -> Router:
        return self._leader.router_for(features, rows)
