"""A team rests while other programs take the cores, which must not show in any kind of model."""

import numpy as np
import pytest

import stagewise as sw
from stagewise.runtime.threads import Team


@pytest.mark.parametrize(
    "parameters",
    [
        {"preset": "catboost", "ordered": True},
        {"preset": "catboost"},
        {"preset": "friedman"},
        {"preset": "friedman", "growth": "oblivious"},
        {"split_finder": "sketch"},
        {"bundle_features": True},
        {"bundle_features": True, "growth": "oblivious", "max_depth": 4},
        {"shared_trees": True},
        {"random_thresholds": True, "max_features": 0.5},
    ],
    ids=str,
)
def test_a_resting_team_grows_the_trees_of_one_thread(parameters, monkeypatch):
    X = np.random.default_rng(0).normal(size=(3000, 8))
    y = np.digitize(X[:, :-1].sum(axis=1) + X[:, -1] ** 2, [0, 2])
    model = sw.BoostingClassifier(**{"preset": "lightgbm", "n_estimators": 6} | parameters)
    expected = model.set_params(n_jobs=1).fit(X, y).predict_raw(X)
    monkeypatch.setattr(Team, "pace", lambda team: setattr(team, "is_resting", True))
    np.testing.assert_array_equal(model.set_params(n_jobs=3).fit(X, y).predict_raw(X), expected)
