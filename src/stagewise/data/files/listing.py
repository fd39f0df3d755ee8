"""The files that some paths, folders or patterns stand for."""

import glob
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

AnyPath = str | os.PathLike[str]

_TABLES = ("", ".parquet", ".parq", ".pq", ".csv", ".tsv")


class Listed(NamedTuple):
    path: Path
    has_keys: bool = False  # folders such as year=2025 give it further columns


def list_files(paths: AnyPath | Iterable[AnyPath]) -> list[Listed]:
    """In the order given. Within a folder or a pattern, part 9 comes before part 10."""
    given = [paths] if isinstance(paths, str | os.PathLike) else paths
    listed = [own for path in given for own in _expand(Path(path).expanduser())]
    if not listed:
        raise ValueError("No file is given. Give CSV, TSV or Parquet files, or a folder of them.")
    seen = set()
    for path, _ in listed:
        if path.resolve() in seen:
            raise ValueError(f"{path} is given twice, which would count its rows twice.")
        seen.add(path.resolve())
    return listed


def _expand(path: Path) -> list[Listed]:
    if path.is_dir():
        inside = (own.relative_to(path) for own in path.rglob("*") if own.is_file())
        tables = sorted(filter(_is_table, inside), key=_natural)
        if not tables:
            raise ValueError(f"The folder {path} has no .parquet, .csv or .tsv file.")
        _refuse_copies(path, tables)
        return [Listed(path / own, "=" in str(own.parent)) for own in tables]
    if path.exists():
        return [Listed(path)]
    matches = sorted(map(Path, glob.glob(str(path), recursive=True)), key=_natural)
    if not (files := [Listed(own) for own in matches if own.is_file()]):
        raise FileNotFoundError(f"No file matches {path}.")
    return files


def _refuse_copies(folder: Path, tables: list[Path]) -> None:
    """A file that was converted or compressed often stays beside its copy."""
    by_stem: dict[Path, Path] = {}
    for own in tables:
        stem = own.with_name(Path(own.name.removesuffix(".gz")).stem)
        if (other := by_stem.setdefault(stem, own)) != own:
            raise ValueError(
                f"{folder / other} and {folder / own} look like one table in two formats, whose "
                "rows would count twice. Name the files that you mean, or give a pattern such as "
                f"'{folder}/*{own.suffix}'."
            )


def _is_table(path: Path) -> bool:
    """Writers keep their own records under names such as _SUCCESS and .part-0.crc."""
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    return suffix in _TABLES and not any(name.startswith(("_", ".")) for name in path.parts)


def _natural(path: Path) -> tuple[list[Any], Path]:
    pieces = re.split(r"([0-9]+)", path.as_posix())
    return [int(own) if at % 2 else own for at, own in enumerate(pieces)], path
