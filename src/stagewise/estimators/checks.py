"""The kinds of value that a parameter can take."""

import math
import os
from collections.abc import Callable, Mapping, Set
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np
from narwhals.dependencies import is_pandas_index

LARGEST_WHOLE = 2**31 - 1


class Check(NamedTuple):
    accepts: Callable[[Any], bool]
    wanted: str  # completes "must be ..."

    def __or__(self, other: "Check") -> "Check":
        return Check(
            lambda value: self.accepts(value) or other.accepts(value),
            f"{self.wanted}, or {other.wanted}",
        )


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)


def _is_list(value: Any) -> bool:
    return isinstance(value, list | tuple | range | np.ndarray) or is_pandas_index(value)


def one_of(*choices: str) -> Check:
    return Check(
        lambda value: isinstance(value, str) and value in choices, " or ".join(map(repr, choices))
    )


def whole(least: int, most: int = LARGEST_WHOLE) -> Check:
    return Check(
        lambda value: _is_number(value) and least <= value <= most and isinstance(value, Integral),
        f"a whole number from {least:,} to {most:,}",
    )


# These two are checked where they are used: against the table, and against the task's losses.
COLUMNS = Check(lambda value: True, "columns by name or position, or a mask")
LOSS = Check(lambda value: True, "a loss's name, or a stagewise.CustomLoss")
BOOLEAN = Check(lambda value: isinstance(value, bool | np.bool_), "True or False")
POSITIVE = Check(lambda value: _is_number(value) and value > 0, "a number above 0")
NOT_NEGATIVE = Check(lambda value: _is_number(value) and value >= 0, "a number that is 0 or more")
SHARE = Check(lambda value: _is_number(value) and 0 < value <= 1, "a share above 0, up to 1")
PROPER_SHARE = Check(lambda value: _is_number(value) and 0 < value < 1, "a share between 0 and 1")
LEVELS = PROPER_SHARE | Check(
    lambda value: (
        (isinstance(value, list | tuple) or np.ndim(value) == 1)
        and len(value) > 0
        and all(map(PROPER_SHARE.accepts, value))
        and bool((np.diff(value) > 0).all())
    ),
    "a rising list of them",
)
POWER = Check(lambda value: _is_number(value) and 1 < value < 2, "above 1 and below 2")
CLASS_WEIGHTS = one_of("balanced") | Check(
    lambda value: isinstance(value, Mapping) and all(map(NOT_NEGATIVE.accepts, value.values())),
    "a dict from class to a weight of 0 or more",
)
COLUMN = Check(lambda value: isinstance(value, str | Integral), "a column's name or position")
SEED = whole(0, 2**64 - 1) | Check(
    lambda value: isinstance(value, np.random.RandomState), "a RandomState"
)
THREADS = whole(1, 1024) | whole(-1024, -1)
FOLDS = whole(2) | Check(
    lambda value: (
        isinstance(value, list | tuple) or (hasattr(value, "split") and not isinstance(value, str))
    ),
    "a scikit-learn splitter or a list of its splits",
)
DIRECTIONS = Check(
    lambda value: (
        (isinstance(value, Mapping) or _is_list(value))
        and all(
            _is_number(sign) and sign in (-1, 0, 1)
            for sign in (value.values() if isinstance(value, Mapping) else value)
        )
    ),
    "a dict from column to 1 (rising), -1 (falling) or 0, or a list with one for each column",
)
COLUMN_GROUPS = one_of("pairwise", "no_interactions") | Check(
    lambda value: _is_list(value) and all(_is_list(own) or isinstance(own, Set) for own in value),
    "a list of lists of columns",
)
SCORING = Check(
    lambda value: isinstance(value, str) or callable(value), "a scorer or the name of one"
)
FOLDER = Check(
    lambda value: isinstance(value, str | os.PathLike) and value != "", "the path of a folder"
)
CALLBACKS = Check(
    lambda value: isinstance(value, list | tuple) and all(map(callable, value)),
    "a list of functions",
)
