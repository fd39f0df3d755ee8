"""One tree a round for all classes (Iosipoi and Vakhrushev 2022).

The tree is grown on the sum of the classes' gradients under random signs, which is as quick as one
class's tree. Each leaf then takes a Newton step for every class.
"""

import numpy as np

from stagewise.boost.dataset import Dataset
from stagewise.boost.leaves import LeafRule, newton_step
from stagewise.boost.memory_workspace import MemoryWorkspace
from stagewise.boost.settings import Settings
from stagewise.data.sums import rounding_shift
from stagewise.grow.gradients import Gradients
from stagewise.grow.tree import GrowingTree, count_leaves
from stagewise.losses.base import Loss
from stagewise.losses.rows import LANES, ScoredRows, of_output
from stagewise.runtime.kernels import kernel
from stagewise.runtime.random import random_bits
from stagewise.runtime.spans import F64, I32
from stagewise.runtime.structs import Struct
from stagewise.runtime.threads import SUM_BLOCK, Team, run_threads, share
from stagewise.runtime.vector_memory import load_within, store_within


class _Shared(Struct):
    rows: ScoredRows
    mixed: Gradients
    key: int
    tree: GrowingTree  # with a value for each class
    slots: I32
    rule: LeafRule
    n_threads: int
    shift: float  # which makes derivatives summable
    sums: F64  # by class, then by slot: the gradient and the hessian


class SharedTreeWorkspace(MemoryWorkspace):
    def __init__(
        self, train: Dataset, validation: Dataset | None, loss: Loss, settings: Settings, team: Team
    ) -> None:
        super().__init__(train, validation, loss, settings, team)
        self.outputs, rows, searched = range(1), self._train.rows, self._finder.tree
        tree = GrowingTree(settings, train.count, rows.n_outputs, searched.has_categories)
        tree.nodes, tree.node_bytes = searched.nodes, searched.node_bytes
        tree.bin_sets = searched.bin_sets
        for update in filter(None, (self._train, self._validation)):
            update.tree = tree
        gradient, hessian = np.empty((2, rows.n_rows), np.float32)
        n_threads = min(rows.n_threads, rows.n_outputs)
        self._shared = _Shared(
            rows=rows,
            mixed=self._as_gradients(gradient, hessian),
            tree=tree,
            slots=self._finder.router.slots,
            rule=self._leaves.rule,
            n_threads=n_threads,
            sums=np.zeros(rows.n_outputs * 2 * tree.max_leaves),
        )

    def grow(self, output: int, key: int) -> GrowingTree:
        shared = self._shared
        shared.key = key
        run_threads(self._team, _mix_classes.bind(shared), shared.rows.n_threads)
        shared.mixed.measure()
        shared.tree.n_nodes = self._finder.grow(shared.mixed, key).n_nodes
        return shared.tree

    def solve_leaves(self, tree: GrowingTree, output: int) -> None:
        shared = self._shared
        self._finder.router.route()
        # This gives the nodes their weights, and missing values their directions.
        mixed = self._leaves.solve(shared.mixed)
        # No row's derivative exceeds its weight.
        shared.shift = rounding_shift(mixed.reshape(-1, 3)[: count_leaves(tree), 2].sum())
        run_threads(self._team, _add_classes.bind(shared), shared.n_threads)
        _step_classes(shared, shared.rows.spread.sum(shared.sums))


@kernel
def _mix_classes(shared: _Shared, thread: int) -> None:
    rows = shared.rows
    first, stop = share(rows.n_rows, thread, rows.n_threads, SUM_BLOCK)
    mixed = shared.mixed
    for output in range(rows.n_outputs):
        # A row's gradients add up to 0, so two of the classes always get opposite signs.
        turn = (output + shared.key) % rows.n_outputs
        sign = (turn if turn < 2 else random_bits(shared.key, output) >> 31) * 2 - 1
        for row in range(first, stop, LANES):
            gradient = load_within(of_output(rows, rows.gradient, output), row, LANES) * sign
            hessian = load_within(of_output(rows, rows.hessian, output), row, LANES)
            if output:
                gradient += load_within(mixed.gradient, row, LANES)
                hessian += load_within(mixed.hessian, row, LANES)
            store_within(mixed.gradient, row, gradient)
            store_within(mixed.hessian, row, hessian)


@kernel
def _add_classes(shared: _Shared, thread: int) -> None:
    rows, slots, shift, size = shared.rows, shared.slots, shared.shift, 2 * shared.tree.max_leaves
    first, stop = share(rows.n_outputs, thread, shared.n_threads, 1)
    for output in range(first, stop):
        gradient = of_output(rows, rows.gradient, output)
        hessian = of_output(rows, rows.hessian, output)
        sums = shared.sums[output * size :]
        for at in range(size):
            sums[at] = 0.0
        for row in range(rows.n_rows):
            own = sums[2 * slots[row] :]
            own[0] += gradient[row] + shift - shift
            own[1] += hessian[row] + shift - shift


@kernel
def _step_classes(shared: _Shared, sums: F64) -> None:
    tree = shared.tree
    for output in range(tree.width):
        for slot in range(count_leaves(tree)):
            own = sums[2 * (output * tree.max_leaves + slot) :]
            tree.values[slot * tree.width + output] = newton_step(shared.rule, own[0], own[1])
