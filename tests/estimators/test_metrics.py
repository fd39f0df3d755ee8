import numpy as np
import pandas as pd
import pytest
from sklearn import metrics
from sklearn.base import BaseEstimator
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression

import stagewise as sw
from stagewise.estimators.metrics import evaluate

rng = np.random.default_rng(0)
X = rng.normal(size=(200, 2))
WEIGHTS = rng.integers(0, 4, 200)


class Fixed(BaseEstimator):
    """Gives the predictions that it is handed."""

    def __init__(self, predictions, **params):
        self.predictions, self.params_ = np.array(predictions, float), params
        self.group_column = params.get("group_column")

    def predict(self, X):
        return self.predictions


def by_name(*arguments):
    return {metric.name: metric for metric in evaluate(*arguments)}


@pytest.mark.parametrize("edges", [[0.5], [-1, 0.5]])
def test_classification_metrics_agree_with_scikit_learn(edges):
    y = np.array(["low", "mid", "top"])[np.digitize(X[:, 0] + X[::-1, 1], edges)]
    model = LogisticRegression().fit(X, y)
    prior = DummyClassifier().fit(X, y, WEIGHTS)
    found = by_name(model, X, y, WEIGHTS)
    for name, scorer in {
        "log_loss": "neg_log_loss",
        "accuracy": "accuracy",
        "auc": "roc_auc_ovr",
    }.items():
        expected = [
            abs(metrics.get_scorer(scorer)(m, X, y, sample_weight=WEIGHTS)) for m in (model, prior)
        ]
        assert [found[name].value, found[name].baseline] == pytest.approx(expected)


def test_auc_of_rows_of_one_class_is_undefined_and_the_rest_is_scored():
    model = LogisticRegression().fit(X, X[:, 0] > 0)
    found = by_name(model, X[X[:, 0] > 1], np.ones((X[:, 0] > 1).sum(), bool))
    assert np.isnan(found["auc"].value)
    assert found["accuracy"].value == 1


def test_a_weight_counts_as_copies_of_its_row():
    y = np.exp(X[:, 0])
    model = LinearRegression().fit(X, y)
    weighted = by_name(model, X, y, WEIGHTS)
    copied = by_name(model, X.repeat(WEIGHTS, axis=0), y.repeat(WEIGHTS))
    for name, metric in weighted.items():
        assert (metric.value, metric.baseline) == pytest.approx(
            (copied[name].value, copied[name].baseline)
        )
    assert weighted["r2"].value == pytest.approx(model.score(X, y, WEIGHTS))


def test_with_an_exposure_the_baseline_is_a_constant_rate():
    rows, claims = pd.DataFrame({"years": [1.0, 3.0]}), [2, 6]
    (deviance, *_) = evaluate(Fixed([4, 4], loss="poisson", exposure_column="years"), rows, claims)
    assert deviance.name == "poisson_deviance"
    assert deviance.value == pytest.approx(metrics.mean_poisson_deviance(claims, [4, 4]))
    assert deviance.baseline == pytest.approx(0)


def test_quantiles_get_pinball_loss_and_the_share_below_each():
    model = Fixed([[1, 3]] * 4, loss="quantile", quantile=[0.25, 0.75])
    found = by_name(model, X[:4], [0, 2, 2, 4])
    assert found["pinball_loss"].value == pytest.approx(0.5)
    assert (found["share_below_0.25"].value, found["share_below_0.75"].value) == (0.25, 0.75)


def test_ndcg_is_taken_within_interleaved_groups():
    rows = pd.DataFrame({"query": list("ababc")})
    model = Fixed([1, 1, 0, 0, 0], loss="lambdarank", group_column="query")
    (ndcg,) = evaluate(model, rows, [1, 0, 0, 1, 0])
    half_right = (1 + 1 / np.log2(3)) / 2
    assert (ndcg.value, ndcg.baseline) == pytest.approx((half_right, half_right))


def test_a_custom_loss_comes_first_so_that_tuning_minimises_it():
    loss = sw.CustomLoss(lambda y, raw: 3 * (raw - y) ** 2, lambda y, raw: 6 * (raw - y))
    model = sw.BoostingRegressor(loss=loss, n_estimators=5).fit(X, X[:, 0])
    custom, rmse, *_ = evaluate(model, X, X[:, 0], WEIGHTS)
    assert (custom.value, custom.baseline) == pytest.approx(
        (3 * rmse.value**2, 3 * rmse.baseline**2)
    )


@pytest.mark.parametrize("kind", [sw.BoostingClassifier, sw.BoostingRegressor, sw.ForestRegressor])
def test_score_refuses_targets_in_another_order_as_fit_does(kind):
    X = pd.DataFrame({"x": np.arange(100.0)})
    y = (X["x"] > 30).astype(int)
    model = kind(n_estimators=20).fit(X, y)
    assert model.score(X, y) > 0.95
    with pytest.raises(ValueError, match="same index in a different order"):
        model.score(X, y[::-1])
