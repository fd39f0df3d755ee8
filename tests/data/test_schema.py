import datetime as dt
import json
from decimal import Decimal
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from stagewise.data.columns import Column
from stagewise.data.containers import check_same_order, count_rows, take_rows
from stagewise.data.roles import column_groups, column_order, column_values
from stagewise.data.schema import Schema

nan = np.nan
PARIS = ZoneInfo("Europe/Paris")
MOMENTS = [dt.datetime(2021, 3, 28, 3, 30), None, dt.datetime(1969, 12, 31, 23, 0, 0, 250_000)]
MIXED = {
    "float": [0.1, None, -np.inf],
    "int": [2**40, 2, None],
    "long": [2**62 + 1, None, 2**62],
    "bool": [True, None, False],
    "text": ["b", None, "a"],
    "decimal": [Decimal("0.30"), Decimal("1234.57"), None],
    "date": [dt.date(2020, 2, 29), dt.date(2024, 1, 1), None],
    "moment": MOMENTS,
    "zoned": [moment and moment.replace(tzinfo=PARIS) for moment in MOMENTS],
    "duration": [dt.timedelta(days=-1, microseconds=5), None, dt.timedelta(hours=2)],
    "time": [dt.time(1, 2, 3), dt.time(23), None],
    "empty": [None, None, None],
}
NULLABLE = {pa.int64(): pd.Int64Dtype(), pa.bool_(): pd.BooleanDtype()}
NULLABLE |= {pa.float64(): pd.Float64Dtype(), pa.string(): pd.StringDtype("python")}
FORMS = {
    "dict": dict,
    "records": lambda columns: pa.table(columns).to_pylist(),
    "pandas objects": lambda columns: pd.DataFrame(columns, dtype=object),
    "pandas nullable": lambda columns: pa.table(columns).to_pandas(types_mapper=NULLABLE.get),
    "pandas arrow": lambda columns: pa.table(columns).to_pandas(types_mapper=pd.ArrowDtype),
    "polars": lambda columns: pl.from_arrow(pa.table(columns)),
    "polars lazy": lambda columns: pl.from_arrow(pa.table(columns)).lazy(),
    "arrow": pa.table,
    "arrow batch": pa.record_batch,
    "arrow chunks": lambda c: pa.concat_tables([pa.table(c).slice(0, 1), pa.table(c).slice(1)]),
}
every_form = pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)


def matrix(features):
    return np.column_stack(features.columns())


def learned(values, **options):
    schema, features = Schema.learn_and_transform(pd.DataFrame({"c": values}), **options)
    return schema, matrix(features)[:, 0]


def encoded(schema, values):
    return matrix(schema.transform({"c": values}))[:, 0]


def test_each_kind_of_cell_becomes_the_expected_number():
    schema, features = Schema.learn_and_transform(MIXED)
    found = dict(zip(schema.feature_names, features.columns(), strict=True))
    expected = {
        "float": [0.1, nan, -np.inf],
        "int": [2**40, 2, nan],
        "long": [1, nan, 0],
        "bool": [1, nan, 0],
        "text": [1, nan, 0],
        "decimal": [0.3, 1234.57, nan],
        "date (day of year)": [60, 1, nan],
        "moment": [1616902200, nan, -3599.75],
        "zoned": [1616902200 - 7200, nan, -3599.75 - 3600],
        "zoned (weekday)": [6, nan, 2],
        "duration": [-86400 + 5e-6, nan, 7200],
        "time": [3723, 82800, nan],
        "empty": [nan, nan, nan],
    }
    for name, values in expected.items():
        assert_array_equal(found[name], values, err_msg=name)
    assert "date (hour)" not in found
    assert [schema.names[at] for at in schema.feature_sources] == [n.split()[0] for n in found]


@every_form
@pytest.mark.parametrize("categorical", [None, list(MIXED)])
def test_every_library_gives_the_same_schema_and_features(form, categorical):
    reference, expected = Schema.learn_and_transform(MIXED, categorical_features=categorical)
    schema, features = Schema.learn_and_transform(form(MIXED), categorical_features=categorical)
    assert schema.to_dict() == reference.to_dict()
    assert_array_equal(matrix(features), matrix(expected))
    loaded = Schema.from_dict(json.loads(json.dumps(schema.to_dict(), allow_nan=False)))
    assert_array_equal(matrix(loaded.transform(form(MIXED))), matrix(expected))


