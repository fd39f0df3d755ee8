"""Sifting a batch of rows, block by block, on several threads."""

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stagewise.data.binning import FeatureReader
from stagewise.data.features import Features
from stagewise.model.conditions import ALL_ROWS, BLOCK_ROWS, MASK_BYTES
from stagewise.model.masks import mask_filler
from stagewise.model.sieve import GROUP, SLAB, Sieve, sift, transpose
from stagewise.model.threads import claim_rows, run_batch
from stagewise.model.tiles import TILE_BYTES
from stagewise.runtime.kernels import Kernel, inline, kernel
from stagewise.runtime.small_tables import ENTRIES, has_small_tables, small_lookup
from stagewise.runtime.spans import F64, I32, I64, U8, aligned_zeros, prefetch
from stagewise.runtime.structs import Struct
from stagewise.runtime.vector_memory import load, store

_LEAF_BYTES = 2 * BLOCK_ROWS  # a tree's low bytes of the rows' leaf numbers, then the high ones


class SiftedBatch(Struct):
    """Scratch for any number of batches, one at a time. It compiles only what they need."""

    sieve: Sieve
    base: F64
    n_threads: int
    masks: U8  # this and the next ones hold a part for each thread
    beyond: U8
    leaves: U8
    leaf_words: I64
    totals: F64
    ranks: I32
    values_at: int  # this and the next are addresses of floats of the batch's own width
    tables_at: int
    reader: FeatureReader
    next_row: I64
    scores: F64
    found: I32  # by row, then by tree: the leaf
    first_tree: int
    n_trees: int

    def __init__(self, sieve: Sieve, base: NDArray[np.float64], n_threads: int) -> None:
        def by_thread(length: int, dtype: Any) -> NDArray[Any]:
            return aligned_zeros(n_threads * length, dtype).reshape(n_threads, length)

        self.sieve, self.base, self.n_threads = sieve, base, n_threads
        self.masks = by_thread(sieve.conditions.n_bytes, np.uint8)
        self.masks[:, ALL_ROWS : ALL_ROWS + MASK_BYTES] = 0xFF
        self.beyond = by_thread((sieve.most_leaves + 1) * MASK_BYTES, np.uint8)
        self.beyond[:, :MASK_BYTES] = 0xFF
        self.leaves = by_thread(GROUP * _LEAF_BYTES, np.uint8)
        self.leaf_words = self.leaves.view(np.int64)
        self.totals = by_thread(-(-len(base) // sieve.slab) * sieve.slab * BLOCK_ROWS, np.float64)
        self.ranks = by_thread(BLOCK_ROWS, np.int32)
        self._values = by_thread(TILE_BYTES, np.uint8)
        self.values_at, self.next_row = self._values.ctypes.data, np.zeros(1, np.int64)
        self.score_block = _scoring_kernel(
            sieve.in_small_tables, sieve.most_leaves > 256, sieve.slab
        )

    def write_scores(self, features: Features, scores: NDArray[np.float64]) -> None:
        self.scores = scores
        self._run_once(features, self.score_block)

    def write_leaves(self, features: Features, trees: range, found: NDArray[np.int32]) -> None:
        self.found, self.first_tree, self.n_trees = found, trees.start, len(trees)
        self._run_once(features, _find_leaves)

    def aim(self, features: Features, use_block: Kernel[Any, None]) -> None:
        conditions, self.reader = self.sieve.conditions, FeatureReader(features)
        dtype = np.float64 if 8 in self.reader.item_sizes[conditions.used] else np.float32
        self.tables_at = conditions.tables[dtype].ctypes.data
        self._sift_blocks = _sifting_kernel(mask_filler(dtype), use_block)

    def run(self, n_rows: int) -> None:
        """Sift the first rows of the features that it was aimed at."""
        self.reader.n_rows, self.next_row[0] = n_rows, 0
        run_batch(self._sift_blocks, self, self.n_threads)

    def _run_once(self, features: Features, use_block: Kernel[Any, None]) -> None:
        self.aim(features, use_block)
        self.run(features.n_rows)
        for name in ("reader", "scores", "found"):  # idle scratch keeps no caller's array alive
            vars(self).pop(name, None)


def _permuting_adder() -> Kernel[Any, None]:
    """Made on demand, because only some processors can compile it."""

    @kernel
    def add_by_permuting(values: F64, starts: I64, leaves: U8, n_rows: int, totals: F64) -> None:
        for row in range(0, n_rows, ENTRIES):
            total = load(totals, row, ENTRIES)
            for tree in range(GROUP):
                total += small_lookup(
                    values, starts[tree], load(leaves, tree * _LEAF_BYTES + row, ENTRIES)
                )
            store(totals, row, total)

    return add_by_permuting


def _indexing_adder(has_high_byte: bool, slab: int) -> Kernel[Any, None]:
    @kernel
    def add_by_indexing(values: F64, starts: I64, leaves: U8, n_rows: int, totals: F64) -> None:
        # As a tuple, the trees' addresses stay in registers.
        a, b = values[starts[0] * slab :], values[starts[1] * slab :]
        c, d = values[starts[2] * slab :], values[starts[3] * slab :]
        e, f = values[starts[4] * slab :], values[starts[5] * slab :]
        g, h = values[starts[6] * slab :], values[starts[7] * slab :]
        next_start = starts[GROUP]
        for row in range(n_rows):
            if slab > 1:  # such values outgrow the caches, so fetch the next group's
                prefetch(values, (next_start + row) * slab)
            total, at = load(totals, row * slab, slab), row
            for own in (a, b, c, d, e, f, g, h):
                leaf = leaves[at] | leaves[at + BLOCK_ROWS] << 8 if has_high_byte else leaves[at]
                total += load(own, leaf * slab, slab)
                at += _LEAF_BYTES
            store(totals, row * slab, total)

    return add_by_indexing


def all_sifting_kernels() -> list[Kernel[Any, None]]:
    """Every variant that this processor may need."""
    layouts = [(False, high, slab) for high in (False, True) for slab in (1, SLAB)]
    layouts += [(True, False, 1)] * has_small_tables()
    uses = [_find_leaves, *(_scoring_kernel(*layout) for layout in layouts)]
    fillers = [mask_filler(np.float32), mask_filler(np.float64)]
    return [_sifting_kernel(filler, use) for filler in fillers for use in uses]


@cache
def _sifting_kernel(
    fill_masks: Kernel[Any, None], use_block: Kernel[Any, None]
) -> Kernel[Any, None]:
    @kernel
    def sift_blocks(batch: SiftedBatch, thread: int) -> None:
        conditions, reader, tables_at = batch.sieve.conditions, batch.reader, batch.tables_at
        masks = batch.masks[thread * len(batch.masks) // batch.n_threads :]
        values_at, ranks = batch.values_at + thread * TILE_BYTES, batch.ranks[thread * BLOCK_ROWS :]
        while True:
            start, n_rows = claim_rows(batch.next_row, BLOCK_ROWS, reader.n_rows)
            if n_rows <= 0:
                return
            fill_masks(conditions, reader, start, n_rows, tables_at, values_at, ranks, masks)
            use_block(batch, thread, start, n_rows, masks)

    return sift_blocks


@inline
def _number_leaves(batch: SiftedBatch, tree: int, masks: U8, beyond: U8, at: int) -> None:
    sift(batch.sieve, tree, masks, beyond, batch.leaves[at:])
    transpose(batch.leaf_words[at // 8 :])
    if batch.sieve.most_leaves > 256:
        transpose(batch.leaf_words[(at + BLOCK_ROWS) // 8 :])


@inline
def _totals_of(totals: F64, output: int, slab: int) -> F64:
    """Totals lie by slab of outputs, then by row, then by output."""
    return totals[output // slab * slab * BLOCK_ROWS + output % slab :]


@cache
def _scoring_kernel(in_small_tables: bool, has_high_byte: bool, slab: int) -> Kernel[Any, None]:
    add_group = _permuting_adder() if in_small_tables else _indexing_adder(has_high_byte, slab)

    @kernel
    def score_block(batch: SiftedBatch, thread: int, start: int, n_rows: int, masks: U8) -> None:
        sieve, n_outputs, at = batch.sieve, len(batch.base), thread * GROUP * _LEAF_BYTES
        beyond = batch.beyond[thread * len(batch.beyond) // batch.n_threads :]
        totals = batch.totals[thread * len(batch.totals) // batch.n_threads :]
        for output in range(n_outputs):
            own = _totals_of(totals, output, slab)
            for row in range(n_rows):
                own[row * slab] = batch.base[output]
        for group in range(len(sieve.group_output)):
            first = group * GROUP
            for member in range(GROUP):
                _number_leaves(batch, first + member, masks, beyond, at + member * _LEAF_BYTES)
            for part in range(sieve.n_slabs):
                values = sieve.values[part * len(sieve.values) // sieve.n_slabs :]
                own = totals[(sieve.group_output[group] + part * slab) * BLOCK_ROWS :]
                add_group(values, sieve.value_start[first:], batch.leaves[at:], n_rows, own)
        scores = batch.scores[start * n_outputs :]
        for output in range(n_outputs):
            own = _totals_of(totals, output, slab)
            for row in range(n_rows):
                scores[row * n_outputs + output] = own[row * slab]

    return score_block


@kernel
def _find_leaves(batch: SiftedBatch, thread: int, start: int, n_rows: int, masks: U8) -> None:
    sieve, n_trees, at = batch.sieve, batch.n_trees, thread * GROUP * _LEAF_BYTES
    beyond = batch.beyond[thread * len(batch.beyond) // batch.n_threads :]
    low, high_bits = batch.leaves[at:], 0xFF00 if sieve.most_leaves > 256 else 0
    for tree in range(len(sieve.tree)):
        column = sieve.tree[tree] - batch.first_tree
        if 0 <= column < n_trees:
            _number_leaves(batch, tree, masks, beyond, at)
            own = sieve.leaf_numbers[sieve.value_start[tree] :]
            found = batch.found[start * n_trees + column :]
            for row in range(n_rows):
                found[row * n_trees] = own[low[row] | low[BLOCK_ROWS + row] << 8 & high_bits]
