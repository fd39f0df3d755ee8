"""The random forests."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import Ridge
from sklearn.metrics import mean_squared_error, r2_score
from sklearn.model_selection import KFold
from sklearn.neighbors import KNeighborsRegressor
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor
from sklearn.utils.estimator_checks import parametrize_with_checks

import stagewise as sw
from stagewise.boost.forest_workspace import ForestWorkspace
from stagewise.grow import deep_finder


def friedman():
    rng = np.random.default_rng(0)
    X = rng.random((1500, 10))
    y = 10 * np.sin(np.pi * X[:, 0] * X[:, 1]) + 20 * (X[:, 2] - 0.5) ** 2
    y += 10 * X[:, 3] + 5 * X[:, 4] + rng.normal(size=1500)
    return X[:500], y[:500], X[1000:], y[1000:]


def problem(n_rows, n_classes, seed=0):
    """Each value has a bin of its own."""
    rng = np.random.default_rng(seed)
    X = rng.integers(200, size=(n_rows, 5)) / 64
    y = np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2] / 3 + 0.3 * rng.normal(size=n_rows)
    if n_classes:
        return sw.ForestClassifier, X, y.argsort().argsort() * n_classes // n_rows
    return sw.ForestRegressor, X, y


@pytest.fixture
def draws(monkeypatch):
    """How often each tree drew each row, in the trees' order if there is one thread."""
    counts, sample_rows = [], ForestWorkspace.sample_rows

    def record(workspace, key):
        sample_rows(workspace, key)
        counts.append(workspace.counts.copy())

    monkeypatch.setattr(ForestWorkspace, "sample_rows", record)
    return counts


def exemptions(estimator):
    reason = "a weighted row and its copies are drawn alike only on average"
    return {
        f"check_sample_weight_equivalence_on_{form}_data": reason for form in ("dense", "sparse")
    }


@parametrize_with_checks(
    [sw.ForestClassifier(n_estimators=10), sw.ForestRegressor(n_estimators=10)],
    expected_failed_checks=exemptions,
)
def test_estimator_checks(estimator, check):
    check(estimator)


def test_the_published_forest_and_its_stack():
    X, y, X_test, y_test = friedman()
    trees = sw.ForestRegressor(n_estimators=200)
    assert mean_squared_error(y_test, trees.fit(X, y).predict(X_test)) <= 4.86
    members = [("near", KNeighborsRegressor(1)), ("ridge", Ridge(1)), ("forest", trees)]
    stack = sw.StackingRegressor(members, cv=KFold(5)).fit(X, y)
    assert_allclose(np.ravel(stack.weights_), [0.03, 0.32, 0.76], atol=0.02)
    assert mean_squared_error(y_test, stack.predict(X_test)) <= 4.40


@pytest.mark.parametrize("n_classes", [0, 2, 5])
@pytest.mark.parametrize("limit", [{"min_samples_leaf": 25}, {"max_leaf_nodes": 20}])
def test_a_tree_is_scikit_learns_on_the_same_bootstrap(draws, n_classes, limit):
    """Smaller nodes would have splits of equal Gini impurity."""
    estimator, X, y = problem(1500, n_classes)
    weight = np.random.default_rng(1).uniform(0.5, 2, len(y))
    ours = estimator(n_estimators=1, max_features=1.0, **limit).fit(X, y, weight)
    drawn = draws[0] > 0
    theirs = (DecisionTreeClassifier if n_classes else DecisionTreeRegressor)(**limit)
    theirs.fit(X[drawn], y[drawn], draws[0][drawn])
    method = "predict_proba" if n_classes else "predict"
    assert_allclose(getattr(ours, method)(X[drawn]), getattr(theirs, method)(X[drawn]), atol=1e-5)


def test_nodes_of_a_few_rows_get_their_best_split_among_many_columns(draws):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(250, 15)), rng.normal(size=(250, 2))
    for target in (y[:, 0], y):
        ours = sw.ForestRegressor(n_estimators=1).fit(X, target)
        drawn = draws[-1] > 0
        theirs = DecisionTreeRegressor().fit(X[drawn], target[drawn], draws[-1][drawn]).tree_
        assert_allclose(np.sort(ours.model_.trees.weight), np.sort(theirs.weighted_n_node_samples))


