"""Adding a node's rows to the cells of a bundle."""

import numpy as np

from stagewise.grow.bundles import STEP, Bundle
from stagewise.grow.cells import Words
from stagewise.grow.partition import LOOK_AHEAD
from stagewise.grow.scan import LANES
from stagewise.runtime.kernels import inline, kernel
from stagewise.runtime.spans import I32, I64, U8, aligned_zeros, prefetch
from stagewise.runtime.structs import Struct
from stagewise.runtime.vector_memory import load, store
from stagewise.runtime.vectors import lowest_one, mask_bits, minimum, splat

_LISTED_ROWS, _LISTED_ENTRIES = 256, 1024


class Tally(Struct):
    """One thread's sums of a bundle's cells."""

    bundle: Bundle
    cells: I64  # by plane; all zero between nodes
    n_cells: int
    marks: U8  # by line; all zero between nodes
    # The entries of some rows, end to end:
    listed: I32
    owners: U8  # the row of each, among those
    row_words: I64

    def __init__(self, bundle: Bundle) -> None:
        n_lines, longest = len(bundle.band_of_line), _LISTED_ENTRIES + len(bundle.features) + STEP
        super().__init__(
            bundle=bundle,
            cells=aligned_zeros(2 * n_lines * LANES, np.int64),
            n_cells=n_lines * LANES,
            marks=aligned_zeros(n_lines + 64, np.uint8),
            listed=aligned_zeros(longest, np.int32),
            owners=aligned_zeros(longest, np.uint8),
            row_words=aligned_zeros(_LISTED_ROWS, np.int64),
        )


@kernel
def add_entries(tally: Tally, words: Words, rows: I32, n_rows: int, marks_lines: bool) -> None:
    starts, cells = tally.bundle.row_starts, tally.bundle.cells
    if tally.bundle.is_ragged:
        _list_and_add(tally, words, rows, n_rows, marks_lines)
        return
    for plane in range(words.cell_format.n_planes):
        own = words.planes[plane * words.n_rows :]
        _add_by_row(tally.bundle, tally.cells[plane * tally.n_cells :], own, rows, n_rows)
    for index in range(n_rows if marks_lines else 0):
        _mark_lines(tally.marks, cells[starts[rows[index]] : starts[rows[index] + 1]])


@inline
def _fetch_ahead(starts: I64, cells: I32, words: I64, rows: I32, index: int, n_rows: int) -> None:
    """What lies past a node's rows need not be a row, so it may be fetched but not read."""
    prefetch(starts, rows[index + LOOK_AHEAD])
    prefetch(words, rows[index + LOOK_AHEAD])
    coming = starts[rows[minimum(index + LOOK_AHEAD // 2, n_rows - 1)] :]
    prefetch(cells, coming[0])
    prefetch(cells, coming[1] - 1)


@inline
def _mark_lines(marks: U8, cells: I32) -> None:
    for entry in range(len(cells)):
        marks[np.uint64(cells[entry]) // np.uint64(LANES)] = 1


@kernel
def _add_by_row(bundle: Bundle, sums: I64, words: I64, rows: I32, n_rows: int) -> None:
    starts, cells, total = bundle.row_starts, bundle.cells, 0
    for index in range(n_rows):
        _fetch_ahead(starts, cells, words, rows, index, n_rows)
        row = rows[index]
        word, entry, stop = words[row], starts[row], starts[row + 1]
        total += word
        while entry + 4 <= stop:
            # Loads first: the compiler cannot know that a store leaves the cells alone.
            first, second = cells[entry], cells[entry + 1]
            third, fourth = cells[entry + 2], cells[entry + 3]
            sums[first] += word
            sums[second] += word
            sums[third] += word
            sums[fourth] += word
            entry += 4
        while entry < stop:
            sums[cells[entry]] += word
            entry += 1
    sums[0] += total


@kernel
def _list_and_add(tally: Tally, words: Words, rows: I32, n_rows: int, marks_lines: bool) -> None:
    """No branch here depends on the length of a short row."""
    starts, cells, first = tally.bundle.row_starts, tally.bundle.cells, 0
    listed, owners, row_words = tally.listed, tally.owners, tally.row_words
    while first < n_rows:
        some, count, n_listed = rows[first:], 0, 0
        most = minimum(n_rows - first, _LISTED_ROWS)
        while count < most and n_listed < _LISTED_ENTRIES:
            _fetch_ahead(starts, cells, words.planes, rows, first + count, n_rows)
            start, done = starts[some[count]], 0
            length = starts[some[count] + 1] - start
            while done == 0 or done < length:
                store(listed, n_listed + done, load(cells, start + done, STEP))
                store(owners, n_listed + done, splat(count, np.uint8, STEP))
                done += STEP
            count, n_listed = count + 1, n_listed + length
        for plane in range(words.cell_format.n_planes):
            own, total = words.planes[plane * words.n_rows :], 0
            for index in range(count):
                row_words[index] = own[some[index]]
                total += row_words[index]
            sums = tally.cells[plane * tally.n_cells :]
            _add_listed(sums, listed[:n_listed], owners, row_words)
            sums[0] += total
        _mark_lines(tally.marks, listed[: n_listed * marks_lines])
        first += count


@inline
def _add_listed(sums: I64, listed: I32, owners: U8, words: I64) -> None:
    for at in range(0, len(listed) - 3, 4):
        a, b, c, d = listed[at], listed[at + 1], listed[at + 2], listed[at + 3]
        first, second = words[owners[at]], words[owners[at + 1]]
        third, fourth = words[owners[at + 2]], words[owners[at + 3]]
        sums[a] += first
        sums[b] += second
        sums[c] += third
        sums[d] += fourth
    for at in range(len(listed) // 4 * 4, len(listed)):
        sums[listed[at]] += words[owners[at]]


@kernel
def take_marked_lines(tally: Tally, lines: I32) -> int:
    """List line 0 and the marked ones in order, unmark them, and return how many there are."""
    tally.marks[0], count = 1, 0
    for start in range(0, len(lines), 64):
        marked = mask_bits(load(tally.marks, start, 64) != 0)
        store(tally.marks, start, splat(0, np.uint8, 64))
        while marked:
            lines[count] = start + lowest_one(marked)
            count, marked = count + 1, marked & (marked - 1)
    return count
