"""The score that `scoring` names, taken on the validation rows' raw scores."""

import inspect
import math
import re
from collections.abc import Callable, Sequence
from statistics import fmean
from typing import Any

import numpy as np
import sklearn  # its submodule `metrics` is slow to load, which happens on first use
from numpy.typing import NDArray

from stagewise.boost.dataset import Dataset
from stagewise.boost.monitor import Scoring
from stagewise.data.names import suggest
from stagewise.data.spread import ALONE, Spread
from stagewise.data.targets import Classes
from stagewise.estimators.fitted import FittedClassifier, FittedRegressor, FittedTrees
from stagewise.estimators.problem import Problem
from stagewise.losses.ndcg import NDCG_DEPTH, ndcg
from stagewise.model.links import LINKS

Array = NDArray[Any]


def folds_scoring(scoring: Any, problem: Problem, link: str, folds: Sequence[Dataset]) -> Scoring:
    """The mean score of the folds, from their raw scores laid end to end."""
    scorings = [
        rows_scoring(
            scoring, problem.classes, link, fold.target, fold.weight, fold.groups, fold.spread
        )
        for fold in folds
    ]
    ends = np.cumsum([len(fold) for fold in folds])[:-1]

    def mean_score(raw: Array) -> float:
        score = fmean(own(fold) for own, fold in zip(scorings, np.split(raw, ends), strict=True))
        if math.isnan(score):
            raise ValueError(
                f"scoring={scoring!r} gives NaN on the validation rows. Validate on more rows, "
                "or choose another score."
            )
        return score

    return mean_score


def rows_scoring(
    scoring: Any,
    classes: Classes | None,
    link: str,
    y: Array,
    weight: Array | None,
    groups: Array | None,
    spread: Spread = ALONE,
) -> Scoring:
    """With classes, `y` holds their codes."""
    if groups is not None and isinstance(scoring, str):
        return ndcg(_ndcg_depth(scoring), y, weight, groups, spread)
    if not spread.is_alone:
        raise ValueError(
            f"scoring={scoring!r} needs all the validation rows in one place. On several workers, "
            "leave it out: the loss then decides when to stop."
        )
    scorer, labels = _scorer(scoring), None
    if classes is not None:
        labels = classes.values
        if isinstance(scoring, str) and 1 not in labels.tolist():
            labels = np.arange(len(labels))  # named scorers take the label 1 as positive
        y = labels[y.astype(np.intp)]
    weights = {} if weight is None else {"sample_weight": weight}
    try:
        inspect.signature(scorer).bind(None, None, y, **weights)
    except TypeError:
        raise TypeError(
            f"scoring must take (estimator, X, y{', sample_weight' * len(weights)}). Wrap a metric "
            "of (y_true, y_pred) in sklearn.metrics.make_scorer, which also says if more is better."
        ) from None
    kind = _RegressorSoFar if labels is None else _ClassifierSoFar
    return lambda raw: float(scorer(kind(_ModelSoFar(raw, link, labels)), None, y, **weights))


def _scorer(scoring: Any) -> Callable[..., float]:
    if callable(scoring):
        return scoring
    names = sklearn.metrics.get_scorer_names()
    if scoring not in names:
        raise ValueError(
            f"scoring={scoring!r} is not in sklearn.metrics.get_scorer_names()."
            + suggest(scoring, names)
        )
    return sklearn.metrics.get_scorer(scoring)


class _ModelSoFar:
    """Answers any X with the validation rows' scores, which the fit has at hand."""

    def __init__(self, raw: Array, link: str, labels: Array | None) -> None:
        self.link, self.linked, self.values = link, LINKS[link], labels
        self._raw = raw

    @property
    def classes(self) -> "_ModelSoFar":
        return self

    def predict_raw(self, X: Any, n_threads: int) -> Array:
        return self._raw


class _SoFar(FittedTrees):
    n_jobs = 1

    def __init__(self, model_: Any) -> None:
        self.model_ = model_


class _RegressorSoFar(FittedRegressor, _SoFar):
    pass


class _ClassifierSoFar(FittedClassifier, _SoFar):
    pass


def _ndcg_depth(scoring: str) -> int:
    if not (found := re.fullmatch(r"ndcg(?:@([1-9][0-9]*))?", scoring)):
        raise ValueError(
            f"A ranker's scoring is 'ndcg', or has a depth as in 'ndcg@5', not {scoring!r}."
        )
    return int(found[1] or NDCG_DEPTH)
