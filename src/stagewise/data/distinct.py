"""The distinct numbers of an array, and the codes that stand for them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from stagewise.data.spread import Spread
from stagewise.runtime.kernels import kernel
from stagewise.runtime.spans import I64, U32
from stagewise.runtime.vectors import minimum

# Codes are widened before they are used. So many then stay in the cache.
_STRETCH = 2**15
_COUNTERS = 8


def shared_codes(values: NDArray[Any], spread: Spread) -> tuple[NDArray[np.intp], int]:
    """Each row's position among the sorted distinct values of all processes, and their count."""
    own, codes, _ = factorize(values)
    every = spread.union(own)
    return look_up(np.searchsorted(every, own), codes), len(every)


def factorize(values: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any], NDArray[np.intp]]:
    """The sorted distinct values, each row's position among them, and each one's rows."""
    if len(values) and values.dtype.kind in "biuf":
        low, high = values.min().item(), values.max().item()
        # Counting whole numbers of a narrow range is about ten times as fast as sorting them.
        if abs(low) < 2**53 and high - low <= max(len(values), 1024):
            low, size = int(low), int(high) - int(low) + 1
            codes = np.empty(len(values), np.min_scalar_type(-size))
            np.subtract(values, low, out=codes, dtype=np.int64, casting="unsafe")
            if values.dtype.kind != "f" or np.array_equal(np.rint(values), values):
                counts = count_codes(codes, size + 1)[:-1]
                used = np.flatnonzero(counts)
                if len(used) < size:
                    codes = look_up((np.cumsum(counts > 0) - 1).astype(codes.dtype), codes)
                return (used + low).astype(values.dtype), codes, counts[used]
    return np.unique(values, return_inverse=True, return_counts=True)


def count_codes(codes: NDArray[Any], n_values: int) -> NDArray[np.intp]:
    """The rows of each value, of which the last has the code -1."""
    # Neighbouring rows count apart, or each would wait for the one before to be stored.
    counts = np.zeros(
        (n_values, _COUNTERS if 64 * n_values <= min(len(codes), _STRETCH) else 1), np.int64
    )
    for start in range(0, len(codes), _STRETCH):
        _count(codes[start : start + _STRETCH].astype(np.int32).view(np.uint32), n_values, counts)
    return counts.sum(axis=1)


@kernel
def _count(codes: U32, n_values: int, counts: I64) -> None:
    width = len(counts) // n_values
    for row in range(len(codes)):
        counts[minimum(codes[row], n_values - 1) * width + (row & (width - 1))] += 1


def look_up(table: NDArray[Any], codes: NDArray[Any]) -> NDArray[Any]:
    """`table[codes]`, in a third of the time."""
    found = np.empty(len(codes), table.dtype)
    for start in range(0, len(codes), _STRETCH):
        some = slice(start, start + _STRETCH)
        table.take(codes[some], out=found[some], mode="wrap")
    return found
