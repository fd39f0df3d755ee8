"""Random mixtures of parameters and tables: each is refused by name, or gives a sound model."""

import re
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.model_selection import KFold

import stagewise as sw
from stagewise.estimators.loss_choice import make_loss
from stagewise.estimators.problem import read_problem
from stagewise.runtime.threads import Team

CUBIC = sw.CustomLoss(lambda y, raw: abs(raw - y) ** 3, lambda y, raw: 3 * (raw - y) * abs(raw - y))
REGRESSION = ["squared_error", "absolute_error", "huber", "quantile", "poisson", "gamma", "tweedie"]
OPTIONS = {
    "method": ["newton", "gradient"],
    "growth": ["depthwise", "leafwise", "oblivious"],
    "split_finder": ["histogram", "exact", "sketch"],
    "sampling": ["uniform", "goss", "mvs"],
    "subsample": [0.05, 0.6, 1.0],
    "ordered": [True, False],
    "shared_trees": [True, False],
    "random_thresholds": [True, False],
    "feature_crosses": [0, 3],
    "bundle_features": [True, False],
    "categorical_encoding": ["partition", "target"],
    "category_pairs": [0, 2],
    "category_permutations": [1, 3],
    "max_depth": [1, 3, 8],
    "max_leaf_nodes": [2, 5, 70],
    "max_bins": [2, 17],
    "min_samples_leaf": [1, 7],
    "max_features": [0.01, 0.7],
    "max_features_per_tree": [0.5],
    "l1_regularization": [0.1],
    "l2_regularization": [0.0, 5.0],
    "monotonic_cst": [{0: 1}, {0: -1}],
    "interaction_cst": [[[0]], "no_interactions", "pairwise"],
}
STOPPING = [
    {},
    {"early_stopping": False},
    {"early_stopping": True},
    {"validation_fraction": 0.3},
    {"n_iter_no_change": 2},
    {"cv": 3},
    {"cv": KFold(2)},
]
FAULTS_OF_THE_DATA = "one class|0 in every row|nothing to rank"


class Case(NamedTuple):
    model: object
    train: tuple
    validation: tuple


def draw_options(rng, chance):
    drawn = {name: values[rng.integers(len(values))] for name, values in OPTIONS.items()}
    return {name: value for name, value in drawn.items() if rng.random() < chance}


def draw_case(seed):
    rng = np.random.default_rng(seed)

    def pick(choices):
        return choices[rng.integers(len(choices))]

    # From 10,000 rows on, histogram cells are narrow.
    n_rows = pick([1, 2, 3, 9, 40, 40, 130, 130, 260, 260, 260, 700, 700, 10_000, 12_345])
    n, kind = n_rows + 50, pick(["number"] * 4 + ["classes"] * 3 + ["rank"])
    own = draw_options(rng, 0.17)
    own["n_jobs"] = 1
    own["preset"] = pick(["auto", "auto", "auto", "friedman", "xgboost", "lightgbm", "catboost"])
    if own["preset"] == "auto" and n_rows < 1000 and rng.random() < 0.7:
        own["learning_rate"] = 0.5
    else:
        own["n_estimators"] = pick([1, 6])

    X = rng.normal(size=(n, pick([1, 2, 5])))
    signal = X[:, 0] * (1 + X[:, -1]) + rng.normal(0, 0.5, n)
    X[rng.random(X.shape) < pick([0, 0, 0.7])] = 0
    X[rng.random(X.shape) < pick([0, 0, 0.2, 0.2, 1])] = pick([np.nan, np.nan, np.inf])
    X, form = pd.DataFrame(X), pick(["frame", "frame", "array", "sparse"])
    for n_levels in pick([[], [3], [2, 7, 50], [40, 400]]) if form == "frame" else []:
        codes = rng.integers(n_levels, size=n)
        X[X.shape[1]], signal = [f"level {code}" for code in codes], signal + codes % 2

    if kind == "number":
        estimator, y = (
            sw.BoostingRegressor,
            np.exp(signal / 3) if rng.random() < 0.9 else np.ones(n),
        )
        own["loss"] = pick([*REGRESSION, "squared_error", CUBIC])
        if own["loss"] in ("poisson", "tweedie"):
            y = np.floor(y)
        if own["loss"] == "quantile":
            own["quantile"] = pick([0.1, [0.3], [0.05, 0.5, 0.9]])
        elif rng.random() < 0.2:
            y = np.column_stack([y, y[::-1]])
    elif kind == "classes":
        n_classes = pick([2, 2, 3, 7])
        estimator, y = sw.BoostingClassifier, np.floor(signal) % n_classes
        y[0] = pick([y[0], y[0], y[0], -1])
        y[n_rows:] = rng.choice(y[:n_rows], 50)
        own |= pick([{}, {}, {"loss": "exponential"} if n_classes == 2 else {}])
        own |= pick([{}, {}, {"class_weight": "balanced"}])
    else:
        estimator, y = sw.BoostingRanker, np.floor(signal).clip(0, 3)

    roles = {
        "group_column": rng.integers(pick([1, 2, 3, 20]), size=n),
        "time_column": rng.integers(pick([1, 2, 4, 1000]), size=n),
        "offset_column": rng.normal(0, 0.3, n),
    }
    if own.get("loss") in ("poisson", "gamma", "tweedie"):
        roles["exposure_column"] = rng.uniform(0.1, 2, n)
    for role, values in roles.items():
        if rng.random() < 0.15 or (kind, role) == ("rank", "group_column"):
            own[role] = X.shape[1]
            X[X.shape[1]] = values

    weight = pick([None, None, rng.uniform(0.1, 3, n), rng.integers(3, size=n) * 1e-6])
    if weight is not None:
        weight[0] = weight.max()
    if form != "frame":
        X = X.to_numpy() if form == "array" else sparse.csr_array(X)

    def part(rows):
        table = X.iloc[rows] if form == "frame" else X[rows]
        return table, y[rows], None if weight is None else weight[rows]

    train = part(np.tile(np.arange(n_rows), pick([1, 1, 1, 2])))
    if rng.random() < 0.4:
        return Case(estimator(**own), train, part(slice(n_rows, n)))
    return Case(estimator(**own | pick(STOPPING)), train, (None, None, None))


