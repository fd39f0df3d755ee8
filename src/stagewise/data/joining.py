"""The pieces of a column, joined as if they had come in one frame."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stagewise.data import dates
from stagewise.data.cells import Cells, Coded, Numbers, Times, find_gaps, to_coded
from stagewise.data.distinct import look_up
from stagewise.data.spread import Spread
from stagewise.data.values import Value

# A few cells that tell a column's form, and of numbers and times all that is learned from them.
# None where there are only gaps, which suit any form.
Outline = Cells | None

_DECLARED = ("", "untyped", "category")  # each overrules those before it


def outline(cells: Cells) -> Outline:
    if isinstance(cells, Coded):
        return None if find_gaps(cells).all() else _some_text(cells.declared)
    if isinstance(cells, Times):
        seconds = cells.seconds[~np.isnan(cells.seconds)]
        return Times(cells.kind, _telling(seconds, cells), cells.zone) if len(seconds) else None
    values = cells.values
    if values.dtype.kind == "f":
        is_empty = np.isnan(values[:1]).all() and np.isnan(values).all()
        return None if is_empty else Numbers(np.zeros(1, values.dtype))
    values = values if cells.gaps is None else values[~cells.gaps]
    return Numbers(np.array([values.min(), values.max()])) if len(values) else None


def _telling(seconds: NDArray[np.float64], times: Times) -> NDArray[np.float64]:
    """The first and last, and two at different hours. Parts in several zones follow UTC."""
    chosen = [seconds.min(), seconds.max()]
    for zone in {times.zone, None} if times.kind == "datetime" else ():
        for some in (seconds[:64], seconds):
            (hours,) = dates.calendar(some, zone, ("hour",))
            if hours.min() < hours.max():
                chosen += [some[hours.argmin()], some[hours.argmax()]]
                break
    return np.array(chosen)


def _some_text(declared: str) -> Coded:
    return Coded(np.empty(0, np.intp), [None], declared)


def merge_outlines(one: Outline, other: Outline) -> Outline:
    if one is None or other is None:
        return one or other
    if isinstance(one, Numbers) and isinstance(other, Numbers):
        return outline(Numbers(np.append(one.values, other.values)))
    if isinstance(one, Times) and isinstance(other, Times) and one.is_like(other.kind, other.zone):
        zone = one.zone if one.zone == other.zone else "UTC"
        return outline(Times(one.kind, np.append(one.seconds, other.seconds), zone))
    declared = (own.declared for own in (one, other) if isinstance(own, Coded))
    return _some_text(max(declared, key=_DECLARED.index, default=""))


def join(pieces: Iterable[Cells], whole: Outline, spread: Spread) -> Cells:
    """One process's cells, in the form of the `whole` column."""
    if isinstance(whole, Coded):
        return shared(_join_coded(pieces, whole.declared), spread)
    if isinstance(whole, Times):
        seconds = (own.seconds if isinstance(own, Times) else _gaps_for(own) for own in pieces)
        return Times(whole.kind, np.concatenate([np.empty(0), *seconds]), whole.zone)
    dtype = np.dtype(np.float64) if whole is None else whole.values.dtype
    values, gaps = [np.empty(0, dtype)], [np.empty(0, np.bool_)]
    for piece in pieces:
        gaps.append(find_gaps(piece))
        if isinstance(piece, Numbers) and not gaps[-1].all():
            values.append(piece.values)
        else:
            values.append(np.zeros(len(gaps[-1]), dtype))
    joined, is_gap = np.concatenate(values, dtype=dtype), np.concatenate(gaps)
    if dtype.kind != "f":
        return Numbers(joined, is_gap if is_gap.any() else None)
    joined[is_gap] = np.nan
    return Numbers(joined)


def _gaps_for(cells: Cells) -> NDArray[np.float64]:
    return np.full(len(find_gaps(cells)), np.nan)


def _join_coded(pieces: Iterable[Cells], declared: str) -> Coded:
    known: dict[Value, int] = {None: -1}
    codes = [np.empty(0, np.int32)]
    for piece in map(to_coded, pieces):
        numbers = np.full(len(piece.values), -1, np.int32)
        used = np.flatnonzero(piece.counts()).tolist()
        numbers[used] = [known.setdefault(piece.values[at], len(known) - 1) for at in used]
        codes.append(look_up(numbers, piece.codes))
    return Coded(np.concatenate(codes), [*list(known)[1:], None], declared)


@dataclass
class _SharedCodes(Coded):
    """One process's rows, with the values of all processes' rows."""

    first_rows: NDArray[np.int64] = field(kw_only=True)

    def first_of(self, positions: list[int]) -> tuple[int, Value] | None:
        found = [(int(self.first_rows[at]), at) for at in positions if self.counts()[at]]
        return (min(found)[0], self.values[min(found)[1]]) if found else None


_Tally = dict[Value, tuple[int, int, Value]]  # the count, the first row, and its spelling


def shared(cells: Cells, spread: Spread) -> Coded:
    """The cells as codes into the distinct values of the whole column."""
    cells = to_coded(cells)
    if spread.is_alone or isinstance(cells, _SharedCodes):
        return cells
    counts, firsts = cells.counts(), np.full(len(cells.values), np.iinfo(np.uint32).max, np.uint32)
    np.minimum.at(firsts, cells.codes, spread.numbers)
    tally = _count_in({}, zip(counts.tolist(), firsts.tolist(), cells.values, strict=True))
    whole = spread.collective.combine(tally, lambda a, b: _count_in(dict(a), b.values()))
    seen = sorted((own for own in whole.values() if own[2] is not None), key=lambda own: own[1])
    numbers = {own[2]: number for number, own in enumerate(seen)}
    seen.append(whole.get(None, (0, 0, None)))
    table = np.array([numbers.get(value, -1) for value in cells.values], np.int32)
    counts, first_rows = np.array([own[:2] for own in seen], np.int64).T
    codes, values = look_up(table, cells.codes), [own[2] for own in seen]
    return _SharedCodes(codes, values, cells.declared, counts, first_rows=first_rows)


def _count_in(tally: _Tally, seen: Iterable[Any]) -> _Tally:
    for count, row, value in seen:
        if count:
            before, first, spelt = tally.get(value, (0, row, value))
            tally[value] = before + count, min(row, first), value if row < first else spelt
    return tally
