import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from workers import layouts, on_workers

from stagewise.data.combinations import strongest_pairs
from stagewise.data.features import Features
from stagewise.data.target_statistics import TargetStatistics, class_indicators

N = 120
N_LEVELS = np.array([4, 30])
COMBINATIONS = [(0,), (1,), (0, 1)]
rng = np.random.default_rng(0)
CODES = np.where(rng.random((N, 2)) < 0.1, np.nan, rng.integers(0, N_LEVELS, (N, 2)))
WEIGHTS = rng.uniform(0.1, 5, N)
FOLDS, TIMES, GROUPS = rng.integers(0, 5, N), rng.integers(0, 40, N) / 2, rng.integers(0, 25, N)
TARGETS = {
    "regression": rng.normal(1e6, 3, (N, 1)),
    "two classes": class_indicators(rng.integers(0, 2, N), 2),
    "many classes": class_indicators(rng.integers(0, 4, N), 4),
}


def learn(codes, targets, rows=None, weights=None, combinations=COMBINATIONS, seed=0, **options):
    options.setdefault("n_levels", N_LEVELS)
    features = Features([codes], len(codes))
    statistics, blocks = TargetStatistics.learn(
        features, rows, targets, weights, combinations, seed, **options
    )
    return statistics, np.hstack(blocks)


def by_the_formula(targets, trained, sees, a, groups):
    """`sees[i, j]`: training row i may learn from row j."""
    weights = WEIGHTS * trained / WEIGHTS[trained].mean()
    prior = np.average(targets, axis=0, weights=weights)
    spread = np.average(abs(targets - prior), axis=0, weights=weights)
    columns = []
    for combination in COMBINATIONS:
        levels = np.nan_to_num(CODES[:, combination], nan=-1)
        same = (levels[:, None] == levels).all(axis=2)
        seen = same * (sees | ~trained[:, None]) * weights
        mean = (seen @ targets + a * prior) / (seen.sum(axis=1, keepdims=True) + a)
        columns.append((mean - prior) / spread)
        is_own = (groups[:, None] == groups) & trained[:, None]
        columns.append((same & trained & ~is_own).sum(axis=1))
    return np.column_stack(columns)


@pytest.mark.parametrize("targets", TARGETS.values(), ids=TARGETS)
@pytest.mark.parametrize(
    ("roles", "sees"),
    [
        ({"folds": FOLDS}, FOLDS[:, None] != FOLDS),
        ({"times": TIMES}, TIMES[:, None] > TIMES),
        (
            {"times": TIMES, "groups": GROUPS},
            (TIMES[:, None] > TIMES) & (GROUPS[:, None] != GROUPS),
        ),
    ],
    ids=["folds", "times", "times and groups"],
)
def test_values_follow_the_formula_over_the_rows_that_may_be_seen(targets, roles, sees):
    trained = np.arange(N) % 4 > 0
    statistics, values = learn(
        CODES, targets, np.flatnonzero(trained), WEIGHTS, prior_weight=4, **roles
    )
    expected = by_the_formula(targets, trained, sees, 4, roles.get("groups", np.arange(N)))
    assert_allclose(values, expected, atol=1e-6)
    predicted = np.hstack(statistics.transform(Features([CODES], N)))
    assert_array_equal(predicted[~trained], values[~trained])
    assert len(statistics.sources) == values.shape[1]


@pytest.mark.parametrize("names", ["", "folds", "groups", "times", "times groups"])
def test_workers_learn_the_statistics_of_one_process(names):
    def learn_own(spread, rows):
        roles = {"folds": FOLDS, "times": TIMES, "groups": GROUPS}
        own = {name: roles[name][rows] for name in names.split()}
        targets, trained = TARGETS["many classes"][rows], np.flatnonzero(rows % 4)
        spread = spread.take(trained)
        return rows, *learn(CODES[rows], targets, trained, WEIGHTS[rows], spread=spread, **own)

    ((_, alone, values),) = on_workers(learn_own, [N], [0])
    for layout in layouts(N):
        for rows, statistics, own in on_workers(learn_own, *layout):
            assert_array_equal(own, values[rows])
            np.testing.assert_equal(statistics.in_order().to_dict(), alone.in_order().to_dict())


