"""Half the squared error, whose model predicts the mean."""

import numpy as np

from stagewise.data.spread import ALONE, Spread
from stagewise.data.sums import mean
from stagewise.losses.base import Array, Loss, NamedLoss
from stagewise.runtime.kernels import inline
from stagewise.runtime.vectors import Lanes


class SquaredError(Loss):
    @inline
    @staticmethod
    def formula(target: Lanes, raw: Lanes, parameter: float) -> tuple[Lanes, Lanes, Lanes]:
        error = raw - target
        return 0.5 * error * error, error, 1.0

    def best_constant(self, target: Array, weight: Array | None, spread: Spread = ALONE) -> Array:
        return np.array([mean(target, weight, spread)])


NAMED_LOSSES = [NamedLoss("squared_error", "regression", lambda _: SquaredError())]
