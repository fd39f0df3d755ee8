"""Internal splits of the rows, which respect classes, groups and time.

- With `classes`, each side has about the same mix of classes, and every class has a training row.
  So the only row of a class is never validated.
- With `groups`, no group has rows on both sides of a split.
- With `times`, every training row is earlier than every validation row. Time then decides alone:
  the sides are not stratified.
- With groups and times, a group that spans the cut goes to one side, and its rows on the other
  side of the cut are in neither.

Given a `spread`, each process gets its own rows of the split that one process would make.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stagewise.boost.forward_splits import Column, forward_splits
from stagewise.data.distinct import shared_codes
from stagewise.data.shuffles import random_places
from stagewise.data.spread import ALONE, Spread
from stagewise.runtime.random import random_key

Rows = NDArray[np.int32]
Split = tuple[Rows, Rows]

_ALWAYS_TRAINED = -1


def holdout(
    n_rows: int,
    fraction: float,
    seed: int,
    *,
    classes: Column | None = None,
    groups: Column | None = None,
    times: Column | None = None,
    spread: Spread = ALONE,
) -> Split:
    """Sorted training rows and validation rows, with about `fraction` of the rows validated."""
    if not 0 < fraction < 1:
        raise ValueError(f"The share of rows to hold out must be between 0 and 1, not {fraction}.")
    _check_lengths(n_rows, classes=classes, groups=groups, times=times)
    request = "Holding out validation rows"
    if times is not None:
        ((earlier, later),) = forward_splits(times, groups, [1 - fraction], seed, request, spread)
        return _rows(earlier), _rows(later)

    units = _Units(n_rows, classes, groups, seed, spread)
    n_kept = int(units.n_dealt == units.count)  # a unit that is not dealt is trained on anyway
    units.require(n_kept + 1, request)
    n_held = min(max(round(fraction * units.count), 1), units.n_dealt - n_kept)
    # Evenly spaced picks take the same share of every class and of every size of group.
    pick = -((units.n_dealt - 2 * n_held * units.places) // (2 * units.n_dealt))
    is_held = (2 * pick + 1) * units.n_dealt // (2 * n_held) == units.places
    return units.splits(np.where(is_held, 0, _ALWAYS_TRAINED), 1, request)[0]


def folds(
    n_rows: int,
    n_folds: int,
    seed: int,
    *,
    classes: Column | None = None,
    groups: Column | None = None,
    times: Column | None = None,
    spread: Spread = ALONE,
) -> list[Split]:
    """Sorted training rows and validation rows of each fold. No row is validated twice.

    With `times`, the rows are cut into `n_folds + 1` periods, and the first is never validated.
    """
    if n_folds < 2:
        raise ValueError(f"Cross-validation needs at least 2 folds, not {n_folds}.")
    _check_lengths(n_rows, classes=classes, groups=groups, times=times)
    request = f"Cross-validation with {n_folds} folds"
    if times is not None:
        shares = [(fold + 1) / (n_folds + 1) for fold in range(n_folds)]
        sides = forward_splits(times, groups, shares, seed, request, spread)
        return [(_rows(earlier), _rows(later)) for earlier, later in sides]

    units = _Units(n_rows, classes, groups, seed, spread)
    units.require(n_folds, request)
    return units.splits(units.places % n_folds, n_folds, request)


def validated_once(splits: Sequence[Split]) -> tuple[Rows, NDArray[np.intp]]:
    """The validated rows, and where each first stands among the splits' laid end to end."""
    return np.unique(np.concatenate([rows for _, rows in splits]), return_index=True)


