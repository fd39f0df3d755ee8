"""A table as one byte per value."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stagewise.data.binning import (
    MAX_BINS,
    MISSING_BIN,
    TABLE_SIZE,
    TREE_SIZE,
    FeatureReader,
    bin_values,
    read_values,
    search_tables,
    search_trees,
)
from stagewise.data.features import Features
from stagewise.data.scratch import drop_pages
from stagewise.runtime.kernels import kernel
from stagewise.runtime.spans import F32, F64, I32, I64, U8, Bools
from stagewise.runtime.structs import Struct
from stagewise.runtime.threads import Team, run_threads, share
from stagewise.runtime.vector_memory import load_within
from stagewise.runtime.vectors import lane_numbers, mask_bits, minimum, splat, where

_BLOCK = 512


class Binning(Struct):
    """The bins of each feature."""

    tables: F64
    n_bins: I64  # the missing bin included
    is_categorical: Bools

    def __init__(self, edges: Sequence[NDArray[Any]], n_levels: NDArray[Any]) -> None:
        super().__init__(
            tables=search_tables(edges),
            n_bins=np.minimum([len(own) + 1 for own in edges], MAX_BINS).astype(np.int64) + 1,
            is_categorical=np.asarray(n_levels) > 0,
        )


class Bins(Struct):
    """The bins of `rows` (None for all), column by column."""

    n_rows: int
    n_features: int
    by_column: U8
    column_stride: int
    has_missing: Bools

    def __init__(
        self, features: Features, rows: NDArray[np.int32] | None, binning: Binning, team: Team
    ) -> None:
        self.n_rows = features.n_rows if rows is None else len(rows)
        self.n_features = features.n_features
        # Whole blocks can be read, and no stride is a power of two, whose rows share cache sets.
        self.column_stride = -(-self.n_rows // _BLOCK) * _BLOCK + 64
        # A tree reads only some of the columns but all of their packs, so those come first.
        size = self.column_stride * self.n_features
        self.by_column = features.allocate(size, spare=size)
        self.has_missing = np.zeros(self.n_features, np.bool_)
        self.fill(features, rows, binning, team)

    def fill(
        self, features: Features, rows: NDArray[np.int32] | None, binning: Binning, team: Team
    ) -> None:
        trees = search_trees(binning.tables)
        for first, some in features.groups() if features.is_streamed else [(0, features)]:
            self._fill_columns(first, some, rows, binning, trees, team)

    def _fill_columns(
        self,
        first_feature: int,
        features: Features,
        rows: Any,
        binning: Binning,
        trees: F32,
        team: Team,
    ) -> None:
        first_row = 0
        for batch, own in features.batches(rows):
            n_rows = batch.n_rows if own is None else len(own)
            n_threads = team.threads_for(n_rows, _BLOCK)
            job = _BinJob(
                bins=self,
                binning=binning,
                trees=trees,
                reader=FeatureReader(batch),
                rows=np.empty(0, np.int32) if own is None else own,
                n_rows=n_rows,
                first_row=first_row,
                first_feature=first_feature,
                n_threads=n_threads,
                block_rows=np.empty(n_threads * _BLOCK, np.int64),
                block_values=np.empty(n_threads * _BLOCK),
            )
            run_threads(team, _bin_rows.bind(job), n_threads)
            first_row += n_rows
            drop_pages(self.by_column)


class _BinJob(Struct):
    bins: Bins
    binning: Binning
    trees: F32
    reader: FeatureReader
    rows: I32
    n_rows: int
    first_row: int  # where in the bins they go
    first_feature: int
    n_threads: int
    block_rows: I64
    block_values: F64


@kernel
def _bin_rows(job: _BinJob, thread: int) -> None:
    bins = job.bins
    first, stop = share(job.n_rows, thread, job.n_threads, 64)
    for start in range(first, stop, _BLOCK):
        count = minimum(_BLOCK, stop - start)
        rows = job.block_rows[thread * _BLOCK :][:count]
        values = job.block_values[thread * _BLOCK :][:count]
        for index in range(count):
            rows[index] = job.rows[start + index] if len(job.rows) else start + index
        for own in range(len(job.reader.addresses)):
            feature = job.first_feature + own
            column = bins.by_column[feature * bins.column_stride + job.first_row + start :]
            read_values(job.reader, own, rows, values)
            table = job.binning.tables[feature * TABLE_SIZE :]
            tree = job.trees[feature * TREE_SIZE :]
            bin_values(table, tree, job.binning.n_bins[feature], values, column)
            lowest = splat(MAX_BINS, np.uint8, 64)
            for index in range(0, count, 64):
                is_own = lane_numbers(np.uint8, 64) < minimum(count - index, 64)
                lowest = minimum(lowest, where(is_own, load_within(column, index, 64), MAX_BINS))
            if not bins.has_missing[feature] and mask_bits(lowest == MISSING_BIN):
                bins.has_missing[feature] = True
