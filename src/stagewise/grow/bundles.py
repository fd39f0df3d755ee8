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
from stagewise.grow.scan import LANES, padded
from stagewise.runtime.kernels import inline, kernel
from stagewise.runtime.spans import I32, I64, U8
from stagewise.runtime.structs import Struct

NO_FEATURE = -1
STEP = 16  # entries of a row that can be read at once
# Listing so many entries before adding them takes as long as one mispredicted end of a row.
_ENTRIES_PER_MISPREDICTION = 20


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
    is_ragged: bool  # rows are short, and their lengths hard to predict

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
        self.cells = np.empty(np.diff(table.starts)[features].sum() + STEP, np.int32)


def deal_features(table: EntryBins, n_threads: int) -> list[NDArray[Any]]:
    """Each thread's features, without those that have no entries."""
    counts = np.diff(table.starts)
    features = np.flatnonzero(counts)
    features = features[np.argsort(-counts[features], kind="stable")]
    return [features[thread::n_threads].copy() for thread in range(n_threads)]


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
    starts, n_changes = bundle.row_starts, 0
    for row in range(1, table.n_rows):
        n_changes += starts[row + 1] - starts[row] != starts[row] - starts[row - 1]
    bundle.is_ragged = n_changes * _ENTRIES_PER_MISPREDICTION > starts[table.n_rows]
