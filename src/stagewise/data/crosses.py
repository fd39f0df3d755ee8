"""Features made of two numeric ones, so that a tree can cut along a diagonal or a curve."""

import operator
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stagewise.data.column_records import require
from stagewise.data.features import Features

OPERATIONS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}


class Cross(NamedTuple):
    first: int
    symbol: str
    second: int

    def of(self, first: Any, second: Any) -> Any:
        """Of doubles. Adding 0 makes -0 a plain 0, so that its sign cannot reach a ratio."""
        return OPERATIONS[self.symbol](first, second + 0.0)

    def feature(self, first: NDArray[Any], second: NDArray[Any]) -> NDArray[np.float32]:
        with np.errstate(all="ignore"):
            return self.of(first.astype(np.float64), second.astype(np.float64)).astype(np.float32)


class Crosses:
    """Each is computed in float64 and kept as float32."""

    def __init__(self, members: Sequence[Cross] = ()) -> None:
        self.members = list(members)
        self.sources = [(cross.first, cross.second) for cross in self.members]
        self.n_features = len(self.members)

    def transform(self, features: Features) -> list[Any]:
        """The blocks to append to the schema's features."""
        if not self.members:
            return []
        if features.is_streamed:
            return [features.derive(own.feature, own.first, own.second) for own in self.members]
        used = {at for pair in self.sources for at in pair}
        columns = {at: features.column(at).astype(np.float64) for at in used}
        block = np.empty((self.n_features, features.n_rows), np.float32)
        with np.errstate(all="ignore"):
            for values, cross in zip(block, self.members, strict=True):
                values[:] = cross.of(columns[cross.first], columns[cross.second])
        return [block.T]

    def transform_row(self, row: NDArray[np.float64], start: int) -> None:
        """Reads the schema's features from the row, and writes the crosses from `start` on."""
        firsts, seconds, chosen = self._row_plan
        first, second = row[firsts], row[seconds] + 0.0
        with np.errstate(all="ignore"):
            every = np.concatenate([own(first, second) for own in OPERATIONS.values()])
            row[start : start + self.n_features] = every[chosen].astype(np.float32)

    @cached_property
    def _row_plan(self) -> NDArray[np.intp]:
        return np.transpose(
            [
                (first, second, [*OPERATIONS].index(symbol) * self.n_features + position)
                for position, (first, symbol, second) in enumerate(self.members)
            ]
        )

    def feature_names(self, names: Sequence[str]) -> list[str]:
        return [f"{names[a]} {symbol} {names[b]}" for a, symbol, b in self.members]

    def to_dict(self) -> dict[str, Any]:
        return {"members": [list(cross) for cross in self.members]}

    @classmethod
    def from_dict(cls, record: Mapping[str, Any]) -> "Crosses":
        return cls([Cross(*member) for member in record["members"]])

    def validate(self, n_levels: NDArray[Any]) -> None:
        for first, symbol, second in self.members:
            is_numeric = (
                type(at) is int and 0 <= at < len(n_levels) and not n_levels[at]
                for at in (first, second)
            )
            require(symbol in OPERATIONS and all(is_numeric), "crossed features are malformed")
