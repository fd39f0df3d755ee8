"""Finding the new nodes' best splits: the host plans a batch, and waits once for the GPU."""

from typing import Any

import numpy as np

from stagewise.boost.settings import Settings
from stagewise.cuda.batch import MAX_BATCH, PLAN, Batch, Plans
from stagewise.cuda.bins import GpuBins
from stagewise.cuda.driver import Device
from stagewise.cuda.histograms import CELLS, Histograms
from stagewise.cuda.oblivious import follow_level, scan_level
from stagewise.cuda.routing import MAX_LEAVES, Routes
from stagewise.cuda.splits import Candidates, choose_splits, scan_features
from stagewise.cuda.words import GpuGradients, GpuWords
from stagewise.data.binning import TABLE_SIZE
from stagewise.data.bins import Binning
from stagewise.grow.cells import CellFormat
from stagewise.grow.columns import ColumnSampler, allow_features, sample_tree_features
from stagewise.grow.order import grow_tree
from stagewise.grow.pool import NOT_KEPT, HistogramPool, clear_pool, give_up_place, take_place
from stagewise.grow.tree import BIN_SET_BYTES, OBLIVIOUS, GrowingTree, count_leaves
from stagewise.model.trees import LEAF
from stagewise.runtime.kernels import kernel
from stagewise.runtime.spans import Bools
from stagewise.runtime.structs import Struct

POOL_BYTES = 2**29  # for each plane
_TOO_MANY_LEAVES = (
    f"device='cuda' grows trees of up to {MAX_LEAVES:,} leaves, and this fit needs more. Lower "
    "max_depth or max_leaf_nodes, or set device='cpu'."
)


class _Places(HistogramPool):
    """A pool that only hands out places, since the cells are on the device."""

    def __init__(self, tree: GrowingTree, n_features: int) -> None:
        # The deepest nodes are never searched.
        count = min(tree.max_leaves, 2 ** min(tree.max_depth - 1, 31)) + 2
        if tree.growth != OBLIVIOUS:
            count = max(min(count, POOL_BYTES // (8 * CELLS * n_features)), 2)
        self.places, self.free = np.zeros(len(tree.nodes), np.int32), np.zeros(count, np.int32)


class _Planner(Struct):
    tree: GrowingTree
    binning: Binning
    pool: HistogramPool
    columns: ColumnSampler
    plans: Plans
    allowed: Bools  # by node of the batch, then by feature; empty if all are


class GpuSearch:
    def __init__(self, device: Device, bins: GpuBins, binning: Binning, settings: Settings) -> None:
        self._device, self._bins, n_features = device, bins, bins.n_features
        self.tree = tree = GrowingTree(settings, bins.n_rows, 1, bool(binning.is_categorical.any()))
        self._is_capped = tree.max_leaves > MAX_LEAVES
        if self._is_capped and tree.growth == OBLIVIOUS:
            raise ValueError(_TOO_MANY_LEAVES)
        tree.max_leaves = min(tree.max_leaves, MAX_LEAVES)
        tree.nodes = device.pinned(2 * tree.max_leaves - 1, tree.nodes.dtype)
        tree.node_bytes = tree.nodes.view(np.uint8)
        tree.bin_sets = device.pinned(len(tree.nodes) * BIN_SET_BYTES, np.uint8)

        columns, pool = ColumnSampler(settings, n_features), _Places(tree, n_features)
        self._cell_format = CellFormat(settings, bins.n_rows, 1)
        self._words = GpuWords(device, self._cell_format, bins.n_rows)
        self.routes = Routes(device, tree)
        self.batch = Batch(device, bins, self.routes)
        self._histograms = Histograms(device, n_features, len(pool.free))
        is_sampled = columns.per_node < n_features
        self._candidates = Candidates(device, binning, min(len(pool.free), MAX_BATCH), is_sampled)
        self._planner = _Planner(tree=tree, binning=binning, pool=pool, columns=columns)
        self._planner.plans = np.zeros(len(tree.nodes), PLAN)
        self._planner.allowed = np.zeros(len(self._candidates.allowed), np.bool_)

    def grow(self, gradients: GpuGradients, key: int) -> GrowingTree:
        self._words.fill(gradients, key)
        self.batch.start_tree(gradients)
        sample_tree_features(self._planner.columns, key)
        clear_pool(self._planner.pool)
        grow_tree.python(self.tree, self._search_new_nodes)
        if self._is_capped and count_leaves(self.tree) == MAX_LEAVES:
            raise ValueError(_TOO_MANY_LEAVES)
        return self.tree

    def _search_new_nodes(self, unused: int) -> None:
        tree, planner, batch, launch = self.tree, self._planner, self.batch, self._device.launch
        candidates, histograms, cell_format = self._candidates, self._histograms, self._cell_format
        first, n_features = tree.first_new, self._bins.n_features
        state = candidates, histograms, batch, cell_format, tree
        self.routes.update()
        while (stop := _plan_batch(planner, first)) > first:
            batch.list_rows(first, stop, planner.plans)
            histograms.build(batch, self._bins, self._words, cell_format.n_planes)
            allowed: Any = candidates.allowed
            allowed.write(planner.allowed[: (stop - first) * n_features])
            if tree.growth != OBLIVIOUS:
                launch(scan_features, (n_features, stop - first), *state)
                launch(choose_splits, (stop - first,), candidates, batch, tree)
                self._take_splits(first, stop)
            elif stop == tree.n_nodes:
                launch(scan_level, (n_features,), *state, self._bins)
                launch(follow_level, (stop - tree.first_new,), *state)
                self._take_splits(tree.first_new, stop)
            if (first := stop) == tree.n_nodes:
                break

    def _take_splits(self, first: int, stop: int) -> None:
        self._device.wait()
        _finish_nodes(self._planner, first, stop)


@kernel
def _plan_batch(planner: _Planner, first: int) -> int:
    """Give places to as many nodes as fit, and return where they stop. All have one depth."""
    tree, pool, stop = planner.tree, planner.pool, first
    if first == 0:
        take_place(pool, 0)
        planner.plans[0].place, stop = pool.places[0], 1
    while stop < tree.n_nodes and stop - first < MAX_BATCH and tree.nodes[stop].is_open:
        parent = tree.nodes[stop].parent
        is_paired = pool.places[parent] != NOT_KEPT
        if pool.n_free < 2 - is_paired:
            break
        if is_paired:
            pool.places[stop], pool.places[parent] = pool.places[parent], NOT_KEPT
        else:
            take_place(pool, stop)
        take_place(pool, stop + 1)
        for node in range(stop, stop + 2):
            planner.plans[node].place, planner.plans[node].is_paired = pool.places[node], is_paired
        stop += 2
    for node in range(first, stop if len(planner.allowed) else first):
        allowed = planner.allowed[(node - first) * planner.columns.n_features :]
        allow_features(
            planner.columns, tree, tree.first_new if tree.growth == OBLIVIOUS else node, allowed
        )
    return stop


@kernel
def _finish_nodes(planner: _Planner, first: int, stop: int) -> None:
    """Leaves two places free, so that the next batch can always start."""
    tree, pool = planner.tree, planner.pool
    for index in range(first, stop):
        node = tree.nodes[index]
        if node.feature != LEAF:
            node.threshold = planner.binning.tables[node.feature * TABLE_SIZE + node.cut - 1]
        if node.feature == LEAF or node.depth + 1 >= tree.max_depth or pool.n_free < 2:
            give_up_place(pool, index)