def is_fitted(case):
    held = dict(zip(("X_val", "y_val", "sample_weight_val"), case.validation, strict=True))
    try:
        case.model.fit(*case.train, **held)
    except ValueError as error:
        if re.search("|".join([*causes(case.model), FAULTS_OF_THE_DATA]), str(error)):
            return False
        raise
    return True


def loss_of_predictions(model, case, is_held):
    """What the loss is when the finished model reads the rows as it would any others."""
    chosen = model._chosen_parameters()
    problem = read_problem(case.train, case.validation, chosen, model._task)
    loss = make_loss(model._task, chosen, problem)[1]
    data, (X, _, weight) = (
        (problem.validation, case.validation) if is_held else (problem.train, case.train)
    )
    raw = model.model_.predict_raw(X, 1)[slice(None) if weight is None else weight > 0]
    rows = loss.scored_rows(data.target, data.weight, raw[0], Team(1), data.groups)
    rows.scores[:] = raw.T
    return loss.evaluate(rows)


def along_first_column(X, values):
    for value in values:
        changed = X[:30].tolil() if sparse.issparse(X) else X[:30].copy()
        if isinstance(X, pd.DataFrame):
            changed[0] = value
        else:
            changed[:, 0] = value
        yield changed


def causes(model):
    """What a refusal may blame: only what the user asked for."""
    asked = {name for name, own in model.get_params().items() if own is not None}
    if model.early_stopping or asked & {"cv", "validation_fraction", "n_iter_no_change"}:
        yield "Cross-validation|Holding out"
    yield from asked - {"preset", "verbose", "warm_start", "group_column", "time_column", "loss"}
    yield from ["loss is for two"] if model.loss == "exponential" else []
    yield from ["shared_trees=True needs", "oblivious"] if model.warm_start else []
    yield from ["split_finder"] if model.preset == "friedman" else []


def check_case(seed, path):
    case = draw_case(seed)
    if not is_fitted(case):
        return
    check_model(case, path)
    model, X = case.model, case.train[0]
    threaded = case._replace(model=clone(model).set_params(n_jobs=3))
    assert is_fitted(threaded)
    assert_array_equal(threaded.model.predict_raw(X), model.predict_raw(X))

    later = draw_options(np.random.default_rng([seed, 1]), 0.05)
    model.set_params(warm_start=True, n_estimators=model.n_estimators_ + 2, **later)
    if is_fitted(case):
        check_model(case, path)


def check_model(case, path):
    model, X = case.model, case.train[0]
    raw = model.predict_raw(X)
    assert np.isfinite(raw).all()
    model.save(path)
    assert_array_equal(sw.load(path).predict_raw(X), raw)

    close, last = {"rel": 1e-6, "abs": 1e-12}, model.n_estimators_ - 1
    if case.validation[0] is not None:
        assert model.validation_loss_ == pytest.approx(model.history_["validation"][last])
        assert loss_of_predictions(model, case, True) == pytest.approx(
            model.validation_loss_, **close
        )
    elif not model.history_["validation"] and model.model_.statistics is None:
        expected = model.history_["train"][last]
        assert loss_of_predictions(model, case, False) == pytest.approx(expected, **close)
    if model.monotonic_cst:
        scores = [*map(model.predict_raw, along_first_column(X, np.linspace(-3, 3, 13)))]
        assert (np.diff(scores, axis=0) * model.monotonic_cst[0] >= -1e-12).all()


@pytest.mark.filterwarnings("ignore:The groups parameter is ignored")
@pytest.mark.parametrize("seed", range(240))
def test_any_mixture_is_refused_by_name_or_gives_a_sound_model(seed, tmp_path, monkeypatch):
    if seed % 2:  # so that the recipes for large tables take part
        monkeypatch.setattr("stagewise.estimators.auto.defaults._MANY_ROWS", 0)
    check_case(seed, tmp_path / "model")
