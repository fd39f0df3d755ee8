"""The rows that each round's trees learn from.

GOSS and MVS keep a row with a chance that grows with its gradient, and weigh it by the inverse of
that chance, so that every sum over the sample is unbiased.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from stagewise.boost.settings import Settings
from stagewise.losses.rows import LANES, ScoredRows, load_weights, of_output, row_numbers
from stagewise.runtime.kernels import inline, kernel
from stagewise.runtime.random import random_bits, random_unit
from stagewise.runtime.spans import F32
from stagewise.runtime.structs import Struct
from stagewise.runtime.threads import SUM_BLOCK, run_threads, share
from stagewise.runtime.vector_memory import load_within, store_within
from stagewise.runtime.vectors import (
    Lanes,
    convert,
    maximum,
    minimum,
    splat,
    sqrt,
    where,
)

# The part of a GOSS sample that has the largest gradients, as in LightGBM's 0.2 and 0.1.
_TOP_PART = 2 / 3
# Under MVS, no row's chance is below this part of the mean, which bounds the weights.
_LEAST_PART = 0.02
# Thresholds come from so many rows. Their error, near 1%, moves the size of the sample but
# biases no sum.
_PROBE_ROWS = 4096


class RowSampler(Struct):
    """Multiplies each row's derivatives and weight by a factor, which is 0 to leave it out."""

    rows: ScoredRows
    weight: F32  # in this round; empty if all are 1
    share: float
    key: int
    # A row's size is the root of Σg² + hessian_factor Σh². Its chance is 1 if its size is above
    # the threshold, and otherwise its size times the slope, but at least the floor.
    hessian_factor: float
    threshold: float
    slope: float
    floor: float

    def __init__(self, rows: ScoredRows, settings: Settings) -> None:
        super().__init__(rows=rows, share=settings.subsample)
        self._kind = settings.sampling
        self.weight = np.empty(rows.n_rows, np.float32) if self.share < 1 else rows.weight

    def draw(self, key: int) -> None:
        if self.share == 1:
            return
        self.key, routine = key, _draw_uniformly
        if self._kind != "uniform":
            routine = _draw_by_size
            aim = self._aim_goss if self._kind == "goss" else self._aim_mvs
            aim(*self._probe(key))
        run_threads(self.rows.team, routine.bind(self), self.rows.n_threads)

    def _probe(self, key: int) -> tuple[NDArray[Any], NDArray[Any]]:
        """Σg² and Σh² of the same few rows in every process."""
        rows, spread = self.rows, self.rows.spread
        n_rows = spread.count(rows.n_rows)
        chosen = np.arange(min(n_rows, _PROBE_ROWS), dtype=np.uint32)
        if n_rows > _PROBE_ROWS:
            chosen = random_bits(key ^ 0x5555_5555, chosen) % n_rows
        is_here, own = spread.locate(chosen)
        squares = np.zeros((2, len(chosen)))
        for probed, values in zip(squares, (rows.gradient, rows.hessian), strict=True):
            probed[is_here] = sum(np.square(values.take(own, axis=1), dtype=np.float64))
        gradient_squares, hessian_squares = spread.sum(squares)
        return gradient_squares, hessian_squares

    def _aim_goss(self, gradient_squares: NDArray[Any], hessian_squares: NDArray[Any]) -> None:
        """Rows that tie with the threshold count among the rest."""
        sizes = np.sqrt(gradient_squares)
        rank = len(sizes) - 1 - int(_TOP_PART * self.share * len(sizes))
        self.threshold = np.partition(sizes, rank)[rank]
        top = np.count_nonzero(sizes > self.threshold) / len(sizes)
        self.floor = (self.share - top) / (1 - top)

    def _aim_mvs(self, gradient_squares: NDArray[Any], hessian_squares: NDArray[Any]) -> None:
        """The hessian counts by the square of a typical Newton step."""
        curvature = np.sqrt(hessian_squares).sum()
        self.hessian_factor = (np.sqrt(gradient_squares).sum() / curvature) ** 2 if curvature else 0
        sizes = np.sort(np.sqrt(gradient_squares + self.hessian_factor * hessian_squares))
        # With the k largest kept for sure, the others' chances must add up to the rest of the
        # sample. The true k gives the steepest slope.
        wanted = self.share * len(sizes) - np.arange(len(sizes))
        others = np.cumsum(sizes)[::-1]
        self.slope = (wanted / np.where(others > 0, others, np.inf)).max()
        self.threshold, self.floor = np.inf, self.share * (_LEAST_PART if self.slope else 1)


@inline
def _apply_factor(sampler: RowSampler, row: int, factor: Lanes) -> None:
    rows = sampler.rows
    store_within(sampler.weight, row, convert(load_weights(rows, row), np.float32) * factor)
    for output in range(rows.n_outputs):
        for values in (rows.gradient, rows.hessian):
            own = of_output(rows, values, output)
            store_within(own, row, load_within(own, row, LANES) * factor)


@kernel
def _draw_uniformly(sampler: RowSampler, thread: int) -> None:
    first, stop = share(sampler.rows.n_rows, thread, sampler.rows.n_threads, SUM_BLOCK)
    for row in range(first, stop, LANES):
        is_kept = random_unit(sampler.key, row_numbers(sampler.rows, row)) < sampler.share
        _apply_factor(sampler, row, convert(is_kept, np.float32))


@inline
def _load_squares(rows: ScoredRows, values: F32, row: int) -> Lanes:
    total = splat(0, np.float64, LANES)
    for output in range(rows.n_outputs):
        own = convert(load_within(of_output(rows, values, output), row, LANES), np.float64)
        total += own * own
    return total


@kernel
def _draw_by_size(sampler: RowSampler, thread: int) -> None:
    rows = sampler.rows
    first, stop = share(rows.n_rows, thread, rows.n_threads, SUM_BLOCK)
    for row in range(first, stop, LANES):
        curvature = sampler.hessian_factor * _load_squares(rows, rows.hessian, row)
        size = sqrt(_load_squares(rows, rows.gradient, row) + curvature)
        by_size = minimum(maximum(size * sampler.slope, sampler.floor), 1.0)
        chance = convert(where(size > sampler.threshold, 1.0, by_size), np.float32)
        is_kept = random_unit(sampler.key, row_numbers(sampler.rows, row)) < chance
        _apply_factor(sampler, row, where(is_kept, 1.0 / chance, 0.0))
