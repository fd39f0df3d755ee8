"""Any workers and any partitioning give the model of one process, bit for bit."""

import gc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_equal
from sklearn.model_selection import KFold
from workers import fit_on_workers, layouts

import stagewise as sw
from stagewise.data import history
from stagewise.data.bins import Bins
from stagewise.estimators.auto import copies, defaults, folds

N = 900
rng = np.random.default_rng(0)
X = pd.DataFrame(rng.normal(size=(N, 3)), columns=list("abc")).assign(
    gaps=np.where(rng.random(N) < 0.2, np.nan, rng.random(N)),
    few=rng.integers(0, 5, N).astype(str),
    many=rng.integers(0, 60, N).astype(str),
    more=rng.integers(0, 40, N).astype(str),
    size=rng.uniform(0.5, 2, N),
    day=rng.integers(0, 30, N),
)
y = (X.a * X.b + X.c + X.few.astype(int) % 2 + X.many.astype(int) % 3).to_numpy()
y = y + rng.normal(0, 0.5, N)
# Sorted, so that a worker sees one class or one end of the target.
X, y = X.iloc[np.argsort(y)].reset_index(drop=True), np.sort(y)
WEIGHTS = rng.lognormal(size=N)
TARGETS = {
    "numbers": y,
    "amounts": np.exp(y / 2),
    "counts": np.floor(np.exp(y / 2)),
    "columns": np.column_stack([y, X.a]),
    "outlier": np.where(np.arange(N) == 5, 150, y),
    "huge": np.where(np.arange(N) == 5, 1e6, y),
    "two": y > 2,
    "three": np.digitize(y, [0, 3]),
    "ten": np.arange(N) * 10 // N,
}
PLAIN = {"preset": "lightgbm", "n_estimators": 5, "max_leaf_nodes": 8}
AUTO = {"learning_rate": 0.5, "n_iter_no_change": 2, "max_leaf_nodes": 4}
CASES = [
    ("numbers", PLAIN | {"growth": "depthwise", "max_depth": 3, "subsample": 0.7}),
    ("numbers", PLAIN | {"sampling": "goss", "max_features": 0.5, "loss": "absolute_error"}),
    ("numbers", PLAIN | {"sampling": "mvs", "loss": "huber", "offset_column": "size"}),
    ("numbers", PLAIN | {"monotonic_cst": {"c": 1}, "interaction_cst": [["a", "b"]]}),
    ("numbers", PLAIN | {"loss": "quantile", "quantile": [0.1, 0.8], "subsample": 0.5}),
    ("numbers", PLAIN | {"feature_crosses": 4, "validation_fraction": 0.3}),
    ("numbers", PLAIN | {"cv": 3, "group_column": "more", "max_partition_levels": 9}),
    ("numbers", {"preset": "catboost", "n_estimators": 4, "max_depth": 3, "category_pairs": 1}),
    ("amounts", PLAIN | {"loss": "gamma", "method": "gradient"}),
    ("columns", PLAIN | {"random_thresholds": True}),
    ("two", PLAIN | {"loss": "exponential", "offset_column": "size"}),
    ("three", PLAIN | {"sampling": "mvs", "validation_fraction": 0.2}),
    ("ten", PLAIN | {"shared_trees": True}),
    ("outlier", AUTO),
    ("huge", {"n_estimators": 5}),
    ("numbers", AUTO | {"time_column": "day", "group_column": "few", "loss": "quantile"}),
    ("counts", AUTO | {"loss": "tweedie", "exposure_column": "size"}),
    ("two", AUTO),
]


def estimator_for(target, parameters):
    kind = sw.BoostingRegressor if TARGETS[target].dtype.kind == "f" else sw.BoostingClassifier
    return kind(**parameters)


