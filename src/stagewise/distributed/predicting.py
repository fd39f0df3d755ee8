"""Predictions for a Dask collection, as a lazy one with the same partitions."""

import math
from collections.abc import Callable
from typing import Any

import dask
import numpy as np
from numpy.typing import NDArray

from stagewise.distributed.pairing import check_paired, check_traceable, measure
from stagewise.distributed.tables import by_kind, check_dimensions, is_array, with_whole_rows

Predict = Callable[[Any], NDArray[Any]]


def predict_lazily(predict: Predict, X: Any, columns: list[Any] | None) -> Any:
    """An array for an array. A frame gives a series, or a frame of `columns`, with its index.

    Predicting no rows shows the result's shape, and a wrong column before any task runs.
    """
    check_dimensions(X, "X", (2,))
    shared = dask.delayed(_SharedModel(predict), traverse=False)
    if not is_array(X):
        meta = _for_partition(X._meta, _SharedModel(predict), columns)
        return X.map_partitions(_for_partition, shared, columns, meta=meta, enforce_metadata=False)
    import dask.array as da

    empty = predict(np.empty((0, X.shape[1]), X.dtype))
    sizes = dict(zip("kl", empty.shape[1:], strict=False))
    inputs = (with_whole_rows(X), "ij", shared, None)
    return da.blockwise(
        _for_block, ["i", *sizes], *inputs, new_axes=sizes, concatenate=True, meta=empty
    )


def computed(predicted: Any, y: Any, weight: Any) -> list[Any]:
    values = [predicted, y, weight]
    check_traceable(predicted, y, ("X", "y"))
    check_traceable(predicted, weight, ("X", "sample_weight"))
    for own in by_kind(values):
        for at, value in zip(own, dask.compute(*own.values()), strict=True):
            values[at] = value
    for value, label in zip(values[1:], ("y", "sample_weight"), strict=True):
        if not (value is None or np.isscalar(value)):
            check_paired([measure(values[0])], [measure(value)], ("X", label))
    return values


class _SharedModel:
    """As data, the model stands once in the graph. As a function, it would in every task."""

    def __init__(self, predict: Predict) -> None:
        self.predict = predict


def _for_block(block: Any, shared: _SharedModel) -> NDArray[Any]:
    return shared.predict(block)


def _for_partition(partition: Any, shared: _SharedModel, columns: list[Any] | None) -> Any:
    import pandas as pd

    values = shared.predict(partition)
    if values.ndim == 1:
        return pd.Series(values, partition.index)
    flat = values.reshape(len(values), math.prod(values.shape[1:]))
    return pd.DataFrame(flat, partition.index, columns)
