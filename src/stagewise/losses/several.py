"""Several outputs in one model, each with a loss and trees of its own.

Trees with a value for each output would need wide histogram cells, which cost as much as separate
trees do, and the output of the largest scale would choose every split.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from stagewise.data.spread import ALONE, Spread
from stagewise.losses.base import Array, LineSearch, Loss
from stagewise.losses.rows import LeafRows, ScoredRows


class SeveralOutputs(Loss):
    """The mean of the outputs' losses. The target has a column for each, or one that they share."""

    def __init__(self, losses: Sequence[Loss], link: str) -> None:
        self.losses, self.link = losses, link
        first = losses[0]
        self.has_bounded_gradient, self.max_step = first.has_bounded_gradient, first.max_step
        self.has_curvature = first.has_curvature
        self.leaf_rows = max(loss.leaf_rows for loss in losses)

    def outputs_with(self, target: Array) -> Iterator[tuple[Loss, Array]]:
        for output, loss in enumerate(self.losses):
            yield loss, target if target.ndim == 1 else target[:, output]

    def check_target(self, target: Array, label: str, spread: Spread = ALONE) -> None:
        for loss, own in self.outputs_with(target):
            loss.check_target(own, label, spread)

    def best_constant(self, target: Array, weight: Array | None, spread: Spread = ALONE) -> Array:
        pairs = self.outputs_with(target)
        return np.concatenate([loss.best_constant(own, weight, spread) for loss, own in pairs])

    def best_constant_beside(
        self, offset: Array, target: Array, weight: Array | None, spread: Spread = ALONE
    ) -> Array:
        pairs = self.outputs_with(target)
        return np.hstack(
            [loss.best_constant_beside(offset, own, weight, spread) for loss, own in pairs]
        )

    def hessian_unit(self, target: Array, weight: Array | None, spread: Spread = ALONE) -> float:
        return min(
            loss.hessian_unit(own, weight, spread) for loss, own in self.outputs_with(target)
        )

    def evaluate(self, rows: ScoredRows) -> float:
        pairs = zip(self.losses, rows.by_output, strict=True)
        return sum(loss.evaluate(own) for loss, own in pairs) / len(self.losses)

    def start_round(self, rows: ScoredRows) -> float:
        pairs = zip(self.losses, rows.by_output, strict=True)
        return sum(loss.start_round(own) for loss, own in pairs) / len(self.losses)

    def line_search(self, leaves: LeafRows, method: str) -> LineSearch | None:
        own = leaves._replace(rows=leaves.rows.by_output[leaves.output], output=0)
        return self.losses[leaves.output].line_search(own, method)
