"""Splits in time: every training row is earlier than every validation row."""

from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stagewise.data.distinct import shared_codes
from stagewise.data.spread import Spread
from stagewise.losses.selection import weighted_quantile

Column = NDArray[Any]
Mask = NDArray[np.bool_]

# Where groups span a cut in time, each one validated costs its earlier rows. With this share of
# the later rows validated, a balanced panel still trains on three quarters of its groups.
_LEAST_VALIDATED_SHARE = 0.25


def forward_splits(
    times: Column,
    groups: Column | None,
    shares: list[float],
    seed: int,
    request: str,
    spread: Spread,
) -> list[tuple[Mask, Mask]]:
    """One split per cut: it trains on all that is earlier, and validates up to the next cut."""
    times = np.asarray(times)
    if n_gaps := spread.sum(np.count_nonzero(times != times)):
        raise ValueError(
            f"The time column has no value in {n_gaps:,} rows, so they cannot be put in order. "
            "Fill in their times, or leave those rows out."
        )
    times, rng = times.astype(np.float64, copy=False), np.random.default_rng(seed)
    cuts = _cut_times(times, shares, request, spread)
    group_of_row, n_groups = (None, 0) if groups is None else shared_codes(groups, spread)
    earlier_than = [*(times < cut for cut in cuts), np.ones(len(times), bool)]
    splits = []
    for earlier, before_next in pairwise(earlier_than):
        later = before_next & ~earlier
        if group_of_row is not None:
            sizes = [
                np.bincount(group_of_row[side], minlength=n_groups) for side in (earlier, later)
            ]
            n_earlier, n_later = spread.sum(np.array(sizes))
            validated = _groups_to_validate(n_earlier, n_later, rng)[group_of_row]
            earlier, later = earlier & ~validated, later & validated
            if not spread.max(later.any()):
                raise ValueError(
                    f"{request} needs more groups: around one cut in time, all rows are of one "
                    "group, which cannot be both trained and validated on."
                )
        splits.append((earlier, later))
    return splits


def _cut_times(times: Column, shares: list[float], request: str, spread: Spread) -> list[float]:
    """Distinct ascending times, each with about its share of the rows before it."""

    def next_after(time: float) -> float:
        return float(spread.min(times.min(initial=np.inf, where=times > time)))

    latest = spread.union(np.unique(times)[-len(shares) - 1 :])[-len(shares) - 1 :]
    if len(latest) <= len(shares):
        raise ValueError(
            f"{request} needs {len(shares) + 1} or more distinct times in the time column; "
            f"found {len(latest)}."
        )
    cuts = [float(spread.min(times.min(initial=np.inf)))]
    # Each cut leaves a time for every cut that follows.
    for share, limit in zip(shares, latest[1:], strict=True):
        cut = weighted_quantile(times, None, share, spread)
        middle = spread.sum(np.count_nonzero(times < cut) + np.count_nonzero(times <= cut)) / 2
        nearest = cut if share * spread.count(len(times)) <= middle else next_after(cut)
        cuts.append(min(max(nearest, next_after(cuts[-1])), limit))
    return cuts[1:]


def _groups_to_validate(n_earlier: Column, n_later: Column, rng: np.random.Generator) -> Mask:
    """Groups that lie mostly after the cut and, if their rows are few, those next most so."""
    order = rng.permutation(np.flatnonzero(n_later))
    order = order[np.argsort(n_earlier[order] / n_later[order], kind="stable")]
    enough = np.searchsorted(np.cumsum(n_later[order]), _LEAST_VALIDATED_SHARE * n_later.sum())
    taken = order[: max(int(enough) + 1, np.count_nonzero(n_later > n_earlier))]
    # Most of the earlier rows stay in training, unless the first group alone holds more.
    lost = np.cumsum(n_earlier[taken])
    affordable = (lost <= max(n_earlier.sum() / 2, lost[0])) & (lost < n_earlier.sum())
    validated = np.zeros(len(n_later), bool)
    validated[taken[affordable]] = True
    return validated
