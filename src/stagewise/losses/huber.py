"""Huber's loss: squared within δ of the target, and linear beyond.

Each round takes its gradients at a new δ. The loss that is reported keeps the δ of the best
constant, so that rounds compare.
"""

import numpy as np

from stagewise.data.spread import ALONE, Spread
from stagewise.data.sums import mean
from stagewise.losses.base import Array, LineSearch, NamedLoss, ResidualLoss
from stagewise.losses.leaf_quantiles import LeafQuantiles
from stagewise.losses.quantile import middle_quantile
from stagewise.losses.rows import LeafRows, ScoredRows
from stagewise.losses.selection import weighted_quantile
from stagewise.runtime.kernels import inline
from stagewise.runtime.vectors import Lanes, maximum, minimum

_SQUARED_SHARE = 0.9


def _delta(residuals: Array, weight: Array | None, spread: Spread) -> float:
    """Overwrites the residuals. Where nine in ten are 0, the others must still pull."""
    sizes = np.abs(residuals, out=residuals)
    return weighted_quantile(sizes, weight, _SQUARED_SHARE, spread) or mean(sizes, None, spread)


class Huber(ResidualLoss):
    has_bounded_gradient = True
    has_curvature = False

    def __init__(self, target: Array, weight: Array | None, spread: Spread = ALONE) -> None:
        self.parameter = _delta(target - self.best_constant(target, weight, spread), weight, spread)

    @inline
    @staticmethod
    def formula(target: Lanes, raw: Lanes, delta: float) -> tuple[Lanes, Lanes, Lanes]:
        error = raw - target
        clipped = minimum(maximum(error, -delta), delta)
        return clipped * (error - 0.5 * clipped), clipped, 1.0

    def best_constant(self, target: Array, weight: Array | None, spread: Spread = ALONE) -> Array:
        """The median, from which Friedman's M_TreeBoost starts: δ is not known before it."""
        return np.array([middle_quantile(target, weight, 0.5, spread)])

    def start_round(self, rows: ScoredRows) -> float:
        comparable = self.evaluate(rows)
        weight = rows.weight if rows.is_weighted else None
        self._evaluate_at(_delta(rows.target - rows.scores[0], weight, rows.spread), rows)
        return comparable

    def line_search(self, leaves: LeafRows, method: str) -> LineSearch:
        medians = LeafQuantiles(leaves, 0.5)

        def locations(gradients: Array, hessians: Array) -> Array:
            medians.reach = leaves.rows.parameter
            return medians(gradients, hessians)

        return locations


NAMED_LOSSES = [
    NamedLoss(
        "huber", "regression", lambda of: Huber(of.target, of.weight, of.spread), metric="mae"
    )
]
