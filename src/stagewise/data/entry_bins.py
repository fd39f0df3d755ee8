"""The bins of a table's entries: the same bins as its dense form would get."""

from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stagewise.data.binning import MAX_BINS, MISSING_BIN, level_edges
from stagewise.data.edges import cut_distinct, find_distinct, sample_rows
from stagewise.data.entries import Entries
from stagewise.runtime.kernels import inline, kernel
from stagewise.runtime.spans import F64, I32, I64, U8, Bools
from stagewise.runtime.structs import Struct
from stagewise.runtime.vector_memory import gather, load_within
from stagewise.runtime.vectors import Lanes, count_ones, lane_numbers, mask_bits, minimum

# A feature with an entry in one of so many rows also gets a byte for every row.
_WRITTEN_OUT = 16


class EntryBinning(Struct):
    """Each feature's edges, followed by infinity."""

    edges: F64
    starts: I64
    n_bins: I64  # the missing bin included
    is_categorical: Bools

    def __init__(self, entries: Entries, n_levels: NDArray[Any], max_bins: int) -> None:
        starts, ordered, n_sampled = _sorted_sample(entries)
        counts = np.diff(starts)
        self.is_categorical = np.asarray(n_levels) > 0
        n_level_edges = np.minimum(n_levels - 1, MAX_BINS).astype(np.int64)
        most = np.where(self.is_categorical, n_level_edges, np.minimum(counts, max_bins)) + 1
        self.edges, self.starts = np.empty(most.sum()), np.zeros(len(counts) + 1, np.int64)
        job = _CutJob(
            starts=starts,
            ordered=ordered,
            common=entries.common,
            n_rows=n_sampled,
            n_level_edges=n_level_edges,
            column=np.empty(counts.max() + 1),
            ends=np.empty(counts.max() + 2, np.int64),
            edges=np.empty(max_bins),
        )
        _cut_features(job, self)
        self.edges = self.edges[: self.starts[-1]].copy()
        for feature in np.flatnonzero(self.is_categorical):
            start, stop = self.starts[feature : feature + 2]
            self.edges[start : stop - 1] = level_edges(n_levels[feature])
        self.n_bins = np.minimum(np.diff(self.starts), MAX_BINS) + 1


def _sorted_sample(entries: Entries) -> tuple[NDArray[np.int64], NDArray[np.float64], int]:
    starts, values, sample = entries.starts, entries.values, sample_rows(entries.n_rows, None)
    if len(sample) < entries.n_rows:
        is_sampled = np.zeros(entries.n_rows, np.bool_)
        is_sampled[sample] = True
        kept = np.flatnonzero(is_sampled[entries.rows])
        starts, values = kept.searchsorted(starts), values[kept]
    else:
        values = values.copy()
    for start, stop in _unsorted_stretches(starts, values):
        values[start:stop].sort()
    return starts, values, len(sample)


def _unsorted_stretches(starts: NDArray[np.int64], values: NDArray[Any]) -> Any:
    """Indicators need no sorting, and a table may have millions."""
    falls = np.ones(len(values) + 1, np.bool_)
    falls[1:-1] = ~(values[:-1] <= values[1:])
    falls[starts] = False
    filled = np.flatnonzero(np.diff(starts))
    unsorted = filled[np.logical_or.reduceat(falls, starts[filled])]
    return zip(starts[unsorted].tolist(), starts[unsorted + 1].tolist(), strict=True)


class _CutJob(Struct):
    starts: I64
    ordered: F64
    common: F64
    n_rows: int
    n_level_edges: I64  # -1 for a number
    column: F64
    ends: I64
    edges: F64


@kernel
def _cut_features(job: _CutJob, binning: EntryBinning) -> None:
    for feature in range(len(job.common)):
        n_edges, edges = job.n_level_edges[feature], binning.edges[binning.starts[feature] :]
        if n_edges < 0:
            n_edges = _cut_feature(job, feature)
            for index in range(n_edges):
                edges[index] = job.edges[index]
        edges[n_edges] = np.inf
        binning.starts[feature + 1] = binning.starts[feature] + n_edges + 1