def assert_same_on_workers(estimator, X, y, weight=None, lying=None, **validation):
    model = estimator.fit(X, y, weight, **validation).model_
    given = (validation.get("X_val"), validation.get("y_val"), None)
    for layout in lying or layouts(len(y)):
        for outcome in fit_on_workers(estimator, X, y, *layout, weight, given):
            assert_equal(vars(outcome.model.trees), vars(model.trees))
            assert_equal(outcome.model.predict_raw(X, 1), model.predict_raw(X, 1))
            assert outcome.history["validation"] == estimator.history_["validation"]
            assert outcome.history["train"] == pytest.approx(estimator.history_["train"])
            assert outcome.validation_loss == estimator.validation_loss_
            assert outcome.parameters == estimator.params_
            for own, alone in zip(
                outcome.calibration or (), estimator.calibration_ or (), strict=True
            ):
                assert_equal(own.errors, alone.errors)


@pytest.mark.parametrize("weight", [None, WEIGHTS], ids=["unweighted", "weighted"])
@pytest.mark.parametrize(("target", "parameters"), CASES, ids=str)
def test_workers_fit_the_model_of_one_process(target, parameters, weight):
    lying = [layouts(N)[weight is not None]]
    assert_same_on_workers(estimator_for(target, parameters), X, TARGETS[target], weight, lying)


def test_with_validation_rows_that_lie_on_one_worker():
    assert_same_on_workers(
        sw.BoostingRegressor(**AUTO), X[::2], y[::2], X_val=X[1::2], y_val=y[1::2]
    )


def test_with_the_rules_of_large_tables_and_copies_on_other_workers(monkeypatch):
    monkeypatch.setattr(history, "_MOST_ROWS_IN_ORDER", 100)
    monkeypatch.setattr(copies, "_JUDGED_ROWS", 500)
    monkeypatch.setattr(defaults, "_MANY_ROWS", 100)
    monkeypatch.setattr(folds, "PLENTY_OF_ROWS", 100)
    rows = np.tile(np.arange(N), 2)
    model = sw.BoostingRegressor(learning_rate=0.5, n_iter_no_change=2, time_column="c")
    assert_same_on_workers(model, X.iloc[rows].reset_index(drop=True), y[rows])


@pytest.mark.parametrize("rows", [slice(None), slice(None, None, -1)], ids=["same", "reordered"])
def test_workers_continue_a_model_as_one_process_does(rows):
    model = sw.BoostingClassifier(warm_start=True, n_estimators=3, category_pairs=1).fit(X, y > 2)
    earlier, table, labels = model._outcome(), X.iloc[rows], y[rows] > 2
    model.set_params(n_estimators=6).fit(table, labels)
    for outcome in fit_on_workers(model, table, labels, *layouts(N)[1], earlier=earlier):
        assert_equal(vars(outcome.model.trees), vars(model.model_.trees))


def test_a_ranker_needs_each_query_on_one_worker():
    table, grades = X.assign(query=np.arange(N) // 10), np.digitize(X.a, [0, 1])
    ranker = sw.BoostingRanker(group_column="query", cv=2, scoring="ndcg@5", **PLAIN)
    assert_same_on_workers(ranker, table, grades, WEIGHTS, [([200, 0, 300, 400], [2, 1, 0, 2])])
    with pytest.raises(ValueError, match="all the rows of a query on one worker"):
        fit_on_workers(ranker, table, grades, [205, N - 205], [0, 1])


@pytest.mark.parametrize("parameters", [{"cv": KFold(3)}, {"scoring": "r2"}], ids=str)
def test_what_needs_all_rows_in_one_place_is_refused_by_name(parameters):
    with pytest.raises(ValueError, match=f"{next(iter(parameters))}.* in one place"):
        fit_on_workers(sw.BoostingRegressor(**PLAIN, **parameters), X, y, *layouts(N)[0])


def test_a_worker_s_bins_are_freed_without_a_garbage_collection():
    model = sw.BoostingRegressor(preset="lightgbm", n_estimators=2)
    gc.collect()
    gc.disable()
    try:
        before = sum(type(own) is Bins for own in gc.get_objects())
        fit_on_workers(model, X, y, *layouts(N)[0])
        assert sum(type(own) is Bins for own in gc.get_objects()) == before
    finally:
        gc.enable()
