"""Each row's score and derivatives, and the sample of rows."""

import weakref
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stagewise.boost.dataset import Dataset
from stagewise.cuda.compiler import GpuKernel, gpu_kernel
from stagewise.cuda.driver import Device, DeviceArray
from stagewise.cuda.intrinsics import WARP, grid_size, grid_thread, warp_sum
from stagewise.losses.base import Loss
from stagewise.losses.rows import Formula, weighted
from stagewise.losses.softmax import Softmax, class_derivatives
from stagewise.runtime.kernels import inline
from stagewise.runtime.maths import exp, log
from stagewise.runtime.random import random_unit
from stagewise.runtime.spans import F32, F64
from stagewise.runtime.structs import Struct
from stagewise.runtime.vectors import maximum

# The same on every card, so that the loss is summed in the same order.
_THREADS, _MOST_BLOCKS = 256, 1024


class ScoreCopy:
    """Scores of shape (rows, outputs), which cross to the host only if NumPy asks for them."""

    def __init__(self, scores: DeviceArray, n_outputs: int) -> None:
        self._scores, self._n_outputs = scores, n_outputs

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        self._scores.read_into(scores := np.empty(len(self._scores)))
        return np.asarray(scores.reshape(self._n_outputs, -1).T, dtype)


class GpuRows(Struct):
    """Scores and derivatives lie by output, then by row. Derivatives include the weight."""

    n_rows: int
    n_outputs: int
    target: F64
    weight: F32  # empty if all are 1
    scores: F64
    gradient: F32  # empty for validation rows, as is the hessian
    hessian: F32
    parameter: float
    warp_losses: F64

    def __init__(
        self, device: Device, dataset: Dataset, loss: Loss, base: NDArray[Any], *, learns: bool
    ) -> None:
        super().__init__(n_rows=len(dataset), n_outputs=len(base), parameter=loss.parameter)
        weight, size = dataset.weight, self.n_rows * self.n_outputs
        self.target = device.upload(dataset.target)
        self.weight = device.upload(np.asarray(() if weight is None else weight, np.float32))
        self.scores = scores = device.zeros(size, np.float64)
        if dataset.start is not None:
            scores.write(np.ascontiguousarray(dataset.start.T))
        elif dataset.offset is not None:  # which comes with one output only
            scores.write(np.ascontiguousarray(dataset.offset))
        device.sweep(_start_scores, self.n_rows, self, _Base(scores=device.upload(base)))
        self.gradient, self.hessian = (device.zeros(size * learns, np.float32) for _ in range(2))
        self._n_blocks = min(-(-self.n_rows // _THREADS), _MOST_BLOCKS)
        self._losses = device.pinned(self._n_blocks * _THREADS // WARP, np.float64)
        self.warp_losses = self._losses_on_device = device.zeros(len(self._losses), np.float64)
        self._total_weight = self.n_rows if weight is None else float(weight.sum())
        self._device = device
        self._spares: list[DeviceArray] = []
        self._pass = _apply_softmax if isinstance(loss, Softmax) else formula_pass(loss.formula)

    def evaluate(self) -> float:
        """Fill in the derivatives at the current scores, and return the mean loss."""
        self._device.launch(self._pass, (self._n_blocks,), self)
        self._losses_on_device.read_into(self._losses)
        return float(self._losses.sum()) / self._total_weight

    def copy_scores(self) -> ScoreCopy:
        """Copies take turns in the same memory, since an allocation takes as long as a level."""
        scores: Any = self.scores
        spare = self._spares.pop() if self._spares else self._device.zeros(len(scores), np.float64)
        spare.copy_from(scores)
        weakref.finalize(copy := ScoreCopy(spare, self.n_outputs), self._spares.append, spare)
        return copy


class _Base(Struct):
    scores: F64


class GpuSampler(Struct):
    weight: F32  # in this round; empty if all are 1
    share: float
    key: int

    def __init__(self, device: Device, rows: GpuRows, share: float) -> None:
        super().__init__(share=share)
        self.weight = device.zeros(rows.n_rows, np.float32) if share < 1 else rows.weight
        self._device, self._rows = device, rows

    def draw(self, key: int) -> None:
        if self.share < 1:
            self.key = key
            self._device.sweep(_draw_uniformly, self._rows.n_rows, self, self._rows)


@gpu_kernel(_THREADS)
def _start_scores(rows: GpuRows, base: _Base) -> None:
    for row in range(grid_thread(), rows.n_rows, grid_size()):
        for output in range(rows.n_outputs):
            rows.scores[output * rows.n_rows + row] += base.scores[output]


@inline
def _weight_of(rows: GpuRows, row: int) -> float:
    return rows.weight[row] if len(rows.weight) else 1.0


@inline
def _store_derivatives(
    rows: GpuRows, index: int, gradient: float, hessian: float, weight: float
) -> None:
    if len(rows.gradient):
        rows.gradient[index] = weighted(gradient, weight)
        rows.hessian[index] = weighted(hessian, weight)


@inline
def _store_loss(rows: GpuRows, own: float) -> None:
    total = warp_sum(own)
    if grid_thread() % WARP == 0:
        rows.warp_losses[grid_thread() // WARP] = total


@cache
def formula_pass(formula: Formula) -> GpuKernel:
    @gpu_kernel(_THREADS)
    def apply_formula(rows: GpuRows) -> None:
        total = 0.0
        for row in range(grid_thread(), rows.n_rows, grid_size()):
            value, gradient, hessian = formula(rows.target[row], rows.scores[row], rows.parameter)
            weight = _weight_of(rows, row)
            _store_derivatives(rows, row, gradient, hessian, weight)
            total += value * weight
        _store_loss(rows, total)

    return apply_formula


@gpu_kernel(_THREADS)
def _apply_softmax(rows: GpuRows) -> None:
    total, n_rows, n_classes = 0.0, rows.n_rows, rows.n_outputs
    for row in range(grid_thread(), n_rows, grid_size()):
        scores, target, weight = rows.scores[row:], int(rows.target[row]), _weight_of(rows, row)
        highest, odds = -np.inf, 0.0
        for output in range(n_classes):
            highest = maximum(highest, scores[output * n_rows])
        for output in range(n_classes):
            odds += exp(scores[output * n_rows] - highest)
        normaliser = highest + log(odds)
        for output in range(n_classes):
            probability = exp(scores[output * n_rows] - highest) * (1.0 / odds)
            gradient, hessian = class_derivatives(probability, target == output, n_classes)
            _store_derivatives(rows, output * n_rows + row, gradient, hessian, weight)
        total += (normaliser - scores[target * n_rows]) * weight
    _store_loss(rows, total)


@gpu_kernel(_THREADS)
def _draw_uniformly(sampler: GpuSampler, rows: GpuRows) -> None:
    for row in range(grid_thread(), rows.n_rows, grid_size()):
        is_kept = random_unit(sampler.key, row) < np.float32(sampler.share)
        sampler.weight[row] = _weight_of(rows, row) if is_kept else 0.0
        for output in range(0 if is_kept else rows.n_outputs):
            rows.gradient[output * rows.n_rows + row] = 0.0
            rows.hessian[output * rows.n_rows + row] = 0.0
