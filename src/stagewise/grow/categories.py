"""Splitting levels into two sets: sort them by their mean gradient, then scan them as numbers."""

import numpy as np

from stagewise.data.binning import MAX_BINS
from stagewise.grow.cells import CellFormat, gradient_of, mass_of
from stagewise.grow.scan import LANES, Scanner, padded, scan_feature
from stagewise.grow.tree import BIN_SET_BYTES, in_bin_set
from stagewise.runtime.kernels import inline, kernel
from stagewise.runtime.maths import exact_float
from stagewise.runtime.spans import I32, I64, U8, aligned_zeros
from stagewise.runtime.structs import Struct
from stagewise.runtime.vector_memory import load, load_within, store
from stagewise.runtime.vectors import (
    Lanes,
    compress,
    convert,
    count_ones,
    lane_numbers,
    lane_sum,
    mask_bits,
    reinterpret,
    splat,
    where,
)

_CELLS = MAX_BINS + 1
# A few levels are split exactly. Many would let noise choose the order, so then a level of under
# PRIOR_ROWS rows goes with the missing values, and the others' means are drawn to the node's.
FEW_LEVELS = 8
PRIOR_ROWS = 10
LAST_KEY = 2**31 - 1


class LevelSorter(Struct):
    keys: I32  # of the levels that take part
    ranks: I32
    ranked: I32  # their bins
    cells: I64

    def __init__(self, max_planes: int) -> None:
        self.keys, self.ranks, self.ranked = aligned_zeros(3 * (_CELLS + 32), np.int32).reshape(
            3, -1
        )
        self.cells = aligned_zeros(_CELLS * max_planes, np.int64)


@inline
def is_common(cell_format: CellFormat, mass: Lanes, row_mass: float) -> Lanes:
    """Whether a level takes part among many, where the mean row has `row_mass`."""
    count = mass & ((1 << cell_format.count_bits) - 1)
    return (count >= PRIOR_ROWS) | (mass > PRIOR_ROWS * row_mass)


@inline
def level_key(level: Lanes, gradient: Lanes, mass: Lanes, mean: float, prior_mass: float) -> Lanes:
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
    n_present, counts = 0, splat(0, np.int64, LANES)
    for start in range(0, n_cells, LANES):
        mass = mass_of(cell_format, _own_words(masses[:n_cells], start))
        n_present += count_ones(mask_bits(mass > 0))
        counts += mass & ((1 << cell_format.count_bits) - 1)
    row_mass = mass_of(cell_format, masses[n_cells - 1]) / (lane_sum(counts) + 1)
    row_mass = row_mass if n_present > FEW_LEVELS else 0.0

    for output in range(cell_format.width):
        n_levels = _rank_levels(
            scanner, sorter, cells[output * stride :][:n_cells], masses, row_mass
        )
        n_sorted = padded(n_levels + 1)
        for plane in range(cell_format.n_planes):
            _gather_ranked(sorter, cells[plane * stride :][:n_cells], plane, n_levels)
        if scan_feature(scanner, feature, sorter.cells, n_sorted, _CELLS):
            _record_set(scanner, sorter, n_levels)


@inline
def _own_words(running: I64, start: int) -> Lanes:
    """The sums of the bins after `start`, and zeros past the last."""
    own = load_within(running, start + 1, LANES) - load(running, start, LANES)
    return where(lane_numbers(np.int64, LANES) < len(running) - 1 - start, own, 0)


@kernel
def _rank_levels(
    scanner: Scanner, sorter: LevelSorter, plane: I64, masses: I64, row_mass: float
) -> int:
    """Rank the levels that take part, and count them. All do if `row_mass` is 0."""
    cell_format, keys, last = scanner.cell_format, sorter.keys, len(plane) - 1
    mean = gradient_of(cell_format, plane[last]) / mass_of(cell_format, masses[last])
    n_levels = 0
    for start in range(0, len(plane), LANES):
        mass = mass_of(cell_format, _own_words(masses[: len(plane)], start))
        gradient = gradient_of(cell_format, _own_words(plane, start))
        levels = lane_numbers(np.int32, LANES) + (start + 1)
        own = level_key(levels, gradient, exact_float(mass), mean, PRIOR_ROWS * row_mass)
        takes_part = is_common(cell_format, mass, row_mass)
        store(keys, n_levels, compress(own, takes_part))
        n_levels += count_ones(mask_bits(takes_part))
    for start in range(0, n_levels, 32):
        own_keys, ranks = load(keys, start, 32), splat(0, np.int32, 32)
        for index in range(n_levels):
            ranks = where(own_keys > keys[index], ranks + 1, ranks)
        store(sorter.ranks, start, ranks)
    for index in range(n_levels):
        sorter.ranked[sorter.ranks[index]] = keys[index] & 255
    return n_levels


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
