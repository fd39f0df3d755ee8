import numpy as np
import pytest
from scipy.stats import chisquare

from stagewise.data.history import in_batches
from stagewise.data.shuffles import random_places, random_rows
from stagewise.data.spread import ALONE
from stagewise.runtime.random import random_key


@pytest.mark.parametrize("count", [0, 1, 2, 3, 64, 65, 1000])
def test_every_place_is_given_once(count):
    assert sorted(random_places(count, 7)) == list(range(count))


@pytest.mark.parametrize("count", [20, 300, 5000])
def test_neighbours_fall_into_folds_independently(count):
    places = np.array([random_places(count, random_key(seed))[:2] for seed in range(3000)])
    first, second = (places % 4).T
    chances = np.where(np.eye(4), count / 4 - 1, count / 4).ravel()
    assert chisquare(np.bincount(4 * first + second), 3000 * chances / chances.sum()).pvalue > 1e-3


def test_a_sample_covers_the_table_evenly():
    rows = random_rows(1_000_003, 5000, 1)
    assert len(np.unique(rows)) == 5000
    assert chisquare(np.histogram(rows, 50, (0, 1_000_003))[0]).pvalue > 1e-3
    assert chisquare(np.bincount(rows % 16)).pvalue > 1e-3


def test_the_moments_of_a_large_table_become_periods_in_the_same_order():
    moments = np.random.default_rng(0).lognormal(size=60_000)
    periods = in_batches(moments, ALONE)
    assert (np.diff(periods[np.argsort(moments)]) >= 0).all()
    assert np.bincount(periods) == pytest.approx([60_000 / 64] * 64, rel=0.5)
