"""The parameters in words, for docstrings and the reference page."""

from dataclasses import fields
from typing import Any, NamedTuple

from stagewise.estimators.checks import LARGEST_WHOLE, one_of
from stagewise.estimators.parameters import Class
from stagewise.losses.catalogue import losses_for


class Description(NamedTuple):
    values: str
    meaning: str


def describe_parameters(estimator: Any) -> dict[str, Description]:
    described = {}
    for own in fields(estimator):
        values = own.metadata["check"].wanted.replace(f" to {LARGEST_WHOLE:,}", "")
        values += "" if own.default is None else f"; by default {own.default!r}"
        described[own.name] = Description(values, own.metadata["meaning"])
    return described


def documented(estimator: Class) -> Class:
    """Append the parameters to the docstring, in NumPy's style."""
    described = describe_parameters(estimator)
    if task := getattr(estimator, "_task", None):
        meaning = f"{described['loss'].meaning} The names are {one_of(*losses_for(task)).wanted}."
        described["loss"] = described["loss"]._replace(meaning=meaning)
    lines = [*map(str.strip, (estimator.__doc__ or "").strip().splitlines()), ""]
    lines += ["A parameter left at None is filled in by the fit, and recorded in `params_`.", ""]
    lines += ["Parameters", "----------"]
    for name, (values, meaning) in described.items():
        lines += [f"{name} : {values}", f"    {meaning}"]
    estimator.__doc__ = "\n".join(lines)
    return estimator
