"""A fit from files gives the model of the same rows in memory."""

import errno
import gzip
import os
from datetime import date

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_array_equal
from workers import on_workers

import stagewise as sw
from stagewise.data import packs, scratch
from stagewise.data.files import parquet
from stagewise.data.files import table as table_module
from stagewise.estimators.problem import read_problem

N = 1500


@pytest.fixture(autouse=True)
def _small_batches(monkeypatch):
    monkeypatch.setattr(parquet, "_SLICE_CELLS", 3000)
    monkeypatch.setattr(table_module, "_TEXT_CELLS", 3000)
    monkeypatch.setattr(packs, "_MAPPED_ROWS", 512)
    monkeypatch.setattr(parquet, "_LEAST_SLICE_ROWS", 1)


def make_table():
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(2, N))
    shop = rng.integers(60, size=N)
    return pl.DataFrame(
        {
            "a": a,
            "b": np.where(rng.random(N) < 0.1, np.nan, b),
            "n": rng.integers(20, size=N),
            "town": rng.choice(["Ayr", "Oban", "Wick"], N),
            "shop": [f"s{own}" for own in shop],
            "day": np.datetime64("2024-01-01") + rng.integers(500, size=N),
            "w": rng.integers(4, size=N) / 2,
            "y": np.round(np.exp(np.clip(a * b / 2 + shop % 2, -1, 1.4))),
        },
        nan_to_null=True,
    )


TABLE = make_table()
X, Y = TABLE.drop("y"), TABLE["y"]


def write_parts(folder, suffix, table=TABLE):
    for number, rows in ((2, slice(0, 700)), (9, slice(0, 0)), (10, slice(700, None))):
        getattr(table[rows], f"write_{suffix}")(folder / f"part-{number}.{suffix}")
    (folder / "_SUCCESS").touch()
    return folder


def assert_same_model(found, expected):
    assert found.model_.schema.to_dict() == expected.model_.schema.to_dict()
    assert found.history_ == expected.history_
    assert found.target_name_ == expected.target_name_
    assert_array_equal(found.predict_raw(X), expected.predict_raw(X))


FEW = {"n_estimators": 8}
CASES = [
    (sw.BoostingRegressor, {"loss": "poisson", "learning_rate": 0.5}),
    (sw.BoostingClassifier, {"preset": "lightgbm", "class_weight": "balanced", "cv": 2, **FEW}),
    (sw.BoostingRanker, {"group_column": "shop", **FEW}),
    (sw.BoostingRegressor, {"preset": "catboost", "ordered": False, **FEW}),
    (sw.BoostingRegressor, {"time_column": "day", "offset_column": "n", "early_stopping": True}),
    (sw.BoostingRegressor, {"bundle_features": True, "categorical_features": ["n"], **FEW}),
]


@pytest.mark.parametrize(("kind", "parameters"), CASES)
def test_parquet_files_give_the_model_of_the_frame(tmp_path, kind, parameters):
    source = sw.scan(write_parts(tmp_path, "parquet"), target="y")
    assert_same_model(kind(**parameters).fit(source), kind(**parameters).fit(X, Y))


@pytest.mark.parametrize("suffix", ["parquet", "csv"])
def test_the_default_with_weights_and_mapped_bins(tmp_path, suffix):
    pattern = write_parts(tmp_path, suffix) / f"*.{suffix}"
    found = sw.BoostingRegressor().fit(sw.scan(pattern, "y", "w", memory=0))
    expected = sw.BoostingRegressor().fit(X.drop("w"), Y, X["w"])
    assert_same_model(found, expected)
    assert_array_equal(found.predict_interval(X), expected.predict_interval(X))


@pytest.mark.parametrize("parameters", [{}, {"split_finder": "exact"}])
def test_validation_rows_from_files_and_a_warm_start(tmp_path, parameters):
    source = sw.scan(write_parts(tmp_path, "csv"), target="y")
    found, expected = (sw.BoostingRegressor(warm_start=True, **parameters) for _ in range(2))
    for rounds in (3, 6):
        found.set_params(n_estimators=rounds).fit(*(X, Y) if parameters else [source], X_val=source)
        expected.set_params(n_estimators=rounds).fit(X, Y, X_val=X, y_val=Y)
    assert_same_model(found, expected)


def test_folders_that_name_a_value_give_a_column(tmp_path):
    TABLE.write_parquet(tmp_path, partition_by="town")
    for path in tmp_path.rglob("*.parquet"):
        pl.read_parquet(path, hive_partitioning=False).drop("town").write_parquet(path)
    schema = sw.BoostingRegressor(**FEW).fit(sw.scan(tmp_path, "y")).model_.schema
    assert sorted(schema.column(schema.position("town")).levels) == ["Ayr", "Oban", "Wick"]


def write_texts(folder, *texts):
    for number, text in enumerate(texts):
        (folder / f"{number}.csv.gz").write_bytes(gzip.compress(text.encode()))
    return folder


