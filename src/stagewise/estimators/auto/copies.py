"""Rows that were copied, as by oversampling or a careless join.

A copy among the validation rows rewards a model for learning its original by heart.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stagewise.boost.dataset import Dataset
from stagewise.data.features import Features
from stagewise.estimators.problem import Problem

_LEAST_SHARE = 0.02
_LEAST_DISTINCT = 40
_SAMPLE_ROWS = 2000


def with_copies_grouped(problem: Problem) -> Problem:
    """Splits and target statistics then keep a row's copies away from it."""
    if problem.groups is not None or not problem.is_on_host:
        return problem
    groups = copy_groups(problem.train)
    return replace(problem, groups=groups, has_copies=groups is not None)


def copy_groups(data: Dataset) -> NDArray[np.intp] | None:
    """A code for each set of equal rows, or None unless rows repeat because they are copies.

    Rows that repeat by nature, as few or coarse features make them, will also repeat in new data.
    They differ from copies in that chance explains them, or in that their targets differ.
    """
    parts = [_row_hashes(batch) for batch, _ in data.features.batches()]
    hashes = np.concatenate([np.empty(0, np.uint64), *parts])
    ordered = np.sort(hashes)
    n_repeats = np.count_nonzero(ordered[1:] == ordered[:-1])
    if n_repeats < _LEAST_SHARE * len(data) or len(data) - n_repeats < _LEAST_DISTINCT:
        return None
    _, originals, groups = np.unique(hashes, return_index=True, return_inverse=True)
    differs = (data.target != data.target[originals[groups]]).reshape(len(data), -1).any(axis=1)
    if np.count_nonzero(differs) > _LEAST_SHARE * n_repeats:
        return None
    sample = data.features.take(originals[:_SAMPLE_ROWS])
    return None if _repeats_by_chance(sample, len(data)) else groups


def _repeats_by_chance(sample: Features, n_rows: int) -> bool:
    """Whether rows of independent features would often coincide."""
    expected = float(n_rows)
    for feature in range(sample.n_features):
        counts = np.unique(sample.column(feature), return_counts=True)[1]
        expected *= int(counts @ (counts - 1)) / (sample.n_rows * (sample.n_rows - 1))
        if expected < _LEAST_SHARE:
            return False
    return True


def _row_hashes(features: Features) -> NDArray[np.uint64]:
    """Zeros add nothing, so a table has the same hashes dense and sparse."""
    factors = np.random.default_rng(0).integers(2**63, size=features.n_features, dtype=np.uint64)
    hashes = np.zeros(features.n_rows, np.uint64)
    for block, start in zip(features.blocks, features.block_starts, strict=False):
        own = factors[start : start + block.shape[1]] * 2 + 1
        if isinstance(block, np.ndarray):
            step = max(1, 2**15 // block.shape[1])
            for row in range(0, len(block), step):
                hashes[row : row + step] += _spread(block[row : row + step]) @ own
        else:
            running = np.cumulative_sum(
                _spread(block.data) * own[block.indices], include_initial=True
            )
            hashes += np.diff(running[block.indptr])
    return hashes


def _spread(values: NDArray[Any]) -> NDArray[np.uint64]:
    bits = np.add(values, 0.0, dtype=np.float64).view(np.uint64)
    return bits ^ (bits >> 31)
