"""A table in parts behind the interface of one in memory."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stagewise.data.cells import Cells, Coded, Numbers, Times
from stagewise.data.columns import Column
from stagewise.data.joining import Outline, join, merge_outlines, outline
from stagewise.data.names import check_unique
from stagewise.data.parts import Part, Parts
from stagewise.data.spread import ALONE, Spread
from stagewise.data.tables import Table, naming
from stagewise.data.targets import ReadColumns, read_columns
from stagewise.data.unread import Stretch, Unread


class _Header(NamedTuple):
    names: list[str] | None
    named: bool
    n_columns: int
    widths: tuple[int, ...]  # of y and of the weights

    @property
    def keys(self) -> Sequence[Any]:
        return self.names or range(self.n_columns)


@dataclass
class _Survey:
    """What some of the parts hold."""

    rank: tuple[bool, int] = (True, 2**62)  # the first part with rows gives the header
    header: _Header | None = None
    label: str = ""
    outlines: dict[Any, Outline] = field(default_factory=dict)  # of X, y and the weights
    sizes: dict[int, int] = field(default_factory=dict)
    error: Exception | None = None

    def merged(self, other: "_Survey") -> "_Survey":
        first, second = (self, other) if self.rank <= other.rank else (other, self)
        error = first.error or second.error or first._mismatch(second)
        outlines = dict(first.outlines)
        for key, own in second.outlines.items():
            outlines[key] = merge_outlines(outlines.get(key), own)
        sizes = {at: self.sizes.get(at, 0) + count for at, count in other.sizes.items()}
        return _Survey(first.rank, first.header, first.label, outlines, self.sizes | sizes, error)

    def _mismatch(self, other: "_Survey") -> ValueError | None:
        if self.header is None or other.header is None or other.rank[0]:
            return None
        if self.header.widths != other.header.widths:
            return ValueError("The parts differ in their number of targets, or in having weights.")
        for one, two in ((self, other), (other, self)):
            assert one.header is not None
            assert two.header is not None
            present = set(two.header.keys)
            if absent := [key for key in one.header.keys if key not in present]:
                return ValueError(
                    f"Column {absent[0]!r} is in {one.label} but not in {two.label}. "
                    "Give all the parts the same columns."
                )
            for key, own in one.outlines.items():
                if isinstance(own, Times) and isinstance(two.outlines.get(key), Numbers):
                    what = "The target or the weight" if type(key) is tuple else f"Column {key!r}"
                    return ValueError(
                        f"{what} holds dates or times in some parts and numbers in others, as from "
                        f"{other.label} on. Give it one type in all."
                    )
        return None


class PartedTable(Table):
    """This process's rows. Every process must make the same calls, in the same order."""

    is_in_memory = False

    def __init__(
        self, parts: Parts, survey: _Survey, is_kept: NDArray[np.bool_] | None = None
    ) -> None:
        if survey.error is not None:
            raise survey.error
        header = survey.header or _Header(None, False, 0, ())
        self.matrix, self.is_sparse, self.allocate = None, False, parts.allocate
        self.names, self.named, self.n_columns = header[:3]
        self._parts, self._is_kept, self._keys = parts, is_kept, header.keys
        self._outlines, self.categories = survey.outlines, parts.categories
        sizes = np.array([survey.sizes.get(at, 0) for at in range(parts.n_parts)], np.int64)
        own = np.array(sorted(parts.own), np.int64)
        self.n_rows = int(sizes[own].sum())
        self.spread = ALONE if parts.collective.size == 1 else Spread(parts.collective, sizes, own)

    @property
    def number_blocks(self) -> dict[range, Any]:
        return {}

    def cells(self, position: int) -> Cells:
        pieces = (stretch.cells(position) for stretch in self.stretches([position]))
        return join(pieces, self._outlines.get(self._keys[position]), self.spread)

    def outline(self, position: int) -> Cells:
        own = self._outlines.get(self._keys[position]) or Numbers(np.full(1, np.nan))
        return self.cells(position) if isinstance(own, Coded) else own

    def encode(self, position: int, column: Column) -> list[Any]:
        """Text is encoded at once, since it is slow to read and may be at fault."""
        own = self._outlines.get(self._keys[position])
        if column.kind == "category" or not (own is None or column.reads_directly(own)):
            return column.encode(self.coded(position))
        return [
            Unread(self, frozenset([position]), partial(_feature, position, column, index))
            for index in range(len(column.feature_names))
        ]

    def take(self, is_kept: NDArray[np.bool_]) -> "PartedTable":
        survey, cursor = _Survey(), _Cursor(is_kept)
        for place, part in sorted(self._parts.own.items()):
            for X in part.columns(self.names or ()):
                survey = survey.merged(_survey(place, part, cursor.kept_of(Table(X)), ()))
        survey = self._parts.collective.combine(survey, _Survey.merged)
        survey.header = _Header(self.names, self.named, self.n_columns, ())
        return PartedTable(self._parts, survey, is_kept)

    def stretches(self, positions: Collection[int]) -> Iterator[Stretch]:
        names = self.names and [self.names[position] for position in sorted(positions)]
        cursor, start = _Cursor(self._is_kept), 0
        for _, part in sorted(self._parts.own.items()):
            for X in part.columns(names or ()):
                table = cursor.kept_of(Table(X))
                if start + table.n_rows > self.n_rows:
                    raise _changed()
                if table.n_rows:
                    yield Stretch(slice(start, start := start + table.n_rows), self._reader(table))
        if start < self.n_rows:
            raise _changed()

    def _reader(self, table: Table) -> Any:
        places = {key: place for place, key in enumerate(table.names or range(table.n_columns))}
        return lambda position: table.cells(places[self._keys[position]])


