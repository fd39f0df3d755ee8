"""Single columns of X that have a role in a fit: exposure, offset, group and time."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stagewise.data.cells import Coded, find_gaps
from stagewise.data.columns import Column
from stagewise.data.faults import faults
from stagewise.data.inference import learn_column
from stagewise.data.names import ColumnKey
from stagewise.data.tables import Table, as_table
from stagewise.data.targets import finite_numbers
from stagewise.data.values import as_level


def column_values(X: Any, key: ColumnKey) -> NDArray[np.float64]:
    """An exposure or offset: finite numbers."""
    table, position = _find(X, key)
    return finite_numbers(table.cells(position), table.label(position), table.spread)


def column_order(X: Any, key: ColumnKey) -> NDArray[np.float64]:
    """A time column of numbers or dates, as numbers that sort as it does."""
    table, position = _find(X, key)
    cells = table.outline(position)
    if isinstance(cells, Coded):
        cells = replace(cells, declared="untyped")
    column, features = learn_column(str(key), cells)
    if column.kind == "category":
        raise ValueError(
            f"{table.label(position)} gives the order in time, so it must hold dates or numbers."
        )
    if not (table.is_in_memory or isinstance(cells, Coded)):
        features = replace(column, parts=()).encode(table.cells(position))
    _refuse_gaps(table, position, np.isnan(features[0]))
    return features[0].astype(np.float64, copy=False)


def column_groups(X: Any, key: ColumnKey) -> NDArray[np.intp]:
    """A group column as codes 0, 1, 2, ..., the same in any row order and table library."""
    table, position = _find(X, key)
    cells = table.coded(position)
    _refuse_gaps(table, position, find_gaps(cells))
    used = np.flatnonzero(cells.counts())
    spelt = [str(as_level(cells.values[at])) for at in used.tolist()]
    rank = Column(str(key), "category", tuple(sorted(set(spelt)))).codes
    codes = np.zeros(len(cells.values), np.intp)
    codes[used] = [rank[text] for text in spelt]
    return codes[cells.codes]


def _find(X: Any, key: ColumnKey) -> tuple[Table, int]:
    table = as_table(X)
    return table, table.position(key)


def _refuse_gaps(table: Table, position: int, gaps: NDArray[np.bool_]) -> None:
    if rows := faults(gaps, table.spread):
        raise ValueError(f"{table.label(position)} is missing in {rows}. Fill or drop those rows.")
