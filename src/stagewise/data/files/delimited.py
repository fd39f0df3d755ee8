"""The header and the cells of a CSV or TSV file, as text."""

import codecs
import csv
import gzip
import zlib
from collections import Counter
from collections.abc import Collection, Generator, Iterator
from contextlib import closing, contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import Any

import polars as pl

from stagewise.data.files.header import clean_name, loose_name
from stagewise.data.files.options import ReadOptions

ROW = "row"  # beside the cells: the row's number in the file, as a spreadsheet shows it

_SEPARATORS = "\t;|,"  # the comma loses ties, since it also stands inside numbers
_HEAD_ROWS = 100
_BLOCK_BYTES = 8 << 20
_MOST_LINES_IN_A_CELL = 100  # past these, polars finds an open quote and hands over


class DelimitedFile:
    """Cells are keyed by position ("0", "1", ...), since names may be empty or repeated."""

    def __init__(self, path: Path, options: ReadOptions, expected: Collection[str]) -> None:
        self.path = path
        with path.open("rb") as file:
            self._opener: Any = gzip.open if file.read(2) == b"\x1f\x8b" else open
        try:
            "".encode(options.encoding)  # unlike a look-up, this refuses codecs such as hex
        except LookupError:
            raise ValueError(f"'{options.encoding}' is no known encoding.") from None
        self._is_utf8 = codecs.lookup(options.encoding).name in ("utf-8", "utf-8-sig")
        self._encoding = "utf-8-sig" if self._is_utf8 else options.encoding
        with closing(self._lines()) as lines:
            self._head = list(islice(lines, _HEAD_ROWS + (options.header_row or 0)))

        self.separator = options.separator or max(_SEPARATORS, key=self._regularity)
        rows = self._head_rows(self.separator)
        if not any(map(any, rows)):
            raise ValueError("The file is empty.")
        self.header_row = options.header_row or _find_header(rows, expected)
        if self.header_row > len(rows):
            raise ValueError(f"The file ends before --header-row {self.header_row}.")
        self.names = rows[self.header_row - 1]
        self._n_needed = max((n for n, name in enumerate(self.names, 1) if name), default=1)

    def batches(self, n_rows: int | None) -> Iterator[pl.DataFrame]:
        """The rows below the header, at most `n_rows` at a time."""
        last_row = self.header_row
        if self._suits_polars():
            try:
                for batch in self._split_by_polars(n_rows):
                    last_row += batch.height
                    yield batch
                return
            except pl.exceptions.PolarsError:
                # Polars names no row, and refuses a quote inside a cell (5" pipe). The slower csv
                # module either reads on from here or finds the row at fault.
                pass
        yield from self._split_by_csv(last_row, n_rows or 100_000)

    def _suits_polars(self) -> bool:
        spaced = f"{self.separator} "
        return (
            self._is_utf8
            and spaced not in self._head[self.header_row - 1]
            and not any(line.endswith("\r") or f'{spaced}"' in line for line in self._head)
        )

    def _split_by_polars(self, n_rows: int | None) -> Iterator[pl.DataFrame]:
        reader = csv.reader(self._head, delimiter=self.separator)
        for _ in range(self.header_row):
            next(reader)
        next_row = self.header_row + 1
        # Polars' own streaming reads some 500 MB ahead, so batches come from blocks of lines.
        n_skipped = 0 if n_rows else reader.line_num
        for source in self._blocks(reader.line_num) if n_rows else [self.path.resolve()]:
            cells = pl.scan_csv(
                source,
                glob=False,
                separator=self.separator,
                has_header=False,
                skip_lines=n_skipped,
                schema=self._schema(),
                missing_columns="insert",
            )
            frame = cells.collect().with_row_index(ROW, offset=next_row)
            ends_in_gap = frame[str(self._n_needed - 1)].has_nulls()
            if ends_in_gap and self._has_short_line(source, n_skipped):
                raise pl.exceptions.ShapeError("Polars pads a short row with gaps.")
            next_row += frame.height
            yield from frame.iter_slices(n_rows) if n_rows else [frame]

    def _has_short_line(self, source: Any, n_skipped_lines: int) -> bool:
        """Blank lines aside. A cell of several lines counts too, and the csv module then judges."""
        line = pl.col("line")
        n_marks = line.str.replace_all(r'"[^"]*"', "").str.count_matches(
            self.separator, literal=True
        )
        lines = pl.scan_lines(source, glob=False).slice(n_skipped_lines)
        short = lines.filter(n_marks < self._n_needed - 1, line.str.strip_chars() != "")
        return not short.head(1).collect().is_empty()

    def _blocks(self, n_skipped_lines: int) -> Iterator[Any]:
        with self._open("rb") as file:
            for _ in range(n_skipped_lines):
                file.readline()
            while block := file.read(_BLOCK_BYTES) + file.readline():
                for _ in range(_MOST_LINES_IN_A_CELL if _is_odd(block) else 0):
                    block += (line := file.readline())
                    if _is_odd(line):
                        break
                yield block

    def _split_by_csv(self, last_row: int, n_rows: int) -> Iterator[pl.DataFrame]:
        rows = self._even_rows(last_row)
        while batch := list(islice(rows, n_rows)):
            cells = pl.DataFrame(list(zip(*batch, strict=True)), self._schema(), orient="col")
            yield cells.with_row_index(ROW, offset=last_row + 1)
            last_row += len(batch)

    def _even_rows(self, last_row: int) -> Iterator[list[str]]:
        width, number = len(self.names), 0
        reader = csv.reader(
            self._lines(), delimiter=self.separator, skipinitialspace=True, strict=True
        )
        try:
            for number, row in enumerate(reader, 1):
                if number <= last_row:
                    continue
                # A short row may lack any of its cells, so that the others stand in wrong columns.
                if any(map(str.strip, row if len(row) < self._n_needed else row[width:])):
                    raise self._uneven_row(number, len(row))
                yield row[:width] + [""] * (width - len(row))
        except csv.Error as error:
            raise ValueError(
                f"Row {number + 1:,} has a quote that is not closed at the end of its cell "
                f"({error}). Close it, and double any quote inside a quoted cell."
            ) from None

    def _uneven_row(self, number: int, n_cells: int) -> ValueError:
        remedy = (
            f"Keep the {self.separator!r} of each empty cell, or remove the row if it is a note"
            if n_cells < self._n_needed
            else f"Put quotes around cells that hold {self.separator!r}"
        )
        return ValueError(
            f"Row {number:,} has {n_cells} cell{'s' * (n_cells > 1)}, but the header in row "
            f"{self.header_row} has {self._n_needed}. {remedy}, or give --separator or "
            "--header-row."
        )

    def _schema(self) -> pl.Schema:
        return pl.Schema({str(position): pl.String for position in range(len(self.names))})

    def _lines(self) -> Generator[str, None, None]:
        with self._open("rt", encoding=self._encoding, newline="") as lines:
            yield from lines

    @contextmanager
    def _open(self, mode: str, **how: Any) -> Iterator[Any]:
        try:
            with self._opener(self.path, mode, **how) as file:
                yield file
        except UnicodeError:
            raise ValueError(
                f"The file is not {self._encoding.removesuffix('-sig').upper()} text. Name its "
                "encoding, such as --encoding cp1252 or --encoding utf-16, or save it as UTF-8 CSV."
            ) from None
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise ValueError(f"The file is not a whole gzip file: {error}.") from None

    def _head_rows(self, separator: str) -> list[list[str]]:
        rows = []
        # A wrong separator can pair the quotes wrongly; the rows up to there are its evidence.
        with suppress(csv.Error):
            for row in csv.reader(self._head, delimiter=separator, skipinitialspace=True):
                rows.append([clean_name(cell) for cell in row])
        return rows

    def _regularity(self, separator: str) -> tuple[int, bool]:
        """How many of the first rows split into one same number of cells."""
        rows = self._head_rows(separator)
        widths = Counter(len(row) for row in rows if len(row) > 1)
        count = max(widths.values(), default=0)
        # A mark in a few cells of a file with one column is no separator.
        return (count, False) if count > sum(map(any, rows)) // 4 else (0, separator == ",")


def _is_odd(text: bytes) -> bool:
    """Whether the text enters or leaves a quoted cell."""
    return b'"' in text and text.count(b'"') % 2 == 1


def _find_header(rows: list[list[str]], expected: Collection[str]) -> int:
    """The row with most of the expected names; among equals, the first of the fullest."""
    names = {loose_name(name) for name in expected}

    def likeness(position: int) -> tuple[int, int]:
        row = rows[position]
        # pandas leaves its index column, the first, without a name.
        return len(names.intersection(map(loose_name, row))), any(row) + sum(map(bool, row[1:]))

    return max(range(len(rows)), key=likeness) + 1
