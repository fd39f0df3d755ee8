"""The histograms that are kept, so that a larger child's is its parent's minus its sibling's."""

from typing import Any

import numpy as np

from stagewise.grow.tree import OBLIVIOUS, GrowingTree
from stagewise.runtime.kernels import inline, kernel
from stagewise.runtime.spans import I32, I64, aligned_zeros
from stagewise.runtime.structs import Struct

NOT_KEPT = -1
_MAX_BYTES = 2**28
# Past the size of a last-level cache, it is quicker to add a few rows again than to fetch cells.
_CACHED_BYTES = 2**24


class HistogramPool(Struct):
    cells: I64  # by plane, then by owner, then by place, then by feature
    plane_stride: int
    n_cells: I64  # by feature
    starts: I64  # of its cells in place 0
    strides: I64  # from one place to the next
    places: I32  # by node
    free: I32
    n_free: int
    least_rows: int  # for a histogram to be kept
    holds_levels: bool  # so that a level's split can be looked up in all its histograms

    def __init__(
        self,
        tree: GrowingTree,
        n_cells: I64,
        max_planes: int,
        owners: Any = 0,
        holds_levels: bool = True,
    ) -> None:
        """`owners` are the threads that use each feature, whose cells are then kept apart."""
        size, owners = int(n_cells.sum()), np.broadcast_to(owners, len(n_cells))
        n_places = max(2, min(tree.max_leaves + 1, _MAX_BYTES // (8 * size * max_planes)))
        self.holds_levels = holds_levels and tree.growth == OBLIVIOUS
        if self.holds_levels:
            n_places = tree.max_leaves + 1
        self.n_cells, self.plane_stride = n_cells, 0
        self.starts, self.strides = np.empty((2, len(n_cells)), np.int64)
        for owner in range(owners.max() + 1):
            own = n_cells[owners == owner]
            self.starts[owners == owner] = self.plane_stride + np.cumsum(own) - own
            self.strides[owners == owner] = own.sum()
            self.plane_stride += n_places * int(own.sum())
        self.cells = aligned_zeros(self.plane_stride * max_planes, np.int64)
        self.places, self.free = np.zeros(len(tree.nodes), np.int32), np.zeros(n_places, np.int32)
        self.least_rows = size // len(n_cells) if 8 * self.plane_stride > _CACHED_BYTES else 0


@inline
def count_cells(pool: HistogramPool, feature: int) -> int:
    return pool.n_cells[feature]


@inline
def cells_of(pool: HistogramPool, node: int, feature: int) -> I64:
    """The cells from the feature's first in plane 0."""
    return pool.cells[pool.starts[feature] + pool.places[node] * pool.strides[feature] :]


@kernel
def clear_pool(pool: HistogramPool) -> None:
    pool.n_free = len(pool.free)
    for index in range(pool.n_free):
        pool.free[index] = pool.n_free - 1 - index


@inline
def take_place(pool: HistogramPool, node: int) -> None:
    pool.n_free -= 1
    pool.places[node] = pool.free[pool.n_free]


@kernel
def give_up_place(pool: HistogramPool, node: int) -> None:
    if pool.places[node] != NOT_KEPT:
        pool.free[pool.n_free], pool.places[node] = pool.places[node], NOT_KEPT
        pool.n_free += 1
