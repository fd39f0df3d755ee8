"""The shares of several recipes in the model, chosen on held-out rows."""

from collections.abc import Sequence
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stagewise.boost.dataset import Dataset
from stagewise.losses.base import Loss
from stagewise.runtime.threads import Team

# A coarse grid needs no derivative, and leaves little room to fit noise.
_STEPS = 5


def best_shares(
    raws: Sequence[NDArray[Any]], held: Dataset, loss: Loss
) -> tuple[NDArray[Any], NDArray[Any], float]:
    """From each recipe's raw scores for `held`: their shares, the mixed scores, and their loss."""
    base = np.zeros(raws[0].shape[1])
    rows = loss.scored_rows(held.target, held.weight, base, Team(1), held.groups, held.spread)
    rows.validate()

    def mixed(shares: NDArray[Any]) -> Any:
        return sum(share * raw for share, raw in zip(shares, raws, strict=True))

    def loss_of(shares: NDArray[Any]) -> float:
        rows.scores[:] = mixed(shares).T
        return loss.evaluate(rows)

    counts = product(range(_STEPS + 1), repeat=len(raws))
    shares = min((np.array(own) / _STEPS for own in counts if sum(own) == _STEPS), key=loss_of)
    return shares, mixed(shares), loss_of(shares)
