"""A last row that adds up the others, as spreadsheets have it."""

import math
import re
from collections.abc import Iterable

import polars as pl


def refuse_totals(cells: pl.DataFrame, columns: Iterable[pl.Series]) -> None:
    """`cells` end with the file's last row, and `columns` are read only if it has such a label."""
    row, *last = cells.row(-1)
    if not any(re.fullmatch(r"(?i)\s*((grand )?totals?|sum):?\s*", cell or "") for cell in last):
        return
    for column in (own for own in columns if own.dtype.is_numeric()):
        total, above = column[-1], column.head(-1).cast(pl.Float64)
        if total and above.count() > 1 and math.isclose(total, above.sum(), rel_tol=1e-3):
            raise ValueError(f"Row {row:,} holds the totals of the rows above it. Remove it.")
