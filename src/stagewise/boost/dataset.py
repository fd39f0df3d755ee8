"""The rows that a boosting run learns from, or is validated on."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stagewise.data.features import Features
from stagewise.data.shuffles import random_rows
from stagewise.data.spread import ALONE, Spread
from stagewise.model.trees import LEAF, Trees

_BY_ROW = ("target", "weight", "offset", "start", "groups", "moments")


@dataclass(frozen=True)
class Dataset:
    """Some `rows` of the features (None for all), so that a split copies no feature."""

    features: Features
    n_levels: NDArray[Any]  # for each feature, 0 unless it is split as a category
    target: NDArray[np.float64]  # for these rows only, as are the weights
    weight: NDArray[np.float64] | None = None
    rows: NDArray[np.int32] | None = None
    model_features: NDArray[np.int32] | None = None  # each feature's number in the model, if other
    added_sources: Sequence[Sequence[int]] = ()  # behind each model feature after the schema's
    offset: NDArray[np.float64] | None = None  # part of each row's raw score from the start
    start: NDArray[np.float64] | None = None  # (rows, outputs): an earlier model's whole raw scores
    groups: NDArray[Any] | None = None  # codes of the queries, for a loss that ranks
    moments: NDArray[Any] | None = None  # they sort the rows for ordered boosting
    other_forms: tuple[Features, ...] = ()  # with target statistics from other permutations
    spread: Spread = ALONE  # where other processes hold more of these rows

    def __len__(self) -> int:
        return len(self.target)

    @property
    def count(self) -> int:
        """The rows of all processes."""
        return self.spread.count(len(self))

    def take(self, chosen: NDArray[np.int32]) -> "Dataset":
        by_row = {name: getattr(self, name) for name in _BY_ROW}
        taken = {name: values[chosen] for name, values in by_row.items() if values is not None}
        rows = chosen if self.rows is None else self.rows[chosen]
        return replace(self, rows=rows, spread=self.spread.take(chosen), **taken)

    def sample(self, most: int, key: int) -> "Dataset":
        """At most so many random rows, with a copy of their features, whole in every process."""
        own = self.take(random_rows(len(self), most, key, self.spread))
        assert own.rows is not None
        features = own.features.take(own.rows)
        by_row = own.spread.gather(*(getattr(own, name) for name in _BY_ROW))
        gathered = dict(zip(_BY_ROW, by_row, strict=True))
        features = gathered_features(features, own.spread)
        return replace(own, features=features, rows=None, spread=ALONE, **gathered)

    def extended(self, sources: Sequence[Sequence[int]], *forms: list[Any]) -> "Dataset":
        """With derived features at the end, in one form or more. None may have been dropped."""
        own = self.features
        first, *others = (Features(own.blocks + blocks, own.n_rows) for blocks in forms)
        return replace(
            self,
            features=first,
            other_forms=tuple(others),
            n_levels=np.pad(self.n_levels, (0, len(sources))),
            added_sources=[*self.added_sources, *sources],
        )

    def without(self, dropped: NDArray[Any]) -> "Dataset":
        """Without some features, given by their numbers in the model."""
        if not len(dropped):
            return self
        numbers = self.model_features
        numbers = np.arange(len(self.n_levels), dtype=np.int32) if numbers is None else numbers
        positions = np.flatnonzero(np.isin(numbers, dropped))
        return replace(
            self,
            features=self.features.without(positions),
            other_forms=tuple(form.without(positions) for form in self.other_forms),
            n_levels=np.delete(self.n_levels, positions),
            model_features=np.delete(numbers, positions),
        )

    def renumber_features(self, trees: Trees) -> Trees:
        """Trees that were grown on these rows, with the model's numbers for their features."""
        if self.model_features is None:
            return trees
        return replace(trees, feature=np.append(self.model_features, np.int32(LEAF))[trees.feature])


def gathered_features(own: Features, spread: Spread) -> Features:
    """Those of a bounded sample, whole in every process."""
    if spread.is_alone:
        return own
    return Features(spread.gather(*own.columns()), spread.count(own.n_rows))
