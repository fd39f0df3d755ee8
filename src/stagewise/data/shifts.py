"""What a table's offset and exposure columns add to the raw score."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from stagewise.data.faults import faults
from stagewise.data.names import ColumnKey
from stagewise.data.roles import column_values
from stagewise.data.schema import Schema
from stagewise.data.tables import as_table


def read_shifts(
    X: Any, schema: Schema, offset_column: int | None = None, exposure_column: int | None = None
) -> dict[int, NDArray[np.float64]]:
    """Each column's shift, by its position in the schema."""
    shifts = {}
    if offset_column is not None:
        shifts[offset_column] = column_values(X, role_key(X, schema, offset_column))
    if exposure_column is not None:
        X = as_table(X)
        exposure = column_values(X, role_key(X, schema, exposure_column))
        if rows := faults(exposure <= 0, X.spread):
            raise ValueError(
                f"The exposure {schema.name(exposure_column)!r} is zero or negative "
                f"in {rows}. Correct or drop those rows."
            )
        exposure = np.ascontiguousarray(exposure)  # or its layout would sway the last bit
        shifts[exposure_column] = shifts.get(exposure_column, 0) + np.log(exposure)
    return shifts


def role_key(X: Any, schema: Schema, position: int) -> ColumnKey:
    """Where X has the schema's column of this position."""
    table = as_table(X)
    if table.named and schema.named:
        return schema.name(position)
    if table.n_columns != schema.n_columns:
        raise ValueError(
            f"X has {table.n_columns} columns, and the model was fitted on "
            f"{schema.n_columns}. Pass them all, with any offset, exposure or group."
        )
    return table.names[position] if table.names else position
