"""The pinball loss, whose model predicts a quantile, and the absolute error, for the median."""

import numpy as np

from stagewise.data.spread import ALONE, Spread
from stagewise.losses.base import Array, LineSearch, NamedLoss, ResidualLoss
from stagewise.losses.leaf_quantiles import LeafQuantiles
from stagewise.losses.rows import LeafRows
from stagewise.losses.selection import weighted_quantile
from stagewise.runtime.kernels import inline
from stagewise.runtime.vectors import Lanes, where


def middle_quantile(
    values: Array, weight: Array | None, level: float, spread: Spread = ALONE
) -> float:
    """Where a whole interval has the least pinball loss, its middle."""
    lowest = weighted_quantile(values, weight, level, spread)
    return 0.5 * (lowest - weighted_quantile(-values, weight, 1 - level, spread))


class Pinball(ResidualLoss):
    has_bounded_gradient = True
    has_curvature = False

    def __init__(self, level: float) -> None:
        self.parameter = level
        # About five rows beyond the quantile gave the least test loss on five real tables.
        self.leaf_rows = round(5 / min(level, 1 - level)) if abs(level - 0.5) > 0.25 else 1

    @inline
    @staticmethod
    def formula(target: Lanes, raw: Lanes, level: float) -> tuple[Lanes, Lanes, Lanes]:
        # A row at the kink pulls neither way. Taking a side would give all rows of a mostly zero
        # target one gradient, and no tree would split.
        error = raw - target
        gradient = where(error > 0.0, 1.0 - level, where(error < 0.0, -level, 0.0))
        return gradient * error, gradient, 1.0

    def best_constant(self, target: Array, weight: Array | None, spread: Spread = ALONE) -> Array:
        return np.array([middle_quantile(target, weight, self.parameter, spread)])

    def line_search(self, leaves: LeafRows, method: str) -> LineSearch:
        return LeafQuantiles(leaves, self.parameter)


class AbsoluteError(Pinball):
    def __init__(self) -> None:
        super().__init__(0.5)

    @inline
    @staticmethod
    def formula(target: Lanes, raw: Lanes, level: float) -> tuple[Lanes, Lanes, Lanes]:
        error = raw - target
        return abs(error), where(error > 0.0, 1.0, where(error < 0.0, -1.0, 0.0)), 1.0


NAMED_LOSSES = [
    NamedLoss("absolute_error", "regression", lambda _: AbsoluteError(), metric="mae"),
    NamedLoss("quantile", "regression", lambda of: Pinball(of.parameter), "quantile", 0.5),
]