@every_form
def test_rows_are_counted_and_taken_by_position(form):
    schema, features = Schema.learn_and_transform(MIXED)
    taken = take_rows(form(MIXED), np.array([2, 0]))
    assert count_rows(taken) == 2
    assert_array_equal(matrix(schema.transform(taken)), matrix(features)[[2, 0]])


def test_one_row_gives_what_a_batch_gives():
    schema, features = Schema.learn_and_transform(MIXED)
    out = np.empty(schema.n_features)
    for position, expected in enumerate(matrix(features)):
        schema.transform_row({name: cells[position] for name, cells in MIXED.items()}, out)
        assert_array_equal(out, expected)
    with pytest.raises(ValueError, match="lacks column 'float'"):
        schema.transform_row({}, out)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("order", "CF")
def test_float_arrays_and_frames_are_not_copied(dtype, order):
    X = np.ones((5, 4), dtype, order)
    (block,) = Schema.learn_and_transform(X)[1].blocks
    assert np.shares_memory(block, X)
    frame = pd.DataFrame(X, copy=False)
    assert all(np.shares_memory(b, X) for b in Schema.learn_and_transform(frame)[1].blocks)


def test_other_forms_of_a_matrix_give_the_same_features():
    X = np.array([[0, 1, 2**24 + 1], [3, 0, 5]])
    forms = [X.tolist(), X.astype(object), X.astype(str), X.astype(">f8"), sparse.coo_array(X)]
    for form in [X, *forms, pd.DataFrame(X).astype(pd.SparseDtype(int, 0))]:
        assert_array_equal(matrix(Schema.learn_and_transform(form)[1]), X)
    masked = np.ma.masked_equal(X, 0)
    for form in (masked, masked.astype(float)):
        assert_array_equal(matrix(Schema.learn_and_transform(form)[1]), np.where(X, X, nan))


def test_columns_are_matched_by_name():
    frame = pd.DataFrame({"age": [1.0], "size": [2.0]})
    schema = Schema.learn(frame)
    extra = pd.DataFrame([[[], [], 2, 1]], columns=["x", "x", "size", "age"])
    assert_array_equal(matrix(schema.transform(extra)), [[1, 2]])
    assert_array_equal(matrix(schema.transform(pd.DataFrame([[1, 2]]))), [[1, 2]])
    with pytest.raises(ValueError, match=r"lacks column 'age'.*Did you mean 'Age'"):
        schema.transform(frame.rename(columns={"age": "Age"}))
    with pytest.raises(ValueError, match="2 columns named 'age'"):
        schema.transform(frame[["age", "age", "size"]])
    with pytest.raises(ValueError, match="2 columns named 'age'"):
        Schema.learn(frame[["age", "age"]])


def test_numeric_labels_are_matched_too_and_never_mistaken_for_positions():
    frame = pd.DataFrame([[10, 20]], columns=[1, 2])
    schema = Schema.learn(frame)
    assert not schema.named
    assert_array_equal(matrix(schema.transform(frame[[2, 1]])), [[10, 20]])
    with pytest.raises(ValueError, match="position or a label"):
        schema.position(1)


def test_ignored_columns_may_be_absent_later():
    X = np.arange(8.0).reshape(2, 4)
    schema = Schema.learn(X, ignore=[1])
    assert_array_equal(schema.feature_sources, [0, 2, 3])
    for later in (X, X[:, [0, 2, 3]]):
        assert_array_equal(matrix(schema.transform(later)), X[:, [0, 2, 3]])


def test_codes_follow_frequency_then_value():
    values = ["z", "b", "z", "a", ""]
    for column in (values, pd.Categorical(values, ["unused", "b", "z", "a", ""])):
        schema, codes = learned(column)
        assert schema.columns[0].levels == ("z", "a", "b")
        assert_array_equal(codes, [0, 2, 0, 1, nan])


