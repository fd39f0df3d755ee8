"""Features that are computed from a table's rows each time that those are read."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from stagewise.data.cells import Cells
from stagewise.data.columns import Column
from stagewise.runtime.spans import aligned_zeros


def in_memory(n_bytes: int, spare: int = 0) -> NDArray[np.uint8]:
    return aligned_zeros(n_bytes, np.uint8)


@dataclass
class Stretch:
    """Consecutive rows of a table, while they are in memory."""

    rows: slice
    cells: Callable[[int], Cells]  # of the column at a position
    _encoded: dict[int, list[NDArray[Any]]] = field(default_factory=dict)

    def feature(self, position: int, column: Column, index: int) -> NDArray[Any]:
        if position not in self._encoded:
            self._encoded[position] = column.encode(self.cells(position))
        return self._encoded[position][index]

    def read(self, block: Any) -> NDArray[Any]:
        """These rows of a block of features."""
        return block.compute(self)[:, None] if isinstance(block, Unread) else block[self.rows]


class StreamedTable(Protocol):
    n_rows: int
    allocate: Callable[[int, int], NDArray[np.uint8]]

    def stretches(self, positions: Collection[int]) -> Iterator[Stretch]:
        """All the rows in order, with at least these columns."""


@dataclass(frozen=True, eq=False)
class Unread:
    """A block of one feature."""

    source: StreamedTable
    positions: frozenset[int]  # of the columns that it needs
    compute: Callable[[Stretch], NDArray[Any]]

    ndim = 2
    dtype = np.dtype(np.float64)

    @property
    def shape(self) -> tuple[int, int]:
        return self.source.n_rows, 1