def read(source, *place):
    with source.parts(*place) as parts:
        problem = read_problem((parts, None, None), (None,) * 3, {}, "regression")
        return problem.schema, np.hstack(problem.train.features.take(slice(None)).blocks)


@pytest.mark.filterwarnings("ignore:Column 'zip' is read as text")
@pytest.mark.parametrize("owners", [[0, 0, 0], [2, 0, 2]])
def test_text_files_settle_their_kinds_and_conventions_together(tmp_path, owners):
    texts = [
        "zip,day,price,late,ok,y\n1234,01/02/2024,1,,true,0\n",
        "Report\nY,OK,late,price,day,zip\n1,maybe,2024-01-01,1.5,13/02/2024,0077\n",
        "zip;day;price;late;ok;y\n0077;2024-02-02;2,25;NA;true;1\n",
    ]
    source = sw.scan(write_texts(tmp_path, *texts), "y")
    day = np.array(["2024-02-01", "2024-02-13", "2024-02-02", "2024-01-01"], "M8[s]").astype(float)
    columns = {"zip": [1, 0, 0], "day": day[:3], "price": [1, 1.5, 2.25], "ok": [0, 1, 0]}

    def check(spread, rows):
        schema, values = read(source, spread.own.tolist(), spread.collective)
        assert schema.column(0).levels == ("0077", "1234")
        for name, expected in (columns | {"late": [np.nan, day[3], np.nan]}).items():
            assert_array_equal(values[:, schema.feature_names.index(name)], np.take(expected, rows))

    on_workers(check, [1, 1, 1], owners)


def test_a_long_column_is_judged_by_all_its_rows(tmp_path):
    rows = [f"{n % 3},{n % 2 == 0},{'' if n < 9000 else n},1\n" for n in range(10_000)]
    source = write_texts(tmp_path, "a,b,c,y\n" + "".join(rows), "a,b,c,y\n" + "x,?!,1,1\n" * 5)
    with pytest.raises(
        ValueError, match=r"1.csv.gz: Column 'a' .* 'x' in row 2.*missing or text as"
    ):
        read(sw.scan(source, "y"))
    schema, _ = read(sw.scan(source, "y", missing="x"))
    assert [column.kind for column in schema.columns] == ["number", "category", "number"]


@pytest.mark.parametrize(
    ("second", "message"),
    [
        ("a,y\n1,1\n", r"1.csv.gz: There is no column 'b'"),
        ("a,b,c,y\n1,1,1,1\n", r"1.csv.gz: Column 'c' is not in .*0.csv.gz"),
        ("a,b,y\n1,x,1\n2,x,\n", r"y is missing .* \(row 3\)"),
        ("a,b,y\n1,x,1\n2,x,1\n3,Total,2\n", "1.csv.gz: Row 4 holds the totals"),
        ("a,b,y\n€1,x,1\n", "more than one currency"),
    ],
)
def test_a_fault_in_a_later_file_is_named(tmp_path, second, message):
    with pytest.raises(ValueError, match=message):
        read(sw.scan(write_texts(tmp_path, "a,b,y\n$1,x,0\n2,z,1\n", second), "y"))


def test_what_cannot_work_from_files_is_refused_by_name(tmp_path):
    source = sw.scan(write_parts(tmp_path, "parquet"), target="y")
    for name, value in (("split_finder", "exact"), ("ordered", True), ("device", "cuda")):
        with pytest.raises(ValueError, match=f"{name}={value!r} cannot work from files"):
            sw.BoostingRegressor(**{name: value}).fit(source)
    for estimator in (sw.ForestRegressor(), sw.StackingRegressor([("one", sw.ForestRegressor())])):
        with pytest.raises(TypeError, match="Forests, stacks"):
            estimator.fit(source)
    with pytest.raises(ValueError, match="Leave out y and"):
        sw.BoostingRegressor().fit(source, Y)
    with pytest.raises(ValueError, match=r"decimal must be '\.' or ','"):
        sw.scan(tmp_path, "y", decimal="point")
    with pytest.raises(ValueError, match="given twice"):
        sw.scan([tmp_path, tmp_path / "part-2.parquet"], "y")
    with pytest.raises(FileNotFoundError, match="No file matches"):
        sw.scan(tmp_path / "*.tsv", "y")


def test_a_file_that_changes_during_the_fit_is_noticed(tmp_path):
    with sw.scan(write_parts(tmp_path, "parquet"), target="y").parts() as parts:
        problem = read_problem((parts, None, None), (None,) * 3, {}, "regression")
        TABLE.write_parquet(tmp_path / "part-10.parquet")
        with pytest.raises(ValueError, match="changed while it was being read"):
            problem.train.features.column(0)


