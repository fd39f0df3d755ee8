"""Threads, workers, packs and trial trees change how splits are found, and never which."""

import numpy as np
import pytest
from same_trees import assert_same_trees
from workers import ThreadCollective, fit_on_workers, layouts

import stagewise as sw
from stagewise.data.packs import group_features
from stagewise.grow import building, histogram_finder
from stagewise.grow import gradients as gradients_module
from stagewise.grow.gradients import Gradients
from stagewise.runtime import threads
from stagewise.runtime.threads import Team

SHAPES = [
    {"growth": "leafwise", "max_leaf_nodes": 40, "max_features": 0.6},
    {"growth": "leafwise", "max_leaf_nodes": 2},
    {"growth": "leafwise", "max_leaf_nodes": 200, "min_samples_leaf": 3},
    {"growth": "leafwise", "max_leaf_nodes": 300, "min_samples_leaf": 3, "subsample": 0.7},
    {"growth": "leafwise", "max_leaf_nodes": 20, "max_depth": 5, "monotonic_cst": {0: 1}},
    {"growth": "depthwise", "max_depth": 8, "max_leaf_nodes": 0, "min_samples_leaf": 1},
    {"growth": "depthwise", "max_depth": 11, "max_leaf_nodes": 0, "subsample": 0.7},
    {"growth": "oblivious", "max_depth": 5, "max_leaf_nodes": 0, "categorical_features": None},
]


def table(n_rows):
    rng = np.random.default_rng(n_rows)
    few = [rng.integers(count, size=n_rows) for count in (1, 2, 2, 3, 5, 6, 13, 30)]
    X = np.column_stack([rng.normal(size=(n_rows, 3)), *few, few[3]])
    y = X[:, 0] * X[:, 4] + np.sin(X[:, 1:] @ rng.normal(size=11) / 5) + rng.normal(size=n_rows)
    for column in (1, 5, 8):
        X[:50][rng.random(50) < 0.5, column] = np.nan  # only the first worker has gaps
    return X, y


def estimator(shape, **parameters):
    plain = {"preset": "lightgbm", "n_estimators": 4, "categorical_features": [7, 9], "n_jobs": 1}
    return sw.BoostingRegressor(**plain | shape | parameters)


@pytest.mark.parametrize("n_rows", [1500, 12_001])
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_threads_and_workers_grow_the_trees_of_a_search_without_packs_or_marks(shape, n_rows):
    X, y = table(n_rows)
    expected = estimator(shape, bundle_features=True).fit(X, y).model_
    for n_jobs in (1, 3):
        assert_same_trees(estimator(shape, n_jobs=n_jobs).fit(X, y).model_, expected)
    for sizes, owners in layouts(n_rows):
        for outcome in fit_on_workers(estimator(shape), X, y, sizes, owners):
            assert_same_trees(outcome.model, expected)


@pytest.mark.parametrize("shape", SHAPES[2:4], ids=str)
def test_training_rows_end_in_the_leaves_that_the_model_predicts(shape):
    X, y = table(5000)
    model = estimator(shape, n_jobs=2, early_stopping=False).fit(X, y, X_val=X, y_val=y)
    loss = 0.5 * np.mean((model.predict(X) - y) ** 2)
    assert [model.history_[kind][-1] for kind in ("train", "validation")] == pytest.approx(
        [loss, loss], rel=1e-9
    )


def test_every_feature_is_in_one_pack_whose_codes_fit():
    radices = np.random.default_rng(0).choice([1, 2, 3, 7, 16, 100, 256], 200)
    packs = group_features(radices.tolist(), 256)
    assert sorted(feature for pack in packs for feature in pack) == [*range(200)]
    assert max(radices[pack].prod() for pack in packs) <= 256
    assert len(packs) < 1.2 * np.log2(radices).sum() / 8


def test_a_sum_at_the_edge_of_a_step_gives_one_bound_in_every_order():
    rng = np.random.default_rng(0)
    hessian = rng.random(4000).astype(np.float32)
    hessian[0] = 1
    hessian[1:] *= (1024 / gradients_module._MARGIN - 1) / hessian[1:].sum(dtype=np.float64)
    bounds = set()
    for _ in range(50):
        own = rng.permutation(hessian)
        gradients = Gradients(own, own, own[:0], True, Team(1))
        gradients.measure()
        bounds.add((gradients.gradient_bound, gradients.hessian_bound))
    assert len(bounds) == 1


