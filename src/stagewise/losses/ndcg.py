"""Queries, and the normalised discounted cumulative gain of an order of their rows."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from stagewise.data.spread import ALONE, Spread
from stagewise.data.sums import mean
from stagewise.losses.base import Array

NDCG_DEPTH = 10


def has_order(target: Array, groups: Array) -> Array:
    """For each group's code, whether its rows differ in relevance."""
    some = np.zeros(groups.max(initial=0) + 1)
    some[groups] = target
    return np.bincount(groups, target != some[groups]) > 0


class Queries(NamedTuple):
    """The groups in which some order is better than another, laid end to end."""

    rows: Array
    group: Array  # of each of the rows, counted from 0
    rank: Array  # of each place within its group
    starts: Array

    @classmethod
    def of(cls, target: Array, groups: Array) -> "Queries":
        rows = np.flatnonzero(has_order(target, groups)[groups])
        rows = rows[np.argsort(groups[rows], kind="stable")]
        _, starts, group = np.unique(groups[rows], return_index=True, return_inverse=True)
        return cls(rows, group, np.arange(len(rows)) - starts[group], starts)

    def means(self, values: Array) -> Array:
        """For each query, from a value for each row of the table."""
        return np.bincount(self.group, values[self.rows]) / np.bincount(self.group)


def rank_discounts(ranks: Array) -> Array:
    return 1 / np.log2(2 + ranks)


def ndcg(
    depth: int, target: Array, weight: Array | None, groups: Array, spread: Spread = ALONE
) -> Callable[[Array], float]:
    """The queries' mean, from raw scores of shape (rows, 1). Tied rows share their gains."""
    rows, group, rank, _ = queries = Queries.of(target, groups)
    if not spread.sum(len(rows)):
        return lambda raw: math.nan
    discounts, gains = (rank < depth) * rank_discounts(rank), 2 ** target[rows] - 1
    weights = None if weight is None else queries.means(weight)

    def dcg(scores: Array) -> Array:
        order = np.lexsort((-scores, group))
        tie = np.cumsum((rank == 0) | (np.diff(scores[order], prepend=0) != 0)) - 1
        shared = np.bincount(tie, gains[order]) / np.bincount(tie)
        return np.bincount(group, shared[tie] * discounts)

    ideal = dcg(gains)
    return lambda raw: mean(dcg(raw[rows, 0]) / ideal, weights, spread)
