"""The figures in the page on the default are those that a fit plans with."""

from pathlib import Path

import numpy as np
import pytest

import stagewise as sw
from stagewise.estimators.plan import Plan
from stagewise.estimators.problem import read_problem

PAGE = " ".join((Path(__file__).parents[2] / "docs" / "defaults.md").read_text("utf-8").split())


def table(n_rows, n_classes=2):
    return np.random.default_rng(0).normal(size=(n_rows, 2)), np.arange(n_rows) % n_classes


def plan(n_rows, n_classes=2, **chosen):
    chosen["preset"] = "auto"
    task = "regression" if "loss" in chosen else "classification"
    train = (*table(n_rows, n_classes), None)
    problem = read_problem(train, (None,) * 3, chosen, task)
    return Plan.make(problem, task, chosen, None)


def assert_stated(recipe, *phrases):
    filled = [phrase.format(**recipe) for phrase in phrases]
    assert [phrase for phrase in filled if phrase not in PAGE] == []


def test_the_recipes():
    sharp, smooth = plan(1000).recipes
    assert_stated(
        sharp | {"smooth": smooth, "factor": smooth["learning_rate"] / sharp["learning_rate"]},
        "on {subsample:.0%} of the rows",
        "after {n_iter_no_change} rounds without a gain, or at {n_estimators:,}.",
        "`tol={tol:.5f}`",
        "between {max_leaf_nodes} and",
        "the L2 penalty is {l2_regularization:g} ",
        "| {feature_crosses} | {smooth[feature_crosses]} |",
        "| {max_features} | {smooth[max_features]} |",
        "| {learning_rate} | {factor:g} times that |",
        "up to {max_partition_levels} levels",
        "up to {category_pairs} pairs",
    )


def test_nine_classes_share_a_tree():
    eight, nine = (plan(1000, n_classes).recipes[0] for n_classes in (8, 9))
    assert (eight["shared_trees"], nine["shared_trees"]) == (False, True)
    assert nine["max_leaf_nodes"] == 2 * eight["max_leaf_nodes"]
    assert_stated(nine, "Nine or more classes", "a rate of {learning_rate}.")


def test_the_folds_validate_enough_rows():
    assert [len(plan(n_rows).splits) for n_rows in (199, 200, 79_000, 80_000)] == [0, 4, 2, 1]
    assert [len(plan(n_rows, 40, loss="quantile").splits) for n_rows in (39, 40)] == [0, 4]
    assert_stated({}, "under 200 rows (40 for quantiles)", "one from 80,000 rows on")


@pytest.mark.parametrize(("n_rows", "growth"), [(199_999, "leafwise"), (200_000, "oblivious")])
def test_the_smooth_recipe_of_many_rows(n_rows, growth):
    smooth = plan(n_rows).recipes[1]
    assert smooth["growth"] == growth
    if growth == "oblivious":
        assert_stated(
            smooth,
            "| 200,000 rows | The smooth recipe has {feature_crosses} crosses",
            "of depth {max_depth} ",
        )


def test_a_very_large_table():
    large, usual = plan(750_000), plan(749_999).recipes[0]
    ((_, held),), sharp = large.splits, large.recipes[0]
    assert sharp["subsample"] == 0.5
    assert_stated(
        sharp
        | {"factor": sharp["learning_rate"] / usual["learning_rate"], "held": len(held) / 75e4},
        "| 750,000 rows | A run has at most {n_estimators} rounds, at {factor:g} times the rate",
        "A hold-out of {held:.0%}",
        " and {max_leaf_nodes}, and the L2",
    )


def test_a_single_run():
    (given,), (few,) = (plan(1000, n_estimators=count).recipes for count in (200, 5))
    (usual,), (slow,) = plan(100).recipes, plan(100, learning_rate=1e-4).recipes
    assert_stated(
        given | {"few": few, "usual": usual, "slow": slow},
        "with {max_leaf_nodes} leaves and a rate of {learning_rate}, ",
        "or of up to {few[learning_rate]} for under 200 rounds",
        "with {usual[n_estimators]} rounds, or up to {slow[n_estimators]:,} if",
    )


def test_the_refit_gets_half_the_share_and_more_rounds():
    X, _ = table(400)
    members = sw.BoostingRegressor(feature_crosses=0).fit(X, np.sin(3 * X[:, 0])).members_
    assert sum(own["share"] for own in members if own["rows"] == "all") == pytest.approx(0.5)
    *folds, refit = (own["rounds"] for own in members[:5])
    assert refit == np.ceil(1.15 * np.mean(folds))
    assert_stated({}, "1.15 times the mean rounds", "The refit gets half")
