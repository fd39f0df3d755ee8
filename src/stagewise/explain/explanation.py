"""SHAP values in the user's own columns."""

import datetime as dt
import math
import weakref
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stagewise.data.columns import Column
from stagewise.data.containers import count_rows, materialize
from stagewise.explain.tour import Tour
from stagewise.explain.tree_shap import EDGE_NANOSECONDS, TreeShap
from stagewise.extras import needs_extra
from stagewise.model.inspection import to_frame
from stagewise.model.model import Model

# Python notices Ctrl-C only between calls of a kernel.
_CALL_NANOSECONDS = 5e8
_explainers: "weakref.WeakKeyDictionary[Model, TreeShap]" = weakref.WeakKeyDictionary()


@dataclass(frozen=True, eq=False)
class Explanation:
    """A row's `values`, summed over the columns, plus its `base_values`, are its raw score.

    With several outputs or more than two classes, both have a last axis for those.
    """

    values: NDArray[np.float64]  # (rows, columns)
    base_values: NDArray[np.float64]  # (rows,): the mean raw score over the training rows
    feature_names: list[str]
    data: NDArray[np.float64] = field(repr=False)  # the cells as numbers: codes, epoch seconds
    columns: list[Column] = field(repr=False)
    classes: NDArray[Any] | None = field(repr=False)  # if the outputs are classes

    def top(self, k: int = 5) -> Any:
        """A frame of each row's k largest contributions, of either sign, largest first.

        With a score per class, it explains each row's predicted class.
        """
        if not isinstance(k, int | np.integer) or k < 1:
            raise ValueError(f"k must be a whole number of columns, 1 or more, not {k!r}.")
        values = np.atleast_3d(self.values)
        rows, outputs = np.indices(values.shape[::2]).reshape(2, -1)
        if self.classes is not None:
            rows, outputs = np.arange(len(values)), (values.sum(1) + self.base_values).argmax(1)
        chosen = values[rows, :, outputs]
        order = np.argsort(-np.abs(chosen), axis=1, kind="stable")[:, :k]
        k = order.shape[1]
        rows, outputs, columns = rows.repeat(k), outputs.repeat(k), order.ravel()
        table: dict[str, Any] = {"row": rows}
        if self.classes is not None:
            table["class"] = self.classes[outputs].tolist()
        elif self.values.ndim == 3:
            table["output"] = outputs
        table["rank"] = np.tile(np.arange(1, k + 1), len(order))
        table["feature"] = [self.feature_names[column] for column in columns.tolist()]
        table["value"] = [*map(self.cell_text, rows.tolist(), columns.tolist())]
        table["contribution"] = values[rows, columns, outputs]
        return to_frame(table)

    def cell_text(self, row: int, position: int) -> str:
        """A cell as the model read it, so that an unseen level is missing."""
        column, number = self.columns[position], float(self.data[row, position])
        if math.isnan(number):
            return "(missing)"
        if column.kind == "category":
            return str(column.levels[int(number)])
        if column.kind == "datetime":
            moment = np.datetime_as_string(np.datetime64(round(number), "s"))
            return f"{moment}Z" if column.zone else str(moment).removesuffix("T00:00:00")
        if column.kind in ("duration", "time"):
            return "-" * (number < 0) + str(dt.timedelta(seconds=abs(number)))
        return (
            f"{number + column.origin:.7g}"
            if number % 1 or abs(number) > 2**63
            else str(int(number) + column.origin)
        )

    def to_shap(self) -> Any:
        """The same as a `shap.Explanation`, for that package's plots."""
        with needs_extra("shap"):
            import shap

        shown = self.data.astype(object)
        for position, column in enumerate(self.columns):
            if column.kind not in ("number", "ignored"):
                shown[:, position] = [self.cell_text(row, position) for row in range(len(shown))]
        return shap.Explanation(
            self.values,
            base_values=self.base_values,
            data=self.data,
            display_data=shown,
            feature_names=self.feature_names,
            output_names=None if self.classes is None else [*map(str, self.classes)],
        )


def explain(model: Model, X: Any, n_threads: int = 1) -> Explanation:
    if model not in _explainers:
        _explainers[model] = TreeShap(Tour(model.trees, model.predictor.paths), model.column_shares)
    explainer, schema, X = _explainers[model], model.schema, materialize(X)
    n_rows, n_outputs = count_rows(X), model.trees.n_outputs
    values = np.zeros((n_rows, schema.n_columns, n_outputs))
    data = np.full((n_rows, schema.n_columns), np.nan)
    positions, first_features = schema.first_features
    row_cost = (2 * model.trees.value.size + 1) * EDGE_NANOSECONDS
    step = max(256, int(_CALL_NANOSECONDS / row_cost)) * n_threads

    def explain_batch(batch: Any, rows: slice) -> None:
        features = model.features(batch).dense()
        for start in range(0, features.n_rows, step):
            some = slice(start, start + step)
            explainer.add_values(features.take(some), values[rows][some], n_threads)
        data[rows, positions] = np.hstack(features.blocks)[:, first_features]
        for position, shift in model.shifts(batch).items():
            values[rows, position] += shift[:, None]
            data[rows, position] = np.exp(shift) if position == model.exposure_column else shift

    model.in_batches(X, explain_batch)
    base_values = explainer.tour.expected[None].repeat(n_rows, axis=0)
    if n_outputs == 1:
        values, base_values = values[:, :, 0], base_values[:, 0]
    classes = model.classes.values if model.classes and n_outputs > 1 else None
    names = [column.name for column in schema.columns]
    return Explanation(values, base_values, names, data, schema.columns, classes)
