"""One tree's gradients: their bounds, and the integers that they are rounded to."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from stagewise.cuda.compiler import gpu_kernel
from stagewise.cuda.driver import Device
from stagewise.cuda.intrinsics import (
    WARP,
    fetch_add,
    from_lane,
    grid_size,
    grid_thread,
    thread_number,
    warp_sum,
)
from stagewise.cuda.rows import GpuRows
from stagewise.grow.cells import (
    CellFormat,
    choose_scales,
    is_faint,
    mass_word,
    narrow_word,
    needs_wide_cells,
)
from stagewise.grow.gradients import (
    ABSOLUTE,
    GRADIENT_PEAK,
    HESSIAN,
    HESSIAN_PEAK,
    LANES,
    SIGNED,
    STATISTICS,
    WEIGHT,
    Gradients,
    add_blocks,
)
from stagewise.runtime.kernels import inline
from stagewise.runtime.maths import nearest_integer
from stagewise.runtime.random import random_bits
from stagewise.runtime.spans import F32, F64, I64
from stagewise.runtime.structs import Struct
from stagewise.runtime.threads import SUM_BLOCK, Team
from stagewise.runtime.vectors import maximum, minimum

_THREADS = 256


class GpuGradients(Gradients):
    """Those of one output at a time."""

    statistics_on_device: F64

    def __init__(
        self, device: Device, rows: GpuRows, weight: F32, is_bounded: bool, team: Team
    ) -> None:
        n_rows = rows.n_rows
        super().__init__(rows.gradient[:n_rows], rows.hessian[:n_rows], weight, is_bounded, team)
        self.n_threads = 1
        self.block_statistics = device.pinned(len(self.block_statistics), np.float64)
        self._statistics = device.zeros(len(self.block_statistics), np.float64)
        self.statistics_on_device = self._statistics
        self._device, self._rows = device, rows

    def choose(self, output: int) -> None:
        own = slice(output * self.n_rows, (output + 1) * self.n_rows)
        self.gradient, self.hessian = self._rows.gradient[own], self._rows.hessian[own]

    def _measure_here(self) -> bool:
        n_threads = -(-self.n_rows // SUM_BLOCK) * LANES
        self._device.launch(_measure_blocks, (-(-n_threads // _THREADS),), self)
        self._statistics.read_into(self.block_statistics)
        return add_blocks(self)

    def _on_host(self, values: Any) -> NDArray[Any]:
        copy = np.empty(len(values), np.float32)
        if len(values):
            values.read_into(copy)
        return copy


@inline
def _fold(value: Any) -> Any:
    for step in range(4):
        value += from_lane(value, thread_number() ^ (8 >> step))
    return value


@gpu_kernel(_THREADS)
def _measure_blocks(gradients: GpuGradients) -> None:
    """A thread for each lane of the CPU's vectors, so that the float32 sums round alike."""
    block, lane = grid_thread() // LANES, grid_thread() % LANES
    start = block * SUM_BLOCK
    absolute = signed = hessian = weight = np.float32(0)
    steepest = peak = 0.0
    for row in range(start + lane, minimum(start + SUM_BLOCK, gradients.n_rows), LANES):
        gradient, curvature = gradients.gradient[row], gradients.hessian[row]
        absolute, signed = absolute + abs(gradient), signed + gradient
        steepest = maximum(steepest, abs(gradient))
        hessian, peak = hessian + curvature, maximum(peak, curvature)
        weight += gradients.weight[row] if len(gradients.weight) else np.float32(1)
    absolute, signed, hessian, weight = (
        _fold(absolute),
        _fold(signed),
        _fold(hessian),
        _fold(weight),
    )
    for step in range(4):
        peak = maximum(peak, from_lane(peak, thread_number() ^ (8 >> step)))
        steepest = maximum(steepest, from_lane(steepest, thread_number() ^ (8 >> step)))
    if lane == 0 and start < gradients.n_rows:
        own = gradients.statistics_on_device[block * STATISTICS :]
        own[ABSOLUTE], own[SIGNED], own[HESSIAN] = absolute, signed, hessian
        own[WEIGHT], own[GRADIENT_PEAK], own[HESSIAN_PEAK] = weight, steepest, peak


class GpuWords(Struct):
    planes: I64  # by plane, then by row
    n_rows: int
    n_faint: I64

    def __init__(self, device: Device, cell_format: CellFormat, n_rows: int) -> None:
        self._n_faint = device.zeros(1, np.int64)
        super().__init__(n_rows=n_rows, n_faint=self._n_faint, planes=device.zeros(0, np.int64))
        self._device, self._cell_format = device, cell_format

    def fill(self, gradients: GpuGradients, key: int) -> None:
        cell_format = self._cell_format
        cell_format.key = key
        self._round(gradients, cell_format.may_be_narrow)
        if cell_format.n_planes == 1 and not gradients.is_bounded:
            self._n_faint.read_into(n_faint := np.zeros(1, np.int64))
            self._n_faint.clear()
            if needs_wide_cells(n_faint[0], self.n_rows):
                self._round(gradients, narrow=False)

    def _round(self, gradients: GpuGradients, narrow: bool) -> None:
        cell_format = self._cell_format
        choose_scales(cell_format, gradients, narrow)
        if len(self.planes) < cell_format.n_planes * self.n_rows:
            self.planes = self._device.zeros(cell_format.n_planes * self.n_rows, np.int64)
        self._device.sweep(_round_rows, self.n_rows, self, gradients, cell_format)


@gpu_kernel(_THREADS)
def _round_rows(words: GpuWords, gradients: GpuGradients, cell_format: CellFormat) -> None:
    count_bits, shift, n_faint = cell_format.count_bits, cell_format.gradient_shift, 0
    for row in range(grid_thread(), words.n_rows, grid_size()):
        gradient = gradients.gradient[row] * cell_format.gradient_scale
        hessian = gradients.hessian[row] * cell_format.hessian_scale
        if cell_format.n_planes == 1:
            bits = random_bits(cell_format.key, row)
            words.planes[row] = narrow_word(gradient, hessian, bits, count_bits, shift)
            n_faint += is_faint(gradient)
        else:
            words.planes[row] = nearest_integer(gradient)
            words.planes[words.n_rows + row] = mass_word(hessian, count_bits)
    n_faint = warp_sum(n_faint)
    if n_faint and thread_number() % WARP == 0:
        fetch_add(words.n_faint, 0, n_faint)
