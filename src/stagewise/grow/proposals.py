"""Bin edges at the quantiles of each feature, where a row counts by its hessian.

Rows are sorted once, in blocks whose hessians fit the second cache. Each proposal summarises the
blocks, and merges their summaries pair by pair.
"""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stagewise.data.binning import level_edges
from stagewise.data.edges import cut_distinct
from stagewise.data.features import Features
from stagewise.data.sketch import POINT, Points, least_up_to, merge, most_below, prune, summarize
from stagewise.grow.presorted import ascending_order
from stagewise.runtime.kernels import inline, kernel
from stagewise.runtime.spans import F32, F64, I64, U16
from stagewise.runtime.structs import Struct, Structs
from stagewise.runtime.threads import Team, run_threads
from stagewise.runtime.vectors import maximum

_BLOCK = 2**16
# With B blocks, the rank of an edge is within (1 + log₂ B) / 8 bins of where it is thought to be.
_POINTS_PER_BIN = 8
_RANK_RANGE = 2.0**40


class _Thread(Struct):
    """What one thread works with."""

    weights: F32
    summaries: Points  # by block
    sizes: I64  # by block
    merged: Points
    values: F64
    ends: I64


class Proposals(Struct):
    n_rows: int
    n_blocks: int
    ordered: F64  # by numeric feature, then by block: the values that are present, ascending
    order: U16  # the row of each of those values, within its block
    n_present: I64  # by numeric feature, then by block
    n_distinct: I64
    room: int  # for the points of one summary
    hessian: F32
    threads: Structs[_Thread]
    max_bins: int
    edges: F64  # by numeric feature
    n_edges: I64

    def __init__(
        self,
        features: Features,
        rows: NDArray[np.int32] | None,
        n_levels: NDArray[Any],
        max_bins: int,
        team: Team,
    ) -> None:
        self._n_levels, self._team = n_levels, team
        self.n_rows = features.n_rows if rows is None else len(rows)
        self.n_blocks = n_blocks = -(-self.n_rows // _BLOCK)
        self.max_bins, self.room = max_bins, _POINTS_PER_BIN * max_bins + 1
        columns = [own for own, n in zip(features.columns(), n_levels, strict=True) if not n]
        self.ordered = np.empty((len(columns), self.n_rows))
        self.order = np.empty(self.ordered.shape, np.uint16)
        self.n_present, self.n_distinct = np.empty((2, len(columns), n_blocks), np.int64)
        with ThreadPoolExecutor(team.size) as pool:
            list(pool.map(lambda at: self._sort(at, columns[at], rows), range(len(columns))))
        self.edges = np.full((len(columns), max_bins), np.inf)
        self.n_edges = np.clip(self.n_distinct.sum(axis=1), 1, max_bins) - 1
        self.threads = Structs(
            _Thread(
                weights=np.empty(min(self.n_rows, _BLOCK), np.float32),
                summaries=np.empty(n_blocks * self.room, POINT),
                sizes=np.empty(n_blocks, np.int64),
                merged=np.empty(2 * self.room, POINT),
                values=np.empty(self.room),
                ends=np.zeros(self.room + 1, np.int64),
            )
            for _ in range(team.threads_for(len(columns), 1))
        )

    def _sort(self, feature: int, column: NDArray[Any], rows: NDArray[np.int32] | None) -> None:
        for block, start in enumerate(range(0, self.n_rows, _BLOCK)):
            some = slice(start, start + _BLOCK)
            values = np.ascontiguousarray(column[some if rows is None else rows[some]])
            order = ascending_order(values)
            ordered, stop = values[order], start + len(order)
            self.order[feature, start:stop], self.ordered[feature, start:stop] = order, ordered
            self.n_present[feature, block] = len(order)
            self.n_distinct[feature, block] = np.count_nonzero(ordered[1:] != ordered[:-1]) + 1

    def all_edges(self) -> list[NDArray[Any]]:
        """For each feature. Before any proposal, as many infinities as it can ever get edges."""
        numeric = (own[:count] for own, count in zip(self.edges, self.n_edges, strict=True))
        return [level_edges(n) if n else next(numeric) for n in self._n_levels]

    def propose(self, hessian: F32) -> list[NDArray[Any]]:
        self.hessian = hessian
        run_threads(self._team, _propose.bind(self), len(self.threads))
        return self.all_edges()


@inline
def _summary(proposals: Proposals, thread: _Thread, block: int) -> Points:
    return thread.summaries[block * proposals.room : (block + 1) * proposals.room]


@kernel
def _propose(proposals: Proposals, thread_number: int) -> None:
    thread = proposals.threads[thread_number]
    n_blocks, sizes = proposals.n_blocks, thread.sizes
    for feature in range(thread_number, len(proposals.n_edges), len(proposals.threads)):
        for block in range(n_blocks):
            sizes[block] = _summarize_block(proposals, thread, feature, block)
        distance = 1
        while distance < n_blocks:
            for block in range(0, n_blocks - distance, 2 * distance):
                own, other = _summary(proposals, thread, block), block + distance
                theirs = _summary(proposals, thread, other)[: sizes[other]]
                n_merged = merge(own[: sizes[block]], theirs, thread.merged)
                sizes[block] = prune(thread.merged[:n_merged], own)
            distance *= 2
        edges = proposals.edges[feature * proposals.max_bins :][: proposals.max_bins]
        proposals.n_edges[feature] = _cut_summary(thread, thread.summaries[: sizes[0]], edges)


@kernel
def _summarize_block(proposals: Proposals, thread: _Thread, feature: int, block: int) -> int:
    start, at = feature * proposals.n_rows + block * _BLOCK, feature * proposals.n_blocks + block
    order, hessian = proposals.order[start:], proposals.hessian[block * _BLOCK :]
    weights = thread.weights[: proposals.n_present[at]]
    for index in range(len(weights)):
        weights[index] = hessian[order[index]]
    ordered = proposals.ordered[start : start + len(weights)]
    return summarize(ordered, weights, proposals.n_distinct[at], _summary(proposals, thread, block))


@kernel
def _cut_summary(thread: _Thread, summary: Points, edges: F64) -> int:
    """Each point stands for the weight up to the middle of the gap on either side."""
    if len(summary) == 0:
        return 0
    last = len(summary) - 1
    scale = _RANK_RANGE / maximum(summary[last].up_to, 1e-200)
    for index in range(len(summary)):
        rank = summary[last].up_to
        if index < last:
            rank = 0.5 * (least_up_to(summary, index) + most_below(summary, index + 1))
        thread.values[index] = summary[index].value
        thread.ends[index + 1] = maximum(int(rank * scale), thread.ends[index])
    return cut_distinct(thread.values[: len(summary)], thread.ends, edges)
