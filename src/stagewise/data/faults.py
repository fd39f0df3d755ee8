"""Which of a table's rows are at fault, told alike by every process that holds some."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stagewise.data.spread import ALONE, Spread


class Faults(NamedTuple):
    n_rows: int
    first: int
    example: Any = None

    def __str__(self) -> str:
        if self.n_rows == 1:
            return f"1 row (row {self.first:,})"
        return f"{self.n_rows:,} rows (first in row {self.first:,})"


def faults(
    bad: NDArray[np.bool_], spread: Spread = ALONE, example: Callable[[int], Any] | None = None
) -> Faults | None:
    """None if no process has a `bad` row. `example` gives what to show of one of its own rows."""
    own = None
    if bad.any():
        row = int(bad.argmax())
        first = row if spread.is_alone else int(spread.numbers[row])
        own = Faults(int(np.count_nonzero(bad)), first, example and example(row))
    return spread.collective.combine(own, _both)


def _both(one: Faults | None, other: Faults | None) -> Faults | None:
    if one is None or other is None:
        return one or other
    earlier = one if one.first < other.first else other
    return earlier._replace(n_rows=one.n_rows + other.n_rows)
