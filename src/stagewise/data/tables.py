"""Whatever a user passes as X, behind one interface."""

import os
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
from stagewise.data.joining import shared
from stagewise.data.names import ColumnKey, find_column
from stagewise.data.parts import UnreadTable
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


def materialize(X: Any) -> Any:
    """X as an array, a sparse matrix, a dict of columns, a pandas frame or a Narwhals frame."""
    if type(X) is np.ndarray and X.ndim == 2 and not X.dtype.names:
        return X  # the checks below would be a quarter of the time to predict a few rows
    if isinstance(X, Mapping):  # as SciPy's dictionary of keys is too
        return X.tocsr() if hasattr(X, "tocsr") else _checked_columns(X)
    if isinstance(X, UnreadTable):
        raise TypeError(
            "Files from scan serve only the fit of BoostingRegressor, BoostingClassifier and "
            "BoostingRanker. Forests, stacks, tune and predict need a table in memory; the command "
            "`stagewise predict` streams a file."
        )
    if isinstance(X, str | os.PathLike):
        raise TypeError(
            f"X must be an array or a table, not a path or text such as {str(X)[:80]!r}. Read the "
            "file first, or fit on stagewise.scan(path, target=...)."
        )
    if isinstance(X, nw.DataFrame):
        X = X.to_native()
    if is_pandas_dataframe(X):
        return X
    if not isinstance(X, np.ndarray) and not sparse.issparse(X):
        if type(X).__name__ == "RecordBatch":
            X = nw.from_arrow(X, backend="pyarrow")
        frame = nw.from_native(X, pass_through=True)
        if isinstance(frame, nw.DataFrame):
            return frame
        if isinstance(frame, nw.LazyFrame):
            return frame.collect()
        if isinstance(X, list | tuple) and X and isinstance(X[0], Mapping):
            names = dict.fromkeys(name for row in X for name in row)
            return {name: [row.get(name) for row in X] for name in names}
        X = to_array(X, "X")
    if isinstance(X, np.ndarray) and not isinstance(X, np.ma.MaskedArray):
        X = np.asarray(X)
    if X.ndim != (1 if X.dtype.names else 2):
        raise ValueError(
            f"X must be a table of rows and columns, but its shape is {X.shape}. Reshape your data "
            "with X.reshape(-1, 1) if it is one column, or X.reshape(1, -1) if it is one row."
        )
    return X


def to_array(values: Any, label: str) -> NDArray[Any]:
    if isinstance(values, np.ndarray):
        return values
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise ValueError(f"The rows of {label} must be flat and of one length.") from error
    if array.ndim == 0:
        raise TypeError(f"{label} must be an array or a table, not {type(values).__name__}.")
    # NumPy turns numbers beside text into text, and rounds long integers beside floats.
    kind = array.dtype.kind
    if isinstance(values, list | tuple) and (
        kind in "US" or (kind == "f" and (np.abs(array, dtype=float) >= 2**53).any())
    ):
        return np.array(values, dtype=object)
    return array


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


def is_dask(values: Any) -> bool:
    return type(values).__module__.startswith(("dask.array", "dask.dataframe"))


def count_rows(X: Any) -> int:
    X = materialize(X)
    return len(next(iter(X.values()), ())) if isinstance(X, Mapping) else X.shape[0]


def take_rows(X: Any, indices: NDArray[np.integer[Any]]) -> Any:
    """The rows at these positions, in a table of the same library."""
    X = materialize(X)
    if isinstance(X, Mapping):
        return {name: _take(column, indices) for name, column in X.items()}
    if isinstance(X, nw.DataFrame):
        return X[indices].to_native()
    return X.tocsr()[indices] if hasattr(X, "tocsr") else _take(X, indices)


def check_same_order(X: Any, values: Any, label: str) -> None:
    """Refuses pandas values whose index shows that they are X's rows in another order."""
    X = nw.to_native(X, pass_through=True)
    if not is_pandas_dataframe(X) or not (is_pandas_series(values) or is_pandas_dataframe(values)):
        return
    ours, theirs = X.index, values.index
    if len(ours) == len(theirs) and not ours.equals(theirs) and ours.is_unique:
        same_rows = theirs.is_unique and ours.isin(theirs).all()
        if same_rows:
            raise ValueError(
                f"X and {label} have the same index in a different order, and rows are paired by "
                f"position. Pass {label}.loc[X.index] to pair them by index, or "
                f"{label}.to_numpy() if their positions are right."
            )


def _checked_columns(columns: Mapping[Any, Any]) -> Mapping[Any, Any]:
    lengths = set()
    for name, column in columns.items():
        if isinstance(column, str) or not hasattr(column, "__len__"):
            raise TypeError(f"Column {name!r} is a single value. Pass one row as [row].")
        lengths.add(len(column))
    if len(lengths) > 1:
        raise ValueError(f"The columns of X have different lengths: {sorted(lengths)}.")
    return columns


def _labels(source: Any) -> Sequence[Any] | None:
    if isinstance(source, Mapping):
        return list(source)
    return list(source.columns) if hasattr(type(source), "columns") else source.dtype.names


def _count_columns(source: Any) -> int:
    labels = _labels(source)
    return source.shape[1] if labels is None else len(labels)


def _take(values: Any, indices: NDArray[Any]) -> Any:
    if isinstance(values, list | tuple):
        return [values[index] for index in indices]
    return values.take(indices, axis=0) if hasattr(values, "iloc") else values[indices]