def test_each_seed_is_one_permutation_of_the_rows():
    # With powers of two as targets, a sum tells which rows went into it.
    targets, orders = 2.0 ** np.arange(5), set()
    prior, spread = targets.mean(), abs(targets - targets.mean()).mean()
    for seed in range(4):
        values = learn(np.zeros((5, 1)), targets, combinations=[(0,)], seed=seed)[1][:, 0]
        order = []
        for count in range(5):
            mean = (targets[order].sum() + prior) / (count + 1)
            (row,) = np.flatnonzero(np.isclose(values * spread + prior, mean))
            order.append(row)
        orders.add(tuple(order))
    assert len(orders) > 1


def test_rows_of_one_group_never_see_each_other():
    codes = GROUPS[:, None].astype(float)
    options = {"combinations": [(0,)], "n_levels": [25]}
    assert learn(codes, TARGETS["regression"], **options)[1].any(axis=0).all()
    assert not learn(codes, TARGETS["regression"], groups=GROUPS, **options)[1].any()


@pytest.mark.parametrize("roles", [{}, {"folds": FOLDS}], ids=["ordered", "cross-fitted"])
def test_unique_ids_leak_under_plain_means_only(roles):
    ids, labels = np.arange(N, dtype=float)[:, None], TARGETS["two classes"]
    statistics, values = learn(ids, labels, combinations=[(0,)], n_levels=[N], **roles)
    (plain,) = statistics.transform(Features([ids], N))
    assert_array_equal(plain[:, :1] > 0, labels)
    assert not values.any()


def test_units_of_targets_and_weights_do_not_matter():
    targets = TARGETS["regression"]
    expected = learn(CODES, targets, weights=WEIGHTS)[1]
    assert_allclose(learn(CODES, targets * 1e-60, weights=WEIGHTS * 1e-6)[1], expected, atol=1e-6)


def test_a_pair_that_acts_only_together_is_found():
    rng = np.random.default_rng(1)
    codes = rng.integers(0, 6, (3000, 6)).astype(np.float32)
    targets = (codes[:, 1] + codes[:, 4]) % 2 + codes[:, 0] / 4 + rng.normal(size=3000)
    assert strongest_pairs(list(codes.T), [6] * 6, range(6), None, targets, None, 1) == [(1, 4)]


def test_saved_statistics_give_the_same_values_in_batches_and_single_rows():
    statistics, _ = learn(CODES, TARGETS["many classes"], np.arange(60))
    loaded = TargetStatistics.from_dict(statistics.to_dict(), N_LEVELS)
    assert loaded.feature_names(["a", "b"])[-2:] == ["a & b (target mean 4)", "a & b (count)"]
    expected = np.hstack(statistics.transform(Features([CODES], N)))
    assert_array_equal(np.hstack(loaded.transform(Features([CODES], N))), expected)
    for codes, values in zip(CODES, expected, strict=True):
        row = np.concatenate([codes, np.zeros(loaded.n_features)])
        loaded.transform_row(row)
        assert_array_equal(row[2:], values)


@pytest.mark.parametrize(
    "damage",
    [
        lambda lookup: lookup.update(features=[2]),
        lambda lookup: lookup.update(keys=lookup["keys"][1:]),
        lambda lookup: lookup.update(keys=lookup["keys"] + 100),
        lambda lookup: lookup.update(values=lookup["values"].tolist()),
        lambda lookup: lookup["keys"].fill(0),
        lambda lookup: lookup["values"].fill(np.nan),
    ],
)
def test_damaged_statistics_are_refused(damage):
    record = learn(CODES, TARGETS["regression"])[0].to_dict()
    damage(record["lookups"][0])
    with pytest.raises(ValueError, match="malformed"):
        TargetStatistics.from_dict(record, N_LEVELS)
