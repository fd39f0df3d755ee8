"""What one tree is fitted to, and how large it is."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from stagewise.data.spread import ALONE, Spread
from stagewise.data.sums import totals
from stagewise.runtime.kernels import inline, kernel
from stagewise.runtime.spans import F32, F64, U32
from stagewise.runtime.structs import Struct, Task
from stagewise.runtime.threads import SUM_BLOCK, Team, run_threads, share
from stagewise.runtime.vector_memory import load_within
from stagewise.runtime.vectors import lane_max, lane_sum, maximum, reinterpret, splat

# Four sums, then two maxima.
ABSOLUTE, SIGNED, HESSIAN, WEIGHT, GRADIENT_PEAK, HESSIAN_PEAK, STATISTICS = range(7)
LANES = 16
NO_WEIGHTS = np.empty(0, np.float32)
# The most by which a float32 lane's sum of 64 values can be wrong.
_DOUBT = 5e-6
# Keeps round counts of rows away from the steps that bounds are rounded to.
_MARGIN = 1.0137
_FLOOR = 1e-60  # keeps scales finite


class Gradients(Struct):
    """Each row's gradient and hessian, times its weight. `measure` fills in the bounds."""

    gradient: F32  # by output, then by row
    hessian: F32  # one for all outputs
    weight: F32  # 0 for a row that is not in the sample; empty if all are 1
    numbers: U32  # of the rows, among those of all processes; empty if these are all
    n_rows: int
    width: int  # outputs
    is_bounded: bool  # the loss allows no gradient that dwarfs the rest
    # No sum over rows exceeds these:
    gradient_bound: float
    hessian_bound: float
    weight_bound: float  # a power of two
    hessian_peak: float
    team: Team
    n_threads: int
    measure_blocks: Task
    block_statistics: F64
    statistics: F64

    def __init__(
        self,
        gradient: F32,
        hessian: F32,
        weight: F32,
        is_bounded: bool,
        team: Team,
        *,
        is_sampled: bool = True,
        spread: Spread = ALONE,
    ) -> None:
        n_rows = len(hessian)
        super().__init__(gradient=gradient, hessian=hessian, weight=weight, is_bounded=is_bounded)
        self.sample = weight if is_sampled and len(weight) else NO_WEIGHTS
        self.n_rows, self.width = n_rows, gradient.size // n_rows if n_rows else 1
        self.spread, self.numbers = spread, spread.numbers
        self.n_threads = team.threads_for_rows(n_rows)
        self.block_statistics = np.empty(-(-n_rows // SUM_BLOCK) * STATISTICS)
        self.statistics = np.empty(STATISTICS)
        self.team, self.measure_blocks = team, _measure_blocks.bind(self)

    def measure(self) -> None:
        """Float sums depend on who adds which rows, but the bounds must not.

        So they are rounded up by steps, and where that could go either way the sums are retaken.
        """
        is_sure = self._measure_here()
        if not self.spread.is_alone:
            self.statistics[:] = self.spread.collective.combine(self.statistics, _merged)
            is_sure = _set_bounds(self)
        if not is_sure:
            gradient, hessian, weight = map(
                self._on_host, (self.gradient, self.hessian, self.weight)
            )
            weight = weight if len(weight) else np.array([self.n_rows])
            self.statistics[:GRADIENT_PEAK] = totals(
                [abs(gradient), gradient, hessian, weight], self.spread
            )
            _set_bounds(self)

    def _measure_here(self) -> bool:
        return _measure(self)

    def _on_host(self, values: Any) -> NDArray[Any]:
        return values


def _merged(first: NDArray[Any], second: NDArray[Any]) -> NDArray[Any]:
    return np.where(np.arange(STATISTICS) < GRADIENT_PEAK, first + second, maximum(first, second))


@kernel
def _measure(gradients: Gradients) -> bool:
    run_threads(gradients.team, gradients.measure_blocks, gradients.n_threads)
    return add_blocks(gradients)


@kernel
def _measure_blocks(gradients: Gradients, thread: int) -> None:
    n_rows = gradients.n_rows
    first, stop = share(n_rows, thread, gradients.n_threads, SUM_BLOCK)
    for start in range(first, stop, SUM_BLOCK):
        hessians = gradients.hessian[start : start + SUM_BLOCK]
        absolute = signed = hessian = weight = steepest = peak = splat(0, np.float32, LANES)
        for output in range(gradients.width):
            own = gradients.gradient[output * n_rows + start :][: len(hessians)]
            for row in range(0, len(own), LANES):
                gradient = load_within(own, row, LANES)
                absolute, signed = absolute + abs(gradient), signed + gradient
                steepest = maximum(steepest, abs(gradient))
        for row in range(0, len(hessians), LANES):
            curvature = load_within(hessians, row, LANES)
            hessian, peak = hessian + curvature, maximum(peak, curvature)
            if len(gradients.weight):
                weight += load_within(gradients.weight, start + row, LANES)
        block = gradients.block_statistics[start // SUM_BLOCK * STATISTICS :]
        block[ABSOLUTE], block[SIGNED] = lane_sum(absolute), lane_sum(signed)
        block[HESSIAN], block[HESSIAN_PEAK] = lane_sum(hessian), lane_max(peak)
        block[WEIGHT] = lane_sum(weight) if len(gradients.weight) else len(hessians)
        block[GRADIENT_PEAK] = lane_max(steepest)


@kernel
def add_blocks(gradients: Gradients) -> bool:
    blocks = gradients.block_statistics
    for kind in range(STATISTICS):
        result = 0.0
        for at in range(kind, len(blocks), STATISTICS):
            result = result + blocks[at] if kind < GRADIENT_PEAK else maximum(result, blocks[at])
        gradients.statistics[kind] = result
    return _set_bounds(gradients)


@inline
def _stepped(total: float, unit: float, n_bits: int) -> tuple[float, bool]:
    """Rounded up to a multiple of `unit` that has so many bits, and whether that is certain."""
    ratio, dropped = _MARGIN * maximum(total, _FLOOR) / unit, 53 - n_bits
    below = reinterpret(ratio * (1 - _DOUBT), np.int64) >> dropped
    above = reinterpret(ratio * (1 + _DOUBT), np.int64) >> dropped
    step = (reinterpret(ratio, np.int64) >> dropped) + 1
    return reinterpret(step << dropped, np.float64) * unit, below == above


@kernel
def _set_bounds(gradients: Gradients) -> bool:
    """Steps follow the peaks, so that a change of units changes no rounding."""
    own = gradients.statistics
    # The larger of the positive and the negative total.
    gradient = 0.5 * (own[ABSOLUTE] + abs(own[SIGNED]))
    steepest, peak = maximum(own[GRADIENT_PEAK], _FLOOR), maximum(own[HESSIAN_PEAK], _FLOOR)
    gradients.gradient_bound, is_gradient_sure = _stepped(gradient, steepest, 5)
    gradients.hessian_bound, is_hessian_sure = _stepped(own[HESSIAN], peak, 5)
    gradients.weight_bound, is_weight_sure = _stepped(own[WEIGHT], 1.0, 1)
    gradients.hessian_peak = peak
    return is_gradient_sure and is_hessian_sure and is_weight_sure
