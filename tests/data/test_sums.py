import math

import numpy as np
import pytest
from workers import layouts, on_workers

from stagewise.data.sums import mean, summable, total, totals_by


def awkward(seed, scale):
    rng = np.random.default_rng(seed)
    values = rng.normal(size=1003) * np.exp(rng.normal(size=1003) * 25) * scale
    return values[np.argsort(np.abs(values))]


@pytest.mark.parametrize("scale", [1e-250, 1e-30, 1, 1e200])
def test_a_total_is_right_and_has_the_same_bits_however_the_rows_lie(scale):
    values = awkward(0, scale)
    alone = total(values)
    assert alone == pytest.approx(math.fsum(values), rel=1e-15, abs=0)
    assert total(values[::-1]) == alone
    for layout in layouts(len(values)):
        assert set(on_workers(lambda s, rows: total(values[rows], s), *layout)) == {alone}


def test_totals_of_nothing_and_of_values_that_are_not_finite():
    assert total(np.empty(0)) == 0
    assert total(np.array([1.0, np.inf])) == np.inf
    assert total(np.array([1.0, -np.inf])) == -np.inf
    assert math.isnan(total(np.array([1.0, np.nan])))
    assert math.isnan(total(np.array([np.inf, -np.inf])))


def test_a_mean_with_and_without_weights():
    values, weight = np.random.default_rng(0).random((2, 50))
    assert mean(values) == pytest.approx(values.mean(), rel=1e-14)
    assert mean(values, weight) == pytest.approx(np.average(values, weights=weight), rel=1e-14)


def test_summable_values_add_up_without_rounding():
    values = np.random.default_rng(1).normal(size=5000) + 3
    rounded = summable(values)
    assert np.abs(rounded - values).max() < 1e-11
    assert np.cumsum(rounded)[-1] == np.cumsum(rounded[::-1])[-1] == math.fsum(rounded)


def test_each_groups_total_keeps_its_own_precision():
    groups = np.arange(1003) % 3
    values = np.random.default_rng(2).random(1003) * 1e-40**groups
    alone = totals_by(groups, values, 3).tolist()
    assert alone == pytest.approx(np.bincount(groups, values), rel=1e-12, abs=0)
    for own in on_workers(lambda s, at: totals_by(groups[at], values[at], 3, s), *layouts(1003)[1]):
        assert own.tolist() == alone


def test_workers_fail_when_one_raises_or_falls_out_of_step():
    with pytest.raises(ZeroDivisionError):
        on_workers(lambda spread, rows: spread.sum(1 // len(rows)), [0, 3], [0, 1])
    with pytest.raises(AssertionError, match="Out of step"):
        on_workers(lambda spread, rows: len(rows) and spread.sum(1), [0, 3], [0, 1])
