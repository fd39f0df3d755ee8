"""The workspace in which one thread grows a forest's trees."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stagewise.boost.leaves import LeafRule, set_leaves
from stagewise.boost.settings import Settings
from stagewise.grow.deep_bins import DeepBins
from stagewise.grow.deep_finder import DeepFinder, divide_rows, node_rows
from stagewise.grow.gradients import Gradients
from stagewise.grow.row_lists import RowLists, rows_of
from stagewise.grow.tree import GrowingTree, count_leaves
from stagewise.runtime.kernels import inline, kernel, perform
from stagewise.runtime.maths import nearest_integer
from stagewise.runtime.random import random_bits
from stagewise.runtime.spans import F64, I32, I64
from stagewise.runtime.structs import Struct
from stagewise.runtime.threads import Team
from stagewise.runtime.vector_memory import load, store, store_within
from stagewise.runtime.vectors import splat

# Out-of-bag values are summed as integers of this range, which is the same in any order.
_RANGE = 2.0**50


class Residuals(NamedTuple):
    """What every tree is fitted to."""

    base: NDArray[np.float64]
    values: NDArray[np.float64]  # by output, then by row; one output if rows have labels
    labels: NDArray[np.int32]  # the output that each row's value is for; or empty
    weight: NDArray[np.float64] | None


class ForestWorkspace(Struct):
    finder: DeepFinder
    rule: LeafRule
    residuals: F64
    weight_ends: F64  # the running share of the weight; empty if all weights are equal
    draw_weight: float
    n_draws: int
    counts: I32  # how often the tree in hand drew each row
    gradients: Gradients
    leaves: I32  # by slot: its node
    slots: I32  # by row
    leaf_sums: F64
    unseen: RowLists  # of the rows that it did not draw
    unseen_sums: I64  # by row, then by output: the values of the trees that did not draw it
    unseen_counts: I32
    scale: float  # of those sums

    def __init__(self, table: DeepBins, residuals: Residuals, settings: Settings) -> None:
        n_rows, width, team = table.n_rows, len(residuals.base), Team(1)
        self.base: NDArray[Any] = residuals.base
        self.outputs, self.residuals, self.draw_weight = range(1), residuals.values, 1.0
        if residuals.weight is not None:
            self.weight_ends = np.cumsum(residuals.weight) / residuals.weight.sum()
            self.draw_weight = float(residuals.weight.mean())
        self.n_draws = max(1, round(settings.subsample * n_rows))
        self.counts, self.unseen_counts, self.leaves, self.slots = np.zeros((4, n_rows), np.int32)
        gradient, weight = np.empty_like(self.residuals, np.float32), np.empty(n_rows, np.float32)
        self.gradients = Gradients(gradient, weight, weight, False, team)
        self.finder = DeepFinder(table, self.gradients, residuals.labels, width, settings)
        self.rule = LeafRule(settings, np.inf, table.has_missing)
        self.leaf_sums = np.empty(self.finder.tree.max_leaves * (width + 2))
        self.unseen = RowLists(self.finder.tree, n_rows, team)
        self.unseen.weight = np.empty(n_rows, np.float32)
        self.unseen_sums = np.zeros((n_rows, width), np.int64)
        self.scale = _RANGE / (np.abs(self.residuals).max() or 1.0)

    def update_gradients(self) -> float:
        return 0.0  # the scores stay at the base, so there is no loss to follow

    def sample_rows(self, key: int) -> None:
        _draw_bootstrap(self, key)

    def grow(self, output: int, key: int) -> GrowingTree:
        self.gradients.measure()
        return self.finder.grow(key)

    def solve_leaves(self, tree: GrowingTree, output: int) -> None:
        _solve_leaves(self, tree)

    def add_to_scores(self, tree: GrowingTree, output: int) -> None:
        _add_unseen(self, tree)

    def validation_loss(self) -> None:
        return None


@inline
def _row_at(space: ForestWorkspace, share: float) -> int:
    if not len(space.weight_ends):
        return int(share * len(space.counts))
    row, extent = 0, len(space.counts)
    while extent > 1:
        half = extent // 2
        row, extent = row + half * (space.weight_ends[row + half - 1] <= share), extent - half
    return row


@kernel
def _draw_bootstrap(space: ForestWorkspace, key: int) -> None:
    """Weights are chances of being drawn: as factors they would not move a leaf of one row."""
    counts, gradients, n_rows = space.counts, space.gradients, len(space.counts)
    for row in range(n_rows):
        counts[row] = 0
    for draw in range(space.n_draws):
        # 32 bits alone would favour some rows of a large table over others.
        bits = random_bits(key, draw) << 21 | random_bits(key ^ 0x5555_5555, draw) >> 11
        counts[_row_at(space, bits * 2.0**-53)] += 1
    for row in range(n_rows):
        gradients.weight[row] = counts[row] * space.draw_weight
        space.unseen.weight[row] = counts[row] == 0
    for start in range(0, len(space.residuals), n_rows):
        for row in range(n_rows):
            gradients.gradient[start + row] = -space.residuals[start + row] * gradients.weight[row]


@kernel
def _find_leaves(space: ForestWorkspace, partition: RowLists) -> None:
    """Note each row's slot, and put the rows back in order. No branch depends on a small leaf."""
    tree, by_position = partition.tree, partition.spare
    for index in range(tree.n_nodes):
        space.leaves[tree.nodes[index].slot] = index  # the leaf is the last node to hold its slot
    for slot in range(count_leaves(tree)):
        rows, n_rows = rows_of(partition, 0, space.leaves[slot])
        own = by_position[len(partition.rows) - len(rows) :][:n_rows]
        for start in range(0, n_rows | 1, 16):
            store_within(own, start, splat(slot, np.int32, 16))
    rows = node_rows(partition, 0)
    for position in range(len(rows)):
        space.slots[rows[position]] = by_position[position]
    perform(partition.start_shard, 0)


@kernel
def _solve_leaves(space: ForestWorkspace, tree: GrowingTree) -> None:
    """From the float64 residuals, so that a pure leaf has its rows' very target."""
    labels, n_rows, width = space.finder.node.labels, len(space.counts), tree.width
    for index in range(count_leaves(tree) * (width + 2)):
        space.leaf_sums[index] = 0.0
    _find_leaves(space, space.finder.partition)
    rows = node_rows(space.finder.partition, 0)
    for position in range(len(rows)):
        row = rows[position]
        sums = space.leaf_sums[space.slots[row] * (width + 2) :]
        weight, first = space.counts[row] * space.draw_weight, labels[row] if len(labels) else 0
        for output in range(space.gradients.width):
            sums[first + output] -= space.residuals[output * n_rows + row] * weight
        sums[width] = sums[width + 1] = sums[width] + weight
    set_leaves(space.rule, tree, space.leaf_sums)


@kernel
def _add_unseen(space: ForestWorkspace, tree: GrowingTree) -> None:
    divide_rows(space.finder, space.unseen, 0, tree.n_nodes)
    _find_leaves(space, space.unseen)
    rows, width, scale = node_rows(space.unseen, 0), tree.width, space.scale
    for position in range(len(rows)):
        row = rows[position]
        space.unseen_counts[row] += 1
        sums, values = space.unseen_sums[row * width :], tree.values[space.slots[row] * width :]
        for output in range(0, width - 7, 8):
            units = nearest_integer(load(values, output, 8) * scale)
            store(sums, output, load(sums, output, 8) + units)
        for output in range(width // 8 * 8, width):
            sums[output] += nearest_integer(values[output] * scale)
