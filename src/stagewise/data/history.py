"""Which other training rows a row may learn from, and sums over those rows."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from stagewise.data.combinations import KeyIndex, keys_of
from stagewise.data.distinct import shared_codes
from stagewise.data.shuffles import random_places, random_rows
from stagewise.data.spread import ALONE, Spread
from stagewise.runtime.kernels import kernel
from stagewise.runtime.random import random_key
from stagewise.runtime.spans import F64, I32, I64

Sums = NDArray[np.float64]
_Pass = tuple[NDArray[np.intp], NDArray[np.intp]]  # rows in order, and where each batch starts

# Processes exchange a sum for each batch and cell, so more rows than this go in a few batches.
_MOST_ROWS_IN_ORDER, _BATCHES, _SAMPLE_ROWS = 50_000, 64, 4096


def random_moments(
    n_rows: int, seed: int, groups: NDArray[Any] | None, spread: Spread = ALONE
) -> NDArray[np.int64]:
    """Each row's place in a random order, which the rows of a group share."""
    key = random_key(seed, "target statistics")
    if groups is None:
        return random_places(n_rows, key, spread)
    codes, n_groups = shared_codes(groups, spread)
    return random_places(n_groups, key)[codes]


def in_batches(moments: NDArray[Any], spread: Spread) -> NDArray[Any]:
    """The moments, or on a large table those of a few periods with about equally many rows."""
    if spread.count(len(moments)) <= _MOST_ROWS_IN_ORDER:
        return moments
    (sample,) = spread.gather(moments[random_rows(len(moments), _SAMPLE_ROWS, 0, spread)])
    return np.searchsorted(np.sort(sample)[:: _SAMPLE_ROWS // _BATCHES][1:], moments, "right")


class History:
    """Rows in a sequence of batches. A row sees the earlier batches, and never its own group.

    By default the rows, or the `groups`, come in a random order. With `times`, every moment is a
    batch, in order. With `folds`, which keep groups whole, a row sees all the other folds.
    """

    def __init__(
        self,
        n_rows: int,
        seed: int,
        folds: NDArray[Any] | None,
        times: NDArray[Any] | None,
        groups: NDArray[Any] | None,
        spread: Spread,
    ) -> None:
        if folds is not None and times is not None:
            raise ValueError("Folds would let rows see the future: give folds or times, not both.")
        self._spread, self._sees_later, self._may_see_group = (
            spread,
            folds is not None,
            times is not None,
        )
        self._groups = None if groups is None else shared_codes(groups, spread)[0]
        given = times if folds is None else folds
        if given is None:
            given = in_batches(random_moments(n_rows, seed, groups, spread), spread)
        self._batch, self._n_batches = shared_codes(given, spread)
        self._own_passes = self._passes(self._batch)

    def sums(self, cells: NDArray[np.int32], n_cells: int, terms: Sums) -> tuple[Sums, Sums, Any]:
        """Sums of summable terms, over the rows that each row sees in its cell and over each cell.

        Then the number of rows of each row's group in its cell, or 1 without groups.
        """
        seen, totals = self._accumulate(cells, n_cells, terms)
        if self._groups is None:
            return seen, totals, 1
        keys = keys_of([self._groups, cells], [0, n_cells])
        own = KeyIndex.of_all(keys, len(keys), self._spread)
        if self._may_see_group:
            seen -= self._accumulate(own.of_row, len(own), terms)[0]
        return seen, totals, own.counts(self._spread)[own.of_row]

    def _accumulate(self, cells: NDArray[np.int32], n_cells: int, terms: Sums) -> tuple[Sums, Sums]:
        if self._spread.is_alone:
            return _run_passes(self._own_passes, cells, n_cells, terms)
        # The rows of one batch and cell stand in as one row, which every process then has.
        keys = self._batch * n_cells + cells
        index = KeyIndex.of_all(keys, self._n_batches * n_cells, self._spread)
        sums = np.column_stack([np.bincount(index.of_row, own, len(index)) for own in terms.T])
        batch, cell = np.divmod(index.keys, n_cells)
        sums = self._spread.sum(sums.astype(np.float64))
        seen, totals = _run_passes(self._passes(batch), cell.astype(np.int32), n_cells, sums)
        return seen[index.of_row], totals

    def _passes(self, batch: NDArray[Any]) -> list[_Pass]:
        order = np.argsort(batch.astype(np.min_scalar_type(self._n_batches)), kind="stable")
        starts = np.concatenate([[0], np.cumsum(np.bincount(batch))])
        if not self._sees_later:
            return [(order, starts)]
        return [(order, starts), (order[::-1].copy(), len(batch) - starts[::-1])]


def _run_passes(
    passes: list[_Pass], cells: NDArray[np.int32], n_cells: int, terms: Sums
) -> tuple[Sums, Sums]:
    seen, width = np.zeros(terms.shape), terms.shape[1]
    for order, starts in passes:
        totals = np.zeros((n_cells, width))
        _add_earlier(order, starts, cells, terms.ravel(), width, totals.ravel(), seen.ravel())
    return seen, totals


@kernel
def _add_earlier(
    order: I64, starts: I64, cells: I32, terms: F64, width: int, totals: F64, seen: F64
) -> None:
    for batch in range(len(starts) - 1):
        rows = order[starts[batch] : starts[batch + 1]]
        for at in range(len(rows)):
            row, cell = rows[at] * width, cells[rows[at]] * width
            for term in range(width):
                seen[row + term] += totals[cell + term]
        for at in range(len(rows)):
            row, cell = rows[at] * width, cells[rows[at]] * width
            for term in range(width):
                totals[cell + term] += terms[row + term]
