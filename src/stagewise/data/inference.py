"""Decides at fit what kind of column some cells are."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stagewise.data import dates
from stagewise.data.cells import Cells, Coded, Numbers, Times, to_coded
from stagewise.data.columns import Column, magnitude
from stagewise.data.distinct import look_up
from stagewise.data.limits import MAX_LEVELS
from stagewise.data.tables import naming
from stagewise.data.values import WRITTEN_GAPS, Value, as_level, as_number, is_gap_word

Learned = tuple[Column, list[NDArray[Any]]]

MOST_STRAY_WORDS = 5  # with more distinct words than this among its numbers, a column is codes
FEWEST_AMOUNTS = 20  # with fewer distinct values, "10%" and "1,5" are labels
FEWEST_IDS = 256  # a column with fewer levels is never taken for row ids
_PADDED = re.compile(r"\s*0[0-9]+\s*")
_FORMATTED = re.compile(r"[+-]?[$€£]? ?-?(\d{1,3}([,.'\s]\d{3})+|\d+)([.,]\d+)?\s?[%€]?")


def learn_column(name: str, cells: Cells, categorical: bool = False) -> Learned:
    """The column, and its features for these cells."""
    if categorical:
        return _learn_category(name, to_coded(cells))
    if isinstance(cells, Coded):
        return _learn_coded(name, cells)
    if isinstance(cells, Times):
        column = _time_column(name, cells)
    elif _is_empty(cells):
        column = Column(name, "empty")
    else:
        column = Column(name, origin=_origin_of_array(cells))
    return column, column.encode(cells)


def _is_empty(cells: Numbers) -> bool:
    if cells.gaps is not None:
        return bool(cells.gaps.all())
    values = cells.values
    if len(values) and values[0] == values[0]:
        return False
    return bool(np.isnan(values[:1024]).all() and np.isnan(values).all())


def has_long_integers(values: NDArray[Any]) -> bool:
    return values.dtype.kind in "iu" and values.itemsize == 8 and magnitude(values) > 2**53


def _origin_of_array(cells: Numbers) -> int:
    if not has_long_integers(cells.values):
        return 0
    values = cells.values if cells.gaps is None else cells.values[~cells.gaps]
    return _origin(int(values.min()), int(values.max()))


def _origin(low: float, high: float) -> int:
    """Long integers that lie close together stay distinct when counted from the lowest."""
    whole = isinstance(low, int) and isinstance(high, int)
    return int(float(low)) if whole and max(high, -low) > 2**53 and high - low < 2**52 else 0


def _time_column(name: str, cells: Times) -> Column:
    if np.isnan(cells.seconds).all():
        return Column(name, "empty")
    if cells.kind != "datetime":
        return Column(name, cells.kind)
    with naming(f"Column {name!r}"):
        zone = cells.zone and str(dates.time_zone(cells.zone))
    return Column(name, "datetime", zone=zone, parts=dates.useful_parts(cells.seconds, zone))


def _learn_coded(name: str, cells: Coded) -> Learned:
    counts = cells.counts()
    if cells.declared == "category" or (not cells.declared and _all_digits(cells.values[:-1])):
        return _learn_category(name, cells)
    numbers = _read_most(cells, counts, as_number)
    if numbers and not _are_codes(cells, numbers):
        column = Column(name, origin=_origin(min(numbers.values()), max(numbers.values())))
        return column, column.encode(cells)
    times = _read_most(cells, counts, dates.to_seconds)
    if times:
        kind, _, zone = next(iter(times.values()))
        if len({time[2] for time in times.values()} - {None}) > 1:
            zone = "UTC"
        seconds = Column(name, kind, zone=zone).encode(cells)[0]
        distinct = Times(kind, np.array([time[1] for time in times.values()]), zone)
        column = _time_column(name, distinct)
        return column, column.encode(Times(kind, seconds, zone))
    formatted = _read_most(cells, counts, lambda value: _FORMATTED.fullmatch(str(value).strip()))
    unread = [match[0] for match in formatted.values() if as_number(match[0]) is None]
    if len(unread) >= FEWEST_AMOUNTS:
        raise ValueError(
            f"Column {name!r} holds numbers written as text, such as {unread[0]!r}. Convert them "
            "to numbers, or name the column in categorical_features to treat it as text."
        )
    return _learn_category(name, cells)


def _all_digits(values: list[Any]) -> bool:
    """The commonest case of `_are_codes`, told without parsing each of a million ids."""
    return all(type(value) is str and value.isdigit() for value in values)


def _read_most(cells: Coded, counts: NDArray[Any], read: Callable[[Value], Any]) -> dict[int, Any]:
    """What `read` makes of each value, if it understands all but a few strays; else nothing.

    Encoding then reports the strays. Words that are a real part of the column ("1", "2", "3+")
    leave it a category.
    """
    understood, strays = {}, []
    for position, value in enumerate(cells.values):
        if value is None or not counts[position] or (isinstance(value, str) and is_gap_word(value)):
            continue
        if (result := read(value)) is not None:
            understood[position] = result
            continue
        strays.append(position)
        if len(strays) > MOST_STRAY_WORDS:
            return {}
    rare = counts[strays].sum() <= max(1, counts.sum() // 1000) and len(understood) >= 3
    return understood if not strays or rare or len(understood) > 20 * len(strays) else {}


def _are_codes(cells: Coded, numbers: dict[int, Any]) -> bool:
    """Whether text that spells numbers was meant as labels: "00123", or ids cast to text."""
    texts = [value for position in numbers if isinstance(value := cells.values[position], str)]
    if any(map(_PADDED.fullmatch, texts)):
        return True
    if len(texts) < len(numbers) or cells.declared == "untyped":
        return False
    if any(isinstance(number, bool) or number % 1 for number in numbers.values()):
        return False
    # A reader leaves whole numbers as text only if something else stands among them.
    others = (value for position, value in enumerate(cells.values) if position not in numbers)
    return all(
        value is None
        or (isinstance(value, str) and is_gap_word(value) and not _is_written_gap(value))
        for value in others
    )


def _is_written_gap(text: str) -> bool:
    return text.strip().lower() in WRITTEN_GAPS


def _learn_category(name: str, cells: Coded) -> Learned:
    counts = cells.counts()[:-1].tolist()
    # A level that only names its row predicts nothing, and would be stored in the model.
    are_ids = counts.count(1) >= max(FEWEST_IDS, 0.9 * sum(counts))
    levels = [
        as_level(value) if count > are_ids else None
        for value, count in zip(cells.values, counts, strict=False)
    ]
    # Levels go by spelling, so that 10 and "10" get the same code.
    spellings = [None if level is None else str(level) for level in levels]
    totals: dict[Any, int] = {}
    for spelling, count in zip(spellings, counts, strict=True):
        totals[spelling] = totals.get(spelling, 0) + count
    totals.pop(None, None)
    if not totals:
        return Column(name, "empty"), [np.full(len(cells.codes), np.nan, np.float32)]
    if len(totals) > MAX_LEVELS:
        raise ValueError(
            f"Column {name!r} has {len(totals):,} levels, and the limit is {MAX_LEVELS:,}. "
            "Merge its rare levels, or leave it out."
        )
    kept = sorted(sorted(totals), key=totals.__getitem__, reverse=True)
    ranks = dict(zip(kept, range(len(kept)), strict=True))
    codes = np.array([*map(ranks.get, spellings), None], np.float32)
    if str not in map(type, levels):
        kept = [*map(dict(zip(spellings[::-1], levels[::-1], strict=True)).get, kept)]
    return Column(name, "category", tuple(kept)), [look_up(codes, cells.codes)]