@kernel
def _cut_feature(job: _CutJob, feature: int) -> int:
    """The common value joins the others once, and then its count is put right."""
    ordered, common = (
        job.ordered[job.starts[feature] : job.starts[feature + 1]],
        job.common[feature],
    )
    n_common = job.n_rows - len(ordered) if common == common else 0
    column, position = job.column[: len(ordered) + (n_common > 0)], 0
    for index in range(len(ordered)):
        is_below = n_common == 0 or ordered[index] < common
        column[index + 1 - is_below] = ordered[index]
        position += is_below
    if n_common:
        column[position] = common
    n_distinct = find_distinct(column, job.ends)
    for value in range(n_distinct if n_common else 0):
        job.ends[value + 1] += (n_common - 1) * (column[value] >= common)
    return cut_distinct(column[:n_distinct], job.ends, job.edges)


class EntryBins(Struct):
    """By feature, then by row: the bins that differ from their feature's common bin."""

    n_rows: int
    n_features: int
    starts: I64
    rows: I32
    bins: U8
    common: U8
    has_missing: Bools
    columns: U8  # of the features with many entries
    column_starts: I64  # -1 for the others

    def __init__(self, entries: Entries, binning: EntryBinning) -> None:
        """Takes over the entries' starts and rows."""
        self.n_rows, self.n_features = entries.n_rows, len(entries.common)
        self.starts, self.rows = entries.starts, entries.rows
        self.bins = np.empty(len(entries.rows), np.uint8)
        self.common = np.empty(self.n_features, np.uint8)
        self.has_missing = np.empty(self.n_features, np.bool_)
        _bin_entries(self, binning, entries.values, entries.common)
        written = np.flatnonzero(np.diff(self.starts) * _WRITTEN_OUT >= self.n_rows)
        self.columns = np.empty(len(written) * self.n_rows, np.uint8)
        self.column_starts = np.full(self.n_features, -1, np.int64)
        bounds = range(0, len(self.columns) + 1, self.n_rows)
        for feature, (start, stop) in zip(written.tolist(), pairwise(bounds), strict=True):
            write_column(self, feature, self.columns[start:stop], 0, self.n_rows)
            self.column_starts[feature] = start


@inline
def _bin_of(edges: F64, group_ends: Lanes, value: float) -> int:
    """`group_ends` has the last of each 16 edges."""
    first = 16 * count_ones(mask_bits(group_ends < value))
    inside = (1 << minimum(len(edges) - first, 16)) - 1
    count = first + count_ones(mask_bits(load_within(edges, first, 16) < value) & inside)
    return (count + (value == value)) & 255


@kernel
def _bin_entries(table: EntryBins, binning: EntryBinning, values: F64, common: F64) -> None:
    first = n_kept = 0
    for feature in range(table.n_features):
        edges = binning.edges[binning.starts[feature] : binning.starts[feature + 1]]
        ends = gather(edges, minimum(lane_numbers(np.int32, 16) * 16 + 15, len(edges) - 1))
        common_bin, stop = _bin_of(edges, ends, common[feature]), table.starts[feature + 1]
        has_missing = common_bin == MISSING_BIN and stop - first < table.n_rows
        for entry in range(first, stop):
            own = _bin_of(edges, ends, values[entry])
            table.rows[n_kept], table.bins[n_kept] = table.rows[entry], own
            n_kept += own != common_bin
            has_missing |= own == MISSING_BIN
        table.common[feature], table.has_missing[feature] = common_bin, has_missing
        table.starts[feature + 1], first = n_kept, stop


@kernel
def write_column(table: EntryBins, feature: int, column: U8, first: int, stop: int) -> None:
    """Fill `column[first:stop]` with the feature's bins."""
    common, end = table.common[feature], table.starts[feature + 1]
    for row in range(first, stop):
        column[row] = common
    entry, high = table.starts[feature], end
    while entry < high:
        middle = (entry + high) >> 1
        entry, high = (middle + 1, high) if table.rows[middle] < first else (entry, middle)
    while entry < end and table.rows[entry] < stop:
        column[table.rows[entry]] = table.bins[entry]
        entry += 1
