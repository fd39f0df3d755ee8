"""A file's text beside the levels that a model knows."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import cached_property
from typing import Any

import polars as pl

from stagewise.cli.display import note
from stagewise.data.columns import Column
from stagewise.data.values import as_level, plain

MOST_COMPARED = 10_000  # more levels are ids, in which case counts


def is_text(cells: pl.Series) -> bool:
    return cells.dtype.base_type() in (pl.String, pl.Categorical, pl.Enum)


class Spellings:
    """Known levels, which a file may have in another letter case."""

    def __init__(self, levels: Iterable[Any]) -> None:
        self._levels = levels

    @cached_property
    def _by_folded(self) -> dict[str, list[str]]:
        by_folded = defaultdict(list)
        for level in self._levels:
            if isinstance(level, str):
                by_folded[_folded(level)].append(level)
        return by_folded

    def twins(self) -> list[str]:
        """Some levels that differ only in case, if there are any."""
        return min((sorted(own) for own in self._by_folded.values() if len(own) > 1), default=[])

    def respell(self, cells: pl.Series) -> pl.Series:
        """A cell that could be either of two levels stays as it is."""
        if not is_text(cells):
            return cells
        known = ((c, self._by_folded.get(_folded(c), [])) for c in cells.drop_nulls().unique())
        changes = {cell: own[0] for cell, own in known if len(own) == 1 and own[0] != cell}
        return cells.cast(pl.String).replace(changes).cast(pl.Categorical) if changes else cells


def _folded(text: str) -> str:
    return str(as_level(text)).casefold()


class ModelLevels:
    """Counts the values that a model has not met, which may be misspellings."""

    def __init__(self, estimators: Iterable[Any]) -> None:
        columns = (column for one in estimators for column in one.model_.schema.special.values())
        self._columns = {c.name: (c, Spellings(c.levels)) for c in columns if c.levels}
        self._counts: Counter[str] = Counter()
        self._examples: dict[str, Any] = {}

    def respell(self, rows: pl.DataFrame) -> pl.DataFrame:
        respelt = rows.to_dict()
        for name, (column, spellings) in self._columns.items():
            if not all(cell is None or cell in column.codes for cell in rows[name].unique()):
                respelt[name] = spellings.respell(rows[name])
                for value, count in _unseen(column, respelt[name]):
                    self._counts[name] += count
                    self._examples.setdefault(name, value)
        return pl.DataFrame(respelt)

    def tell_unseen(self) -> None:
        for name, count in self._counts.items():
            note(
                f"Column '{name}' has values that the model does not know, such as "
                f"{self._examples[name]!r}, in {count:,} of its rows. They count as missing."
            )


def _unseen(column: Column, cells: pl.Series) -> list[tuple[Any, int]]:
    """The values that are no level, with their counts. The commonest comes first."""
    counts = cells.alias("cell").value_counts(sort=True).iter_rows()
    values = ((plain(cell), count) for cell, count in counts if cell not in column.codes)
    return [
        (as_level(value), count)
        for value, count in values
        if math.isnan(column.code(value)) and as_level(value) is not None
    ]
