"""Walking a batch of rows, block by block, on several threads."""

import numpy as np
from numpy.typing import NDArray

from stagewise.data.binning import FeatureReader, read_values
from stagewise.data.features import Features
from stagewise.model.threads import claim_rows
from stagewise.model.walk import WALKS, WORK_SIZE, Paths, add_walked, set_slots, walk
from stagewise.model.walk_entries import EntryReader, read_entries
from stagewise.runtime.kernels import inline, kernel, perform
from stagewise.runtime.spans import F64, I32, I64
from stagewise.runtime.structs import Struct, Task
from stagewise.runtime.vectors import minimum

_BLOCK_SLOTS = 1 << 15  # a quarter of a megabyte, which stays in the second cache


class WalkedBatch(Struct):
    paths: Paths
    n_rows: int
    is_sparse: bool
    reader: FeatureReader
    read_entries: Task
    block_rows: int
    next_row: I64
    work: I64  # this and the next two hold a part for each thread
    slots: F64
    values: F64
    scores: F64
    leaves: I32
    first_tree: int
    n_trees: int

    def __init__(self, paths: Paths, features: Features, n_threads: int) -> None:
        row_slots = 2 * len(paths.used)
        rows_per_thread = -(-features.n_rows // n_threads)
        block_rows = max(1, min(WALKS, rows_per_thread, _BLOCK_SLOTS // max(row_slots, 1)))
        super().__init__(
            paths=paths,
            n_rows=features.n_rows,
            is_sparse=features.is_sparse,
            block_rows=block_rows,
            next_row=np.zeros(1, np.int64),
            work=np.empty(n_threads * WORK_SIZE, np.int64),
            slots=np.zeros(n_threads * block_rows * row_slots),
            values=np.empty(n_threads * WALKS),
        )
        if features.is_sparse:
            reader = EntryReader(paths, features, self.slots, self.work)
            self.read_entries = read_entries.bind(reader)
        else:
            self.reader = FeatureReader(features)

    def want_leaves(self, trees: range, leaves: NDArray[np.int32]) -> None:
        self.leaves, self.first_tree, self.n_trees = leaves, trees.start, len(trees)


@kernel
def read_slots(
    reader: FeatureReader,
    used: I64,
    start: int,
    rows: I64,
    values: F64,
    slots: F64,
    row_stride: int,
    slot_stride: int,
) -> None:
    """Fill the slots of the rows from `start`. `rows` and `values` are scratch of their number."""
    for row in range(len(rows)):
        rows[row] = start + row
    for place in range(len(used)):
        read_values(reader, used[place], rows, values)
        for row in range(len(rows)):
            set_slots(slots[row * row_stride + 2 * place * slot_stride :], slot_stride, values[row])


@inline
def _read_block(batch: WalkedBatch, thread: int, start: int, rows: I64, slots: F64) -> None:
    used, values = batch.paths.used, batch.values[thread * WALKS :]
    if batch.is_sparse:
        batch.work[thread * WORK_SIZE], batch.work[thread * WORK_SIZE + 1] = start, len(rows)
        perform(batch.read_entries, thread)
    else:
        read_slots(batch.reader, used, start, rows, values, slots, 2 * len(used), 1)


@kernel
def _write_leaves(batch: WalkedBatch, start: int, n_rows: int, slots: F64, work: I64) -> None:
    for first in range(0, batch.n_trees, WALKS // n_rows):
        n_trees = minimum(WALKS // n_rows, batch.n_trees - first)
        walk(batch.paths, slots, n_rows, batch.first_tree + first, n_trees, work)
        for row in range(n_rows):
            leaves = batch.leaves[(start + row) * batch.n_trees + first :]
            for tree in range(n_trees):
                leaves[tree] = ~work[tree * n_rows + row]


@kernel
def walk_blocks(batch: WalkedBatch, thread: int) -> None:
    """Add to the scores, if the batch has them, and else write the leaves."""
    paths, work = batch.paths, batch.work[thread * WORK_SIZE :]
    slots = batch.slots[thread * batch.block_rows * 2 * len(paths.used) :]
    while True:
        start, n_rows = claim_rows(batch.next_row, batch.block_rows, batch.n_rows)
        if n_rows <= 0:
            return
        _read_block(batch, thread, start, work[:n_rows], slots)
        if len(batch.scores):
            add_walked(paths, slots, n_rows, batch.scores[start * len(paths.base) :], work)
        else:
            _write_leaves(batch, start, n_rows, slots, work)
