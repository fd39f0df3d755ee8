"""Prediction intervals by split conformal prediction on scaled errors (Lei et al. 2018).

Half of the held-out rows teach a few small trees how large the error is. The other half's errors,
divided by that size, are kept in order, and an interval spans the wanted share of them.
"""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stagewise.boost.dataset import Dataset, gathered_features
from stagewise.boost.splits import Split, holdout
from stagewise.data.binning import MAX_BINS
from stagewise.data.containers import count_rows, materialize
from stagewise.data.features import Features
from stagewise.data.shuffles import random_rows
from stagewise.estimators.checks import PROPER_SHARE
from stagewise.estimators.small_runs import small_run
from stagewise.losses.squared import SquaredError
from stagewise.model.inspection import gain_importances
from stagewise.model.model import Model
from stagewise.model.predictor import Predictor
from stagewise.model.trees import Trees

Array = NDArray[Any]

# These bound the cost in time and in the model file, whatever the table's size.
_MOST_ROWS, _MOST_FEATURES, _MOST_ERRORS = 20_000, 32, 1999
_LEAST_ROWS_TO_SCALE = 80
# Only splits that beat chance are made, so shrinking them would just leave wide errors too narrow.
_SIZE_TREES = {"n_estimators": 10, "learning_rate": 1.0, "max_leaf_nodes": 8}
_REMEDY = "Set cv=5 or validation_fraction=0.2, or pass X_val and y_val to fit"


class Calibration(NamedTuple):
    """Of one column of the target. A model file holds it as a plain tuple."""

    features: Array  # the schema's features that the trees read, after the raw scores
    log_size: Trees | None  # None where the rows were too few: all errors then have one size
    errors: Array  # over their size, ascending


def calibrate(
    model: Model,
    held: Dataset,
    raw: Array,
    *,
    groups: Array | None = None,
    times: Array | None = None,
) -> list[Calibration] | None:
    """What `predict_interval` needs, from rows that did not train the trees that gave `raw`.

    `held` has the schema's features, and `raw` has the shape (rows, outputs) and includes the
    offset. `groups` and `times` are by row of the features. Classifiers and rankers get None.
    """
    if model.classes is not None or held.groups is not None:
        return None
    drawn = random_rows(len(held), _MOST_ROWS, 0, held.spread)
    held, raw, chosen = held.take(drawn), raw[drawn], _telling_features(model, held)
    features = gathered_features(_inputs(raw, held.features, held.rows, chosen), held.spread)
    roles = (None if role is None else role[held.rows] for role in (groups, times))
    target, weight, raw, groups, times = held.spread.gather(held.target, held.weight, raw, *roles)
    targets = target.reshape(len(target), -1)
    errors = targets - _centres(model, raw, targets.shape[1])
    if (halves := _halves(len(target), groups, times)) is None:
        found: list[Any] = [(None, _even_steps(own, weight)) for own in errors.T]
    else:
        n_levels = np.append(np.zeros(raw.shape[1], np.intp), model.schema.n_levels[chosen])
        found = [_learn_size(Dataset(features, n_levels, own, weight), *halves) for own in errors.T]
    # Under a drift, the side on which past errors fell says little of later ones.
    return [
        Calibration(chosen, trees, own if times is None else np.sort(np.append(own, -own)))
        for trees, own in found
    ]


def _halves(n_rows: int, groups: Array | None, times: Array | None) -> Split | None:
    """The errors of one period or group are alike, so they must not teach their own size."""
    role = groups if times is None else times
    if n_rows < _LEAST_ROWS_TO_SCALE or (role is not None and role.min() == role.max()):
        return None
    halves = holdout(n_rows, 0.5, 0, groups=groups if times is None else None, times=times)
    return halves if min(map(len, halves)) >= n_rows / 4 else None


def _centres(model: Model, raw: Array, n_columns: int) -> Array:
    """The predictions, or the middle of several quantiles of one column."""
    predicted = model.linked(raw)
    return predicted if raw.shape[1] == n_columns else (predicted[:, :1] + predicted[:, -1:]) / 2


def _telling_features(model: Model, held: Dataset) -> Array:
    if not isinstance(held.features, Features):  # they lie on another device
        return np.empty(0, np.intp)
    usable = np.flatnonzero(model.schema.n_levels <= MAX_BINS)
    if len(usable) <= _MOST_FEATURES:
        return usable
    gains = gain_importances(model)[model.schema.feature_sources[usable]]
    return np.sort(usable[np.argsort(-gains, kind="stable")[:_MOST_FEATURES]])


