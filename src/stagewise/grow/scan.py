"""The gain scan, which every kind of candidate feeds.

It reads *running* cells: cell c is the sum over the candidates up to c, and cell 0 holds the rows
with a missing value. They are padded with the total to a multiple of LANES. Cut c sends the
candidates from 1 to c left.
"""

from typing import Any

import numpy as np

from stagewise.grow.cells import CellFormat, draw_cut, gradient_of, has_rows, mass_of, may_be_leaf
from stagewise.grow.gain import bar_terms, may_reach, shrink, split_gain, split_score
from stagewise.grow.tree import BIN_SET_BYTES, NODE, Nodes
from stagewise.model.trees import LEAF
from stagewise.runtime.kernels import inline, kernel, perform
from stagewise.runtime.maths import exact_float
from stagewise.runtime.spans import F64, I64, U8, aligned_zeros
from stagewise.runtime.structs import Struct, Task
from stagewise.runtime.vector_memory import load, store
from stagewise.runtime.vectors import (
    count_ones,
    lane_max,
    lane_numbers,
    lowest_one,
    mask_bits,
    maximum,
    minimum,
    reinterpret,
    splat,
    where,
)

LANES = 8


@inline
def padded(n_cells: Any) -> Any:
    return (n_cells + LANES - 1) // LANES * LANES


class Scanner(Struct):
    """One thread's search of one node: the best split so far, and the last scan's scores."""

    cell_format: CellFormat
    best: Nodes
    best_bin_set: U8
    scores: F64  # by cut
    highest: float  # of those
    first_cut: int  # the valid cuts
    last_cut: int
    feature: int  # that is being scanned
    keeps_ties: bool  # the feature that was scanned first wins a tie, and not the lowest
    has_few_rows: bool  # so few that no count of the node has wrapped
    parent_score: float
    bar: float  # no cut that scores below this can be the best
    # Under monotone constraints, `bound_scores` lowers the scores of a scan that has any:
    is_bounded: bool
    bound_scores: Task
    node: int  # that is being scanned
    left_words: I64  # by cut; the last is the node's total
    left_masses: I64
    middles: F64  # by cut, from `bound_scores`

    def __init__(self, cell_format: CellFormat, max_cells: int) -> None:
        super().__init__(
            cell_format=cell_format,
            best=aligned_zeros(2, NODE)[:1],  # on a cache line of its own
            best_bin_set=aligned_zeros(BIN_SET_BYTES, np.uint8),
            scores=aligned_zeros(padded(max_cells), np.float64),
        )


@inline
def reset(scanner: Scanner) -> None:
    scanner.best[0].feature, scanner.best[0].gain = LEAF, scanner.cell_format.min_gain
    scanner.bar = -1.0


@inline
def score_parent(scanner: Scanner, totals: I64, stride: int) -> None:
    cell_format, square = scanner.cell_format, 0.0
    for output in range(cell_format.width):
        total = shrink(gradient_of(cell_format, totals[output * stride]), cell_format.l1)
        square += total * total
    mass = mass_of(cell_format, totals[(cell_format.n_planes - 1) * stride])
    scanner.parent_score = square / (mass + cell_format.l2)


@inline
def _is_too_light(scanner: Scanner, mass: int) -> bool:
    """Whether no side of this mass or less may be a leaf."""
    cell_format = scanner.cell_format
    lacks_rows = scanner.has_few_rows & (has_rows(cell_format, mass) == 0)
    return (mass < cell_format.min_mass) | lacks_rows != 0


