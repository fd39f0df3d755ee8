"""How well a fitted model predicts, beside the best constant prediction."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import sklearn  # its submodule `metrics` takes 0.4 s to load, which happens on first use
from numpy.typing import NDArray
from sklearn.base import is_classifier

from stagewise.data.containers import check_same_order, count_rows
from stagewise.data.roles import column_groups, column_values
from stagewise.data.targets import Classes, read_numeric_target, read_weights
from stagewise.estimators.refusals import refuse_dask
from stagewise.estimators.scoring import rows_scoring
from stagewise.losses.catalogue import LOSSES
from stagewise.losses.custom import CustomLoss, UserLoss
from stagewise.losses.ndcg import NDCG_DEPTH, ndcg

Array = NDArray[Any]


@dataclass(frozen=True)
class Metric:
    """`baseline` is the score of the best constant for the same rows. NaN means undefined."""

    name: str
    value: float
    baseline: float
    higher_is_better: bool = False

    @property
    def as_loss(self) -> float:
        return -self.value if self.higher_is_better else self.value


def task_of(estimator: Any) -> str:
    if is_classifier(estimator):
        return "classification"
    named = LOSSES.get(setting(estimator, "loss"))
    return named.task if named else "regression"


def setting(estimator: Any, name: str) -> Any:
    """A parameter's value as the fit resolved it; None where the estimator has no such one."""
    value = getattr(estimator, "params_", {}).get(name)
    return getattr(estimator, name, None) if value is None else value


def evaluate(estimator: Any, X: Any, y: Any, sample_weight: Any = None) -> list[Metric]:
    """The usual metrics of the estimator's task. The one that matches its loss comes first."""
    refuse_dask("This score", X, y, sample_weight)
    named = LOSSES.get(setting(estimator, "loss"))
    first = named and named.metric
    return sorted(_metrics(estimator, X, y, sample_weight), key=lambda own: own.name != first)


def _metrics(estimator: Any, X: Any, y: Any, sample_weight: Any) -> list[Metric]:
    task, (target, weights) = task_of(estimator), _read_truth(estimator, X, y, sample_weight)
    predicted = estimator.predict_proba(X) if task == "classification" else estimator.predict(X)
    weights = np.ones(len(predicted)) if weights is None else weights
    if task == "classification":
        usual = _classification(target.astype(np.intp), predicted, weights)
        return _custom(estimator, X, target, weights) + usual
    is_quantile = setting(estimator, "loss") == "quantile"
    if target.size != (len(predicted) if is_quantile else predicted.size):
        raise ValueError(
            f"The target has the shape {target.shape}, and the predictions {predicted.shape}."
        )
    if task == "ranking":
        return _ranking(target, predicted, weights, column_groups(X, estimator.group_column))
    if is_quantile:
        return _quantiles(target, predicted, weights, np.atleast_1d(setting(estimator, "quantile")))
    exposure = setting(estimator, "exposure_column")
    scale = np.ones(len(target)) if exposure is None else column_values(X, exposure)
    usual = _regression(estimator, target, predicted, weights, scale)
    return _custom(estimator, X, target, weights) + usual


def objective(estimator: Any, X: Any, y: Any, sample_weight: Any = None) -> Metric:
    """What the user wants of a boosting estimator: its `scoring`, or else its loss."""
    if (scoring := estimator.scoring) is None:
        return evaluate(estimator, X, y, sample_weight)[0]
    model, (target, weights) = estimator.model_, _read_truth(estimator, X, y, sample_weight)
    groups = column_groups(X, estimator.group_column) if task_of(estimator) == "ranking" else None
    score = rows_scoring(scoring, model.classes, model.link, target, weights, groups)
    name = scoring if isinstance(scoring, str) else "score"
    return Metric(name, score(estimator.predict_raw(X).reshape(len(target), -1)), np.nan, True)


def _read_truth(estimator: Any, X: Any, y: Any, sample_weight: Any) -> tuple[Array, Array | None]:
    """The target, as codes if it holds classes, and the weights."""
    check_same_order(X, y, "y")
    check_same_order(X, sample_weight, "sample_weight")
    n_rows = count_rows(X)
    weights = read_weights(sample_weight, n_rows)
    if is_classifier(estimator):
        return Classes(estimator.classes_).encode(y, n_rows, "The target"), weights
    return read_numeric_target(y, n_rows, allow_2d=True, label="The target"), weights