def test_categories_of_each_library_match_by_value():
    schema, _ = learned(["a", "a", "b"])
    pl.Series(["other", "levels"], dtype=pl.Categorical)
    values = ["b", None, "new"]
    for column in (
        pl.Series(values, dtype=pl.Categorical),
        pl.Series(values, dtype=pl.Enum(["new", "x", "b"])),
        pa.chunked_array([pa.array([value], pa.string()).dictionary_encode() for value in values]),
        pd.Series(values, dtype="category"),
    ):
        assert_array_equal(encoded(schema, column), [1, nan, nan])


@pytest.mark.parametrize("at_fit", [[1, 2, 3], [1.0, 2.0, 3.0], ["1", "2", "3"], [1, "2", 3.0]])
def test_an_id_is_the_same_level_in_any_spelling(at_fit):
    schema, _ = learned(at_fit, categorical_features="c")
    for spelling in (2, 2.0, "2", "2.0", np.float32(2), Decimal(2)):
        assert_array_equal(encoded(schema, [spelling]), [1])
    assert np.isnan(encoded(schema, [None, nan, pd.NA, pd.NaT, "", 4])).all()


def test_outer_spaces_and_unicode_composition_do_not_make_levels():
    schema, codes = learned(["caf\u00e9", " cafe\u0301 ", "  ", "tea"])
    assert_array_equal(codes, [0, 0, nan, 1])
    assert_array_equal(encoded(schema, ["cafe\u0301", "tea ", " "]), [0, 1, nan])


def test_padded_codes_stay_text_and_match_their_number():
    schema, _ = learned(["007", "010", "10"])
    assert_array_equal(encoded(schema, ["007", "7", "010"]), [0, nan, 1])
    assert_array_equal(encoded(schema, [7, 10]), [0, 2])


@pytest.mark.parametrize(
    ("values", "kind"),
    [
        (["1.5", " 2", "n/a"], "number"),
        (["1", "2", "?"], "number"),
        ([1, "2", 3], "number"),
        (["1", "2", "3"], "category"),
        (["0", "1", "2", "3+", "3+"], "category"),
        (["NA", "DE"], "category"),
        (["2024-01-02", "NA", "2024-01-03 10:00"], "datetime"),
        (pd.period_range("2020-01", periods=3, freq="M"), "datetime"),
        (pd.cut([1, 2, 3], 2), "category"),
    ],
)
def test_text_is_typed_by_what_it_holds(values, kind):
    assert learned(values)[0].columns[0].kind == kind


@pytest.mark.parametrize("values", [[1.5, 2, "pending", 4], ["1", "2", "pending", "4"]])
def test_a_stray_word_among_numbers_is_reported_with_its_row(values):
    with pytest.raises(ValueError, match="'c' holds numbers, except 'pending' in row 2"):
        learned(values)


@pytest.mark.parametrize("spelling", ["{},5", "1,{:03}.50", "${}", "{} %"])
def test_formatted_amounts_never_become_a_category_unasked(spelling):
    values = [spelling.format(number) for number in range(30)]
    with pytest.raises(ValueError, match="'c' holds numbers written as text"):
        learned(values)
    assert learned(values, categorical_features=["c"])[0].n_levels[0] == 30


def test_row_ids_are_not_kept_as_levels():
    schema, _ = learned([f"id{row}" for row in range(1000)] + ["id7"])
    assert schema.columns[0].levels == ("id7",)


def test_calendar_features_agree_with_pandas_across_clock_changes():
    seconds = np.random.default_rng(0).integers(-(10**8), 10**9, 20_000)
    moments = pd.Series(pd.to_datetime(seconds, unit="s", utc=True)).dt.tz_convert(PARIS)
    schema, features = Schema.learn_and_transform(moments.to_frame("c"))
    on = moments.dt
    hour = (on.hour * 3600 + on.minute * 60 + on.second) / 3600
    expected = [seconds, on.month, on.day_of_year, on.day, on.day_of_week, hour.astype(np.float32)]
    assert_array_equal(matrix(features), np.column_stack(expected))
    for other in (on.tz_convert("Asia/Tokyo"), on.as_unit("ns"), moments.astype(str)):
        assert_array_equal(matrix(schema.transform({"c": other})), matrix(features))
    assert learned(on.tz_convert("dateutil/Europe/Paris"))[0].to_dict() == schema.to_dict()
    with pytest.raises(ValueError, match="'c' holds dates with a time zone"):
        schema.transform({"c": on.tz_localize(None)})
    with pytest.raises(ValueError, match="'c' holds dates, except"):
        schema.transform({"c": seconds})


