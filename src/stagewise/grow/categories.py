"""Splitting levels into two sets: sort them by their mean gradient, then scan them as numbers."""

import numpy as np

from stagewise.data.binning import MAX_BINS
from stagewise.grow.cells import CellFormat, gradient_of, mass_of
from stagewise.grow.scan import Scanner, padded, scan_feature
from stagewise.grow.tree import BIN_SET_BYTES, in_bin_set
from stagewise.runtime.kernels import inline, kernel
from stagewise.runtime.spans import I32, I64, U8, aligned_zeros
from stagewise.runtime.structs import Struct
from stagewise.runtime.vector_memory import load, store
from stagewise.runtime.vectors import convert, count_ones, mask_bits, reinterpret, splat

_CELLS = MAX_BINS + 1
# A few levels are split exactly. Many would let noise choose the order, so then a level of under
# PRIOR_ROWS rows goes with the missing values, and the others' means are drawn to the node's.
FEW_LEVELS = 8
PRIOR_ROWS = 10
LAST_KEY = 2**31 - 1


class LevelSorter(Struct):
    bins: I32  # those that take part
    keys: I32
    ranked: I32
    cells: I64

    def __init__(self, max_planes: int) -> None:
        self.bins, self.keys, self.ranked = np.zeros((3, _CELLS + 16), np.int32)
        self.cells = aligned_zeros(_CELLS * max_planes, np.int64)


@inline
def is_common(cell_format: CellFormat, mass: int, row_mass: float) -> bool:
    """Whether a level takes part among many, where the mean row has `row_mass`."""
    count = mass & ((1 << cell_format.count_bits) - 1)
    return count >= PRIOR_ROWS or mass > PRIOR_ROWS * row_mass


@inline
def level_key(level: int, gradient: float, mass: int, mean: float, prior_mass: float) -> int:
    """Integers that order levels by mean gradient. The bin in the low byte makes them distinct."""
    excess = (gradient - mean * mass) / (mass + prior_mass)
    bits = reinterpret(convert(excess, np.float32), np.int32)
    return (bits ^ ((bits >> 31) & LAST_KEY)) & ~255 | level


@kernel
def scan_levels(
    scanner: Scanner, sorter: LevelSorter, feature: int, cells: I64, n_cells: int, stride: int
) -> None:
    """`cells` are the running cells of the feature's bins."""
    cell_format = scanner.cell_format
    masses = cells[(cell_format.n_planes - 1) * stride :]
    count_mask = (1 << cell_format.count_bits) - 1
    n_present = n_rows = 0
    for level in range(1, n_cells):
        mass = mass_of(cell_format, masses[level] - masses[level - 1])
        sorter.bins[n_present] = level
        n_present, n_rows = n_present + (mass > 0), n_rows + (mass & count_mask)
    n_levels, prior_mass = n_present, 0.0
    if n_present > FEW_LEVELS:
        n_levels, prior_mass = 0, mass_of(cell_format, masses[n_cells - 1]) / (n_rows + 1)
        for index in range(n_present):
            level = sorter.bins[index]
            mass = mass_of(cell_format, masses[level] - masses[level - 1])
            sorter.bins[n_levels] = level
            n_levels += is_common(cell_format, mass, prior_mass)
        prior_mass *= PRIOR_ROWS

    for output in range(cell_format.width):
        _rank_levels(
            scanner, sorter, cells[output * stride :][:n_cells], masses, n_levels, prior_mass
        )
        n_sorted = padded(n_levels + 1)
        for plane in range(cell_format.n_planes):
            _gather_ranked(sorter, cells[plane * stride :][:n_cells], plane, n_levels)
        if scan_feature(scanner, feature, sorter.cells, n_sorted, _CELLS):
            _record_set(scanner, sorter, n_levels)


@kernel
def _rank_levels(
    scanner: Scanner, sorter: LevelSorter, plane: I64, masses: I64, n_levels: int, prior_mass: float
) -> None:
    cell_format, keys, last = scanner.cell_format, sorter.keys, len(plane) - 1
    mean = gradient_of(cell_format, plane[last]) / mass_of(cell_format, masses[last])
    for index in range(n_levels):
        level = sorter.bins[index]
        mass = mass_of(cell_format, masses[level] - masses[level - 1])
        gradient = gradient_of(cell_format, plane[level] - plane[level - 1])
        keys[index] = level_key(level, gradient, mass, mean, prior_mass)
    store(keys, n_levels, splat(LAST_KEY, np.int32, 16))
    for index in range(n_levels):
        rank = 0
        for start in range(0, n_levels, 16):
            rank += count_ones(mask_bits(load(keys, start, 16) < keys[index]))
        sorter.ranked[rank] = keys[index] & 255


@kernel
def _gather_ranked(sorter: LevelSorter, cells: I64, plane: int, n_levels: int) -> None:
    """Running cells in ranked order, summed from the end: what is left over counts as missing."""
    target, running = sorter.cells[plane * _CELLS :], cells[len(cells) - 1]
    for rank in range(padded(n_levels + 1) - 1, -1, -1):
        target[rank] = running
        if 0 < rank <= n_levels:
            level = sorter.ranked[rank - 1]
            running -= cells[level] - cells[level - 1]


@kernel
def _record_set(scanner: Scanner, sorter: LevelSorter, n_levels: int) -> None:
    best, bin_set = scanner.best[0], scanner.best_bin_set
    best.is_categorical = True
    # Levels that took no part go where missing values do.
    store(bin_set, 0, splat(0 if best.missing_left else 255, np.uint8, BIN_SET_BYTES))
    for rank in range(n_levels):
        if (rank < best.cut) != best.missing_left:
            level = sorter.ranked[rank]
            bin_set[level >> 3] ^= 1 << (level & 7)


@kernel
def restate_set(bin_set: U8, bins: I64) -> None:
    """Turn a set of cells into a set of bins, where cell c stood for `bins[c]`."""
    missing_right = in_bin_set(bin_set, 0)
    n_moved = 0
    for cell in range(1, len(bins)):
        bins[n_moved] = bins[cell]
        n_moved += in_bin_set(bin_set, cell) != missing_right
    store(bin_set, 0, splat(255 if missing_right else 0, np.uint8, BIN_SET_BYTES))
    for index in range(n_moved):
        bin_set[bins[index] >> 3] ^= 1 << (bins[index] & 7)
