"""The new nodes that are searched together, and lists of the rows that their histograms need."""

from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray

from stagewise.cuda.bins import GpuBins
from stagewise.cuda.compiler import gpu_kernel
from stagewise.cuda.driver import Device
from stagewise.cuda.intrinsics import (
    WARP,
    barrier,
    block_x,
    fetch_add,
    from_lane,
    grid_size,
    grid_thread,
    shared_memory,
    thread_number,
    warp_running_sum,
)
from stagewise.cuda.routing import LEFT_OUT, Routes, descend
from stagewise.grow.gradients import Gradients
from stagewise.runtime.kernels import inline
from stagewise.runtime.spans import I32, U16
from stagewise.runtime.structs import Struct
from stagewise.runtime.vectors import minimum

MAX_BATCH = 1024
_THREADS = 512
_CHUNK_ROWS = 16 * _THREADS

PLAN = np.dtype(
    [
        ("place", np.int32),  # of the node's histogram, in the pool
        # The left sibling's place holds the parent's histogram, so only one of the two is built.
        ("is_paired", np.int32),
    ]
)
Plans = Annotated[NDArray[Any], PLAN]


class Batch(Struct):
    first: int  # the nodes in hand: the root, or pairs of siblings
    stop: int
    plans: Plans  # by node
    counts: I32  # by node: its sampled rows
    row_nodes: U16  # by row
    is_whole: bool  # the batch is the root with every row, so there are no lists
    listed: I32  # the rows of the nodes that are built
    starts: I32  # by node of the batch: where its list starts; and then the end of the last
    ends: I32  # the same, as far as each list is filled

    def __init__(self, device: Device, bins: GpuBins, routes: Routes) -> None:
        self._device, self._bins, self._routes = device, bins, routes
        self.plans = self._plans = device.zeros(len(routes.steps), PLAN)
        self.counts = self._counts = device.zeros(len(routes.steps), np.int32)
        self.row_nodes = self._row_nodes = device.zeros(bins.n_rows, np.uint16)
        self.listed = device.zeros(bins.n_rows, np.int32)
        self.starts, self.ends = (device.zeros(MAX_BATCH + 1, np.int32) for _ in range(2))

    def start_tree(self, gradients: Gradients) -> None:
        self._counts.clear()
        self._is_sampled = len(gradients.weight) > 0
        if self._is_sampled:
            self._device.sweep(_mark_sample, gradients.n_rows, self, gradients)
        else:
            self._row_nodes.clear()
            self._counts.write(np.array([gradients.n_rows], np.int32))

    def list_rows(self, first: int, stop: int, plans: NDArray[Any]) -> None:
        device, n_rows = self._device, self._bins.n_rows
        self.first, self.stop = first, stop
        self.is_whole = is_whole = first == 0 and not self._is_sampled
        if not is_whole:
            device.sweep(_route_rows, n_rows, self, self._routes, self._bins)
        self._plans.write(plans[:stop])
        device.launch(_place_lists, (1,), self)
        if not is_whole:
            device.launch(_fill_lists, (-(-n_rows // _CHUNK_ROWS),), self)


@inline
def is_built(batch: Batch, node: int) -> bool:
    """From its rows, and not as what its parent has left: the smaller of a pair."""
    if not batch.plans[node].is_paired:
        return True
    left = (node - 1) | 1
    return (batch.counts[left] <= batch.counts[left + 1]) == (node == left)


@inline
def tally_place(batch: Batch, node: int) -> int:
    """Where a built node's rows are added up."""
    return batch.plans[node + (node & batch.plans[node].is_paired)].place


@gpu_kernel(_THREADS)
def _mark_sample(batch: Batch, gradients: Gradients) -> None:
    for row in range(grid_thread(), gradients.n_rows, grid_size()):
        batch.row_nodes[row] = 0 if gradients.weight[row] > 0 else LEFT_OUT


@inline
def _cleared_counts(batch: Batch) -> I32:
    counts = shared_memory(np.int32, batch.stop - batch.first)
    for index in range(thread_number(), len(counts), _THREADS):
        counts[index] = 0
    barrier()
    return counts


@gpu_kernel(_THREADS, 4 * MAX_BATCH)
def _route_rows(batch: Batch, routes: Routes, bins: GpuBins) -> None:
    """Move the sampled rows down to the newest nodes, and count those of the batch."""
    counts = _cleared_counts(batch)
    for row in range(grid_thread(), bins.n_rows, grid_size()):
        before = batch.row_nodes[row]
        if before != LEFT_OUT:
            node = descend(routes, bins, row, before)[0]
            if node != before:
                batch.row_nodes[row] = node
            if batch.first <= node < batch.stop:
                fetch_add(counts, node - batch.first, 1)
    barrier()
    for index in range(thread_number(), len(counts), _THREADS):
        if counts[index]:
            fetch_add(batch.counts, batch.first + index, counts[index])


@gpu_kernel(WARP)
def _place_lists(batch: Batch) -> None:
    n_nodes, total = batch.stop - batch.first, 0
    for start in range(0, n_nodes + 1, WARP):
        index = start + thread_number()
        node = batch.first + index
        length = batch.counts[node] if index < n_nodes and is_built(batch, node) else 0
        end = total + warp_running_sum(length)
        if index <= n_nodes:
            batch.starts[index] = batch.ends[index] = end - length
        total = from_lane(end, WARP - 1)


@gpu_kernel(_THREADS, 8 * MAX_BATCH)
def _fill_lists(batch: Batch) -> None:
    """A block counts its rows by node, reserves that much of each list, and fills it."""
    is_listed = shared_memory(np.int32, 2 * MAX_BATCH)[MAX_BATCH:]
    for index in range(thread_number(), batch.stop - batch.first, _THREADS):
        is_listed[index] = batch.starts[index + 1] - batch.starts[index]
    counts = _cleared_counts(batch)
    start = block_x() * _CHUNK_ROWS + thread_number()
    stop = minimum((block_x() + 1) * _CHUNK_ROWS, len(batch.row_nodes))
    for row in range(start, stop, _THREADS):
        index = batch.row_nodes[row] - batch.first
        if 0 <= index < len(counts) and is_listed[index]:
            fetch_add(counts, index, 1)
    barrier()
    for index in range(thread_number(), len(counts), _THREADS):
        if counts[index]:
            counts[index] = fetch_add(batch.ends, index, counts[index])
    barrier()
    for row in range(start, stop, _THREADS):
        index = batch.row_nodes[row] - batch.first
        if 0 <= index < len(counts) and is_listed[index]:
            batch.listed[fetch_add(counts, index, 1)] = row
