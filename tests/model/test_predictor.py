from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from random_trees import as_features, awkward_rows, plain_leaves, plain_scores, random_trees

import stagewise as sw
from stagewise.data.features import Features
from stagewise.model.predictor import Predictor
from stagewise.model.sieve import Sieve
from stagewise.model.sieve_batch import SiftedBatch

quick = settings(max_examples=60, deadline=None, derandomize=True, database=None)
seeds = st.integers(0, 2**32)
levels = st.lists(st.sampled_from([0, 0, 0, 3, 40, 254, 256, 700]), min_size=1, max_size=5)
outputs = st.sampled_from([(1, 1), (1, 1), (3, 1), (3, 3), (4, 2), (5, 5), (17, 17)])


@quick
@given(seeds, levels, st.integers(0, 6), st.integers(1, 20), outputs, st.integers(1, 70))
def test_the_walk_matches_a_plain_one(seed, n_levels, n_rounds, n_leaves, outputs, n_rows):
    rng = np.random.default_rng(seed)
    trees = random_trees(rng, n_levels, n_rounds, n_leaves, *outputs)
    X = awkward_rows(rng, trees, n_levels, n_rows)
    predictor = Predictor(trees, len(n_levels))
    np.testing.assert_array_equal(predictor.leaves(as_features(X)), plain_leaves(trees, X))
    expected = plain_scores(trees, X)
    np.testing.assert_array_equal(predictor.scores(as_features(X)), expected)
    np.testing.assert_array_equal(predictor.short_scores(X[-1:]), expected[-1:])


