"""The random forests."""

from collections.abc import Iterator
from contextlib import nullcontext
from math import isqrt
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import is_classifier
from sklearn.metrics import r2_score
from sklearn.utils import Tags

from stagewise.boost.forest import grow_forest
from stagewise.boost.settings import Settings
from stagewise.estimators.descriptions import documented
from stagewise.estimators.encoding import encode_categories
from stagewise.estimators.fitted import FittedClassifier, FittedRegressor, FittedTrees
from stagewise.estimators.parameters import TreeParameters
from stagewise.estimators.presets import PRESETS
from stagewise.estimators.problem import read_problem, target_name
from stagewise.estimators.progress import progress_bar
from stagewise.estimators.refusals import refuse_conflicts, refuse_dask
from stagewise.losses.base import Task
from stagewise.runtime.threads import thread_count

# Without a limit on leaves, leaf-wise growth gives the same tree as depth-wise growth.
_DEFAULTS: dict[str, Any] = PRESETS["auto"] | {"n_estimators": 100, "growth": "leafwise"}


class _Forest(TreeParameters, FittedTrees):
    oob_score_: float | None
    saved_attributes: ClassVar = FittedTrees.saved_attributes | {"oob_score_": float | None}
    _link: ClassVar[str]

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """X is an array, a sparse matrix, or a pandas, polars or Arrow table, as it is."""
        refuse_dask("A forest's fit", X, y, sample_weight)
        chosen = self._chosen_parameters()
        if self.growth == "oblivious":
            raise ValueError(
                "growth='oblivious' is for boosting: each node of a forest draws its own columns. "
                "Use 'depthwise' or 'leafwise'."
            )
        task: Task = "classification" if is_classifier(self) else "regression"
        problem = read_problem((X, y, sample_weight), (None,) * 3, chosen, task)
        parameters = _DEFAULTS | chosen
        refuse_conflicts(parameters, chosen, False, problem.train.features.is_sparse)
        statistics, data, _ = encode_categories(problem, None, parameters)
        if is_classifier(self) and "max_features" not in chosen:
            per_tree = max(1, round(parameters["max_features_per_tree"] * len(data.n_levels)))
            parameters["max_features"] = isqrt(per_tree) / per_tree
        settings = Settings.of(parameters)
        n_classes, n_threads = len(problem.classes or ()), thread_count(self.n_jobs)
        with progress_bar() if self.verbose else nullcontext(lambda progress: None) as report:
            trees, out_of_bag = grow_forest(data, n_classes, settings, n_threads, report)

        self.model_ = problem.model(trees, self._link, statistics)
        self.params_ = {name: parameters[name] for name in self.get_params() if name in _DEFAULTS}
        self.target_name_ = target_name(y)
        scored = ~np.isnan(out_of_bag[:, 0])
        weight = None if data.weight is None else data.weight[scored]
        self.oob_score_ = None
        if scored.sum() > 1:
            self.oob_score_ = self._score(data.target[scored], out_of_bag[scored], weight)
        return self

    def _score(self, target: NDArray[Any], raw: NDArray[Any], weight: Any) -> float:
        raise NotImplementedError

    def _staged_raw(self, X: Any) -> Iterator[NDArray[np.float64]]:
        """Stage m is the mean of the first m trees."""
        base, n_trees = self._model.trees.base, self.n_estimators_
        stages = enumerate(super()._staged_raw(X), 1)
        return (base + (raw - base) * (n_trees / n) if n < n_trees else raw for n, raw in stages)


@documented
class ForestRegressor(FittedRegressor, _Forest):
    """The mean of deep trees on bootstrap samples. `oob_score_` is the out-of-bag R²."""

    _link = "identity"

    def _score(self, target: NDArray[Any], raw: NDArray[Any], weight: Any) -> float:
        return float(r2_score(target, raw, sample_weight=weight))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


@documented
class ForestClassifier(FittedClassifier, _Forest):
    """The mean class shares of deep trees on bootstrap samples, which split by Gini impurity.

    `oob_score_` is the out-of-bag accuracy.
    """

    _link = "normalized"

    def _score(self, target: NDArray[Any], raw: NDArray[Any], weight: Any) -> float:
        return float(np.average(raw.argmax(axis=1) == target, weights=weight))
