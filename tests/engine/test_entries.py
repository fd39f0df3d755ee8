"""Sparse input and bundled features, against the same table with a bin for every value."""

import dataclasses
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import stagewise as sw
from stagewise.boost.dataset import Dataset
from stagewise.data.features import Features
from stagewise.grow.entry_finder import EntryFinder
from stagewise.grow.finder_table import FINDERS
from stagewise.grow.histogram_finder import HistogramFinder
from stagewise.grow.settings import TreeSettings
from stagewise.runtime.threads import Team

SETTINGS = TreeSettings(
    growth="depthwise",
    max_depth=7,
    max_leaf_nodes=0,
    min_samples_leaf=2,
    min_hessian_leaf=0.0,
    max_bins=255,
    l2_regularization=0.0,
    l1_regularization=0.0,
    min_split_gain=0.0,
    max_features=1.0,
    max_features_per_tree=1.0,
    random_thresholds=False,
)


def awkward_matrix(rng, n_rows, n_columns):
    """Indicators, counts and signed numbers at any density, with gaps, twins and constants."""
    kinds = [
        lambda: np.ones(n_rows),
        lambda: rng.integers(-3, 4, n_rows),
        lambda: rng.normal(size=n_rows),
        lambda: rng.choice([np.nan, 1, 2, -np.inf, np.inf], n_rows),
        lambda: np.where(rng.random(n_rows) < 0.2, np.nan, rng.normal(size=n_rows)),
    ]
    X = np.column_stack([kinds[rng.integers(len(kinds))]() for _ in range(n_columns)])
    densities = rng.choice([0, 0.003, 0.03, 0.1, 0.6, 1], n_columns)
    X = np.where(rng.random(X.shape) < densities, X, 0)
    X[:, -1], X[:, -2] = X[:, 0], -X[:, 1]
    X[:, 2] = np.where(X[:, 2] == 0, np.nan, X[:, 2])
    X[:, 3] += 7
    signal = np.nan_to_num(X, nan=-1, posinf=2, neginf=-2) @ rng.normal(size=n_columns)
    return X, signal + rng.normal(size=n_rows)


def assert_same_trees(first, second):
    for field in dataclasses.fields(first.model_.trees):
        own, other = (getattr(one.model_.trees, field.name) for one in (first, second))
        np.testing.assert_array_equal(own, other, err_msg=field.name)
    assert first.history_ == second.history_


