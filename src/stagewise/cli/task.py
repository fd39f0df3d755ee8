"""Which task the user means, where --task does not say, and the reason to print."""

from typing import Any

import polars as pl

from stagewise.cli.levels import MOST_COMPARED

_MOST_NUMBERED_CLASSES = 20


def task_from_settings(settings: dict[str, Any]) -> tuple[str | None, str | None]:
    if loss := settings.get("loss"):
        from stagewise.losses.catalogue import LOSSES

        named = LOSSES.get(str(loss))
        return named.task if named else "regression", f"the loss is {loss}"
    for name in ("quantile", "exposure_column"):
        if name in settings:
            return "regression", f"{name} is set"
    return None, None


def task_from_target(y: pl.Series, n_rows: int) -> tuple[str, str]:
    """Of a cluster's rows, y holds only some distinct values."""
    n_values = y.n_unique()
    is_cut = len(y) < n_rows and n_values > MOST_COMPARED
    count = f"over {MOST_COMPARED:,}" if is_cut else f"{n_values:,}"
    if y.dtype.is_temporal():
        raise ValueError(
            f"The target '{y.name}' holds dates or durations. Convert it to numbers, such as days."
        )
    if not y.dtype.is_numeric():
        return "classification", f"it holds {count} labels"
    if n_values <= max(2, min(_MOST_NUMBERED_CLASSES, n_rows // 5)) and are_whole(y):
        return "classification", f"it holds only {n_values} whole numbers"
    return "regression", f"it holds {count} different numbers"


def are_whole(y: pl.Series) -> bool:
    values = y.unique().cast(pl.Float64)
    return ((values % 1 == 0) & (values.abs() < 2.0**63)).all()
