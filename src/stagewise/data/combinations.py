"""Combinations of categorical features, and the cells into which they sort rows."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stagewise.data.shuffles import random_rows
from stagewise.data.spread import ALONE, Spread
from stagewise.runtime.kernels import kernel
from stagewise.runtime.spans import I32, I64, prefetch

Combination = tuple[int, ...]

MOST_KEYS = 1 << 62
_GOLDEN_RATIO = 0x9E37_79B9_7F4A_7C15 - (1 << 64)
_AHEAD = 16
# Ranking pairs costs rows times pairs, so it looks at a sample of the rows and the best features.
_RANKING_ROWS = 30_000
_RANKING_FEATURES = 24
_RANKING_PRIOR_WEIGHT = 5.0


def digits_of(codes: NDArray[Any], n_levels: int) -> NDArray[np.int32]:
    """0 for a missing or unknown level, and otherwise the code plus one."""
    return np.where((codes >= 0) & (codes < n_levels), codes + 1, 0).astype(np.int32)


def keys_of(digits: Sequence[NDArray[Any]], n_levels: Sequence[int]) -> NDArray[np.int64]:
    """One integer for each row's tuple of levels."""
    keys = digits[0].astype(np.int64)
    for digit, count in zip(digits[1:], n_levels[1:], strict=True):
        keys *= count + 1
        keys += digit
    return keys


def count_keys(n_levels: Sequence[int]) -> int:
    return math.prod(int(count) + 1 for count in n_levels)


class KeyIndex:
    """Numbers distinct keys 0, 1, 2, ... in order of appearance, through a hash table."""

    def __init__(self, keys: NDArray[np.int64], most_distinct: int) -> None:
        capacity = min(len(keys), most_distinct)
        self._slots = np.full(2 << capacity.bit_length(), -1, np.int32)
        known = np.empty(capacity, np.int64)
        self.of_row = np.empty(len(keys), np.int32)
        self.keys = known[: _number(keys, self._slots, known, 0, self.of_row)].copy()

    def __len__(self) -> int:
        return len(self.keys)

    def find(self, keys: NDArray[np.int64]) -> NDArray[np.int32]:
        """Each key's cell, or -1 if it has none."""
        cells = np.empty(len(keys), np.int32)
        _number(keys, self._slots, self.keys, len(self.keys), cells)
        return cells


@kernel
def _number(keys: I64, slots: I32, known: I64, n_known: int, cells: I32) -> int:
    """New keys get new cells while `known` has room. Slots are a power of two, never all full."""
    mask = len(slots) - 1
    for row in range(len(keys)):
        if row + _AHEAD < len(keys):
            prefetch(slots, ((keys[row + _AHEAD] * _GOLDEN_RATIO) >> 32) & mask)
        key = keys[row]
        slot = ((key * _GOLDEN_RATIO) >> 32) & mask
        while slots[slot] >= 0 and known[slots[slot]] != key:
            slot = (slot + 1) & mask
        if slots[slot] < 0 and n_known < len(known):
            slots[slot] = n_known
            known[n_known] = key
            n_known += 1
        cells[row] = slots[slot]
    return n_known


def strongest_pairs(
    columns: Sequence[NDArray[Any]] | Mapping[int, NDArray[Any]],
    n_levels: Sequence[int] | NDArray[Any],
    candidates: Sequence[int],
    rows: NDArray[Any] | None,
    targets: NDArray[Any],
    weights: NDArray[Any] | None,
    count: int,
    spread: Spread = ALONE,
) -> list[Combination]:
    """At most `count` pairs of the candidate features, by what they add to their two members.

    `spread` is that of the `rows`.
    """
    if math.comb(len(candidates), 2) <= count:
        return list(itertools.combinations(candidates, 2))
    rows = np.arange(len(targets)) if rows is None else rows
    chosen = random_rows(len(rows), _RANKING_ROWS, 0, spread)
    rows = rows[chosen]
    own_digits = [digits_of(columns[at][rows], n_levels[at]) for at in candidates]
    targets, weights, *every_digits = spread.take(chosen).gather(
        targets[rows], None if weights is None else weights[rows], *own_digits
    )
    digits = dict(zip(candidates, every_digits, strict=True))
    weights = np.ones(len(targets)) if weights is None else weights / weights.mean()
    centred = np.ascontiguousarray(targets.reshape(len(targets), -1).T)
    centred = centred - np.average(centred, axis=1, weights=weights)[:, None]

    def held_out_means(*features: int) -> NDArray[np.float64]:
        sizes = [int(n_levels[at]) for at in features]
        cell = KeyIndex(keys_of([digits[at] for at in features], sizes), count_keys(sizes)).of_row
        cell = cell.astype(np.intp)
        others = np.bincount(cell, weights)[cell] - weights + _RANKING_PRIOR_WEIGHT
        return np.concatenate([(np.bincount(cell, y)[cell] - y) / others for y in weighted])

    def explained(*means: NDArray[np.float64]) -> float:
        """The sum of squares that a linear fit on these means removes."""
        gram = [[np.einsum("i,i,i", a, b, repeated) for a in means] for b in means]
        moments = np.array([np.einsum("i,i", mean, weighted.ravel()) for mean in means])
        return float(moments @ np.linalg.lstsq(gram, moments)[0])

    weighted, repeated = np.ascontiguousarray(centred * weights), np.tile(weights, len(centred))
    best = sorted(candidates, key=lambda at: -explained(held_out_means(at)))[:_RANKING_FEATURES]
    single = {at: held_out_means(at) for at in sorted(best)}
    gains = {
        (a, b): explained(single[a], single[b], held_out_means(a, b))
        - explained(single[a], single[b])
        for a, b in itertools.combinations(single, 2)
    }
    return sorted(sorted(gains, key=lambda pair: -gains[pair])[:count])
