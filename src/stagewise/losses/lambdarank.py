"""LambdaMART: a logistic loss on each pair of a group's rows, weighted by their effect on NDCG.

Only the pairs with a row in the top ranks count, so the work is linear in a group's size. The loss
that is reported is 1 - NDCG@10.
"""

from typing import Any

import numpy as np

from stagewise.data import sums
from stagewise.data.faults import faults
from stagewise.data.spread import ALONE, Spread
from stagewise.losses.base import Array, Loss, NamedLoss
from stagewise.losses.ndcg import NDCG_DEPTH, Queries, rank_discounts
from stagewise.losses.rows import ScoredRows
from stagewise.runtime.kernels import Kernel, kernel
from stagewise.runtime.maths import exp, log
from stagewise.runtime.random import random_bits
from stagewise.runtime.spans import F64, I32, I64, aligned_zeros
from stagewise.runtime.structs import Struct, Structs
from stagewise.runtime.threads import Team
from stagewise.runtime.vector_memory import load, store
from stagewise.runtime.vectors import (
    lane_max,
    lane_sum,
    lowest_one,
    mask_bits,
    maximum,
    minimum,
    splat,
    where,
)

_TOP_RANKS = 30
# A pair counts in inverse proportion to the gap in its scores plus this, as in LightGBM: close
# pairs are the ones that a tree can swap.
_NEAR = 0.01
_MAX_RELEVANCE = 100
_LANES = 8


class LambdaRank(Loss):
    has_bounded_gradient = True
    max_step = 5.0

    def check_target(self, target: Array, label: str, spread: Spread = ALONE) -> None:
        if rows := faults((target < 0) | (target > _MAX_RELEVANCE), spread):
            raise ValueError(
                f"{label} is outside 0 to {_MAX_RELEVANCE} in {rows}. A row gains "
                "2 to the power of its relevance, so use grades such as 0 (worst) to 4."
            )

    def best_constant(self, target: Array, weight: Array | None, spread: Spread = ALONE) -> Array:
        return np.zeros(1)

    def best_constant_beside(
        self, offset: Array, target: Array, weight: Array | None, spread: Spread = ALONE
    ) -> Array:
        return np.zeros(1)

    def scored_rows(
        self,
        target: Array,
        weight: Array | None,
        base: Array,
        team: Team,
        groups: Any,
        spread: Spread = ALONE,
    ) -> ScoredRows:
        return RankedRows(target, weight, base, team, groups, spread)

    def _row_pass(self) -> Kernel[..., None]:
        return _rank_groups


class _Group(Struct):
    """One thread's group in hand. The arrays run on to a whole number of vectors."""

    size: int
    scores: F64
    gains: F64  # as shares of the ideal DCG
    unranked: F64
    discounts: F64  # 0 past the last row
    odds: F64
    gradients: F64
    hessians: F64
    top: I64  # the row in each of the top ranks

    def __init__(self, capacity: int) -> None:
        names = ("scores", "gains", "unranked", "discounts", "odds", "gradients", "hessians")
        super().__init__(**{name: aligned_zeros(capacity + _LANES, np.float64) for name in names})
        self.top = aligned_zeros(_TOP_RANKS + _LANES, np.int64)


class RankedRows(ScoredRows):
    """Holds the groups in which some order is better than another. Other rows get no gradient."""

    members: I32  # by group
    gains: F64  # of the members
    starts: I64
    group_weights: F64  # the mean of the rows' weights
    ideal_ratios: F64  # the ideal DCG at the top ranks over that at NDCG_DEPTH
    discounts: F64  # by rank
    discount_sums: F64  # of the ranks before
    first_groups: I64  # by thread
    in_hand: Structs[_Group]

    def __init__(
        self,
        target: Array,
        weight: Array | None,
        base: Array,
        team: Team,
        groups: Array,
        spread: Spread,
    ) -> None:
        super().__init__(target, weight, base, team, spread)
        rows, group, rank, starts = queries = Queries.of(target, groups)
        # Tied scores are ranked in the members' order, which must not follow the labels.
        shuffle = random_bits(0, (rank + 65_599 * groups[rows]).astype(np.uint32))
        rows = rows[np.argsort((group << 32) + shuffle, kind="stable")]
        self.members, self.starts = rows.astype(np.int32), np.append(starts, len(rows))

        self.discounts = rank_discounts(np.arange(rank.max(initial=0) + 1))
        self.discount_sums = np.append(0, np.cumsum(self.discounts))
        gains = np.expm1(np.log(2) * target[rows])
        ideal = gains[np.lexsort((-gains, group))] * self.discounts[rank]
        at_top, at_depth = (
            np.bincount(group, ideal * (rank < depth)) for depth in (_TOP_RANKS, NDCG_DEPTH)
        )
        self.gains, self.ideal_ratios = gains / at_top[group], at_top / at_depth
        self.group_weights = (
            np.ones(len(starts)) if weight is None else queries._replace(rows=rows).means(weight)
        )
        self.total_weight = sums.total(self.group_weights, spread) or 1.0
        self.block_losses = np.zeros(len(starts))

        self.n_threads = team.threads_for(len(rows), 256)
        self.first_groups = np.searchsorted(starts, np.linspace(0, len(rows), self.n_threads + 1))
        self.in_hand = Structs(_Group(len(self.discounts)) for _ in range(self.n_threads))

    def validate(self) -> None:
        """Each group has a loss of its own already, and lies in one process."""
        self.validates, self.row_losses = True, self.block_losses


