"""Stacked generalisation (Wolpert 1992, Breiman 1996) and blending, over any estimators."""

import os
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import Tags, check_random_state, get_tags
from sklearn.utils.parallel import Parallel, delayed
from sklearn.utils.validation import check_is_fitted

from stagewise.boost import splits
from stagewise.boost.given_splits import checked_splits
from stagewise.data.columns import Column
from stagewise.data.containers import check_same_order, materialize, take_rows
from stagewise.data.names import check_unique
from stagewise.data.roles import column_groups, column_order
from stagewise.data.schema import Schema, check_size
from stagewise.data.tables import Table
from stagewise.data.targets import Classes, read_numeric_target, read_weights
from stagewise.estimators import persistence
from stagewise.estimators import stacking_members as members
from stagewise.estimators.problem import target_name
from stagewise.estimators.refusals import refuse_dask
from stagewise.estimators.stacking_columns import beside, take_columns
from stagewise.estimators.stacking_meta import Floats, LinearMetaModel

_DEFAULT_FOLDS = 5


class Stack(members.NamedMembers):
    """A meta-model learns from the members' predictions for rows that they were not fitted on.

    Parameters
    ----------
    estimators : list of (name, estimator)
        The members: any scikit-learn estimators.
    final_estimator : estimator, optional
        The meta-model. By default linear, or logistic for classes, with non-negative weights.
    cv : int, splitter or list of index pairs, optional
        The folds, 5 by default. A count shuffles, and respects classes, groups and time.
    holdout : float, optional
        Blend instead: the meta-model learns from this share of the rows, the members from the rest.
    group_column, time_column : str or int, optional
        No fold cuts a group or looks back in time. The group is not a feature.
    passthrough : bool
        Whether the meta-model also sees the columns of X.
    n_jobs : int, optional
        How many fits run at once, in processes.
    random_state : int, optional
        Seeds the folds. Without it they are the same in every fit.
    """

    saved_attributes: ClassVar[dict[str, Any]] = {
        "named_estimators_": dict,
        "final_estimator_": BaseEstimator,
        "_schema": Schema,
        "_classes": Classes | None,
        "_passes_through": bool,
        "target_name_": str | None,
    }

    def __init__(
        self,
        estimators: list[tuple[str, Any]],
        final_estimator: Any = None,
        *,
        cv: Any = None,
        holdout: float | None = None,
        group_column: str | int | None = None,
        time_column: str | int | None = None,
        passthrough: bool = False,
        n_jobs: int | None = None,
        random_state: int | None = None,
    ) -> None:
        self.estimators = estimators
        self.final_estimator = final_estimator
        self.cv = cv
        self.holdout = holdout
        self.group_column = group_column
        self.time_column = time_column
        self.passthrough = passthrough
        self.n_jobs = n_jobs
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        refuse_dask("A stack", X, y, sample_weight)
        self._check_parameters()
        self.__dict__.pop("final_estimator_", None)  # a failed refit leaves no mixed model
        check_same_order(X, y, "y")
        check_same_order(X, sample_weight, "sample_weight")
        X = materialize(X)
        table = Table(X)
        self._schema = self._columns_of(table)
        self.target_name_ = target_name(y)
        self._classes, y = self._read_target(y, table.n_rows)
        self._passes_through = bool(self.passthrough)
        weights = read_weights(sample_weight, table.n_rows)
        folds = self._folds(X, y)

        roles = {"group_column": self.group_column, "time_column": self.time_column}
        named = {n: members.configured(e, self._classes, roles) for n, e in self.estimators}
        tables = {name: self._table_for(member, X) for name, member in named.items()}
        with Parallel(self.n_jobs) as parallel:
            if self.holdout is None:
                by_fold = parallel(
                    delayed(_predict_fold)(name, m, tables[name], y, weights, fold, self._classes)
                    for fold in folds
                    for name, m in named.items()
                )
            kept_rows = None if self.holdout is None else folds[0][0]
            fitted = parallel(
                delayed(members.fit_on_rows)(name, member, tables[name], y, weights, kept_rows)
                for name, member in named.items()
            )
        self.named_estimators_ = dict(zip(named, fitted, strict=True))
        if self.holdout is None:
            starts = range(0, len(by_fold), len(named))
            predicted = [np.stack(by_fold[at : at + len(named)], axis=1) for at in starts]
        else:
            predicted = [self._member_outputs(take_rows(X, folds[0][1]))]

        predictions = _by_row(predicted, folds, len(y))
        self.oof_predictions_ = _as_features(predictions)
        self.final_estimator_ = self._fit_final(predictions, X, y, weights)
        return self

    @property
    def estimators_(self) -> list[Any]:
        """The fitted members. Those of a classifier know each class by its place in `classes_`."""
        return list(self.named_estimators_.values())

    @property
    def weights_(self) -> Floats:
        """Each member's weight, or the coefficients of a linear `final_estimator`."""
        check_is_fitted(self)
        if isinstance(self.final_estimator_, LinearMetaModel):
            return self.final_estimator_.weights_
        if not hasattr(self.final_estimator_, "coef_"):
            raise AttributeError("weights_ needs a linear final_estimator, or the default one.")
        return np.squeeze(self.final_estimator_.coef_)

    @property
    def n_features_in_(self) -> int:
        check_is_fitted(self)
        return self._schema.n_columns

    @property
    def feature_names_in_(self) -> NDArray[Any]:
        check_is_fitted(self)
        return self._schema.text_names()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a stack of stagewise estimators to one file, which `stagewise.load` reads."""
        persistence.save(self, path)

    def export(self, path: str | os.PathLike[str]) -> None:
        raise ValueError(f"A stack cannot be exported to '{path}'. Export each of its members.")

    def __sklearn_is_fitted__(self) -> bool:
        return "final_estimator_" in vars(self)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        readers = [member for _, member in self._pairs()]
        readers += [self.final_estimator] if self.passthrough else []
        inputs = [get_tags(one).input_tags for one in readers if isinstance(one, BaseEstimator)]
        for name in ("allow_nan", "sparse", "categorical"):
            setattr(tags.input_tags, name, all(getattr(one, name) for one in inputs))
        return tags

    def _read_target(self, y: Any, n_rows: int) -> tuple[Classes | None, NDArray[Any]]:
        return None, read_numeric_target(y, n_rows)

    def _check_parameters(self) -> None:
        self._check_names()
        final = [] if self.final_estimator is None else [("final_estimator", self.final_estimator)]
        for name, estimator in [*self.estimators, *final]:
            members.check_kind(name, estimator, isinstance(self, ClassifierMixin))
        if self.holdout is not None and self.cv is not None:
            raise ValueError("holdout blends on one split, and cv stacks on folds. Set only one.")
        is_share = isinstance(self.holdout, Real) and 0 < float(self.holdout) < 1
        if self.holdout is not None and not is_share:
            raise ValueError(f"holdout must be a share between 0 and 1, not {self.holdout!r}.")
        if not isinstance(self.passthrough, bool | np.bool_):
            raise TypeError(f"passthrough must be True or False, not {self.passthrough!r}.")

    def _columns_of(self, table: Table) -> Schema:
        """Only the columns' names and places: their contents are the members' business."""
        check_size(table, n_ignored=self.group_column is not None)
        check_unique(table.names or (), table.names or ())
        group = [] if self.group_column is None else [table.position(self.group_column)]
        ignored = {at: Column(table.names[at] if table.names else "", "ignored") for at in group}
        return Schema(table.n_columns, table.names, table.named, ignored)

    def _folds(self, X: Any, y: NDArray[Any]) -> list[splits.Split]:
        groups = None if self.group_column is None else column_groups(X, self.group_column)
        times = None if self.time_column is None else column_order(X, self.time_column)
        cv = _DEFAULT_FOLDS if self.cv is None else self.cv
        if not isinstance(cv, Integral):
            return checked_splits(cv, y, groups=groups, times=times)
        seed = check_random_state(self.random_state or 0).randint(2**31 - 1)
        roles: dict[str, Any] = {
            "classes": y if self._classes else None,
            "groups": groups,
            "times": times,
        }
        if self.holdout is not None:
            return [splits.holdout(len(y), self.holdout, seed, **roles)]
        return splits.folds(len(y), int(cv), seed, **roles)

    def _table_for(self, member: Any, X: Any) -> Any:
        """The fitted columns in their order, with the group only if the member splits by it."""
        places = list(self._schema.match(Table(X)))
        for group in self._schema.special:
            is_absent = places[group] < 0 or (group > 0 and places[group] == places[group - 1])
            if is_absent or member is None or not members.reads_groups(member):
                del places[group]
        return take_columns(X, places)

    def _member_outputs(self, X: Any) -> Floats:
        """Of shape (rows, members, outputs)."""
        each = [
            members.outputs(name, member, self._table_for(member, X), self._classes)
            for name, member in self.named_estimators_.items()
        ]
        return np.stack(each, axis=1)

    def _fit_final(self, predictions: Floats, X: Any, y: NDArray[Any], weights: Any) -> Any:
        counted = np.ones(len(y)) if weights is None else weights
        rows = np.flatnonzero(~np.isnan(predictions[:, 0, 0]) & (counted > 0))
        if not len(rows):
            raise ValueError("Every row that the meta-model could learn from has weight zero.")
        if self.final_estimator is None:
            passed = take_rows(self._table_for(None, X), rows) if self.passthrough else None
            return LinearMetaModel().fit(predictions[rows], passed, y[rows], counted[rows])
        final = members.configured(self.final_estimator, self._classes, {})
        inputs = self._final_inputs(predictions, X)
        return members.fit_on_rows("final_estimator", final, inputs, y, weights, rows)

    def _final_inputs(self, predictions: Floats, X: Any) -> Any:
        features = _as_features(predictions)
        if not self._passes_through:
            return features
        names = [f"{name} prediction" for name in self.named_estimators_]
        if self._classes and len(self._classes) > 2:
            names = [f"{name} {label}" for name in names for label in self._classes.values]
        return beside(features, names, self._table_for(None, X))

    def _outputs(self, X: Any) -> Floats:
        check_is_fitted(self)
        refuse_dask("A stack", X)
        X = materialize(X)
        final, predictions = self.final_estimator_, self._member_outputs(X)
        if isinstance(final, LinearMetaModel):
            passed = self._table_for(None, X) if self._passes_through else None
            return final.predict(predictions, passed)
        inputs = self._final_inputs(predictions, X)
        return members.outputs("final_estimator", final, inputs, self._classes)


class StackingRegressor(RegressorMixin, Stack):
    __doc__ = Stack.__doc__

    def predict(self, X: Any) -> Floats:
        return self._outputs(X)[:, 0]


class StackingClassifier(ClassifierMixin, Stack):
    __doc__ = Stack.__doc__

    @property
    def classes_(self) -> NDArray[Any]:
        check_is_fitted(self)
        if self._classes is None:
            raise ValueError("This classifier's model has no classes.")
        return self._classes.values

    def predict_proba(self, X: Any) -> Floats:
        """A column for each of `classes_`."""
        return self._outputs(X)

    def predict(self, X: Any) -> NDArray[Any]:
        """The most probable class."""
        return self.classes_[self._outputs(X).argmax(axis=1)]

    def _read_target(self, y: Any, n_rows: int) -> tuple[Classes | None, NDArray[Any]]:
        classes, codes = Classes.learn(y, n_rows)
        return classes, codes.astype(np.intp)


def _predict_fold(
    name: str, member: Any, X: Any, y: Any, weights: Any, fold: splits.Split, classes: Any
) -> Floats:
    fitted = members.fit_on_rows(name, member, X, y, weights, fold[0])
    return members.outputs(name, fitted, take_rows(X, fold[1]), classes)


def _by_row(predicted: list[Floats], folds: list[splits.Split], n_rows: int) -> Floats:
    """Each row's mean over the folds that validated it; NaN if none did."""
    sums, counts = np.zeros((n_rows, *predicted[0].shape[1:])), np.zeros(n_rows)
    for predictions, (_, rows) in zip(predicted, folds, strict=True):
        sums[rows] += predictions
        counts[rows] += 1
    return sums / np.where(counts, counts, np.nan)[:, None, None]


def _as_features(predictions: Floats) -> Floats:
    """A column per member or, with more than two classes, per member and class."""
    if predictions.shape[2] == 2:
        return predictions[:, :, 1]
    return predictions.reshape(len(predictions), -1)
