"""A table as one byte per value on the GPU. The values themselves are never stored there."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stagewise.boost.dataset import Dataset
from stagewise.cuda.arrays import GpuFeatures
from stagewise.cuda.compiler import gpu_kernel
from stagewise.cuda.driver import Device
from stagewise.cuda.intrinsics import grid_size, grid_thread
from stagewise.data.binning import MISSING_BIN, TABLE_SIZE
from stagewise.data.bins import Binning
from stagewise.data.edges import find_edges, sample_rows
from stagewise.data.features import Features
from stagewise.runtime.kernels import inline
from stagewise.runtime.spans import F64, I32, U8, Bools, span_at
from stagewise.runtime.structs import Struct

# A thread fetches this many of a row's bins at once.
GROUP = 8
_STAGE_BYTES, _MOST_STAGES = 2**22, 8
_SAMPLED_COLUMNS, _MOST_SORTERS = 64, 32


class _Values(Struct):
    """A matrix that kernels can read: on the device, or in pinned memory."""

    start: int
    item_size: int
    row_stride: int  # in bytes
    column_stride: int
    rows: I32  # those to read; empty for all
    n_rows: int
    n_columns: int
    # Where it belongs among the bins.
    first_row: int
    first_feature: int


class _Sample(Struct):
    values: F64  # by row


class GpuBins(Struct):
    n_rows: int
    n_features: int
    by_row: U8
    row_stride: int
    tables: F64
    has_missing: Bools

    def __init__(self, device: Device, dataset: Dataset, binning: Binning, n_threads: int) -> None:
        features: Any = dataset.features
        super().__init__(n_rows=len(dataset), n_features=features.n_features)
        self.row_stride = -(-self.n_features // GROUP) * GROUP
        self.by_row = device.zeros(self.n_rows * self.row_stride, np.uint8)
        self.tables = device.upload(binning.tables)
        self.has_missing = device.zeros(self.n_features, np.bool_)
        if isinstance(features, GpuFeatures):
            values = _values_on_device(device, features, dataset.rows)
            device.sweep(_bin_values, self.n_rows * self.n_features, values, self)
        else:
            _stream(device, features, dataset.rows, self, n_threads)


def find_binning(device: Device, dataset: Dataset, max_bins: int, n_threads: int) -> Binning:
    """The CPU's edges, from the same sample of rows."""
    features: Any = dataset.features
    n_levels, threads = dataset.n_levels, (n_threads, _MOST_SORTERS)
    if not isinstance(features, GpuFeatures):
        return Binning(find_edges(features, dataset.rows, n_levels, max_bins, *threads), n_levels)
    values = _values_on_device(device, features, sample_rows(features.n_rows, dataset.rows))
    most_columns = min(_SAMPLED_COLUMNS, features.n_features)
    sample = _Sample(values=device.pinned(values.n_rows * most_columns, np.float64))
    edges = []
    for first in range(0, features.n_features, most_columns):
        own_levels = n_levels[first : first + most_columns]
        values.start = features.matrix.address + first * values.column_stride
        values.n_columns = len(own_levels)
        size = values.n_rows * values.n_columns
        device.sweep(_copy_values, size, values, sample)
        device.wait()
        sampled = Features([sample.values[:size].reshape(values.n_rows, -1)], values.n_rows)
        edges += find_edges(sampled, None, own_levels, max_bins, *threads)
    return Binning(edges, n_levels)


def _values_on_device(device: Device, features: GpuFeatures, rows: NDArray[Any] | None) -> _Values:
    matrix = features.matrix
    values = _Values(start=matrix.address, item_size=matrix.dtype.itemsize)
    values.row_stride, values.column_stride = matrix.strides
    values.rows = device.upload(features.matrix_rows(rows))
    values.n_rows, values.n_columns = len(values.rows) or features.n_rows, features.n_features
    return values


def _stream(
    device: Device, features: Features, rows: NDArray[Any] | None, bins: GpuBins, n_threads: int
) -> None:
    """Threads copy pieces to pinned memory, from which the GPU bins them."""
    pieces, first_feature = [], 0
    for block in features.blocks:
        height = max(_STAGE_BYTES // block[0].nbytes, 1)
        for start in range(0, bins.n_rows, height):
            pieces.append((block, first_feature, start, min(start + height, bins.n_rows)))
        first_feature += block.shape[1]
    n_stages = min(n_threads, _MOST_STAGES, len(pieces))
    n_words = max(block[0].nbytes * (stop - start) for block, _, start, stop in pieces) // 8 + 1
    stages = device.pinned(n_stages * n_words, np.float64).reshape(n_stages, -1)

    def send(stage: int) -> None:
        device.make_current()
        for block, first_feature, start, stop in pieces[stage::n_stages]:
            piece = block[start:stop] if rows is None else block[rows[start:stop]]
            staged = np.ndarray(piece.shape, piece.dtype, stages[stage])
            staged[:] = piece
            values = _Values(start=staged.ctypes.data, item_size=staged.itemsize)
            values.row_stride, values.column_stride = staged.strides
            values.n_rows, values.n_columns = staged.shape
            values.first_row, values.first_feature = start, first_feature
            device.sweep(_bin_values, staged.size, values, bins)
            device.wait()

    with ThreadPoolExecutor(n_stages) as pool:
        list(pool.map(send, range(n_stages)))


@inline
def _value_at(values: _Values, row: int, column: int) -> float:
    source_row = values.rows[row] if len(values.rows) else row
    address = values.start + source_row * values.row_stride + column * values.column_stride
    if values.item_size == 4:
        return span_at(address, np.float32, 1)[0]
    return span_at(address, np.float64, 1)[0]


@gpu_kernel(256)
def _copy_values(values: _Values, sample: _Sample) -> None:
    for index in range(grid_thread(), values.n_rows * values.n_columns, grid_size()):
        row, column = index // values.n_columns, index % values.n_columns
        sample.values[index] = _value_at(values, row, column)


@gpu_kernel(256)
def _bin_values(values: _Values, bins: GpuBins) -> None:
    for index in range(grid_thread(), values.n_rows * values.n_columns, grid_size()):
        row = index // values.n_columns
        column = index - row * values.n_columns
        value, feature = _value_at(values, row, column), values.first_feature + column
        edges, n_below = bins.tables[feature * TABLE_SIZE :], 0
        for halving in range(8):
            step = 128 >> halving
            n_below += step if edges[n_below + step - 1] < value else 0
        own = (n_below + (value == value)) & 255
        bins.by_row[(values.first_row + row) * bins.row_stride + feature] = own
        if own == MISSING_BIN and not bins.has_missing[feature]:
            bins.has_missing[feature] = True
