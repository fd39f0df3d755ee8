"""The losses by the names that `loss` takes. The first of each kind is the default."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from stagewise.data.spread import ALONE, Spread
from stagewise.estimators.problem import Problem
from stagewise.losses.base import Array, Loss
from stagewise.losses.custom import CustomLoss, UserLoss
from stagewise.losses.exponential import Exponential
from stagewise.losses.huber import Huber
from stagewise.losses.lambdarank import LambdaRank, has_order
from stagewise.losses.logistic import Logistic
from stagewise.losses.quantile import AbsoluteError, Pinball
from stagewise.losses.several import SeveralOutputs
from stagewise.losses.softmax import Softmax
from stagewise.losses.squared import SquaredError
from stagewise.losses.tweedie import Gamma, Poisson, Tweedie


class Request(NamedTuple):
    """What the loss of one target column is made from."""

    parameter: Any
    target: Array  # less the offset
    weight: Array | None
    n_classes: int
    spread: Spread = ALONE


class Entry(NamedTuple):
    make: Callable[[Request], Loss]
    parameter: str | None = None  # the estimators' parameter that this loss alone takes
    default: Any = None


LossTable = dict[str, Entry]

REGRESSION_LOSSES: LossTable = {
    "squared_error": Entry(lambda r: SquaredError()),
    "absolute_error": Entry(lambda r: AbsoluteError()),
    "huber": Entry(lambda r: Huber(r.target, r.weight, r.spread)),
    "quantile": Entry(lambda r: Pinball(r.parameter), "quantile", 0.5),
    "poisson": Entry(lambda r: Poisson()),
    "gamma": Entry(lambda r: Gamma()),
    "tweedie": Entry(lambda r: Tweedie(r.parameter), "tweedie_power", 1.5),
}
CLASSIFICATION_LOSSES: LossTable = {
    "log_loss": Entry(lambda r: Logistic() if r.n_classes == 2 else Softmax(r.n_classes)),
    "exponential": Entry(lambda r: Exponential()),
}
RANKING_LOSSES: LossTable = {"lambdarank": Entry(lambda r: LambdaRank())}


def make_loss(
    table: LossTable, chosen: dict[str, Any], problem: Problem
) -> tuple[dict[str, Any], Loss]:
    """The resolved parameters that describe the loss, and the loss."""
    name, entry = _entry(table, chosen.get("loss", next(iter(table))))
    for owner, other in REGRESSION_LOSSES.items():
        if other.parameter in chosen and owner != name:
            raise ValueError(
                f"{other.parameter} belongs to loss={owner!r}, and the loss is {name!r}. "
                f"Set loss={owner!r}, or leave {other.parameter} out."
            )
    described, parameter = {"loss": name}, None
    if entry.parameter:
        parameter = np.asarray(chosen.get(entry.parameter, entry.default), float).tolist()
        described[entry.parameter] = parameter
    loss = _over_outputs(entry, parameter, problem)
    _check(name, loss, chosen, problem)
    return described, loss


def _entry(table: LossTable, loss: Any) -> tuple[str, Entry]:
    may_be_custom = table is not RANKING_LOSSES
    if may_be_custom and isinstance(loss, CustomLoss):
        return "custom", Entry(lambda r: UserLoss(loss, "logistic" if r.n_classes else "identity"))
    if not isinstance(loss, str) or loss not in table:
        choices = [*map(repr, table)] + ["a stagewise.CustomLoss"] * may_be_custom
        raise ValueError(f"loss must be {' or '.join(choices)}, not {loss!r}.")
    return loss, table[loss]


def _over_outputs(entry: Entry, parameter: Any, problem: Problem) -> Loss:
    """A part for each column of the target, or for each level in a list of quantiles."""
    data, is_list = problem.train, isinstance(parameter, list)
    if is_list and len(parameter) > 1 and data.target.ndim > 1:
        raise ValueError("A list in quantile needs a y of one column. Fit a model for each column.")
    columns = np.atleast_2d(data.target.T if data.offset is None else data.target.T - data.offset)
    parts = [
        entry.make(Request(own, column, data.weight, len(problem.classes or ()), data.spread))
        for column in columns
        for own in (parameter if is_list else [parameter])
    ]
    if len(parts) == 1 and not is_list:
        return parts[0]
    return SeveralOutputs(parts, parts[0].link if len(columns) > 1 else "sorted")


def _check(name: str, loss: Loss, chosen: dict[str, Any], problem: Problem) -> None:
    n_classes = len(problem.classes or ())
    if n_classes > 2 and loss.link != "softmax":
        raise ValueError(
            f"The {name} loss is for two classes, and y has {n_classes}. Use loss='log_loss'."
        )
    if n_classes > 2 and "offset_column" in chosen:
        raise ValueError(
            f"offset_column shifts one score, and {n_classes} classes have one each. Leave it out."
        )
    if "exposure_column" in chosen and loss.link != "exp":
        raise ValueError(
            f"exposure_column needs loss='poisson', 'gamma' or 'tweedie', not {name!r}. "
            "To add a column to the raw score, name it in offset_column."
        )
    for data, label in ((problem.train, "y"), (problem.validation, "y_val")):
        if data is None:
            continue
        loss.check_target(data.target, label, data.spread)
        if data.groups is not None:
            _check_queries(data.target, data.groups, label, data.spread)


def _check_queries(target: Array, groups: Array, label: str, spread: Spread) -> None:
    n_held = spread.sum(np.count_nonzero(np.bincount(groups)))
    if n_held > spread.max(groups.max(initial=0)) + 1:
        raise ValueError(
            "Ranking needs all the rows of a query on one worker, and some of group_column's lie "
            "on several. Bring them together first, as with Dask's shuffle(on=...)."
        )
    if not spread.max(has_order(target, groups).any()):
        raise ValueError(
            f"No group has rows of different relevance in {label}, so there is nothing to rank "
            f"(n_samples={spread.count(len(target))}). Check that group_column names the query, "
            "which several rows share."
        )
