"""The estimators as scikit-learn sees them."""

from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_val_score, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import stagewise as sw
from stagewise.data.roles import column_groups
from stagewise.data.tables import as_table
from stagewise.estimators import metrics, problem

# A larger least leaf counts rows, so it tells a weighted row from its copies.
WHOLE_ROWS = [
    estimator(preset=preset, n_estimators=10, learning_rate=0.3, min_samples_leaf=1)
    for estimator in (sw.BoostingClassifier, sw.BoostingRegressor)
    for preset in ("friedman", "xgboost", "lightgbm", "catboost")
]
SAMPLED_ROWS = [sw.BoostingClassifier(), sw.BoostingRegressor()]


def exemptions(estimator):
    if not any(estimator is one for one in SAMPLED_ROWS):
        return {}
    reason = "a sample holds a weighted row whole or not at all, unlike its copies"
    return {
        f"check_sample_weight_equivalence_on_{form}_data": reason for form in ("dense", "sparse")
    }


@parametrize_with_checks(WHOLE_ROWS + SAMPLED_ROWS, expected_failed_checks=exemptions)
def test_estimator_checks(estimator, check):
    check(estimator)


RANKER = sw.BoostingRanker(group_column=0, n_estimators=10)
SAMPLED_ROWS.append(RANKER)


@parametrize_with_checks([RANKER], expected_failed_checks=exemptions)
def test_estimator_checks_of_the_ranker(estimator, check, monkeypatch):
    """The checks' tables name no query, so their first column is read as naming the same one."""

    def one_query(X, key):
        with suppress(ValueError):  # the gaps that some checks put in every column
            column_groups(X, key)
        return np.zeros(as_table(X).n_rows, np.intp)

    for module in (problem, metrics):
        monkeypatch.setattr(module, "column_groups", one_query)
    check(estimator)


rng = np.random.default_rng(0)
X = pd.DataFrame({"a": rng.normal(size=300), "kind": rng.choice(["x", "y", "z"], 300)})
y = np.where((X.a > 0) ^ (X.kind == "y"), "yes", "no")


def classifier(**parameters):
    return sw.BoostingClassifier(preset="xgboost", n_estimators=20, **parameters)


def test_a_pipeline_passes_text_through():
    scale = make_column_transformer((StandardScaler(), ["a"]), remainder="passthrough")
    assert cross_val_score(make_pipeline(scale, classifier()), X, y, cv=3).min() > 0.9


def test_a_parallel_search_scores_as_a_serial_one():
    serial, parallel = (
        GridSearchCV(classifier(), {"max_depth": [1, 3]}, cv=2, n_jobs=n_jobs).fit(X, y)
        for n_jobs in (None, 2)
    )
    assert parallel.best_params_ == {"max_depth": 3}
    assert_array_equal(
        parallel.cv_results_["mean_test_score"], serial.cv_results_["mean_test_score"]
    )


@pytest.mark.parametrize("method", ["sigmoid", "isotonic"])
def test_calibration_takes_a_raw_table(method):
    calibrated = CalibratedClassifierCV(classifier(), method=method, cv=2).fit(X, y)
    assert calibrated.score(X, y) > 0.9


def test_metadata_is_routed_to_fit():
    weights, groups = np.where(y == "yes", 9.0, 1.0), np.arange(300) // 10
    with sklearn.config_context(enable_metadata_routing=True):
        model = (
            classifier().set_fit_request(sample_weight=True).set_score_request(sample_weight=False)
        )
        results = cross_validate(
            make_pipeline(model),
            X,
            y,
            cv=GroupKFold(2),
            params={"sample_weight": weights, "groups": groups},
            return_estimator=True,
            return_indices=True,
        )
    rows = results["indices"]["train"][0]
    direct = classifier().fit(X.iloc[rows], y[rows], weights[rows])
    assert_allclose(results["estimator"][0].predict_proba(X), direct.predict_proba(X))
