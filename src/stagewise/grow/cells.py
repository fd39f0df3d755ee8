"""Gradients as integers, whose sums are the same in any order.

A cell is the sum of some rows' words, one from each plane. The last plane holds the *mass*: the
hessian, above a row count that may overflow into it.

- Narrow: a single plane, with the gradient in the 26 bits above the mass. Rounding is random, and
  so unbiased. One addition updates a histogram.
- Wide: a plane of 50 bits for each output's gradient, and one for the mass.
"""

import numpy as np

from stagewise.grow.gradients import Gradients
from stagewise.grow.settings import TreeSettings
from stagewise.runtime.atomics import atomic_add
from stagewise.runtime.kernels import inline, kernel
from stagewise.runtime.maths import exact_float, nearest_integer
from stagewise.runtime.random import random_bits
from stagewise.runtime.spans import I64, aligned_zeros
from stagewise.runtime.structs import Struct, Task
from stagewise.runtime.threads import SUM_BLOCK, run_threads, share
from stagewise.runtime.vector_memory import load_within, store_within
from stagewise.runtime.vectors import (
    Lanes,
    convert,
    count_ones,
    lane_numbers,
    mask_bits,
    maximum,
    minimum,
)

# Below this, near-equal gains are common and wide cells cost little. Above it, a narrow field
# leaves a row fewer than four units.
NARROW_ROWS = range(10_000, 2**24)
_NARROW_GRADIENT_BITS = 26
_WIDE_BITS = 50
_HEADROOM = 0.98


class CellFormat(Struct):
    """How this tree's cells are read, and the rules for a split in the cells' own units."""

    width: int  # outputs
    n_planes: int
    gradient_shift: int
    mass_mask: int
    count_bits: int
    gradient_scale: float
    hessian_scale: float  # to units above the count
    gain_scale: float  # from a difference of scores to a gain
    min_rows: int
    min_mass: int
    crowd_mass: int  # more mass than this takes min_rows rows, whatever the count has wrapped to
    l1: float
    l2: float
    min_gain: float
    draws_cuts: bool  # a feature offers one random cut, not its best
    key: int  # of this tree's draws
    # The settings that these come from:
    may_be_narrow: bool
    narrow_count_bits: int
    wide_count_bits: int
    min_hessian_leaf: float
    l1_regularization: float
    l2_regularization: float

    def __init__(self, settings: TreeSettings, n_rows: int, width: int) -> None:
        super().__init__(width=width, min_rows=min(settings.min_samples_leaf, n_rows))
        self.min_gain, self.draws_cuts = settings.min_split_gain, settings.random_thresholds
        self.l1_regularization = settings.l1_regularization
        self.l2_regularization = settings.l2_regularization
        self.min_hessian_leaf = settings.min_hessian_leaf
        # A count seldom wraps to a value below the minimum if its range is 32 times that.
        count_bits = min(self.min_rows.bit_length() + 5, n_rows.bit_length())
        self.narrow_count_bits = max(count_bits, 12)
        self.wide_count_bits = max(min(n_rows.bit_length(), 16), count_bits)
        self.may_be_narrow = width == 1 and n_rows in NARROW_ROWS and count_bits <= 14


@kernel
def choose_scales(cell_format: CellFormat, gradients: Gradients, narrow: bool) -> None:
    """Scales at which the sum over any rows fits its field."""
    if narrow:
        gradient_bits, mass_bits = _NARROW_GRADIENT_BITS - 1, 64 - _NARROW_GRADIENT_BITS
        cell_format.n_planes, cell_format.gradient_shift = 1, mass_bits
        count_bits = cell_format.narrow_count_bits
    else:
        gradient_bits = mass_bits = _WIDE_BITS
        cell_format.n_planes, cell_format.gradient_shift = cell_format.width + 1, 0
        count_bits = cell_format.wide_count_bits
    cell_format.count_bits, cell_format.mass_mask = count_bits, (1 << mass_bits) - 1
    gradient_scale = _HEADROOM * (1 << gradient_bits) / gradients.gradient_bound
    peak = gradients.hessian_peak
    peak_units = _HEADROOM * (1 << mass_bits - count_bits) * peak / gradients.hessian_bound
    whole_units = maximum(int(peak_units), 1)
    if peak_units >= 1:  # then a constant hessian is not rounded at all
        peak_units = whole_units
    cell_format.gradient_scale, cell_format.hessian_scale = gradient_scale, peak_units / peak
    mass_scale = (peak_units * (1 << count_bits) + 1) / peak
    crowd_mass = (cell_format.min_rows - 1.0) * ((whole_units << count_bits) + 1)
    cell_format.crowd_mass = int(minimum(crowd_mass, cell_format.mass_mask))
    # A side whose hessians all round to 0 would seem to gain without bound.
    least = maximum(cell_format.min_hessian_leaf * mass_scale * (1 - 1e-9), 2 << count_bits)
    cell_format.min_mass = int(minimum(least, cell_format.mass_mask))
    cell_format.l1 = cell_format.l1_regularization * gradient_scale
    cell_format.l2 = cell_format.l2_regularization * mass_scale
    cell_format.gain_scale = 0.5 * mass_scale / (gradient_scale * gradient_scale)


@inline
def gradient_of(cell_format: CellFormat, word: Lanes) -> Lanes:
    return exact_float(word >> cell_format.gradient_shift)


