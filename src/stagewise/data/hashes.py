"""A hash of each row's features, by which equal rows and equal tables are recognised."""

import numpy as np
from numpy.typing import NDArray

from stagewise.data.binning import FeatureReader
from stagewise.data.features import Features
from stagewise.runtime.kernels import inline, kernel
from stagewise.runtime.spans import I64, span_at
from stagewise.runtime.vectors import Lanes, reinterpret

_TILE_ROWS = 128  # which stay in the cache while one feature after another is read


def row_hashes(features: Features) -> NDArray[np.uint64]:
    """Zeros add nothing, so a table has the same hashes dense and sparse."""
    factors = np.random.default_rng(0).integers(2**62, size=features.n_features) * 2 + 1
    hashes, first = np.zeros(features.n_rows, np.int64), 0
    for batch, _ in features.batches():
        own = hashes[first : (first := first + batch.n_rows)]
        if not batch.is_sparse:
            _add_hashes(FeatureReader(batch), factors, own)
            continue
        entries = batch.to_csr()
        terms = _bits(entries.data.astype(np.float64)) * factors[entries.indices]
        own[:] = np.diff(np.cumulative_sum(terms, include_initial=True)[entries.indptr])
    return hashes.view(np.uint64)


@inline
def _bits(values: Lanes) -> Lanes:
    bits = reinterpret(values + 0.0, np.int64)
    return bits ^ (bits >> 31) & 0x1_FFFF_FFFF


@kernel
def _add_hashes(reader: FeatureReader, factors: I64, hashes: I64) -> None:
    for first in range(0, len(hashes), _TILE_ROWS):
        tile = hashes[first : first + _TILE_ROWS]
        for feature in range(len(factors)):
            stride, size, factor = (
                reader.strides[feature],
                reader.item_sizes[feature],
                factors[feature],
            )
            address, extent = (
                reader.addresses[feature] + first * stride * size,
                len(tile) * stride + 1,
            )
            if size == 4:
                singles = span_at(address, np.float32, extent)
                for row in range(len(tile)):
                    tile[row] += _bits(np.float64(singles[row * stride])) * factor
            else:
                doubles = span_at(address, np.float64, extent)
                for row in range(len(tile)):
                    tile[row] += _bits(doubles[row * stride]) * factor
