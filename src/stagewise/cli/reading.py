"""Rows from a file, with their columns read as a model knows them."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

import polars as pl

from stagewise.cli.display import note
from stagewise.cli.levels import ModelLevels, Spellings, is_text
from stagewise.data.files import Columns, Kind, ReadOptions, TableFile

if TYPE_CHECKING:
    from stagewise.estimators.resampling import Sample

_FILE_KINDS: dict[str, Kind] = {
    "number": "number",
    "datetime": "date",
    "time": "time",
    "duration": "duration",
}
_TEMPORAL_KINDS: dict[Any, Kind] = {
    pl.Date: "date",
    pl.Datetime: "date",
    pl.Time: "time",
    pl.Duration: "duration",
}


def tree_members(estimator: Any, path: str = "") -> dict[str, Any]:
    """The estimator itself or, by name, the members of a stack and of the stacks within it."""
    if not hasattr(estimator, "named_estimators_"):
        return {path.removesuffix("__"): estimator}
    return {
        name: trees
        for own, member in estimator.named_estimators_.items()
        for name, trees in tree_members(member, f"{path}{own}__").items()
    }


def model_columns(estimator: Any) -> dict[str, Kind | None]:
    """The columns that a fitted model needs in order to predict."""
    columns: dict[str, Kind | None] = {}
    for model in (member.model_ for member in tree_members(estimator).values()):
        for position, column in enumerate(model.schema.columns):
            if position in (model.exposure_column, model.offset_column):
                columns[column.name] = "number"
            elif column.kind != "ignored":
                columns[column.name] = _FILE_KINDS.get(column.kind, "text")
    return columns


def read_scored_sample(
    estimator: Any, path: Path, reading: ReadOptions, target: str | None, weight: str | None
) -> "Sample":
    """Rows with their true values, to score a fitted model on."""
    from stagewise.estimators.metrics import task_of

    target = target or getattr(estimator, "target_name_", None)
    if target is None:
        raise ValueError("The model does not know its target's name. Give it with --target.")
    columns, task = model_columns(estimator), task_of(estimator)
    if task == "ranking":
        schema = estimator.model_.schema
        columns[schema.name(schema.position(estimator.group_column))] = "text"
    worded = task == "classification" and isinstance(estimator.classes_[0], str)
    file = TableFile(path, reading, expected=[*columns, target])
    sample = read_sample(file, columns, target, "text" if worded else "number", weight)
    levels = ModelLevels(tree_members(estimator).values())
    labels = Spellings(estimator.classes_.tolist() if worded else ())
    sample = replace(sample, X=levels.respell(sample.X), y=labels.respell(sample.y))
    levels.tell_unseen()
    return sample


def read_like(sample: "Sample", path: Path, reading: ReadOptions) -> "Sample":
    """Further rows, with the columns and kinds of `sample`."""
    features = {column.name: _kind_of(column) for column in sample.X}
    weight = None if sample.weights is None else sample.weights.name
    file = TableFile(path, reading, expected=[*features, sample.y.name])
    more = read_sample(file, features, sample.y.name, _kind_of(sample.y), weight)

    def respelt(cells: pl.Series, known: pl.Series) -> pl.Series:
        return Spellings(known.unique()).respell(cells) if is_text(known) else cells

    X = pl.DataFrame({name: respelt(more.X[name], sample.X[name]) for name in features})
    return replace(more, X=X, y=respelt(more.y, sample.y))


def read_sample(
    file: TableFile, features: Columns, target: str, target_kind: Kind | None, weight: str | None
) -> "Sample":
    required: dict[str, Kind | None] = {target: target_kind} | (
        {weight: "number"} if weight else {}
    )
    columns = {**features, **required}
    with ThreadPoolExecutor(1) as pool:  # importing the engine takes as long as a million rows
        pool.submit(import_module, "stagewise.estimators.boosting")
        frame = file.read(columns)
    for text in file.notes:
        note(text)
    for name in required:
        refuse_gaps(file, frame[name])

    # What a text file was read as is final: the estimator does not judge categories again.
    frame = frame.cast({pl.String: pl.Categorical}) if file.is_text else frame
    frame = frame.rechunk()  # so that NumPy reads the numbers where they lie

    from stagewise.estimators.resampling import Sample

    X = pl.DataFrame({name: frame[name] for name in features})
    return Sample(X, frame[target], frame[weight] if weight else None)


def refuse_gaps(file: TableFile, values: pl.Series) -> None:
    gaps = (values.fill_nan(None) if values.dtype.is_float() else values).is_null().arg_true()
    if len(gaps):
        raise ValueError(
            f"{file.path}: Column '{values.name}' is missing in {len(gaps):,} of {len(values):,} "
            f"rows, first in data row {gaps[0] + 1:,}. Fill or remove those rows."
        )


def _kind_of(column: pl.Series) -> Kind:
    if column.count() and (column.dtype.is_numeric() or column.dtype == pl.Boolean):
        return "number"
    return _TEMPORAL_KINDS.get(column.dtype.base_type(), "text")