@pytest.mark.parametrize("suffix", ["parquet", "csv"])
def test_a_full_disk_gives_a_clear_error(tmp_path, suffix):
    resource = pytest.importorskip("resource")
    source = sw.scan(write_parts(tmp_path, suffix), "y", memory=0, temp_dir=tmp_path)
    sw.BoostingRegressor(**FEW).fit(source)  # so that no kernel is written below
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (4096, limits[1]))
    try:
        with pytest.raises(OSError, match=r"has no room for .* temp_dir") as caught:
            sw.BoostingRegressor(**FEW).fit(source)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert caught.value.errno == errno.EFBIG


@pytest.mark.skipif(not hasattr(os, "posix_fallocate"), reason="Linux frees a mapped file's room")
def test_disk_is_reserved_in_full_and_given_back_on_ctrl_c(tmp_path, monkeypatch):
    files, new_file = [], scratch.Scratch._new_file

    def watched(self):
        files.append(file := new_file(self))
        files.append(os.dup(file.fileno()))
        return file

    def interrupt(progress):
        assert all(os.fstat(own).st_blocks * 512 >= os.fstat(own).st_size for own in files[1::2])
        raise KeyboardInterrupt

    monkeypatch.setattr(scratch.Scratch, "_new_file", watched)
    (folder := tmp_path / "temp").mkdir()
    source = sw.scan(write_parts(tmp_path, "csv"), "y", memory=0, temp_dir=folder)
    with pytest.raises(KeyboardInterrupt) as caught:  # whose traceback holds the bins
        sw.BoostingRegressor(callbacks=[interrupt], **FEW).fit(source)
    assert all(file.closed for file in files[::2])
    assert {os.fstat(own).st_blocks for own in files[3::2]} == {0}, caught
    assert not any(folder.iterdir())
    for own in files[1::2]:
        os.close(own)


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_columns_named_as_text_are_categories_in_every_format(tmp_path, suffix):
    code = np.arange(300) % 5
    frame = pl.DataFrame({"code": code, "grade": code / 2, "x": code, "y": code % 2 * 1.5})
    getattr(frame, f"write_{suffix}")(path := tmp_path / f"table.{suffix}")
    model = sw.BoostingRegressor(preset="lightgbm").fit(sw.scan(path, "y", text=["code", "grade"]))
    assert [own.kind for own in model.model_.schema.columns] == ["category", "category", "number"]
    np.testing.assert_allclose(model.predict(frame), frame["y"], atol=1e-3)


def test_a_number_can_stand_for_a_gap(tmp_path):
    (path := tmp_path / "table.csv").write_text("x,y\n" + "1,0\n2,0\n-999,3\n" * 50)
    model = sw.BoostingRegressor(preset="lightgbm").fit(sw.scan(path, "y", missing=-999))
    np.testing.assert_allclose(model.predict({"x": [None, -999]}), [3, 0], atol=1e-3)


@pytest.mark.parametrize("order", [1, -1])
def test_dates_in_one_file_and_numbers_in_another_are_refused(tmp_path, order):
    numbers = pl.DataFrame({"day": np.arange(300), "y": np.arange(300.0)})
    for at, frame in enumerate([numbers, numbers.cast({"day": pl.Date})][::order]):
        frame.write_parquet(tmp_path / f"{at}.parquet")
    with pytest.raises(ValueError, match=r"Column 'day' holds dates .* from .*1\.parquet on"):
        sw.BoostingRegressor().fit(sw.scan(tmp_path, "y"))


def test_read_table_gives_the_rows_that_scan_fitted_on(tmp_path):
    rows = (
        f"{13 + n % 9}.04.2025;1.{n:03},5;00{n % 4};{n % 7}%;{n % 9 + n % 4}" for n in range(300)
    )
    (path := tmp_path / "sheet.csv").write_text("\n".join(["day;sum;code;rate;y", *rows]))
    with pytest.warns(UserWarning, match="codes such as .* In Python, give number"):
        frame = sw.read_table(path)
    assert frame.row(1) == (date(2025, 4, 14), 1001.5, "001", 0.01, 2)
    streamed = sw.BoostingRegressor(n_estimators=20).fit(sw.scan(path, "y", text="code"))
    whole = sw.BoostingRegressor(n_estimators=20).fit(frame.drop("y"), frame["y"])
    np.testing.assert_array_equal(streamed.predict(frame), whole.predict(frame))


def test_read_table_takes_the_kinds_that_it_is_told_in_parquet_too(tmp_path):
    path = tmp_path / "table.parquet"
    pl.DataFrame({"code": [7, 8], "price": ["$1.50", "$2"]}).write_parquet(path)
    frame = sw.read_table(path, text="code", number="price")
    assert (frame.rows(), frame.dtypes[0]) == ([("7", 1.5), ("8", 2.0)], pl.Categorical)
    with pytest.raises(TypeError, match=r"not a path .* stagewise\.read_table"):
        sw.BoostingRegressor().fit(path, [0, 1])
