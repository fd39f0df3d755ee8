"""Half the squared error, whose model predicts the mean."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from stagewise.data.spread import ALONE, Spread
from stagewise.data.sums import mean
from stagewise.losses.base import Loss
from stagewise.runtime.kernels import inline
from stagewise.runtime.vectors import Lanes


class SquaredError(Loss):
    @inline
    @staticmethod
    def formula(target: Lanes, raw: Lanes, parameter: float) -> tuple[Lanes, Lanes, Lanes]:
        error = raw - target
        return 0.5 * error * error, error, 1.0

    def best_constant(
        self, target: NDArray[Any], weight: NDArray[Any] | None, spread: Spread = ALONE
    ) -> NDArray[Any]:
        return np.array([mean(target, weight, spread)])
