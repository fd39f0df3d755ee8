"""What a loss computes over all rows has the same bits however the rows are spread."""

import numpy as np
import pytest
from workers import layouts, on_workers

from stagewise import CustomLoss
from stagewise.data.spread import ALONE
from stagewise.losses.base import LossInputs
from stagewise.losses.catalogue import LOSSES, losses_for
from stagewise.losses.custom import UserLoss
from stagewise.losses.selection import weighted_quantile
from stagewise.losses.tweedie import Poisson
from stagewise.runtime.threads import Team

N = 1500
LOG_COSH = CustomLoss(lambda y, raw: np.log(np.cosh(raw - y)), lambda y, raw: np.tanh(raw - y))


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize(
    "name", [*losses_for("regression"), *losses_for("classification"), "custom"]
)
def test_constants_units_and_validation_losses(name, is_weighted):
    rng = np.random.default_rng(0)
    y, offset, weight = np.sort(rng.gamma(2, size=N)), rng.normal(size=N), rng.lognormal(size=N)
    y = (y > 2).astype(float) if name in losses_for("classification") else y

    def figures(spread, rows):
        own = y[rows], weight[rows] if is_weighted else None
        named = LOSSES.get(name)
        loss = UserLoss(LOG_COSH, "identity")
        loss = named.make(LossInputs(named.default, *own, 2, spread)) if named else loss
        base = loss.best_constant(*own, spread)
        scored = loss.scored_rows(*own, base, Team(1), None, spread)
        scored.validate()
        scored.scores += offset[rows]
        beside = loss.best_constant_beside(offset[rows], *own, spread)
        return [*base, *beside, loss.hessian_unit(*own, spread), loss.evaluate(scored)]

    alone = figures(ALONE, np.arange(N))
    for layout in layouts(N):
        assert all(own == alone for own in on_workers(figures, *layout))


@pytest.mark.parametrize("shape", [np.sort, np.round, np.zeros_like, lambda own: own**51])
def test_quantiles_equal_numpys(shape):
    rng = np.random.default_rng(1)
    values, weights = shape(rng.normal(size=N)), rng.integers(1, 9, N) / 8
    levels = [0.001, 0.3, 0.5, 0.97]
    expected = np.quantile(values, levels, weights=weights, method="inverted_cdf").tolist()

    def quantiles(spread, rows):
        return [weighted_quantile(values[rows], weights[rows], at, spread) for at in levels]

    for layout in layouts(N):
        assert all(own == expected for own in on_workers(quantiles, *layout))


def test_every_worker_names_the_same_bad_row():
    y = np.where(np.arange(N) % 700 == 699, -1.0, 1.0)

    def check(spread, rows):
        with pytest.raises(ValueError, match=r"negative in 2 rows \(first in row 699\)"):
            Poisson().check_target(y[rows], "y", spread)

    on_workers(check, *layouts(N)[1])
