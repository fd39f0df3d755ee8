"""Histograms in which a row touches only the bins that differ from their feature's common one.

A row lists the cells of its entries. Features that are never uncommon together thus share one place
in that list, as in the exclusive bundles of Ke et al. (2017), and no two can conflict.

A *run* is a feature's bins on one side of the common one, from the far end inwards, so that its
running sums are the sides of that feature's cuts. A *band* is LANES runs side by side, so that one
vector, a *line*, takes a step in each. Line 0 holds only the total of all rows, in its first cell.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from stagewise.data.entry_bins import EntryBinning, EntryBins
from stagewise.grow.cells import Words
from stagewise.grow.partition import LOOK_AHEAD
from stagewise.grow.scan import LANES, padded
from stagewise.runtime.kernels import inline, kernel
from stagewise.runtime.spans import I32, I64, U8, aligned_zeros, prefetch
from stagewise.runtime.structs import Struct
from stagewise.runtime.vector_memory import load, store
from stagewise.runtime.vectors import lowest_one, mask_bits, minimum, splat

NO_FEATURE = -1
_STEP = 16  # entries of a row that are copied at once
_LISTED_ROWS, _LISTED_ENTRIES = 256, 1024


class Bundle(Struct):
    """The features that one thread adds up and scans. A *member* is a position among them."""

    table: EntryBins
    n_bins: I64  # by feature
    features: I64
    run_starts: I64  # by member: the first cell below the common bin, then above it
    band_of_line: I32
    members: I32  # by band, then by lane; NO_FEATURE where there is none
    irregular: U8  # by band, a bit for each lane whose cuts are more than its running sums
    row_starts: I64
    cells: I32  # by row

    def __init__(self, table: EntryBins, binning: EntryBinning, features: NDArray[Any]) -> None:
        super().__init__(table=table, n_bins=binning.n_bins, features=features)
        common, has_missing = table.common[features].astype(np.int64), table.has_missing[features]
        below, above = common - 1 + has_missing, binning.n_bins[features] - 1 - common
        lengths = np.column_stack([below, above]).ravel()
        runs = np.argsort(-lengths.astype(np.int16), kind="stable")[: np.sum(lengths > 0)]
        depths = np.append(1, lengths[runs[::LANES]])
        places = LANES + np.arange(len(runs))
        self.run_starts = np.zeros(len(lengths), np.int64)
        self.run_starts[runs] = np.cumsum(depths)[places // LANES - 1] * LANES + places % LANES
        self.band_of_line = np.repeat(np.arange(len(depths), dtype=np.int32), depths)
        self.members = np.full(LANES + padded(len(runs)), NO_FEATURE, np.int32)
        self.members[places] = runs // 2
        is_irregular = np.append(has_missing | binning.is_categorical[features], False)
        self.irregular = np.packbits(is_irregular[self.members], bitorder="little")
        self.row_starts = np.zeros(table.n_rows + 2, np.int64)
        self.cells = np.empty(np.diff(table.starts)[features].sum() + _STEP, np.int32)


def deal_features(table: EntryBins, binning: EntryBinning, n_lanes: int) -> list[NDArray[Any]]:
    """Each thread's features, without those that have no entries."""
    counts = np.diff(table.starts)
    features = np.flatnonzero(counts)
    if binning.n_bins[features].sum() * 64 > table.starts[-1]:  # scanning takes much of the time
        features = features[np.argsort(-counts[features], kind="stable")]
        return [features[lane::n_lanes].copy() for lane in range(n_lanes)]
    # Neighbours are often one-hot together, and rows of equal length spare mispredicted branches.
    middles = table.starts[features] + counts[features] // 2
    return np.split(features, middles.searchsorted(np.arange(1, n_lanes) * counts.sum() / n_lanes))


@inline
def cell_of(bundle: Bundle, member: int, own: int) -> int:
    """The cell of a bin other than the common one."""
    feature, table = bundle.features[member], bundle.table
    if own < table.common[feature]:
        return bundle.run_starts[2 * member] + (own - 1 + table.has_missing[feature]) * LANES
    return bundle.run_starts[2 * member + 1] + (bundle.n_bins[feature] - 1 - own) * LANES


@kernel
def list_cells(bundle: Bundle) -> None:
    """Turn the entries from columns into rows."""
    table, ends = bundle.table, bundle.row_starts[1:]
    for member in range(len(bundle.features)):
        feature = bundle.features[member]
        for entry in range(table.starts[feature], table.starts[feature + 1]):
            ends[table.rows[entry] + 1] += 1
    for row in range(table.n_rows):
        ends[row + 1] += ends[row]
    for member in range(len(bundle.features)):
        feature = bundle.features[member]
        for entry in range(table.starts[feature], table.starts[feature + 1]):
            row = table.rows[entry]
            bundle.cells[ends[row]] = cell_of(bundle, member, table.bins[entry])
            ends[row] += 1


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
        n_lines, longest = len(bundle.band_of_line), _LISTED_ENTRIES + len(bundle.features) + _STEP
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
    """The entries are listed first, since a loop over each row's would end in a misprediction."""
    starts, cells, first = tally.bundle.row_starts, tally.bundle.cells, 0
    listed, owners, row_words = tally.listed, tally.owners, tally.row_words
    while first < n_rows:
        some, count, n_listed = rows[first:], 0, 0
        most = minimum(n_rows - first, _LISTED_ROWS)
        while count < most and n_listed < _LISTED_ENTRIES:
            prefetch(starts, some[count + LOOK_AHEAD])
            prefetch(words.planes, some[count + LOOK_AHEAD])
            coming = starts[some[count + LOOK_AHEAD // 2] :]
            prefetch(cells, coming[0])
            prefetch(cells, coming[0] + _STEP - 1)
            start, done = starts[some[count]], 0
            length = starts[some[count] + 1] - start
            while done == 0 or done < length:
                store(listed, n_listed + done, load(cells, start + done, _STEP))
                store(owners, n_listed + done, splat(count, np.uint8, _STEP))
                done += _STEP
            count, n_listed = count + 1, n_listed + length
        for plane in range(words.cell_format.n_planes):
            own, total = words.planes[plane * words.n_rows :], 0
            for index in range(count):
                row_words[index] = own[some[index]]
                total += row_words[index]
            sums = tally.cells[plane * tally.n_cells :]
            _add_listed(sums, listed[:n_listed], owners, row_words)
            sums[0] += total
        for entry in range(n_listed if marks_lines else 0):
            tally.marks[np.uint64(listed[entry]) // np.uint64(LANES)] = 1
        first += count


@inline
def _add_listed(sums: I64, listed: I32, owners: U8, words: I64) -> None:
    for at in range(0, len(listed) - 3, 4):
        # Loads first: the compiler cannot know that a store leaves them alone.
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
