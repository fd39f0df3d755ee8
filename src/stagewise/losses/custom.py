"""A loss that the user writes in NumPy."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from stagewise.data.faults import faults
from stagewise.data.spread import ALONE, Spread
from stagewise.data.sums import mean, total, totals_by
from stagewise.losses.base import Array, LineSearch, Loss
from stagewise.losses.quantile import middle_quantile
from stagewise.losses.roots import downhill_roots
from stagewise.losses.rows import LeafRows, ScoredRows

RowFunction = Callable[[Array, Array], Any]

_LARGEST = 1e30  # derivatives are float32, and are summed


@dataclass(frozen=True)
class CustomLoss:
    """Functions of `(y, raw)` that give a number for each row, without its weight.

    `gradient` and `hessian` are the derivatives of `value` by `raw`. A regressor predicts `raw`.
    A classifier passes y as 0 or 1, and reads `raw` as the log odds of 1.
    """

    value: RowFunction
    gradient: RowFunction
    hessian: RowFunction | None = None

    def __post_init__(self) -> None:
        for name, function in vars(self).items():
            if not callable(function) and (name != "hessian" or function is not None):
                raise TypeError(f"CustomLoss's {name} must be a function of (y, raw).")


class UserLoss(Loss):
    """A round whose hessians cannot give a Newton step is taken as one without them."""

    def __init__(self, functions: CustomLoss, link: str) -> None:
        self._functions, self.link = functions, link
        self.has_curvature = functions.hessian is not None

    def best_constant(self, target: Array, weight: Array | None, spread: Spread = ALONE) -> Array:
        return self.best_constant_beside(np.zeros(len(target)), target, weight, spread)

    def best_constant_beside(
        self, offset: Array, target: Array, weight: Array | None, spread: Spread = ALONE
    ) -> Array:
        """A search from 0 and one from the median, since a loss may be flat or undefined at one."""
        weight = np.ones(len(target)) if weight is None else weight
        slots, found = np.zeros(len(target), np.intp), []
        residuals = target - offset
        with np.errstate(all="ignore"):
            for start in (
                0.0,
                middle_quantile(residuals, None, 0.5, spread),
                mean(residuals, None, spread),
            ):
                if spread.min(np.isfinite(self._call("gradient", target, offset + start)).all()):
                    constant = (
                        start + self._search(target, offset + start, weight, slots, 1, spread)[0]
                    )
                    value = total(weight * self._call("value", target, offset + constant), spread)
                    found += [(value, constant)] if np.isfinite(value) else []
        return np.array([min(found, key=lambda pair: pair[0])[1] if found else 0.0])

    def hessian_unit(self, target: Array, weight: Array | None, spread: Spread = ALONE) -> float:
        """1 for half the squared error and for the log loss, whose hessian is 1/4 at even odds."""
        if not self.has_curvature:
            return 1.0
        raw, usual = (
            (0.0, 0.25)
            if self.link == "logistic"
            else (self.best_constant(target, weight, spread), 1)
        )
        with np.errstate(all="ignore"):
            hessians = np.abs(self._call("hessian", target, np.full(len(target), raw)))
            unit = mean(hessians, weight, spread) / usual
        return unit if 0 < unit < _LARGEST else 1.0

    def evaluate(self, rows: ScoredRows) -> float:
        """Validation rows have no use for derivatives."""
        values = self._checked("value", rows, np.inf)
        return mean(values, rows.weight if rows.is_weighted else None, rows.spread)

    def start_round(self, rows: ScoredRows) -> float:
        gradient, hessian = self._checked("gradient", rows), np.ones(1)
        rows.has_curvature = False
        if self.has_curvature:
            own = self._checked("hessian", rows)
            rows.has_curvature = not rows.spread.max(
                ((own < 0) | (own == 0) & (gradient != 0)).any()
            )
            hessian = own if rows.has_curvature else hessian
        weight = rows.weight if len(rows.weight) else 1
        rows.gradient[0], rows.hessian[0] = gradient * weight, hessian * weight
        return self.evaluate(rows)

    def line_search(self, leaves: LeafRows, method: str) -> LineSearch:
        rows = leaves.rows

        def steps(gradients: Array, hessians: Array) -> Array | None:
            if method == "newton" and rows.has_curvature:
                return None
            weight = leaves.weight if len(leaves.weight) else np.ones(1)
            slots = leaves.slots[: rows.n_rows].astype(np.intp)
            return self._search(
                rows.target, rows.scores[0], weight, slots, len(gradients), rows.spread
            )

        return steps

    def _search(
        self, target: Array, raw: Array, weight: Array, slots: Array, count: int, spread: Spread
    ) -> Array:
        def sums(name: str, steps: Array) -> Array:
            own = weight * self._call(name, target, raw + steps[slots])
            return totals_by(slots, np.where(weight > 0, own, 0), count, spread)

        deviation = mean((target - mean(target, None, spread)) ** 2, None, spread) ** 0.5
        first_trial = np.full(count, 0.25 * min(deviation or 1.0, 1.0))
        with np.errstate(all="ignore"):
            steps = downhill_roots(lambda steps: sums("gradient", steps), first_trial)
            # A loss that is not convex may have led to a worse valley.
            return np.where(sums("value", steps) <= sums("value", 0 * steps), steps, 0)

    def _call(self, name: str, target: Array, raw: Array) -> Array:
        """The function gets copies, which it may overwrite."""
        result = np.asarray(getattr(self._functions, name)(target.copy(), raw.copy()))
        if result.shape != raw.shape or result.dtype.kind not in "biuf":
            raise ValueError(
                f"The custom loss's {name} returned {result.dtype} of shape {result.shape}. "
                f"It must return a number for each row: shape {raw.shape}."
            )
        return result

    def _checked(self, name: str, rows: ScoredRows, limit: float = _LARGEST) -> Array:
        result = self._call(name, rows.target, rows.scores[0])
        bad = ~(np.abs(result) < limit)
        if where := faults(bad, rows.spread):
            examples = [
                f"{result[row]:g} at y={rows.target[row]:g}, raw={rows.scores[0, row]:g}"
                for row in np.flatnonzero(bad)[:1]
            ]
            example = min(rows.spread.sum(examples))
            raise ValueError(
                f"The custom loss's {name} is NaN, infinite or too large in {where}: {example}. "
                "Make it finite for every raw score, or lower learning_rate if the fit diverged."
            )
        return result
