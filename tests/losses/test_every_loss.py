"""One suite over the catalogue of losses, so that a new one is tested without a test of its own."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize, minimize_scalar

import stagewise as sw
from stagewise.losses.base import LossInputs
from stagewise.losses.catalogue import LOSSES, losses_for
from stagewise.runtime.threads import Team

N = 203
CASES = [(name, 0) for name in losses_for("regression")] + [
    (name, 2) for name in losses_for("classification")
]
METHODS = ["newton", "gradient"]


class Case:
    def __init__(self, name, n_classes, n_rows=N):
        rng = np.random.default_rng(0)
        self.name, self.n_classes = name, n_classes
        self.X = rng.normal(size=(n_rows, 3))
        self.y = rng.gamma(4, np.exp(0.7 * self.X[:, 0]))
        if n_classes:
            cuts = np.quantile(self.y, [0.4, 0.8][: n_classes - 1])
            self.y = np.digitize(self.y, cuts).astype(float)
        self.weight = rng.uniform(0.2, 3, n_rows).astype(np.float32).astype(float)
        named = LOSSES[name]
        self.parameters = {named.parameter: 0.9 * named.default} if named.parameter else {}
        parameter = self.parameters.get(named.parameter)
        self.loss = named.make(LossInputs(parameter, self.y, self.weight, n_classes))
        self.n_outputs = n_classes if n_classes > 2 else 1
        self.raw = rng.normal(size=(self.n_outputs, n_rows))

    def at(self, raw, weight=None):
        """The mean loss, and the rows with their derivatives."""
        with Team(1) as team:
            rows = self.loss.scored_rows(self.y, weight, np.zeros(self.n_outputs), team, None)
            rows.scores[:] = raw
            return self.loss.evaluate(rows), rows

    def estimator(self, **parameters):
        kind = sw.BoostingClassifier if self.n_classes else sw.BoostingRegressor
        return kind(loss=self.name, **self.parameters, **parameters)


@pytest.fixture(params=[*CASES, ("log_loss", 3)], ids=str)
def case(request):
    return Case(*request.param)


@pytest.fixture(params=CASES, ids=str)
def single(request):
    return Case(*request.param)


def test_derivatives_match_differences(case):
    rows, step = case.at(case.raw)[1], 1e-3
    for output, row in np.ndindex(case.n_outputs, 20):
        nudge = np.zeros_like(case.raw)
        nudge[output, row] = step
        low, middle, high = (N * case.at(case.raw + side * nudge)[0] for side in (-1, 0, 1))
        assert rows.gradient[output, row] == pytest.approx((high - low) / (2 * step), 1e-4, 1e-6)
        curvature = (high - 2 * middle + low) / step**2 if case.loss.has_curvature else 1
        friedman = case.n_outputs / max(case.n_outputs - 1, 1)
        assert rows.hessian[output, row] == pytest.approx(friedman * curvature, 1e-3, 1e-4)


def test_a_formula_gives_the_same_in_numpy_as_compiled(single):
    value, gradient, hessian = single.loss.formula(single.y, single.raw[0], single.loss.parameter)
    mean, rows = single.at(single.raw, single.weight)
    assert value.min() >= 0
    assert mean == pytest.approx(np.average(value, weights=single.weight))
    assert_allclose(rows.gradient[0], gradient * single.weight, rtol=1e-6)
    assert_allclose(rows.hessian[0], hessian * single.weight, rtol=1e-6)


@pytest.mark.parametrize("is_weighted", [False, True])
def test_no_constant_has_less_loss_than_the_best(case, is_weighted):
    weight = case.weight if is_weighted else None
    best = case.loss.best_constant(case.y, weight)
    if case.name == "huber":  # which starts from the median
        case = Case("absolute_error", 0)
    found = minimize(lambda raw: case.at(raw[:, None], weight)[0], best + 0.3, method="Nelder-Mead")
    assert case.at(best[:, None], weight)[0] <= found.fun + 1e-9


def test_no_constant_beside_an_offset_has_less_loss_than_the_best(single):
    offset = single.raw[0]
    (best,) = single.loss.best_constant_beside(offset, single.y, single.weight)
    if single.name == "huber":
        single = Case("absolute_error", 0)
    found = minimize_scalar(lambda raw: single.at(offset + raw, single.weight)[0])
    assert single.at(offset + best, single.weight)[0] <= found.fun + 1e-9


@pytest.mark.parametrize("method", METHODS)
def test_whole_weights_equal_repeated_rows(case, method):
    counts = np.random.default_rng(1).integers(0, 4, N)
    model = case.estimator(preset="xgboost", method=method, max_depth=2, n_estimators=5)
    weighted = model.fit(case.X, case.y, counts).predict_raw(case.X)
    repeated = model.fit(case.X.repeat(counts, 0), case.y.repeat(counts)).predict_raw(case.X)
    assert_allclose(weighted, repeated, atol=1e-5)


@pytest.mark.parametrize("method", METHODS)
def test_the_default_preset_learns_and_survives_saving(case, method, tmp_path):
    model = case.estimator(method=method).fit(case.X, case.y, case.weight)
    constant = case.loss.best_constant(case.y, case.weight)
    fitted = case.at(model.predict_raw(case.X).T, case.weight)[0]
    assert fitted < 0.85 * case.at(constant[:, None], case.weight)[0]
    model.save(tmp_path / "model")
    loaded = sw.load(tmp_path / "model")
    assert_array_equal(loaded.predict(case.X), model.predict(case.X))
    assert loaded.params_.items() >= {"loss": case.name, **case.parameters}.items()


@pytest.mark.parametrize("sampling", ["uniform", "goss", "mvs"])
def test_any_number_of_threads_gives_the_same_model(case, sampling):
    case = Case(case.name, case.n_classes, 12_000)
    settings = {"preset": "lightgbm", "n_estimators": 3, "method": "gradient", "subsample": 0.5}
    one, three = (
        case.estimator(**settings, sampling=sampling, n_jobs=n_jobs).fit(case.X, case.y)
        for n_jobs in (1, 3)
    )
    assert one.history_ == three.history_
    assert_array_equal(one.model_.trees.value, three.model_.trees.value)


@pytest.mark.parametrize("name", losses_for("regression"))
@pytest.mark.parametrize("scale", [1e-8, 1e9])
def test_the_targets_unit_does_not_matter(name, scale):
    case = Case(name, 0)
    plain, scaled = (
        case.estimator(n_estimators=20).fit(case.X, case.y * unit).predict(case.X)
        for unit in (1, scale)
    )
    assert_allclose(scaled / scale, plain, rtol=1e-4)


@pytest.mark.parametrize("name", ["absolute_error", "quantile", "poisson", "gamma", "tweedie"])
def test_a_searched_leaf_has_the_least_loss_of_its_rows(name):
    case = Case(name, 0)
    model = case.estimator(
        preset="xgboost", method="gradient", max_depth=2, n_estimators=2, learning_rate=1.0
    )
    raw = model.fit(case.X, case.y, case.weight).predict_raw(case.X)
    leaves = model.apply(case.X)[:, -1]
    assert len(set(leaves)) > 2
    for leaf in set(leaves):
        for nudge in (-1e-4, 1e-4):
            nudged = case.at(raw + nudge * (leaves == leaf), case.weight)[0]
            assert case.at(raw, case.weight)[0] <= nudged + 1e-13