def test_a_column_that_was_empty_accepts_anything():
    assert np.isnan(encoded(learned([nan, nan])[0], ["word"])).all()


@pytest.mark.parametrize("cell", [[1, 2], {"a": 1}, 1j])
def test_unusable_cells_name_their_column(cell):
    with pytest.raises(TypeError, match="Column 'c' cannot be used"):
        learned(["a", cell])


def test_declared_columns_keep_their_level_order():
    schema = Schema.from_columns([Column("c", "category", ("z", np.str_("a")))])
    assert_array_equal(encoded(schema, ["a", "z"]), [1, 0])


@pytest.mark.parametrize(
    "change",
    [
        {"n_columns": 10**12},
        {"names": ["a", "a"]},
        {"special": [[2, {"kind": "empty"}]]},
        {"special": [[0, {"kind": []}]]},
        {"special": [[0, {"kind": "category", "levels": [1, 1.0]}]]},
        {"special": [[0, {"kind": "datetime", "zone": "Nowhere", "parts": []}]]},
        {"special": [[0, {"kind": "datetime", "zone": None, "parts": [{}]}]]},
    ],
)
def test_a_damaged_record_is_refused(change):
    record = Schema.learn({"a": [1], "b": [2]}).to_dict()
    with pytest.raises(ValueError, match="The model's"):
        Schema.from_dict(record | change)


def test_columns_with_a_role_are_read_and_checked():
    X = pl.DataFrame({"n": [2, 1, 2], "who": ["b", "a", "b"], "gap": [1.0, None, None]})
    X = X.with_columns(day=pl.Series(["1970-01-03", "1970-01-01", "1970-01-02"]))
    assert_array_equal(column_values(X, "n"), [2, 1, 2])
    assert_array_equal(column_groups(X, "who"), [1, 0, 1])
    assert_array_equal(column_order(X, "day"), [172800, 0, 86400])
    for read in (column_values, column_groups, column_order):
        with pytest.raises(ValueError, match=r"'gap' is missing.* 2 rows"):
            read(X, "gap")


def test_a_series_in_another_order_than_its_frame_is_refused():
    frame = pd.DataFrame({"x": [3, 1, 2], "y": [1, 0, 0]})
    check_same_order(frame[1:], frame.y[1:].reset_index(drop=True), "y")
    with pytest.raises(ValueError, match=r"y.loc\[X.index\]"):
        check_same_order(frame.sort_values("x"), frame.y, "y")


@pytest.mark.parametrize("dtype", ["bool", "int8", "int64", "uint64", "float32", "float64"])
def test_a_wide_frame_is_read_as_its_columns_are_one_by_one(dtype):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.integers(4, size=(30, 60)).astype(dtype)).add_prefix("c")
    frame["c20"] = list("abc") * 10
    if dtype.startswith("float"):
        frame.loc[:, "c3"], frame.loc[0, "c4"] = np.nan, np.nan
    elif dtype.endswith("64"):
        frame["c30"] += 2**60 + 1
    options = {"categorical_features": ["c7"], "ignore": ["c9"]}
    schema, features = Schema.learn_and_transform(frame, **options)
    singly, expected = Schema.learn_and_transform(dict(frame.items()), **options)
    assert schema.to_dict() == singly.to_dict()
    assert len(features.blocks) < len(expected.blocks)
    turned = frame[np.roll(frame.columns, 5)].drop(columns="c9")
    for own in (features, schema.transform(turned), schema.transform(frame.iloc[:, ::-1])):
        np.testing.assert_array_equal(own.columns(), expected.columns())
