import numpy as np
import pytest
from sklearn.model_selection import KFold, TimeSeriesSplit
from workers import layouts, on_workers

from stagewise.boost.given_splits import checked_splits
from stagewise.boost.splits import folds, holdout


def splits_of_both_kinds(n_rows, seed, **columns):
    return [holdout(n_rows, 0.2, seed, **columns), *folds(n_rows, 4, seed, **columns)]


@pytest.mark.parametrize("use_classes", [False, True])
@pytest.mark.parametrize("use_groups", [False, True])
@pytest.mark.parametrize("use_times", [False, True])
def test_splits_respect_whatever_they_are_given(use_classes, use_groups, use_times):
    for seed in range(40):
        rng = np.random.default_rng(seed)
        n_rows = int(rng.integers(80, 300))
        classes = rng.geometric(0.6, n_rows) if use_classes else None
        groups = rng.integers(0, 40, n_rows).astype(str) if use_groups else None
        times = rng.integers(0, 12, n_rows) if use_times else None
        splits = splits_of_both_kinds(n_rows, seed, classes=classes, groups=groups, times=times)

        for train, validation in splits:
            for part in (train, validation):
                assert part.dtype == np.int32
                assert len(part) > 0
                assert (np.diff(part) > 0).all()
            assert not set(train) & set(validation)
            if use_groups:
                assert not set(groups[train]) & set(groups[validation])
            if use_times:
                assert times[train].max() < times[validation].min()
            else:
                assert len(train) + len(validation) == n_rows
            if use_classes and not use_times:
                assert set(classes[train]) == set(classes)
        validated = np.concatenate([validation for _, validation in splits[1:]])
        assert len(set(validated)) == len(validated)


@pytest.mark.parametrize(
    "names", ["", "classes", "groups", "classes groups", "times", "groups times"]
)
def test_workers_make_the_splits_of_one_process(names):
    rng = np.random.default_rng(0)
    columns = {"classes": np.sort(rng.geometric(0.5, 300)), "groups": rng.integers(0, 60, 300)}
    columns["times"] = np.sort(rng.integers(0, 50, 300))[::-1]

    def split(spread, rows):
        own = {name: columns[name][rows] for name in names.split()}
        splits = splits_of_both_kinds(len(rows), 0, spread=spread, **own)
        return [rows[part] for both in splits for part in both]

    (alone,) = on_workers(split, [300], [0])
    for layout in layouts(300):
        for whole, *parts in zip(alone, *on_workers(split, *layout), strict=True):
            assert whole.tolist() == sorted(np.concatenate(parts))