def _inputs(raw: Array, features: Features, rows: Array | None, chosen: Array) -> Features:
    # A sparse column costs all the rows' entries, and a streamed one a pass over the table.
    if (features.is_sparse or features.is_streamed) and rows is not None:
        features, rows = features.take(rows), None
    columns = (features.column(feature) for feature in chosen)
    return Features([raw, *(own if rows is None else own[rows] for own in columns)], len(raw))


def _learn_size(errors: Dataset, teaching: Array, ranked: Array) -> tuple[Trees | None, Array]:
    sizes = np.abs(errors.target - np.median(errors.target[teaching]))
    if not sizes[teaching].any():
        return None, _even_steps(errors.target, errors.weight)
    # The floor keeps errors near 0 from ruling the logarithms.
    floor = 0.02 * np.median(sizes[teaching][sizes[teaching] > 0])
    logs = replace(errors, target=np.log(sizes + floor), weight=None)
    # A split must gain more than chance gives, or rows of equal noise would get unequal widths.
    parameters: dict[str, Any] = _SIZE_TREES | {"min_split_gain": 6 * logs.target[teaching].var()}
    trees, raw = small_run(logs.take(teaching), logs.take(ranked), SquaredError(), parameters)
    kept = errors.take(ranked)
    return trees, _even_steps(kept.target / np.exp(raw[:, 0]), kept.weight)


def _even_steps(errors: Array, weight: Array | None) -> Array:
    """The errors in order, as if of equal weight: as many as the weights are worth."""
    weight = np.ones(len(errors)) if weight is None else weight / weight.max()
    count = min(round(float(weight.sum() ** 2 / (weight @ weight))), _MOST_ERRORS)
    levels = (np.arange(count) + 0.5) / count
    return np.quantile(errors, levels, weights=weight, method="inverted_cdf")


def predict_interval(
    model: Model, saved: list[Any] | None, X: Any, coverage: float, n_threads: int
) -> Array:
    """Of shape (rows, 2), or (rows, columns, 2) for a target of several columns."""
    if not PROPER_SHARE.accepts(coverage):
        raise ValueError(f"coverage must be {PROPER_SHARE.wanted}, not {coverage!r}.")
    if not saved:
        raise ValueError(
            f"Intervals need the errors of held-out rows, and this fit held none out. {_REMEDY}. "
            "A fit that continues on new rows needs X_val."
        )
    calibrations = [Calibration(*fields) for fields in saved]
    X = materialize(X)
    bounds = np.empty((count_rows(X), len(calibrations), 2))
    bounds[:] = [_error_range(own.errors, coverage) for own in calibrations]
    raw = model.predict_raw(X, n_threads)

    def scale(batch: Any, rows: slice) -> None:
        features = model.schema.transform(batch)
        for column, own in enumerate(calibrations):
            if own.log_size is not None:
                inputs = _inputs(raw[rows], features, None, own.features)
                sizes = Predictor(own.log_size, inputs.n_features).scores(inputs, n_threads)
                bounds[rows, column] *= np.exp(sizes)

    model.in_batches(X, scale)
    bounds += _centres(model, raw, len(calibrations))[:, :, None]
    if model.link == "exp":
        np.maximum(bounds, 0, out=bounds)
    return bounds[:, 0] if len(calibrations) == 1 else bounds


def _error_range(errors: Array, coverage: float) -> tuple[float, float]:
    """A new error falls into each of the n + 1 gaps among n others with equal chance."""
    tail = (1 - coverage) / 2 * (1 + 1e-9)  # 1 - 0.9 is a little less than 0.1
    n_outside = min(math.floor((len(errors) + 1) * tail), (len(errors) + 1) // 2)
    if n_outside < 1:
        remedy = "Ask for less" if len(errors) >= _MOST_ERRORS else f"{_REMEDY}, or ask for less"
        raise ValueError(
            f"coverage={coverage} needs {math.ceil(1 / tail) - 1:,} held-out errors, and the fit "
            f"kept {len(errors):,}. {remedy}."
        )
    return errors[n_outside - 1], errors[-n_outside]
