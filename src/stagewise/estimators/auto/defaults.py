"""The parameters of "auto", and the recipes that it mixes."""

from typing import Any

import numpy as np

from stagewise.estimators.auto.folds import PLENTY_OF_ROWS
from stagewise.estimators.outliers import is_ruled_by_outliers
from stagewise.estimators.presets import PRESETS
from stagewise.estimators.problem import Problem
from stagewise.losses.base import Loss
from stagewise.losses.logistic import Logistic
from stagewise.losses.softmax import Softmax

# With fewer rows, validation costs more than it tells.
_LEAST_ROWS_TO_VALIDATE = 200
# Quantiles need it sooner: fitted to 150 rows without it, the 0.9 quantile covered 0.75.
_LEAST_ROWS_FOR_QUANTILES = 40
# NDCG is a noisy step function: on 20 held-out queries, its best round was anywhere from 1 to 139.
_LEAST_QUERIES_TO_VALIDATE = 2000
# From here on, random thresholds have little noise left to smooth, and oblivious trees, which
# estimate each effect from all the rows, add more to leaf-wise ones.
_MANY_ROWS = 200_000
# Drawing a node's features takes time for each of them, which a sparse table does not repay.
_MANY_FEATURES = 20_000
# Up to here, a tree for each class predicts a little better than a shared one, and is affordable.
_FEW_CLASSES = 8

Parameters = dict[str, Any]


def auto_recipes(
    problem: Problem, loss: Loss, chosen: Parameters, can_validate: bool
) -> list[Parameters]:
    """The defaults of each kind of member. The first serves where there is only one run."""
    plain = _plain_recipe(problem, loss, chosen)
    if is_ruled_by_outliers(problem.train, loss):
        # They would rule the validation loss and end the fit at once. In leaves of their own they
        # are fitted, and their pull on the starting value is undone.
        alone = {"min_samples_leaf": 1, "l2_regularization": 0.0, "subsample": 1.0}
        return [_going_as_far(plain | alone | {"max_features": 1.0, "learning_rate": 0.1}, chosen)]
    if not can_validate:
        return [_going_as_far(plain, chosen)]
    sharp = plain | _sharp_recipe(problem, loss, plain, chosen)
    return [sharp, sharp | _smooth_recipe(problem, sharp, chosen)]


