"""The synthetic tables of the matrix: five kinds of columns, and one kind of target."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.random import Generator
from numpy.typing import NDArray
from scipy import sparse

from benchmarks.datasets import Dataset

Column = NDArray[np.float32]
_MOST_DRIVERS = 24
_TERMS = 30


def generate(kind: str, n_rows: int, n_columns: int, n_classes: int, seed: int) -> Dataset:
    """A kind of `KINDS` gives the table, and the quantities behind it that drive the target."""
    rng = np.random.default_rng([seed, n_rows, n_columns])
    n_all = n_rows + min(max(n_rows // 2, 10_000), 150_000)
    X, drivers = KINDS[kind](rng, n_all, n_columns)
    if n_classes:
        scores = [1.7 * _signal(drivers, rng) + rng.gumbel(size=n_all) for _ in range(n_classes)]
        y = np.argmax(scores, axis=0)
    else:
        y = 40 + 9 * _signal(drivers, rng) + 4 * rng.standard_t(7, n_all)
    task = {0: "regression", 2: "binary"}.get(n_classes, "multiclass")
    return Dataset(task, X[:n_rows], y[:n_rows], X[n_rows:], y[n_rows:])


def _signal(drivers: list[Column], rng: Generator) -> Column:
    """Smooth steps, hinges, and rules of three conditions, each weaker than the one before."""
    signal = np.zeros_like(drivers[0])
    for term in range(_TERMS):
        a, b, c = (drivers[pick] for pick in rng.integers(len(drivers), size=3))
        cuts = rng.normal(0, 0.6, 3).astype(np.float32)
        if term % 3 == 0:
            effect = np.tanh(a - cuts[0])
        elif term % 3 == 1:
            effect = np.maximum(a - cuts[0], 0) * (b < cuts[1])
        else:
            effect = 2 * ((a > cuts[0]) & (b < cuts[1]) & (c > cuts[2])).astype(np.float32)
        signal += effect * np.float32(rng.choice([-1, 1]) * 0.93**term)
    return _standard(signal)


def _standard(values: Column) -> Column:
    return (values - values.mean()) / values.std()


def _latent(rng: Generator, n_rows: int, n_columns: int) -> tuple[NDArray[Any], list[Column]]:
    """Normal columns, as rows of a matrix, each correlated with the one before; and a few."""
    columns = rng.standard_normal((n_columns, n_rows), np.float32)
    for position, kept in enumerate(rng.uniform(0, 0.7, n_columns - 1).tolist(), 1):
        columns[position] *= (1 - kept**2) ** 0.5
        columns[position] += kept * columns[position - 1]
    return columns, list(columns[rng.permutation(n_columns)[:_MOST_DRIVERS]])


def _continuous(rng: Generator, n_rows: int, n_columns: int) -> tuple[Any, list[Column]]:
    """Normal, skewed, bounded and heavy-tailed columns."""
    columns, drivers = _latent(rng, n_rows, n_columns)
    for start, shape in enumerate([np.exp, np.tanh, np.sinh], 1):
        columns[start::4] = shape(columns[start::4])
    return np.ascontiguousarray(columns.T), drivers


def _few_valued(rng: Generator, n_rows: int, n_columns: int) -> tuple[Any, list[Column]]:
    """Flags, ratings and counts of 2 to 23 unequally frequent values."""
    columns, drivers = _latent(rng, n_rows, n_columns)
    for column, n_values in zip(
        columns, rng.choice([2, 2, 3, 5, 7, 11, 23], n_columns), strict=True
    ):
        column[:] = np.searchsorted(np.sort(rng.normal(0.3, 0.9, n_values - 1)), column)
    return np.ascontiguousarray(columns.T), drivers


def _gappy(rng: Generator, n_rows: int, n_columns: int) -> tuple[Any, list[Column]]:
    """Continuous columns that each lack 2 to 70% of their values."""
    X, drivers = _continuous(rng, n_rows, n_columns)
    X[rng.random(X.shape, np.float32) < 0.02 + 0.68 * rng.random(n_columns) ** 2] = np.nan
    return X, drivers


def _categorical(rng: Generator, n_rows: int, n_columns: int) -> tuple[Any, list[Column]]:
    """Two columns of three are text, with 3 to 230 unequally frequent levels."""
    numbers, _ = _latent(rng, n_rows, n_columns)
    columns: dict[str, Any] = {f"x{position}": own for position, own in enumerate(numbers)}
    effects = list(numbers)
    for position in range(n_columns):
        if position % 3:
            n_levels = rng.choice([3, 6, 13, 29, 71, 230])
            codes = (n_levels * rng.random(n_rows) ** 2.5).astype(np.int32)
            levels = [f"level {code}" for code in rng.permutation(n_levels)]
            columns[f"x{position}"] = pd.Categorical.from_codes(codes, levels)
            effects[position] = _standard(rng.standard_normal(n_levels, np.float32)[codes])
    return pd.DataFrame(columns), effects[:_MOST_DRIVERS]


def _sparse(rng: Generator, n_rows: int, n_columns: int) -> tuple[Any, list[Column]]:
    """One cell in 70 has a value. Columns are unequally full, and hold counts or amounts."""
    n_entries = n_rows * n_columns // 70
    ranks = (n_columns * rng.random(n_entries) ** 2).astype(np.int32)
    values = np.where(ranks % 2, rng.geometric(0.6, n_entries), rng.gamma(2, 1, n_entries))
    places = rng.integers(n_rows, size=n_entries), rng.permutation(n_columns)[ranks]
    X = sparse.csr_matrix((values, places), (n_rows, n_columns), np.float32)
    loadings = rng.normal(size=(6, n_columns)) * (rng.random((6, n_columns)) < 0.15)
    return X, [_standard(X @ own.astype(np.float32)) for own in loadings]


KINDS = {
    "continuous": _continuous,
    "few_valued": _few_valued,
    "gappy": _gappy,
    "categorical": _categorical,
    "sparse": _sparse,
}
