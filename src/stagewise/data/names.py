"""Finding a column by its name or position, and what to say of a name that is not found."""

import difflib
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

ColumnKey = str | int


def find_column(key: Any, names: Sequence[str] | None, n_columns: int, named: bool) -> int:
    if isinstance(key, bool) or not isinstance(key, str | int | np.integer):
        raise TypeError(f"A column is given by its name or position, not by {key!r}.")
    if isinstance(key, str):
        if names is None:
            raise ValueError(f"X has no column names, so give the position of column {key!r}.")
        if key not in names:
            raise ValueError(f"X has no column {key!r}.{suggest(key, names)}")
        check_unique(names, [key])
        return names.index(key)
    key = int(key)
    if not -n_columns <= key < n_columns:
        raise ValueError(f"X has {n_columns} columns, so there is none at position {key}.")
    if names and not named and str(key) in names and names[key] != str(key):
        raise ValueError(
            f"Column {key} may mean a position or a label, which differ in X. Give the label as "
            f"text: {str(key)!r} or {names[key]!r}."
        )
    return key % n_columns


def check_unique(names: Sequence[str], wanted: Sequence[str]) -> None:
    if len(set(names)) < len(names):
        counts = Counter(names)
        for name in wanted:
            if counts[name] > 1:
                raise ValueError(f"X has {counts[name]} columns named {name!r}. Rename them.")


def suggest(name: str, names: Sequence[str]) -> str:
    by_folded = {other.casefold(): other for other in names}
    nearest = difflib.get_close_matches(name.casefold(), by_folded, n=1)
    return f" Did you mean {by_folded[nearest[0]]!r}?" if nearest else ""


def absent_columns(names: list[str], unknown: Iterable[str]) -> ValueError:
    listed = ", ".join(map(repr, names[:5])) + (f" and {len(names) - 5} more" * (len(names) > 5))
    return ValueError(
        f"X lacks {'columns' if names[1:] else 'column'} {listed}, which the model was fitted on. "
        f"Add or rename {'them' if names[1:] else 'it'}.{suggest(names[0], sorted(unknown))}"
    )
