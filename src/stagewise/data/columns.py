"""The kinds of column, and how each turns cells into features."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from stagewise.data import dates
from stagewise.data.cells import Cells, Coded, Numbers, Times, find_gaps, to_coded
from stagewise.data.distinct import look_up
from stagewise.data.values import Level, Value, as_level, as_number, parse_number, plain

TIME_KINDS = ("datetime", "duration", "time")
KINDS = ("number", "category", *TIME_KINDS, "empty", "ignored")
NOUNS = {"number": "numbers", "datetime": "dates", "duration": "durations", "time": "times of day"}


@dataclass(frozen=True)
class Column:
    """What the model knows of one of the user's columns.

    An "empty" column had no value at fit, and is one feature that is always missing. An "ignored"
    column is no feature at all.
    """

    name: str
    kind: str = "number"
    levels: tuple[Level, ...] = ()  # category: the value of each code
    origin: int = 0  # number: is subtracted from integers too long for float64
    zone: str | None = None  # datetime: whose clock the calendar follows
    parts: tuple[str, ...] = ()  # datetime: the calendar features that follow the trend
    rest: bool = False  # category: the last level stands for every unseen value

    @property
    def feature_names(self) -> list[str]:
        if self.kind == "ignored":
            return []
        return [self.name, *(f"{self.name} ({part})" for part in self.parts)]

    def encode(self, cells: Cells) -> list[NDArray[Any]]:
        if self.kind == "category":
            cells, known = to_coded(cells), self.codes
            codes = [known[value] if value in known else self.code(value) for value in cells.values]
            return [look_up(np.array(codes, np.float32), cells.codes)]
        if self.kind == "empty":
            return [np.full(len(find_gaps(cells)), np.nan, np.float32)]
        if isinstance(cells, Numbers) and self.kind == "number":
            return [to_floats(cells.values, cells.gaps, self.origin)]
        if isinstance(cells, Times) and cells.is_like(self.kind, self.zone):
            numbers = cells.seconds
        else:
            numbers = self._convert(to_coded(cells))
        return [numbers, *dates.calendar(numbers, self.zone, self.parts)]

    def reads_directly(self, cells: Cells) -> bool:
        """Whether cells of this form are encoded without a look at each value."""
        if isinstance(cells, Times) and cells.is_like(self.kind, self.zone):
            return True
        return self.kind == "empty" or (isinstance(cells, Numbers) and self.kind == "number")

    def encode_one(self, cell: Any) -> list[float]:
        try:
            value = plain(cell)
        except TypeError as error:
            raise TypeError(f"Column {self.name!r} cannot be used: {error}.") from None
        if self.kind == "category":
            return [self.code(value)]
        number = math.nan if self.kind == "empty" else self._number(value)
        if number is None:
            self._refuse(value, "")
        if not self.parts:
            return [number]
        return [number, *dates.calendar_of_one(number, self.zone, self.parts)]

    @cached_property
    def codes(self) -> dict[Any, int]:
        return dict(zip(self.levels, range(len(self.levels)), strict=True))

    def code(self, value: Value) -> float:
        """The code of the level, in any of its spellings; NaN if missing, or else unseen."""
        code = self._seen_code(value)
        is_rest = self.rest and math.isnan(code) and as_level(value) is not None
        return len(self.levels) - 1 if is_rest else code

    def _seen_code(self, value: Value) -> float:
        code = self.codes.get(value)
        if code is not None or value is None:
            return math.nan if code is None else code
        level = as_level(value)
        if not isinstance(level, str):
            return self.codes.get(level, self._codes_of_spelt_numbers.get(level, math.nan))
        # Text keeps its zeros, so "007" is not "7". But "7.0" is how a float column prints 7.
        for spelling in (level, level.removesuffix(".0"), f"{level}.0", parse_number(level)):
            if spelling in self.codes:
                return self.codes[spelling]
        return self.codes.get(as_level(dates.parse_time(level)), math.nan)

    @cached_property
    def _codes_of_spelt_numbers(self) -> dict[Any, float]:
        """7 is the level "7"; failing that "007", unless "07" is a level too."""
        codes: dict[Any, float] = {}
        exact: dict[Any, float] = {}
        for level, code in self.codes.items():
            if isinstance(level, str) and (number := parse_number(level)) is not None:
                codes[number] = math.nan if number in codes else code
                if level == str(as_level(number)):
                    exact[number] = code
        return codes | exact

    @cached_property
    def has_only_words(self) -> bool:
        """Whether it is a category of which no number can be a level."""
        are_text = all(isinstance(level, str) for level in self.levels)
        return len(self.levels) > self.rest and are_text and not self._codes_of_spelt_numbers

    def _accepts(self, kind: str, zone: str | None) -> bool:
        return kind == self.kind and (zone is None) == (self.zone is None)

    def _number(self, value: Value) -> float | None:
        number = as_number(value)
        if self.kind == "number":
            return None if number is None else float(number - self.origin)
        if number is not None:
            return math.nan if math.isnan(number) else None
        time = dates.to_seconds(value)
        return time[1] if time and self._accepts(time[0], time[2]) else None

    def _convert(self, cells: Coded) -> NDArray[np.float64]:
        numbers = [self._number(value) for value in cells.values]
        strays = [position for position, number in enumerate(numbers) if number is None]
        if strays and (first := cells.first_of(strays)):
            self._refuse(first[1], f" in row {first[0]:,}")
        return look_up(np.array(numbers, np.float64), cells.codes)

    def _refuse(self, value: Value, where: str) -> NoReturn:
        shown = repr(value) if isinstance(value, str) else value
        time = dates.to_seconds(value)
        if time and time[0] == self.kind:
            raise ValueError(
                f"Column {self.name!r} holds dates {'with' if self.zone else 'without'} a time "
                f"zone, but {shown}{where} has {'none' if self.zone else 'one'}. Give all its "
                "dates a zone, or none of them, at fit and at predict."
            )
        remedy = {
            "number": "name the column in categorical_features to treat it as text",
            "datetime": "convert the column to dates or to text such as 2025-12-31",
        }.get(self.kind, f"convert the column to {NOUNS[self.kind]}")
        raise ValueError(
            f"Column {self.name!r} holds {NOUNS[self.kind]}, except {shown}{where}. "
            f"Correct that cell, or {remedy}."
        )


def to_floats(
    values: NDArray[Any], gaps: NDArray[np.bool_] | None = None, origin: int = 0
) -> NDArray[Any]:
    """Numbers of any dtype as floats, in 32 bits where that loses nothing."""
    if origin and values.dtype.kind in "iu" and values.itemsize == 8:
        # In two halves, each of which is exact and cannot overflow.
        floats = ((values >> 32).astype(np.float64) - (origin >> 32)) * 2.0**32
        floats += (values & 0xFFFFFFFF).astype(np.float64) - (origin & 0xFFFFFFFF)
    elif origin:
        floats = values.astype(np.float64) - float(origin)
    elif values.dtype in (np.float32, np.float64):
        return values if values.flags.aligned else values.copy()
    else:
        small = values.itemsize <= 2 or (values.dtype.kind in "iu" and magnitude(values) <= 2**24)
        floats = values.astype(np.float32 if small else np.float64)
    if gaps is not None:
        floats[gaps] = np.nan
    return floats


def magnitude(integers: NDArray[Any]) -> int:
    return max(int(integers.max(initial=0)), -int(integers.min(initial=0)))
