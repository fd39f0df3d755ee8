"""The splits that a user gives as `cv`."""

from typing import Any

import numpy as np

from stagewise.boost.splits import Column, Split


def checked_splits(
    cv: Any, y: Column, *, groups: Column | None = None, times: Column | None = None
) -> list[Split]:
    """The splits of a user's splitter or list of index pairs, refused if any of them leaks.

    With `times`, a splitter sees the rows in time order, and training rows that share the first
    validated time are left out.
    """
    n_rows = len(y)
    order = np.arange(n_rows)
    if hasattr(cv, "split") and not isinstance(cv, str):
        order = order if times is None else np.argsort(times, kind="stable")
        grouping = {} if groups is None else {"groups": groups[order]}
        try:
            cv = list(cv.split(np.empty((n_rows, 1), bool), y[order], **grouping))
        except ValueError as error:
            hint = "" if grouping else " A splitter gets its groups from group_column."
            raise ValueError(f"cv={cv!r} cannot split these rows: {error}{hint}") from None
    elif not isinstance(cv, list | tuple):
        raise TypeError(f"cv must be a count, a splitter or a list of index pairs, not {cv!r}.")

    splits = []
    for parts in cv:
        try:
            train, validation = (np.unique(order[part]).astype(np.int32) for part in parts)
        except (IndexError, TypeError, ValueError) as error:
            message = f"Each split of cv must be two lists of positions among {n_rows:,} rows"
            raise ValueError(f"{message}: {error}.") from None
        if np.isin(validation, train).any():
            raise ValueError("A split of cv validates on rows that it also trains on.")
        if times is not None and len(validation):
            first = times[validation].min()
            if (times[train] > first).any():
                raise ValueError(
                    "cv trains on rows that are later, by time_column, than those it validates on. "
                    "Give cv as a count, or use TimeSeriesSplit."
                )
            train = train[times[train] < first]
        if groups is not None and np.isin(groups[validation], groups[train]).any():
            raise ValueError(
                "cv puts rows of one group, by group_column, on both sides of a split. "
                "Give cv as a count, or use GroupKFold."
            )
        if not len(train) or not len(validation):
            raise ValueError("A split of cv has no rows to train on, or none to validate on.")
        splits.append((train, validation))
    if not splits:
        raise ValueError("cv gave no splits.")
    return splits
