"""Each row's weight in the fit, from its own and from its class's."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from stagewise.data.spread import Spread
from stagewise.data.sums import totals
from stagewise.data.tables import Table
from stagewise.data.targets import Classes

# Gradients are float32, and are summed and squared.
_MAGNITUDES = (1e-30, 1e30)


def class_factors(
    class_weight: Any, classes: Classes | None, codes: NDArray[Any], weight: Any, spread: Spread
) -> NDArray[Any] | None:
    if class_weight is None:
        return None
    if classes is None:
        raise ValueError("class_weight is for classifiers. Pass sample_weight to fit instead.")
    if class_weight == "balanced":
        sizes = _class_sizes(codes.astype(np.int16), len(classes), weight, spread)
        return sizes.sum() / (np.count_nonzero(sizes) * np.where(sizes > 0, sizes, np.inf))
    labels, factors = classes.values.tolist(), np.ones(len(classes))
    for label, factor in class_weight.items():
        if label not in labels:
            raise ValueError(
                f"class_weight names {label!r}, which is not a class of y, such as {labels[0]!r}."
            )
        factors[labels.index(label)] = factor
    return factors


def _class_sizes(codes: NDArray[Any], n_classes: int, weight: Any, spread: Spread) -> NDArray[Any]:
    counts = np.bincount(codes, minlength=n_classes)
    if weight is None:
        return spread.sum(counts)
    by_class = np.split(weight[np.argsort(codes, kind="stable")], np.cumsum(counts)[:-1])
    return np.array(totals(by_class, spread))


def weighty_rows(X: Table, target: NDArray[Any], weight: Any, factors: Any) -> tuple[Any, ...]:
    """A row of weight 0 must leave no trace, not even in the bins or the levels."""
    if factors is not None:
        weight = factors[target.astype(np.intp)] * (1 if weight is None else weight)
        if not X.spread.max(weight.any()):
            raise ValueError("class_weight leaves no row with a weight above 0.")
    is_kept = None if weight is None or X.spread.min(weight.all()) else weight > 0
    if is_kept is not None:
        X, target, weight = X.take(is_kept), target[is_kept], weight[is_kept]
    size = X.spread.max(max(-target.min(initial=0), target.max(initial=0))) or 1.0
    heaviest = 1.0 if weight is None else X.spread.max(weight.max(initial=0))
    smallest, largest = _MAGNITUDES
    if not all(smallest <= own <= largest for own in (size, heaviest, size * heaviest)):
        raise ValueError(
            f"The target reaches {size:g} and the weights {heaviest:g}. Both, and their product, "
            f"must reach between {smallest:g} and {largest:g}. Change their units."
        )
    return X, target, weight, is_kept
