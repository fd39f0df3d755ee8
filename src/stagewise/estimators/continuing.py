"""Adding rounds to a fitted model, on the same rows or on new ones."""

import math
import warnings
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stagewise.boost.dataset import Dataset
from stagewise.boost.memory_workspace import starting_scores
from stagewise.data.target_statistics import TargetStatistics
from stagewise.estimators.constraints import described_constraints
from stagewise.estimators.encoding import encode_as_before, encode_categories
from stagewise.estimators.problem import Problem
from stagewise.estimators.training import Outcome, Trainer
from stagewise.losses.catalogue import LOSS_PARAMETERS
from stagewise.model.model import Model
from stagewise.model.trees import Trees

Curves = dict[str, list[float]]

_OR_ANEW = "or set warm_start=False to fit anew."
_OF_STOPPING = ("n_estimators", "early_stopping", "n_iter_no_change", "tol")
_OF_THE_FEATURES = (
    "feature_crosses",
    "categorical_encoding",
    "category_pairs",
    "max_partition_levels",
)


def kept_parameters(earlier: Outcome, chosen: dict[str, Any]) -> dict[str, Any]:
    """Those that shaped the model's features and leaves, which later rounds share."""
    kept = {name: earlier.parameters.get(name) for name in _OF_THE_FEATURES}
    kept["shared_trees"] = earlier.model.trees.value.shape[1] > 1
    _refuse_other_values({name: chosen[name] for name in kept if name in chosen}, kept)
    return {name: value for name, value in kept.items() if value is not None}


def continue_fit(
    trainer: Trainer, earlier: Outcome, parameters: dict[str, Any], holds_out: bool
) -> Outcome:
    """`parameters["n_estimators"]` is the total. The problem has the earlier model's schema."""
    model, n_done = earlier.model, earlier.model.trees.n_rounds
    _refuse_changes(trainer.problem, earlier, parameters)
    if parameters["n_estimators"] == n_done:
        message = f"The model has its {n_done:,} rounds already. Raise n_estimators to add more."
        warnings.warn(message, stacklevel=4)
        return replace(earlier, parameters=parameters | earlier.parameters)
    problem = trainer.problem.with_crosses(model.crosses)
    train_rows, held_rows = trainer.split(parameters, holds_out)

    # The same rows and split give the same best constant and statistics again, bit for bit.
    statistics, data, validation = encode_categories(problem, train_rows, parameters)
    is_same = _same_statistics(statistics, model.statistics)
    if not is_same:
        data, validation = encode_as_before(problem, model.statistics, data.moments)
    train, held = data, problem.validation
    if train_rows is not None:
        train, validation = data.take(train_rows), data.take(held_rows)
    is_same = is_same and _starts_at(model.trees.base, train, trainer)
    has_supporting_models = data.other_forms or data.moments is not None
    if is_same and has_supporting_models and _same_settings(problem, earlier, parameters):
        # The models of other permutations and prefixes are not kept, so they are grown again.
        whole = trainer.fit(parameters, holds_out)
        if _same_trees(whole.model.trees.first_rounds(n_done), model.trees):
            return whole
    if held_rows is not None:
        # Rows that the earlier trees may have learned from would make intervals too narrow.
        held = problem.train.take(held_rows) if is_same else None

    train = replace(train, start=trainer.scores(model, train, problem.train))
    if validation is not None:
        start = trainer.scores(model, validation, problem.validation or problem.train)
        validation = replace(validation, start=start)
    rest = parameters | {"n_estimators": parameters["n_estimators"] - n_done}
    trees, monitor, raw = replace(trainer, first_round=n_done).run(train, validation, rest)
    model = replace(model, trees=model.trees.followed_by(trees))
    history = _joined(earlier.history, n_done, monitor.history)
    calibration = None if held is None else trainer.calibrate(model, held, raw)
    return Outcome(model, parameters, history, monitor.validation_loss, calibration)


