"""Feature values to one-byte bins. Bin 0 holds the missing values."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stagewise.data.features import Features, dense
from stagewise.runtime.kernels import inline, kernel
from stagewise.runtime.spans import F64, I64, U8, aligned_zeros, span_at
from stagewise.runtime.structs import Struct
from stagewise.runtime.vector_memory import load
from stagewise.runtime.vectors import count_ones, mask_bits

MISSING_BIN = 0
MAX_BINS = 255

# A search table is 256 edges in 16 groups, and then the last edge of each group.
_GROUP = 16
_EDGES = 256
TABLE_SIZE = _EDGES + _GROUP


class FeatureReader(Struct):
    """Lets kernels read features where they lie. Sparse ones are written out: pass few rows."""

    addresses: I64
    strides: I64  # in items
    item_sizes: I64
    n_rows: int

    def __init__(self, features: Features) -> None:
        self._blocks = [
            block if block.strides[0] >= 0 and block.flags.aligned else block.copy()
            for block in map(dense, features.blocks)
        ]
        layouts = [(own.ctypes.data, *own.strides, own.itemsize) for own in self._blocks]
        starts, widths = features.block_starts[:-1], np.diff(features.block_starts)
        first, down, across, sizes = np.array(layouts, np.int64).reshape(-1, 4).T.repeat(widths, 1)
        self.addresses = first + (np.arange(features.n_features) - starts.repeat(widths)) * across
        self.strides, self.item_sizes = down // sizes, sizes
        self.n_rows = features.n_rows


@kernel
def read_values(reader: FeatureReader, feature: int, rows: I64, values: F64) -> None:
    address, stride = reader.addresses[feature], reader.strides[feature]
    extent = (reader.n_rows - 1) * stride + 1
    if reader.item_sizes[feature] == 4:
        singles = span_at(address, np.float32, extent)
        for index in range(len(rows)):
            values[index] = singles[rows[index] * stride]
    else:
        doubles = span_at(address, np.float64, extent)
        for index in range(len(rows)):
            values[index] = doubles[rows[index] * stride]


def level_edges(n_levels: int) -> NDArray[Any]:
    """Edges that put code c in bin c + 1. Past 255 levels the byte wraps to the missing bin."""
    return np.arange(min(n_levels - 1, MAX_BINS)) + 0.5


def search_tables(edges: Sequence[NDArray[Any]]) -> NDArray[np.float64]:
    """One row for each ascending list of edges. Bin b holds the values up to `row[b - 1]`."""
    tables = aligned_zeros(len(edges) * TABLE_SIZE, np.float64).reshape(-1, TABLE_SIZE)
    tables[:] = np.inf
    for table, own in zip(tables, edges, strict=True):
        table[: len(own)] = own
    tables[:, _EDGES:] = tables[:, _GROUP - 1 : _EDGES : _GROUP]
    return tables


@inline
def _count_below(table: F64, start: int, value: float) -> int:
    return count_ones(mask_bits(load(table, start, _GROUP) < value))


@kernel
def bin_values(table: F64, values: F64, bins: U8) -> None:
    for index in range(len(values)):
        value = values[index]
        start = _count_below(table, _EDGES, value) * _GROUP
        # No edge is below NaN, and NaN alone differs from itself.
        bins[index] = start + _count_below(table, start, value) + (value == value)
