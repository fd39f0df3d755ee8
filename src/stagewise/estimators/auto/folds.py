"""The folds that "auto" validates on where the user names none."""

import math
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stagewise.boost.splits import Split, folds, holdout
from stagewise.data.spread import Spread
from stagewise.estimators.problem import Problem

# From here on, a small hold-out is enough, and too small to be worth a second fit.
PLENTY_OF_ROWS = 750_000
_SMALL_SHARE = 0.04
_FOLDS = 4
# Folds are fitted until they have validated this many rows.
_ENOUGH_HELD_ROWS = 20_000
_LEAST_HELD_ROWS, _LEAST_TRAINED_SHARE = 30, 0.1


def default_splits(problem: Problem, seed: int) -> list[Split]:
    """Empty where groups, times or rare events leave no split that could judge the rounds."""
    data, splits, n_held = problem.train, [], []
    for trained, held in _most_folds(problem, seed):
        counts = data.spread.sum(np.array([len(trained), len(held)]))
        if counts[0] >= _LEAST_TRAINED_SHARE * data.count and all(
            _varies(data.target[rows], data.spread) for rows in (trained, held)
        ):
            splits.append((trained, held))
            n_held.append(counts[1])
    if sum(n_held) < _LEAST_HELD_ROWS:
        return []
    return splits[-math.ceil(_ENOUGH_HELD_ROWS / n_held[-1]) :]


def _most_folds(problem: Problem, seed: int) -> list[Split]:
    """A split refuses too few groups or times."""
    n_rows = len(problem.train)
    if problem.train.count >= PLENTY_OF_ROWS:
        with suppress(ValueError):
            return [holdout(n_rows, _SMALL_SHARE, seed, **problem.roles)]
    for count in range(_FOLDS, 1, -1):
        with suppress(ValueError):
            return folds(n_rows, count, seed, **problem.roles)
    with suppress(ValueError):
        return [holdout(n_rows, 1 / _FOLDS, seed, **problem.roles)]
    return []


def _varies(target: NDArray[Any], spread: Spread) -> bool:
    lowest, highest = target.min(axis=0, initial=np.inf), target.max(axis=0, initial=-np.inf)
    return bool(np.any(spread.min(lowest) < spread.max(highest)))
