import json
import pickle
from functools import cache

import catboost
import lightgbm
import numpy as np
import pytest
import xgboost
from hypothesis import given
from hypothesis import strategies as st
from mixed_table import SHOPS, TOWNS, awkward_table, mixed_table, quickly
from scipy import sparse
from sklearn import ensemble, linear_model, tree

import stagewise as sw
from stagewise.formats.float32 import last_rounding_to

X, VALUES = mixed_table()
NUMBERS = X[["size", "count", "price"]]
CODED = X.assign(**{name: X[name].cat.codes.replace(-1, np.nan) for name in ("town", "shop")})
FILLED = X.assign(town=X["town"].cat.add_categories("").fillna(""))
POSITIVE = np.exp(VALUES / 3)
SHARES = POSITIVE / POSITIVE.max()
TWO = (np.median(VALUES) < VALUES).astype(int)
THREE = np.digitize(VALUES, np.quantile(VALUES, [0.2, 0.6]))
WORDS = np.array(["low", "mid", "high"])[THREE]
PAIR = np.column_stack([VALUES, POSITIVE])


def xgb(kind="Regressor", **options):
    usual = {"n_estimators": 6, "max_depth": 4, "enable_categorical": True, "n_jobs": 1}
    return getattr(xgboost, f"XGB{kind}")(**usual | options)


def lgb(kind="Regressor", **options):
    usual = {"n_estimators": 6, "min_child_samples": 5, "min_data_per_group": 5, "cat_smooth": 1}
    return getattr(lightgbm, f"LGBM{kind}")(**usual | options, n_jobs=1, verbose=-1)


def cat(kind="Regressor", **options):
    usual = {"iterations": 8, "depth": 4, "learning_rate": 0.5, "allow_writing_files": False}
    return getattr(catboost, f"CatBoost{kind}")(**usual | options, thread_count=1, verbose=0)


def one_hot_cat(kind="Regressor", **options):
    return cat(kind, cat_features=["town", "shop"], one_hot_max_size=50, iterations=25, **options)


# What each library accepts at predict.
XGB = {"finite": True, "unseen": False}
CAT = {"gaps": False}
FOREST = {"finite": True}
COMPLETE = {"finite": True, "gaps": False}

