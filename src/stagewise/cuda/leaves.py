"""The sums over each leaf's rows, and adding a finished tree to the scores."""

import numpy as np

from stagewise.boost.leaves import COLUMNS, sum_scale
from stagewise.cuda.bins import GpuBins
from stagewise.cuda.compiler import gpu_kernel
from stagewise.cuda.driver import Device
from stagewise.cuda.intrinsics import (
    add_in_halves,
    barrier,
    fetch_add,
    grid_size,
    grid_thread,
    shared_memory,
    thread_number,
)
from stagewise.cuda.routing import LEFT_OUT, Routes, descend
from stagewise.cuda.rows import GpuRows
from stagewise.cuda.words import GpuGradients
from stagewise.grow.tree import GrowingTree, count_leaves
from stagewise.runtime.kernels import inline
from stagewise.runtime.maths import nearest_integer
from stagewise.runtime.spans import F64, I64, U16, U32
from stagewise.runtime.structs import Struct

_THREADS = 512
# The tallies of a larger tree go straight to device memory, where its rows seldom collide.
_SHARED_TALLIES = 1024 * COLUMNS


class GpuLeaves(Struct):
    row_nodes: U16  # by training row: its node, and then its slot once the sums are taken
    n_leaves: int
    tallies: I64  # by slot, then by column
    gradient_scale: float
    hessian_scale: float
    weight_scale: float
    values: F64  # by slot
    output: int

    def __init__(self, device: Device, tree: GrowingTree, routes: Routes, row_nodes: U16) -> None:
        super().__init__(row_nodes=row_nodes)
        self.tallies = self._tallies = device.zeros(tree.max_leaves * COLUMNS, np.int64)
        self.values = self._values = device.zeros(tree.max_leaves, np.float64)
        self._device, self._tree, self._routes = device, tree, routes
        self._read_tallies = device.pinned(len(self.tallies), np.int64)

    def add_up(self, gradients: GpuGradients, bins: GpuBins) -> F64:
        """The sums that `set_leaves` takes."""
        self._routes.update()
        self.n_leaves = count_leaves(self._tree)
        scales = [sum_scale(gradients, column) for column in range(COLUMNS)]
        self.gradient_scale, self.hessian_scale, self.weight_scale = scales
        self._device.sweep(_add_up, bins.n_rows, self, self._routes, bins, gradients)
        self._tallies.read_into(tallies := self._read_tallies[: self.n_leaves * COLUMNS])
        self._tallies.clear()
        return tallies.reshape(-1, COLUMNS) / scales

    def add_to_training(self, rows: GpuRows, output: int) -> None:
        self.output = output
        self._values.write(self._tree.values[: self.n_leaves])
        self._device.sweep(_add_by_slot, rows.n_rows, self, rows)

    def add_to_validation(self, rows: GpuRows, bins: GpuBins) -> None:
        """After `add_to_training`."""
        self._routes.update()  # `set_leaves` has settled where unforeseen missing values go
        self._device.sweep(_add_by_walk, rows.n_rows, self, rows, self._routes, bins)


@inline
def _tally(leaves: GpuLeaves, halves: U32, index: int, word: int) -> None:
    if leaves.n_leaves * COLUMNS <= _SHARED_TALLIES:
        add_in_halves(halves, index, index + _SHARED_TALLIES, word)
    else:
        fetch_add(leaves.tallies, index, word)


@gpu_kernel(_THREADS, 8 * _SHARED_TALLIES)
def _add_up(leaves: GpuLeaves, routes: Routes, bins: GpuBins, gradients: GpuGradients) -> None:
    halves = shared_memory(np.uint32, 2 * _SHARED_TALLIES)
    for index in range(thread_number(), len(halves), _THREADS):
        halves[index] = 0
    barrier()
    for row in range(grid_thread(), bins.n_rows, grid_size()):
        node, gradient, hessian = (
            leaves.row_nodes[row],
            gradients.gradient[row],
            gradients.hessian[row],
        )
        slot = descend(routes, bins, row, 0 if node == LEFT_OUT else node)[1]
        leaves.row_nodes[row] = slot
        if node != LEFT_OUT:
            weight = gradients.weight[row] if len(gradients.weight) else 1.0
            first = slot * COLUMNS
            _tally(leaves, halves, first, nearest_integer(gradient * leaves.gradient_scale))
            _tally(leaves, halves, first + 1, nearest_integer(hessian * leaves.hessian_scale))
            _tally(leaves, halves, first + 2, nearest_integer(weight * leaves.weight_scale))
    barrier()
    for index in range(thread_number(), _SHARED_TALLIES, _THREADS):
        word = halves[index] + (halves[index + _SHARED_TALLIES] << 32)
        if word:
            fetch_add(leaves.tallies, index, word)


@gpu_kernel(_THREADS)
def _add_by_slot(leaves: GpuLeaves, rows: GpuRows) -> None:
    scores = rows.scores[leaves.output * rows.n_rows :]
    for row in range(grid_thread(), rows.n_rows, grid_size()):
        scores[row] += leaves.values[leaves.row_nodes[row]]


@gpu_kernel(_THREADS)
def _add_by_walk(leaves: GpuLeaves, rows: GpuRows, routes: Routes, bins: GpuBins) -> None:
    scores = rows.scores[leaves.output * rows.n_rows :]
    for row in range(grid_thread(), rows.n_rows, grid_size()):
        scores[row] += leaves.values[descend(routes, bins, row, 0)[1]]
