"""Target statistics from several permutations (Prokhorenkova et al. 2018).

Each permutation has a model of its own: the same trees, with leaf values and so gradients from that
permutation's statistics. The first is the fitted model. One of the others, drawn anew for each
tree, chooses the splits. With one set of scores for all, a row's label would leak into its own.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from stagewise.boost.dataset import Dataset
from stagewise.boost.memory_workspace import MemoryWorkspace, make_finder
from stagewise.boost.settings import Settings
from stagewise.data.features import Features
from stagewise.grow.finder import Router, SplitFinder
from stagewise.grow.gradients import Gradients
from stagewise.grow.tree import GrowingTree
from stagewise.losses.base import Loss
from stagewise.runtime.threads import Team


@dataclass
class _Turn:
    """The permutation that grew the current tree, whose bins the tree's cuts refer to."""

    number: int = 0


class PermutedWorkspace(MemoryWorkspace):
    def __init__(
        self, train: Dataset, validation: Dataset | None, loss: Loss, settings: Settings, team: Team
    ) -> None:
        forms = [replace(train, features=own) for own in train.other_forms]
        finders, self._turn = [make_finder(form, settings, team) for form in forms], _Turn()
        self._trees = [finder.tree for finder in finders]
        self._tree = tree = GrowingTree(settings, train.count, 1, finders[0].tree.has_categories)
        for own in self._trees:
            own.nodes, own.bin_sets = tree.nodes, tree.bin_sets
        first = _Member(tree, finders, train, self._turn)
        super().__init__(train, validation, loss, settings, team, finder=first)
        members = [
            _Member(own, finders, form, self._turn)
            for own, form in zip(self._trees, forms, strict=True)
        ]
        self._others = [
            MemoryWorkspace(form, None, loss, settings, team, finder=member, base=self.base)
            for form, member in zip(forms, members, strict=True)
        ]

    def update_gradients(self) -> float:
        for other in self._others:
            other.update_gradients()
        return super().update_gradients()

    def sample_rows(self, key: int) -> None:
        for other in self._others:
            other.sample_rows(key)
        super().sample_rows(key)

    def grow(self, output: int, key: int) -> GrowingTree:
        self._turn.number = key % len(self._others)
        for other in self._others:
            other.grow(output, key)
        for tree in (self._tree, *self._trees):
            tree.n_nodes = self._trees[self._turn.number].n_nodes
        return super().grow(output, key)

    def solve_leaves(self, tree: GrowingTree, output: int) -> None:
        for other, own in zip(self._others, self._trees, strict=True):
            other.solve_leaves(own, output)
            other.add_to_scores(own, output)
        super().solve_leaves(tree, output)  # last, since the nodes keep its weights


class _Member:
    """One permutation's finder, which searches only in its own turn."""

    def __init__(
        self, tree: GrowingTree, finders: Sequence[SplitFinder], form: Dataset, turn: _Turn
    ) -> None:
        self.tree, self.has_missing = tree, finders[0].has_missing
        self._finders, self._turn = finders, turn
        routers = [
            finder.router if finder.tree is tree else finder.router_for(form.features, form.rows)
            for finder in finders
        ]
        self.router: Router = _TurnRouter(routers, turn)

    def grow(self, gradients: Gradients, key: int) -> GrowingTree:
        finder = self._finders[self._turn.number]
        return finder.grow(gradients, key) if finder.tree is self.tree else self.tree

    def router_for(self, features: Features, rows: NDArray[np.int32] | None) -> Router:
        routers = [finder.router_for(features, rows) for finder in self._finders]
        return _TurnRouter(routers, self._turn)


class _TurnRouter:
    def __init__(self, routers: Sequence[Router], turn: _Turn) -> None:
        self._routers, self._turn = routers, turn
        self.slots = np.zeros_like(routers[0].slots)

    def route(self) -> None:
        router = self._routers[self._turn.number]
        router.route()
        self.slots[:] = router.slots
