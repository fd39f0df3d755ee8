"""Each node's best split over all features, written straight into the host's tree."""

import numpy as np

from stagewise.cuda.batch import Batch
from stagewise.cuda.categories import SHARED_BYTES, best_set
from stagewise.cuda.compiler import gpu_kernel
from stagewise.cuda.driver import Device
from stagewise.cuda.histograms import CELLS, Histograms, cells_at
from stagewise.cuda.intrinsics import WARP, block_x, block_y, thread_number, viewed_as
from stagewise.cuda.scan import best_cut, warp_best
from stagewise.data.bins import Binning
from stagewise.grow.cells import CellFormat
from stagewise.grow.tree import BIN_SET_BYTES, GrowingTree, least_rows_to_split
from stagewise.runtime.kernels import inline
from stagewise.runtime.spans import F64, I32, I64, U8, Bools
from stagewise.runtime.structs import Struct


class Candidates(Struct):
    """The best cut of each feature, for each node of a batch or for a whole level."""

    n_features: int
    n_bins: I64  # by feature
    is_categorical: Bools
    allowed: Bools  # by node, then by feature, as are the rest; empty if all are
    gains: F64
    cuts: I32  # with CELLS added if missing values go left
    bin_sets: U8

    def __init__(self, device: Device, binning: Binning, n_nodes: int, is_sampled: bool) -> None:
        super().__init__(n_features=len(binning.n_bins), n_bins=device.upload(binning.n_bins))
        size = n_nodes * self.n_features
        self.is_categorical = device.upload(binning.is_categorical)
        self.allowed = device.zeros(size * is_sampled, np.bool_)
        self.gains, self.cuts = device.zeros(size, np.float64), device.zeros(size, np.int32)
        n_sets = size if binning.is_categorical.any() else 0
        self.bin_sets = device.zeros(n_sets * BIN_SET_BYTES, np.uint8)


@inline
def may_split(batch: Batch, cell_format: CellFormat, tree: GrowingTree, node: int) -> bool:
    return batch.counts[node] >= least_rows_to_split(tree, cell_format.min_rows)


@inline
def is_allowed(candidates: Candidates, index: int) -> bool:
    return not len(candidates.allowed) or candidates.allowed[index]


@gpu_kernel(WARP, SHARED_BYTES, 32)
def scan_features(
    candidates: Candidates,
    histograms: Histograms,
    batch: Batch,
    cell_format: CellFormat,
    tree: GrowingTree,
) -> None:
    feature, node = block_x(), batch.first + block_y()
    index = block_y() * candidates.n_features + feature
    cells = cells_at(histograms, batch.plans[node].place, feature, 0)
    stride, n_bins = histograms.plane_stride, candidates.n_bins[feature]
    if not may_split(batch, cell_format, tree, node) or not is_allowed(candidates, index):
        gain, cut, missing_left = 0.0, 0, False
    elif candidates.is_categorical[feature]:
        bin_set = viewed_as(candidates.bin_sets[index * BIN_SET_BYTES :], np.uint32)
        gain, cut, missing_left = best_set(cell_format, feature, cells, stride, n_bins, bin_set)
    else:
        gain, cut, missing_left = best_cut(cell_format, feature, cells, stride)
    if thread_number() == 0:
        candidates.gains[index], candidates.cuts[index] = gain, cut + CELLS * missing_left


@inline
def best_feature(candidates: Candidates, first: int) -> tuple[float, int]:
    highest, best = 0.0, 0
    for feature in range(thread_number(), candidates.n_features, WARP):
        if candidates.gains[first + feature] > highest:
            highest, best = candidates.gains[first + feature], feature
    return warp_best(highest, best)


@inline
def record_split(
    tree: GrowingTree, index: int, feature: int, cut: int, gain: float, is_categorical: bool
) -> None:
    if thread_number() == 0:
        node = tree.nodes[index]
        node.feature, node.gain, node.is_categorical = feature, gain, is_categorical
        node.cut, node.missing_left = cut % CELLS, cut >= CELLS


@gpu_kernel(WARP)
def choose_splits(candidates: Candidates, batch: Batch, tree: GrowingTree) -> None:
    node, first = batch.first + block_x(), block_x() * candidates.n_features
    gain, feature = best_feature(candidates, first)
    if gain > 0:
        is_categorical = candidates.is_categorical[feature]
        record_split(tree, node, feature, candidates.cuts[first + feature], gain, is_categorical)
        if is_categorical:
            bin_set = candidates.bin_sets[(first + feature) * BIN_SET_BYTES :]
            tree.bin_sets[node * BIN_SET_BYTES + thread_number()] = bin_set[thread_number()]
