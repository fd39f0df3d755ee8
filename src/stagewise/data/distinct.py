"""The distinct numbers of an array."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from stagewise.data.spread import Spread


def shared_codes(values: NDArray[Any], spread: Spread) -> tuple[NDArray[np.intp], int]:
    """Each row's position among the sorted distinct values of all processes, and their count."""
    own, codes = (
        factorize(values) if values.dtype.kind in "iuf" else np.unique(values, return_inverse=True)
    )
    every = spread.union(own)
    return codes if len(every) == len(own) else np.searchsorted(every, own)[codes], len(every)


def factorize(values: NDArray[Any]) -> tuple[NDArray[Any], NDArray[np.intp]]:
    """The sorted distinct numbers, and each row's position among them."""
    if len(values):
        low, high = values.min().item(), values.max().item()
        # Counting whole numbers of a narrow range is about ten times as fast as sorting them.
        if abs(low) < 2**53 and high - low <= max(len(values), 1024):
            codes = values.astype(np.intp)
            if values.dtype.kind != "f" or np.array_equal(codes, values):
                codes -= int(low)
                used = np.bincount(codes) > 0
                if not used.all():
                    codes = (np.cumsum(used) - 1)[codes]
                return (np.flatnonzero(used) + int(low)).astype(values.dtype), codes
    return np.unique(values, return_inverse=True)
