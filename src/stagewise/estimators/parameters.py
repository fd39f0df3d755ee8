"""Each parameter's name, range and meaning. None leaves a parameter to the preset."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, fields
from functools import wraps
from typing import Any, Self, TypeVar, dataclass_transform

import numpy as np
from sklearn.base import BaseEstimator

from stagewise.data.binning import MAX_BINS
from stagewise.data.names import suggest
from stagewise.estimators.checks import (
    BOOLEAN,
    CALLBACKS,
    CLASS_WEIGHTS,
    COLUMN,
    COLUMN_GROUPS,
    COLUMNS,
    DIRECTIONS,
    FOLDER,
    FOLDS,
    LEVELS,
    LOSS,
    NOT_NEGATIVE,
    POSITIVE,
    POWER,
    PROPER_SHARE,
    SCORING,
    SEED,
    SHARE,
    THREADS,
    Check,
    one_of,
    whole,
)
from stagewise.estimators.presets import PRESETS
from stagewise.grow.finder_table import FINDERS

Class = TypeVar("Class", bound=type)


def parameter(check: Check, meaning: str, default: Any = None) -> Any:
    return field(default=default, metadata={"check": check, "meaning": meaning})


def _refuse_unknown(estimator: Any, names: Iterable[str]) -> None:
    known = [own.name for own in fields(estimator)]
    for name in names:
        if name not in known:
            kind = type(estimator).__name__
            raise UnknownParameterError(f"{kind} has no parameter {name!r}.{suggest(name, known)}")


class UnknownParameterError(TypeError, ValueError):
    """Python expects a TypeError from a constructor, and scikit-learn a ValueError elsewhere."""


@dataclass_transform(kw_only_default=True, eq_default=False)
def with_parameters(cls: Class) -> Class:
    """Give a class the constructor that scikit-learn expects, from its `parameter` fields."""
    made: Any = dataclass(kw_only=True, eq=False, repr=False)(cls)
    assign: Callable[..., None] = made.__init__

    @wraps(assign)
    def checked(self: Any, **parameters: Any) -> None:
        _refuse_unknown(self, parameters)
        assign(self, **parameters)

    made.__init__ = checked
    return cls


@with_parameters
class TreeParameters(BaseEstimator):
    """Those of every estimator that grows trees."""

    n_estimators: int | None = parameter(whole(1), "Rounds; with early stopping, the most.")
    growth: str | None = parameter(
        one_of("depthwise", "leafwise", "oblivious"), "The order in which nodes split."
    )
    max_depth: int | None = parameter(whole(0), "The most splits on a path; 0 for no limit.")
    max_leaf_nodes: int | None = parameter(whole(0), "The most leaves in a tree; 0 for no limit.")
    min_samples_leaf: int | None = parameter(whole(1), "The fewest training rows in a leaf.")
    min_hessian_leaf: float | None = parameter(NOT_NEGATIVE, "The least sum of hessians in a leaf.")
    max_bins: int | None = parameter(whole(2, MAX_BINS), "The most bins for a numeric feature.")
    l2_regularization: float | None = parameter(NOT_NEGATIVE, "The penalty on squared leaf values.")
    l1_regularization: float | None = parameter(
        NOT_NEGATIVE, "The penalty on absolute leaf values."
    )
    min_split_gain: float | None = parameter(NOT_NEGATIVE, "The price of a leaf, in total loss.")
    subsample: float | None = parameter(SHARE, "The share of rows that each round learns from.")
    max_features: float | None = parameter(SHARE, "The share of its tree's features for each node.")
    max_features_per_tree: float | None = parameter(SHARE, "The share of features for each tree.")
    categorical_features: Any = parameter(COLUMNS, "Further columns to treat as categories.")
    class_weight: Any = parameter(CLASS_WEIGHTS, "A factor on the weights of each class's rows.")
    random_state: Any = parameter(SEED, "The seed. Without one, every fit uses the same.")
    n_jobs: int | None = parameter(THREADS, "Threads; by default all that the process may use.")
    verbose: bool = parameter(BOOLEAN | whole(0), "Show a progress bar.", default=False)

    def set_params(self, **parameters: Any) -> Self:
        _refuse_unknown(self, parameters)
        return super().set_params(**parameters)

    def _chosen_parameters(self) -> dict[str, Any]:
        """Those that are not None, checked, with NumPy's scalars as Python's."""
        chosen = {}
        for own in fields(self):
            value, check = getattr(self, own.name), own.metadata["check"]
            if value is None and own.default is None:
                continue
            if not check.accepts(value):
                raise ValueError(f"{own.name} must be {check.wanted}, not {value!r}.")
            chosen[own.name] = value.item() if isinstance(value, np.generic) else value
        if isinstance(self.random_state, np.random.RandomState):
            chosen["random_state"] = int(self.random_state.randint(2**31 - 1))
        return chosen


@with_parameters
class BoostingParameters(TreeParameters):
    preset: str = parameter(one_of(*PRESETS), "Fills each parameter left at None.", default="auto")
    loss: Any = parameter(LOSS, "What the fit minimises.")
    quantile: Any = parameter(LEVELS, "The quantile loss's level, or a level for each output.")
    tweedie_power: float | None = parameter(POWER, "The variance grows as the mean to this power.")
    method: str | None = parameter(
        one_of("newton", "gradient"), "Split by the second-order gain, or by least squares."
    )
    sampling: str | None = parameter(
        one_of("uniform", "goss", "mvs"), "How each round's share of rows is drawn."
    )
    learning_rate: float | None = parameter(POSITIVE, "The factor on each tree's values.")
    split_finder: str | None = parameter(one_of(*FINDERS), "Where splits may lie.")
    bundle_features: bool | None = parameter(
        BOOLEAN, "Skip each column's common value. By default, where that is quicker."
    )
    random_thresholds: bool | None = parameter(
        BOOLEAN, "Each feature offers a node one random threshold, which makes a smoother model."
    )
    shared_trees: bool | None = parameter(BOOLEAN, "Grow one tree a round for all the classes.")
    feature_crosses: int | None = parameter(
        whole(0, 264), "The most sums, differences, products and ratios of two columns to add."
    )
    max_partition_levels: int | None = parameter(
        whole(2, MAX_BINS), "Without categorical_encoding, more levels than this get statistics."
    )
    categorical_encoding: str | None = parameter(
        one_of("partition", "target"), "Split levels into sets, or on their target statistics."
    )
    category_pairs: int | None = parameter(
        whole(0), "The most pairs of categorical columns that get target statistics."
    )
    category_permutations: int | None = parameter(
        whole(1, 64), "The orders of the rows that target statistics are taken in."
    )
    ordered: bool | None = parameter(BOOLEAN, "Judge splits by models that never saw the row.")
    early_stopping: bool | None = parameter(BOOLEAN, "Keep the round of least validation loss.")
    validation_fraction: float | None = parameter(PROPER_SHARE, "The share of rows to validate on.")
    n_iter_no_change: int | None = parameter(whole(1), "Stop after so many rounds without a gain.")
    tol: float | None = parameter(
        NOT_NEGATIVE, "The fall in validation loss that counts as a gain."
    )
    scoring: Any = parameter(SCORING, "Stop by this score of the validation rows, not their loss.")
    cv: Any = parameter(FOLDS, "Choose the rounds by cross-validation, then fit all the rows.")
    monotonic_cst: Any = parameter(DIRECTIONS, "Columns in which the score only rises or falls.")
    interaction_cst: Any = parameter(COLUMN_GROUPS, "A path splits on columns of one group only.")
    exposure_column: Any = parameter(COLUMN, "Predictions are in proportion to this column.")
    offset_column: Any = parameter(COLUMN, "This column is added to the raw score.")
    group_column: Any = parameter(COLUMN, "Rows of one group stay together in internal splits.")
    time_column: Any = parameter(COLUMN, "Internal splits look only forward in this column.")
    warm_start: bool | None = parameter(
        BOOLEAN, "Add rounds to the fitted model, up to n_estimators."
    )
    checkpoint_dir: Any = parameter(FOLDER, "Record progress here. The same fit resumes from it.")
    device: str | None = parameter(one_of("cpu", "cuda"), "Train on the CPU or on an NVIDIA GPU.")
    callbacks: Any = parameter(CALLBACKS, "Called after each round; one that returns True stops.")