CASES = {
    "xgboost": (xgb(), X, VALUES, XGB),
    "xgboost two classes": (xgb("Classifier"), X, TWO, XGB),
    "xgboost three classes": (xgb("Classifier"), X, THREE, XGB),
    "xgboost codes": (xgb(feature_types=list("qcqcq")), CODED, VALUES, XGB),
    "xgboost pruned": (
        xgb(tree_method="exact", gamma=8, enable_categorical=False),
        NUMBERS,
        VALUES,
        XGB,
    ),
    "xgboost dropout": (xgb(booster="dart", rate_drop=0.5), X, VALUES, XGB),
    "xgboost forests": (xgb("Classifier", num_parallel_tree=2, subsample=0.7), X, THREE, XGB),
    "xgboost two targets": (xgb(), X, PAIR, XGB),
    "xgboost vector leaves": (xgb(multi_strategy="multi_output_tree"), NUMBERS, PAIR, XGB),
    "xgboost quantiles": (
        xgb(objective="reg:quantileerror", quantile_alpha=[0.45, 0.5, 0.55]),
        *(X, VALUES, XGB),
    ),
    **{
        f"xgboost {name}": (xgb(objective=name), X, SHARES, XGB)
        for name in ("count:poisson", "reg:gamma", "reg:tweedie", "reg:logistic", "survival:cox")
    },
    "xgboost margins": (xgb(objective="binary:logitraw"), X, TWO, XGB),
    "lightgbm": (lgb(), X, VALUES, {}),
    "lightgbm two classes": (lgb("Classifier", sigmoid=0.7), X, TWO > 0, {}),
    "lightgbm three classes": (lgb("Classifier"), X, WORDS, {}),
    "lightgbm no missing": (lgb(use_missing=False), X, VALUES, {}),
    "lightgbm forest": (lgb(boosting_type="rf", subsample=0.5, subsample_freq=1), X, VALUES, {}),
    "lightgbm no splits": (lgb(min_child_samples=1000), NUMBERS, VALUES, {}),
    **{
        f"lightgbm {name}": (lgb(objective=name), X, SHARES, {})
        for name in ("poisson", "gamma", "tweedie", "cross_entropy", "quantile")
    },
    "catboost": (cat(), NUMBERS, VALUES, {}),
    "catboost gaps high": (cat(nan_mode="Max"), NUMBERS, VALUES, {}),
    "catboost two classes": (cat("Classifier"), NUMBERS, TWO * 2 - 1, {}),
    "catboost three classes": (cat("Classifier"), NUMBERS, WORDS, {}),
    "catboost leaf-wise": (cat("Classifier", grow_policy="Lossguide"), NUMBERS, THREE, {}),
    "catboost two targets": (cat(loss_function="MultiRMSE"), NUMBERS, PAIR, {}),
    "catboost poisson": (cat(loss_function="Poisson", learning_rate=0.1), NUMBERS, SHARES, {}),
    "catboost one-hot": (one_hot_cat(), FILLED, VALUES + 3 * X["town"].isna(), CAT),
    "catboost one-hot depth-wise": (one_hot_cat(grow_policy="Depthwise"), FILLED, VALUES, CAT),
    "histogram": (ensemble.HistGradientBoostingRegressor(max_iter=6), X, VALUES, {}),
    "histogram classes": (ensemble.HistGradientBoostingClassifier(max_iter=4), X, WORDS, {}),
    "histogram poisson": (
        ensemble.HistGradientBoostingRegressor("poisson", max_iter=4),
        *(NUMBERS, POSITIVE, {}),
    ),
    "forest": (ensemble.RandomForestRegressor(4, random_state=0), NUMBERS, PAIR, FOREST),
    "forest classes": (ensemble.ExtraTreesClassifier(5, random_state=0), NUMBERS, TWO, FOREST),
    "tree": (tree.DecisionTreeClassifier(max_depth=5, random_state=0), NUMBERS, WORDS, FOREST),
    **{
        f"booster {name}": (model, NUMBERS.fillna(0), target, COMPLETE)
        for name, model, target in [
            ("huber", ensemble.GradientBoostingRegressor(loss="huber", n_estimators=5), VALUES),
            ("classes", ensemble.GradientBoostingClassifier(n_estimators=5), WORDS),
            ("adaboost", ensemble.GradientBoostingClassifier(loss="exponential"), TWO),
        ]
    },
}


@cache
def fitted(case):
    model, table, target, _ = CASES[case]
    model.fit(table, target)
    levels = {"town": [*TOWNS, ""], "shop": SHOPS} if "one-hot" in case else None
    levels = {"town": range(40), "shop": range(3)} if case == "xgboost codes" else levels
    return model, sw.convert(model, categories=levels)


def assert_same_predictions(source, converted, rows):
    method = "predict_proba" if hasattr(source, "predict_proba") else "predict"
    with np.errstate(over="ignore"):
        expected = getattr(source, method)(rows)
    np.testing.assert_allclose(getattr(converted, method)(rows), expected, rtol=2e-6, atol=2e-6)
    if method == "predict_proba":
        assert converted.classes_.tolist() == source.classes_.tolist()


@pytest.mark.filterwarnings("ignore:.*dart")
@pytest.mark.parametrize("case", CASES)
@quickly
@given(data=st.data())
def test_a_converted_model_predicts_as_its_source_does(case, data):
    source, converted = fitted(case)
    rows = awkward_table(data, CASES[case][1], converted.model_, **CASES[case][3])
    if case == "xgboost codes":
        rows[["town", "shop"]] = np.random.default_rng(0).choice([np.nan, -1, *range(70)], (300, 2))
    assert_same_predictions(source, converted, rows)


@given(st.floats(width=32, allow_nan=False, max_value=float(np.finfo(np.float32).max)))
def test_a_float32_threshold_becomes_the_last_float64_that_rounds_to_it(value):
    last = last_rounding_to(np.array([value], np.float32))
    with np.errstate(over="ignore"):
        assert last.astype(np.float32) == value < np.nextafter(last, np.inf).astype(np.float32)


def save_source(case, path):
    source = fitted(case)[0]
    if path.name == "catboost.json":
        source.save_model(path, format="json", pool=catboost.Pool(FILLED, cat_features=[1, 3]))
    else:
        getattr(source, "booster_", source).save_model(str(path))
    return path


