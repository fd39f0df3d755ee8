"""Tables on which the default's own validation could mislead it, or could not be done."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import r2_score, roc_auc_score
from sklearn.model_selection import KFold

import stagewise as sw


def table(n_rows, seed=0):
    """The features, the true mean and a noisy target."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(n_rows, 3)), columns=list("abc"))
    mean = (X.a + np.sin(2 * X.b)).to_numpy()
    return X, mean, mean + rng.normal(0, 0.5, n_rows)


X, mean, y = table(400)
new_X, new_mean, new_y = table(4000, 1)
ROWS = np.arange(400)


@pytest.mark.parametrize("role", ["group_column", "time_column"])
@pytest.mark.parametrize(
    "values",
    [ROWS * 0, ROWS % 2, ROWS % 3, ROWS.clip(0, 1), ROWS.clip(0, 5), ROWS.clip(394)],
    ids=["one", "two", "three", "all but one", "early few", "late few"],
)
def test_few_or_lopsided_groups_and_times_are_fitted(role, values):
    model = sw.BoostingRegressor(**{role: "role"}).fit(X.assign(role=values), y)
    assert r2_score(new_mean, model.predict(new_X.assign(role=values[200]))) > 0.8


def test_folds_without_the_rare_class_judge_nothing():
    lone = sw.BoostingClassifier().fit(X, y == y.max())
    assert lone.validation_loss_ is None
    few = sw.BoostingClassifier(scoring="roc_auc").fit(X, y >= np.sort(y)[-3])
    assert max(few.history_["score"]) > 0.7


@pytest.mark.parametrize("parameters", [{}, {"n_estimators": 100}, {"cv": KFold(3)}], ids=str)
def test_oversampled_rows_do_not_give_their_class_away_through_an_id(parameters):
    ids = np.random.default_rng(2).integers(200, size=4400).astype(str)
    rows = np.sort(np.append(ROWS, np.repeat(ROWS[y > 1.5], 4)))
    model = sw.BoostingClassifier(**parameters).fit(
        X.assign(id=ids[:400]).iloc[rows], y[rows] > 1.5
    )
    assert roc_auc_score(new_y > 1.5, model.predict_raw(new_X.assign(id=ids[400:]))) > 0.9


@pytest.mark.parametrize(
    ("n_rows", "n_huge", "parameters"),
    [(60, 1, {}), (400, 2, {}), (400, 1, {"n_estimators": 200})],
)
def test_huge_targets_erase_no_other_row_and_no_other_output(n_rows, n_huge, parameters):
    both = np.column_stack([np.where(n_huge > ROWS, 1e6, y), y])[:n_rows]
    for target in (both[:, 0], both):
        predicted = sw.BoostingRegressor(**parameters).fit(X[:n_rows], target).predict(X[:n_rows])
        assert np.median(abs(predicted - target), axis=0).max() < 0.3


@pytest.mark.parametrize("share", [0.65, 0.97])
@pytest.mark.parametrize("parameters", [{}, {"validation_fraction": 0.2}], ids=str)
def test_an_outlier_neither_ends_the_fit_early_nor_is_lost_from_the_mean(share, parameters):
    spoilt = new_y + (np.arange(4000) == 5) * np.sqrt(share / (1 - share) * 4000 * new_y.var())
    clean, model = (sw.BoostingRegressor(**parameters).fit(new_X, own) for own in (new_y, spoilt))
    assert np.std(model.predict(X) - mean) < 1.2 * np.std(clean.predict(X) - mean)
    if not parameters:
        assert model.predict(new_X).mean() == pytest.approx(spoilt.mean(), abs=0.01)
        assert model.validation_loss_ > share * spoilt.var() / 2


def test_large_targets_that_fill_a_leaf_are_learned():
    is_large = ROWS < 12
    model = sw.BoostingRegressor().fit(X.assign(flag=is_large), y + 50 * is_large)
    assert model.predict(new_X.assign(flag=True)).mean() > 35


@pytest.mark.parametrize("loss", ["poisson", "tweedie"])
def test_predictions_add_up_to_the_observed_total(loss):
    rng = np.random.default_rng(3)
    exposure = rng.uniform(0.1, 2, 4000)
    claims, policies = rng.poisson(0.04 * exposure * np.exp(new_mean / 2)), new_X.assign(e=exposure)
    model = sw.BoostingRegressor(loss=loss, exposure_column="e").fit(policies, claims)
    assert model.predict(policies).sum() == pytest.approx(claims.sum())


@pytest.mark.parametrize("loss", ["poisson", "gamma"])
def test_one_huge_amount_does_not_raise_all_the_others(loss):
    model = sw.BoostingRegressor(loss=loss).fit(X, np.where(ROWS == 5, 1e6, np.exp(y)))
    assert np.median(abs(model.predict_raw(new_X) - new_mean)) < 0.7


@pytest.mark.parametrize(("n_rows", "tolerance"), [(120, 0.05), (600, 0.025)])
def test_quantiles_cover_their_share_of_new_rows(n_rows, tolerance):
    levels, shares = [0.1, 0.5, 0.9], []
    for seed in range(2, 6):
        own_X, _, own_y = table(n_rows, seed)
        model = sw.BoostingRegressor(loss="quantile", quantile=levels).fit(own_X, own_y)
        shares.append((new_y[:, None] < model.predict(new_X)).mean(axis=0))
    assert np.mean(shares, axis=0) == pytest.approx(levels, abs=tolerance)


def test_the_luck_of_stopping_on_noise_is_not_reported_as_skill():
    reported = []
    for seed in range(1, 7):
        rng = np.random.default_rng(seed)
        levels, noise = (
            pd.DataFrame(rng.integers(0, 40, (300, 9)).astype(str)),
            rng.normal(size=300),
        )
        reported.append(
            2
            * sw.BoostingRegressor(category_pairs=3).fit(levels, noise).validation_loss_
            / noise.var()
        )
    assert np.mean(reported) > 0.995


def test_intervals_of_rare_counts_reach_down_to_zero_after_centring():
    rng, covered = np.random.default_rng(4), []
    for _ in range(5):
        counts, new_counts = (rng.poisson(0.2 * np.exp(own / 2)) for own in (mean, new_mean))
        low, high = sw.BoostingRegressor(loss="tweedie").fit(X, counts).predict_interval(new_X).T
        covered.append((low <= new_counts) & (new_counts <= high))
    assert np.mean(covered) > 0.88
