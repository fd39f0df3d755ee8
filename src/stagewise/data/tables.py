"""Whatever a user passes as X, behind one interface."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from itertools import groupby
from typing import Any

import narwhals as nw
import numpy as np
from narwhals.dependencies import (
    is_into_series,
    is_pandas_dataframe,
    is_pandas_series,
    is_polars_series,
)
from numpy.typing import NDArray
from scipy import sparse

from stagewise.data.cells import Cells, Coded, from_array, from_objects
from stagewise.data.columns import Column
from stagewise.data.containers import count_rows, materialize, take_rows
from stagewise.data.joining import shared
from stagewise.data.names import ColumnKey, find_column
from stagewise.data.series import from_series
from stagewise.data.spread import ALONE

# Taking one column out of a pandas frame costs 60 µs, as much as a copy of this many rows.
_MOST_COPIED_ROWS = 2**14
_FEWEST_ALIKE = 16  # columns of one type, that are worth reading together


class Table:
    """Columns by position. `matrix` is set if they lie in one numeric array, plain or CSR."""

    spread = ALONE
    is_in_memory = True
    categories: Sequence[str] = ()  # beside those that a parameter names

    def __init__(self, X: Any) -> None:
        self.matrix: Any = None
        self.names: list[str] | None = None
        self.named = False  # the names were text, not pandas' numbers or tuples
        self._source = source = materialize(X)
        self.n_rows, self.n_columns = count_rows(source), _count_columns(source)
        labels = _labels(source)
        if labels is not None:
            self.named = all(isinstance(label, str) for label in labels)
            self.names = [str(label) for label in labels]
        self.is_sparse = sparse.issparse(source)
        if self.is_sparse:
            self._source = source = _canonical(source)
        if (self.is_sparse or type(source) is np.ndarray) and source.dtype.kind in "biuf":
            self.matrix = source

    def label(self, position: int) -> str:
        return f"Column {self.names[position]!r}" if self.names else f"Column {position}"

    def position(self, key: ColumnKey) -> int:
        return find_column(key, self.names, self.n_columns, self.named)

    def rows(self) -> Sequence[Sequence[Any]]:
        """A frame's cells as Python's objects."""
        source = self._source
        return source.rows() if isinstance(source, nw.DataFrame) else source.to_numpy(object)

    @cached_property
    def number_blocks(self) -> dict[range, Any]:
        """Runs of columns of one numeric type, each as a matrix."""
        source = self._source
        if self.matrix is not None:
            return {range(self.n_columns): self.matrix}
        is_wide = self.n_columns >= _FEWEST_ALIKE and self.n_rows <= _MOST_COPIED_ROWS
        if not is_wide or isinstance(source, nw.DataFrame) or not is_pandas_dataframe(source):
            return {}
        blocks, stop = {}, 0
        kinds = (
            d.str if isinstance(d, np.dtype) and d.kind in "biuf" else "" for d in source.dtypes
        )
        for kind, alike in groupby(kinds):
            start, stop = stop, stop + len([*alike])
            if kind and stop - start >= _FEWEST_ALIKE:
                blocks[range(start, stop)] = source.iloc[:, start:stop].to_numpy()
        return blocks

    def numbers(self, first: int, count: int) -> Any:
        """These columns of one of the `number_blocks`, or None if they lie in none."""
        for span, block in self.number_blocks.items():
            if first in span:
                start = first - span.start
                return block if count == len(span) else block[:, start : start + count]
        return None

    def cells(self, position: int) -> Cells:
        source = self._source
        with naming(self.label(position)):
            if self.is_sparse:
                return from_array(source[:, position : position + 1].toarray()[:, 0], "untyped")
            if isinstance(source, np.ndarray):
                if source.dtype.names:
                    return from_array(source[source.dtype.names[position]])
                return from_array(source[:, position], "" if source.dtype == object else "untyped")
            if self.number_blocks:  # which leave few columns to take out
                return read_vector(source.iloc[:, position])
            read = read_vector if isinstance(source, Mapping) else from_series
            return read(self._vectors[position])

    @cached_property
    def _vectors(self) -> list[Any]:
        source = self._source
        if isinstance(source, nw.DataFrame):
            native = source.to_native()
            if source.implementation.is_polars():
                return native.get_columns()
            return [column.to_native() for column in source.iter_columns()]
        # Not through Narwhals, which refuses a pandas frame in which any name repeats.
        return [column for _, column in source.items()]

    def coded(self, position: int) -> Coded:
        return shared(self.cells(position), self.spread)

    def outline(self, position: int) -> Cells:
        """Cells to learn the column from: all of them, unless a few will do and save a pass."""
        return self.cells(position)

    def encode(self, position: int, column: Column) -> list[Any]:
        """The column's blocks of features."""
        return column.encode(self.cells(position))

    def take(self, is_kept: NDArray[np.bool_]) -> "Table":
        return Table(take_rows(self._source, np.flatnonzero(is_kept)))


def as_table(X: Any) -> Table:
    return X if isinstance(X, Table) else Table(X)


@contextmanager
def naming(label: str) -> Iterator[None]:
    """Says where the cells that cannot be read are."""
    try:
        yield
    except (TypeError, ValueError) as error:
        kind = TypeError if isinstance(error, TypeError) else ValueError
        raise kind(f"{label} cannot be used: {error}. Convert it, or leave it out.") from error


def read_vector(values: Any) -> Cells:
    """The cells of a series, an array or a list."""
    if isinstance(values, np.ndarray):
        return from_array(values)
    if is_pandas_series(values) or is_polars_series(values):
        return from_series(values)
    if type(values).__module__.startswith("pyarrow") and not hasattr(values, "chunks"):
        import pyarrow as pa

        values = pa.chunked_array([values])
    if is_into_series(values):
        return from_series(nw.to_native(values, pass_through=True))
    if isinstance(values, list | tuple):
        return from_objects(list(values))
    return from_array(np.asanyarray(values))


def _canonical(X: Any) -> sparse.csr_array:
    """A sparse matrix by rows, with its duplicates added up. X itself is left as it is."""
    rows = sparse.csr_array(X)
    rows.check_format()  # kernels trust the indices
    if not rows.has_canonical_format:
        rows = rows.copy()
        rows.sum_duplicates()
    return rows


def _labels(source: Any) -> Sequence[Any] | None:
    if isinstance(source, Mapping):
        return list(source)
    return list(source.columns) if hasattr(type(source), "columns") else source.dtype.names


def _count_columns(source: Any) -> int:
    labels = _labels(source)
    return source.shape[1] if labels is None else len(labels)
