"""From a file and the user's options to training rows and an estimator."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import polars as pl

import stagewise
from stagewise.cli.display import note
from stagewise.cli.levels import MOST_COMPARED, Spellings, is_text
from stagewise.cli.reading import read_sample
from stagewise.cli.settings import parse_settings
from stagewise.cli.streaming import digest, suits_streaming
from stagewise.cli.task import are_whole, task_from_settings, task_from_target
from stagewise.data.files import Columns, ReadOptions, TableFile
from stagewise.data.files.listing import Listed
from stagewise.data.files.source import Scan, choose_columns
from stagewise.extras import needs_extra

if TYPE_CHECKING:
    from stagewise.estimators.resampling import Sample

_ESTIMATORS = {
    "classification": "BoostingClassifier",
    "regression": "BoostingRegressor",
    "ranking": "BoostingRanker",
}


@dataclass(frozen=True)
class Request:
    target: str
    task: str | None
    weight: str | None
    drop: tuple[str, ...]
    text: tuple[str, ...]
    number: tuple[str, ...]
    settings: tuple[str, ...]


@dataclass(frozen=True)
class Assignment:
    estimator: Any
    sample: "Sample"
    task: str
    reason: str | None  # why the task was inferred; None if it was given
    source: Scan | None = None  # if the files are streamed; `sample` is then their digest

    def training_data(self) -> tuple[Any, ...]:
        rows = self.sample
        return (rows.X, rows.y, rows.weights) if self.source is None else (self.source,)

    def record(self) -> dict[str, Any]:
        return {"task": self.task, "target": self.sample.y.name, "rows": self.sample.n_rows}

    def headline(self) -> str:
        why = f" (inferred: {self.reason}; --task overrides)" if self.reason else ""
        return f"Task: {self.task} of '{self.sample.y.name}' on {self.sample.n_rows:,} rows{why}"


def read_assignment(path: Path, reading: ReadOptions, request: Request) -> Assignment:
    """From one file, which is read whole."""

    def read(columns: Columns, target: str, weight: str | None) -> "Sample":
        features = {name: kind for name, kind in columns.items() if name not in (target, weight)}
        return read_sample([Listed(path)], reading, features, target, columns[target], weight)

    return _pose(TableFile(path, reading, [request.target]), request, read)


@contextmanager
def open_assignment(
    files: Sequence[Listed], reading: ReadOptions, request: Request, scheduler: str | None = None
) -> Iterator[Assignment]:
    """Many files or a large one are streamed, as are any that a cluster's workers read."""
    if not (scheduler or suits_streaming(files, parse_settings(request.settings))):
        yield read_assignment(files[0].path, reading, request)
        return
    first = TableFile(files[0].path, reading, [request.target], files[0].has_keys)
    with ExitStack() as stack:
        sources = []

        def read(columns: Columns, target: str, weight: str | None) -> "Sample":
            source = Scan(files, columns, target, weight, reading, request.drop, note=note)
            if scheduler is None:
                sources.append(stack.enter_context(source.open()))
                return digest(sources[0])
            with needs_extra("dask"):
                from stagewise.cli.cluster import on_cluster

            source, sample = stack.enter_context(on_cluster(scheduler, source))
            sources.append(source)
            return sample

        assignment = _pose(first, request, read)
        yield replace(assignment, source=replace(sources[0], target_type=assignment.sample.y.dtype))


def _pose(file: TableFile, request: Request, read: Callable[..., "Sample"]) -> Assignment:
    settings = parse_settings(request.settings)
    target, weight = file.find(request.target), request.weight and file.find(request.weight)
    categorical = [
        file.find(key) if isinstance(key, str) else key
        for key in settings.get("categorical_features") or []
    ]
    settings |= {k: file.find(name) for k, name in settings.items() if k.endswith("_column")}
    text = [*request.text, *(name for name in categorical if isinstance(name, str))]
    columns = choose_columns(file, target, weight, request.drop, text, request.number)
    task, reason = (request.task, None) if request.task else task_from_settings(settings)
    if task not in (None, "classification"):
        columns[target] = "number"
    features = columns.keys() - {target, weight}
    for role, name in settings.items():
        if role.endswith("_column") and file.find(name) not in features:
            raise ValueError(f"'{name}' is the {role}, so it cannot be dropped, target or weight.")

    if categorical := categorical + [n for n in map(file.find, request.text) if n in features]:
        settings["categorical_features"] = categorical

    sample = read(columns, target, weight)
    _check_letter_case(sample, declared={file.find(name) for name in text})
    if sample.y.dtype.is_nested() or sample.y.dtype == pl.Binary:
        raise ValueError(
            f"The target '{target}' must hold numbers or labels, not {sample.y.dtype}."
        )
    if columns[target] == "text":
        sample = replace(sample, y=sample.y.cast(pl.String))
    if task is None:
        task, reason = task_from_target(sample.y, sample.n_rows)
    if task == "classification" and sample.y.dtype.is_float() and are_whole(sample.y):
        sample = replace(sample, y=sample.y.cast(pl.Int64))  # labels saved as 1.0 are still 1
    estimator = getattr(stagewise, _ESTIMATORS[task])().set_params(**settings)
    return Assignment(estimator, sample, task, reason)


def _check_letter_case(sample: "Sample", declared: set[str]) -> None:
    """Yes and YES may be one value or two. A column that is declared as text has two."""
    for cells in (sample.y, *sample.X):
        if not is_text(cells) or cells.name in declared or cells.n_unique() > MOST_COMPARED:
            continue
        if twins := Spellings(cells.unique()).twins():
            found = f"Column '{cells.name}' holds both {twins[0]!r} and {twins[1]!r}"
            remedy = f"Spell them alike if they are one value, or give --text '{cells.name}'."
            if cells is sample.y:
                raise ValueError(f"{found}. {remedy}")
            note(f"{found}, which count as two levels. {remedy}")
