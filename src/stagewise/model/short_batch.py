"""Scoring a few rows, where setting up a batch would take longer than the trees do."""

import numpy as np
from numpy.typing import NDArray

from stagewise.data.features import Features
from stagewise.model.conditions import BLOCK_ROWS
from stagewise.model.sieve import Sieve
from stagewise.model.sieve_batch import SiftedBatch
from stagewise.model.walk import WORK_SIZE, Paths, add_walked, set_slots
from stagewise.runtime.kernels import kernel
from stagewise.runtime.spans import F64, I64
from stagewise.runtime.structs import Struct
from stagewise.runtime.vectors import minimum

_MOST_CELLS = 1 << 16  # copying more takes longer than the set-up that it saves
_WALKED_ROWS = 8  # at a time


def most_short_rows(n_features: int) -> int:
    return max(1, min(BLOCK_ROWS, _MOST_CELLS // n_features))


class ShortBatch(Struct):
    """Scratch for one thread at a time, who copies some rows to the start of `rows`."""

    paths: Paths
    rows: F64
    n_features: int
    slots: F64
    work: I64
    scores: F64

    def __init__(self, paths: Paths, n_features: int) -> None:
        n_rows = most_short_rows(n_features)
        super().__init__(
            paths=paths,
            rows=np.zeros((n_rows, n_features)),
            n_features=n_features,
            slots=np.empty(_WALKED_ROWS * 2 * len(paths.used)),
            work=np.empty(WORK_SIZE, np.int64),
            scores=np.empty((n_rows, len(paths.base))),
        )
        self._sifter: SiftedBatch | None = None

    def walk(self, n_rows: int) -> NDArray[np.float64]:
        _walk_rows(self, n_rows)
        return self.scores[:n_rows].copy()

    def sift(self, sieve: Sieve, n_rows: int) -> NDArray[np.float64]:
        if self._sifter is None:
            self._sifter = SiftedBatch(sieve, self.paths.base, 1)
            self._sifter.scores = self.scores
            self._sifter.aim(Features([self.rows], len(self.rows)), self._sifter.score_block)
        self._sifter.run(n_rows)
        return self.scores[:n_rows].copy()


@kernel
def _walk_rows(batch: ShortBatch, n_rows: int) -> None:
    paths, n_used, n_outputs = batch.paths, len(batch.paths.used), len(batch.paths.base)
    for first in range(0, n_rows, _WALKED_ROWS):
        count, scores = minimum(_WALKED_ROWS, n_rows - first), batch.scores[first * n_outputs :]
        for row in range(count):
            values = batch.rows[(first + row) * batch.n_features :]
            for place in range(n_used):
                set_slots(batch.slots[2 * (row * n_used + place) :], 1, values[paths.used[place]])
            for output in range(n_outputs):
                scores[row * n_outputs + output] = paths.base[output]
        add_walked(paths, batch.slots, count, scores, batch.work)
