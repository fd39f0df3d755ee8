"""Rows with their targets and current scores, and a loss's pass over them."""

import math
from collections.abc import Callable
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stagewise.data.spread import ALONE, Spread
from stagewise.data.sums import total
from stagewise.runtime.kernels import Kernel, inline, kernel
from stagewise.runtime.spans import F32, F64, I32, U32, aligned_zeros
from stagewise.runtime.structs import Struct
from stagewise.runtime.threads import SUM_BLOCK, Team, share
from stagewise.runtime.vector_memory import load_within, store_within
from stagewise.runtime.vectors import (
    Lanes,
    convert,
    lane_numbers,
    lane_sum,
    minimum,
    reinterpret,
    splat,
    where,
)

# (target, raw score, the loss's parameter) -> (value, gradient, hessian)
Formula = Callable[[Lanes, Lanes, float], tuple[Lanes, Lanes, Lanes]]

# Four registers of rows at a time hide the wait for each step of an exponential.
LANES = 32


class ScoredRows(Struct):
    """Scores and derivatives lie by output, then by row. Derivatives include the weight."""

    n_rows: int
    n_outputs: int
    target: F64
    weight: F32  # empty if all are 1
    scores: F64
    gradient: F32
    hessian: F32
    parameter: float
    team: Team
    n_threads: int
    block_losses: F64
    scratch: F64  # by thread: LANES numbers for each output
    row_losses: F64  # empty unless the rows validate
    numbers: U32  # among the rows of all processes; empty if these are all

    def __init__(
        self,
        target: NDArray[Any],
        weight: NDArray[Any] | None,
        base: NDArray[Any],
        team: Team,
        spread: Spread = ALONE,
    ) -> None:
        self.team, self.spread, self.numbers = team, spread, spread.numbers
        self.is_weighted = weight is not None
        self.has_curvature = True  # a custom loss says so anew in each round
        self.n_rows, self.n_outputs = n_rows, n_outputs = len(target), len(base)
        self.target = np.ascontiguousarray(target.T)
        self.weight = np.empty(0, np.float32) if weight is None else weight.astype(np.float32)
        self.total_weight = spread.count(n_rows) if weight is None else total(weight, spread)
        self.scores, self.gradient, self.hessian = (
            aligned_zeros(n_outputs * n_rows, dtype).reshape(n_outputs, n_rows)
            for dtype in (np.float64, np.float32, np.float32)
        )
        self.scores += base[:, None]
        self.n_threads = team.threads_for_rows(n_rows)
        self.block_losses = np.zeros(-(-n_rows // SUM_BLOCK))
        self.scratch = aligned_zeros(self.n_threads * (n_outputs + 1) * LANES, np.float64)
        self.validates, self.row_losses = False, np.empty(0)

    def validate(self) -> None:
        """From now on the mean loss has the same bits however the rows are spread."""
        self.validates, self.row_losses = True, np.zeros(self.n_rows)

    def mean_loss(self) -> float:
        if self.validates:
            return total(self.row_losses, self.spread) / self.total_weight
        return self.spread.sum(math.fsum(self.block_losses.data)) / self.total_weight

    @cached_property
    def by_output(self) -> list["ScoredRows"]:
        """Each output as rows of its own, in the same memory."""
        views = []
        for output in range(self.n_outputs):
            view = ScoredRows.__new__(ScoredRows)
            for name in ("team", "n_rows", "weight", "total_weight", "n_threads", "block_losses"):
                setattr(view, name, getattr(self, name))
            for name in ("spread", "is_weighted", "validates", "row_losses"):
                setattr(view, name, getattr(self, name))
            for name in ("scores", "gradient", "hessian"):
                setattr(view, name, getattr(self, name)[output : output + 1])
            view.n_outputs = 1
            view.target = self.target if self.target.ndim == 1 else self.target[output]
            views.append(view)
        return views


class LeafRows(NamedTuple):
    """What a line search reads. The arrays are overwritten for each tree."""

    rows: ScoredRows
    output: int
    weight: F32  # in this round's sample; empty if all are 1
    slots: I32  # each row's leaf
    max_leaves: int


@inline
def load_weights(rows: ScoredRows, row: int) -> Lanes:
    """0 past the last row."""
    if len(rows.weight):
        return convert(load_within(rows.weight, row, LANES), np.float64)
    return convert(lane_numbers(np.int64, LANES) < rows.n_rows - row, np.float64)


@inline
def row_numbers(rows: ScoredRows, row: int) -> Lanes:
    """What keys the rows' random draws."""
    if len(rows.numbers):
        return load_within(rows.numbers, row, LANES)
    return lane_numbers(np.uint32, LANES) + row


@inline
def noted_losses(rows: ScoredRows, row: int, losses: Lanes) -> Lanes:
    if len(rows.row_losses):
        store_within(rows.row_losses, row, losses)
    return losses


@inline
def of_output(rows: ScoredRows, values: Any, output: int) -> Any:
    return values[output * rows.n_rows : (output + 1) * rows.n_rows]


@inline
def weighted(derivative: Lanes, weight: Lanes) -> Lanes:
    """Rounds to 21 of float32's 24 bits first, so a whole weight up to 8 equals that many rows."""
    bits = (reinterpret(derivative, np.int64) + (1 << 31)) & -(1 << 32)
    return convert(reinterpret(bits, np.float64) * weight, np.float32)


@inline
def store_derivatives(
    rows: ScoredRows, output: int, row: int, gradient: Lanes, hessian: Lanes, weight: Lanes
) -> None:
    store_within(of_output(rows, rows.gradient, output), row, weighted(gradient, weight))
    store_within(of_output(rows, rows.hessian, output), row, weighted(hessian, weight))


@cache
def formula_pass(formula: Formula) -> Kernel[..., None]:
    """The kernel that applies a one-output formula to a thread's rows."""

    @kernel
    def apply_formula(rows: ScoredRows, thread: int) -> None:
        first, stop = share(rows.n_rows, thread, rows.n_threads, SUM_BLOCK)
        for start in range(first, stop, SUM_BLOCK):
            block = splat(0, np.float64, LANES)
            for row in range(start, minimum(start + SUM_BLOCK, stop), LANES):
                target, raw = (
                    load_within(rows.target, row, LANES),
                    load_within(rows.scores, row, LANES),
                )
                value, gradient, hessian = formula(target, raw, rows.parameter)
                weight = load_weights(rows, row)
                store_derivatives(rows, 0, row, gradient, hessian, weight)
                block += noted_losses(rows, row, where(weight > 0.0, value * weight, 0.0))
            rows.block_losses[start // SUM_BLOCK] = lane_sum(block)

    return apply_formula
