"""Fitting any scikit-learn estimator, and reading its predictions in one form."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax
from sklearn.base import BaseEstimator, clone, is_classifier
from sklearn.utils.validation import has_fit_parameter

from stagewise.data.containers import take_rows
from stagewise.data.faults import faults
from stagewise.data.targets import Classes

Floats = NDArray[np.float64]


class NamedMembers(BaseEstimator):
    """Lets searches reach each of `estimators` by its name."""

    estimators: list[tuple[str, Any]]

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """With `deep`, also each member by its name, and its parameters as `name__parameter`."""
        parameters = super().get_params(deep)
        for name, member in self._pairs() if deep else []:
            parameters[name] = member
            if hasattr(member, "get_params") and not isinstance(member, type):
                parameters |= {f"{name}__{k}": value for k, value in member.get_params().items()}
        return parameters

    def set_params(self, **parameters: Any) -> Self:
        self.estimators = parameters.pop("estimators", self.estimators)
        if any(name in parameters for name, _ in self._pairs()):
            self.estimators = [(name, parameters.pop(name, old)) for name, old in self._pairs()]
        return super().set_params(**parameters)

    def _pairs(self) -> list[tuple[str, Any]]:
        """The members, or none if `estimators` is malformed, which only `fit` may complain of."""
        given = self.estimators
        are_pairs = isinstance(given, list | tuple) and all(
            isinstance(pair, list | tuple) and len(pair) == 2 and isinstance(pair[0], str)
            for pair in given
        )
        return list(given) if are_pairs else []

    def _check_names(self) -> None:
        names = [name for name, _ in self._pairs()]
        if not names:
            raise ValueError("estimators must be a list of one or more (name, estimator) pairs.")
        for name in names:
            if names.count(name) > 1 or "__" in name or name in self.get_params(deep=False):
                raise ValueError(
                    f"A member cannot be named {name!r}: each name must be unique, hold no '__' "
                    "and differ from the stack's parameters."
                )


def configured(estimator: Any, classes: Classes | None, roles: Mapping[str, Any]) -> Any:
    """A clone that keys class weights by code and, if it can, respects the stack's roles in its
    own internal splits."""
    estimator = clone(estimator)
    changes = {}
    for name, value in estimator.get_params().items():
        if name in roles and value is None:
            changes[name] = roles[name]
        elif classes and name.endswith("class_weight") and isinstance(value, Mapping):
            codes = classes.encode(list(value), label=name).astype(int).tolist()
            changes[name] = dict(zip(codes, value.values(), strict=True))
    return estimator.set_params(**changes)


def reads_groups(estimator: Any) -> bool:
    parameters = estimator.get_params().items()
    return any(name.endswith("group_column") and value is not None for name, value in parameters)


def weight_keyword(name: str, estimator: Any) -> str:
    """The argument of `fit` that takes row weights. In a pipeline they go to the last step."""
    if hasattr(estimator, "steps"):
        step, last = estimator.steps[-1]
        return f"{step}__{weight_keyword(name, last)}"
    if not has_fit_parameter(estimator, "sample_weight"):
        raise ValueError(
            f"{name!r} is a {type(estimator).__name__}, which cannot be fitted with "
            "sample_weight. Leave it out of the stack, or fit without weights."
        )
    return "sample_weight"


def fit_on_rows(
    name: str, estimator: Any, X: Any, y: NDArray[Any], weights: Floats | None, rows: Any = None
) -> Any:
    """A fitted clone. `rows` is None for all."""
    if rows is not None:
        X, y, weights = take_rows(X, rows), y[rows], None if weights is None else weights[rows]
    weighing = {} if weights is None else {weight_keyword(name, estimator): weights}
    try:
        fitted = clone(estimator)
        fitted.fit(X, y, **weighing)
    except (TypeError, ValueError) as error:
        kind = ValueError if isinstance(error, ValueError) else TypeError
        raise kind(f"The stack's {name!r} cannot be fitted: {error}") from error
    return fitted


def outputs(name: str, estimator: Any, X: Any, classes: Classes | None) -> Floats:
    """One column of values, or a probability for each class, even one that the fit never saw."""
    if classes is None:
        values = np.asarray(estimator.predict(X), np.float64)
        if values.ndim > 1 and values.shape[1] != 1:
            raise ValueError(f"{name!r} predicts {values.shape[1]} columns; a stack needs one.")
        values = values.reshape(-1, 1)
    else:
        seen = _probabilities(estimator, X)
        values = np.zeros((len(seen), len(classes)))
        values[:, np.asarray(estimator.classes_, np.intp)] = seen
    if (bad := ~np.isfinite(np.abs(values).max(axis=1))).any():
        raise ValueError(f"{name!r} predicts NaN or infinity in {faults(bad)}.")
    return values


def check_kind(name: str, estimator: Any, for_classes: bool) -> None:
    if isinstance(estimator, type) or not hasattr(estimator, "__sklearn_tags__"):
        raise TypeError(f"{name!r} must be a scikit-learn estimator, not {estimator!r}.")
    if is_classifier(estimator) != for_classes or not hasattr(estimator, "predict"):
        kind = "classifier" if for_classes else "regressor"
        raise ValueError(f"{name!r} must be a {kind}, and {type(estimator).__name__} is not.")


def _probabilities(classifier: Any, X: Any) -> Floats:
    if hasattr(classifier, "predict_proba"):
        return classifier.predict_proba(X)
    if hasattr(classifier, "decision_function"):
        scores = classifier.decision_function(X)
        if scores.ndim == 1:
            scores = np.column_stack([np.zeros(len(scores)), scores])
        return softmax(scores, axis=1)
    return classifier.predict(X)[:, None] == classifier.classes_
