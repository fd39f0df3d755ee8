"""Leaf values by a Newton step on the true gradients, and the weight of each node."""

import numpy as np

from stagewise.boost.settings import Settings
from stagewise.grow.gain import leaf_value, shrink
from stagewise.grow.gradients import Gradients
from stagewise.grow.tree import BIN_SET_BYTES, GrowingTree, count_leaves
from stagewise.runtime.kernels import inline, kernel
from stagewise.runtime.maths import nearest_integer
from stagewise.runtime.spans import F32, F64, I32, I64, Bools, aligned_zeros
from stagewise.runtime.structs import Struct, Task
from stagewise.runtime.threads import SUM_BLOCK, Team, run_threads, share
from stagewise.runtime.vector_memory import load, load_within, store
from stagewise.runtime.vectors import (
    Lanes,
    convert,
    interleave,
    lane_numbers,
    maximum,
    minimum,
    splat,
)

# Sums are taken as integers of this range, so that they do not depend on the order of the rows.
_RANGE = 2.0**50
_BLOCK = 256
COLUMNS, _PADDED = 3, 4
# Neighbouring rows add to different copies of a leaf's sums, so that neither waits for the other.
_MOST_COPIES, _COPIED_LEAVES = 8, 512


class LeafRule(Struct):
    learning_rate: float
    l1: float
    l2: float
    max_step: float
    has_missing: Bools  # by feature, among the training rows

    def __init__(self, settings: Settings, max_step: float, has_missing: Bools) -> None:
        self.learning_rate, self.max_step = settings.learning_rate, max_step
        self.l1, self.l2 = settings.l1_regularization, settings.l2_regularization
        self.has_missing = has_missing


@inline
def newton_step(rule: LeafRule, gradient: float, hessian: float) -> float:
    step = rule.learning_rate * leaf_value(shrink(gradient, rule.l1), hessian + rule.l2)
    return minimum(maximum(step, -rule.max_step), rule.max_step)


@kernel
def set_leaves(rule: LeafRule, tree: GrowingTree, sums: F64) -> None:
    """`sums` has for each slot the gradient of each output, the hessian and the weight."""
    width = tree.width
    for index in range(tree.n_nodes - 1, -1, -1):
        node = tree.nodes[index]
        if node.left:
            left, right = tree.nodes[node.left].weight, tree.nodes[node.left + 1].weight
            node.weight = left + right
            if not rule.has_missing[node.feature]:
                node.missing_left = left >= right
                first_bins = tree.bin_sets[index * BIN_SET_BYTES :]
                first_bins[0] = first_bins[0] & ~1 | (left < right)
            continue
        own = sums[node.slot * (width + 2) :]
        node.weight = own[width + 1]
        for output in range(width):
            step = newton_step(rule, own[output], own[width])
            tree.values[node.slot * width + output] = step


class LeafSolver(Struct):
    """Sums the gradient, the hessian and the weight in each leaf of a tree with one output."""

    tree: GrowingTree
    slots: I32
    rule: LeafRule
    gradients: Gradients
    tallies: I64  # by thread, then by slot, then by copy, then by column
    thread_stride: int
    block: I64  # by thread, then by row, then by column
    totals: I64  # by slot, then by column
    sums: F64
    add_rows: Task

    def __init__(self, tree: GrowingTree, slots: I32, rule: LeafRule, team: Team) -> None:
        super().__init__(
            tree=tree, slots=slots, rule=rule, sums=np.zeros(tree.max_leaves * COLUMNS)
        )
        self.totals = np.zeros(len(self.sums), np.int64)
        self.thread_stride = (max(tree.max_leaves, _COPIED_LEAVES) * _PADDED + 31) // 16 * 16
        self.tallies = aligned_zeros(team.size * self.thread_stride, np.int64)
        self.block = aligned_zeros(team.size * _PADDED * _BLOCK, np.int64)
        self.add_rows = _add_rows.bind(self)

    def solve(self, gradients: Gradients) -> F64:
        """Set the leaves by the rows' current slots in all processes, and return their sums."""
        self.gradients = gradients
        _add_up(self)
        if not gradients.spread.is_alone:
            gradients.spread.collective.add(self.totals[: count_leaves(self.tree) * COLUMNS])
            _set_from_totals(self)
        return self.sums


@kernel
def sum_scale(gradients: Gradients, column: int) -> float:
    if column == 0:
        return _RANGE / gradients.gradient_bound
    return _RANGE / (gradients.hessian_bound if column == 1 else gradients.weight_bound)


@inline
def _count_copies(tree: GrowingTree) -> int:
    n_copies = _MOST_COPIES
    while n_copies > 1 and n_copies * count_leaves(tree) > _COPIED_LEAVES:
        n_copies //= 2
    return n_copies


@inline
def _in_units(values: F32, row: int, scale: float) -> Lanes:
    return nearest_integer(convert(load_within(values, row, 8), np.float64) * scale)


@kernel
def _add_rows(leaves: LeafSolver, thread: int) -> None:
    """A row's three integers lie side by side, so that one addition takes them to its leaf.

    The fourth is where that lies among the tallies.
    """
    gradients, n_copies = leaves.gradients, _count_copies(leaves.tree)
    tallies, block = (
        leaves.tallies[thread * leaves.thread_stride :],
        leaves.block[thread * _PADDED * _BLOCK :],
    )
    gradient_scale, hessian_scale = sum_scale(gradients, 0), sum_scale(gradients, 1)
    weight_scale = sum_scale(gradients, 2)
    weight = splat(weight_scale, np.int64, 8)
    copies = (lane_numbers(np.int32, 8) & n_copies - 1) * _PADDED
    first, stop = share(gradients.n_rows, thread, gradients.n_threads, SUM_BLOCK)
    for start in range(first, stop, _BLOCK):
        slots = leaves.slots[start : start + _BLOCK]
        for row in range(0, len(slots), 8):
            gradient = _in_units(gradients.gradient, start + row, gradient_scale)
            hessian = _in_units(gradients.hessian, start + row, hessian_scale)
            if len(gradients.weight):
                weight = _in_units(gradients.weight, start + row, weight_scale)
            places = convert(load_within(slots, row, 8) * (n_copies * _PADDED) + copies, np.int64)
            both = interleave(interleave(gradient, weight), interleave(hessian, places))
            store(block, row * _PADDED, both)
        for row in range(len(slots)):
            own = block[row * _PADDED :]
            store(tallies, own[3], load(tallies, own[3], _PADDED) + load(own, 0, _PADDED))


@kernel
def _add_up(leaves: LeafSolver) -> None:
    run_threads(leaves.gradients.team, leaves.add_rows, leaves.gradients.n_threads)
    n_copies = _count_copies(leaves.tree)
    for slot in range(count_leaves(leaves.tree)):
        total = splat(0, np.int64, _PADDED)
        for thread in range(leaves.gradients.n_threads):
            for copy in range(slot * n_copies, (slot + 1) * n_copies):
                at = thread * leaves.thread_stride + copy * _PADDED
                total += load(leaves.tallies, at, _PADDED)
                store(leaves.tallies, at, splat(0, np.int64, _PADDED))
        for column in range(COLUMNS):
            leaves.totals[slot * COLUMNS + column] = total[column]
    _set_from_totals(leaves)


@kernel
def _set_from_totals(leaves: LeafSolver) -> None:
    for column in range(COLUMNS):
        scale = sum_scale(leaves.gradients, column)
        for at in range(column, count_leaves(leaves.tree) * COLUMNS, COLUMNS):
            leaves.sums[at] = leaves.totals[at] / scale
    set_leaves(leaves.rule, leaves.tree, leaves.sums)
