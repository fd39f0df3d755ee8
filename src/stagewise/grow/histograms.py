"""Adding up rows' words by feature and bin."""

import numpy as np

from stagewise.data.packs import Packs
from stagewise.grow.cells import Words
from stagewise.grow.partition import LOOK_AHEAD
from stagewise.grow.scan import LANES
from stagewise.runtime.kernels import Inline, Kernel, inline, kernel
from stagewise.runtime.spans import I32, I64, U8, prefetch
from stagewise.runtime.vector_memory import load, store
from stagewise.runtime.vectors import (
    Lanes,
    convert,
    interleave,
    minimum,
    pick,
    prefix_sums,
    repack,
    repeat_last,
    splat,
)

# A pack's cells while rows are added. The extra line spreads low bins over the cache's sets.
TALLY_CELLS = 256 + LANES
# One pass over a chunk of rows fills up to 23 narrow tallies, whose 48 KB stay in the first cache.
_PASS_TALLIES, _USUAL_PASS = 23, 16
_CHUNK_ROWS = 2048
# The histograms of a wide table outgrow the caches, and arrive while earlier features are scanned.
_CELLS_AHEAD = 512


@inline
def tally_size(words: Words) -> int:
    """In a tally, a wide cell's two words lie side by side, so that one addition serves both."""
    return words.cell_format.n_planes * TALLY_CELLS


@inline
def _narrow_word(planes: I64, unused: I64, row: int) -> Lanes:
    return load(planes, row, 1)


@inline
def _wide_word(gradients: I64, masses: I64, row: int) -> Lanes:
    return interleave(load(gradients, row, 1), load(masses, row, 1))


def _pass_for(n_planes: int, word_of: Inline[..., Lanes]) -> Kernel[..., None]:
    size = n_planes * TALLY_CELLS

    @inline
    def add_one(tallies: I64, code: int, word: Lanes) -> None:
        store(tallies, code * n_planes, load(tallies, code * n_planes, n_planes) + word)

    @inline
    def add_four(tallies: I64, codes: U8, word: Lanes) -> None:
        # One load for four codes, since loads and stores set the pace.
        four = convert(repack(load(codes, 0, 4), np.uint32)[0], np.int64)
        add_one(tallies, four & 255, word)
        add_one(tallies[size:], four >> 8 & 255, word)
        add_one(tallies[2 * size :], four >> 16 & 255, word)
        add_one(tallies[3 * size :], four >> 24, word)

    @kernel
    def add_pass(
        tallies: I64, n_packs: int, codes: U8, stride: int, words: Words, rows: I32, n_rows: int
    ) -> None:
        n_in_fours, planes, masses = n_packs // 4 * 4, words.planes, words.planes[words.n_rows :]
        last_tallies = tallies[n_in_fours * size :]
        for index in range(n_rows):
            row, coming = rows[index], rows[index + LOOK_AHEAD]
            prefetch(codes, coming * stride)
            prefetch(planes, coming)
            if n_planes == 1:  # a fourth address would not fit the registers
                prefetch(codes, coming * stride + n_packs - 1)
            else:
                prefetch(masses, coming)
            own, word = codes[row * stride :], word_of(planes, masses, row)
            if n_packs >= 4:
                add_four(tallies, own, word)
            if n_packs >= 8:
                add_four(tallies[4 * size :], own[4:], word)
            if n_planes == 1:
                if n_packs >= 12:
                    add_four(tallies[8 * size :], own[8:], word)
                if n_packs >= 16:
                    add_four(tallies[12 * size :], own[12:], word)
                if n_packs >= 20:
                    add_four(tallies[16 * size :], own[16:], word)
            if n_packs & 3:
                add_one(last_tallies, own[n_in_fours], word)
                if n_packs & 2:
                    add_one(last_tallies[size:], own[n_in_fours + 1], word)
                    if n_packs & 1:
                        add_one(last_tallies[2 * size :], own[n_in_fours + 2], word)

    return add_pass


_add_narrow, _add_wide = _pass_for(1, _narrow_word), _pass_for(2, _wide_word)


