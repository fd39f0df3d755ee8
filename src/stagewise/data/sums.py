"""Sums of floats whose bits depend neither on the order of the rows nor on who holds which.

A float is cut into fields at fixed places, which are added as integers (Demmel and Nguyen 2015).
The three highest fields of the largest value reach at least 60 bits below it. The rest is dropped.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stagewise.data.spread import ALONE, Spread
from stagewise.runtime.kernels import kernel
from stagewise.runtime.spans import F64, I64
from stagewise.runtime.vector_memory import load_within
from stagewise.runtime.vectors import convert, lane_max, lane_sum, maximum, reinterpret, splat

Array = NDArray[Any]
_Fields = tuple[int, list[Any]]  # the place of the highest, and the sums from there down

_LANES = 8
_BITS = 30
_PLACE_OF_INFINITY = 2047 // _BITS


def total(values: Array, spread: Spread = ALONE) -> float:
    """The sum of every process's values."""
    return _as_float(spread.collective.combine(_fields(values), _added))


def totals(arrays: list[Array], spread: Spread = ALONE) -> list[float]:
    """The total of each, in one exchange."""
    own = [*map(_fields, arrays)]
    return [*map(_as_float, spread.collective.combine(own, lambda a, b: [*map(_added, a, b)]))]


def mean(values: Array, weight: Array | None = None, spread: Spread = ALONE) -> float:
    terms = [values, np.array([len(values)])] if weight is None else [values * weight, weight]
    numerator, denominator = totals(terms, spread)
    return numerator / denominator


def totals_by(groups: Array, values: Array, count: int, spread: Spread = ALONE) -> Array:
    """Each group's, from values made summable by the group's own largest."""
    values, (sizes, sums) = np.ascontiguousarray(values, np.float64), np.zeros((2, count))
    _find_largest(groups, values, sizes)
    most = spread.max(sizes) * spread.count(len(values))
    _add_rounded(groups, values, np.ldexp(3.0, np.frexp(most)[1]), sums)
    return spread.sum(sums)


def summable(values: Array, spread: Spread = ALONE) -> NDArray[np.float64]:
    """Rounded so that any sum of them, as by `np.bincount` or `Spread.sum`, is exact.

    Each moves by about 2⁻⁵² of the total of their sizes.
    """
    shift = rounding_shift(total(np.abs(values), spread))
    rounded = np.add(values, shift, dtype=np.float64)
    return np.subtract(rounded, shift, out=rounded)


def rounding_shift(most: float) -> float:
    """Adding and subtracting this makes values summable whose sizes total at most `most`."""
    return math.ldexp(3.0, math.frexp(most)[1])


def _fields(values: Array) -> _Fields:
    sums = np.empty(3, np.int64)
    place = _add_fields(np.ascontiguousarray(values, np.float64).ravel(), sums)
    if place == _PLACE_OF_INFINITY:
        return place, [(float(values.min()) + float(values.max())) * math.inf, 0, 0]
    return place, sums.tolist()


def _added(first: _Fields, second: _Fields) -> _Fields:
    (place, sums), (lower, others) = (first, second) if first[0] > second[0] else (second, first)
    return place, [a + b for a, b in zip(sums, [0] * (place - lower) + others, strict=False)]


def _as_float(fields: _Fields) -> float:
    place, (high, middle, low) = fields
    return (high * 4**_BITS + middle * 2**_BITS + low) / 4**_BITS * 2.0 ** (_BITS * place - 1023)


@kernel
def _add_fields(values: F64, sums: I64) -> int:
    largest = splat(0, np.int64, _LANES)
    for at in range(0, len(values), _LANES):
        largest = maximum(largest, reinterpret(abs(load_within(values, at, _LANES)), np.int64))
    place = (lane_max(largest) >> 52) // _BITS
    scale = reinterpret(splat((2046 - _BITS * place) << 52, np.int64, _LANES), np.float64)
    high = middle = low = splat(0, np.int64, _LANES)
    for at in range(0, len(values), _LANES):
        rest = load_within(values, at, _LANES) * scale
        first = convert(rest, np.int32)
        rest = (rest - convert(first, np.float64)) * 2.0**_BITS
        second = convert(rest, np.int32)
        rest = (rest - convert(second, np.float64)) * 2.0**_BITS
        high += convert(first, np.int64)
        middle += convert(second, np.int64)
        low += convert(convert(rest, np.int32), np.int64)
    sums[0], sums[1], sums[2] = lane_sum(high), lane_sum(middle), lane_sum(low)
    return place


@kernel
def _find_largest(groups: I64, values: F64, sizes: F64) -> None:
    for at in range(len(values)):
        if abs(values[at]) > sizes[groups[at]]:
            sizes[groups[at]] = abs(values[at])


@kernel
def _add_rounded(groups: I64, values: F64, shifts: F64, sums: F64) -> None:
    for at in range(len(values)):
        sums[groups[at]] += values[at] + shifts[groups[at]] - shifts[groups[at]]
