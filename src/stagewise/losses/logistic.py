"""The log loss of two classes, whose raw score is the log odds of the second."""

from typing import Any

import numpy as np

from stagewise.data.distinct import count_codes
from stagewise.data.spread import ALONE, Spread
from stagewise.data.sums import summable
from stagewise.losses.base import Array, Loss
from stagewise.runtime.kernels import inline
from stagewise.runtime.maths import exp, log
from stagewise.runtime.vectors import Lanes, maximum, where

MAX_LOG_ODDS_STEP = 5.0


def log_class_weights(codes: Array, weight: Array | None, n_classes: int, spread: Spread) -> Any:
    """The log of each class's share. A class that is absent gets a finite one."""
    totals: Array
    if weight is None:
        totals = count_codes(codes, n_classes)
    else:
        totals = np.bincount(codes.astype(np.intp), summable(weight, spread), n_classes)
    totals = spread.sum(totals)
    return np.log(np.maximum(totals / totals.sum(), 1e-12))


class Logistic(Loss):
    link = "logistic"
    has_bounded_gradient = True
    max_step = MAX_LOG_ODDS_STEP

    @inline
    @staticmethod
    def formula(target: Lanes, raw: Lanes, parameter: float) -> tuple[Lanes, Lanes, Lanes]:
        # In terms of the less likely class, so that nothing overflows or cancels.
        odds = exp(-abs(raw))
        larger = 1.0 / (1.0 + odds)
        smaller = odds * larger
        gradient = where(raw > 0.0, 1.0 - target - smaller, smaller - target)
        return log(1.0 + odds) + maximum(raw, 0.0) - target * raw, gradient, smaller * larger

    def best_constant(self, target: Array, weight: Array | None, spread: Spread = ALONE) -> Array:
        return np.diff(log_class_weights(target, weight, 2, spread))