@pytest.mark.parametrize("seed", range(36))
def test_entries_give_the_same_model_as_bins(seed):
    rng = np.random.default_rng(seed)
    X, y = awkward_matrix(rng, rng.choice([3, 40, 700, 3000, 13_000]), rng.integers(6, 60))
    X[:, 4] = rng.integers(12, size=len(X)) * (rng.random(len(X)) < 0.4)
    y += X[:, 4] % 3
    parameters = {
        "preset": "xgboost",
        "n_estimators": 4,
        "growth": ["depthwise", "leafwise", "oblivious"][seed % 3],
        "max_leaf_nodes": rng.choice([0, 20]),
        "max_depth": rng.choice([3, 9]),
        "max_bins": rng.choice([2, 16, 255]),
        "min_samples_leaf": rng.choice([1, 1, 20]),
        "min_hessian_leaf": rng.choice([0, 2.0]),
        "l1_regularization": rng.choice([0, 0.5]),
        "l2_regularization": rng.choice([0, 1.0]),
        "subsample": rng.choice([1, 0.7]),
        "max_features": rng.choice([1, 0.5]),
        "validation_fraction": rng.choice([None, 0.2]) if len(X) > 10 else None,
        "categorical_features": [4] * (seed % 2),
    }
    parameters |= [
        {},
        {"monotonic_cst": {0: 1, 1: -1, 5: 1}},
        {"interaction_cst": [[0, 1, 2], [2, 3, 4, 5]]},
        {"random_thresholds": parameters["growth"] != "oblivious"},
    ][seed // 9]
    estimator = sw.BoostingRegressor
    if seed % 4 > 1:
        estimator, y = sw.BoostingClassifier, y > np.median(y)
    weight = rng.random(len(X)) if seed % 5 == 0 else None
    plain = estimator(**parameters, bundle_features=False, n_jobs=1).fit(X, y, weight)
    for form, n_jobs in [(X, 1), (np.asfortranarray(X), 2), (sparse.csr_array(X), 3)]:
        bundled = estimator(**parameters, bundle_features=True, n_jobs=n_jobs).fit(form, y, weight)
        assert_same_trees(bundled, plain)
        np.testing.assert_array_equal(bundled.predict_raw(form), plain.predict_raw(X))


@pytest.mark.parametrize("seed", range(12))
def test_bounds_pass_over_no_feature_that_wins_an_oblivious_level(seed):
    rng = np.random.default_rng(seed)
    X, y = awkward_matrix(rng, rng.choice([60, 700, 11_000]), 40)
    X = np.nan_to_num(X, posinf=3, neginf=-3)  # a feature with gaps is always scanned
    model = sw.BoostingRegressor(
        preset="xgboost",
        growth="oblivious",
        n_estimators=4,
        min_samples_leaf=rng.choice([1, 20]),
        l1_regularization=rng.choice([0, 0.5]),
        l2_regularization=rng.choice([0, 3.0]),
        min_split_gain=rng.choice([0, 1.0]),
        subsample=rng.choice([1, 0.7]),
        bundle_features=False,
    )
    bundled = sw.BoostingRegressor(**model.get_params()).fit(sparse.csr_array(X), y.round())
    assert_same_trees(bundled, model.fit(X, y.round()))


def test_edges_from_a_sample_of_the_rows_are_the_same_too():
    X, y = awkward_matrix(np.random.default_rng(3), 140_000, 12)
    model = sw.BoostingRegressor(preset="lightgbm", n_estimators=2, bundle_features=False)
    assert_same_trees(
        model.fit(X, y), sw.BoostingRegressor(**model.get_params()).fit(sparse.csc_array(X), y)
    )


@pytest.mark.parametrize(
    ("n_rows", "n_columns", "density"), [(30_000, 40, 0.05), (7000, 40, 0.05), (60, 3000, 0.5)]
)
def test_very_short_and_very_long_rows_give_the_model_of_bins(n_rows, n_columns, density):
    rng = np.random.default_rng(0)
    X = rng.integers(1, 9, (n_rows, n_columns)) * (rng.random((n_rows, n_columns)) < density)
    y = X[:, :9].sum(axis=1) + rng.normal(size=n_rows)
    plain = sw.BoostingRegressor(preset="xgboost", n_estimators=2, bundle_features=False).fit(X, y)
    for n_jobs in (1, 3):
        model = sw.BoostingRegressor(preset="xgboost", n_estimators=2, n_jobs=n_jobs)
        assert_same_trees(model.fit(sparse.csr_array(X), y), plain)


def test_bundling_one_hot_columns_changes_no_prediction_and_keeps_their_names():
    rng = np.random.default_rng(0)
    codes = pd.DataFrame(rng.integers(30, size=(2000, 4)), columns=list("abcd"))
    X, y = pd.get_dummies(codes.astype(str)), 5 * (codes["c"] == 7) + rng.normal(size=2000)
    plain, bundled = (
        sw.BoostingRegressor(preset="lightgbm", n_estimators=10, bundle_features=bundles).fit(X, y)
        for bundles in (False, True)
    )
    np.testing.assert_array_equal(bundled.predict(X), plain.predict(X))
    assert bundled.feature_names_in_[bundled.feature_importances_.argmax()] == "c_7"


def test_wide_and_mostly_constant_tables_are_bundled_unasked():
    noise = np.random.default_rng(0).random((300, 100))
    for X, kind in [(np.where(noise < 0.05, 1.0, 3.0), EntryFinder), (noise, HistogramFinder)]:
        train = Dataset(Features([X], 300), np.zeros(100, int), np.zeros(300))
        finder = FINDERS["histogram"](train, SETTINGS, Team(1))
        assert type(finder) is kind


@pytest.mark.parametrize("form", ["csr", "csc", "coo", "lil", "dok", "bsr", "duplicates"])
@pytest.mark.parametrize("dtype", [np.float32, np.int8, np.int64])
def test_every_sparse_format_gives_the_model_of_its_dense_form(form, dtype):
    rng = np.random.default_rng(0)
    columns, starts = rng.integers(20, size=1500), np.arange(0, 1501, 5)
    X = sparse.csr_matrix((rng.integers(-2, 3, 1500).astype(dtype), columns, starts), (300, 20))
    dense = X.toarray()
    y = dense @ rng.normal(size=20)
    X = X if form == "duplicates" else X.tocoo().asformat(form)
    n_stored = X.nnz
    plain, model = (
        sw.BoostingRegressor(preset="xgboost", n_estimators=3).fit(own, y, X_val=other, y_val=y)
        for own, other in [(dense, X), (X, dense)]
    )
    assert_same_trees(model, plain)
    np.testing.assert_array_equal(model.apply(X), plain.apply(dense))
    np.testing.assert_array_equal(model.explain(X).values, plain.explain(dense).values)
    assert X.nnz == n_stored


def test_a_matrix_without_entries_predicts_the_mean():
    X, y = sparse.csr_array((50, 4)), np.arange(50.0)
    for growth in ("depthwise", "oblivious"):
        model = sw.BoostingRegressor(preset="xgboost", growth=growth).fit(X, y)
        np.testing.assert_allclose(model.predict(X), y.mean())


@pytest.mark.parametrize("growth", ["leafwise", "oblivious"])
def test_memory_follows_the_stored_entries(growth):
    rng = np.random.default_rng(0)
    X = sparse.random_array((20_000, 50_000), density=1e-4, format="csr", rng=rng)
    y = X[:, :5000].sum(axis=1)
    model = sw.BoostingRegressor(preset="xgboost", growth=growth, n_estimators=2, max_depth=3)
    model.fit(X[:50], y[:50]).predict(X[:50])
    tracemalloc.start()
    model.fit(X, y, X_val=X, y_val=y).predict(X)
    *_, last = model.staged_predict(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert last.std() > 0
    assert peak < 50e6  # a byte for every cell would take 1 GB


@pytest.mark.parametrize(
    ("form", "bundles", "message"),
    [(sparse.csr_array, None, "A sparse X needs"), (np.asarray, True, "bundle_features=True")],
)
def test_exact_search_refuses_entries_by_name(form, bundles, message):
    model = sw.BoostingRegressor(split_finder="exact", bundle_features=bundles)
    with pytest.raises(ValueError, match=f"{message}.*split_finder"):
        model.fit(form(np.eye(5)), np.arange(5))


def test_indices_outside_the_matrix_are_refused():
    X = sparse.csr_array(np.eye(5))
    X.indices[2] = 99
    with pytest.raises(ValueError, match="ind"):
        sw.BoostingRegressor().fit(X, np.arange(5))
