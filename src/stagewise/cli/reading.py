"""Rows from a file, with their columns read as a model knows them."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import polars as pl

from stagewise.cli.display import note
from stagewise.cli.levels import ModelLevels, Spellings, is_text
from stagewise.data.files import Columns, Kind, NoRowsError, ReadOptions, TableFile
from stagewise.data.files.listing import Listed

if TYPE_CHECKING:
    from stagewise.estimators.resampling import Sample

Read = TypeVar("Read")

NO_ROWS = "The files have a header but no rows."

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


def from_each_file(
    files: Sequence[Listed],
    reading: ReadOptions,
    expected: Collection[str],
    read: Callable[[TableFile], Iterable[Read]],
) -> Iterator[Read]:
    """What `read` gives for each file that has rows, with the notes on that file."""
    n_empty = 0
    for path, has_keys in files:
        file = TableFile(path, reading, expected, has_keys)
        try:
            yield from read(file)
        except NoRowsError:
            n_empty += 1
            if n_empty == len(files):
                raise
        for text in file.notes:
            note(text if len(files) == 1 else f"{path}: {text}")


def read_scored_sample(
    estimator: Any,
    files: Sequence[Listed],
    reading: ReadOptions,
    target: str | None,
    weight: str | None,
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
    sample = read_sample(files, reading, columns, target, "text" if worded else "number", weight)
    levels = ModelLevels(tree_members(estimator).values())
    labels = Spellings(estimator.classes_.tolist() if worded else ())
    sample = replace(sample, X=levels.respell(sample.X), y=labels.respell(sample.y))
    levels.tell_unseen()
    return sample


def read_like(sample: "Sample", path: Path, reading: ReadOptions) -> "Sample":
    """Further rows, with the columns and kinds of `sample`."""
    features = {column.name: _kind_of(column) for column in sample.X}
    weight = None if sample.weights is None else sample.weights.name
    more = read_sample([Listed(path)], reading, features, sample.y.name, _kind_of(sample.y), weight)

    def respelt(cells: pl.Series, known: pl.Series) -> pl.Series:
        return Spellings(known.unique()).respell(cells) if is_text(known) else cells

    X = pl.DataFrame({name: respelt(more.X[name], sample.X[name]) for name in features})
    return replace(more, X=X, y=respelt(more.y, sample.y))


def read_sample(
    files: Sequence[Listed],
    reading: ReadOptions,
    features: Columns,
    target: str,
    target_kind: Kind | None,
    weight: str | None,
) -> "Sample":
    """Several files need the kinds to be given, or each would judge them for itself."""
    required: dict[str, Kind | None] = {target: target_kind} | (
        {weight: "number"} if weight else {}
    )
    columns = {**features, **required}

    def whole(file: TableFile) -> Iterator[pl.DataFrame]:
        frame = file.read(columns)
        for name in required:
            refuse_gaps(file, frame[name])
        # What a text file was read as is final: the estimator does not judge categories again.
        yield frame.cast({pl.String: pl.Categorical}) if file.is_text else frame

    with ThreadPoolExecutor(1) as pool:  # importing the engine takes as long as a million rows
        pool.submit(import_module, "stagewise.estimators.boosting")
        frames = list(from_each_file(files, reading, columns, whole))

    from stagewise.estimators.resampling import Sample

    # In one chunk, NumPy reads the numbers where they lie.
    joined = {name: join_pieces([frame[name] for frame in frames]).rechunk() for name in columns}
    X = pl.DataFrame({name: joined[name] for name in features})
    return Sample(X, joined[target], joined[weight] if weight else None)


def join_pieces(pieces: Sequence[pl.Series]) -> pl.Series:
    """A column from its pieces, whose types may differ."""
    filled = [piece for piece in pieces if len(piece)] or pieces[:1]
    if all(piece.dtype == filled[0].dtype for piece in filled):
        return pl.concat(filled)
    frames = [(own.cast(pl.String) if is_text(own) else own).to_frame() for own in filled]
    return pl.concat(frames, how="vertical_relaxed").to_series()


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
