"""Raw scores and leaves of trees, for features."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stagewise.data.features import Features
from stagewise.model.conditions import BLOCK_ROWS, MASK_BYTES
from stagewise.model.short_batch import ShortBatch, most_short_rows
from stagewise.model.sieve import MAX_LEAVES, Sieve
from stagewise.model.sieve_batch import SiftedBatch
from stagewise.model.threads import run_batch, threads_for
from stagewise.model.trees import Trees
from stagewise.model.walk import Paths
from stagewise.model.walk_batch import WalkedBatch, walk_blocks

# Rough costs in nanoseconds, measured on one core of an AVX-512 EPYC.
_WALKED_STEP = 2.0
_SIFTED_SPLIT = 2.5  # for a whole block of rows
_SIFTED_TREE = 15.0
_SIFTED_WORD = 4.0  # of a categorical split
_SIFTED_VALUE = 0.5
_SIFTED_LEAF = 0.1
_SIFTED_MASK = 2.0
_LONGEST_SHORT_WALK = 2e6  # a short batch has one thread

_ROWS_WORTH_A_SIEVE = 1024  # building one costs about as much as walking these
_MOST_MASK_BYTES = 1 << 28
_STAGED_LEAVES = 1 << 22  # that are held at a time
_MOST_KEPT_BYTES = 1 << 24


class Predictor:
    """Walks few rows, and sifts many. Both add values in the trees' order, so their bits agree."""

    def __init__(self, trees: Trees, n_features: int) -> None:
        trees.validate(n_features)
        self.trees, self.n_features = trees, n_features
        self._rows_seen = 0
        # A list pops and appends atomically, so threads need no lock that a fork could strand.
        self._idle_batches: list[ShortBatch] = []
        self._idle_sifters: list[SiftedBatch] = []
        n_leaves = (np.diff(trees.tree_start) + 1) // 2
        self._walked_row = float(np.log2(2 * n_leaves).sum()) * _WALKED_STEP
        self._sifted_block = (
            n_leaves.sum() * _SIFTED_SPLIT + len(trees.category_words) * _SIFTED_WORD
        )
        self._fits_a_sieve = 0 < n_leaves.max(initial=0) <= MAX_LEAVES
        n_quick_rows = int(_LONGEST_SHORT_WALK / (self._walked_row + 1)) + 1
        self.most_short_rows = min(most_short_rows(n_features), n_quick_rows)

    @cached_property
    def paths(self) -> Paths:
        return Paths(self.trees)

    @cached_property
    def sieve(self) -> Sieve | None:
        sieve = Sieve(self.trees) if self._fits_a_sieve else None
        return sieve if sieve and sieve.conditions.n_bytes <= _MOST_MASK_BYTES else None

    def scores(self, features: Features, n_threads: int = 1) -> NDArray[np.float64]:
        """Of shape (rows, outputs)."""
        scores = np.empty((features.n_rows, self.trees.n_outputs))
        self.write_scores(features, scores, n_threads)
        return scores

    def write_scores(self, features: Features, scores: NDArray[np.float64], n_threads: int) -> None:
        self._check(features)
        n_rows = features.n_rows
        if n_rows <= self.most_short_rows and not features.is_sparse:
            scores[:] = self.short_scores(np.concatenate(features.blocks, axis=1))
        elif n_used := self._sifting_threads(features, 1.0, n_threads):
            with self._sifter(n_used) as sifter:
                sifter.write_scores(features, scores)
        else:
            n_used = threads_for(n_rows * self._walked_row, n_threads)
            batch = WalkedBatch(self.paths, features, n_used)
            scores[:] = self.trees.base
            batch.scores = scores
            run_batch(walk_blocks, batch, n_used)

    def short_scores(self, rows: NDArray[Any]) -> NDArray[np.float64]:
        """Of a matrix of at most `most_short_rows`, with the least overhead."""
        try:
            batch = self._idle_batches.pop()
        except IndexError:
            batch = ShortBatch(self.paths, self.n_features)
        n_rows = len(rows)
        batch.rows[:n_rows] = rows
        if n_rows > 1 and self._sifting_time(n_rows, 1.0) and self.sieve:
            scores = batch.sift(self.sieve, n_rows)
        else:
            scores = batch.walk(n_rows)
        self._idle_batches.append(batch)
        return scores

    def _sifting_threads(self, features: Features, share: float, n_threads: int) -> int:
        """The threads to sift this share of the trees on; 0 where walking is quicker."""
        time = 0.0 if features.is_sparse else self._sifting_time(features.n_rows, share)
        return min(threads_for(time, n_threads), -(-features.n_rows // BLOCK_ROWS)) if time else 0

    def _sifting_time(self, n_rows: int, share: float) -> float:
        """For this share of the trees; 0 where walking is quicker."""
        self._rows_seen += n_rows
        n_blocks, walking = -(-n_rows // BLOCK_ROWS), n_rows * self._walked_row * share
        if self._rows_seen < _ROWS_WORTH_A_SIEVE:
            return 0.0
        # Only the sieve knows which trees are oblivious, and it is not built on such a hope.
        if "sieve" not in vars(self) and n_blocks * self._sifted_block * share > walking:
            return 0.0
        if self.sieve is None:
            return 0.0
        block_reading, row_reading, block_sifting, row_adding = self._sieve_costs
        sifting = n_blocks * (block_reading + block_sifting * share)
        sifting += n_rows * (row_reading + row_adding * share)
        return sifting if sifting < walking else 0.0

    @cached_property
    def _sieve_costs(self) -> tuple[float, float, float, float]:
        sieve = self.sieve
        assert sieve is not None
        return (
            sieve.conditions.n_bytes / MASK_BYTES * _SIFTED_MASK,
            len(sieve.conditions.used) * _SIFTED_VALUE,
            sieve.usual_steps * _SIFTED_SPLIT + self.trees.n_trees * _SIFTED_TREE,
            sieve.n_slabs * self.trees.n_trees * _SIFTED_LEAF * (1 if sieve.in_small_tables else 3),
        )

    @contextmanager
    def _sifter(self, n_used: int) -> Iterator[SiftedBatch]:
        """Its scratch is kept, because fresh pages would cost as much as thousands of rows."""
        try:
            sifter = self._idle_sifters.pop()
        except IndexError:
            sifter = None
        if sifter is None or sifter.n_threads != n_used:
            assert self.sieve is not None
            sifter = SiftedBatch(self.sieve, self.trees.base, n_used)
        yield sifter
        if n_used == 1 or sifter.masks.nbytes <= _MOST_KEPT_BYTES:
            self._idle_sifters.append(sifter)

    def leaves(
        self, features: Features, n_threads: int = 1, trees: range | None = None
    ) -> NDArray[np.int32]:
        """The leaf of each row in each tree, as its row of the trees' `value`."""
        self._check(features)
        trees = range(self.trees.n_trees) if trees is None else trees
        share = len(trees) / max(self.trees.n_trees, 1)
        leaves = np.empty((features.n_rows, len(trees)), np.int32)
        if n_used := self._sifting_threads(features, share, n_threads):
            with self._sifter(n_used) as sifter:
                sifter.write_leaves(features, trees, leaves)
        else:
            n_used = threads_for(features.n_rows * self._walked_row * share, n_threads)
            batch = WalkedBatch(self.paths, features, n_used)
            batch.want_leaves(trees, leaves)
            run_batch(walk_blocks, batch, n_used)
        return leaves

    def staged_scores(self, features: Features, n_threads: int = 1) -> Iterator[NDArray[Any]]:
        """A new array after each round."""
        trees, width = self.trees, self.trees.value.shape[1]
        scores = np.tile(trees.base, (features.n_rows, 1))
        ends_round = np.diff(trees.tree_round, append=-1) != 0
        step = max(_STAGED_LEAVES // max(features.n_rows, 1), 16) | 1  # odd strides spare the cache
        for first in range(0, trees.n_trees, step):
            group = range(trees.n_trees)[first : first + step]
            for tree, leaves in zip(group, self.leaves(features, n_threads, group).T, strict=True):
                output = trees.tree_output[tree]
                scores[:, output : output + width] += trees.value.take(leaves, axis=0)
                if ends_round[tree]:
                    yield scores.copy()

    def _check(self, features: Features) -> None:
        if features.n_features != self.n_features:
            raise ValueError(f"The trees need {self.n_features} features: {features.n_features}.")

    def __reduce__(self) -> tuple[Any, ...]:
        return Predictor, (self.trees, self.n_features)
