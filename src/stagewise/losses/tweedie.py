"""Half the Tweedie deviance, whose raw score is the log of the mean.

The variance grows as the mean to a power: 1 for Poisson counts, 2 for gamma amounts, and in
between for amounts that are often zero.
"""

import numpy as np

from stagewise.data import sums
from stagewise.data.faults import faults
from stagewise.data.spread import ALONE, Spread
from stagewise.losses.base import Array, LineSearch, Loss, NamedLoss
from stagewise.losses.rows import LeafRows
from stagewise.runtime.kernels import inline
from stagewise.runtime.maths import exp, log
from stagewise.runtime.vectors import Lanes, maximum

_TINY = 1e-300
# Sums of float32 derivatives cannot tell a smaller ratio of observed to expected from 0.
_LEAST_RATIO = 1e-5
_STEP_WITHOUT_EVENTS = -5.0


class Tweedie(Loss):
    link = "exp"
    max_step = 1.0

    def __init__(self, power: float) -> None:
        self.parameter = power

    @inline
    @staticmethod
    def formula(target: Lanes, raw: Lanes, power: float) -> tuple[Lanes, Lanes, Lanes]:
        below, above = power - 1.0, 2.0 - power
        observed, expected = target * exp(-below * raw), exp(above * raw)
        least = target * exp(-below * log(maximum(target, _TINY))) * (1.0 / (below * above))
        value = observed * (1.0 / below) + expected * (1.0 / above) - least
        return value, expected - observed, below * observed + above * expected

    def check_target(self, target: Array, label: str, spread: Spread = ALONE) -> None:
        if rows := faults(target < 0, spread):
            raise ValueError(
                f"{label} is negative in {rows}, and the {type(self).__name__} "
                "loss is for counts and amounts. Correct those rows, or choose another loss."
            )
        if label == "y" and not spread.max(target.any()):
            raise ValueError("y is 0 in every row, so the log of its mean does not exist.")

    def best_constant(self, target: Array, weight: Array | None, spread: Spread = ALONE) -> Array:
        # An internal split may leave no event among the training rows.
        return np.log([sums.mean(target, weight, spread) or 1e-30])

    def best_constant_beside(
        self, offset: Array, target: Array, weight: Array | None, spread: Spread = ALONE
    ) -> Array:
        highest = spread.max(offset.max(initial=-np.inf))
        exposure = np.exp(np.maximum(offset - highest, -300))
        shares = exposure ** (2 - self.parameter) * (1 if weight is None else weight)
        return self.best_constant(target / exposure, shares, spread) - highest

    def hessian_unit(self, target: Array, weight: Array | None, spread: Spread = ALONE) -> float:
        """That of a typical event, which for rare counts is near 1."""
        if not spread.max((events := target > 0).any()):
            return 1.0
        size = sums.mean(target[events], None if weight is None else weight[events], spread)
        return size ** (2 - self.parameter)

    def line_search(self, leaves: LeafRows, method: str) -> LineSearch | None:
        return self._log_ratios if method == "gradient" else None

    def _log_ratios(self, gradients: Array, hessians: Array) -> Array:
        """The sums of `observed` and `expected` in the formula follow from those of g and h."""
        relative = gradients / np.where(hessians > 0, hessians, np.inf)
        observed = 1 - (2 - self.parameter) * relative
        ratio = observed / np.maximum(observed + relative, _LEAST_RATIO)
        steps = np.log(np.maximum(ratio, _LEAST_RATIO))
        return np.where(observed > _LEAST_RATIO, steps, _STEP_WITHOUT_EVENTS)


class Poisson(Tweedie):
    def __init__(self) -> None:
        super().__init__(1.0)

    @inline
    @staticmethod
    def formula(target: Lanes, raw: Lanes, power: float) -> tuple[Lanes, Lanes, Lanes]:
        mean = exp(raw)
        return target * (log(maximum(target, _TINY)) - raw) + mean - target, mean - target, mean


class Gamma(Tweedie):
    def __init__(self) -> None:
        super().__init__(2.0)

    @inline
    @staticmethod
    def formula(target: Lanes, raw: Lanes, power: float) -> tuple[Lanes, Lanes, Lanes]:
        ratio = target * exp(-raw)
        return ratio - 1.0 - log(maximum(ratio, _TINY)), 1.0 - ratio, ratio

    def check_target(self, target: Array, label: str, spread: Spread = ALONE) -> None:
        if rows := faults(target <= 0, spread):
            raise ValueError(
                f"{label} is zero or negative in {rows}, and the gamma loss "
                "is for positive amounts. Drop those rows, or use loss='tweedie' if they are zeros."
            )


NAMED_LOSSES = [
    NamedLoss("poisson", "regression", lambda _: Poisson()),
    NamedLoss("gamma", "regression", lambda _: Gamma()),
    NamedLoss("tweedie", "regression", lambda of: Tweedie(of.parameter), "tweedie_power", 1.5),
]
