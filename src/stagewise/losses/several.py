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
    """The mean of the parts. The target has a column for each, or one that they share."""

    def __init__(self, parts: Sequence[Loss], link: str) -> None:
        self.parts, self.link = parts, link
        first = parts[0]
        self.has_bounded_gradient, self.max_step = first.has_bounded_gradient, first.max_step
        self.has_curvature = first.has_curvature
        self.leaf_rows = max(part.leaf_rows for part in parts)

    def parts_with(self, target: Array) -> Iterator[tuple[Loss, Array]]:
        for output, part in enumerate(self.parts):
            yield part, target if target.ndim == 1 else target[:, output]

    def check_target(self, target: Array, label: str, spread: Spread = ALONE) -> None:
        for part, own in self.parts_with(target):
            part.check_target(own, label, spread)

    def best_constant(self, target: Array, weight: Array | None, spread: Spread = ALONE) -> Array:
        pairs = self.parts_with(target)
        return np.concatenate([part.best_constant(own, weight, spread) for part, own in pairs])

    def best_constant_beside(
        self, offset: Array, target: Array, weight: Array | None, spread: Spread = ALONE
    ) -> Array:
        pairs = self.parts_with(target)
        return np.hstack(
            [part.best_constant_beside(offset, own, weight, spread) for part, own in pairs]
        )

    def hessian_unit(self, target: Array, weight: Array | None, spread: Spread = ALONE) -> float:
        return min(part.hessian_unit(own, weight, spread) for part, own in self.parts_with(target))

    def evaluate(self, rows: ScoredRows) -> float:
        pairs = zip(self.parts, rows.by_output, strict=True)
        return sum(part.evaluate(own) for part, own in pairs) / len(self.parts)

    def start_round(self, rows: ScoredRows) -> float:
        pairs = zip(self.parts, rows.by_output, strict=True)
        return sum(part.start_round(own) for part, own in pairs) / len(self.parts)

    def line_search(self, leaves: LeafRows, method: str) -> LineSearch | None:
        own = leaves._replace(rows=leaves.rows.by_output[leaves.output], output=0)
        return self.parts[leaves.output].line_search(own, method)
