"""Adding up rows' words by feature and bin."""

import numpy as np

from stagewise.grow.partition import LOOK_AHEAD
from stagewise.grow.scan import LANES
from stagewise.runtime.kernels import inline, kernel
from stagewise.runtime.spans import I32, I64, U8, prefetch
from stagewise.runtime.vector_memory import load, store
from stagewise.runtime.vectors import minimum, prefix_sums, repeat_last, splat

# A feature's cells while rows are added. The extra line spreads low bins over the cache's sets.
TALLY_CELLS = 256 + LANES
# One pass over a chunk of rows fills up to 23 features, whose 48 KB stay in the first cache.
_PASS_FEATURES = 23
_CHUNK_ROWS = 2048


@inline
def _add_four(tallies: I64, bins: U8, word: int) -> None:
    # Loads first: the compiler cannot know that a store leaves the bins alone.
    first, second, third, fourth = bins[0], bins[1], bins[2], bins[3]
    tallies[first] += word
    tallies[TALLY_CELLS:][second] += word
    tallies[2 * TALLY_CELLS :][third] += word
    tallies[3 * TALLY_CELLS :][fourth] += word


@kernel
def _add_pass(
    tallies: I64, n_features: int, bins: U8, stride: int, words: I64, rows: I32, n_rows: int
) -> None:
    n_in_fours = n_features // 4 * 4
    last_tallies = tallies[n_in_fours * TALLY_CELLS :]
    for index in range(n_rows):
        coming = rows[index + LOOK_AHEAD]
        prefetch(bins, coming * stride + n_features - 1)
        prefetch(bins, coming * stride)
        prefetch(words, coming)
        own, word = bins[rows[index] * stride :], words[rows[index]]
        if n_features >= 4:
            _add_four(tallies, own, word)
        if n_features >= 8:
            _add_four(tallies[4 * TALLY_CELLS :], own[4:], word)
        if n_features >= 12:
            _add_four(tallies[8 * TALLY_CELLS :], own[8:], word)
        if n_features >= 16:
            _add_four(tallies[12 * TALLY_CELLS :], own[12:], word)
        if n_features >= 20:
            _add_four(tallies[16 * TALLY_CELLS :], own[16:], word)
        if n_features & 3:
            last_tallies[own[n_in_fours]] += word
            if n_features & 2:
                last_tallies[TALLY_CELLS:][own[n_in_fours + 1]] += word
                if n_features & 1:
                    last_tallies[2 * TALLY_CELLS :][own[n_in_fours + 2]] += word


@kernel
def add_rows(
    tallies: I64, n_features: int, bins: U8, stride: int, words: I64, rows: I32, n_rows: int
) -> None:
    """Add one plane's words to the tallies of the features with which each row of `bins` starts."""
    for start in range(0, n_rows, _CHUNK_ROWS):
        count, feature = minimum(_CHUNK_ROWS, n_rows - start), 0
        while feature < n_features:
            width = n_features - feature if n_features - feature <= _PASS_FEATURES else 16
            own = tallies[feature * TALLY_CELLS :]
            _add_pass(own, width, bins[feature:], stride, words, rows[start:], count)
            feature += width


@kernel
def move_tally(source: I64, target: I64, n_cells: int) -> None:
    for start in range(0, n_cells, LANES):
        store(target, start, load(target, start, LANES) + load(source, start, LANES))
        store(source, start, splat(0, np.int64, LANES))


@kernel
def finish_tally(tally: I64, cells: I64, parent_cells: I64) -> None:
    """Empty a tally into running cells, and take those from the parent's, if it has any.

    Running sums subtract as plain ones do, so the sibling's are what remains.
    """
    carry = splat(0, np.int64, LANES)
    for start in range(0, len(cells), LANES):
        own = prefix_sums(load(tally, start, LANES))
        running, carry = own + carry, carry + repeat_last(own)
        store(tally, start, splat(0, np.int64, LANES))
        store(cells, start, running)
        if len(parent_cells):
            store(parent_cells, start, load(parent_cells, start, LANES) - running)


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
