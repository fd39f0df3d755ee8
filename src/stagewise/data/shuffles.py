"""Random orders and samples of rows, of which each process can work out its own part."""

import numpy as np
from numpy.typing import NDArray

from stagewise.data.spread import ALONE, Spread
from stagewise.runtime.kernels import kernel
from stagewise.runtime.random import random_bits
from stagewise.runtime.spans import I64


def random_places(n_own: int, key: int, spread: Spread = ALONE) -> NDArray[np.int64]:
    """Each own row's place in a random order of all the rows."""
    return _shuffled(spread.positions(n_own), spread.count(n_own), key)


def random_rows(n_own: int, most: int, key: int, spread: Spread = ALONE) -> NDArray[np.int32]:
    """The own ones, ascending, of at most so many that are drawn from all the rows."""
    count = spread.count(n_own)
    if count <= most:
        return np.arange(n_own, dtype=np.int32)
    drawn = np.sort(_shuffled(np.arange(most, dtype=np.int64), count, key))
    return spread.locate(drawn)[1].astype(np.int32)


def _shuffled(numbers: NDArray[np.int64], count: int, key: int) -> NDArray[np.int64]:
    _shuffle(numbers, count, (count - 1).bit_length(), key)
    return numbers


@kernel
def _shuffle(numbers: I64, count: int, n_bits: int, key: int) -> None:
    """A Feistel network permutes the numbers of so many bits, again until one is below `count`."""
    n_low = n_bits // 2
    low_mask, high_mask = (1 << n_low) - 1, (1 << (n_bits - n_low)) - 1
    for at in range(len(numbers)):
        high, low = numbers[at] >> n_low, numbers[at] & low_mask
        while True:
            for turn in range(2):
                high = (high + random_bits(key, 4 * low + turn)) & high_mask
                low = (low + random_bits(key, 4 * high + turn + 2)) & low_mask
            if (high << n_low) + low < count:
                break
        numbers[at] = (high << n_low) + low
