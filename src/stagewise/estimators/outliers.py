"""The few rows that can rule a squared error."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from stagewise.boost.dataset import Dataset
from stagewise.data.shuffles import random_rows
from stagewise.data.spread import Spread
from stagewise.data.sums import mean, total
from stagewise.losses.base import Array, Loss
from stagewise.losses.selection import weighted_quantile
from stagewise.losses.squared import SquaredError

# A row stands out if its square is more than this part of the sum of the ordinary rows'.
_LONE_SHARE = 0.25
_MEDIAN_ROWS = 1000


def is_ruled_by_outliers(data: Dataset, loss: Loss) -> bool:
    """Whether a few rows, or one in a thousand, hold 99% of a column's squared deviation."""
    n_outliers = _few(data) + data.count // 1000
    for _, deviations in _deviations(data, loss):
        squares = deviations**2 * (1 if data.weight is None else data.weight)
        others = _without_largest(squares, data.count - n_outliers, data.spread)[0]
        if 0 < others < 0.01 * total(squares, data.spread):
            return True
    return False


class TargetRange(NamedTuple):
    """Of each column, less the offset, without rows that stand out and are too few for a leaf.

    Trees would chase those through the rows beside them, and validation would soon end the run.
    """

    low: Array
    high: Array

    @classmethod
    def find(cls, data: Dataset, loss: Loss, leaf_rows: int) -> "TargetRange | None":
        """None if no row stands out."""
        ranges, spread, n_few = [], data.spread, min(_few(data), leaf_rows - 1)
        for median, deviations in _deviations(data, loss):
            squares = deviations**2
            others, largest = _without_largest(squares, data.count - n_few, spread)
            is_ordinary = squares <= max(_LONE_SHARE * others, largest)
            reach = np.inf
            if others and not spread.min(is_ordinary.all()):
                reach = spread.max(deviations.max(initial=0, where=is_ordinary))
            ranges.append((median - reach, median + reach))
        return cls(*np.transpose(ranges)) if np.isfinite(ranges).any() else None

    def clipped(self, data: Dataset) -> Dataset:
        offset = 0 if data.offset is None else data.offset[:, None]
        columns = np.clip(_columns(data.target), self.low + offset, self.high + offset)
        return replace(data, target=columns.reshape(data.target.shape))

    def levelled(self, data: Dataset) -> Dataset:
        """What is clipped is shared among all the rows, so that the mean stays."""
        target = self.clipped(data).target
        excess = _columns(data.target - target).T
        return replace(
            data, target=target + [mean(own, data.weight, data.spread) for own in excess]
        )


def _columns(target: Array) -> Array:
    return target if target.ndim > 1 else target[:, None]


def _few(data: Dataset) -> int:
    return min(3, 1 + data.count // 100)


def _deviations(data: Dataset, loss: Loss) -> Iterator[tuple[float, Array]]:
    """Under squared error, each column's rough median and its rows' distances from that."""
    for own, target in loss.outputs_with(data.target):
        if isinstance(own, SquaredError):
            target = target if data.offset is None else target - data.offset
            sample = target[random_rows(len(data), _MEDIAN_ROWS, 0, data.spread)]
            median = weighted_quantile(sample, None, 0.5, data.spread)
            yield median, np.abs(target - median)


def _without_largest(squares: Array, n_kept: int, spread: Spread) -> tuple[float, float]:
    """The sum of the least so many, and the largest of those."""
    largest = weighted_quantile(squares, None, n_kept / spread.count(len(squares)), spread)
    less = squares[squares < largest]
    return total(less, spread) + (n_kept - spread.sum(len(less))) * largest, largest
