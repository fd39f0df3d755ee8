"""A table in a file, read whole or in batches."""

import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import polars as pl

from stagewise.data.files.cells import clean_name, loose_name
from stagewise.data.files.columns import TextColumn
from stagewise.data.files.delimited import ROW, DelimitedFile
from stagewise.data.files.options import Kind, ReadOptions
from stagewise.data.files.totals import refuse_totals
from stagewise.data.names import suggest

Columns = Mapping[str, Kind | None]  # the wanted names; None lets the cells decide the kind

BATCH_CELLS = 1_000_000
# Each slice unpacks the pages at its ends again: 32,768 rows took 3 times as long as 131,072.
_SLICE_CELLS, _LEAST_SLICE_ROWS = 2**22, 2**15
_TEXT_CELLS = 2**20
_NO_ROWS = "The file has a header but no rows."


class TableFile:
    """A CSV, TSV or Parquet file. The `expected` names help to find a header below a title.

    A name that the file lacks is looked for in another letter case. A Parquet file keeps its own
    types, unless text is wanted as numbers. `notes` gathers what the user should be told.
    With `has_keys`, the folders above a Parquet file name further columns, as year=2025 does.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        options: ReadOptions | None = None,
        expected: Collection[str] = (),
        has_keys: bool = False,
    ) -> None:
        self.path, self._has_keys = Path(path), has_keys
        self.notes: list[str] = []
        self._options = options or ReadOptions()
        self._text: DelimitedFile | None = None
        with self.naming_the_file():
            if self.path.exists() and not self.path.is_file():
                raise ValueError("This is a folder or a pipe. Give a CSV, TSV or Parquet file.")
            with self.path.open("rb") as file:
                magic = file.read(4)
            if magic in (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"):
                raise ValueError("This is a workbook or a zip archive. Save the table as CSV.")
            if magic == b"PAR1":
                self._stamp = _stamp(self.path)
                self._types = self._scan_parquet().collect_schema()
                self._header = self._types.names()
            else:
                self._text = DelimitedFile(self.path, self._options, expected)
                self._header = self._text.names
        # pandas stores its index under such a name; it is no column of the user's.
        self.names = [n for n in self._header if n and not n.startswith("__index_level_")]

    @property
    def is_text(self) -> bool:
        return self._text is not None

    @property
    def separator(self) -> str:
        return "," if self._text is None else self._text.separator

    def find(self, name: str) -> str:
        """The file's own spelling of a column's name."""
        with self.naming_the_file():
            return self._header[self._position(name)]

    def read(self, columns: Columns | None = None) -> pl.DataFrame:
        columns = dict.fromkeys(self.names) if columns is None else columns
        with self.naming_the_file():
            self.check_columns(columns)
            frame = self._read_text(columns) if self.is_text else self._read_parquet(columns)
            if frame.is_empty():
                raise ValueError(_NO_ROWS)
            return frame

    def batches(self, columns: Columns, n_rows: int | None = None) -> Iterator[pl.DataFrame]:
        """The rows in order, in bounded memory. The first batch decides any kind that is None.

        A text file is read twice: a late cell may settle how an early one is meant, and a fault
        anywhere is raised before the first batch is given out.
        """
        return (batch for batch, _ in self.batches_and_copies(columns, (), n_rows))

    def batches_and_copies(
        self, columns: Columns, copied: Collection[str], n_rows: int | None = None
    ) -> Iterator[tuple[pl.DataFrame, pl.DataFrame]]:
        """Each batch, beside its `copied` columns exactly as the file spells them."""
        n_rows = n_rows or max(BATCH_CELLS // len(self._header), 1_000)
        with self.naming_the_file():
            self.check_columns(columns)
            if self._text is None:
                both = self._select_parquet(dict.fromkeys([*columns, *copied]))
                if both.head(1).collect().is_empty():
                    raise ValueError(_NO_ROWS)
                for batch in both.collect_batches(chunk_size=n_rows):
                    yield _pick(batch, columns), _pick(batch, copied)
                return
            typed = self._text_columns(columns)
            copies = [pl.nth(1 + self._position(name)).alias(name) for name in copied]
            parsed = [(column, at) for column, at in typed if column.kind != "text"]
            for cells in self._cells(n_rows):
                _by_column(TextColumn.survey, parsed, cells, cells[ROW])
            self._settle([column for column, _ in typed])
            for cells in self._cells(n_rows):
                values = _by_column(TextColumn.convert, typed, cells)
                yield pl.DataFrame(dict(zip(columns, values, strict=True))), cells.select(copies)

    def parses(self, name: str, kind: Kind | None) -> bool:
        """Whether the column's values must be read from text."""
        return self.is_text or (kind == "number" and self._types[self.find(name)] == pl.String)

    def key(self, name: str) -> str:
        """The column's name in `text_batches`."""
        return str(self._position(name))

    def text_batches(self, names: Collection[str]) -> Iterator[pl.DataFrame]:
        """Cells that are yet to be parsed, beside their rows' numbers. There may be none."""
        if self.is_text:
            n_rows = _TEXT_CELLS // len(self._header) + 1
            yield from _at_least(n_rows, self._cells(n_rows, may_be_empty=True))
            return
        row = 1
        for frame in self.parquet_batches(names):
            yield frame.rename(self.key).with_row_index(ROW, row)
            row += frame.height

    def parquet_batches(self, names: Collection[str]) -> Iterator[pl.DataFrame]:
        """By slices, since polars' own streaming holds several whole row groups."""
        chosen = self._select_parquet(dict.fromkeys(names))
        step = max(_SLICE_CELLS // max(len(names), 8), _LEAST_SLICE_ROWS)
        for start in range(0, self._scan_parquet().select(pl.len()).collect().item(), step):
            if _stamp(self.path) != self._stamp:
                raise ValueError("The file changed while it was being read.")
            yield chosen.slice(start, step).collect()

    def float_types(self, names: Iterable[str]) -> dict[str, pl.DataType]:
        """Of those columns that a Parquet file holds as floats."""
        types = {} if self.is_text else {n: self._types[self.find(n)] for n in names}
        return {name: dtype for name, dtype in types.items() if dtype.is_float()}

    def names_besides(self, names: Iterable[str]) -> list[str]:
        known = set(map(loose_name, names))
        return [name for name in self.names if loose_name(name) not in known]

    def _read_parquet(self, columns: Columns) -> pl.DataFrame:
        frame = self._select_parquet(columns).collect()
        for position, (name, kind) in enumerate(columns.items()):
            if self.parses(name, kind):
                column = TextColumn(name, kind, self._options)
                readings = column.survey(frame[name], pl.int_range(1, len(frame) + 1, eager=True))
                frame.replace_column(position, readings[column.settle((), ",")].alias(name))
        return frame

    def _read_text(self, columns: Columns) -> pl.DataFrame:
        typed = self._text_columns(columns)
        cells = pl.concat(self._cells(None))
        readings = _by_column(TextColumn.survey, typed, cells, cells[ROW])
        chosen = self._settle([column for column, _ in typed])
        frame = pl.DataFrame(
            {name: values[c] for name, values, c in zip(columns, readings, chosen, strict=True)}
        )
        refuse_totals(cells, frame)
        return frame

    def _text_columns(self, columns: Columns) -> list[tuple[TextColumn, str]]:
        return [
            (TextColumn(name, kind, self._options), self.key(name))
            for name, kind in columns.items()
        ]

    def _settle(self, columns: list[TextColumn]) -> list[str]:
        """A column that leaves a doubt follows the convention that the other columns show."""
        usual: dict[Kind | None, set[str]] = {}
        for column in columns:
            usual.setdefault(column.kind, set(column.conventions))
            usual[column.kind] &= set(column.conventions)
            if column.note:
                self._note(column.note)
        return [column.settle(usual[column.kind], self.separator) for column in columns]

    def _cells(self, n_rows: int | None, may_be_empty: bool = False) -> Iterator[pl.DataFrame]:
        """Batches of text without blank rows. In a file of one column, those are gaps."""
        assert self._text is not None
        n_blank, has_words = 0, any(re.search(r"[^\W\d]", name) for name in self._header)
        last_row: tuple[Any, ...] = ()
        for cells in self._text.batches(n_rows):
            if len(self._header) > 1:
                # Below names such as 0 and 1, a row may be the same by chance.
                if has_words and len(again := _rows_like(cells, self._header)):
                    raise ValueError(f"Row {again[0]:,} repeats the header. Remove it.")
                blank = _rows_like(cells, [""] * len(self._header))
                if len(blank):
                    n_blank += len(blank)
                    cells = cells.filter(~pl.col(ROW).is_in(blank.implode()))
            self._check_unnamed(cells)
            if cells.height:
                last_row = cells.row(-1)
                yield cells
        if len(last_row) > 3 and not any(last_row[2:]):
            self._note(
                f"Row {last_row[0]:,} holds only {last_row[1]!r}. Remove it if it is a note."
            )
        if not (last_row or may_be_empty):
            raise ValueError(_NO_ROWS)
        if n_blank:
            self._note(f"Blank rows are skipped: {n_blank:,}.")

    def _check_unnamed(self, cells: pl.DataFrame) -> None:
        for position in (at for at, name in enumerate(self._header) if not name):
            filled = cells[ROW].filter(cells[str(position)].str.strip_chars() != "")
            if len(filled) and position == 0:
                self._note("The first column has no name, and is left out as a row index.")
            elif len(filled):
                raise ValueError(
                    f"Column {position + 1} has a value in row {filled[0]:,} but no name. Name it "
                    "in the header, or give --header-row if the header is another row."
                )

    def _scan_parquet(self) -> pl.LazyFrame:
        return pl.scan_parquet(self.path.resolve(), glob=False, hive_partitioning=self._has_keys)

    def _select_parquet(self, columns: Columns) -> pl.LazyFrame:
        return self._scan_parquet().select(pl.nth(self._position(n)).alias(n) for n in columns)

    def _position(self, name: str) -> int:
        alike = self._positions.get(loose_name(name), [])
        found = (
            [at for at in alike if self._header[at] == name]
            or [at for at in alike if clean_name(self._header[at]) == clean_name(name)]
            or alike
        )
        if len(found) > 1:
            raise ValueError(f"{len(found)} columns are named '{name}'. Give each its own name.")
        if found:
            return found[0]
        listed = ", ".join(map(repr, self.names[:20])) + ", ..." * (len(self.names) > 20)
        hint = suggest(name, self.names) or f" The columns are {listed}."
        raise ValueError(f"There is no column '{name}'.{hint}")

    def check_columns(self, names: Iterable[str]) -> None:
        wanted_as: dict[int, str] = {}
        for name in names:
            if (other := wanted_as.setdefault(self._position(name), name)) != name:
                raise ValueError(f"One column would be both '{other}' and '{name}'. Add the other.")

    @cached_property
    def _positions(self) -> dict[str, list[int]]:
        positions: dict[str, list[int]] = {}
        for position, name in enumerate(self._header):
            positions.setdefault(loose_name(name), []).append(position)
        return positions

    def _note(self, note: str) -> None:
        if note not in self.notes:
            self.notes.append(note)

    @contextmanager
    def naming_the_file(self) -> Iterator[None]:
        try:
            yield
        except ValueError as error:
            raise ValueError(f"{self.path}: {error}") from None
        except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
            reason = str(error).partition("\n")[0]
            raise ValueError(f"{self.path}: The file is damaged or cut short: {reason}") from error


def _by_column(
    method: Callable[..., Any], typed: list[tuple[TextColumn, str]], cells: pl.DataFrame, *more: Any
) -> list[Any]:
    work = [(column, cells[at], *more) for column, at in typed]
    with ThreadPoolExecutor(pl.thread_pool_size()) as pool:
        return list(pool.map(lambda arguments: method(*arguments), work))


def _at_least(n_rows: int, frames: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    waiting: list[pl.DataFrame] = []
    for frame in frames:
        waiting.append(frame)
        if sum(map(len, waiting)) >= n_rows:
            yield pl.concat(waiting)
            waiting = []
    if waiting:
        yield pl.concat(waiting)


def _stamp(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_size, status.st_mtime_ns


def _pick(frame: pl.DataFrame, names: Iterable[str]) -> pl.DataFrame:
    """Columns by their exact names; `select` would take some names for patterns."""
    return pl.DataFrame({name: frame.get_column(name) for name in names})


def _rows_like(cells: pl.DataFrame, row: Iterable[str]) -> pl.Series:
    for position, text in enumerate(row):  # the first column or two leave no candidates
        cells = cells.filter(pl.col(str(position)).str.strip_chars().fill_null("") == text)
        if cells.is_empty():
            break
    return cells[ROW]
