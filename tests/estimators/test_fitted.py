import copy
import multiprocessing
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pandas as pd
import polars as pl
import pytest
from random_trees import plain_leaves, plain_scores, random_trees
from scipy import sparse, special
from sklearn.exceptions import NotFittedError

import stagewise as sw
from stagewise.data.schema import Schema
from stagewise.data.targets import Classes
from stagewise.estimators.fitted import FittedClassifier, FittedRegressor
from stagewise.model.model import Model


def holding(kind, model):
    estimator = kind()
    estimator.model_, estimator.n_jobs = model, 2
    return estimator


@pytest.fixture
def table():
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "size": rng.normal(size=600),
            "town": rng.choice(["Ely", "Bath", "York", None], 600),
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 900, 600), "D"),
            "years": rng.uniform(0.1, 2, 600),
        }
    )


def model_of(table, link="identity", labels=None, n_outputs=1, **roles):
    schema = Schema.learn(table, ignore=["years"])
    trees = random_trees(np.random.default_rng(1), schema.n_levels, n_outputs=n_outputs)
    classes = labels and Classes(np.array(labels))
    return Model(schema, trees, link, classes, **roles)


def matrix_of(model, table):
    return np.column_stack(model.features(table).columns())


@pytest.mark.parametrize(
    ("link", "labels", "n_outputs"), [("logistic", ["no", "yes"], 1), ("softmax", [0, 1, 3], 3)]
)
def test_a_classifier_gives_probabilities_and_labels_in_the_users_values(
    table, link, labels, n_outputs
):
    model = model_of(table, link, labels, n_outputs)
    classifier, raw = (
        holding(FittedClassifier, model),
        plain_scores(model.trees, matrix_of(model, table)),
    )
    expected = special.softmax(raw * [0, 1] if n_outputs == 1 else raw, axis=1)
    np.testing.assert_allclose(classifier.predict_proba(table), expected)
    np.testing.assert_array_equal(classifier.predict(table), np.take(labels, expected.argmax(1)))
    np.testing.assert_array_equal(classifier.decision_function(table), raw.squeeze())
    for name in ("predict", "predict_proba", "predict_raw", "decision_function"):
        stages = list(getattr(classifier, f"staged_{name}")(table))
        assert len(stages) == classifier.n_estimators_ == 5
        np.testing.assert_array_equal(stages[-1], getattr(classifier, name)(table))


def test_predictions_scale_with_exposure_which_must_be_there_and_positive(table):
    plain = holding(FittedRegressor, model_of(table, "exp"))
    exposed = holding(FittedRegressor, model_of(table, "exp", exposure_column=3))
    expected = plain.predict(table) * table["years"]
    np.testing.assert_allclose(exposed.predict(table.iloc[:, ::-1]), expected)
    np.testing.assert_allclose(list(exposed.staged_predict(table))[-1], expected)
    with pytest.raises(ValueError, match="years"):
        exposed.predict(table.drop(columns="years"))
    with pytest.raises(ValueError, match="'years' is zero or negative in 600 rows"):
        exposed.predict(table.assign(years=0))


def test_a_long_table_is_predicted_in_batches_with_the_same_result(table, monkeypatch):
    regressor = holding(FittedRegressor, model_of(table, offset_column=3))
    X = sparse.random(600, 3, 0.5, format="coo", random_state=0)
    of_sparse = holding(
        FittedRegressor,
        Model(Schema.learn(X), random_trees(np.random.default_rng(0), [0] * 3), "identity"),
    )
    expected, leaves = regressor.predict(table), regressor.apply(table)
    dense = of_sparse.predict(X.toarray())
    monkeypatch.setattr("stagewise.model.model._BATCH_CELLS", 1)
    for form in (table, pl.from_pandas(table), dict(table)):
        np.testing.assert_array_equal(regressor.predict(form), expected)
    np.testing.assert_array_equal(regressor.apply(table), leaves)
    np.testing.assert_array_equal(of_sparse.predict(X), dense)
    table["size"] = table["size"].astype(object)
    table.loc[556, "size"] = "pending"
    with pytest.raises(ValueError, match=r"from row 512 of X.*'pending' in row 44"):
        regressor.predict(table)


def test_the_table_of_nodes_is_enough_to_predict_by_hand(table):
    model = model_of(table)
    regressor = holding(FittedRegressor, model)
    nodes = regressor.trees_table().set_index(["tree", "node"])
    rows = pd.DataFrame(matrix_of(model, table), columns=model.feature_names)[:20]
    leaves = regressor.apply(table)[:20]
    starts = model.trees.tree_start[:-1]
    found = np.flatnonzero(model.trees.feature < 0)[plain_leaves(model.trees, rows.to_numpy())]
    np.testing.assert_array_equal(leaves + starts, found)
    for row, values in rows.iterrows():
        for tree in range(5):
            node, depth = nodes.loc[tree, 0], 0
            while node["left"] >= 0:
                if np.isnan(values[node["feature"]]):
                    side = node["missing"]
                elif np.isnan(node["threshold"]):
                    side = "left" if table["town"][row] in node["left_levels"] else "right"
                else:
                    side = "left" if values[node["feature"]] <= node["threshold"] else "right"
                node, depth = nodes.loc[tree, node[side]], depth + 1
            assert (node.name[1], node["depth"]) == (leaves[row, tree], depth)


