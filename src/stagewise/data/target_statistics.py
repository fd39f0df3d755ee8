"""Categories as the mean target of their other rows (Prokhorenkova et al. 2018)."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stagewise.data.column_records import require
from stagewise.data.combinations import (
    MOST_KEYS,
    Combination,
    KeyIndex,
    count_keys,
    digits_of,
    keys_of,
)
from stagewise.data.distinct import look_up
from stagewise.data.features import Features
from stagewise.data.history import History
from stagewise.data.spread import ALONE, Spread
from stagewise.data.sums import mean, summable

Blocks = list[NDArray[np.float32]]

_MALFORMED = "target statistics are malformed"


@dataclass(frozen=True)
class Lookup:
    """The new features of one combination, for each tuple of levels seen in training."""

    features: Combination
    n_levels: tuple[int, ...]
    keys: NDArray[np.int64]
    values: NDArray[np.float32]  # (new features, keys + 1); the last column is for unseen keys

    def in_order(self) -> "Lookup":
        """By ascending key, so that a model does not depend on the order of its rows."""
        order = np.argsort(self.keys)
        return replace(
            self, keys=self.keys[order], values=self.values.take(np.append(order, -1), axis=1)
        )

    @cached_property
    def index(self) -> KeyIndex:
        return KeyIndex(self.keys, len(self.keys))

    @cached_property
    def cell_of_key(self) -> dict[int, int]:
        return dict(zip(self.keys.tolist(), range(len(self.keys)), strict=True))


class TargetStatistics:
    """New features for categorical features and their combinations.

    Each combination gives (Σwy + a·p) / (Σw + a) for each target, and then the number of rows.
    Targets are centred and divided by their mean deviation, so that the prior p is 0 and float32
    suits any units. A missing level is a level like any other.
    """

    def __init__(self, lookups: Sequence[Lookup]) -> None:
        self.lookups = list(lookups)
        self.sources = [lookup.features for lookup in lookups for _ in lookup.values]
        self.n_features = len(self.sources)

    @classmethod
    def learn(
        cls,
        features: Features,
        rows: NDArray[Any] | None,
        targets: NDArray[Any],
        weights: NDArray[Any] | None,
        combinations: Sequence[Sequence[int]],
        seed: int,
        *,
        n_levels: Sequence[int] | NDArray[Any],
        prior_weight: float = 1.0,
        folds: NDArray[Any] | None = None,
        times: NDArray[Any] | None = None,
        groups: NDArray[Any] | None = None,
        spread: Spread = ALONE,
    ) -> tuple["TargetStatistics", Blocks]:
        """The statistics of the training `rows` (None for all), and the blocks to train on.

        Every array covers all the features' rows. In the blocks, a training row's means come from
        the rows that `History` lets it see, and other rows get what `transform` gives. Each seed
        is another permutation, with the same statistics. The prior is weighed in mean rows.
        `spread` is that of the training rows.
        """
        training = np.arange(len(targets)) if rows is None else rows
        folds, times, groups = (
            None if own is None else own[training] for own in (folds, times, groups)
        )
        history = History(len(training), seed, folds, times, groups, spread)
        training, n_trained = training[history.order], len(training)
        terms = _terms(targets[training], None if weights is None else weights[training], spread)
        # The other rows follow the training rows, and `places` puts them all back.
        sequence = np.append(training, np.delete(np.arange(len(targets)), training))
        places = np.empty(len(targets), np.intp)
        places[sequence] = np.arange(len(sequence))
        digits = _digits(features, {at: n_levels[at] for group in combinations for at in group})
        digits = {at: look_up(own, sequence) for at, own in digits.items()}
        lookups, blocks = [], []
        for combination in combinations:
            sizes = tuple(int(n_levels[at]) for at in combination)
            if count_keys(sizes) > MOST_KEYS:
                raise ValueError(f"Features {combination} have too many levels to combine.")
            keys = keys_of([digits[at] for at in combination], sizes)
            cells, n_own = history.sums(keys[:n_trained], count_keys(sizes), terms)
            index = cells.index
            values = np.zeros((len(terms), len(index) + 1), np.float32)
            _write_means(cells.totals, prior_weight, values[:-1, :-1])
            values[-1, :-1] = cells.counts
            block = np.empty((len(terms), len(sequence)), np.float32)
            _write_means(cells.seen, prior_weight, block[:-1, :n_trained])
            # A new row is not in its own count either.
            block[-1, :n_trained] = look_up(values[-1], index.of_row) - n_own
            block[:, n_trained:] = values.take(index.find(keys[n_trained:]), axis=1)
            lookups.append(Lookup(tuple(map(int, combination)), sizes, index.keys, values))
            blocks.append(block.take(places, axis=1, mode="wrap").T)
        return cls(lookups), blocks

    def in_order(self) -> "TargetStatistics":
        return TargetStatistics([lookup.in_order() for lookup in self.lookups])

    def transform(self, features: Features) -> Blocks:
        """The blocks to append to the features of new rows."""
        sizes = {
            at: count
            for lookup in self.lookups
            for at, count in zip(lookup.features, lookup.n_levels, strict=True)
        }
        digits, blocks = _digits(features, sizes), []
        for lookup in self.lookups:
            keys = keys_of([digits[at] for at in lookup.features], lookup.n_levels)
            blocks.append(lookup.values.take(lookup.index.find(keys), axis=1).T)
        return blocks

    def transform_row(self, row: NDArray[np.float64]) -> None:
        """Reads the schema's features from the row, and writes the new ones after them."""
        start = len(row) - self.n_features
        codes = row[:start].tolist()
        for lookup in self.lookups:
            key = 0
            for at, count in zip(lookup.features, lookup.n_levels, strict=True):
                key = key * (count + 1) + (int(codes[at]) + 1 if 0 <= codes[at] < count else 0)
            stop = start + len(lookup.values)
            row[start:stop] = lookup.values[:, lookup.cell_of_key.get(key, -1)]
            start = stop

    def feature_names(self, names: Sequence[str]) -> list[str]:
        """The names of the new features, from those of the schema's features."""
        new_names = []
        for lookup in self.lookups:
            n_means = len(lookup.values) - 1
            means = [f"target mean {n + 1}" for n in range(n_means)]
            kinds = (means if n_means > 1 else ["target mean"]) + ["count"]
            source = " & ".join(names[at] for at in lookup.features)
            new_names += [f"{source} ({kind})" for kind in kinds]
        return new_names

    def to_dict(self) -> dict[str, Any]:
        """JSON, but for two arrays in each lookup."""
        lookups = [
            {"features": list(one.features), "keys": one.keys, "values": one.values}
            for one in self.lookups
        ]
        return {"lookups": lookups}

    @classmethod
    def from_dict(cls, record: Any, n_levels: NDArray[Any]) -> "TargetStatistics":
        """Checks everything, against the schema's `n_levels` too."""
        require(isinstance(record, dict) and set(record) == {"lookups"}, _MALFORMED)
        require(isinstance(record["lookups"], list), _MALFORMED)
        return cls([_read_lookup(saved, n_levels) for saved in record["lookups"]])


