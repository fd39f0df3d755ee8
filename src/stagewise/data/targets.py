"""Targets, class labels and weights."""

import datetime as dt
import re
import warnings
from dataclasses import replace
from typing import Any

import narwhals as nw
import numpy as np
from narwhals.dependencies import is_pandas_series
from numpy.typing import NDArray
from scipy import sparse

from stagewise.data.cells import Cells, Coded, Numbers, Times, find_gaps
from stagewise.data.column_records import is_json_scalar, require
from stagewise.data.columns import Column
from stagewise.data.containers import to_array
from stagewise.data.distinct import look_up
from stagewise.data.faults import Faults, faults
from stagewise.data.joining import shared
from stagewise.data.limits import MAX_CLASSES
from stagewise.data.spread import ALONE, Spread
from stagewise.data.tables import Table, naming, read_vector
from stagewise.data.values import as_level, as_number

_LABEL_DTYPE = re.compile(r"bool|u?int(8|16|32|64)|float(16|32|64)|str|object")


class ReadColumns(list[Cells]):
    """A target or weights whose cells have been read already."""


def read_numeric_target(
    y: Any, n_rows: int, *, allow_2d: bool = False, label: str = "y", spread: Spread = ALONE
) -> NDArray[np.float64]:
    """Finite numbers, one per row; a matrix if `allow_2d` and y has several columns."""
    columns = [finite_numbers(own, label, spread) for own in _read(y, n_rows, label, allow_2d)]
    return np.ascontiguousarray(columns[0]) if len(columns) == 1 else np.column_stack(columns)


def read_weights(
    weights: Any, n_rows: int, *, label: str = "sample_weight", spread: Spread = ALONE
) -> NDArray[np.float64] | None:
    if weights is None:
        return None
    if isinstance(weights, int | float | np.number):
        weights = np.full(n_rows, weights)
    values = read_numeric_target(weights, n_rows, label=label, spread=spread)
    if rows := faults(values < 0, spread):
        raise ValueError(f"{label} is negative in {rows}. Weights must be zero or more.")
    if not spread.max(values.any()):
        raise ValueError(f"Every weight in {label} is zero. Give some rows a positive weight.")
    return values


def finite_numbers(cells: Cells, label: str, spread: Spread = ALONE) -> NDArray[np.float64]:
    if isinstance(cells, Times):
        raise ValueError(f"{label} holds dates or durations. Convert it to numbers, such as days.")
    if isinstance(cells, Coded):
        numbers = [as_number(value) for value in cells.values]
        if words := _rows_of(cells, np.array([number is None for number in numbers]), spread):
            raise ValueError(
                f"{label} must hold numbers, but holds values such as {words.example!r} in "
                f"{words}. Correct those cells"
                + (", or use a classifier if they are classes." if label == "y" else ".")
            )
        values = look_up(np.array(numbers, np.float64), cells.codes)
    else:
        values = cells.values.astype(np.float64, copy=False)
        if cells.gaps is not None:
            values[cells.gaps] = np.nan
    _refuse_missing(label, ~np.isfinite(values), spread)
    return values


def _rows_of(cells: Coded, is_bad: NDArray[np.bool_], spread: Spread) -> Faults | None:
    """The rows that hold any of some values."""
    return faults(look_up(is_bad, cells.codes), spread, lambda row: cells.values[cells.codes[row]])


class Classes:
    """The labels of a classifier, sorted. A label's code is its position in `values`."""

    def __init__(self, values: NDArray[Any]) -> None:
        self.values = values

    def __len__(self) -> int:
        return len(self.values)

    @classmethod
    def learn(
        cls, y: Any, n_rows: int, spread: Spread = ALONE
    ) -> tuple["Classes", NDArray[np.float64]]:
        (original,) = _read(y, n_rows, "y")
        cells = _labels(original, "y", spread)
        used = np.flatnonzero(cells.counts())
        labels: list[Any] = [cells.values[position] for position in used.tolist()]
        distinct = set(labels)
        _check_labels(distinct, spread.count(n_rows), declared=cells.declared == "category")
        ordered = sorted(distinct)
        dtype = original.values.dtype if isinstance(original, Numbers) else None
        fixed_width = type(y) in (list, tuple) or (isinstance(y, np.ndarray) and y.dtype != object)
        if isinstance(ordered[0], str) and not fixed_width:
            dtype = np.dtype(object)
        rank = {label: code for code, label in enumerate(ordered)}
        codes = np.zeros(len(cells.values))
        codes[used] = [rank[label] for label in labels]
        return cls(np.array(ordered, dtype)), look_up(codes, cells.codes)

    def encode(
        self, y: Any, n_rows: int | None = None, label: str = "y_val", spread: Spread = ALONE
    ) -> NDArray[Any]:
        """The codes of labels that were all seen at fit, as float64."""
        cells = _labels(_read(y, n_rows, label)[0], label, spread)
        known = Column(label, "category", tuple(self.values.tolist()))
        codes = np.array([*map(known.code, cells.values)], np.float64)
        if unseen := _rows_of(cells, np.isnan(codes), spread):
            raise ValueError(
                f"{label} has labels that the model was not fitted on, such as "
                f"{unseen.example!r}, in {unseen}. "
                "Drop those rows, or add their classes to the training rows."
            )
        return look_up(codes, cells.codes)

    def to_dict(self) -> dict[str, Any]:
        dtype = "str" if self.values.dtype.kind == "U" else self.values.dtype.name
        return {"dtype": dtype, "values": self.values.tolist()}

    @classmethod
    def from_dict(cls, record: Any) -> "Classes":
        fault = "classes are malformed"
        require(isinstance(record, dict) and set(record) == {"dtype", "values"}, fault)
        dtype, labels = record["dtype"], record["values"]
        require(isinstance(dtype, str) and _LABEL_DTYPE.fullmatch(dtype), fault)
        require(isinstance(labels, list) and all(map(is_json_scalar, labels)), fault)
        require(2 <= len(set(labels)) == len(labels) <= MAX_CLASSES, fault)
        try:
            with np.errstate(over="ignore"):
                values = np.array(labels, dtype)
        except (ValueError, OverflowError):
            raise ValueError(f"The model's {fault}.") from None
        require(values.tolist() == labels, fault)
        return cls(values)


