"""A table in a file, read whole or in batches."""

import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import polars as pl

from stagewise.data.files.delimited import ROW, DelimitedFile
from stagewise.data.files.header import Header
from stagewise.data.files.options import Kind, ReadOptions
from stagewise.data.files.parquet import ParquetFile
from stagewise.data.files.text_column import TextColumn
from stagewise.data.files.totals import refuse_totals

Columns = Mapping[str, Kind | None]  # the wanted names; None lets the cells decide the kind

BATCH_CELLS = 1_000_000
_TEXT_CELLS = 2**20
_NO_ROWS = "The file has a header but no rows."


class NoRowsError(ValueError):
    """No fault where other files have some."""


class TableFile:
    """A CSV, TSV or Parquet file. The `expected` names help to find a header below a title.

    A Parquet file keeps its own types, unless text is wanted as numbers, and `has_keys` is as
    `ParquetFile` takes it. `notes` gathers what the user should be told.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        options: ReadOptions | None = None,
        expected: Collection[str] = (),
        has_keys: bool = False,
    ) -> None:
        self.path = Path(path)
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
                self._parquet = ParquetFile(self.path, has_keys)
            else:
                self._text = DelimitedFile(self.path, self._options, expected)
        self.header = Header((self._text or self._parquet).names)
        self.names = self.header.names

    @property
    def is_text(self) -> bool:
        return self._text is not None

    @property
    def separator(self) -> str:
        return "," if self._text is None else self._text.separator

    def find(self, name: str) -> str:
        """The file's own spelling of a column's name."""
        with self.naming_the_file():
            return self.header.cells[self.header.position(name)]

    def read(self, columns: Columns | None = None) -> pl.DataFrame:
        columns = dict.fromkeys(self.names) if columns is None else columns
        with self.naming_the_file():
            self.header.check(columns)
            frame = self._read_text(columns) if self.is_text else self._read_parquet(columns)
            if frame.is_empty():
                raise NoRowsError(_NO_ROWS)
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
        n_rows = n_rows or max(BATCH_CELLS // len(self.header.cells), 1_000)
        with self.naming_the_file():
            self.header.check(columns)
            if self._text is None:
                both = self._parquet.select(self.header.positions([*columns, *copied]))
                if both.head(1).collect().is_empty():
                    raise NoRowsError(_NO_ROWS)
                for batch in both.collect_batches(chunk_size=n_rows):
                    yield _pick(batch, columns), _pick(batch, copied)
                return
            typed = self._text_columns(columns)
            copies = [pl.nth(1 + self.header.position(name)).alias(name) for name in copied]
            parsed = [(column, at) for column, at in typed if column.kind != "text"]
            for cells in self._cells(n_rows):
                _by_column(TextColumn.survey, parsed, cells, cells[ROW])
            self._settle([column for column, _ in typed])
            for cells in self._cells(n_rows):
                values = _by_column(TextColumn.convert, typed, cells)
                yield pl.DataFrame(dict(zip(columns, values, strict=True))), cells.select(copies)

    def parses(self, name: str, kind: Kind | None) -> bool:
        """Whether the column's values must be read from text."""
        return self.is_text or (
            kind == "number" and self._parquet.types[self.find(name)] == pl.String
        )

    def key(self, name: str) -> str:
        """The column's name in `text_batches`."""
        return str(self.header.position(name))

    def text_batches(self, names: Collection[str]) -> Iterator[pl.DataFrame]:
        """Cells that are yet to be parsed, beside their rows' numbers. There may be none."""
        if self.is_text:
            n_rows = _TEXT_CELLS // len(self.header.cells) + 1
            yield from _at_least(n_rows, self._cells(n_rows, may_be_empty=True))
            return
        row = 1
        for frame in self.parquet_batches(names):
            yield frame.rename(self.key).with_row_index(ROW, row)
            row += frame.height

    def parquet_batches(self, names: Collection[str]) -> Iterator[pl.DataFrame]:
        return self._parquet.slices(self.header.positions(names))

    def float_types(self, names: Iterable[str]) -> dict[str, pl.DataType]:
        """Of those columns that a Parquet file holds as floats."""
        types = {} if self.is_text else {n: self._parquet.types[self.find(n)] for n in names}
        return {name: dtype for name, dtype in types.items() if dtype.is_float()}

    def _read_parquet(self, columns: Columns) -> pl.DataFrame:
        frame = self._parquet.select(self.header.positions(columns)).collect()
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
        n_blank, has_words = 0, any(re.search(r"[^\W\d]", name) for name in self.header.cells)
        last_row: tuple[Any, ...] = ()
        for cells in self._text.batches(n_rows):
            if len(self.header.cells) > 1:
                # Below names such as 0 and 1, a row may be the same by chance.
                if has_words and len(again := _rows_like(cells, self.header.cells)):
                    raise ValueError(f"Row {again[0]:,} repeats the header. Remove it.")
                blank = _rows_like(cells, [""] * len(self.header.cells))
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
            raise NoRowsError(_NO_ROWS)
        if n_blank:
            self._note(f"Blank rows are skipped: {n_blank:,}.")

    def _check_unnamed(self, cells: pl.DataFrame) -> None:
        for position in (at for at, name in enumerate(self.header.cells) if not name):
            filled = cells[ROW].filter(cells[str(position)].str.strip_chars() != "")
            if len(filled) and position == 0:
                self._note("The first column has no name, and is left out as a row index.")
            elif len(filled):
                raise ValueError(
                    f"Column {position + 1} has a value in row {filled[0]:,} but no name. Name it "
                    "in the header, or give --header-row if the header is another row."
                )

    def _note(self, note: str) -> None:
        if note not in self.notes:
            self.notes.append(note)

    @contextmanager
    def naming_the_file(self) -> Iterator[None]:
        try:
            yield
        except ValueError as error:
            kind = NoRowsError if isinstance(error, NoRowsError) else ValueError
            raise kind(f"{self.path}: {error}") from None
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


def _pick(frame: pl.DataFrame, names: Iterable[str]) -> pl.DataFrame:
    """Columns by their exact names; `select` would take some names for patterns."""
    return pl.DataFrame({name: frame.get_column(name) for name in names})


def _rows_like(cells: pl.DataFrame, row: Iterable[str]) -> pl.Series:
    for position, text in enumerate(row):  # the first column or two leave no candidates
        cells = cells.filter(pl.col(str(position)).str.strip_chars().fill_null("") == text)
        if cells.is_empty():
            break
    return cells[ROW]
