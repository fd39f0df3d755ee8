import itertools
import math

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from random_trees import awkward_rows, goes_left, random_trees

import stagewise as sw
from stagewise.data.schema import Schema
from stagewise.data.target_statistics import TargetStatistics
from stagewise.explain.explanation import explain
from stagewise.model.model import Model
from stagewise.model.trees import LEAF


def expected_score(trees, row, known):
    """The raw score when the other features follow the training weights."""

    def below(root, node):
        feature = trees.feature[node]
        if feature == LEAF:
            return trees.value[np.sum(trees.feature[:node] == LEAF)]
        children = root + np.array([trees.left[node], trees.right[node]])
        if feature in known:
            return below(root, children[0 if goes_left(trees, node, row[feature]) else 1])
        weights = trees.weight[children] if trees.weight[children].any() else None
        return np.average([below(root, child) for child in children], 0, weights)

    score = trees.base.copy()
    for root, output in zip(trees.tree_start, trees.tree_output, strict=False):
        score[output : output + trees.value.shape[1]] += below(root, root)
    return score


def shapley_values(trees, row):
    n = len(row)
    subsets = [frozenset(s) for k in range(n + 1) for s in itertools.combinations(range(n), k)]
    worth = {subset: expected_score(trees, row, subset) for subset in subsets}
    values = np.zeros((n, trees.n_outputs))
    for subset, feature in itertools.product(subsets, range(n)):
        if feature not in subset:
            gain = worth[subset | {feature}] - worth[subset]
            values[feature] += gain / (n * math.comb(n - 1, len(subset)))
    return values


def model_over_numbers(trees, n_features):
    return Model(Schema.learn(np.zeros((1, n_features))), trees, "identity")


@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(
    st.integers(0, 2**32),
    st.lists(st.sampled_from([0, 0, 3, 70]), min_size=1, max_size=5),
    st.integers(0, 2),
    st.sampled_from([1, 2, 9, 30]),
    st.sampled_from([(1, 1), (2, 1), (2, 2)]),
    st.booleans(),
)
def test_values_match_brute_force(seed, n_levels, n_rounds, n_leaves, outputs, oblivious):
    rng = np.random.default_rng(seed)
    trees = random_trees(rng, n_levels, n_rounds, n_leaves, *outputs, oblivious)
    X = awkward_rows(rng, trees, n_levels, 40)
    explanation = explain(model_over_numbers(trees, len(n_levels)), X)
    for row in (0, 21, 39):
        values = explanation.values[row].reshape(len(n_levels), -1)
        np.testing.assert_allclose(values, shapley_values(trees, X[row]), atol=1e-12)
    np.testing.assert_allclose(explanation.base_values[0], expected_score(trees, None, ()))


def test_values_of_deep_trees_add_up_and_do_not_depend_on_threads_or_batch():
    rng, n_levels = np.random.default_rng(0), [0] * 40 + [9]
    trees = random_trees(rng, n_levels, 3, 2000)
    model, X = model_over_numbers(trees, 41), awkward_rows(rng, trees, n_levels, 200)
    explanation = explain(model, X)
    total = explanation.values.sum(1) + explanation.base_values
    np.testing.assert_allclose(total, model.predict_raw(X)[:, 0], atol=1e-11)
    np.testing.assert_array_equal(explain(model, X[7:], 3).values, explanation.values[7:])
    np.testing.assert_array_equal(explain(model, X[:5]).values, explanation.values[:5])


@pytest.fixture
def table():
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "size": rng.normal(size=300),
            "years": rng.uniform(0.1, 2, 300),
            "town": rng.choice(["Ely", "Bath", "York"], 300),
            "trade": rng.choice(["baker", "smith"], 300),
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 900, 300), "D"),
        }
    )


def test_derived_features_and_exposure_count_for_the_users_columns(table):
    schema, features = Schema.learn_and_transform(table, ignore=["years"])
    statistics, _ = TargetStatistics.learn(
        features, None, table["size"].to_numpy(), None, [(1, 2)], 0, n_levels=schema.n_levels
    )
    trees = random_trees(np.random.default_rng(1), [*schema.n_levels, 0, 0], n_rounds=30)
    model = Model(schema, trees, "exp", statistics=statistics, exposure_column=1)
    explanation = explain(model, table.iloc[:, ::-1])
    matrix = np.column_stack(model.features(table).columns())
    by_feature = explain(model_over_numbers(trees, model.n_features), matrix).values.T
    half_pair = by_feature[-2:].sum(0) / 2
    expected = [
        by_feature[0],
        np.log(table["years"]),
        by_feature[1] + half_pair,
        by_feature[2] + half_pair,
        by_feature[3:-2].sum(0),
    ]
    assert explanation.feature_names == list(table.columns)
    np.testing.assert_allclose(explanation.values.T, expected, atol=1e-12)
    total = explanation.values.sum(1) + explanation.base_values
    np.testing.assert_allclose(total, model.predict_raw(table)[:, 0], atol=1e-12)


def test_top_names_the_columns_and_cells_that_decide(table):
    y = 10.0 * (table["town"] == "Ely") - 3 * (table["day"] > "2025-03-01")
    model = sw.BoostingRegressor(preset="lightgbm").fit(table, y)
    explanation = model.explain(table[:4])
    top = explanation.top(2)
    assert list(top.columns) == ["row", "rank", "feature", "value", "contribution"]
    assert top["feature"].tolist() == ["town", "day"] * 4
    assert (
        top["value"].tolist() == table[["town", "day"]][:4].astype(str).to_numpy().ravel().tolist()
    )
    np.testing.assert_array_equal(top["contribution"], explanation.values[:4, [2, 4]].ravel())
    assert len(explanation.top(99)) == 4 * 5
    assert model.explain(table).base_values[0] == pytest.approx(model.predict(table).mean())
    with pytest.raises(ValueError, match="1 or more"):
        explanation.top(0)


def test_top_explains_the_predicted_class(table):
    model = sw.BoostingClassifier(preset="lightgbm", n_estimators=10).fit(table, table["town"])
    explanation = model.explain(table)
    total = explanation.values.sum(1) + explanation.base_values
    np.testing.assert_allclose(total, model.predict_raw(table), atol=1e-12)
    top = explanation.top(1)
    assert top["class"].tolist() == top["value"].tolist() == table["town"].tolist()


def test_the_shap_package_draws_an_explanation(table):
    shap = pytest.importorskip("shap")
    pyplot = pytest.importorskip("matplotlib.pyplot")
    pyplot.switch_backend("agg")
    model = sw.BoostingClassifier(preset="lightgbm").fit(table, table["town"] == "Ely")
    explanation = model.explain(table).to_shap()
    for draw, drawn, label in (
        (shap.plots.beeswarm, explanation, "town"),
        (shap.plots.waterfall, explanation[0], f"{table['town'][0]} = town"),
    ):
        axes = pyplot.figure().gca()
        draw(drawn, show=False)
        assert label in [tick.get_text() for tick in axes.get_yticklabels()]
    pyplot.close("all")