def _plain_recipe(problem: Problem, loss: Loss, chosen: Parameters) -> Parameters:
    """For a fixed number of rounds."""
    data, n_rows = problem.train, problem.train.count
    unit = loss.penalty_unit(data.target, data.weight, chosen.get("method"), data.spread)
    n_means = max(1, len(problem.classes or ()) - 1)
    return PRESETS["auto"] | {
        "n_estimators": 200,
        "learning_rate": 0.05,
        "growth": "leafwise",
        "max_leaf_nodes": _leaf_limit(31, chosen),
        "min_samples_leaf": _leaf_rows(min(20, n_rows // 40), loss, n_rows),
        "min_hessian_leaf": 1e-3 * unit,
        "l2_regularization": unit,
        "subsample": 0.8,
        "max_features": 0.35 if data.features.n_features <= _MANY_FEATURES else 1.0,
        "max_partition_levels": 32,
        "category_pairs": 0 if _is_additive(chosen) else 36 // n_means,
        "n_iter_no_change": 30,
        # The loss of separable classes falls for ever. Other losses have the target's unit.
        "tol": 5e-5 if isinstance(loss, Logistic | Softmax) else 0.0,
    }


def _sharp_recipe(
    problem: Problem, loss: Loss, plain: Parameters, chosen: Parameters
) -> Parameters:
    """Greedy trees on the user's own columns."""
    n_rows = problem.train.count
    n_leaves = _leaf_limit(int(np.clip(n_rows**0.5 / 4, 12, 127)), chosen)
    recipe: Parameters = {
        "early_stopping": True,
        "n_estimators": 3000,
        "learning_rate": 0.07,
        "max_leaf_nodes": n_leaves,
        "min_samples_leaf": _leaf_rows(max(5, n_rows // 20_000), loss, n_rows),
    }
    if len(problem.classes or ()) > _FEW_CLASSES and _may_share_trees(chosen):
        # A round now serves each class less well, and its leaves hold many classes.
        recipe |= {"shared_trees": True, "max_leaf_nodes": 2 * n_leaves, "learning_rate": 0.12}
        recipe["l2_regularization"] = 0.2 * plain["l2_regularization"]
    if n_rows >= PLENTY_OF_ROWS:  # which keeps the time in proportion to the rows
        recipe |= {"n_estimators": 750, "subsample": 0.5}
        recipe["learning_rate"] *= 1.75
    return recipe


def _smooth_recipe(problem: Problem, sharp: Parameters, chosen: Parameters) -> Parameters:
    """Less greedy trees, which can also split on crosses."""
    may_cross = problem.is_on_host and problem.train.groups is None and not _is_additive(chosen)
    is_large = problem.train.count >= _MANY_ROWS
    recipe: Parameters = {
        "feature_crosses": (8 if is_large else 16) if may_cross else 0,
        "learning_rate": 1.4 * sharp["learning_rate"],
        "max_features": max(0.6, sharp["max_features"]),
    }
    if chosen.get("growth") == "oblivious" or chosen.get("ordered"):
        return recipe
    is_shape_free = not {"growth", "max_depth", "max_leaf_nodes", "random_thresholds"} & {*chosen}
    is_shape_free &= chosen.get("categorical_encoding") != "partition"
    if is_large and is_shape_free and problem.train.features.n_features <= _MANY_FEATURES:
        oblivious = {"growth": "oblivious", "max_depth": 6, "max_leaf_nodes": 0}
        return recipe | oblivious | {"min_samples_leaf": 1, "max_features": 1.0}
    return recipe | {"random_thresholds": True}


def _going_as_far(recipe: Parameters, chosen: Parameters) -> Parameters:
    """Where the user set few rounds or a low rate, the other of the two makes up for it."""
    if chosen.get("warm_start"):  # n_estimators is then only how far the fit has come
        return recipe
    rate, n_rounds = recipe["learning_rate"], recipe["n_estimators"]
    fewer = max(1, n_rounds / chosen.get("n_estimators", n_rounds))
    slower = max(1, rate / chosen.get("learning_rate", rate))
    return recipe | {
        "learning_rate": min(0.3, rate * fewer),
        "n_estimators": round(min(3000, n_rounds * slower)),
    }


def may_validate(problem: Problem, chosen: Parameters) -> bool:
    """Whether validation rows should choose the rounds, if there are any to be had."""
    data = problem.train
    if "n_estimators" in chosen or not chosen.get("early_stopping", True):
        return False
    has_queries = (
        data.groups is None
        or data.spread.max(data.groups.max(initial=0)) >= _LEAST_QUERIES_TO_VALIDATE
    )
    is_quantile = chosen.get("loss") == "quantile"
    least_rows = _LEAST_ROWS_FOR_QUANTILES if is_quantile else _LEAST_ROWS_TO_VALIDATE
    return bool(data.count >= least_rows and has_queries)


def _leaf_limit(usual: int, chosen: Parameters) -> int:
    """No limit where the user's own depth already keeps the trees small."""
    return 0 if 0 < chosen.get("max_depth", 0) <= 10 else usual


def _leaf_rows(usual: int, loss: Loss, n_rows: int) -> int:
    return max(1, usual, min(loss.leaf_rows, n_rows // 15))


def _is_additive(chosen: Parameters) -> bool:
    """Crosses and pairs would give interactions to trees that were made too small to have any."""
    return chosen.get("max_depth") == 1 or chosen.get("max_leaf_nodes") == 2


def _may_share_trees(chosen: Parameters) -> bool:
    plain = {"method": "newton", "ordered": False, "category_permutations": 1, "device": "cpu"}
    plain["shared_trees"] = True
    is_plain = all(chosen.get(name, value) == value for name, value in plain.items())
    return is_plain and "monotonic_cst" not in chosen
