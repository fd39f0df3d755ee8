"""All that is needed to go from a user's table to predictions."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from stagewise.data.columns import Column
from stagewise.data.containers import count_rows, materialize
from stagewise.data.crosses import Crosses
from stagewise.data.features import Features
from stagewise.data.schema import Schema
from stagewise.data.shifts import read_shifts
from stagewise.data.target_statistics import TargetStatistics
from stagewise.data.targets import Classes
from stagewise.model.conditions import BLOCK_ROWS
from stagewise.model.links import CLASS_LINKS, LINKS, TWO_CLASS_LINKS
from stagewise.model.predictor import Predictor
from stagewise.model.trees import LEAF, Trees
from stagewise.runtime.threads import thread_count

# A table becomes features in batches of this many cells, so that memory does not grow with it.
_BATCH_CELLS = 1 << 22
_FLOATS = frozenset({np.dtype(np.float32), np.dtype(np.float64)})
_MAPPINGS = (dict, Mapping)  # the first is much quicker to check


@dataclass(frozen=True, eq=False)
class Model:
    """The trees' features are the schema's, then their crosses, then the target statistics.

    Offset and exposure are positions of columns in the schema. A Model is validated when it is
    made, and never changes: use `dataclasses.replace`.
    """

    schema: Schema
    trees: Trees
    link: str
    classes: Classes | None = None
    statistics: TargetStatistics | None = None
    offset_column: int | None = None
    exposure_column: int | None = None
    crosses: Crosses = field(default_factory=Crosses)
    absent_is_gap: bool = False  # in a sparse matrix, as XGBoost has it

    def __post_init__(self) -> None:
        kinds = {"schema": Schema, "trees": Trees, "link": str, "classes": Classes | None}
        for name, kind in (kinds | {"crosses": Crosses, "absent_is_gap": bool}).items():
            if not isinstance(getattr(self, name), kind):
                raise ValueError(f"The model's {name} is of the wrong kind.")
        self.crosses.validate(self.schema.n_levels)
        if self.link not in LINKS:
            raise ValueError(f"The model's link {self.link!r} is not one of {', '.join(LINKS)}.")
        n_outputs = self.predictor.trees.n_outputs
        if self.classes is None:
            fits = self.link not in CLASS_LINKS
        elif self.link in TWO_CLASS_LINKS:
            fits = (len(self.classes), n_outputs) == (2, 1)
        else:
            fits = self.link in CLASS_LINKS and len(self.classes) == n_outputs
        if not fits:
            raise ValueError("The model's link, classes and outputs do not match.")
        for role in (self.offset_column, self.exposure_column):
            if role is not None and not (type(role) is int and 0 <= role < self.schema.n_columns):
                raise ValueError("The model's offset or exposure is not one of its columns.")

    def parts(self) -> dict[str, Any]:
        return {own.name: getattr(self, own.name) for own in fields(self)}

    def __reduce__(self) -> tuple[Any, ...]:
        return Model, tuple(self.parts().values())

    @cached_property
    def predictor(self) -> Predictor:
        return Predictor(self.trees, self.n_features)

    @cached_property
    def _derived(self) -> list[Crosses | TargetStatistics]:
        return [own for own in (self.crosses, self.statistics) if own and own.n_features]

    @cached_property
    def n_features(self) -> int:
        return self.schema.n_features + sum(own.n_features for own in self._derived)

    @cached_property
    def feature_names(self) -> list[str]:
        own = self.schema.feature_names
        return own + [name for derived in self._derived for name in derived.feature_names(own)]

    @cached_property
    def column_shares(self) -> sparse.csr_array:
        """Of shape (features, user's columns): a feature counts equally for each of its sources."""
        n_own = self.schema.n_features
        sources = [own for derived in self._derived for own in derived.sources]
        counts = np.array([*map(len, sources)], np.int64)
        counts = np.concatenate([np.ones(n_own, np.int64), counts])
        columns = self.schema.feature_sources[np.concatenate([np.arange(n_own), *sources])]
        return sparse.csr_array(
            (np.repeat(1 / counts, counts), columns, np.append(0, np.cumsum(counts))),
            shape=(self.n_features, self.schema.n_columns),
        )

    def features(self, X: Any) -> Features:
        if self._is_plain(X):
            return Features([X], len(X))
        if self.absent_is_gap and sparse.issparse(X):
            X = _with_gaps(X)
        # A fault is found again below, where its row is named.
        with suppress(TypeError, ValueError, OverflowError):
            if rows := self.schema.few_rows(X):
                return Features([np.array([*map(self._row_features, rows)])], len(rows))
        features = self.schema.transform(X)
        added = [block for derived in self._derived for block in derived.transform(features)]
        return Features(features.blocks + added, features.n_rows) if added else features

    def predict_raw(self, X: Any, n_jobs: int | None = 1) -> NDArray[np.float64]:
        """Of shape (rows, outputs)."""
        if self._is_plain(X) and len(X) <= self.predictor.most_short_rows:
            return self.predictor.short_scores(X)
        X, n_threads = materialize(X), thread_count(n_jobs)
        scores = np.empty((count_rows(X), self.trees.n_outputs))

        def predict(batch: Any, rows: slice) -> None:
            self.predictor.write_scores(self.features(batch), scores[rows], n_threads)
            for shift in self.shifts(batch).values():
                scores[rows] += shift[:, None]

        self.in_batches(X, predict, reads_entries=True)
        return scores

    def _is_plain(self, X: Any) -> bool:
        """Whether X is a matrix of floats that is all that the raw scores need."""
        return type(X) is np.ndarray and X.shape[1:] == self._plain_row and X.dtype in _FLOATS

    @cached_property
    def _plain_row(self) -> tuple[int] | None:
        has_shifts = self.offset_column is not None or self.exposure_column is not None
        return None if self.schema.special or self._derived or has_shifts else (self.n_features,)

    def predict_row(self, row: Mapping[Any, Any]) -> NDArray[np.float64]:
        """The raw scores of one row, of shape (1, outputs)."""
        if not isinstance(row, _MAPPINGS):
            raise TypeError(f"A row is a dict from column to value, not a {type(row).__name__}.")
        scores = self.predictor.short_scores(self._row_features(row)[None])
        if self.offset_column is not None:
            scores += self._role_value(row, self.offset_column, -math.inf)
        if self.exposure_column is not None:
            scores += np.log(self._role_value(row, self.exposure_column, 0))
        return scores

    def _row_features(self, row: Mapping[Any, Any]) -> NDArray[np.float64]:
        features = np.empty(self.n_features)
        self.schema.transform_row(row, features)
        if self.crosses.n_features:
            self.crosses.transform_row(features, self.schema.n_features)
        if self.statistics is not None:
            self.statistics.transform_row(features)
        return features

    def _role_value(self, row: Mapping[Any, Any], position: int, above: float) -> float:
        name = self.schema.name(position)
        cell = row.get(name if name in row else position)
        (value,) = Column(name).encode_one(cell)
        if not above < value < math.inf:
            wanted = "positive" if above == 0 else "finite"
            raise ValueError(f"The row needs a {wanted} number for {name!r}, and has {cell!r}.")
        return value

    def staged_raw(self, X: Any, n_threads: int = 1) -> Iterator[NDArray[np.float64]]:
        """The raw scores after each round."""
        shifts = self.shifts(X)
        for scores in self.predictor.staged_scores(self.features(X), n_threads):
            for shift in shifts.values():
                scores += shift[:, None]
            yield scores

    def apply(self, X: Any, n_threads: int = 1) -> NDArray[np.int32]:
        """The leaf of each row in each tree, as a node number within that tree."""
        X = materialize(X)
        leaves = np.empty((count_rows(X), self.trees.n_trees), np.int32)

        def find(batch: Any, rows: slice) -> None:
            found = self.predictor.leaves(self.features(batch), n_threads)
            self._leaf_nodes.take(found, out=leaves[rows], mode="clip")  # which is unbuffered

        self.in_batches(X, find, reads_entries=True)
        return leaves

    @cached_property
    def _leaf_nodes(self) -> NDArray[np.int32]:
        trees = self.trees
        roots = np.repeat(trees.tree_start[:-1], np.diff(trees.leaf_start()))
        return (np.flatnonzero(trees.feature == LEAF) - roots).astype(np.int32)

    def linked(self, raw: NDArray[np.float64]) -> NDArray[np.float64]:
        """Predictions, or a probability for each class."""
        return LINKS[self.link](raw)

    def shifts(self, X: Any) -> dict[int, NDArray[np.float64]]:
        """What the offset and the exposure add to the raw score, by their columns' positions."""
        return read_shifts(X, self.schema, self.offset_column, self.exposure_column)

    def in_batches(
        self, X: Any, use: Callable[[Any, slice], None], reads_entries: bool = False
    ) -> None:
        """Call `use(batch, rows)` for consecutive batches of a materialized table.

        If `use` reads only the entries of a sparse table, the batches are sized by those.
        """
        n_rows, row_cells = count_rows(X), self.n_features
        block_rows = 1 if self.absent_is_gap and hasattr(X, "tocsr") else BLOCK_ROWS
        if reads_entries and hasattr(X, "tocsr") and not self.absent_is_gap:
            row_cells = 1 + X.nnz // max(n_rows, 1)
        elif self._reads_in_place(X):
            row_cells = 1 + row_cells // 8  # batches then only let Ctrl-C in; each starts threads
        step = max(1, _BATCH_CELLS // row_cells // block_rows) * block_rows
        if n_rows <= step:
            use(X, slice(0, n_rows))
            return
        if hasattr(X, "tocsr"):
            X = X.tocsr()
        for start in range(0, n_rows, step):
            rows = slice(start, start + step)
            try:
                use(_slice_rows(X, rows), rows)
            except ValueError as error:
                if start == 0:
                    raise
                raise ValueError(f"Counting rows from row {start:,} of X: {error}") from error

    def _reads_in_place(self, X: Any) -> bool:
        is_floats = isinstance(X, np.ndarray) and X.dtype in _FLOATS
        return is_floats and not self.schema.special and self.statistics is None


def _with_gaps(X: Any) -> NDArray[Any]:
    entries = sparse.coo_array(X, copy=True)
    entries.sum_duplicates()
    cells = np.full(X.shape, np.nan, np.result_type(X.dtype, np.float32))
    cells[entries.coords] = entries.data
    return cells


def _slice_rows(X: Any, rows: slice) -> Any:
    if isinstance(X, Mapping):
        return {name: _slice_rows(column, rows) for name, column in X.items()}
    return getattr(X, "iloc", X)[rows]
