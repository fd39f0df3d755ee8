"""Predictions against what was observed."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import NDArray
from sklearn.base import is_classifier

from stagewise.data.containers import check_same_order
from stagewise.data.targets import Classes, read_numeric_target, read_weights
from stagewise.plot.canvas import BLUE, GREY, ORANGE, axes, label

Array = NDArray[Any]

_MOST_POINTS = 5_000


def calibration(
    model: Any, X: Any, y: Any, sample_weight: Any = None, *, bins: int = 10, ax: Axes | None = None
) -> Axes:
    """Mean outcome against mean prediction, in bins of equal weight, with two standard errors.

    With more than two classes, the outcome is whether the likeliest class was right.
    """
    check_same_order(X, y, "y")
    check_same_order(X, sample_weight, "sample_weight")
    if is_classifier(model):
        probabilities = model.predict_proba(X)
        codes = Classes(model.classes_).encode(y, len(probabilities), "y")
        if len(model.classes_) == 2:
            predicted, observed = probabilities[:, 1], codes
            names = f"predicted probability of {label(model.classes_[1])}", "observed share"
        else:
            predicted, observed = probabilities.max(axis=1), probabilities.argmax(axis=1) == codes
            names = "probability of the predicted class", "share that is right"
    else:
        predicted, observed = _predicted_and_observed(model, X, y)
        names = "mean prediction", "observed mean"
    centres, means, errors = _binned(predicted, observed, sample_weight, bins)
    ax = axes(ax)
    ends = [min(centres.min(), means.min()), max(centres.max(), means.max())]
    ax.plot(ends, ends, color=GREY, linestyle="--", label="perfect")
    ax.errorbar(centres, means, 2 * errors, color=BLUE, marker="o", markersize=4, label="model")
    ax.set(xlabel=names[0], ylabel=names[1], title="Calibration")
    ax.legend(frameon=False)
    return ax


def residuals(
    model: Any, X: Any, y: Any, sample_weight: Any = None, *, ax: Axes | None = None
) -> Axes:
    """Observed minus predicted, against the prediction, with the mean of each tenth of the rows."""
    if is_classifier(model):
        raise TypeError("A classifier has no residuals. Use plot.calibration.")
    check_same_order(X, y, "y")
    check_same_order(X, sample_weight, "sample_weight")
    predicted, observed = _predicted_and_observed(model, X, y)
    errors = observed - predicted
    shown = np.random.default_rng(0).permutation(len(errors))[:_MOST_POINTS]
    ax = axes(ax)
    ax.axhline(0, color=GREY, linestyle="--")
    ax.scatter(predicted[shown], errors[shown], 8, BLUE, alpha=0.35, linewidths=0, rasterized=True)
    centres, means, _ = _binned(predicted, errors, sample_weight, 10)
    ax.plot(centres, means, color=ORANGE, marker="o", markersize=4, label="mean")
    ax.set(xlabel="prediction", ylabel="observed minus predicted", title="Residuals")
    ax.legend(frameon=False)
    return ax


def _predicted_and_observed(model: Any, X: Any, y: Any) -> tuple[Array, Array]:
    predicted = model.predict(X)
    if predicted.ndim > 1:
        raise ValueError(f"This plot shows one output, and the model has {predicted.shape[1]}.")
    return predicted, read_numeric_target(y, len(predicted))


def _binned(x: Array, y: Array, sample_weight: Any, bins: int) -> tuple[Array, Array, Array]:
    """The mean of x, the mean of y and its standard error, in bins of x."""
    weights = read_weights(sample_weight, len(x))
    weights = np.ones(len(x)) if weights is None else weights
    x, y, weights = x[weights > 0], y[weights > 0], weights[weights > 0]
    edges = np.quantile(x, np.arange(1, bins) / bins, weights=weights, method="inverted_cdf")
    bin_of_row = np.unique(np.searchsorted(edges, x), return_inverse=True)[1]
    shares = weights / np.bincount(bin_of_row, weights)[bin_of_row]
    centres, means = np.bincount(bin_of_row, shares * x), np.bincount(bin_of_row, shares * y)
    return centres, means, np.sqrt(np.bincount(bin_of_row, (shares * (y - means[bin_of_row])) ** 2))