def _read_lookup(saved: Any, n_levels: NDArray[Any]) -> Lookup:
    require(isinstance(saved, dict) and set(saved) == {"features", "keys", "values"}, _MALFORMED)
    features, keys, values = saved["features"], saved["keys"], saved["values"]
    require(isinstance(features, list) and 0 < len(features) < 63, _MALFORMED)
    require(all(type(at) is int and 0 <= at < len(n_levels) for at in features), _MALFORMED)
    for array, dtype, ndim in ((keys, np.int64, 1), (values, np.float32, 2)):
        is_array = isinstance(array, np.ndarray) and array.size
        require(is_array and array.dtype == dtype and array.ndim == ndim, _MALFORMED)
    require(len(values) > 1 and values.shape[1] == len(keys) + 1, _MALFORMED)
    sizes, ordered = tuple(int(n_levels[at]) for at in features), np.sort(keys)
    require(0 <= ordered[0] <= int(ordered[-1]) < count_keys(sizes) <= MOST_KEYS, _MALFORMED)
    require(np.diff(ordered).all() and np.isfinite(values).all(), _MALFORMED)
    return Lookup(tuple(features), sizes, np.ascontiguousarray(keys), values)


def class_indicators(codes: NDArray[Any], n_classes: int) -> NDArray[np.bool_]:
    """Class codes as targets: a column for each class, but only one for two classes."""
    return codes[:, None] == np.arange(1 if n_classes == 2 else 0, n_classes)


def _digits(features: Features, n_levels: Mapping[int, int]) -> dict[int, NDArray[np.int32]]:
    return {at: digits_of(features.column(at), count) for at, count in n_levels.items()}


def _terms(targets: NDArray[Any], weights: NDArray[Any] | None, spread: Spread) -> NDArray[Any]:
    """Each row's weight, and its weight times each standardised target. All are summable."""
    columns = targets.T if targets.ndim > 1 else [targets]
    terms = np.ones((1 + len(columns), len(targets)))
    if weights is not None:
        terms[0] = weights = summable(weights / mean(weights, None, spread), spread)
    for position, column in enumerate(columns, 1):
        centred = column - mean(column, weights, spread)
        deviation = mean(np.abs(centred), weights, spread) or 1
        terms[position] = summable(centred * terms[0] / deviation, spread)
    return terms


def _write_means(sums: NDArray[np.float64], prior_weight: float, means: NDArray[Any]) -> None:
    np.divide(sums[1:], sums[0] + prior_weight, out=means)
