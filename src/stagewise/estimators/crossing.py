"""Choosing crossed features by what two short runs gain from them."""

from collections.abc import Callable
from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stagewise.boost.dataset import Dataset
from stagewise.data.crosses import OPERATIONS, Cross, Crosses
from stagewise.data.features import Features
from stagewise.estimators.small_runs import small_run
from stagewise.losses.base import Loss
from stagewise.model.trees import LEAF
from stagewise.runtime.random import random_key

_ROWS = 5000
# The strongest features compete with the crosses of the strongest of them that are numbers.
_RIVALS, _CROSSED = 30, 12
_LEAST_VALUES, _MOST_LEVELS = 5, 32
# Rank correlations. Crosses of two related features, such as length and width, stay useful.
_COMPARED_ROWS, _ECHO, _RELATED = 256, 0.998, 0.8
_SCOUT = {
    "n_estimators": 24,
    "learning_rate": 0.3,
    "max_leaf_nodes": 16,
    "max_bins": 63,
    "max_features": 0.5,
    "subsample": 0.8,
}


def choose_crosses(
    data: Dataset, loss: Loss, count: int, seed: int, may_combine: Callable[[Any], bool]
) -> list[Cross]:
    """At most `count` crosses of the schema's features, judged on the rows of `data` alone."""
    usable = np.flatnonzero(data.n_levels <= _MOST_LEVELS)
    if len(usable) < 2:
        return []
    sample = data.sample(_ROWS, random_key(seed, "crosses"))
    features = sample.features

    def gains(own: Features, n_levels: NDArray[Any]) -> NDArray[np.float64]:
        return _gains(replace(sample, features=own, n_levels=n_levels), loss, seed)

    plain = features.without(np.flatnonzero(data.n_levels > _MOST_LEVELS))
    rivals = usable[_strongest(gains(plain, data.n_levels[usable]), _RIVALS)].tolist()
    columns = [features.column(feature) for feature in rivals]
    numbers = [
        feature
        for feature, column in zip(rivals, columns, strict=True)
        if not data.n_levels[feature] and len(np.unique(column)) >= _LEAST_VALUES
    ]
    pairs = filter(may_combine, combinations(sorted(numbers[:_CROSSED]), 2))
    candidates = Crosses([Cross(a, symbol, b) for a, b in pairs for symbol in OPERATIONS])
    candidates = _without_echoes(candidates, features)
    if not candidates.n_features:
        return []
    both = Features(columns + candidates.transform(features), len(sample))
    crossed = gains(both, np.pad(data.n_levels[rivals], (0, candidates.n_features)))[len(rivals) :]
    return [candidates.members[index] for index in _strongest(crossed, count)]


def _without_echoes(candidates: Crosses, features: Features) -> Crosses:
    """A cross that only repeats one of its features would hand half its credit to the other."""
    few, kept = features.take(slice(None, None, features.n_rows // _COMPARED_ROWS + 1)), []
    own = {at: _ranks(few.column(at)) for at in set().union(*candidates.sources)}
    for block in candidates.transform(few):
        for cross, ranks in zip(candidates.members, _ranks(block.T), strict=True):
            other, nearest = sorted(abs(ranks @ own[at]) for at in (cross.first, cross.second))
            if nearest < _ECHO or other > _RELATED:
                kept.append(cross)
    return Crosses(kept)


def _ranks(values: NDArray[Any]) -> NDArray[np.float64]:
    """Centred and of length 1, so that the product of two is their rank correlation."""
    n_rows = values.shape[-1]
    ranks = values.argsort(kind="stable").argsort() - (n_rows - 1) / 2
    return ranks / np.sqrt(n_rows * (n_rows**2 - 1) / 12)


def _strongest(gains: NDArray[np.float64], count: int) -> NDArray[np.intp]:
    return np.argsort(-gains, kind="stable")[: min(count, np.count_nonzero(gains))]


def _gains(data: Dataset, loss: Loss, seed: int) -> NDArray[Any]:
    penalty = loss.penalty_unit(data.target, data.weight)
    own = {"l2_regularization": penalty, "min_hessian_leaf": 1e-3 * penalty, "random_state": seed}
    trees = small_run(data, None, loss, _SCOUT | own)[0]
    splits = trees.feature != LEAF
    return np.bincount(trees.feature[splits], trees.gain[splits], data.features.n_features)
