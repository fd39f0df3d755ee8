"""Rows that were copied, as by oversampling or a careless join.

A copy among the validation rows rewards a model for learning its original by heart.
"""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from stagewise.boost.dataset import Dataset
from stagewise.data.features import Features
from stagewise.data.hashes import row_hashes
from stagewise.estimators.problem import Problem
from stagewise.runtime.random import random_bits

_LEAST_SHARE = 0.02
_LEAST_DISTINCT = 40
_SAMPLE_ROWS = 2000
# A larger table is judged by about this many rows. Their hashes pick them, so copies come together.
_JUDGED_ROWS = 200_000


def with_copies_grouped(problem: Problem) -> Problem:
    """Splits and target statistics then keep a row's copies away from it."""
    if problem.groups is not None or not problem.is_on_host:
        return problem
    groups = copy_groups(problem.train)
    return replace(problem, groups=groups, has_copies=groups is not None)


def copy_groups(data: Dataset) -> NDArray[np.intp] | None:
    """A code for each set of equal rows, or None unless rows repeat because they are copies.

    Rows that repeat by nature, as few or coarse features make them, will also repeat in new data.
    They differ from copies in that chance explains them, or in that their targets differ. On a
    large table, several sets share a code.
    """
    hashes, spread = row_hashes(data.features), data.spread
    draws = random_bits(0, (hashes >> 32).astype(np.uint32))
    judged = np.flatnonzero(draws < 2**32 * _JUDGED_ROWS / data.count)
    ordered = np.sort(hashes[judged])
    distinct = spread.union(ordered[np.diff(ordered, prepend=~ordered[:1]) != 0])
    n_judged = spread.sum(len(judged))
    n_repeats = n_judged - len(distinct)
    if n_repeats < _LEAST_SHARE * n_judged or len(distinct) < _LEAST_DISTINCT:
        return None
    sets, numbers = np.searchsorted(distinct, hashes[judged]), spread.positions(len(data))[judged]
    first = np.full(len(distinct), data.count)
    np.minimum.at(first, sets, numbers)
    is_original = spread.min(first)[sets] == numbers
    targets = np.zeros((len(distinct), *data.target.shape[1:]))
    targets[sets[is_original]] = data.target[judged[is_original]]
    differs = np.atleast_2d((data.target[judged] != spread.sum(targets)[sets]).T).any(axis=0)
    if spread.sum(np.count_nonzero(differs)) > _LEAST_SHARE * n_repeats:
        return None
    sample = data.take(judged[is_original].astype(np.int32)).sample(_SAMPLE_ROWS, 0)
    if _repeats_by_chance(sample.features, data.count):
        return None
    return np.searchsorted(distinct[:-1], hashes)


def _repeats_by_chance(sample: Features, n_rows: int) -> bool:
    """Whether rows of independent features would often coincide."""
    expected = float(n_rows)
    for feature in range(sample.n_features):
        counts = np.unique(sample.column(feature), return_counts=True)[1]
        expected *= int(counts @ (counts - 1)) / (sample.n_rows * (sample.n_rows - 1))
        if expected < _LEAST_SHARE:
            return False
    return True
