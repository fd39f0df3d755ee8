"""Exact path-dependent tree SHAP, for a vector of rows at a time.

On the path to a leaf of value v, let z be the share of training weight that follows the splits on
one feature, and o be 1 if the row follows them, else 0. With f(t) = z(1 - t) + ot for each feature,
the leaf gives a feature the Shapley value

    ∫ v · Πf(t) · g(t) dt  over 0 < t < 1,  where g(t) = (o - z) / f(t) is that feature's own.

The integrand is a polynomial, so a few points integrate it exactly. The products are carried down
the tree, and their sums over leaves back up, where each edge credits its feature with the change
that it makes to g. The work is then linear in the nodes.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from stagewise.data.binning import FeatureReader
from stagewise.data.features import Features
from stagewise.explain.tour import Tour
from stagewise.model.threads import claim_rows, run_batch, threads_for
from stagewise.model.walk import Paths, in_left_set
from stagewise.model.walk_batch import read_slots
from stagewise.runtime.kernels import Kernel, inline, kernel
from stagewise.runtime.spans import F64, I64, aligned_zeros
from stagewise.runtime.structs import Struct
from stagewise.runtime.vector_memory import load, store
from stagewise.runtime.vectors import Lanes, lane_numbers, mask_bits, multiply_add, splat, where

_FEW_ROWS, _MANY_ROWS = 8, 32  # in a block; the short one takes a little over half as long
EDGE_NANOSECONDS = 1.0  # for one row


class _Batch(Struct):
    tour: Tour
    reader: FeatureReader
    next_row: I64
    n_threads: int
    n_levels: int
    share_start: I64  # the columns that each feature counts for
    share_column: I64
    share: F64
    n_columns: int
    shap: F64
    rows: I64  # this and the next ones hold a part for each thread
    values: F64
    slots: F64
    stack: I64
    products: F64
    inverses: F64
    credits: F64

    def __init__(self, tour: Tour, shares: sparse.csr_array, block: int, n_threads: int) -> None:
        paths, n_levels = tour.paths, tour.most_depth + 1

        def scratch(n_vectors: int, dtype: Any = np.float64) -> NDArray[Any]:
            return aligned_zeros(n_threads * n_vectors * block, dtype)

        super().__init__(
            tour=tour,
            next_row=np.zeros(1, np.int64),
            n_threads=n_threads,
            n_levels=n_levels,
            share_start=shares.indptr.astype(np.int64),
            share_column=shares.indices.astype(np.int64),
            share=shares.data,
            n_columns=shares.shape[1],
            rows=scratch(1, np.int64),
            values=scratch(1),
            slots=scratch(2 * len(paths.used)),
            stack=scratch(3 * n_levels // block + 1, np.int64),
            products=scratch(2 * n_levels * tour.most_points),
            inverses=scratch(n_levels * tour.most_points // block + 2),
            credits=scratch(len(paths.base) * len(paths.used)),
        )


class TreeShap:
    """`shares`, of shape (features, columns), hands the features' values to the user's columns."""

    def __init__(self, tour: Tour, shares: sparse.csr_array) -> None:
        self.tour, self._shares = tour, shares
        # Setting up a batch takes as long as explaining a few rows, so short ones are kept.
        self._idle: list[tuple[_Batch, NDArray[np.float64]]] = []

    def add_values(self, features: Features, shap: NDArray[Any], n_threads: int) -> None:
        """`shap` is (rows, columns, outputs), and the features are dense."""
        if features.n_rows <= _FEW_ROWS:
            self._add_few(features, shap)
            return
        work = features.n_rows * len(self.tour.edges) * self.tour.paths.width * EDGE_NANOSECONDS
        n_used = min(threads_for(work, n_threads), features.n_rows // _MANY_ROWS + 1)
        batch = _Batch(self.tour, self._shares, _MANY_ROWS, n_used)
        batch.reader, batch.shap = FeatureReader(features), shap
        run_batch(_explain_many_rows, batch, n_used)

    def _add_few(self, features: Features, shap: NDArray[Any]) -> None:
        try:
            batch, rows = self._idle.pop()
        except IndexError:
            batch = _Batch(self.tour, self._shares, _FEW_ROWS, 1)
            rows = np.zeros((_FEW_ROWS, features.n_features))
            batch.reader = FeatureReader(Features([rows], _FEW_ROWS))
        np.concatenate(features.blocks, axis=1, out=rows[: features.n_rows])
        batch.shap, batch.reader.n_rows, batch.next_row[0] = shap, features.n_rows, 0
        _explain_few_rows(batch, 0)
        del vars(batch)["shap"]  # idle scratch keeps no caller's array alive
        self._idle.append((batch, rows))


def _explaining_kernel(block: int) -> Kernel[Any, None]:
    """For vectors of so many rows, which must be a constant."""

    @inline
    def is_set(bits: int) -> Lanes:
        return (splat(1, np.int64, block) << lane_numbers(np.int64, block)) & bits != 0

    @inline
    def rows_going_left(paths: Paths, index: int, slots: F64) -> int:
        split = paths.splits[index]
        if split.n_codes == 0:
            return mask_bits(load(slots, split.slot * block, block) <= split.threshold)
        bits = 0
        for row in range(block):
            bits |= in_left_set(paths.words, split, slots[split.slot * block + row]) << row
        return bits

    @inline
    def explain_tree(batch: _Batch, thread: int, tree: int, column: int, credits: F64) -> None:
        tour, paths, n_levels = batch.tour, batch.tour.paths, batch.n_levels
        edges = tour.edges[tour.tree_start[tree] : tour.tree_start[tree + 1]]
        n_points = tour.n_points[tree]
        points, weights = (
            tour.points[tour.point_start[tree] :],
            tour.point_weights[tour.point_start[tree] :],
        )
        slots = batch.slots[thread * len(batch.slots) // batch.n_threads :]
        # For each depth: the edge, the rows with o = 1 for its feature, and those that went left.
        path = batch.stack[thread * len(batch.stack) // batch.n_threads :]
        following, went_left = path[n_levels:], path[2 * n_levels :]
        level = n_points * block
        products = batch.products[thread * len(batch.products) // batch.n_threads :]
        sums = products[n_levels * level :]
        # 1 / f(t) for o = 1, by depth and point: dividing anew would take longer than all the rest.
        inverses = batch.inverses[thread * len(batch.inverses) // batch.n_threads :]
        stray_ratios = tour.stray_ratios[tour.point_start[tree] :]
        path[0], following[0] = 0, (1 << block) - 1
        for point in range(n_points):
            inverses[point] = 1.0
            store(products, point * block, splat(weights[point], np.float64, block))
            store(sums, point * block, splat(0.0, np.float64, block))

        for index in range(1, len(edges)):
            edge = edges[index]
            depth = edge.depth
            if edge.is_left:
                went_left[depth] = rows_going_left(paths, edge.split, slots)
            path[depth] = index
            following[depth] = following[edge.earlier] & (went_left[depth] ^ (edge.is_left - 1))
            followed, follows = (
                is_set(following[edge.earlier]),
                is_set(following[depth]),
            )
            value = paths.value[edge.leaf * paths.width + column] if edge.leaf >= 0 else 0.0
            for point in range(n_points):
                t, at = points[point], depth * level + point * block
                scale = inverses[edge.earlier * n_points + point]
                inverses[depth * n_points + point] = 1 / (edge.cover * (1 - t) + t)
                strayed = edge.cover * (1 - t) * scale
                factor = where(follows, strayed + t * scale, where(followed, strayed, edge.share))
                product = load(products, at - level, block) * factor
                store(products, at, product)
                store(sums, at, product * value)

            next_depth = edges[index + 1].depth if index + 1 < len(edges) else 1
            for closing in range(depth, next_depth - 1, -1):
                edge = edges[path[closing]]
                before = edges[path[edge.earlier]].cover
                followed, follows = (
                    is_set(following[edge.earlier]),
                    is_set(following[closing]),
                )
                if_follows = if_strays = splat(0.0, np.float64, block)
                for point in range(n_points):
                    at = closing * level + point * block
                    below = load(sums, at, block)
                    store(sums, at - level, load(sums, at - level, block) + below)
                    old = (1 - before) * inverses[edge.earlier * n_points + point]
                    new = (1 - edge.cover) * inverses[closing * n_points + point]
                    if_follows = multiply_add(below, new - old, if_follows)
                    if_strays = multiply_add(below, stray_ratios[point] - old, if_strays)
                own = (paths.splits[edge.split].slot >> 1) * block
                credit = where(follows, if_follows, where(followed, if_strays, 0.0))
                store(credits, own, load(credits, own, block) + credit)

    @inline
    def hand_out(batch: _Batch, credits: F64, start: int, n_rows: int) -> None:
        """Add the features' credits to their columns, and clear them."""
        n_used, n_outputs = len(batch.tour.paths.used), len(batch.tour.paths.base)
        for output in range(n_outputs):
            for place in range(n_used):
                own = credits[(output * n_used + place) * block :]
                starts = batch.share_start[batch.tour.paths.used[place] :]
                for entry in range(starts[0], starts[1]):
                    for row in range(n_rows):
                        cell = (start + row) * batch.n_columns + batch.share_column[entry]
                        batch.shap[cell * n_outputs + output] += batch.share[entry] * own[row]
                store(own, 0, splat(0.0, np.float64, block))

    @kernel
    def explain_blocks(batch: _Batch, thread: int) -> None:
        paths = batch.tour.paths
        slots = batch.slots[thread * len(batch.slots) // batch.n_threads :]
        credits = batch.credits[thread * len(batch.credits) // batch.n_threads :]
        rows, values = batch.rows[thread * block :], batch.values[thread * block :]
        while True:
            start, n_rows = claim_rows(batch.next_row, block, batch.reader.n_rows)
            if n_rows <= 0:
                return
            read_slots(batch.reader, paths.used, start, rows[:n_rows], values, slots, 1, block)
            for tree in range(len(paths.roots)):
                for column in range(paths.width):
                    output = paths.tree_output[tree] + column
                    own = credits[output * len(paths.used) * block :]
                    explain_tree(batch, thread, tree, column, own)
            hand_out(batch, credits, start, n_rows)

    return explain_blocks


_explain_few_rows, _explain_many_rows = map(_explaining_kernel, (_FEW_ROWS, _MANY_ROWS))
