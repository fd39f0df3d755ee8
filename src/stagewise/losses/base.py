"""What the boosting loop needs of a loss."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stagewise.data.spread import ALONE, Spread
from stagewise.data.sums import mean
from stagewise.losses.roots import downhill_roots
from stagewise.losses.rows import LeafRows, ScoredRows, formula_pass
from stagewise.runtime.kernels import Inline, Kernel
from stagewise.runtime.threads import Team, run_threads

Array = NDArray[Any]
Task = Literal["regression", "classification", "ranking"]
# From each leaf's sums of gradients and of hessians to the step of least loss in that leaf,
# or to None if this tree keeps its Newton steps.
LineSearch = Callable[[Array, Array], Array | None]


class Loss(ABC):
    """A loss with one output gives its `formula`, which serves vectors and NumPy arrays alike.

    A loss does not change during a fit, so that runs can share it. Where a method takes
    a `spread`, its arrays are this process's rows, and its result is that of all the rows.
    """

    formula: ClassVar[Inline[..., tuple[Any, Any, Any]]]
    link: str = "identity"
    parameter: float = 0.0
    # No row's gradient can dwarf the others, so narrow histogram cells always suffice.
    has_bounded_gradient: bool = False
    # Without curvature the hessian is 1, which shapes trees but gives no leaf its value.
    has_curvature: bool = True
    # The most that a Newton step may change a score. Where the curvature is near 0, as for a rare
    # class, it has no bound of its own.
    max_step: float = np.inf
    # The rows that a leaf needs for a steady value, where that is more than a mean needs.
    leaf_rows: int = 1

    def outputs_with(self, target: Array) -> Iterator[tuple["Loss", Array]]:
        """The losses that this one is the mean of, each with its column of the target."""
        yield self, target

    def check_target(self, target: Array, label: str, spread: Spread = ALONE) -> None:
        """Refuse values that the loss is not defined for."""
        return

    @abstractmethod
    def best_constant(self, target: Array, weight: Array | None, spread: Spread = ALONE) -> Array:
        """The raw score for each output that gives the least loss."""

    def best_constant_beside(
        self, offset: Array, target: Array, weight: Array | None, spread: Spread = ALONE
    ) -> Array:
        """The same where each row's score is the constant plus its offset."""

        def slope(constant: Array) -> Array:
            gradient = self.formula(target, offset + constant, self.parameter)[1]
            return np.array([mean(gradient, weight, spread)])

        start = self.best_constant(target, weight, spread) - mean(offset, None, spread)
        return start + downhill_roots(lambda step: slope(start + step), np.ones(1))

    def hessian_unit(self, target: Array, weight: Array | None, spread: Spread = ALONE) -> float:
        """The factor that the target's unit puts on hessians, which penalties should follow."""
        return 1.0

    def penalty_unit(
        self, target: Array, weight: Array | None, method: str | None = None, spread: Spread = ALONE
    ) -> float:
        """The factor that the units of the weights and of the target put on every hessian."""
        unit = 1.0 if method == "gradient" else self.hessian_unit(target, weight, spread)
        return unit if weight is None else unit * mean(weight, None, spread)

    def scored_rows(
        self,
        target: Array,
        weight: Array | None,
        base: Array,
        team: Team,
        groups: Array | None,
        spread: Spread = ALONE,
    ) -> ScoredRows:
        return ScoredRows(target, weight, base, team, spread)

    def evaluate(self, rows: ScoredRows) -> float:
        """Fill in the rows' gradients and hessians at their scores, and return the mean loss."""
        return self._evaluate_at(self.parameter, rows)

    def start_round(self, rows: ScoredRows) -> float:
        """`evaluate` for the training rows, where a loss may adapt to its residuals."""
        return self.evaluate(rows)

    def line_search(self, leaves: LeafRows, method: str) -> LineSearch | None:
        """None where a Newton step gives the leaves of `leaves.output` their values."""
        return None

    def _evaluate_at(self, parameter: float, rows: ScoredRows) -> float:
        rows.parameter = parameter
        run_threads(rows.team, self._row_pass().bind(rows), rows.n_threads)
        return rows.mean_loss()

    def _row_pass(self) -> Kernel[..., None]:
        return formula_pass(type(self).formula)


class ResidualLoss(Loss):
    """A loss that depends on the target minus the score alone."""

    def best_constant_beside(
        self, offset: Array, target: Array, weight: Array | None, spread: Spread = ALONE
    ) -> Array:
        return self.best_constant(target - offset, weight, spread)


class LossInputs(NamedTuple):
    """What the loss of one target column is made from."""

    parameter: Any
    target: Array  # less the offset
    weight: Array | None
    n_classes: int
    spread: Spread = ALONE


class NamedLoss(NamedTuple):
    """A value of the estimators' `loss`. A module offers its own in a list `NAMED_LOSSES`."""

    name: str
    task: Task
    make: Callable[[LossInputs], Loss]
    parameter: str | None = None  # the estimators' parameter that this loss alone takes
    default: Any = None
    metric: str | None = None  # the one that reports and tuning put first, if not the task's usual
