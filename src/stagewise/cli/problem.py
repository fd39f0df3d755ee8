"""From a file and the user's options to training rows and an estimator."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import polars as pl

import stagewise
from stagewise.cli.display import note
from stagewise.cli.levels import Spellings, is_text
from stagewise.cli.reading import read_sample
from stagewise.cli.settings import parse_settings
from stagewise.cli.streaming import digest, suits_streaming
from stagewise.data.files import Columns, ReadOptions, TableFile
from stagewise.data.files.listing import Listed
from stagewise.data.files.source import Scan, choose_columns
from stagewise.extras import needs_extra

if TYPE_CHECKING:
    from stagewise.estimators.resampling import Sample

MOST_NUMBERED_CLASSES = 20
MOST_COMPARED = 10_000  # more levels are ids, in which case counts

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
class Problem:
    estimator: Any
    sample: "Sample"
    task: str
    reason: str | None  # why the task was inferred; None if it was given
    source: Scan | None = (
        None  # to fit on, if the files are streamed; `sample` is then their digest
    )

    def training_data(self) -> tuple[Any, ...]:
        rows = self.sample
        return (rows.X, rows.y, rows.weights) if self.source is None else (self.source,)

    def record(self) -> dict[str, Any]:
        return {"task": self.task, "target": self.sample.y.name, "rows": self.sample.n_rows}

    def headline(self) -> str:
        why = f" (inferred: {self.reason}; --task overrides)" if self.reason else ""
        return f"Task: {self.task} of '{self.sample.y.name}' on {self.sample.n_rows:,} rows{why}"


def read_problem(path: Path, reading: ReadOptions, request: Request) -> Problem:
    return _pose(TableFile(path, reading, [request.target]), request, _read_whole)


@contextmanager
def open_problem(
    files: Sequence[Listed], reading: ReadOptions, request: Request, scheduler: str | None = None
) -> Iterator[Problem]:
    """Many files or a large one are streamed, as are any that a cluster's workers read."""
    first = TableFile(files[0].path, reading, [request.target], files[0].has_keys)
    if not (scheduler or suits_streaming(files, parse_settings(request.settings))):
        yield _pose(first, request, _read_whole)
        return
    with ExitStack() as stack:
        sources = []

        def read(_: TableFile, columns: Columns, target: str, weight: str | None) -> "Sample":
            source = Scan(files, columns, target, weight, reading, request.drop, note=note)
            if scheduler is None:
                sources.append(stack.enter_context(source.open()))
                return digest(sources[0])
            with needs_extra("dask"):
                from stagewise.cli.cluster import on_cluster

            source, sample = stack.enter_context(on_cluster(scheduler, source))
            sources.append(source)
            return sample

        problem = _pose(first, request, read)
        yield replace(problem, source=replace(sources[0], target_type=problem.sample.y.dtype))


def _read_whole(file: TableFile, columns: Columns, target: str, weight: str | None) -> "Sample":
    features = {name: kind for name, kind in columns.items() if name not in (target, weight)}
    return read_sample(file, features, target, columns[target], weight)


def _pose(file: TableFile, request: Request, read: Callable[..., "Sample"]) -> Problem:
    settings = parse_settings(request.settings)
    target, weight = file.find(request.target), request.weight and file.find(request.weight)
    categorical = [
        file.find(key) if isinstance(key, str) else key
        for key in settings.get("categorical_features") or []
    ]
    settings |= {k: file.find(name) for k, name in settings.items() if k.endswith("_column")}
    text = [*request.text, *(name for name in categorical if isinstance(name, str))]
    columns = choose_columns(file, target, weight, request.drop, text, request.number)
    task, reason = (request.task, None) if request.task else _task_from_settings(settings)
    if task not in (None, "classification"):
        columns[target] = "number"
    features = columns.keys() - {target, weight}
    for role, name in settings.items():
        if role.endswith("_column") and file.find(name) not in features:
            raise ValueError(f"'{name}' is the {role}, so it cannot be dropped, target or weight.")

    if categorical := categorical + [n for n in map(file.find, request.text) if n in features]:
        settings["categorical_features"] = categorical

    sample = read(file, columns, target, weight)
    _check_letter_case(sample, declared={file.find(name) for name in text})
    if sample.y.dtype.is_nested() or sample.y.dtype == pl.Binary:
        raise ValueError(
            f"The target '{target}' must hold numbers or labels, not {sample.y.dtype}."
        )
    if columns[target] == "text":
        sample = replace(sample, y=sample.y.cast(pl.String))
    if task is None:
        task, reason = _task_from_target(sample.y, sample.n_rows)
    if task == "classification" and sample.y.dtype.is_float() and _are_whole(sample.y):
        sample = replace(sample, y=sample.y.cast(pl.Int64))  # labels saved as 1.0 are still 1
    estimator = getattr(stagewise, _ESTIMATORS[task])().set_params(**settings)
    return Problem(estimator, sample, task, reason)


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


def _task_from_settings(settings: dict[str, Any]) -> tuple[str | None, str | None]:
    if loss := settings.get("loss"):
        from stagewise.losses.catalogue import LOSSES

        named = LOSSES.get(str(loss))
        return named.task if named else "regression", f"the loss is {loss}"
    for name in ("quantile", "exposure_column"):
        if name in settings:
            return "regression", f"{name} is set"
    return None, None


def _task_from_target(y: pl.Series, n_rows: int) -> tuple[str, str]:
    """Of a cluster's rows, y holds only some distinct values."""
    n_values = y.n_unique()
    is_cut = len(y) < n_rows and n_values > MOST_COMPARED
    count = f"over {MOST_COMPARED:,}" if is_cut else f"{n_values:,}"
    if y.dtype.is_temporal():
        raise ValueError(
            f"The target '{y.name}' holds dates or durations. Convert it to numbers, such as days."
        )
    if not y.dtype.is_numeric():
        return "classification", f"it holds {count} labels"
    if n_values <= max(2, min(MOST_NUMBERED_CLASSES, n_rows // 5)) and _are_whole(y):
        return "classification", f"it holds only {n_values} whole numbers"
    return "regression", f"it holds {count} different numbers"


def _are_whole(y: pl.Series) -> bool:
    values = y.unique().cast(pl.Float64)
    return ((values % 1 == 0) & (values.abs() < 2.0**63)).all()