@kernel
def score_cuts(
    scanner: Scanner, cells: I64, n_cells: int, stride: int, missing_left: bool
) -> float:
    """The highest gain of a valid cut.

    Plane p of `cells` starts at `p * stride`.
    """
    cell_format = scanner.cell_format
    masses = cells[(cell_format.n_planes - 1) * stride :]
    total_mass = mass_of(cell_format, masses[n_cells - 1])
    moved = 0 if missing_left else -1  # a mask for the missing cell, to take it from the left
    moved_mass = mass_of(cell_format, masses[0]) & moved

    # The left side only grows, so the valid cuts are one stretch.
    low, high, step = 0, n_cells, 128 if n_cells > 64 else 0
    while step >= LANES:  # skip most invalid ones with no branch to mispredict
        up, down = minimum(low + step, n_cells - LANES), maximum(high - step, LANES)
        before = mass_of(cell_format, masses[up - 1]) - moved_mass
        after = total_mass + moved_mass - mass_of(cell_format, masses[down])
        low = where(_is_too_light(scanner, before), up, low)
        high, step = where(_is_too_light(scanner, after), down, high), step >> 1
    first = last = 0
    for start in range(low, n_cells, LANES):
        mass = mass_of(cell_format, load(masses, start, LANES))
        valid = mask_bits(may_be_leaf(cell_format, mass - moved_mass))
        if valid:
            first = maximum(start + lowest_one(valid), 1)
            break
    for start in range(high - LANES, (first - LANES) if first else n_cells, -LANES):
        mass = mass_of(cell_format, load(masses, start, LANES))
        valid = mask_bits(may_be_leaf(cell_format, total_mass + moved_mass - mass))
        if valid:
            for shift in (1, 2, 4):  # a count that wraps can hide valid cuts before the last
                valid |= valid >> shift
            last = start + count_ones(valid) - 1
            break
    scanner.first_cut, scanner.last_cut = maximum(first, 1), last
    if last < scanner.first_cut:
        return 0.0
    if cell_format.draws_cuts:
        first = last = draw_cut(
            cell_format, scanner.feature, masses[:n_cells], scanner.first_cut, last
        )
        scanner.first_cut = scanner.last_cut = first

    l2, width, scores = cell_format.l2, cell_format.width, scanner.scores
    score_parent(scanner, cells[n_cells - 1 :], stride)
    highest = splat(0, np.float64, LANES)
    for start in range(first // LANES * LANES, last + 1, LANES):
        left_square, right_square = _squares(cell_format, cells, n_cells, start, moved)
        for output in range(1, width):
            left, right = _squares(cell_format, cells[output * stride :], n_cells, start, moved)
            left_square, right_square = left_square + left, right_square + right
        mass = mass_of(cell_format, load(masses, start, LANES)) - moved_mass
        left, right = exact_float(mass) + l2, exact_float(total_mass - mass) + l2
        above, below = split_score(left_square, left, right_square, right)
        is_valid = lane_numbers(np.uint64, LANES) + (start - first) <= last - first
        score = where(is_valid, above / below, 0.0)
        highest = maximum(highest, score)
        store(scores, start, score)
    scanner.highest = lane_max(highest)
    if scanner.is_bounded and scanner.highest > 0:
        words, own_masses = scanner.left_words, scanner.left_masses
        for start in range(0, n_cells, LANES):
            store(words, start, load(cells, start, LANES) - (cells[0] & moved))
            store(own_masses, start, load(masses, start, LANES) - (masses[0] & moved))
        words[len(words) - 1], own_masses[len(words) - 1] = cells[n_cells - 1], masses[n_cells - 1]
        perform(scanner.bound_scores, 0)
    return split_gain(scanner.highest, scanner.parent_score, cell_format.gain_scale)


@inline
def raise_bar(scanner: Scanner) -> float:
    score = scanner.parent_score + scanner.best[0].gain / scanner.cell_format.gain_scale
    scanner.bar = score * (1 - 4e-12)  # low enough for gains that are rounded to a tie
    return scanner.bar


@inline
def _may_pass_bar(scanner: Scanner, cells: I64, masses: I64, moved: int) -> bool:
    """A test for one output that most features fail, with no division and no branch to mispredict.

    Of the limits on rows and on hessians it checks the one that binds more.
    """
    cell_format, l2, last = scanner.cell_format, scanner.cell_format.l2, len(cells) - 1
    total, total_mass = gradient_of(cell_format, cells[last]), mass_of(cell_format, masses[last])
    field, least = (1 << cell_format.count_bits) - 1, cell_format.min_rows
    rows_bind = least * float(total_mass) > (total_mass & field) * float(cell_format.min_mass)
    if not (scanner.has_few_rows and rows_bind):
        field, least = cell_format.mass_mask, cell_format.min_mass
    moved_word, moved_mass = cells[0] & moved, mass_of(cell_format, masses[0]) & moved
    low, extent = (moved_mass & field) + least, (total_mass & field) - 2 * least
    terms = bar_terms(scanner.bar, total, total_mass + 2 * l2, l2 - moved_mass)
    passes = 0
    for start in range(0, len(cells), LANES):
        words = load(masses, start, LANES)
        is_valid = reinterpret((words & field) - low, np.uint64) <= extent
        mass = exact_float(mass_of(cell_format, words))
        gradient = gradient_of(cell_format, load(cells, start, LANES) - moved_word)
        passes |= mask_bits(is_valid & may_reach(terms, gradient, mass))
    return extent >= 0 and passes != 0


@inline
def _squares(cell_format: CellFormat, plane: I64, n_cells: int, start: int, moved: int) -> tuple:
    left = gradient_of(cell_format, load(plane, start, LANES) - (plane[0] & moved))
    right = gradient_of(cell_format, plane[n_cells - 1]) - left
    left, right = shrink(left, cell_format.l1), shrink(right, cell_format.l1)
    return left * left, right * right


@kernel
def best_cut(scanner: Scanner) -> int:
    """The first cut with the last scan's highest score."""
    for start in range(scanner.first_cut // LANES * LANES, scanner.last_cut + 1, LANES):
        found = mask_bits(load(scanner.scores, start, LANES) == scanner.highest)
        if found:
            return start + lowest_one(found)
    return scanner.first_cut


@inline
def left_share(cell_format: CellFormat, masses: I64, cut: int, missing_left: bool) -> float:
    left = mass_of(cell_format, masses[cut] - (0 if missing_left else masses[0]))
    return left / mass_of(cell_format, masses[len(masses) - 1])


@kernel
def scan_feature(scanner: Scanner, feature: int, cells: I64, n_cells: int, stride: int) -> bool:
    """Try every cut, with missing values on either side. Says whether one is the new best."""
    cell_format, best = scanner.cell_format, scanner.best[0]
    masses = cells[(cell_format.n_planes - 1) * stride :]
    has_missing, improved = mass_of(cell_format, masses[0]) > 0, False
    scanner.feature = feature
    for missing_left in range(1 + has_missing):
        is_quick = cell_format.width == 1 and scanner.bar >= 0 and not cell_format.draws_cuts
        if is_quick and not _may_pass_bar(scanner, cells[:n_cells], masses, missing_left - 1):
            continue
        gain = score_cuts(scanner, cells, n_cells, stride, missing_left == 1)
        wins_tie = gain == best.gain and feature < best.feature and not scanner.keeps_ties
        if gain > best.gain or wins_tie:
            best.feature, best.cut, best.gain = feature, best_cut(scanner), gain
            best.left_share = left_share(cell_format, masses[:n_cells], best.cut, missing_left == 1)
            best.missing_left = missing_left == 1 if has_missing else best.left_share >= 0.5
            best.is_categorical, improved = False, True
            best.middle = scanner.middles[best.cut] if scanner.is_bounded else 0.0
            raise_bar(scanner)
    return improved