@pytest.mark.parametrize("n_columns", [5, 20])
def test_the_screen_of_small_nodes_keeps_the_best_split(monkeypatch, n_columns):
    rng = np.random.default_rng(0)
    X, y = rng.integers(30, size=(400, n_columns)).astype(float), rng.normal(size=400)
    X[rng.random(X.shape) < 0.15] = np.nan
    X[:, 0] %= 5
    model = sw.ForestRegressor(n_estimators=2, categorical_features=[0, 1])
    screened = model.fit(X, y).model_.trees
    monkeypatch.setattr(deep_finder, "MOST_SCREENED", 0)
    scanned = model.fit(X, y).model_.trees
    assert_array_equal(screened.feature, scanned.feature)
    assert_allclose(screened.gain, scanned.gain)


@pytest.mark.parametrize("n_classes", [2, 4])
def test_the_gains_of_a_full_tree_add_up_to_half_the_gini_impurity(draws, n_classes):
    _, X, y = problem(500, n_classes)
    gains = sw.ForestClassifier(n_estimators=1).fit(X, y).model_.trees.gain
    counts = np.bincount(y, draws[0])
    assert gains.sum() == pytest.approx((500 - counts @ counts / 500) / 2)


@pytest.mark.parametrize("n_classes", [0, 2, 4])
def test_a_full_tree_fits_every_row_that_it_drew(draws, n_classes):
    estimator, X, y = problem(3000, n_classes)
    rng = np.random.default_rng(2)
    X[rng.random(X.shape) < 0.05] = np.nan
    frame = pd.DataFrame(X).add_prefix("x").assign(level=rng.integers(60, size=3000).astype(str))
    frame = frame.assign(**{f"constant{i}": 1.0 for i in range(20)})
    model = estimator(n_estimators=1, max_features=0.05).fit(frame, y)
    assert_allclose(model.predict(frame)[draws[0] > 0], y[draws[0] > 0], atol=1e-5)


@pytest.mark.parametrize("n_classes", [0, 2, 3])
def test_the_out_of_bag_score_uses_only_trees_that_never_drew_the_row(draws, n_classes):
    estimator, X, y = problem(400, n_classes)
    weight = np.random.default_rng(1).uniform(0.5, 2, len(y))
    model = estimator(n_estimators=6, n_jobs=1, min_samples_leaf=7).fit(X, y, weight)
    trees, unseen = model.model_.trees, np.transpose(draws) == 0
    values = 6 * trees.node_values()[model.apply(X) + trees.tree_start[:-1]] + trees.base
    rows = unseen.any(axis=1)
    means = (values * unseen[..., None]).sum(axis=1)[rows] / unseen.sum(axis=1)[rows, None]
    if n_classes:
        expected = np.average(means.argmax(axis=1) == y[rows], weights=weight[rows])
    else:
        expected = r2_score(y[rows], means, sample_weight=weight[rows])
    assert not rows.all()
    assert model.oob_score_ == pytest.approx(expected)


@pytest.mark.parametrize("share", [1.0, 0.3])
def test_a_bootstrap_draws_its_share_of_rows_with_replacement(draws, share):
    _, X, y = problem(2000, 0)
    sw.ForestRegressor(n_estimators=20, max_depth=1, subsample=share, n_jobs=1).fit(X, y)
    assert_array_equal(np.sum(draws, axis=1), 2000 * share)
    assert np.mean(np.equal(draws, 0)) == pytest.approx(np.exp(-share), abs=0.01)
    assert np.var(np.sum(draws, axis=0)) == pytest.approx(20 * share, rel=0.1)


def test_rows_are_drawn_in_proportion_to_their_weights(draws):
    weight = np.array([1, 5, 0.5, 2, 1.5])
    model = sw.ForestRegressor(n_estimators=2000, n_jobs=1)
    model.fit(np.arange(5)[:, None], np.arange(5), weight)
    assert_allclose(np.mean(draws, axis=0), weight / weight.mean(), rtol=0.1)


