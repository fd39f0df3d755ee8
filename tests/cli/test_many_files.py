from pathlib import Path

import polars as pl
import pytest

from stagewise.cli import streaming


def write_parts(frame, suffix):
    Path("parts").mkdir()
    for number, part in enumerate(frame.iter_slices(150)):
        getattr(part, f"write_{suffix}")(f"parts/{number}.{suffix}")
    return sorted(Path("parts").iterdir())


def fit_and_predict(shell, data, *arguments):
    result = shell.fit(data, "churned", *arguments)
    del result["seconds"]
    return result, shell("predict", "model", "data.csv").stdout


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_a_folder_or_several_files_give_the_model_of_one(shell, customers, suffix):
    first, *others = write_parts(customers, suffix)
    Path("parts/README.md").write_text("No table")
    expected = fit_and_predict(shell, "data.csv", "--validation", "data.csv")
    assert fit_and_predict(shell, "parts", "--validation", "data.csv") == expected
    assert fit_and_predict(shell, first, *others, "--validation", "data.csv") == expected


@pytest.mark.parametrize("options", [(), ("--text", "churned"), ("--task", "regression")])
def test_targets_weights_and_numbers_in_text_are_read_as_in_one_file(shell, customers, options):
    frame = customers.with_columns(
        churned=(pl.col("churned") == "yes").cast(float),
        weight=pl.int_range(400) % 3,
        amount=pl.format("${},000.50", pl.int_range(1, 401)),
    )
    frame.write_csv("data.csv")
    frame.write_parquet("data.parquet")
    write_parts(frame, "parquet")
    options += ("--weight", "weight", "--number", "amount", "--drop", "member")
    expected = fit_and_predict(shell, "data.parquet", *options)
    assert fit_and_predict(shell, "parts", *options) == expected


def test_a_large_file_is_streamed_unless_the_settings_need_it_whole(shell, customers, monkeypatch):
    expected = fit_and_predict(shell, "data.csv")
    monkeypatch.setattr(streaming, "_LARGE_BYTES", 0)
    shell.fit("data.csv", "churned", "--set", "split_finder=exact")
    monkeypatch.delattr("stagewise.data.files.TableFile.read")
    assert fit_and_predict(shell, "data.csv") == expected


def test_mistakes_name_their_file(shell, customers):
    paths = write_parts(customers, "csv")
    fit = ("fit", "parts", "--target", "churned")
    assert "cannot work from files" in shell.error(*fit, "--set", "split_finder=exact")
    assert "is an input" in shell.error(*fit, "-o", paths[1])
    customers.with_columns(churned=None).write_csv(paths[1])
    assert "1.csv: Column 'churned' is missing in 400" in shell.error(*fit)
    assert "No file matches" in shell.error("fit", "other.csv", "--target", "churned")


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_a_folder_is_predicted_and_scored_like_one_file(shell, customers, suffix):
    write_parts(customers, suffix)
    customers.clear().write_csv("parts/empty.csv")
    shell.fit("data.csv", "churned")
    for command in (("predict", "model", "--keep", "branch"), ("evaluate", "model", "--json")):
        assert shell(*command, "parts").stdout == shell(*command, "data.csv").stdout
    assert "no rows" in shell.error("predict", "model", "parts/empty.csv")
    assert "is an input" in shell.error("predict", "model", "parts", "-o", f"parts/1.{suffix}")


def test_files_of_different_types_are_predicted_and_scored_together(shell, customers):
    shell.fit("data.csv", "churned")
    first, second = customers.with_row_index("id").iter_slices(200)
    first.write_parquet("a.parquet")
    second.cast({"id": float, "branch": pl.Categorical}).write_parquet("b.parquet")
    second.write_csv("b.csv")
    expected = shell.json("evaluate", "model", "data.csv")
    for other in ("b.parquet", "b.csv"):
        assert shell.json("evaluate", "model", "a.parquet", other) == expected
        shell("predict", "model", "a.parquet", other, "--keep", "id", "-o", "scores.parquet")
        assert pl.read_parquet("scores.parquet")["id"].cast(int).to_list() == [*range(400)]


def test_a_file_beside_its_converted_copy_is_not_counted_twice(shell, customers):
    write_parts(customers, "csv")
    customers.head(150).write_parquet("parts/0.parquet")
    assert "one table in two formats" in shell.error("fit", "parts", "--target", "churned")