@kernel
def add_rows(
    tallies: I64, packs: Packs, first: int, n_packs: int, words: Words, rows: I32, n_rows: int
) -> None:
    """Add the rows' words to the tallies of the packs from `first` on."""
    is_wide = words.cell_format.n_planes > 1
    for start in range(0, n_rows, _CHUNK_ROWS):
        count, done = minimum(_CHUNK_ROWS, n_rows - start), 0
        while done < n_packs:
            width = n_packs - done
            width = width if width <= _PASS_TALLIES >> is_wide else _USUAL_PASS >> is_wide
            own, codes = tallies[done * tally_size(words) :], packs.codes[first + done :]
            if is_wide:
                _add_wide(own, width, codes, packs.stride, words, rows[start:], count)
            else:
                _add_narrow(own, width, codes, packs.stride, words, rows[start:], count)
            done += width


@kernel
def add_tallies(tallies: I64, others: I64) -> None:
    for start in range(0, len(tallies), LANES):
        store(tallies, start, load(tallies, start, LANES) + load(others, start, LANES))


@kernel
def clear_tallies(tallies: I64) -> None:
    for start in range(0, len(tallies), LANES):
        store(tallies, start, splat(0, np.int64, LANES))


@kernel
def move_tally(source: I64, target: I64, n_cells: int) -> None:
    for start in range(0, n_cells, LANES):
        store(target, start, load(target, start, LANES) + load(source, start, LANES))
        store(source, start, splat(0, np.int64, LANES))


@inline
def _run_on(own: Lanes, carry: Lanes, cells: I64, parent_cells: I64, start: int) -> Lanes:
    """Running sums subtract as plain ones do, so what remains of the parent's are the sibling's."""
    own = prefix_sums(own)
    store(cells, start, own + carry)
    prefetch(cells, start + _CELLS_AHEAD)
    if len(parent_cells):
        prefetch(parent_cells, start + _CELLS_AHEAD)
        store(parent_cells, start, load(parent_cells, start, LANES) - (own + carry))
    return carry + repeat_last(own)


@kernel
def finish_tally(tally: I64, cells: I64, parent_cells: I64) -> None:
    """Empty one plane's tally into running cells, and take those from the parent's, if any."""
    carry = splat(0, np.int64, LANES)
    for start in range(0, len(cells), LANES):
        carry = _run_on(load(tally, start, LANES), carry, cells, parent_cells, start)
        store(tally, start, splat(0, np.int64, LANES))


@kernel
def finish_planes(
    words: Words, tally: I64, cells: I64, parent_cells: I64, n_cells: int, stride: int
) -> None:
    """The same for a tally from `add_rows`."""
    if words.cell_format.n_planes == 1:
        finish_tally(tally, cells[:n_cells], parent_cells)
        return
    gradient = mass = splat(0, np.int64, LANES)
    for start in range(0, n_cells, LANES):
        pairs = load(tally, 2 * start, 16)
        store(tally, 2 * start, splat(0, np.int64, 16))
        gradient = _run_on(pick(pairs, 0, 2, LANES), gradient, cells, parent_cells, start)
        mass = _run_on(pick(pairs, 1, 2, LANES), mass, cells, parent_cells, stride + start)


@kernel
def take_digit(running: I64, radix: int, lowest_bin: int, cells: I64, parent_cells: I64) -> None:
    """From the running cells of codes, fill those of their highest digit, as `finish_tally`."""
    step = len(running) // radix
    for cell in range(len(cells)):
        n_codes = minimum(cell + 1 - lowest_bin, radix) * step
        cells[cell] = running[n_codes - 1] if n_codes else 0
        if len(parent_cells):
            parent_cells[cell] -= cells[cell]


@kernel
def drop_digit(running: I64, n_codes: int, radix: int, rest: I64) -> None:
    """Fill `rest` with the running cells of the same codes without their highest digit."""
    step, before = n_codes // radix, 0
    for first in range(step, n_codes, step):
        before += running[first - 1]
    for start in range(0, step, LANES):
        total = splat(-before, np.int64, LANES)
        for first in range(start, n_codes, step):
            total += load(running, first, LANES)
        store(rest, start, total)
