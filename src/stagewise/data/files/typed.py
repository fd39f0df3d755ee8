"""Many files as one table: each column is of one kind in all, and text is parsed only once."""

import io
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

import polars as pl

from stagewise.data.files.delimited import ROW
from stagewise.data.files.glance import Glance
from stagewise.data.files.options import Kind, ReadOptions
from stagewise.data.files.table import Columns, TableFile
from stagewise.data.files.text_column import TextColumn
from stagewise.data.files.totals import refuse_totals
from stagewise.data.scratch import Scratch
from stagewise.data.spread import Collective

# The conventions that every column of a kind allows, among the files of one separator.
_Usual = dict[tuple[str, Kind | None], set[str]]


@dataclass
class TypedFile:
    file: TableFile
    columns: dict[str, TextColumn]  # those that are parsed
    scratch: Scratch
    # Of each batch of a text file: where each column lies, under each convention that was left.
    _places: list[dict[str, dict[str, tuple[int, int]]]] = field(default_factory=list)
    _last_cells: pl.DataFrame | None = None

    def survey(self, each: Callable[..., Iterator[Any]]) -> None:
        for cells in self.file.text_batches(self.columns) if self.columns else ():
            rows, self._last_cells = cells[ROW], cells.tail(1)
            work = [(column, cells[self.file.key(name)]) for name, column in self.columns.items()]
            packed = each(lambda job, rows=rows: _packed(job[0].survey(job[1], rows)), work)
            places = {}
            for name, readings in zip(self.columns, packed, strict=True):
                kept = {id(own): own for own in readings.values()}
                at = {key: self.scratch.keep(own) for key, own in kept.items()}
                places[name] = {convention: at[id(own)] for convention, own in readings.items()}
            self._places.append(places)

    def settle(self, usual: _Usual) -> None:
        for column in self.columns.values():
            column.settle(usual.get((self.file.separator, column.kind), ()), self.file.separator)
        if self.file.is_text and self._last_cells is not None:
            refuse_totals(self._last_cells, map(self._whole, self.columns))

    def frames(self, names: Sequence[str]) -> Iterator[pl.DataFrame]:
        with self.file.naming_the_file():
            yield from self._frames(names)

    def _frames(self, names: Sequence[str]) -> Iterator[pl.DataFrame]:
        if self.file.is_text:
            for places in self._places:
                yield pl.DataFrame({name: self._values(name, places) for name in names})
            return
        for frame in self.file.parquet_batches(names):
            parsed = {n: own.convert(frame[n]) for n, own in self.columns.items() if n in names}
            yield frame.with_columns(**parsed) if parsed else frame

    def _whole(self, name: str) -> pl.Series:
        return pl.concat(self._frames([name]), how="vertical_relaxed").to_series()

    def _values(self, name: str, places: Mapping[str, Any]) -> pl.Series:
        # A batch from before the column's first value has only gaps, and no convention.
        place = places[name].get("") or places[name][self.columns[name].conventions[0]]
        values = pl.read_ipc_stream(self.scratch.fetch(place)).to_series()
        # What a text file was read as is final: the estimator does not judge categories again.
        is_text = values.dtype == pl.String
        return values.cast(pl.Categorical(pl.Categories.random())) if is_text else values


def _packed(readings: dict[str, pl.Series]) -> dict[str, bytes]:
    """Readings that are one series stay one object."""
    packed = {}
    for key, values in {id(own): own for own in readings.values()}.items():
        values.to_frame().rechunk().write_ipc_stream(buffer := io.BytesIO())
        packed[key] = buffer.getvalue()
    return {convention: packed[id(own)] for convention, own in readings.items()}


def type_files(
    files: Mapping[int, TableFile],
    columns: Columns,
    options: ReadOptions,
    scratch: Scratch,
    collective: Collective,
    note: Callable[[str], None],
) -> dict[int, TypedFile]:
    """This process's files, by their places among all. Reads those of text twice."""
    with ThreadPoolExecutor(pl.thread_pool_size()) as pool:
        glances = {name: Glance.empty() for name, kind in columns.items() if kind is None}
        for place, file in files.items():
            if file.is_text and glances:
                with file.naming_the_file():
                    glances = _glance_at(file, place, glances, pool.map)
        glances = collective.combine(glances, lambda a, b: {n: a[n].merged(b[n]) for n in a})
        judged = {name: TextColumn(name, kind, options) for name, kind in columns.items()}
        for name, glance in glances.items():
            judged[name].infer(glance.cells())
            if text := judged[name].note:
                note(text)

        typed, allowed = {}, []
        for place, file in files.items():
            parsed = {n: own.anew() for n, own in judged.items() if file.parses(n, columns[n])}
            typed[place] = TypedFile(file, parsed, scratch)
            with file.naming_the_file():
                typed[place].survey(pool.map)
            for text in file.notes:
                note(f"{file.path}: {text}")
            allowed += [
                ((file.separator, own.kind), set(own.conventions))
                for own in parsed.values()
                if own.conventions
            ]
    usual = collective.combine(_common(allowed), lambda a, b: _common([*a.items(), *b.items()]))
    for own in typed.values():
        with own.file.naming_the_file():
            own.settle(usual)
    return typed


def _glance_at(
    file: TableFile, place: int, glances: dict[str, Glance], each: Callable[..., Iterator[Glance]]
) -> dict[str, Glance]:
    for cells in file.text_batches(glances):
        places = cells[ROW].cast(pl.Int64) + (place << 32)
        lots = places.hash()
        work = [(own, cells[file.key(name)], places, lots) for name, own in glances.items()]
        glances = dict(zip(glances, each(lambda job: Glance.seen(*job), work), strict=True))
    return glances


def _common(allowed: Sequence[tuple[Any, set[str]]]) -> _Usual:
    usual: _Usual = {}
    for key, conventions in allowed:
        usual[key] = usual.get(key, conventions) & conventions
    return usual
