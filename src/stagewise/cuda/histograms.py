"""Adding up rows' words by node, feature and bin, into running cells."""

from typing import Any

import numpy as np

from stagewise.cuda.batch import Batch, is_built, tally_place
from stagewise.cuda.bins import GROUP, GpuBins
from stagewise.cuda.compiler import gpu_kernel
from stagewise.cuda.driver import Device
from stagewise.cuda.intrinsics import (
    WARP,
    add_in_halves,
    barrier,
    block_x,
    block_y,
    block_z,
    blocks_y,
    fetch_add,
    from_lane,
    rotate_right,
    shared_memory,
    thread_number,
    viewed_as,
    warp_running_sum,
)
from stagewise.cuda.words import GpuWords
from stagewise.runtime.kernels import inline
from stagewise.runtime.spans import I64, U32
from stagewise.runtime.structs import Struct
from stagewise.runtime.vectors import maximum, minimum

CELLS = 256  # of every feature
# A block adds up a tile of features, each in a bank of shared memory of its own.
_TILE = 32
_TALLIES = _TILE * CELLS
_THREADS, _BLOCKS_PER_PROCESSOR = 512, 2
_THREADS_PER_ROW = _TILE // GROUP
_ROWS_AT_ONCE = _THREADS // _THREADS_PER_ROW
# Fewer rows do not repay the merging of a block's tallies.
_LEAST_ROWS = 1024
_WARPS = 4


