"""The log loss, in the form that suits the number of classes."""

from stagewise.losses.base import Loss, LossInputs, NamedLoss
from stagewise.losses.logistic import Logistic
from stagewise.losses.softmax import Softmax


def _log_loss(inputs: LossInputs) -> Loss:
    return Logistic() if inputs.n_classes == 2 else Softmax(inputs.n_classes)


NAMED_LOSSES = [NamedLoss("log_loss", "classification", _log_loss)]