def _custom(estimator: Any, X: Any, target: Array, weights: Array) -> list[Metric]:
    loss = getattr(estimator, "loss", None)
    if not isinstance(loss, CustomLoss) or target.ndim > 1:
        return []
    constant = np.full(len(target), UserLoss(loss, "identity").best_constant(target, weights)[0])
    value, baseline = (
        float(np.average(loss.value(target, raw), weights=weights))
        for raw in (estimator.predict_raw(X), constant)
    )
    return [Metric("custom_loss", value, baseline)]


def _classification(codes: Array, probabilities: Array, weights: Array) -> list[Metric]:
    mean = partial(np.average, weights=weights)
    shares = np.bincount(codes, weights, probabilities.shape[1]) / weights.sum()
    present = np.flatnonzero(shares)
    of_truth = probabilities[np.arange(len(codes)), codes]
    log_loss = -mean(np.log(np.maximum(of_truth, np.finfo(float).eps)))
    entropy = abs(shares[present] @ np.log(shares[present]))
    accuracy = mean(probabilities.argmax(axis=1) == codes)

    def over_classes(score: Callable[..., float], classes: Any) -> float:
        if len(present) < 2:
            return np.nan
        each = [score(codes == c, probabilities[:, c], sample_weight=weights) for c in classes]
        return float(np.mean(each))

    binary = len(shares) == 2
    found = [
        Metric("log_loss", float(log_loss), float(entropy)),
        Metric("accuracy", float(accuracy), float(shares.max()), True),
        Metric(
            "auc",
            over_classes(sklearn.metrics.roc_auc_score, [1] if binary else present),
            0.5,
            True,
        ),
    ]
    if binary:
        precision = over_classes(sklearn.metrics.average_precision_score, [1])
        found.append(Metric("average_precision", precision, float(shares[1]), True))
    return found


def _regression(
    estimator: Any, target: Array, predicted: Array, weights: Array, exposure: Array
) -> list[Metric]:
    """With an exposure, the constant is a rate."""
    rate = np.average(target, axis=0, weights=weights) / np.average(exposure, weights=weights)
    mean = np.multiply.outer(exposure, rate)
    median = np.multiply.outer(
        exposure, _quantile((target.T / exposure).T, 0.5, weights * exposure)
    )

    def compare(name: str, score: Callable[..., float], constant: Array) -> Metric:
        scores = (float(score(target, p, sample_weight=weights)) for p in (predicted, constant))
        return Metric(name, next(scores), next(scores))

    rmse = compare("rmse", sklearn.metrics.root_mean_squared_error, mean)
    mae = compare("mae", sklearn.metrics.mean_absolute_error, median)
    explained = 1 - (rmse.value / rmse.baseline) ** 2 if rmse.baseline else np.nan
    r2 = Metric("r2", explained, 0.0, True)

    loss = setting(estimator, "loss")
    if loss in ("poisson", "gamma", "tweedie"):
        power = {"poisson": 1, "gamma": 2}.get(loss) or setting(estimator, "tweedie_power")
        deviance = partial(sklearn.metrics.mean_tweedie_deviance, power=power)
        positive = np.maximum(mean, np.finfo(float).tiny)
        return [compare(f"{loss}_deviance", deviance, positive), rmse, mae, r2]
    return [rmse, mae, r2]


def _quantiles(target: Array, predicted: Array, weights: Array, levels: Array) -> list[Metric]:
    columns = predicted.reshape(len(target), -1)
    constants = _quantile(target, levels, weights)

    def pinball(quantiles: Array) -> float:
        errors = target[:, None] - quantiles
        losses = np.maximum(levels * errors, (levels - 1) * errors).mean(axis=1)
        return float(np.average(losses, weights=weights))

    def share_below(quantile: Array) -> float:
        return float(np.average(target <= quantile, weights=weights))

    return [
        Metric("pinball_loss", pinball(columns), pinball(constants)),
        *(
            Metric(f"share_below_{level:g}", share_below(column), share_below(constant))
            for level, column, constant in zip(levels, columns.T, constants, strict=True)
        ),
    ]


def _quantile(values: Array, level: Any, weights: Array) -> Array:
    return np.quantile(values, level, axis=0, weights=weights, method="inverted_cdf")


def _ranking(target: Array, scores: Array, weights: Array, groups: Array) -> list[Metric]:
    """A constant ties all rows."""
    score, raw = ndcg(NDCG_DEPTH, target, weights, groups), scores[:, None]
    return [Metric(f"ndcg@{NDCG_DEPTH}", score(raw), score(np.zeros_like(raw)), True)]
