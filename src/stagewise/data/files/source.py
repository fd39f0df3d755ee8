"""Files that stand for a table which need not fit in memory."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

from stagewise.data.files.keywords import declared_kinds, naming_keywords, warn, words
from stagewise.data.files.listing import AnyPath, Listed, list_files
from stagewise.data.files.options import Kind, ReadOptions
from stagewise.data.files.table import Columns, TableFile
from stagewise.data.files.typed import TypedFile, type_files
from stagewise.data.parts import Batch, Note, Part, Parts, UnreadTable
from stagewise.data.scratch import Scratch
from stagewise.data.spread import Collective


class _Opened(NamedTuple):
    files: dict[int, TypedFile]
    scratch: Scratch
    collective: Collective


@dataclass(frozen=True)
class Scan(UnreadTable):
    files: Sequence[Listed] = field(repr=False)
    columns: Columns = field(repr=False)  # the features, the target and the weight
    target: str
    weight: str | None
    reading: ReadOptions = field(repr=False)
    dropped: Sequence[str] = ()
    temp_dir: Path | None = None
    memory: int | None = None
    on_cluster: bool = False
    note: Note = field(default=warn, repr=False)
    target_type: Any = field(default=None, repr=False)  # to which the target is cast
    opened: _Opened | None = field(default=None, repr=False)

    @property
    def paths(self) -> list[Path]:
        return [own.path for own in self.files]

    @property
    def _features(self) -> list[str]:
        return [name for name in self.columns if name not in (self.target, self.weight)]

    def for_cluster(self) -> "Scan":
        """Its workers have working directories of their own."""
        files = [own._replace(path=own.path.absolute()) for own in self.files]
        folder = self.temp_dir and self.temp_dir.absolute()
        return replace(self, files=files, temp_dir=folder, on_cluster=True)

    def part_sizes(self) -> list[int]:
        return [path.stat().st_size for path in self.paths]

    @contextmanager
    def open(
        self,
        places: Iterable[int] | None = None,
        collective: Collective | None = None,
        relay: Note | None = None,
    ) -> Iterator["Scan"]:
        """With its text parsed. Each process of a collective gives the `places` of its files."""
        if self.opened is not None:
            yield self
            return
        places = range(len(self.files)) if places is None else sorted(places)
        collective = collective or Collective()
        with closing(Scratch(self.temp_dir, self.memory)) as scratch:
            with naming_keywords() if self.note is warn else nullcontext():
                files = {place: self._open(self.files[place]) for place in places}
                how = self.columns, self.reading, scratch, collective, relay or self.note
                typed = type_files(files, *how)
            yield replace(self, opened=_Opened(typed, scratch, collective))

    @contextmanager
    def parts(
        self,
        places: Iterable[int] | None = None,
        collective: Collective | None = None,
        relay: Note | None = None,
    ) -> Iterator[Parts]:
        """A part is a file."""
        with self.open(places, collective, relay) as whole:
            assert whole.opened is not None
            typed, scratch, collective = whole.opened
            filled = self._filled_floats(typed.values())
            own = {place: _FilePart(file, self, filled) for place, file in typed.items()}
            categories = [name for name in self._features if self.columns[name] == "text"]
            yield Parts(own, len(self.files), collective, scratch.allocate, categories)

    def _filled_floats(self, files: Iterable[TypedFile]) -> list[str]:
        """Features of floats that the first rows show to have values. There is no more to learn."""
        for own in files:
            floats = [*own.file.float_types(self._features)]
            for frame in own.frames(floats) if floats else ():
                return [column.name for column in frame if column.is_not_nan().any()]
        return []

    def _open(self, listed: Listed) -> TableFile:
        file = TableFile(listed.path, self.reading, self.columns, has_keys=listed.has_keys)
        with file.naming_the_file():
            file.header.check(self.columns)
            if others := file.header.names_besides([*self.columns, *self.dropped]):
                raise ValueError(
                    f"Column '{others[0]}' is not in {self.files[0].path}. Give all the files the "
                    "same columns, or drop that one."
                )
        return file


@dataclass
class _FilePart(Part):
    typed: TypedFile
    scan: Scan
    filled_floats: Sequence[str]

    def __post_init__(self) -> None:
        self.label = str(self.typed.file.path)

    def batches(self) -> Iterator[Batch]:
        target, weight = self.scan.target, self.scan.weight
        names, unread = [*self.scan.columns], self.typed.file.float_types(self.filled_floats)
        for read in self.columns([name for name in names if name not in unread]):
            zeros = {
                dtype: pl.zeros(len(read), dtype, eager=True).rechunk()
                for dtype in set(unread.values())
            }
            frame = pl.DataFrame({n: zeros[unread[n]] if n in unread else read[n] for n in names})
            y, weights = frame.drop_in_place(target), weight and frame.drop_in_place(weight)
            yield Batch(frame, y.cast(self.scan.target_type or y.dtype), weights)

    def columns(self, names: Sequence[str]) -> Iterator[pl.DataFrame]:
        return self.typed.frames(names)


def scan(
    paths: AnyPath | Iterable[AnyPath],
    target: str,
    weight: str | None = None,
    *,
    drop: Iterable[str] = (),
    text: Iterable[str] = (),
    number: Iterable[str] = (),
    memory: int | None = None,
    temp_dir: AnyPath | None = None,
    on_cluster: bool = False,
    encoding: str = "utf-8",
    separator: str | None = None,
    header_row: int | None = None,
    decimal: str | None = None,
    date_order: str | None = None,
    missing: Iterable[str | float] = (),
) -> Scan:
    """Parquet or CSV files as a table that `fit` streams, so that it need not fit in memory.

    `paths` are files, folders or patterns. Every column but `target`, `weight` and those to `drop`
    is a feature. Bins beyond `memory` bytes (by default half of what is free) are mapped from
    `temp_dir`. With `on_cluster`, the workers of the active Dask cluster share out the files.
    The columns in `text` are categories, and those in `number` numbers, whatever they look like.
    The keywords from `encoding` on are the command line's options for text files.
    """
    drop, text, number, missing = map(words, (drop, text, number, missing))
    if not isinstance(target, str) or not isinstance(weight, str | None):
        raise TypeError("target and weight must each be the name of a column in the files.")
    if memory is not None and not (isinstance(memory, int | float) and memory >= 0):
        raise ValueError(f"memory must be a number of bytes, such as 4e9, not {memory!r}.")
    if temp_dir is not None and not Path(temp_dir).is_dir():
        raise ValueError(f"temp_dir must be a folder that exists, and {temp_dir} is not.")
    options = ReadOptions(encoding, separator, header_row, decimal, date_order, missing)
    files = list_files(paths)
    with naming_keywords():
        first = TableFile(files[0].path, options, [target], has_keys=files[0].has_keys)
    target, weight = first.find(target), weight and first.find(weight)
    columns = choose_columns(first, target, weight, drop, text, number)
    folder = None if temp_dir is None else Path(temp_dir)
    source = Scan(files, columns, target, weight, options, drop, folder, memory)
    return source.for_cluster() if on_cluster else source


def choose_columns(
    file: TableFile,
    target: str,
    weight: str | None,
    drop: Iterable[str],
    text: Iterable[str],
    number: Iterable[str],
) -> dict[str, Kind | None]:
    """The features, then the target and the weight, as the file spells them."""
    left_out = {file.find(name) for name in drop}
    if target in left_out or target == weight:
        raise ValueError(f"'{target}' is the target, so it cannot be dropped or be the weight.")
    kinds = declared_kinds(file, text, number)
    features = {n: kinds.get(n) for n in file.names if n not in (target, weight, *left_out)}
    if not features:
        raise ValueError(f"{file.path}: No column is left to predict '{target}' from.")
    return features | {target: kinds.get(target)} | ({weight: "number"} if weight else {})
