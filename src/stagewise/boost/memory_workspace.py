"""The workspace whose rows lie in this process's memory."""

from functools import partial

import numpy as np

from stagewise.boost.dataset import Dataset
from stagewise.boost.journal import recorded
from stagewise.boost.leaves import LeafRule, LeafSolver
from stagewise.boost.sampling import RowSampler
from stagewise.boost.scores import ScoreUpdate
from stagewise.boost.settings import Settings
from stagewise.grow.finder import Router, SplitFinder
from stagewise.grow.finder_table import FINDERS
from stagewise.grow.gradients import Gradients
from stagewise.grow.monotone import LeafOrder, order_leaves
from stagewise.grow.tree import GrowingTree, count_leaves
from stagewise.losses.base import Array, Loss
from stagewise.losses.rows import LeafRows
from stagewise.runtime.threads import Team


def starting_scores(train: Dataset, loss: Loss) -> Array:
    if train.start is not None:
        return np.zeros(train.start.shape[1])
    if train.offset is None:
        return loss.best_constant(train.target, train.weight, train.spread)
    return loss.best_constant_beside(train.offset, train.target, train.weight, train.spread)


def make_finder(train: Dataset, settings: Settings, team: Team) -> SplitFinder:
    finder = FINDERS[settings.split_finder](train, settings, team)
    return recorded(finder, train.n_levels, settings.record)


class MemoryWorkspace:
    def __init__(
        self,
        train: Dataset,
        validation: Dataset | None,
        loss: Loss,
        settings: Settings,
        team: Team,
        *,
        finder: SplitFinder | None = None,
        base: Array | None = None,
    ) -> None:
        self.base = starting_scores(train, loss) if base is None else base
        self.outputs = range(len(self.base))
        self._loss, self._team, self._is_alone = loss, team, train.spread.is_alone
        self._finder = finder = finder or make_finder(train, settings, team)
        self._train = self._scored(train, finder.router)
        self._validation = None
        if validation is not None:
            self._validation_router = finder.router_for(validation.features, validation.rows)
            self._validation = self._scored(validation, self._validation_router)
            self._validation.rows.validate()

        rows = self._train.rows
        self._sampler = RowSampler(rows, settings)
        weight = self._sampler.weight
        self._as_gradients = partial(
            Gradients,
            weight=weight,
            is_bounded=loss.has_bounded_gradient,
            team=team,
            is_sampled=settings.subsample < 1,
            spread=train.spread,
        )
        self._gradients = self._split_gradients = [
            *map(self._as_gradients, rows.gradient, rows.hessian)
        ]
        if settings.method == "gradient" and loss.has_curvature:
            # Least squares on the gradients is the second-order gain with hessians of 1.
            unit = weight if len(weight) else np.ones(rows.n_rows, np.float32)
            self._split_gradients = [self._as_gradients(own, unit) for own in rows.gradient]
        slots, max_leaves = finder.router.slots, finder.tree.max_leaves
        self._line_searches = [
            loss.line_search(LeafRows(rows, output, weight, slots, max_leaves), settings.method)
            for output in self.outputs
        ]
        rule = LeafRule(settings, loss.max_step, finder.has_missing)
        self._leaves = LeafSolver(finder.tree, slots, rule, team)
        self._order = None if settings.signs is None else LeafOrder(finder.tree, settings.signs)

    def _scored(self, dataset: Dataset, router: Router) -> ScoreUpdate:
        rows = self._loss.scored_rows(
            dataset.target, dataset.weight, self.base, self._team, dataset.groups, dataset.spread
        )
        if dataset.start is not None:
            rows.scores[:] = dataset.start.T
        elif dataset.offset is not None:
            rows.scores += dataset.offset
        return ScoreUpdate(self._finder.tree, rows, router.slots)

    def update_gradients(self) -> float:
        return self._loss.start_round(self._train.rows)

    def sample_rows(self, key: int) -> None:
        self._sampler.draw(key)

    def grow(self, output: int, key: int) -> GrowingTree:
        gradients = self._split_gradients[output]
        if self._is_alone:  # waiting for other workers says nothing about the cores
            self._team.pace()
        gradients.measure()
        return self._finder.grow(gradients, key)

    def solve_leaves(self, tree: GrowingTree, output: int) -> None:
        self._finder.router.route()
        if self._gradients is not self._split_gradients:
            self._gradients[output].measure()
        sums = self._leaves.solve(self._gradients[output])
        if search := self._line_searches[output]:
            gradients, hessians, _ = sums.reshape(-1, 3)[: count_leaves(tree)].T
            if (steps := search(gradients, hessians)) is not None:
                tree.values[: len(steps)] = self._leaves.rule.learning_rate * steps
        if self._order is not None:
            order_leaves(self._order, tree, sums)

    def add_to_scores(self, tree: GrowingTree, output: int) -> None:
        self._train.apply(output)
        if self._validation is not None:
            self._validation_router.route()
            self._validation.apply(output)

    def validation_loss(self) -> float | None:
        return None if self._validation is None else self._loss.evaluate(self._validation.rows)

    def validation_scores(self) -> Array:
        """A copy of the validation rows' raw scores, of shape (rows, outputs)."""
        assert self._validation is not None
        return self._validation.rows.scores.copy().T
