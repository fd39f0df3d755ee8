"""The numbers that trees split on."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from stagewise.data.unread import Stretch, Unread, in_memory

# Files are read fastest in long stretches of rows, which only few columns leave room for.
_READ_TOGETHER = 32


class Features:
    """Float32 or float64 columns of equal length, held where they already lie.

    Each block is one column, a matrix in any memory order, or a CSR array without duplicates,
    whose absent entries are zeros. NaN is a missing value, and a category is its level's code
    0, 1, 2, ... A block of a table in parts may be `Unread`: `column`, `take` and `batches` then
    each cost a pass over that table.
    """

    def __init__(self, blocks: Sequence[Any], n_rows: int) -> None:
        self.blocks = [block[:, None] if block.ndim == 1 else block for block in blocks]
        self.n_rows = n_rows
        self.n_features: int = sum(block.shape[1] for block in self.blocks)
        self._unread = [block for block in self.blocks if type(block) is Unread]
        self.is_streamed = bool(self._unread)
        self.is_sparse = not all(isinstance(block, np.ndarray | Unread) for block in self.blocks)
        for block in self.blocks:
            if block.dtype not in (np.float32, np.float64) or block.shape[0] != n_rows:
                raise TypeError(f"Features need {n_rows} floats each: {block.dtype} {block.shape}")

    @cached_property
    def block_starts(self) -> NDArray[np.intp]:
        """Each block's first feature, and then the number of features."""
        return np.cumsum([0, *(block.shape[1] for block in self.blocks)])

    def column(self, feature: int) -> NDArray[Any]:
        block = self._block_of(feature)
        if isinstance(block, Unread):
            (block,) = Features([block], self.n_rows).take(slice(None)).blocks
        return dense(block)[:, 0]

    def _block_of(self, feature: int) -> Any:
        index = int(np.searchsorted(self.block_starts, feature, side="right")) - 1
        position = feature - self.block_starts[index]
        return _between(self.blocks[index], position, position + 1)

    def derive(self, function: Callable[..., NDArray[Any]], *features: int) -> Unread:
        """A block that is computed from some streamed features' columns whenever it is read."""
        blocks = [*map(self._block_of, features)]

        def compute(stretch: Stretch) -> NDArray[Any]:
            return function(*(stretch.read(block)[:, 0] for block in blocks))

        needed = (block.positions for block in blocks if isinstance(block, Unread))
        return Unread(self._unread[0].source, frozenset().union(*needed), compute)

    def batches(self, rows: NDArray[Any] | None = None) -> Iterator[tuple["Features", Any]]:
        """Features in memory, each with its share of the ascending `rows` (None for all)."""
        if not self.is_streamed:
            yield self, rows
            return
        assert rows is None or (rows[1:] >= rows[:-1]).all()
        needed = frozenset().union(*(block.positions for block in self._unread))
        for stretch in self._unread[0].source.stretches(needed):
            start, stop, own = stretch.rows.start, stretch.rows.stop, None
            if rows is not None:
                own = rows[slice(*rows.searchsorted(np.array([start, stop], rows.dtype)))] - start
            if own is None or len(own):
                yield Features([*map(stretch.read, self.blocks)], stop - start), own

    def groups(self, width: int = _READ_TOGETHER) -> Iterator[tuple[int, "Features"]]:
        """Runs of at most `width` features, each after the number of its first."""
        every = np.arange(self.n_features)
        for first in range(0, self.n_features, width):
            yield first, self.without(np.delete(every, slice(first, first + width)))

    def allocate(self, n_bytes: int, spare: int = 0) -> NDArray[np.uint8]:
        """Aligned zeros for their bins, which may lie in a file if the features do."""
        return (self._unread[0].source.allocate if self._unread else in_memory)(n_bytes, spare)

    def columns(self) -> list[NDArray[Any]]:
        """Each feature: a view, or for a sparse block a copy with its zeros written out."""
        return [column for block in self.blocks for column in dense(block).T]

    def without(self, dropped: NDArray[Any]) -> "Features":
        """Views of all features but those at the given ascending positions."""
        blocks, start = [], 0
        for block in self.blocks:
            width = block.shape[1]
            cuts = [-1, *(dropped[(dropped >= start) & (dropped < start + width)] - start), width]
            blocks += [_between(block, a + 1, b) for a, b in pairwise(cuts) if a + 1 < b]
            start += width
        return Features(blocks, self.n_rows)

    def take(self, rows: NDArray[Any] | slice) -> "Features":
        if self.is_streamed:
            return self._read(np.arange(self.n_rows)[rows] if isinstance(rows, slice) else rows)
        n_rows = len(range(self.n_rows)[rows]) if isinstance(rows, slice) else len(rows)
        return Features([block[rows] for block in self.blocks], n_rows)

    def _read(self, rows: NDArray[Any]) -> "Features":
        order, start = np.argsort(rows, kind="stable"), 0
        is_sorted = bool((rows[1:] >= rows[:-1]).all())
        read = np.empty((len(self._unread), len(rows)))
        for batch, own in Features(self._unread, self.n_rows).batches(rows[order]):
            places = slice(start, start := start + len(own))
            for values, block in zip(read, batch.blocks, strict=True):
                values[places if is_sorted else order[places]] = block[:, 0][own]
        columns = iter(read)
        blocks = [next(columns) if isinstance(own, Unread) else own[rows] for own in self.blocks]
        return Features(blocks, len(rows))

    def dense(self) -> "Features":
        """The same with every zero written out, for results that are as large anyway."""
        return Features([*map(dense, self.blocks)], self.n_rows) if self.is_sparse else self

    def to_csr(self) -> sparse.csr_array:
        blocks = [sparse.csr_array(block) for block in self.blocks]
        return blocks[0] if len(blocks) == 1 else sparse.hstack(blocks, format="csr")


def _between(block: Any, start: int, stop: int) -> Any:
    return block if stop - start == block.shape[1] else block[:, start:stop]


def dense(block: Any) -> NDArray[Any]:
    return block if isinstance(block, np.ndarray) else block.toarray()
