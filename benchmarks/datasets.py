"""Synthetic problems and real tables, each with a training and a test part."""

import json
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

Table = NDArray[np.float32] | pd.DataFrame


@dataclass(frozen=True)
class Dataset:
    """A float32 matrix or, if there are categories, a frame. Classes are 0, 1, 2, ..."""

    task: str  # "regression", "binary" or "multiclass"
    X: Table
    y: NDArray[Any]
    X_test: Table
    y_test: NDArray[Any]

    @property
    def n_classes(self) -> int:
        return 0 if self.task == "regression" else int(self.y.max()) + 1

    @property
    def categorical(self) -> list[int]:
        dtypes = self.X.dtypes if isinstance(self.X, pd.DataFrame) else []
        return [position for position, dtype in enumerate(dtypes) if dtype == "category"]

    def head(self, n_rows: int) -> "Dataset":
        return replace(self, X=self.X[:n_rows], y=self.y[:n_rows])

    def test_loss(self, predicted: NDArray[Any]) -> float:
        """RMSE, or the log loss of probabilities: one per class, or that of class 1."""
        predicted = np.asarray(predicted, np.float64)
        if self.task == "regression":
            return float(np.sqrt(np.mean((predicted - self.y_test) ** 2)))
        if predicted.ndim == 1:
            predicted = np.column_stack([1 - predicted, predicted])
        of_truth = predicted[np.arange(len(predicted)), self.y_test]
        return float(-np.log(np.maximum(of_truth, 1e-15)).mean())


def synthetic(task: str, n_rows: int, n_columns: int, seed: int = 0, n_classes: int = 5) -> Dataset:
    """Normal columns, up to 40 of which carry slopes, waves and products, under noise."""
    rng = np.random.default_rng(seed)
    n_all = n_rows + min(max(n_rows, 20_000), 200_000)
    X = rng.standard_normal((n_all, n_columns), np.float32)
    if task == "multiclass":
        scores = np.column_stack([_signal(X, rng) for _ in range(n_classes)])
        y = (2 * scores + rng.gumbel(size=scores.shape)).argmax(axis=1)
    elif task == "binary":
        y = (2 * _signal(X, rng) + rng.logistic(size=n_all) > 0).astype(np.int64)
    else:
        y = _signal(X, rng) + 0.5 * rng.standard_normal(n_all)
    return Dataset(task, X[:n_rows], y[:n_rows], X[n_rows:], y[n_rows:])


def _signal(X: NDArray[np.float32], rng: np.random.Generator) -> NDArray[np.float32]:
    """A random function with mean 0 and variance 1, whose columns matter less and less."""
    used = rng.permutation(X.shape[1])[:40]
    strength = 1 / np.sqrt(1 + np.arange(len(used)))
    slopes = np.zeros(X.shape[1], np.float32)
    slopes[used] = 0.5 * strength * rng.choice([-1, 1], len(used))
    signal = X @ slopes
    for rank in range(min(5, len(used) - 1)):
        first, second = X[:, used[rank]], X[:, used[rank + 1]]
        signal += np.float32(strength[rank]) * (np.sin(2 * first) + 0.5 * first * second)
    return (signal - signal.mean()) / signal.std()


def table_index(folder: Path) -> dict[str, dict[str, Any]]:
    """Each table's file, task, target, and the number columns that stand for categories."""
    return {entry["name"]: entry for entry in json.loads((folder / "index.json").read_text())}


def real_table(folder: Path, name: str, seed: int = 0, most_rows: int | None = None) -> Dataset:
    """The table's rows, shuffled and cut to `most_rows`; the last quarter is the test part."""
    entry = table_index(folder)[name]
    frame = pd.read_parquet(folder / entry["file"])
    frame = frame.iloc[np.random.default_rng(seed).permutation(len(frame))[:most_rows]]
    y = frame.pop(entry["target"]).to_numpy()
    is_classes = entry["task"] in ("binary", "multiclass")
    y = np.unique(y, return_inverse=True)[1] if is_classes else y.astype(np.float64)

    categorical = [
        column
        for column in frame
        if column in entry["categorical"] or not pd.api.types.is_numeric_dtype(frame[column])
    ]
    X = frame.astype({c: "category" if c in categorical else np.float32 for c in frame})
    X = X.reset_index(drop=True) if categorical else np.ascontiguousarray(X)
    cut = len(y) * 3 // 4
    return Dataset(
        entry["task"] if is_classes else "regression", X[:cut], y[:cut], X[cut:], y[cut:]
    )


def as_matrix(X: Table) -> NDArray[np.float32]:
    """A row-major matrix, with each category as its code."""
    if not isinstance(X, pd.DataFrame):
        return X
    codes = {c: X[c].cat.codes.where(X[c].notna()) for c in X.select_dtypes("category")}
    return np.ascontiguousarray(X.assign(**codes), np.float32)


def as_frame(X: Table, form: str) -> Any:
    """A "pandas" or "polars" frame as users have it, with float64 numbers."""
    frame = X if isinstance(X, pd.DataFrame) else pd.DataFrame(X).add_prefix("x")
    frame = frame.astype(dict.fromkeys(frame.select_dtypes("number"), np.float64))
    if form == "pandas":
        return frame
    import polars as pl

    # Its categories are text.
    texts = {c: frame[c].cat.rename_categories(str) for c in frame.select_dtypes("category")}
    return pl.from_pandas(frame.assign(**texts))