@kernel
def _rank_groups(rows: RankedRows, thread: int) -> None:
    group = rows.in_hand[thread]
    for index in range(rows.first_groups[thread], rows.first_groups[thread + 1]):
        start, weight = rows.starts[index], rows.group_weights[index]
        members = rows.members[start : rows.starts[index + 1]]
        _take_group(rows, group, members, rows.gains[start:])
        _rank(group, rows.discounts)
        ndcg = _gain_at_depth(group, rows.discounts) * rows.ideal_ratios[index]
        rows.block_losses[index] = weight * (1 - ndcg)
        factor = weight * _add_pairs(group)
        for member in range(len(members)):
            rows.gradient[members[member]] = factor * group.gradients[member]
            rows.hessian[members[member]] = factor * group.hessians[member]


@kernel
def _take_group(rows: RankedRows, group: _Group, members: I32, gains: F64) -> None:
    """Rows below the top ranks stay unordered, and share the mean discount of those ranks."""
    group.size = size = len(members)
    n_top = minimum(size, _TOP_RANKS)
    rest = (rows.discount_sums[size] - rows.discount_sums[n_top]) / maximum(size - n_top, 1)
    for member in range(size):
        group.scores[member] = group.unranked[member] = rows.scores[members[member]]
        group.gains[member], group.discounts[member] = gains[member], rest
    lowest, zeros = splat(-np.inf, np.float64, _LANES), splat(0, np.float64, _LANES)
    store(group.scores, size, lowest)
    store(group.unranked, size, lowest)
    store(group.discounts, size, zeros)
    for start in range(0, size, _LANES):
        store(group.gradients, start, zeros)
        store(group.hessians, start, zeros)


@kernel
def _rank(group: _Group, discounts: F64) -> None:
    for rank in range(minimum(group.size, _TOP_RANKS)):
        highest = splat(-np.inf, np.float64, _LANES)
        for start in range(0, group.size, _LANES):
            highest = maximum(load(group.unranked, start, _LANES), highest)
        best, member = lane_max(highest), 0
        for start in range(0, group.size, _LANES):
            found = mask_bits(load(group.unranked, start, _LANES) == best)
            if found:
                member = minimum(start + lowest_one(found), group.size - 1)
                break
        group.top[rank], group.discounts[member] = member, discounts[rank]
        group.unranked[member] = -np.inf


@kernel
def _gain_at_depth(group: _Group, discounts: F64) -> float:
    """Rows of equal score share their gains, as they would over all their orders."""
    total = 0.0
    for rank in range(minimum(group.size, NDCG_DEPTH)):
        score = group.scores[group.top[rank]]
        gain = count = splat(0, np.float64, _LANES)
        for start in range(0, group.size, _LANES):
            is_tied = load(group.scores, start, _LANES) == score
            gain += where(is_tied, load(group.gains, start, _LANES), 0.0)
            count += where(is_tied, 1.0, 0.0)
        total += discounts[rank] * lane_sum(gain) / lane_sum(count)
    return total


@kernel
def _add_pairs(group: _Group) -> float:
    """Returns the group's factor, which keeps a group of many pairs from outweighing the rest."""
    highest = group.scores[group.top[0]]
    for start in range(0, group.size, _LANES):
        store(group.odds, start, exp(load(group.scores, start, _LANES) - highest))
    pulls = splat(0, np.float64, _LANES)
    for rank in range(minimum(group.size, _TOP_RANKS)):
        own = group.top[rank]
        gain, discount, odds = group.gains[own], group.discounts[own], group.odds[own]
        gradient = hessian = splat(0, np.float64, _LANES)
        for start in range(0, group.size, _LANES):
            discounts, others = (
                load(group.discounts, start, _LANES),
                load(group.odds, start, _LANES),
            )
            fall = where(discounts > 0.0, maximum(discount - discounts, 0.0), 0.0)
            distance = abs(load(group.scores, start, _LANES) - group.scores[own]) + _NEAR
            effect = fall * (gain - load(group.gains, start, _LANES)) / distance
            overtakes = others / (others + odds)
            pull = effect * where(effect > 0.0, overtakes, 1.0 - overtakes)
            curvature = abs(effect) * overtakes * (1.0 - overtakes)
            store(group.gradients, start, load(group.gradients, start, _LANES) + pull)
            store(group.hessians, start, load(group.hessians, start, _LANES) + curvature)
            gradient, hessian, pulls = gradient - pull, hessian + curvature, pulls + abs(pull)
        group.gradients[own] += lane_sum(gradient)
        group.hessians[own] += lane_sum(hessian)
    total = maximum(2 * lane_sum(pulls), 1e-6)
    return log(splat(1 + total, np.float64, _LANES))[0] / (total * 0.6931471805599453)


NAMED_LOSSES = [NamedLoss("lambdarank", "ranking", lambda _: LambdaRank())]
