"""AdaBoost's loss for two classes, whose raw score is half the log odds of the second."""

import numpy as np

from stagewise.data.spread import ALONE, Spread
from stagewise.losses.base import Array, Loss, NamedLoss
from stagewise.losses.logistic import MAX_LOG_ODDS_STEP, log_class_weights
from stagewise.runtime.kernels import inline
from stagewise.runtime.maths import exp
from stagewise.runtime.vectors import Lanes


class Exponential(Loss):
    link = "doubled_logistic"
    max_step = MAX_LOG_ODDS_STEP / 2

    @inline
    @staticmethod
    def formula(target: Lanes, raw: Lanes, parameter: float) -> tuple[Lanes, Lanes, Lanes]:
        sign = 2.0 * target - 1.0
        value = exp(-sign * raw)
        return value, -sign * value, value

    def best_constant(self, target: Array, weight: Array | None, spread: Spread = ALONE) -> Array:
        return 0.5 * np.diff(log_class_weights(target, weight, 2, spread))


NAMED_LOSSES = [NamedLoss("exponential", "classification", lambda _: Exponential())]
