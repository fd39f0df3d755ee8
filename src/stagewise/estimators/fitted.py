"""The prediction side of every estimator that holds trees."""

import os
from collections.abc import Callable, Iterator, Mapping
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags

from stagewise.data.containers import check_same_order, is_dask
from stagewise.estimators import persistence
from stagewise.estimators.lazy import by_partition
from stagewise.estimators.refusals import refuse_dask
from stagewise.explain.explanation import Explanation, explain
from stagewise.extras import needs_extra
from stagewise.model.inspection import gain_importances, node_table, to_frame
from stagewise.model.links import TWO_CLASS_LINKS
from stagewise.model.model import Model
from stagewise.runtime.threads import thread_count


class FittedTrees(BaseEstimator):
    """Subclasses take `n_jobs`, and set `model_` when they are fitted."""

    n_jobs: int | None
    model_: Model

    # What `save` keeps beside the parameters, where it is set, and the kind of each.
    saved_attributes: ClassVar[dict[str, Any]] = {
        "model_": Model,
        "params_": dict,
        "history_": dict,
        "validation_loss_": float | None,
        "target_name_": str | None,
    }

    def __sklearn_is_fitted__(self) -> bool:
        return "model_" in vars(self)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = tags.input_tags.categorical = True
        return tags

    @property
    def _model(self) -> Model:
        try:
            return self.model_
        except AttributeError:
            message = f"This {type(self).__name__} is not fitted yet. Call fit first."
            raise NotFittedError(message) from None

    @property
    def n_features_in_(self) -> int:
        return self._model.schema.n_columns

    @property
    def feature_names_in_(self) -> NDArray[Any]:
        return self._model.schema.text_names()

    @property
    def n_estimators_(self) -> int:
        """The number of rounds kept."""
        return self._model.trees.n_rounds

    @property
    def feature_importances_(self) -> NDArray[np.float64]:
        """Each column's share of the gain of all splits."""
        return gain_importances(self._model)

    @by_partition
    def predict_raw(self, X: Any) -> NDArray[np.float64]:
        """The score before the link, with a column per output if there are several."""
        return _squeezed(self._raw(X))

    def staged_predict_raw(self, X: Any) -> Iterator[NDArray[np.float64]]:
        """The raw score after each round."""
        return map(_squeezed, self._staged_raw(X))

    @by_partition
    def apply(self, X: Any) -> NDArray[np.int32]:
        """The leaf that each row reaches, with a column per tree: a `node` of `trees_table`."""
        return self._model.apply(X, thread_count(self.n_jobs))

    def trees_table(self) -> Any:
        """A row per node: a pandas frame, or a polars one where pandas is not installed."""
        return to_frame(node_table(self._model))

    def explain(self, X: Any) -> Explanation:
        """What each column adds to each row's raw score: exact SHAP values."""
        refuse_dask("explain", X)
        return explain(self._model, X, thread_count(self.n_jobs))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to one file, which `stagewise.load` reads. It holds no code."""
        persistence.save(self, path)

    def export(self, path: str | os.PathLike[str]) -> None:
        """Write the model for other software: `.onnx`, or `.json` for XGBoost."""
        from stagewise.formats.export.writing import export_model

        export_model(self._model, path)

    def _raw(self, X: Any) -> NDArray[np.float64]:
        return self._model.predict_raw(X, self.n_jobs)

    def _staged_raw(self, X: Any) -> Iterator[NDArray[np.float64]]:
        refuse_dask("A staged prediction", X)
        return self._model.staged_raw(X, thread_count(self.n_jobs))


class FittedRegressor(RegressorMixin, FittedTrees):
    @by_partition
    def predict(self, X: Any) -> NDArray[np.float64]:
        """A number per row, or a column for each output or quantile."""
        return self._predictions(self._raw(X))

    def predict_one(self, row: Mapping[Any, Any]) -> float | list[float]:
        """The prediction for a dict from column to value. Several outputs come as a list."""
        model = self._model
        (predictions,) = model.linked(model.predict_row(row)).tolist()
        return predictions[0] if len(predictions) == 1 else predictions

    def staged_predict(self, X: Any) -> Iterator[NDArray[np.float64]]:
        """The prediction after each round."""
        return map(self._predictions, self._staged_raw(X))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R², or for a list of quantiles the share of the pinball loss that is explained."""
        if self._model.link != "sorted":
            from sklearn.metrics import r2_score

            return _usual_score(r2_score, self, X, y, sample_weight)
        from stagewise.estimators.metrics import evaluate

        pinball = evaluate(self, X, y, sample_weight)[0]
        return 1 - pinball.value / pinball.baseline if pinball.baseline else 0.0

    def _predictions(self, raw: NDArray[np.float64]) -> NDArray[np.float64]:
        linked = self._model.linked(raw)
        return linked if self._model.link == "sorted" else _squeezed(linked)


class FittedClassifier(ClassifierMixin, FittedTrees):
    @property
    def classes_(self) -> NDArray[Any]:
        if self._model.classes is None:
            raise ValueError("This classifier's model has no classes.")
        return self._model.classes.values

    @by_partition
    def predict(self, X: Any) -> NDArray[Any]:
        """The most probable class."""
        return self._labels(self._raw(X))

    @by_partition
    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        """A column for each of `classes_`."""
        return self._model.linked(self._raw(X))

    def predict_one(self, row: Mapping[Any, Any]) -> dict[Any, float]:
        """The probability of each class, for a dict from column to value."""
        model = self._model
        (probabilities,) = model.linked(model.predict_row(row)).tolist()
        return dict(zip(self.classes_.tolist(), probabilities, strict=True))

    @by_partition
    def decision_function(self, X: Any) -> NDArray[np.float64]:
        """A score per class. For two classes, one score that is positive for the second."""
        return _decisions(self._raw(X))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of rows whose class is predicted."""
        from sklearn.metrics import accuracy_score

        return _usual_score(accuracy_score, self, X, y, sample_weight)

    def staged_predict(self, X: Any) -> Iterator[NDArray[Any]]:
        """The most probable class after each round."""
        return map(self._labels, self._staged_raw(X))

    def staged_predict_proba(self, X: Any) -> Iterator[NDArray[np.float64]]:
        """The probabilities after each round."""
        return map(self._model.linked, self._staged_raw(X))

    def staged_decision_function(self, X: Any) -> Iterator[NDArray[np.float64]]:
        """The decision function after each round."""
        return map(_decisions, self._staged_raw(X))

    def _labels(self, raw: NDArray[np.float64]) -> NDArray[Any]:
        if self._model.link in TWO_CLASS_LINKS:
            return self.classes_.take(raw[:, 0] > 0)
        return self.classes_[raw.argmax(axis=1)]


def _usual_score(
    metric: Callable[..., float], estimator: Any, X: Any, y: Any, weight: Any
) -> float:
    """Of Dask collections, only y, the weights and the predictions come to the client."""
    check_same_order(X, y, "y")
    check_same_order(X, weight, "sample_weight")
    predicted = estimator.predict(X)
    if any(map(is_dask, (predicted, y, weight))):
        with needs_extra("dask"):
            from stagewise.distributed.predicting import computed

        predicted, y, weight = computed(predicted, y, weight)
    return metric(y, predicted, sample_weight=weight)


def _squeezed(columns: NDArray[np.float64]) -> NDArray[np.float64]:
    return columns[:, 0] if columns.shape[1] == 1 else columns


def _decisions(raw: NDArray[np.float64]) -> NDArray[np.float64]:
    return raw[:, 1] - raw[:, 0] if raw.shape[1] == 2 else _squeezed(raw)