def _labels(cells: Cells, label: str, spread: Spread) -> Coded:
    if isinstance(cells, Numbers) and cells.values.dtype.kind == "f":
        finite_numbers(cells, label, spread)
    else:
        _refuse_missing(label, find_gaps(cells), spread)
    cells = shared(cells, spread)
    values: list[Any] = [
        as_level(v) if isinstance(v, dt.date | dt.time) else v for v in cells.values
    ]
    return replace(cells, values=values)


def _check_labels(labels: set[Any], n_rows: int, declared: bool) -> None:
    numbers = [label for label in labels if isinstance(label, int | float)]
    if len(numbers) < len(labels) and not all(isinstance(label, str) for label in labels):
        kinds = sorted({type(label).__name__ for label in labels})
        raise ValueError(f"Unknown label type: y holds {' and '.join(kinds)}. Convert it to text.")
    advice = "Use a regressor to predict a quantity, or convert y to text if these are classes."
    fractions = [number for number in numbers if number % 1]
    if fractions and not declared:
        raise ValueError(f"y is continuous, with values such as {min(fractions):g}. {advice}")
    if len(labels) > MAX_CLASSES:
        raise ValueError(
            f"y has {len(labels):,} classes, and the limit is {MAX_CLASSES:,}. "
            "Use a regressor if it is a continuous quantity, or merge its rare classes."
        )
    if not declared and len(numbers) > max(50, n_rows // 3):
        raise ValueError(
            f"y looks continuous, with {len(labels):,} values in {n_rows:,} rows. {advice}"
        )
    if len(labels) < 2:
        raise ValueError(
            f"y has only one class, {next(iter(labels), None)!r}, in all its {n_rows:,} rows. "
            "A classifier needs at least two."
        )


def _refuse_missing(label: str, bad: NDArray[np.bool_], spread: Spread) -> None:
    if rows := faults(bad, spread):
        raise ValueError(
            f"{label} is missing (NaN) or infinite in {rows}. Fill or drop those rows."
        )


def _read(y: Any, n_rows: int | None, label: str, allow_2d: bool = False) -> list[Cells]:
    if y is None:
        raise ValueError(f"Fitting requires y to be passed, but the target {label} is None.")
    columns = y if isinstance(y, ReadColumns) else read_columns(y, n_rows, label, not allow_2d)
    if len(columns) != 1 and not (allow_2d and columns):
        raise ValueError(f"{label} should be a 1d array, but it has {len(columns)} columns.")
    return columns


def read_columns(y: Any, n_rows: int | None, label: str, is_vector: bool = False) -> list[Cells]:
    if sparse.issparse(y):
        raise TypeError(f"{label} is sparse. Pass {label}.toarray().")
    is_plain = isinstance(y, np.ndarray) or is_pandas_series(y)
    if not is_plain and isinstance(
        nw.from_native(y, pass_through=True), nw.DataFrame | nw.LazyFrame
    ):
        table: Table | None = Table(y)
    else:
        if not hasattr(y, "to_numpy"):
            y = to_array(y, label)
        if getattr(y, "ndim", 1) not in (1, 2):
            raise ValueError(f"{label} should be a 1d array, but its shape is {y.shape}.")
        table = Table(y) if getattr(y, "ndim", 1) == 2 else None
    found = table.n_rows if table else len(y)
    if n_rows is not None and found != n_rows:
        raise ValueError(f"X has {n_rows:,} rows, but {label} has {found:,}. They must be equal.")
    if table is None:
        with naming(label):
            return [read_vector(y)]
    if is_vector and table.n_columns == 1 and label == "y":
        from sklearn.exceptions import DataConversionWarning

        message = "A column-vector y was passed when a 1d array was expected. It is read as one."
        warnings.warn(message, DataConversionWarning, stacklevel=5)
    return [table.cells(position) for position in range(table.n_columns)]