@inline
def mass_of(cell_format: CellFormat, word: Lanes) -> Lanes:
    return word & cell_format.mass_mask


@inline
def has_rows(cell_format: CellFormat, mass: Lanes) -> Lanes:
    """Whether a side of this mass surely has `min_rows` rows."""
    count = mass & ((1 << cell_format.count_bits) - 1)
    return (count >= cell_format.min_rows) | (mass > cell_format.crowd_mass)


@inline
def may_be_leaf(cell_format: CellFormat, mass: Lanes) -> Lanes:
    return has_rows(cell_format, mass) & (mass >= cell_format.min_mass)


def needs_wide_cells(n_faint: int, n_rows: int) -> bool:
    """A few huge gradients must not erase the others."""
    return n_faint > n_rows // 4


@inline
def draw_cut(cell_format: CellFormat, feature: int, masses: I64, first: int, last: int) -> int:
    """One of the valid cuts. The count of rows stands for the node, whatever finds its splits."""
    total = masses[len(masses) - 1]
    while last > first and masses[last - 1] == total:  # missing against present counts once
        last -= 1
    count = total & ((1 << cell_format.count_bits) - 1)
    bits = random_bits(random_bits(cell_format.key, count), feature)
    return first + (bits * (last + 1 - first) >> 32)


class Words(Struct):
    """Each row's words."""

    cell_format: CellFormat
    planes: I64  # by plane, then by row
    n_rows: int
    gradients: Gradients
    is_narrow: bool
    n_faint: I64  # rows whose gradient is below one unit, but not 0
    round_rows: Task

    def __init__(self, cell_format: CellFormat, n_rows: int) -> None:
        super().__init__(cell_format=cell_format, n_rows=n_rows, n_faint=aligned_zeros(1, np.int64))
        # A plane that is never used takes no memory.
        self.planes = aligned_zeros((cell_format.width + 1) * n_rows, np.int64)
        self.round_rows = _round_rows.bind(self)

    def fill(self, gradients: Gradients, key: int) -> None:
        cell_format, spread = self.cell_format, gradients.spread
        self.gradients, cell_format.key = gradients, key
        self.is_narrow = is_narrow = cell_format.may_be_narrow
        _fill(self)
        if is_narrow and not gradients.is_bounded:
            spread.collective.add(self.n_faint)
            if needs_wide_cells(self.n_faint[0], spread.count(self.n_rows)):
                self.is_narrow = False
                _fill(self)


@kernel
def _fill(words: Words) -> None:
    choose_scales(words.cell_format, words.gradients, words.is_narrow)
    words.n_faint[0] = 0
    run_threads(words.gradients.team, words.round_rows, words.gradients.n_threads)


@inline
def dither(bits: Lanes) -> Lanes:
    """Uniform between -½ and ½, from the low 16 bits."""
    return (convert(convert(bits & 0xFFFF, np.int32), np.float64) - 32767.5) * 2.0**-16


@inline
def is_faint(gradient: Lanes) -> Lanes:
    return (abs(gradient) < 1.0) & (gradient != 0.0)


@inline
def mass_word(hessian: Lanes, count_bits: int) -> Lanes:
    return (nearest_integer(hessian) << count_bits) + 1


@inline
def narrow_word(gradient: Lanes, hessian: Lanes, bits: Lanes, count_bits: int, shift: int) -> Lanes:
    """From derivatives in the cells' units, and 32 random bits."""
    mass = mass_word(hessian + dither(bits >> 16), count_bits)
    return (nearest_integer(gradient + dither(bits)) << shift) + mass


@kernel
def _round_rows(words: Words, thread: int) -> None:
    gradients, cell_format, n_rows = words.gradients, words.cell_format, words.n_rows
    first, stop = share(n_rows, thread, gradients.n_threads, SUM_BLOCK)
    gradient_scale, hessian_scale = cell_format.gradient_scale, cell_format.hessian_scale
    count_bits, shift, key = cell_format.count_bits, cell_format.gradient_shift, cell_format.key
    if cell_format.n_planes > 1:
        for plane in range(cell_format.n_planes):
            is_mass = plane == cell_format.width
            source = gradients.hessian if is_mass else gradients.gradient[plane * n_rows :]
            target = words.planes[plane * n_rows :][:stop]
            scale = hessian_scale if is_mass else gradient_scale
            for row in range(first, stop, 16):
                units = convert(load_within(source, row, 16), np.float64) * scale
                word = mass_word(units, count_bits) if is_mass else nearest_integer(units)
                store_within(target, row, word)
        return
    n_faint, target = 0, words.planes[:stop]
    for row in range(first, stop, 16):
        numbers = lane_numbers(np.uint32, 16) + row
        if len(gradients.numbers):
            numbers = load_within(gradients.numbers, row, 16)
        bits = random_bits(key, numbers)
        gradient = convert(load_within(gradients.gradient, row, 16), np.float64) * gradient_scale
        hessian = convert(load_within(gradients.hessian, row, 16), np.float64) * hessian_scale
        n_faint += count_ones(mask_bits(is_faint(gradient)))
        store_within(target, row, narrow_word(gradient, hessian, bits, count_bits, shift))
    atomic_add(words.n_faint, 0, n_faint)
