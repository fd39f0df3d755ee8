"""Rows that are spread over several processes, each of which runs the same fit on its own."""

import operator
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

T = TypeVar("T")


class Collective:
    """Combines what each process knows. All must make the same calls, in the same order.

    This one serves a process that is alone.
    """

    size = 1

    def combine(self, own: T, merge: Callable[[T, T], T]) -> T:
        """Every process's value, merged in any order and grouping. All get the same result."""
        return own

    def add(self, counts: NDArray[np.int64]) -> None:
        """Replace a contiguous array by its sum over the processes, modulo 2⁶⁴."""


def _no_parts() -> NDArray[np.int64]:
    return np.empty(0, np.int64)


@dataclass(frozen=True)
class Spread:
    """Where this process's rows stand among all. By default they are all."""

    collective: Collective = field(default_factory=Collective)
    sizes: NDArray[np.int64] = field(default_factory=_no_parts)  # of the table's parts, in order
    own: NDArray[np.int64] = field(default_factory=_no_parts)  # ascending: the parts that lie here

    @property
    def is_alone(self) -> bool:
        return self.collective.size == 1

    def count(self, n_own: int) -> int:
        """All the rows, of which `n_own` lie here."""
        return n_own if self.is_alone else int(self.sizes.sum())

    @cached_property
    def numbers(self) -> NDArray[np.uint32]:
        """Each own row's position among all, which keys its random draws. Empty if alone."""
        if self.is_alone:
            return np.empty(0, np.uint32)
        sizes = self.sizes[self.own]
        shifts = np.cumsum(self.sizes)[self.own] - np.cumsum(sizes)
        return (np.repeat(shifts, sizes) + np.arange(sizes.sum())).astype(np.uint32)

    def positions(self, n_own: int) -> NDArray[np.int64]:
        """The same written out, also if alone."""
        return (np.arange(n_own) if self.is_alone else self.numbers).astype(np.int64, copy=False)

    def locate(self, numbers: NDArray[Any]) -> tuple[NDArray[np.bool_], NDArray[Any]]:
        """Which of these positions among all rows lie here, and where those stand among the own."""
        if self.is_alone:
            return np.ones(len(numbers), bool), numbers
        ends, own_sizes = np.cumsum(self.sizes), np.zeros_like(self.sizes)
        own_sizes[self.own] = self.sizes[self.own]
        parts = np.searchsorted(ends, numbers, side="right")
        is_here = own_sizes[parts] > 0
        return is_here, (numbers + (np.cumsum(own_sizes) - ends)[parts])[is_here]

    def gather(self, *arrays: Any) -> list[Any]:
        """Each array for all the rows in order, and None as it is. Only for a bounded sample."""
        if self.is_alone:
            return list(arrays)
        bounds = pairwise([0, *np.cumsum(self.sizes[self.own])])
        own = {
            part: [values if values is None else values[start:stop] for values in arrays]
            for part, (start, stop) in zip(self.own.tolist(), bounds, strict=True)
            if stop > start
        }
        parts = [pieces for _, pieces in sorted(self.collective.combine(own, operator.or_).items())]
        columns = zip(*(parts or [[*arrays]]), strict=True)
        return [None if pieces[0] is None else np.concatenate(pieces) for pieces in columns]

    def union(self, distinct: NDArray[Any]) -> NDArray[Any]:
        """From each process's sorted distinct values, those of all."""
        return self.collective.combine(distinct, np.union1d)

    def sum(self, own: T) -> T:
        """Of integers, lists, or floats that are `summable`."""
        return self.collective.combine(own, operator.add)

    def max(self, own: Any) -> Any:
        return self.collective.combine(own, np.maximum)

    def min(self, own: Any) -> Any:
        return self.collective.combine(own, np.minimum)

    def take(self, chosen: NDArray[Any]) -> "Spread":
        """The spread of the rows that each process chooses of its own, in ascending order."""
        if self.is_alone:
            return self
        sizes = np.zeros_like(self.sizes)
        ends = np.searchsorted(chosen, np.cumsum(self.sizes[self.own]))
        sizes[self.own] = np.diff(ends, prepend=0)
        self.collective.add(sizes)
        return replace(self, sizes=sizes)


ALONE = Spread()
