"""One split for a whole level, by the rules of `grow.oblivious`."""

import numpy as np

from stagewise.cuda.batch import Batch
from stagewise.cuda.bins import GpuBins
from stagewise.cuda.compiler import gpu_kernel
from stagewise.cuda.histograms import CELLS, Histograms, cells_at
from stagewise.cuda.intrinsics import WARP, barrier, block_x, shared_memory, thread_number
from stagewise.cuda.scan import (
    LAST,
    cut_score,
    gain_of,
    left_word,
    masses_of,
    valid_cuts,
    warp_best,
)
from stagewise.cuda.splits import Candidates, best_feature, is_allowed, may_split, record_split
from stagewise.grow.cells import CellFormat, mass_of
from stagewise.grow.tree import GrowingTree
from stagewise.runtime.kernels import inline
from stagewise.runtime.spans import F64, I64
from stagewise.runtime.vectors import maximum

_WARPS = 16
_CUTS = 2 * CELLS  # with missing values on the right, then on the left


@inline
def _add_gains(cell_format: CellFormat, cells: I64, stride: int, n_sides: int, gains: F64) -> None:
    masses = masses_of(cell_format, cells, stride)
    for missing_left in range(n_sides):
        first, last = valid_cuts(cell_format, masses, missing_left)
        for cut in range(thread_number() % WARP, last + 1, WARP):
            if cut >= first:
                score = cut_score(cell_format, cells, masses, cut, missing_left)
                gain = gain_of(cell_format, cells, masses, score)
                gains[missing_left * CELLS + cut] += gain - cell_format.min_gain


@gpu_kernel(_WARPS * WARP, 8 * _WARPS * _CUTS)
def scan_level(
    candidates: Candidates,
    histograms: Histograms,
    batch: Batch,
    cell_format: CellFormat,
    tree: GrowingTree,
    bins: GpuBins,
) -> None:
    """A block takes a feature, and its warps share the level's nodes."""
    feature, warp = block_x(), thread_number() // WARP
    gains = shared_memory(np.float64, _WARPS * _CUTS)
    own = gains[warp * _CUTS :]
    for cut in range(thread_number() % WARP, _CUTS, WARP):
        own[cut] = 0.0
    n_sides = 1 + bins.has_missing[feature] if is_allowed(candidates, feature) else 0
    for node in range(tree.first_new + warp, tree.n_nodes, _WARPS):
        if may_split(batch, cell_format, tree, node):
            cells = cells_at(histograms, batch.plans[node].place, feature, 0)
            _add_gains(cell_format, cells, histograms.plane_stride, n_sides, own)
    barrier()
    if warp == 0:
        highest, best = 0.0, 0
        for cut in range(thread_number(), _CUTS, WARP):
            total = 0.0
            for other in range(_WARPS):
                total += gains[other * _CUTS + cut]
            if total > highest:
                highest, best = total, cut
        highest, best = warp_best(highest, best)
        if thread_number() == 0:
            candidates.gains[feature], candidates.cuts[feature] = highest, best


@gpu_kernel(WARP)
def follow_level(
    candidates: Candidates,
    histograms: Histograms,
    batch: Batch,
    cell_format: CellFormat,
    tree: GrowingTree,
) -> None:
    """A node splits unless that leaves it a side that is too small, but not empty."""
    node = tree.first_new + block_x()
    level_gain, feature = best_feature(candidates, 0)
    if level_gain <= 0 or not may_split(batch, cell_format, tree, node):
        return
    choice = candidates.cuts[feature]
    cut, missing_left = choice % CELLS, choice // CELLS
    cells = cells_at(histograms, batch.plans[node].place, feature, 0)
    masses = masses_of(cell_format, cells, histograms.plane_stride)
    first, last = valid_cuts(cell_format, masses, missing_left)
    left = mass_of(cell_format, left_word(masses, cut, missing_left))
    if first <= cut <= last:
        score = cut_score(cell_format, cells, masses, cut, missing_left)
        gain = maximum(gain_of(cell_format, cells, masses, score), 0.0)
        record_split(tree, node, feature, choice, gain, False)
    elif left == 0 or left == mass_of(cell_format, masses[LAST]):
        record_split(tree, node, feature, choice, 0.0, False)