def test_importance_is_the_share_of_gain_in_the_users_columns(table):
    regressor = holding(FittedRegressor, model_of(table))
    nodes = regressor.trees_table()
    gains = nodes.groupby(nodes["feature"].str.split().str[0])["gain"].sum()
    expected = (gains / gains.sum()).reindex(table.columns, fill_value=0)
    np.testing.assert_allclose(regressor.feature_importances_, expected)
    assert list(regressor.feature_names_in_) == list(table.columns)


def test_one_row_gets_the_prediction_that_it_gets_in_a_batch(table):
    rows = table.to_dict("records")
    regressor = holding(FittedRegressor, model_of(table, "exp", exposure_column=3))
    np.testing.assert_allclose([*map(regressor.predict_one, rows)], regressor.predict(table), 1e-15)
    quantiles = holding(FittedRegressor, model_of(table, "sorted", n_outputs=3))
    assert [*map(quantiles.predict_one, rows)] == quantiles.predict(table).tolist()
    classifier = holding(FittedClassifier, model_of(table, "logistic", ["no", "yes"]))
    expected = pd.DataFrame(classifier.predict_proba(table), columns=["no", "yes"])
    assert [*map(classifier.predict_one, rows)] == expected.to_dict("records")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda row: row | {"years": 0}, "positive number for 'years'"),
        (lambda row: row | {"years": None}, "positive number for 'years'"),
        (lambda row: row | {"size": "big"}, "'size' holds numbers"),
        (lambda row: {"size": 1}, "lacks column 'town'"),
        (lambda row: list(row.values()), "a dict from column to value"),
    ],
)
def test_a_faulty_row_gets_an_error_that_names_the_column(table, change, message):
    regressor = holding(FittedRegressor, model_of(table, "exp", exposure_column=3))
    with pytest.raises((TypeError, ValueError), match=message):
        regressor.predict_one(change(table.iloc[0].to_dict()))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_threads_and_forked_workers_get_the_same_answers(table):
    regressor = holding(FittedRegressor, model_of(table))
    rows, long = table.to_dict("records"), pd.concat([table] * 40)
    expected = regressor.predict(table).tolist()

    def agrees(_):
        one_by_one = [*map(regressor.predict_one, rows)]
        return one_by_one == expected and regressor.predict(long).tolist() == expected * 40

    with ThreadPoolExecutor(6) as pool:
        assert all(pool.map(agrees, range(6)))
    worker = multiprocessing.get_context("fork").Process(target=lambda: sys.exit(not agrees(0)))
    worker.start()
    worker.join(60)
    assert worker.exitcode == 0


def test_a_used_estimator_pickles_and_copies(table):
    regressor = holding(FittedRegressor, model_of(table))
    expected = regressor.predict(table)
    for twin in (pickle.loads(pickle.dumps(regressor)), copy.deepcopy(regressor)):
        np.testing.assert_array_equal(twin.predict(table), expected)


def test_an_unfitted_estimator_says_so(table):
    with pytest.raises(NotFittedError, match="Call fit"):
        FittedClassifier().predict(table)
    assert not any(hasattr(FittedClassifier(), name) for name in ("classes_", "n_features_in_"))


def test_a_link_must_match_the_classes_and_outputs(table):
    with pytest.raises(ValueError, match="do not match"):
        replace(model_of(table, "softmax", [0, 1, 2], 3), link="logistic")


def test_importing_the_package_imports_nothing_heavy():
    code = "import sys, stagewise; assert not {'numpy', 'numba', 'sklearn'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    "library", [pd.DataFrame, pl.from_pandas, lambda f: pl.from_pandas(f).to_arrow()]
)
def test_a_short_frame_gives_the_features_and_faults_of_a_long_one(table, library):
    table = table.assign(
        id=2**60 + np.arange(600),
        zoned=table["day"].dt.tz_localize("Asia/Tokyo") + pd.to_timedelta(np.arange(600), "min"),
        wait=pd.to_timedelta(np.arange(600), "s").where(np.arange(600) % 3 > 0),
        flag=pd.array([True, None, False] * 200),
        single=table["size"].astype("float32"),
    )
    model, reordered = model_of(table), table.iloc[:, ::-1]
    short = matrix_of(model, library(reordered[:9]))
    np.testing.assert_array_equal(short, matrix_of(model, library(reordered))[:9])
    with pytest.raises(ValueError, match="'pending' in row 1"):
        model.features(library(table[:2].assign(size=["1.5", "pending"])))


def test_a_threshold_among_codes_is_listed_as_levels():
    table = pd.DataFrame({"plan": ["basic", "gold"] * 50})
    model = sw.BoostingRegressor(preset="catboost", n_estimators=1, max_depth=1)
    nodes = model.fit(table, table["plan"] == "gold").trees_table()
    (level,) = nodes["left_levels"][0]
    assert model.apply(table[table["plan"] == level])[0, 0] == nodes["left"][0]


def test_dask_is_not_imported_for_a_table_in_memory():
    code = (
        "import sys, stagewise as sw; X = [[0], [1], [2]];"
        "sw.BoostingRegressor(n_estimators=1).fit(X, [0, 1, 2]).predict(X);"
        "assert not {'dask', 'distributed'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
