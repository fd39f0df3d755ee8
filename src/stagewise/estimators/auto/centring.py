"""Shifts of the whole model that make its predictions mean what the loss says."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from stagewise.boost.dataset import Dataset
from stagewise.data.sums import totals
from stagewise.losses.base import Loss
from stagewise.losses.quantile import Pinball

# A total that fewer rows make up in effect would raise all the others for an outlier's sake.
_LEAST_ROWS_IN_TOTAL = 8


def quantile_shifts(loss: Loss, held: Dataset, raw: NDArray[Any]) -> NDArray[np.float64]:
    """For each output, from held-out scores. Trees pull a quantile towards their rows' middle."""
    shifts = np.zeros(raw.shape[1])
    for output, (own, target) in enumerate(loss.outputs_with(held.target)):
        if type(own) is Pinball:
            (shifts[output],) = own.best_constant(target - raw[:, output], held.weight, held.spread)
    return shifts


def total_shifts(train: Dataset, raw: NDArray[Any]) -> NDArray[np.float64]:
    """Those that bring the exponentials of the scores to the observed total.

    A mean of logarithms falls short of it: with 170 events, by 4% under Poisson's loss.
    """
    weight = np.ones(len(raw)) if train.weight is None else train.weight
    shifts = np.zeros(raw.shape[1])
    for output, target in enumerate(train.target.reshape(raw.shape).T):
        own = target * weight
        terms = [own, own * own, weight * np.exp(raw[:, output])]
        observed, squares, expected = totals(terms, train.spread)
        if _LEAST_ROWS_IN_TOTAL * squares <= observed**2:
            shifts[output] = np.log(observed / expected)
    return shifts