@pytest.mark.parametrize("groups", [None, np.arange(200) // 4])
def test_the_seed_alone_decides_the_split(groups):
    first, again, other = (splits_of_both_kinds(200, seed, groups=groups) for seed in (1, 1, 2))
    for one, same, different in zip(first, again, other, strict=True):
        assert one[1].tolist() == same[1].tolist() != different[1].tolist()


def test_every_part_has_the_mix_of_classes_of_the_whole():
    classes = np.random.default_rng(0).permutation(np.repeat([0, 1, 2], [900, 80, 20]))
    assert np.bincount(classes[holdout(1000, 0.2, 0, classes=classes)[1]]).tolist() == [180, 16, 4]
    for _, validation in folds(1000, 4, 0, classes=classes):
        assert np.bincount(classes[validation]).tolist() == [225, 20, 5]


def test_groups_with_a_rare_class_are_spread_over_the_folds():
    groups = np.arange(1000) // 10
    classes = (groups < 8) & (np.arange(1000) % 10 == 0)
    for _, validation in folds(1000, 4, 0, classes=classes, groups=groups):
        assert (len(validation), classes[validation].sum()) == (250, 2)


def test_the_only_row_of_a_class_is_never_validated():
    classes = np.array(["a"] * 10 + ["b"] * 9 + ["c"])
    validated = np.concatenate([rows for _, rows in folds(20, 4, 0, classes=classes)])
    assert sorted(validated) == list(range(19))
    assert 19 in holdout(20, 0.95, 0, classes=classes)[0]


def test_a_giant_group_is_not_held_out():
    groups = np.r_[np.zeros(900), np.arange(1, 101)]
    for seed in range(10):
        assert 0 in holdout(1000, 0.2, seed, groups=groups)[0]


def test_time_is_cut_into_equal_periods_whatever_the_order_of_rows():
    days = np.random.default_rng(0).permutation(100)
    times = np.datetime64("2024-01-01") + days
    assert sorted(days[holdout(100, 0.1, 0, times=times)[1]]) == list(range(90, 100))
    for k, (train, validation) in enumerate(folds(100, 4, 0, times=times), start=1):
        assert sorted(days[train]) == list(range(20 * k))
        assert sorted(days[validation]) == list(range(20 * k, 20 * k + 20))


def test_one_crowded_time_leaves_no_fold_empty():
    times = np.array([0, 1, 2] + [3] * 97)
    assert [len(validation) for _, validation in folds(100, 3, 0, times=times)] == [1, 1, 97]


def test_groups_that_follow_each_other_in_time_lose_no_rows():
    train, validation = holdout(100, 0.2, 0, groups=np.arange(100) // 5, times=np.arange(100))
    assert (train.tolist(), validation.tolist()) == (list(range(80)), list(range(80, 100)))


def test_a_panel_validates_on_the_late_rows_of_some_groups():
    groups, times = np.divmod(np.arange(400), 10)
    train, validation = holdout(400, 0.2, 0, groups=groups, times=times)
    assert (len(train), len(validation)) == (30 * 8, 10 * 2)


@pytest.mark.parametrize(
    ("split", "message"),
    [
        (lambda: holdout(10, 1.0, 0), "between 0 and 1"),
        (lambda: holdout(1, 0.5, 0), "2 or more rows; found 1"),
        (lambda: holdout(4, 0.5, 0, groups=np.zeros(4)), "2 or more groups; found 1"),
        (lambda: holdout(3, 0.5, 0, classes=np.arange(3)), "alone hold a class"),
        (lambda: holdout(4, 0.5, 0, times=np.ones(4)), "2 or more distinct times"),
        (lambda: holdout(3, 0.5, 0, times=np.array([1, np.nan, 2])), "no value in 1 rows"),
        (lambda: holdout(4, 0.5, 0, times=np.arange(4), groups=np.zeros(4)), "more groups"),
        (lambda: holdout(4, 0.5, 0, groups=np.zeros(3)), "groups of shape"),
        (lambda: folds(10, 1, 0), "at least 2 folds"),
        (lambda: folds(3, 5, 0), "5 or more rows; found 3"),
        (lambda: folds(9, 3, 0, times=np.arange(9) // 3), "4 or more distinct times"),
    ],
)
def test_an_impossible_split_is_refused_with_its_reason(split, message):
    with pytest.raises(ValueError, match=message):
        split()


def test_a_splitter_sees_the_rows_in_time_order_and_cuts_no_time():
    times = np.random.default_rng(0).permutation(40) // 3
    splits = checked_splits(TimeSeriesSplit(3), np.zeros(40), times=times)
    assert [len(train) for train, _ in splits] == [9, 18, 30]
    assert all(times[train].max() < times[validation].min() for train, validation in splits)


@pytest.mark.parametrize(
    ("cv", "roles", "message"),
    [
        (KFold(3), {"times": np.arange(9)}, "later, by time_column"),
        ([([0, 1], [2, 3])], {"groups": np.arange(9) // 3}, "one group"),
        ([([0, 1], [1, 2])], {}, "also trains on"),
        ([([0, 1], [9])], {}, "positions among 9 rows"),
        ([], {}, "no splits"),
    ],
)
def test_given_splits_that_leak_are_refused(cv, roles, message):
    with pytest.raises(ValueError, match=message):
        checked_splits(cv, np.zeros(9), **roles)