def test_an_error_in_an_exchange_of_histograms_ends_the_fit(monkeypatch):
    add = ThreadCollective.add

    def fail_on_histograms(collective, counts):
        if counts.size > 500:
            raise ConnectionError("lost")
        add(collective, counts)

    monkeypatch.setattr(ThreadCollective, "add", fail_on_histograms)
    with pytest.raises(ConnectionError, match="lost"):
        fit_on_workers(estimator({}), *table(300), [100, 200], [0, 1])


@pytest.mark.parametrize("growth", ["leafwise", "oblivious"])
def test_packing_only_a_trees_own_features_changes_no_tree(growth, monkeypatch):
    X, y = table(12_001)
    shape = {"growth": growth, "max_depth": 4, "categorical_features": None}
    model = estimator(shape, max_features_per_tree=0.3, n_estimators=8, n_jobs=3)
    expected = model.fit(X, y).model_
    monkeypatch.setattr(histogram_finder, "_LEAST_REPACKED_CODES", 0)
    assert_same_trees(model.fit(X, y).model_, expected)


@pytest.mark.parametrize("shape", SHAPES[::7], ids=str)
def test_blocks_of_rows_and_threads_that_rest_now_and_then_change_no_tree(shape, monkeypatch):
    X, y = table(12_001)
    expected = estimator(shape).fit(X, y).model_
    monkeypatch.setattr(Team, "pace", lambda team: setattr(team, "is_resting", not team.is_resting))
    assert_same_trees(estimator(shape, n_jobs=3).fit(X, y).model_, expected)
    monkeypatch.setattr(building, "_CACHED_BYTES", 0)
    monkeypatch.setattr(building, "_BLOCK_BYTES", 10_000)
    for n_jobs in (1, 3):
        assert_same_trees(estimator(shape, n_jobs=n_jobs).fit(X, y).model_, expected)


def test_a_team_rests_while_its_leader_keeps_losing_the_core(monkeypatch):
    clock = {"wall": 1.0, "core": 0.0}
    monkeypatch.setattr(threads.time, "perf_counter", lambda: clock["wall"])
    monkeypatch.setattr(threads.time, "thread_time", lambda: clock["core"])
    team = Team(2)

    def rests_after(n_rounds, on_core, lost):
        for _ in range(n_rounds):
            clock.update(wall=clock["wall"] + on_core + lost, core=clock["core"] + on_core)
            team.pace()
        return team.is_resting

    assert not rests_after(100, 0.001, 0.0001)
    assert not rests_after(1, 0.001, 0.003)
    assert rests_after(10, 0.001, 0.001)
    assert not rests_after(300, 0.001, 0)
    assert not rests_after(10, 0.05, 0.05)


@pytest.mark.parametrize("seed", range(3))
def test_ties_go_to_the_first_feature_where_one_side_weighs_a_billionth_of_the_other(seed):
    rng = np.random.default_rng(seed)
    X, y = rng.integers(16, size=(500, 40)), rng.normal(size=500)
    weight = np.exp(6 * rng.normal(size=500))
    shape = {"max_leaf_nodes": 250, "min_samples_leaf": 1, "l2_regularization": 1.0}
    plain, *others = (
        estimator(shape, categorical_features=None, **own).fit(X, y, weight).model_
        for own in ({}, {"n_jobs": 3}, {"bundle_features": True})
    )
    for other in others:
        assert_same_trees(other, plain)


def test_an_oblivious_split_stands_where_a_later_cut_has_a_count_that_wraps():
    rng = np.random.default_rng(0)
    light, heavy = np.arange(4096 + 4) % 127, 127 + np.arange(8000) % 73
    X = np.column_stack([np.append(light, heavy), rng.normal(size=(12_100, 3))])
    y, weight = 1000.0 * (X[:, 0] < 60) + 5 * X[:, 1:].sum(axis=1), np.where(X[:, 0] < 127, 1e-3, 1)
    shape = {"growth": "oblivious", "max_depth": 5, "max_leaf_nodes": 0}
    trees = estimator(shape, categorical_features=None).fit(X, y, weight).model_.trees
    assert trees.threshold[trees.tree_start[:-1]].tolist() == [59.5] * 4
