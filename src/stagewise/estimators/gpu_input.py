"""Arrays that already lie on a GPU, as the input of a fit."""

from dataclasses import replace
from typing import Any

import numpy as np

from stagewise.data.schema import Schema
from stagewise.estimators.problem import Problem, read_problem
from stagewise.losses.base import Task
from stagewise.model.model import Model


def _is_on_gpu(array: Any) -> bool:
    return hasattr(array, "__cuda_array_interface__")


def read_any_problem(
    train: tuple[Any, ...],
    validation: tuple[Any, ...],
    chosen: dict[str, Any],
    task: Task,
    earlier: Model | None,
) -> Problem:
    """`read_problem`, where any of the arrays may lie on a GPU. Such an X stays there."""
    if not any(map(_is_on_gpu, train + validation)):
        return read_problem(train, validation, chosen, task, earlier)
    if chosen.get("device") != "cuda":
        raise ValueError("The data lies on a GPU. Set device='cuda', or copy it to the host.")
    from stagewise.cuda.arrays import GpuArray, GpuFeatures, gpu_matrix

    X, X_val = train[0], validation[0]
    if X_val is not None and _is_on_gpu(X) != _is_on_gpu(X_val):
        raise ValueError("Only one of X and X_val lies on the GPU. Move the other there too.")
    labels = ("y", "sample_weight", "y_val", "sample_weight_val")
    y, weight, y_val, weight_val = (
        GpuArray.of(array, label).to_host() if _is_on_gpu(array) else array
        for array, label in zip(train[1:] + validation[1:], labels, strict=True)
    )
    if not _is_on_gpu(X):
        return read_problem((X, y, weight), (X_val, y_val, weight_val), chosen, task, earlier)
    for name, value in chosen.items():
        reads_columns = name == "categorical_features" or name.endswith("_column")
        if reads_columns or (name in ("warm_start", "feature_crosses") and value):
            raise ValueError(f"{name} needs X on the host. Copy it there, and keep device='cuda'.")
    matrix = gpu_matrix(X, "X", None)
    held_matrix = None if X_val is None else gpu_matrix(X_val, "X_val", matrix.shape[1])
    schema = Schema(matrix.shape[1], None, False, {})

    # A column of row numbers stands in for each matrix, and shows which rows are kept.
    def row_numbers(own: GpuArray | None) -> Any:
        return None if own is None else np.arange(own.shape[0], dtype=np.float64)[:, None]

    def on_gpu(dataset: Any, own: GpuArray | None) -> Any:
        if own is None:
            return None
        is_whole = len(dataset) == own.shape[0]
        rows = None if is_whole else dataset.features.column(0).astype(np.int32)
        return replace(dataset, features=GpuFeatures(own, rows), n_levels=schema.n_levels)

    problem = read_problem(
        (row_numbers(matrix), y, weight),
        (row_numbers(held_matrix), y_val, weight_val),
        chosen,
        task,
        earlier,
    )
    data, held = on_gpu(problem.train, matrix), on_gpu(problem.validation, held_matrix)
    return replace(problem, schema=schema, train=data, validation=held)
