"""Saving and loading estimators.

A file names an estimator's class, and holds its parameters and the fitted attributes that the
class lists in `saved_attributes`.
"""

import os
from collections.abc import Mapping
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np
from narwhals.dependencies import is_pandas_index
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from stagewise.formats import model_file

# The only classes that a file can name, and their modules in this package.
ESTIMATORS = {
    "BoostingClassifier": "boosting",
    "BoostingRanker": "ranker",
    "BoostingRegressor": "boosting",
    "ForestClassifier": "forest",
    "ForestRegressor": "forest",
    "LinearMetaModel": "stacking_meta",
    "StackingClassifier": "stacking",
    "StackingRegressor": "stacking",
}
# These belong to the machine that runs a model.
_UNSAVED_PARAMETERS = ("n_jobs", "device", "checkpoint_dir")


def save(estimator: BaseEstimator, path: str | os.PathLike[str]) -> None:
    check_is_fitted(estimator)
    model_file.write(path, estimator, _describe)


def load(path: str | os.PathLike[str]) -> Any:
    """The estimator that `save` wrote. A damaged file raises ValueError; no file can run code."""
    builders = {name: partial(_build, name) for name in ESTIMATORS}
    estimator = model_file.read(path, builders, BaseEstimator)
    check_is_fitted(estimator, msg=f"Cannot load '{path}'. It holds no fitted model.")
    return estimator


def class_named(name: str) -> Any:
    return getattr(import_module(f"stagewise.estimators.{ESTIMATORS[name]}"), name)


def _describe(value: Any) -> tuple[str, Any]:
    if isinstance(value, range) or is_pandas_index(value):
        return "tuple", list(value)
    return _describe_estimator(value)


def _describe_estimator(estimator: Any) -> tuple[str, Any]:
    name = type(estimator).__name__
    if name not in ESTIMATORS or type(estimator) is not class_named(name):
        raise TypeError(
            f"A model file holds no code, so it cannot hold a {name}, which is not one of "
            "stagewise's own estimators. Use pickle for this model."
        )
    parameters = {
        key: value
        for key, value in estimator.get_params(deep=False).items()
        if key not in _UNSAVED_PARAMETERS and _is_data(value)
    }
    fitted = {
        key: value for key, value in vars(estimator).items() if key in estimator.saved_attributes
    }
    return name, {"parameters": parameters, "fitted": fitted}


def _is_data(value: Any) -> bool:
    """False for what holds code, such as a callback, a custom loss or a splitter."""
    if isinstance(value, Mapping):
        return all(map(_is_data, value.items()))
    if isinstance(value, np.ndarray | np.generic):
        return value.dtype.kind in "biuf" or _is_data(value.tolist())
    if isinstance(value, list | tuple | set | frozenset | range) or is_pandas_index(value):
        return all(map(_is_data, value))
    if isinstance(value, BaseEstimator):
        return type(value).__name__ in ESTIMATORS
    return value is None or isinstance(value, str | int | float)


def _build(name: str, state: dict[str, Any]) -> BaseEstimator:
    estimator = class_named(name)(**state["parameters"])
    for key, value in state["fitted"].items():
        if not isinstance(value, estimator.saved_attributes[key]):
            raise ValueError(f"Its {key} is of the wrong kind.")
        setattr(estimator, key, value)
    return estimator
