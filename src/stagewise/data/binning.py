"""Feature values to one-byte bins. Bin 0 holds the missing values."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stagewise.data.features import Features, dense
from stagewise.runtime.kernels import inline, kernel, processor_has
from stagewise.runtime.small_tables import lookup_singles
from stagewise.runtime.spans import F32, F64, I64, U8, aligned_zeros, prefetch, span_at
from stagewise.runtime.structs import Struct
from stagewise.runtime.vector_memory import load, store
from stagewise.runtime.vectors import convert, count_ones, mask_bits, splat, where

MISSING_BIN = 0
MAX_BINS = 255

# A search table is 256 edges in 16 groups, and then the last edge of each group.
_GROUP = 16
_EDGES = 256
TABLE_SIZE = _EDGES + _GROUP
TREE_SIZE = _EDGES
_HAS_LOOKUP = processor_has("avx512f")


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
        _copy_rows(span_at(address, np.float32, extent), stride, rows, values, feature)
    else:
        _copy_rows(span_at(address, np.float64, extent), stride, rows, values, feature)


@inline
def _copy_rows(column: Any, stride: int, rows: I64, values: F64, feature: int) -> None:
    # Features that share cache lines take turns to fetch those of the rows that follow.
    for index in range(feature & 7, len(rows), 8):
        prefetch(column, (rows[index] + len(rows)) * stride)
    for index in range(len(rows)):
        values[index] = column[rows[index] * stride]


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


def search_trees(tables: NDArray[np.float64]) -> NDArray[np.float32]:
    """The tables' edges, rounded, as binary trees: node n has the children 2n and 2n + 1."""
    nodes = np.arange(_EDGES)
    levels = np.frexp(nodes)[1]
    with np.errstate(over="ignore"):
        return tables.take((2 * nodes + 1 << 8 - levels) - _EDGES - 1, 1, mode="clip").astype(
            np.float32
        )


@kernel
def bin_values(table: F64, tree: F32, n_bins: int, values: F64, bins: U8) -> None:
    """64 values descend the tree at once. Where rounding hides a side, the table decides."""
    root = _EDGES
    while root * (n_bins - 1) > _EDGES:
        root >>= 1
    n_in_vectors = len(values) // 64 * 64 if _HAS_LOOKUP else 0
    for start in range(0, n_in_vectors, 64):
        own = convert(load(values, start, 64), np.float32)
        nodes, above = splat(root, np.int32, 64), splat(np.inf, np.float32, 64)
        first, count = root, 1
        while first < _EDGES:
            edges, part = lookup_singles(tree, first & -32, nodes), first + 32
            while part < first + count:
                edges = where(nodes >= part, lookup_singles(tree, part, nodes), edges)
                part += 32
            above = where(own > edges, above, edges)
            nodes = where(own > edges, nodes + nodes + 1, nodes + nodes)
            first, count = 2 * first, 2 * count
        store(bins, start, convert(where(own == own, nodes + 1, MISSING_BIN), np.uint8))
        if mask_bits(own == above):
            _bin_singly(table, values[start : start + 64], bins[start:])
    _bin_singly(table, values[n_in_vectors:], bins[n_in_vectors:])


@kernel
def _bin_singly(table: F64, values: F64, bins: U8) -> None:
    for index in range(len(values)):
        value = values[index]
        start = _count_below(table, _EDGES, value) * _GROUP
        # No edge is below NaN, and NaN alone differs from itself.
        bins[index] = start + _count_below(table, start, value) + (value == value)