def assert_sifts_as_it_walks(trees, features, n_threads=1):
    sifted = np.empty((features.n_rows, trees.n_outputs))
    sifter = SiftedBatch(Sieve(trees), trees.base, n_threads)
    some = range(trees.n_trees // 3, trees.n_trees)
    sifted_leaves = np.empty((features.n_rows, len(some)), np.int32)
    sifter.write_leaves(features, some, sifted_leaves)
    sifter.write_scores(features, sifted)
    walked = np.tile(trees.base, (features.n_rows, 1))
    walker = Predictor(trees, features.n_features)
    walker.sieve = None
    leaves = walker.leaves(features)
    np.testing.assert_array_equal(sifted_leaves, leaves[:, some])
    for output, reached in zip(trees.tree_output, leaves.T, strict=True):
        walked[:, output : output + trees.value.shape[1]] += trees.value[reached]
    np.testing.assert_array_equal(sifted, walked)


@settings(quick, max_examples=150)
@given(
    seeds,
    levels,
    st.integers(1, 10),
    st.sampled_from([1, 2, 7, 32, 64, 65, 256, 257]),
    outputs,
    st.booleans(),
    st.sampled_from([1, 10, 40, 1000]),
    st.sampled_from([1, 63, 512, 513, 1200]),
    st.sampled_from([np.float32, np.float64, None]),
)
def test_the_sieve_matches_the_walk(
    seed, n_levels, n_rounds, n_leaves, outputs, oblivious, grid, n_rows, dtype
):
    rng = np.random.default_rng(seed)
    n_rounds = min(n_rounds, 1000 // n_leaves)
    trees = random_trees(rng, n_levels, n_rounds, n_leaves, *outputs, oblivious, grid)
    X = awkward_rows(rng, trees, n_levels, n_rows)
    with np.errstate(over="ignore"):
        mixed = [column.astype(rng.choice([np.float32, np.float64])) for column in X.T]
        features = as_features(X.astype(dtype)) if dtype else Features(mixed, n_rows)
    assert_sifts_as_it_walks(trees, features, 1 + seed % 3)


@pytest.mark.parametrize("n_thresholds", [15, 16, 32, 33, 255, 256, 4095, 4096])
def test_every_threshold_of_a_feature_is_told_from_its_neighbours(n_thresholds):
    trees = random_trees(np.random.default_rng(0), [0], 1, 2).take(np.zeros(n_thresholds, int))
    seconds = 1.7e9 + np.arange(n_thresholds)
    trees = replace(trees, threshold=np.repeat(seconds, 3))
    X = np.concatenate([seconds[:300], seconds[-300:], seconds[-1:] + 1, [np.nan]])[:, None]
    for dtype in (np.float32, np.float64):
        assert_sifts_as_it_walks(trees, as_features(X.astype(dtype)))


@pytest.mark.parametrize("field", ["threshold", "missing_left", "category_words"])
def test_a_tree_that_is_nearly_oblivious_is_not_taken_for_one(field):
    rng, n_levels = np.random.default_rng(3), [20 * (field == "category_words")] * 6
    trees = random_trees(rng, n_levels, 30, 4, oblivious=True)
    assert (Sieve(trees).n_levels >= 0).all()
    changed = rng.permutation(getattr(trees, field))
    trees = replace(trees, **{field: changed})
    X = awkward_rows(rng, trees, n_levels, 1500)
    X[500:] = np.nan_to_num(X[500:])
    X[-1, 0] = np.nan
    assert_sifts_as_it_walks(trees, as_features(X))


def test_fitted_oblivious_trees_are_sifted_by_levels():
    X = np.random.default_rng(0).normal(size=(2000, 5))
    model = sw.BoostingRegressor(preset="catboost", n_estimators=16).fit(X, X[:, 0] * X[:, 1])
    assert model.model_.predictor.sieve.usual_steps <= 16 * 6
    X[np.arange(600, 2000, 300), np.arange(5)] = np.nan
    assert_sifts_as_it_walks(model.model_.trees, as_features(X))


@pytest.mark.parametrize("n_rows", [40, 1100])
def test_stages_are_the_scores_of_the_first_rounds(monkeypatch, n_rows):
    monkeypatch.setattr("stagewise.model.predictor._STAGED_LEAVES", 20 * n_rows)
    rng, n_levels = np.random.default_rng(0), [0, 9, 0]
    trees = random_trees(rng, n_levels, n_rounds=50, n_outputs=3)
    features = as_features(awkward_rows(rng, trees, n_levels, n_rows))
    stages = list(Predictor(trees, 3).staged_scores(features))
    assert len(stages) == 50
    for n_rounds, scores in enumerate(stages, 1):
        expected = Predictor(trees.first_rounds(n_rounds), 3).scores(features)
        np.testing.assert_array_equal(scores, expected)


def test_scores_do_not_depend_on_threads_batch_size_or_memory_order():
    rng, n_levels = np.random.default_rng(1), [0, 9, 0, 300]
    trees = random_trees(rng, n_levels, n_rounds=300, n_leaves=12)
    X = awkward_rows(rng, trees, n_levels, 3001)
    predictor = Predictor(trees, 4)
    expected = predictor.scores(as_features(X))
    assert "sieve" in vars(predictor)
    np.testing.assert_array_equal(expected[-10:], plain_scores(trees, X[-10:]))
    for n_threads in (2, 7):
        np.testing.assert_array_equal(predictor.scores(as_features(X), n_threads), expected)
    for rows in (
        slice(0),
        slice(1),
        slice(3, 6),
        slice(9, 30),
        slice(5, 262),
        slice(None, None, -3),
    ):
        for layout in (X, np.asfortranarray(X)):
            scores = predictor.scores(as_features(layout[rows]), 2)
            np.testing.assert_array_equal(scores, expected[rows])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_columns_of_a_wide_matrix_are_sifted_in_any_order(dtype):
    rng, n_levels = np.random.default_rng(0), [0] * 36 + [40]
    trees = random_trees(rng, n_levels, 8, 12, 1, 1)
    with np.errstate(over="ignore"):
        X = np.ascontiguousarray(awkward_rows(rng, trees, n_levels, 1040), dtype)
    assert_sifts_as_it_walks(trees, as_features(X), 2)
    order = np.arange(37) ^ (np.arange(37) % 8 < 2)  # some neighbours change places
    stored = np.ascontiguousarray(X[:, order])
    assert_sifts_as_it_walks(trees, Features([stored[:, at] for at in order], len(X)))


@pytest.mark.parametrize("oblivious", [False, True])
def test_short_batches_leave_no_trace_in_the_next(oblivious):
    rng, n_levels = np.random.default_rng(2), [0, 9, 0]
    trees = random_trees(rng, n_levels, 20, 16, oblivious=oblivious)
    X = awkward_rows(rng, trees, n_levels, 512)
    predictor, expected = Predictor(trees, 3), plain_scores(trees, X)
    sizes = [512, 512, 3, 500, 1, 65, 9, 0, 200]
    results = [predictor.short_scores(X[512 - size :]) for size in sizes]
    assert "sieve" in vars(predictor)
    for size, scores in zip(sizes, results, strict=True):
        np.testing.assert_array_equal(scores, expected[512 - size :])
