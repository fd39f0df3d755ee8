"""The losses by the names that `loss` takes. Each module of this package lists its own."""

import pkgutil
from importlib import import_module

from stagewise import losses
from stagewise.losses.base import NamedLoss, Task

LOSSES: dict[str, NamedLoss] = {
    named.name: named
    for module in pkgutil.iter_modules(losses.__path__, f"{losses.__name__}.")
    if module.name != __name__
    for named in getattr(import_module(module.name), "NAMED_LOSSES", ())
}
DEFAULT_LOSSES: dict[Task, str] = {
    "regression": "squared_error",
    "classification": "log_loss",
    "ranking": "lambdarank",
}
# The estimators' parameters that together say which loss it is.
LOSS_PARAMETERS = ("loss", *(own.parameter for own in LOSSES.values() if own.parameter))


def losses_for(task: Task) -> list[str]:
    """Their names, with the default first."""
    names = [name for name, named in LOSSES.items() if named.task == task]
    return sorted(names, key=lambda name: (name != DEFAULT_LOSSES[task], name))