def _joined(earlier: Curves, n_done: int, later: Curves) -> Curves:
    """NaN stands for the earlier rounds of a curve that was not followed then."""
    return {
        name: [*earlier.get(name, ()), *[math.nan] * n_done][:n_done] + own if own else []
        for name, own in later.items()
    }


def _refuse_changes(problem: Problem, earlier: Outcome, parameters: dict[str, Any]) -> None:
    trees, before = earlier.model.trees, earlier.parameters
    if parameters["n_estimators"] < trees.n_rounds:
        raise ValueError(
            f"With warm_start, n_estimators is the total, and the model has {trees.n_rounds:,} "
            f"rounds already. Raise it from {parameters['n_estimators']:,}, {_OR_ANEW}"
        )
    if "cv" in parameters:
        raise ValueError(
            "cv cannot judge more rounds, since the model may have seen every fold. Set cv=None "
            f"and pass X_val, {_OR_ANEW}"
        )
    if before["loss"] == "custom" != parameters["loss"]:
        raise ValueError(
            "The model was fitted with a CustomLoss, which a model file does not hold. Give it "
            "again with set_params(loss=...)."
        )
    # A constraint may be lifted, but the earlier trees would break a new one.
    now = {name: parameters.get(name) for name in LOSS_PARAMETERS if name in before}
    _refuse_other_values(now | described_constraints(problem.schema, parameters), before)
    for name in ("offset_column", "exposure_column"):
        if getattr(earlier.model, name) != problem.shift_columns.get(name):
            raise ValueError(f"The model was fitted with another {name}. Set it again, {_OR_ANEW}")
    n_columns = math.prod(problem.train.target.shape[1:])
    is_by_column = problem.classes is None and earlier.model.link != "sorted"
    if n_columns != (trees.n_outputs if is_by_column else 1):
        raise ValueError(f"y has another number of columns than the model. Correct it, {_OR_ANEW}")
    if parameters["growth"] == "oblivious" and _splits_levels_into_sets(earlier.model):
        raise ValueError(
            "growth='oblivious' needs target statistics, and the model was fitted without them. "
            f"Choose another growth, {_OR_ANEW}"
        )


def _refuse_other_values(now: dict[str, Any], before: dict[str, Any]) -> None:
    for name, value in now.items():
        if value != before.get(name):
            raise ValueError(
                f"The model was fitted with {name}={before.get(name)!r}, so it cannot continue "
                f"with {value!r}. Set that again, {_OR_ANEW}"
            )


def _splits_levels_into_sets(model: Model) -> bool:
    encoded = set(model.statistics.sources) if model.statistics else set()
    return any((at,) not in encoded for at in np.flatnonzero(model.schema.n_levels > 2).tolist())


def _starts_at(base: NDArray[Any], train: Dataset, trainer: Trainer) -> bool:
    classes = trainer.problem.classes
    if classes is not None and len(train.spread.union(np.unique(train.target))) < len(classes):
        return False  # and the best constant is not finite
    return np.array_equal(starting_scores(train, trainer.loss), base)


def _same_settings(problem: Problem, earlier: Outcome, parameters: dict[str, Any]) -> bool:
    now = parameters | described_constraints(problem.schema, parameters)
    before = earlier.parameters.items()
    return all(name in _OF_STOPPING or value in (None, now.get(name)) for name, value in before)


def _same_statistics(one: TargetStatistics | None, other: TargetStatistics | None) -> bool:
    if one is None or other is None:
        return one is other
    return one.sources == other.sources and all(
        np.array_equal(own.keys, theirs.keys) and np.array_equal(own.values, theirs.values)
        for own, theirs in zip(one.in_order().lookups, other.lookups, strict=True)
    )


def _same_trees(one: Trees, other: Trees) -> bool:
    return all(np.array_equal(own, getattr(other, name)) for name, own in vars(one).items())
