"""Weighted quantiles in linear time."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from stagewise.data.spread import ALONE, Spread
from stagewise.data.sums import summable
from stagewise.runtime.kernels import inline, kernel
from stagewise.runtime.random import random_bits
from stagewise.runtime.spans import F32, F64
from stagewise.runtime.vector_memory import load_within
from stagewise.runtime.vectors import (
    Lanes,
    convert,
    lane_numbers,
    lane_sum,
    maximum,
    minimum,
    splat,
    where,
)

Array = NDArray[Any]

LANES = 8
_NEARLY = 1 - 1e-12  # rounding must not break an exact tie
# Each exchange between processes narrows a quantile's range by this factor.
_BINS = 64


def weighted_quantile(
    values: NDArray[np.float64], weights: Array | None, level: float, spread: Spread = ALONE
) -> float:
    """The least value that has the share `level` of all the weight at or below it."""
    own = np.asarray(() if weights is None else summable(weights, spread), np.float32)
    values, found = np.ascontiguousarray(values), np.zeros(1)
    if len(values):
        found += select(values, own, level, np.empty_like(values), np.empty_like(own))
    return float(agreed_quantiles(found, values, own, np.array([len(values)]), level, spread)[0])


def agreed_quantiles(
    found: Array, values: Array, weights: Array, sizes: Array, level: float, spread: Spread
) -> Array:
    """For each run of `sizes` values, what `select` would find among those of all processes.

    It lies between what each has `found` among its own. Counts in bins narrow that range down to
    one value. The weights must be summable.
    """
    if spread.is_alone:
        return found
    n_runs = len(sizes)
    run = np.repeat(np.arange(n_runs), sizes)
    weights = weights if len(weights) else np.ones(len(values), np.float32)
    own = np.where(sizes > 0, [-found, found], -np.inf)
    weight, (low, high) = spread.collective.combine(
        (np.bincount(run, weights, n_runs), own), _merged
    )
    low, wanted = -low, level * weight * _NEARLY
    while (is_open := low < high).any():
        start, width = np.where(is_open, low, np.inf)[run], (high - low)[is_open]
        counts = np.zeros((len(width), _BINS + 1))
        is_below = values < start
        counts[:, 0] = np.bincount(run, weights * is_below, n_runs)[is_open]
        within = np.flatnonzero(~is_below & (values <= high[run]))
        values, weights, run, start = values[within], weights[within], run[within], start[within]
        place = (np.cumsum(is_open) - 1)[run]
        bins = place * (_BINS + 1) + 1 + ((values - start) / width[place] * (_BINS - 1)).astype(int)
        counts += np.bincount(bins, weights, counts.size).reshape(counts.shape)
        extremes = np.full((2, counts.size), -np.inf)
        np.maximum.at(extremes[0], bins, -values)
        np.maximum.at(extremes[1], bins, values)
        counts, extremes = spread.collective.combine((counts, extremes), _merged)
        n_short = (counts.cumsum(axis=1) < wanted[is_open, None]).sum(axis=1)
        chosen = np.arange(len(width)) * (_BINS + 1) + np.clip(n_short, 1, _BINS)
        low[is_open], high[is_open] = -extremes[0, chosen], extremes[1, chosen]
        wanted[is_open] -= counts[:, 0]
    return np.where(low == high, high + 0.0, 0.0)


def _merged(first: tuple[Array, Array], second: tuple[Array, Array]) -> tuple[Array, Array]:
    return first[0] + second[0], np.maximum(first[1], second[1])


@inline
def weights_at(values: F64, weights: F32, index: int) -> Lanes:
    """0 past the last value."""
    if len(weights):
        return convert(load_within(weights, index, LANES), np.float64)
    return convert(lane_numbers(np.int64, LANES) < len(values) - index, np.float64)


@kernel
def select(values: F64, weights: F32, level: float, spare: F64, spare_weights: F32) -> float:
    """The least value that has the share `level` of the weight at or below it.

    `weights` is empty if all are 1. The spare arrays are as long as the others, which stay whole.
    """
    wanted = -1.0
    while True:
        count = len(values)
        first = values[random_bits(count, 0) * count >> 32]
        second = values[random_bits(count, 1) * count >> 32]
        third = values[random_bits(count, 2) * count >> 32]
        pivot = maximum(minimum(first, second), minimum(maximum(first, second), third))
        below = within = total = splat(0, np.float64, LANES)
        for index in range(0, count, LANES):
            own, weight = load_within(values, index, LANES), weights_at(values, weights, index)
            below += where(own < pivot, weight, 0.0)
            within += where(own <= pivot, weight, 0.0)
            total += weight
        if wanted < 0:
            wanted = level * lane_sum(total) * _NEARLY
        side = -1.0
        if wanted > lane_sum(within):
            side, wanted = 1.0, wanted - lane_sum(within)
        elif wanted > lane_sum(below):
            return pivot
        kept, bound = 0, side * pivot
        for index in range(count):
            value = values[index]
            spare[kept] = value
            if len(weights):
                spare_weights[kept] = weights[index]
            kept += side * value > bound
        if kept == 0:
            return pivot
        values, weights = spare[:kept], spare_weights[:kept]
