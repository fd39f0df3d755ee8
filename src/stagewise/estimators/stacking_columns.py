"""Choosing and adding columns, in the library of the user's table."""

from collections.abc import Mapping, Sequence
from typing import Any

import narwhals as nw
import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from stagewise.data.containers import materialize


def take_columns(X: Any, positions: Sequence[int]) -> Any:
    X = materialize(X)
    if isinstance(X, Mapping):
        items = list(X.items())
        return dict(items[position] for position in positions)
    if isinstance(X, nw.DataFrame):
        return X[:, list(positions)].to_native()
    if hasattr(X, "tocsr"):
        X = X.tocsr()
    elif isinstance(X, np.ndarray) and X.dtype.names:
        return X[[X.dtype.names[position] for position in positions]]
    is_whole = list(positions) == list(range(X.shape[1]))
    return X if is_whole else getattr(X, "iloc", X)[:, list(positions)]


def beside(predictions: NDArray[np.float64], names: Sequence[str], X: Any) -> Any:
    """The predictions, followed by the columns of X."""
    X = materialize(X)
    if sparse.issparse(X):
        blocks: Any = [predictions, X]
        return sparse.hstack(blocks, format="csr")
    if isinstance(X, np.ndarray):
        return np.hstack([predictions, X if X.dtype.kind in "biuf" else X.astype(object)])
    added = dict(zip(names, predictions.T, strict=True))
    if shared := sorted(added.keys() & set(X if isinstance(X, Mapping) else X.columns)):
        raise ValueError(f"X has a column {shared[0]!r}, as the stack's predictions do. Rename it.")
    if isinstance(X, Mapping):
        return added | dict(X)
    frame = nw.from_native(X if isinstance(X, nw.DataFrame) else X.rename(columns=str))
    backend = frame.implementation
    series = [nw.new_series(name, values, backend=backend) for name, values in added.items()]
    return frame.with_columns(series).select([*added, *frame.columns]).to_native()
