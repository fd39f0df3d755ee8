"""One column of any library, in one of three forms that keep all its information."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stagewise.data.dates import to_value
from stagewise.data.distinct import count_codes, factorize, look_up
from stagewise.data.values import Value, plain

TICKS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}


@dataclass
class Numbers:
    values: NDArray[Any]  # floats with NaN at gaps, or integers or booleans
    gaps: NDArray[np.bool_] | None = None  # of integers and booleans


@dataclass
class Times:
    kind: str  # "datetime", "duration" or "time"
    seconds: NDArray[np.float64]  # since 1970 (UTC if there is a zone) or midnight; NaN at gaps
    zone: str | None = None

    def is_like(self, kind: str, zone: str | None) -> bool:
        return kind == self.kind and (zone is None) == (self.zone is None)


@dataclass
class Coded:
    """Row i holds `values[codes[i]]`. The last value is None, so code -1 is a gap.

    Values may repeat, and some may not be used.
    """

    codes: NDArray[np.integer[Any]]
    values: list[Value]
    # "category" if the dtype says so; "untyped" if all the table's columns were turned to text.
    declared: str = ""
    known_counts: NDArray[np.intp] | None = None

    def counts(self) -> NDArray[np.intp]:
        if self.known_counts is None:
            self.known_counts = count_codes(self.codes, len(self.values))
        return self.known_counts

    def first_of(self, positions: list[int]) -> tuple[int, Value] | None:
        """The first row that holds any of these values, and its value."""
        rows = np.flatnonzero(np.isin(self.codes, positions))
        return (int(rows[0]), self.values[self.codes[rows[0]]]) if len(rows) else None


Cells = Numbers | Times | Coded


def coded(codes: NDArray[Any], distinct: list[Any], declared: str = "") -> Coded:
    values = [(value or None) if type(value) is str else plain(value) for value in distinct]
    return Coded(codes, [*values, None], declared)


def from_ticks(kind: str, ticks: NDArray[Any], unit: str, zone: str | None = None) -> Times:
    """Ticks are int64 with NumPy's NaT at gaps. Every unit gives the same seconds, to the bit."""
    per_second = TICKS_PER_SECOND[unit]
    whole = ticks // per_second
    seconds = (ticks - whole * per_second) / per_second
    seconds += whole
    seconds[ticks == np.iinfo(np.int64).min] = np.nan
    return Times(kind, seconds, zone)


def from_array(values: NDArray[Any], declared: str = "") -> Cells:
    """The cells of a one-dimensional NumPy array."""
    kind = values.dtype.kind
    if kind == "c":
        raise ValueError("Complex data not supported. Pass the real and imaginary parts apart")
    if isinstance(values, np.ma.MaskedArray):
        if kind in "biu":
            return Numbers(values.data, np.ma.getmaskarray(values))
        return from_objects(values.tolist())
    if kind in "biuf":
        return Numbers(values)
    if kind in "mM":
        unit = np.datetime_data(values.dtype)[0]
        unit = unit if unit in TICKS_PER_SECOND else "us"
        ticks = values.astype(f"{kind}8[{unit}]", copy=False).view(np.int64)
        return from_ticks("datetime" if kind == "M" else "duration", ticks, unit)
    return from_objects(values.tolist(), declared)


def from_objects(objects: list[Any], declared: str = "") -> Cells:
    if set(map(type, objects)) <= {float, np.float64, type(None)}:
        return Numbers(np.array(objects, dtype=np.float64))
    try:
        distinct = [*dict.fromkeys(objects)]
    except TypeError:
        return from_objects([plain(value) for value in objects], declared)
    return coded(positions_in(distinct, objects), distinct, declared)


def positions_in(distinct: list[Any], objects: list[Any]) -> NDArray[np.intp]:
    positions = dict(zip(distinct, range(len(distinct)), strict=True))
    return np.fromiter(map(positions.__getitem__, objects), np.intp, len(objects))


def to_coded(cells: Cells) -> Coded:
    """Any cells as their distinct values."""
    if isinstance(cells, Coded):
        return cells
    if isinstance(cells, Times):
        numbers = to_coded(Numbers(cells.seconds))
        moments = [to_value(cells.kind, seconds, cells.zone) for seconds in numbers.values]
        return Coded(numbers.codes, moments)
    distinct, codes, counts = factorize(cells.values)
    values = distinct.tolist()
    result = coded(codes, values) if distinct.dtype.kind == "f" else Coded(codes, [*values, None])
    if cells.gaps is None:
        result.known_counts = np.append(counts, 0)
    else:
        codes[cells.gaps] = -1
    return result


def find_gaps(cells: Cells) -> NDArray[np.bool_]:
    if isinstance(cells, Coded):
        return look_up(np.array([value is None for value in cells.values]), cells.codes)
    if isinstance(cells, Times):
        return np.isnan(cells.seconds)
    if cells.gaps is not None:
        return cells.gaps
    values = cells.values
    return np.isnan(values) if values.dtype.kind == "f" else np.zeros(len(values), np.bool_)