def test_probabilities_are_as_good_as_scikit_learns():
    _, X, y = problem(3000, 3)
    X = np.hstack([X, np.random.default_rng(1).normal(size=(3000, 11))])
    ours, theirs = sw.ForestClassifier(), RandomForestClassifier(random_state=0)
    errors = [
        np.mean((model.fit(X[:1000], y[:1000]).predict_proba(X[1000:]) - np.eye(3)[y[1000:]]) ** 2)
        for model in (ours, theirs)
    ]
    assert ours.params_["max_features"] == 4 / 16
    assert errors[0] == pytest.approx(errors[1], rel=0.04)


def test_columns_that_tie_share_the_splits():
    _, X, y = problem(300, 0)
    model = sw.ForestRegressor(n_estimators=300, max_depth=1).fit(X[:, [1, 1, 1]], y)
    assert_allclose(model.feature_importances_, 1 / 3, atol=0.1)


def test_a_threshold_lies_in_the_middle_of_a_gap_between_the_nodes_rows():
    x = np.arange(100.0)
    is_outer = (x < 20) | (x >= 80)
    y = np.where(is_outer, 100 + (x > 50), 0)
    model = sw.ForestRegressor(n_estimators=50).fit(np.column_stack([x, is_outer]), y)
    assert_allclose(model.predict([[40, 1], [60, 1]]), [100, 101], atol=1e-3)


@pytest.mark.parametrize("n_classes", [0, 2, 3])
def test_any_number_of_threads_and_a_sparse_matrix_give_the_same_forest(n_classes):
    estimator, X, y = problem(2500, n_classes)
    X = np.where(X < 2, 0, X - 2.3)
    X[::17, 1] = np.nan
    X = np.hstack([X, X[::-1] * (np.random.default_rng(0).random(X.shape) < 0.1)])
    X[:, 6] = np.nan_to_num(X[:, 6])
    one = estimator(n_estimators=11, n_jobs=1).fit(X, y)
    for n_jobs, form in [(2, X), (5, X), (2, sparse.csr_array(X))]:
        other = estimator(n_estimators=11, n_jobs=n_jobs).fit(form, y)
        for name in ("feature", "threshold", "missing_left", "value"):
            assert_array_equal(getattr(one.model_.trees, name), getattr(other.model_.trees, name))
        assert other.oob_score_ == one.oob_score_


def test_a_stage_is_the_forest_of_so_many_trees():
    _, X, y = problem(300, 0)
    stages = list(sw.ForestRegressor(n_estimators=8).fit(X, y).staged_predict(X))
    assert_allclose(stages[2], sw.ForestRegressor(n_estimators=3).fit(X, y).predict(X))


@pytest.mark.parametrize("n_classes", [2, 3])
def test_a_penalty_draws_leaves_to_the_class_shares(n_classes):
    _, X, y = problem(300, n_classes)
    weight = 1.0 + y
    model = sw.ForestClassifier(n_estimators=3, l2_regularization=1e9).fit(X, y, weight)
    assert_allclose(model.predict_proba(X[:1])[0], np.bincount(y, weight) / weight.sum(), atol=1e-5)


def test_a_raw_table_is_learned_saved_and_loaded(tmp_path):
    rng = np.random.default_rng(0)
    shop, town = rng.integers(300, size=6000), rng.integers(20, size=6000)
    frame = pd.DataFrame(
        {"shop": shop.astype(str), "town": town.astype(str), "noise": rng.random(6000)}
    )
    y = pd.Series(np.where((shop % 2 == 0) & (town % 3 > 0), "yes", "no"), name="bought")
    model = sw.ForestClassifier(n_estimators=20).fit(frame[:5000], y[:5000])
    assert model.score(frame[5000:], y[5000:]) > 0.95
    model.save(tmp_path / "forest.stagewise")
    loaded = sw.load(tmp_path / "forest.stagewise")
    assert_array_equal(loaded.predict_proba(frame), model.predict_proba(frame))
    assert (loaded.oob_score_, loaded.target_name_) == (model.oob_score_, "bought")


def test_oblivious_growth_is_refused():
    with pytest.raises(ValueError, match="growth='oblivious' is for boosting"):
        sw.ForestRegressor(growth="oblivious", max_depth=3).fit([[0], [1]], [0, 1])
