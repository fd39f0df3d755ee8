"""The line search of the losses whose best step is a quantile of a leaf's residuals.

Threads sort their rows' residuals by leaf, keeping the rows' order, and then share out the leaves.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from stagewise.data.sums import rounding_shift
from stagewise.losses.rows import LeafRows
from stagewise.losses.selection import LANES, agreed_quantiles, select, weights_at
from stagewise.runtime.atomics import atomic_add
from stagewise.runtime.kernels import inline, kernel
from stagewise.runtime.spans import F32, F64, I32, I64, aligned_zeros
from stagewise.runtime.structs import Struct, Task
from stagewise.runtime.threads import SUM_BLOCK, Team, run_threads, share
from stagewise.runtime.vector_memory import load_within
from stagewise.runtime.vectors import lane_sum, maximum, minimum, splat, where


class LeafQuantiles(Struct):
    target: F64
    scores: F64
    weight: F32  # 0 for a row that is not in the sample; empty if all are 1
    slots: I32
    level: float
    reach: float  # the mean deviation from the quantile, clipped to this, is added to it
    weight_shift: float  # these make weights and weighted deviations summable
    pull_shift: float
    n_leaves: int
    team: Team
    n_threads: int
    cursors: I64  # by thread, then by leaf; one further leaf takes the rows that are left out
    thread_stride: int
    leaf_starts: I64
    next_leaf: I64
    residuals: F64  # by leaf
    residual_weights: F32
    spare: F64
    spare_weights: F32
    steps: F64
    pulls: F64  # each leaf's weighted deviation and its weight

    def __init__(self, leaves: LeafRows, level: float) -> None:
        rows = leaves.rows
        super().__init__(target=rows.target, scores=rows.scores, team=rows.team, level=level)
        self.weight, self.slots, self.n_threads = leaves.weight, leaves.slots, rows.n_threads
        self.thread_stride = leaves.max_leaves // 16 * 16 + 32
        self.cursors = aligned_zeros(rows.n_threads * self.thread_stride, np.int64)
        self.leaf_starts = np.zeros(leaves.max_leaves + 1, np.int64)
        self.next_leaf, self.steps = np.zeros(1, np.int64), np.zeros(leaves.max_leaves)
        self.residuals, self.spare = np.empty((2, rows.n_rows))
        self.residual_weights, self.spare_weights = np.empty((2, len(self.weight)), np.float32)
        self.pulls, self._spread = np.zeros(2 * leaves.max_leaves), rows.spread
        self._tasks: list[Any] = [task.bind(self) for task in (_count, _scatter, _solve)]

    def __call__(self, gradients: NDArray[Any], hessians: NDArray[Any]) -> NDArray[Any]:
        """The hessians are the leaves' weights."""
        self.n_leaves = n_leaves = len(gradients)
        weight = float(hessians.sum())
        self.weight_shift, self.pull_shift = map(rounding_shift, (weight, weight * self.reach))
        _search(self, *self._tasks)
        starts, steps = self.leaf_starts[: n_leaves + 1], self.steps[:n_leaves]
        kept = self.residuals[: starts[-1]], self.residual_weights[: starts[-1]]
        steps[:] = agreed_quantiles(
            steps, *kept, starts[1:] - starts[:-1], self.level, self._spread
        )
        if self.reach > 0:
            self.next_leaf[0] = 0
            run_threads(self.team, _pull.bind(self), self.n_threads)
            pulls, weights = self._spread.sum(self.pulls[: 2 * n_leaves]).reshape(-1, 2).T
            steps += pulls / np.where(weights > 0, weights, 1)
        return steps


@kernel
def _search(search: LeafQuantiles, count: Task, scatter: Task, solve: Task) -> None:
    run_threads(search.team, count, search.n_threads)
    position = 0
    for leaf in range(search.n_leaves + 1):
        search.leaf_starts[leaf] = position
        for index in range(leaf, len(search.cursors), search.thread_stride):
            search.cursors[index], position = position, position + search.cursors[index]
    run_threads(search.team, scatter, search.n_threads)
    search.next_leaf[0] = 0
    run_threads(search.team, solve, search.n_threads)


@inline
def _leaf_of(search: LeafQuantiles, row: int, left_out: int) -> int:
    slot = search.slots[row]
    return where(search.weight[row] > 0, slot, left_out) if len(search.weight) else slot


@kernel
def _count(search: LeafQuantiles, thread: int) -> None:
    counts, n_leaves = search.cursors[thread * search.thread_stride :], search.n_leaves
    for leaf in range(n_leaves + 1):
        counts[leaf] = 0
    first, stop = share(len(search.scores), thread, search.n_threads, SUM_BLOCK)
    for row in range(first, stop):
        counts[_leaf_of(search, row, n_leaves)] += 1


@kernel
def _scatter(search: LeafQuantiles, thread: int) -> None:
    cursors, n_leaves = search.cursors[thread * search.thread_stride :], search.n_leaves
    first, stop = share(len(search.scores), thread, search.n_threads, SUM_BLOCK)
    for row in range(first, stop):
        leaf = _leaf_of(search, row, n_leaves)
        position = cursors[leaf]
        cursors[leaf] = position + 1
        search.residuals[position] = search.target[row] - search.scores[row]
        if len(search.weight):
            shifted = search.weight[row] + search.weight_shift
            search.residual_weights[position] = shifted - search.weight_shift


@kernel
def _solve(search: LeafQuantiles, thread: int) -> None:
    while True:
        leaf = atomic_add(search.next_leaf, 0, 1)
        if leaf >= search.n_leaves:
            return
        start, stop = search.leaf_starts[leaf], search.leaf_starts[leaf + 1]
        first_weight, search.steps[leaf] = minimum(start, len(search.weight)), 0.0
        if stop > start:
            search.steps[leaf] += select(
                search.residuals[start:stop],
                search.residual_weights[first_weight:stop],
                search.level,
                search.spare[start:],
                search.spare_weights[first_weight:stop],
            )


@kernel
def _pull(search: LeafQuantiles, thread: int) -> None:
    reach, shift = search.reach, search.pull_shift
    while True:
        leaf = atomic_add(search.next_leaf, 0, 1)
        if leaf >= search.n_leaves:
            return
        start, stop = search.leaf_starts[leaf], search.leaf_starts[leaf + 1]
        residuals, step = search.residuals[start:stop], search.steps[leaf]
        weights = search.residual_weights[minimum(start, len(search.weight)) : stop]
        pull = total = splat(0, np.float64, LANES)
        for index in range(0, stop - start, LANES):
            weight = weights_at(residuals, weights, index)
            deviation = load_within(residuals, index, LANES) - step
            pull += weight * minimum(maximum(deviation, -reach), reach) + shift - shift
            total += weight
        search.pulls[2 * leaf], search.pulls[2 * leaf + 1] = lane_sum(pull), lane_sum(total)
