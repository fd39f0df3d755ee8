"""Which other training rows a row may learn from, and sums over those rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stagewise.data.combinations import KeyIndex, keys_of
from stagewise.data.distinct import count_codes, look_up, shared_codes
from stagewise.data.shuffles import random_places, random_rows
from stagewise.data.spread import ALONE, Spread
from stagewise.runtime.kernels import kernel
from stagewise.runtime.random import random_key
from stagewise.runtime.spans import F64, I32, I64

Sums = NDArray[np.float64]  # by term, then by row or cell
_Tally = tuple[NDArray[Any], NDArray[Any], Sums]  # by batch and key: each, and their sums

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


@dataclass(frozen=True)
class CellSums:
    """The rows of all processes, by their keys."""

    index: KeyIndex
    counts: NDArray[Any]
    totals: Sums
    seen: Sums  # for each own row: over the rows that it sees in its cell


class History:
    """Rows in a sequence of batches. A row sees the earlier batches, and never its own group.

    By default the rows, or the `groups`, come in a random order. With `times`, every moment is a
    batch, in order. With `folds`, which keep groups whole, a row sees all the other folds.
    Rows are given to `sums` in the `order` of their batches, and so are read one after another.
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
        self._sees_later, self._may_see_group = folds is not None, times is not None
        given = times if folds is None else folds
        if given is None:
            given = in_batches(random_moments(n_rows, seed, groups, spread), spread)
        batch, self._n_batches = shared_codes(given, spread)
        batch = batch.astype(np.min_scalar_type(self._n_batches))
        self.order, self._spread = np.argsort(batch, kind="stable"), spread
        self._batch = batch[self.order]
        self._groups = None if groups is None else shared_codes(groups, spread)[0][self.order]

    def sums(self, keys: NDArray[np.int64], n_keys: int, terms: Sums) -> tuple[CellSums, Any]:
        """Of summable terms. Then the rows of each row's group in its cell, or 1 without groups."""
        cells = self._accumulate(keys, n_keys, terms)
        if self._groups is None:
            return cells, 1
        keys = keys_of([self._groups, cells.index.of_row], [0, len(cells.index)])
        own = self._accumulate(keys, len(keys), terms if self._may_see_group else terms[:0])
        if self._may_see_group:
            cells.seen[:] -= own.seen
        return cells, look_up(own.counts, own.index.of_row)

    def _accumulate(self, keys: NDArray[np.int64], n_keys: int, terms: Sums) -> CellSums:
        own = KeyIndex(keys, n_keys)
        if self._spread.is_alone:
            counts = count_codes(own.of_row, len(own) + 1)[:-1]
            return CellSums(own, counts, *self._pass(self._batch, own.of_row, len(own), terms))
        # The rows of one batch and cell stand in as one row, which every process then has.
        pair_keys = keys_of([self._batch, own.of_row], [0, len(own)])
        pairs = KeyIndex(pair_keys, self._n_batches * len(own))
        own_batch, own_cell = np.divmod(pairs.keys, len(own) + 1)
        sums = np.array([np.bincount(pairs.of_row, t, len(pairs)) for t in (None, *terms)], float)
        tally = own_batch.astype(self._batch.dtype), own.keys[own_cell], sums
        batch, every, sums = self._spread.collective.combine(tally, _merged)

        index = KeyIndex(distinct := np.unique(every), len(distinct))
        cell, known = index.find(every), index.find(own.keys)
        totals, seen = self._pass(batch, cell, len(index), sums[1:])
        places = keys_of([batch, cell], [0, len(index)]).searchsorted(
            keys_of([own_batch, known[own_cell]], [0, len(index)])
        )
        index.of_row = known[own.of_row]
        counts = np.bincount(cell, sums[0], len(index))
        return CellSums(index, counts, totals, seen.take(places[pairs.of_row], axis=1))

    def _pass(self, batch: Any, cells: I32, n_cells: int, terms: Sums) -> tuple[Sums, Sums]:
        starts = batch.searchsorted(np.arange(self._n_batches + 1, dtype=batch.dtype))
        totals, seen = np.zeros((len(terms), n_cells)), np.empty(terms.shape)
        for term in range(len(terms)):
            _add_seen(starts, self._sees_later, cells, terms[term], totals[term], seen[term])
        return totals, seen


def _merged(one: _Tally, other: _Tally) -> _Tally:
    batch, keys, sums = (np.concatenate(both, axis=-1) for both in zip(one, other, strict=True))
    order = np.lexsort((keys, batch))
    batch, keys, is_new = batch[order], keys[order], np.ones(len(order), np.bool_)
    is_new[1:] = (batch[1:] != batch[:-1]) | (keys[1:] != keys[:-1])
    sums = np.add.reduceat(sums.take(order, axis=1), np.flatnonzero(is_new), axis=1)
    return batch[is_new], keys[is_new], np.ascontiguousarray(sums)


@kernel
def _add_seen(
    starts: I64, sees_later: bool, cells: I32, terms: F64, totals: F64, seen: F64
) -> None:
    for row in range(len(cells) * sees_later):
        totals[cells[row]] += terms[row]
    for batch in range(len(starts) - 1):
        start, stop = starts[batch], starts[batch + 1]
        for row in range(start, stop * sees_later):
            totals[cells[row]] -= terms[row]
        for row in range(start, stop):
            seen[row] = totals[cells[row]]
        for row in range(start, stop):
            totals[cells[row]] += terms[row]
