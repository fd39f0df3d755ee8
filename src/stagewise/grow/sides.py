"""Which of 64 bins a split sends right."""

import numpy as np

from stagewise.runtime.kernels import inline
from stagewise.runtime.vector_memory import lookup
from stagewise.runtime.vectors import Lanes, lane_numbers, splat


# Without AVX-512, a mask that leaves a branch is rebuilt lane by lane, at twenty times the cost.
# So each of these belongs in a loop of its own.
@inline
def is_in_range(low: int, extent: int, bins: Lanes) -> Lanes:
    return bins - low <= extent


@inline
def is_in_set(bin_set: Lanes, bins: Lanes) -> Lanes:
    bit = lookup(splat(1, np.uint8, 32) << (lane_numbers(np.uint8, 32) & 7), bins & 7)
    return lookup(bin_set, bins >> 3) & bit != 0
