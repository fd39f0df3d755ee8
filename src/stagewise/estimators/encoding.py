"""Which categories become target statistics, and the datasets that result."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stagewise.boost.dataset import Dataset
from stagewise.data.combinations import Combination, strongest_pairs
from stagewise.data.history import in_batches, random_moments
from stagewise.data.spread import Spread
from stagewise.data.target_statistics import Blocks, TargetStatistics
from stagewise.estimators.problem import Problem
from stagewise.runtime.random import random_key

_CROSS_FIT_FOLDS = 8
# A row's own target is a negligible part of the mean of a level that has more rows than this.
_FEW_ROWS = 100


def choose_combinations(
    problem: Problem, train_rows: Any, parameters: dict[str, Any]
) -> list[Combination]:
    """The single features and the `category_pairs` pairs that get target statistics.

    Unless the user chose an encoding, only features of more than `max_partition_levels` take part.
    """
    data, (encoded, paired) = problem.train, _candidates(problem.train, parameters)
    combinations: list[Combination] = [(feature,) for feature in encoded]
    if paired:
        columns = {feature: data.features.column(feature) for feature in paired}
        targets, weight = problem.averaged_targets()
        combinations += strongest_pairs(
            columns,
            data.n_levels,
            paired,
            train_rows,
            targets,
            weight,
            parameters["category_pairs"],
            _spread_of(data, train_rows),
        )
    return combinations


def learns_from_other_rows(data: Dataset, parameters: dict[str, Any]) -> bool:
    """Whether a row's features or gradients will come from the targets of others."""
    return any(_candidates(data, parameters)) or bool(parameters.get("ordered"))


def _candidates(data: Dataset, parameters: dict[str, Any]) -> tuple[list[int], list[int]]:
    """The features that get statistics of their own, and those that may be paired."""
    encoding = parameters["categorical_encoding"]
    limits = {"partition": np.inf, "target": 2, None: parameters["max_partition_levels"]}
    encoded = np.flatnonzero(data.n_levels > limits[encoding]).tolist()
    paired = encoded if encoding is None else np.flatnonzero(data.n_levels > 1).tolist()
    return encoded, paired if parameters["category_pairs"] and len(paired) > 1 else []


def _spread_of(data: Dataset, rows: Any) -> Spread:
    return data.spread if rows is None else data.spread.take(rows)


def encode_categories(
    problem: Problem,
    train_rows: Any,
    parameters: dict[str, Any],
    combinations: list[Combination] | None = None,
) -> tuple[TargetStatistics | None, Dataset, Dataset | None]:
    """The statistics of `train_rows` (None for all), and the problem's datasets with them added.

    The encoding "target" is CatBoost's, ordered. Otherwise statistics are cross-fitted, which is
    less noisy, unless the rows have an order of their own.
    """
    data, seed, moments = problem.train, parameters["random_state"], problem.times
    if parameters.get("ordered"):
        # One order for both, or a supporting model would see its tail's labels in its features.
        moments = random_moments(len(data), seed, problem.groups) if moments is None else moments
        data = replace(data, moments=moments)
    if combinations is None:
        combinations = choose_combinations(problem, train_rows, parameters)
    if not combinations:
        return None, data, problem.validation
    is_ordered = parameters["categorical_encoding"] == "target" or moments is not None
    if moments is not None and data.moments is None:
        moments = in_batches(moments, data.spread)
    targets, weight = problem.averaged_targets()

    def learn(key: int) -> tuple[TargetStatistics, Blocks]:
        return TargetStatistics.learn(
            data.features,
            train_rows,
            targets,
            weight,
            combinations,
            key,
            n_levels=data.n_levels,
            prior_weight=1.0 if is_ordered else 3.0,
            folds=None if is_ordered else _cross_fit_folds(problem, key),
            times=moments,
            groups=problem.groups,
            spread=_spread_of(data, train_rows),
        )

    statistics, blocks = learn(seed)
    n_forms = parameters.get("category_permutations", 1) if moments is None else 1
    others = [learn(random_key(seed, form))[1] for form in range(1, n_forms)]
    if (held := problem.validation) is not None:
        held = _with_statistics(held, statistics, statistics.transform(held.features))
    return statistics, _with_statistics(data, statistics, blocks, *others), held


def _cross_fit_folds(problem: Problem, seed: int) -> NDArray[Any]:
    data = problem.train
    return random_moments(len(data), seed, problem.groups, data.spread) % _CROSS_FIT_FOLDS


def encode_as_before(
    problem: Problem, statistics: TargetStatistics | None, moments: NDArray[Any] | None
) -> tuple[Dataset, Dataset | None]:
    """The problem's datasets with an earlier model's statistics added."""
    data, validation = replace(problem.train, moments=moments), problem.validation
    if statistics is None:
        return data, validation
    if validation is not None:
        blocks = statistics.transform(validation.features)
        validation = _with_statistics(validation, statistics, blocks)
    return _with_statistics(data, statistics, _without_own_targets(problem, statistics)), validation


def _without_own_targets(problem: Problem, statistics: TargetStatistics) -> Blocks:
    """The kept statistics, unless the rows seem to include those that they were learned from.

    The mean of a rare level would then give its rows' targets away, so these get ordered means.
    """
    data, blocks = problem.train, statistics.transform(problem.train.features)
    targets, weight = problem.averaged_targets()
    fresh, ordered = TargetStatistics.learn(
        data.features,
        None,
        targets,
        weight,
        [lookup.features for lookup in statistics.lookups],
        0,
        n_levels=data.n_levels,
        times=None if problem.times is None else in_batches(problem.times, data.spread),
        groups=problem.groups,
        spread=data.spread,
    )
    for kept, now, block, own in zip(
        statistics.lookups, fresh.lookups, blocks, ordered, strict=True
    ):
        if (now.values[-1, now.index.find(kept.keys)] >= kept.values[-1, :-1]).all():
            is_rare = (block[:, -1] > 0) & (block[:, -1] <= _FEW_ROWS)
            block[is_rare, :-1] = own[is_rare, :-1]
            block[is_rare, -1] -= 1
    return blocks


def _with_statistics(data: Dataset, statistics: TargetStatistics, *forms: Blocks) -> Dataset:
    """Each form is the statistics' blocks under one permutation."""
    # No tree splits on the codes of a column that has statistics of its own.
    codes = np.array([own[0] for own in statistics.sources if len(own) == 1], np.intp)
    return data.extended(statistics.sources, *forms).without(codes)
