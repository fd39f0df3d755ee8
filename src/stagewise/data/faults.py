"""Which rows are at fault, in the same words in every process."""

import numpy as np
from numpy.typing import NDArray

from stagewise.data.spread import ALONE, Spread


def faults(bad: NDArray[np.bool_], spread: Spread = ALONE) -> str | None:
    """None if there are none."""
    if not (count := spread.sum(np.count_nonzero(bad))):
        return None
    own = np.flatnonzero(bad)[:1]
    first = int(min(spread.sum(list(own if spread.is_alone else spread.numbers()[own]))))
    return f"1 row (row {first:,})" if count == 1 else f"{count:,} rows (first in row {first:,})"
