"""A table in parts is read as the same rows are in one frame, whoever holds which part."""

from itertools import pairwise

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal
from workers import layouts, on_workers

from stagewise.data import edges
from stagewise.data.bins import Binning, Bins
from stagewise.data.crosses import Cross, Crosses
from stagewise.data.features import Features
from stagewise.data.parts import MemoryPart, Parts
from stagewise.estimators.problem import read_problem
from stagewise.runtime.threads import Team

N = 600
NONE = (None,) * 3
LAYOUTS = [([100, 0, 499, 1], [0] * 4), *layouts(N)]


def table():
    rng = np.random.default_rng(0)
    late = np.arange(N) >= 400
    moments = pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(N), "D")
    return pd.DataFrame(
        {
            "amount": rng.normal(size=N),
            "count": rng.integers(9, size=N),
            "late": np.where(late, rng.normal(size=N), np.nan),
            "nothing": np.nan,
            "long": 2**60 + rng.integers(1000, size=N),
            "town": np.where(late, "Ayr", rng.choice(["Oban", "Wick", " Wick", None], N)),
            "id": [f"r{row}" for row in range(N)],
            "kind": pd.Categorical(rng.choice([3, 5, 8], N)),
            "day": moments + pd.to_timedelta(3 * late, "h"),
            "zoned": moments.tz_localize("Asia/Tokyo"),
            "written": moments.strftime("%Y-%m-%d"),
            "price": [f"{value:.2f}" for value in rng.normal(size=N)],
            "years": rng.uniform(1, 2, N),
            "who": rng.integers(40, size=N),
        }
    )


def cut(values, sizes):
    bounds = pairwise(np.cumsum([0, *sizes]))
    return [None if values is None else values[start:stop] for start, stop in bounds]


def as_parts(pieces, spread):
    own = {place: MemoryPart(*pieces[place]) for place in spread.own.tolist()}
    return Parts(own, len(pieces), spread.collective), None, None


def matrix(features):
    return np.hstack(features.take(slice(None)).blocks)


def assert_same_rows(data, whole, rows):
    assert_array_equal(matrix(data.features), matrix(whole.features)[rows])
    assert data.spread.count(len(data)) == len(whole)
    for name in ("target", "weight", "offset", "groups"):
        own, every = getattr(data, name), getattr(whole, name)
        assert own is None if every is None else np.array_equal(own, every[rows])


def assert_read_alike(train, layout, chosen, task, pieces=None, validation=NONE):
    whole = read_problem(train, validation, chosen, task)
    pieces = pieces or list(zip(*(cut(own, layout[0]) for own in train), strict=True))
    held = list(zip(*(cut(own, layout[0]) for own in validation), strict=True))

    def read(spread, rows):
        given = NONE if validation is NONE else as_parts(held, spread)
        problem = read_problem(as_parts(pieces, spread), given, chosen, task)
        assert problem.schema.to_dict() == whole.schema.to_dict()
        if whole.classes is not None:
            assert problem.classes.to_dict() == whole.classes.to_dict()
        if validation is not NONE:
            assert_same_rows(problem.validation, whole.validation, rows)
        if whole.is_kept is not None:
            rows = (np.cumsum(whole.is_kept) - 1)[rows[whole.is_kept[rows]]]
        assert_same_rows(problem.train, whole.train, rows)
        for own, every in ((problem.groups, whole.groups), (problem.times, whole.times)):
            assert own is None if every is None else np.array_equal(own, every[rows])

    on_workers(read, *layout)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("library", [pd.DataFrame, pl.from_pandas])