FILES = [
    ("xgboost three classes", "xgboost.json"),
    ("xgboost", "xgboost.ubj"),
    ("lightgbm", "lightgbm.txt"),
    ("catboost three classes", "catboost.cbm"),
    ("catboost one-hot", "catboost.json"),
]


@pytest.mark.parametrize(("case", "name"), FILES)
def test_a_model_file_converts_and_then_saves(case, name, tmp_path):
    path = save_source(case, tmp_path / name).rename(tmp_path / "no suffix")
    sw.convert(path).save(tmp_path / "model.stagewise")
    loaded = sw.load(tmp_path / "model.stagewise")
    assert_same_predictions(fitted(case)[0], loaded, CASES[case][1])
    assert loaded.feature_importances_.sum() == pytest.approx(1)


@pytest.mark.parametrize(("case", "name"), FILES)
def test_a_damaged_file_gets_an_ordinary_error_or_still_predicts(case, name, tmp_path):
    path = save_source(case, tmp_path / name)
    content, rng = path.read_bytes(), np.random.default_rng(0)
    for length in (0, 5, len(content) // 4):
        path.write_bytes(content[:length])
        with pytest.raises(ValueError, match=name):
            sw.convert(path)
    # A cbm file is parsed by CatBoost.
    for _ in range(0 if name.endswith("cbm") else 40):
        altered = np.frombuffer(content, np.uint8).copy()
        altered[rng.integers(len(content), size=2)] = rng.choice(list(b"0179-"), 2)
        path.write_bytes(altered.tobytes())
        try:
            converted = sw.convert(path)
            with np.errstate(all="ignore"):
                assert len(converted.predict(CASES[case][1])) == len(X)
        except ValueError as error:
            assert name in str(error) or "column" in str(error).lower()  # noqa: PT017


def test_a_tree_that_loops_is_refused(tmp_path):
    path = save_source("xgboost", tmp_path / "model.json")
    document = json.loads(path.read_bytes())
    document["learner"]["gradient_booster"]["model"]["trees"][0]["left_children"][1] = 0
    path.write_text(json.dumps(document))
    with pytest.raises(ValueError, match="two parents"):
        sw.convert(path)


def test_a_pickle_is_never_opened(tmp_path):
    (tmp_path / "model.json").write_bytes(pickle.dumps(fitted("xgboost")[0]))
    with pytest.raises(ValueError, match="It is a pickle"):
        sw.convert(tmp_path / "model.json")


def test_the_best_round_carries_over():
    train, validation = (X[:200], VALUES[:200]), (X[200:], VALUES[200:])
    fast = {"n_estimators": 60, "learning_rate": 0.9, "early_stopping_rounds": 4}
    first = xgb(**fast).fit(*train, eval_set=[validation], verbose=False)
    rows = lightgbm.Dataset(*train)
    second = lightgbm.train(
        fast | {"verbose": -1, "n_jobs": 1},
        rows,
        valid_sets=[rows.create_valid(*validation)],
        keep_training_booster=True,
    )
    for source, n_rounds in [(first, first.best_iteration + 1), (second, second.best_iteration)]:
        assert sw.convert(source).n_estimators_ == n_rounds < 50
        assert_same_predictions(source, sw.convert(source), X)


def test_a_forest_becomes_a_forest_whose_stages_are_means():
    source, converted = fitted("forest")
    assert isinstance(converted, sw.ForestRegressor)
    first_tree = source.estimators_[0].predict(NUMBERS.to_numpy())
    assert next(converted.staged_predict(NUMBERS)) == pytest.approx(first_tree)


def test_lightgbms_integer_categories_convert():
    table = CODED.to_numpy() * [1, 100, 1, 1, 1]
    source = lgb().fit(table, VALUES, categorical_feature=[1, 3])
    table[::5, 1], table[::7, 3] = 7, -1
    assert_same_predictions(source.booster_, sw.convert(source), table)


def test_names_and_levels_that_a_model_lacks_can_be_given():
    source = xgb(feature_types=list("qcqcq")).fit(CODED.to_numpy(), VALUES)
    assert_same_predictions(source, sw.convert(source), CODED.to_numpy())
    levels = {"town": TOWNS, "shop": SHOPS}
    converted = sw.convert(source, feature_names=X.columns, categories=levels)
    reordered = X[X.columns[::-1]].astype({"town": object})
    assert converted.predict(reordered) == pytest.approx(source.predict(CODED.to_numpy()), 1e-6)


def test_lightgbms_ordered_categories_need_their_columns_named():
    table = X.assign(shop=X["shop"].cat.as_ordered())
    source = lgb().fit(table, VALUES)
    with pytest.raises(ValueError, match="Pass categories="):
        sw.convert(source)
    converted = sw.convert(source, categories={"town": TOWNS, "shop": SHOPS})
    assert_same_predictions(source, converted, table)


@pytest.mark.filterwarnings("ignore:.*gblinear")
@pytest.mark.parametrize(
    ("model", "table", "target", "reason"),
    [
        (xgboost.XGBRegressor(booster="gblinear", n_jobs=1), NUMBERS, VALUES, "gblinear"),
        (xgb(feature_types=list("qcqcq")), CODED, VALUES, "not store the levels of 'town'"),
        (xgb(missing=0), X, VALUES, "missing=0"),
        (xgb("Classifier", objective="binary:hinge"), X, TWO, "binary:hinge"),
        (lgb(linear_tree=True), NUMBERS, VALUES, "linear_tree"),
        (lgb(zero_as_missing=True), NUMBERS, VALUES, "zero_as_missing"),
        (lgb(reg_sqrt=True), NUMBERS, VALUES, "sqrt"),
        (lgb("Classifier", objective="multiclassova"), NUMBERS, THREE, "multiclassova"),
        (cat(cat_features=["town", "shop"]), FILLED, VALUES, "hashed category statistics"),
        (one_hot_cat(), FILLED, VALUES, "'town' only by their hashes"),
        (
            ensemble.GradientBoostingRegressor(n_estimators=2, init=tree.DecisionTreeRegressor()),
            *(NUMBERS.fillna(0), VALUES, "init"),
        ),
    ],
)
def test_what_cannot_be_represented_is_refused_by_name(model, table, target, reason):
    model.fit(table, target)
    with pytest.raises(ValueError, match=reason):
        sw.convert(model)


@pytest.mark.parametrize("model", [xgb(), lgb(), cat(), ensemble.RandomForestRegressor()])
def test_an_unfitted_model_is_refused(model):
    with pytest.raises(ValueError, match="fit"):
        sw.convert(model)


def test_a_model_without_trees_is_refused():
    with pytest.raises(TypeError, match="Cannot convert a Ridge"):
        sw.convert(linear_model.Ridge())


@pytest.mark.parametrize("model", [xgb(objective="binary:logistic"), lgb(objective="binary")])
def test_a_regressor_of_probabilities_stays_a_regressor(model):
    expected = model.fit(NUMBERS, TWO).predict(NUMBERS)
    np.testing.assert_allclose(sw.convert(model).predict(NUMBERS), expected, rtol=1e-5)


def test_names_whose_spaces_lightgbm_replaced_still_match():
    spaced = NUMBERS.add_prefix("the ")
    model = lgb().fit(spaced, VALUES)
    converted, expected = sw.convert(model), model.predict(spaced)
    np.testing.assert_allclose(converted.predict(spaced.iloc[:, ::-1]), expected)
    assert converted.predict_one(spaced.iloc[0].to_dict()) == pytest.approx(expected[0])


@pytest.mark.parametrize("make", [xgb, lgb])
def test_absent_entries_mean_what_they_did_in_the_library(make, tmp_path, monkeypatch):
    monkeypatch.setattr("stagewise.model.model._BATCH_CELLS", 100)
    matrix = sparse.csr_matrix(NUMBERS.fillna(0))
    matrix.data[::7] = 0
    model = make().fit(matrix, VALUES)
    sw.convert(model).save(tmp_path / "model")
    converted, expected = sw.load(tmp_path / "model"), model.predict(matrix)
    np.testing.assert_allclose(converted.predict(matrix), expected, rtol=1e-5)
    explained = converted.explain(matrix)
    np.testing.assert_allclose(explained.values.sum(1) + explained.base_values, expected, rtol=1e-5)


def test_a_matrix_of_codes_is_not_taken_for_unseen_text():
    with pytest.raises(ValueError, match=r"'town' holds text .* not their codes"):
        sw.convert(lgb().fit(X, VALUES)).predict(CODED.to_numpy())
