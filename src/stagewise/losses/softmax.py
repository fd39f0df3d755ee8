"""The log loss of many classes, with a raw score for each."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from stagewise.data.spread import ALONE, Spread
from stagewise.losses.base import Loss
from stagewise.losses.logistic import MAX_LOG_ODDS_STEP, log_class_weights
from stagewise.losses.rows import (
    LANES,
    ScoredRows,
    load_weights,
    noted_losses,
    of_output,
    store_derivatives,
)
from stagewise.runtime.kernels import Kernel, inline, kernel
from stagewise.runtime.maths import exp, log
from stagewise.runtime.threads import SUM_BLOCK, share
from stagewise.runtime.vector_memory import load, load_within, store
from stagewise.runtime.vectors import Lanes, lane_sum, maximum, minimum, splat, where


class Softmax(Loss):
    link = "softmax"
    has_bounded_gradient = True
    max_step = MAX_LOG_ODDS_STEP

    def __init__(self, n_classes: int) -> None:
        self.n_classes = n_classes

    def best_constant(
        self, target: NDArray[Any], weight: NDArray[Any] | None, spread: Spread = ALONE
    ) -> NDArray[Any]:
        scores = log_class_weights(target, weight, self.n_classes, spread)
        return scores - scores.mean()

    def _row_pass(self) -> Kernel[..., None]:
        return _apply_softmax


@inline
def class_derivatives(probability: Lanes, is_own: Lanes, n_classes: int) -> tuple[Lanes, Lanes]:
    """The hessian has Friedman's factor K / (K - 1), since all K scores step at once."""
    hessian = probability * (1.0 - probability) * (n_classes / (n_classes - 1))
    return probability - where(is_own, 1.0, 0.0), hessian


@kernel
def _apply_softmax(rows: ScoredRows, thread: int) -> None:
    first, stop = share(rows.n_rows, thread, rows.n_threads, SUM_BLOCK)
    class_odds = rows.scratch[thread * (rows.n_outputs + 1) * LANES :]
    for start in range(first, stop, SUM_BLOCK):
        total = splat(0, np.float64, LANES)
        for row in range(start, minimum(start + SUM_BLOCK, stop), LANES):
            target, weight = load_within(rows.target, row, LANES), load_weights(rows, row)
            own = highest = splat(-np.inf, np.float64, LANES)
            for output in range(rows.n_outputs):
                raw = load_within(of_output(rows, rows.scores, output), row, LANES)
                own, highest = where(target == output, raw, own), maximum(highest, raw)
            odds = splat(0, np.float64, LANES)
            for output in range(rows.n_outputs):
                raw = load_within(of_output(rows, rows.scores, output), row, LANES)
                store(class_odds, output * LANES, exp(raw - highest))
                odds += load(class_odds, output * LANES, LANES)
            normaliser, share_of_one = highest + log(odds), 1.0 / odds
            for output in range(rows.n_outputs):
                probability = load(class_odds, output * LANES, LANES) * share_of_one
                gradient, hessian = class_derivatives(probability, target == output, rows.n_outputs)
                store_derivatives(rows, output, row, gradient, hessian, weight)
            total += noted_losses(rows, row, (normaliser - own) * weight)
        rows.block_losses[start // SUM_BLOCK] = lane_sum(total)
