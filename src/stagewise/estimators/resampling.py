"""Scoring an estimator on rows that it was not fitted on."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import clone, is_classifier
from sklearn.utils import _safe_indexing

from stagewise.boost.splits import Split, folds
from stagewise.data.containers import count_rows, take_rows
from stagewise.data.roles import column_groups, column_order
from stagewise.data.targets import Classes
from stagewise.estimators.metrics import Metric, evaluate


@dataclass(frozen=True)
class Sample:
    X: Any
    y: Any
    weights: Any = None

    @property
    def n_rows(self) -> int:
        return len(self.y)

    def take(self, rows: Any) -> "Sample":
        weights = None if self.weights is None else _safe_indexing(self.weights, rows)
        return Sample(take_rows(self.X, rows), _safe_indexing(self.y, rows), weights)

    def folds(self, estimator: Any, n_folds: int) -> list[Split]:
        """Folds that respect the classes, and the estimator's group and time columns."""
        n_rows = count_rows(self.X)
        group, time = (getattr(estimator, f"{role}_column", None) for role in ("group", "time"))
        seed = getattr(estimator, "random_state", None)
        return folds(
            n_rows,
            n_folds,
            int(seed) if isinstance(seed, int | np.integer) else 0,
            classes=Classes.learn(self.y, n_rows)[1] if is_classifier(estimator) else None,
            groups=None if group is None else column_groups(self.X, group),
            times=None if time is None else column_order(self.X, time),
        )

    def fit(self, estimator: Any) -> Any:
        """A fitted copy of the estimator."""
        return clone(estimator).fit(self.X, self.y, self.weights)

    def evaluate(self, fitted: Any) -> list[Metric]:
        return evaluate(fitted, self.X, self.y, self.weights)
