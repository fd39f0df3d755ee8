"""Splitting levels into two sets by the rules of `grow.categories`, in a block of one warp."""

import numpy as np

from stagewise.cuda.histograms import CELLS
from stagewise.cuda.intrinsics import (
    WARP,
    barrier,
    from_lane,
    shared_memory,
    thread_number,
    warp_running_sum,
    warp_sum,
)
from stagewise.cuda.scan import LAST, best_cut, masses_of
from stagewise.grow.categories import FEW_LEVELS, LAST_KEY, PRIOR_ROWS, is_common, level_key
from stagewise.grow.cells import CellFormat, gradient_of, mass_of
from stagewise.runtime.kernels import inline
from stagewise.runtime.spans import I32, I64, U32

# Two planes of cells in ranked order, and then each level's key and rank.
SHARED_BYTES = (2 * 8 + 4 + 4) * CELLS
_KEYS, _RANKS = 4 * CELLS, 5 * CELLS
_NO_RANK = -1


@inline
def best_set(
    cell_format: CellFormat, feature: int, cells: I64, stride: int, n_bins: int, right_bins: U32
) -> tuple[float, int, bool]:
    """As `best_cut`, and fills the bit set of the bins that go right."""
    ranked, words = shared_memory(np.int64, 2 * CELLS), shared_memory(np.int32, SHARED_BYTES // 4)
    keys, ranks = words[_KEYS:], words[_RANKS:]
    _set_keys(cell_format, cells, masses_of(cell_format, cells, stride), keys)
    barrier()
    for level in range(thread_number(), CELLS, WARP):
        key = keys[level]
        rank = _NO_RANK if key == LAST_KEY else 0
        for other in range(0 if key == LAST_KEY else n_bins):
            rank += keys[other] < key
        ranks[level] = rank
    for plane in range(cell_format.n_planes):
        _gather_ranked(cells[plane * stride :], ranks, ranked[plane * CELLS :])
    gain, cut, missing_left = best_cut(cell_format, feature, ranked, CELLS)
    for index in range(CELLS // WARP):
        rank = ranks[index * WARP + thread_number()]
        goes_right = not missing_left if rank == _NO_RANK else rank >= cut
        bits = warp_sum(goes_right << thread_number())
        if thread_number() == 0:
            right_bins[index] = bits
    return gain, cut, missing_left


@inline
def _own_word(plane: I64, level: int) -> int:
    return plane[level] - plane[level - 1] if level else 0


@inline
def _set_keys(cell_format: CellFormat, cells: I64, masses: I64, keys: I32) -> None:
    n_present = n_rows = 0
    for level in range(thread_number(), CELLS, WARP):
        mass = mass_of(cell_format, _own_word(masses, level))
        n_present += mass > 0
        n_rows += mass & ((1 << cell_format.count_bits) - 1)
    are_few, total_mass = warp_sum(n_present) <= FEW_LEVELS, mass_of(cell_format, masses[LAST])
    row_mass = total_mass / (warp_sum(n_rows) + 1)
    mean = gradient_of(cell_format, cells[LAST]) / total_mass
    for level in range(thread_number(), CELLS, WARP):
        mass = mass_of(cell_format, _own_word(masses, level))
        gradient = gradient_of(cell_format, _own_word(cells, level))
        key = level_key(level, gradient, mass, mean, 0.0 if are_few else row_mass * PRIOR_ROWS)
        takes_part = mass > 0 and (are_few or is_common(cell_format, mass, row_mass))
        keys[level] = key if takes_part else LAST_KEY


@inline
def _gather_ranked(plane: I64, ranks: I32, ranked: I64) -> None:
    """Running cells in ranked order. Levels that take no part count as missing."""
    for cell in range(thread_number(), CELLS, WARP):
        ranked[cell] = 0
    barrier()
    placed = 0
    for level in range(thread_number(), CELLS, WARP):
        if ranks[level] != _NO_RANK:
            ranked[ranks[level] + 1] = word = _own_word(plane, level)
            placed += word
    barrier()
    carry = plane[LAST] - warp_sum(placed)
    for start in range(0, CELLS, WARP):
        cell = start + thread_number()
        ranked[cell] = running = carry + warp_running_sum(ranked[cell])
        carry = from_lane(running, WARP - 1)
    barrier()
