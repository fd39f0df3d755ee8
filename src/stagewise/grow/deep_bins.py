"""A table's bins as deep trees read them: a feature at a time, for a node's rows."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from stagewise.data.binning import TABLE_SIZE
from stagewise.data.bins import Binning, Bins
from stagewise.data.edges import find_edges
from stagewise.data.entries import Entries
from stagewise.data.entry_bins import EntryBinning, EntryBins
from stagewise.data.features import Features
from stagewise.data.packs import Packs
from stagewise.grow.finder_table import suits_entries
from stagewise.grow.settings import TreeSettings
from stagewise.runtime.kernels import inline, kernel
from stagewise.runtime.spans import F64, I32, I64, U8, Bools
from stagewise.runtime.structs import Struct
from stagewise.runtime.threads import Team

_CACHE_LINE = 64


class DeepBins(Struct):
    """A feature has a byte for every row, or else only its entries. Threads share one."""

    n_rows: int
    n_bins: I64
    is_categorical: Bools
    has_missing: Bools
    edges: F64  # bin b of feature f holds the values up to `edges[edge_starts[f] + b - 1]`
    edge_starts: I64
    columns: U8
    column_starts: I64  # -1 for a feature that has only entries
    by_row: U8  # empty if any feature has only entries
    row_stride: int
    entries: EntryBins

    def __init__(
        self, features: Features, n_levels: NDArray[Any], settings: TreeSettings, team: Team
    ) -> None:
        super().__init__(n_rows=features.n_rows)
        self.most_levels = int(n_levels.max(initial=0))
        binning: Binning | EntryBinning
        if suits_entries(features, settings):
            entries = Entries.read(features, None)
            binning = EntryBinning(entries, n_levels, settings.max_bins)
            self.entries = table = EntryBins(entries, binning)
            self.edges, self.edge_starts = binning.edges, binning.starts
            self.columns, self.column_starts = table.columns, table.column_starts
            self.has_missing = table.has_missing
        else:
            edges = find_edges(features, None, n_levels, settings.max_bins, team.size)
            binning = Binning(edges, n_levels)
            bins, numbers = Bins(features, None, binning, team), np.arange(len(edges))
            packs = Packs(bins, binning, 0, features, team)
            self.edges, self.edge_starts = binning.tables, numbers * TABLE_SIZE
            self.columns, self.column_starts = bins.by_column, numbers * bins.column_stride
            self.by_row, self.row_stride = packs.codes, packs.stride
            self.has_missing = bins.has_missing
        self.n_bins, self.is_categorical = binning.n_bins, binning.is_categorical


@inline
def has_column(table: DeepBins, feature: int) -> bool:
    return table.column_starts[feature] >= 0


@inline
def column_for(table: DeepBins, feature: int, rows: I32, scratch: U8) -> U8:
    """A byte for every row of the table, which is the feature's bin at least for these rows."""
    if has_column(table, feature):
        return table.columns[table.column_starts[feature] :]
    _write_out(table.entries, feature, rows, scratch)
    return scratch


@kernel
def _write_out(entries: EntryBins, feature: int, rows: I32, column: U8) -> None:
    for index in range(len(rows)):
        column[rows[index]] = entries.common[feature]
    for entry in range(entries.starts[feature], entries.starts[feature + 1] if len(rows) else 0):
        column[entries.rows[entry]] = entries.bins[entry]


@inline
def reads_by_row(table: DeepBins, n_rows: int, n_features: int) -> bool:
    """Rows that lie far apart share no line of a column, but a row's features share one."""
    return len(table.by_row) > 0 and n_rows * _CACHE_LINE < table.n_rows * n_features


@inline
def bins_for(table: DeepBins, feature: int, rows: I32, scratch: U8) -> tuple[U8, int]:
    """The same as `column_for`, with the step from one row's byte to the next one's."""
    if reads_by_row(table, len(rows), 1):
        return table.by_row[feature:], table.row_stride
    return column_for(table, feature, rows, scratch), 1


@kernel
def read_bins(table: DeepBins, feature: int, rows: I32, target: U8, scratch: U8) -> bool:
    """Says whether the rows differ."""
    source, stride = bins_for(table, feature, rows, scratch)
    first, differences = source[rows[0] * stride], 0
    for index in range(len(rows)):
        own = source[rows[index] * stride]
        target[index], differences = own, differences | own ^ first
    return differences != 0
