"""One split for a whole level, chosen by the gain summed over its nodes."""

import numpy as np

from stagewise.grow.cells import mass_of
from stagewise.grow.gain import split_gain
from stagewise.grow.scan import LANES, Scanner, left_share, score_cuts
from stagewise.grow.tree import Nodes
from stagewise.model.trees import LEAF
from stagewise.runtime.kernels import inline, kernel
from stagewise.runtime.spans import F64, I64
from stagewise.runtime.vector_memory import load, store
from stagewise.runtime.vectors import lane_max, lane_numbers, lowest_one, mask_bits, splat, where


@kernel
def add_level_gains(scanner: Scanner, gains: F64, cells: I64, n_cells: int, stride: int) -> None:
    """`gains` has the feature's cuts with missing values on the right, then any on the left."""
    cell_format = scanner.cell_format
    has_missing = mass_of(cell_format, cells[(cell_format.n_planes - 1) * stride]) > 0
    for missing_left in range(len(gains) // n_cells):
        if has_missing or not missing_left:
            score_cuts(scanner, cells, n_cells, stride, missing_left == 1)
        first, last, own = scanner.first_cut, scanner.last_cut, gains[missing_left * n_cells :]
        for start in range(first // LANES * LANES, last + 1 if first <= last else 0, LANES):
            score = load(scanner.scores, start, LANES)
            gain = split_gain(score, scanner.parent_score, cell_format.gain_scale)
            is_valid = lane_numbers(np.uint64, LANES) + (start - first) <= last - first
            gain = where(is_valid, gain - cell_format.min_gain, 0.0)
            store(own, start, load(own, start, LANES) + gain)


@inline
def reset_level(scanner: Scanner) -> Nodes:
    """The scanner's best split, emptied. A level's gains have already paid for its leaves."""
    scanner.best[0].feature, scanner.best[0].gain = LEAF, 0.0
    return scanner.best


@kernel
def take_level_gains(shared: Nodes, feature: int, gains: F64, n_cells: int) -> None:
    """Empty a feature's gains, keeping in `shared[0]` any cut that beats it."""
    best = shared[0]
    for start in range(0, len(gains), LANES):
        own = load(gains, start, LANES)
        store(gains, start, splat(0, np.float64, LANES))
        wins_ties = best.feature > feature  # features come in any order
        if mask_bits(own > best.gain) or (wins_ties and mask_bits(own == best.gain)):
            best.feature, best.gain, best.is_categorical = feature, lane_max(own), False
            best.cut = start % n_cells + lowest_one(mask_bits(own == best.gain))
            best.missing_left = start >= n_cells


@kernel
def follow_level(scanner: Scanner, split: Nodes, cells: I64, n_cells: int, stride: int) -> None:
    """Give `split[0]`, a node's copy of the level's split, the gain that it has in that node.

    A node whose rows all go one way splits all the same, so that later levels can divide them.
    A node that the split would leave with too small a side stays a leaf.
    """
    cell_format, node = scanner.cell_format, split[0]
    scanner.feature, node.middle = node.feature, np.nan
    masses = cells[(cell_format.n_planes - 1) * stride :][:n_cells]
    node.left_share = left_share(cell_format, masses, node.cut, node.missing_left)
    score_cuts(scanner, cells, n_cells, stride, node.missing_left)
    if scanner.first_cut <= node.cut <= scanner.last_cut:
        if scanner.is_bounded and scanner.scores[node.cut] > 0:
            node.middle = scanner.middles[node.cut]
        node.gain = split_gain(
            scanner.scores[node.cut], scanner.parent_score, cell_format.gain_scale
        )
        node.gain = node.gain if node.gain > 0 else 0.0
        return
    node.gain = 0.0
    if 0 < node.left_share < 1:
        node.feature = LEAF