def test_columns_and_roles_are_those_of_one_frame(layout, library):
    X = library(table().astype({"kind": str}) if library is not pd.DataFrame else table())
    y = np.random.default_rng(1).normal(size=(N, 2))
    chosen = {"exposure_column": "years", "group_column": "who", "time_column": "day"}
    chosen["categorical_features"] = [1]
    assert_read_alike((X, y, None), layout, chosen, "regression", validation=(X[::-1], y, None))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_rows_of_weight_zero_leave_no_trace_and_classes_may_be_sorted(layout):
    y = pd.Series(np.repeat(["c", "a", "b"], N // 3))
    weight = np.random.default_rng(1).uniform(size=N) * (np.arange(N) % 7 > 0)
    weight[400:] = 0
    chosen = {"class_weight": "balanced", "time_column": "written"}
    assert_read_alike((table(), y, weight), layout, chosen, "classification")


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_matrix_and_a_ranker_s_groups(layout):
    X = table()[["who", "amount", "nothing"]].to_numpy()
    train = X, np.arange(N) % 3, None
    assert_read_alike(train, layout, {"group_column": 0}, "ranking", validation=train)


@pytest.mark.parametrize("owners", [[0, 0, 0], [1, 0, 2]])
def test_parts_may_differ_in_types_and_in_the_order_of_columns(owners):
    days = pd.date_range("2024-01-01", periods=3, freq="200D")
    frames = [
        {"a": [1, 2, 3], "b": [None] * 3, "c": ["1", "2", "2"], "d": [np.nan] * 3, "e": [1, 2, 3]},
        {"b": ["x", "y", "x"], "a": [0.5, 1, 2], "c": [1, 7, 2], "d": days, "e": ["u", "v", "2"]},
        {"e": [1.0, 2, 4], "d": days, "c": [None] * 3, "b": [np.nan] * 3, "a": [None] * 3},
    ]
    X = {name: [cell for own in frames for cell in own[name]] for name in frames[0]}
    targets = [[0, 1, 0], [1.0, 0.0, 2.0], [2, 2, 1]]
    pieces = [(pd.DataFrame(own), np.array(y)) for own, y in zip(frames, targets, strict=True)]
    train = X, np.concatenate(targets), None
    assert_read_alike(train, ([3] * 3, owners), {}, "classification", pieces=pieces)


def spoil(values, cell):
    values = pd.Series(values, dtype=object).copy()
    values[[450, 599]] = cell
    return values


ONES, PRICES = np.ones(N), table()["price"]
MISTAKES = [
    ({"y": spoil(ONES, None)}, {}),
    ({"y": spoil(ONES, "many")}, {}),
    ({"y": ONES * 1e40}, {}),
    ({"weight": spoil(ONES, -1)}, {}),
    ({"weight": 0 * ONES}, {}),
    ({"price": spoil(PRICES, "pending")}, {}),
    ({"years": spoil(ONES, 0)}, {"exposure_column": "years"}),
    ({"who": spoil(ONES, None)}, {"group_column": "who"}),
    ({"years": spoil(ONES, None)}, {"time_column": "years"}),
]


@pytest.mark.parametrize(("changes", "chosen"), MISTAKES)
def test_every_worker_tells_a_mistake_by_the_rows_of_the_whole_table(changes, chosen):
    X = table()[["price", "years", "who"]].assign(**{"y": ONES, "weight": ONES} | changes)
    train = X[["price", "years", "who"]], X["y"], X["weight"]
    with pytest.raises(ValueError, match=r"\.$") as expected:
        read_problem(train, NONE, chosen, "regression")
    sizes, owners = LAYOUTS[-1]
    pieces = list(zip(*(cut(own, sizes) for own in train), strict=True))

    def read(spread, _):
        with pytest.raises(ValueError, match=r"\.$") as found:
            read_problem(as_parts(pieces, spread), NONE, chosen, "regression")
        return str(found.value)

    assert on_workers(read, sizes, owners) == [str(expected.value)] * 3


@pytest.mark.parametrize(
    ("second", "message"),
    [
        (({"a": [1]}, [0]), "Column 'b' is in a part of X but not in"),
        (({"a": [1], "b": [1]}, [0, 1]), "X has 1 rows, but y has 2"),
        (({"a": [1], "b": [1]}, [0], [1]), "in having weights"),
    ],
)
def test_every_worker_refuses_parts_that_do_not_fit_together(second, message):
    def read(spread, _):
        parts = as_parts([({"a": [1], "b": [2]}, [1]), second], spread)
        with pytest.raises(ValueError, match=message):
            read_problem(parts, NONE, {}, "regression")

    on_workers(read, [1, 1], [0, 1])


@pytest.mark.parametrize("layout", LAYOUTS)
def test_edges_and_bins_of_some_rows_are_those_in_memory(layout, monkeypatch):
    monkeypatch.setattr(edges, "_SAMPLE_ROWS", 100)
    monkeypatch.setattr(edges, "_COPIED_VALUES", 500)
    monkeypatch.setattr(Features.groups, "__defaults__", (7,))
    train, crosses = (table(), ONES), Crosses([Cross(0, "/", 1), Cross(1, "*", 2)])
    pieces = list(zip(*(cut(own, layout[0]) for own in train), strict=True))

    def binned(train, rows):
        data = read_problem(train, NONE, {}, "regression").with_crosses(crosses).train
        data = data.take(np.flatnonzero(rows % 5).astype(np.int32))
        found = edges.find_edges(data.features, data.rows, data.n_levels, 16, 1, spread=data.spread)
        binning, values = Binning(found, data.n_levels), np.empty((len(found), 0))
        if len(data):
            bins = Bins(data.features, data.rows, binning, Team(1))
            values = bins.by_column.reshape(len(found), -1)[:, : len(data)]
        return binning.tables, values, rows[data.rows]

    tables, bins, chosen = binned((*train, None), np.arange(N))
    for own in on_workers(lambda spread, rows: binned(as_parts(pieces, spread), rows), *layout):
        assert_array_equal(own[0], tables)
        assert_array_equal(own[1], bins[:, np.isin(chosen, own[2])])
