"""The arrays, frames and lists that hold a user's rows: counting, taking and pairing them."""

import os
from collections.abc import Mapping
from typing import Any

import narwhals as nw
import numpy as np
from narwhals.dependencies import is_pandas_dataframe, is_pandas_series
from numpy.typing import NDArray
from scipy import sparse

from stagewise.data.parts import UnreadTable


def materialize(X: Any) -> Any:
    """X as an array, a sparse matrix, a dict of columns, a pandas frame or a Narwhals frame."""
    if type(X) is np.ndarray and X.ndim == 2 and not X.dtype.names:
        return X  # the checks below would be a quarter of the time to predict a few rows
    if isinstance(X, Mapping):  # as SciPy's dictionary of keys is too
        return X.tocsr() if hasattr(X, "tocsr") else _checked_columns(X)
    if isinstance(X, UnreadTable):
        raise TypeError(
            "Files from scan serve only the fit of BoostingRegressor, BoostingClassifier and "
            "BoostingRanker. Forests, stacks, tune and predict need a table in memory, as from "
            "stagewise.read_table; the command `stagewise predict` streams files."
        )
    if isinstance(X, str | os.PathLike):
        raise TypeError(
            f"X must be an array or a table, not a path or text such as {str(X)[:80]!r}. Read the "
            "file with stagewise.read_table, or fit on stagewise.scan(path, target=...)."
        )
    if isinstance(X, nw.DataFrame):
        if X.implementation.is_polars():
            return X  # wrapping it again takes 15 µs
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


def _take(values: Any, indices: NDArray[Any]) -> Any:
    if isinstance(values, list | tuple):
        return [values[index] for index in indices]
    return values.take(indices, axis=0) if hasattr(values, "iloc") else values[indices]