class _Units:
    """What is dealt to the folds whole: the single rows, or the groups, which all processes know.

    `places` are in the order of dealing: shuffled, then sorted so that like units are adjacent.
    A unit that alone holds a class is not dealt, and has a negative place.
    """

    def __init__(
        self, n_rows: int, classes: Column | None, groups: Column | None, seed: int, spread: Spread
    ) -> None:
        self._spread, self._n_rows = spread, spread.count(n_rows)
        self._name = "rows" if groups is None else "groups"
        codes, self._n_classes = shared_codes(
            np.zeros(n_rows, int) if classes is None else classes, spread
        )
        self._has_classes = classes is not None
        # There is a pair for each class that a unit holds.
        self._of_row: Any = slice(None)
        self._pair_unit: Any = slice(None)
        self._pair_class, self.count = codes, self._n_rows
        if groups is None:
            self._place_rows(seed)
        else:
            self._of_row, self.count = shared_codes(groups, spread)
            pairs = spread.union(np.unique(codes * self.count + self._of_row))
            self._pair_class, self._pair_unit = np.divmod(pairs, self.count)
            self._place_groups(seed)

    def _place_rows(self, seed: int) -> None:
        codes, sizes = self._pair_class, np.bincount(self._pair_class, minlength=self._n_classes)
        small = np.min_scalar_type(self._n_classes)  # NumPy sorts small integers by radix
        members = np.split(np.argsort(codes.astype(small), kind="stable"), np.cumsum(sizes))
        self.places, self.n_dealt = np.full(len(codes), -1), 0
        sizes = self._spread.sum(sizes)
        for code in np.argsort(sizes, kind="stable").tolist():
            if sizes[code] > self._has_classes:
                rows, key = members[code], random_key(seed, "split", code)
                places = random_places(len(rows), key, self._spread.take(rows))
                self.places[rows] = self.n_dealt + places
                self.n_dealt += int(sizes[code])

    def _place_groups(self, seed: int) -> None:
        sizes = self._spread.sum(np.bincount(self._of_row, minlength=self.count))
        # The noise lets the seed matter among groups of similar size.
        order = np.argsort(-sizes * np.random.default_rng(seed).uniform(1, 1.5, self.count))
        if self._has_classes:
            n_holders = np.bincount(self._pair_class)
            rarity = np.argsort(np.argsort(n_holders, kind="stable"))
            rarest = np.full(self.count, self._n_classes)
            np.minimum.at(rarest, self._pair_unit, rarity[self._pair_class])
            order = order[np.argsort(rarest[order], kind="stable")]
            order = order[rarest[order] >= np.count_nonzero(n_holders == 1)]
        self.places, self.n_dealt = np.full(self.count, -1), len(order)
        self.places[order] = np.arange(len(order))

    def require(self, least: int, request: str) -> None:
        if self.n_dealt < least:
            aside = ", beside those that alone hold a class" * (self.n_dealt < self.count)
            raise ValueError(
                f"{request} needs {least} or more {self._name}{aside}; found {self.n_dealt} "
                f"(n_samples={self._n_rows})."
            )

    def splits(self, fold_of_unit: Column, n_folds: int, request: str) -> list[Split]:
        fold_of_unit[self.places < 0] = _ALWAYS_TRAINED
        if self._has_classes:
            self._keep_every_class_in_training(fold_of_unit)
        fold_of_row = fold_of_unit[self._of_row]
        splits = [(_rows(fold_of_row != k), _rows(fold_of_row == k)) for k in range(n_folds)]
        if not self._spread.sum(np.array([len(validation) for _, validation in splits])).all():
            raise ValueError(
                f"{request} needs more {self._name}: with every class kept in training, none of "
                f"the {self.count} is left to validate on."
            )
        return splits

    def _keep_every_class_in_training(self, fold_of_unit: Column) -> None:
        """Take one unit back from any fold that was dealt the whole of a class."""
        extremes = np.full((3, self._n_classes), np.iinfo(np.int64).min)
        for own, values in zip(extremes, (fold_of_unit, -fold_of_unit, self.places), strict=True):
            np.maximum.at(own, self._pair_class, values[self._pair_unit])
        highest, negated_lowest, last_place = self._spread.max(extremes)
        fold_of_unit[np.isin(self.places, last_place[highest == -negated_lowest])] = _ALWAYS_TRAINED


def _check_lengths(n_rows: int, **columns: Column | None) -> None:
    for name, column in columns.items():
        if column is not None and np.shape(column) != (n_rows,):
            raise ValueError(f"{n_rows:,} rows cannot have {name} of shape {np.shape(column)}.")


def _rows(mask: NDArray[np.bool_]) -> Rows:
    return np.flatnonzero(mask).astype(np.int32)