def _changed() -> ValueError:
    return ValueError("The table changed while it was being read. Fit again once it is complete.")


def _feature(position: int, column: Column, index: int, stretch: Stretch) -> NDArray[Any]:
    return stretch.feature(position, column, index)


class _Cursor:
    def __init__(self, is_kept: NDArray[np.bool_] | None) -> None:
        self._is_kept, self._start = is_kept, 0

    def kept_of(self, table: Table) -> Table:
        """The kept rows of the next batch."""
        if self._is_kept is None:
            return table
        own = self._is_kept[self._start : self._start + table.n_rows]
        self._start += table.n_rows
        if len(own) < table.n_rows:
            raise _changed()
        return table if own.all() else table.take(own)


def open_parts(parts: Parts, labels: Sequence[str]) -> tuple[Table, Any, Any]:
    """X, y and the weights, after one pass over the parts. `labels` name the last two."""
    survey, batches = _Survey(), []
    try:
        for place, part in sorted(parts.own.items()):
            for X, *given in part.batches():
                table = Table(X)
                vectors = [*map(partial(_vector, table.n_rows), given, labels)]
                batches += [vectors] if table.n_rows else []
                survey = survey.merged(_survey(place, part, table, vectors))
    except (TypeError, ValueError, OSError) as error:  # which the other processes raise too
        survey.error = survey.error or error
    survey = parts.collective.combine(survey, _Survey.merged)
    whole = PartedTable(parts, survey)

    def joined(role: int, width: int) -> ReadColumns | None:
        columns = (
            join((own[role][at] for own in batches), survey.outlines.get((role, at)), whole.spread)
            for at in range(width)
        )
        return ReadColumns(columns) or None

    n_targets, n_weights = survey.header.widths if survey.header else (1, 0)
    return whole, joined(0, n_targets), joined(1, n_weights)


def _vector(n_rows: int, values: Any, label: str) -> list[Cells]:
    return [] if values is None else read_columns(values, n_rows, label)


def _survey(place: int, part: Part, table: Table, vectors: Sequence[list[Cells]]) -> _Survey:
    if table.is_sparse:
        raise TypeError("A table in parts cannot be sparse. Make its parts dense.")
    header = _Header(table.names, table.named, table.n_columns, tuple(map(len, vectors)))
    check_unique(table.names or (), table.names or ())
    outlines = dict(zip(header.keys, _outlines(table), strict=True)) if table.n_rows else {}
    for role, columns in enumerate(vectors):
        outlines |= {(role, at): outline(cells) for at, cells in enumerate(columns)}
    return _Survey((not table.n_rows, place), header, part.label, outlines, {place: table.n_rows})


def _outlines(table: Table) -> Iterable[Outline]:
    for position in range(table.n_columns):
        if table.matrix is not None and table.matrix.dtype.kind == "f":
            yield Numbers(np.zeros(1))  # a matrix's column of gaps is still one of numbers
        else:
            cells = table.cells(position)
            with naming(table.label(position)):
                yield outline(cells)