class Histograms(Struct):
    cells: I64  # by plane, then by place, then by feature
    plane_stride: int
    n_features: int

    def __init__(self, device: Device, n_features: int, n_places: int) -> None:
        super().__init__(n_features=n_features, plane_stride=n_places * n_features * CELLS)
        self.cells = device.zeros(0, np.int64)
        self._device = device

    def build(self, batch: Batch, bins: GpuBins, words: GpuWords, n_planes: int) -> None:
        """Fill the places of the batch's nodes."""
        device, n_features = self._device, self.n_features
        if len(self.cells) < n_planes * self.plane_stride:
            self.cells = device.zeros(n_planes * self.plane_stride, np.int64)
        n_tiles = -(-n_features // _TILE)
        n_shares = max(_BLOCKS_PER_PROCESSOR * device.n_processors // (n_tiles * n_planes), 1)
        by_feature = (-(-n_features // _WARPS), batch.stop - batch.first, n_planes)
        device.launch(_clear_tallies, by_feature, self, batch)
        device.launch(_add_rows, (n_tiles, n_shares, n_planes), self, batch, bins, words)
        device.launch(_finish_tallies, by_feature, self, batch)


@inline
def cells_at(histograms: Histograms, place: int, feature: int, plane: int) -> I64:
    start = (place * histograms.n_features + feature) * CELLS
    return histograms.cells[plane * histograms.plane_stride + start :]


@gpu_kernel(_WARPS * WARP)
def _clear_tallies(histograms: Histograms, batch: Batch) -> None:
    node, feature = batch.first + block_y(), block_x() * _WARPS + thread_number() // WARP
    if feature < histograms.n_features and is_built(batch, node):
        tally = cells_at(histograms, tally_place(batch, node), feature, block_z())
        for start in range(0, CELLS, WARP):
            tally[start + thread_number() % WARP] = 0


@gpu_kernel(_THREADS, 8 * _TALLIES, _BLOCKS_PER_PROCESSOR)
def _add_rows(histograms: Histograms, batch: Batch, bins: GpuBins, words: GpuWords) -> None:
    """Blocks take equal shares of the lists laid end to end, whichever nodes those belong to."""
    n_nodes = batch.stop - batch.first
    n_listed = batch.starts[n_nodes]
    share = maximum((n_listed + blocks_y() - 1) // blocks_y(), _LEAST_ROWS)
    start, stop = block_y() * share, minimum((block_y() + 1) * share, n_listed)
    if start >= stop:
        return
    halves = shared_memory(np.uint32, 2 * _TALLIES)
    for index in range(thread_number(), len(halves), _THREADS):
        halves[index] = 0
    index = 0
    for halving in range(10):
        later = index + (512 >> halving)
        index = later if later < n_nodes and batch.starts[later] <= start else index
    while start < stop:
        end = minimum(batch.starts[index + 1], stop)
        if start < end:
            barrier()
            _add_stretch(halves, batch, bins, words.planes[block_z() * bins.n_rows :], start, end)
            barrier()
            _merge(halves, histograms, tally_place(batch, batch.first + index))
        start, index = end, index + 1


@inline
def _add_stretch(
    halves: U32, batch: Batch, bins: GpuBins, plane: I64, start: int, end: int
) -> None:
    group = block_x() * _THREADS_PER_ROW + thread_number() % _THREADS_PER_ROW
    if group * GROUP >= bins.n_features:
        return
    groups, stride = viewed_as(bins.by_row, np.int64)[group:], bins.row_stride // GROUP
    index, step = start + thread_number() // _THREADS_PER_ROW, 2 * _ROWS_AT_ONCE
    # Row numbers are fetched two turns ahead and their data one, to hide the wait for memory.
    coming = _data_of(groups, stride, plane, _two_rows(batch, index, end))
    rows = _two_rows(batch, index + step, end)
    while index < end:
        first_group, first_word, second_group, second_word = coming
        coming = _data_of(groups, stride, plane, rows)
        rows = _two_rows(batch, index + 2 * step, end)
        _add_group(halves, first_group, first_word)
        if index + _ROWS_AT_ONCE < end:
            _add_group(halves, second_group, second_word)
        index += step


@inline
def _two_rows(batch: Batch, index: int, end: int) -> tuple[Any, Any]:
    first, second = minimum(index, end - 1), minimum(index + _ROWS_AT_ONCE, end - 1)
    if batch.is_whole:
        return np.uint32(first), np.uint32(second)
    return np.uint32(batch.listed[first]), np.uint32(batch.listed[second])


@inline
def _data_of(groups: I64, stride: int, plane: I64, rows: tuple[int, int]) -> tuple[int, ...]:
    first, second = np.int64(rows[0]), np.int64(rows[1])
    return groups[first * stride], plane[first], groups[second * stride], plane[second]


@inline
def _add_group(halves: U32, group: int, word: int) -> None:
    """Each of a warp's rows starts at another feature, so no two threads meet in a bank."""
    first_bank = thread_number() % _THREADS_PER_ROW * GROUP
    turn = thread_number() // _THREADS_PER_ROW % GROUP
    turned = rotate_right(group, 8 * turn)
    for step in range(GROUP):
        low = (turned >> 8 * step & 255) * _TILE + first_bank + (turn + step) % GROUP
        add_in_halves(halves, low, low + _TALLIES, word)


@inline
def _merge(halves: U32, histograms: Histograms, place: int) -> None:
    """Empty the block's tallies. Four neighbouring threads share a sector of device memory."""
    own_feature = thread_number() // 4 % _TILE
    feature = block_x() * _TILE + own_feature
    if feature < histograms.n_features:
        tally = cells_at(histograms, place, feature, block_z())
        first = thread_number() // (4 * _TILE) * 4 + thread_number() % 4
        for cell in range(first, CELLS, _THREADS // _TILE):
            low = cell * _TILE + own_feature
            word = halves[low] + (halves[low + _TALLIES] << 32)
            if word:
                halves[low] = halves[low + _TALLIES] = 0
                fetch_add(tally, cell, word)


@gpu_kernel(_WARPS * WARP)
def _finish_tallies(histograms: Histograms, batch: Batch) -> None:
    """Turn tallies into running cells. Those subtract as plain ones do, which gives a sibling's."""
    node, feature = batch.first + block_y(), block_x() * _WARPS + thread_number() // WARP
    if feature >= histograms.n_features or not is_built(batch, node):
        return
    tally = cells_at(histograms, tally_place(batch, node), feature, block_z())
    is_paired, carry = batch.plans[node].is_paired, 0
    left = cells_at(
        histograms, batch.plans[(node - 1) | 1 if is_paired else node].place, feature, block_z()
    )
    for start in range(0, CELLS, WARP):
        cell = start + thread_number() % WARP
        built = carry + warp_running_sum(tally[cell])
        carry = from_lane(built, WARP - 1)
        if is_paired:
            rest = left[cell] - built
            left[cell], tally[cell] = (built, rest) if node & 1 else (rest, built)
        else:
            tally[cell] = built
