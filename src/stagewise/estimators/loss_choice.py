"""From the parameters that name a loss to one that suits the problem."""

from typing import Any

import numpy as np

from stagewise.data.spread import Spread
from stagewise.estimators.problem import Problem
from stagewise.losses.base import Array, Loss, LossInputs, NamedLoss, Task
from stagewise.losses.catalogue import DEFAULT_LOSSES, LOSSES, losses_for
from stagewise.losses.custom import CustomLoss, UserLoss
from stagewise.losses.ndcg import has_order
from stagewise.losses.several import SeveralOutputs


def make_loss(task: Task, chosen: dict[str, Any], problem: Problem) -> tuple[dict[str, Any], Loss]:
    """The resolved parameters that describe the loss, and the loss."""
    named = _named_loss(task, chosen.get("loss", DEFAULT_LOSSES[task]))
    name = named.name
    for owner, other in LOSSES.items():
        if other.parameter in chosen and owner != name:
            raise ValueError(
                f"{other.parameter} belongs to loss={owner!r}, and the loss is {name!r}. "
                f"Set loss={owner!r}, or leave {other.parameter} out."
            )
    described, parameter = {"loss": name}, None
    if named.parameter:
        parameter = np.asarray(chosen.get(named.parameter, named.default), float).tolist()
        described[named.parameter] = parameter
    loss = _over_outputs(named, parameter, problem)
    _check(name, loss, chosen, problem)
    return described, loss


def _named_loss(task: Task, loss: Any) -> NamedLoss:
    may_be_custom = task != "ranking"
    if may_be_custom and isinstance(loss, CustomLoss):
        link = "logistic" if task == "classification" else "identity"
        return NamedLoss("custom", task, lambda _: UserLoss(loss, link))
    if not isinstance(loss, str) or loss not in losses_for(task):
        choices = [*map(repr, losses_for(task))] + ["a stagewise.CustomLoss"] * may_be_custom
        raise ValueError(f"loss must be {' or '.join(choices)}, not {loss!r}.")
    return LOSSES[loss]


def _over_outputs(named: NamedLoss, parameter: Any, problem: Problem) -> Loss:
    """A loss for each column of the target, or for each level in a list of quantiles."""
    data, is_list = problem.train, isinstance(parameter, list)
    if is_list and len(parameter) > 1 and data.target.ndim > 1:
        raise ValueError("A list in quantile needs a y of one column. Fit a model for each column.")
    columns = np.atleast_2d(data.target.T if data.offset is None else data.target.T - data.offset)
    losses = [
        named.make(LossInputs(own, column, data.weight, len(problem.classes or ()), data.spread))
        for column in columns
        for own in (parameter if is_list else [parameter])
    ]
    if len(losses) == 1 and not is_list:
        return losses[0]
    return SeveralOutputs(losses, losses[0].link if len(columns) > 1 else "sorted")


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
