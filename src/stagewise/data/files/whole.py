"""One file as a frame in memory."""

from collections.abc import Iterable
from pathlib import Path

import polars as pl

from stagewise.data.files.keywords import declared_kinds, naming_keywords, warn, words
from stagewise.data.files.listing import AnyPath
from stagewise.data.files.options import ReadOptions
from stagewise.data.files.table import TableFile


def read_table(
    path: AnyPath,
    *,
    text: Iterable[str] = (),
    number: Iterable[str] = (),
    encoding: str = "utf-8",
    separator: str | None = None,
    header_row: int | None = None,
    decimal: str | None = None,
    date_order: str | None = None,
    missing: Iterable[str | float] = (),
) -> pl.DataFrame:
    """A CSV, TSV or Parquet file as a polars frame, read as the command line and `scan` read it.

    So a spreadsheet's `1.234,5`, `12%` and `30.04.2025` become numbers and dates. The keywords
    are those of `scan`.
    """
    options = ReadOptions(encoding, separator, header_row, decimal, date_order, words(missing))
    text, number = words(text), words(number)
    with naming_keywords():
        file = TableFile(Path(path).expanduser(), options, [*text, *number])
        kinds = declared_kinds(file, text, number)
        frame = file.read({name: kinds.get(name) for name in file.names})
    for note in file.notes:
        warn(note)
    # The estimators take a categorical column as it is, and would judge plain text again.
    frame = frame.cast({pl.String: pl.Categorical}) if file.is_text else frame
    declared = (frame.get_column(name) for name, kind in kinds.items() if kind == "text")
    return frame.with_columns(own.cast(pl.String).cast(pl.Categorical) for own in declared)
