"""Files that commands write."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import count, groupby
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import BinaryIO

import polars as pl

from stagewise.cli.levels import is_text
from stagewise.formats.atomic import atomic_path

# A spreadsheet runs such a cell as a formula, unless it is a number or a lone sign.
_FORMULA = r"^\s*[=+\-@]\s*\S"
_NUMBER = r"^\s*[+-]([\d.,]+([eE][+-]?\d+)?%?)\s*$"


@contextmanager
def output_path(output: Path, *inputs: Path | None) -> Iterator[Path]:
    """Entered before the work, so that a path that cannot be written is refused at once."""
    check_is_no_input(output, *inputs)
    with atomic_path(output) as temporary:
        yield temporary


def check_is_no_input(output: Path, *inputs: Path | None) -> None:
    if output.exists() and any(path and output.samefile(path) for path in inputs):
        raise ValueError(f"'{output}' is an input of this command. Give -o another file.")


def default_model_path(data: Path) -> Path:
    return Path(Path(data.stem if data.suffix.lower() == ".gz" else data).stem + ".stagewise")


def write_table(batches: Iterable[pl.DataFrame], path: Path | None) -> None:
    """Parquet or TSV if the suffix says so, and else CSV; to standard output without a path."""
    if path is None:
        _write_text(batches, sys.stdout.buffer, ",")
    elif path.suffix.lower() == ".parquet":
        _write_parquet(batches, path)
    else:
        with path.open("wb") as file:
            _write_text(batches, file, "\t" if path.suffix.lower() == ".tsv" else ",")


def _write_text(batches: Iterable[pl.DataFrame], file: BinaryIO, separator: str) -> None:
    for position, batch in enumerate(batches):
        names = _inert(pl.Series(batch.columns))
        safe = pl.DataFrame(
            {name: _inert(column) for name, column in zip(names, batch, strict=True)}
        )
        file.write(safe.write_csv(separator=separator, include_header=not position).encode())
    file.flush()


def _inert(cells: pl.Series) -> pl.Series:
    """An apostrophe keeps text that looks like a formula as text."""
    if cells.dtype == pl.Binary or cells.dtype.is_nested():
        raise ValueError(f"CSV cannot hold column '{cells.name}'. Give -o a .parquet file.")
    if cells.dtype == pl.Duration:
        return cells.dt.to_string("iso")
    if not is_text(cells):
        return cells
    text = cells.cast(pl.String)
    is_formula = text.str.contains(_FORMULA) & ~text.str.contains(_NUMBER)
    return ("'" + text).zip_with(is_formula.fill_null(False), text)


def _write_parquet(batches: Iterable[pl.DataFrame], path: Path) -> None:
    # Polars cannot append to a Parquet file, but it joins files in bounded memory.
    with TemporaryDirectory(dir=path.parent, prefix=".batches-") as folder:
        scans, numbers = [], count()
        for _, alike in groupby(batches, lambda batch: batch.schema):  # as the inputs' types differ
            paths = []
            for batch in alike:
                paths.append(Path(folder, f"{next(numbers)}.parquet"))
                batch.write_parquet(paths[-1], compression="lz4")
            scans.append(pl.scan_parquet(paths, glob=False, hive_partitioning=False))
        pl.concat(scans, how="vertical_relaxed").sink_parquet(path)
