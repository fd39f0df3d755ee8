"""The gain scan of `grow.scan`, with a warp for each histogram of one feature.

`cells` are running cells, and a wide format's masses start at `stride`.
"""

from stagewise.cuda.histograms import CELLS
from stagewise.cuda.intrinsics import WARP, thread_number, warp_max, warp_min
from stagewise.grow.cells import CellFormat, draw_cut, gradient_of, mass_of, may_be_leaf
from stagewise.grow.gain import shrink, split_gain, split_score
from stagewise.runtime.kernels import inline
from stagewise.runtime.spans import I64
from stagewise.runtime.vectors import maximum, minimum

LAST = CELLS - 1


@inline
def masses_of(cell_format: CellFormat, cells: I64, stride: int) -> I64:
    return cells[(cell_format.n_planes - 1) * stride :]


@inline
def left_word(plane: I64, cut: int, missing_left: int) -> int:
    return plane[cut] - (0 if missing_left else plane[0])


@inline
def valid_cuts(cell_format: CellFormat, masses: I64, missing_left: int) -> tuple[int, int]:
    """The first and the last. The left side only grows, so they are one stretch."""
    first, last, total = CELLS, 0, mass_of(cell_format, masses[LAST])
    for start in range(0, CELLS, WARP):
        cut = start + thread_number() % WARP
        left = mass_of(cell_format, left_word(masses, cut, missing_left))
        first = minimum(first, cut if may_be_leaf(cell_format, left) else CELLS)
        last = cut if may_be_leaf(cell_format, total - left) else last
    return maximum(warp_min(first), 1), warp_max(last)


@inline
def _square(cell_format: CellFormat, word: int) -> float:
    gradient = shrink(gradient_of(cell_format, word), cell_format.l1)
    return gradient * gradient


@inline
def cut_score(
    cell_format: CellFormat, cells: I64, masses: I64, cut: int, missing_left: int
) -> float:
    left = left_word(cells, cut, missing_left)
    left_mass = mass_of(cell_format, left_word(masses, cut, missing_left))
    above, below = split_score(
        _square(cell_format, left),
        left_mass + cell_format.l2,
        _square(cell_format, cells[LAST] - left),
        mass_of(cell_format, masses[LAST]) - left_mass + cell_format.l2,
    )
    return above / below


@inline
def gain_of(cell_format: CellFormat, cells: I64, masses: I64, score: float) -> float:
    curvature = mass_of(cell_format, masses[LAST]) + cell_format.l2
    return split_gain(score, _square(cell_format, cells[LAST]) / curvature, cell_format.gain_scale)


@inline
def warp_best(value: float, position: int) -> tuple[float, int]:
    """The highest of the threads' values, and the first position that has it."""
    highest = warp_max(value)
    return highest, warp_min(position if value == highest else 2**31 - 1)


@inline
def best_cut(
    cell_format: CellFormat, feature: int, cells: I64, stride: int
) -> tuple[float, int, bool]:
    """The gain (0 if no cut is worth its price), the cut, and whether missing values go left."""
    masses = masses_of(cell_format, cells, stride)
    has_missing = mass_of(cell_format, masses[0]) > 0
    best_gain, chosen, goes_left = 0.0, 0, False
    for missing_left in range(1 + has_missing):
        first, last = valid_cuts(cell_format, masses, missing_left)
        if cell_format.draws_cuts and first <= last:
            first = last = draw_cut(cell_format, feature, masses[:CELLS], first, last)
        highest, own_cut = 0.0, 0
        for cut in range(first + thread_number() % WARP, last + 1, WARP):
            score = cut_score(cell_format, cells, masses, cut, missing_left)
            if score > highest:
                highest, own_cut = score, cut
        highest, own_cut = warp_best(highest, own_cut)
        gain = gain_of(cell_format, cells, masses, highest)
        if gain > maximum(best_gain, cell_format.min_gain):
            best_gain, chosen, goes_left = gain, own_cut, missing_left == 1
    if not has_missing:
        goes_left = 2 * mass_of(cell_format, masses[chosen]) >= mass_of(cell_format, masses[LAST])
    return best_gain, chosen, goes_left
